"""The checks' view of one address space: its allocations to the byte, and what was found there."""

import os
import weakref
from collections.abc import Callable
from enum import IntEnum

from rukh.checks._native import ffi, lib
from rukh.checks.evidence import Evidence
from rukh.engine import AddressSpace
from rukh.engine.pointers import address_of, owned
from rukh.engine.protocols import KernelObserver
from rukh.memory.space import Unmapped
from rukh.vgpu.symbols import KernelSymbol, is_built_by_rocr, kernel_at

LARGEST_POISONED = 1 << 30  # poisoning touches every page, so larger allocations count as written
_PIECE = 1 << 20


class Contents(IntEnum):
    WRITTEN = lib.RUKH_WRITTEN
    UNWRITTEN = lib.RUKH_UNWRITTEN
    SHARED = lib.RUKH_SHARED
    OVER_PCIE = lib.RUKH_OVER_PCIE
    CONSTANT = lib.RUKH_CONSTANT


class ShadowMap:
    """A `rukh.engine.protocols.SpaceObserver`."""

    def __init__(
        self,
        space: AddressSpace,
        poisons: bool,
        choose: Callable[[str, bool], KernelObserver | None],
    ) -> None:
        """`choose` takes a kernel's name, and whether it is one that ROCr has built."""
        self._space, self._poisons, self._choose = weakref.proxy(space), poisons, choose
        self.before_unmapping: Callable[[int, int], None] = lambda address, size: None
        self.symbols: dict[int, KernelSymbol] = {}  # of the kernels last prepared, by descriptor
        self.unchecked: set[int] = set()  # the descriptors of those that no check sees
        self._sizes: dict[int, int] = {}  # of the mappings
        self._native = owned(lib.rukh_shadow_map_new(), lib.rukh_shadow_map_free)
        self.pointer = address_of(self._native)

    def of_kernel(self, descriptor_address: int) -> KernelObserver | None:
        symbol = self.symbols[descriptor_address] = kernel_at(self._space, descriptor_address)
        chosen = self._choose(symbol.name, is_built_by_rocr(self._space, descriptor_address))
        if chosen:
            self.unchecked.discard(descriptor_address)
        else:
            self.unchecked.add(descriptor_address)
        return chosen

    def mapped(self, address: int, size: int) -> None:
        self._sizes[address] = size
        self.forget(address, size)

    def unmapping(self, address: int) -> None:
        self.before_unmapping(address, self._sizes.pop(address, 0))

    def declare(self, address: int, size: int, reach: int, contents: Contents) -> None:
        """The program asked for `size` bytes; up to `reach` bytes are its padding. To be judged
        UNWRITTEN, memory is filled with a value that stands for that."""
        if contents is Contents.UNWRITTEN:
            wanted = self._poisons and size <= LARGEST_POISONED
            if not (wanted and self._poison(address, size + -size % 4)):
                contents = Contents.WRITTEN
        self._check(lib.rukh_extents_declare(self._native, address, size, reach, contents))

    def _poison(self, address: int, size: int) -> bool:
        """False if this space does not map the memory."""
        piece = lib.RUKH_POISON.to_bytes(4, "little") * (min(size, _PIECE) // 4)
        try:
            for done in range(0, size, _PIECE):
                self._space.write(address + done, piece[: size - done])
        except Unmapped as error:
            return error.address > address
        return True

    def retire(self, address: int) -> None:
        """The program has freed it. That is remembered until its addresses are used again."""
        self._check(lib.rukh_extents_set(self._native, address, lib.RUKH_FREED))

    def forget(self, address: int, size: int) -> None:
        self._check(lib.rukh_extents_declare(self._native, address, size, 0, Contents.WRITTEN))

    def room_at(self, address: int) -> int | None:
        room: int = lib.rukh_extents_room(self._native, address)
        return None if room < 0 else room

    def take_findings(self) -> list[Evidence]:
        """Those since the last call, oldest first."""
        found, findings = ffi.new("rukh_finding *"), []
        while lib.rukh_take_finding(self._native, found):
            findings.append(Evidence.of(found))
        return findings

    @staticmethod
    def finding_at(address: int) -> Evidence:
        """The `rukh_finding` there."""
        return Evidence.of(ffi.cast("rukh_finding *", address))

    @staticmethod
    def _check(error: int) -> None:
        if error:
            raise OSError(error, os.strerror(error))
