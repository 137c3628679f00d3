"""The same expressions, with HTCondor's binding and with ours."""

import sys
from pathlib import Path

from pycondor.classad import ClassAd
from pycondor.classad.vocabulary import JobId
from pycondor.client import EventType, htcondor2
from pycondor.protocol.formats import event_log
from tests.bindings.support import answers, until

SUBMIT = r"""
dict(h.Submit({"b": "1", "A": 2, "+X": '"a"', "MY.y": True, "e": "", "f": 1.5}))
str(h.Submit({"b": "1", "A": 2, "+X": '"a"'}))
str(h.Submit())
repr(h.Submit("a = 1\nqueue 3"))
len(h.Submit({"a": "1", "A": "2"}))
h.Submit({"Executable": "x"})["executable"]
h.Submit({"+X": "1"})["my.x"]
("a" in h.Submit(a="1"), "b" in h.Submit(a="1"), h.Submit().get("b", 4))
h.Submit()["nope"]
h.Submit()["Process"]
dict(h.Submit(a="1", b="$(a)", A="$(a) 2"))
dict(h.Submit("a=1\na=$(a) 2\n# note\nb=$(a) \\\n c\nif true\nc=1\nelse\nc=2\nendif"))
dict(after(h.Submit("a = 1"), lambda s: s.update({"b": "2", "A": "3"})))
dict(after(h.Submit("a = 1"), lambda s: s.setdefault("a", "2")))
h.Submit(a=1)
h.Submit({"a": None})
h.Submit({"a": [1]})
h.Submit({1: "a"})
h.Submit({"a b": "1"})
h.Submit({"queue": "1"})
h.Submit("nonsense")
h.Submit(7)
h.Submit().getQArgs()
h.Submit("a=1\nqueue 3").getQArgs()
h.Submit(queue="queue 4").getQArgs()
h.Submit("queue x,y from (\n1 2\n)").getQArgs()
str(after(h.Submit("a=1\nqueue 3"), lambda s: s.setQArgs("x in (a, b)")))
h.Submit().setQArgs(3)
list(h.Submit("queue X,y from (\n1 2\n3 4 5\n6\n)").itemdata())
list(h.Submit("queue in (a,b)").itemdata())
list(h.Submit("queue 2 Name in (a,b)").itemdata())
list(h.Submit("queue a, b from items.txt").itemdata())
list(h.Submit("queue file matching *.txt").itemdata())
list(h.Submit("l = a b").itemdata("queue x in $(l)"))
h.Submit("queue 3").itemdata()
h.Submit({"a": "$(b) $(Process) $(ClusterId) $(z) $(z:3) $(Item) $(Step) $$(x)", "b": "2"}).expand("a")
h.Submit({"a": "$Fn(b) $INT(n)", "b": "d/e.f", "n": "2 * 3"}).expand("a")
h.Submit().expand("nope")
h.Submit({"executable": "x"}).issue_credentials()
"""

