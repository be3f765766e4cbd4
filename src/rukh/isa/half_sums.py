"""Shortcuts for the sums of `sums.py`, in matrix products of finite F16 factors with an F32 total.

Such a product is exact as an F32, and so is scaling it to a grid, after which a conversion aligns
it. That takes far fewer operations than shifting significands does. No step has a special case:
from totals that are neither tiny nor huge, none can overflow or make a subnormal.

Here a grid is the bits of a power of two, 2**e. It counts in units of 2**(e - bits).
"""

from collections.abc import Sequence
from functools import cache, reduce
from operator import add

from rukh.ir.matrix import Shortcut, floored_sum, peak, shortcut_of
from rukh.ir.values import F32, I32, U32, Mask, select
from rukh.isa.floats import bias

_BIAS, _SHIFT = bias(F32), F32.fraction_bits
_EXPONENT_FIELD, _SIGN_BIT = 0x7F800000, 0x80000000
_PRODUCT_BITS = 24  # that every generation keeps, below the greatest product's exponent
_RDNA_BITS = 26  # the same, below the total's
_CDNA3_BITS = 29  # the most for which its sums fit an I32

# The bounds of a nonzero total. The least is also above the peak of products that are all zero, and
# below that of any others.
_LEAST, _GREATEST = (_BIAS + exponent << _SHIFT for exponent in (-40, 60))

Factors = Sequence[F32]


def _is_moderate(total: F32) -> Mask:
    size = abs(total).bitcast(U32)
    return select(size == 0, 0, size - _LEAST) < _GREATEST - _LEAST


def _grid_of(total: F32) -> I32:
    return total.bitcast(I32) & _EXPONENT_FIELD


def _unit(grid: I32, bits: int) -> F32:
    """Where all terms are zero the grid may be too. This is then some finite number."""
    return (grid - (bits << _SHIFT)).bitcast(F32)


def _per_unit(grid: I32, bits: int) -> F32:
    return ((2 * _BIAS + bits << _SHIFT) - grid).bitcast(F32)


def _scaled_products(a: Factors, b: Factors, scale: F32) -> list[F32]:
    return [x * y * scale for x, y in zip(a, b, strict=True)]


def _cdna3(a: Factors, b: Factors, total: F32) -> F32:
    """The products' sum loses bits only to a total that is over 32 times their peak. Those of them
    that are among the result's first 32 can then only break a tie, so they set its lowest bit."""
    of_products = peak(a, b, _CDNA3_BITS - _PRODUCT_BITS)
    grid = of_products.max(_grid_of(total))
    products = _scaled_products(a, b, _per_unit(of_products, _CDNA3_BITS))
    dot: I32 = reduce(add, (product.to(I32) for product in products))
    shift = (grid - of_products).to(U32) >> _SHIFT
    units = (dot >> shift.min(31)) + floored_sum(total * _per_unit(grid, _CDNA3_BITS))
    # As 31 bits of fraction. After a longer shift it is wrong, but the sum is then near no tie.
    lost = dot << ~shift & I32.max_value
    size = select(units < 0, -units, units)
    is_kept = lost > size & ~lost  # which says that its leading bit is at least as high
    return select(is_kept, units | 1, units).to(F32).fma(_unit(grid, _CDNA3_BITS), 0.0)


def _gfx11(a: Factors, b: Factors, total: F32) -> F32:
    """With the total's sign in the scale, an opposed product is a negative one."""
    of_products = peak(a, b, _RDNA_BITS - _PRODUCT_BITS)
    grid, sign = of_products.max(_grid_of(total)), total.bitcast(U32) & _SIGN_BIT
    unit, per_unit = (
        F32.from_bits(scale(grid, _RDNA_BITS).bitcast(U32) | sign) for scale in (_unit, _per_unit)
    )
    units = (total * per_unit).to(I32)
    for product in _scaled_products(a, b, per_unit):
        units += product.to(I32) + (product.bitcast(I32) >> 31)
    return select(of_products > _LEAST, units.to(F32).fma(unit, 0.0), total + 0.0)


def _gfx12(a: Factors, b: Factors, total: F32) -> F32:
    """The greater product of a pair loses no bits to the pair's own grid. So rounding down to that,
    and then to the step's, is the same as rounding the pair's exact sum down once."""
    grid = peak(a, b, _RDNA_BITS - _PRODUCT_BITS).max(_grid_of(total))
    unit, per_unit = _unit(grid, _RDNA_BITS), _per_unit(grid, _RDNA_BITS)
    products = _scaled_products(a, b, per_unit)
    dot = floored_sum(*products[:2]) + floored_sum(*products[2:])
    vanishes = _grid_of(total) < unit.bitcast(I32)
    return select(vanishes, dot, dot + floored_sum(total * per_unit)).to(F32).fma(unit, 0.0)


# By `Target.float_sums`, with the most products that each takes.
_STEPS = {"cdna3": (_cdna3, 8), "gfx11": (_gfx11, 2), "gfx12": (_gfx12, 4)}


@cache
def shortcut_for(float_sums: str, depth: int) -> Shortcut | None:
    """For a matrix product with so many products in each sum."""
    if float_sums not in _STEPS:
        return None
    step, products = _STEPS[float_sums]
    return shortcut_of(min(depth, products), step, _is_moderate)
