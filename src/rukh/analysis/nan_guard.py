"""Finds one guard for an IR block that stands for its instructions' tests for NaNs.

A host's arithmetic differs from a card's only in which NaN it gives, so a PICK_NAN is needless
where the result is a number. NaNs pass along a chain of arithmetic, so only the ends of chains are
tested. That takes a loop over the lanes, and all that cannot be done twice waits for its end. The
block can thus still be given up to threaded code.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from rukh.analysis.nan_chains import ignores_nan_bits, passed_on_by
from rukh.analysis.stages import Stages, effect_of, in_order, lane_stage
from rukh.ir.block import Access, Effect, Guard, IrBlock, Refusal
from rukh.ir.ops import TRUE, Node, Op, Type, has_shortcut
from rukh.ir.simplify import build, with_any_nan
from rukh.ir.values import Mask, float_of

# So few picks, in so few chains, cost less with their own code for NaNs than a guard's loop does.
FEW_PICKS, FEW_CHAINS = 12, 3
_LATE = 1 << 20  # a stage after any guard
_OF_REGISTERS = {Op.BITCAST, Op.PACK, Op.VECTOR, Op.CONST}
_Group = tuple[Node, Type]  # of values that can be tested together: their lanes, and their type


class NanGuard(NamedTuple):
    condition: Node  # must hold in every lane
    passed: int  # the stage after the loop that tests it; no register is written before
    held: list[Effect]  # which must not come before that stage either
    covered: frozenset[Node]  # the PICK_NANs that are then just their first argument


NO_NAN_GUARD = NanGuard(TRUE, 0, [], frozenset())


def nan_guard_for(ir: IrBlock, outputs: Sequence[Node], expects_finite: bool) -> NanGuard:
    """`outputs` are all that the IR block computes besides its effects' inputs. If it
    `expects_finite` factors, the guard may also fail for those that are huge or infinite."""
    roots = [*outputs, *ir.inputs]
    picks = [node for node in _usually_computed(roots) if _is_unlikely_nan(node)]
    if len(picks) <= FEW_CHAINS:
        return NO_NAN_GUARD
    held = _unrepeatable(ir, roots)
    if not all(any(node.varying for node in effect.inputs) for effect in held):
        return NO_NAN_GUARD  # the other guards may rely on its coming first
    stages = Stages(ir, [], dict.fromkeys(held, _LATE))
    picks = [pick for pick in picks if max(map(stages.of, (pick, pick.nan_rule.lanes))) < _LATE]
    tested = _ends_of_chains(picks)
    if len(picks) <= FEW_PICKS and sum(map(len, tested.values())) <= FEW_CHAINS:
        return NO_NAN_GUARD
    if expects_finite:
        tested = {group: _with_factors_for_sums(ends) for group, ends in tested.items()}
    condition = _all_numbers(tested, ir.first_lanes)
    held += _loads_after_those_for(condition, ir)
    return NanGuard(condition, lane_stage(stages.of(condition)) + 1, held, frozenset(picks))


def _usually_computed(roots: list[Node]) -> Iterator[Node]:
    """The nodes under the roots, but for those that only the general case of a shortcut needs."""
    seen, stack = set[Node](), roots[::-1]
    while stack:
        if (node := stack.pop()) not in seen:
            seen.add(node)
            yield node
            stack += reversed(node.args[:2] if has_shortcut(node) else node.args)


def _is_unlikely_nan(node: Node) -> bool:
    return node.op is Op.PICK_NAN and node.varying and not node.nan_rule.is_likely


# What waits for the guard.


def _unrepeatable(ir: IrBlock, roots: list[Node]) -> list[Effect]:
    """The effects that others could notice, and those that the wrong NaN could make fault."""
    reads_nan_bits = set[Node]()
    for node in in_order(roots, set()):
        is_reader = not reads_nan_bits.isdisjoint(node.args) and not ignores_nan_bits(node)
        if is_reader or _is_unlikely_nan(node):
            reads_nan_bits.add(node)
    return [
        effect
        for effect in ir.effects
        if not (_is_plain_load(effect) or isinstance(effect, Guard | Refusal))
        or not reads_nan_bits.isdisjoint(effect.inputs)
    ]


def _is_plain_load(effect: Effect) -> bool:
    return isinstance(effect, Access) and effect.is_load and not effect.coherent


def _loads_after_those_for(condition: Node, ir: IrBlock) -> Iterator[Effect]:
    """The last loads, which the guard does not need. Their words would only have to be kept."""
    results = (node for node in in_order([condition], set()) if node.op is Op.RESULT)
    needed = {effect_of(result)[0] for result in results}
    for effect in reversed(ir.effects):
        if effect in needed:
            return
        if isinstance(effect, Access) and effect.place.per_lane:
            yield effect


# What is tested.


def _ends_of_chains(picks: list[Node]) -> dict[_Group, list[Node]]:
    """Those of the picks that are all numbers only if the rest are."""
    passed_on = {source for pick in picks for source in _picks_passed_on_by(pick)}
    ends = defaultdict[_Group, list[Node]](list)
    for pick in picks:
        if pick not in passed_on:
            ends[pick.nan_rule.lanes, pick.type].append(pick)
    return ends


def _picks_passed_on_by(pick: Node) -> Iterator[Node]:
    """The nearest picks whose NaNs would make this one a NaN, in all their lanes."""
    seen, stack = set[Node](), list(pick.args[1:])
    while stack:
        if (node := stack.pop()) in seen:
            continue
        seen.add(node)
        if not _is_unlikely_nan(node):
            stack += passed_on_by(node)
        elif node.nan_rule.lanes is pick.nan_rule.lanes:
            yield node


def _with_factors_for_sums(ends: list[Node]) -> list[Node]:
    """A tile of a matrix product has more sums than factors. If those are finite, the only NaN that
    a sum can give is its register's own, which every host makes quiet and passes on."""
    sums = {end: factors for end in ends if (factors := _factors_of(end))}
    factors = list(dict.fromkeys(factor for each in sums.values() for factor in each))
    if len(factors) >= len(sums):
        return ends
    total = float_of(factors[0]).of(0.0)
    for a, b in _in_pairs(factors):
        total = float_of(a).fma(float_of(b), total)
    return [end for end in ends if end not in sums] + [(total * 0.0).node]


