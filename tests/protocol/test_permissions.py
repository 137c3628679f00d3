"""Who may use the folders that pycondor makes, and the outputs that pass through them."""

import errno
import os
import re
from pathlib import Path

import pytest

from pycondor.protocol.host import create_private_folder
from pycondor.protocol.util.private_folders import ensure_private_folder, new_private_folder
from tests.protocol.test_job_files import stage, staging
from tests.protocol.test_transfer import here, there, transfer  # noqa: F401
from tests.protocol.wires import on_loop

CHECKOUT = Path(__file__).parents[2]
USERS = "S-1-5-32-545"


def failing(number):
    def fail(*_, **__):
        raise OSError(number, os.strerror(number))

    return fail


@pytest.mark.parametrize(
    ("number", "arrives"), [(errno.EPERM, True), (errno.ENOTSUP, True), (errno.EIO, False)]
)
@on_loop
async def test_a_file_arrives_without_its_mode_and_time_unless_the_disk_is_at_fault(
    here,  # noqa: F811
    there,  # noqa: F811
    monkeypatch,
    number,
    arrives,
):
    (here / "result").write_text("data")
    (here / "result").chmod(0o444)
    with monkeypatch.context() as patch:
        patch.setattr(os, "chmod", failing(number))
        patch.setattr(os, "utime", failing(number))
        received = await transfer(here, there, "result")
    assert [problem.errno for problem in received.unwritten] == [number] * (not arrives)
    assert [path.read_text() for path in there.iterdir()] == ["data"] * arrives


def test_a_private_folder_is_made_once_and_not_in_place_of_a_file(tmp_path):
    for _ in range(2):
        ensure_private_folder(tmp_path / "a" / "b", parents=True)
    assert new_private_folder(tmp_path / "a", "b") != new_private_folder(tmp_path / "a", "b")
    assert len(os.listdir(tmp_path / "a")) == 3
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        ensure_private_folder(tmp_path / "file")


def test_an_output_joins_an_empty_folder_and_does_not_replace_it(tmp_path):
    (tmp_path / "results").mkdir()
    before, outputs = (tmp_path / "results").stat(), staging(tmp_path)
    stage(outputs, "results/new")
    outputs.publish()
    assert os.path.samestat(before, (tmp_path / "results").stat())
    assert os.listdir(tmp_path / "results") == ["new"]


@pytest.mark.linux_only
def test_no_code_that_runs_on_windows_leaves_a_private_folder_to_python():
    pattern = re.compile(r"(mkdir|makedirs)\(.*0o700.*\)$|mkdtemp\(|TemporaryDirectory\(", re.MULTILINE)
    packages = ("client", "config", "daemons", "protocol")
    sources = (path.relative_to(CHECKOUT) for name in packages for path in (CHECKOUT / name).rglob("*.py"))
    portable = (path for path in sources if "linux" not in str(path))
    found = [str(path) for path in portable if pattern.search((CHECKOUT / path).read_text())]
    assert found == []


@pytest.mark.windows_only
def test_outputs_and_their_staging_folder_take_the_access_list_of_their_folder(tmp_path):
    from pycondor.protocol.host.windows_access import security_of

    outputs = staging(tmp_path)
    folder = Path(stage(outputs, "result")).parent
    (tmp_path / "direct").mkdir()
    assert security_of(folder) == security_of(tmp_path / "direct")


@pytest.mark.windows_only
@on_loop
async def test_a_private_folder_from_linux_takes_the_access_list_of_its_folder(there):  # noqa: F811
    from pycondor.protocol.host.windows_access import security_of
    from tests.protocol.test_transfer import receive_from

    async def send(call):
        await call.send(["folder", "sent", 0o700])
        await call.send(["end", []])

    await receive_from(send, there)
    (there / "direct").mkdir()
    assert security_of(there / "sent") == security_of(there / "direct")


@pytest.mark.windows_only
def test_an_output_keeps_the_access_list_that_was_set_on_its_earlier_version(tmp_path):
    import win32security

    from pycondor.protocol.host import windows_access as access
    from pycondor.protocol.host.windows import own_sid

    (tmp_path / "result").write_text("old")
    own = access.descriptor_from(access._as_text([access.Grant(own_sid(), access._FULL)]))
    win32security.SetFileSecurity(str(tmp_path / "result"), win32security.DACL_SECURITY_INFORMATION, own)
    outputs = staging(tmp_path)
    stage(outputs, "result")
    outputs.publish()
    assert (tmp_path / "result").read_text() == "new" and not access.exposed_in(tmp_path / "result")


@pytest.mark.windows_only
@pytest.mark.parametrize("is_for_administrators", [False, True])
def test_a_private_folder_names_its_user_unless_it_is_among_administrators_folders(
    tmp_path, monkeypatch, is_for_administrators
):
    """Wine keeps only a mode, so this looks at the list that is asked for."""
    from pycondor.protocol.host import windows_access as access
    from pycondor.protocol.host.windows import own_sid

    asked, usual = [], access._as_text
    others = access.Grant(USERS, access._READ if is_for_administrators else access._ADD)
    with monkeypatch.context() as patch:
        patch.setattr(access, "_as_text", lambda grants: asked.extend(grants) or usual(grants))
        patch.setattr(access, "security_of", lambda path: access.Security(access.ADMINISTRATORS, [others]))
        create_private_folder(tmp_path / "private")
    assert (own_sid() in {grant.sid for grant in asked}) != is_for_administrators
    assert not access.exposed_in(tmp_path / "private")


@pytest.mark.windows_only
def test_a_list_with_a_conditional_entry_is_read_and_kept(tmp_path, monkeypatch):
    """File servers in a domain have them, and pywin32 cannot decode one. Wine would not store it."""
    import pywintypes
    import win32security

    from pycondor.protocol.host import windows_access as access

    data = bytearray(access.descriptor_from(access._as_text([access.Grant(USERS, access._READ)])))
    data[2:4] = (0x8004).to_bytes(2, "little")  # It has a list, which is not protected.
    data[int.from_bytes(data[16:20], "little") + 8] = 9  # Its first entry is ACCESS_ALLOWED_CALLBACK.
    kept = []
    monkeypatch.setattr(win32security, "GetFileSecurity", lambda *_: pywintypes.SECURITY_DESCRIPTOR(data))
    monkeypatch.setattr(win32security, "SetFileSecurity", lambda *words: kept.append(bytes(words[-1])))
    (tmp_path / "result").write_text("old")
    outputs = staging(tmp_path)
    stage(outputs, "result")
    outputs.publish()
    assert (tmp_path / "result").read_text() == "new" and kept == [data]
    assert access.security_of(tmp_path).grants == [access.Grant(USERS, access._READ)]
