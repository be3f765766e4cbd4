"""The runtime's error, which carries the status that HSA's C interface would return."""

import errno
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rukh.errors import RukhError
from rukh.hsa.status_codes import Status as Status
from rukh.limits import LimitReached


class HsaError(RukhError):
    def __init__(self, message: str, status: Status = Status.ERROR) -> None:
        super().__init__(message)
        self.status = status


def require(condition: object, message: str, status: Status = Status.INVALID_ARGUMENT) -> None:
    if not condition:
        raise HsaError(message, status)


@contextmanager
def driver_call(
    purpose: str, status: Status = Status.ERROR, no_memory: str = "out of memory"
) -> Iterator[None]:
    """Turns the driver's refusal into an error that says what it was asked for."""
    try:
        yield
    except OSError as error:
        cause = error.strerror
        if error.errno == errno.ENOMEM and not isinstance(error, LimitReached):
            cause = no_memory
        raise HsaError(f"cannot {purpose}: {cause}", status) from error


def guarded(callback: Callable[..., object], *arguments: object) -> object:
    """Calls a user's function. An error is only printed, since others depend on this thread."""
    try:
        return callback(*arguments)
    except Exception:
        traceback.print_exc()
        return None
