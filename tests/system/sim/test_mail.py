"""The daemons are simulated, and the mail server is real."""

import asyncio
import contextlib
import sqlite3

import pytest

from pycondor.daemons.schedd.mail.sender import MailSender
from pycondor.protocol.commands.queue import QueryJobs, Selection
from pycondor.protocol.errors import Refused
from pycondor.protocol.identity import Service
from tests.mail_server import Mailbox
from tests.sim.replies import objection, warnings_of
from tests.sim.simulation import Simulation


@pytest.fixture
def server():
    with Mailbox() as mailbox:
        yield mailbox


@pytest.fixture
def sim(server):
    knobs = {"SMTP_SERVER": server.address, "SMTP_TLS": "none", "EMAIL_DOMAIN": "example.org"}
    with Simulation(MAIL_DELAY=30, **knobs) as simulation:
        yield simulation


@pytest.fixture
def user(sim):
    return sim.add_personal_pool(cores=4)


def troubles(user):
    async def talk(schedd):
        with schedd.open(QueryJobs(Selection(), [], 0)) as call:
            return " ".join((await call.reply()).troubles)

    return user.node.command(Service.SCHEDD, talk)


def stored(user, statement="SELECT count(*) FROM mail WHERE kind != 'clock'"):
    path = user.node.home / "spool" / "queue.sqlite"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as queue:
        return queue.execute(statement).fetchall()


def test_each_kind_of_notification_mails_what_it_names(sim, server, user):
    server.open()
    for wish in ("Never", "Complete", "Error", "Always", "Start"):
        asked = {"notification": wish, "notify_user": wish.lower()}
        user.submit(runs_for_s=1, **asked)
        user.submit(runs_for_s=1, exit_code=3, **asked)
        user.submit(runs_for_s=1, on_exit_hold=True, **asked)
        user.submit(runs_for_s=1, exit_code=3, success_exit_code=3, **asked)
        user.submit(requirements=False, **asked).remove()
        user.submit(requirements=False, **asked).hold()
        user.submit(requirements=False, periodic_remove=True, **asked)
    sim.run_for(60)
    told = {}
    for mail in server.mails:
        lines = [line for line in mail.text.splitlines() if line.startswith("Job ")]
        told.setdefault(mail.recipients[0].removesuffix("@example.org"), []).extend(
            line.partition("(program) ")[2] for line in lines
        )
    ends = ["failed with exit code 3", "succeeded", "succeeded", "was removed", "was removed"]
    assert {wish: sorted(news) for wish, news in told.items()} == {
        "complete": ends,
        "error": ["failed with exit code 3", "was held", "was removed"],
        "always": sorted([*ends, "was held"]),
        "start": ["has started"] * 4,
    }


def test_mail_repeats_no_password_from_a_url(sim, server, user):
    server.open()
    url = "https://ann:hush@host/data?sig=hush"
    holding = {"on_exit_hold": True, "on_exit_hold_reason": f'"{url} is down"'}
    user.submit(runs_for_s=1, notification="Error", description=url, batch_name=url, **holding)
    sim.run_for(60)
    (mail,) = server.mails
    assert "https://***@host/data?*** is down" in mail.text and "hush" not in mail.subject + mail.text


def test_a_large_cluster_is_one_message_even_if_its_schedd_is_killed(sim, server, user):
    server.open()
    jobs = user.submit_many(
        40, runs_for_s=2, exit_code="$(Process)", notification="Complete", max_idle=5, batch_name="sweep"
    )
    for job in jobs[5::12]:
        sim.run_until(lambda job=job: job.has_left)
        user.node.kill(Service.SCHEDD)
    sim.finish()
    (mail,) = server.mails
    assert (mail.sender, mail.recipients) == ("pycondor@example.org", ["user1@example.org"])
    assert mail.subject == "Cluster 1 (sweep): 1 succeeded, 39 failed"
    assert "1.1 failed with exit code 1\n" in mail.text and "and 19 more" in mail.text
    assert stored(user) == [(0,)]


def test_the_first_trouble_of_a_long_cluster_is_mailed_soon_and_the_rest_at_its_end(sim, server, user):
    server.open()
    user.submit_many(16, runs_for_s=25, exit_code=1, notification="Error")
    sim.finish()
    assert server.subjects == [
        "Cluster 1 (program): 8 failed, 4 running, 4 waiting",
        "Cluster 1 (program): 16 failed",
    ]


def test_a_held_job_does_not_keep_back_the_news_of_the_others(sim, server, user):
    server.open()
    jobs = user.submit_many(3, runs_for_s=5, notification="Complete")
    jobs[0].hold()
    sim.run_for(40)
    jobs[0].release()
    sim.finish()
    assert server.subjects == ["Cluster 1 (program): 2 succeeded, 1 held", "Cluster 1 (program): 3 succeeded"]


def test_a_shorter_delay_applies_to_news_that_already_waits(sim, server, user):
    server.open()
    user.submit(runs_for_s=1, on_exit_hold=True, notification="Error")
    sim.run_for(10)
    assert server.subjects == []
    user.node.reconfigure(MAIL_DELAY=0)
    assert server.subjects == ["Job 1.0 (program) was held"]


def test_a_dags_nodes_are_one_message(sim, server, user):
    server.open()
    dag = user.submit(runs_for_s=60, universe="scheduler", batch_name="work", **{"+DAG_File": '"work.dag"'})
    for _ in range(3):
        user.submit(runs_for_s=1, notification="Complete", **{"+DAGManJobId": dag.id.cluster})
        sim.run_for(10)
    sim.finish()
    assert server.subjects == ["DAG 1 (work): 3 succeeded"]


