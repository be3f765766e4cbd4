"""Another process as a client of the virtual driver, for a runtime that acts on its behalf."""

import bisect
import errno
import mmap
import os
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from ctypes import Array, Structure
from dataclasses import dataclass
from typing import Any, TypeVar

from rukh.engine.cpu.remote import RemoteMemory
from rukh.kfd.abi import PAGE_BYTES
from rukh.kfd.client import READ_WRITE
from rukh.kfd.local import LocalMemory, failure, reserve_aligned
from rukh.rpc.foreign import Thread
from rukh.vgpu import Machine, Process
from rukh.vgpu.descriptors import KFD_DESCRIPTOR, RenderNodes

_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_ANONYMOUS = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
_PIECE_BYTES = 1 << 20  # of a copy, for which others wait

_Result = TypeVar("_Result")
_here = LocalMemory()


@dataclass
class _Shared:
    """Memory of the driver's that the process has mapped."""

    size: int
    file: int
    offset: int
    view: int | None = None  # where this process has it too, from its first use until this is gone


class RemoteClient:
    """A `rukh.kfd.Client`. Atomic operations work only on what `map` has mapped.

    `worker` changes the process's mappings. Ioctls go straight to the driver, which is here.
    """

    def __init__(
        self, machine: Machine, process: Process, pid: int, memory: RemoteMemory, worker: Thread
    ) -> None:
        self._process, self._memory, self._worker = process, memory, worker
        self._topology = machine.topology.files()
        self._render_nodes = RenderNodes({gpu.render_minor for gpu in machine.gpus})
        self._caller = _Caller(pid, memory, self._render_nodes, worker)
        self._lock = threading.Lock()
        self._starts: list[int] = []
        self._shared: dict[int, _Shared] = {}
        self._doorbell_pages: set[int] = set()
        self._wake = machine.wake
        self.kfd = KFD_DESCRIPTOR
        self.pid, self.mappings = pid, process.mappings

    def close(self) -> None:
        self._unshare(0, 1 << 64)  # the driver may give the same pages to another process
        self._process.close()

    def read_topology(self, path: str) -> str:
        if path not in self._topology:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path)
        return self._topology[path]

    def open_render_node(self, minor: int) -> int:
        return self._render_nodes.open(minor)

    def ioctl(self, request: int, argument: Structure, **arrays: Array[Any]) -> None:
        _here.point_to(argument, arrays)
        self._process.ioctl(request, memoryview(argument).cast("B"), self._caller)

    def render_ioctl(self, descriptor: int, request: int, argument: Structure) -> None:
        data = memoryview(argument).cast("B")
        self._process.ioctl(request, data, self._caller, descriptor)

    def close_dma_buf(self, descriptor: int) -> None:
        self._worker.close(descriptor)

    def reserve(self, size: int, alignment: int = PAGE_BYTES, hint: int = 0) -> int:
        def reserve(size: int, hint: int) -> int:
            return self._worker.mmap(hint, size, 0, _ANONYMOUS, None, 0)

        return reserve_aligned(reserve, self._worker.munmap, size, alignment, hint)

    def clear(self, address: int, size: int) -> None:
        self._unshare(address, size)
        self._worker.mmap(address, size, 0, _ANONYMOUS | _MAP_FIXED, None, 0)

    def map(
        self,
        address: int,
        size: int,
        descriptor: int,
        offset: int,
        skip: int = 0,
        access: int = READ_WRITE,
    ) -> None:
        file, start = self._process.mmap(offset, skip + size, descriptor in self._render_nodes)
        place = file, start + skip
        self._unshare(address, size)
        self._worker.mmap(address, size, access, mmap.MAP_SHARED | _MAP_FIXED, *place)
        if descriptor == self.kfd and Process.is_doorbell_page(offset):
            self._doorbell_pages.update(
                range(address // PAGE_BYTES, (address + size) // PAGE_BYTES)
            )
        if access != READ_WRITE:  # a view here would let through what the process forbids
            return
        with self._lock:
            bisect.insort(self._starts, address)
            self._shared[address] = _Shared(size, *place)

    def map_anonymous(self, address: int, size: int) -> None:
        """In a file of its own, so that this process can update signals in it."""
        file = os.memfd_create("rukh-host-memory")
        try:
            os.ftruncate(file, size)
            self._worker.mmap(address, size, READ_WRITE, mmap.MAP_SHARED | _MAP_FIXED, file, 0)
            shared = _Shared(size, file, 0)
            _view(shared)
        finally:
            os.close(file)
        with self._lock:
            bisect.insort(self._starts, address)
            self._shared[address] = shared

    def release(self, address: int, size: int) -> None:
        self._unshare(address, size)
        with suppress(ConnectionError):  # a process that has gone has no mappings
            self._worker.munmap(address, size)

    def _unshare(self, address: int, size: int) -> None:
        with self._lock:
            span = slice(
                *(bisect.bisect_left(self._starts, at) for at in (address, address + size))
            )
            for start in self._starts[span]:
                del self._shared[start]
            del self._starts[span]

    def _find(self, address: int, size: int) -> int | None:
        """The same bytes in this process, which stay there while the lock is held."""
        if index := bisect.bisect(self._starts, address):
            start = self._starts[index - 1]
            if address + size <= start + self._shared[start].size:
                return _view(self._shared[start]) + address - start
        return None

    def read(self, address: int, size: int) -> bytes:
        with self._lock:
            if here := self._find(address, size):
                return _here.read(here, size)
        return self._memory.read(address, size)

    def read_into(self, address: int, buffer: memoryview) -> None:
        buffer.cast("B")[:] = self.read(address, buffer.nbytes)

    def write(self, address: int, data: bytes | bytearray | memoryview) -> None:
        with self._lock:
            if here := self._find(address, memoryview(data).nbytes):
                return _here.write(here, data)
        self._memory.write(address, bytes(data))

    def copy(self, target: int, source: int, size: int) -> None:
        for done in range(0, size, _PIECE_BYTES):
            self._copy(target + done, source + done, min(size - done, _PIECE_BYTES))

    def _copy(self, target: int, source: int, size: int) -> None:
        with self._lock:
            to_here, from_here = self._find(target, size), self._find(source, size)
            if to_here and from_here:
                return _here.copy(to_here, from_here, size)
            if to_here:
                return self._memory.transfer(source, to_here, size, writes=False)
            if from_here:
                return self._memory.transfer(target, from_here, size, writes=True)
        self._memory.write(target, self._memory.read(source, size))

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
        if address // PAGE_BYTES in self._doorbell_pages:
            self._wake()

    def add64(self, address: int, value: int) -> int:
        return self._atomic(_here.add64, address, value)

    def compare_exchange64(self, address: int, expected: int, value: int) -> int:
        return self._atomic(_here.compare_exchange64, address, expected, value)

    def spin_while(self, address: int, value: int, nanoseconds: int) -> int:
        """Without the lock, for which others would wait."""
        with self._lock:
            if not (here := self._find(address, 8)):
                raise failure(errno.EFAULT)
            _kept = self._shared[self._starts[bisect.bisect(self._starts, address) - 1]]
        return _here.spin_while(here, value, nanoseconds)


def _view(shared: _Shared) -> int:
    if shared.view is None:
        view = _here.reserve(shared.size)
        _here.map(view, shared.size, shared.file, shared.offset)
        shared.view = view
        weakref.finalize(shared, _here.release, view, shared.size).atexit = False
    return shared.view


@dataclass(frozen=True)
class _Caller:
    """A `rukh.vgpu.driver.caller.IoctlCaller` with its pages, and arguments made here."""

    pid: int
    remote: RemoteMemory
    render_nodes: Mapping[int, int]
    worker: Thread

    def read(self, address: int, size: int) -> bytes:
        return _here.read(address, size)

    def write(self, address: int, data: bytes) -> None:
        _here.write(address, data)

    def render_minor(self, descriptor: int) -> int | None:
        return self.render_nodes.get(descriptor)

    def give(self, descriptor: int, field: int) -> int:
        try:
            return self.worker.give(descriptor)
        finally:
            os.close(descriptor)
