"""Exponentials, logarithms, powers and the hyperbolic functions."""

from math import inf, nan, sqrt

from rukh import lang
from rukh.lang import boolean, copysign, fma, i32, ldexp, select
from rukh.math.exact import epsilon, frexp, isfinite, isinf, isnan, negated_if, signbit
from rukh.math.function import Int, Real, function
from rukh.math.pairs import Pair, exact_product, exact_sum, ordered_sum, single
from rukh.math.tables import LN2, Constant, Polynomial

_LN10, _LOG2_E, _LOG10_E, _TWO_THIRDS = map(Constant, ("ln10", "log2_e", "log10_e", "two_thirds"))
_EXP, _LOG = map(Polynomial, ("exp", "log"))
# The exponential of this overflows, whatever number it is then multiplied by.
_SATURATED = 2000.0


def clamped(x: Real, limit: float = _SATURATED) -> Real:
    """Keeps a NaN."""
    return select(abs(x) > limit, copysign(limit, x), x)


def exp_parts(x: Pair) -> tuple[Pair, Int]:
    """m and k, where e^x = m 2^k and m is within a factor of sqrt(2) of 1."""
    high, low = clamped(x.high), select(abs(x.high) > _SATURATED, 0, x.low)
    k = lang.rint(high * _LOG2_E(high).high)
    ln2 = LN2(high)
    r = ordered_sum(fma(-k, ln2.high, high), fma(-k, ln2.low, low))
    head = ordered_sum(1, r.high)
    tail = fma(r.high * r.high, _EXP(r.high), fma(r.low, r.high, r.low))
    return ordered_sum(head.high, head.low + tail), i32(k)


def exp_of(x: Pair) -> Real:
    m, k = exp_parts(x)
    return ldexp(m.high, k)


@function()
def exp(x: Real) -> Real:
    return exp_of(single(x))


@function()
def exp2(x: Real) -> Real:
    return exp_of(LN2(x) * clamped(x))


@function()
def exp10(x: Real) -> Real:
    return exp_of(_LN10(x) * clamped(x))


@function()
def expm1(x: Real) -> Real:
    m, k = exp_parts(single(select(x < -60, -60, x)))
    return select(x == 0, x, ldexp((m - ldexp(x.dtype(1), -k)).high, k))


def log_of(x: Pair, precise: bool = False) -> Pair:
    """For finite x > 0. Good to 5 more bits than the type has, or to 11 more if `precise`."""
    fraction, exponent = frexp(x.high)
    exponent -= i32(fraction < sqrt(0.5))
    m = x.scaled(-exponent)
    above = ordered_sum(m.high - 1, m.low)
    s = above / (above + 2)  # log(m) = 2 atanh(s)
    if precise:
        square = s * s
        tail = s * square * (_TWO_THIRDS(fraction) + square.high * _LOG(square.high))
        series = s.scaled(1) + tail
    else:
        z = s.high * s.high
        rest = fma(z, _LOG(z), _TWO_THIRDS(z).high)
        series = ordered_sum(2 * s.high, fma(s.high * z, rest, 2 * s.low))
    total: Pair = LN2(fraction) * fraction.dtype(exponent) + series
    return total


def _log_or_limit(x: Real, logarithm: Real) -> Real:
    return select(x == 0, -inf, select(x < 0, nan, select(x == inf, x, logarithm)))


@function()
def log(x: Real) -> Real:
    return _log_or_limit(x, log_of(single(x)).high)


@function()
def log2(x: Real) -> Real:
    return _log_or_limit(x, (log_of(single(x)) * _LOG2_E(x)).high)


@function()
def log10(x: Real) -> Real:
    return _log_or_limit(x, (log_of(single(x)) * _LOG10_E(x)).high)


@function()
def log1p(x: Real) -> Real:
    total = exact_sum(x, 1)
    return select(abs(x) < epsilon(x), x, _log_or_limit(total.high, log_of(total).high))


