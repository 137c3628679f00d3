"""Runs the collector, as launched by the master, or checks that it can read its stores."""

from ..core.runtime.context import Context
from ..host.entry import run_launched
from .central.handlers import check_settings
from .daemon import Collector
from .membership.token_store import check_registry
from .outages import check_outages


def _check(context: Context) -> None:
    check_registry(context.home)
    check_settings(context.home)
    check_outages(context.home)


run_launched(Collector, _check)
