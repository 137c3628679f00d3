"""The older binding's exceptions. Each is also the built-in ones that still older scripts catch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar, cast

from ...config.errors import SourceError
from ..htcondor2._errors import HTCondorException, as_htcondor_errors

_Method = TypeVar("_Method", bound=Callable[..., Any])


class HTCondorIOError(HTCondorException, OSError, RuntimeError, ValueError):
    """A daemon or a file could not be reached, or the daemon refused."""


class HTCondorLocateError(HTCondorException, OSError, RuntimeError, ValueError):
    """The daemon was not found."""


class HTCondorValueError(HTCondorException, ValueError, RuntimeError):
    """An argument, a description or the configuration is faulty."""


class HTCondorTypeError(HTCondorException, TypeError, RuntimeError, ValueError):
    """An argument has the wrong type."""


class HTCondorInternalError(HTCondorException, RuntimeError, TypeError, ValueError):
    """Never raised here."""


class HTCondorReplyError(HTCondorException, RuntimeError, ValueError):
    """Never raised here."""


class HTCondorEnumError(HTCondorException, ValueError, NotImplementedError):
    """Never raised here."""


@contextmanager
def as_older_errors(failure: type[HTCondorException] = HTCondorIOError) -> Iterator[None]:
    """`failure` is raised for whatever is not the fault of an argument."""
    try:
        with as_htcondor_errors():
            yield
    except HTCondorException as error:
        if type(error) is not HTCondorException:
            raise
        kind = HTCondorValueError if isinstance(error.__cause__, SourceError) else failure
        raise kind(str(error)) from error.__cause__
    except (TypeError, ValueError) as error:
        kind = HTCondorTypeError if isinstance(error, TypeError) else HTCondorValueError
        raise kind(str(error)) from error


def with_older_errors(method: _Method, failure: type[HTCondorException] = HTCondorIOError) -> _Method:
    """The same method, under `as_older_errors`."""

    @wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        with as_older_errors(failure):
            return method(*args, **kwargs)

    return cast(_Method, call)
