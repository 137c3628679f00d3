"""What each page of the dashboard is sent. The pages are its only callers, so any of this may change."""

import dataclasses
import heapq
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TypeVar

from ...classad.vocabulary import JobId
from .._errors import PoolError
from .._pool import Pool
from . import jobs, reports
from .batches import Batch, count_jobs
from .clusters import shown_name
from .jobs import PAGE_SIZE, Json
from .machines import Census, Machine, take_census
from .parameters import BadRequest, Query, job_in, page_of, paging, since, state_among
from .queues import QueueReader, QueueSummary, usual_schedd
from .sharing import LatestAnswer, Questions, Shared
from .timeline import Timeline

T = TypeVar("T")

_TIMEOUT_S = 20.0
_MOST_OUTAGES = 100
_MOST_FINISHED = 10
_MOST_NAMES = 3
_WHY_FRESH_S, _STORY_FRESH_S = 10.0, 15.0
_REPORT_LATE_S = 60.0
_MOST_REASONS, _LONGEST_REASON = 3, 300
_NO_SCHEDD = "no schedd is running in the pool. Start a node with the submit role."


class _Pending(Exception):
    """The first answer that a page needs is still awaited."""


@dataclass
class _Queues:
    """Those of all submit nodes."""

    answers: dict[str, LatestAnswer[QueueSummary]] = field(default_factory=dict)

    @property
    def known(self) -> dict[str, QueueSummary]:
        return {name: answer.value for name, answer in self.answers.items() if answer.value}

    def active(self) -> list[Batch]:
        batches = [batch for queue in self.known.values() for batch in queue.active]
        return sorted(batches, key=lambda each: (-each.clusters[0].submitted, -each.clusters[0].number))

    def finished(self) -> Iterator[Batch]:
        lists = [queue.finished for queue in self.known.values()]
        return iter(heapq.merge(*lists, key=lambda batch: -batch.ended))

    def notices(self) -> Json:
        """What is missing, so that no page takes a silent queue for an empty one."""
        problems = [] if self.answers else [f"The pool's jobs are not shown: {_NO_SCHEDD}"]
        for name, answer in self.answers.items():
            if answer.value:
                problems += [f"{name}: {warning}" for warning in answer.value.warnings]
            else:
                problems.append(f"The jobs of {name} are not shown: {answer.error or 'it has yet to answer'}")
        return {
            "problems": problems,
            "submit_nodes": list(self.answers),
            "has_all_queues": 0 < len(self.known) == len(self.answers),
            "has_all_history": all(queue.is_whole for queue in self.known.values()),
            "is_awaited": any(not (each.value or each.error) for each in self.answers.values()),
        }


