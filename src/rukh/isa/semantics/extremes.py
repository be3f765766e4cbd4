"""Minimum, maximum and median of floats. In all of them -0 is less than +0.

They come in three families, which differ over NaN. `min` ignores a quiet one, and outside IEEE mode
a signalling one too. `min_num` ignores both. `minimum` returns it.
"""

from collections.abc import Callable

from rukh.ir.values import F32, Float, Mask, select, usually
from rukh.isa.catalog import Function, Subnormals, packed, scalar, vector
from rukh.isa.floats import F, has_quiet_bit, quieted, with_quiet_bit
from rukh.isa.mode import Mode


def _before_gfx12(*names: str, keeps_high: bool = False) -> Callable[[Function], Function]:
    """Until gfx9 these let subnormals through, whatever the mode."""

    def register(function: Function) -> Function:
        oldest = vector(
            *names, only=lambda t: not t.has_min_max_denormal_modes, subnormals=Subnormals.KEEP
        )
        later = vector(*names, only=lambda t: t.has_ieee_mode, keeps_high=keeps_high)
        return later(oldest(function))

    return register


def _are_numbers(a: Float, b: Float) -> Mask:
    return (a == a) & (b == b)


def lesser_number(a: F, b: F) -> F:
    """Trying both orders settles the sign of zero."""
    return a.from_bits(select(a < b, a, b).bits() | select(b < a, b, a).bits())


def greater_number(a: F, b: F) -> F:
    return a.from_bits(select(a > b, a, b).bits() & select(b > a, b, a).bits())


def _ignoring_nan(a: F, b: F, result: F) -> F:
    return usually(_are_numbers(a, b), result, select(b.is_nan(), a, select(a.is_nan(), b, result)))


def _lesser(a: F, b: F) -> F:
    """Or the one that is a number."""
    return _ignoring_nan(a, b, lesser_number(a, b))


def _greater(a: F, b: F) -> F:
    return _ignoring_nan(a, b, greater_number(a, b))


def _signals(x: Float) -> Mask:
    return x.is_nan() & ~has_quiet_bit(x)


def _unless(is_invalid: Callable[[Float], Mask], a: F, b: F, result: F) -> F:
    """The first invalid operand, made quiet, if there is one."""
    invalid = select(is_invalid(a), a, b)
    general = select(is_invalid(a) | is_invalid(b), with_quiet_bit(invalid), result)
    return usually(_are_numbers(a, b), result, general)


@scalar("s_min_f16", "s_min_f32")
@_before_gfx12("v_min_f16", "v_min_f32", "v_min_f64")
@packed("v_pk_min_f16")
def min_(a: F, b: F, mode: Mode) -> F:
    return _unless(_signals, a, b, _lesser(a, b)) if mode.ieee else _lesser(a, b)


@scalar("s_max_f16", "s_max_f32")
@_before_gfx12("v_max_f16", "v_max_f32", "v_max_f64")
@packed("v_pk_max_f16")
def max_(a: F, b: F, mode: Mode) -> F:
    return _unless(_signals, a, b, _greater(a, b)) if mode.ieee else _greater(a, b)


@_before_gfx12("v_min3_f16", "v_min3_f32", keeps_high=True)
def min3(a: F, b: F, c: F, mode: Mode) -> F:
    return min_(min_(a, b, mode), c, mode)


@_before_gfx12("v_max3_f16", "v_max3_f32", keeps_high=True)
def max3(a: F, b: F, c: F, mode: Mode) -> F:
    return max_(max_(a, b, mode), c, mode)


@vector("v_minmax_f16", "v_minmax_f32")
def min_max(a: F, b: F, c: F, mode: Mode) -> F:
    return max_(min_(a, b, mode), c, mode)


@vector("v_maxmin_f16", "v_maxmin_f32")
def max_min(a: F, b: F, c: F, mode: Mode) -> F:
    return min_(max_(a, b, mode), c, mode)


