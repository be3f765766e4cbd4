"""Algorithms in which each result stands alone: transforms, copies and histograms."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from rukh import lang
from rukh.errors import RukhError
from rukh.lang import device, f64, i32, select
from rukh.lang.builder import Builder
from rukh.lang.values import is_number, type_of
from rukh.prim import kernels
from rukh.prim.config import Config
from rukh.prim.items import Function, bind, combine, leaves, map_leaves, read, subtract
from rukh.prim.job import MAX_LENGTH, Array, Columns, Job, length
from rukh.prim.ordering import interval_of
from rukh.targets import TARGETS

MAX_BINS = 1 << 24


@device
def _applied(function: Function, arrays: Any, index: Any) -> Any:
    return function(*read(arrays, index))


def _as_in_a_kernel(argument: Any) -> Any:
    if isinstance(argument, Array):
        return lang.pointer_to(argument.dtype)(0)
    return type_of(argument)(argument) if is_number(argument) else argument


def _result_dtypes(job: Job, function: Function, arrays: Any) -> Any:
    """Compiles the function on its own, only to see what it returns."""
    target = TARGETS[job.gpu.target]
    with Builder(target, target.wave_size).active():
        function, pointers = map_leaves(_as_in_a_kernel, (function, arrays))
        result = _applied(function, pointers, 0)
    if result is None:
        raise job.error("the function returns nothing")
    return map_leaves(lambda number: type_of(number).numpy, result)


def transform(
    function: Function, *arrays: Columns, dtype: Any = None, config: Config | None = None
) -> Any:
    """`function` of each array's item at the same place. A tuple of results gives one of arrays."""
    job = Job("transform", config, any_shape=True, arrays=arrays)
    returned = _result_dtypes(job, job.function("function", function), arrays)
    zero = job.zero(returned, returned if dtype is None else dtype)
    out = job.empty(zero, leaves(arrays)[0].shape)
    return kernels.move(job, length(arrays), bind(_applied, function, arrays), out)


def copy(x: Columns, *, config: Config | None = None) -> Any:
    job = Job("copy", config, any_shape=True, x=x)
    return kernels.move(job, length(x), x, job.empty(x, leaves(x)[0].shape))


@device
def _difference(x: Any, op: Function, step: Any, n: Any, index: Any) -> Any:
    item, neighbour = read(x, index), index + step
    return combine(op, item, read(x, neighbour)) if 0 <= neighbour < n else item


def adjacent_difference(
    x: Columns, op: Function = subtract, *, right: bool = False, config: Config | None = None
) -> Any:
    """`op(item, the one before)`, or with `right` the one after. An item with none is kept."""
    job, step = Job("adjacent_difference", config, x=x), 1 if right else -1
    source = bind(_difference, x, job.function("op", op), step, length(x))
    return kernels.move(job, length(x), source, job.empty(x, length(x)))


@device
def _copy_word(sources: Any, sinks: Any, starts: Any, count: Any, word: Any, index: Any) -> None:
    buffer = interval_of(starts, count, index)
    pointer, offset = lang.pointer_to(word), index - starts[buffer]
    pointer(sinks[buffer])[offset] = pointer(sources[buffer])[offset]


