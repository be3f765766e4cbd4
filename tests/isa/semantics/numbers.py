"""The types of operands, modelled with Python's integers, floats and fractions."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple


class Signalling(float):
    """A signalling NaN. Expected as a result, it stands for any NaN."""

    def __neg__(self):
        return Signalling(-float(self))


class Near(NamedTuple):
    """A result that may be off by `error`, or by one unit in the last place."""

    value: float | Fraction
    error: float | None = None


def is_negative(x):
    return math.copysign(1, x) < 0 if isinstance(x, float) else x < 0


def exactly(function, *floats):
    """A sum of products, with no rounding. Floats decide infinity, NaN and the sign of zero."""
    if all(map(math.isfinite, floats)):
        return function(*map(Fraction, floats)) or function(*floats)
    return function(*(math.copysign(x != 0, x) if math.isfinite(x) else x for x in floats))


@dataclass(frozen=True)
class Integer:
    bits: int
    signed: bool = False

    @property
    def least(self):
        return -(self.signed << self.bits - 1)

    @property
    def greatest(self):
        return self.least + 2**self.bits - 1

    def decode(self, bits):
        return (bits - self.least) % 2**self.bits + self.least

    def encode(self, value):
        return value % 2**self.bits

    def saturate(self, value):
        return min(max(value, self.least), self.greatest)

    def accepts(self, bits, value):
        return bits == self.encode(value)

    @property
    def edges(self):
        half = 2 ** (self.bits - 1)
        small = (0, 1, 2, -1, -2, 15, 16, 31, 32, 64, 0xFF, 0x8000, 0x800000, 0xFFFFFFFF)
        return [self.encode(value) for value in (*small, half - 1, half, half + 1)]

    def random(self, rng):
        sparse = rng.getrandbits(self.bits) & rng.getrandbits(self.bits)
        short = rng.getrandbits(rng.randint(1, self.bits))
        nibbles = rng.getrandbits(self.bits) & 0x0F3F0F0F
        return self.encode(rng.choice((rng.getrandbits(self.bits), sparse, short, -short, nibbles)))


@dataclass(frozen=True)
class Floating:
    exponent_bits: int
    fraction_bits: int

    @property
    def bits(self):
        return 1 + self.exponent_bits + self.fraction_bits

    @property
    def bias(self):
        return 2 ** (self.exponent_bits - 1) - 1

    @property
    def infinity(self):
        return 2**self.exponent_bits - 1 << self.fraction_bits

    @property
    def largest(self):
        return self.decode(self.infinity - 1)

    @property
    def smallest_normal(self):
        return math.ldexp(1, 1 - self.bias)

    def decode(self, bits):
        sign = -1 if bits >> self.bits - 1 & 1 else 1
        exponent, fraction = divmod(bits % 2 ** (self.bits - 1), 2**self.fraction_bits)
        if exponent < 2**self.exponent_bits - 1:
            whole = fraction + (bool(exponent) << self.fraction_bits)
            return sign * math.ldexp(whole, max(exponent, 1) - self.bias - self.fraction_bits)
        if not fraction:
            return sign * math.inf
        nan = math.copysign(math.nan, sign)
        return nan if fraction >> self.fraction_bits - 1 else Signalling(nan)

    def encode(self, value, rounding=round):
        sign = is_negative(value) << self.bits - 1
        if value != value:
            return sign | self.infinity | 1 << self.fraction_bits - 1
        if abs(value) == math.inf:
            return sign | self.infinity
        top, bottom = abs(value).as_integer_ratio()
        exponent = top.bit_length() - bottom.bit_length()
        exponent -= top << max(-exponent, 0) < bottom << max(exponent, 0)
        exponent = max(exponent, 1 - self.bias) if top else 1 - self.bias
        shift = self.fraction_bits - exponent
        whole = rounding(Fraction(top << max(shift, 0), bottom << max(-shift, 0)))
        code = whole + (exponent + self.bias - 1 << self.fraction_bits)
        return sign | min(code, self.infinity - (rounding is math.trunc))

    def round(self, value, rounding=round):
        return value if value != value else self.decode(self.encode(value, rounding))

    def flush(self, value):
        return math.copysign(0, value) if abs(value) < self.smallest_normal else value

    def accepts(self, bits, value):
        got = self.decode(bits)
        if isinstance(value, Near):
            return self._is_near(got, *value) or self.accepts(bits, value.value)
        if value != value:
            return got != got and (isinstance(value, Signalling) or not isinstance(got, Signalling))
        return bits == self.encode(value)

    def _is_near(self, got, value, error):
        if error == math.inf:
            return True
        if not (math.isfinite(got) and math.isfinite(self.round(value))):
            return False
        if error is None:
            below = self.encode(abs(value), math.trunc)
            error = self.decode(below + 1) - self.decode(below) if value else -1
        return abs(Fraction(got) - Fraction(value)) <= error

    @property
    def edges(self):
        sign, normal = 1 << self.bits - 1, 1 << self.fraction_bits
        values = (0.0, -0.0, 1.0, -1.0, 0.5, -2.5, 3.0, 2.0**31, math.inf, -math.inf, math.nan)
        others = (1, sign | normal - 1, normal, self.infinity - 1, sign | self.infinity + 1)
        return [*map(self.encode, values), *others, self.encode(1.0) - 1]

    def random(self, rng):
        moderate = rng.uniform(-2, 2) * 2.0 ** rng.randint(-12, 12)
        eighths = rng.randint(-2100, 2100) / 8
        limit = rng.choice((2**8, 2**15, 2**16, 2**31, 2**32)) * rng.choice((1, -1))
        tiny = rng.getrandbits(self.fraction_bits + 3) | rng.getrandbits(1) << self.bits - 1
        at_limit = self.encode(limit) + rng.randint(-2, 0)
        nearby = map(self.encode, (moderate, rng.uniform(-2, 2), eighths))
        return rng.choice((rng.getrandbits(self.bits), *nearby, tiny, at_limit))


@dataclass(frozen=True)
class Several:
    """Values side by side, the first lowest."""

    element: Integer | Floating
    count: int = 2

    @property
    def bits(self):
        return self.element.bits * self.count

    def split(self, bits):
        size = self.element.bits
        return [(bits >> size * n) % 2**size for n in range(self.count)]

    def join(self, parts):
        return sum(part << self.element.bits * n for n, part in enumerate(parts))

    def decode(self, bits):
        return tuple(map(self.element.decode, self.split(bits)))

    def accepts(self, bits, values):
        return all(
            self.element.accepts(*pair) for pair in zip(self.split(bits), values, strict=True)
        )

    @property
    def edges(self):
        edges = self.element.edges
        return [
            self.join(edges[(first + n * (first % 3)) % len(edges)] for n in range(self.count))
            for first in range(len(edges))
        ]

    def random(self, rng):
        return self.join(self.element.random(rng) for _ in range(self.count))


F16, BF16, F32, F64 = Floating(5, 10), Floating(8, 7), Floating(8, 23), Floating(11, 52)
_FLOATS = {"f16": F16, "bf16": BF16, "f32": F32, "f64": F64}


def named(name):
    """From a name such as `i16`, `b64`, `f32` or `4xu8`."""
    count, _, name = name.rpartition("x")
    element = _FLOATS.get(name) or Integer(int(name[1:]), name[0] == "i")
    return Several(element, int(count)) if count else element