class Views:
    def __init__(self, home: Path, timeline: Timeline) -> None:
        self._home, self._timeline = home, timeline
        self.census = Shared(lambda: take_census(self._pool()))
        self._put = Questions().put
        self._readers: dict[str, Shared[QueueSummary]] = {}
        self.pages: dict[str, Callable[[Census, Query], Json]] = {
            "overview": self._overview,
            "batches": self._batches,
            "machines": self._machines,
            "machine": self._machine,
            "jobs": self._jobs,
            "job": self._job,
            "node": self._node,
            "search": self._search,
        }

    def show(self, page: str, query: Query) -> Json:
        """Raises BadRequest."""
        reading = self.census.get()
        if not reading.value:
            return {"down": reading.error} if reading.error else {"pending": True}
        try:
            return self.pages[page](reading.value, query)
        except _Pending:
            return {"pending": True}
        except PoolError as error:
            return {"error": str(error)}

    def _overview(self, census: Census, query: Query) -> Json:
        queues, user = self._queues(census), query.get("user", "")
        active, users = queues.active(), dict[str, Counter[str]]()
        for batch in active:
            users.setdefault(batch.user, Counter()).update(batch.count_queued(), batches=1)
        for machine in census.present:
            for name, cores in machine.users.items():
                users.setdefault(name, Counter())["cores"] += cores
        shown, pager = page_of([batch for batch in active if user in ("", batch.user)], query)
        finished = (batch for batch in queues.finished() if user in ("", batch.user))
        return {
            **pager,
            **queues.notices(),
            "machines": Counter(machine.state for machine in census.machines),
            "out": len({outage["machine"] for outage in census.outages}),
            "total": sum((Counter(machine.total) for machine in census.present), Counter[str]()),
            "used": sum((Counter(machine.used) for machine in census.present), Counter[str]()),
            "jobs": {
                state: sum(each[state] for each in users.values()) for state in ("running", "idle", "held")
            },
            "timeline": self._timeline.of_pool(since(query)),
            "users": [{"name": name, **users[name]} for name in sorted(users)],
            "batches": list(map(_batch_row, shown)),
            "finished": list(map(_batch_row, islice(finished, _MOST_FINISHED))),
        }

    def _batches(self, census: Census, query: Query) -> Json:
        queues, state = self._queues(census), state_among(("active", "finished", "failed"), query)
        wanted, user = shown_name(query.get("find", "")).casefold(), query.get("user", "")
        batches = [] if state == "finished" else queues.active()
        batches += [] if state == "active" else queues.finished()
        if user:
            batches = [batch for batch in batches if batch.user == user]
        if wanted:
            batches = [
                batch
                for batch in batches
                if any(wanted in name.casefold() for name in (batch.name, *batch.job_names))
            ]
        if state == "failed":
            batches = [batch for batch in batches if batch.has_failures]
        shown, pager = page_of(batches, query)
        return pager | queues.notices() | {"batches": list(map(_batch_row, shown))}

    def _machines(self, census: Census, query: Query) -> Json:
        wanted = query.get("find", "").lower()
        alike = [each for each in census.machines if wanted in each.name.lower() or wanted == each.state]
        shown, pager = page_of(alike, query)
        outages = [each for each in census.outages if wanted in str(each["machine"]).lower()]
        return pager | {
            "machines": [self._machine_row(each, query) for each in shown],
            "outages": outages[:_MOST_OUTAGES],
            "more_outages": len(outages[_MOST_OUTAGES:]),
        }

    def _machine_row(self, machine: Machine, query: Query) -> Json:
        return dataclasses.asdict(machine) | {"use": self._timeline.sparkline(machine.name, since(query))}

    def _machine(self, census: Census, query: Query) -> Json:
        wanted = query.get("name", "")
        if not (
            machine := next((each for each in census.machines if each.name.lower() == wanted.lower()), None)
        ):
            raise PoolError(f"{wanted[:80]} is not among the pool's machines now.")
        name, queues = machine.name, self._queues(census)
        why = self._put(name, partial(jobs.explanation, self._pool(), name), _WHY_FRESH_S)
        running = {
            schedd: [cluster for batch in queue.active for cluster in batch.clusters]
            for schedd, queue in queues.known.items()
        }

        def ask() -> Json:
            found = ((each, jobs.on_machine(self._pool(each), running[each], name)) for each in running)
            return {"jobs": [row | {"schedd": schedd} for schedd, page in found for row in page["jobs"]]}

        return queues.notices() | {
            "machine": dataclasses.asdict(machine),
            "outages": [each for each in census.outages if each["machine"] == name],
            "timeline": self._timeline.of_machine(name, since(query)),
            "running": vars(self._put((name, "jobs", *running), ask).get()),
            "why": vars(why.get()),
        }

    def _jobs(self, census: Census, query: Query) -> Json:
        state = state_among(("queued", "running", "idle", "held", "finished", "failed"), query)
        queues, user, name = self._queues(census), query.get("user", ""), query.get("batch", "")
        schedd = _schedd(census, query.get("schedd") or next(iter(queues.known), ""))
        about = queues.notices() | {"schedd": schedd}
        if not (queue := queues.known.get(schedd)):
            return about | {"page": None} if queues.answers[schedd].error else {"pending": True}
        batches = list(queue.batches.values())
        if user or name:
            batches = [batch for batch in batches if user in ("", batch.user) and name in ("", batch.name)]
        counts = count_jobs(batches) if user or name else queue.job_counts
        if not state:
            is_over = name and batches and not any(batch.is_active for batch in batches)
            state = ("failed" if counts["failed"] else "finished") if is_over else "queued"
        (first, pager), pool = paging(counts[state], query), self._pool(schedd)
        if state in ("finished", "failed"):
            ask = partial(jobs.ended_page, pool, batches, first, only_failed=state == "failed")
        else:
            ask = partial(jobs.queued_page, pool, batches, state, first)
        # The key says how far the page is filled, so that it has as many rows as the counts promise.
        page = self._put((schedd, user, name, state, first, min(counts[state], first + PAGE_SIZE)), ask)
        about |= self._batch(batches[0]) if name and len(batches) == 1 else {}
        return about | pager | {"state": state, "counts": counts, "page": vars(page.get())}

    def _batch(self, batch: Batch) -> Json:
        # The report of a finished batch is kept for long, so its key says which jobs it is of.
        ended = None if batch.is_active else (batch.clusters[-1].number, count_jobs([batch])["finished"])
        key = batch.schedd, batch.user, batch.name, "report", ended
        ask = partial(reports.report_of, self._pool(batch.schedd), batch)
        report = self._put(key, ask, reports.fresh_s(batch), _REPORT_LATE_S)
        return {"batch": _batch_row(batch), "report": vars(report.get())}

    def _job(self, census: Census, query: Query) -> Json:
        job, schedd = job_in(query.get("id", "")), self._chosen_schedd(census, query)
        pool, found = self._pool(schedd), self._particulars(schedd, job)
        state = found["state"]  # In the keys, so that a change of state is told at once.
        story = self._put((schedd, job, "story", state), partial(jobs.story, pool, job), _STORY_FRESH_S)
        why = None
        if state in ("idle", "held"):
            ask = partial(jobs.explanation, pool, job)
            why = vars(self._put((schedd, job, "why", state), ask, _WHY_FRESH_S).get())
        queue = self._reader(schedd).get().value
        batch = queue.batch_of_cluster.get(job.cluster) if queue else None
        return {
            "schedd": schedd,
            "job": found,
            "batch": batch and batch.name,
            "why": why,
            "story": vars(story.get()),
        }

    def _node(self, census: Census, query: Query) -> Json:
        job, schedd = job_in(query.get("dag", "")), self._chosen_schedd(census, query)
        name, owner = query.get("name", ""), self._particulars(schedd, job)
        if not (dag := owner["dag"]):
            raise PoolError(f"job {job} is not a DAG.")
        queue = _value(self._reader(schedd).get())
        wanted = job.cluster, shown_name(name), owner["user"]
        tries = [each for each in queue.clusters.values() if (each.parent, each.node, each.user) == wanted]
        page = self._put((schedd, job, "node", name), partial(jobs.of_node, self._pool(schedd), tries))
        letters = zip(dag["nodes"] or [], dag["states"], strict=False)
        return {
            "schedd": schedd,
            "dag": str(job),
            "letter": next((letter for (node, _), letter in letters if node == name), ""),
            "failures": [each for each in dag["failures"] if each["node"] == name],
            "page": vars(page.get()),
            "has_all_queues": True,
            "has_all_history": queue.is_whole,
        }

    def _search(self, census: Census, query: Query) -> Json:
        """Finds batches and machines by name, and a job by its number on every submit node."""
        found = self._batches(census, query) | {"machines": self._machines(census, query), "jobs": None}
        queues = self._queues(census)
        with suppress(BadRequest):
            job = job_in(query.get("find", ""))
            likely = [
                name
                for name, each in queues.known.items()
                if job.cluster in each.clusters or not each.is_whole
            ]
            # A summary lacks a cluster that is very new or very old.
            asked = {
                name: self._put((name, job, "row"), partial(jobs.rows_of, self._pool(name), [job]))
                for name in likely or queues.known
            }
            rows = ((name, _value(each.get())["jobs"]) for name, each in asked.items())
            found["jobs"] = [row | {"schedd": name} for name, each in rows for row in each]
        return found

    def _chosen_schedd(self, census: Census, query: Query) -> str:
        """By default the one that a command would use, as each has its own job of a given number."""
        if name := query.get("schedd"):
            return _schedd(census, name)
        return _schedd(census, _value(self._put("usual schedd", lambda: usual_schedd(self._pool())).get()))

    def _particulars(self, schedd: str, job: JobId) -> Json:
        return _value(self._put((schedd, job), partial(jobs.particulars, self._pool(schedd), job)).get())

    def _queues(self, census: Census) -> _Queues:
        """All are asked at once, so that one that is down or slow hides no other."""
        for name in census.submit_nodes:
            self._reader(name).refresh()
        return _Queues({name: self._reader(name).get() for name in census.submit_nodes})

    def _reader(self, schedd: str) -> Shared[QueueSummary]:
        return self._readers.get(schedd) or self._readers.setdefault(
            schedd, Shared(QueueReader(schedd, partial(self._pool, schedd)).read)
        )

    def _pool(self, schedd: str | None = None) -> Pool:
        pool = Pool(self._home, schedd=schedd)
        pool._node.query_timeout_s = _TIMEOUT_S
        pool._node.hides_secrets = True
        return pool


def _value(answer: LatestAnswer[T]) -> T:
    """For an answer without which there is no page."""
    if answer.value is None:
        raise PoolError(answer.error) if answer.error else _Pending
    return answer.value


def _batch_row(batch: Batch) -> Json:
    reasons = sorted(batch.reasons().items(), key=lambda each: (each[0][0] != "held", -each[1]))
    shown = ("schedd", "user", "name", "dag", "counts", "is_active", "ended", "has_failed_dag")
    others = batch.job_names - {batch.name}
    return {
        **{key: getattr(batch, key) for key in shown},
        "other_names": {"count": len(others), "first": heapq.nsmallest(_MOST_NAMES, others)},
        "submitted": batch.clusters[0].submitted,
        "reasons": [[state, why[:_LONGEST_REASON], count] for (state, why), count in reasons[:_MOST_REASONS]],
    }


def _schedd(census: Census, name: str) -> str:
    if not census.submit_nodes:
        raise PoolError(_NO_SCHEDD)
    if name and name not in census.submit_nodes:
        raise PoolError(f"{name[:80]} is not among the submit nodes: {', '.join(census.submit_nodes)}.")
    return name or census.submit_nodes[0]
