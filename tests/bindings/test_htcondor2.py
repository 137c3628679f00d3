import io
import pickle
from pathlib import Path

import pytest

from pycondor.client import NoPoolError, SubmitError
from pycondor.client import htcondor as older
from pycondor.client import htcondor2 as htcondor
from pycondor.client.htcondor2 import (
    AdType,
    DaemonType,
    JobAction,
    JobEventType,
    JobStatus,
    QueryOpt,
    Submit,
    classad,
    dags,
)
from tests.bindings.support import until

HELD = {"executable": "/bin/true", "hold": "true"}


@pytest.fixture
def schedd(pool):
    return htcondor.Schedd()


def totals(result):
    return {name: count for name, count in result.items() if count and name != "TotalJobAds"}


def test_the_calls_of_snakemakes_plugin(schedd):
    description = Submit(
        {"executable": "/bin/sh", "arguments": "\"-c 'exit 3'\"", "log": Path("log"), "+Rule": '"align"'}
    )
    assert description.issue_credentials() is None
    cluster = schedd.submit(description).cluster()
    log = htcondor.JobEventLog("log")
    end = until(lambda: [e for e in log.events(stop_after=0) if e.type == JobEventType.JOB_TERMINATED])[0]
    assert (end.cluster, end.get("ReturnValue"), end.get("TerminatedNormally")) == (cluster, 3, True)

    constraint, projection = f"ClusterId == {cluster}", ["JobStatus", "ExitCode", "HoldReason", "Rule"]
    assert schedd.query(constraint=constraint, projection=projection) == []
    (job,) = schedd.history(constraint=constraint, projection=projection, since=1_800_000_000, match=1)
    assert [job.get(name) for name in projection] == [JobStatus.COMPLETED, 3, None, "align"]
    assert totals(schedd.act(JobAction.Remove, [f"{cluster}.0"])) == {"TotalNotFound": 1}


def test_the_calls_of_galaxys_runner(pool):
    htcondor.reload_config()
    collector = htcondor.Collector(pool="localhost")
    (listed,) = until(lambda: collector.locateAll(DaemonType.Schedd))
    assert collector.locate(DaemonType.Schedd, name=listed["Name"]) == listed
    schedd = htcondor.Schedd(listed)
    cluster = schedd.submit(Submit("executable = /bin/sleep\narguments = 600\nlog = log\nqueue")).cluster()
    with htcondor.JobEventLog("log") as log:
        assert [next(log).type, next(log).type] == [JobEventType.SUBMIT, JobEventType.EXECUTE]
        schedd.act(JobAction.Remove, f"ClusterId == {cluster}", reason="stop requested")
        assert next(e for e in log if e.type == JobEventType.JOB_ABORTED)["Reason"] == "stop requested"


@pytest.mark.parametrize(
    ("statement", "options", "expected"),
    [
        ("", {}, ["0"]),
        ("queue 2", {}, ["0", "1"]),
        ("queue 2", {"count": 3}, ["0", "1", "2"]),
        ("queue x from (\na b\nc\n)", {}, ["a b0", "c0"]),
        ("queue 3 x in (a, b)", {"count": 2}, ["a0", "a1", "b0", "b1"]),
        ("queue 5", {"queue": "x in (a, b)"}, ["a0", "b0"]),
        ("queue 5", {"itemdata": iter([{"x": "a, b"}, {"x": "c"}])}, ["a, b0", "c0"]),
        ("", {"itemdata": iter(["a"]), "count": 2}, ["a0", "a1"]),
        ("queue x in (a, b)", {"itemdata": None}, ["0"]),
    ],
)
def test_what_decides_the_jobs_of_a_cluster(schedd, statement, options, expected):
    text = f'executable = /bin/true\nhold = true\n+Tag = "$(x:)$(Item:)$(Step)"\n{statement}'
    result = schedd.submit(Submit(text), **options)
    assert [ad["Tag"] for ad in schedd.query()] == expected
    assert (result.first_proc(), result.num_procs()) == (0, len(expected))
    assert result.clusterad()["ClusterId"] == result.cluster() == int(result)


