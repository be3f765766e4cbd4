"""What Python's built-in functions mean when their arguments are known only at run time."""

import functools
import operator
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from rukh.errors import CompileError
from rukh.lang.expressions import negated, unrolled
from rukh.lang.numeric import maximum, minimum, rint, select, truth
from rukh.lang.values import (
    Integer,
    common_type,
    describe,
    i32,
    i64,
    is_number,
    is_runtime,
    pyfloat,
    scalar_type,
    u32,
)


@dataclass(frozen=True)
class Range:
    start: Any
    stop: Any
    step: Any = 1

    def __iter__(self) -> NoReturn:
        raise CompileError("this range is known only at run time, so only `for` can go through it")


def unroll(*bounds: Any) -> tuple[Any, ...]:
    """Like `range`, or any sequence; a loop over it is unrolled, and its items are constants."""
    if is_runtime(bounds) and not isinstance(bounds[0], tuple):
        raise CompileError("the bounds of an unrolled loop must be known at compile time")
    return unrolled(bounds[0] if hasattr(bounds[0], "__iter__") else range(*bounds))


def _range(*bounds: Any) -> Range:
    for bound in bounds:
        if not isinstance(bound, Integer | int | np.integer):
            raise CompileError(f"range takes integers, not {describe(bound)}")
    return Range(0, *bounds) if len(bounds) == 1 else Range(*bounds)


def _extreme(beats: Callable[[Any, Any], Any], of_integers: Callable[[Any, Any], Any]) -> Any:
    def pick(best: Any, other: Any) -> Any:
        if is_number(best) and is_number(other) and not common_type(best, other).is_float:
            return of_integers(best, other)
        return select(beats(other, best), other, best)  # Python's treatment of NaN

    return lambda *values: functools.reduce(pick, values if len(values) > 1 else values[0])


def _int(value: Any) -> Any:
    """Widens, as Python's does, so that `int(a) + int(b)` adds two bytes without wrapping."""
    if value.is_float or isinstance(value, u32):
        return i64(value)
    return i32(value) if value.bits < 32 else value


def _any(values: Any) -> Any:
    return functools.reduce(operator.or_, map(truth, values), False)


_STANDINS: dict[Any, Callable[..., Any]] = {
    range: _range,
    min: _extreme(operator.lt, minimum),
    max: _extreme(operator.gt, maximum),
    int: _int,
    float: pyfloat,
    bool: truth,
    round: lambda value: _int(rint(value) if value.is_float else value),
    any: _any,
    all: lambda values: negated(_any(map(negated, values))),
    operator.not_: negated,
}


def standin(function: Any) -> Any:
    if isinstance(function, type) and issubclass(function, np.generic):
        return scalar_type(function)
    return _STANDINS.get(function, function) if isinstance(function, Hashable) else function
