"""The host's limits: its memory, and the `ulimit` that an operation ran into."""

import errno
import os
import resource
from collections.abc import Iterator
from contextlib import contextmanager

from rukh.errors import RukhError

# How Python and the dynamic loader report a refused mapping, with no errno.
_REFUSED_MAPPING = "can't start new thread", "failed to map segment", "Cannot allocate memory"


def host_memory_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class LimitReached(OSError):
    """The driver is out of memory because of a limit on its process. `strerror` names the limit."""

    def __init__(self, cause: str) -> None:
        super().__init__(errno.ENOMEM, cause)


def limit_behind(error: BaseException) -> str | None:
    """The limit that explains the error of a call to the host, or an error that led to it."""
    code = error.errno if isinstance(error, OSError) else None
    if code == errno.EMFILE:
        return _describe(resource.RLIMIT_NOFILE, "`ulimit -n` allows only {:,} open files")
    if code == errno.EFBIG:
        return _describe(resource.RLIMIT_FSIZE, "`ulimit -f` allows a file only {:,} bytes")
    if isinstance(error, MemoryError) or any(words in str(error) for words in _REFUSED_MAPPING):
        return _describe(resource.RLIMIT_AS, "`ulimit -v` allows only {:,} bytes of addresses")
    earlier = error.__cause__ or error.__context__
    return limit_behind(earlier) if earlier else None


def _describe(kind: int, template: str) -> str | None:
    limit, _ = resource.getrlimit(kind)
    return None if limit == resource.RLIM_INFINITY else template.format(limit)


@contextmanager
def naming_limits(purpose: str) -> Iterator[None]:
    """Turns a failure that a limit explains into a `RukhError` that says "cannot `purpose`"."""
    try:
        yield
    except (OSError, MemoryError, ImportError, RuntimeError) as error:
        if cause := limit_behind(error):
            raise RukhError(f"cannot {purpose}: {cause}") from error
        raise
