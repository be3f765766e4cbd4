"""Searches. Those that find one place give it as an array of no dimensions, or else `len(x)`."""

from typing import Any

import numpy as np

from rukh import lang
from rukh.lang import device, i32, select
from rukh.prim import kernels, ordering
from rukh.prim.config import Config
from rukh.prim.items import Function, bind, equal, holds, less, read
from rukh.prim.job import MAX_LENGTH, Columns, Job, length
from rukh.prim.kernels import Step


@device
def _contains(x: Any, n: Any, compare: Function, needle: Any) -> Any:
    place = ordering.lower_bound(x, n, compare, needle)
    return place < n and not compare(needle, read(x, place))


@device
def _look_up(find: Function, needles: Any, index: Any) -> Any:
    return find(read(needles, index))


def _bisect(
    name: str,
    config: Config | None,
    x: Columns,
    needles: Columns,
    compare: Function,
    find: Any,
    dtype: Any,
) -> Any:
    job = Job(name, config, x=x, needles=needles)
    bound = bind(find, x, length(x), job.function("compare", compare))
    out = job.gpu.empty(length(needles), dtype)
    return kernels.move(job, out.size, bind(_look_up, bound, needles), out)


def lower_bound(
    x: Columns, needles: Columns, compare: Function = less, *, config: Config | None = None
) -> Any:
    """For each needle, the first place where it could go in the sorted `x`."""
    return _bisect("lower_bound", config, x, needles, compare, ordering.lower_bound, np.int64)


def upper_bound(
    x: Columns, needles: Columns, compare: Function = less, *, config: Config | None = None
) -> Any:
    """The last such place."""
    return _bisect("upper_bound", config, x, needles, compare, ordering.upper_bound, np.int64)


def binary_search(
    x: Columns, needles: Columns, compare: Function = less, *, config: Config | None = None
) -> Any:
    """Whether each needle is in the sorted `x`."""
    return _bisect("binary_search", config, x, needles, compare, _contains, np.bool_)


@device
def _matches_next(x: Any, same: Function, index: Any) -> Any:
    return same(read(x, index), read(x, index + 1))


def adjacent_find(x: Columns, same: Function = equal, *, config: Config | None = None) -> Any:
    """The first item that equals the next."""
    job = Job("adjacent_find", config, x=x)
    test = bind(_matches_next, x, job.function("same", same))
    return kernels.find_first(job, max(length(x) - 1, 0), test, length(x))


@device
def _is_among(x: Any, keys: Any, count: Any, same: Function, index: Any) -> Any:
    item, k = read(x, index), 0
    while k < count and not same(item, read(keys, k)):
        k += 1
    return k < count


def find_first_of(
    x: Columns, keys: Columns, same: Function = equal, *, config: Config | None = None
) -> Any:
    """The first item that equals any of the keys."""
    job = Job("find_first_of", config, x=x, keys=keys)
    test = bind(_is_among, x, keys, length(keys), job.function("same", same))
    return kernels.find_first(job, length(x), test, length(x))


@device
def _occurs(x: Any, pattern: Any, count: Any, same: Function, index: Any) -> Any:
    k = 0
    while k < count and same(read(x, index + k), read(pattern, k)):
        k += 1
    return k == count


def search(
    x: Columns, pattern: Columns, same: Function = equal, *, config: Config | None = None
) -> Any:
    """Where the pattern first begins. An empty one is found at 0."""
    job = Job("search", config, x=x, pattern=pattern)
    test = bind(_occurs, x, pattern, length(pattern), job.function("same", same))
    return kernels.find_first(job, max(length(x) - length(pattern) + 1, 0), test, length(x))


@device
def _from_the_end(test: Function, last: Any, index: Any) -> Any:
    return test(last - index)


@device
def _turned_round(found: Any, last: Any, n: Any, _: Any) -> Any:
    return select(found[0] <= last, last - found[0], n)


def find_end(
    x: Columns, pattern: Columns, same: Function = equal, *, config: Config | None = None
) -> Any:
    """Where the pattern last begins. An empty one is not found."""
    job = Job("find_end", config, x=x, pattern=pattern)
    n, last = length(x), length(x) - length(pattern)
    test = bind(_occurs, x, pattern, length(pattern), job.function("same", same))
    found = kernels.find_first(job, max(last + 1, 0), bind(_from_the_end, test, last), n + 1)
    return kernels.move(job, 1, bind(_turned_round, found, last, n), found)


@device
def _past_mismatch(x: Any, value: Any, same: Function, index: Any) -> Any:
    return select(holds(same, read(x, index), value), 0, i32(index) + 1)


@device
def _note_long_run(found: Any, count: Any, index: Any, step: Step) -> None:
    if index + 1 - step.through == count:
        lang.atomic_min(found, step.through)


def search_n(
    x: Columns, count: int, value: Any, same: Function = equal, *, config: Config | None = None
) -> Any:
    """Where `count` items in a row first equal the value."""
    job = Job("search_n", config, x=x)
    count = job.integer("count", count, 0, MAX_LENGTH)
    source = bind(_past_mismatch, x, job.item("value", value, x), job.function("same", same))
    found = job.gpu.to_device(np.int64(length(x) if count else 0))
    # The running maximum is where the current run of matches began.
    sink = bind(_note_long_run, found, count)
    kernels.scan_all(job, length(x), source, np.int32(0), max, None, sink)
    return found
