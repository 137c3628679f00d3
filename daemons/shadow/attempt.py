"""The submit side of one attempt: stage in, pass the job's progress on to the schedd, stage out.

All of it happens within one Attach call to the starter. If that call breaks, the schedd sends the same
request again, perhaps to a new shadow, and the starter goes on from where it is.
"""

import asyncio

from ...protocol.auth.tokens import prove
from ...protocol.commands.attempts import Attach, FalseStart, Outcome, Progress, RunAttempt, Step
from ...protocol.errors import PeerError
from ...protocol.rpc.connection import Connection
from ...protocol.wire.codec import decode, encode
from ...protocol.wire.stream import Stream
from ..core.pool.connections import cut_if_silent
from ..core.runtime.context import monotonic
from .workspace import Workspace


async def run_attempt(
    request: RunAttempt, starter: Connection, schedd: Stream, workspace: Workspace
) -> Outcome:
    """Gives how the attempt ended, once its outputs are staged and synced. Raises PeerError."""
    assignment = request.assignment
    attach = Attach(
        assignment.attempt,
        prove(assignment.key, starter.established.transcript),
        with_inputs=workspace.transfers_files and not request.started,
        takes_streams=True,
        is_stopping=request.is_stopping,
        is_removed=request.is_removed,
    )
    if not request.started:
        await workspace.keep_earlier_errors()
    if hold := await workspace.prepare(attach):
        return Outcome(Progress(hold=hold))
    outcome = Outcome(Progress())
    with starter.open(attach) as call:
        with cut_if_silent(starter):
            began = monotonic()
            try:
                if hold := await workspace.stage_in(starter, call, attach, outcome):
                    return Outcome(Progress(hold=hold))
            except PeerError as error:  # The transfer's end was never sent.
                return Outcome(Progress(), false_start=FalseStart(Step.INPUTS, str(error)))
            input_s = monotonic() - began if attach.with_inputs else None
            progress = decode(Progress, await call.receive())
            progress.input_s = input_s
        # The copies that an earlier call began are still being kept up to date when the job is stopped.
        mirrors = [] if progress.is_over or request.is_stopping else workspace.mirror_streams(starter)
        outcome.progress = await _relay_progress(progress, call, schedd, workspace)
        if mirrors:
            await asyncio.wait(mirrors)  # So that whoever follows the copy sees the last lines.
        await workspace.stage_out(call, attach, outcome)
        call.let_finish()
        return outcome


async def _relay_progress(progress: Progress, call: Stream, schedd: Stream, workspace: Workspace) -> Progress:
    """Passes each of the starter's reports on to the schedd, but for the last, which it gives."""
    while not progress.is_over:
        if progress.offer is not None:
            await workspace.receive_checkpoint(call, progress.offer)
        workspace.annotate(progress)
        await schedd.send(encode(progress))
        progress = decode(Progress, await call.receive())
    workspace.annotate(progress)
    return progress
