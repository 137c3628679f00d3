"""Building environments for machines that the tests describe, from packages that they make."""

import hashlib
import os
import subprocess
import sys
import time
import venv
import zipfile

import pytest
from uv import find_uv_bin

from pycondor.classad import ClassAd, Expr
from pycondor.classad.python_environment import targets_of
from pycondor.client._jobs.submit import needs_python
from pycondor.client._python import local_projects, pip_settings, resolver
from pycondor.client._python.environments import Environments
from pycondor.client._python.from_file import FromFile
from pycondor.client._python.installed import Distribution
from pycondor.client._python.store import Store
from pycondor.config.errors import SubmitError
from pycondor.config.index_variables import for_building
from pycondor.config.submit import Submission
from pycondor.protocol.commands.queue import ClusterReserved
from pycondor.protocol.formats.python_archive import digest_of, unpack_archive, write_archive
from tests.pool.wheels import greet, project, small_index

OWN = "{}.{}".format(*sys.version_info)


def slot(*versions, opsys="LINUX", arch="X86_64", glibc=236):
    return ClassAd({"OpSys": opsys, "Arch": arch, "GlibcVersion": glibc, "PythonVersions": list(versions)})


WINDOWS = slot(OWN, opsys="WINDOWS", glibc=0)


class Desk:
    def __init__(self, folder, patch):
        self.folder, self.patch, self.wheels = folder, patch, small_index(folder / "wheels", patch)

    def write(self, name, text, encoding="utf-8"):
        (self.folder / name).write_bytes(text.encode(encoding))
        return self.folder / name

    def build(self, source, *slots, requirements="true", python=None):
        shared = ClassAd({"PythonEnvironment": str(source), "Requirements": Expr.parse(requirements)})
        submission = Submission(shared, [ClassAd(parent=shared)], [])
        Environments(self.folder / "home", dict(os.environ), python).complete(submission, list(slots))
        self.warnings = submission.warnings
        return submission.jobs[0]

    def files(self, target):
        files = {}
        for digest in target.archives:
            with zipfile.ZipFile(self.folder / f"home/python/{digest}.zip") as archive:
                files |= {name: archive.read(name) for name in archive.namelist()}
        return files

    def without_uv(self):
        self.patch.setattr(resolver.Resolver, "run", lambda *_: pytest.fail("uv was run"))


@pytest.fixture
def desk(tmp_path, monkeypatch):
    return Desk(tmp_path, monkeypatch)


def matches(job, machine):
    return job.evaluate("Requirements", machine) is True


def test_every_kind_of_machine_gets_the_same_versions_and_its_own_wheels(desk):
    desk.write("base.txt", "fast\r\n", "utf-8-sig")
    source = desk.write("my requirements.txt", "greet\r\n-r base.txt\r\n", "utf-16")
    old, new, ancient, arm = (
        slot("3.9"),
        slot("3.8", "3.13"),
        slot("3.9", glibc=217),
        slot(OWN, arch="aarch64"),
    )
    pool = new, old, WINDOWS, ancient, arm, slot("3.9", "3.13")
    job = desk.build(source, *pool, requirements='Arch == "X86_64" && Memory isnt 0')
    assert job["PythonPackages"] == "fast==1.0,greet==1.0"  # 2.0 is not for Python 3.9.
    assert [matches(job, each) for each in (old, new, WINDOWS, ancient, arm)] == [True] * 3 + [False] * 2
    assert not matches(job, ClassAd({"OpSys": "LINUX", "Arch": "X86_64"}))  # An older startd.
    (warning,) = desk.warnings
    assert "will not use the machines with Python 3.9 on LINUX X86_64 (glibc 2.17)" in warning
    files = {target.opsys: desk.files(target) for target in targets_of(job)}
    assert b"win_amd64" in files["WINDOWS"]["site/fast.py"] and "scripts/greet.cmd" in files["WINDOWS"]
    assert files["LINUX"]["scripts/greet"].startswith(b"#!/usr/bin/env python\n")

    desk.without_uv()
    assert (
        desk.build(source, *pool, requirements='Arch == "X86_64"')["PythonArchives"] == job["PythonArchives"]
    )


def test_versions_stay_until_the_file_changes_and_an_edited_project_is_built_again(desk):
    module = project(desk.folder / "code", "X = 1") / "mine/__init__.py"
    with open(desk.folder / "code/backend.py", "a") as backend:  # It makes a build folder as setuptools does.
        backend.write("os.makedirs(open(os.environ['DIST_EXTRA_CONFIG']).read().split()[-1], exist_ok=True)")
    source = desk.write("requirements.txt", "-e ./code\n")
    with pytest.MonkeyPatch.context() as patch:  # The edit comes while the first build is being packed.
        patch.setattr(Store, "_trim", lambda _: module.write_text("X = 2"))
        (first,) = targets_of(desk.build(source, slot(OWN)))
    greet(desk.wheels, "3.0")
    (second,) = targets_of(job := desk.build(source, slot(OWN)))
    assert job["PythonPackages"] == "greet==2.0,mine==1"
    assert desk.files(second)["site/mine/__init__.py"] == b"X = 2" and first.archives[1] == second.archives[1]
    assert not (desk.folder / "code/build").exists()
    desk.write("code/result.csv", "1")
    with pytest.MonkeyPatch.context() as desk.patch:
        desk.without_uv()
        assert targets_of(desk.build(source, slot(OWN))) == [second]
    source.write_text("greet\n")
    assert desk.build(source, slot(OWN))["PythonPackages"] == "greet==3.0"


