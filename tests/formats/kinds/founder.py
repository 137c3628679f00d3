from pycondor.daemons.collector.membership import users
from pycondor.daemons.core.storage import state_files
from tests.formats.tools import FILES, raise_json_format

ROW, VERSION = "Pool keys", state_files.FORMAT
REFUSAL = r"written by a later pycondor \(format 9999\)"


def make(folder):
    users.write_founder(FILES, folder, "user1", 1000)


def check(folder):
    assert users.read_founder(folder) == ("user1", 1000)


def make_too_new(folder):
    raise_json_format(folder / users.FOUNDER_FILE)
