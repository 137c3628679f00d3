"""Limits on users, `usage` and mail, with real daemons, commands and a real mail server."""

import asyncio
import csv
import os

import pytest

from pycondor.client import AsyncPool, Pool, RefusedError
from tests.mail_server import Mailbox, make_certificate
from tests.pool.harness import PATIENCE_S, until
from tests.pool.site import Site
from tests.system.pool.test_scheduling import HUNGRY
from tests.system.pool.test_spool import said


@pytest.fixture(scope="module")
def pool(plain_environment):
    with Site() as site, Mailbox(make_certificate(site.root / "mail.pem"), login=("pool", "word")) as server:
        (site.root / "password").write_text("word\n")
        (site.root / "password").chmod(0o600)
        site.server = server
        site.found(
            "manager,submit,execute",
            MAX_SPOOL_PER_OWNER="1 MB",
            SUBMIT_REQUIREMENT_NAMES="Memory",
            SUBMIT_REQUIREMENT_Memory="RequestMemory <= 512",
            SUBMIT_REQUIREMENT_Memory_REASON='"Ask the lab manager for more than 512 MB."',
            SMTP_SERVER=server.address,
            SMTP_CA_FILE=site.root / "mail.pem",
            SMTP_USERNAME="pool",
            SMTP_PASSWORD_FILE=site.root / "password",
            EMAIL_DOMAIN="example.org",
        )
        site.desk = site.join(
            "desk", token=site.token("submit", uid_domain="annex")
        )  # Not the administrator.
        yield site


@pytest.fixture
def user(pool):
    """They work at the second submit node, and spool their jobs to the first."""
    user = pool.user(pool.desk)
    user.pool = Pool(pool.desk.home, schedd="cm")
    yield user
    pool.manager.pool.remove(constraint="true")
    pool.manager.pool.wait(timeout_s=PATIENCE_S)


def spool(user, body, count=1, **commands):
    description = {"executable": user.script(body), "initialdir": user.folder, **commands}
    return user.pool.submit(
        {name: str(value) for name, value in description.items()}, count=count, spool=True
    )


def test_a_requirement_binds_submit_and_qedit_but_the_administrator_can_make_an_exception(pool, user):
    user.write("big.sub", "executable = /bin/true\nrequest_memory = 1 GB\nqueue\n")
    assert "Ask the lab manager" in said(user, "submit", "-remote", "cm", "big.sub", status=1)
    job = spool(user, "true", hold=True)
    assert "Ask the lab manager" in user.pool.edit(job, {"RequestMemory": 1024}).refused[job.job_ids[0]]
    assert pool.manager.pool.edit(job, {"RequestMemory": 1024}).changed == job.job_ids


def test_a_job_is_held_rather_than_given_more_memory_than_a_requirement_allows(new_node, user_of):
    node = new_node(SUBMIT_REQUIREMENT_NAMES="Memory", SUBMIT_REQUIREMENT_Memory="RequestMemory < 256")
    owner = user_of(node.start())
    job = owner.submit(HUNGRY.replace("sleep(1)", "sleep(60)"), arguments=150, request_memory=128)
    (ad,) = until(lambda: owner.pool.jobs(job, constraint="JobStatus == 5"))
    assert (ad["RequestMemory"], ad["NumJobStarts"]) == (128, 1)


def test_a_dag_with_more_nodes_than_its_owner_may_queue_runs_to_its_end(new_node, user_of):
    owner = user_of(new_node(MAX_JOBS_PER_OWNER=5).start())
    owner.write("node.sub", "executable = /bin/true\nqueue 2\n")
    owner.write("wide.dag", "".join(f"JOB n{number} node.sub\n" for number in range(12)))
    said(owner, "submit-dag", "wide.dag")
    owner.pool.wait(timeout_s=PATIENCE_S)
    assert "cannot be submitted" not in owner.read("wide.dag.dagman.out")
    assert len(owner.pool.history(constraint="DAGNodeName =!= undefined && ExitCode == 0")) == 24


def test_the_spool_quota_refuses_an_upload_keeps_every_result_and_lets_go_when_they_are_fetched(pool, user):
    (user.folder / "data").write_bytes(os.urandom(600_000))
    first = spool(user, "true", transfer_input_files="data", hold=True)
    with pytest.raises(RefusedError, match=r"quota of 1.0 MiB .* of which 59\d.\d KiB is in use"):
        spool(user, "true", transfer_input_files="data")
    user.pool.remove(first)
    later = spool(user, "true", transfer_input_files="data", hold=True)
    large = spool(user, "head -c 380000 /dev/urandom > result")
    user.pool.wait(large, timeout_s=PATIENCE_S)
    user.pool.release(later)
    assert "so jobs that would add to it wait" in user.pool.why(later.job_ids[0]).reason
    assert "WARNING: On cm, " in said(user, "q", "-name", "cm")
    user.pool.transfer_data(large)
    assert (user.folder / "result").stat().st_size == 380_000
    user.pool.wait(later, timeout_s=PATIENCE_S)


def test_mail_waits_out_a_dead_server_and_a_killed_schedd(pool, user):
    user.write("mail.sub", "executable = /bin/true\nnotification = Complete\nhold = true\nqueue\n")
    assert "WARNING: no mail will be sent" in said(user, "submit", "mail.sub")
    jobs = spool(user, "true", count=5, notification="Complete", notify_user="user1", batch_name="five")
    user.pool.wait(jobs, timeout_s=PATIENCE_S)
    until(lambda: any("Connection refused" in each for each in pool.manager.complaints()))
    assert "mail cannot be sent" in said(user, "q", "-name", "cm")
    pool.manager.daemons()["schedd"].kill()
    pool.server.open()
    (mail,) = until(lambda: pool.server.mails)
    assert (mail.recipients, mail.is_encrypted) == (["user1@example.org"], True)
    assert mail.subject == f"Cluster {jobs.cluster} (five): 5 succeeded"


def test_usage_adds_up_the_submit_nodes_and_names_one_that_is_missing(pool, user):
    hostile = {"+AccountingGroup": '"=SUM(1;2).x"', "executable": "/bin/sleep", "arguments": "0.2"}
    for node in (pool.manager, pool.desk):
        until(lambda node=node: "schedd" in node.daemons())
        pool.user(node).run(**hostile, request_cpus=2)
    rows = list(csv.DictReader(said(user, "usage", "-by", "group", "-csv").splitlines()))
    (row,) = (row for row in rows if row["group"])
    assert (row["group"], row["runs"], float(row["wasted_core_hours"])) == ("%3Dsum%281%3B2%29", "2", 0)
    assert 0.8 <= float(row["core_hours"]) * 3600 < PATIENCE_S
    report = asyncio.run(AsyncPool(pool.desk.home).usage(groups=["=sum(1;2)"], by=["schedd"]))
    assert [(each.schedd, each.runs, each.user) for each in report.rows] == [
        ("cm", 1, None),
        ("desk", 1, None),
    ]
    assert user.pool.usage().schedds == ["cm"] and user.pool.usage(until="2001").rows == []
    assert "is no month" in said(user, "usage", "-since", "May", status=1)
    pool.desk.stop()
    table = said(user, "usage", status=1, node=pool.manager)
    assert "WASTED_CORE_H" in table and "these figures lack the jobs of desk" in table
