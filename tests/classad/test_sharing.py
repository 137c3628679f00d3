from random import Random

from pycondor.classad import ClassAd, Expr
from pycondor.classad.printing import format_long, format_sibling
from pycondor.classad.sharing import changes, factored, over, reads_only
from pycondor.protocol.commands.attempts import Assignment
from pycondor.protocol.wire.codec import decode, encode
from pycondor.protocol.wire.frames import pack, unpack

NAMES = ["A", "B", "C", "D"]
VALUES = [1, "two", [3], *map(Expr.parse, ("B", "C + 1", 'eval(strcat("", "D"))'))]


def sent(ad):
    return decode(Assignment, unpack(pack(encode(Assignment("1", b"", ad, in_place=True))))).job


def test_what_siblings_share_is_never_stale():
    random, shared = Random(0), reads_only(["A"])(lambda ad: repr(ad.evaluate("A")))
    ads = [cluster := ClassAd(), job := ClassAd(parent=cluster), ClassAd(parent=job)]
    for _ in range(3000):
        ad, name = random.choice(ads), random.choice(NAMES)
        before = cluster.copy()
        if random.random() < (0.7 if ad is cluster else 0.2):
            ad[name] = random.choice(VALUES)
        else:
            ad.pop(name, None)
        for each in ads:
            assert shared(each) == repr(each.evaluate("A"))
            assert format_sibling(each) == format_long(each, sort=False)
            assert sent(each) == each
        assert over(before, cluster) == cluster
        changed, removed = changes(before, cluster)
        assert {key: value for key, value in {**before, **changed}.items() if key not in removed} == {
            **cluster
        }


def test_siblings_share_one_result_and_one_received_parent():
    cluster, compute = ClassAd({"A": Expr.parse("B"), "C": 1}), reads_only(["A"])(lambda ad: object())
    first, second, odd = (ClassAd({name: 1}, parent=cluster) for name in "CDB")
    assert compute(first) is compute(second) is not compute(odd)
    assert sent(first).parent is sent(second).parent


def test_a_factored_ad_is_equal_and_its_parent_has_nothing_of_another():
    random, earlier, parents = Random(0), ClassAd(), set()
    for _ in range(300):
        ad = ClassAd({"Same": "text", **{name: random.choice([True, 1.0, *VALUES]) for name in NAMES[:2]}})
        earlier = factored(earlier or ad, ad)
        assert sorted(format_long(earlier).split()) == sorted(format_long(ad).split())
        assert all(repr(ad[name]) == repr(value) for name, value in earlier.parent.items())
        parents.add(id(earlier.parent))
    assert len(parents) <= 3


def test_equal_real_numbers_are_shared_but_the_two_zeros_are_not():
    ad = factored(ClassAd({"Rank": float("0.5"), "Zero": 0.0}), ClassAd({"Rank": float("0.5"), "Zero": -0.0}))
    assert list(ad.parent) == ["Rank"]


def test_a_value_that_changes_only_its_type_has_changed():
    changed, _ = changes(ClassAd({"A": 1, "B": 0, "C": 2}), ClassAd({"A": True, "B": 0.0, "C": 2}))
    assert list(changed) == ["A", "B"]