@pytest.mark.parametrize(
    "name", ["mine/_version.py", "space/table.csv", "top.json", "mine/link/a.txt", "dist/b.py"]
)
def test_an_edit_to_any_file_in_a_projects_wheel_shows(tmp_path, name):
    for folder in ("code/mine", "code/space", "code/dist", "shared"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "code/mine/link").symlink_to(tmp_path / "shared")
    (tmp_path / "shared/loop").symlink_to(tmp_path / "code")
    stamps = []
    for text in ("1", "22"):
        (tmp_path / "code" / name).write_text(text)
        inputs = local_projects.build_inputs(str(tmp_path / "code"), {name.split("/")[0]})
        stamps.append(local_projects.stamps_of(inputs))
    assert stamps[0] != stamps[1]


def test_versions_are_chosen_anew_when_a_setting_outside_the_file_changes(desk):
    desk.patch.chdir(desk.folder)
    (desk.folder / "sub").mkdir()
    source, keys = desk.write("sub/requirements.txt", "-f ${WHEELS}\n-r ${MORE}"), set()
    desk.patch.setenv("MORE", str(desk.folder / "more.txt"))
    desk.patch.setenv("PIP_CONSTRAINT", "limits.txt")
    for change in (
        lambda: desk.write("more.txt", ""),
        lambda: desk.write("more.txt", "greet"),
        lambda: desk.write("limits.txt", "greet<2"),
        lambda: desk.write("uv.toml", 'index-url = "https://a.test"'),
        lambda: desk.write("pyproject.toml", '[tool.uv]\nexclude-newer = "2020-01-01"'),
        lambda: desk.patch.setenv("WHEELS", "elsewhere"),
    ):
        change()
        key = FromFile(str(source), Store(desk.folder / "home"), os.environ).key
        assert key not in keys
        keys.add(key)
    assert for_building({"XDG_CONFIG_HOME": "/settings"})  # A DAG's manager must find the same settings.


@pytest.mark.parametrize(
    ("installer", "origin", "url"),
    [
        (
            "pip",
            '{"url": "https://a.test/x", "vcs_info": {"vcs": "git", "commit_id": "1f"}}',
            "git+https://a.test/x@1f",
        ),
        ("uv", '{"url": "file:///absent/x-1.tar.gz"}', "file:///absent/x-1.tar.gz"),
        ("conda", '{"url": "file:///absent/work"}', ""),
        ("pip", "", ""),
    ],
)
def test_no_index_stands_in_for_a_package_from_elsewhere(tmp_path, installer, origin, url):
    (info := tmp_path / "x-1.dist-info").mkdir()
    (info / "INSTALLER").write_text(installer), (info / "direct_url.json").write_text(origin)
    assert Distribution(str(tmp_path), info.name).source_url == url


def test_a_project_its_lock_files_and_a_script_are_read(desk):
    folder = project(desk.folder / "code", "")
    uv = [find_uv_bin(), "--quiet", "--directory", folder]
    options = ["--no-index", "--find-links", desk.wheels, "--python", sys.executable]
    subprocess.run([*uv, "export", *options, "-o", "pylock.toml"], check=True, stdout=subprocess.DEVNULL)
    desk.patch.setenv("PIP_CONSTRAINT", str(desk.write("limits.txt", "greet<2")))
    for name, version in (("uv.lock", "2.0"), ("pylock.toml", "2.0"), ("pyproject.toml", "1.0")):
        job = desk.build(folder / name, slot("3.9", OWN))
        assert job["PythonPackages"] == f"greet=={version},mine==1", name
    metadata = '# /// script\r\n# requires-python = ">=3.13"\r\n# dependencies = ["fast"]\r\n# ///\r\n'
    job = desk.build(desk.write("fit.py", metadata, "utf-8-sig"), slot("3.12"))
    assert job["PythonPackages"] == "fast==1.0" and "They wait for one with Python 3.13" in desk.warnings[0]


def test_a_file_that_requires_hashes_is_given_no_constraints(desk):
    digest = digest_of(str(desk.wheels / "greet-1.0-py3-none-any.whl"))
    source = desk.write("requirements.txt", f"--require-hashes\ngreet==1.0 --hash=sha256:{digest}")
    desk.patch.setenv("PIP_CONSTRAINT", str(desk.write("limits.txt", "other<2")))
    assert desk.build(source, slot(OWN))["PythonPackages"] == "greet==1.0"


