"""Going through, indexing and comparing values, some of which are known only at run time."""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from rukh.errors import CompileError
from rukh.lang.builder import builder
from rukh.lang.memory import Pointer, table
from rukh.lang.merge import as_type, combine
from rukh.lang.numeric import select, truth
from rukh.lang.outside import depend_on, operated, subscript
from rukh.lang.reflection import python_classes, refuse_class_test
from rukh.lang.sequences import List, Once, as_python, has_runtime, limited, require_comparable
from rukh.lang.values import (
    Integer,
    Scalar,
    boolean,
    describe,
    is_number,
    is_runtime,
    is_scalar_type,
)

# Containers for which `in` means being equal to one of the items.
_SEARCHED: tuple[type, ...] = (
    *(tuple, list, set, frozenset, dict, range, bytes, np.ndarray, Pointer, Once),
    *(type({}.keys()), type({}.values())),
)


def tested(value: Any) -> bool | boolean:
    """A value's truth."""
    test: bool | boolean = operated(truth, value)
    return test


def negated(value: Any) -> Any:
    test = tested(value)
    return not test if isinstance(test, bool) else ~test


def refuse_iterators(*values: Any) -> None:
    if any(isinstance(value, Iterator) for value in values) and not builder().in_library:
        raise CompileError("going through this iterator would change it; make a tuple of it first")


def iterated(values: Any) -> Iterator[Any]:
    """The items, each read only when it is asked for."""
    if isinstance(values, Scalar):
        raise CompileError(f"{describe(values)} is one number, not a sequence")
    refuse_iterators(values)
    if type(values) not in (tuple, List) and not isinstance(values, Iterator):
        depend_on(values)
    return limited(values)


def unrolled(values: Any) -> tuple[Any, ...]:
    return tuple(iterated(values))


def new_list(items: Any) -> tuple[Any, ...]:
    """Rukh's own device code is written for lists that are tuples."""
    return tuple(items) if builder().in_library else List(items)


def _inherits(value: Any, method: str, *bases: type) -> bool:
    return any(getattr(type(value), method, None) is getattr(base, method) for base in bases)


def _require_comparable_types(a: Any, b: Any) -> None:
    """`x.dtype == np.float32` and `type(n) is int` are false here, and may be true in Python."""
    for kind, other in (a, b), (b, a):
        if is_scalar_type(kind) and isinstance(other, type | np.dtype | str):
            named = other.type if isinstance(other, np.dtype) else other
            if named in python_classes(kind) or named == getattr(kind, "numpy", None):
                raise refuse_class_test(kind, other)


def equal(a: Any, b: Any) -> Any:
    _require_comparable_types(a, b)
    if not is_runtime((a, b)) or not all(_inherits(v, "__eq__", tuple, List, list) for v in (a, b)):
        return operated(operator.eq, a, b)
    depend_on(a, b)
    require_comparable(a, b)
    if len(a) != len(b):
        return False
    return functools.reduce(operator.and_, map(_matches, a, b), True)


def unequal(a: Any, b: Any) -> Any:
    _require_comparable_types(a, b)
    if is_runtime((a, b)) and all(_inherits(v, "__ne__", tuple, List, list) for v in (a, b)):
        return negated(equal(a, b))
    return operated(operator.ne, a, b)


def _matches(a: Any, b: Any) -> Any:
    """Equality as containers test it, by which even a NaN matches itself."""
    return a is b or tested(equal(a, b))


def contains(values: Any, wanted: Any) -> Any:
    if not has_runtime((wanted, values)):
        if isinstance(wanted, type) and isinstance(values, tuple | list | set | frozenset | dict):
            for value in values:
                _require_comparable_types(wanted, value)
        return operated(operator.contains, values, wanted)
    is_plain = isinstance(values, Pointer | Once) or _inherits(
        values, "__contains__", *(kind for kind in _SEARCHED if hasattr(kind, "__contains__"))
    )
    if not is_plain and type(values) not in _SEARCHED:
        return tested(operated(lambda container: container.__contains__(wanted), values))
    matches = [_matches(wanted, value) for value in iterated(values)]
    return functools.reduce(operator.or_, matches, False)


def identical(a: Any, b: Any) -> bool:
    _require_comparable_types(a, b)
    if is_number(a) and is_number(b) and is_runtime((a, b)):
        raise CompileError("`is` cannot tell a number's value; write == or !=")
    # Where paths meet, and in loops, the compiler makes copies of pointers and tuples.
    are_pointers = isinstance(a, Pointer) and isinstance(b, Pointer)
    are_tuples = isinstance(a, tuple) and isinstance(b, tuple) and len(a) == len(b)
    if a is not b and (are_pointers or are_tuples):
        raise CompileError(f"`is` cannot tell whether {describe(a)} is another; write == or !=")
    return a is b


def _require_in_range(index: Any, length: int) -> None:
    """Traps where Python would raise an IndexError."""
    if not builder().in_library:
        builder().trap_unless(((index >= -length) & (index < length)).operand)


def _table_item(array: np.ndarray[Any, Any], key: Any) -> Any:
    indices = key if type(key) is tuple else (key,)
    for index, length in zip(indices, array.shape, strict=False):
        if isinstance(index, Integer):
            _require_in_range(index, length)
        elif isinstance(index, bool) or not isinstance(index, int | np.integer):
            raise CompileError(f"an index must be an integer, not {describe(index)}")
    depend_on(array)
    return table(array)[indices]


def item(container: Any, key: Any) -> Any:
    if isinstance(container, Pointer):
        return container[key]
    if not is_runtime(key):
        if isinstance(container, List):
            return container[key]
        part = subscript(container, as_python(key))
        return new_list(part) if isinstance(key, slice) and type(container) is list else part
    if isinstance(container, np.ndarray):
        return _table_item(container, key)
    is_sequence = _inherits(container, "__getitem__", tuple, List, list)
    if not is_sequence or not container or not isinstance(key, Integer | boolean):
        raise CompileError(f"{describe(container)} cannot be indexed by {describe(key)}")
    items = unrolled(container)
    _require_in_range(key, len(items))
    tests = [(key == index) | (key == index - len(items)) for index in range(1, len(items))]

    def pick(kind: Any, values: Sequence[Any]) -> Any:
        picked, *others = (as_type(kind, value) for value in values)
        for test, other in zip(tests, others, strict=True):
            picked = select(test, other, picked)
        return picked

    try:
        return combine(items, pick)
    except CompileError as error:
        raise CompileError(f"the selected value {error}") from None
