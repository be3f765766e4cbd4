"""Kernels' names as their source spells them."""

import ctypes
from functools import cache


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
        library.free(ctypes.c_void_p(text))
