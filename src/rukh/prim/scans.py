"""Reductions and scans: of a whole array, by key, and by segment."""

import operator
from typing import Any, NamedTuple

import numpy as np

from rukh.lang import device, i32, select
from rukh.prim import kernels
from rukh.prim.config import Config
from rukh.prim.items import Function, add, bind, combine, equal, read, read_as, write
from rukh.prim.job import Array, Columns, Job, length, part
from rukh.prim.kernels import Step
from rukh.prim.segments import segment_numbers
from rukh.prim.selection import begins_run

_SUMS = add, operator.add  # the operators whose result for no items is known


def _initial(job: Job, initial: Any, zero: Any) -> Any:
    return None if initial is None else job.item("initial", initial, zero)


def reduce(
    x: Columns,
    op: Function = add,
    initial: Any = None,
    *,
    dtype: Any = None,
    config: Config | None = None,
) -> Any:
    """All items combined in order, as an array of no dimensions."""
    job = Job("reduce", config, any_shape=True, x=x)
    zero, op = job.zero(x, dtype), job.function("op", op)
    initial = _initial(job, initial, zero)
    if length(x):
        return kernels.reduce_all(job, length(x), x, zero, op, initial)
    if initial is None and op not in _SUMS:
        raise job.error("x is empty, so this operator needs an initial value")
    return kernels.filled(job, (), zero if initial is None else initial)


@device
def _write_through(out: Any, index: Any, scanned: Step) -> None:
    write(out, index, scanned.through)


@device
def _write_before(out: Any, index: Any, scanned: Step) -> None:
    write(out, index, scanned.before)


def _scan(job: Job, x: Columns, op: Function, initial: Any, dtype: Any, sink: Function) -> Any:
    zero, op = job.zero(x, dtype), job.function("op", op)
    out = job.empty(zero, length(x))
    kernels.scan_all(job, length(x), x, zero, op, _initial(job, initial, zero), bind(sink, out))
    return out


def inclusive_scan(
    x: Columns,
    op: Function = add,
    initial: Any = None,
    *,
    dtype: Any = None,
    config: Config | None = None,
) -> Any:
    """Each item combined with all before it."""
    return _scan(Job("inclusive_scan", config, x=x), x, op, initial, dtype, _write_through)


def exclusive_scan(
    x: Columns,
    op: Function = add,
    initial: Any = 0,
    *,
    dtype: Any = None,
    config: Config | None = None,
) -> Any:
    """For each item, `initial` combined with all before it."""
    job = Job("exclusive_scan", config, x=x)
    return _scan(job, x, op, job.item("initial", initial, job.zero(x, dtype)), dtype, _write_before)


class _Runs(NamedTuple):
    """Values, in runs of equal keys. What is scanned is (runs begun, the last run's total)."""

    keys: Any
    same: Function
    n: int
    values: Any
    zero: Any
    op: Function
    initial: Any

    @device
    def ends(self, index: Any) -> Any:
        return index + 1 == self.n or begins_run(self.keys, self.same, index + 1)

    @device
    def item(self, index: Any) -> Any:
        begins = begins_run(self.keys, self.same, index)
        value = read_as(self.zero, self.values, index)
        if self.initial is not None:
            value = select(begins, combine(self.op, self.initial, value), value)
        return i32(begins), value

    @device
    def join(self, a: Any, b: Any) -> Any:
        return a[0] + b[0], select(b[0], b[1], combine(self.op, a[1], b[1]))

    def scan(self, job: Job, sink: Function, *outputs: Any) -> None:
        source, join = bind(_Runs.item, self), bind(_Runs.join, self)
        zero = np.int32(0), self.zero
        kernels.scan_all(job, self.n, source, zero, join, None, bind(sink, self, *outputs))


def _runs(
    job: Job, keys: Columns, same: Function, values: Columns, op: Function, initial: Any, dtype: Any
) -> _Runs:
    zero, same, op = job.zero(values, dtype), job.function("same", same), job.function("op", op)
    return _Runs(keys, same, length(keys), values, zero, op, _initial(job, initial, zero))


@device
def _write_run_through(_: _Runs, out: Any, index: Any, scanned: Step) -> None:
    write(out, index, scanned.through[1])


@device
def _write_run_before(runs: _Runs, out: Any, index: Any, scanned: Step) -> None:
    write(out, index, select(scanned.item[0], runs.initial, scanned.before[1]))


def _scan_runs(job: Job, runs: _Runs, inclusive: bool) -> Any:
    if not inclusive and runs.initial is None:
        raise job.error("an exclusive scan needs an initial value")
    out = job.empty(runs.zero, runs.n)
    runs.scan(job, _write_run_through if inclusive else _write_run_before, out)
    return out


