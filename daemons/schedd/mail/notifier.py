"""Deciding when a cluster's news becomes mail. News is stored in the same commit as its cause."""

import asyncio

from ....classad import ClassAd
from ....classad.matching import closure
from ....classad.sharing import inherit_all
from ....classad.vocabulary import JobStatus
from ....config import knobs
from ....protocol.commands.queue import UNSENT_MAIL
from ....protocol.errors import Cause, Refused
from ...core.pool.queries import in_turns
from ...core.runtime.context import Context, monotonic, wait_for
from ..queue.model import MAIL_NAMES, Cluster, Extra, Job, no_counts
from ..queue.state import JobQueue
from ..storage.group_commit import Journal
from .digests import Digest, Notification, is_of_interest
from .sender import MOST_ADDRESSES, MailSender

_KIND = "digest"
_MAILED = (JobStatus.HELD, JobStatus.COMPLETED, JobStatus.REMOVED)
_NO_SERVER = (
    "no mail will be sent, as this submit node has no mail server. Its administrator can set SMTP_SERVER."
)
_NOT_ASKED = "notify_user has no effect by itself. Add notification = Complete, or Error."


class Notifier:
    def __init__(self, context: Context, queue: JobQueue, journal: Journal) -> None:
        self.sender = MailSender(context, journal)
        self._context, self._queue, self._journal = context, queue, journal
        self._digests: dict[int, dict[str, Digest]] = {}  # By cluster and recipient.
        self._changed: dict[int, None] = {}
        self._due_since: dict[int, float] = {}
        self._has_news = asyncio.Event()
        context.on_reconfig.append(self._has_news.set)

    def start(self) -> None:
        """Once the queue has been restored, and before any job changes."""
        for digest in self.sender.recover(_KIND, Digest):
            self._digests.setdefault(digest.cluster, {})[digest.recipient] = digest
        self._changed = dict.fromkeys(self._digests)
        self.sender.start()
        self._context.spawn(self._run(), "write mail")

    def drop_finished(self) -> None:
        """After a restore: a cluster that has finished since the backup has had its mail."""
        for cluster_id in list(self._digests):
            cluster = self._queue.clusters.get(cluster_id)
            if not cluster or all(job.is_kept for job in cluster.jobs.values()):
                for digest in self._digests.pop(cluster_id).values():
                    self._journal.save_mail(_KIND, digest.key, None)

    async def flushed(self) -> None:
        """Returns once no mail could go now."""
        while self._changed or self.sender.has_work:
            await asyncio.sleep(0.01)

    def log_unsent(self) -> None:
        delayed = (
            f"mail to {recipient} was not sent: it was waiting for more news (MAIL_DELAY)"
            for cluster in self._due_since
            for recipient in self._digests.get(cluster, ())
        )
        for what in dict.fromkeys([*self.sender.unsent(), *delayed]):
            self._context.log.info("%s%s", UNSENT_MAIL, what)

    async def judge(self, cluster: Cluster) -> list[str]:
        """Gives warnings for a new cluster. Raises Refused."""
        warnings: dict[str, None] = {}
        names, recipients, is_usual_known = closure(cluster.ad, MAIL_NAMES), set(), False
        ads = [job.ad for job in cluster.jobs.values()]
        if not any(name in cluster.ad for name in MAIL_NAMES) and all(inherit_all(ads, names)):
            return []
        async for ad, is_usual in in_turns(zip(ads, inherit_all(ads, names), strict=True)):
            if is_usual and is_usual_known:
                continue
            is_usual_known |= is_usual
            if not Notification.of(ad):
                warnings |= {_NOT_ASKED: None} if "NotifyUser" in ad and "JobNotification" not in ad else {}
            elif not self.sender.settings:
                warnings[_NO_SERVER] = None
            else:
                try:
                    recipients.add(self.sender.settings.recipient(ad))
                except ValueError as error:
                    raise Refused(Cause.INVALID, f"nothing was queued, because {error}.") from None
        if len(recipients) > MOST_ADDRESSES:
            limit = f"one cluster's mail may go to {MOST_ADDRESSES} addresses"
            raise Refused(Cause.INVALID, f"nothing was queued: {limit}. Give notify_user fewer values.")
        return [*warnings, *([f"{self.sender.outage}."] if recipients and self.sender.outage else [])]

    def objection_to_edit(self, job: ClassAd, attributes: ClassAd) -> str | None:
        if not any(name in attributes for name in MAIL_NAMES):
            return None
        edited = ClassAd(attributes, parent=job)
        if "JobNotification" in attributes and edited.evaluate("JobNotification") not in list(Notification):
            words = ", ".join(
                f"{notification.value} for {notification.name.title()}" for notification in Notification
            )
            return f"not edited, because JobNotification is a number: {words}"
        try:
            if Notification.of(edited) and not self.sender.settings:
                raise ValueError(_NO_SERVER.rstrip("."))
            if Notification.of(edited) and self.sender.settings:
                self.sender.settings.recipient(edited)
        except ValueError as error:
            return f"not edited, because {error}"
        return None

    def job_started(self, job: Job) -> None:
        if job.cluster.may_want_mail and job.ad["NumJobStarts"] == 1:
            self._hear(job, is_event=True)

    def status_changed(self, job: Job, old: JobStatus, new: JobStatus) -> None:
        if job.cluster.may_want_mail or job.cluster.is_dag:
            self._hear(job, is_event=new in _MAILED and old is not JobStatus.COMPLETED)

    def removal_finished(self, job: Job) -> None:
        if job.cluster.is_dag:
            self._hear(job, is_event=False)

    def _hear(self, job: Job, *, is_event: bool) -> None:
        """Any change may bring its cluster to rest, or end that."""
        root, notification = self._root_of(job), Notification.of(job.ad)
        if is_event and is_of_interest(job, notification) and (digest := self._digest_for(job, root)):
            digest.hear(job, notification)
            self._journal.save_mail(_KIND, digest.key, digest)
        for cluster in {root.id.cluster, job.id.cluster} & self._digests.keys():
            self._changed[cluster] = None
            self._has_news.set()

    def _root_of(self, job: Job) -> Job:
        while (dag := self._queue.dag_of(job.cluster)) and dag.id < job.id:
            job = dag
        return job

    def _digest_for(self, job: Job, root: Job) -> Digest | None:
        if not self.sender.settings:
            return None
        try:
            recipient = self.sender.settings.recipient(job.ad)
            digests = self._digests.setdefault(root.id.cluster, {})
            if recipient not in digests and len(digests) >= MOST_ADDRESSES:
                raise ValueError(f"it has over {MOST_ADDRESSES} addresses")
        except ValueError as error:  # By an expression, or under other settings than at its submit.
            self.sender.report_loss(
                job.cluster.owner, f"mail of cluster {root.id.cluster} was dropped: {error}"
            )
            return None
        if recipient not in digests:
            digests[recipient] = Digest.about(root, recipient)
        return digests[recipient]

    async def _run(self) -> None:
        while True:
            self._has_news.clear()
            delay_s = self._context.config[knobs.MAIL_DELAY]
            ripe = (cluster for cluster, since in self._due_since.items() if monotonic() >= since + delay_s)
            changed, self._changed = self._changed | dict.fromkeys(ripe), {}
            async for cluster in in_turns(changed):
                self._review(cluster, delay_s)
            first = next(iter(self._due_since.values()), None)
            await wait_for(self._has_news, None if first is None else first + delay_s - monotonic() + 0.01)

    def _review(self, cluster_id: int, delay_s: float) -> None:
        """A cluster that is over is told of at once. One that is not gets a while, as more may follow."""
        cluster, digests = self._queue.clusters.get(cluster_id), self._digests.get(cluster_id, {})
        counts = cluster.counts if cluster else no_counts()
        running = counts[JobStatus.RUNNING] + counts[JobStatus.SUSPENDED]
        held, idle = counts[JobStatus.HELD], counts[JobStatus.IDLE]
        is_dag = bool(cluster and cluster.is_dag)
        is_leaving = is_dag and counts[JobStatus.REMOVED] > counts[Extra.KEPT_REMOVED]  # Its FINAL node runs.
        is_at_rest = not (running or idle or is_leaving)
        is_over = is_at_rest and not held and not counts[Extra.UNMATERIALIZED]
        due = [each for each in digests.values() if each.is_urgent or (each.has_news and is_at_rest)]
        since = self._due_since.setdefault(cluster_id, monotonic())
        if not due or is_over or monotonic() >= since + delay_s:
            del self._due_since[cluster_id]
        else:
            due = []
        due += [each for each in digests.values() if each.is_starting and each not in due]
        left = (0, 0, 0) if is_dag else (running, held, idle + counts[Extra.UNMATERIALIZED])
        for digest in due:
            self.sender.add(digest.owner, digest.recipient, digest.notice(*left, self._context.world.now()))
            self._journal.save_mail(_KIND, digest.key, digest)
        for digest in self._digests.pop(cluster_id, {}).values() if is_over else ():
            self._journal.save_mail(_KIND, digest.key, None)
