"""Items, and where they are read and written.

An item is a number or a tuple of items. Its *columns* are an array, or a tuple of columns in the
same shape. A function of the index can stand in for columns, which is how a few kernels serve
every algorithm.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

from rukh import lang
from rukh.lang import device
from rukh.lang.merge import like
from rukh.lang.values import fitted, type_of

Function = Callable[..., Any]
Items = tuple[Any, ...]


class Closure(NamedTuple):
    """A function with its first arguments. Being a tuple, it can be passed to a kernel."""

    function: Function
    bound: Items

    def __call__(self, *rest: Any) -> Any:
        return lang.call(self.function, *self.bound, *rest)


def bind(function: Function, *bound: Any) -> Function:
    """The numbers and device arrays among the arguments are passed at launch, not compiled in."""
    return cast(Function, Closure(function, bound))


def map_leaves(function: Function, first: Any, *others: Any) -> Any:
    """For the host and for kernels alike."""
    if not isinstance(first, tuple):
        return function(first, *others)
    for other in others:
        assert isinstance(other, tuple) and len(other) == len(first), (
            f"a tuple of {len(first)} is needed here"
        )
    return like(first, [map_leaves(function, *parts) for parts in zip(first, *others, strict=True)])


def leaves(value: Any) -> list[Any]:
    return (
        [leaf for part in value for leaf in leaves(part)] if isinstance(value, tuple) else [value]
    )


@device
def read(source: Any, index: Any) -> Any:
    if callable(source):
        return source(index)
    return map_leaves(lambda column: column[index], source)


@device
def write(sink: Any, index: Any, item: Any) -> None:
    if callable(sink):
        sink(index, item)
    else:
        map_leaves(lambda column, number: lang.store(column + index, number), sink, item)


@device
def advanced(columns: Any, count: Any) -> Any:
    return map_leaves(lambda column: column + count, columns)


@device
def shared_like(item: Any, count: int) -> Any:
    return map_leaves(lambda number: lang.shared(number.dtype, count), item)


@device
def typed_like(pattern: Any, item: Any) -> Any:
    return map_leaves(lambda model, number: fitted(model.dtype, number), pattern, item)


@device
def read_as(pattern: Any, source: Any, index: Any) -> Any:
    return typed_like(pattern, read(source, index))


@device
def combine(op: Function, a: Any, b: Any) -> Any:
    """A user's operator, held to its operands' type."""
    if op is min or op is max:  # Python's own are not associative once there is a NaN
        op = lang.minimum if op is min else lang.maximum
    return typed_like(a, op(a, b))


@device
def add(a: Any, b: Any) -> Any:
    return map_leaves(lambda x, y: x + y, a, b)


@device
def subtract(a: Any, b: Any) -> Any:
    return map_leaves(lambda x, y: x - y, a, b)


@device
def _comparable(a: Any, b: Any) -> Items:
    """An integer meets a float in double, as in NumPy, and not in the float's own type."""
    return (a, b) if type_of(a).is_float == type_of(b).is_float else (lang.f64(a), lang.f64(b))


@device
def equal(a: Any, b: Any) -> Any:
    if isinstance(a, tuple):
        return all(equal(x, y) for x, y in zip(a, b, strict=True))
    a, b = _comparable(a, b)
    return a == b


@device
def less(a: Any, b: Any) -> Any:
    """NumPy's order: NaN is last, and zeros tie. Tuples go by their first difference."""
    if not isinstance(a, tuple):
        a, b = _comparable(a, b)
        return (a < b) | (b != b) & (a == a)
    before = False
    for x, y in zip(a[::-1], b[::-1], strict=True):
        before = less(x, y) | before & ~less(y, x)
    return before


@device
def greater(a: Any, b: Any) -> Any:
    return less(b, a)


@device
def holds(predicate: Function, *items: Any) -> Any:
    """A user's predicate may give any number, or a constant."""
    return lang.boolean(predicate(*items))
