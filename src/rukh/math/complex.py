"""Functions of complex numbers, which are given and returned as their real and imaginary parts.

The inverse functions use the formulas of Kahan's "Branch cuts for complex elementary functions".
Infinities, NaNs and signed zeros follow Annex G of the C standard.
"""

from math import inf, nan, pi

from rukh import lang
from rukh.lang import copysign, f32, f64, fma, ldexp, select
from rukh.math.exact import epsilon, frexp, isfinite, isinf, isnan, odd
from rukh.math.exponential import asinh, exp_parts, hyperbolic_parts, log, log1p, log_of
from rukh.math.function import Int, Real, function
from rukh.math.pairs import Pair, exact_product, single
from rukh.math.roots import hypot
from rukh.math.tables import LN2
from rukh.math.trigonometric import atan2, sincos

Complex = tuple[Real, Real]
_complex = function(None, None, types=(f32, f64), is_complex=True)


def _larger(x: Real, y: Real) -> Real:
    return lang.maximum(abs(x), abs(y))


def _normalized(x: Real, y: Real) -> tuple[Real, Real, Int]:
    """Both over 2^k, and k, which is even and brings the larger near 1."""
    exponent = frexp(_larger(x, y))[1] & -2
    return ldexp(x, -exponent), ldexp(y, -exponent), exponent


def _dot(a: Real, b: Real, c: Real, d: Real) -> Pair:
    return exact_product(a, b) + exact_product(c, d)


def _product(a: Real, b: Real, exponent: Int) -> Real:
    """a b 2^exponent, with no underflow on the way. It is zero if either is, even times NaN."""
    (first, of_first), (second, of_second) = frexp(a), frexp(b)
    result = ldexp(first * second, exponent + of_first + of_second)
    return select(isnan(result) & ((a == 0) | (b == 0)), select(a == 0, a, b), result)


@function(types=(f32, f64), is_complex=True)
def cabs(x: Real, y: Real) -> Real:
    return hypot(x, y)


@_complex
def cdiv(x: Real, y: Real, u: Real, v: Real) -> Complex:
    """(x + iy) / (u + iv)."""
    if (u == 0) & (v == 0):
        return x / u, y / u
    a, b, above = _normalized(x, y)
    c, d, below = _normalized(u, v)
    if isinf(x) | isinf(y):  # only its direction matters
        a, b, above = copysign(x.dtype(isinf(x)), x), copysign(x.dtype(isinf(y)), y), 10_000
    elif isinf(u) | isinf(v):
        c, d, below = copysign(x.dtype(isinf(u)), u), copysign(x.dtype(isinf(v)), v), 10_000
    size, exponent = fma(c, c, d * d), above - below
    real, imaginary = _dot(a, c, b, d).high / size, _dot(b, c, -a, d).high / size
    return ldexp(real, exponent), ldexp(imaginary, exponent)


@_complex
def csqrt(x: Real, y: Real) -> Complex:
    a, b, exponent = _normalized(x, y)
    large = ldexp(lang.sqrt(0.5 * (abs(a) + hypot(a, b))), exponent >> 1)
    small = select(large == 0, 0, abs(y) / (2 * large))
    real, imaginary = select(isinf(y), (inf, y), select(x < 0, (small, large), (large, small)))
    return real, copysign(imaginary, y)


@_complex
def cexp(x: Real, y: Real) -> Complex:
    m, k = exp_parts(single(x))
    size = select(x == -inf, 0, m.high)
    sine, cosine = sincos(y)
    real = select((x == inf) & ~isfinite(y), x, _product(size, cosine, k))
    return real, _product(size, sine, k)


def _log_size(x: Real, y: Real) -> Real:
    a, b, exponent = _normalized(x, y)
    result = (log_of(_dot(a, a, b, b)).scaled(-1) + LN2(x) * x.dtype(exponent)).high
    return select(isinf(x) | isinf(y), inf, select((x == 0) & (y == 0), -inf, result))


