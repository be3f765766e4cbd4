"""A record of all the Python state that some objects, and the code in them, can read."""

import array
import builtins
import collections
import decimal
import dis
import fractions
import functools
import gc
import operator
import pathlib
import re
import types
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from rukh.lang.memory import MAX_TABLE_BYTES
from rukh.lang.origins import IMPURE_NAMES, is_installed, is_pure, is_pythons, is_rukhs, module_of
from rukh.lang.source import nested_code
from rukh.lang.values import Value

MAX_ITEMS = 1 << 14  # objects in one record, and items of a container that is not large
MISSING = object()
CONSTANTS = frozenset({type(None), bool, int, float, complex, str, bytes, range, type(...)})

_UNCHANGING = (
    *(Value, np.number, np.bool_, np.character, np.dtype, np.ufunc, np.finfo, np.iinfo),
    *(fractions.Fraction, decimal.Decimal, re.Pattern, types.CodeType, types.NotImplementedType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.WrapperDescriptorType),
    *(types.MethodDescriptorType, types.ClassMethodDescriptorType, types.GenericAlias),
)
# These only refer to other objects.
_HOLDERS: tuple[type, ...] = (
    *(slice, property, staticmethod, classmethod, types.MethodType, types.MappingProxyType),
    *(functools.partial, operator.itemgetter, types.UnionType),
    *(type({}.keys()), type({}.values()), type({}.items())),
)
_COLLECTIONS = (list, set, collections.deque)
_BUFFERS = (np.ndarray, np.void, bytearray, array.array)
# Classes written in C whose instances hold nothing that the walk misses.
_UNDERSTOOD = {
    *(object, tuple, frozenset, dict, collections.OrderedDict, collections.defaultdict),
    *(types.SimpleNamespace, *CONSTANTS, *_COLLECTIONS, *_BUFFERS, np.flexible, np.generic),
}
_REFLECTIVE = {"getattr", "hasattr", "attrgetter", "methodcaller", "__dict__"}
_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE, which no class written in Python has
CACHED_FUNCTION = type(functools.cache(len))


class Check(NamedTuple):
    """Tests of one piece of state against the time when it was recorded."""

    is_same: Callable[[], bool]
    is_kept: Callable[[], bool]  # whether at most a cache has been filled


def is_large(value: Any) -> bool:
    if isinstance(value, np.ndarray):
        return value.nbytes > MAX_TABLE_BYTES
    return (
        isinstance(value, (dict, *_COLLECTIONS, bytearray, array.array)) and len(value) > MAX_ITEMS
    )


def same_items(now: Collection[Any], before: Collection[Any]) -> bool:
    return len(now) == len(before) and all(map(operator.is_, now, before))


def buffer_contents(value: Any) -> tuple[Any, ...]:
    data = np.asarray(value)
    return data.dtype, data.shape, data.tobytes()


