import subprocess
import sys
from pathlib import Path

import pytest

from pycondor.config import ConfigError, host, knobs, load_config
from pycondor.config.home import node_home
from pycondor.config.knob import TABLE, Knob, integer, text
from pycondor.config.templates import TEMPLATES

SEATS = Knob("SEATS", integer(1), "4", "")
NODE_FOLDER = Knob("DESK_<N>_SEATS", integer(1), "<N>", "")


@pytest.fixture
def declared(monkeypatch):
    for knob in (SEATS, NODE_FOLDER, Knob("STARTD_ATTRS", text, "", "")):
        monkeypatch.setitem(TABLE, knob.name, knob)


def test_a_knob_is_typed_and_falls_back_to_its_default(configure):
    assert configure("SEATS = 2 * 3")[SEATS] == 6
    assert configure("")[SEATS] == 4
    assert configure("SEATS =")[SEATS] == 4


def test_a_bad_value_names_its_line_and_what_was_expected(configure, declared):
    config = configure("\nDESK_2_SEATS = many")
    with pytest.raises(ConfigError, match=r"condor_config:2: DESK_2_SEATS is 'many', but must be a whole"):
        config.check()


def test_every_value_knows_its_origin(configure, tmp_path):
    config = configure("A = $(B)\nB = 1", _CONDOR_B="2")
    assert (config.raw("a"), config.text("a")) == ("$(B)", "2")
    assert [config.origin(name) for name in ("A", "B", "UID_DOMAIN")] == [
        f"{tmp_path / 'condor_config'}:1",
        "environment",
        "default",
    ]
    assert config.is_set("A") and not config.is_set("UID_DOMAIN")
    assert config[knobs.UID_DOMAIN] == "lab1.example.org"
    assert {"A", "UID_DOMAIN", "DETECTED_CPUS"} <= set(config.names())


def test_numbered_knobs_are_found_under_the_own_subsystem_only(configure):
    source = "DESK_10_SEATS = 1\nstartd.desk_2_seats = 1\nSCHEDD.DESK_3_SEATS = 1\nDESK_4_SEATS ="
    assert configure(source, "STARTD").numbers(NODE_FOLDER) == [2, 10]


def test_a_self_reference_starts_from_the_default(configure, declared):
    assert configure("SEATS = $(SEATS) + 1")[SEATS] == 5


def test_appending_operators_put_their_separator_between_values(configure):
    config = configure("A += x\nA += y\nA +,= z\nB = p\nB +&&= q")
    assert (config.text("A"), config.text("B")) == ("x y,z", "p && q")


def test_a_home_with_awkward_characters_still_has_its_folder_read(tmp_path):
    home = tmp_path / "my pool, $(X)"
    (home / "config.d").mkdir(parents=True)
    (home / "config.d" / "a").write_text("A = 1\nLOCAL_CONFIG_FILE = $(PYCONDOR_HOME)/b, $(PYCONDOR_HOME)/c")
    (home / "b").write_text("B = $(PYCONDOR_HOME)")
    (home / "c").write_text("include : d")
    (home / "d").write_text("")
    config = load_config(environ={"PYCONDOR_HOME": str(home)})
    assert config.text("B") == str(home)
    assert [Path(name).name for name in config.files] == ["a", "b", "c", "d"]


def test_a_named_configuration_must_exist_and_htcondors_is_never_read(tmp_path):
    (tmp_path / "theirs").write_text("A = 1")
    environ = {"PYCONDOR_HOME": str(tmp_path), "CONDOR_CONFIG": str(tmp_path / "theirs")}
    assert load_config(environ=environ).files == []
    with pytest.raises(ConfigError, match=r"PYCONDOR_CONFIG: .* does not exist"):
        load_config(environ=environ | {"PYCONDOR_CONFIG": str(tmp_path / "absent")})


