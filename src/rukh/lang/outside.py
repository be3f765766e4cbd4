"""What a kernel reads from outside itself, so that it is compiled again when that changes.

Reading a name or a stored attribute depends on which object it gives. Any other use of an object
depends on all the state that can be reached from it. If that cannot be recorded, the kernel is
*volatile*: its Python is run at every launch, and compiled if the IR differs.
"""

import builtins
import inspect
import operator
from collections.abc import Callable, Iterable
from types import FunctionType, MemberDescriptorType, MethodType
from typing import Any, TypeVar

import numpy as np

from rukh.errors import CompileError
from rukh.lang.builder import builder
from rukh.lang.origins import is_rukhs, module_of
from rukh.lang.state import (
    CONSTANTS,
    MISSING,
    State,
    buffer_contents,
    cell_value,
    is_large,
    same_items,
)
from rukh.lang.values import Value

T = TypeVar("T")
_LAYOUT = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes"}
_TUPLE_FIELD = type(vars(inspect.ArgInfo)["args"])


def watched(
    owner: object, name: str, read: Callable[[], T], same: Callable[[T, T], bool] = operator.is_
) -> T:
    """What `read` gives. The kernel is compiled again once it gives something else."""
    value = read()
    builder().still_holds.setdefault((id(owner), name), lambda: same(read(), value))
    return value


def settle(value: T) -> T:
    """Marks an object as needing no watch: it is Rukh's own, or made from what is watched."""
    if type(value) not in CONSTANTS and not isinstance(value, Value | tuple):
        builder().settled[id(value)] = value
    return value


def _needs_no_watch(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_needs_no_watch, value))
    return type(value) in CONSTANTS or isinstance(value, Value) or id(value) in builder().settled


def _watch(state: State) -> None:
    code = builder()
    code.is_volatile |= not state.is_complete
    for key, check in state.checks.items():
        code.still_holds.setdefault(key, check.is_same)


def depend_on(*values: Any, names: Iterable[str] = ()) -> None:
    """Watches all that can be reached from these objects, and their attributes of these names."""
    if not _needs_no_watch(values):
        _watch(State(values, names, builder().settled))
        for value in values:
            if type(value) in (list, dict, np.ndarray):
                settle(value)


def run_watched(
    run: Callable[[], T], *values: Any, names: Iterable[str] = (), may_cache: bool = True
) -> T:
    """Runs Python that can reach these objects, and refuses it if it changes one.

    It runs once, however many times a work-item would come to it, so a change would be wrong.
    """
    state = State(values, names)
    result = run()
    if not state.has_installed_code:  # which has caches of every kind
        for check in state.checks.values():
            if not (check.is_kept if may_cache else check.is_same)():
                raise CompileError("a kernel cannot change a Python object, but this code does")
    depend_on(*values, names=names)
    return result


def operated(function: Callable[..., Any], *operands: Any) -> Any:
    """Applies an operator, which runs the operands' own methods if their class is the user's."""
    if builder().in_library or _needs_no_watch(operands):
        result = function(*operands)
        depend_on(*operands)
        return result
    return run_watched(lambda: function(*operands), *operands)


def _same_part(a: Any, b: Any) -> bool:
    if isinstance(a, np.ndarray | np.generic):
        return buffer_contents(a) == buffer_contents(b)
    if type(a) is list and type(b) is list:
        return same_items(a, b)
    return a is b


def subscript(container: Any, key: Any) -> Any:
    """`container[key]`. Of a large container, only that part is watched."""
    if type(container) is tuple and type(key) in (int, slice):
        return container[key]
    if type(container) not in (list, dict, np.ndarray) or not is_large(container):
        part = operated(operator.getitem, container, key)
        return settle(part) if isinstance(container, np.ndarray) else part
    part = container[key]
    if is_large(part):
        depend_on(container)
        return part
    if id(container) not in builder().settled:
        before = (
            part.copy() if isinstance(container, np.ndarray) and container.dtype != object else part
        )
        name = f"[{len(builder().still_holds)}]"
        builder().still_holds[id(container), name] = lambda: _same_part(container[key], before)
    depend_on(key)
    return part


def attribute(owner: object, name: str) -> Any:
    if isinstance(owner, Value) or is_rukhs(
        module_of(owner if isinstance(owner, type) else type(owner))
    ):
        return settle(getattr(owner, name))

    def read() -> Any:
        return getattr(owner, name, MISSING)

    stored = inspect.getattr_static(owner, name, MISSING)
    if isinstance(stored, _TUPLE_FIELD):
        return getattr(owner, name)
    if type(owner) is np.ndarray and name in _LAYOUT:
        return watched(owner, name, read, operator.eq)
    if isinstance(stored, FunctionType | staticmethod | classmethod) and isinstance(
        read(), MethodType
    ):
        return watched(owner, name, read, operator.eq)
    is_plain = not hasattr(type(stored), "__get__") or isinstance(
        stored, FunctionType | staticmethod
    )
    if (stored is not MISSING and is_plain) or isinstance(stored, MemberDescriptorType):
        value = getattr(owner, name)
        if read() is value:
            return watched(owner, name, read)
    return run_watched(lambda: getattr(owner, name), owner, names=[name])


def outer_names(function: Any) -> Callable[[str], Any]:
    cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
    namespace = function.__globals__
    is_users = not is_rukhs(module_of(function))

    def lookup(name: str) -> Any:
        if name in cells:
            value = watched(cells[name], "", lambda: cell_value(cells[name]))
        else:
            if is_users or name in namespace:  # a new global may hide a built-in
                watched(namespace, name, lambda: namespace.get(name, MISSING))
            value = namespace.get(name, getattr(builtins, name, MISSING))
            if not is_users:
                settle(value)
        if value is MISSING:
            raise CompileError(f"`{name}` is not defined")
        return value

    return lookup
