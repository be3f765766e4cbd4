"""Another process as a client of the virtual driver, for a runtime that acts on its behalf."""

import errno
import mmap
import os
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from rukh.engine.cpu.remote import RemoteMemory
from rukh.kfd.abi import PAGE_BYTES
from rukh.kfd.client import READ_WRITE
from rukh.kfd.local import LocalMemory, failure, reserve_aligned
from rukh.kfd.topology import Topology
from rukh.memory.memfd import create_memfd
from rukh.memory.ranges import RangeMap
from rukh.rpc.foreign import ClientProcess, Thread
from rukh.vgpu import Process
from rukh.vgpu.local import DirectClient

_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
_PIECE_BYTES = 1 << 20  # of a copy, for which others wait

_Result = TypeVar("_Result")
_here = LocalMemory()


@dataclass
class _Shared:
    """Memory of the driver's that the process has mapped."""

    address: int
    size: int
    file: int
    offset: int

    @cached_property
    def view(self) -> int:
        """Where this process has it too, from its first use until this object is gone."""
        view = _here.reserve(self.size)
        _here.map(view, self.size, self.file, self.offset)
        weakref.finalize(self, _here.release, view, self.size).atexit = False
        return view


class RemoteClient(DirectClient):
    """Another process as a `rukh.kfd.Client`. Atomic operations work only on what it has mapped."""

    remote: RemoteMemory

    def __init__(
        self, process: Process, topology: Topology, program: ClientProcess, worker: Thread
    ) -> None:
        """`worker` changes the program's mappings."""
        super().__init__(program.pid, process, topology)
        self.remote, self._worker = program.memory, worker
        self._lock = threading.Lock()
        self._shared: RangeMap[_Shared] = RangeMap()

    def close(self) -> None:
        self._unshare(0, 1 << 64)  # the driver may give the same pages to another process
        super().close()

    def give(self, descriptor: int) -> int:
        try:
            return self._worker.give(descriptor)
        finally:
            os.close(descriptor)

    def close_dma_buf(self, descriptor: int) -> None:
        self._worker.close(descriptor)

    def reserve(self, size: int, alignment: int = PAGE_BYTES, hint: int = 0) -> int:
        def reserve(size: int, hint: int) -> int:
            return self._worker.mmap(hint, size, 0, _ANONYMOUS, None, 0)

        return reserve_aligned(reserve, self._worker.munmap, size, alignment, hint)

    def clear(self, address: int, size: int) -> None:
        self._unshare(address, size)
        with suppress(ConnectionError):  # a process that has gone has no mappings
            self._worker.mmap(address, size, 0, _ANONYMOUS | _MAP_FIXED, None, 0)

    def _map_file(self, address: int, size: int, file: int, offset: int, access: int) -> None:
        self._unshare(address, size)
        self._worker.mmap(address, size, access, mmap.MAP_SHARED | _MAP_FIXED, file, offset)
        if access == READ_WRITE:  # or a view here would let through what the process forbids
            with self._lock:
                self._shared.add(address, size, _Shared(address, size, file, offset))

    def map_anonymous(self, address: int, size: int) -> None:
        """Maps a new file, so that this process can update signals in the pages too."""
        file = create_memfd("rukh-host-memory")
        try:
            os.ftruncate(file, size)
            self._map_file(address, size, file, 0, READ_WRITE)
            self.load32(address)  # which makes the view while the file is open
        finally:
            os.close(file)

    def release(self, address: int, size: int) -> None:
        self._unshare(address, size)
        with suppress(ConnectionError):  # a process that has gone has no mappings
            self._worker.munmap(address, size)

    def _unshare(self, address: int, size: int) -> None:
        with self._lock:
            for shared in self._shared.overlapping(address, size):
                if shared.address >= address:
                    self._shared.remove(shared.address)

    def _find(self, address: int, size: int) -> int | None:
        """The address of the same bytes here, where they stay while the lock is held."""
        shared = self._shared.find(address, size)
        return shared.view + address - shared.address if shared else None

    def read(self, address: int, size: int) -> bytes:
        with self._lock:
            if here := self._find(address, size):
                return _here.read(here, size)
        return self.remote.read(address, size)

    def read_into(self, address: int, buffer: memoryview) -> None:
        buffer.cast("B")[:] = self.read(address, buffer.nbytes)

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        with self._lock:
            if here := self._find(address, memoryview(data).nbytes):
                return _here.write(here, data)
        self.remote.write(address, bytes(data))

    def copy(self, target: int, source: int, size: int) -> None:
        for done in range(0, size, _PIECE_BYTES):
            self._copy(target + done, source + done, min(size - done, _PIECE_BYTES))

    def _copy(self, target: int, source: int, size: int) -> None:
        with self._lock:
            to_here, from_here = self._find(target, size), self._find(source, size)
            if to_here and from_here:
                return _here.copy(to_here, from_here, size)
            if to_here:
                return self.remote.transfer(source, to_here, size, writes=False)
            if from_here:
                return self.remote.transfer(target, from_here, size, writes=True)
        self.remote.write(target, self.remote.read(source, size))

    def _atomic(self, operation: Callable[..., _Result], address: int, *values: int) -> _Result:
        with self._lock:
            if here := self._find(address, 4):  # an aligned word cannot cross a page's end
                return operation(here, *values)
        raise failure(errno.EFAULT)

    def load32(self, address: int) -> int:
        return self._atomic(_here.load32, address)

    def load64(self, address: int) -> int:
        return self._atomic(_here.load64, address)

    def store32(self, address: int, value: int) -> None:
        self._atomic(_here.store32, address, value)

    def store64(self, address: int, value: int) -> None:
        self._atomic(_here.store64, address, value)
        self._wake_if_doorbell(address)

    def add64(self, address: int, value: int) -> int:
        return self._atomic(_here.add64, address, value)

    def compare_exchange64(self, address: int, expected: int, value: int) -> int:
        return self._atomic(_here.compare_exchange64, address, expected, value)

    def spin_while(self, address: int, value: int, nanoseconds: int) -> int:
        """Spins without the lock, for which others would wait."""
        with self._lock:
            if not (here := self._find(address, 8)):
                raise failure(errno.EFAULT)
            _kept = self._shared.find(address)  # and with it the view
        return _here.spin_while(here, value, nanoseconds)
