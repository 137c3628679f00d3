"""Small Python packages that the tests build, so that they need no package index."""

import base64
import hashlib
import inspect
import os
import zipfile

GREET = """
VERSION = {!r}
def main():
    print("hello", VERSION)
if __name__ == "__main__":
    main()
"""
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_17_aarch64", "win_amd64")


def wheel(folder, name, version, files, *, tag="py3-none-any", headers="", scripts=""):
    info, path = f"{name}-{version}.dist-info", os.path.join(folder, f"{name}-{version}-{tag}.whl")
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{headers}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    with zipfile.ZipFile(path, "w") as archive:
        record = f"{info}/RECORD,,\n"
        for member, text in files.items():
            archive.writestr(member, text)
            digest = base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()).decode().rstrip("=")
            record += f"{member},sha256={digest},{len(text.encode())}\n"
        archive.writestr(f"{info}/RECORD", record)
    return os.path.basename(path)


def greet(folder, version, **options):
    wheel(
        folder, "greet", version, {"greet.py": GREET.format(version)}, scripts="greet = greet:main", **options
    )


def small_index(folder, patch):
    """Points pip's settings at greet 1.0 and 2.0, and at fast 1.0, which has a wheel for each platform."""
    folder.mkdir(mode=0o755)
    greet(folder, "1.0"), greet(folder, "2.0", headers="Requires-Python: >=3.10\n")
    for platform in PLATFORMS:
        wheel(folder, "fast", "1.0", {"fast.py": f"PLATFORM = {platform!r}\n"}, tag=f"py3-none-{platform}")
    use_only(folder, patch)
    return folder


def use_only(folder, patch):
    for name in [name for name in os.environ if name.startswith(("PIP_", "UV_"))]:
        patch.delenv(name)
    settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": folder}
    for name, value in (settings | {"UV_CACHE_DIR": folder / ".cache", "UV_NO_CONFIG": "1"}).items():
        patch.setenv(name, str(value))


def project(folder, text):
    """The project `mine`, whose one module has that text. It needs greet, and is its own build backend."""
    (folder / "mine").mkdir(parents=True)
    (folder / "mine/__init__.py").write_text(text)
    (folder / "pyproject.toml").write_text(
        '[project]\nname = "mine"\nversion = "1"\nrequires-python = ">=3.10"\ndependencies = ["greet"]\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (folder / "backend.py").write_text(
        f"import base64, hashlib, os, zipfile\n{inspect.getsource(wheel)}\n"
        "def build_wheel(folder, *_, **__):\n"
        "    files = {'mine/__init__.py': open('mine/__init__.py').read()}\n"
        "    return wheel(folder, 'mine', '1', files, headers='Requires-Dist: greet\\n')\n"
        "def build_editable(folder, *_, **__):\n"
        "    files = {'mine.pth': os.getcwd()}\n"
        "    return wheel(folder, 'mine', '1', files, headers='Requires-Dist: greet\\n')\n"
    )
    return folder
