from collections import Counter

from pycondor.client.web import timeline_file
from pycondor.client.web.machines import Census, Machine
from pycondor.client.web.timeline import Timeline
from tests.formats.tools import raise_json_format

ROW, VERSION = "The [dashboard's]", timeline_file.FORMAT
REFUSAL = "written by a later pycondor"


def make(folder):
    timeline = Timeline()
    machine = Machine("machine1", "Linux", {"cores": 4, "memory": 1024}, {"cores": 1, "memory": 512})
    timeline.record(1000, Census([machine], [], [], Counter(running=1, idle=7)))
    timeline.record(1015, None)
    timeline_file.save(folder / "timeline.json", timeline.copy())


def check(folder):
    timeline = Timeline(timeline_file.load(folder / "timeline.json"))
    first = {"time": 1000, "cores": 4, "claimed": 1, "running": 1, "idle": 7, "held": 0}
    assert timeline.of_pool(0) == [first, {"time": 1015}]
    assert timeline.of_machine("machine1", 0) == [{"time": 1000, "cores": 25, "memory": 50}, {"time": 1015}]


def make_too_new(folder):
    raise_json_format(folder / "timeline.json")
