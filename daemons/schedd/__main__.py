from ...config import knobs
from ...protocol.queue_file import QUEUE_FILE
from ..core.context import Context
from ..host.entry import run_launched
from .daemon import Schedd
from .mail.settings import read_settings
from .policy import system_rules
from .requirements import read_rules
from .store import check_queue


def _check(context: Context) -> None:
    system_rules(context.config)
    read_rules(context)
    read_settings(context)
    check_queue(context.config[knobs.SPOOL] / QUEUE_FILE)


run_launched(Schedd, _check)
