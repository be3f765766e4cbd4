"""The gamma function and its logarithm."""

from math import inf, nan

from rukh import lang
from rukh.lang import i32, select
from rukh.math.exact import epsilon, isfinite, isnan, negated_if, signbit
from rukh.math.exponential import exp_of, log_of
from rukh.math.function import Int, Real, function
from rukh.math.pairs import Pair, exact_sum, single
from rukh.math.tables import OVER_PI, Constant, Polynomial
from rukh.math.trigonometric import sinpi

_SLOPE_AT_TWO, _HALF_LOG_TWO_PI = map(Constant, ("lgamma_slope", "half_log_two_pi"))
_NEAR_TWO, _STIRLING = map(Polynomial, ("lgamma", "stirling"))
_LARGE = 8


def _log_gamma_of_positive(x: Real) -> Pair:
    """Stirling's series, or else the recurrence that leads to [1.5, 2.5]."""
    n = select(x == 0.5, 1, lang.rint(x))
    factor = select(x < 0.5, exact_sum(x, 1) * x, single(select(1.5 <= x < _LARGE, 1, x)))
    if x < _LARGE:
        for i in range(1, i32(n) - 1):
            factor = factor * (x - x.dtype(i))
    logarithm = log_of(factor, precise=True)
    if x < _LARGE:
        z = x - n
        near_two = (_SLOPE_AT_TWO(x) + z * _NEAR_TWO(z)) * z
        total: Pair = near_two + select(n < 2, -logarithm, logarithm)
        return total
    r = 1 / x
    rest = _HALF_LOG_TWO_PI(x) - logarithm.scaled(-1) + r * _STIRLING(r * r)
    stirling: Pair = (logarithm - 1) * x + rest
    return stirling


def _log_gamma(x: Real) -> tuple[Pair, Int]:
    """log |gamma(x)|, and the sign of gamma(x), which is 0 at a pole."""
    result, sign = _log_gamma_of_positive(abs(x)), select(x < 0, -1, i32(x > 0))
    if x < -epsilon(x) / 4:  # nearer to zero, gamma is odd to within rounding
        sine = sinpi(x)
        result = -(result + log_of(OVER_PI(x) * abs(sine) * -x, precise=True))
        sign = i32(sine > 0) - i32(sine < 0)
    return select(isfinite(result.high) | isnan(x), result, single(x.dtype(inf))), sign


@function(None, i32)
def lgamma_r(x: Real) -> tuple[Real, Int]:
    """log |gamma(x)|, and the sign of gamma(x), which is 0 at a pole and for NaN."""
    result, sign = _log_gamma(x)
    return select((sign == 0) & ~isnan(x), inf, result.high + 0.0), sign


@function()
def lgamma(x: Real) -> Real:
    return lgamma_r(x)[0]


@function()
def tgamma(x: Real) -> Real:
    logarithm, sign = _log_gamma(x)
    at_pole = select(x == 0, negated_if(signbit(x), x.dtype(inf)), nan)
    return select(sign == 0, at_pole, negated_if(sign < 0, exp_of(logarithm)))