def inclusive_scan_by_key(
    keys: Columns,
    values: Columns,
    op: Function = add,
    initial: Any = None,
    *,
    same: Function = equal,
    dtype: Any = None,
    config: Config | None = None,
) -> Any:
    """A scan that starts again with each run of equal keys."""
    job = Job("inclusive_scan_by_key", config, keys=keys, values=values)
    return _scan_runs(job, _runs(job, keys, same, values, op, initial, dtype), inclusive=True)


def exclusive_scan_by_key(
    keys: Columns,
    values: Columns,
    op: Function = add,
    initial: Any = 0,
    *,
    same: Function = equal,
    dtype: Any = None,
    config: Config | None = None,
) -> Any:
    job = Job("exclusive_scan_by_key", config, keys=keys, values=values)
    return _scan_runs(job, _runs(job, keys, same, values, op, initial, dtype), inclusive=False)


@device
def _write_run(runs: _Runs, keys: Any, totals: Any, count: Any, index: Any, scanned: Step) -> None:
    begun, total = scanned.through
    if scanned.item[0]:
        write(keys, begun - 1, read(runs.keys, index))
    if runs.ends(index):
        write(totals, begun - 1, total)
    if index + 1 == runs.n:
        count[0] = begun


def _reduce_runs(job: Job, runs: _Runs) -> tuple[Any, Any]:
    keys, totals = job.empty(runs.keys, runs.n), job.empty(runs.zero, runs.n)
    count = job.gpu.zeros((), np.int32)
    runs.scan(job, _write_run, keys, totals, count)
    result: tuple[Any, Any] = part((keys, totals), 0, int(count.numpy()))
    return result


def reduce_by_key(
    keys: Columns,
    values: Columns,
    op: Function = add,
    *,
    same: Function = equal,
    dtype: Any = None,
    config: Config | None = None,
) -> tuple[Any, Any]:
    """The first key of each run of equal keys, and its values combined."""
    job = Job("reduce_by_key", config, keys=keys, values=values)
    return _reduce_runs(job, _runs(job, keys, same, values, op, None, dtype))


@device
def _one(_: Any) -> int:
    return 1


def run_length_encode(
    x: Columns, *, same: Function = equal, config: Config | None = None
) -> tuple[Any, Any]:
    """The first item of each run of equal items, and its length."""
    job = Job("run_length_encode", config, x=x)
    same = job.function("same", same)
    return _reduce_runs(job, _Runs(x, same, length(x), _one, np.int64(0), add, None))


def _segments(
    job: Job, x: Columns, offsets: Array, op: Function, initial: Any, dtype: Any
) -> _Runs:
    return _runs(job, segment_numbers(job, offsets, length(x)), equal, x, op, initial, dtype)


def segmented_inclusive_scan(
    x: Columns,
    offsets: Array,
    op: Function = add,
    initial: Any = None,
    *,
    dtype: Any = None,
    config: Config | None = None,
) -> Any:
    """A scan of each `x[offsets[k]:offsets[k + 1]]`."""
    job = Job("segmented_inclusive_scan", config, x=x, offsets=offsets)
    return _scan_runs(job, _segments(job, x, offsets, op, initial, dtype), inclusive=True)


def segmented_exclusive_scan(
    x: Columns,
    offsets: Array,
    op: Function = add,
    initial: Any = 0,
    *,
    dtype: Any = None,
    config: Config | None = None,
) -> Any:
    job = Job("segmented_exclusive_scan", config, x=x, offsets=offsets)
    return _scan_runs(job, _segments(job, x, offsets, op, initial, dtype), inclusive=False)


@device
def _write_segment(runs: _Runs, totals: Any, index: Any, scanned: Step) -> None:
    if runs.ends(index):
        write(totals, runs.keys[index], scanned.through[1])


def segmented_reduce(
    x: Columns,
    offsets: Array,
    op: Function = add,
    initial: Any = None,
    *,
    dtype: Any = None,
    config: Config | None = None,
) -> Any:
    """Each `x[offsets[k]:offsets[k + 1]]` combined."""
    job = Job("segmented_reduce", config, x=x, offsets=offsets)
    runs, count = _segments(job, x, offsets, op, initial, dtype), offsets.size - 1
    if initial is None and op not in _SUMS:
        empty = int(kernels.find_first(job, count, bind(_is_empty, offsets), count).numpy())
        if empty < count:
            raise job.error(f"segment {empty} is empty, so this operator needs an initial value")
    totals = kernels.filled(job, (count,), runs.zero if initial is None else runs.initial)
    runs.scan(job, _write_segment, totals)
    return totals


@device
def _is_empty(offsets: Any, segment: Any) -> Any:
    return offsets[segment] == offsets[segment + 1]
