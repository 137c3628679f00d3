"""Real Unix accounts that exist only for the test's processes, in mount namespaces of their own."""

import os
import pwd
import subprocess
import sys
from pathlib import Path

from tests.pool.harness import PATIENCE_S

_ENTER = 'mount --bind "$1/passwd" /etc/passwd && mount --bind "$1/group" /etc/group && shift && exec "$@"'
# The interpreter may be in a folder that only root can read, so all is imported first.
_AS_USER = """
import importlib, pkgutil, sys
for package in ("pycondor.config", "pycondor.protocol", "pycondor.client"):
    for module in pkgutil.walk_packages(importlib.import_module(package).__path__, package + "."):
        if not module.name.endswith("__main__") and ".host.windows" not in module.name:
            importlib.import_module(module.name)
import difflib, os
from pycondor.client.cli import main
from pycondor.daemons.host.linux.accounts import become, find_account
folder = os.getcwd()
become(find_account(sys.argv[1]))
os.chdir(folder)
sys.exit(main(sys.argv[2:]))
"""


class UnixUsers:
    def __init__(self, site, *names):
        self._site, taken = site, {entry.pw_uid for entry in pwd.getpwall()}
        self.uids = dict(zip(names, (uid for uid in range(41000, 42000) if uid not in taken), strict=False))
        passwd, group = (Path("/etc", name).read_text() for name in ("passwd", "group"))
        for name, uid in self.uids.items():
            self.folder(name).mkdir(0o700)
            os.chown(self.folder(name), uid, uid)
            passwd += f"{name}:x:{uid}:{uid}::{self.folder(name)}:/bin/sh\n"
            group += f"{name}:x:{uid}:\n"
        for name, text in (("passwd", passwd), ("group", group)):
            (site.root / name).write_text(text)
            (site.root / name).chmod(0o644)
        site.prefix = ["unshare", "--mount", "sh", "-c", _ENTER, "sh", site.root]

    def folder(self, name):
        return self._site.root / name

    def write(self, name, file, text):
        path = self.folder(name) / file
        path.write_text(text)
        path.chmod(0o700)
        os.chown(path, self.uids[name], self.uids[name])
        return path

    def pycondor(self, name, node, *words):
        return subprocess.run(
            [*self._site.prefix, sys.executable, "-c", _AS_USER, name, *map(str, words)],
            cwd=self.folder(name),
            env={**os.environ, "PYCONDOR_HOME": str(node.home)},
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
