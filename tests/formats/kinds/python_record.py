from pycondor.client._python import store
from tests.formats.tools import raise_json_format

ROW, VERSION = "What a submitter has built", store._FORMAT
REFUSAL = "from a later pycondor"


def make(folder):
    with store.Store(folder).record("key") as record:
        record.update(pins={"six": "1.17.0"}, local={}, targets={}, stamp="0")


def check(folder):
    with store.Store(folder).record("key") as record:
        assert record["pins"] == {"six": "1.17.0"}


def make_too_new(folder):
    raise_json_format(folder / "python/key.json")
