"""Bessel functions of orders 0 and 1."""

from math import inf, nan, pi

from rukh import lang
from rukh.lang import fma, i32, select
from rukh.math.exact import odd
from rukh.math.exponential import clamped, exp_parts, log
from rukh.math.function import WIDER, Real, function
from rukh.math.pairs import single
from rukh.math.roots import rsqrt
from rukh.math.tables import HALF_PI, Piecewise, Polynomial
from rukh.math.trigonometric import reduce, sine_and_cosine

# Where the polynomials about zero end.
_OSCILLATING, _GROWING = 2, 4


def _series(letter: str, order: int, x: Real) -> Real:
    z = x * x
    rest = Polynomial(f"{letter}{order}")(z)
    return x * fma(z, rest, 0.5) if order else fma(z, rest, 1)


def _oscillation(order: int, x: Real) -> tuple[Real, Real]:
    """J and Y, from the modulus and the phase of J + iY, which are smooth in 1 / x."""
    r = 1 / x
    quarters, angle = reduce(x)
    angle = angle + r * Piecewise(f"phase{order}")(r)
    # The phase lags x by (2 order + 1) pi / 4. Either way round keeps the rest small.
    behind = angle.high < 0
    angle = angle + HALF_PI(x) * x.dtype(select(behind, 0.5, -0.5))
    sine, cosine = sine_and_cosine(quarters - order - i32(behind), angle)
    modulus = Piecewise(f"modulus{order}")(r) * rsqrt(x)
    return select(x == inf, 0, modulus * cosine), select(x == inf, 0, modulus * sine)


def _first_kind(order: int, size: Real) -> Real:
    if size < _OSCILLATING:
        return _series("j", order, size)
    return _oscillation(order, size)[0]


def _second_kind(order: int, x: Real) -> Real:
    if x >= _OSCILLATING:
        return _oscillation(order, x)[1]
    regular = Polynomial(f"y{order}")(x * x)
    if order:
        regular = x * regular - (2 / pi) / x
    result = fma((2 / pi) * _series("j", order, x), log(x), regular)
    return select(x == 0, -inf, select(x < 0, nan, result))


def _modified(order: int, size: Real) -> Real:
    if size < _GROWING:
        return _series("i", order, size)
    x = clamped(size)
    m, k = exp_parts(single(x))
    return lang.ldexp((m * Piecewise(f"scaled_i{order}")(1 / x) * rsqrt(x)).high, k)


@function(through=WIDER)
def j0(x: Real) -> Real:
    return _first_kind(0, abs(x))


@function(through=WIDER)
def j1(x: Real) -> Real:
    return odd(x, _first_kind(1, abs(x)))


@function(through=WIDER)
def y0(x: Real) -> Real:
    return _second_kind(0, x)


@function(through=WIDER)
def y1(x: Real) -> Real:
    return _second_kind(1, x)


@function()
def i0(x: Real) -> Real:
    return _modified(0, abs(x))


@function()
def i1(x: Real) -> Real:
    return odd(x, _modified(1, abs(x)))
