"""The host's side of printf.

The buffer begins with a header: the bytes that kernels have asked for, the bytes that there is room
for, and where the code's anchor symbol was loaded. A record follows for each call. It has its size
and the number of its values, then for each value a tag, then the values, of which the first is
the format. A string is its address, from which the anchor leads to its text in the code object.
"""

import ctypes
import math
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any

from rukh.errors import CodeObjectError
from rukh.opencl.compiler.program import PRINTF_ANCHOR, Compiled

HEADER = struct.Struct("<IIQ")
RECORD = struct.Struct("<II")
TAG = struct.Struct("<cBxx")  # the elements' type, as `struct` spells it, and their number
MAX_FIELD = 1 << 16  # the greatest width or precision

_CONVERSION = re.compile(
    rb"%(?P<flags>[-+ #0]*)(?P<width>\d{0,9})(?:\.(?P<precision>\d{0,9}))?(?:v\d+)?"
    rb"(?P<length>hh|hl|h|ll|l|z|)(?P<letter>[diouxXfFeEgGaAcsp%])"
)
_LENGTH_BITS = {b"hh": 8, b"h": 16, b"hl": 32, b"": 32, b"l": 64, b"ll": 64, b"z": 64}
_snprintf = ctypes.CDLL(None).snprintf


def _in_c(conversion: bytes, argument: object) -> bytes:
    text = ctypes.create_string_buffer(
        _snprintf(None, ctypes.c_size_t(0), conversion, argument) + 1
    )
    _snprintf(text, ctypes.c_size_t(len(text)), conversion, argument)
    return text.value


def _convert(match: re.Match[bytes], value: Any, string: Callable[[int], bytes]) -> bytes:
    """One value, or one element of a vector. Python and the C library format numbers."""
    precision = None if match["precision"] is None else min(int(match["precision"] or 0), MAX_FIELD)
    width, letter = min(int(match["width"] or 0), MAX_FIELD), match["letter"]
    if (letter in b"fFeEgGaA") != isinstance(value, float):
        return match[0]
    if letter in b"csp":
        if letter == b"s":
            text = string(value)[:precision]
        else:
            text = bytes([value & 0xFF]) if letter == b"c" else hex(value).encode()
        return text.ljust(width) if b"-" in match["flags"] else text.rjust(width)
    field = b"%" + match["flags"] + (b"%d" % width if width else b"")
    field += b"" if precision is None else b".%d" % precision
    if isinstance(value, float):
        if letter in b"aA" or not math.isfinite(value):
            return _in_c(field + letter, ctypes.c_double(value))
        return (field + letter) % value  # glibc's %#g loses zeros when it rounds up to 1e+06
    bits = _LENGTH_BITS[match["length"]]
    value %= 1 << bits
    if letter in b"di":
        value -= value >> bits - 1 << bits
    return _in_c(field + b"ll" + letter, ctypes.c_longlong(value))


def _format(values: Iterator[tuple[Any, ...]], string: Callable[[int], bytes]) -> bytes:
    """A conversion that has no value, or one of the wrong kind, is printed as it stands."""

    def replace(match: re.Match[bytes]) -> bytes:
        if match["letter"] == b"%":
            return b"%"
        value = next(values, None)
        return b",".join(_convert(match, x, string) for x in value) if value else match[0]

    return _CONVERSION.sub(replace, string(next(values)[0]))


def _values(record: bytes, count: int) -> Iterator[tuple[Any, ...]]:
    at = RECORD.size + count * TAG.size
    for letter, width in TAG.iter_unpack(record[RECORD.size : at]):
        layout = struct.Struct(b"<%d%b" % (width, letter))
        yield layout.unpack_from(record, at)
        at += layout.size + -layout.size % 4


def printf_header(size: int) -> bytes:
    """What a buffer of this size must begin with when a kernel is launched."""
    return HEADER.pack(0, size - HEADER.size, 0)


def printf_used(header: bytes) -> int:
    """How much of the buffer `render_printf` needs, from as many bytes as `printf_header` gave."""
    asked, room, _ = HEADER.unpack_from(header)
    return HEADER.size + int(min(asked, room))


def render_printf(program: Compiled, buffer: bytes) -> bytes:
    """What a kernel of the program has printed. It ends where a kernel has damaged the buffer."""
    code, end = program.code_object, min(printf_used(buffer), len(buffer))
    if end == HEADER.size:
        return b""
    base = HEADER.unpack_from(buffer)[2] - code.symbols[PRINTF_ANCHOR].value

    def string(address: int) -> bytes:
        try:
            segment = code.segment_at(address - base, 1, "a string")
        except CodeObjectError:
            return b"(not a literal)" if address else b"(null)"
        start = address - base - segment.address
        null = re.compile(b"\0").search(segment.data, start)
        return bytes(segment.data[start : null.start() if null else None])

    output, at = [], HEADER.size
    while at + RECORD.size <= end:
        size, count = RECORD.unpack_from(buffer, at)
        if not count or size < RECORD.size or at + size > end:
            break
        try:
            output.append(_format(_values(buffer[at : at + size], count), string))
        except (struct.error, IndexError, TypeError):
            break
        at += size
    return b"".join(output)