def test_a_submit_object_makes_the_same_ad_as_the_api(schedd, pool):
    commands = {**HELD, "request_memory": "2GB", "+Twice": "RequestMemory * 2"}
    schedd.submit(Submit(commands))
    pool.submit(commands)
    first, second = schedd.query()
    assert {name for name in {*first, *second} if first.get(name) != second.get(name)} <= {
        *("ClusterId", "GlobalJobId", "QDate", "EnteredCurrentStatus")
    }
    assert (str(first["twice"]), first.eval("Twice")) == ("RequestMemory * 2", 4096)


def test_faults_and_doubts_in_a_description_reach_the_caller(schedd):
    with pytest.raises(htcondor.HTCondorException, match="absent") as caught:
        schedd.submit(Submit({"executable": "absent"}))
    assert isinstance(caught.value.__cause__, SubmitError)
    with pytest.raises(htcondor.HTCondorException, match="absent"):
        schedd.submit(Submit(HELD, queue="x from absent"), count=2)
    with pytest.warns(UserWarning, match="outptu"):
        schedd.submit(Submit(HELD, outptu="1"))
    with pytest.raises(ValueError, match="one queue statement"):
        Submit("queue\nqueue")
    with pytest.raises(ValueError, match="not a ClassAd expression"):
        schedd.query("JobStatus ==")


def test_query_filters_limits_and_calls_back(schedd):
    schedd.submit(Submit(HELD), count=4)
    assert [dict(ad) for ad in schedd.query(classad.ExprTree("ProcId > 0"), ["ProcId"], limit=1)] == [
        {"ProcId": 1}
    ]
    assert schedd.query(callback=lambda ad: None if ad["ProcId"] % 2 else ad["ProcId"]) == [0, 2]


def test_reading_an_expression_does_not_parse_it_again():
    ad = classad.ClassAd({"Long": classad.ExprTree(" && ".join(["a < 1"] * 10_000))})
    assert ad["Long"]._expr is ad["Long"]._expr


def test_act_counts_what_became_of_each_job(schedd):
    cluster = schedd.submit(Submit(HELD, requirements="false"), count=3).cluster()
    changed = {"TotalChangedAds": 1}
    released = schedd.act(JobAction.Release, [f"{cluster}.0", f"{cluster}.9"])
    assert totals(released) == {"TotalSuccess": 1, "TotalNotFound": 1, **changed}
    assert released["TotalJobAds"] == 3
    assert totals(schedd.act(JobAction.Release, f"{cluster}.0")) == {"TotalBadStatus": 1}
    assert totals(schedd.act(JobAction.Hold, cluster)) == {
        "TotalSuccess": 1,
        "TotalAlreadyDone": 2,
        **changed,
    }
    assert totals(schedd.act(JobAction.RemoveX, str(cluster))) == {"TotalBadStatus": 3}
    assert totals(schedd.act(JobAction.Remove, [])) == {}
    assert totals(schedd.act(JobAction.Remove, classad.ExprTree("ProcId < 2"))) == {
        "TotalSuccess": 2,
        **changed,
    }


def test_edit_takes_expressions(schedd):
    cluster = schedd.submit(Submit(HELD), count=2).cluster()
    assert schedd.edit(cluster, "Colour", classad.quote("red")) == 2
    assert schedd.edit([f"{cluster}.1"], "Colour", classad.ExprTree("ProcId + 1")) == 1
    assert schedd.edit("ProcId == 7", "Colour", 3) == 0
    schedd.reschedule()
    assert [ad.eval("Colour") for ad in schedd.query()] == ["red", 2]
    with pytest.raises(htcondor.HTCondorException, match="Owner"):
        schedd.edit(cluster, "Owner", '"other"')


def test_history_stops_short_of_since(schedd):
    cluster = schedd.submit(Submit(HELD), count=5).cluster()
    for proc in range(5):
        schedd.act(JobAction.Remove, f"{cluster}.{proc}")

    def procs(constraint=None, **options):
        return [ad["ProcId"] for ad in schedd.history(constraint, ["ProcId"], **options)]

    assert procs(match=2) == [4, 3]
    assert procs(since=f"{cluster}.1") == [4, 3, 2]
    assert procs("ProcId % 2 == 0", since="ProcId == 1") == [4, 2]
    assert procs("ProcId % 2 == 0", since="ProcId == 1", match=1) == [4]
    assert procs(since=cluster) == []


