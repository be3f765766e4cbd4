"""The steps around a reciprocal with which compilers divide, correctly rounded.

The manuals' pseudocode for these does not give a working division. The thresholds here are those
that ROCm's rocjitsu measured on gfx1100 and gfx1201.
"""

import math
from typing import NamedTuple

from rukh.ir.ops import NEGATIVE_NAN, Op, intern
from rukh.ir.simplify import equivalent, with_any_nan
from rukh.ir.values import F16, F32, F64, I32, Float, Mask, select
from rukh.isa.catalog import Subnormals, vector
from rukh.isa.floats import (
    F,
    as_input,
    as_result,
    bias,
    biased_exponent,
    is_finite,
    is_ordinary,
    is_zero,
    power_of_two,
)
from rukh.isa.mode import ROUNDING, Mode
from rukh.isa.nans import picks_nan
from rukh.isa.rounding import overflow


class Scaling(NamedTuple):
    step: int  # the power of two by which operands are scaled
    far_apart: int  # the difference of exponents from which only one of them is
    tiny: int  # the biased exponent up to which a numerator's remainder could underflow


_SCALING: dict[type[Float], Scaling] = {F32: Scaling(64, 96, 24), F64: Scaling(128, 768, 53)}


@vector("v_div_scale_f32", "v_div_scale_f64")
def scale(value: F, denominator: F, numerator: F) -> tuple[F, Mask]:
    """Moves one of the operands away from the ends of the range. Says if the quotient changes."""
    kind = type(value)
    step, far_apart, tiny = _SCALING[kind]
    above, below = biased_exponent(numerator), biased_exponent(denominator)
    large, small = above - below >= far_apart, above - below <= -far_apart
    huge_denominator = below >= 2 * bias(kind) - 1

    down_if_huge = select(huge_denominator, I32(-step), 0)
    alone = select(
        value.bits() == denominator.bits(),
        select(large, step, down_if_huge),
        select(large | huge_denominator, 0, I32(step)),
    )
    together = select((below == 0) | (above <= tiny), step, down_if_huge)
    scaled = value * power_of_two(kind, select(large | small, alone, together))
    return select(is_zero(numerator) | is_zero(denominator), -math.nan, scaled), large | small


@vector("v_div_fmas_f32", "v_div_fmas_f64", subnormals=Subnormals.KEEP, approximate=True)
@picks_nan
def correct_and_unscale(remainder: F, reciprocal: F, quotient: F, scaled: Mask, mode: Mode) -> F:
    """A fused multiply-add that also undoes `scale`, and rounds once."""
    kind = type(quotient)
    step = _SCALING[kind].step
    direction = select(biased_exponent(quotient) > bias(kind), I32(step), -step)
    factor = power_of_two(kind, select(scaled, direction, 0))
    result = remainder.fma(reciprocal, quotient)

    # Scaling down rounds a second time, which goes wrong only from exactly half way between two
    # subnormals. From there, first move one place toward the exact sum. That finds the direction
    # whenever the product is the smaller term, as it is in a division.
    half_way = math.ldexp(1, step - bias(kind) - kind.fraction_bits)
    is_tie = abs((result * factor).fma(-(2.0**step), result)) == half_way
    lost = remainder.fma(reciprocal, quotient - result)
    noise: Float = kind(0.0)
    if kind is F64:
        # Compilers correct a double's quotient only once, so when the true quotient is a tie, the
        # reciprocal's own rounding is all that is lost. The very largest ties need a denominator
        # that is a power of two, whose reciprocal is exact.
        noise = select(abs(result) < half_way * 2**52, abs(quotient - result) * 2.0**-53, 0.0)
    moved = result.copysign(lost).fma(0.625 * 2.0**-kind.fraction_bits, result)
    return as_result(select(is_tie & (abs(lost) > noise), moved, result) * factor, mode)


def _compilers_quotient(denominator: F, numerator: F, mode: Mode) -> F:
    """What the instructions that LLVM emits for a division give to `fix_up`."""
    below, _ = scale(denominator, denominator, numerator)
    above, scaled = scale(numerator, denominator, numerator)
    is_double = isinstance(below, F64)
    reciprocal = 1 / below if is_double else (1 / below.flushed()).flushed()
    for _ in range(2 if is_double else 1):
        reciprocal = (-below).fma(reciprocal, 1.0).fma(reciprocal, reciprocal)
    quotient = above * reciprocal
    if not is_double:
        quotient = (-below).fma(quotient, above).fma(reciprocal, quotient)
    return correct_and_unscale((-below).fma(quotient, above), reciprocal, quotient, scaled, mode)


def _ends_a_division(quotient: F, denominator: F, numerator: F, mode: Mode) -> bool:
    """Where the whole sequence is in view, one division by the host gives the same bits, and the
    steps are then unused. Emulating them takes ten times as long."""
    flushes = mode.flushes_inputs(quotient.type) or mode.flushes_results(quotient.type)
    if with_any_nan(quotient.node).op is not Op.FMUL or flushes or mode.bits & ROUNDING:
        return False
    return equivalent(quotient.node, _compilers_quotient(denominator, numerator, mode).node)


def _divided(numerator: F, denominator: F) -> F:
    """Zero by zero and infinity by infinity give a card's NaN, which is not Arm's."""
    quotient = numerator / denominator
    is_invalid = quotient.is_nan() & ~(numerator.is_nan() | denominator.is_nan())
    return select(is_invalid, -math.nan, quotient)


@vector("v_div_fixup_f32", "v_div_fixup_f64", "v_div_fixup_legacy_f16", subnormals=Subnormals.KEEP)
@vector("v_div_fixup_f16", subnormals=Subnormals.KEEP, keeps_high=True)
def fix_up(quotient: F, denominator: F, numerator: F, mode: Mode) -> F:
    """Gives the quotient its sign, or replaces it where the operands alone decide the result."""
    if _ends_a_division(quotient, denominator, numerator, mode):
        # As one operation, it costs x86 no test and does not end a chain of NaNs.
        operands = numerator.node, denominator.node
        return type(quotient)(intern(Op.FDIV, quotient.type, operands, NEGATIVE_NAN))
    denominator, numerator = as_input(denominator, mode), as_input(numerator, mode)
    ordinary = is_ordinary(numerator) & is_ordinary(denominator)
    if not isinstance(quotient, F16):
        underflow = bias(type(quotient)) + quotient.fraction_bits
        ordinary &= biased_exponent(denominator) - biased_exponent(numerator) <= underflow
    special = _divided(numerator, denominator)
    overflowed = select(is_finite(quotient), quotient, overflow(mode, special))
    return select(ordinary, overflowed.copysign(special), special)
