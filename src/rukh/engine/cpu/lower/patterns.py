"""Fast paths for a chunk's access: tests of how its addresses lie, with their bounds checks."""

from dataclasses import dataclass
from enum import IntFlag

from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.lower.arithmetic import pack
from rukh.engine.cpu.lower.code import CHUNK, WORDS, Code, indices
from rukh.ir.block import Access, Action, Space

WORD_MAX = 0xFFFFFFFF


class Pattern(IntFlag):
    CONSECUTIVE = 1
    UNIFORM = 2
    SCATTERED = 4
    LONE = 8  # one active lane, which any of the others serves


@dataclass(frozen=True)
class Region:
    """Host memory that an access may touch: addresses from `start` on, `size` bytes of them."""

    start: str
    size: str
    host: str

    def find(self, code: Code, address: str, span: int, provided: str = "true") -> tuple[str, str]:
        """Whether `span` bytes at the address are inside, and where they are."""
        room = code.op(f"call i64 @llvm.usub.sat(i64 {self.size}, i64 {span - 1})")
        if provided != "true":  # folded into the limit, which accesses can share
            room = code.op(f"select i1 {provided}, i64 {room}, i64 0")
        offset = code.op(f"sub i64 {address}, {self.start}")
        return code.op(f"icmp ult i64 {offset}, {room}"), code.at(self.host, offset)


def region_of(access: Access, record: str, before: Code, code: Code) -> Region:
    """What stays the same for a whole wave is read in `before`."""
    space = access.place.space
    if space is not Space.GLOBAL:
        name = space.name.lower()
        size = before.op(f"load i32, ptr {before.field('wave', f'{name}_bytes')}")
        host = before.op(f"load ptr, ptr {before.field('wave', name)}")
        return Region("0", before.op(f"zext i32 {size} to i64"), host)
    site = before.load("i32", before.field("record", "site", record))
    size_of_entry = ffi.sizeof("rukh_tlb_entry")
    table = lib.RUKH_TLB_ENTRIES * size_of_entry * (access.action is not Action.LOAD)
    tlb = before.at(before.field("thread", "tlb"), table)
    entry = before.at(tlb, before.op(f"zext i32 {site} to i64"), f"[{size_of_entry} x i8]")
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
    base: str  # i64 for global memory, else i32
    low: str
    high: str | None
    mask: str | None  # None if every lane is active
    bits: str  # of the mask, as an i64

    def _first_lane(self) -> str:
        return self.code.op(f"call i64 @llvm.cttz(i64 {self.bits}, i1 true)") if self.mask else "0"

    def _first(self, words: str) -> str:
        return self.code.op(f"extractelement {WORDS} {words}, i64 {self._first_lane()}")

    def _differences(self, words: str, expected: str) -> str:
        return self.code.op(f"xor {WORDS} {words}, {self.code.splat('i32', expected)}")

    def _all_agree(self, differences: str) -> str:
        """Whether each active lane has no differences, and the same high word."""
        code = self.code
        if self.high:
            in_high = self._differences(self.high, self._first(self.high))
            differences = code.op(f"or {WORDS} {differences}, {in_high}")
        if self.mask:
            differences = code.op(f"and {WORDS} {differences}, {self.mask}")
        any_set = code.op(f"call i32 @llvm.vector.reduce.or({WORDS} {differences})")
        return code.op(f"icmp eq i32 {any_set}, 0")

    def _origin(self) -> str:
        """In global memory, the address of a lane whose low word is zero."""
        if not self.high:
            return self.base
        high = self.code.op(f"zext i32 {self._first(self.high)} to i64")
        return self.code.op(f"add i64 {self.base}, {self.code.op(f'shl i64 {high}, 32')}")

    def address(self, low: str) -> str:
        code = self.code
        if self.space is Space.GLOBAL:
            return code.op(f"add i64 {self._origin()}, {code.op(f'zext i32 {low} to i64')}")
        return code.op(f"zext i32 {code.op(f'add i32 {low}, {self.base}')} to i64")

    def of_lane(self, low: str, high: str | None) -> str:
        """Given its own words."""
        if self.space is not Space.GLOBAL:
            return self.address(low)
        return self.code.op(f"add i64 {self.base}, {pack(self.code, low, high or '0')}")

    def in_steps(self, region: Region, step: int) -> tuple[str, str]:
        """Whether lanes are `step` bytes apart and all in the region; and lane 0's pointer."""
        code, span = self.code, step * (CHUNK - 1) + self.size
        starts = self.low
        if step:
            distances = indices([-lane * step for lane in range(CHUNK)])
            starts = code.op(f"add {distances}, {self.low}")
        start = self._first(starts)
        agree = self._all_agree(self._differences(starts, start))
        if step and self.space is Space.GLOBAL:
            does_not_wrap = code.op(f"icmp ule i32 {start}, {-span}")
            agree = code.op(f"and i1 {agree}, {does_not_wrap}")
        return region.find(code, self.address(start), span, provided=agree)

    def scattered(self, region: Region) -> tuple[str, str, str]:
        """Whether all lanes are in the region; a host pointer; and each lane's offset from it.

        An inactive lane's offset is zero, which is safe to read.
        """
        code = self.code
        last = code.op(f"sub i64 {region.size}, {self.size}")
        if self.space is Space.GLOBAL:
            # The range of low words that fall in the region, given the first lane's high word.
            lowest = code.op(f"sub i64 {region.start}, {self._origin()}")
            highest = code.op(f"add i64 {lowest}, {last}")
            highest = code.op(f"call i64 @llvm.smin(i64 {highest}, i64 {WORD_MAX})")
            floor = code.op(f"call i64 @llvm.smax(i64 {lowest}, i64 0)")
            host = code.at(region.host, code.op(f"sub i64 {floor}, {lowest}"))
            exists = code.op(f"icmp sle i64 {floor}, {highest}")
            last = code.op(f"sub i64 {highest}, {floor}")
            shift = code.op(f"sub i32 0, {code.op(f'trunc i64 {floor} to i32')}")
        else:
            host, shift, exists = region.host, self.base, code.op(f"icmp sge i64 {last}, 0")
        offsets = code.op(f"add {WORDS} {self.low}, {code.splat('i32', shift)}")
        limit = code.splat("i32", code.op(f"trunc i64 {last} to i32"))
        clamped = code.op(f"call {WORDS} @llvm.umin({WORDS} {offsets}, {WORDS} {limit})")
        if self.space is Space.SCRATCH:  # an access that straddles words takes the slow path
            clamped = code.op(f"and {WORDS} {clamped}, splat (i32 {-min(self.size, 4)})")
        inside = self._all_agree(code.op(f"xor {WORDS} {offsets}, {clamped}"))
        if self.mask:
            offsets = code.op(f"and {WORDS} {offsets}, {self.mask}")
        return code.op(f"and i1 {inside}, {exists}"), host, offsets
