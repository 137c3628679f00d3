import tempfile
import zipfile
from pathlib import Path

from pycondor.protocol.formats import python_archive

ROW, VERSION = "An archive of [Python packages]", python_archive._FORMAT
REFUSAL = "from a later pycondor"


def make(folder):
    with open(folder / "archive.zip", "wb") as file:
        python_archive.write_archive(file, [("site/one.py", b"X = 1\n"), ("scripts/one", b"#!/bin/sh\n")])


def check(folder):
    path = str(folder / "archive.zip")
    with tempfile.TemporaryDirectory() as tree:
        python_archive.unpack_archive(path, python_archive.digest_of(path), tree, 1000)
        assert Path(tree, "site/one.py").read_bytes() == b"X = 1\n"
        assert Path(tree, "scripts/one").stat().st_mode & 0o777 == 0o555


def make_too_new(folder):
    with zipfile.ZipFile(folder / "archive.zip", "w") as archive:
        archive.writestr("pycondor.json", f'{{"format": {VERSION + 1}}}')
