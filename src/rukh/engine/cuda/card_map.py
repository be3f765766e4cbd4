"""An address space's mappings, as kernels on the card see them."""

import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

from rukh.engine.cuda._native import ffi, lib
from rukh.engine.cuda.abi import ENTRY_BYTES, Request
from rukh.engine.cuda.executor import Executor
from rukh.engine.cuda.memory import Buffer, Memory
from rukh.memory.ranges import RangeMap
from rukh.memory.space import Permission


class CardMapping:
    def __init__(
        self, start: int, size: int, host_address: int, permission: Permission, is_remote: bool
    ) -> None:
        self.start, self.size, self.host_address = start, size, host_address
        self.permission, self.is_writable = permission, Permission.WRITE in permission
        self.is_remote = is_remote
        self.pointer = 0  # the card's, if it has one
        self.buffer: Buffer | None = None  # if it is VRAM
        self.copy: Buffer | None = None  # if it is out of the card's reach, and a kernel reads it

    def allows(self, request: Request) -> bool:
        """Whether the card can do that by itself. Its atomics are not atomic to the host."""
        if request is Request.LOCATE and not self.buffer:
            return False
        return bool(self.pointer) and (request is Request.LOAD or self.is_writable)

    def entry(self) -> bytes:
        """Its `rukh_entry`."""
        entry = ffi.new("rukh_entry *", (self.start, self.size, self.pointer))
        requests = Request.LOAD, Request.STORE, Request.LOCATE
        entry.requests = sum(1 << request for request in requests if self.allows(request))
        entry.is_vram = self.buffer is not None
        return bytes(ffi.buffer(entry))


class Snapshot(NamedTuple):
    native: Any  # a `rukh_map`, which points to the other two
    entries: Any
    table: Buffer


class CardMap:
    """A change costs little: the card gets its copy of the entries only before the next launch."""

    def __init__(self, memory: Memory, executor: Executor) -> None:
        self._memory, self._executor = memory, executor
        self.lock = threading.RLock()
        self.native = ffi.new("rukh_map *")  # for the launches that C repeats
        self._mappings = RangeMap[CardMapping]()
        self._entries = bytearray(ENTRY_BYTES)
        self._unpinned: set[CardMapping] = set()  # in the host's pages
        self._snapshot: Snapshot | None = None

    def __iter__(self) -> Iterator[CardMapping]:
        with self.lock:
            return iter(list(self._mappings))

    def find(self, address: int, size: int = 1) -> CardMapping | None:
        with self.lock:
            return self._mappings.find(address, size)

    def add(self, mapping: CardMapping) -> None:
        with self.lock:
            self._replace(mapping.start, 0, mapping.entry())
            self._mappings.add(mapping.start, mapping.size, mapping)
            if not (mapping.pointer or mapping.is_remote):
                self._unpinned.add(mapping)

    def remove(self, address: int) -> None:
        with self.lock:
            removed = self._mappings.remove(address)
            self._replace(address, 1, b"")
            self._unpinned.discard(removed)
        if removed.pointer and not removed.buffer:
            self._memory.unregister(removed.host_address, removed.size)

    def _replace(self, address: int, count: int, entries: bytes) -> None:
        at = (1 + self._mappings.count_before(address)) * ENTRY_BYTES
        self._entries[at : at + count * ENTRY_BYTES] = entries
        if self._snapshot:
            lib.rukh_cuda_set_map(self._executor.pointer, self.native, (ffi.NULL, 0, 0))
            self._snapshot = None

    def snapshot(self) -> Snapshot:
        """The host's pages are pinned only now, since most of those that a copy maps never are."""
        with self.lock:
            for mapping in list(self._unpinned):
                mapping.pointer = self._memory.register(mapping.host_address, mapping.size)
                if mapping.pointer:
                    self._unpinned.remove(mapping)
                    self._replace(mapping.start, 1, mapping.entry())
            if self._snapshot is None:
                data = bytes(self._entries)
                entries, table = (
                    ffi.from_buffer("rukh_entry[]", data),
                    Buffer(self._memory, len(data)),
                )
                self._memory.card.write(table.pointer, data)
                native = ffi.new("rukh_map *", (entries, len(entries), table.pointer))
                self._snapshot = Snapshot(native, entries, table)
                lib.rukh_cuda_set_map(self._executor.pointer, self.native, native[0])
            return self._snapshot
