"""The sessions that sample waves' program counters, by having them trap at intervals."""

import errno
import itertools
import threading
import time
from dataclasses import dataclass
from typing import Any

from rukh.kfd import abi
from rukh.kfd.local import require

_LONGEST_MICROSECONDS = 1 << 32
_PATIENCE_SECONDS = 10  # for the waves that are in the handler, which a debugger may have stopped


@dataclass
class _Session:
    traps: Any  # the `rukh_traps` of its process on the GPU
    is_started: bool = False


class PcSampling:
    """One GPU's sessions, which all have the same settings. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._ids = itertools.count(1)
        self._sessions: dict[int, _Session] = {}
        self._settings = abi.kfd_pc_sample_info()

    @property
    def settings(self) -> abi.kfd_pc_sample_info | None:
        return self._settings if self._sessions else None

    def create(self, traps: Any, settings: abi.kfd_pc_sample_info) -> int:
        with self._lock:
            require(not self._sessions or bytes(settings) == bytes(self._settings), errno.EEXIST)
            self._settings, trace_id = settings, next(self._ids)
            self._sessions[trace_id] = _Session(traps)
            return trace_id

    def switch(self, traps: Any, trace_id: int, starts: bool) -> None:
        """Starts or stops a session. After the last has stopped, no wave writes a sample."""
        with self._lock:
            session = self._find(traps, trace_id)
            require(session.is_started != starts, errno.EALREADY)
            session.is_started = starts
            is_on = any(each.is_started and each.traps == traps for each in self._sessions.values())
            interval = min(self._settings.interval, _LONGEST_MICROSECONDS)
            traps.sample_nanoseconds = 1000 * interval if is_on else 0
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not is_on and traps.waves_sampling and time.monotonic() < deadline:
            time.sleep(0.001)

    def destroy(self, traps: Any, trace_id: int) -> None:
        with self._lock:
            require(not self._find(traps, trace_id).is_started, errno.EBUSY)
            del self._sessions[trace_id]

    def release(self, traps: Any) -> None:
        """Drops the sessions of a process that is ending."""
        with self._lock:
            self._sessions = {n: each for n, each in self._sessions.items() if each.traps != traps}

    def _find(self, traps: Any, trace_id: int) -> _Session:
        require(trace_id in self._sessions and self._sessions[trace_id].traps == traps)
        return self._sessions[trace_id]