def test_beyond_the_rate_limit_news_waits_and_is_merged(sim, server, user):
    server.open()
    user.node.reconfigure(MAX_MAILS_PER_HOUR=2)
    for _ in range(6):
        user.submit(runs_for_s=1, notification="Complete")
        sim.run_for(3)
    assert len(server.mails) == 2 and "waits another 60 min (MAX_MAILS_PER_HOUR)" in troubles(user)
    sim.run_for(3500)
    assert len(server.mails) == 2
    sim.run_for(100)
    assert server.subjects[2:] == ["Job 3.0 (program) succeeded, and 3 more"] and troubles(user) == ""


def test_an_unreachable_server_is_reported_loses_no_job_and_gets_the_mail_after_a_restart(sim, server, user):
    sim.fault("the mail server is down")
    user.submit(runs_for_s=1, notification="Complete")
    sim.finish()
    sim.run_for(60)
    (warning,) = sim.story.warnings
    assert f"cannot be sent through {server.address}: Connection refused" in str(warning)
    assert "Connection refused" in troubles(user)
    assert "Connection refused" in warnings_of(user, notification="Error", hold=True)[0]
    user.node.crash()
    user.node.start()
    sim.run_for(1)
    server.open()
    sim.run_for(10)
    assert server.subjects == ["Job 1.0 (program) succeeded"] and troubles(user) == ""


def test_a_schedd_that_is_stopped_first_sends_what_is_ready(sim, server, user, monkeypatch):
    async def slowly(*arguments, deliver=MailSender._deliver):
        await asyncio.sleep(2)
        return await deliver(*arguments)

    monkeypatch.setattr(MailSender, "_deliver", slowly)
    server.open()
    user.submit(runs_for_s=1, notification="Complete")
    sim.run_until(lambda: sim.story.about("running -> completed"))
    (schedd,) = user.node.daemons(Service.SCHEDD)
    schedd.loop.call_soon(schedd._context.stop)
    sim.run_until(lambda: schedd not in user.node.daemons(Service.SCHEDD))
    assert server.subjects == ["Job 1.0 (program) succeeded"] and stored(user) == [(0,)]


def test_mail_is_given_up_after_three_days(sim, user):
    sim.fault("the mail server is down")
    user.submit(runs_for_s=1, notification="Complete")
    sim.finish()
    user.node.clock_error_s = 9 * 86400
    sim.run_for(10)
    assert "given up" not in troubles(user)
    user.node.slept_s = 3 * 86400
    sim.run_for(60)
    assert "to user1@example.org was given up after 3 days" in troubles(user) and stored(user) == [(0,)]


def test_an_address_that_is_refused_or_put_off_holds_up_no_other(sim, server, user):
    sim.fault("the server dislikes two addresses")
    server.open().answers = {"gone@example.org": "550 No such user", "grey@example.org": "451 Try later"}
    for name in ("gone", "grey", "good"):
        user.submit(runs_for_s=1, notification="Complete", notify_user=name)
    sim.finish()
    assert "gone@example.org: it answered 550" in troubles(user) and "451 'Try later'" in troubles(user)
    server.answers = {}
    sim.run_for(30)
    assert [mail.recipients for mail in server.mails] == [["good@example.org"], ["grey@example.org"]]


def test_damaged_mail_does_not_stop_the_schedd(sim, user):
    sim.fault("the mail server is down")
    user.submit(runs_for_s=1, notification="Complete")
    sim.finish()
    user.node.crash()
    stored(user, "UPDATE mail SET record = x'00'")
    user.node.start()
    assert sim.story.about("Dropped 1 damaged") and user.queue() == [] and stored(user) == [(0,)]


def test_a_users_text_adds_no_header_and_no_recipient(sim, server, user):
    server.open()
    with pytest.raises(Refused, match="not one plain address"):
        user.submit(notification="Complete", notify_user="a@example.org, b@example.org")
    job = user.submit(runs_for_s=5, notification="Always")
    assert "not one plain address" in objection(job, NotifyUser="a@example.org\r\nBcc: b@example.org")
    assert "2 for Complete" in objection(job, JobNotification="Complete")
    forged = "é\r\nBcc: b@example.org =?utf-8?q?=0ABcc:c?=\r\n.\r\nRCPT TO:<d@example.org>\udc80"
    assert objection(job, JobBatchName=forged, JobDescription=forged) is None
    sim.finish()
    (mail,) = server.mails
    assert mail.recipients == ["user1@example.org"] and mail.subject.startswith("Job 2.0 (é__Bcc_ b_example")
    assert set(mail.message) == {
        *("From", "To", "Subject", "Date", "Message-ID", "Auto-Submitted"),
        *("Content-Type", "Content-Transfer-Encoding", "MIME-Version"),
    }


def test_with_no_server_submit_says_so_and_nothing_is_kept():
    with Simulation() as sim:
        user = sim.add_personal_pool()
        (warning,) = warnings_of(user, 3, notification="Complete", runs_for_s=1)
        assert "no mail will be sent" in warning and "SMTP_SERVER" in warning
        assert "has no effect by itself" in warnings_of(user, notify_user="a@example.org", hold=True)[0]
        assert warnings_of(user, notification="Never", notify_user="a@example.org", hold=True) == []
        sim.run_for(10)
        assert len(user.history()) == 3 and stored(user) == [(0,)]