def test_a_wheel_named_by_its_path_goes_as_it_is_now_and_only_to_its_own_platform(desk):
    path = desk.wheels / "fast-1.0-py3-none-manylinux_2_28_x86_64.whl"
    source = desk.write("requirements.txt", str(path))
    assert not matches(desk.build(source, slot(OWN), arm := slot(OWN, arch="aarch64")), arm)
    with zipfile.ZipFile(path) as archive:
        files = {name: archive.read(name) for name in archive.namelist()} | {"fast.py": b"patched"}
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    assert desk.files(*targets_of(desk.build(source, slot(OWN))))["site/fast.py"] == b"patched"


def test_a_package_that_cannot_be_had_is_refused_with_the_reason(desk):
    with pytest.raises(SubmitError, match=r"(?s)cannot be had for Python .*no version of greet==9"):
        desk.build(desk.write("requirements.txt", "greet==9"), slot(OWN))
    with pytest.raises(SubmitError, match=r"requirements.txt:2: the file .*absent.txt' does not exist"):
        desk.build(desk.write("requirements.txt", "greet\n-r absent.txt"), slot(OWN))
    assert not list((desk.folder / "home/python").glob("*.zip"))


def test_the_current_environment_is_copied_and_only_another_systems_wheels_are_fetched(desk):
    venv.create(prefix := desk.folder / "venv", symlinks=True)
    folder = project(desk.folder / "code", "X = 1")
    desk.write("code/mine/.env", "password"), desk.write("code/notes.py", "")
    install = [find_uv_bin(), "pip", "install", "-q", "--no-index", "-f", desk.wheels, "-p", prefix]
    subprocess.run([*install, "greet==1.0", "fast", "-e", folder], check=True)
    desk.patch.setenv("VIRTUAL_ENV", str(prefix))
    arch = os.uname().machine.replace("x86", "X86")
    job = desk.build("current", here := slot("3.9", OWN, arch=arch), WINDOWS, other := slot("3.9", arch=arch))
    assert job["PythonPackages"] == "fast==1.0,greet==1.0,mine==1"
    assert [matches(job, each) for each in (here, WINDOWS, other)] == [True, True, False]
    files = {target.opsys: desk.files(target) for target in targets_of(job)}
    modules = [name for name in files["LINUX"] if "dist-info" not in name]
    assert sorted(modules) == [
        "pycondor.json",
        "scripts/greet",
        "site/fast.py",
        "site/greet.py",
        "site/mine/__init__.py",
    ]
    assert b"win_amd64" in files["WINDOWS"]["site/fast.py"]

    desk.without_uv()
    (folder / "mine/__init__.py").write_text("X = 2")
    (target,) = targets_of(desk.build("current", here))
    assert desk.files(target)["site/mine/__init__.py"] == b"X = 2"


def test_pips_files_and_variables_are_passed_to_uv_in_pips_order(tmp_path):
    (tmp_path / ".config/pip").mkdir(parents=True)
    (tmp_path / ".config/pip/pip.conf").write_text(
        "[global]\nindex-url = https://a.test\ntrusted-host = a.test\n  b.test\n"
        f"[install]\nindex_url = https://me:word@b.test\nfind-links = {tmp_path} /absent\n"
    )
    settings = pip_settings.pip_settings({"HOME": str(tmp_path), "PIP_PRE": "true"}, str(tmp_path))
    options, variables = pip_settings.for_uv(settings, has_own_index=False)
    assert "--prerelease=allow" in options and variables["UV_DEFAULT_INDEX"] == "https://me:word@b.test"
    assert (variables["UV_INSECURE_HOST"], variables["UV_FIND_LINKS"]) == ("a.test b.test", str(tmp_path))
    assert "UV_DEFAULT_INDEX" not in pip_settings.for_uv(settings, has_own_index=True)[1]


def test_the_store_drops_what_has_not_been_used_for_long(tmp_path):
    store = Store(tmp_path)
    old, used = (store.archive(name, lambda name=name: [(f"site/{name}", b"")]) for name in ("old", "used"))
    for path in store.folder.iterdir():
        os.utime(path, (time.time() - 31 * 86400,) * 2)
    assert store.has([used])
    store.archive("new", list)
    assert store.has([used]) and not store.has([old])
    store.path_of(used).write_bytes(b"damaged")
    assert not store.is_sound(used) and not store.has([used])


@pytest.mark.parametrize("name", ["site/../../up", "/site/up", "up", "site//up"])
def test_no_name_in_an_archive_leads_out_of_its_folder(tmp_path, name):
    with open(path := tmp_path / "archive", "wb") as file:
        write_archive(file, [(name, b"")])
    with pytest.raises(OSError, match="could leave its folder"):
        unpack_archive(str(path), digest_of(str(path)), str(tmp_path / "tree"), 100)
    with pytest.raises(OSError, match="is damaged"):
        unpack_archive(str(path), hashlib.sha256().hexdigest(), str(tmp_path / "tree"), 100)
    assert not list(tmp_path.rglob("up"))


def test_an_older_schedd_is_not_given_such_jobs():
    submission = Submission(
        shared := ClassAd(), [ClassAd({"PythonEnvironment": "current"}, parent=shared)], []
    )
    with pytest.raises(SubmitError, match="too old for python_environment"):
        needs_python(submission, ClusterReserved(1, "me"))