def _median(a: F, b: F, c: F, if_nan: F) -> F:
    """The greater of the two that remain once the first of the greatest is dropped."""
    drops_a = (a >= b) & (a >= c)
    middle = greater_number(select(drops_a, b, a), select(drops_a | (b >= c), c, b))
    numbers = _are_numbers(a, b) & (c == c)
    return usually(numbers, middle, select(numbers, middle, if_nan))


@_before_gfx12("v_med3_f16", "v_med3_f32", keeps_high=True)
def med3(a: F, b: F, c: F, mode: Mode) -> F:
    return _median(a, b, c, if_nan=min3(a, b, c, mode))


@scalar("s_min_num_f16", "s_min_num_f32")
@vector("v_min_num_f16", "v_min_num_f32", "v_min_num_f64")
@packed("v_pk_min_num_f16")
def min_num(a: F, b: F) -> F:
    return quieted(_lesser(a, b))


@scalar("s_max_num_f16", "s_max_num_f32")
@vector("v_max_num_f16", "v_max_num_f32", "v_max_num_f64")
@packed("v_pk_max_num_f16")
def max_num(a: F, b: F) -> F:
    return quieted(_greater(a, b))


@vector("v_min3_num_f16", "v_min3_num_f32")
@packed("v_pk_min3_num_f16")
def min3_num(a: F, b: F, c: F) -> F:
    return min_num(_lesser(a, b), c)


@vector("v_max3_num_f16", "v_max3_num_f32")
@packed("v_pk_max3_num_f16")
def max3_num(a: F, b: F, c: F) -> F:
    return max_num(_greater(a, b), c)


@vector("v_minmax_num_f16", "v_minmax_num_f32")
def min_max_num(a: F, b: F, c: F) -> F:
    return max_num(_lesser(a, b), c)


@vector("v_maxmin_num_f16", "v_maxmin_num_f32")
def max_min_num(a: F, b: F, c: F) -> F:
    return min_num(_greater(a, b), c)


@vector("v_med3_num_f16", "v_med3_num_f32")
def med3_num(a: F, b: F, c: F) -> F:
    return _median(a, b, c, if_nan=min3_num(a, b, c))


@scalar("s_minimum_f16", "s_minimum_f32")
@vector("v_minimum_f16", "v_minimum_f32", "v_minimum_f64")
@packed("v_pk_minimum_f16")
def minimum(a: F, b: F) -> F:
    return _unless(_signals, a, b, _unless(Float.is_nan, a, b, _lesser(a, b)))


@scalar("s_maximum_f16", "s_maximum_f32")
@vector("v_maximum_f16", "v_maximum_f32", "v_maximum_f64")
@packed("v_pk_maximum_f16")
def maximum(a: F, b: F) -> F:
    return _unless(_signals, a, b, _unless(Float.is_nan, a, b, _greater(a, b)))


@vector("v_minimum3_f16", "v_minimum3_f32")
@packed("v_pk_minimum3_f16")
def minimum3(a: F, b: F, c: F) -> F:
    return minimum(minimum(a, b), c)


@vector("v_maximum3_f16", "v_maximum3_f32")
@packed("v_pk_maximum3_f16")
def maximum3(a: F, b: F, c: F) -> F:
    return maximum(maximum(a, b), c)


@vector("v_minimummaximum_f16", "v_minimummaximum_f32")
def minimum_maximum(a: F, b: F, c: F) -> F:
    return maximum(minimum(a, b), c)


@vector("v_maximumminimum_f16", "v_maximumminimum_f32")
def maximum_minimum(a: F, b: F, c: F) -> F:
    return minimum(maximum(a, b), c)


@_before_gfx12("v_min_legacy_f32")
def legacy_min(a: F32, b: F32) -> F32:
    return select(a < b, a, b)


@_before_gfx12("v_max_legacy_f32")
def legacy_max(a: F32, b: F32) -> F32:
    return select(a >= b, a, b)
