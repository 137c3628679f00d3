import shlex

import pytest

from pycondor.client.cli import COMMANDS, load


@pytest.mark.parametrize(
    ("command", "word", "flag"),
    [
        ("q", "-l", "long"),
        ("q", "--long", "long"),
        ("q", "-nob", "nobatch"),
        ("q", "-all", "allusers"),
        ("q", "-held", "hold"),
        ("q", "-h", "help"),
        ("status", "-avail", "available"),
        ("status", "-run", "claimed"),
        ("submit", "--terse", "terse"),
        ("config-val", "-v", "verbose"),
        ("rm", "-force", "forcex"),
    ],
)
def test_a_flag_may_be_spelled_as_in_htcondor(command, word, flag):
    assert list(load(command).parse([word]).uses) == [flag]


def test_flags_take_their_values_and_leave_the_other_words():
    options = load("q").parse(shlex.split("1 -const 'a > 1' --limit=3 -af:jr A B -format -%d C 2 -- -x"))
    assert options.words == ["1", "2", "-x"]
    assert options.uses == {
        "constraint": [["a > 1"]],
        "limit": [["3"]],
        "autoformat": [["jr", "A", "B"]],
        "format": [["-%d", "C"]],
    }


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sumbit x", "Did you mean `pycondor submit`?"),
        ("condor_q", "Did you mean `pycondor q`?"),
        ("q -nobtach", "has no flag -nobtach. Did you mean -nobatch?"),
        ("q -pool a/b", "-pool takes a manager's HOST or HOST:PORT"),
        ("q -a", "or -allusers or -autoformat or -attributes"),
        ("q -limit", "-limit lacks a value"),
        ("q -limit many", "takes a whole number"),
        ("q -limit 1 -limit 2", "given twice"),
        ("q -long=1", "takes no value"),
        ("q -run -hold", "cannot be used together"),
        ("q -af:z A", "no letter 'z'"),
        ("q -af A -long", "cannot be used together"),
        ("q -format %d%d A", "several conversions"),
        ("q -format %y A", "is no conversion"),
        ("q -constraint 'a =='", "-constraint 'a ==', column"),
        ("q 1.2.3", "is not a cluster (12), a job (12.3), an owner or a batch"),
        ("status -af:j Name", "not jobs"),
        ("status -schedd -available", "cannot be used together"),
        ("rm", "did not specify any jobs"),
        ("rm -reason -all", "-reason lacks a value"),
        ("rm ''", "is not a cluster"),
        ("rm -all 3", "cannot be used together"),
        ("wait -wait soon x.log", "number of seconds"),
        ("wait -num 1 12", "needs an event log"),
        ("submit a.sub b.sub", "one at a time"),
        ("qedit RequestMemory 5", "name the jobs first"),
        ("qedit 12", "no attribute was given"),
        ("qedit 12 RequestMemory", "RequestMemory lacks a value"),
        ("qedit 12 MyAmount 2GB", "Write a ClassAd expression"),
        ("qedit 12 Rank a + b", "'+' is not an attribute's name"),
        ("prio 12", "give one new priority"),
        ("prio +1 -p 2 12", "give one new priority"),
        ("prio -p high 12", "a priority is a whole number"),
        ("prio -5", "did not specify any jobs"),
        ("tail", "name one job"),
        ("tail out.txt", "is not a job"),
        ("tail -stderr 12 out.txt", "cannot be used together"),
        ("tail -no-stdout 12", "nothing to show"),
        ("tail -maxbytes 0 12", "from 1 up"),
        ("watch 12.3", "whole clusters"),
        ("watch -exit some,held", "is not a rule"),
        ("shims", "name one folder"),
        ("completion csh", "name your shell"),
        ("version now", "takes no arguments"),
    ],
)
def test_a_faulty_command_line_is_refused_with_its_cause(cli, line, message):
    status, out, err = cli(*shlex.split(line))
    assert (status, out) == (1, "")
    assert err.startswith("ERROR: ")
    assert message in err


@pytest.mark.parametrize("name", COMMANDS)
def test_help_lists_every_flag_and_its_examples_parse(cli, name):
    command, shown = load(name), cli(name, "--help")
    assert shown == cli("help", name)
    assert all(f"-{flag.spelling}" in shown.out for flag in command.flags)
    assert f"\n  {name} " in cli().out
    for example in command.examples:
        command.parse(shlex.split(example))
        assert example in shown.out
