"""Buffer resources: where an index and an offset point, and whether that is in range.

The units of `records` on each generation are as Mesa's radeonsi driver documents them. That
`soffset` counts against them, and what format 0 does, was measured for AMD's rocjitsu emulator.
"""

from collections.abc import Iterator

from rukh.ir.block import Place, Space
from rukh.ir.ops import Op, Type, intern
from rukh.ir.values import U32, U64, Mask, lane_id, select
from rukh.isa.operands import Operands

_UNLIMITED = 0xFFFFFFFF
# Each data format, in order from 1: its components' widths from the lowest bit, then the number
# formats that it has on gfx10 and from gfx11, which count through these pairs.
DATA_FORMATS = (
    ((8,), "012345", "012345"),
    ((16,), "0123457", "0123457"),
    ((8, 8), "012345", "012345"),
    ((32,), "457", "457"),
    ((16, 16), "0123457", "0123457"),
    ((11, 11, 10), "0123457", "7"),
    ((10, 11, 11), "0123457", "7"),
    ((2, 10, 10, 10), "012345", "0145"),
    ((10, 10, 10, 2), "012345", "012345"),
    ((8, 8, 8, 8), "012345", "012345"),
    ((32, 32), "457", "457"),
    ((16, 16, 16, 16), "0123457", "0123457"),
    ((32, 32, 32), "457", "457"),
    ((32, 32, 32, 32), "457", "457"),
)


def formats(format_bits: int) -> Iterator[tuple[int, tuple[int, ...], int]]:
    """Each valid data format with its widths and a number format, as gfx10 counts them from 1."""
    for data, (widths, older, newer) in enumerate(DATA_FORMATS, 1):
        for number in newer if format_bits == 6 else older:
            yield data, widths, int(number)


def bytes_in_range(offset: U32, limit: U32, size: int) -> U32:
    """Each word of an access is checked by itself."""
    return (limit - offset.min(limit)).min(size) & -min(size, 4)


def scalar_offset(i: Operands) -> U32:
    return i.uniform("soffset", U32) if i.has("soffset") else U32(0)


