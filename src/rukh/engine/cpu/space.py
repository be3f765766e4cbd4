"""The CPU engine's address spaces, whose maps are in C (`native/space.c`)."""

import os
import threading
from typing import TYPE_CHECKING, Any

from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.remote import RemoteMemory
from rukh.engine.pointers import address_of, owned
from rukh.engine.protocols import AddressSpace
from rukh.memory.space import Permission, Unmapped
from rukh.targets import Target

if TYPE_CHECKING:
    from rukh.engine.cpu.engine import CpuEngine
    from rukh.engine.kernel import Kernel

# One thread cannot use all of the host's memory bandwidth, nor fault in pages fast enough.
_MAX_COPIERS = 4
_LEAST_SHARE = 1 << 20


class CpuSpace(AddressSpace):
    def __init__(self, engine: "CpuEngine") -> None:
        super().__init__()
        self.engine = engine
        # Kernels refer to their space, so it is freed only once none of them can run.
        self.native = owned(lib.rukh_space_new(engine.native), lib.rukh_space_free)
        self.pointer = address_of(self.native)
        self.observer = engine.observer.observe(self) if engine.observer else None
        self._mapped: dict[int, RemoteMemory | None] = {}
        self._hosts: set[RemoteMemory] = set()  # which C refers to

    def map(
        self,
        address: int,
        size: int,
        host_address: int,
        permission: Permission,
        remote: RemoteMemory | None = None,
    ) -> None:
        host, owner = ffi.cast("void *", host_address), remote.native if remote else ffi.NULL
        if error := lib.rukh_space_map(self.native, address, size, host, owner, permission):
            raise ValueError(f"cannot map {size} bytes at {address:#x}: {os.strerror(error)}")
        self._mapped[address] = remote
        if self.observer:
            self.observer.mapped(address, size)

    def unmap(self, address: int) -> None:
        if self.observer:
            self.observer.unmapping(address)
        if lib.rukh_space_unmap(self.native, address):
            raise Unmapped(address)
        del self._mapped[address]
        super().unmap(address)

    def map_host(
        self,
        address: int,
        size: int,
        host_address: int,
        permission: Permission,
        remote: RemoteMemory | None = None,
    ) -> None:
        host, owner = ffi.cast("void *", host_address), remote.native if remote else ffi.NULL
        if remote:
            self._hosts.add(remote)
        if error := lib.rukh_space_map_host(self.native, address, size, host, owner, permission):
            raise OSError(error, os.strerror(error))

    def read_some(self, address: int, size: int, permission: Permission = Permission.READ) -> bytes:
        buffer = ffi.new("char[]", size)
        done = lib.rukh_space_copy(self.native, address, buffer, size, permission)
        return bytes(ffi.buffer(buffer, done))

    def write(self, address: int, data: bytes) -> None:
        buffer = ffi.from_buffer(data)
        self.copy(address, buffer, len(buffer), Permission.WRITE)

    def copy(self, address: int, host: Any, size: int, needed: Permission) -> None:
        """Copies from a pointer in this process if `needed` is WRITE, and otherwise to it."""
        done = lib.rukh_space_copy(self.native, address, ffi.cast("void *", host), size, needed)
        if done < size:
            raise Unmapped(address + done, needed)

    def atomic(self, address: int, size: int, operand: int, expected: int | None = None) -> int:
        """Adds the operand, or swaps it for what is `expected`. Gives what was there."""
        old = ffi.new("uint64_t *", expected)
        if not lib.rukh_space_atomic(self.native, address, size, expected is None, operand, old):
            raise Unmapped(address, Permission.WRITE)
        return int(old[0])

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
        others = [submit(copy_elsewhere, lib.sched_getcpu()) for _ in range(threads - 1)]
        own = copy()
        for helper in helpers:  # one may be waiting for its turn, with a piece unfinished
            os.sched_setaffinity(helper, {lib.sched_getcpu()})
        done, lacking = min([own, *(other.result() for other in others if not other.cancel())])
        if lacking:
            side = source if lacking == Permission.READ else destination
            raise Unmapped(side + done, Permission(lacking))

    def add64(self, address: int, value: int) -> None:
        self.atomic(address, 8, value)

    def exchange(self, address: int, size: int, expected: int, desired: int) -> int:
        return self.atomic(address, size, desired, expected)

    def mapping_at(self, address: int) -> int:
        return int(lib.rukh_space_start(self.native, address))

    def new_kernel(self, target: Target, address: int, descriptor: bytes) -> "Kernel":
        return self.engine.new_kernel(self, target, address, descriptor)

    def close(self) -> None:
        for address in list(self._mapped):
            self.unmap(address)