def _factors_of(end: Node) -> list[Node]:
    """Those of the products that the pick adds to a register, or none if it is no such sum."""
    factors, total = list[Node](), end
    while total.attr == end.attr and end.nan_rule.quiets:
        fused = total.args[0]
        if fused.op is not Op.FMA or fused.args != total.args[1:]:
            return []
        a, b, total = fused.args
        if not (a.varying or b.varying):  # LLVM may find that it adds -0, and leave it out
            return []
        factors += a, b
    return factors if all(node.op in _OF_REGISTERS for node in in_order([total], set())) else []


def _in_pairs(nodes: list[Node]) -> Iterable[tuple[Node, Node]]:
    """If their number is odd, the last is paired with itself."""
    return zip(nodes[::2], [*nodes[1::2], nodes[-1]], strict=False)


def _all_numbers(groups: dict[_Group, list[Node]], first_lanes: Node) -> Node:
    """Whether, in a lane, none of the values that are active there is a NaN."""
    holds = Mask(TRUE)
    for (lanes, _), values in groups.items():
        pairs = _in_pairs([*map(_widened, values)])
        tests = (Mask(build(Op.ORDERED, Type.BIT, a, b)) for a, b in pairs)
        holds &= reduce(Mask.__and__, tests) | ~Mask(lanes)
    return (holds | ~Mask(first_lanes)).node


def _widened(value: Node) -> Node:
    """A float that can be compared, and that is a NaN if this one is."""
    if value.type is not Type.F16:
        return value
    plain = with_any_nan(value)
    if plain.op is Op.FPTRUNC:
        return plain.args[0]
    return build(Op.FPEXT, Type.F32, value)
