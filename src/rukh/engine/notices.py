"""The lines on stderr by which a run says where a card may differ from it."""

import threading

from rukh.text import say


class Notices:
    """Each doubt of `rukh.isa.doubts` is said once by an engine, whichever thread meets it."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._lock = threading.Lock()

    def is_due(self, doubt: str) -> bool:
        return bool(doubt) and doubt not in self._said

    def say(self, doubt: str) -> None:
        with self._lock:
            if not self.is_due(doubt):
                return
            self._said.add(doubt)
        say(f"a card may differ: {doubt}")
