"""Keeping some items, or splitting them into groups. Order is always kept."""

from typing import Any

import numpy as np

from rukh.lang import boolean, device, i32
from rukh.prim import kernels
from rukh.prim.config import Config
from rukh.prim.items import Function, Items, add, bind, equal, holds, read, write
from rukh.prim.job import Array, Columns, Job, length, part
from rukh.prim.kernels import Step


@device
def _first_passed(tests: Items, index: Any) -> Items:
    """A 1 for the first test that the item passes, and 0 for the others."""
    marks: Items = ()
    taken = boolean(False)
    for test in tests:
        passes = holds(test, index) & ~taken
        marks, taken = (*marks, i32(passes)), taken | passes
    return marks


@device
def _deal(x: Any, groups: Items, rest: Any, counts: Items, n: Any, index: Any, step: Step) -> None:
    item = read(x, index)
    for group, mark, before in zip(groups, step.item, step.before, strict=True):
        if mark:
            write(group, before, item)
    if rest is not None and not any(step.item):
        write(rest, index - sum(step.before), item)
    if index + 1 == n:
        write(counts, 0, step.through)


def split(job: Job, x: Any, tests: Items, keep_rest: bool) -> Items:
    """A group for each test of an index, and perhaps one for the items that pass none."""
    n, zero = length(x), (np.int32(0),) * len(tests)
    groups = tuple(job.empty(x, n) for _ in tests)
    rest = job.empty(x, n) if keep_rest else None
    counts = job.gpu.zeros(len(tests), np.int32)
    sink = bind(_deal, x, groups, rest, tuple(counts[k:] for k in range(len(tests))), n)
    kernels.scan_all(job, n, bind(_first_passed, tests), zero, add, zero, sink)
    sizes = counts.numpy().tolist()
    kept = tuple(part(group, 0, size) for group, size in zip(groups, sizes, strict=True))
    return (*kept, part(rest, 0, n - sum(sizes))) if keep_rest else kept


@device
def _of_item(predicate: Function, x: Any, index: Any) -> Any:
    return predicate(read(x, index))


def _split_by(algorithm: str, x: Columns, by: Items, config: Config | None, rest: bool) -> Items:
    names = ["flags"] if len(by) == 1 else [f"flags {k + 1}" for k in range(len(by))]
    flags = {name: test for name, test in zip(names, by, strict=True) if not callable(test)}
    job = Job(algorithm, config, False, x=x, **flags)
    for name in flags:
        job.require_single(name)
        job.require_same("length", "x", name)
    tests = tuple(
        bind(_of_item, job.function("a predicate", test), x) if callable(test) else bind(read, test)
        for test in by
    )
    return split(job, x, tests, rest)


def select(x: Columns, by: Function | Array, *, config: Config | None = None) -> Any:
    """The items for which a predicate, or an array of flags, is true."""
    return _split_by("select", x, (by,), config, rest=False)[0]


def partition(
    x: Columns, by: Function | Array, *more: Function | Array, config: Config | None = None
) -> Items:
    """A group for each predicate or array of flags, and one for the rest. An item goes to the
    first that takes it."""
    return _split_by("partition", x, (by, *more), config, rest=True)


@device
def begins_run(keys: Any, same: Function, index: Any) -> Any:
    return (index == 0) | ~holds(same, read(keys, max(index - 1, 0)), read(keys, index))


def unique(x: Columns, *, same: Function = equal, config: Config | None = None) -> Any:
    """The first of each run of equal items."""
    job = Job("unique", config, x=x)
    return split(job, x, (bind(begins_run, x, job.function("same", same)),), False)[0]


def unique_by_key(
    keys: Columns, values: Columns, *, same: Function = equal, config: Config | None = None
) -> Any:
    """The first key of each run of equal keys, and its value."""
    job = Job("unique_by_key", config, keys=keys, values=values)
    test = bind(begins_run, keys, job.function("same", same))
    return split(job, (keys, values), (test,), False)[0]