@pytest.mark.linux_only
def test_the_default_home_follows_xdg():
    assert node_home({"HOME": "/h"}) == Path("/h/.local/state/pycondor")
    assert node_home({"HOME": "/h", "XDG_STATE_HOME": "/s"}) == Path("/s/pycondor")
    assert node_home({"PYCONDOR_HOME": "here"}) == Path.cwd() / "here"


def test_settings_without_effect_are_named(configure, declared):
    config = configure(
        "SEAT = 1\nHALF = 2\nSTARTD.SEATS = $(HALF)\nHasDesk = true\nSTARTD_ATTRS = HasDesk\n"
        "LONELY = $(CHAINED)\nCHAINED = 1\nSCHED.SEATS = 1\nDESK_3_SEAT = 1\nSWITCH = 1\nif $(SWITCH)\nendif",
        _CONDOR_SCRATCH_DIR="/scratch",
    )
    found = [warning.split("condor_config:")[1] for warning in config.warnings]
    assert [(warning.split()[1], warning.rsplit(". ", 1)[1]) for warning in found] == [
        ("SEAT", "Did you mean SEATS?"),
        ("LONELY", "Remove it."),
        ("CHAINED", "Remove it."),
        ("SCHED.SEATS", "Did you mean SCHEDD.SEATS?"),
        ("DESK_3_SEAT", "Did you mean DESK_3_SEATS?"),
    ]


def test_templates_take_arguments(configure):
    config = configure(
        "use role : CentralManager, submit\nuse FEATURE : PartitionableSlot(2, cpus=4, mem=50%)"
    )
    assert config.text("DAEMON_LIST").split()[-3:] == ["COLLECTOR", "NEGOTIATOR", "SCHEDD"]
    assert config.text("SLOT_TYPE_2") == "cpus=4, mem=50%"
    assert config.origin("NUM_SLOTS_TYPE_2").endswith("condor_config:2, use FEATURE:PartitionableSlot")


@pytest.mark.parametrize("title", TEMPLATES)
def test_every_template_loads_and_warns_only_of_missing_knobs(configure, title):
    arguments = "(TRIGGER, 1, why)" if None in TEMPLATES[title].defaults else ""
    config = configure(f"use {title}{arguments}")
    assert not config.warnings


def test_other_templates_are_warned_about_or_refused_by_name(configure):
    assert "use FEATURE:VMware is not supported" in configure("use feature : vmware").warnings[0]
    with pytest.raises(ConfigError, match="use SECURITY:FIPS is not supported"):
        configure("use security : fips")
    with pytest.raises(ConfigError, match=r"Did you mean ROLE:Execute\?"):
        configure("use ROLE : Exceute")


def test_control_groups_limit_what_is_detected(tmp_path):
    (tmp_path / "pod" / "box").mkdir(parents=True)
    files = {
        "self": "0::/pod/box\n",
        "pod/cpu.max": "250000 100000\n",
        "pod/box/cpu.max": "max 100000\n",
        "pod/memory.max": "max\n",
        "pod/box/memory.max": "1073741824\n",
    }
    for name, content in files.items():
        (tmp_path / name).write_text(content)
    assert host.cgroup_cpu_limit(str(tmp_path), str(tmp_path / "self")) == 2
    assert host.cgroup_memory_limit(str(tmp_path), str(tmp_path / "self")) == 1 << 30
    assert host.cgroup_cpu_limit(str(tmp_path), str(tmp_path / "absent")) is None


def test_this_machine_has_every_fact(tmp_path):
    config = load_config(environ={"PYCONDOR_HOME": str(tmp_path)})
    assert [name for name in host.FACTS if not config.text(name)] == []
    assert int(config.text("DETECTED_CPUS")) >= 1 and int(config.text("DETECTED_MEMORY")) > 100


def test_loading_a_configuration_imports_nothing_heavy(tmp_path):
    program = (
        "import sys; from pycondor.config import load_config; "
        "load_config(environ={'PYCONDOR_HOME': sys.argv[1]}).text('UID_DOMAIN'); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    assert not {"psutil", "subprocess", "difflib", "dataclasses", "pycondor.config.submit"} & set(loaded)
