"""deferral_time: the job waits on its machine, with its inputs, until it is time to start."""

from ...classad.vocabulary import HoldCode
from ...protocol.commands.attempts import Attach
from ...protocol.rpc.connection import Incoming
from ..core.jobs.timing import has_schedule, missed_deferral, shown_time, start_time
from ..core.runtime.context import wait_for
from .job import Hook
from .state import CannotStart, StartCalledOff


class Deferral(Hook):
    async def await_start(self, call: Incoming, request: Attach) -> None:
        job = self.job
        now = job.context.world.now() - job.assignment.machine_ahead_s
        if hold := missed_deferral(job.ad, now):
            if has_schedule(job.ad):
                raise StartCalledOff("it was ready too late, and waits for its next time")
            raise CannotStart(HoldCode(hold.code), hold.subcode, hold.reason)
        if (start := start_time(job.ad, now)) and start > now:
            job.log(f"waiting until {shown_time(start)}")
            await wait_for(job.over, start - now)