ADS = r"""
sorted(c.ClassAd('[a=1; b=a+1; c=undefined; d={1,2}; f="s"; g=-1.5; h=error; i=true]').items())
c.ClassAd("[a=1; b=a+1]").eval("B")
((ad := c.ClassAd("[a=1; b=a+1]"))["b"].eval(), ad.lookup("b").eval(), ad["b"].eval(ad))
c.ClassAd("[a=1; d={1,a}]")["d"]
c.ClassAd("[e=[x=1]]")["e"]["X"]
c.ClassAd("[b=z]").eval("b")
c.ClassAd().eval("b")
c.ClassAd()["b"]
c.ClassAd().get("b", 3)
c.ClassAd().lookup("b")
(str(c.ClassAd({"f": "s"}).lookup("f")), c.ClassAd({"f": "s"}).lookup("f").eval())
c.ClassAd({"a": c.ExprTree("1+x"), "x": 2}).eval("a")
c.ClassAd({"a": c.Value.Undefined})["a"]
c.ClassAd({"a": 1}).printOld()
__import__("json").loads(c.ClassAd("[a=1; b=a+1]").printJson()) == {"a": 1, "b": "/Expr(a + 1)/"}
c.ExprTree("x + TARGET.y").eval(c.ClassAd({"x": 1}), c.ClassAd({"y": 2}))
c.ExprTree("1 +")
c.ClassAd({"a": 1}) == c.ClassAd("[A = 1]")
pickle.loads(pickle.dumps(c.ClassAd("[a=1; b=a+1]"))).eval("b")
[dict(ad) for ad in c.parseAds("a = 1\nb = 2\n\na = 3\n")]
[dict(ad) for ad in c.parseAds("[a = 1] [a = 2]")]
sorted(c.parseOne("a = 1\nb = 2\n\na = 3\n").items())
len(c.parseOne(""))
dict(c.parseNext("[a = 1] [a = 2]"))
c.unquote(c.quote('a"b\\'))
c.ClassAd({"x": 1}).matches(c.ClassAd("[Requirements = TARGET.x == 1]"))
c.ClassAd("[Requirements = TARGET.x == 1]").matches(c.ClassAd({"x": 1}))
c.ClassAd("[x = 1; Requirements = y]").symmetricMatch(c.ClassAd("[y = true; Requirements = x > 0]"))
c.ClassAd().matches({})
c.unquote("a")
c.ExprTree("x + 1").simplify(c.ClassAd({"x": 1}))
[{k: int(v) for k, v in e.__members__.items()} for e in (h.QueryOpts, h.CredTypes, h.TransactionFlags)]
[{k: int(v) for k, v in e.__members__.items()} for e in (h.FileTransferEventType, c.ParserType)]
c.quote('a"b\\')
[{m.name: m.value for m in e} for e in (h.JobAction, h.JobStatus, h.AdTypes, h.DaemonTypes)]
{m.name: m.value for m in h.JobEventType if not m.name.startswith("EP_")}
h.param["NO_SUCH_KNOB"]
type(h.param["MAX_JOBS_PER_SUBMISSION"])
h.version().split()[0], h.platform().split()[0]
"""

DAGS = r"""
written(lambda g: layer(g, "a", 2).add_children(layer(g, "b", 3)))
written(lambda g: layer(g, "a", 1).add_parents(layer(g, "b", 3), layer(g, "c", 1)))
written(lambda g: layer(g, "a", 2).add_children(layer(g, "b", 2), edge=d.OneToOne()))
written(lambda g: layer(g, "a", 2).add_children(layer(g, "b", 3), edge=d.OneToOne()))
written(lambda g: layer(g, "a", 4).add_children(layer(g, "b", 6), edge=d.Grouper(2, 3)))
written(lambda g: layer(g, "a", 4).add_children(layer(g, "b", 6), edge=d.Grouper(2, 2)))
written(lambda g: layer(g, "a", 5).add_children(layer(g, "b", 2), edge=d.Slicer(slice(1, None, 2))))
written(lambda g: d.Nodes(layer(g, "a", 1), layer(g, "b", 1)).child_layer(name="c", type=d.OneToOne()))
written(lambda g: layer(g, "a", 2, noop={1: True}, done={0: True}).child_subdag(name="s", dag_file="s.dag"))
written(lambda g: layer(g, "a", 1, retries=2, retry_unless_exit=3, priority=4, category="c"))
written(lambda g: layer(g, "a", 1, pre=d.Script("p", [1, "$JOB"]), post=d.Script("q", retry=True)))
written(lambda g: layer(g, "a", 1, pre_skip_exit_code=0, abort=d.DAGAbortCondition(1, 0)))
written(lambda g: g.layer(name="a", vars=[{"x": 'a"b\\'}], submit_description=h.Submit("a = 1\nqueue 2")))
written(lambda g: setattr(g, "dot_config", d.DotConfig("a.dot", include_file="more")))
written(lambda g: setattr(g, "node_status_file", d.NodeStatusFile("status", 5, True)))
written(lambda g: layer(g, "a:b", 1))
written(lambda g: (layer(g, "a", 1), layer(g, "a", 1)))
((g := d.DAG()).layer(name="a").child_layer(name="b").parent_layer(name="c"), g.roots, g.leaves, g.glob("?"))
list((g := d.DAG()).layer(name="a").child_layer(name="b").child_layer(name="c").walk_ancestors())
d.SimpleFormatter("_", "{:03d}", 1).generate("a", 4), d.SimpleFormatter(offset=1).parse("a:4")
d.find_rescue_file(".")
"""

