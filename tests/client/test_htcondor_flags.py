"""Each flag on HTCondor's manual pages either works or is refused by name."""

import shlex

import pytest

from pycondor.client.cli import load

FORMS = "long xml json attributes autoformat af format print-format"
PAGES = {
    "q": f"""debug batch nobatch global submitter name pool jobads userlog factory jobset autocluster cputime
        currentrun cumulative-time dag expert grid help hold hold-codes limit io idle run stream-results
        totals version wide aaf analyze better-analyze machine mconstraint slotads userprios nouserprios
        reverse-analyze verbose constraint allusers unmatchable goodput schedd-constraint {FORMS}""",
    "status": f"""debug help diagnose absent ads annex any avail claimed cod collector defrag direct grid java
        license master negotiator pool run schedd server startd state broken healthy lvm snapshot statistics
        storage submitters subsystem vm offline expert limit sort totals constraint compact aaf target merge
        gpus wide version {FORMS}""",
    "history": f"""help debug name pool backwards forwards no-librarian constraint since completedsince
        scanlimit limit match local schedd startd epochs transfer transfer-history daemon file userlog search
        dir directory jsonl wide extract stream-results inherit type diagnostic {FORMS}""",
    "submit": """terse verbose unused file name remote addr pool disable debug append batch-name spool dump
        interactive factory allow-crlf-script dry-run maxjobs single-cluster queue""",
    "ssh-to-job": "help debug name pool ssh keygen-options shells auto-retry remove-on-interrupt X x",
    "run-shell": "u a getenv",
    "reschedule": "help version debug pool name addr constraint all",
}
REFUSED = {
    "q": """debug jobset expert grid mconstraint slotads userprios nouserprios verbose unmatchable
        goodput""",
    "status": """debug annex cod defrag grid java license healthy lvm snapshot statistics storage vm
        expert""",
    "history": """debug no-librarian startd epochs transfer transfer-history daemon search dir directory
        inherit type diagnostic""",
    "submit": "addr debug allow-crlf-script",
    "ssh-to-job": "debug ssh keygen-options X",
    "run-shell": "",
    "reschedule": "debug addr",
}
WITH_POOL = """config-val continue drain history hold off on prio q qedit reconfig release reschedule restart
    rm ssh-to-job status submit suspend tail transfer-data userprio vacate vacate-job"""


def flag_meant(command, word):
    return next(iter(load(command).parse([f"-{word}", "1", "1"]).uses))


@pytest.mark.parametrize("command", PAGES)
def test_every_flag_of_a_page_is_known_or_refused_with_a_reason(cli, command):
    for name in PAGES[command].split():
        if name in REFUSED[command].split():
            status, out, err = cli(command, f"-{name}")
            assert (status, out) == (1, "")
            assert f"does not support HTCondor's -{name}" in err and "lists its flags" not in err
        else:
            flag = next(each for each in load(command).flags if each.name == flag_meant(command, name))
            assert flag.begins_with(name), name


@pytest.mark.parametrize(
    ("command", "pairs"),
    [
        (
            "q",
            "w:wide p:pool n:name g:global s:submitter r:run t:totals u:userlog",
        ),
        ("q", "ho:hold i:idle js:json an:better-analyze c:constraint f:format da:dag x:xml"),
        ("q", "pr:print-format cur:currentrun cum:cumulative-time"),
        ("status", "p:pool so:sort sub:submitters subs:subsystem com:compact d:direct sta:startd t:total"),
        (
            "history",
            "forw:forwards fo:format fa:failed fi:file b:backwards m:limit si:since n:name u:userlog",
        ),
        ("submit", "s:spool v:verbose fi:file f:file dis:disable max:maxjobs po:pool dr:dry-run"),
        ("watch", "c:clusters f:files"),
        ("off", "p:peaceful po:pool"),
    ],
)
def test_abbreviations_mean_the_common_flag_first(command, pairs):
    for word, flag in (pair.split(":") for pair in pairs.split()):
        assert flag_meant(command, word) == flag


def test_pool_and_version_are_where_htcondor_has_them(cli):
    for command in WITH_POOL.split():
        assert "no pool is running" in cli(command, "-pool", "localhost").err
        assert cli(command, "-version") == cli("version")
    assert cli("rm", "-v", 12).status == 1


def test_help_names_the_refused_flags_and_the_numbers_of_states(cli):
    assert "-goodput" in cli("help", "q").out
    assert "  5  held\n" in cli("q", "-help", "State").out


def test_some_commands_leave_their_later_words_alone():
    assert load("ssh-to-job").parse(["-auto-retry", "12", "ls", "-l"]).words == ["12", "ls", "-l"]
    assert load("dagman").parse(["-f", "-l", ".", "--", "-Dag"]).words == ["-f", "-l", ".", "--", "-Dag"]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("q -wide:x", "number of columns"),
        ("q -wide:80 -long", "is never cut"),
        ("q -cputime -currentrun", "cannot be used together"),
        ("q -cputime -hold", "which -hold does not show"),
        ("q -aaf A -totals", "cannot be used together"),
        ("q -aaf:h A", "-aaf has no letter 'h'"),
        ("q -long:yaml", "has no form 'yaml'"),
        ("q -long:new -json", "cannot be used together"),
        ("q -stream-results", "needs -af"),
        ("q -userlog none.log", "none.log: No such file"),
        ("q -userlog a -name b", "cannot be used together"),
        ("q -jobads:xml a", "cannot read the form 'xml'"),
        ("q -analyze:all", "has no qualifier 'all'"),
        ("q -analyze -machine m", "needs -reverse-analyze"),
        ("q -reverse-analyze 12", "Give only -machine"),
        ("history -since 'a =='", "-since 'a ==', column"),
        ("history -since 2027-01-02", "use -completedsince"),
        ("q -hold-codes -io", "cannot be used together"),
        ("history -completedsince today", "seconds since 1970"),
        ("history -forwards -backwards", "cannot be used together"),
        ("status -compact -schedd", "cannot be used together"),
        ("status -subsystem shadow", "takes one of"),
        ("submit -maxjobs many -dry-run - -- true", "whole number"),
        ("watch -groupby log", "needs -files"),
        ("watch -files none.log", "none.log: No such file"),
        ("run-shell", "give a command line"),
        ("ssh-to-job", "name one job"),
        ("reschedule -all a", "cannot be used together"),
    ],
)
def test_a_faulty_use_is_refused_with_its_cause(cli, line, message):
    status, out, err = cli(*shlex.split(line))
    assert (status, out) == (1, "")
    assert message in err
