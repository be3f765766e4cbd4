"""What a kernel reads from outside itself, so that it is compiled again when that changes."""

import builtins
import inspect
from collections.abc import Callable
from types import MemberDescriptorType
from typing import Any

import numpy as np

from rukh.errors import CompileError
from rukh.lang.builder import builder
from rukh.lang.memory import MAX_TABLE_BYTES
from rukh.lang.values import Value

_MAX_ITEMS = 1 << 14  # comparing a longer container would slow every launch
_MISSING = object()


def _is_mutable(value: Any) -> bool:
    if isinstance(value, tuple):
        return any(map(_is_mutable, value))
    return isinstance(value, list | dict | set | np.ndarray)


def _contents(value: Any) -> Any:
    """Equal for as long as nothing in it has been replaced."""
    if isinstance(value, np.ndarray) and value.nbytes <= MAX_TABLE_BYTES:
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, tuple | list | dict | set) and len(value) <= _MAX_ITEMS:
        items = value.items() if isinstance(value, dict) else value
        return type(value), *map(_contents, items)
    return id(value), value  # which keeps the id from being used again


def _watched(owner: object, name: str, read: Callable[[], Any], deeply: bool = True) -> Any:
    value, checks = read(), builder().still_holds
    if (id(owner), name) in checks:
        return value
    if deeply and _is_mutable(value):
        before = _contents(value)
        checks[id(owner), name] = lambda: bool(_contents(read()) == before)
    else:
        checks[id(owner), name] = lambda: read() is value
    return value


def attribute(owner: object, name: str) -> Any:
    """One that is stored is watched. A property is not, since reading it may write code."""
    value = getattr(owner, name)
    if isinstance(owner, Value | tuple):
        return value
    stored = inspect.getattr_static(owner, name, _MISSING)
    if stored is value or isinstance(stored, MemberDescriptorType):
        return _watched(owner, name, lambda: getattr(owner, name, _MISSING))
    return value


def outer_names(function: Any) -> Callable[[str], Any]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    namespace = function.__globals__
    is_users = not namespace.get("__name__", "").startswith("rukh.")  # our tables never change

    def lookup(name: str) -> Any:
        if name in cells:
            return _watched(cells[name], name, lambda: cells[name].cell_contents)
        if name in namespace:
            return _watched(namespace, name, lambda: namespace.get(name), is_users)
        if not hasattr(builtins, name):
            raise CompileError(f"`{name}` is not defined")
        return getattr(builtins, name)

    return lookup
