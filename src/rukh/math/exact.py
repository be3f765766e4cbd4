"""Functions whose results are exact or correctly rounded."""

from math import inf
from math import nan as not_a_number
from typing import Any

from rukh import lang
from rukh.lang import bitcast, boolean, f16, f32, f64, i32, select, u16, u32, u64
from rukh.math.function import OWN_TYPE, Int, Real, function

_QUOTIENT_MASK = 0x7F  # OpenCL asks for seven bits


def bits_of(x: Real) -> Int:
    return bitcast(x, lang.integer_type(x.bits, signed=True))


def epsilon(x: Real) -> float:
    """The greatest relative error of one rounding."""
    return float(2.0 ** -(x.mantissa_bits + 1))


def float_of(kind: Any) -> Any:
    return {16: f16, 32: f32, 64: f64}[kind.bits]


def _bias(x: Real) -> int:
    return int(2 ** (x.bits - x.mantissa_bits - 2) - 1)


def negated_if(condition: boolean, x: Real) -> Real:
    return select(condition, -x, x)


def odd(x: Real, of_size: Real) -> Real:
    """An odd function of x, from its value at |x|."""
    return negated_if(signbit(x), of_size)


@function(boolean, through=OWN_TYPE)
def signbit(x: Real) -> Int:
    return bits_of(x) < 0


@function(boolean)
def isnan(x: Real) -> Int:
    return x != x


@function(boolean)
def isinf(x: Real) -> Int:
    return abs(x) == inf


@function(boolean)
def isfinite(x: Real) -> Int:
    return abs(x) < inf


@function(boolean, through=OWN_TYPE)
def isnormal(x: Real) -> Int:
    return isfinite(x) & (abs(x) >= 2.0 ** (1 - _bias(x)))


@function(i32, through=OWN_TYPE)
def fpclassify(x: Real) -> Int:
    """0 for NaN, 1 for infinity, 2 for zero, 3 for a subnormal and 4 for a normal number."""
    return select(isfinite(x), 2 + i32(x != 0) + i32(isnormal(x)), i32(isinf(x)))


@function(float_of, types=(u16, u32, u64))
def nan(code: Int) -> Real:
    """The quiet NaN that is as wide as the code, and carries its low bits."""
    quiet = 1 << (float_of(code.dtype).mantissa_bits - 1)
    bits = code & (quiet - 1) | ((1 << (code.bits - 1)) - quiet)
    return bitcast(bits, float_of(code.dtype))


@function(through=OWN_TYPE)
def fabs(x: Real) -> Real:
    return abs(x)


@function(through=OWN_TYPE)
def copysign(x: Real, y: Real) -> Real:
    return lang.copysign(x, y)


@function()
def floor(x: Real) -> Real:
    return lang.floor(x)


@function()
def ceil(x: Real) -> Real:
    return lang.ceil(x)


@function()
def trunc(x: Real) -> Real:
    return lang.trunc(x)


@function(aliases=["nearbyint"])
def rint(x: Real) -> Real:
    return lang.rint(x)


@function()
def round_(x: Real) -> Real:
    """Halves go away from zero."""
    whole = lang.trunc(x)
    return select(abs(x - whole) >= 0.5, whole + lang.copysign(1, x), whole)


@function(None, None)
def modf(x: Real) -> tuple[Real, Real]:
    """The fraction and the whole part, each with the sign of x."""
    whole = lang.trunc(x)
    return lang.copysign(select(isinf(x), 0, x - whole), x), whole


@function(None, None, through=OWN_TYPE)
def fract(x: Real) -> tuple[Real, Real]:
    """x - floor(x), kept below 1, and the floor."""
    whole = floor(x)
    fraction = select(isinf(x), 0, x - whole)
    return select(fraction == 1, 1 - epsilon(x), fraction), whole


@function(None, i32)
def frexp(x: Real) -> tuple[Real, Int]:
    """A fraction in [0.5, 1) and an exponent. Zero, infinity and NaN give themselves and 0."""
    fraction = lang.intrinsic(f"llvm.amdgcn.frexp.mant.f{x.bits}", x.dtype, x)
    exponent = lang.intrinsic(f"llvm.amdgcn.frexp.exp.i32.f{x.bits}", i32, x)
    if lang.target().has_frexp_bug:
        return select(isfinite(x), fraction, x), select(isfinite(x), exponent, 0)
    return fraction, exponent


