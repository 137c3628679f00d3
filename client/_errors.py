"""The errors that the API raises."""


class PoolError(Exception):
    """The pool could not do what was asked. The message gives the cause and the remedy."""


class NoPoolError(PoolError):
    """No master is running on the home."""


class RefusedError(PoolError):
    """A daemon understood the request and said no."""


class ConnectionLostError(PoolError):
    """A daemon went away or fell silent, so the request may or may not have taken effect.

    After a submit, `cluster` is the cluster to look for.
    """

    cluster: int | None = None


class JobsHeldError(PoolError):
    """Every job that `wait` was still waiting for is on hold."""


class JobsFailedError(PoolError):
    """Some of the jobs that `wait` was to check did not succeed. `report` says why."""
