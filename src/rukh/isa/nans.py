"""Which NaN an addition, a multiplication or a fused one gives.

The rule is the one that ROCm's rocjitsu measured on gfx1100 and gfx1201. Hosts have other rules,
and LLVM swaps operands as it likes, so a NaN result is worked out again from the operands.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from rukh.ir.block import IrBlock
from rukh.ir.ops import Node, Op, Type, intern
from rukh.ir.values import Float, float_of, select, usually
from rukh.isa.catalog import Function, has_model
from rukh.isa.floats import F, is_zero, with_quiet_bit
from rukh.isa.mode import Exact, Mode

Operands = Callable[..., Sequence[Float]]
_OPERANDS: dict[Callable[..., Any], Operands] = {}

picks_nan = has_model(Exact.NANS)  # marks a meaning whose float arguments are the rule's operands


def picks_nan_among(operands: Operands) -> Callable[[Function], Function]:
    """Marks a meaning that changes its float arguments first, as that function does."""

    def mark(function: Function) -> Function:
        _OPERANDS[function] = operands
        return picks_nan(function)

    return mark


def operands_of(function: Callable[..., Any], floats: Sequence[Float]) -> Sequence[Float]:
    """The rule's operands, given the float arguments of a meaning that picks its NaN."""
    return _OPERANDS[function](*floats) if function in _OPERANDS else floats


def with_cards_nan(ir: IrBlock, result: F, operands: Sequence[Float], mode: Mode) -> F:
    """The result of an instruction, with the NaN that a card would give for those operands."""
    if rule := ir.nan_rule(result.node, quiets=mode.ieee):
        nodes = (result.node, *(each.node for each in operands))
        return type(result)(intern(Op.PICK_NAN, result.type, nodes, rule))
    return usually(~result.is_nan(), result, _picked(result, operands, mode.ieee))


def _picked(result: F, operands: Sequence[Float], quiets: bool) -> F:
    """Zero times infinity comes before the addend, and otherwise the first NaN is passed on."""
    invalid = chosen = operands[0].of(-math.nan)
    for operand in reversed(operands):
        chosen = select(operand.is_nan(), operand, chosen)
    if len(operands) == 3:
        a, b, _ = operands
        is_invalid = is_zero(a) & (abs(b) == math.inf) | is_zero(b) & (abs(a) == math.inf)
        chosen = select(is_invalid, invalid, chosen)
    nan = (with_quiet_bit(chosen) if quiets else chosen).to(type(result))
    return select(result.is_nan(), nan, result)


def definition_of(pick: Node) -> Node:
    """The value of a PICK_NAN, as an expression in an ARGUMENT for each of its arguments."""
    return _definition(tuple(arg.type for arg in pick.args), pick.nan_rule.quiets)


@cache
def _definition(types: tuple[Type, ...], quiets: bool) -> Node:
    arguments = (Node(Op.ARGUMENT, type, (), n, varying=True) for n, type in enumerate(types))
    result, *operands = map(float_of, arguments)
    return _picked(result, operands, quiets).node
