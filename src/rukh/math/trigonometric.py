"""The circular functions and their inverses, in radians and in half turns."""

from math import inf, nan, pi

from rukh import lang
from rukh.lang import copysign, f64, fma, i32, select, u32, u64
from rukh.math.exact import isinf, isnan, negated_if, odd, signbit
from rukh.math.function import Int, Real, function
from rukh.math.pairs import Pair, exact_product, exact_sum
from rukh.math.tables import HALF_PI, OVER_PI, PI, TWO_OVER_PI, Polynomial

_SIN, _COS, _ASIN, _ATAN = map(Polynomial, ("sin", "cos", "asin", "atan"))
# By a type's width: up to here, three words of pi / 2 are enough to reduce an argument.
_MODERATE = {32: 2.0**17, 64: 2.0**30}


def _reduce_huge(x: Real) -> tuple[Int, Pair]:
    """Payne and Hanek's method: multiplies by only those bits of 2 / pi that matter modulo 4."""
    bits = lang.bitcast(f64(x), u64)
    mantissa = bits & (2**52 - 1) | 2**52
    # x is the mantissa times 2^(field - 1075), and the table has 64 bits before its point.
    position = u32(bits >> 52) - 1075 + 62
    words, shift = lang.table(TWO_OVER_PI, u64) + (position >> 6), position & 63
    first, second, third = [
        words[i] << shift | words[i + 1] >> 1 >> (63 - shift) for i in (0, 1, 2)
    ]
    middle = mantissa * second
    low = middle + lang.mul_hi(mantissa, third)
    high = mantissa * first + lang.mul_hi(mantissa, second) + u64(low < middle)
    # The top two bits count quarter turns. Read as signed, the rest is from the nearest one.
    quarters = i32((high + 2**61) >> 62)
    turn = exact_sum(f64(i32(high >> 30)) * 2.0**-32, f64(u32(high << 2)) * 2.0**-64)
    turn = turn + f64(u32(low >> 32)) * 2.0**-94 + f64(u32(low)) * 2.0**-126
    angle = turn * HALF_PI(turn.high)
    head = x.dtype(angle.high)
    return quarters, Pair(head, x.dtype((angle.high - head) + angle.low))


def reduce(x: Real) -> tuple[Int, Pair]:
    """q and r, where x = q pi / 2 + r modulo 2 pi and |r| is at most about pi / 4. For x >= 0."""
    if _MODERATE[x.bits] <= x < inf:
        return _reduce_huge(x)
    first, second, third = HALF_PI.words(x)
    k = lang.rint(x * (2 / pi))
    high, low = exact_product(-k, second)
    return i32(k), Pair(high, fma(-k, third, low)) + fma(-k, first, x)


def sine_and_cosine(quarters: Int, r: Pair) -> tuple[Real, Real]:
    z = r.high * r.high
    sine = r.high + fma(r.high * z, _SIN(z), fma(-0.5 * z, r.low, r.low))
    cosine = fma(z, _COS(z), -r.high * r.low) + 1
    sine, cosine = select(quarters & 1, (cosine, -sine), (sine, cosine))
    return negated_if(quarters & 2, sine), negated_if(quarters & 2, cosine)


@function(None, None)
def sincos(x: Real) -> tuple[Real, Real]:
    sine, cosine = sine_and_cosine(*reduce(abs(x)))
    return odd(x, sine), cosine


@function()
def sin(x: Real) -> Real:
    return sincos(x)[0]


@function()
def cos(x: Real) -> Real:
    return sincos(x)[1]


@function()
def tan(x: Real) -> Real:
    sine, cosine = sincos(x)
    return sine / cosine


@function(None, None)
def sincospi(x: Real) -> tuple[Real, Real]:
    within_turn = fma(-2, lang.trunc(0.5 * abs(x)), abs(x))
    k = lang.rint(2 * within_turn)
    sine, cosine = sine_and_cosine(i32(k), PI(x) * fma(-0.5, k, within_turn))
    return odd(x, sine + 0.0), cosine + 0.0  # adding makes a zero positive


@function()
def sinpi(x: Real) -> Real:
    return sincospi(x)[0]


@function()
def cospi(x: Real) -> Real:
    return sincospi(x)[1]


@function()
def tanpi(x: Real) -> Real:
    sine, cosine = sincospi(x)
    return sine / cosine


# An inverse function first finds its angle as a number of quarter turns and a small rest.
Angle = tuple[Real, Real]


def _radians(angle: Angle) -> Real:
    quarters, rest = angle
    high, low = HALF_PI(rest)
    return fma(quarters, high, fma(quarters, low, rest))


def _half_turns(angle: Angle) -> Real:
    quarters, rest = angle
    high, low = OVER_PI(rest)
    return fma(rest, high, fma(rest, low, 0.5 * quarters))


def _arcsine(size: Real) -> Angle:
    steep = size > 0.5  # there, asin(x) = pi / 2 - 2 asin(sqrt((1 - x) / 2))
    z = select(steep, fma(-0.5, size, 0.5), size * size)
    s = select(steep, lang.sqrt(z), size)
    angle = fma(s * z, _ASIN(z), s)
    return size.dtype(steep), select(steep, -2 * angle, angle)


def _arccosine(x: Real) -> Angle:
    quarters, rest = _arcsine(abs(x))
    return 1 - odd(x, quarters), -odd(x, rest)


def _arctangent(y: Real, x: Real) -> Angle:
    """Of the point (x, |y|)."""
    steep = abs(y) > abs(x)
    small, large = select(steep, (abs(x), abs(y)), (abs(y), abs(x)))
    ratio = select(isinf(small), 1, select(large == 0, 0, small / large))
    ratio = select(isnan(x) | isnan(y), nan, ratio)
    z = ratio * ratio
    rest = fma(ratio * z, _ATAN(z), ratio)
    return x.dtype(select(steep, 1, 2 * i32(signbit(x)))), negated_if(steep != signbit(x), rest)


@function()
def asin(x: Real) -> Real:
    return copysign(_radians(_arcsine(abs(x))), x)


@function()
def asinpi(x: Real) -> Real:
    return copysign(_half_turns(_arcsine(abs(x))), x)


@function()
def acos(x: Real) -> Real:
    return _radians(_arccosine(x))


@function()
def acospi(x: Real) -> Real:
    return _half_turns(_arccosine(x))


@function()
def atan2(y: Real, x: Real) -> Real:
    return copysign(_radians(_arctangent(y, x)), y)


@function()
def atan2pi(y: Real, x: Real) -> Real:
    return copysign(_half_turns(_arctangent(y, x)), y)


@function()
def atan(x: Real) -> Real:
    return atan2(x, 1)


@function()
def atanpi(x: Real) -> Real:
    return atan2pi(x, 1)
