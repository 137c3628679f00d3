"""A DAG's NODE_STATUS_FILE, in HTCondor's format: an ad for the DAG, one for each node, and a last one."""

import asyncio
import logging
import time
from collections import Counter
from pathlib import Path

from ...classad.printing import format_value
from ...classad.vocabulary import JobStatus
from ...config.dag import Dag, DagNode
from ...config.dag.model import StatusFile
from ...protocol.util.files import write_whole
from .._dag.failures import failure_line
from .node_jobs import NodeJobs
from .node_states import DagStatus, NodeState, NodeStates

_LEAST_GAP_S = 0.5
_STATUSES = {
    NodeState.UNREADY: (0, "STATUS_NOT_READY"),
    NodeState.READY: (1, "STATUS_READY"),
    NodeState.PRERUN: (2, "STATUS_PRERUN"),
    NodeState.QUEUED: (3, "STATUS_SUBMITTED"),
    NodeState.POSTRUN: (4, "STATUS_POSTRUN"),
    NodeState.DONE: (5, "STATUS_DONE"),
    NodeState.FAILED: (6, "STATUS_ERROR"),
    NodeState.FUTILE: (7, "STATUS_FUTILE"),
}
_COUNTS = {
    "NodesDone": NodeState.DONE,
    "NodesPre": NodeState.PRERUN,
    "NodesQueued": NodeState.QUEUED,
    "NodesPost": NodeState.POSTRUN,
    "NodesReady": NodeState.READY,
    "NodesUnready": NodeState.UNREADY,
    "NodesFutile": NodeState.FUTILE,
    "NodesFailed": NodeState.FAILED,
}
_INTERRUPTIONS = {DagStatus.ABORTED: "aborted", DagStatus.REMOVED: "removed"}


class StatusWriter:
    def __init__(
        self, file: StatusFile, dag: Dag, states: NodeStates, jobs: NodeJobs, log: logging.Logger
    ) -> None:
        self._file, self._dag, self._states, self._jobs, self._log = file, dag, states, jobs, log
        self._written = self._last_fault = ""

    async def keep_current(self) -> None:
        while True:
            self.write()
            await asyncio.sleep(max(self._file.gap_s, _LEAST_GAP_S))

    def write(self, code: int | None = None, *, is_held: bool = False) -> None:
        """Replaces the file, if there is news. `code` is the DAG's exit code, once it has ended."""
        body = self._dag_lines(code, is_held) + "]\n" + self._node_ads()
        if body == self._written and not self._file.is_always_updated:
            return
        now, files = int(time.time()), ",\n".join(f"    {format_value(each)}" for each in self._dag.files)
        next_update = _dated(now + self._file.gap_s) if code is None else '0; /* "none" */'
        text = (
            f'[\n  Type = "DagStatus";\n  DagFiles = {{\n{files}\n  }};\n  Timestamp = {_dated(now)}\n{body}'
            f'[\n  Type = "StatusEnd";\n  EndTime = {_dated(now)}\n  NextUpdate = {next_update}\n]\n'
        )
        try:
            write_whole(Path(self._file.path), text, None, suffix=".tmp")
        except OSError as error:
            if str(error) != self._last_fault:
                self._log.warning("Cannot write %s: %s", self._file.path, error.strerror)
            self._last_fault = str(error)
        else:
            self._written = body

    def _dag_lines(self, code: int | None, is_held: bool) -> str:
        note = _INTERRUPTIONS.get(self._states.status, "")
        if code is None:
            state, note = NodeState.QUEUED, "held" if is_held else note
        elif code:
            state, note = NodeState.FAILED, note or "failed"
        else:
            state, note = NodeState.DONE, "success"
        (number, name), statuses = _STATUSES[state], self._jobs.statuses
        return (
            f'  DagStatus = {number}; /* "{name} ({note})" */\n  NodesTotal = {len(self._dag.nodes)};\n'
            + "".join(f"  {name} = {self._states.counts[each]};\n" for name, each in _COUNTS.items())
            + f"  JobProcsHeld = {statuses[JobStatus.HELD]};\n"
            + f"  JobProcsIdle = {statuses[JobStatus.IDLE] + statuses[JobStatus.HELD]}; /* includes held */\n"
        )

    def _node_ads(self) -> str:
        queued = {
            each.node: Counter(each.statuses.values()) for each in self._jobs.tries.values() if each.statuses
        }
        causes = {each.node: failure_line(each) for each in reversed(self._states.failures())}
        return "".join(
            self._node_ad(node, queued.get(node, Counter()), causes.get(name, ""))
            for name, node in self._dag.nodes.items()
        )

    def _node_ad(self, node: DagNode, jobs: Counter[int], cause: str) -> str:
        state = self._states.states[node]
        is_idle = jobs[JobStatus.IDLE] + jobs[JobStatus.HELD] == jobs.total()
        details = {
            NodeState.QUEUED: "idle" if is_idle else "not_idle",
            NodeState.FAILED: cause,
            NodeState.FUTILE: "" if self._states.status in _INTERRUPTIONS else "Had an ancestor node fail",
            NodeState.DONE: "User defined as DONE" if node.is_done else "",
        }.get(state, "")
        number, name = _STATUSES[state]
        return (
            f'[\n  Type = "NodeStatus";\n  Node = {format_value(node.name)};\n'
            f'  NodeStatus = {number}; /* "{name}" */\n  StatusDetails = {format_value(details)};\n'
            f"  RetryCount = {self._states.retries.get(node, 0)};\n  JobProcsQueued = {jobs.total()};\n"
            f"  JobProcsHeld = {jobs[JobStatus.HELD]};\n]\n"
        )


def _dated(date: int) -> str:
    return f'{date}; /* "{time.ctime(date)}" */'