def test_the_collector_lists_and_locates_daemons(pool):
    collector = htcondor.Collector()
    slot = until(lambda: collector.query(AdType.Startd, "Cpus >= 0", ["Name", "Machine"]))[0]
    assert collector.locate(DaemonType.Startd, slot["Machine"])["Machine"] == slot["Machine"]
    assert collector.locate(DaemonType.Schedd, "elsewhere") is None
    for kind in (DaemonType.Schedd, DaemonType.Master, DaemonType.Negotiator, DaemonType.Collector):
        (listed,) = until(lambda kind=kind: collector.locateAll(kind))
        assert collector.locate(kind) == listed
    assert htcondor.Collector(collector.locate(DaemonType.Collector)).locateAll(DaemonType.Master)
    assert {"Machine", "Scheduler"} <= {ad["MyType"] for ad in collector.query()}


def test_param_gives_typed_values_until_it_is_reloaded(monkeypatch):
    monkeypatch.setenv("_CONDOR_MAX_JOBS_PER_SUBMISSION", "7")
    monkeypatch.setenv("_CONDOR_SITE", "at most $(MAX_JOBS_PER_SUBMISSION)")
    assert (htcondor.param["max_jobs_per_submission"], dict(htcondor.param)["SITE"]) == (7, "at most 7")
    monkeypatch.delenv("_CONDOR_SITE")
    assert "SITE" in htcondor.param
    htcondor.reload_config()
    assert "SITE" not in htcondor.param


def test_param_has_the_values_that_scripts_expect(pool):
    host = htcondor.param["COLLECTOR_HOST"]
    assert host == dict(htcondor.param)["CONDOR_HOST"] == htcondor.param["FULL_HOSTNAME"]
    assert htcondor.Collector([f"{host}:{htcondor.param['COLLECTOR_PORT']}"]).locate(DaemonType.Schedd)
    assert htcondor.param["CONDOR_VERSION"] in htcondor.version()


def test_query_options_choose_ones_own_jobs_or_a_summary(schedd):
    schedd.submit(Submit(HELD), count=3)
    assert len(schedd.query(opts=QueryOpt.DefaultMyJobsOnly)) == 3
    (summary,) = schedd.query("ProcId > 0", opts=QueryOpt.SummaryOnly)
    assert [summary[name] for name in ("Jobs", "Held", "Idle", "MyHeld", "AllusersJobs")] == [2, 2, 0, 3, 3]


def test_the_credd_has_nothing_to_store(pool):
    credd, kerberos = htcondor.Credd(), htcondor.CredType.Kerberos
    credd.add_user_cred(kerberos, None)
    assert (credd.query_user_cred(kerberos), credd.query_password()) == (None, False)
    assert credd.check_user_service_creds(htcondor.CredType.OAuth, []).present


@pytest.mark.parametrize("text", ["a = 1\n\n\na = 2\n", "[a = 1; b = [\nc = 1]\n]\n[a = 2]"])
def test_ads_are_read_from_a_file_one_at_a_time(text):
    file = io.StringIO(text)
    assert [classad.parseNext(file)["a"], classad.parseNext(file)["a"], classad.parseNext(file)] == [
        1,
        2,
        None,
    ]


def test_a_failed_dag_of_layers_is_rescued(schedd, pool):
    dag, formatter = dags.DAG(max_jobs_by_category={"one": 1}), dags.SimpleFormatter(offset=1)
    step = Submit({"shell": "echo $(word) >> words; exit $(code:0)", "should_transfer_files": "NO"})
    Path("out").mkdir()
    first = dag.layer(
        name="a",
        submit_description=step,
        vars=[{"word": "x"}] * 2,
        category="one",
        dir=Path("out").absolute(),
    )
    first.child_layer(name="b", submit_description=step, vars=[{"word": "y", "code": 1}, {"word": "z"}])
    dag.final(name="last", submit_description=Submit({"shell": "exit 1"}))
    path = dags.write_dag(dag, "graph", node_name_formatter=formatter)
    cluster = schedd.submit(Submit.from_dag(path, {"UseDagDir": True, "batch-name": "mine", "Force": False}))
    pool.wait()
    assert [(ad["JobBatchName"], ad["ExitCode"]) for ad in pool.history(int(cluster))] == [("mine", 1)]
    assert Path("out/words").read_text().split() == ["x", "x"]
    dags.rescue(dag, dags.find_rescue_file("graph"), formatter)
    assert [node.done for node in dag.nodes] == [{0: True, 1: True}, {1: True}]


