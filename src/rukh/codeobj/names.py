"""Kernels' names as their source spells them, and as messages show them."""

import ctypes
import re
import zlib
from fnmatch import fnmatchcase
from functools import cache

from rukh.text import printable

LONGEST_SHOWN = 120
_LONGEST_BESIDE_A_PLACE = 48
_OUTER_NAME = re.compile(r"_ZN?L?")
_IDENTIFIER_LENGTH = re.compile(r"L?([1-9][0-9]{0,3})")


@cache
def _libstdcxx() -> ctypes.CDLL:
    library = ctypes.CDLL("libstdc++.so.6")
    library.__cxa_demangle.restype = ctypes.c_void_p
    return library


def demangle(symbol: str) -> str:
    """The C++ declaration that a symbol stands for. Any other name comes back as it is."""
    if not symbol.startswith("_Z"):
        return symbol
    library = _libstdcxx()
    text = library.__cxa_demangle(symbol.encode(), None, None, None)
    if not text:
        return symbol
    try:
        return ctypes.string_at(text).decode(errors="replace")
    finally:
        ctypes.CDLL(None).free(ctypes.c_void_p(text))  # which may be a preloaded allocator's


def shown_name(symbol: str) -> str:
    """A kernel's name for a message: demangled, printable, and at most LONGEST_SHOWN characters.

    A shortened name ends with a checksum of the symbol, which tells it from its siblings.
    """
    name = printable(demangle(symbol))
    if len(name) <= LONGEST_SHOWN:
        return name
    tag = f" #{zlib.crc32(symbol.encode(errors='replace')):08x}"
    if name == symbol:
        name = _outer_name(symbol) or name
    return _shortened(name, LONGEST_SHOWN - len(tag)) + tag


def kernel_and_place(symbol: str, place: str) -> str:
    """The indented part of a diagnostic that names a kernel and a place in it, such as its pc and
    instruction. After a long name, the place has a line of its own."""
    name = shown_name(symbol)
    separator = ", " if len(name) <= _LONGEST_BESIDE_A_PLACE else "\n  "
    return f"  kernel {name}{separator}{place}"


def spellings(symbol: str) -> set[str]:
    """A kernel's full names: the symbol, and the declaration with and without its parameters and
    its return type."""
    declaration = demangle(symbol)
    names = {declaration, _without_parameters(declaration)}
    return {symbol, *names, *(name.removeprefix("void ") for name in names)}


def is_named(symbol: str, name: str) -> bool:
    """Whether a name that a user gives is one of the symbol's, as shown or in full."""
    return name in spellings(symbol) or name == shown_name(symbol)


def matches(pattern: str, text: str) -> bool:
    """Only `*` is special in the pattern, since C++ names have brackets."""
    return fnmatchcase(text, pattern.replace("[", "[[]").replace("?", "[?]"))


def is_matched(symbol: str, pattern: str) -> bool:
    """Like `is_named`, where `*` stands for any text."""
    names = *spellings(symbol), demangle(symbol).partition("(")[0]
    return pattern == shown_name(symbol) or any(matches(pattern, name) for name in names)


def _without_parameters(declaration: str) -> str:
    if declaration.endswith(")"):
        depth = 0
        for at in reversed(range(len(declaration))):
            depth += {")": 1, "(": -1}.get(declaration[at], 0)
            if depth == 0:
                return declaration[:at]
    return declaration


def _outer_name(symbol: str) -> str | None:
    """The namespaces and name that a symbol begins with. libstdc++ demangles no symbol of over
    1,024 characters, which template libraries often exceed."""
    if not (start := _OUTER_NAME.match(symbol)):
        return None
    parts, at = [], start.end()
    while length := _IDENTIFIER_LENGTH.match(symbol, at):
        at = length.end() + int(length[1])
        parts.append(symbol[length.end() : at])
        if "N" not in start[0]:  # what follows a name outside any namespace is a parameter
            break
    arguments = "<...>" if symbol.startswith("I", at) else ""
    return f"{'::'.join(parts)}{arguments}(...)" if parts else None


def _shortened(name: str, room: int) -> str:
    """Leaves out the innermost template arguments first, then the parameters, then the middle."""
    for depth in (3, 2, 1):
        if len(shorter := _to_depth(name, depth)) <= room:
            return shorter
    if (bare := _without_parameters(name)) != name:
        for depth in (2, 1, 0):
            if len(shorter := f"{_to_depth(bare, depth)}(...)") <= room:
                return shorter
    tail = room // 3
    return f"{shorter[: room - tail - 3]}...{shorter[-tail:]}"


def _to_depth(name: str, most: int) -> str:
    """With `...` for the template arguments that are nested deeper than `most`."""
    kept, depth = [], 0
    for piece in re.split("([<>])", name):
        if piece == ">":
            depth -= 1
        if depth <= most:
            kept.append("<..." if piece == "<" and depth == most else piece)
        if piece == "<":
            depth += 1
    return "".join(kept)
