"""Keeps C from launching, for what can only be done while no kernel is on the card."""

import time
from typing import Any

from rukh.engine.cuda._native import lib

_NAP_SECONDS = 0.0002


class Gate:
    """Wraps a `rukh_gate`. One thread at a time may close it."""

    def __init__(self, native: Any) -> None:
        self._native = native

    def close(self, patience: float) -> bool:
        """Waits so many seconds for the dispatches to end. If they do not, it stays open."""
        lib.rukh_gate_set(self._native, True)
        deadline = time.monotonic() + patience
        while not lib.rukh_gate_is_clear(self._native):
            if time.monotonic() >= deadline:
                self.open()
                return False
            time.sleep(_NAP_SECONDS)
        return True

    def open(self) -> None:
        lib.rukh_gate_set(self._native, False)
