"""Lists and iterators in kernels, which act as Python's do or are refused."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NoReturn, Self

from rukh.errors import CompileError
from rukh.lang.builder import builder
from rukh.lang.values import is_runtime

MAX_UNROLL = 1 << 14


@dataclass(eq=False)
class Identity:
    """One list object of Python's."""

    changed_through: tuple[object, str] | None = None  # the scope and variable of a `+=`
    is_held: bool = False  # whether an object that just-run code made may refer to it


MAY_BE_TUPLE = Identity()  # stands for a tuple that met a list where paths join


class List(tuple[Any, ...]):
    """A list, held as a tuple, since one that changed under a run-time condition has no one value.

    `+=` makes a new one and marks the old, so that reading it by another name can be refused.
    """

    identities: frozenset[Identity]  # the objects that it is on some path

    def __new__(cls, items: Iterable[Any], identities: Iterable[Identity] = ()) -> Self:
        self = super().__new__(cls, items)
        self.identities = frozenset(identities or [Identity()])
        return self

    def _make(self, items: Iterable[Any]) -> "List":
        return List(items, self.identities)

    def copy(self, items: Iterable[Any] | None = None) -> "List":
        """A new object of the same type."""
        identities = {Identity()} | self.identities & {MAY_BE_TUPLE}
        return List(self if items is None else items, identities)

    def __getitem__(self, key: Any) -> Any:
        part = super().__getitem__(key)
        return self.copy(part) if isinstance(key, slice) else part

    def __add__(self, other: Any) -> Any:
        return self.copy((*self, *other)) if isinstance(other, tuple | list) else NotImplemented

    def __radd__(self, other: Any) -> Any:
        if isinstance(other, list):
            return self.copy((*other, *self))
        return (*other, *self) if type(other) is tuple else NotImplemented

    def __mul__(self, count: Any) -> Any:
        return self.copy(tuple(self) * count)

    def _refuse_change(self, _: Any) -> NoReturn:
        raise CompileError("a kernel cannot change a Python list, but this code does")

    __rmul__ = __mul__
    __iadd__ = __imul__ = _refuse_change  # in code that is just run
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, tuple | list):
            return NotImplemented
        require_comparable(self, other)
        return tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        equal = self.__eq__(other)
        return equal if equal is NotImplemented else not equal

    def __repr__(self) -> str:
        return repr(list(self))


def is_list(value: Any) -> bool:
    if isinstance(value, List) and MAY_BE_TUPLE in value.identities:
        raise CompileError("this is a list on one path and a tuple on another")
    return isinstance(value, List | list)


def require_comparable(a: Any, b: Any) -> None:
    if is_list(a) != is_list(b):
        raise CompileError("a list never equals a tuple; write both the same way")


def is_changed(value: Any) -> bool:
    """Whether it is, or holds, a list to which `+=` has since been applied."""
    if isinstance(value, List) and any(one.changed_through for one in value.identities):
        return True
    return isinstance(value, tuple) and any(map(is_changed, value))


def require_unchanged(*values: Any) -> None:
    if builder().has_changed_lists and is_changed(values):
        raise CompileError(
            "this list was changed in place through another name; write `x = x + [...]` there"
        )


def mark_held(value: Any) -> None:
    if isinstance(value, List):
        for identity in value.identities - {MAY_BE_TUPLE}:
            identity.is_held = True
    if isinstance(value, tuple):
        for part in value:
            mark_held(part)


def while_unchanged(items: Iterator[Any], sources: tuple[Any, ...]) -> Iterator[Any]:
    """The items of an iterator that reads these values."""
    require_unchanged(*sources)
    for value in items:
        yield value
        require_unchanged(*sources)


def as_python(value: Any) -> Any:
    """With real lists, for code that is just run."""
    if type(value) is tuple or type(value) is List:
        parts = [as_python(part) for part in value]
        return parts if is_list(value) else tuple(parts)
    return value


class Once:
    """An iterator. Where it stands could depend on the path taken, so it has only one consumer."""

    def __init__(self, items: Iterator[Any], has_runtime: bool) -> None:
        self.has_runtime = has_runtime  # whether it is made from run-time values
        self._items: Iterator[Any] | None = items
        self._loop = builder().loop

    def __iter__(self) -> Iterator[Any]:
        items, self._items = self._items, None
        if items is None or self._loop is not builder().loop:
            raise CompileError("an iterator can be gone through only once; make a tuple of it")
        return items


@dataclass(frozen=True, eq=False)
class Range:
    """A range with a run-time bound."""

    start: Any
    stop: Any
    step: Any = 1

    def _refuse(self, *_: object) -> NoReturn:
        raise CompileError("this range is known only at run time, so only `for` can go through it")

    __iter__ = __bool__ = __eq__ = __hash__ = __repr__ = _refuse


def has_runtime(values: Iterable[Any]) -> bool:
    return any(is_runtime(v) or (isinstance(v, Once) and v.has_runtime) for v in values)


def limited(values: Iterable[Any]) -> Iterator[Any]:
    counts = itertools.count(1)
    for value in values:
        if next(counts) > MAX_UNROLL:
            raise CompileError(f"a compile-time sequence can have at most {MAX_UNROLL} items")
        yield value
