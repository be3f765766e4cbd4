"""This process as a client of the real driver."""

import errno
import fcntl
import os
import re
from collections.abc import Iterator
from ctypes import Array, Structure
from pathlib import Path
from typing import Any

from rukh.errors import RukhError
from rukh.kfd.core.writer import DumpedRange
from rukh.kfd.local import LocalMemory

_FROM_RENDER_NODE = re.compile(rb"^(\w+)-(\w+) (\S+) \S+ \S+ \S+ +/dev/dri/renderD", re.MULTILINE)
_READ_BYTES = 4 << 20


class NoDriver(RukhError):
    """/dev/kfd cannot be opened."""


class LinuxClient(LocalMemory):
    """A `Client` on /dev/kfd. `root` is where to look for /dev and /sys."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._root, self.pid = root, os.getpid()
        self._descriptors: list[int] = []
        try:
            self.kfd = self._open("dev/kfd")
        except OSError as error:
            raise NoDriver(f"cannot open {error.filename}: {error.strerror}") from error

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.pop())

    def mappings(self) -> list[DumpedRange]:
        found = []
        maps = Path("/proc/thread-self/maps").read_bytes()
        for first, end, access in _FROM_RENDER_NODE.findall(maps):
            address, size = int(first, 16), int(end, 16) - int(first, 16)
            contents = _contents(address, size)
            found.append(DumpedRange(address, size, b"w" in access, b"x" in access, contents))
        return found

    def read_topology(self, path: str) -> str:
        return (self._root / "sys/devices/virtual/kfd/kfd/topology" / path).read_text()

    def open_render_node(self, minor: int) -> int:
        return self._open(f"dev/dri/renderD{minor}")

    def ioctl(self, request: int, argument: Structure, **arrays: Array[Any]) -> None:
        self.point_to(argument, arrays)
        self.render_ioctl(self.kfd, request, argument)

    def render_ioctl(self, descriptor: int, request: int, argument: Structure) -> None:
        while True:
            try:
                fcntl.ioctl(descriptor, request, argument)
                return
            except OSError as error:
                if error.errno not in (errno.EINTR, errno.EAGAIN):
                    raise

    def _open(self, path: str) -> int:
        descriptor = os.open(self._root / path, os.O_RDWR)
        self._descriptors.append(descriptor)
        return descriptor


def _contents(address: int, size: int) -> Iterator[tuple[int, bytes]]:
    """Read this way, memory that has just been freed is an error and not a crash."""
    with open("/proc/thread-self/mem", "rb") as memory:
        for done in range(0, size, _READ_BYTES):
            yield done, os.pread(memory.fileno(), min(size - done, _READ_BYTES), address + done)
