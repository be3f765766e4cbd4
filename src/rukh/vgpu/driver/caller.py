"""What the driver needs of the process that makes an ioctl."""

import errno
import os
import re
from enum import IntFlag
from pathlib import Path
from typing import Protocol

from rukh.engine.cpu.remote import RemoteMemory
from rukh.kfd.local import failure, require
from rukh.kfd.procfs import mapped_areas

TOO_OLD = "stock ROCr's queues and images are not supported on cards before gfx900"


class NotModelled(OSError):
    """A request that Linux serves and Rukh does not. The user is to be told the reason."""

    def __init__(self, reason: str) -> None:
        super().__init__(errno.ENOTSUP, reason)


class Capability(IntFlag):
    """Those of Linux's capabilities that the driver asks for."""

    SYS_ADMIN = 1 << 21
    PERFMON = 1 << 38


class IoctlCaller(Protocol):
    """The calling process. Its methods raise the `OSError` with which the ioctl is to fail."""

    pid: int

    @property
    def remote(self) -> RemoteMemory | None:
        """Its private memory, unless it is this process."""

    def read(self, address: int, size: int) -> bytes:
        """Follows a pointer in the ioctl's argument."""

    def write(self, address: int, data: bytes) -> None: ...

    def render_minor(self, descriptor: int) -> int | None:
        """Which render node one of the process's descriptors is, if any."""

    def give(self, descriptor: int, field: int) -> int:
        """Hands it one of this process's descriptors. Gives what to put in the argument's field at
        that offset, where the caller will find its own number for it."""


def proc_folder_of(caller: IoctlCaller) -> Path:
    return caller.remote.proc_folder if caller.remote else Path("/proc/thread-self")


def status_of(caller: IoctlCaller, descriptor: int) -> os.stat_result:
    try:
        return os.stat(proc_folder_of(caller) / f"fd/{descriptor}")
    except FileNotFoundError:
        raise failure(errno.EBADF) from None


def capabilities_of(caller: IoctlCaller) -> Capability:
    status = (proc_folder_of(caller) / "status").read_bytes()
    effective = re.search(rb"(?m)^CapEff:\s*(\w+)", status)
    return Capability(int(effective[1], 16) & sum(Capability) if effective else 0)


def check_pages(caller: IoctlCaller, address: int, size: int, writable: bool) -> None:
    """Fails as pinning would, unless the caller has all of the range mapped."""
    areas, needed = mapped_areas(proc_folder_of(caller), address, size), b"rw" if writable else b"r"
    require(areas and all(area.access.startswith(needed) for area in areas), errno.EFAULT)
