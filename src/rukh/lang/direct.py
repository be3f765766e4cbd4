"""Calls that are just run, as Python, while a kernel is compiled."""

import builtins
import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import BuiltinFunctionType
from typing import Any

import numpy as np

from rukh.errors import CompileError
from rukh.lang.builder import builder
from rukh.lang.containers import new_list, refuse_iterators, unrolled
from rukh.lang.origins import is_pythons, is_rukhs, module_of, package_of
from rukh.lang.outside import depend_on, run_watched, settle
from rukh.lang.reflection import is_subclass
from rukh.lang.sequences import MAX_UNROLL, Once, as_python, has_runtime, mark_held, while_unchanged
from rukh.lang.standins import general_standin, numeric_standin
from rukh.lang.state import CACHED_FUNCTION, CONSTANTS, State
from rukh.lang.values import Scalar, Value, is_runtime

_READING_METHODS = {"index", "count", "get", "keys", "values", "items", "copy"}
# These would act on the compiler's frame, or once for all work-items.
_REFUSED = {"locals", "globals", "dir", "eval", "exec", "super", "setattr", "delattr", "input"}
_LAZY = (zip, enumerate, map, filter, reversed, iter)
# Where each takes a function.
_FUNCTION_AT = {
    **dict.fromkeys((map, filter, functools.reduce, itertools.starmap), 0),
    itertools.accumulate: 1,
}
# These give a right answer about run-time values, or reach an operator that refuses.
_TRUSTED = (*_LAZY, tuple, list, dict, slice, sorted, sum, pow, callable)
_TRUSTED_PACKAGES = {"collections", "copy", "dataclasses", "functools", "itertools", "operator"}
_TRUSTED_NAMES = {"SimpleNamespace", *_READING_METHODS}


def _is_among(function: Any, functions: Any) -> bool:
    return any(function is other for other in functions)


def _require_allowed(function: Any, args: tuple[Any, ...]) -> None:
    name = getattr(function, "__name__", "")
    if function is print:
        raise CompileError("a kernel cannot print; write the value to an array")
    if name in _REFUSED and function is getattr(builtins, name):
        raise CompileError(f"`{name}` is not supported in a kernel")
    owner = function.__self__ if isinstance(function, BuiltinFunctionType) else None
    if isinstance(owner, list | dict | set) and name not in _READING_METHODS:
        raise CompileError(f"a kernel cannot change a Python {type(owner).__name__}")
    if hasattr(function, "registry") and args and isinstance(args[0], Scalar):  # singledispatch
        is_subclass(type(args[0]), tuple(kind for kind in function.registry if kind is not object))
    if isinstance(owner, dict) and is_runtime(args[:1]):
        raise CompileError("a dict's key must be known at compile time; use a tuple or a table")


def _require_trusted(function: Any, result: Any) -> None:
    """A result that holds no run-time value may describe the compiler's object, not the number."""
    name = getattr(function, "__name__", type(function).__name__)
    parts = result.flat if isinstance(result, np.ndarray) else result
    if not (
        has_runtime(parts if isinstance(result, list | np.ndarray) else [result])
        or _is_among(function, _TRUSTED)
        or package_of(module_of(function)) in _TRUSTED_PACKAGES
        or name in _TRUSTED_NAMES
        or isinstance(result, Exception)
    ):
        raise CompileError(
            f"`{name}` cannot take a value that is known only when the kernel runs; "
            "use the functions of rukh.lang and rukh.math"
        )


def consumed(values: Any) -> tuple[Any, ...]:
    """Arguments, with a tuple in place of each iterator."""
    return tuple(unrolled(value) if isinstance(value, Once) else value for value in values)


@contextmanager
def _lists_kept(*arguments: Any) -> Iterator[None]:
    """Code that is just run gets copies of the kernel's lists, so a change would be lost."""
    copies = State([value for value in arguments if isinstance(value, list | tuple)])
    yield
    if not all(check.is_kept() for check in copies.checks.values()):
        raise CompileError("a kernel cannot change a Python list, but this code does")


def _plain(value: Any) -> Any:
    return value if is_runtime(value) else as_python(value)


def _run_pythons(
    call: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """A function of the standard library or NumPy. Those that it is given go through `call`."""
    _require_allowed(function, args)
    if (standin := general_standin(function)) and not kwargs:
        return standin(*args)
    if not _is_among(function, _LAZY) and package_of(module_of(function)) != "itertools":
        args = consumed(args)
    takes_runtime = has_runtime((*args, *kwargs.values()))
    if has_runtime(args) and (standin := numeric_standin(function)):
        depend_on(*args)
        return standin(*args, **kwargs)
    refuse_iterators(*args)
    given, named = [*map(_plain, args)], {name: _plain(value) for name, value in kwargs.items()}
    for taker, at in _FUNCTION_AT.items():
        if function is taker and at < len(given) and given[at] is not None:
            given[at] = functools.partial(call, given[at])
    if builder().in_library:
        depend_on(*args, *kwargs.values())
        return function(*given, **named)
    values = function, *args, *kwargs.values()
    with _lists_kept(*given, *named.values()):
        result = run_watched(lambda: function(*given, **named), *values, may_cache=False)
    if takes_runtime:
        _require_trusted(function, result)
    return result


def _run_users(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def prepared(value: Any) -> Any:
        return iter(value) if isinstance(value, Once) else _plain(value)

    given, named = tuple(map(prepared, args)), {name: prepared(v) for name, v in kwargs.items()}
    with _lists_kept(*given, *named.values()):
        return run_watched(lambda: function(*given, **named), function, *args, *kwargs.values())


def _may_hold_a_list(result: Any) -> bool:
    if isinstance(result, tuple | list):
        return any(type(part) is list or _may_hold_a_list(part) for part in result)
    return type(result) not in CONSTANTS and not isinstance(result, Value | np.ndarray | np.generic)


def run_directly(
    call: Callable[..., Any], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The result of a call that is not compiled. `call` calls as a kernel does."""
    module = module_of(function)
    if is_rukhs(module):
        args = consumed(args)
        depend_on(*args, *kwargs.values())
        result = function(*args, **kwargs)
    elif is_pythons(module) and not isinstance(function, CACHED_FUNCTION):
        result = _run_pythons(call, function, args, kwargs)
        if general_standin(function):
            return result
    else:
        result = _run_users(function, args, kwargs)
    sources = *args, *kwargs.values()
    if isinstance(result, Iterator):
        if builder().in_library:
            return unrolled(result)
        return Once(while_unchanged(result, sources), has_runtime(sources))
    if _may_hold_a_list(result):
        mark_held(sources)
    if isinstance(function, CACHED_FUNCTION):
        depend_on(result)  # which others hold too
    if type(result) is list and len(result) <= MAX_UNROLL:
        return new_list(result)
    return settle(result)
