"""A block of a region: a superblock that has ended, with what it leaves for those after it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from rukh.analysis.addresses import parts_of
from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.analysis.liveness import Live
from rukh.analysis.stages import in_order
from rukh.engine.cpu.lower.body import Writes
from rukh.engine.cpu.lower.layouts import Located, layout_of
from rukh.engine.cpu.regions.facts import VGPRS, Fact, Facts, origin_of
from rukh.engine.cpu.regions.segments import Segment
from rukh.engine.cpu.regions.superblock import Superblock
from rukh.ir.block import Access, Action, Active, Guard, Space
from rukh.ir.ops import FALSE, Node, Op, Type, const, intern

_WORTH_A_GUARD = 5  # operations that a uniform register lets a wave do once


class Head(NamedTuple):
    """Where a block begins, and for which waves."""

    address: CodeAddress
    active: Active


@dataclass(eq=False)
class Block:
    head: Head
    facts: Facts  # as it begins
    segments: list[Segment]
    ir: Superblock | None  # None if it only calls an instruction's own handler
    facts_after: Facts = field(default_factory=dict)
    writes: Writes = field(default_factory=lambda: Writes({}, {}))
    located: dict[Access, Located] = field(default_factory=dict)
    stored_first: list[int] = field(default_factory=list)  # virtual, and about to change in part
    relied_on: set[int] = field(default_factory=set)  # the registers whose facts save it much
    few: int = 0  # the most active lanes that it takes one by one
    has_chunks: bool = True  # whether it can take more

    @property
    def insts(self) -> list[DecodedInstruction]:
        return [inst for segment in self.segments for inst in segment.insts]

    @property
    def patterns(self) -> tuple[int, ...]:
        return tuple(each for segment in self.segments for each in segment.patterns)

    @property
    def exec_after(self) -> Active:
        """What is known of exec as it ends."""
        ir = self.ir
        if ir is None or (ir.exec is ir.first_exec.node and not ir.usage.indexed):
            return self.head.active
        if ir.usage.indexed or ir.exec.constant is None:
            return Active.ANY
        return {0: Active.NONE, ir.exec.type.ones: Active.ALL}.get(ir.exec.constant, Active.SOME)


def _address_of(access: Access) -> Node | None:
    place = access.place
    if access.action is Action.ATOMIC or (access.coherent and access.is_load):
        return None
    if not place.per_lane or place.mask is FALSE or place.space is Space.SCRATCH:
        return None
    if place.space is Space.LDS:
        return place.offset
    base, lower, upper = parts_of(place)
    offset = intern(Op.PACK, Type.I64, (lower, upper or const(Type.I32, 0)))
    return intern(Op.ADD, Type.I64, (base, offset))


def _locate_accesses(block: Block, ir: Superblock) -> None:
    for access in ir.accesses:
        address = _address_of(access) if access in ir.masked_by_exec else None
        found = ir.affine_values.of(address) if address else None
        if found and (layout := layout_of(found.steps)):
            ir.guard(found.conditions)
            block.located[access] = Located(found.origin, layout)


def _relied_on(block: Block, ir: Superblock) -> set[int]:
    origins = {origin_of(location): location for location in block.facts}
    guards = [effect.condition for effect in ir.effects if isinstance(effect, Guard)]
    addresses = [each.origin for each in block.located.values()]
    addresses += [access.place.base for access in ir.accesses]
    addresses += [each.place.offset for each in ir.accesses if not each.place.offset.varying]
    needed = {origins[node] for node in in_order(guards + addresses, set()) if node in origins}
    sources, savings = dict[Node, frozenset[int]](), Counter[int]()
    values = [write.active for write in ir.vector_writes.values()]
    for node in in_order(values + [each for effect in ir.effects for each in effect.inputs], set()):
        if node in origins:
            sources[node] = frozenset([origins[node]])
        elif not node.varying:
            sources[node] = frozenset[int]().union(*(sources.get(arg, ()) for arg in node.args))
            savings.update(sources[node] if node.op is not Op.BITCAST else ())
    return needed | {location for location, saved in savings.items() if saved >= _WORTH_A_GUARD}


def _fact_about(ir: Superblock, value: Node) -> tuple[Fact, Node, tuple[Node, ...]] | None:
    """What is known of a register's new value, with its origin and the conditions for that."""
    if not value.varying:
        return Fact((0,) * ir.lanes, value.constant), value, ()
    found = ir.affine_values.of(value)
    return found and (Fact(found.steps, found.origin.constant), found.origin, found.conditions)


def finished(
    head: Head, ir: Superblock, live: Live, is_likely: Callable[[int, Fact], bool], is_timid: bool
) -> Block:
    """`live` is what may be read after it. A register becomes virtual only if `is_likely` says that
    the blocks after it can take that fact. A timid block gets no more guards.

    A vector register that it writes ends in one of these ways:
    - Nothing reads it, so it is not stored.
    - A fact gives all its lanes, so it is virtual, and only its origin is stored.
    - Nothing reads its inactive lanes, so it is stored with no mask.
    - It is merged into the old value, which must be stored first if that was virtual.
    In the last two, a fact may still give its active lanes.
    """
    block = Block(head, ir.facts, ir.segments, ir)
    if not is_timid:
        _locate_accesses(block, ir)
    block.relied_on = _relied_on(block, ir)
    wanted = live.active if block.exec_after is Active.ALL else live.anywhere
    scalars, vectors = block.writes.scalars, block.writes.vectors
    for location, value in ir.scalar_writes.items():
        if location.constant is None or wanted >> location.constant & 1:
            scalars[location] = value
    keeps_partial = head.active is Active.SOME and ir.is_within_first
    block.facts_after = {
        location: fact
        for location, fact in ir.facts.items()
        if wanted >> location & 1 and (keeps_partial or not fact.is_partial)
    }
    for location, write in ir.vector_writes.items():
        if (number := location.constant) is None:
            vectors[location] = ir.merged(write)
            continue
        before = block.facts_after.pop(number, None)
        if not wanted >> number & 1:
            continue
        has_all_lanes = head.active is Active.ALL or write.active is write.inactive
        proved = _fact_about(ir, write.active) if VGPRS >> number & 1 and not is_timid else None
        if proved and (has_all_lanes or keeps_partial):
            fact, origin, conditions = proved
            if is_likely(number, fact := fact._replace(is_partial=not has_all_lanes)):
                ir.guard(conditions)
                block.facts_after[number], scalars[location] = fact, origin
                if has_all_lanes:
                    continue
        if ir.is_within_first and not live.inactive >> number & 1:
            vectors[location] = write.active
            continue
        vectors[location] = ir.merged(write)
        if head.active is Active.SOME and before and not before.is_partial:
            block.stored_first.append(number)
    return block
