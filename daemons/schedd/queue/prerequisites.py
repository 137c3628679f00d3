"""How the jobs stand that other clusters wait for, with `after` or `after_any`. No I/O.

A *task* is a job together with its reruns. It is unfinished while one of them is in progress, and otherwise
the last to end decides whether it has failed. A *group* is some tasks of one cluster, and is shared by all
the clusters that wait for just those. A *gate* is all that one cluster waits for. So a job's end changes only
its task and its groups, and a gate hears of it only if a group's state changes with it.

Only the failures are stored, in the ad of one cluster that waits for the group. After a restart, a task that
has neither a stored failure nor a job in the queue has succeeded, so the history is not needed.
"""

import base64
import json
import zlib
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from ....classad import ClassAd, dags
from ....classad.endings import RERUN_OF_CLUSTER, Ending, ending_of, first_job, has_exited
from ....classad.parallel import FAILED_NODES
from ....classad.vocabulary import AWAITED, JobId
from ....protocol.commands.attempts import Exit
from ...core.jobs.attributes import text
from .model import Cluster, Job

T = TypeVar("T")

_MOST_PROCS = 2**24  # Anyone may write a RerunOf, and a group has a bit for each ProcId up to its last.


class Source(NamedTuple):
    """Where tasks come from. A job is a rerun only of its own owner's job."""

    owner: str
    origin: int | str  # The cluster that first had them. For a DAG, its file, as each run takes up the last.


def source_of(owner: str, ad: ClassAd) -> Source:
    """`ad` is that of a cluster, or of one of its jobs."""
    if dags.DAG_FILE in ad:
        return Source(owner, text(ad, dags.DAG_FILE))
    own, first = ad["ClusterId"], ad.get(RERUN_OF_CLUSTER)
    return Source(owner, first if type(first) is int and 0 < first < own else own)


def task_number(source: Source, job: ClassAd) -> int:
    """The ProcId of the job that first had this job's task."""
    if source.origin == job["ClusterId"]:
        return int(job["ProcId"])
    return min(first_job(job).proc, _MOST_PROCS) if isinstance(source.origin, int) else 0


def fault_of(job: ClassAd) -> str:
    """How a job that has ended fell short, and what would make up for it. Empty if it succeeded."""
    job_id, ending = JobId(job["ClusterId"], job["ProcId"]), ending_of(job)
    if ending is Ending.SUCCEEDED:
        return ""
    if not has_exited(job):
        how = "was removed" if ending is Ending.REMOVED else "was removed by a policy"
    elif job.get(FAILED_NODES):
        how = "had a node that failed"
    else:
        how = str(Exit(job.get("ExitCode"), job.get("ExitSignal") if job.get("ExitBySignal") else None))
    return _fault(job_id, how, f"-all {job_id}" if ending is Ending.REMOVED else str(job_id.cluster))


def _fault(job: JobId, how: str, to_rerun: str) -> str:
    return f"It waits for job {job}, which {how}. It goes on when `pycondor rerun {to_rerun}` succeeds."


