"""Whose code a function, class or module is: Rukh's, Python's or the user's."""

import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

PACKAGE = f"{Path(__file__).parents[1]}/"

# Modules whose functions give results that depend on their arguments alone.
_PURE = {
    *("abc", "array", "base64", "binascii", "bisect", "builtins", "cmath", "collections"),
    *("colorsys", "copy", "dataclasses", "enum", "fractions", "functools", "hashlib", "heapq"),
    *("itertools", "math", "ml_dtypes", "numbers", "numpy", "operator", "re", "reprlib"),
    *("statistics", "string", "struct", "textwrap", "types", "typing", "zlib"),
}
# Their members that read files, random state or the interpreter's own.
IMPURE_NAMES = {
    *("random", "load", "loadtxt", "genfromtxt", "fromfile", "fromregex", "memmap", "open"),
    *("input", "eval", "exec", "globals", "vars", "__import__"),
}


def module_of(value: Any) -> str:
    """The name of the module that defines a function or a class, or a module's own."""
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__", ""))  # `__module__` is copied by `wraps`
    if isinstance(value, ModuleType):
        return value.__name__
    name = getattr(value, "__module__", None)
    return name if isinstance(name, str) else type(value).__module__


def package_of(module: str) -> str:
    """The top-level package, with C accelerators such as `_operator` under their usual name."""
    top = module.partition(".")[0]
    return top.lstrip("_") if top in sys.stdlib_module_names else top


def is_rukhs(module: str) -> bool:
    return package_of(module) == "rukh"


def is_pythons(module: str) -> bool:
    """Whether it is part of the standard library or NumPy, whose code is never compiled."""
    top = module.partition(".")[0]
    return top in sys.stdlib_module_names or top in ("numpy", "ml_dtypes")


def is_pure(module: str) -> bool:
    return package_of(module) in _PURE and not module.startswith("numpy.random")


def is_installed(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path
