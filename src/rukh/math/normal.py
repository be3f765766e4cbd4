"""The error function, the normal distribution, and their relatives."""

from math import inf, sqrt

from rukh import lang
from rukh.lang import copysign, fma, ldexp, select
from rukh.math.exponential import clamped, exp_of, exp_parts, log
from rukh.math.function import Real, function
from rukh.math.pairs import Pair, exact_product
from rukh.math.tables import Piecewise, Polynomial

_ERF, _ERFCX = map(Polynomial, ("erf", "erfcx"))
_ERFINV = Piecewise("erfinv")
_CENTRAL = 0.75  # how far the polynomial for erf reaches


def _central_erf(x: Real) -> Real:
    return fma(x, _ERF(x * x), x)


def _scaled_tail(size: Real) -> Real:
    """erfcx, by one polynomial over a map of [0, infinity) to [-1, 1)."""
    finite = clamped(size, 2.0**100)
    u = 2 * finite / (finite + 4)
    return 0.5 * fma(u, _ERFCX(u - 1), 1) / (size + 0.5)


def _tail(size: Real, square: Pair, exponent: int = 0) -> Real:
    """erfc(size) 2^exponent. It is far more sensitive to the square than to the size."""
    m, k = exp_parts(-square)
    scaled = _scaled_tail(size)
    return ldexp(fma(scaled, m.high, scaled * m.low), k + exponent)


@function()
def erf(x: Real) -> Real:
    if abs(x) < _CENTRAL:
        return _central_erf(x)
    return copysign(1 - _tail(abs(x), exact_product(x, x)), x)


@function()
def erfc(x: Real) -> Real:
    tail = _tail(abs(x), exact_product(x, x))
    return select(x < 0, 2 - tail, tail)


@function()
def erfcx(x: Real) -> Real:
    """exp(x^2) erfc(x)."""
    scaled = _scaled_tail(abs(x))
    if x < 0:
        return fma(2, exp_of(exact_product(x, x)), -scaled)
    return scaled


@function()
def ncdf(x: Real) -> Real:
    """The standard normal distribution's cumulative probability."""
    tail = _tail(abs(x) * sqrt(0.5), exact_product(x, 0.5 * x), -1)
    return select(x > 0, 1 - tail, tail)


def _inverse(x: Real, gap: Real) -> Real:
    """erfinv(x), where gap is 1 - |x|, which may be known better than x is."""
    spread = lang.sqrt(-log(fma(-gap, gap, 2 * gap)))
    return x * select(gap == 0, inf, _ERFINV(spread))


@function()
def erfinv(x: Real) -> Real:
    return _inverse(x, 1 - abs(x))


@function()
def erfcinv(x: Real) -> Real:
    return _inverse(1 - x, select(x > 1, 2 - x, x))


@function()
def ncdfinv(x: Real) -> Real:
    return fma(-sqrt(2), erfcinv(2 * x), 0)