LOG = r"""
[described(event) for event in h.JobEventLog("log").events(stop_after=0)]
[str(event).splitlines()[0] for event in h.JobEventLog("log").events(0)]
next(h.JobEventLog("log"))["cluster"]
next(h.JobEventLog("log"))["ReturnValue"]
described(next(pickle.loads(pickle.dumps(after(h.JobEventLog("log"), next)))))
list(after(h.JobEventLog("log"), lambda log: log.close()))
list(after(h.JobEventLog("log").events(0), list))
h.JobEventLog("no such log")
h.JobEventLog("")
"""


def agreed(script):
    expressions = script.strip().splitlines()
    theirs = answers("htcondor2", expressions)
    assert answers("pycondor.client.htcondor2", expressions) == theirs
    return list(theirs.values())


def test_submit_objects_ads_and_dags_behave_alike():
    Path("items.txt").write_text("1, 2\n3 4 5\n")
    assert "raises NameError" not in agreed(SUBMIT.rstrip() + ADS.rstrip() + DAGS)


def test_every_event_in_a_real_pools_log_reads_alike(pool):
    def submit(shell, **commands):
        return pool.submit({"shell": shell, "log": "log", **commands})

    def has_logged(kind, job):
        return any(e.type == kind and e.job.cluster == job.cluster for e in pool.events("log", timeout_s=0))

    submit("exit 3", max_retries=1)
    submit("kill -9 $(DOLLAR)$(DOLLAR)", on_exit_remove="NumJobStarts > 1")
    submit("condor_chirp ulog hello; exit $(Node)", universe="parallel", machine_count=2)
    grower = submit(f"exec {sys.executable} -c 'import signal; data = b\"x\" * 30_000_000; signal.pause()'")
    until(lambda: has_logged(EventType.IMAGE_SIZE, grower))
    pool.suspend(grower)
    pool.resume(grower)
    pool.hold(grower, reason="to look at it")
    pool.release(grower)
    pool.remove(grower)
    pool.wait()

    everything = agreed(LOG)[0]
    assert all(f"'{kind.name}'" in everything for kind in EventType)
    assert "('TerminatedAndRequeued', 'True')" in everything and "TerminatedBySignal" in everything


def test_evictions_and_empty_reasons_read_alike():
    job, ad = JobId(1234, 5), ClassAd({"ExitCode": 0, "CpusUsage": 0.25, "RequestDisk": 10**12})
    written = [
        event_log.evicted(job, 1e9, ad, (1, 2), "its machine was lost", "it had not written state"),
        event_log.evicted(
            job, 1e9, ClassAd({"CheckpointNumber": 3}, parent=ad), (1, 2), "PREEMPT is true", None
        ),
        event_log.held(job, 1e9, "", 1, 0),
        event_log.held(job, 1e9, " a: b ", 13, 2),
        event_log.released(job, 1e9, ""),
        str(event_log.submitted(job, 1e9, "<here>")).replace("...", "    a note\n..."),
        event_log.aborted(job, 1e9, ""),
        event_log.terminated(job, 1e9, ad, (3, 4)),
    ]
    Path("log").write_text("".join(map(str, written)))
    assert "its machine was lost" in agreed(LOG)[0]


def test_a_log_is_resumed_after_an_event_that_was_half_written():
    first, second = (str(event_log.submitted(JobId(1, proc), 1e9, "<here>")) for proc in range(2))
    with open("log", "w") as file, htcondor2.JobEventLog("log") as log:
        print(first + second[:20], end="", file=file, flush=True)
        assert [event.proc for event in log.events(stop_after=0)] == [0]
        print(second[20:], end="", file=file, flush=True)
        assert [event.proc for event in log.events(stop_after=0)] == [1]
    assert list(log.events()) == []
