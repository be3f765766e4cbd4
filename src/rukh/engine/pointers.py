"""Pointers of cffi's, as the engines and their observers keep them."""

from collections.abc import Callable
from typing import Any

from rukh.engine._native import ffi


def address_of(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def owned(created: Any, free: Callable[[Any], None]) -> Any:
    """What a C constructor gave, to be freed with its last reference."""
    if not created:
        raise MemoryError
    return ffi.gc(created, free)
