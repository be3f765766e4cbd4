"""Where a work-item is.

The launch's shape is in the hidden arguments of code object version 5 (LLVM's AMDGPUUsage page).
Workgroups are always whole.
"""

from collections.abc import Callable
from typing import Any

from rukh import lang
from rukh.lang import select, u16, u32, u64
from rukh.lang.builder import builder
from rukh.opencl.compiler.builtins.registry import builtin

_BLOCK_COUNTS, _GROUP_SIZES, _GLOBAL_OFFSETS, _GRID_DIMS = 0, 12, 40, 64


def hidden_argument(kind: Any, offset: int, index: int = 0) -> Any:
    start = lang.intrinsic("llvm.amdgcn.implicitarg.ptr", lang.pointer_to(kind, "constant"))
    place = (start + (offset // kind.itemsize + index)).operand
    invariant = builder().metadata("!{}")
    return kind.computed(f"load {kind.llvm}, {place}, !invariant.load {invariant}")


def _by_axis(*names: str, beyond: int) -> Callable[[Callable[[int], Any]], Callable[[int], Any]]:
    """Registers a function of a compile-time axis as one of a run-time axis."""

    def register(function: Callable[[int], Any]) -> Callable[[int], Any]:
        @builtin(*names)
        def choose(dimension: u32) -> Any:
            result = u64(beyond)
            for axis in range(3):
                result = select(dimension == axis, u64(function(axis)), result)
            return result

        return function

    return register


@_by_axis("get_local_id", beyond=0)
def local_id(axis: int) -> Any:
    return u32(lang.thread_id(axis))


@_by_axis("get_group_id", beyond=0)
def _group_id(axis: int) -> Any:
    return u32(lang.group_id(axis))


@_by_axis("get_local_size", "get_enqueued_local_size", beyond=1)
def _local_size(axis: int) -> Any:
    return u32(hidden_argument(u16, _GROUP_SIZES, axis))


@_by_axis("get_num_groups", beyond=1)
def _group_count(axis: int) -> Any:
    return hidden_argument(u32, _BLOCK_COUNTS, axis)


@_by_axis("get_global_size", beyond=1)
def _global_size(axis: int) -> Any:
    return _group_count(axis) * _local_size(axis)


@_by_axis("get_global_offset", beyond=0)
def _global_offset(axis: int) -> Any:
    return hidden_argument(u64, _GLOBAL_OFFSETS, axis)


def _place(axis: int) -> Any:
    """In the grid, which has under 2**32 work-items each way."""
    return u64(_group_id(axis) * _local_size(axis) + local_id(axis))


@_by_axis("get_global_id", beyond=0)
def _global_id(axis: int) -> Any:
    return _place(axis) + _global_offset(axis)


@builtin()
def get_work_dim() -> Any:
    return hidden_argument(u16, _GRID_DIMS)


@builtin()
def get_global_linear_id() -> Any:
    return (_place(2) * _global_size(1) + _place(1)) * _global_size(0) + _place(0)


@builtin()
def get_local_linear_id() -> Any:
    return (local_id(2) * _local_size(1) + local_id(1)) * _local_size(0) + local_id(0)


def group_items() -> Any:
    return _local_size(0) * _local_size(1) * _local_size(2)