def test_from_dag_names_the_option_that_it_lacks():
    Path("a.dag").write_text("JOB a a.sub NOOP\n")
    with pytest.raises(htcondor.HTCondorException, match="colour"):
        Submit.from_dag("a.dag", {"Colour": "red"})
    with pytest.raises(ValueError, match="Force is True or False"):
        Submit.from_dag("a.dag", {"Force": "maybe"})


def test_the_calls_of_toil_and_htmap_on_the_older_binding(pool):
    schedd = older.Schedd(older.Collector().locate(older.DaemonTypes.Schedd))
    description = older.Submit({**HELD, "request_cpus": 1, "+Twice": "$(n:1) * 2"})
    with schedd.transaction() as txn:
        single = description.queue(txn)
        result = description.queue_with_itemdata(txn, 1, iter([{"n": "2"}, {"n": "3"}]))
        assert schedd.query() == []
    assert (result.cluster(), result.num_procs()) == (single + 1, 2)
    ads = schedd.xquery(requirements="JobStatus == 5", projection=["Twice"])
    assert [int(next(ads)["Twice"]), ads.next()["Twice"].eval(), len(list(ads))] == [2, 4, 1]
    assert schedd.edit(f"ClusterId == {single}", "Killed", "True") == 1
    schedd.act(older.JobAction.Remove, f"ClusterId == {single}")
    assert next(schedd.history("Killed", ["ClusterId"], 1))["ClusterId"] == single


def test_successive_calls_of_queue_make_one_cluster(pool):
    schedd, description, ads = older.Schedd(), older.Submit({**HELD, "+Tag": '"$(x)$(Process)"'}), []
    with schedd.transaction() as txn:
        description["x"] = "a"
        first = description.queue(txn, 2)
        del description["x"]
        with schedd.transaction(continue_txn=True) as same:
            assert description.queue(same, ad_results=ads) == first
    assert [ad["Tag"] for ad in schedd.query()] == ["a0", "a1", "2"]
    assert [(ad["ClusterId"], ad["ProcId"]) for ad in ads] == [(first, 2)]
    with pytest.raises(older.HTCondorValueError, match="not open"):
        description.queue(txn)


def test_a_later_call_of_queue_is_checked_with_its_own_numbers_and_gives_the_queued_ads(pool):
    schedd, ads = older.Schedd(), []
    description = older.Submit({**HELD, "+Lot": "$RANDOM_INTEGER(1, 1000000000)"})
    Path("in1").touch()
    with schedd.transaction() as txn:
        description.queue(txn, ad_results=ads)
        description["input"] = "in$(Process)"
        description.queue(txn, ad_results=ads)
        with pytest.raises(older.HTCondorValueError, match="in2"):
            description.queue(txn, ad_results=ads)
    assert [ad["Lot"] for ad in pickle.loads(pickle.dumps(ads))] == [
        ad["Lot"] for ad in schedd.query(attr_list=["Lot"])
    ]
    for value in (None, classad.Value.Undefined, older.classad.Value.Undefined):
        schedd.edit("true", "Lot", value)
        assert schedd.query()[0]["Lot"] is older.classad.Value.Undefined


def test_the_older_bindings_values_act_as_htcondors_do():
    ad = older.classad.ClassAd({"a b": b"x", "n": range(2), "u": older.classad.ExprTree("absent")})
    assert not ad.eval("u") and f"{ad.eval('u')}" == "Undefined"
    assert (older.classad.Attribute("a b").eval(ad), ad["n"]) == ("x", [0, 1])
    Path("log").write_text("009 (001.000.000) 2026-01-01 00:00:00 Job was aborted.\n...\n")
    kind = next(older.JobEventLog("log")).type
    assert (str(kind), f"{kind}") == ("JOB_ABORTED",) * 2 and kind is older.JobEventType.values[9]


