"""The optional features of an attempt. The main path, in attempt.py and launch.py, names none of them.

To add one, subclass `Hook` (job.py), and give it a line here. If it receives a command of its own, as from
`pycondor exec`, it also needs a handler in daemon.py.
"""

from ...classad.vocabulary import PYTHON_ENVIRONMENT
from ...protocol.commands.interactive import is_interactive
from ...protocol.commands.workers import is_worker
from ...protocol.transfer.checkpoints import CheckpointPlan
from .access.interactive import InteractiveShell
from .access.worker import Worker
from .cgroup_barrier import CgroupBarrier
from .checkpoint.application import ApplicationCheckpoints
from .checkpoint.criu import CriuCheckpoints
from .container import Container, image_of
from .deferral import Deferral
from .job import Hook, JobContext
from .parallel.io_proxy import IoProxy, wants_chirp
from .parallel.node import ParallelNode
from .python_environment import PythonEnvironment
from .url_outputs import UrlOutputs


def hooks_for(job: JobContext) -> list[Hook]:
    """Makes the hooks that a job needs. At every point they are called in this order."""
    plan = CheckpointPlan.of(job.ad)
    needs: dict[type[Hook], object] = {
        PythonEnvironment: isinstance(job.ad.get(PYTHON_ENVIRONMENT), str),
        InteractiveShell: is_interactive(job.ad),
        Worker: is_worker(job.ad),
        Container: image_of(job.ad),  # Before the checkpoints: a container that failed has saved nothing.
        CgroupBarrier: job.uses_cgroup,  # Before them too: their intervals begin when the job runs.
        ApplicationCheckpoints: plan and not plan.by_image,
        CriuCheckpoints: plan and plan.by_image,
        Deferral: "DeferralTime" in job.ad,  # After those: a job that they refuse is held at once.
        IoProxy: job.assignment.node is None and wants_chirp(job.ad),
        UrlOutputs: job.files.uploads,
        ParallelNode: job.assignment.node is not None,  # Last: it tells the schedd that it is ready.
    }
    return [hook(job) for hook, is_needed in needs.items() if is_needed]