@_complex
def clog(x: Real, y: Real) -> Complex:
    return _log_size(x, y), atan2(y, x)


def _sinh_and_cosh(x: Real) -> tuple[Real, Real, Int]:
    """Both over 2^k, and k."""
    s, c, k = hyperbolic_parts(x)
    tiny = x * x < epsilon(x)
    return select(tiny, x, odd(x, s.high)), select(tiny, 1, c.high), select(tiny, 0, k)


@_complex
def csinh(x: Real, y: Real) -> Complex:
    (s, c, k), (sine, cosine) = _sinh_and_cosh(x), sincos(y)
    return select(isinf(x) & ~isfinite(y), x, _product(s, cosine, k)), _product(c, sine, k)


@_complex
def ccosh(x: Real, y: Real) -> Complex:
    (s, c, k), (sine, cosine) = _sinh_and_cosh(x), sincos(y)
    return select(isinf(x) & ~isfinite(y), inf, _product(c, cosine, k)), _product(s, sine, k)


@_complex
def ctanh(x: Real, y: Real) -> Complex:
    (s, c, k), (sine, cosine) = _sinh_and_cosh(x), sincos(y)
    size = fma(s, s, ldexp(cosine * cosine, -2 * k))
    real = select(isinf(x), copysign(1, x), _product(s, c / size, 0))
    imaginary = _product(sine, cosine / size, -2 * k)
    return real, select(isinf(x) & ~isfinite(y), copysign(0, y), imaginary)


@_complex
def csin(x: Real, y: Real) -> Complex:
    imaginary, real = csinh(y, x)
    return real, imaginary


@_complex
def ccos(x: Real, y: Real) -> Complex:
    real, imaginary = ccosh(y, x)
    return real, -imaginary


@_complex
def ctan(x: Real, y: Real) -> Complex:
    imaginary, real = ctanh(y, x)
    return real, imaginary


def _arcsine_parts(x: Real, y: Real) -> tuple[Real, Real]:
    """c and h, where asin(x + iy) = atan2(x, c) + ih and acos(x + iy) = atan2(c, x) - ih."""
    if _larger(x, y) > 1 / epsilon(x):
        return abs(y), copysign(_log_size(x, y) + LN2(x).high, y)
    (a, b), (c, d) = csqrt(1 - x, abs(y)), csqrt(1 + x, abs(y))
    return select(x == 0, 1, fma(a, c, b * d)), copysign(asinh(fma(a, d, b * c)), y)


@_complex
def casin(x: Real, y: Real) -> Complex:
    across, height = _arcsine_parts(x, y)
    return atan2(x, across), height


@_complex
def cacos(x: Real, y: Real) -> Complex:
    across, height = _arcsine_parts(x, y)
    return atan2(across, x), -height


@_complex
def casinh(x: Real, y: Real) -> Complex:
    imaginary, real = casin(y, x)
    return real, imaginary


@_complex
def cacosh(x: Real, y: Real) -> Complex:
    angle, height = cacos(x, y)
    return abs(height), copysign(angle, y)


@_complex
def catanh(x: Real, y: Real) -> Complex:
    size = abs(x)
    if _larger(x, y) > 1 / epsilon(x):
        a, b, exponent = _normalized(size, y)
        real = select(isinf(x) | isinf(y), 0, ldexp(a / fma(a, a, b * b), -exponent))
        return copysign(real, x), select(isnan(y) | isnan(real), nan, copysign(pi / 2, y))
    gap = 1 - size
    if (gap == 0) & (abs(y) < epsilon(x)):
        real = 0.5 * (LN2(x).high - log(abs(y)))
    else:
        real = select(x == 0, 0, 0.25 * log1p(4 * size / fma(gap, gap, y * y)))
    across = (single(x.dtype(1)) - _dot(x, x, y, y)).high
    return copysign(real, x), 0.5 * atan2(2 * y, across)


@_complex
def catan(x: Real, y: Real) -> Complex:
    imaginary, real = catanh(y, x)
    return real, imaginary
