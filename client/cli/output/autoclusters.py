"""`q -autocluster`: an ad for each group of jobs that ask the same of a machine."""

from ....classad import ClassAd
from ....classad.matching import closure
from ....classad.printing import format_long, format_value
from ..._display.job_columns import job_id
from ..._display.table import Column, Table, as_text, number_column
from .listing import Form
from .queue_tables import universe_name

_SIGNIFICANT = [
    *("Owner", "JobUniverse", "Requirements", "Rank"),
    *("RequestCpus", "RequestMemory", "RequestDisk", "RequestGPUs", "RequireGPUs"),
]
_COLUMNS = [
    number_column("ID", "AutoClusterId", 5),
    number_column("COUNT", "JobCount"),
    Column("UNIVERSE", universe_name),
    number_column("CPUS", "RequestCpus"),
    number_column("MEMORY", "RequestMemory"),
    number_column("DISK", "RequestDisk", 8),
    Column("REQUIREMENTS", lambda ad: format_value(ad.get("Requirements", True), old_syntax=True)),
]


class Autoclusters(Form):
    """Takes jobs, and prints their groups as a table or in `form`."""

    def __init__(self, form: Form | None, limit: int | None, max_width: int | None) -> None:
        self.projection, self.has_title = [*_SIGNIFICANT, "ClusterId", "ProcId"], form is None
        self._form, self._limit, self._max_width = form, limit, max_width
        self._groups: dict[str, tuple[ClassAd, list[str]]] = {}

    def add(self, ads: list[ClassAd]) -> str:
        for job in ads:
            names = closure(job, _SIGNIFICANT)
            shared = ClassAd({name: job[name] for name in job if name.lower() in names})
            self._groups.setdefault(format_long(shared), (shared, []))[1].append(str(job_id(job)))
        return ""

    def end(self) -> str:
        groups = [
            ClassAd({"AutoClusterId": number, "JobCount": len(ids), "JobIds": " ".join(ids)}, parent=shared)
            for number, (shared, ids) in enumerate(self._groups.values(), 1)
        ][: self._limit]
        if self._form:
            return self._form.add(groups) + self._form.end()
        return as_text(Table(_COLUMNS, styled=False, max_width=self._max_width).lines(groups))
