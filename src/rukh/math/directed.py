"""Arithmetic and conversions with a named rounding: to nearest even (rte), toward negative or
positive infinity (rtn, rtp), or toward zero (rtz).

Each rounds to nearest, finds on which side of that the exact result lies, and steps if it must.
The wave's rounding mode is never changed.
"""

from math import inf
from typing import Any

from rukh import lang
from rukh.lang import f16, f32, f64, i32, i64, select, u32, u64
from rukh.lang.values import rounded
from rukh.math.exact import frexp, isfinite, odd, pred, succ
from rukh.math.function import OWN_TYPE, Real, function
from rukh.math.pairs import exact_product, exact_sum

_NO_EXPONENT = -10_000  # given to zero, so that any other term is larger


def _directed(mode: str, nearest: Real, excess: Real) -> Real:
    """`excess` has the sign of the exact result minus the nearest."""
    if mode == "rte":
        return nearest
    up, down = excess > 0, excess < 0
    if mode == "rtz":
        return select(up & (nearest < 0), succ(nearest), _down_if(down & (nearest > 0), nearest))
    return select(up, succ(nearest), nearest) if mode == "rtp" else _down_if(down, nearest)


def _down_if(condition: Any, x: Real) -> Real:
    return select(condition, pred(x), x)


def _leading_part(*terms: Real) -> Real:
    """Has the sign of the exact sum. The parts do not overlap, and grow (Shewchuk, 1997)."""
    parts: tuple[Real, ...] = ()
    for term in terms:
        grown: tuple[Real, ...] = ()
        for part in parts:
            term, error = exact_sum(term, part)
            grown = (*grown, error)
        parts = (*grown, term)
    leading = parts[0]
    for part in parts[1:]:
        leading = select(part == 0, leading, part)
    return leading


def _fma_excess(x: Real, y: Real, z: Real, nearest: Real) -> Real:
    (a, of_a), (b, of_b), (c, of_c) = frexp(x), frexp(y), frexp(z)
    of_product = select(a * b == 0, _NO_EXPONENT, of_a + of_b)
    of_c = select(c == 0, _NO_EXPONENT, of_c)
    scale = lang.maximum(of_product, of_c)
    # A term that is smaller than this counts only by its sign, and so must not underflow.
    least = -2 * x.mantissa_bits - 10
    product = exact_product(a, b).scaled(lang.maximum(of_product - scale, least))
    addend = lang.ldexp(c, lang.maximum(of_c - scale, least))
    excess = _leading_part(product.low, product.high, addend, -lang.ldexp(nearest, -scale))
    return select(isfinite(a * b + c), select(abs(nearest) == inf, -nearest, excess), 0)


def _fma(mode: str, x: Real, y: Real, z: Real) -> Real:
    if mode == "rtn":  # which also gives a sum that cancels its sign
        return -_fma("rtp", -x, y, -z)
    nearest, wide = lang.fma(x, y, z), f64 if x.bits == 64 else f32
    if mode == "rte":
        return nearest
    return _directed(mode, nearest, _fma_excess(wide(x), wide(y), wide(z), wide(nearest)))


def _shortfall(x: Real, y: Real, goal: Real) -> Real:
    """Has the sign of goal - x y."""
    wide = f64 if x.bits == 64 else f32
    return _fma_excess(wide(-x), wide(y), wide(goal), wide(0))


def _convert(mode: str, kind: Any, x: Real) -> Real:
    if x.is_float:
        nearest = rounded(kind(x))
        return _directed(mode, nearest, x - x.dtype(nearest))
    nearest = kind(x)
    high, low = f64(x >> 16 >> 16) * 2.0**32, f64(u32(x))  # both exact
    return _directed(mode, nearest, (high - f64(nearest)) + low)


def _define(mode: str) -> None:
    @function(name=f"fma_{mode}", through=OWN_TYPE)
    def fma(x: Real, y: Real, z: Real) -> Real:
        return _fma(mode, x, y, z)

    @function(name=f"add_{mode}", through=OWN_TYPE)
    def add(x: Real, y: Real) -> Real:
        return _fma(mode, x, x.dtype(1), y)

    @function(name=f"sub_{mode}", through=OWN_TYPE)
    def sub(x: Real, y: Real) -> Real:
        return _fma(mode, x, x.dtype(1), -y)

    @function(name=f"mul_{mode}", through=OWN_TYPE)
    def mul(x: Real, y: Real) -> Real:
        return _fma(mode, x, y, x.dtype(0.0 if mode == "rtn" else -0.0))

    @function(name=f"div_{mode}", through=OWN_TYPE)
    def div(x: Real, y: Real) -> Real:
        nearest = x / y
        overflowed = (abs(nearest) == inf) & isfinite(x) & (y != 0)
        return _directed(
            mode, nearest, select(overflowed, -nearest, odd(y, _shortfall(nearest, y, x)))
        )

    @function(name=f"sqrt_{mode}", through=OWN_TYPE)
    def sqrt(x: Real) -> Real:
        nearest = lang.sqrt(x)
        return _directed(mode, nearest, _shortfall(nearest, nearest, x))


def _define_conversion(mode: str, kind: Any, *sources: Any) -> None:
    @function(kind, name=f"cvt{mode}_{kind}", through=OWN_TYPE, types=sources)
    def convert(x: Real) -> Real:
        return _convert(mode, kind, x)


_define("rte")
_define_conversion("rte", f16, f64)
for _mode in "rtn", "rtp", "rtz":
    _define(_mode)
    _define_conversion(_mode, f16, f32, f64)
    _define_conversion(_mode, f32, f64, i32, u32, i64, u64)
    _define_conversion(_mode, f64, i64, u64)
