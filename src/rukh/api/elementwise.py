"""Running a function of `rukh.math` over device arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeGuard

import numpy as np

from rukh import lang
from rukh.errors import RukhError

if TYPE_CHECKING:
    from rukh.api.array import DeviceArray
    from rukh.math.function import Function

_GROUP_SIZE = 256
_MAX_GROUPS = 1 << 22  # so that a work-item's id fits in 32 bits


@lang.kernel(group_size=_GROUP_SIZE)
def elementwise(function: Any, outputs: Any, inputs: Any, count: lang.i32) -> None:
    i = lang.global_id()
    if i < count:
        results = function(*[x[i] if isinstance(x, lang.Pointer) else x for x in inputs])
        for output, result in zip(
            outputs, results if len(outputs) > 1 else (results,), strict=True
        ):
            output[i] = result


def _is_array(value: object) -> TypeGuard[DeviceArray]:
    return hasattr(value, "_elementwise")


def _check(function: Function, name: str, value: Any, first: DeviceArray) -> None:
    what = f"argument {name} of {function.name}"
    if _is_array(value):
        if value.gpu is not first.gpu:
            raise RukhError(
                f"{what} is on another GPU ({value.gpu.name}) than the first array "
                f"({first.gpu.name})"
            )
        if value.shape != first.shape:
            raise RukhError(f"{what} has shape {value.shape}, but the first has {first.shape}")
    elif not isinstance(value, int | float | np.integer | np.floating):
        raise RukhError(f"{what} must be a device array or a number, not {type(value).__name__}")
    dtype = getattr(value, "dtype", np.dtype(int if isinstance(value, int) else float))
    names = [kind.numpy for kind in function.types]
    if function.takes_integer[name]:
        if dtype.kind not in "iu":
            raise RukhError(f"{what} must have an integer dtype, not {dtype}")
    elif _is_array(value) and dtype.name not in names:
        raise RukhError(f"{what} has dtype {dtype}, but must have {' or '.join(names)}")


def apply(function: Function, args: Sequence[Any]) -> DeviceArray | tuple[DeviceArray, ...]:
    """Arrays have one shape. A number stands for an array of it, and takes the arrays' type."""
    named = dict(zip(function.takes_integer, args, strict=True))
    first = next(value for value in args if _is_array(value))
    for name, value in named.items():
        _check(function, name, value, first)
    shared = [name for name, integer in function.takes_integer.items() if not integer]
    dtypes = [named[name].dtype for name in shared if _is_array(named[name])]
    dtype = np.result_type(*dtypes) if dtypes else np.dtype(np.float64)
    for name in shared:
        if not _is_array(named[name]):
            try:
                with np.errstate(over="ignore"):
                    named[name] = dtype.type(named[name])
            except OverflowError:
                raise RukhError(f"argument {name} of {function.name} is too large") from None

    gpu, kinds = first.gpu, function.result_types(lang.scalar_type(dtype))
    outputs = tuple(gpu.empty(first.shape, kind.numpy) for kind in kinds)
    step = _MAX_GROUPS * _GROUP_SIZE
    for start in range(0, first.size, step):
        count = min(step, first.size - start)
        parts = [[_from(start, x) for x in group] for group in (outputs, named.values())]
        gpu.load(elementwise).launch(
            -(-count // _GROUP_SIZE), _GROUP_SIZE, (function, *parts, count)
        )
    return outputs if len(outputs) > 1 else outputs[0]


def _from(start: int, value: Any) -> Any:
    if not _is_array(value):
        return value
    return type(value)(value.gpu, value._lease, value.address, (value.size,), value.dtype)[start:]