@functools.lru_cache(maxsize=1024)
def _names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str], bool]:
    """The globals that a function uses, all the names that it uses, and whether it imports."""
    steps = [step for inner in nested_code(code) for step in dis.get_instructions(inner)]
    outer = [step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME"))]
    names = [name for inner in nested_code(code) for name in inner.co_names]
    return frozenset(outer), frozenset(names), any(s.opname == "IMPORT_NAME" for s in steps)


def cell_value(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


class State:
    """Walks from some objects to all that they and their code refer to.

    Of classes and modules, only the attributes that this code names are followed. Objects whose ids
    are in `settled` are passed over. The record is incomplete if the walk meets anything that it
    does not understand, such as a file or a clock, or more than is quick to compare.
    """

    def __init__(
        self, roots: Iterable[Any], names: Iterable[str] = (), settled: Mapping[int, Any] = {}
    ) -> None:
        self.checks: dict[tuple[int, str], Check] = {}
        self.is_complete = True
        self.has_installed_code = False
        self._settled = settled
        self._seen: dict[int, Any] = {}
        self._waiting = list(roots)
        self._names = set(names)
        self._namespaces: list[Any] = []
        while self._waiting and len(self._seen) < MAX_ITEMS:
            self._visit(self._waiting.pop())
            if not self._waiting:
                for owner in self._namespaces:
                    self._follow_names(owner)
        if self._waiting:
            self.is_complete = False

    def _visit(self, value: Any) -> None:
        if type(value) in CONSTANTS or value is MISSING or isinstance(value, _UNCHANGING):
            return
        if id(value) in self._seen or id(value) in self._settled:
            return
        self._seen[id(value)] = value
        if type(value) is types.FunctionType:
            self._function(value)
        elif isinstance(value, type | types.ModuleType):
            self._namespace(value)
        elif isinstance(value, types.BuiltinFunctionType | types.MethodWrapperType):
            if isinstance(value.__self__, types.ModuleType | None):
                self._library_function(value)
            else:
                self._waiting.append(value.__self__)
        elif isinstance(value, _HOLDERS):
            self._waiting += gc.get_referents(value)
        elif isinstance(value, CACHED_FUNCTION):
            self._waiting.append(value.__wrapped__)
        else:
            self._instance(value)

    def _binding(self, owner: Any, name: str, read: Callable[[], Any]) -> None:
        if (id(owner), name) not in self.checks:
            before = read()
            is_unset = before is None or before is MISSING
            self.checks[id(owner), name] = Check(
                lambda: read() is before, lambda: is_unset or read() is before
            )
            self._waiting.append(before)

    def _library_function(self, function: Any) -> None:
        if not is_pure(module_of(function)) or function.__name__ in IMPURE_NAMES:
            self.is_complete = False
        self._names.add(function.__name__)

    def _function(self, function: types.FunctionType) -> None:
        module = module_of(function)
        if is_rukhs(module):
            return
        for cell in function.__closure__ or ():
            self._binding(cell, "", functools.partial(cell_value, cell))
        if is_pythons(module):
            self._library_function(function)
            return
        self.has_installed_code |= is_installed(function.__code__.co_filename)
        for name in "__code__", "__defaults__", "__kwdefaults__", "__dict__":
            self._binding(function, name, functools.partial(getattr, function, name))
        outer, names, imports = _names_in(function.__code__)
        self._names |= names
        self.is_complete &= not imports
        namespace = function.__globals__
        for name in outer:
            self._binding(namespace, name, functools.partial(namespace.get, name, MISSING))
            if name not in namespace:
                self._waiting.append(getattr(builtins, name, None))

    def _namespace(self, owner: Any) -> None:
        module = module_of(owner)
        if is_pythons(module) and not is_pure(module):
            self.is_complete = False
        elif isinstance(owner, type) and (is_pythons(module) or is_rukhs(module)):
            self._names.add(owner.__name__)
        elif isinstance(owner, type):
            self._namespaces.append(owner)
            self._waiting += (*owner.__bases__, type(owner))
        elif not is_rukhs(module):
            self._namespaces.append(owner)

    def _follow_names(self, owner: Any) -> None:
        members, is_reflective = vars(owner), not self._names.isdisjoint(_REFLECTIVE)
        if isinstance(owner, types.ModuleType):
            if is_pythons(owner.__name__):
                self.is_complete &= members.keys().isdisjoint(self._names & IMPURE_NAMES)
                self.is_complete &= "random" not in self._names  # NumPy imports it on first use
                return
            self.is_complete &= not is_reflective and "__getattr__" not in members
        count = len(members)  # a new member may hide a base's
        self.checks[id(owner), ""] = Check(lambda: len(members) == count, lambda: True)
        for name, member in list(members.items()):
            if name.startswith("__") and name.endswith("__"):
                is_used = isinstance(owner, type) and (
                    callable(member) or type(member) is classmethod
                )
            else:
                is_used = is_reflective or name in self._names
            if is_used:
                self._binding(owner, name, functools.partial(members.get, name, MISSING))

    def _instance(self, value: Any) -> None:
        kind = type(value)
        if isinstance(value, tuple | frozenset):
            self._waiting += (part for part in value if type(part) not in CONSTANTS)
        if is_rukhs(kind.__module__):
            self.is_complete &= not hasattr(kind, "numpy")  # the contents of a device array
            return
        if isinstance(value, pathlib.PurePath):  # which never changes, but rewrites its fields
            self._waiting.append(kind)
            return
        if kind.__module__ in ("typing", "dataclasses") or kind.__name__ == "_tuplegetter":
            return
        if is_pure(kind.__module__) and callable(value) and hasattr(value, "__name__"):
            self._library_function(value)  # as NumPy wraps its functions
            return
        if (isinstance(value, _BUFFERS) and is_large(value)) or not all(
            base in _UNDERSTOOD or not base.__flags__ & _IMMUTABLE_TYPE for base in kind.__mro__
        ):
            self.is_complete = False
            return
        if isinstance(value, dict):
            self._mapping(value)
        elif isinstance(value, _COLLECTIONS):
            self._collection(value)
        elif isinstance(value, _BUFFERS):
            self._buffer(value)
        if isinstance(value, collections.defaultdict):
            self._waiting.append(value.default_factory)
        if kind not in _UNDERSTOOD:
            self._binding(value, "__class__", functools.partial(type, value))
        if hasattr(value, "__dict__"):
            self._binding(value, "__dict__", functools.partial(vars, value))
        for base in kind.__mro__:
            if "__slots__" in vars(base):
                for name, slot in vars(base).items():
                    if isinstance(slot, types.MemberDescriptorType):
                        self._binding(value, name, functools.partial(getattr, value, name, MISSING))

    def _mapping(self, value: dict[Any, Any]) -> None:
        keys, items = tuple(value), tuple(value.values())

        def is_same() -> bool:
            return same_items(value, keys) and same_items(value.values(), items)

        def is_kept() -> bool:
            pairs = zip(keys, items, strict=True)
            return all(item is None or value.get(key, MISSING) is item for key, item in pairs)

        self.checks[id(value), ""] = Check(is_same, is_kept)
        self._waiting += (part for part in (*keys, *items) if type(part) not in CONSTANTS)

    def _collection(self, value: Any) -> None:
        items = tuple(value)

        is_same = functools.partial(same_items, value, items)
        self.checks[id(value), ""] = Check(is_same, is_same)
        self._waiting += (part for part in items if type(part) not in CONSTANTS)

    def _buffer(self, value: Any) -> None:
        before = buffer_contents(value)

        def is_same() -> bool:
            return buffer_contents(value) == before

        self.checks[id(value), ""] = Check(is_same, is_same)
        self.is_complete &= not before[0].hasobject
