"""The further KFD processes that a program makes with CREATE_PROCESS, one for each open file.

The preloaded library marks the file with a number: as its position, which goes with every call,
and as a lock on that byte, which Linux drops when the file's last descriptor closes."""

import fcntl
import os
import struct
import threading
from collections.abc import Callable
from pathlib import Path

from rukh.kfd.local import require
from rukh.vgpu import Process

_FLOCK = struct.Struct("hhqqi4x")
_F_OFD_GETLK = 36  # which a Python that was built for an old glibc lacks


class Secondaries:
    """One program's. Any thread may use it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_mark: dict[int, Process] = {}
        self._kfd: int | None = None  # the service's own descriptor of the file

    def add(self, mark: int, kfd: Path, open_process: Callable[[], Process]) -> None:
        with self._lock:
            require(mark not in self._by_mark)
            if self._kfd is None:
                self._kfd = os.open(kfd, os.O_RDONLY)
            self._by_mark[mark] = open_process()

    def find(self, mark: int) -> Process | None:
        self.collect()
        return self._by_mark.get(mark)

    def collect(self) -> None:
        """Ends those whose file is closed."""
        with self._lock:
            if self._kfd is None:
                return
            for mark in list(self._by_mark):
                if not _is_locked(self._kfd, mark):
                    self._by_mark.pop(mark).close()

    def close(self) -> None:
        with self._lock:
            while self._by_mark:
                self._by_mark.popitem()[1].close()
            if self._kfd is not None:
                os.close(self._kfd)
                self._kfd = None


def _is_locked(file: int, byte: int) -> bool:
    asked = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, byte, 1, 0)
    kind: int = _FLOCK.unpack(fcntl.fcntl(file, _F_OFD_GETLK, asked))[0]
    return kind != fcntl.F_UNLCK
