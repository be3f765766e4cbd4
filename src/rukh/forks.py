"""What keeps Rukh usable in the child of a fork, which has only the thread that forked.

A lock that another thread held would stay held there for ever. So a fork either waits for the
lock, or the child frees it. Importing this module sets that up.
"""

import _imp
import functools
import os
import sys
import threading
import time
from contextlib import AbstractContextManager, ExitStack
from importlib import _bootstrap
from typing import Any

_POLL_SECONDS = 0.002

# Hold this while starting a process. The child of a fork would otherwise inherit the far ends of
# its pipes, and whoever reads them would wait for that child to end.
starting_process = threading.RLock()

_awaited: list[AbstractContextManager[Any]] = [starting_process]
_held = ExitStack()


def wait_for(lock: AbstractContextManager[Any]) -> None:
    """Makes every fork wait for a lock, since what it guards is unusable while it is held."""
    _awaited.append(lock)


def free_in_child(lock: "threading.Lock") -> None:
    """Frees a lock in the child of every fork. What it guards must be valid at every step."""

    def free() -> None:
        if lock.locked():
            lock.release()

    os.register_at_fork(after_in_child=free)


def _is_ours(module: str) -> bool:
    return module.partition(".")[0] == __package__


def _another_thread_is_importing() -> bool:
    """Whether a module of Rukh's or NumPy's is half loaded. Both load many on first use."""
    locks = _bootstrap._module_locks.copy()  # type: ignore[attr-defined]
    used = [lock for name, lock in locks.items() if _is_ours(name) or name.startswith("numpy.")]
    owners = {getattr(lock(), "owner", None) for lock in used}
    return bool(owners - {None, threading.get_ident()})


def _before_fork() -> None:
    while True:
        with ExitStack() as held:
            for lock in _awaited:
                held.enter_context(lock)
            _imp.acquire_lock()  # no import can begin while this is held
            held.callback(_imp.release_lock)
            if not _another_thread_is_importing():
                _held.push(held.pop_all())
                return
        time.sleep(_POLL_SECONDS)


def _after_fork() -> None:
    _held.pop_all().close()


def _renew_cached_properties() -> None:
    """Before Python 3.12, each `cached_property` has one lock for all the objects of its class."""
    modules = [module for name, module in sys.modules.items() if _is_ours(name)]
    members = (member for module in modules for member in vars(module).values())
    for kind in {member for member in members if issubclass(type(member), type)}:
        for member in vars(kind).values():
            if type(member) is functools.cached_property:
                member.lock = threading.RLock()  # type: ignore[attr-defined]


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
if sys.version_info < (3, 12):
    os.register_at_fork(after_in_child=_renew_cached_properties)
