"""The thread that calls a function when a signal meets a condition."""

import threading
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from rukh.hsa.signal import Condition, Signal, Signals

# Takes the signal's value, and returns whether to go on watching.
Handler = Callable[[int], bool]


@dataclass(frozen=True, eq=False)
class _Watch:
    signal: Signal
    condition: Condition
    value: int
    handler: Handler


class Handlers:
    """Handlers run one at a time. The thread starts with the first."""

    def __init__(self, signals: Signals) -> None:
        self._signals = signals
        self._lock = threading.Lock()
        self._watches: list[_Watch] = []
        self._changes: Signal | None = None
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="rukh-hsa-handlers", daemon=True)

    def watch(self, signal: Signal, condition: Condition, value: int, handler: Handler) -> None:
        changes = self._start()
        self._signals.retain(signal)
        with self._lock:
            self._watches.append(_Watch(signal, condition, value, handler))
        changes.add(1)

    def _start(self) -> Signal:
        with self._lock:
            if self._changes is None:
                self._changes = self._signals.create(0)
                self._thread.start()
            return self._changes

    def stop(self) -> None:
        self._stopping = True
        if self._changes:
            self._changes.add(1)
            if self._thread is not threading.current_thread():
                self._thread.join()

    def _run(self) -> None:
        changes = self._start()
        while not self._stopping:
            waits = [(changes, Condition.NE, changes.load())]
            with self._lock:
                watches = list(self._watches)
            for watch in watches:
                if self._serve(watch):
                    waits.append((watch.signal, watch.condition, watch.value))
                if self._stopping:
                    return
            self._signals.sleep(waits)

    def _serve(self, watch: _Watch) -> bool:
        """Whether the watch goes on. One on a destroyed signal has a last chance."""
        is_last = watch.signal.destroyed
        try:
            due = watch.condition.holds(value := watch.signal.load(), watch.value)
            if (not due or watch.handler(value)) and not is_last:
                return True
        except Exception:  # the other handlers depend on this thread
            traceback.print_exc()
        with self._lock:
            self._watches.remove(watch)
        self._signals.release(watch.signal)
        return False
