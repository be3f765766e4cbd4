"""Sees through the scaling that compilers put around a quick division or a square root.

`v_rcp_f32` and `v_sqrt_f32` flush subnormals, so their operands are first scaled by powers of two,
and `v_ldexp_f32` scales the result back. Scaling changes no rounding among normal numbers, so where
the whole sequence is in view the same bits can be had without it.
"""

import math
import struct
from collections.abc import Iterator
from weakref import WeakKeyDictionary

from rukh.ir.ops import Node, Op, Type
from rukh.ir.simplify import equivalent, signed, with_any_nan
from rukh.ir.values import CORRECTION, F32, F64, I32, Float, Mask, select, usually
from rukh.isa.floats import F, largest, power_of_two, smallest_normal

_SIGN = 1 << 31
_LEAST_RADICAND = 2.0**-767  # of doubles; LLVM scales those below it
_significands = WeakKeyDictionary[Node, F32]()  # the number that each is of
_exponents = WeakKeyDictionary[Node, F32]()


def significand_of(x: F, significand: F) -> F:
    """Notes that it is one."""
    if isinstance(x, F32) and significand.node.constant is None:
        _significands[significand.node] = x
    return significand


def exponent_of(x: Float, exponent: I32) -> I32:
    if isinstance(x, F32) and exponent.node.constant is None:
        _exponents[exponent.node] = x
    return exponent


def _unsigned(x: F32) -> Node:
    """Its bits, before any modifier changed the sign."""
    bits = x.bits().node
    while bits.args and (bits.op, bits.args[-1].constant) in ((Op.XOR, _SIGN), (Op.AND, _SIGN - 1)):
        bits = bits.args[0]
    return bits


def _terms(total: Node, sign: int = 1) -> Iterator[tuple[int, Node]]:
    if total.op in (Op.ADD, Op.SUB):
        yield from _terms(total.args[0], sign)
        yield from _terms(total.args[1], sign if total.op is Op.ADD else -sign)
    else:
        yield sign, total


def _inverted(factor: Node) -> F32 | None:
    """The number, if this is the reciprocal of its significand."""
    inner = factor
    for op, number in (Op.SELECT, 2), (Op.FDIV, 1), (Op.SELECT, 2):
        if inner.op is not op:
            return None
        inner = inner.args[number]
    is_reciprocal = inner in _significands and factor is (1 / F32(inner).flushed()).flushed().node
    return _significands[inner] if is_reciprocal else None


def _is_safely_normal(x: F32) -> Mask:
    """The least normal number is not, since a subnormal may have been rounded up to it."""
    step = 1 << F32.fraction_bits  # which takes infinity and NaN below zero
    return (abs(x).bitcast(I32) + step) > 2 * step


def _quotient(product: F32, exponent: I32, general: F32) -> F32:
    terms = list(_terms(exponent.node))
    shift = sum(sign * signed(term.constant or 0, Type.I32) for sign, term in terms)
    if any(term.constant is None and term not in _exponents for _, term in terms):
        return general
    powers = [(sign, _unsigned(_exponents[term])) for sign, term in terms if term in _exponents]
    if not powers:
        return general
    factors, is_same, numerators = [], Mask(1), []
    plain = with_any_nan(product.node)
    for factor in plain.args if plain.op is Op.FMUL else [product.node]:
        if factor.constant is not None and abs(shift) < 256:
            (number,) = struct.unpack("f", struct.pack("I", factor.constant))
            is_near_one = 0.25 <= abs(number) <= 4  # or the steps' own product may not be normal
            size = abs(math.ldexp(number, shift))
            if not (is_near_one and smallest_normal(F32) <= size <= largest(F32)):
                return general
            factors.append(F32(math.ldexp(number, shift)))
            shift = 0
        elif (x := _significands.get(factor)) is not None and (1, _unsigned(x)) in powers:
            powers.remove((1, _unsigned(x)))
            numerators.append(x)
            factors.append(x)
        elif (x := _inverted(factor)) is not None and (-1, _unsigned(x)) in powers:
            powers.remove((-1, _unsigned(x)))
            factors.append(1 / x)
            is_same &= _is_safely_normal(factors[-1])
        else:
            return general
    if powers or shift:
        return general
    if len(factors) == 1:
        return general if numerators else usually(is_same, factors[0], general)
    result = factors[0] * factors[1]
    is_normal = _is_safely_normal(result)
    if len(numerators) == 1:
        is_normal |= numerators[0] == 0
    return usually(is_same & is_normal, result, general)


def _root(x: F32, exponent: I32) -> F32 | None:
    if exponent.node.op is not Op.SELECT or exponent.node.args[0].op is not Op.FLT:
        return None
    radicand = F32(exponent.node.args[0].args[0])
    if radicand.node.type is not Type.F32:
        return None
    is_tiny = radicand < smallest_normal(F32)
    scaled = radicand * power_of_two(F32, select(is_tiny, I32(32), 0))
    if exponent.node is not select(is_tiny, I32(-16), 0).node:
        return None
    return radicand.sqrt() if equivalent(x.node, scaled.flushed().sqrt().node) else None


def _steps_to_root(x: F64) -> F64:
    """What LLVM makes of `v_rsq_f64`'s estimate."""
    estimate = 1 / x.sqrt()
    root, half = x * estimate, estimate * 0.5
    error = (-half).fma(root, 0.5)
    root, half = root.fma(error, root), half.fma(error, half)
    for _ in range(2):
        root = (-root).fma(root, x).fma(half, root)
    return root


def without_steps(x: F) -> F:
    """If x ends the square root of a double, the host's own root gives the same bits.

    The last step errs by under 2^-51 of a place, so it could round only a few roots the wrong way.
    They can be listed, and the tests show that it rounds none of them so.
    """
    last = with_any_nan(x.node)
    if x.type is Type.F64 and last.op is Op.FMA and not CORRECTION.get():
        factors = map(with_any_nan, last.args[:2])
        for radicand in (F64(each.args[2]) for each in factors if each.op is Op.FMA):
            if equivalent(x.node, _steps_to_root(radicand).node):
                in_range = (radicand >= _LEAST_RADICAND) & (radicand < math.inf)
                return type(x)(usually(in_range, radicand.sqrt(), F64(x.node)).node)
    return x


def where_possible(x: F, exponent: I32, general: F) -> F:
    """`general`, which is x times two to the exponent, or a quicker way to its bits."""
    if x.type is not Type.F32 or CORRECTION.get():  # the latter under directed rounding
        return general
    root = _root(F32(x.node), exponent)
    quicker = _quotient(F32(x.node), exponent, F32(general.node)) if root is None else root
    return type(general)(quicker.node)
