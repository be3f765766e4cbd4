"""Device functions that all lanes of a wave call together.

`width` splits the wave into independent sections of that many lanes.
"""

from typing import Any

from rukh import lang
from rukh.lang import device, lane_id, select, unroll, wave_size
from rukh.prim.items import (
    Function,
    Items,
    add,
    advanced,
    combine,
    holds,
    less,
    shared_like,
    typed_like,
)
from rukh.prim.layout import Layout, dealt

__all__ = [
    "exchange",
    "exclusive_scan",
    "inclusive_scan",
    "load",
    "match",
    "reduce",
    "sort",
    "sort_stable",
    "store",
]

_ROW = 16  # the lanes among which DPP shifts
_ROW_BROADCASTS = {16: 0x142, 32: 0x143}


@device
def _lanes(width: int | None) -> int:
    lanes = wave_size() if width is None else width
    assert lanes in _spans(2 * wave_size()), (
        f"a width is a power of two up to {wave_size()}, not {width!r}"
    )
    return lanes


def _spans(width: int) -> list[int]:
    return [1 << step for step in range(width.bit_length() - 1)]


@device
def _layout(arrangement: str, count: int, width: int | None) -> Layout:
    lanes = _lanes(width)
    return dealt(arrangement, count, lane_id() % lanes, lanes, lanes)


@device
def load(
    source: Any,
    count: int,
    start: Any = 0,
    valid: Any = None,
    default: Any = None,
    arrangement: str = "blocked",
    width: int | None = None,
) -> Items:
    return _layout(arrangement, count, width).load(source, start, valid, default)


@device
def store(
    sink: Any,
    items: Items,
    start: Any = 0,
    valid: Any = None,
    arrangement: str = "blocked",
    width: int | None = None,
) -> None:
    _layout(arrangement, len(items), width).store(sink, items, start, valid)


@device
def exchange(items: Items, before: str, after: str, width: int | None = None) -> Items:
    """From one arrangement to another."""
    count = len(items)
    everyones = shared_like(items[0], lang.group_size() * count)
    tile = advanced(everyones, (lang.thread_id() & -_lanes(width)) * count)
    store(tile, items, arrangement=before, width=width)
    lang.wave_barrier()
    moved = load(tile, count, arrangement=after, width=width)
    lang.wave_barrier()
    return moved


@device
def inclusive_scan(item: Any, op: Function = add, width: int | None = None) -> Any:
    lanes, lane = _lanes(width), lane_id()
    row = min(lanes, _ROW)
    for span in _spans(lanes):
        if span < row:
            earlier, applies = lang.shuffle_up(item, span, row), lane % row >= span
        elif lang.target().has_dpp_between_rows:
            earlier, applies = lang.dpp(item, _ROW_BROADCASTS[span]), lane & span != 0
        else:
            earlier, applies = lang.shuffle(item, span - 1, 2 * span), lane & span != 0
        item = select(applies, combine(op, earlier, item), item)
    return item


@device
def exclusive_scan(
    item: Any, op: Function = add, initial: Any = 0, width: int | None = None
) -> Any:
    first = typed_like(item, initial)
    before = lang.shuffle_up(inclusive_scan(item, op, width), 1, width)
    return select(lane_id() % _lanes(width) == 0, first, combine(op, first, before))


@device
def reduce(item: Any, op: Function = add, width: int | None = None) -> Any:
    """Every lane gets the result."""
    return lang.shuffle(inclusive_scan(item, op, width), _lanes(width) - 1, width)


@device
def match(label: Any, bits: int) -> Any:
    """A mask of the lanes whose labels have the same low bits as this lane's."""
    halves = [lang.u32(0) for _ in unroll(wave_size() // 32)]
    for bit in unroll(bits):
        own = lang.i32(label) << 31 - bit >> 31
        ones = lang.ballot(own != 0)
        halves = [half | lang.u32(ones >> 32 * k) ^ lang.u32(own) for k, half in enumerate(halves)]
    mask = lang.integer_type(wave_size())
    return ~(mask(halves[0]) | mask(halves[-1]) << wave_size() - 32)


@device
def sort(item: Any, compare: Function = less, width: int | None = None) -> Any:
    """A bitonic network, over one item in each lane."""
    lane = lane_id()
    for half in _spans(_lanes(width)):
        # A stage begins by mirroring, so that every comparison is in the same direction.
        for span in reversed(_spans(2 * half)):
            other = lang.shuffle_xor(item, 2 * half - 1 if span == half else span)
            low, high = select(lane & span, (other, item), (item, other))
            item = select(holds(compare, high, low), other, item)
    return item


@device
def sort_stable(item: Any, compare: Function = less, width: int | None = None) -> Any:
    def with_ties_by_lane(a: Any, b: Any) -> Any:
        return select(a[1] < b[1], ~holds(compare, b[0], a[0]), holds(compare, a[0], b[0]))

    return sort((item, lane_id()), with_ties_by_lane, width)[0]
