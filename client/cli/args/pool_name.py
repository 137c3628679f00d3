"""`-pool`, which can only confirm the pool that this node belongs to."""

from ..._jobs.pool_names import own_manager, pool_address
from ..._pool import Pool
from ..._rpc.transport import run_blocking
from .flags import UsageError


def require_own_pool(name: str) -> None:
    if (given := pool_address(name)) is None:
        raise UsageError(f"-pool takes a manager's HOST or HOST:PORT, not {name[:80]!r}.")
    if not (manager := run_blocking(own_manager(Pool()._node))).is_at(given):
        raise UsageError(
            f"-pool {name} is not this node's pool, whose manager is {manager}. A node belongs to one pool: "
            "leave out -pool, or set PYCONDOR_HOME to a folder in which you have joined the other."
        )
