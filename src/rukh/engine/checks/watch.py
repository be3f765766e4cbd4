"""The checks' view of one address space: its allocations to the byte, and what was found there."""

import os
import weakref
from collections.abc import Callable
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from rukh.engine._native import ffi, lib
from rukh.engine.checks.findings import Evidence
from rukh.settings import Check

if TYPE_CHECKING:
    from rukh.engine.space import AddressSpace

LARGEST_POISONED = 1 << 30  # poisoning touches every page, so larger allocations count as written
_PIECE = 1 << 20


class Contents(IntEnum):
    WRITTEN = lib.RUKH_WRITTEN
    UNWRITTEN = lib.RUKH_UNWRITTEN
    SHARED = lib.RUKH_SHARED
    CONSTANT = lib.RUKH_CONSTANT


class Watch:
    def __init__(self, space: "AddressSpace") -> None:
        self._space = weakref.proxy(space)
        self.before_unmapping: Callable[[], None] = lambda: None  # while code can still be read
        self.extents: Any = ffi.gc(lib.rukh_extents_new(), lib.rukh_extents_free)
        if self.extents == ffi.NULL:
            raise MemoryError

    def declare(self, address: int, size: int, reach: int, contents: Contents) -> None:
        """The program asked for `size` bytes; up to `reach` bytes are its padding. To be judged
        UNWRITTEN, memory is filled with a value that stands for that."""
        if contents is Contents.UNWRITTEN:
            wanted = Check.INIT in self._space.engine.settings.checks and size <= LARGEST_POISONED
            if not (wanted and self._poison(address, size + -size % 4)):
                contents = Contents.WRITTEN
        self._check(lib.rukh_extents_declare(self.extents, address, size, reach, contents))

    def _poison(self, address: int, size: int) -> bool:
        """False if this space does not map the memory."""
        piece = ffi.from_buffer(lib.RUKH_POISON.to_bytes(4, "little") * (min(size, _PIECE) // 4))
        counts = ((done, min(_PIECE, size - done)) for done in range(0, size, _PIECE))
        return all(
            lib.rukh_space_copy(self._space.native, address + done, piece, count, lib.RUKH_WRITE)
            for done, count in counts
        )

    def retire(self, address: int) -> None:
        """The program has freed it. That is remembered until its addresses are used again."""
        self._check(lib.rukh_extents_retire(self.extents, address))

    def forget(self, address: int, size: int) -> None:
        self._check(lib.rukh_extents_declare(self.extents, address, size, 0, Contents.WRITTEN))

    def room_at(self, address: int) -> int | None:
        room: int = lib.rukh_extents_room(self.extents, address)
        return None if room < 0 else room

    def take_findings(self) -> list[Evidence]:
        """Those since the last call, oldest first."""
        found, findings = ffi.new("rukh_finding *"), []
        while lib.rukh_engine_take_finding(self._space.engine.native, self._space.native, found):
            findings.append(Evidence.of(found))
        return findings

    @staticmethod
    def _check(error: int) -> None:
        if error:
            raise OSError(error, os.strerror(error))
