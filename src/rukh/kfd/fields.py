"""A short spelling for the `_fields_` of ctypes structures."""

import ctypes
from typing import Any

Fields = list[tuple[str, Any]]


def _of(kind: type, names: str) -> Fields:
    return [(name, kind) for name in names.split()]


def u8(names: str) -> Fields:
    return _of(ctypes.c_uint8, names)


def u16(names: str) -> Fields:
    return _of(ctypes.c_uint16, names)


def u32(names: str) -> Fields:
    return _of(ctypes.c_uint32, names)


def u64(names: str) -> Fields:
    return _of(ctypes.c_uint64, names)


def i32(names: str) -> Fields:
    return _of(ctypes.c_int32, names)


def i64(names: str) -> Fields:
    return _of(ctypes.c_int64, names)
