"""Submit jobs to a pool, and look after them, from Python. Only the names in `__all__` are public."""

import sys
from typing import TYPE_CHECKING

if sys.platform not in ("linux", "win32"):
    from ..config.systems import refuse_this_system

    refuse_this_system()

__all__ = [
    "ActionResult",
    "AdType",
    "AsyncPool",
    "Backup",
    "CentralNode",
    "CentralRevision",
    "ConfigError",
    "ConnectionLostError",
    "Description",
    "DisabledUser",
    "DryRun",
    "EventType",
    "Executed",
    "Explanation",
    "Fetched",
    "Finding",
    "JobCounts",
    "JobEvent",
    "JobId",
    "JobStatus",
    "JobsFailedError",
    "JobsHeldError",
    "NewToken",
    "NoPoolError",
    "NodeResult",
    "Pool",
    "PoolError",
    "PoolExecutor",
    "RefusedError",
    "Report",
    "Rerun",
    "ResourceUse",
    "RestoredRecord",
    "StoryEntry",
    "SubmitError",
    "Submitted",
    "Token",
    "Trouble",
    "Usage",
    "UsageReport",
    "UserChange",
]

if TYPE_CHECKING:
    from ..classad.vocabulary import AdType, JobId, JobStatus
    from ..config.errors import ConfigError, SubmitError
    from ..protocol.formats.event_log import EventType, JobEvent
    from ._admin.users import DisabledUser, UserChange
    from ._admin_results import (
        Backup,
        CentralNode,
        CentralRevision,
        Finding,
        NewToken,
        NodeResult,
        RestoredRecord,
        Token,
        Usage,
        UsageReport,
    )
    from ._async_pool import AsyncPool
    from ._description import Description
    from ._errors import (
        ConnectionLostError,
        JobsFailedError,
        JobsHeldError,
        NoPoolError,
        PoolError,
        RefusedError,
    )
    from ._executor.executor import PoolExecutor
    from ._pool import Pool
    from ._report_results import Report, Rerun, ResourceUse, Trouble
    from ._results import (
        ActionResult,
        DryRun,
        Executed,
        Explanation,
        Fetched,
        JobCounts,
        StoryEntry,
        Submitted,
    )
else:
    # Loaded on demand, so that a command pays only for what it uses, and never for asyncio.
    _SOURCES = {
        "..classad.vocabulary": ("AdType", "JobId", "JobStatus"),
        "..config.errors": ("ConfigError", "SubmitError"),
        "..protocol.formats.event_log": ("EventType", "JobEvent"),
        "._results": (
            *("ActionResult", "DryRun", "Executed", "Explanation"),
            *("Fetched", "JobCounts", "StoryEntry", "Submitted"),
        ),
        "._report_results": ("Report", "Rerun", "ResourceUse", "Trouble"),
        "._async_pool": ("AsyncPool",),
        "._description": ("Description",),
        "._errors": (
            *("ConnectionLostError", "JobsFailedError", "JobsHeldError"),
            *("NoPoolError", "PoolError", "RefusedError"),
        ),
        "._executor.executor": ("PoolExecutor",),
        "._pool": ("Pool",),
        "._admin.users": ("DisabledUser", "UserChange"),
    }

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from importlib import import_module

        source = next((source for source, names in _SOURCES.items() if name in names), "._admin_results")
        return getattr(import_module(source, __name__), name)

    def __dir__():
        return __all__
