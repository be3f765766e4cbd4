"""The parts of a float, for the instructions that take floats apart or build them."""

import math
from typing import TypeVar

from rukh.ir.values import F64, I32, U32, Float, Mask, from_words, select, words
from rukh.isa.mode import Mode

F = TypeVar("F", bound=Float)


def bias(kind: type[Float]) -> int:
    return (1 << (kind.type.bits - kind.fraction_bits - 2)) - 1


def largest(kind: type[Float]) -> float:
    return math.ldexp(2 - 2.0**-kind.fraction_bits, bias(kind))


def smallest_normal(kind: type[Float]) -> float:
    return math.ldexp(1, 1 - bias(kind))


def _exponent_shift(kind: type[Float]) -> int:
    """Where the exponent starts in the top word. Working there keeps F64 out of 64-bit lanes."""
    return kind.fraction_bits % 32


def biased_exponent(x: Float) -> I32:
    return (words(abs(x))[-1] >> _exponent_shift(type(x))).to(I32)


def power_of_two(kind: type[F], exponent: I32) -> F:
    """For an exponent in the normal range."""
    top = (exponent + bias(kind)).to(U32) << _exponent_shift(kind)
    return from_words(kind, [U32(0), top] if kind is F64 else [top])


def is_finite(x: Float) -> Mask:
    return abs(x) < math.inf


def is_zero(x: Float) -> Mask:
    return x == 0


def is_ordinary(x: Float) -> Mask:
    """Neither zero, infinite nor NaN."""
    return is_finite(x) & ~is_zero(x)


def _quiet_bit(x: Float) -> int:
    return 1 << (x.fraction_bits - 1)


def has_quiet_bit(x: Float) -> Mask:
    return x.bits() & _quiet_bit(x) != 0


def with_quiet_bit(x: F) -> F:
    return x.from_bits(x.bits() | _quiet_bit(x))


def quieted(x: F) -> F:
    return select(x.is_nan(), with_quiet_bit(x), x)


def excess(x: F, whole: F) -> F:
    """What x has over a whole number near it. Infinity gives a card's NaN, which is not Arm's."""
    return select(abs(x) == math.inf, -math.nan, x - whole)


def as_input(x: F, mode: Mode) -> F:
    """Flushed if the mode says so, for an instruction that flushes only some of its operands."""
    return x.flushed() if mode.flushes_inputs(x.type) else x


def as_result(x: F, mode: Mode) -> F:
    return x.flushed() if mode.flushes_results(x.type) else x
