from pycondor.daemons.collector import outages
from pycondor.daemons.collector.record_store import RecordStore
from pycondor.protocol.commands.machine import Drain
from pycondor.protocol.identity import Service
from tests.daemons.schedd.test_storage import Disk
from tests.formats.tools import copy_database, raise_user_version
from tests.sim.simulation import Simulation

ROW, VERSION = "The manager's copy of those orders", len(outages.MIGRATIONS)
REFUSAL = r"written by a later pycondor \(format 9999; .* left as it is"


def make(folder):
    with Simulation(seed=1) as sim:
        machine = sim.add_machine()
        machine.ask(Service.STARTD, Drain(reason="new disk"))
        machine.stop()
        sim.run_for(5)
        copy_database(sim.manager.home / outages.OUTAGES_FILE, folder / "outages.sqlite")


def check(folder):
    with Disk() as disk:
        file = RecordStore(disk, folder / "outages.sqlite", outages.MIGRATIONS, "outages", "")
        record = file.read("nodes", outages.NodeRecord)["machine1"]
    assert (record.outages.drain.reason, record.outages.off.is_out) == ("new disk", False)
    assert record.left_at and record.was_stopped


def make_too_new(folder):
    raise_user_version(folder / "outages.sqlite")
