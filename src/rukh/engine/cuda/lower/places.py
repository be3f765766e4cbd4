"""Where a kernel's accesses go: the memories that it has, and each lane's address."""

from typing import NamedTuple

from rukh.analysis.addresses import without_constants
from rukh.analysis.graph import Site
from rukh.engine.cuda.abi import (
    ARGUMENTS,
    ENTRY_BYTES,
    MAX_TLB_ENTRIES,
    Request,
    Speculation,
    offset_of_root,
)
from rukh.engine.cuda.lower.values import Values
from rukh.engine.cuda.lower.warp import Lanes
from rukh.ir.block import Access, Action, Space
from rukh.llvm.emitter import Value, i32

REQUESTS = {Action.LOAD: Request.LOAD, Action.STORE: Request.STORE, Action.ATOMIC: Request.LOCATE}


class Tlb:
    """The mappings that the host is to look up before each launch."""

    def __init__(self, argument_bytes: int) -> None:
        self.speculations: list[Speculation] = []
        self._first = ARGUMENTS + argument_bytes

    @property
    def end(self) -> int:
        return self._first + len(self.speculations) * ENTRY_BYTES

    def offset(self, site: Site, access: Access) -> int:
        """That of the access's entry in the parameters, or zero if it has none."""
        wanted = Speculation(tuple(map(offset_of_root, site.roots)), REQUESTS[access.action])
        if wanted not in self.speculations:
            if not site.roots or len(self.speculations) == MAX_TLB_ENTRIES:
                return 0
            self.speculations.append(wanted)
        return self._first + self.speculations.index(wanted) * ENTRY_BYTES


class Memories(NamedTuple):
    """What is known of a kernel's memories."""

    tlb: Tlb
    fixed_lds: int | None
    has_scratch: bool
    local_bytes: int  # of each lane's scratch, if that is in local memory
    may_spin: bool

    def lacks(self, space: Space) -> bool:
        return (
            self.fixed_lds == 0
            if space is Space.LDS
            else space is Space.SCRATCH and not self.has_scratch
        )

    def keeps_order(self, access: Access) -> bool:
        """Whether other waves may rely on the order of lanes that share a cache line."""
        return self.may_spin and access.may_carry_flags

    def state_space(self, access: Access) -> str:
        """As PTX names it."""
        if access.place.space is Space.LDS:
            return ".shared"
        return ".local" if access.place.space is Space.SCRATCH and self.local_bytes else ".global"


def unit_of(access: Access) -> int:
    """How many bytes one of the card's instructions moves, which must be aligned."""
    in_words = access.place.space is Space.SCRATCH or not access.place.per_lane
    return min(access.size, 4) if in_words or access.size == 12 else access.size


def _address(values: Values, access: Access, half: int) -> tuple[Value, int]:
    """A half's address, as a value and a constant. The value is an i64 if the access is global."""
    warp, place = values.warp, access.place
    if place.space is not Space.GLOBAL:
        node, constant = without_constants(place.offset)
        return values.of(node, half), constant
    base, constant = without_constants(place.base)
    offset = warp.zext(values.of(place.offset, half), "i64")
    return warp.add(values.of(base), offset), constant


def lanes_of(values: Values, access: Access, half: int) -> Lanes:
    place = access.place
    length = values.of(place.length, half) if place.length else i32(access.size)
    address, constant = _address(values, access, half)
    return Lanes(address, constant, values.of(place.mask, half), length)
