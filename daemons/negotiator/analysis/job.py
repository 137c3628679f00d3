"""`pycondor why JOB`: each clause against each machine."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from ....classad import ClassAd, Expr
from ....classad.matching import bare_name, comparison, is_true
from ....classad.printing import format_value
from ....protocol.commands.inquiries import Analysis
from ....protocol.errors import Cause, Refused
from ...core.jobs.attributes import text
from ...core.jobs.resources import gpus_of, offered, requested, share_for, unit_of
from ...core.pool.queries import in_turns
from ...core.runtime.context import monotonic
from ..request import Request
from .clauses import clauses_of, meant_by, needed_python, refusal, shown, unknown_names
from .suggestions import suggest_changes, what_is_lacking

_TIMEOUT_S = 20.0
_MOST_SHOWN, _MOST_TRIED, _SAMPLED_SLOTS = 5, 30, 50
_UNITS = {"cpus": " cores", "memory": " MiB", "disk": " KiB"}


@dataclass
class _Condition:
    label: str
    clause: Expr | None = None
    failing: set[int] = field(default_factory=set)  # The slots' places in the list.


class JobAnalyser:
    """Tries one job, or one group of its nodes, on the slots as they would be when empty."""

    def __init__(self, request: Request, slots: list[ClassAd], now: float) -> None:
        self.suited: list[ClassAd] = []
        self._request, self._job, self._slots, self._now = request, request.demand.ad, slots, now
        self._conditions = [_Condition(shown(clause), clause) for clause in clauses_of(self._job)]
        self._too_small: dict[str, _Condition] = {}
        self._refusals: dict[int, str] = {}
        self._machines = [text(slot, "Machine") for slot in slots]
        self._slots_on = Counter(self._machines)

    async def run(self) -> Analysis:
        deadline = monotonic() + _TIMEOUT_S
        async for index, slot in in_turns(enumerate(self._slots)):
            self._examine(index, slot)
            if monotonic() > deadline:
                raise Refused(Cause.INVALID, "the job's expressions are too slow to try on every machine")
        conditions = list(self._conditions)
        for name, condition in self._too_small.items():
            if not any(f"Request{name}" in each.label for each in self._conditions):  # Or it is stated.
                conditions.append(condition)
        lines = [f"Of {len(self._slots_on)} machine(s), its requirements reject:"]
        for condition in conditions:
            lines.append(f"{self._rejected(condition.failing):7}  {condition.label}")
            lines += [f"{'':11}{hint}" for hint in self._hints(condition)]
        lines += self._conflict(conditions) + self._refusal_lines()
        return Analysis(lines) if self.suited else self._with_suggestion(lines, conditions)

    def _examine(self, index: int, slot: ClassAd) -> None:
        job, clocks = self._job, self._request.clocks(slot, self._now)
        if not (is_suited := clocks.job_accepts(job, slot)):
            seen = clocks.slot_for_job(slot)
            for condition in self._conditions:
                if condition.clause and not is_true(condition.clause.evaluate(job, seen, now=clocks.job)):
                    condition.failing.add(index)
        asked, has = requested(job, slot), offered(slot)
        if not asked.fits_in(has):
            for name, amount in asked.amounts().items():
                if amount > has.amounts()[name]:
                    label = f"request_{name.lower()} = {amount}"
                    self._too_small.setdefault(name, _Condition(label)).failing.add(index)
        if not clocks.slot_accepts(job, slot):
            self._refusals[index] = refusal(job, slot, clocks)[0]
        elif is_suited and share_for(job, slot):
            self.suited.append(slot)

    def _rejected(self, failing: set[int]) -> int:
        """Counts the machines with no slot that passes."""
        counts = Counter(self._machines[index] for index in failing)
        return sum(count == self._slots_on[machine] for machine, count in counts.items())

    def _hints(self, condition: _Condition) -> list[str]:
        job, slots, clause = self._job, self._slots, condition.clause
        if len(condition.failing) < len(slots):
            return []
        if not clause:
            name = next(name for name, each in self._too_small.items() if each is condition)
            most = max(offered(slot).amounts().get(name, 0) for slot in slots)
            return [f"the largest machine has {most} {unit_of(name)}"]
        if "RequireGPUs" in condition.label:
            kinds = dict.fromkeys(_described(gpu) for slot in slots for gpu in gpus_of(slot))
            present = [f"the pool has {each}" for each in list(kinds)[:_MOST_SHOWN]]
            return [f"RequireGPUs is {shown(job.get('RequireGPUs'))}", *present]
        if python := needed_python(clause, job):
            return [f"its python_environment needs {python}"]
        if unknown := unknown_names(clause, job, slots):
            meant = {name: meant_by(name, job, slots[:_SAMPLED_SLOTS]) for name in unknown[:_MOST_SHOWN]}
            return [
                f"no machine has {name}" + (f"; did you mean {match}?" if match else "")
                for name, match in meant.items()
            ]
        left, operator, right = comparison(clause) or (clause, "", clause)
        names = dict.fromkeys(filter(None, map(bare_name, (left, right))))
        return [
            f"{name} is {shown(format_value(job.evaluate(name)))}"
            if name in job
            else self._values(name, operator)
            for name in names
        ]

    def _values(self, name: str, operator: str) -> str:
        values = [slot.evaluate(name) for slot in self._slots if name in slot]
        numbers = [each for each in values if isinstance(each, int | float) and not isinstance(each, bool)]
        if numbers and operator[:1] in ("<", ">"):
            word, value = ("largest", max(numbers)) if operator[0] == ">" else ("smallest", min(numbers))
            return f"the {word} machine has {format_value(value)}{_UNITS.get(name.lower(), f' for {name}')}"
        usual = Counter(shown(format_value(value)) for value in values).most_common(_MOST_SHOWN)
        return f"machines have {name} = {', '.join(value for value, _ in usual)}"

    def _conflict(self, conditions: list[_Condition]) -> list[str]:
        def reject_all(chosen: list[_Condition]) -> bool:
            return len(set[int]().union(*(condition.failing for condition in chosen))) == len(self._slots)

        chosen = [condition for condition in conditions if 0 < len(condition.failing) < len(self._slots)]
        if not reject_all(chosen):
            return []
        for condition in list(chosen):
            if reject_all(fewer := [each for each in chosen if each is not condition]):
                chosen = fewer
        heading = "Each of these suits some machine, but none meets them together:"
        return [heading, *(f"{'':9}{each.label}" for each in chosen)]

    def _refusal_lines(self) -> list[str]:
        alike: dict[str, dict[str, None]] = {}
        for index, why in self._refusals.items():
            alike.setdefault(why, {})[self._machines[index]] = None
        ranked = sorted(alike.items(), key=lambda pair: -len(pair[1]))
        lines = [f"{len(machines):7}  {next(iter(machines))} {why}" for why, machines in ranked[:_MOST_SHOWN]]
        if others := sum(len(machines) for _, machines in ranked[_MOST_SHOWN:]):
            lines.append(f"{others:7}  for other reasons")
        return ["These refuse it, each with an example:", *lines] if lines else []

    def _with_suggestion(self, lines: list[str], conditions: list[_Condition]) -> Analysis:
        """Adds the smallest change that would let it run. Of slots that fail alike, the nearest is tried."""
        alike: dict[tuple[tuple[int, ...], str], list[ClassAd]] = {}
        conditions = [condition for condition in conditions if condition.failing]
        for index, slot in enumerate(self._slots):
            failed = tuple(place for place, condition in enumerate(conditions) if index in condition.failing)
            alike.setdefault((failed, self._refusals.get(index, "")), []).append(slot)
        suggestions = []
        for failed, why in sorted(alike, key=lambda key: len(key[0]) + bool(key[1]))[:_MOST_TRIED]:
            measures = [self._nearness(conditions[place]) for place in failed]
            slot = max(alike[failed, why], key=lambda slot: [measure(slot) for measure in measures])
            if suggestion := suggest_changes(self._job, slot, self._request.clocks(slot, self._now)):
                suggestions.append((suggestion, slot))
        if not suggestions:
            everywhere = (each for each in conditions if len(each.failing) == len(self._slots))
            unmet = [each.clause for each in everywhere if each.clause]
            return Analysis(lines + what_is_lacking(self._job, unmet))
        suggestion, slot = min(suggestions, key=lambda pair: pair[0].cost)
        advice = f"To run it on {slot.get('Machine')}, {'; '.join(suggestion.steps)}."
        return Analysis([*lines, advice], suggestion.changes)

    def _nearness(self, condition: _Condition) -> Callable[[ClassAd], float]:
        if not condition.clause:
            name = next(name for name, each in self._too_small.items() if each is condition)
            return partial(_amount, name, 1)
        if "RequireGPUs" in condition.label:
            return lambda slot: max((_amount("GlobalMemoryMb", 1, gpu) for gpu in gpus_of(slot)), default=0)
        left, operator, _ = comparison(condition.clause) or (condition.clause, "", None)
        return partial(_amount, bare_name(left) or "Memory", -1 if operator.startswith("<") else 1)


def _amount(name: str, sign: int, ad: ClassAd) -> float:
    value = ad.get(name)
    return sign * value if isinstance(value, int | float) else -float("inf")


def _described(gpu: ClassAd) -> str:
    names = ("DeviceName", "Capability", "GlobalMemoryMb", "MaxSupportedVersion")
    properties = [f"{name} = {format_value(gpu[name])}" for name in names if name in gpu]
    return shown(", ".join(properties) or "a GPU with no properties")
