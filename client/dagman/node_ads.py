"""From a node to the ads of its jobs."""

import logging
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field

from ...classad import ClassAd, dags
from ...config import Config
from ...config.dag import DagNode
from ...config.dag.parser import MAX_NESTING
from ...config.errors import SubmitError
from ...config.references import literal
from ...config.statements import MacroAssignment
from ...config.submit import Submission, SubmitDescription
from .._dag.launching import checked_dag, description_of, manager_text
from .._dag.options import DagOptions
from .._jobs.submit import adopt_dagman_job

_PLACE = "the DAG"
_LONGEST_PARENT_NAMES = 2000
_INHERITED = {
    "batch_name": "JobBatchName",
    "accounting_group": "AcctGroup",
    "accounting_group_user": "AcctGroupUser",
}


@dataclass
class NodeAds:
    dag_job: ClassAd
    options: DagOptions
    config: Config
    environ: Mapping[str, str]
    append_vars: bool
    log: logging.Logger
    _warned: set[str] = field(default_factory=set)

    def expand(
        self, node: DagNode, retry: int, macros: Mapping[str, object], cluster: int, owner: str
    ) -> Submission:
        """Raises SourceError."""
        parents, cwd = ",".join(each.name for each in node.real_parents()), self.dag_job["Iwd"]
        given = {**macros, "JOB": node.name, "RETRY": retry, "DAG_PARENT_NAMES": parents}
        given |= {
            dags.PARENT_JOB: self.dag_job["ClusterId"],
            "log": f"{self.dag_job[dags.DAG_FILE]}.nodes.log",
        }
        inherited = {command: self.dag_job.get(name, "") for command, name in _INHERITED.items()}
        given |= {command: value for command, value in inherited.items() if str(value).strip()}
        given |= {"priority": priority} if (priority := self.options.priority + node.priority) else {}
        before = [MacroAssignment(_PLACE, name, literal(str(value))) for name, value in given.items()]
        after: list[MacroAssignment] = []
        for place, name, text, is_appended in node.variables.values():
            is_last = self.append_vars if is_appended is None else is_appended
            (after if is_last else before).append(MacroAssignment(place, name, text))
        if self.options.suppresses_mail:
            after.append(MacroAssignment(_PLACE, "notification", "never"))
        description = self._subdag(node, retry, priority) if node.is_subdag else description_of(node, cwd)
        submission = description.with_lines(before, after).expand(
            self.config, cluster=cluster, owner=owner, environ=self.environ, now=time.time()
        )
        adopt_dagman_job(submission, self.config, cluster, owner)
        submission.cluster_ad.update(
            {dags.PARENT_JOB: self.dag_job["ClusterId"], dags.NODE_NAME: node.name, dags.NODE_RETRY: retry},
            DAGParentNodeNames=parents if len(parents) <= _LONGEST_PARENT_NAMES else "",
        )
        for warning in submission.warnings:
            if not warning.startswith(_PLACE) and warning not in self._warned:
                self._warned.add(warning)
                self.log.warning("%s", warning)
        return submission

    def _subdag(self, node: DagNode, retry: int, priority: int) -> SubmitDescription:
        outer, folder = self.options, os.path.normpath(os.path.join(self.dag_job["Iwd"], node.folder))
        if outer.depth >= MAX_NESTING:
            raise SubmitError(
                node.place, f"sub-DAGs are nested over {MAX_NESTING} deep. Does one run itself?"
            )
        options = DagOptions(
            node.source,
            outer.force and not retry,
            late_files=outer.late_files,
            priority=priority,
            depth=outer.depth + 1,
            debug_level=outer.debug_level,
            suppresses_mail=outer.suppresses_mail,
        )
        dag = checked_dag(options, folder, self.config)
        text = manager_text(options, dag, folder, self.config.home, {}, None)
        return SubmitDescription.from_text(text, name=node.source, cwd=folder)
