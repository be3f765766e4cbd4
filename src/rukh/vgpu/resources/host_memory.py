"""A client's own address space, as far as the driver can see it."""

import errno
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from typing import Protocol

from rukh.engine.cpu.remote import RemoteMemory
from rukh.kfd.local import LocalMemory, require
from rukh.kfd.procfs import mapped_areas
from rukh.memory.ranges import RangeMap

# Of all clients together. Linux allows this process 65,530 mappings, and its threads need some.
_MOST_VIEWS = 1 << 15

_here = LocalMemory()


class _ViewCount:
    """How many ranges of clients' pages are mapped in this process."""

    def __init__(self) -> None:
        self.total = 0
        self._lock = threading.Lock()

    def add(self, count: int) -> None:
        with self._lock:
            self.total += count


_views = _ViewCount()


class Notifier(Protocol):
    """Hears of changes to a `HostMemory`, under its lock, as Linux's MMU notifiers do."""

    def moved(self, address: int, size: int) -> None:
        """The pages are now to be reached another way."""

    def unmapped(self, address: int, size: int) -> None: ...


class HostMemory:
    """Most of it is reached by system calls. The pages that the client has put in a shared file
    are mapped here too. Each time that the client opens the driver, it is the same object.

    `watch` asks the client to report, through `unmap`, when it unmaps any of a range.
    """

    def __init__(
        self, remote: RemoteMemory | None = None, watch: Callable[[int, int], None] | None = None
    ) -> None:
        self.remote = remote or RemoteMemory(os.getpid())
        self.watch = watch or (lambda address, size: None)
        self.lock = threading.Lock()  # over the next two, and each notifier's state
        self.notifiers: list[Notifier] = []
        self.shared = RangeMap[int]()  # what to add to an address, for the same byte here

    def require_ordinary(self, address: int, size: int) -> None:
        """Fails with EFAULT unless all of a range is mapped, and none of it from the driver."""
        areas = mapped_areas(self.remote.proc_folder, address, size)
        require(
            areas and not any(b"/memfd:rukh-memory" in area.name for area in areas), errno.EFAULT
        )

    def share(self, address: int, size: int, descriptor: int) -> None:
        """The client has mapped that descriptor here, at an offset equal to the address."""
        with self.lock, suppress(OSError), ExitStack() as opened:  # system calls still reach it
            self._forget(address, size)
            if _views.total >= _MOST_VIEWS:
                return
            file = os.open(self.remote.proc_folder / f"fd/{descriptor}", os.O_RDWR)
            opened.callback(os.close, file)
            view = _here.reserve(size)
            try:
                _here.map(view, size, file, address)
            except OSError:
                _here.release(view, size)
                raise
            self.shared.add(address, size, view - address)
            _views.add(1)
            for notifier in self.notifiers:
                notifier.moved(address, size)

    def unmap(self, address: int, size: int) -> None:
        """The client is about to unmap a range. This returns once no GPU is using it."""
        with self.lock:
            self._forget(address, size)

    def close(self) -> None:
        self.unmap(0, 1 << 64)

    def _forget(self, address: int, size: int) -> None:
        count = len(self.shared)
        views = self.shared.cut_out(address, size)
        _views.add(len(self.shared) - count)  # which grows if a view is split
        for notifier in self.notifiers:
            notifier.unmapped(address, size)
        for start, length, distance in views:
            _here.release(start + distance, length)
