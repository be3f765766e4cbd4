"""Clients whose ioctls go straight to a virtual driver in this process."""

import errno
import itertools
from abc import ABC, abstractmethod
from collections.abc import Collection
from ctypes import Array, Structure, addressof, sizeof
from functools import cache
from typing import Any

from rukh.engine.cpu.remote import RemoteMemory
from rukh.kfd.abi import PAGE_BYTES
from rukh.kfd.client import READ_WRITE
from rukh.kfd.local import LocalMemory, failure, require
from rukh.kfd.topology import Topology
from rukh.vgpu.driver.process import MMAP_DOORBELLS, Process


class DirectClient(ABC):
    """The driver half of a `rukh.kfd.Client`. A subclass adds a way to reach its process's memory.

    Its descriptors are above any real one, so that using one as a file fails.
    """

    kfd = 1 << 30
    remote: RemoteMemory | None = None  # its process's memory, unless that is this process

    def __init__(self, pid: int, process: Process, topology: Topology) -> None:
        self.pid, self.process, self.mappings = pid, process, process.mappings
        self.render_nodes: dict[int, int] = {}  # each open one's minor, by descriptor
        self._sysfs = cache(topology.files)
        self._descriptors = itertools.count(self.kfd + 1)
        self._doorbell_pages: set[int] = set()

    @abstractmethod
    def give(self, descriptor: int) -> int:
        """Passes one of this process's descriptors to the client's, and gives its number there."""

    @abstractmethod
    def _map_file(self, address: int, size: int, file: int, offset: int, access: int) -> None:
        """Maps one of this process's files in the client's."""

    def close(self) -> None:
        self.render_nodes.clear()
        self.process.close()

    def read_topology(self, path: str) -> str:
        try:
            return self._sysfs()[path]
        except KeyError:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path) from None

    def open_render_node(self, minor: int) -> int:
        gpus = self.process.parts.gpus.values()
        require(any(gpu.render_minor == minor for gpu in gpus), errno.ENOENT)
        descriptor = next(self._descriptors)
        self.render_nodes[descriptor] = minor
        return descriptor

    def ioctl(self, request: int, argument: Structure, **arrays: Array[Any]) -> None:
        LocalMemory.point_to(argument, arrays)
        caller = _DirectCaller(self, arrays.values())
        self.process.ioctl(request, memoryview(argument).cast("B"), caller)

    def render_ioctl(self, descriptor: int, request: int, argument: Structure) -> None:
        caller = _DirectCaller(self, ())
        self.process.ioctl(request, memoryview(argument).cast("B"), caller, descriptor)

    def map(
        self,
        address: int,
        size: int,
        descriptor: int,
        offset: int,
        skip: int = 0,
        access: int = READ_WRITE,
    ) -> None:
        on_render_node = descriptor in self.render_nodes
        require(on_render_node or descriptor == self.kfd, errno.EBADF)
        file, start = self.process.mmap(offset, skip + size, on_render_node)
        self._map_file(address, size, file, start + skip, access)
        if not on_render_node and offset & MMAP_DOORBELLS == MMAP_DOORBELLS:
            pages = range(address, address + size, PAGE_BYTES)
            self._doorbell_pages.update(page // PAGE_BYTES for page in pages)

    def _wake_if_doorbell(self, address: int) -> None:
        """Follows each store. Polling would find the ring too, but an idle engine polls seldom."""
        if address // PAGE_BYTES in self._doorbell_pages:
            self.process.parts.processor.wake()


class LocalClient(DirectClient, LocalMemory):
    """This process as a `rukh.kfd.Client`. `Machine.connect` makes one."""

    def give(self, descriptor: int) -> int:
        return descriptor

    def _map_file(self, address: int, size: int, file: int, offset: int, access: int) -> None:
        LocalMemory.map(self, address, size, file, offset, access=access)

    def store64(self, address: int, value: int) -> None:
        super().store64(address, value)
        self._wake_if_doorbell(address)


class _DirectCaller:
    """An `IoctlCaller`. It follows a pointer only into the arrays that came with the ioctl, so a
    bad one is an error and not a crash."""

    def __init__(self, client: DirectClient, arrays: Collection[Array[Any]]) -> None:
        self._client, self._arrays, self.remote = client, arrays, client.remote
        self.pid = client.pid

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._view(address, size)) if size else b""

    def write(self, address: int, data: bytes) -> None:
        self._view(address, len(data))[:] = data

    def render_minor(self, descriptor: int) -> int | None:
        return self._client.render_nodes.get(descriptor)

    def give(self, descriptor: int, field: int) -> int:
        return self._client.give(descriptor)

    def _view(self, address: int, size: int) -> memoryview:
        for array in self._arrays:
            start = address - addressof(array)
            if 0 <= start <= sizeof(array) - size:
                return memoryview(array).cast("B")[start : start + size]
        raise failure(errno.EFAULT)
