"""Fast paths for a chunk's access: tests of how its addresses lie, with their bounds checks."""

from dataclasses import dataclass
from enum import IntFlag

from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.lower.chunks import CHUNK
from rukh.engine.cpu.lower.code import Code, Function
from rukh.ir.block import Access, Space
from rukh.llvm.emitter import ALWAYS, Value, i32, i32s, i64

WORD_MAX = 0xFFFFFFFF


class Pattern(IntFlag):
    CONSECUTIVE = 1
    UNIFORM = 2
    SCATTERED = 4
    LONE = 8  # one active lane, which any of the others serves


@dataclass(frozen=True)
class Region:
    """Host memory that an access may touch: addresses from `start` on, `size` bytes of them."""

    start: Value
    size: Value
    host: Value

    def find(
        self, code: Code, address: Value, span: int, provided: Value = ALWAYS
    ) -> tuple[Value, Value]:
        """Whether `span` bytes at the address are inside, and where they are."""
        # The proviso is folded into the limit, which accesses can share.
        room = code.select(provided, code.intrinsic("usub.sat", self.size, span - 1), 0)
        offset = code.sub(address, self.start)
        return code.compare("ult", offset, room), code.at(self.host, offset)


NOWHERE = Region(i64(0), i64(0), Value("ptr", "null"))


def region_of(access: Access, function: Function, before: Code, code: Code) -> Region:
    """The wave's LDS or scratch, or a TLB entry. What no lane can change is read in `before`."""
    space = access.place.space
    if space is not Space.GLOBAL:
        name = space.name.lower()
        size = before.load_once("i32", before.field("wave", f"{name}_bytes"))
        host = before.load_once("ptr", before.field("wave", name))
        return Region(i64(0), before.zext(size, "i64"), host)
    site = function.site(before, access.instruction)
    size_of_entry, tlb = ffi.sizeof("rukh_tlb_entry"), before.field("thread", "tlb")
    if not access.is_load:
        tlb = before.at(tlb, lib.RUKH_TLB_ENTRIES * size_of_entry)
    entry = before.at(tlb, site, f"[{size_of_entry} x i8]")
    fields = (("i64", "start"), ("i64", "size"), ("ptr", "host"))
    return Region(*(code.load(kind, code.field("tlb_entry", name, entry)) for kind, name in fields))


@dataclass(frozen=True)
class Addresses:
    """A chunk's addresses: `base` plus each lane's `high` and `low` words.

    Outside global memory they wrap at 32 bits.
    """

    code: Code
    space: Space
    size: int
    base: Value  # i64 for global memory, else i32
    low: Value
    high: Value | None
    mask: Value | None  # None if every lane is active
    bits: Value  # of the mask, as an i64

    def _first(self, words: Value) -> Value:
        lane = self.code.intrinsic("cttz", self.bits, ALWAYS) if self.mask else 0
        return self.code.extract(words, lane)

    def _differences(self, words: Value) -> Value:
        """The bits in which each lane differs from the first active one."""
        return self.code.xor(words, self.code.broadcast(self._first(words)))

    def _all_agree(self, differences: Value) -> Value:
        """Whether each active lane has no differences, and the same high word."""
        code = self.code
        if self.high:
            differences = code.or_(differences, self._differences(self.high))
        return code.all_zero(code.and_(differences, self.mask) if self.mask else differences)

    def _origin(self) -> Value:
        """In global memory, the address of a lane whose low word is zero."""
        code = self.code
        if not self.high:
            return self.base
        return code.add(self.base, code.shl(code.zext(self._first(self.high), "i64"), 32))

    def _address(self, low: Value) -> Value:
        code = self.code
        if self.space is Space.GLOBAL:
            return code.add(self._origin(), code.zext(low, "i64"))
        return code.zext(code.add(low, self.base), "i64")

    def of_lane(self, low: Value, high: Value | None) -> Value:
        """A lane's address, given its own words."""
        if self.space is not Space.GLOBAL:
            return self._address(low)
        return self.code.add(self.base, self.code.join(low, high or i32(0)))

    def in_steps(self, region: Region, step: int) -> tuple[Value, Value]:
        """Whether lanes are `step` bytes apart and all in the region; and lane 0's pointer."""
        code, span = self.code, step * (CHUNK - 1) + self.size
        starts = code.add(i32s(range(0, -step * CHUNK, -step)), self.low) if step else self.low
        start, agree = self._first(starts), self._all_agree(self._differences(starts))
        if step and self.space is Space.GLOBAL:
            does_not_wrap = code.compare("ule", start, -span)
            agree = code.and_(agree, does_not_wrap)
        return region.find(code, self._address(start), span, provided=agree)

    def scattered(self, region: Region) -> tuple[Value, Value, Value]:
        """Whether all lanes are in the region; a host pointer; and each lane's offset from it.

        An inactive lane's offset is zero, which is safe to read.
        """
        code = self.code
        last = code.sub(region.size, self.size)
        if self.space is Space.GLOBAL:
            # The range of low words that fall in the region, given the first lane's high word.
            lowest = code.sub(region.start, self._origin())
            highest = code.intrinsic("smin", code.add(lowest, last), WORD_MAX)
            floor = code.intrinsic("smax", lowest, 0)
            host = code.at(region.host, code.sub(floor, lowest))
            exists, last = code.compare("sle", floor, highest), code.sub(highest, floor)
            shift = code.sub(0, code.trunc(floor, "i32"))
        else:
            host, shift, exists = region.host, self.base, code.compare("sge", last, 0)
        offsets = code.add(self.low, code.broadcast(shift))
        clamped = code.intrinsic("umin", offsets, code.broadcast(code.trunc(last, "i32")))
        if self.space is Space.SCRATCH:  # an access that straddles words takes the slow path
            clamped = code.and_(clamped, -min(self.size, 4))
        inside = self._all_agree(code.xor(offsets, clamped))
        if self.mask:
            offsets = code.and_(offsets, self.mask)
        return code.and_(inside, exists), host, offsets
