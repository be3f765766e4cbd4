"""Subgroups, which are waves, and functions that a subgroup or workgroup calls together."""

import operator
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any, NamedTuple

from rukh import lang
from rukh.lang import i32, select, u32
from rukh.lang.compiler import MAX_GROUP_SIZE
from rukh.opencl.compiler.builtins.registry import builtin
from rukh.opencl.compiler.builtins.workitems import get_local_linear_id, group_items, local_id


class _Operation(NamedTuple):
    combine: Callable[[Any, Any], Any]
    identity: Callable[[Any], Any]  # from the type


_OPERATIONS = {
    "add": _Operation(operator.add, lambda kind: kind(0)),
    "min": _Operation(lang.minimum, lambda kind: kind(inf if kind.is_float else kind.max)),
    "max": _Operation(lang.maximum, lambda kind: kind(-inf if kind.is_float else kind.min)),
}


@builtin()
def get_sub_group_id() -> Any:
    return lang.first_lane(get_local_linear_id() // lang.wave_size())


@builtin("get_num_sub_groups", "get_enqueued_num_sub_groups")
def _wave_count() -> Any:
    return (group_items() + (lang.wave_size() - 1)) // lang.wave_size()


@builtin()
def get_sub_group_size() -> Any:
    return lang.minimum(group_items() - get_sub_group_id() * lang.wave_size(), lang.wave_size())


builtin("get_max_sub_group_size")(lambda: lang.minimum(group_items(), lang.wave_size()))
builtin("get_sub_group_local_id")(lang.lane_id)
builtin("sub_group_all")(lang.all_lanes)
builtin("sub_group_any")(lang.any_lane)
builtin("sub_group_broadcast")(lang.read_lane)


class _Sums(NamedTuple):
    """A work-item's three results. LLVM drops those that are not used."""

    scan_exclusive: Any
    scan_inclusive: Any
    reduce: Any


def _over_wave(operation: _Operation, x: Any) -> _Sums:
    """A lane reads only those before it, which are there even in a wave that is not full."""
    lane = lang.lane_id()
    for step in range(lang.wave_size().bit_length() - 1):
        x = select(lane >= 1 << step, operation.combine(lang.shuffle_up(x, 1 << step), x), x)
    before = select(lane == 0, operation.identity(x.dtype), lang.shuffle_up(x, 1))
    return _Sums(before, x, lang.read_lane(x, get_sub_group_size() - 1))


@lang.device
def _over_group(operation: _Operation, x: Any) -> _Sums:
    within, wave = _over_wave(operation, x), get_sub_group_id()
    totals = lang.shared(x.dtype, MAX_GROUP_SIZE // lang.wave_size())
    if lang.lane_id() == 0:
        totals[wave] = within.reduce
    lang.barrier()
    before = total = operation.identity(x.dtype)
    for other in range(_wave_count()):
        before = select(other == wave, total, before)
        total = operation.combine(total, totals[other])
    lang.barrier()
    exclusive, inclusive = within.scan_exclusive, within.scan_inclusive
    return _Sums(operation.combine(before, exclusive), operation.combine(before, inclusive), total)


def _collect(over: Callable[..., _Sums], operation: _Operation, result: str, x: Any) -> Any:
    return getattr(over(operation, x), result)


for _scope, _over in ("sub_group", _over_wave), ("work_group", _over_group):
    for _name, _operation in _OPERATIONS.items():
        for _result in _Sums._fields:
            builtin(f"{_scope}_{_result}_{_name}")(partial(_collect, _over, _operation, _result))

builtin("work_group_all")(lambda x: _over_group(_OPERATIONS["min"], i32(x != 0)).reduce)
builtin("work_group_any")(lambda x: _over_group(_OPERATIONS["max"], i32(x != 0)).reduce)


@builtin("work_group_broadcast")
@lang.device
def _broadcast(x: Any, *place: Any) -> Any:
    slot = lang.shared(x.dtype, 1)
    if all([local_id(axis) == u32(index) for axis, index in enumerate(place)]):  # noqa: C419
        slot[0] = x
    lang.barrier()
    value = slot[0]
    lang.barrier()
    return value
