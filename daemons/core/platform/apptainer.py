"""How Apptainer or SingularityCE is called. The startd's trial and the starter's jobs must agree on it."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from ....classad import ClassAd

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_SITE_SETTINGS = ("BIND", "BINDPATH", "NO_HTTPS")  # The master may have them under either program's name.
# Apptainer refuses a user id that has no account, so a spare one appears to it as `nobody`.
_AS_NOBODY = ("/usr/bin/unshare", "--map-user=65534", "--map-group=65534")
# Singularity 3.9 reads a value between double quotes, and escapes only those. Its shell takes any run of
# backslashes for one.
_ESCAPES = str.maketrans({"$": "\\$", "`": "\\`", "\\": "$(printf '\\134')"})


class Apptainer(NamedTuple):
    path: str
    uses_namespaces: bool  # Or else it is installed setuid.
    # As it prints that. The path says nothing: Apptainer is also installed as `singularity`.
    version: str = ""

    @classmethod
    def of(cls, slot: ClassAd) -> "Apptainer | None":
        values = slot.evaluate("SingularityPath"), slot.evaluate("SingularityVersion")
        path, version = (value if isinstance(value, str) else "" for value in values)
        return cls(path, slot.get("SingularityUserNamespaces") is True, version) if path else None

    @property
    def is_singularity(self) -> bool:
        return bool(re.search(r"singularity\S* version", self.version, re.I))

    @property
    def is_too_old(self) -> bool:
        return self._is_before(3, 9) if self.is_singularity else self._is_before(1, 1)

    @property
    def expands_words(self) -> bool:
        """Whether a shell always reads the job's variables, and the arguments for an image's entry point."""
        return self.is_singularity and self._is_before(3, 10)

    def _is_before(self, major: int, minor: int) -> bool:
        found = re.search(r"version (\d+)\.(\d+)", self.version)
        return bool(found and (int(found[1]), int(found[2])) < (major, minor))

    def attributes(self) -> dict[str, object]:
        abilities = ("Container", "Singularity", "Apptainer", "Docker", "DockerURL", "SIF", "SandboxImage")
        return {f"Has{name}": True for name in abilities} | {
            "SingularityPath": self.path,
            "SingularityVersion": self.version,
            "SingularityUserNamespaces": self.uses_namespaces,
        }

    def program(self, *, is_spare: bool) -> list[str]:
        return [*_AS_NOBODY, self.path] if is_spare else [self.path]

    def words(self, action: str, private: str, *, is_spare: bool) -> list[str]:
        """No namespace for processes: as process 1, a job would ignore signals that it does not catch."""
        words = [*self.program(is_spare=is_spare), "--silent", "--nocolor", action, "--contain", "--ipc"]
        words += ["--cleanenv", "--workdir", private, *["--userns"] * self.uses_namespaces]
        if not self.expands_words:
            words.append("--no-eval")
        if self.is_singularity and not self._is_before(4, 0):
            words.append("--no-oci")  # A site may have made that other runtime the default.
        return words

    def words_for_image(self, image: str) -> list[str]:
        """Singularity has no such flag, and unpacks an image by itself if it cannot mount it."""
        can_mount = not self.uses_namespaces or os.access("/dev/fuse", os.R_OK | os.W_OK)
        return [] if can_mount or self.is_singularity or os.path.isdir(image) else ["--unsquash"]

    def environment(self, private: str, variables: Mapping[str, str], *, is_spare: bool) -> dict[str, str]:
        """Its own, through which the container gets `variables`. `private` is a folder for its files."""
        prefix, other = ("SINGULARITY", "APPTAINER") if self.is_singularity else ("APPTAINER", "SINGULARITY")
        own = {f"{prefix}_TMPDIR": private, "HOME": private if is_spare else os.path.expanduser("~")}
        if is_spare or not os.access(own["HOME"], os.W_OK):
            own |= {f"{prefix}_CONFIGDIR": f"{private}/config", f"{prefix}_CACHEDIR": f"{private}/cache"}
        for name in _SITE_SETTINGS:
            if value := os.environ.get(f"{prefix}_{name}") or os.environ.get(f"{other}_{name}"):
                own[f"{prefix}_{name}"] = value
        own |= {
            name: os.environ[name] for name in (*_PROXIES, *map(str.upper, _PROXIES)) if name in os.environ
        }
        for name, value in variables.items():
            own[f"{prefix}ENV_{name}"] = value.translate(_ESCAPES) if self.expands_words else value
        return own | {"PATH": f"{os.path.dirname(self.path)}:{_SYSTEM_PATH}"}
