"""The host's side of printf.

The buffer begins with a header: the bytes that kernels have asked for, the bytes that there is room
for, and where the code's anchor symbol was loaded. A record follows for each call. It has its size
and the number of its values, then for each value a tag, then the values, of which the first is
the format. A string is its address, from which the anchor leads to its text in the code object.
"""

import math
import re
import struct
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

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
_PREFIXES = {"x": "0x", "X": "0X"}


class _Field(NamedTuple):
    flags: str
    width: int
    precision: int | None
    letter: str

    def padded(self, prefix: str, digits: str, zeros: bool) -> str:
        if "-" in self.flags:
            return (prefix + digits).ljust(self.width)
        if zeros and "0" in self.flags:
            return prefix + digits.rjust(self.width - len(prefix), "0")
        return (prefix + digits).rjust(self.width)

    def sign(self, negative: bool) -> str:
        return "-" if negative else next((flag for flag in "+ " if flag in self.flags), "")


def _integer(field: _Field, value: int, bits: int) -> str:
    value, prefix = value % (1 << bits), ""
    if field.letter in "di":
        value -= value >> bits - 1 << bits
        prefix = field.sign(value < 0)
    digits = format(abs(value), field.letter if field.letter in "oxX" else "d")
    if field.precision is not None:
        digits = digits.lstrip("0").rjust(field.precision, "0")
    if "#" in field.flags:
        digits = "0" + digits if field.letter == "o" and not digits.startswith("0") else digits
        prefix += _PREFIXES.get(field.letter, "") if value else ""
    return field.padded(prefix, digits, field.precision is None)


def _hexadecimal(field: _Field, size: float) -> str:
    digits, exponent = size.hex()[2:].split("p")
    whole, fraction = digits[0], digits[2:].rstrip("0")
    if field.precision is not None:
        dropped = 16 ** max(len(fraction) - field.precision, 0)
        kept, rest = divmod(int(whole + fraction.ljust(field.precision, "0"), 16), dropped)
        kept += 2 * rest + kept % 2 > dropped  # ties go to even
        digits = f"{kept:0{field.precision + 1}x}"
        whole, fraction = digits[0], digits[1:]
    return f"{whole}{'.' if fraction or '#' in field.flags else ''}{fraction}p{exponent}"


def _real(field: _Field, value: float) -> str:
    prefix, letter = field.sign(math.copysign(1, value) < 0), field.letter.lower()
    if not math.isfinite(value):
        digits = str(abs(value))
    elif letter == "a":
        prefix, digits = prefix + "0x", _hexadecimal(field, abs(value))
    else:
        precision = 6 if field.precision is None else field.precision
        digits = format(abs(value), f"{'#' * ('#' in field.flags)}.{precision}{letter}")
    text = field.padded(prefix, digits, math.isfinite(value))
    return text.upper() if field.letter.isupper() else text


def _convert(match: re.Match[bytes], value: Any, string: Callable[[int], bytes]) -> bytes:
    precision = None if match["precision"] is None else min(int(match["precision"] or 0), MAX_FIELD)
    width = min(int(match["width"] or 0), MAX_FIELD)
    field = _Field(match["flags"].decode(), width, precision, match["letter"].decode())
    if (field.letter in "fFeEgGaA") != isinstance(value, float):
        return match[0]
    if isinstance(value, float):
        text = _real(field, value)
    elif field.letter == "s":
        text = field.padded("", string(value)[:precision].decode("latin-1"), False)
    elif field.letter in "cp":
        text = field.padded("", chr(value & 0xFF) if field.letter == "c" else hex(value), False)
    else:
        text = _integer(field, value, _LENGTH_BITS[match["length"]])
    return text.encode("latin-1")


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
