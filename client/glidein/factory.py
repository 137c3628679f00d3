"""Looks at the pool and the cluster, and does what the fleet decides."""

import secrets
import time
from collections.abc import Callable

from ...classad import ClassAd, Expr
from ...classad.vocabulary import AdType
from ...config.pilots import PILOT
from ...protocol.commands.membership import CreateToken
from ...protocol.commands.queue import QueryJobs, Selection
from ...protocol.identity import Role, Service
from .._admin.tokens import ask as ask_token
from .._admin_results import Token
from .._errors import PoolError
from .._jobs.operations import collect
from .._pool import Pool
from .._rpc.transport import run_blocking
from .clusters import BatchSystem, BatchSystemError
from .demand import Demand, Model, demand, grouped, job_attributes
from .fleet import (
    TOKEN_LIFE_S,
    Action,
    Cancel,
    Clear,
    Fleet,
    NoteJoined,
    Observation,
    Phase,
    PilotTokens,
    Renew,
    Say,
    Submit,
)
from .order import PilotSpec

_IDLE_JOBS = Expr.parse("JobStatus == 1 && JobUniverse == 5")
_FREE = Expr.parse('State == "Unclaimed" || (State == "Offline" && WakeError =?= undefined)')
_IDENTITY_MARGIN_S = 600


class Factory:
    def __init__(
        self, pool: Pool, cluster: BatchSystem, prefix: str, order: PilotSpec, say: Callable[[str], None]
    ) -> None:
        self.fleet = Fleet(order.most, grace_s=2 * order.interval_s)
        self._pool, self._cluster, self._prefix, self._order, self._say = pool, cluster, prefix, order, say
        self._model = Model(order, pool._node.config().text("ARCH") or "")
        self._own: set[str] = set()  # Those of an earlier run may have another size.
        self._tokens: dict[str, list[Token]] = {}
        self._has_pilots = True  # Until the cluster says otherwise.
        self._said: dict[str, str] = {}

    def round(self, *, is_stopping: bool = False) -> bool:
        """Gives whether any pilot is left. Raises PoolError."""
        tokens = self._pilot_tokens()
        slots = self._pool.ads(constraint=f"{_FREE} || {PILOT} =!= undefined")
        ours = [(pilot, slot) for slot in slots if (pilot := str(slot.get(PILOT))) in tokens]
        for pilot, slot in ours:
            if pilot in self._own and slot.get("PartitionableSlot"):
                self._model.learn(slot)
        wanted, is_whole = (Demand(0, 0, 0, ""), True) if is_stopping else self._demand(slots)
        # An idle pool leaves the cluster alone.
        jobs = self._cluster.jobs() if self._has_pilots or tokens or wanted.pilots else {}
        self._has_pilots = bool(jobs or tokens)
        busy = {pilot for pilot, slot in ours if slot.get("JobId")}
        seen = Observation(jobs, tokens, wanted.pilots, {pilot for pilot, _ in ours}, busy, is_whole)
        self._report(seen, wanted)
        for action in self.fleet.step(seen, time.time()):
            self._carry_out(action, seen, wanted)
        return any(jobs)

    def say_once(self, topic: str, text: str) -> None:
        if text and self._said.get(topic) != text:
            self._say(text)
        self._said[topic] = text

    def _pilot_tokens(self) -> dict[str, PilotTokens]:
        tokens, self._tokens = self._pool.tokens(), {}
        nodes = {token.parent: token for token in tokens if token.parent}
        for token in tokens:
            if token.note.startswith(self._prefix) and not token.parent and token.state != "revoked":
                self._tokens.setdefault(token.note, []).append(token)
        return {
            pilot: PilotTokens(
                own[-1].created, next((nodes[each.id].node for each in own if each.id in nodes), "")
            )
            for pilot, own in self._tokens.items()
        }

    def _demand(self, slots: list[ClassAd]) -> tuple[Demand, bool]:
        free = [slot for slot in slots if _FREE.evaluate(slot) is True]
        names = job_attributes([*free, self._model.fresh(time.time())])
        request = QueryJobs(Selection(constraint=_IDLE_JOBS), names, is_summary=True)
        ads: list[ClassAd] = []
        is_whole = True
        for schedd in self._pool.ads(AdType.SCHEDULER, attributes=["Name"]):
            name = str(schedd["Name"])
            try:
                ads += run_blocking(collect(self._pool._node.with_schedd(name), Service.SCHEDD, request))
                self.say_once(f"schedd {name}", "")
            except PoolError as error:
                self.say_once(f"schedd {name}", f"The jobs of {name} are not counted: {error}")
                is_whole = False
        return demand(grouped(ads), free, self._model, max(1, self._order.most), time.time()), is_whole

    def _report(self, seen: Observation, wanted: Demand) -> None:
        waiting = sum(job.phase is Phase.WAITING for job in seen.jobs.values())
        running = sum(job.phase is Phase.RUNNING for job in seen.jobs.values())
        limit = f", which is the limit of -max {self._order.most}" * (
            0 < self._order.most <= running + waiting
        )
        self.say_once("pilots", f"Pilots: {running} running and {waiting} waiting{limit}.")
        self.say_once(
            "unfit", wanted.why_unfit and f"No pilot is submitted for jobs like {wanted.why_unfit}."
        )

    def _carry_out(self, action: Action, seen: Observation, wanted: Demand) -> None:
        match action:
            case Submit(count):
                self._say(
                    f"Submitting {count} pilot(s), for {wanted.jobs} job(s) that no free slot will take."
                )
                all(self._submit() for _ in range(count))
            case Cancel(pilot, why, only_if_waiting):
                self._cluster.cancel(seen.jobs[pilot], only_if_waiting=only_if_waiting)
                if why:
                    self._say(f"Cancelled {pilot}. {why}")
            case Renew(pilot):
                self._cluster.replace_token(pilot, self._new_token(pilot))
                # Not the last one, which it may have just read.
                self._revoke([token for token in self._tokens[pilot][:-1] if not token.uses])
            case NoteJoined(pilot):
                self._say(
                    f"{pilot}, job {seen.jobs[pilot].id} there, has joined as {seen.tokens[pilot].node}."
                )
                self._revoke([token for token in self._tokens[pilot] if not token.uses])
                self._cluster.remove_token(pilot)
            case Clear(pilot):
                log = self._cluster.collect(pilot)
                self._revoke(self._tokens[pilot])  # With its node, whose jobs then run elsewhere at once.
                self._own.discard(pilot)
                if news := self.fleet.ended(pilot, log, time.time()):
                    self._say(news)
            case Say(text):
                self._say(text)

    def _submit(self) -> bool:
        pilot = self._prefix + secrets.token_hex(4)
        token, self._has_pilots = self._new_token(pilot), True
        self._own.add(pilot)
        try:
            self._cluster.submit(pilot, token, self._order)
        except BatchSystemError as error:  # It may be queued all the same, which the next round shows.
            self._say(self.fleet.refused(pilot, str(error), time.time()))
            return False
        return True

    def _new_token(self, pilot: str) -> str:
        request = CreateToken(
            [Role.EXECUTE], TOKEN_LIFE_S, 1, addresses=list(self._order.addresses), note=pilot
        )
        request.node_lifetime_s = self._order.wall_s + _IDENTITY_MARGIN_S
        return run_blocking(ask_token(self._pool._node, request)).token

    def _revoke(self, tokens: list[Token]) -> None:
        for token in tokens:
            self._pool.revoke_token(token.id)
