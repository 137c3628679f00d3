"""What is left of a job's ad, and of any text, for those who may not see its secrets."""

import time

import pytest

from pycondor.classad import UNDEFINED, ClassAd, Expr
from pycondor.classad.privacy import public_text, public_view


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("https://ann:pw@host/f.dat", "https://***@host/f.dat"),
        ("https://token@host:8443/f", "https://***@host:8443/f"),
        ("https://ann:p@w@host/f?sig=a@b&x=1", "https://***@host/f?***"),
        ("https://ann:p/w@host/f", "https://***@host/f"),
        ("https://ann:p?w@host/f", "https://***@host/f"),
        ("https://ann:p#w@[::1]:80/f", "https://***@[::1]:80/f"),
        ("https://ann:/pw@host/f", "https://***@host/f"),
        ("https://ann:12/pw@host/f", "https://***@host/f"),
        ("http://host:80/f?to=a@b&sig=1", "http://host:80/f?***"),
        ("jdbc:sqlserver://db:1433;user=ann;password=p@w -v", "jdbc:sqlserver://db:1433;*** -v"),
        ("s3://bucket/f#token=1", "s3://bucket/f#***"),
        ("http://host/f?next=http://other/g,h&sig=1 -v", "http://host/f?*** -v"),
        ("a=http://host/f;b=ftp://ann:pw@other/g", "a=http://host/f;b=ftp://***@other/g"),
        ("--db 'postgres://ann:p,w@db/x?ssl=1' -v", "--db 'postgres://***@db/x?***' -v"),
        ("The input http://host/f?sig=1.\n\tCode 13", "The input http://host/f?***.\n\tCode 13"),
        ("docker://ann:pw@registry/image@sha256:0a1b", "docker://***@registry/image@sha256:0a1b"),
    ],
)
def test_a_urls_credentials_and_query_are_hidden(text, shown):
    assert public_text(text) == shown
    assert public_text(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "https://example.org:8443/npm/package@1.0/f.js",
        "http://localhost:8080/a@b",
        "http://[::1]:80/a@b",
        "docker://ubuntu:22.04",
        "docker://ubuntu:22.04@sha256:0a1b",
        "file:///data/f ann@lab what?",
    ],
)
def test_a_url_with_no_secret_stays_as_it_is(text):
    assert public_text(text) == text


@pytest.mark.parametrize("piece", ["://a:b", "@", "@sha1:0", "[:", "."])
def test_the_longest_text_is_read_in_one_pass(piece):
    began = time.process_time()
    public_text("a://" + piece * (300_000 // len(piece)) + "x")
    assert time.process_time() - began < 5


def test_no_expression_finds_a_secret_in_the_view():
    cluster = ClassAd.parse(
        """[
        Environment = "KEY=hush"; Copy = Environment; Owner = "ann";
        TransferInput = "a.txt, https://ann:hush hush@host/b?x=hush 1,c.txt";
        Mirror = strcat("https://ann:hush@host/\\"", Owner, "http://host/?hush");
        FurtherNodeGroups = { [Environment = "KEY=hush"; In = "http://host/f?a, hush"; MinHosts = 2] }
        ]"""
    )
    job = ClassAd({"ENV": "KEY=hush", "Args": "http://host/?hush", "ProcId": 1}, parent=cluster)
    view = public_view(ClassAd({"HoldReason": "http://hush@host is down"}, parent=job))
    assert "hush" not in str(view)
    assert view.evaluate("Copy") is UNDEFINED
    assert Expr.parse('eval(strcat("Envir", "onment"))').evaluate(view) is UNDEFINED
    assert view["TransferInput"] == "a.txt, https://***@host/b?***,c.txt"
    assert view.evaluate("Mirror") == 'https://***@host/"annhttp://host/?***'
    assert (view["ProcId"], view["FurtherNodeGroups"][0]["MinHosts"]) == (1, 2)
    assert (job["Env"], job.evaluate("Copy")) == ("KEY=hush", "KEY=hush")


def test_the_view_follows_a_change_of_the_clusters_ad():
    job = ClassAd(parent=(cluster := ClassAd({"Site": "http://old/?hush"})))
    assert public_view(job)["Site"] == "http://old/?***"
    cluster["Site"] = "http://new/?hush"
    assert public_view(job)["Site"] == "http://new/?***"