def _power(size: Real, y: Pair) -> Real:
    """For size >= 0. It is 1 if size is 1 or y is 0, whatever the other is."""
    # Past this every power has saturated, and short of it the product cannot overflow.
    limit = _SATURATED / epsilon(size)
    exponent = Pair(clamped(y.high, limit), y.low)
    result = exp_of(log_of(single(size), precise=True) * exponent)
    extreme = ((size == 0) | (size == inf)) & ~isnan(y.high)
    result = select(extreme, select((size == 0) == (y.high < 0), inf, 0), result)
    return select((size == 1) | (y.high == 0), 1, result)


def _pair_of(n: Int, like: Real) -> Pair:
    return exact_sum(like.dtype(n & -256), like.dtype(n & 255))


def _is_odd(n: Int) -> boolean:
    return boolean(n & 1)


@function()
def pow_(x: Real, y: Real) -> Real:
    whole = lang.trunc(y) == y
    odd = whole & (2 * lang.trunc(0.5 * y) != y)
    result = negated_if(odd & signbit(x), _power(abs(x), single(y)))
    return select((x < 0) & isfinite(x) & ~whole, nan, result)


@function()
def powr(x: Real, y: Real) -> Real:
    """exp(y log(x)), so that 0^0, 1^infinity and any power of a negative number are NaN."""
    invalid = ~(x >= 0) | ((y == 0) & ((x == 0) | isinf(x))) | ((x == 1) & ~isfinite(y))
    return select(invalid, nan, _power(abs(x), single(y)))


@function()
def pown(x: Real, n: i32) -> Real:
    return negated_if(_is_odd(n) & signbit(x), _power(abs(x), _pair_of(n, x)))


@function()
def rootn(x: Real, n: i32) -> Real:
    root = _power(abs(x), single(x.dtype(1)) / _pair_of(n, x))
    invalid = (n == 0) | ((x < 0) & ~_is_odd(n))
    return select(invalid, nan, negated_if(_is_odd(n) & signbit(x), root))


def _odd_near_identity(x: Real, of_size: Real) -> Real:
    return select(abs(x) < sqrt(epsilon(x)), x, copysign(of_size, x))


def hyperbolic_parts(x: Real) -> tuple[Pair, Pair, Int]:
    """s, c and k, where sinh |x| = s 2^k and cosh x = c 2^k."""
    rising, k = exp_parts(single(abs(x)))
    falling = (single(x.dtype(1)) / rising).scaled(-2 * k)
    return rising - falling, rising + falling, k - 1


@function()
def sinh(x: Real) -> Real:
    s, _, k = hyperbolic_parts(x)
    return _odd_near_identity(x, ldexp(s.high, k))


@function()
def cosh(x: Real) -> Real:
    _, c, k = hyperbolic_parts(x)
    return ldexp(c.high, k)


@function()
def tanh(x: Real) -> Real:
    s, c, _ = hyperbolic_parts(x)
    return _odd_near_identity(x, (s / c).high)


def _log_with_root(x: Real, offset: float) -> Real:
    """log(x + sqrt(x^2 + offset))."""
    huge = x > 1 / epsilon(x)
    total = select(huge, single(x), (exact_product(x, x) + offset).sqrt() + x)
    return select(x == inf, x, (log_of(total) + select(huge, LN2(x).high, 0)).high)


@function()
def asinh(x: Real) -> Real:
    return _odd_near_identity(x, _log_with_root(abs(x), 1))


@function()
def acosh(x: Real) -> Real:
    return select(x < 1, nan, _log_with_root(x, -1))


@function()
def atanh(x: Real) -> Real:
    size = abs(x)
    result = 0.5 * log_of(ordered_sum(1, size) / ordered_sum(1, -size)).high
    return _odd_near_identity(x, select(size < 1, result, select(size == 1, inf, nan)))
