"""The general kernels, each with the function that launches it."""

import math
from typing import Any, NamedTuple

import numpy as np

from rukh import lang
from rukh.lang import Const, device, group_id, kernel, select, thread_id
from rukh.prim import block
from rukh.prim.items import Function, bind, combine, less, read, read_as, write
from rukh.prim.job import Array, Job, item_bytes
from rukh.prim.lookback import Chain, take_tile

_SHARED_BINS = 2048
_TILES_PER_HISTOGRAM = 16  # enough that adding a workgroup's counts to the whole costs little


@kernel
def for_each_tile(body: Function, n: int, items: Const[int]) -> None:
    start = group_id() * lang.group_size() * items
    for index in range(
        start + thread_id(), min(start + lang.group_size() * items, n), lang.group_size()
    ):
        body(index)


def for_each(job: Job, n: int, body: Function) -> None:
    """Calls `body(index)`."""
    config = job.config("for_each")
    job.launch(for_each_tile, config, config.tiles(n), body, n)


@device
def _move(source: Any, sink: Any, index: Any) -> None:
    write(sink, index, read(source, index))


def move(job: Job, n: int, source: Any, sink: Any) -> Any:
    for_each(job, n, bind(_move, source, sink))
    return sink


@device
def _constant(item: Any, _: Any) -> Any:
    return item


def filled(job: Job, shape: tuple[int, ...], item: Any) -> Any:
    return move(job, math.prod(shape), bind(_constant, item), job.empty(item, shape))


@kernel
def reduce_tiles(
    source: Any, op: Function, initial: Any, totals: Any, n: int, items: Const[int]
) -> None:
    start = group_id() * lang.group_size() * items
    total = block.reduce(block.load(source, items, start, n - start), op, n - start)
    if thread_id() == 0:
        if initial is not None:
            total = select(lang.group_count() == 1, combine(op, initial, total), total)
        write(totals, group_id(), total)


def reduce_all(job: Job, n: int, source: Any, zero: Any, op: Function, initial: Any) -> Any:
    """Of at least one item, which has the types of `zero`."""
    config = job.config("reduce", item_bytes(zero))
    while True:
        tiles = config.tiles(n)
        totals = job.empty(zero, tiles if tiles > 1 else ())
        job.launch(reduce_tiles, config, tiles, bind(read_as, zero, source), op, initial, totals, n)
        if tiles == 1:
            return totals
        source, n = totals, tiles


class Step(NamedTuple):
    """An item of a scan, and the totals on either side of it."""

    item: Any
    before: Any  # for the very first item, the initial value if there is one
    through: Any


@kernel
def scan_tiles(
    source: Any,
    op: Function,
    initial: Any,
    sink: Function,
    tickets: Any,
    chain: Chain,
    n: int,
    items: Const[int],
) -> None:
    tile = take_tile(tickets)
    start = tile * lang.group_size() * items
    own = block.load(source, items, start, n - start)
    before, through, _ = block.scan(own, op, lambda total: chain.carry(tile, op, initial, total))
    steps = tuple(Step(*parts) for parts in zip(own, before, through, strict=True))
    block.store(sink, steps, start, n - start)


def scan_all(
    job: Job, n: int, source: Any, zero: Any, op: Function, initial: Any, sink: Function
) -> None:
    """Calls `sink(index, step)`."""
    config = job.config("scan", item_bytes(zero))
    tiles = config.tiles(n)
    words = job.gpu.zeros(1 + tiles, np.int32)
    chain = Chain(words[1:], job.empty(zero, 2 * tiles))
    typed = bind(read_as, zero, source)
    job.launch(scan_tiles, config, tiles, typed, op, initial, sink, words[:1], chain, n)


@kernel
def count_tiles(
    bins_of: Function,
    source: Any,
    counts: Any,
    bins: int,
    n: int,
    in_lds: Const[bool],
    items: Const[int],
) -> None:
    tally = lang.shared(lang.u32, _SHARED_BINS) if in_lds else counts
    if in_lds:
        block.clear(tally, bins)

    def count(_: Any, item: Any) -> None:
        for index in bins_of(item):
            if lang.u32(index) < lang.u32(bins):
                lang.atomic_add(tally + index, 1, scope="group" if in_lds else "device")

    size = lang.group_size() * items
    for start in range(group_id() * size, n, lang.group_count() * size):
        own = block.load(source, items, start, n - start, arrangement="striped")
        block.store(count, own, start, n - start, "striped")
    if in_lds:
        lang.barrier()
        for index in range(thread_id(), bins, lang.group_size()):
            if tally[index]:
                lang.atomic_add(counts + index, tally[index])


def count_all(job: Job, n: int, source: Any, bins_of: Function, bins: int) -> Any:
    """`bins_of(item)` gives a tuple of the bins that an item adds to. Those out of range don't."""
    config, counts = job.config("histogram"), job.gpu.zeros(bins, np.int64)
    groups = -(-config.tiles(n) // _TILES_PER_HISTOGRAM)
    job.launch(count_tiles, config, groups, bins_of, source, counts, bins, n, bins <= _SHARED_BINS)
    return counts


@device
def _try(test: Function, found: Any, index: Any) -> None:
    if index < lang.atomic_load(found) and test(index):
        lang.atomic_min(found, index)


def find_first(job: Job, n: int, test: Function, otherwise: int) -> Any:
    """The least index that passes, as an array of no dimensions. `otherwise` is at least `n`."""
    found = job.gpu.to_device(np.int64(otherwise))
    for_each(job, n, bind(_try, test, found))
    return found


@device
def _descends(x: Any, index: Any) -> Any:
    return less(x[index + 1], x[index])


def require_ascending(job: Job, name: str, x: Array) -> None:
    place = int(find_first(job, x.size - 1, bind(_descends, x), x.size).numpy())
    if place < x.size:
        raise job.error(f"{name} must not decrease, but {name}[{place + 1}] does")
