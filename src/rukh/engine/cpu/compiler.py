"""The thread that compiles regions and specialised handlers, so that no launch waits for them."""

import heapq
import itertools
import logging
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import NamedTuple
from weakref import WeakSet

from rukh import forks

# A job does a short step for each item that is asked of it. An item that is not None is a number of
# seconds to wait before the next.
Job = Iterator[float | None]

_log = logging.getLogger(__name__)
_SWITCH_SECONDS = 0.0002  # for which it may keep the GIL from a launch
_compilers = WeakSet["Compiler"]()
_stepping = threading.Lock()  # since the switch interval is the whole process's
forks.free_in_child(_stepping)
os.register_at_fork(after_in_child=_compilers.clear)


@contextmanager
def _sharing_the_gil() -> Iterator[None]:
    with _stepping:
        before = sys.getswitchinterval()
        sys.setswitchinterval(min(before, _SWITCH_SECONDS))
        ours = sys.getswitchinterval()
        try:
            yield
        finally:
            if sys.getswitchinterval() == ours:  # unless the program has chosen another
                sys.setswitchinterval(before)


class Urgency(IntEnum):
    LOOKING = 0  # at a kernel's heat, which is quick, and must be done while the kernel runs
    SAVING = 1  # which is done even when the engine closes
    COMPILING = 2


class _Entry(NamedTuple):
    urgency: Urgency
    number: int
    job: Job


class Compiler:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._ready: list[_Entry] = []  # a heap
        self._waiting: list[tuple[float, _Entry]] = []  # a heap, by when each is due
        self._numbers = itertools.count()
        self._unfinished = 0  # jobs, other than those that save
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="rukh-compiler", daemon=True)
        _compilers.add(self)

    def submit(self, job: Job, urgency: Urgency) -> None:
        with self._changed:
            if self._is_closed:
                return
            if self._thread.ident is None:
                self._thread.start()
            heapq.heappush(self._ready, _Entry(urgency, next(self._numbers), job))
            self._unfinished += urgency is not Urgency.SAVING
            self._changed.notify_all()

    def wait_until_idle(self) -> bool:
        """True if it had anything to wait for."""
        with self._changed:
            was_busy = self._unfinished > 0 and not self._is_closed
            self._changed.wait_for(lambda: not self._unfinished or self._is_closed)
        return was_busy

    def close(self) -> None:
        """Finishes the step in hand and the jobs that save, and drops the rest."""
        self._is_closed = True
        if not self._thread.is_alive():  # as in the child of a fork, where the lock may be held
            return
        with self._changed:
            self._changed.notify_all()
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _take(self) -> _Entry | None:
        with self._changed:
            while True:
                now = time.monotonic()
                while self._waiting and (self._waiting[0][0] <= now or self._is_closed):
                    heapq.heappush(self._ready, heapq.heappop(self._waiting)[1])
                if self._ready:
                    entry = heapq.heappop(self._ready)
                    if entry.urgency is Urgency.SAVING or not self._is_closed:
                        return entry
                elif self._is_closed:
                    return None
                else:
                    self._changed.wait(self._waiting[0][0] - now if self._waiting else None)

    def _run(self) -> None:
        while self._step(self._take()):
            pass

    def _step(self, entry: _Entry | None) -> bool:
        if entry is None:
            return False
        is_over = True
        try:
            with _sharing_the_gil(), suppress(StopIteration):
                delay, is_over = next(entry.job), False
        except Exception:  # the kernel then stays as it is, which is only slower
            _log.exception("rukh: a kernel could not be compiled")
        with self._changed:
            if is_over:
                self._unfinished -= entry.urgency is not Urgency.SAVING
                self._changed.notify_all()
            elif delay:
                heapq.heappush(self._waiting, (time.monotonic() + delay, entry))
            else:
                heapq.heappush(self._ready, entry)
        return True


def wait_until_idle() -> bool:
    """Waits for every engine's compiler, as a benchmark must. True if any had work."""
    were_busy = [compiler.wait_until_idle() for compiler in list(_compilers)]
    return any(were_busy)
