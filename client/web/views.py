"""What each page of the dashboard is sent. The pages are its only callers, so any of this may change."""

import dataclasses
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TypeVar

from ...classad.vocabulary import JobId
from .._errors import PoolError
from .._jobs.selection import one_job
from .._pool import Pool
from . import jobs
from .jobs import PAGE_SIZE, Json
from .machines import Census, take_census
from .queues import STATES, Batch, Endings, QueueSummary, read_queue, usual_schedd
from .sharing import Questions, Shared
from .timeline import SAMPLE_GAP_S, Timeline

T = TypeVar("T")
Query = Mapping[str, str]

_TIMEOUT_S = 20.0
_MOST_OUTAGES = 100
_WHY_FRESH_S, _STORY_FRESH_S = 10.0, 15.0
_MOST_REASONS, _LONGEST_REASON = 3, 300


class BadRequest(Exception):
    pass


class Views:
    def __init__(self, home: Path) -> None:
        self._home = home
        self.census = Shared(lambda: take_census(self._pool()))
        self._timeline, self._questions = Timeline(), Questions()
        self._queues: dict[str, Shared[QueueSummary]] = {}
        self.pages: dict[str, Callable[[Census, Query], Json]] = {
            "overview": self._overview,
            "machines": self._machines,
            "jobs": self._jobs,
            "job": self._job,
        }

    def keep_sampling(self, stopping: threading.Event) -> None:
        """All that the pool is asked while nobody looks."""
        while not stopping.is_set():
            self._timeline.record(time.time(), self.census.get(SAMPLE_GAP_S).value)
            stopping.wait(SAMPLE_GAP_S)

    def show(self, page: str, query: Query) -> Json:
        """Raises BadRequest."""
        reading = self.census.get()
        if not reading.value:
            return {"down": reading.error} if reading.error else {"pending": True}
        try:
            return self.pages[page](reading.value, query)
        except PoolError as error:
            return {"error": str(error)}

    def _overview(self, census: Census, query: Query) -> Json:
        batches, problems = self._batches(census.submit_nodes)
        users: dict[str, Counter[str]] = {}
        for batch in batches:
            users.setdefault(batch.user, Counter()).update(batch.jobs + Counter(batches=1))
        for machine in census.present:
            for user, cores in machine.users.items():
                users.setdefault(user, Counter())["cores"] += cores
        chosen = [batch for batch in batches if query.get("user", "") in ("", batch.user)]
        chosen.sort(key=lambda batch: (-batch.submitted, -batch.clusters[0], batch.schedd))
        shown, paging = _page_of(chosen, query)
        return paging | {
            "problems": problems,
            "submit_nodes": census.submit_nodes,
            "machines": Counter(machine.state for machine in census.machines),
            "out": len({outage["machine"] for outage in census.outages}),
            "total": sum((Counter(machine.total) for machine in census.present), Counter[str]()),
            "used": sum((Counter(machine.used) for machine in census.present), Counter[str]()),
            "jobs": sum((batch.jobs for batch in batches), Counter[str]()),
            "timeline": self._timeline.of_pool(_since(query)),
            "users": [{"name": name, **users[name]} for name in sorted(users)],
            "batches": list(map(_batch_row, shown)),
        }

    def _machines(self, census: Census, query: Query) -> Json:
        wanted, since = query.get("find", "").lower(), _since(query)
        named = [each for each in census.machines if wanted == each.name.lower()]
        alike = [each for each in census.machines if wanted in each.name.lower() or wanted == each.state]
        shown, paging = _page_of(named or alike, query)
        rows = [
            dataclasses.asdict(each) | {"use": self._timeline.of_machine(each.name, since)} for each in shown
        ]
        why = None
        if len(shown) == 1:
            name = shown[0].name
            asked = self._questions.put(name, partial(jobs.explanation, self._pool(), name), _WHY_FRESH_S)
            why = vars(asked.get())
        outages = [each for each in census.outages if wanted in str(each["machine"]).lower()]
        out = {"outages": outages[:_MOST_OUTAGES], "more_outages": len(outages[_MOST_OUTAGES:])}
        return paging | out | {"machines": rows, "why": why}

    def _jobs(self, census: Census, query: Query) -> Json:
        schedd = _schedd(census, query)
        user, name, state = (query.get(key, "") for key in ("user", "batch", "state"))
        if state not in ("", "finished", *STATES.values()):
            raise BadRequest("state is idle, running, held or finished.")
        after = _job_id(query["after"]) if "after" in query else JobId(0, -1)
        batches, problems = self._batches([schedd])
        batches = [batch for batch in batches if user in ("", batch.user) and name in ("", batch.name)]
        if state == "finished":
            ask = partial(jobs.finished_page, self._pool(schedd), user, name)
        else:
            ask = partial(jobs.queued_page, self._pool(schedd), batches, state, after)
        return {
            "schedd": schedd,
            "submit_nodes": census.submit_nodes,
            "problems": problems,
            "counts": sum((batch.jobs for batch in batches), Counter[str]()),
            "page": vars(self._questions.put((schedd, user, name, state, after), ask).get()),
        }

    def _job(self, census: Census, query: Query) -> Json:
        job, put = _job_id(query.get("id", "")), self._questions.put
        if not query.get("schedd"):  # Not just any that is running, whose job of that number is another.
            usual = put("usual schedd", lambda: usual_schedd(self._pool())).get()
            if not usual.value:
                return {"error": usual.error} if usual.error else {"pending": True}
            query = {**query, "schedd": usual.value}
        schedd = _schedd(census, query)
        pool = self._pool(schedd)
        if node := query.get("node"):
            found = put((schedd, job, "node", node), partial(jobs.job_of_node, pool, job.cluster, node)).get()
            if not found.value:
                return {"error": found.error} if found.error else {"pending": True}
            job = one_job(found.value)
        reading = put((schedd, job), partial(jobs.particulars, pool, job)).get()
        if not reading.value:
            return {"error": reading.error} if reading.error else {"pending": True}
        state = reading.value["state"]  # In the keys, so that a change of state is told at once.
        story = put((schedd, job, "story", state), partial(jobs.story, pool, job), _STORY_FRESH_S)
        why = None
        if state in ("idle", "held"):
            why = vars(
                put((schedd, job, "why", state), partial(jobs.explanation, pool, job), _WHY_FRESH_S).get()
            )
        return {"schedd": schedd, "job": reading.value, "why": why, "story": vars(story.get())}

    def _batches(self, schedds: list[str]) -> tuple[list[Batch], list[str]]:
        """All are asked at once, so that one that is down or slow hides no other."""
        for name in schedds:
            self._queues.setdefault(name, Shared(partial(self._read_queue, name, Endings()))).refresh()
        batches, problems = list[Batch](), []
        for name in schedds:
            if queue := (reading := self._queues[name].get()).value:
                batches += queue.batches.values()
                problems += [f"{name}: {warning}" for warning in queue.warnings]
            else:
                problems.append(
                    f"The jobs of {name} are not shown: {reading.error or 'it has yet to answer'}"
                )
        return batches, problems

    def _read_queue(self, schedd: str, endings: Endings) -> QueueSummary:
        return read_queue(self._pool(schedd), schedd, endings)

    def _pool(self, schedd: str | None = None) -> Pool:
        pool = Pool(self._home, schedd=schedd)
        pool._node.query_timeout_s = _TIMEOUT_S
        pool._node.hides_secrets = True
        return pool


