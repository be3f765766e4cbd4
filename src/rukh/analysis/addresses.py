"""Takes a place's address apart into what is uniform and what differs by lane.

Accesses that differ only in the uniform part then share their tests, and the arithmetic that added
it in each lane is never done.
"""

from functools import reduce
from typing import NamedTuple

from rukh.ir.block import Place, Space
from rukh.ir.ops import Node, Op, Type, const
from rukh.ir.simplify import build, high, low, signed

I32, I64 = Type.I32, Type.I64
_MOST_TERMS = 8


class Parts(NamedTuple):
    base: Node  # uniform: I64 in global memory, else I32
    low: Node
    high: Node | None  # None for zero


def without_constants(total: Node, depth: int = 1) -> tuple[Node, int]:
    """A sum, as its unknown terms and its known ones, within so many additions."""
    if total.constant is not None:
        return const(total.type, 0), signed(total.constant, total.type)
    if total.op is not Op.ADD or not depth:
        return total, 0
    (a, first), (b, second) = (without_constants(arg, depth - 1) for arg in total.args)
    return build(Op.ADD, total.type, a, b), first + second


def _terms(node: Node) -> list[Node]:
    terms = [node]
    while len(terms) < _MOST_TERMS:
        sums = (term for term in terms if term.op is Op.ADD and term.varying)
        if (found := next(sums, None)) is None:
            break
        terms.remove(found)
        terms += found.args
    return terms


def _sum(terms: list[Node]) -> Node:
    return reduce(lambda a, b: build(Op.ADD, I32, a, b), terms, const(I32, 0))


def _uniform_and_varying(total: Node) -> tuple[Node, Node] | None:
    if total.op is not Op.ADD or sum(arg.varying for arg in total.args) != 1:
        return None
    uniform, varying = sorted(total.args, key=lambda arg: arg.varying)
    return uniform, varying


def _is_carry_of(term: Node, total: Node) -> bool:
    if term.op is not Op.ZEXT or term.args[0].op is not Op.ULT:
        return False
    smaller, larger = term.args[0].args
    return smaller is total and larger in total.args


def _long_parts(base: Node, lower: Node, upper: Node) -> Parts:
    """Recovers each 64-bit addition of a uniform value that was done in halves, with a carry."""
    while addends := _uniform_and_varying(lower):
        terms = _terms(upper)
        carry = next((term for term in terms if _is_carry_of(term, lower)), None)
        if carry is None:
            break
        terms.remove(carry)
        uniform_upper = _sum([term for term in terms if not term.varying])
        base = build(Op.ADD, I64, base, build(Op.PACK, I64, addends[0], uniform_upper))
        lower, upper = addends[1], _sum([term for term in terms if term.varying])
    return Parts(base, lower, None if upper.constant == 0 else upper)


def parts_of(place: Place) -> Parts:
    offset, zero = place.offset, const(I32, 0)
    if place.space is not Space.GLOBAL:
        unsplit = (zero, offset) if offset.varying else (offset, zero)
        return Parts(*_uniform_and_varying(offset) or unsplit, None)
    if not offset.varying:
        return Parts(build(Op.ADD, I64, place.base, build(Op.ZEXT, I64, offset)), zero, None)
    if offset.type is I32:
        return Parts(place.base, offset, None)
    return _long_parts(place.base, low(offset), high(offset))
