"""Merging, sorting and selecting by comparison. All of it is stable."""

from typing import Any

from rukh import lang
from rukh.lang import Const, device, kernel
from rukh.prim import block, kernels
from rukh.prim.config import Config
from rukh.prim.items import Function, Items, bind, greater, less, read
from rukh.prim.job import MAX_LENGTH, Columns, Job, item_bytes, length, optional, part
from rukh.prim.ordering import merged, merged_runs
from rukh.prim.selection import split

_SAMPLES = 63  # of which the median is a pivot
_SORT_OUTRIGHT = 4096


@kernel
def sort_tiles(source: Any, sink: Any, compare: Function, n: int, items: Const[int]) -> None:
    start = lang.group_id() * lang.group_size() * items
    own = block.load(source, items, start, n - start)
    block.store(sink, block.sort(own, compare, n - start), start, n - start)


@kernel
def merge_tiles(
    merge_from: Function, sink: Any, compare: Function, n: int, items: Const[int]
) -> None:
    start = lang.group_id() * lang.group_size() * items
    first = start + lang.thread_id() * items
    if first < n:
        block.store(sink, merge_from(first, items, compare), start, n - start)


def _merge(job: Job, a: Any, b: Any, compare: Function) -> Any:
    n = job.integer("the merged length", length(a) + length(b), 0, MAX_LENGTH)
    config, out = job.config("merge", item_bytes(a)), job.empty(a, n)
    merge_from = bind(merged, a, length(a), b, length(b))
    job.launch(merge_tiles, config, config.tiles(n), merge_from, out, compare, n)
    return out


def _sort(job: Job, x: Any, compare: Function) -> Any:
    n, config = length(x), job.config("merge", item_bytes(x))
    tiles, run, out = config.tiles(n), config.tile_size, job.empty(x, n)
    job.launch(sort_tiles, config, tiles, x, out, compare, n)
    spare = job.empty(x, n) if run < n else None
    while run < n:
        job.launch(merge_tiles, config, tiles, bind(merged_runs, out, n, run), spare, compare, n)
        out, spare, run = spare, out, 2 * run
    return out


@device
def _by_key(compare: Function, a: Any, b: Any) -> Any:
    return compare(a[0], b[0])


def _paired(
    name: str, config: Config | None, keys: Any, values: Any, compare: Function
) -> tuple[Job, Any, Function]:
    """A job, the columns to move, and how to compare their items."""
    job = Job(name, config, keys=keys, **optional(values=values))
    job.function("compare", compare)
    if values is None:
        return job, keys, compare
    return job, (keys, values), bind(_by_key, compare)


def merge_sort(
    keys: Columns,
    values: Columns | None = None,
    *,
    compare: Function = less,
    config: Config | None = None,
) -> Any:
    """The keys in order; or, with values, the keys and the values."""
    return _sort(*_paired("merge_sort", config, keys, values, compare))


def merge(
    a: Columns,
    b: Columns,
    a_values: Columns | None = None,
    b_values: Columns | None = None,
    *,
    compare: Function = less,
    config: Config | None = None,
) -> Any:
    """Two sorted arrays as one. Of items that tie, those of `a` come first."""
    values = optional(a_values=a_values, b_values=b_values)
    job = Job("merge", config, False, a=a, b=b, **values)
    job.function("compare", compare)
    job.require_same("dtype", "a", "b")
    if not values:
        return _merge(job, a, b, compare)
    if len(values) == 1:
        raise job.error("give both a_values and b_values, or neither")
    job.require_same("length", "a", "a_values")
    job.require_same("length", "b", "b_values")
    job.require_same("dtype", "a_values", "b_values")
    return _merge(job, (a, a_values), (b, b_values), bind(_by_key, compare))


def merge_inplace(
    x: Columns, middle: int, *, compare: Function = less, config: Config | None = None
) -> None:
    """Merges the sorted `x[:middle]` and `x[middle:]` into `x`, by way of a temporary copy."""
    job = Job("merge_inplace", config, x=x)
    middle, compare = job.integer("middle", middle, 0, length(x)), job.function("compare", compare)
    kernels.move(job, length(x), _merge(job, part(x, 0, middle), part(x, middle, None), compare), x)


@device
def _sampled(x: Any, stride: Any, index: Any) -> Any:
    return read(x, index * stride)


@device
def _is_before(x: Any, pivot: Any, compare: Function, index: Any) -> Any:
    return compare(read(x, index), read(pivot, 0))


@device
def _is_after(x: Any, pivot: Any, compare: Function, index: Any) -> Any:
    return compare(read(pivot, 0), read(x, index))


def _around_pivot(job: Job, x: Any, compare: Function) -> Items:
    samples = job.empty(x, _SAMPLES)
    kernels.move(job, _SAMPLES, bind(_sampled, x, length(x) // _SAMPLES), samples)
    pivot = part(_sort(job, samples, compare), _SAMPLES // 2, None)
    tests = bind(_is_before, x, pivot, compare), bind(_is_after, x, pivot, compare)
    before, after, ties = split(job, x, tests, keep_rest=True)
    return before, ties, after


def _quickselect(job: Job, x: Any, nth: int, compare: Function) -> Any:
    """Partitions keep order, so the first `nth` items are those that a stable sort puts there."""
    out = kernels.move(job, length(x), x, job.empty(x, length(x)))
    unsettled = out
    # Input that defeats the sampling is sorted after this many rounds.
    for _ in range(length(x).bit_length()):
        if length(unsettled) <= _SORT_OUTRIGHT:
            break
        groups, start = _around_pivot(job, unsettled, compare), 0
        for group in groups:
            kernels.move(job, length(group), group, part(unsettled, start, None))
            start += length(group)
        low, high = length(groups[0]), length(groups[0]) + length(groups[1])
        if low <= nth < high:
            return out
        if nth < low:
            unsettled = part(unsettled, 0, low)
        else:
            unsettled, nth = part(unsettled, high, None), nth - high
    kernels.move(job, length(unsettled), _sort(job, unsettled, compare), unsettled)
    return out


def _sorted_head(job: Job, x: Any, count: int, compare: Function) -> tuple[Any, Any]:
    """The first items in order, and an array that has them, unordered, before the others."""
    selected = _quickselect(job, x, max(count - 1, 0), compare)
    return _sort(job, part(selected, 0, count), compare), selected


def nth_element(
    keys: Columns,
    nth: int,
    values: Columns | None = None,
    *,
    compare: Function = less,
    config: Config | None = None,
) -> Any:
    """The keys with the `nth` where a sort would put it, none greater before it and none less
    after it."""
    job, x, compare = _paired("nth_element", config, keys, values, compare)
    return _quickselect(job, x, job.integer("nth", nth, 0, max(length(x) - 1, 0)), compare)


def partial_sort(
    keys: Columns,
    count: int,
    values: Columns | None = None,
    *,
    compare: Function = less,
    config: Config | None = None,
) -> Any:
    """The keys with the first `count` as a sort would have them, and the rest in any order."""
    job, x, compare = _paired("partial_sort", config, keys, values, compare)
    head, whole = _sorted_head(job, x, job.integer("count", count, 0, length(x)), compare)
    return kernels.move(job, length(head), head, whole)


def topk(
    keys: Columns,
    k: int,
    values: Columns | None = None,
    *,
    largest: bool = True,
    config: Config | None = None,
) -> Any:
    """The `k` largest keys, largest first; or the smallest, smallest first."""
    job, x, compare = _paired("topk", config, keys, values, greater if largest else less)
    return _sorted_head(job, x, job.integer("k", k, 0, length(x)), compare)[0]
