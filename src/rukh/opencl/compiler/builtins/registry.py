"""The table of built-in functions.

Each is plain Python that runs while IR is being written, and serves every type that clang lets
through. A vector is a tuple, and a pointer's dtype is that of the elements. A result is converted
to the type that clang declared, in which a truth is 1, or -1 in a vector.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

F = TypeVar("F", bound=Callable[..., Any])
WIDTHS = 2, 3, 4, 8, 16


class Builtin(NamedTuple):
    body: Callable[..., Any]
    typed: bool  # whether it takes the list of its parameters' types before their values


BUILTINS: dict[str, Builtin] = {}


def lanes(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


def builtin(*names: str, typed: bool = False) -> Callable[[F], F]:
    """With no names given, the function has its own."""

    def register(function: F) -> F:
        for name in names or (function.__name__,):
            BUILTINS[name] = Builtin(function, typed)
        return function

    return register


def each_lane(function: Callable[..., Any], *args: Any) -> Any:
    """A scalar among vectors goes to every lane."""
    width = max(len(lanes(argument)) for argument in args)
    if width == 1:
        return function(*args)
    spread = (a if isinstance(a, tuple) else (a,) * width for a in args)
    return tuple(map(function, *spread))


def lanewise(*names: str) -> Callable[[F], F]:
    """For a function of scalars, which also serves vectors."""

    def register(function: F) -> F:
        builtin(*names or (function.__name__,))(partial(each_lane, function))
        return function

    return register


def room(width: int) -> int:
    """A vector of three takes the room of four."""
    return 4 if width == 3 else width
