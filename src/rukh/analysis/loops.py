"""Finds a kernel's loops, in which waves must now and then poll for a request to stop."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.analysis.graph import Graph
from rukh.analysis.hints import ir_of, registers_under
from rukh.ir.block import Access, Branch, IrBlock, Space
from rukh.ir.locations import EXEC_SLOTS
from rukh.ir.ops import TRUE, Node, Op, Type, const
from rukh.ir.simplify import build, high, low, plus, signed
from rukh.isa.execute import translate

_LONGEST_COUNTED = 100  # instructions; in a longer loop the polling costs little
_LONGEST_MULTIPLYING = 300  # which gains more from having its addresses settled
_LONGEST_STRIDE = {Type.I32: 1 << 14, Type.I64: 1 << 31}  # so that no address wraps around


def _back_edges(
    graph: Graph, blocks: dict[CodeAddress, list[DecodedInstruction]]
) -> set[tuple[CodeAddress, CodeAddress]]:
    """Edges, from a block's last instruction to a leader, of which every cycle has one."""

    def visit(leader: CodeAddress) -> tuple[CodeAddress, list[CodeAddress]]:
        seen.add(leader)
        on_path.add(leader)
        return leader, graph.successors(blocks[leader][-1]) if blocks[leader] else []

    found, seen, on_path = set(), set[CodeAddress](), set[CodeAddress]()
    path = [visit(graph.first)]
    while path:
        leader, successors = path[-1]
        if not successors:
            on_path.remove(path.pop()[0])
        elif (successor := successors.pop()) in on_path:
            found.add((blocks[leader][-1].address, successor))
        elif successor not in seen:
            path.append(visit(successor))
    return found


class Structure:
    """A graph's blocks and loops."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.blocks = {leader: graph.block(leader) for leader in sorted(graph.leaders)}
        self.back_edges = _back_edges(graph, self.blocks)
        self.predecessors = defaultdict[CodeAddress, list[CodeAddress]](list)  # by leaders
        for leader, insts in self.blocks.items():
            for successor in graph.successors(insts[-1]) if insts else ():
                self.predecessors[successor].append(leader)
        self.depths = Counter[CodeAddress]()  # how many loops each block is in
        for header in {header for _, header in self.back_edges}:
            self.depths.update(self._body(header))

    def _body(self, header: CodeAddress) -> set[CodeAddress]:
        """The blocks from which a wave can take a back edge to the header, with no visit there."""
        before, body = self.predecessors[header], {header}
        pending = [it for it in before if (self.blocks[it][-1].address, header) in self.back_edges]
        while pending:
            if (leader := pending.pop()) not in body:
                body.add(leader)
                pending += self.predecessors[leader]
        return body

    @cached_property
    def read_later(self) -> dict[CodeAddress, int]:
        """For each block, the locations that may be read after it. A write under any exec counts as
        the end of the old value, so this is only a hint."""
        after, pending = dict.fromkeys(self.blocks, 0), dict.fromkeys(self.blocks)
        while pending:
            leader, _ = pending.popitem()
            live = after[leader]
            for ir in filter(None, map(ir_of, reversed(self.blocks[leader]))):
                live = live & ~ir.usage.writes | ir.usage.reads | ir.usage.reads_inactive
            for earlier in self.predecessors[leader]:
                if live & ~after[earlier]:
                    after[earlier] |= live
                    pending[earlier] = None
        return after

    def instructions_in_loops(self) -> Iterator[DecodedInstruction]:
        return (inst for leader in self.depths for inst in self.blocks[leader])


def _increment(ir: IrBlock, node: Node) -> tuple[Node, Node] | None:
    """If it is a register before or after the round's addition to it: both those values."""
    register = node.args[0] if node.op is Op.ADD and node.args[1].op is Op.CONST else node
    after = _after(ir, register)
    is_increment = after.op is Op.ADD and after.args[0] is register and after.args[1].constant
    return (register, after) if is_increment else None


def _after(ir: IrBlock, register: Node) -> Node:
    if register.op is Op.VECTOR and register.args[0] in ir.vector_writes:
        return ir.vector_writes[register.args[0]].active
    if register.op is Op.SCALAR:
        return ir.scalar_writes.get(register.args[0], register)
    return register


def _are_fixed(ir: IrBlock, nodes: list[Node]) -> bool:
    needs = registers_under(nodes)
    return needs >= 0 and not needs & ir.usage.writes


