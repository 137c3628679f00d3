"""The language that both dialects share, read through configuration files."""

import re

import pytest

from pycondor.config import ConfigError

SAMPLE = "# Büro\nROOM = Süd \\\n  wing\n\nSIGN = $(ROOM) 2\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_file_reads_the_same_however_it_is_saved(configure, encoding, newline):
    config = configure(("\ufeff" + SAMPLE.replace("\n", newline)).encode(encoding))
    assert config.text("SIGN") == "Süd wing 2"
    assert config.origin("SIGN").endswith(":5")


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("$Fdd(F) $Fpb(F) $Fpx(F) $Fwp(F)", "raw/day1/ raw/day1 raw/day1/scan.tar.gz raw\\day1\\"),
        ("$Fqan(F) $Fn(.bashrc) $Fn(/tmp/x.exe)", "'scan.tar' .bashrc x"),
        ("$BASENAME(F, .tar.gz) $BASENAME(F, .zip)", "scan scan.tar.gz"),
        ("$INT(010) $INT(255,0x%lX%%) $INT(max({1, 2})) $REAL(1e20)", "10 0xFF% 2 1E+20"),
        ('$STRING(toLower("AB"),<%s>) $EVAL(1 < 2) $EVAL(strcat("a", 1))', "<ab> true a1"),
        ("$RANDOM_INTEGER(4, 5, 2) $RANDOM_CHOICE(x, x)", "4 x"),
        ("$(date +%s) $(unclosed $int(F) $$$(NONE)", "$(date +%s) $(unclosed $int(F) $$"),
        ("$(NONE:f(x):y)", "f(x):y"),
    ],
)
def test_functions(configure, value, expected):
    assert configure(f"F = raw/day1/scan.tar.gz\nV = {value}").text("V") == expected


def test_a_random_value_is_drawn_once(configure):
    config = configure("V = $RANDOM_INTEGER(0, 1000000000)")
    assert config.text("V") == config.text("v")


def test_an_untaken_branch_may_hold_unknown_syntax(configure):
    assert configure("if version > 999.0\nfrom the future\nelse\nV = 1\nendif").text("V") == "1"


def chain(step, length):
    return "A0 = x\n" + "".join(f"A{n + 1} = {step.format(n)}\n" for n in range(length)) + f"V = $(A{length})"


FAULTS = {
    "in a loop (A -> B -> A)": "V = $(A)\nA = $(B)\nB = $(A)",
    "100 deep. Shorten the chain": chain("$(A{0})", 500),
    "100 deep. Shorten": chain("$SUBSTR(A{0},0)", 500),
    "100 deep. Simplify": "V = " + "$(" * 5000 + "x" + ")" * 5000,
    "over 100,000 macro references": chain("$(A{0})$(A{0})", 40),
    "grows past 4 MiB": "V = x\n" + "V = $(V)$(V)\n" * 60,
    "ifs are nested": "if true\n" * 5000,
    "ends up including itself": "include : condor_config",
    "binary data": "V = 1\n\0\0\1",
    "is not a number": "V = $INT(three)",
    "does not fit": "V = $INT(3,%s)",
    "outside the list": "V = $CHOICE(2, a, b)",
    "never closed": "V @=end\nx",
    "comes after the else": "if 1\nelse\nelif 1\nendif",
    "could not be started": "include command : ./no-such-program",
    "Did you mean NUM_CPUS?": "NUM CPUS = 2",
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_gives_its_line_and_cause(configure, cause):
    with pytest.raises(ConfigError, match=r"condor_config:\d+: .*" + re.escape(cause)):
        configure(FAULTS[cause]).text("V")


@pytest.mark.heavy_io
def test_includes_that_multiply_are_cut_short(configure, tmp_path):
    for level in range(18):
        (tmp_path / f"{level}").write_text(f"include ifexist : {level + 1}\n" * 2)
    with pytest.raises(ConfigError, match="over 2,000 files"):
        configure("include : 0")
