"""Buffer accesses that convert by a format. A format is named as the assembler names it."""

from fractions import Fraction

import numpy as np

from tests.isa.general.harness import case, span
from tests.isa.general.memory_cases import Addresses, store

# A data format for each count of components, with its numbers in LLVM's AMDGPUModifierSyntax: its
# own, then that of its SINT on gfx10 and on gfx11.
FORMATS = {1: ("8", 1, 6, 6), 2: ("8_8", 3, 19, 19), 3: ("32_32_32", 13, 73, 59)}
FORMATS[4] = ("8_8_8_8", 10, 61, 47)
XYZW = 4 | 5 << 3 | 6 << 6 | 7 << 9


def widths(data):
    return [int(width) for width in reversed(data.split("_"))]


def format_text(wave, data, number):
    if wave.major >= 10:
        return f"format:[BUF_FMT_{data}_{number}]"
    return f"format:[BUF_DATA_FORMAT_{data},BUF_NUM_FORMAT_{number}]"


def float_bits(value):
    return int(np.float32(value).view(np.uint32))


def decoded(bits, width, number):
    value = bits - (bits >> width - 1 << width) if number[0] == "S" else bits
    if number.endswith("INT") or width == 32:
        return value % 2**32
    if number == "FLOAT":
        return float_bits(np.uint16(bits << max(15 - width, 0)).view(np.float16))
    largest = 2 ** (width - (number[0] == "S")) - 1
    return float_bits(max(value / largest, -1) if number.endswith("NORM") else value)


def encoded(word, width, number):
    if number.endswith("INT") or width == 32:
        return word % 2**width
    value = np.uint32(word).view(np.float32)
    if number == "FLOAT":
        return int(np.float16(value).view(np.uint16))
    signed = number == "SNORM"
    limited = Fraction(float(np.clip(value, -signed, 1)))
    return round(limited * (2 ** (width - signed) - 1)) % 2**width


def components(place, data, number):
    bits, found = int.from_bytes(place[:16].tobytes(), "little"), []
    for width in widths(data):
        found.append(decoded(bits % 2**width, width, number))
        bits >>= width
    return [*found, 0, 0, 0]


def store_components(place, words, data, number):
    bits = start = 0
    for word, width in zip(words, widths(data), strict=True):
        bits |= encoded(int(word), width, number) << start
        start += width
    store(place, bits.to_bytes(start // 8, "little"))


def addressed(wave, name, registers, data, number):
    where = Addresses(wave, "buffer")
    text = where.text(name, span("v", 12, registers))
    if name.startswith("tbuffer"):
        text = text.replace(" offen", f" {format_text(wave, data, number)} offen")
    else:
        _, old, *unified = FORMATS[len(widths(data))]
        format_ = old << 15 | 5 << 12 if wave.major <= 9 else unified[wave.major > 10] << 12
        wave.s[19] = wave.setting.raw_format & ~0x7FFFF | format_ | XYZW
    return where, text


@case(r"t?buffer_(load|store)_\w*format\w*_([xyzw]+)")
def signed_integers(wave, name, verb, letters):
    count, halves = len(letters), "d16" in name
    data, packed = FORMATS[count][0], halves and wave.major >= 9
    where, text = addressed(wave, name, -(-count // 2) if packed else count, data, "SINT")
    values = wave.chance.integers(-128, 128, (wave.size, count)).astype(np.uint32)

    def to_registers():
        for lane in where.places:
            parts = wave.v[12:16, lane].copy()
            if packed:
                if wave.setting.clears_other_half:
                    parts[: -(-count // 2)] = 0
                parts.view(np.uint16)[int("_hi" in name) :][:count] = values[lane]
            else:
                parts[:count] = values[lane] & (0xFFFF if halves else 0xFFFFFFFF)
            wave.v[12:16, lane] = parts

    def to_memory():
        for lane, place in where.places.items():
            store_components(place, values[lane], data, "SINT")

    before, after = (to_memory, to_registers) if verb == "load" else (to_registers, to_memory)
    before()
    yield text
    after()


def load_format(wave, data, number):
    where, text = addressed(wave, "tbuffer_load_format_xyzw", 4, data, number)
    if number == "FLOAT" and "32" not in data:  # no NaNs, whose bits are not defined
        keep = {"10_11_11": 0x7FDFFBFF, "11_11_10": 0x7FEFFDFF}.get(data, 0xBFFFBFFF)
        wave.memory.view(np.uint32)[:] &= keep
    yield text
    for lane, place in where.places.items():
        wave.v[12:16, lane] = components(place, data, number)[:4]


def store_format(wave, data, number):
    where, text = addressed(wave, "tbuffer_store_format_xyzw", 4, data, number)
    for n, width in enumerate(widths(data)):
        if number.endswith("INT"):
            wave.v[12 + n] = [decoded(int(x) % 2**width, width, number) for x in wave.v[12 + n]]
        else:
            reals = wave.chance.uniform(-1.2, 1.2, wave.size).astype(np.float16)
            wave.v[12 + n] = reals.astype(np.float32).view(np.uint32)
    yield text
    for lane, place in where.places.items():
        store_components(place, wave.v[12:, lane][: len(widths(data))], data, number)