class Buffer:
    """An instruction's use of its descriptor. A `typed` one converts its data by a format."""

    def __init__(self, i: Operands, typed: bool = False) -> None:
        i.reject("tfe")
        self._i, target = i, i.target
        base_low, layout, self._records, self.options = i.uniform_words("srsrc")
        self._base = U64.pack(base_low, layout & 0xFFFF)
        layout, self.options = i.ir.settled(layout & 0xFFFF0000), i.ir.settled(self.options)
        self._start = self._base + scalar_offset(i).widen()
        self._adds_lane = self.options.bit(23)
        self._stride = layout.field(16, 14)
        if target.buffer_format_extends_stride and not typed:
            self._stride |= select(self._adds_lane, self.options.field(15, 4) << 14, 0)
        self._swizzled, self._element_bytes = layout >> 31 != 0, U32(4)
        if target.buffer_element_size == "options":
            self._element_bytes = U32(2) << self.options.field(19, 2)
        elif target.buffer_element_size == "swizzle":
            self._swizzled, self._element_bytes = layout >> 30 != 0, U32(2) << layout.field(30, 2)

        self.is_bound = self._is_bound(typed)

        given = i.lane_words("addr") if i.has("addr") else []
        self._index = select(self._adds_lane, U32(-1), 0) & lane_id()
        if i.fixed("idxen"):
            self._index += given[0]
        self._offset = given[-1] + i.field("offset") if i.fixed("offen") else i.field("offset")

    def _is_bound(self, typed: bool) -> Mask:
        """False for a descriptor of format 0: its loads give zero, and its stores do nothing."""
        if format_bits := self._i.target.buffer_format_bits:
            return self.options.field(12, format_bits) != 0
        has_format = self.options.field(15, 4) != 0
        return has_format if typed else has_format | self._adds_lane

    def _position(self) -> U32:
        """A swizzled buffer interleaves the elements of a group of records.

        One formula serves plain buffers too, so that lanes never have to choose between two.
        """
        group_shift = select(self._swizzled, self.options.field(21, 2) + 3, 0)
        in_group = self._index & ((U32(1) << group_shift) - 1)
        in_element = self._offset & (self._element_bytes - 1)
        record = (self._index - in_group) * self._stride + in_group * self._element_bytes
        return ((self._offset - in_element) << group_shift) + in_element + record

    def _limits(self) -> tuple[U32, U32, U32]:
        """The end of the indices; and an offset that is checked, with its end."""
        chooser, records, stride = self._i.target.buffer_range_rule, self._records, self._stride
        indexed = Mask(self._i.fixed("idxen"))
        past_soffset = records - scalar_offset(self._i).min(records)
        if chooser == "select":
            rule = self.options.field(28, 2)
            records = select(rule == 3, past_soffset, records)
            rule = select((rule == 3) & self._swizzled & (stride != 0), 0, rule)
            bound = select(records == 0, 0, U32(_UNLIMITED))
            end = select(rule == 3, records, select(rule == 0, stride, bound))
            return select(rule < 2, records, _UNLIMITED), self._offset, end
        if chooser == "index":
            by_record = indexed & (stride != 0)
            end = select(by_record | (self._adds_lane & ~indexed), _UNLIMITED, past_soffset)
            return select(by_record, records, _UNLIMITED), self._offset, end
        by_record = (stride != 0) & (self._swizzled if chooser == "swizzle" else Mask(1))
        record_end = select(indexed | self._adds_lane, stride, _UNLIMITED)
        checked = select(by_record, self._offset, self._position())
        end = select(by_record, record_end, past_soffset)
        return select(by_record, records, _UNLIMITED), checked, end

    def _place(self, lanes: Mask, size: int, whole: U32 | None) -> Place:
        i = self._i
        if i.fixed("addr64"):  # which has no range
            base = self._start + i.field("offset").widen()
            length = select(self.is_bound, U32(size) if whole is None else whole, 0).node
            return Place(Space.GLOBAL, i.lanes("addr", U64).node, lanes.node, base.node, length)
        index_end, checked, end = self._limits()
        end = select(self._index < index_end, select(self.is_bound, end, 0), 0)
        if whole is None:
            allowed = bytes_in_range(checked, end, size)
        else:
            allowed = select(end - checked.min(end) < whole, 0, whole)
        position = self._position()
        return Place(Space.GLOBAL, position.node, lanes.node, self._start.node, allowed.node)

    def element(self, size: U32) -> Place:
        """Where a typed element is. It is in range or out of it as a whole."""
        self._i.refuse_if(self._swizzled & (self._element_bytes < size))
        return self._place(self._i.ir.active, 0, size)

    def places(self, size: int) -> list[Place]:
        i, active = self._i, self._i.ir.active
        too_wide = self._swizzled & (self._element_bytes < size)
        if i.target.architected_scratch or i.fixed("addr64") or i.fixed("idxen"):
            i.refuse_if(too_wide)
            return [self._place(active, size, None)]

        # The wave's own scratch is told apart, so that a stack overflow is reported. Compilers add
        # the wave's offset to the descriptor or to `soffset`, and a frame's as whole rows of lanes.
        scratch = U64(intern(Op.SCRATCH_BASE, Type.I64))
        wave_size, into_scratch = i.ir.wave_size, (self._start - scratch).low()
        is_scratch = self._swizzled & self._adds_lane & (into_scratch & (4 * wave_size - 1) == 0)
        is_scratch &= scratch - self._base <= scalar_offset(i).widen()
        i.refuse_if(too_wide & ~is_scratch)
        frame = into_scratch >> (wave_size.bit_length() - 1)
        return [
            self._place(active & ~is_scratch, size, None),
            Place(Space.SCRATCH, (self._offset + frame).node, (active & is_scratch).node),
        ]