def test_the_children_of_an_empty_layer_wait_for_its_parents():
    dag = dags.DAG()
    dag.layer(name="a").child_layer(name="b", vars=[]).child_layer(name="c")
    links = [line for line in dags.write_dag(dag, ".").read_text().splitlines() if "CHILD" in line]
    assert links == ["PARENT a:0 CHILD __JOIN__:0", "PARENT __JOIN__:0 CHILD c:0"]
    dag.layer(name="d", submit_description=Submit(arguments="1\nhold = true"))
    with pytest.raises(ValueError, match="line break"):
        dags.write_dag(dag, ".")


def test_a_transaction_that_fails_leaves_no_job(pool):
    schedd = older.Schedd()
    with pytest.raises(older.HTCondorValueError, match="continue_txn"), schedd.transaction():  # noqa: SIM117
        with pytest.raises(KeyError), schedd.transaction(continue_txn=True) as txn:
            older.Submit(HELD).queue(txn)
            raise KeyError
    with pytest.raises(older.HTCondorValueError, match="absent"), schedd.transaction() as txn:
        older.Submit(HELD).queue(txn)
        older.Submit(executable="absent").queue(txn)
    assert schedd.query() == []
    with pytest.raises(older.HTCondorException, match="limit"), schedd.transaction() as txn:
        older.Submit(HELD).queue(txn)
        older.Submit(HELD, **{"+Long": '"$(x)"'}).queue_with_itemdata(txn, 1, [{"x": ""}, {"x": "x" * 2**20}])
    assert schedd.query() == []


def test_the_older_binding_submits_ads_and_spools(pool):
    schedd, description, ads = older.Schedd(), older.Submit(HELD), []
    cluster = schedd.submit(
        older.classad.ClassAd({"Cmd": "/bin/true", "Requirements": False}), 2, ad_results=ads
    )
    assert [(ad["ClusterId"], ad["ProcId"]) for ad in ads] == [(cluster, 0), (cluster, 1)]
    with pytest.raises(older.HTCondorException, match="spool=True"):
        schedd.spool(ads)
    schedd.spool(list(description.jobs(clusterid=schedd.submit(description, spool=True).cluster())))


def test_the_older_binding_raises_its_own_exceptions():
    with pytest.raises(older.HTCondorLocateError, match="pycondor-master"):
        older.Schedd()
    with pytest.raises(older.HTCondorIOError, match="absent"):
        older.JobEventLog("absent")
    with pytest.raises(older.classad.ClassAdParseError):
        older.classad.parseOne("a = ")


def test_without_a_pool_the_error_says_how_to_start_one():
    with pytest.raises(htcondor.HTCondorException, match="pycondor-master") as caught:
        htcondor.Schedd()
    assert isinstance(caught.value.__cause__, NoPoolError)


@pytest.mark.parametrize(
    ("name", "use"),
    [
        ("htcondor2.Startd", lambda schedd: htcondor.Startd),
        ("ParserType.XML", lambda schedd: classad.parseAds("", classad.ParserType.XML)),
        ("Schedd.export_jobs", lambda schedd: schedd.export_jobs),
        ("Kerberos", lambda schedd: htcondor.Credd().add_user_cred(htcondor.CredType.Kerberos, b"ticket")),
        ("box", lambda schedd: htcondor.Credd().add_user_service_cred(htcondor.CredType.OAuth, b"t", "box")),
        ("use_oauth_services", lambda schedd: Submit(use_oauth_services="box").issue_credentials()),
        ("AutoCluster", lambda schedd: schedd.query(opts=1)),
        ("ShouldLog", lambda schedd: schedd.edit(1, "a", "1", flags=9)),
        ("AdType.Grid", lambda schedd: htcondor.Collector().query(AdType.Grid)),
        ("statistics", lambda schedd: htcondor.Collector().query(statistics="All")),
        ("DaemonType.Credd", lambda schedd: htcondor.Collector().locate(DaemonType.Credd)),
        ("other.invalid", lambda schedd: htcondor.Collector("other.invalid")),
        ("_CONDOR_SITE", lambda schedd: htcondor.param.__setitem__("SITE", "x")),
    ],
)
def test_what_is_unsupported_is_refused_by_name(schedd, name, use):
    with pytest.raises((AttributeError, NotImplementedError), match=f"{name}.* is not supported"):
        use(schedd)
