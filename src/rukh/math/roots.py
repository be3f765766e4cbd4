"""Cube roots, reciprocal roots and lengths."""

from math import inf

from rukh import lang
from rukh.lang import f32, fma, ldexp, select
from rukh.math.exact import frexp, isfinite, isinf
from rukh.math.function import Int, Real, function
from rukh.math.pairs import exact_product


@function()
def rsqrt(x: Real) -> Real:
    fraction, exponent = frexp(x)
    scaled = ldexp(fraction, exponent & 1)
    estimate = lang.intrinsic(f"llvm.amdgcn.rsq.f{x.bits}", x.dtype, scaled)
    root = estimate
    for _ in lang.unroll(x.bits // 32):  # the instruction gives a float's precision
        high, low = exact_product(scaled, root)
        root = fma(0.5 * root, fma(-low, root, fma(-high, root, 1)), root)
    return select(isfinite(x) & (x != 0), ldexp(root, -(exponent >> 1)), estimate)


def _cube_root_parts(x: Real) -> tuple[Real, Real, Int]:
    """m, roughly m^(-1/3), and k, where |x| = m 8^k."""
    fraction, exponent = frexp(abs(x))
    third = exponent // 3
    scaled = ldexp(fraction, exponent - 3 * third)
    logarithm = lang.intrinsic("llvm.amdgcn.log.f32", f32, f32(scaled))
    root = x.dtype(lang.intrinsic("llvm.amdgcn.exp2.f32", f32, logarithm * (-1 / 3)))
    if x.bits == 64:
        root = fma(root * (1 / 3), fma(-scaled * root, root * root, 1), root)
    return scaled, root, third


@function()
def cbrt(x: Real) -> Real:
    scaled, reciprocal, third = _cube_root_parts(x)
    slope = reciprocal * reciprocal
    root = scaled * slope
    high, low = exact_product(root, root)
    root = fma(fma(-low, root, fma(-high, root, scaled)), slope * (1 / 3), root)
    return select(isfinite(x) & (x != 0), lang.copysign(ldexp(root, third), x), x)


@function()
def rcbrt(x: Real) -> Real:
    scaled, root, third = _cube_root_parts(x)
    high, low = exact_product(root, root) * scaled
    root = fma(fma(-low, root, fma(-high, root, 1)), root * (1 / 3), root)
    return lang.copysign(select(x == 0, inf, select(isinf(x), 0, ldexp(root, -third))), x)


def _sum_of_squares(first: Real, *others: Real) -> tuple[Real, Int]:
    """s and k, where the sum is s 4^k. An infinity wins over a NaN."""
    largest = abs(first)
    for x in others:
        largest = lang.maximum(largest, abs(x))
    exponent = frexp(largest)[1]
    total = ldexp(first, -exponent) ** 2
    for x in others:
        scaled = ldexp(x, -exponent)
        total = fma(scaled, scaled, total)
    return select(largest == inf, inf, total), exponent


def _length(*sides: Real) -> Real:
    total, exponent = _sum_of_squares(*sides)
    return ldexp(lang.sqrt(total), exponent)


def _reciprocal_length(*sides: Real) -> Real:
    total, exponent = _sum_of_squares(*sides)
    return ldexp(rsqrt(total), -exponent)


@function()
def hypot(x: Real, y: Real) -> Real:
    return _length(x, y)


@function()
def len3(x: Real, y: Real, z: Real) -> Real:
    return _length(x, y, z)


@function()
def len4(x: Real, y: Real, z: Real, w: Real) -> Real:
    return _length(x, y, z, w)


@function()
def rhypot(x: Real, y: Real) -> Real:
    return _reciprocal_length(x, y)


@function()
def rlen3(x: Real, y: Real, z: Real) -> Real:
    return _reciprocal_length(x, y, z)


@function()
def rlen4(x: Real, y: Real, z: Real, w: Real) -> Real:
    return _reciprocal_length(x, y, z, w)
