"""Float arithmetic, rounding to integers, and scaling by powers of two."""

import math

from rukh.ir.values import F16, F32, I16, I32, U32, Float, Mask, select, usually
from rukh.isa import unscaled
from rukh.isa.catalog import (
    ACCUMULATING,
    REVERSED,
    Subnormals,
    mixed,
    packed,
    scalar,
    vector,
)
from rukh.isa.floats import (
    F,
    bias,
    biased_exponent,
    excess,
    is_finite,
    is_ordinary,
    largest,
    power_of_two,
    quieted,
)
from rukh.isa.nans import picks_nan, picks_nan_among
from rukh.isa.rounding import follows_mode
from rukh.targets import Target

FLUSH = Subnormals.FLUSH


@scalar("s_add_f16", "s_add_f32")
@vector("v_add_f16", "v_add_f32", "v_add_f64")
@packed("v_pk_add_f16", "v_pk_add_f32")
@follows_mode
@picks_nan
def add(a: F, b: F) -> F:
    return a + b


@scalar("s_sub_f16", "s_sub_f32")
@vector("v_sub_f16", "v_sub_f32")
@vector("v_subrev_f16", "v_subrev_f32", roles=REVERSED)
@follows_mode
@picks_nan
def subtract(a: F, b: F) -> F:
    return a - b


@scalar("s_mul_f16", "s_mul_f32")
@vector("v_mul_f16", "v_mul_f32", "v_mul_f64")
@packed("v_pk_mul_f16", "v_pk_mul_f32")
@follows_mode
@picks_nan
def multiply(a: F, b: F) -> F:
    return a * b


@scalar("s_fmaak_f32", "s_fmamk_f32")
@vector("v_fma_f32", "v_fma_f64", "v_fmaak_f32", "v_fmamk_f32", "v_fma_legacy_f16")
@vector("v_fmaak_f64", "v_fmamk_f64")
@vector("v_fma_f16", "v_fmaak_f16", "v_fmamk_f16", keeps_high=True)
@packed("v_pk_fma_f16", "v_pk_fma_f32")
@mixed("v_fma_mix_f32", "v_fma_mix_f32_bf16")
@scalar("s_fmac_f16", "s_fmac_f32", roles=ACCUMULATING)
@vector("v_fmac_f16", "v_fmac_f32", "v_fmac_f64", roles=ACCUMULATING)
@packed("v_pk_fmac_f16", roles=ACCUMULATING, repeats_constants=True)
@follows_mode
@picks_nan
def fused_multiply_add(a: F, b: F, c: F) -> F:
    return a.fma(b, c)


@mixed("v_fma_mixlo_f16", keeps_high=True)
@mixed("v_fma_mixhi_f16", high_half=True)
@follows_mode
@picks_nan
def fused_multiply_add_to_half(a: F32, b: F32, c: F32) -> F16:
    """Rounded twice, as LLVM expects."""
    return a.fma(b, c).to(F16)


@vector("v_mad_f32", "v_madak_f32", "v_madmk_f32", "v_mad_legacy_f16", subnormals=FLUSH)
@vector("v_mad_f16", "v_madak_f16", "v_madmk_f16", subnormals=FLUSH, keeps_high=True)
@vector("v_mac_f16", "v_mac_f32", subnormals=FLUSH, keeps_high=True, roles=ACCUMULATING)
@follows_mode
@picks_nan
def multiply_add(a: F, b: F, c: F) -> F:
    return (a * b).flushed() + c


def _all_flushed(*operands: F32) -> list[F32]:
    return [each.flushed() for each in operands]


@mixed("v_mad_mix_f32")
@follows_mode
@picks_nan_among(_all_flushed)
def mixed_multiply_add(a: F32, b: F32, c: F32) -> F32:
    """F32 subnormals always flush; those of F16 follow the mode."""
    return multiply_add(*_all_flushed(a, b, c)).flushed()


@mixed("v_mad_mixlo_f16", keeps_high=True)
@mixed("v_mad_mixhi_f16", high_half=True)
@follows_mode
@picks_nan_among(_all_flushed)
def mixed_multiply_add_to_half(a: F32, b: F32, c: F32) -> F16:
    return mixed_multiply_add(a, b, c).to(F16)


def _legacy_operands(a: F32, b: F32, *addend: F32) -> list[F32]:
    """Direct3D 9's rule: zero times anything, even infinity or NaN, is +0."""
    zero = (a == 0) | (b == 0)
    return [select(zero, 0.0, a), select(zero, 0.0, b), *addend]


@vector("v_mul_legacy_f32", "v_mul_dx9_zero_f32")
@follows_mode
@picks_nan_among(_legacy_operands)
def legacy_multiply(a: F32, b: F32) -> F32:
    return multiply(*_legacy_operands(a, b))


