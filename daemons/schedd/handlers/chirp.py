"""What a running job asks by chirp: to read or set its own attributes, or to write in its log.

The question comes from its machine, which must not get to change what the job runs, reads or writes. So only
a name that means nothing to pycondor, and on which none of those depends, can be set, and only to a constant.
"""

import re
from collections.abc import Callable
from hmac import compare_digest

from ....classad import ClassAd, Expr
from ....classad.job_attributes import POLICIES, SET_LATER
from ....classad.matching import closure
from ....classad.printing import format_value
from ....classad.vocabulary import JobId
from ....config.submit.commands import BY_ATTRIBUTE
from ....protocol.commands.parallel import Answer, PassQuestion, Question, Section, Verb
from ....protocol.errors import Cause, Refused
from ....protocol.formats import event_log
from ....protocol.rpc.connection import Incoming
from ..claims.table import ClaimTable
from ..queue.model import Job, ParallelAttempt
from ..services import Services

_MOST_ATTRIBUTES, _MOST_VALUE_BYTES = 200, 4096  # Of a job's own, those that pycondor writes included.
_OWN_NAMES = frozenset({*map(str.lower, SET_LATER), *BY_ATTRIBUTE})
_OWN_BEGINNINGS = re.compile(
    r"(?i)pycondor|dag|submit_|request(?!id)|python|poolexecutor|spool|transfer|cron|want|container|docker"
    r"|interactive|parallel|rerun|after(any)?jobs|firstafter|checkpoint(sig|int)|concurrency|accounting|acct"
    r"|retryrequest|gpus|mpi|(min|max)hosts|(my|target)type|filesystem|executable|renamed|shares|isunmat"
    r"|estimatedd|expectedjob|further|hasoutputs|jobsshare|waitreason|servertime|remote|lastrej|canrun|submitter"
    r"|(env|arguments|owner|clusterid|procid|jobstatus)$"
)
_POLICIES = frozenset(map(str.lower, POLICIES))


def is_settable(name: str) -> bool:
    is_name = re.fullmatch(r"[A-Za-z_]\w{0,99}", name, re.ASCII)
    return bool(is_name) and name.lower() not in _OWN_NAMES and not _OWN_BEGINNINGS.match(name)


def _names_relied_on(job: ClassAd) -> frozenset[str]:
    """Gives those that pycondor's attributes refer to, but for the policies. Some are a machine's."""
    roots = []
    for name, value in job.items():
        if name.lower() not in _POLICIES and not is_settable(name):
            roots += [name] if isinstance(value, Expr | list | ClassAd) else []
        if not isinstance(value, int | float) and "$$(" in (text := str(value)):
            roots += re.findall(r"\w+", text[text.index("$$(") :])
    return closure(job, roots)


class Chirp:
    def __init__(
        self, services: Services, claims: ClaimTable, edit: Callable[[Job, ClassAd], str | None]
    ) -> None:
        """`edit` is as by the job's owner, and gives any objection."""
        self._services, self._claims, self._edit = services, claims, edit

    async def answer(self, request: PassQuestion, call: Incoming) -> Answer:
        named = re.match(r"([0-9]{1,18})\.([0-9]{1,18})-", request.attempt)
        job = self._services.queue.find(JobId(int(named[1]), int(named[2]))) if named else None
        if not job or not job.attempt or isinstance(job.attempt, ParallelAttempt):
            return await self._claims.answer_node(request, call)
        if job.attempt.id != request.attempt or not compare_digest(job.attempt.key, request.key):
            raise Refused(Cause.UNKNOWN, "no such job is running")
        answer = self._carry_out(job, request.question)
        await self._services.journal.committed()
        return answer

    def _carry_out(self, job: Job, question: Question) -> Answer:
        name, text = question.key.removeprefix(Section.ATTRIBUTE), question.value.decode("utf-8", "replace")
        if len(question.value) > _MOST_VALUE_BYTES:
            raise Refused(Cause.INVALID, f"a value or a remark may have {_MOST_VALUE_BYTES} bytes")
        if question.verb is Verb.LOG:
            self._services.queue.log_event(job, event_log.remarked, self._services.context.world.now(), text)
        elif name == question.key or question.verb not in (Verb.GET, Verb.SET):
            raise Refused(
                Cause.INVALID, "only a parallel job can do that. Others have their attributes and ulog"
            )
        elif question.verb is Verb.GET:
            return Answer(format_value(job.ad[name]).encode("utf-8", "replace") if name in job.ad else None)
        elif objection := self._set(job, name, text):
            raise Refused(Cause.INVALID, objection)
        return Answer()

    def _set(self, job: Job, name: str, text: str) -> str | None:
        if not is_settable(name):
            return (
                f"{name!r:.120} is like pycondor's own names, which a job cannot set. Begin yours with Chirp"
            )
        if name.lower() in _names_relied_on(job.ad):
            return f"the job's requirements, program or files depend on {name}. Use another name"
        if name not in job.ad and len(job.ad) - len(job.cluster.ad) >= _MOST_ATTRIBUTES:
            return f"a job may have {_MOST_ATTRIBUTES} attributes of its own"
        try:
            value = Expr.parse(text).evaluate(ClassAd())
        except ValueError as error:
            return f"{text!r:.80} is no value ({error})"
        if not isinstance(value, int | float | str | list) and text.strip().lower() != "undefined":
            return f"{text!r:.80} is no constant. Text needs quotes, as in '\"a b\"'"
        if "$$(" in (shown := format_value(value)) or len(shown) > _MOST_VALUE_BYTES:
            return f"a value may have {_MOST_VALUE_BYTES} bytes, and no $$("
        return self._edit(job, ClassAd({name: value}))
