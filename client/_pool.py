"""`Pool`: the blocking Python API. Its methods are written in `_methods.py`."""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar

from ._methods import BasePool, PoolMethods
from ._rpc.connect import LocalNode
from ._rpc.transport import BlockingTransport, iterate_blocking, run_blocking

P = ParamSpec("P")
T = TypeVar("T")

if TYPE_CHECKING:
    AsyncMethod = Callable[Concatenate[PoolMethods, P], Coroutine[Any, Any, T]]
    Method = Callable[Concatenate["Pool", P], T]


def _blocking(method: AsyncMethod[P, T]) -> Method[P, T]:
    @wraps(method)
    def run(self: Pool, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(PoolMethods(self._node), *args, **kwargs))

    return run


def _iterating(
    method: Callable[Concatenate[PoolMethods, P], AsyncGenerator[T, None]],
) -> Method[P, Iterator[T]]:
    @wraps(method)
    def run(self: Pool, /, *args: P.args, **kwargs: P.kwargs) -> Iterator[T]:
        return iterate_blocking(method(PoolMethods(self._node), *args, **kwargs))

    return run


def _in_event_loop(method: AsyncMethod[P, T]) -> Method[P, T]:
    @wraps(method)
    def run(self: Pool, /, *args: P.args, **kwargs: P.kwargs) -> T:
        from ._interactive.exec import run_in_event_loop

        return run_in_event_loop(self._node, lambda node: method(PoolMethods(node), *args, **kwargs))

    return run


class Pool(BasePool):
    """The pool that runs in `home`: by default PYCONDOR_HOME, or else the platform's usual place.

    `schedd` names the submit node whose queue to use, if not the usual one.
    Each call makes its own connection, so a Pool needs no closing and can be shared among threads.

    `jobs` is a Submitted, a JobId, a cluster's number, a word as the commands take it ("12", "12.3",
    "user1", the name of one of your batches), or a list of those; an empty list selects nothing.
    `constraint` is a ClassAd expression that narrows the selection. `attributes` asks for only those
    attributes, and what they refer to.
    """

    def __init__(self, home: str | os.PathLike[str] | None = None, *, schedd: str | None = None) -> None:
        super().__init__(LocalNode(home, BlockingTransport(), schedd))

    @classmethod
    @contextmanager
    def temporary(
        cls, *, config: Mapping[str, object] | None = None, keep_history: bool = False
    ) -> Iterator[Self]:
        """A personal pool for one `with` block. Its queue, history and unfinished jobs end with the block.

        The user's own configuration applies, and then the knobs in `config`. Cluster numbers go on from
        those of the usual home. With `keep_history`, its jobs are added to that home's history.
        """
        from ._temporary_pool import TemporaryPool

        pool = cls()
        temporary = TemporaryPool(pool._node, config, keep_history)
        try:
            run_blocking(temporary.start())
            pool._node = temporary.node
            yield pool
        finally:
            temporary.stop()

    is_running = _blocking(PoolMethods.is_running)
    submit = _blocking(PoolMethods.submit)
    run = _blocking(PoolMethods.run)
    dry_run = _blocking(PoolMethods.dry_run)
    jobs = _blocking(PoolMethods.jobs)
    history = _blocking(PoolMethods.history)
    ads = _blocking(PoolMethods.ads)
    remove = _blocking(PoolMethods.remove)
    hold = _blocking(PoolMethods.hold)
    release = _blocking(PoolMethods.release)
    vacate_jobs = _blocking(PoolMethods.vacate_jobs)
    suspend = _blocking(PoolMethods.suspend)
    resume = _blocking(PoolMethods.resume)
    edit = _blocking(PoolMethods.edit)
    transfer_data = _blocking(PoolMethods.transfer_data)
    tail = _iterating(PoolMethods.tail)
    exec = _in_event_loop(PoolMethods.exec)
    interact = _in_event_loop(PoolMethods.interact)
    wait = _blocking(PoolMethods.wait)
    events = _iterating(PoolMethods.events)
    report = _blocking(PoolMethods.report)
    rerun = _blocking(PoolMethods.rerun)
    why = _blocking(PoolMethods.why)
    story = _blocking(PoolMethods.story)
    usage = _blocking(PoolMethods.usage)
    store_credential = _blocking(PoolMethods.store_credential)
    delete_credential = _blocking(PoolMethods.delete_credential)
    credentials = _blocking(PoolMethods.credentials)
    priorities = _blocking(PoolMethods.priorities)
    set_priority = _blocking(PoolMethods.set_priority)
    control = _blocking(PoolMethods.control)
    logs = _iterating(PoolMethods.logs)
    vacate = _blocking(PoolMethods.vacate)
    drain = _blocking(PoolMethods.drain)
    cancel_drain = _blocking(PoolMethods.cancel_drain)
    wake = _blocking(PoolMethods.wake)
    doctor = _blocking(PoolMethods.doctor)
    self_test = _blocking(PoolMethods.self_test)
    backup = _blocking(PoolMethods.backup)
    restore = _blocking(PoolMethods.restore)
    create_token = _blocking(PoolMethods.create_token)
    tokens = _blocking(PoolMethods.tokens)
    revoke_token = _blocking(PoolMethods.revoke_token)
    renew_token = _blocking(PoolMethods.renew_token)
    readmit = _blocking(PoolMethods.readmit)
    confirm_restore = _blocking(PoolMethods.confirm_restore)
    disable_user = _blocking(PoolMethods.disable_user)
    enable_user = _blocking(PoolMethods.enable_user)
    disabled_users = _blocking(PoolMethods.disabled_users)
    set_central = _blocking(PoolMethods.set_central)
    undo_central = _blocking(PoolMethods.undo_central)
    central_revisions = _blocking(PoolMethods.central_revisions)
    central_nodes = _blocking(PoolMethods.central_nodes)
    move_to_group = _blocking(PoolMethods.move_to_group)
    accept_central = _blocking(PoolMethods.accept_central)
    rotate_key = _blocking(PoolMethods.rotate_key)
    retire_keys = _blocking(PoolMethods.retire_keys)
