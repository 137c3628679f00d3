"""Prints what some expressions come to with the older binding, whoever provides it."""

import htcondor as h

import classad as c

EXPRESSIONS = r"""
str(h.Submit({"a": 1, "b": None, "c": True, "d": b"x"})), str(h.Submit("a = 1\nqueue 2"))
(ad := c.ClassAd("[a = 1; b = a + 1]"))["b"].eval(), int(ad["b"]), float(ad.lookup("b")), bool(ad["b"])
((c.Attribute("a") + 2) * 3 > 8).and_(c.Literal(True)).eval(c.ClassAd({"a": 1}))
(10 - c.ExprTree("1 + 2")).eval(), bool(c.ExprTree("1 + 1") == 2), bool(c.ExprTree("undefined"))
c.Function("strcat", "a", 1).eval(), c.ExprTree("a+1").sameAs(c.ExprTree("a + 1"))
int(c.ExprTree("undefined"))
bool(c.ExprTree("error"))
c.ExprTree("1 +")
c.ClassAd("[a = ]")
sorted(c.parseOne("a = 1\n\nb = 2\n").items()), [len(ad) for ad in c.parseAds("[a = 1] []")]
c.unquote('"a\\"b"')
c.ClassAd({"x": 1}).matches(c.ClassAd("[Requirements = TARGET.x == 1]"))
h.JobEventLog("absent")
[(ad["ClusterId"], ad["ProcId"]) for ad in h.Submit({"executable": "/bin/true"}).jobs(2, clusterid=7)]
[int(each) for each in (h.AdTypes.Startd, h.DaemonTypes.Schedd, h.QueryOpts.SummaryOnly, h.CredTypes.OAuth)]
[(n, [b.__name__ for b in getattr(h, n).__bases__]) for n in dir(h) if n.endswith("Error")]
[(n, [b.__name__ for b in getattr(c, n).__bases__]) for n in dir(c) if n.endswith("Error") and n[0] == "C"]
"""

for expression in EXPRESSIONS.strip().splitlines():
    try:
        print(expression, "gives", eval(expression, {"c": c, "h": h}))
    except Exception as error:
        print(expression, "raises", type(error).__name__)
