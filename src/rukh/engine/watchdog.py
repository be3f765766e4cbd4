"""A limit on how long a dispatch may run."""

import numbers
import threading
from collections.abc import Callable

from rukh.engine.running import Dispatches, Running
from rukh.errors import RukhError

_LEAST_SLEEP, _LONGEST_SLEEP = 0.001, 3600.0  # seconds


def checked_timeout(seconds: object) -> float:
    """A user's limit as a float. Raises `RukhError` unless it is a number above zero."""
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real) or not float(seconds) > 0:
        raise RukhError(f"a timeout is a number of seconds above zero, not {seconds!r}")
    return float(seconds)


class Watchdog:
    """A thread that sleeps until the oldest dispatch is due, so that launches pay nothing for it.

    It calls `on_overdue` at most once, with the dispatches that have run for `seconds`.
    """

    def __init__(
        self, dispatches: Dispatches, seconds: float, on_overdue: Callable[[list[Running]], None]
    ) -> None:
        self._dispatches, self._seconds, self._on_overdue = dispatches, seconds, on_overdue
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="rukh-watchdog", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closing.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._closing.wait(self._time_left()):
            if overdue := self._dispatches.take(self._seconds):
                self._on_overdue(overdue)
                return

    def _time_left(self) -> float:
        left = self._seconds - self._dispatches.longest_seconds()
        return min(max(left, _LEAST_SLEEP), _LONGEST_SLEEP)
