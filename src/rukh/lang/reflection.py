"""Questions about a number's class, which have no one answer for a run-time value.

An `i32` may stand for a Python `int` or for a NumPy integer, and Python tells the two apart.
"""

import dis
from collections import ChainMap
from types import FrameType, ModuleType
from typing import Any, get_args

import numpy as np

from rukh.errors import CompileError


def _flattened(classes: Any) -> list[Any]:
    parts = classes if isinstance(classes, tuple) else get_args(classes)
    return [one for part in parts for one in _flattened(part)] if parts else [classes]


def python_classes(kind: Any) -> list[type]:
    """The classes that a value of one of the language's types could have in Python."""
    if not hasattr(kind, "numpy"):
        return []
    if kind.is_float:  # which is the type too where a float and an integer meet
        typed = np.dtype(kind.numpy).type if kind.llvm[0] != "i" else np.floating
        return [float, int, bool, typed]
    if kind.bits == 1:
        return [bool, np.bool_]
    return [int, bool, np.dtype(kind.numpy).type]


def refuse_class_test(kind: Any, other: Any) -> CompileError:
    return CompileError(
        f"a run-time {kind} may stand for a Python or a NumPy number, so it cannot be tested "
        f"against {getattr(other, '__name__', other)}; use the types of rukh.lang, or is_runtime"
    )


def is_subclass(kind: Any, classes: Any) -> bool:
    """`issubclass` for one of the language's types, unless Python could answer otherwise."""
    candidates = [one for one in _flattened(classes) if isinstance(one, type)]
    if issubclass(kind, tuple(candidates)):
        return True
    for candidate in candidates:
        if any(issubclass(one, candidate) for one in python_classes(kind)):
            raise refuse_class_test(kind, candidate)
    return False


def classes_named_at(frame: FrameType) -> tuple[Any, ...]:
    """What the names stand for in the expression that a frame is evaluating."""
    steps = [step for step in dis.get_instructions(frame.f_code) if step.positions]
    spans: list[Any] = [step.positions for step in steps]
    now = spans[sum(step.offset <= frame.f_lasti for step in steps) - 1]
    names = ChainMap(dict(frame.f_locals), frame.f_globals, frame.f_builtins)
    found: list[Any] = []
    for step, span in zip(steps, spans, strict=True):
        if None in (*now, *span) or not step.opname.startswith("LOAD_"):
            continue
        starts_inside = (now.lineno, now.col_offset) <= (span.lineno, span.col_offset)
        ends_inside = (span.end_lineno, span.end_col_offset) <= (now.end_lineno, now.end_col_offset)
        if not (starts_inside and ends_inside and isinstance(step.argval, str)):
            continue
        if step.opname == "LOAD_ATTR" and found and type(found[-1]) is ModuleType:
            found[-1] = getattr(found[-1], step.argval, None)
        elif step.opname not in ("LOAD_ATTR", "LOAD_CONST"):
            found.append(names.get(step.argval))
    return tuple(value for value in found if issubclass(type(value), type | tuple))
