"""This process as a client of a virtual machine that it hosts."""

import errno
import os
from collections.abc import Callable, Collection, Mapping
from ctypes import Array, Structure, addressof, sizeof
from typing import Any

from rukh.kfd import abi
from rukh.kfd.client import READ_WRITE
from rukh.kfd.local import LocalMemory, failure
from rukh.vgpu.descriptors import KFD_DESCRIPTOR, RenderNodes
from rukh.vgpu.driver.process import Process


class LocalClient(LocalMemory):
    """A `rukh.kfd.Client`. `Machine.connect` makes one."""

    def __init__(
        self,
        process: Process,
        topology: Callable[[], Mapping[str, str]],
        render_minors: Collection[int],
        wake: Callable[[], None],
    ) -> None:
        self._topology = topology
        self._wake = wake
        self._render_nodes = RenderNodes(render_minors)
        self._doorbell_pages: set[int] = set()
        self.kfd = KFD_DESCRIPTOR
        self.mappings = process.mappings
        self.process = process

    def close(self) -> None:
        self._render_nodes.clear()
        self.process.close()

    def read_topology(self, path: str) -> str:
        try:
            return self._topology()[path]
        except KeyError:
            raise FileNotFoundError(errno.ENOENT, "No such file or directory", path) from None

    def open_render_node(self, minor: int) -> int:
        return self._render_nodes.open(minor)

    def ioctl(self, request: int, argument: Structure, **arrays: Array[Any]) -> None:
        self.point_to(argument, arrays)
        caller = _LocalCaller(arrays.values(), self._render_nodes)
        self.process.ioctl(request, memoryview(argument).cast("B"), caller)

    def render_ioctl(self, descriptor: int, request: int, argument: Structure) -> None:
        caller = _LocalCaller((), self._render_nodes)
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
        on_render_node = descriptor in self._render_nodes
        if not on_render_node and descriptor != self.kfd:
            raise failure(errno.EBADF)
        place = self.process.mmap(offset, skip + size, on_render_node)
        super().map(address, size, *place, skip, access)
        if not on_render_node and Process.is_doorbell_page(offset):
            pages = range(address, address + size, abi.PAGE_BYTES)
            self._doorbell_pages.update(page // abi.PAGE_BYTES for page in pages)

    def store64(self, address: int, value: int) -> None:
        super().store64(address, value)
        # Polling would find the ring too, but an idle engine polls seldom.
        if address // abi.PAGE_BYTES in self._doorbell_pages:
            self._wake()


class _LocalCaller:
    """An `IoctlCaller`. It follows a pointer only into the arrays that came with the ioctl, so a
    bad one is an error and not a crash."""

    remote = None

    def __init__(self, arrays: Collection[Array[Any]], render_nodes: Mapping[int, int]) -> None:
        self._arrays = arrays
        self._render_nodes = render_nodes

    @property
    def pid(self) -> int:
        return os.getpid()

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._view(address, size)) if size else b""

    def write(self, address: int, data: bytes) -> None:
        self._view(address, len(data))[:] = data

    def render_minor(self, descriptor: int) -> int | None:
        return self._render_nodes.get(descriptor)

    def give(self, descriptor: int, field: int) -> int:
        return descriptor

    def _view(self, address: int, size: int) -> memoryview:
        for array in self._arrays:
            start = address - addressof(array)
            if 0 <= start <= sizeof(array) - size:
                return memoryview(array).cast("B")[start : start + size]
        raise failure(errno.EFAULT)
