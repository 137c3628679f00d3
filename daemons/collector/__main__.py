from ..core.context import Context
from ..host.entry import run_launched
from .daemon import Collector
from .groups import check_settings
from .outages import check_outages
from .token_store import check_registry


def _check(context: Context) -> None:
    check_registry(context.home)
    check_settings(context.home)
    check_outages(context.home)


run_launched(Collector, _check)