def _amount(after: Node) -> int:
    return signed(after.args[1].constant or 0, Type.I32)


class Loop(NamedTuple):
    """A short block that repeats until a scalar reaches a limit."""

    insts: list[DecodedInstruction]
    ir: IrBlock  # of one round
    distance: Node  # between the two, as the first round compares them
    step: int  # by which the distance shrinks in each round
    is_exact: bool  # whether it surely ends by the round in which they are equal
    is_known: bool  # and not before

    def strides(self, unknown: int) -> Iterator[tuple[Access, int]]:
        """The accesses that move by a constant in each round, and use no `unknown` register."""
        if self.ir.usage.writes & EXEC_SLOTS:
            return
        for access in self.ir.accesses:
            place = access.place
            fixed = list(filter(None, (place.mask, place.length)))
            moving = [place.base, place.offset]
            if registers_under(fixed + moving) & unknown or not _are_fixed(self.ir, fixed):
                continue
            base, offset = map(self._stride, moving)
            if base is None or offset is None:
                continue
            # A global offset of 32 bits may wrap within its base's mapping.
            cannot_wrap = place.offset.type is Type.I64 or not offset
            is_linear = cannot_wrap if place.space is Space.GLOBAL else place.space is Space.LDS
            if not (base or offset) or (is_linear and self.is_exact):
                yield access, base + offset

    def _stride(self, node: Node) -> int | None:
        if _are_fixed(self.ir, [node]):
            return 0
        found, constant = None, node.args[-1].constant if node.args else None
        if increment := _increment(self.ir, node):
            found = _amount(increment[1])
        elif node.op is Op.PACK:
            found = self._stride_of_pair(*node.args)
        elif node.op is Op.ADD:
            a, b = map(self._stride, node.args)
            found = None if a is None or b is None else a + b
        elif node.op is Op.AND and constant == node.type.ones - 3:
            found = self._stride(node.args[0])
            found = None if found is None or found % 4 else found
        return found if found is not None and abs(found) < _LONGEST_STRIDE[node.type] else None

    def _stride_of_pair(self, low: Node, high: Node) -> int | None:
        if not (increment := _increment(self.ir, low)):
            return None
        (before, after), amount = increment, _amount(increment[1])
        upper = high
        while upper.op is Op.ADD:
            upper = upper.args[0]
        extended = plus(upper, amount >> 31)
        carries = (build(Op.ULT, Type.BIT, after, addend) for addend in after.args)
        sums = [build(Op.ADD, Type.I32, extended, build(Op.ZEXT, Type.I32, x)) for x in carries]
        final = _after(self.ir, upper)
        is_pair = (low, high) in ((before, upper), (after, final))
        return amount if final in sums and is_pair else None


def counted_loop(insts: list[DecodedInstruction]) -> Loop | None:
    if not insts or insts[-1].target != insts[0].address:
        return None
    usages = [ir.usage for ir in map(ir_of, insts) if ir and not ir.usage.indexed]
    multiplies = any(usage.multiplies for usage in usages)
    longest = _LONGEST_MULTIPLYING if multiplies else _LONGEST_COUNTED
    if not len(usages) == len(insts) <= longest:
        return None
    ir = translate([inst.bound for inst in insts if inst.bound])
    assert isinstance(ir.exit, Branch)
    is_negated = ir.exit.condition.op is Op.XOR and ir.exit.condition.args[1] is TRUE
    test = ir.exit.condition.args[0] if is_negated else ir.exit.condition
    if test.op not in (Op.EQ, Op.ULT, Op.SLT) or registers_under([test]) < 0:
        return None
    sides = [low(side) if side.type is Type.I64 else side for side in test.args]
    for moving, limit in sides, sides[::-1]:
        if (increment := _increment(ir, moving)) and _are_fixed(ir, [limit]):
            step = _amount(increment[1])
            distance = build(Op.SUB, Type.I32, *((limit, moving) if step > 0 else (moving, limit)))
            if test.args[0].type is Type.I64:
                is_near = build(Op.EQ, Type.BIT, *map(high, test.args))
                distance = build(Op.SELECT, Type.I32, is_near, distance, const(Type.I32, -1))
            is_exact = test.args[0].type is Type.I32 and is_negated == (test.op is Op.EQ)
            return Loop(insts, ir, distance, abs(step), is_exact, is_exact and is_negated)
    return None
