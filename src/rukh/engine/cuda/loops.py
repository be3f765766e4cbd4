"""Finds a kernel's loops, in which waves must look now and then at whether they are to stop."""

from typing import NamedTuple

from rukh.engine.cuda.graph import Graph
from rukh.engine.cuda.hints import registers_under, trace_of
from rukh.engine.listing import Key, Step
from rukh.isa.execute import traced
from rukh.isa.ir import Node, Op, Type
from rukh.isa.simplify import build, low, signed
from rukh.isa.trace import Branch, Trace

_LONGEST_COUNTED = 100  # instructions; in a longer loop the looking costs little


def back_edges(graph: Graph, blocks: dict[Key, list[Step]]) -> set[tuple[Key, Key]]:
    """From a block's last instruction to a block. Every cycle has one."""

    def visit(leader: Key) -> tuple[Key, list[Key]]:
        seen.add(leader)
        on_path.add(leader)
        return leader, graph.successors(blocks[leader][-1]) if blocks[leader] else []

    found, seen, on_path = set(), set[Key](), set[Key]()
    path = [visit(graph.first)]
    while path:
        leader, successors = path[-1]
        if not successors:
            on_path.remove(path.pop()[0])
        elif (successor := successors.pop()) in on_path:
            found.add((blocks[leader][-1].key, successor))
        elif successor not in seen:
            path.append(visit(successor))
    return found


class Counter(NamedTuple):
    """Of a loop that ends when a scalar reaches a limit."""

    trace: Trace
    distance: Node  # between the two, before a round
    step: int


def counter_of(steps: list[Step]) -> Counter | None:
    """If the block is a short loop that has one."""
    if not 0 < len(steps) <= _LONGEST_COUNTED or steps[-1].target != steps[0].key:
        return None
    if not all((trace := trace_of(step)) and not trace.usage.indexed for step in steps):
        return None
    trace = traced([step.bound for step in steps if step.bound])
    assert isinstance(trace.exit, Branch)
    test = trace.exit.condition
    test = test.args[0] if test.op is Op.XOR else test
    if test.op not in (Op.EQ, Op.ULT, Op.SLT):
        return None
    sides = [low(side) if side.type is Type.I64 else side for side in test.args]
    for moving, limit in sides, sides[::-1]:
        register = moving.args[0] if moving.op is Op.ADD else moving
        after = trace.scalar_writes.get(register.args[0]) if register.op is Op.SCALAR else None
        if after is None or after.op is not Op.ADD or after.args[0] is not register:
            continue
        step, others = after.args[1].constant, registers_under([limit, moving])
        if step and others >= 0 and others & trace.usage.writes == registers_under([register]):
            step = signed(step, Type.I32)
            ends = (limit, moving) if step > 0 else (moving, limit)
            return Counter(trace, build(Op.SUB, Type.I32, *ends), abs(step))
    return None
