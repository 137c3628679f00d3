import gc
import signal
import sys
from pathlib import Path

import pytest

pytest.register_assert_rewrite("tests.sim.invariants")

# All else needs Linux itself: its shell, accounts, namespaces, Wine, or HTCondor's own library.
ON_WINDOWS_TOO = ["classad", "config", "daemons", "protocol", "windows"]
LINUX_ONLY = [
    "classad/test_against_htcondor.py",
    "daemons/host/test_cgroups.py",
    "daemons/startd/test_owner_policy.py",
    "daemons/host/test_power_linux.py",
    "daemons/host/test_rest.py",
    "daemons/schedd/test_submit.py",
]
# The order of a run: long files and those that wait come first, and short ones fill the cores at the end.
_FIRST = (
    "tests/system/windows/test_unit_tests.py",
    "tests/system/sim/test_seeds.py",
    "tests/system/pool/test_silence.py",
    "tests/system/windows/",
    "tests/system/test_install.py",
    "tests/system/upgrades/",
    "tests/system/networks/",
    "tests/system/tools/",
    "tests/system/web/",
    "tests/system/glidein/",
    "tests/system/dags/",
    "tests/system/client/",
    "tests/system/pool/",
    "tests/pool/",
    "tests/dags/",
    "tests/client/",
    "tests/bindings/",
    "tests/tools/",
    "tests/sim/",
)
_MARKS = {"linux_only": "linux", "windows_only": "win32"}


def pytest_configure(config):
    if (
        signal.getsignal(signal.SIGINT) is signal.SIG_IGN
    ):  # As after `make test &`. Commands would inherit it.
        signal.signal(signal.SIGINT, signal.default_int_handler)
    config.addinivalue_line("markers", "heavy_io: too slow to be run under Wine")
    config.addinivalue_line("markers", "beyond_wine: needs what only real Windows has")
    for mark in _MARKS:
        config.addinivalue_line(
            "markers", f"{mark}: left out on the other system, without counting as a skip"
        )


def pytest_ignore_collect(collection_path):
    folder = Path(__file__).parent
    if sys.platform == "win32" and folder in collection_path.parents:
        path = collection_path.relative_to(folder)
        if path.parts[0] not in ON_WINDOWS_TOO or any(map(path.match, LINUX_ONLY)):
            return True
    return None


def _turn(item):
    return next((turn for turn, start in enumerate(_FIRST) if item.nodeid.startswith(start)), len(_FIRST))


def pytest_collection_modifyitems(config, items):
    items.sort(key=_turn)
    foreign = [mark for mark, platform in _MARKS.items() if platform != sys.platform]
    if left_out := [item for item in items if any(map(item.get_closest_marker, foreign))]:
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not any(map(item.get_closest_marker, foreign))]


def pytest_collection_finish():
    """Simulations and parsers make much garbage, and each full collection would walk all that is imported."""
    gc.freeze()
    gc.set_threshold(50_000, 10, 10)


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="count a skipped test as failed")


def _fail_if_skipped(report, config):
    if report.skipped and config.getoption("--no-skips"):
        report.outcome = "failed"
        report.longrepr = f"skipped, which --no-skips forbids: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _fail_if_skipped((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config)
