"""What Python's built-in functions mean when their arguments are known only at run time."""

import functools
import operator
from collections.abc import Callable
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from rukh.errors import CompileError
from rukh.lang.builder import builder
from rukh.lang.containers import (
    contains,
    equal,
    identical,
    item,
    iterated,
    negated,
    tested,
    unequal,
    unrolled,
)
from rukh.lang.merge import Edge, join
from rukh.lang.numeric import maximum, minimum, rint, select
from rukh.lang.outside import attribute, operated, watched
from rukh.lang.reflection import is_subclass, python_classes
from rukh.lang.sequences import List, Once, Range, is_list
from rukh.lang.values import (
    Float,
    Integer,
    Scalar,
    common_type,
    describe,
    exactfloat,
    f64,
    i32,
    i64,
    is_number,
    is_runtime,
    pyfloat,
    scalar_type,
    u32,
)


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


def _would_round(*numbers: Any) -> bool:
    """Whether their common type, a float, cannot hold every integer that is among them."""
    kind = common_type(*numbers)
    if kind is f64 or not issubclass(kind, Float):  # nothing is wider, or it has no arithmetic
        return False
    exact = 2 ** (kind.mantissa_bits + 1)
    sizes = (n.max if isinstance(n, Integer) else n for n in numbers)
    return any(isinstance(n, int | np.integer) and abs(int(n)) > exact for n in sizes)


def _extreme(beats: Callable[[Any, Any], Any], of_integers: Callable[[Any, Any], Any]) -> Any:
    def pick(best: Any, other: Any) -> Any:
        if is_number(best) and is_number(other) and not common_type(best, other).is_float:
            return of_integers(best, other)
        return select(beats(other, best), other, best)  # Python's treatment of NaN

    def extreme(*args: Any, **named: Any) -> Any:
        for name in named:
            raise CompileError(f"`min` and `max` take no `{name}` with run-time values")
        values = args if len(args) > 1 else tuple(args[0])
        if values and all(map(is_number, values)) and _would_round(*values):
            values = tuple(map(exactfloat, values))
        return functools.reduce(pick, values)

    return extreme


def _int(value: Any) -> Any:
    """Widens, as Python's does, so that `int(a) + int(b)` adds two bytes without wrapping."""
    if value.is_float and not builder().in_library:
        builder().trap_unless(((value >= i64.min) & (value < i64.max + 1)).operand)
    if value.is_float or isinstance(value, u32):
        return i64(value)
    return i32(value) if value.bits < 32 else value


def _round(value: Any, ndigits: Any = None) -> Any:
    if ndigits is not None:
        raise CompileError("`round` takes no number of digits with a run-time value")
    return _int(rint(value) if value.is_float else value)


def _search(values: Any, wanted: bool) -> Any:
    """Whether any item has this truth. An iterator's later items are evaluated only if need be."""
    tests = (tested(value) if wanted else negated(value) for value in iterated(values))
    if not isinstance(values, Once):
        return functools.reduce(operator.or_, tests, False)
    code, edges, found = builder(), [], False
    for test in tests:
        if test is True:
            found = True
            break
        if test is not False:
            hit, code.block = code.fork(test.operand)
            edges.append(Edge(hit, {"found": True}))
    variables = join([*edges, Edge(code.block, {"found": found})])
    return variables and variables["found"]


def _isinstance(value: Any, classes: Any) -> bool:
    if isinstance(value, Scalar):
        return isinstance(value, classes) or is_subclass(type(value), classes)
    if isinstance(value, List):
        return isinstance(value, classes) or (isinstance([], classes) and is_list(value))
    if isinstance(value, Range):
        return isinstance(range(0), classes)
    if isinstance(value, Once):
        raise CompileError("the class of an iterator is not known in a kernel")
    return isinstance(value, classes)


def _issubclass(kind: Any, classes: Any) -> bool:
    return issubclass(kind, classes) or (issubclass(kind, Scalar) and is_subclass(kind, classes))


def _type(value: Any) -> Any:
    if isinstance(value, Range | Once):
        raise CompileError("the class of a range or an iterator is not known in a kernel")
    return list if isinstance(value, List) and is_list(value) else type(value)


def _hasattr(owner: Any, name: str) -> bool:
    if isinstance(owner, Scalar | List) and not hasattr(owner, name):
        classes = [list] if isinstance(owner, List) else python_classes(type(owner))
        if any(hasattr(kind, name) for kind in classes):
            raise CompileError(f"{describe(owner)} has no `{name}` in a kernel, but may in Python")
    try:
        attribute(owner, name)
    except AttributeError:
        builder().still_holds[id(owner), name] = lambda: not hasattr(owner, name)
        return False
    return True


def _getattr(owner: Any, name: str, *default: Any) -> Any:
    return default[0] if default and not _hasattr(owner, name) else attribute(owner, name)


def _next(values: Any, *default: Any) -> Any:
    if not isinstance(values, Once) and not builder().in_library:
        raise CompileError("a kernel can advance only an iterator that it made")
    for value in iterated(values):
        return value
    if not default:
        raise CompileError("this iterator has no items")
    return default[0]


def _len(values: Any) -> int:
    if type(values) in (list, dict, np.ndarray):
        return watched(values, "len", lambda: len(values), operator.eq)
    return int(operated(len, values))


# For calls with a run-time argument.
_NUMERIC: dict[Any, Callable[..., Any]] = {
    range: _range,
    min: _extreme(operator.lt, minimum),
    max: _extreme(operator.gt, maximum),
    int: _int,
    float: pyfloat,
    bool: tested,
    round: _round,
}
# For all calls. These watch what they read, and take iterators as they are.
_GENERAL: dict[Any, Callable[..., Any]] = {
    any: lambda values: _search(values, True),
    all: lambda values: negated(_search(values, False)),
    **{isinstance: _isinstance, issubclass: _issubclass, type: _type},
    **{hasattr: _hasattr, getattr: _getattr, next: _next, len: _len},
    **{operator.eq: equal, operator.ne: unequal, operator.contains: contains},
    **{operator.is_: identical, operator.is_not: lambda a, b: not identical(a, b)},
    **{operator.getitem: item, operator.truth: tested, operator.not_: negated},
}


def general_standin(function: Any) -> Any:
    return _GENERAL.get(function) if isinstance(function, type | BuiltinFunctionType) else None


def numeric_standin(function: Any) -> Any:
    if isinstance(function, type) and issubclass(function, np.generic):
        return scalar_type(function)
    return _NUMERIC.get(function) if isinstance(function, type | BuiltinFunctionType) else None