@vector("v_mad_legacy_f32", subnormals=FLUSH)
@vector("v_mac_legacy_f32", subnormals=FLUSH, roles=ACCUMULATING)
@follows_mode
@picks_nan_among(_legacy_operands)
def legacy_multiply_add(a: F32, b: F32, c: F32) -> F32:
    return multiply_add(*_legacy_operands(a, b, c))


@vector("v_fma_legacy_f32", "v_fma_dx9_zero_f32")
@vector("v_fmac_legacy_f32", "v_fmac_dx9_zero_f32", roles=ACCUMULATING)
@follows_mode
@picks_nan_among(_legacy_operands)
def legacy_fused_multiply_add(a: F32, b: F32, c: F32) -> F32:
    return fused_multiply_add(*_legacy_operands(a, b, c))


@vector("v_mullit_f32")
def multiply_for_lighting(a: F32, b: F32, c: F32) -> F32:
    return select((b > -largest(F32)) & (c > 0), legacy_multiply(a, b), -largest(F32))


@scalar("s_floor_f16", "s_floor_f32")
@vector("v_floor_f16", "v_floor_f32", "v_floor_f64")
def floor(x: F) -> F:
    return x.floor()


@scalar("s_ceil_f16", "s_ceil_f32")
@vector("v_ceil_f16", "v_ceil_f32", "v_ceil_f64")
def ceil(x: F) -> F:
    return x.ceil()


@scalar("s_trunc_f16", "s_trunc_f32")
@vector("v_trunc_f16", "v_trunc_f32", "v_trunc_f64")
def trunc(x: F) -> F:
    return x.trunc()


@scalar("s_rndne_f16", "s_rndne_f32")
@vector("v_rndne_f16", "v_rndne_f32", "v_rndne_f64")
def round_even(x: F) -> F:
    return x.round_even()


@vector("v_fract_f16", "v_fract_f32", "v_fract_f64")
@follows_mode
def fraction(x: F) -> F:
    """Below 1 even for a tiny negative number, where the difference rounds up."""
    difference = excess(x, x.floor())
    return select(difference >= 1, 1 - 2.0 ** -(x.fraction_bits + 1), difference)


@vector("v_ldexp_f32", "v_ldexp_f64")
@follows_mode
def ldexp(x: F, exponent: I32) -> F:
    # Three factors span the whole range. The one farthest from 1 comes last, so an earlier product
    # is inexact only if the result is zero or infinite anyway.
    limit, x = bias(type(x)), unscaled.without_steps(x)
    steps, rest, result = [], exponent, x
    for _ in range(3):
        steps.append(rest.max(1 - limit).min(limit))
        rest -= steps[-1]
    for step in reversed(steps):
        result *= power_of_two(type(x), step)
    is_one_step = exponent.max(-exponent).to(U32) < limit
    result = usually(is_one_step, x * power_of_two(type(x), exponent), result)
    return unscaled.where_possible(x, exponent, result)


@vector("v_ldexp_f16")
@follows_mode
def half_ldexp(x: F16, exponent: I16) -> F16:
    return (x.to(F32) * power_of_two(F32, exponent.widen().max(-64).min(64))).to(F16)


def _normalised(x: F) -> tuple[F, I32]:
    """A normal number with the same significand, and the power of two by which it is larger."""
    subnormal = biased_exponent(x) == 0
    scaled = x * select(subnormal, x.of(2.0**x.fraction_bits), 1.0)
    return scaled, select(subnormal, I32(x.fraction_bits), 0)


def _is_normal(x: Float) -> Mask:
    return (biased_exponent(x) + 1) & 2 * bias(type(x)) != 0


def _significand(normal: F) -> F:
    kept = 1 << normal.type.bits - 1 | (1 << normal.fraction_bits) - 1
    return normal.from_bits(normal.bits() & kept | normal.of(0.5).bits())


def _exponent(normal: Float) -> I32:
    return biased_exponent(normal) - (bias(type(normal)) - 1)


@vector("v_frexp_mant_f16", "v_frexp_mant_f32", "v_frexp_mant_f64")
@follows_mode
def frexp_significand(x: F, target: Target) -> F:
    """gfx6 mishandles infinity, here and in the exponent, and compilers guard against that."""
    special = select(is_finite(x), x, math.nan) if target.has_frexp_bug else quieted(x)
    general = select(is_ordinary(x), _significand(_normalised(x)[0]), special)
    return unscaled.significand_of(x, usually(_is_normal(x), _significand(x), general))


@vector("v_frexp_exp_i32_f32", "v_frexp_exp_i32_f64")
@follows_mode
def frexp_exponent(x: F, target: Target) -> I32:
    normal, excess = _normalised(x)
    special = select(is_finite(x), I32(0), -1 if target.has_frexp_bug else 0)
    general = select(is_ordinary(x), _exponent(normal) - excess, special)
    return unscaled.exponent_of(x, usually(_is_normal(x), _exponent(x), general))


@vector("v_frexp_exp_i16_f16")
@follows_mode
def half_frexp_exponent(x: F16, target: Target) -> I16:
    return frexp_exponent(x.to(F32), target).to(I16)