def bits_of(numbers: Collection[int]) -> bytes:
    bits = bytearray(max(numbers) // 8 + 1)
    for number in numbers:
        bits[number // 8] |= 1 << number % 8
    return bytes(bits)


def _numbers_in(bits: bytes) -> Iterator[int]:
    return (8 * at + bit for at, byte in enumerate(bits) if byte for bit in range(8) if byte >> bit & 1)


def _packed(bits: bytes | bytearray) -> str:
    return base64.b64encode(zlib.compress(bits, 1)).decode()


def _unpacked(packed: str) -> bytes:
    return zlib.decompress(base64.b64decode(packed)) if packed else b""


@dataclass(eq=False, slots=True)
class Task:
    number: int
    runs: list[Job] = field(default_factory=list)  # Those that have not ended.
    fault: str = ""  # Of the last one that has.
    groups: list["Group"] = field(default_factory=list)


class Group:
    def __init__(self, source: Source, bits: bytes, cluster: int) -> None:
        self.source, self.bits, self.cluster = source, bits, cluster  # The cluster is the one that was named.
        self.tasks: list[Task] = []
        # Unlike a dict, these find their first key quickly after many have been deleted.
        self.unfinished: OrderedDict[Task, None] = OrderedDict()
        self.failed: OrderedDict[Task, None] = OrderedDict()
        self.gates: OrderedDict[Gate, None] = OrderedDict()  # The first one stores the failures.
        self.users = 0  # The gates, with those whose cluster is still being submitted.
        self.has_new_failures = False  # Or fewer of them.
        self.told = (False, "")  # What the gates know: whether any task is unfinished, and the first fault.
        self._failed_bits, self._packed_bits = bytearray(len(bits)), _packed(bits)

    @property
    def fault(self) -> str:
        return next(iter(self.failed)).fault if self.failed else ""

    def count(self, task: Task) -> None:
        _set_member(self.unfinished, task, bool(task.runs))
        has_failed = bool(task.fault) and not task.runs
        if has_failed != (task in self.failed):
            _set_member(self.failed, task, has_failed)
            self._failed_bits[task.number // 8] ^= 1 << task.number % 8
            self.has_new_failures = True

    def stored(self, *, with_failures: bool) -> dict[str, object]:
        entry: dict[str, object] = {
            "source": self.source,
            "cluster": self.cluster,
            "tasks": self._packed_bits,
        }
        if with_failures and self.failed:
            entry |= {"failed": _packed(self._failed_bits), "first": next(iter(self.failed)).number}
            entry["fault"] = self.fault
        return entry


class Gate:
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.groups: dict[Group, bool] = {}  # With whether it has to succeed, or only to end.
        self.unfinished: OrderedDict[Group, None] = OrderedDict()
        self.failed: OrderedDict[Group, None] = OrderedDict()

    @property
    def is_open(self) -> bool:
        return not self.unfinished and not self.failed

    @property
    def fault(self) -> str:
        return next(iter(self.failed)).fault if self.failed else ""

    @property
    def unfinished_job(self) -> Job | None:
        return next(iter(next(iter(self.unfinished)).unfinished)).runs[0] if self.unfinished else None

    def count(self, group: Group) -> None:
        _set_member(self.unfinished, group, bool(group.unfinished))
        _set_member(self.failed, group, bool(group.failed) and self.groups[group])

    def stored(self) -> str:
        """The value of its cluster's attribute AWAITED."""
        entries = [
            group.stored(with_failures=next(iter(group.gates)) is self) | {"must_succeed": must_succeed}
            for group, must_succeed in self.groups.items()
        ]
        return json.dumps(entries, separators=(",", ":"))


class Prerequisites:
    def __init__(self, on_change: Callable[[Gate], None], on_unsaved: Callable[[Gate], None]) -> None:
        """`on_change` hears that a gate may have opened or have another fault."""
        self.gates: dict[Cluster, Gate] = {}
        self._on_change, self._on_unsaved = on_change, on_unsaved
        self._tasks: dict[Source, dict[int, Task]] = {}
        self._groups: dict[tuple[Source, bytes], Group] = {}
        self._runs: dict[Job, Task] = {}

    def has_group(self, source: Source, bits: bytes) -> bool:
        return (source, bits) in self._groups

    def add_group(
        self, gate: Gate, source: Source, bits: bytes, cluster: int, *, must_succeed: bool
    ) -> Iterator[Task | None]:
        """Adds a task at each step, and yields those that are new. The caller finds out how they stand."""
        if is_new := (source, bits) not in self._groups:
            self._groups[source, bits] = Group(source, bits, cluster)
        group = self._groups[source, bits]
        group.users += group not in gate.groups
        gate.groups[group] = must_succeed or gate.groups.get(group, False)
        for number in _numbers_in(bits) if is_new else ():
            tasks = self._tasks.setdefault(source, {})
            known = tasks.get(number)
            task = tasks[number] = known or Task(number)
            task.groups.append(group)
            group.tasks.append(task)
            group.count(task)
            yield None if known else task

    def add_run(self, task: Task, job: Job) -> None:
        """Like `set_fault` it tells no gate, so other callers use it only for a new task."""
        if job not in self._runs:
            self._runs[job] = task
            task.runs.append(job)
            _count(task)

    def set_fault(self, task: Task, fault: str) -> None:
        task.fault = fault
        _count(task)

    def attach(self, gate: Gate) -> None:
        """Has a gate follow its groups, as its cluster enters the queue."""
        self._settle(gate.groups)
        self.gates[gate.cluster] = gate
        for group in gate.groups:
            group.gates[gate] = None
            gate.count(group)

    def drop(self, gate: Gate) -> None:
        """Forgets a gate, attached or not, and the tasks that no other waits for."""
        self.gates.pop(gate.cluster, None)
        groups, gate.groups = gate.groups, {}
        for group in groups:
            had_the_failures = bool(group.failed) and next(iter(group.gates), None) is gate
            group.gates.pop(gate, None)
            group.users -= 1
            if not group.users:
                self._drop_group(group)
            elif had_the_failures and group.gates:
                self._on_unsaved(next(iter(group.gates)))

    def recover(self, clusters: Collection[Cluster], has_lost: Callable[[int], bool]) -> None:
        """Reads the gates of the stored queue. `has_lost` says whether damage took a cluster's jobs."""
        gates, faults = [], dict[Task, str]()
        for cluster in clusters:
            if cluster.is_dependant:
                gates.append(gate := Gate(cluster))
                for entry in json.loads(cluster.ad[AWAITED]):
                    faults |= self._recover_group(gate, entry, has_lost)
        for cluster in clusters if gates else ():
            self.cluster_queued(cluster)
        for task, fault in faults.items():
            self.set_fault(task, fault)
        for gate in gates:
            self.attach(gate)
        for gate in gates:
            self._on_unsaved(gate)  # Another may now be the first of its group.
            self._on_change(gate)

    def cluster_queued(self, cluster: Cluster) -> None:
        if not self._tasks or not (tasks := self._tasks.get(source := source_of(cluster.owner, cluster.ad))):
            return
        groups: dict[Group, None] = {}
        for job in cluster.jobs.values():
            if not job.is_kept and (task := tasks.get(task_number(source, job.ad))):
                self.add_run(task, job)
                groups |= dict.fromkeys(task.groups)
        self._settle(groups)

    def job_changed(self, job: Job) -> None:
        """By the time a job has ended for good, its outputs are in place."""
        if job in self._runs and job.is_kept:
            task = self._runs.pop(job)
            task.runs.remove(job)
            self.set_fault(task, fault_of(job.ad))
            self._settle(task.groups)

    def sources_awaited_by(self, groups: Iterable[Group]) -> set[Source]:
        """Theirs, and those that their unfinished jobs wait for in turn."""
        seen, to_visit = set(groups), list(groups)
        while to_visit:
            for cluster in {job.cluster for task in to_visit.pop().unfinished for job in task.runs}:
                further = self.gates[cluster].groups.keys() - seen if cluster in self.gates else set()
                seen |= further
                to_visit += further
        return {group.source for group in seen}

    def fault_behind(self, cluster: Cluster, known: dict[Cluster, str]) -> str:
        """The failure that keeps a cluster waiting, perhaps through a chain. `known` has earlier answers."""
        chain, fault = [], ""
        while cluster not in known and (gate := self.gates.get(cluster)):
            known[cluster] = ""
            chain.append(cluster)
            if (fault := gate.fault) or not (job := gate.unfinished_job) or not job.waits_for_others:
                break
            cluster = job.cluster
        fault = fault or known.get(cluster, "")
        known |= dict.fromkeys(chain, fault)
        return fault

    def _recover_group(
        self, gate: Gate, entry: dict[str, Any], has_lost: Callable[[int], bool]
    ) -> dict[Task, str]:
        """Gives the faults of its tasks."""
        source, bits, cluster = Source(*entry["source"]), _unpacked(entry["tasks"]), entry["cluster"]
        for _ in self.add_group(gate, source, bits, cluster, must_succeed=entry["must_succeed"]):
            pass
        tasks = self._tasks[source]
        if has_lost(cluster):
            lost = f"It waits for cluster {cluster}, which lost jobs when the queue was damaged."
            return {tasks[number]: lost for number in _numbers_in(bits)}
        faults = {tasks[entry["first"]]: entry["fault"]} if "fault" in entry else {}
        for number in _numbers_in(_unpacked(entry.get("failed", ""))):
            job = JobId(source.origin if isinstance(source.origin, int) else cluster, number)
            faults.setdefault(tasks[number], _fault(job, "did not succeed", f"-all {job}"))
        return faults

    def _settle(self, groups: Iterable[Group]) -> None:
        """Tells the gates what has changed in these groups."""
        changed: dict[Gate, None] = {}
        for group in groups:
            if group.has_new_failures and group.gates:
                self._on_unsaved(next(iter(group.gates)))
            group.has_new_failures = False
            if (state := (bool(group.unfinished), group.fault)) != group.told:
                group.told = state
                for gate in group.gates:
                    gate.count(group)
                    changed[gate] = None
        for gate in changed:
            self._on_change(gate)

    def _drop_group(self, group: Group) -> None:
        del self._groups[group.source, group.bits]
        tasks = self._tasks.get(group.source, {})
        for task in group.tasks:
            task.groups.remove(group)
            if not task.groups:
                del tasks[task.number]
                for job in task.runs:
                    del self._runs[job]
        if not tasks:
            self._tasks.pop(group.source, None)


def _count(task: Task) -> None:
    for group in task.groups:
        group.count(task)


def _set_member(members: OrderedDict[T, None], key: T, is_member: bool) -> None:
    if is_member:
        members[key] = None
    else:
        members.pop(key, None)