def _copy_buffers(
    algorithm: str,
    sources: Sequence[Array],
    destinations: Sequence[Array],
    config: Config | None,
    typed: bool,
) -> None:
    if not isinstance(sources, list | tuple) or not isinstance(destinations, list | tuple):
        raise RukhError(f"{algorithm}: sources and destinations must be lists of device arrays")
    if len(sources) != len(destinations):
        raise RukhError(
            f"{algorithm}: sources and destinations differ in length: "
            f"{len(sources)} and {len(destinations)}"
        )
    if not sources:
        return
    pairs = [(f"sources[{k}]", f"destinations[{k}]") for k in range(len(sources))]
    names = [pair[side] for side in (0, 1) for pair in pairs]
    named = dict(zip(names, (*sources, *destinations), strict=True))
    job = Job(algorithm, config, True, **named)
    sizes = []
    for pair in pairs:
        for name in pair:
            job.require_single(name)
        if typed:
            job.require_same("dtype", *pair)
            job.require_same("length", *pair)
        size, room = (named[name].size * named[name].dtype.itemsize for name in pair)
        if size != room:
            raise job.error(f"{' and '.join(pair)} differ in bytes: {size} and {room}")
        sizes.append(size)
    _require_apart(job, named, sizes)

    addresses = [[array.address for array in arrays] for arrays in (sources, destinations)]
    word = math.gcd(8, *sizes, *addresses[0], *addresses[1])
    starts = np.cumsum([0, *sizes]) // word
    total = job.integer(f"the number of {word}-byte words", starts[-1], 0, MAX_LENGTH)
    tables = [job.gpu.to_device(np.array(table, np.int64)) for table in (*addresses, starts)]
    body = bind(_copy_word, *tables, len(sizes), lang.integer_type(8 * word))
    kernels.for_each(job, total, body)


def _require_apart(job: Job, named: dict[str, Array], sizes: list[int]) -> None:
    """Only sources may share memory."""
    spans = sorted(
        (array.address, size, name)
        for (name, array), size in zip(named.items(), 2 * sizes, strict=True)
        if size
    )
    furthest = furthest_written = (0, "")
    for start, size, name in spans:
        is_written = name.startswith("destinations")
        end, other = furthest if is_written else furthest_written
        if start < end:
            raise job.error(f"{name} overlaps {other}")
        furthest = max(furthest, (start + size, name))
        if is_written:
            furthest_written = start + size, name


def batch_copy(
    sources: Sequence[Array], destinations: Sequence[Array], *, config: Config | None = None
) -> None:
    """Copies each source to its destination, of the same dtype and length, in one launch."""
    _copy_buffers("batch_copy", sources, destinations, config, typed=True)


def batch_memcpy(
    sources: Sequence[Array], destinations: Sequence[Array], *, config: Config | None = None
) -> None:
    """The same for bytes, whatever the dtypes."""
    _copy_buffers("batch_memcpy", sources, destinations, config, typed=False)


@device
def _even_bin(edges: Any, bins: Any, lower: Any, upper: Any, item: Any) -> tuple[Any]:
    sample = f64(item)
    if not lower <= sample < upper:
        return (-1,)
    # The estimate is rounded, so the edges have the last word.
    guess = min(i32((sample - lower) / (upper - lower) * bins), bins - 1)
    return (guess + select(sample < edges[guess], -1, i32(sample >= edges[guess + 1])),)


def histogram_even(
    x: Array, bins: int, lower: float, upper: float, *, config: Config | None = None
) -> Any:
    """Counts in equal bins from `lower` up to, but not including, `upper`."""
    job = Job("histogram_even", config, any_shape=True, x=x)
    job.require_single("x")
    bins = job.integer("bins", bins, 1, MAX_BINS)
    low, high = job.item("lower", lower, np.float64()), job.item("upper", upper, np.float64())
    with np.errstate(all="ignore"):
        edges = np.linspace(low, high, bins + 1)
    if not (np.isfinite(edges).all() and (edges[:-1] < edges[1:]).all()):
        raise job.error(f"{lower!r} to {upper!r} is not a finite range with room for {bins} bins")
    bin_of = bind(_even_bin, job.gpu.to_device(edges), bins, low, high)
    return kernels.count_all(job, x.size, x, bin_of, bins)


@device
def _ranged_bin(edges: Any, count: Any, item: Any) -> tuple[Any]:
    return (interval_of(edges, count, item),)


def histogram_range(x: Array, edges: Array, *, config: Config | None = None) -> Any:
    """Counts of the items from each edge up to, but not including, the next."""
    job = Job("histogram_range", config, any_shape=True, x=x, edges=edges)
    job.require_single("x")
    job.require_single("edges")
    job.integer("the number of edges", edges.size, 2, MAX_BINS + 1)
    kernels.require_ascending(job, "edges", edges)
    return kernels.count_all(job, x.size, x, bind(_ranged_bin, edges, edges.size), edges.size - 1)
