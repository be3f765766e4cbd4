"""Follows NaNs along chains of float arithmetic, so that only a chain's end needs a test for one.

Within a chain, a PICK_NAN is just the host's arithmetic. Where the end is a NaN, the whole chain is
worked out again with the card's rule.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from typing import NamedTuple

from rukh.analysis.stages import in_order
from rukh.ir.ops import COMPARISON, PASSES_NANS, Node, Op
from rukh.ir.values import float_of

_LONGEST = 6  # picks in a row, since all their operands must be kept until the test
_MODIFIER_DEPTH = 5  # operations from a float to its negation, at most


class Chains(NamedTuple):
    untested: set[Node]  # the picks that are within a chain
    inexact: set[Node]  # the nodes that may therefore have the wrong NaN's bits


def ignores_nan_bits(node: Node) -> bool:
    """Whether its value is the same for all NaNs among its arguments."""
    is_comparison = node.op in COMPARISON and node.args[0].type.is_float
    return is_comparison or node.op in (Op.FPTOSI, Op.FPTOUI)


def passed_on_by(node: Node) -> Sequence[Node]:
    """The floats that the node is made from, if it is a NaN whenever one of those is."""
    if node.op is Op.PICK_NAN:
        return node.args[1:]
    if node.op in PASSES_NANS:
        return node.args
    unmodified = _without_modifier(node)
    return [unmodified] if unmodified else []


def _without_modifier(node: Node) -> Node | None:
    """The float that the node negates, flushes or takes the absolute value of, if there is one."""
    if not node.type.is_float or not node.args:
        return None
    source = node.args[2] if node.op is Op.SELECT else node.args[0]
    for _ in range(_MODIFIER_DEPTH):
        if source.type is not node.type and source.args:
            source = source.args[0]
    if source.type is not node.type:
        return None
    x = float_of(source)
    forms = [x.flushed()] if node.op is Op.SELECT else [-x, abs(x)]
    return source if any(node is form.node for form in forms) else None


def _picks_besides_operands(pick: Node) -> set[Node]:
    """The nearest picks that its result needs by way of another input, such as a lane mask."""
    result, *operands = pick.args
    parts = in_order([result], set(operands), lambda node: node.op is Op.PICK_NAN)
    return {arg for part in parts for arg in part.args if arg.op is Op.PICK_NAN} - set(operands)


def chains_under(roots: Sequence[Node], exact: Container[Node]) -> Chains:
    """`roots` must have a card's bits. The picks that are `exact` have them with no test."""
    nodes, untested = list(in_order(roots, set())), set[Node]()
    if not (picks := [node for node in nodes if node.op is Op.PICK_NAN]):
        return Chains(set(), set())
    roots = [*roots, *(other for pick in picks for other in _picks_besides_operands(pick))]
    readers = defaultdict[Node, set[Node | None]](set, {root: {None} for root in roots})
    to_end: dict[Node | None, float] = {}  # from each node of a chain: how many picks follow
    for node in reversed(nodes):
        if node not in readers:  # it is only part of a pick or of a modifier
            continue
        sources = passed_on_by(node)
        for source in sources or node.args:
            readers[source].update(() if ignores_nan_bits(node) else [node])
        if not sources or not node.varying:
            continue
        distance = _distance_to_end(readers[node], to_end)
        if node.op is not Op.PICK_NAN:
            to_end[node] = distance
        elif distance < _LONGEST and node not in exact:
            untested.add(node)
            to_end[node] = distance + 1
        else:
            to_end[node] = math.inf if node.nan_rule.is_likely else 1
    inexact = set(untested)
    for node in nodes:
        hides_it = node.op is Op.PICK_NAN or ignores_nan_bits(node)
        if not hides_it and not inexact.isdisjoint(node.args):
            inexact.add(node)
    return Chains(untested, inexact)


def _distance_to_end(readers: Iterable[Node | None], to_end: dict[Node | None, float]) -> float:
    """How many picks follow a value in its chain: infinity if it must end the chain itself, and
    minus infinity if nothing depends on its NaN."""
    distances = [to_end.get(reader, math.inf) for reader in readers]
    needed = [distance for distance in distances if distance != -math.inf]
    if len(needed) > 1:  # each would have to work it out again
        return math.inf
    return needed[0] if needed else -math.inf