@function(aliases=["scalbn"])
def ldexp(x: Real, n: i32) -> Real:
    return lang.ldexp(x, n)


@function()
def scalb(x: Real, y: Real) -> Real:
    """x times 2 to the power of y, which is first rounded to an integer."""
    exponent = i32(lang.rint(lang.minimum(lang.maximum(y, -4096), 4096)))
    invalid = isnan(y) | ((x == 0) & (y == inf)) | (isinf(x) & (y == -inf))
    return select(invalid, not_a_number, lang.ldexp(x, exponent))


@function(i32)
def ilogb(x: Real) -> Int:
    """Zero gives the least integer, and infinity and NaN the greatest."""
    return select(x == 0, i32.min, select(isfinite(x), frexp(x)[1] - 1, i32.max))


@function()
def logb(x: Real) -> Real:
    return select(x == 0, -inf, select(isfinite(x), x.dtype(frexp(x)[1] - 1), abs(x)))


@function(through=OWN_TYPE)
def succ(x: Real) -> Real:
    """The least number above x."""
    bits = bits_of(x)
    following = bitcast(select(x == 0, 1, select(bits < 0, bits - 1, bits + 1)), x.dtype)
    return select(x < inf, following, x)


@function(through=OWN_TYPE)
def pred(x: Real) -> Real:
    """The greatest number below x."""
    return -succ(-x)


@function(through=OWN_TYPE)
def nextafter(x: Real, y: Real) -> Real:
    return select(x < y, succ(x), select(x > y, pred(x), select(isnan(x), x, y)))


@function(aliases=["max"])
def fmax(x: Real, y: Real) -> Real:
    return lang.maximum(x, y)


@function(aliases=["min"])
def fmin(x: Real, y: Real) -> Real:
    return lang.minimum(x, y)


@function()
def maxmag(x: Real, y: Real) -> Real:
    return select(abs(x) > abs(y), x, select(abs(y) > abs(x), y, lang.maximum(x, y)))


@function()
def minmag(x: Real, y: Real) -> Real:
    return select(abs(x) < abs(y), x, select(abs(y) < abs(x), y, lang.minimum(x, y)))


@function()
def fdim(x: Real, y: Real) -> Real:
    return select(x <= y, 0, x - y)


@function(aliases=["mad", "fmuladd"], through=OWN_TYPE)
def fma(x: Real, y: Real, z: Real) -> Real:
    return lang.fma(x, y, z)


@function()
def sqrt(x: Real) -> Real:
    return lang.sqrt(x)


def _long_division(x: Real, y: Real) -> tuple[Real, Int]:
    """What is left of |x| by |y|, and the quotient's low bits. Each digit is half a mantissa."""
    rest, quotient = select(isfinite(x) & (abs(y) > 0), abs(x), not_a_number), u32(0)
    if rest >= abs(y):
        rest, high = frexp(rest)
        divisor, low = frexp(abs(y))
        reciprocal, places = 1 / divisor, high - low
        while True:
            step = lang.minimum(places, x.mantissa_bits // 2)
            rest = lang.ldexp(rest, step)
            digit = lang.rint(rest * reciprocal)
            rest = lang.fma(-digit, divisor, rest)
            quotient = (quotient << step) + u32(digit) - u32(rest < 0)
            rest = select(rest < 0, rest + divisor, rest)
            places -= step
            if places == 0:
                break
        rest = lang.ldexp(rest, low)
    return rest, quotient


@function()
def fmod(x: Real, y: Real) -> Real:
    return lang.copysign(_long_division(x, y)[0], x)


@function(None, i32)
def remquo(x: Real, y: Real) -> tuple[Real, Int]:
    """The remainder, and the quotient's sign and low seven bits."""
    rest, quotient = _long_division(x, y)
    short = abs(y) - rest
    up = (rest > short) | ((rest == short) & (quotient & 1 == 1))
    digits = i32((quotient + u32(up)) & _QUOTIENT_MASK)
    return odd(x, select(up, -short, rest)), negated_if(signbit(x) != signbit(y), digits)


@function()
def remainder(x: Real, y: Real) -> Real:
    return remquo(x, y)[0]
