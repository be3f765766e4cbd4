"""A GPU's address space: the host memory behind each address, and the kernels found there."""

import os
import threading
import weakref
from enum import IntFlag
from typing import TYPE_CHECKING, Any

from rukh.engine._native import ffi, lib
from rukh.engine.checks.watch import Watch
from rukh.engine.remote import RemoteMemory
from rukh.errors import RukhError
from rukh.targets import Target

if TYPE_CHECKING:
    from rukh.engine.engine import Engine
    from rukh.engine.kernel import Kernel

# One thread cannot use all of the host's memory bandwidth, nor fault in pages fast enough.
_MAX_COPIERS = 4
_LEAST_SHARE = 1 << 20


class Permission(IntFlag):
    READ = lib.RUKH_READ
    WRITE = lib.RUKH_WRITE
    EXECUTE = lib.RUKH_EXECUTE


class Unmapped(RukhError):
    def __init__(self, address: int, needed: Permission = Permission.READ) -> None:
        super().__init__(f"GPU address {address:#x} is not mapped for that use")
        self.address = address
        self.needed = needed


class AddressSpace:
    def __init__(self, engine: "Engine") -> None:
        self.engine = engine
        self.pid = 0  # of the process that it serves, once a driver has said
        created = lib.rukh_space_new(engine.native)
        if created == ffi.NULL:
            raise MemoryError
        # Kernels refer to their space, so it is freed only once none of them can run.
        self.native: Any = ffi.gc(created, lib.rukh_space_free)
        self.pointer = int(ffi.cast("uintptr_t", created))
        self.watch = Watch(self) if engine.settings.checks else None
        self._lock = threading.Lock()
        self._mapped: dict[int, RemoteMemory | None] = {}
        self._kernels: dict[int, dict[int, Kernel]] = {}  # by mapping, then by descriptor
        self.live_kernels = weakref.WeakValueDictionary[int, "Kernel"]()  # by pointer
        engine.census.spaces[self.pointer] = self

    def map(
        self,
        address: int,
        size: int,
        host_address: int,
        permission: Permission,
        remote: RemoteMemory | None = None,
    ) -> None:
        """`host_address` is in this process, or else in `remote`."""
        host, owner = ffi.cast("void *", host_address), remote.native if remote else ffi.NULL
        if error := lib.rukh_space_map(self.native, address, size, host, owner, permission):
            raise ValueError(f"cannot map {size} bytes at {address:#x}: {os.strerror(error)}")
        self._mapped[address] = remote
        if self.watch:
            self.watch.forget(address, size)

    def unmap(self, address: int) -> None:
        """Returns once nothing can still be using the mapping that starts there."""
        if self.watch:
            self.watch.before_unmapping()
        if lib.rukh_space_unmap(self.native, address):
            raise Unmapped(address)
        del self._mapped[address]
        self._kernels.pop(address, None)

    def read_some(self, address: int, size: int, permission: Permission = Permission.READ) -> bytes:
        """As many of the bytes as come before the first that may not be read."""
        buffer = ffi.new("char[]", size)
        return bytes(
            ffi.buffer(buffer, lib.rukh_space_copy(self.native, address, buffer, size, permission))
        )

    def read(self, address: int, size: int) -> bytes:
        data = self.read_some(address, size)
        if len(data) < size:
            raise Unmapped(address + len(data))
        return data

    def write(self, address: int, data: bytes) -> None:
        buffer = ffi.from_buffer(data)
        done = lib.rukh_space_copy(self.native, address, buffer, len(buffer), Permission.WRITE)
        if done < len(buffer):
            raise Unmapped(address + done, Permission.WRITE)

    def move(self, destination: int, source: int, size: int) -> None:
        """Shares a large copy among threads. Of several faults it raises the first."""
        claimed = ffi.new("uint64_t *")

        def copy() -> tuple[int, int]:
            failed = ffi.new("uint64_t *", size)
            lacking = lib.rukh_space_move(self.native, destination, source, size, claimed, failed)
            return failed[0], lacking

        def copy_elsewhere(busy: int) -> tuple[int, int]:
            # A program spins while it waits for its copy, and Linux would as soon leave it a core
            # and have two copiers share another.
            os.sched_setaffinity(0, cores - {busy} or cores)
            helpers.append(threading.get_native_id())
            return copy()

        threads = min(self.engine.settings.threads, _MAX_COPIERS, size // _LEAST_SHARE)
        cores, helpers = os.sched_getaffinity(0) if threads > 1 else set(), list[int]()
        submit = self.engine.copiers.submit
        others = [submit(copy_elsewhere, lib.rukh_current_core()) for _ in range(threads - 1)]
        own = copy()
        for helper in helpers:  # one may be waiting for its turn, with a piece unfinished
            os.sched_setaffinity(helper, {lib.rukh_current_core()})
        done, lacking = min([own, *(other.result() for other in others if not other.cancel())])
        if lacking:
            side = source if lacking == Permission.READ else destination
            raise Unmapped(side + done, Permission(lacking))

    def add64(self, address: int, value: int) -> None:
        """Adds to an aligned word, atomically."""
        if not lib.rukh_space_add(self.native, address, value):
            raise Unmapped(address, Permission.WRITE)

    def prepare(self, target: Target, descriptor_address: int, descriptor: bytes = b"") -> "Kernel":
        """The kernel whose descriptor is there, with what has been translated of it if its code
        is unchanged. A `descriptor` stands in for what memory holds."""
        from rukh.engine.kernel import DESCRIPTOR_BYTES  # slow to import

        descriptor = descriptor or self.read(descriptor_address, DESCRIPTOR_BYTES)
        with self._lock:
            mapping = lib.rukh_space_start(self.native, descriptor_address)
            kernels = self._kernels.setdefault(mapping, {})
            kernel = kernels.get(descriptor_address)
            if kernel is None or not kernel.is_current(descriptor):
                kernel = self.new_kernel(target, descriptor_address, descriptor)
                kernels[descriptor_address] = self.live_kernels[kernel.pointer] = kernel
            return kernel

    def new_kernel(self, target: Target, address: int, descriptor: bytes) -> "Kernel":
        from rukh.engine.kernel import Kernel

        return Kernel(self, target, address, descriptor)

    def close(self) -> None:
        for address in list(self._mapped):
            self.unmap(address)
