"""One process's KFD events. Their state is in a table that the command processor, and the process
itself, can use without Python (`kfd/native/events.h`).
"""

import errno
import heapq
import os
import threading
import time
import weakref
from collections.abc import Sequence
from ctypes import Structure, sizeof

from rukh.kfd import abi
from rukh.kfd.local import LocalMemory, failure, require
from rukh.memory.memfd import create_memfd
from rukh.vgpu._native import ffi, lib

_FIRST_OTHER_ID: int = lib.KFD_FIRST_OTHER_ID
SIGNAL_TYPES = (abi.KFD_IOC_EVENT_SIGNAL, abi.KFD_IOC_EVENT_DEBUG_EVENT)

# A long wait comes back to Python this often, which is when Ctrl-C takes effect.
_SLICE_NANOSECONDS = 50_000_000


def _slot(event_id: int) -> int:
    if event_id < _FIRST_OTHER_ID:
        return event_id
    return event_id - _FIRST_OTHER_ID + abi.KFD_SIGNAL_EVENT_LIMIT


class Events:
    def __init__(self) -> None:
        self.descriptor = create_memfd("rukh-events")  # of the table, until this is closed
        self._close_file = weakref.finalize(self, os.close, self.descriptor)
        host, size = LocalMemory(), ffi.sizeof("kfd_events")
        os.ftruncate(self.descriptor, size)
        address = host.reserve(size)
        weakref.finalize(self, host.release, address, size).atexit = False
        host.map(address, size, self.descriptor, 0)
        self.native = ffi.new("vgpu_events *", {"table": ffi.cast("kfd_events *", address)})
        self._lock = threading.Lock()
        self._types: dict[int, int] = {}
        # Heaps, since the lowest free id is the next. Linux keeps id 0 for itself.
        self._free_signals = list(range(1, abi.KFD_SIGNAL_EVENT_LIMIT))
        others = lib.KFD_EVENT_SLOTS - lib.KFD_SIGNAL_SLOTS
        self._free_others = list(range(_FIRST_OTHER_ID, _FIRST_OTHER_ID + others))

    def set_page(self, host_address: int) -> None:
        lib.vgpu_events_set_page(self.native, ffi.cast("uint64_t *", host_address))

    def create(self, event_type: int, auto_reset: bool) -> int:
        with self._lock:
            free = self._free_ids(event_type)
            require(free, errno.ENOSPC)
            event_id = heapq.heappop(free)
            self._types[event_id] = event_type
            lib.vgpu_event_create(self.native, _slot(event_id), event_type, auto_reset)
            return event_id

    def destroy(self, event_id: int) -> None:
        with self._lock:
            require(event_id in self._types)
            heapq.heappush(self._free_ids(self._types.pop(event_id)), event_id)
            lib.vgpu_event_destroy(self.native, _slot(event_id))

    def close(self) -> None:
        for event_id in list(self._types):
            self.destroy(event_id)
        self._close_file()

    def set(self, event_id: int) -> None:
        lib.vgpu_event_set(self.native, self._signal_slot(event_id))

    def reset(self, event_id: int) -> None:
        lib.vgpu_event_reset(self.native, self._signal_slot(event_id))

    def interrupt(self) -> None:
        """Sets each event whose mailbox has been written."""
        lib.vgpu_events_interrupt(self.native)

    def raise_exception(self, wanted_type: int, data: Structure) -> None:
        """Sets every event of a type, and leaves the data for those who wait for them."""
        with self._lock:
            self.native.table.exceptions[wanted_type] = sizeof(data), list(bytes(data))
            for event_id, event_type in self._types.items():
                if event_type == wanted_type:
                    lib.vgpu_event_set(self.native, _slot(event_id))

    def wait(
        self, records: Sequence[tuple[int, int]], for_all: bool, milliseconds: int
    ) -> dict[int, bytes] | None:
        """Waits for events, each given by its last age and its id. Gives None after a timeout.

        Otherwise it gives the new age or the exception's data of those that have one, by index."""
        awaited = ffi.new("kfd_awaited[]", [self._awaited(*record) for record in records])
        if not self._block(awaited, for_all, milliseconds):
            return None
        news = {}
        for index, entry in enumerate(awaited):
            if entry.activated and entry.last_age:
                news[index] = bytes(abi.kfd_hsa_signal_event_data(entry.last_age))
            elif entry.activated and (fault := self._exception_of(entry.slot)):
                news[index] = fault
        return news

    def _exception_of(self, slot: int) -> bytes:
        table = self.native.table
        exception = table.exceptions[table.slots[slot].type % lib.KFD_EVENT_TYPES]
        return bytes(ffi.buffer(exception.bytes)[: exception.size])

    def _awaited(self, last_age: int, event_id: int) -> tuple[int, int]:
        """The first fields of a `kfd_awaited`. Only plain signal events have ages."""
        event_type = self._types.get(event_id)
        if event_type is None:
            raise failure(errno.EINVAL)
        return _slot(event_id), last_age if event_type == abi.KFD_IOC_EVENT_SIGNAL else 0

    def _block(self, awaited: Sequence[object], for_all: bool, milliseconds: int) -> bool:
        deadline = time.monotonic_ns() + milliseconds * 1_000_000
        while True:
            left = _SLICE_NANOSECONDS
            if milliseconds != abi.WAIT_FOREVER:
                left = max(0, min(left, deadline - time.monotonic_ns()))
            result = lib.vgpu_events_wait(self.native, awaited, len(awaited), for_all, left)
            if result == lib.KFD_WAIT_DESTROYED:
                raise failure(errno.EIO)
            if result == lib.KFD_WAIT_COMPLETE:
                return True
            if left < _SLICE_NANOSECONDS:
                return False

    def _free_ids(self, event_type: int) -> list[int]:
        return self._free_signals if event_type in SIGNAL_TYPES else self._free_others

    def _signal_slot(self, event_id: int) -> int:
        require(self._types.get(event_id) in SIGNAL_TYPES)
        return event_id
