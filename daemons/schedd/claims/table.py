"""The claims that the schedd holds, each with the driver that runs it."""

from hmac import compare_digest

from ....protocol.commands.attempts import DropNodes, RunAttempt
from ....protocol.commands.broker import Introduced, IntroduceShadow
from ....protocol.commands.parallel import Answer, PassQuestion
from ....protocol.errors import Cause, Refused
from ....protocol.rpc.connection import Incoming
from ...core.pool.collector_client import CollectorClient
from ...core.runtime.user_processes import UserProcesses
from ..queue.model import Attempt, Claim, Job
from .driver import ClaimDriver
from .parallel.gang import Gang


class ClaimTable:
    def __init__(self, link: CollectorClient, shadows: UserProcesses) -> None:
        self.drivers: dict[str, ClaimDriver] = {}  # By claim id.
        self.by_node: dict[str, dict[str, ClaimDriver]] = {}  # Those that are not local.
        self.gangs: dict[Job, Gang] = {}
        self._link, self._shadows = link, shadows
        link.membership.on_dismissal.append(self._cut_off)

    def add(self, driver: ClaimDriver) -> None:
        claim = driver.claim
        self.drivers[claim.key.id] = driver
        if not claim.is_local:
            self.by_node.setdefault(claim.node, {})[claim.key.id] = driver

    def remove(self, claim: Claim) -> None:
        del self.drivers[claim.key.id]
        if not claim.is_local:
            del self.by_node[claim.node][claim.key.id]
            if not self.by_node[claim.node]:
                del self.by_node[claim.node]

    def all(self) -> list[Claim]:
        return [driver.claim for driver in self.drivers.values()]

    def claim_of(self, attempt: Attempt) -> Claim | None:
        return self.drivers[attempt.claim].claim if attempt.claim in self.drivers else None

    def interrupt(self, attempt: Attempt) -> None:
        for run in attempt.runs:
            if driver := self.drivers.get(run.claim):
                driver.interrupt(run)

    def reach(self, attempt: Attempt) -> RunAttempt | None:
        """How a shadow reaches the attempt, while that is supervised."""
        return self.drivers[attempt.claim].reach(attempt) if attempt.claim in self.drivers else None

    async def answer_node(self, request: PassQuestion, call: Incoming) -> Answer:
        """Answers a parallel job's node from that job's key-value store."""
        for each in self.gangs.values():
            if request.attempt.startswith(each.whole.id) and each.job.attempt is each.whole:
                for index, node in enumerate(each.whole.nodes):
                    if node.attempt.id == request.attempt and compare_digest(node.attempt.key, request.key):
                        return await each.kv_store.answer(index, request.question)
        raise Refused(Cause.UNKNOWN, "no such node is running")

    async def introduce_shadow(self, request: IntroduceShadow, call: Incoming) -> Introduced:
        """Asks the broker for a way to a starter, for a shadow, which has no ticket of its own."""
        wanted = request.request
        owners = [each.launch.account for each in self._shadows.registered() if each.link is call.connection]
        drivers = self.by_node.get(wanted.node, {}).values()
        if not wanted.starter_port or not any(each.claim.owner in owners for each in drivers):
            raise Refused(Cause.DENIED, f"{call.peer} is not a shadow with a job on that machine")
        return await self._link.peers.introduce(wanted)

    def _cut_off(self) -> None:
        """Interrupts the attempts on machines that have been revoked."""
        membership = self._link.membership
        lost = [
            each
            for each in self.drivers.values()
            if each.claim.node and membership.is_cut_off(each.claim.node)
        ]
        for driver in lost:
            driver.interrupt()
        for shadow in self._shadows.registered() if lost else ():
            shadow.link.open(DropNodes(sorted({driver.claim.node for driver in lost}))).let_finish()
