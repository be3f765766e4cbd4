"""Onesweep radix sort (Adinets and Merrill, 2022): one launch counts every digit of every key,
and then each digit takes one launch, in which tiles look back for where their keys go."""

from typing import Any, NamedTuple

import numpy as np

from rukh import lang
from rukh.lang import Const, device, i32, kernel, select, unroll
from rukh.prim import block, kernels
from rukh.prim.block import RADIX_BITS
from rukh.prim.config import Config
from rukh.prim.items import Items, bind, write
from rukh.prim.job import Array, Columns, Job, item_bytes, optional
from rukh.prim.lookback import count_before, publish_count, take_tile
from rukh.prim.ordering import radix_bits
from rukh.prim.segments import segment_numbers

_RADIX = 1 << RADIX_BITS


class _Digit(NamedTuple):
    shift: int
    mask: int
    descending: bool

    @device
    def of(self, key: Any) -> Any:
        return i32(radix_bits(key, self.descending) >> self.shift) & self.mask & _RADIX - 1


@device
def _bins(digits: tuple[_Digit, ...], key: Any) -> Items:
    return tuple(k * _RADIX + digit.of(key) for k, digit in enumerate(digits))


@device
def _digit_offsets(tile: Any, ranked: block.Ranked, totals: Any, words: Any) -> Any:
    """For each digit, what turns a rank in this tile into a place in the output."""
    digits, offsets = block.own_digits(RADIX_BITS), lang.shared(i32, _RADIX)
    own_words = words + lang.i64(tile) * _RADIX
    firsts = tuple(i32(0) for _ in digits)
    if tile == 0:
        firsts = block.exclusive_scan(tuple(i32(totals[d]) if d < _RADIX else 0 for d in digits))
    else:
        for digit, count in zip(digits, ranked.counts, strict=True):
            if digit < _RADIX:
                publish_count(own_words + digit, count, False)
    for k in unroll(len(digits)):
        if digits[k] < _RADIX:
            word = own_words + digits[k]
            first = firsts[k] if tile == 0 else count_before(word, _RADIX)
            publish_count(word, first + ranked.counts[k], True)
            offsets[digits[k]] = first - ranked.starts[k]
    lang.barrier()
    return offsets


@kernel
def onesweep(
    source: Any,
    sink: Any,
    digit: _Digit,
    totals: Any,
    tickets: Any,
    words: Any,
    n: int,
    items: Const[int],
) -> None:
    tile = take_tile(tickets)
    start = tile * lang.group_size() * items
    valid, layout = n - start, block.layout(items, "warp_striped")
    own = layout.load(source, start, valid, None)
    digits = tuple(digit.of(item[0]) for item in own)
    if valid < layout.tile_size:  # the greatest digit ranks the padding last
        pairs = zip(layout.places(), digits, strict=True)
        digits = tuple(select(place < valid, found, _RADIX - 1) for place, found in pairs)
    ranked = block.rank_digits(digits, RADIX_BITS)
    offsets = _digit_offsets(tile, ranked, totals, words)

    def place(rank: Any, item: Any) -> None:
        write(sink, lang.u32(offsets[digit.of(item[0])] + i32(rank)), item)

    # Sorted within the tile first, neighbouring lanes mostly write to neighbouring addresses.
    block.store(place, block.scatter(own, ranked.ranks, "striped"), 0, valid, "striped")


def _sort(job: Job, columns: Items, begin: int, end: int, descending: bool) -> Any:
    """By those bits of the first column."""
    n, config = columns[0].size, job.config("radix_sort", item_bytes(columns))
    digits = tuple(
        _Digit(shift, (1 << min(RADIX_BITS, end - shift)) - 1, bool(descending))
        for shift in range(begin, end, RADIX_BITS)
    )
    buffers = [job.empty(columns, n) for _ in range(2 if len(digits) > 1 else 1)]
    if not digits:
        return kernels.move(job, n, columns, buffers[0])
    totals = kernels.count_all(job, n, columns[0], bind(_bins, digits), len(digits) * _RADIX)
    tiles = config.tiles(n)
    states = job.gpu.zeros((len(digits), 1 + tiles * _RADIX), np.uint32)
    for k, digit in enumerate(digits):
        sink, tickets, words = buffers[k % 2], states[k, :1], states[k, 1:]
        job.launch(
            onesweep, config, tiles, columns, sink, digit, totals[k * _RADIX :], tickets, words, n
        )
        columns = sink
    return columns


def _bit_range(job: Job, keys: Array, begin_bit: int, end_bit: int | None) -> tuple[int, int]:
    job.require_single("keys")
    bits = 8 * keys.dtype.itemsize
    end = bits if end_bit is None else job.integer("end_bit", end_bit, 0, bits)
    return job.integer("begin_bit", begin_bit, 0, end), end


def radix_sort(
    keys: Array,
    values: Columns | None = None,
    *,
    descending: bool = False,
    begin_bit: int = 0,
    end_bit: int | None = None,
    config: Config | None = None,
) -> Any:
    """The keys in stable order; or, with values, the keys and the values."""
    job = Job("radix_sort", config, keys=keys, **optional(values=values))
    columns = (keys,) if values is None else (keys, values)
    result = _sort(job, columns, *_bit_range(job, keys, begin_bit, end_bit), descending)
    return result[0] if values is None else result


def segmented_radix_sort(
    keys: Array,
    offsets: Array,
    values: Columns | None = None,
    *,
    descending: bool = False,
    begin_bit: int = 0,
    end_bit: int | None = None,
    config: Config | None = None,
) -> Any:
    """The same within each `keys[offsets[k]:offsets[k + 1]]`."""
    job = Job("segmented_radix_sort", config, keys=keys, offsets=offsets, **optional(values=values))
    bits = _bit_range(job, keys, begin_bit, end_bit)
    segments = segment_numbers(job, offsets, keys.size)
    carried = () if values is None else (values,)
    # The segment's number is the key's most significant part, so it is sorted by last.
    keys, segments, *rest = _sort(job, (keys, segments, *carried), *bits, descending)
    _, keys, *rest = _sort(job, (segments, keys, *rest), 0, (offsets.size - 2).bit_length(), False)
    return (keys, *rest) if rest else keys