def _batch_row(batch: Batch) -> Json:
    reasons = sorted(batch.reasons.items(), key=lambda each: (each[0][0] != "held", -each[1]))
    return {
        **{key: getattr(batch, key) for key in ("schedd", "user", "name", "submitted", "dag", "counts")},
        "reasons": [[state, why[:_LONGEST_REASON], count] for (state, why), count in reasons[:_MOST_REASONS]],
    }


def _page_of(rows: list[T], query: Query) -> tuple[list[T], Json]:
    pages = max(1, -(-len(rows) // PAGE_SIZE))
    page = max(1, min(_number(query, "page", 1), pages))
    return rows[(page - 1) * PAGE_SIZE : page * PAGE_SIZE], {"page": page, "pages": pages}


def _since(query: Query) -> float:
    return time.time() - 3600 * _number(query, "hours", 1)


def _number(query: Query, name: str, default: int) -> int:
    word = query.get(name, str(default))
    if not (word.isascii() and word.isdigit() and len(word) < 10):
        raise BadRequest(f"{name} takes a whole number, not {word[:40]!r}.")
    return int(word)


def _job_id(word: str) -> JobId:
    try:
        return one_job(word if "." in word else f"{word}.0")
    except ValueError:
        raise BadRequest(f"{word[:40]!r} is not a job. Write its number, such as 12.3.") from None


def _schedd(census: Census, query: Query) -> str:
    if not census.submit_nodes:
        raise PoolError("no schedd is running in the pool. Start a node with the submit role.")
    if (name := query.get("schedd") or census.submit_nodes[0]) not in census.submit_nodes:
        raise PoolError(f"{name[:80]} is not among the submit nodes: {', '.join(census.submit_nodes)}.")
    return name
