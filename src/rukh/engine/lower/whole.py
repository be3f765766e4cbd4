"""Lowers a short kernel for a whole workgroup, as if that were one wide wave.

This suits code that has no loop, and that cannot tell one wave from another. Where a branch only
skips what no lane is active for, the lanes are masked instead. That other branches are not taken is
checked before the first effect, with the bounds. Barriers cost nothing, since lanes are in step.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rukh.engine._native import lib
from rukh.engine.lower import functions
from rukh.engine.lower.access import Lowering
from rukh.engine.lower.ahead import Ahead
from rukh.engine.lower.arithmetic import OPERATIONS
from rukh.engine.lower.body import Body
from rukh.engine.lower.code import Code
from rukh.engine.lower.dense import DenseBody
from rukh.engine.lower.predicated import BARRIERS, Predicated, Skip, Unsuited
from rukh.engine.lower.spreads import Strides
from rukh.engine.lower.stages import Stages
from rukh.isa.execute import execute
from rukh.isa.form import Bound
from rukh.isa.ir import TRUE, Node, Op, Type, const
from rukh.isa.simplify import build, invert
from rukh.isa.trace import FIRST_VECTOR, Access, Action, Branch, Event
from rukh.isa.values import U32, U64

_HARMLESS = (None, Event.END, *BARRIERS)
_BLIND_TO_WAVES = OPERATIONS | {Op.CONST, Op.SCALAR, Op.VECTOR, Op.RESULT, Op.PC}


class Whole(NamedTuple):
    """A kernel's instructions, and how its workgroups start."""

    instructions: tuple[Bound, ...]
    targets: tuple[int | None, ...]  # the numbers of those that they branch to, if among them
    items: int
    ids: tuple[Strides, ...]  # of the first vector registers
    own_scalars: tuple[int, ...]  # that start with another value in each wave


def _traced(whole: Whole) -> tuple[Predicated, list[Node]]:
    """With the conditions, for every lane, under which that is what the waves do."""
    trace, assumed = Predicated(whole.instructions[0].form.wave_size), []
    skips = defaultdict[int, list[Skip]](list)  # by where they lead
    for index, (bound, target) in enumerate(zip(whole.instructions, whole.targets, strict=True)):
        if bound.doubt:  # which is said only if a wave reaches it
            raise Unsuited
        for skip in reversed(skips[index]):
            trace.end(skip)
        execute(trace, bound.form, map(U32, bound.parameters))
        trace.follow()
        if not isinstance(trace.exit, Branch):
            if trace.exit not in _HARMLESS:
                raise Unsuited
        elif not trace.is_test_of_exec(trace.exit.condition):
            assumed.append(invert(trace.exit.condition))
        elif target is None:
            assumed.append(trace.assume_all_active())
        else:
            skips[target].append(trace.begin())
        trace.exit = None
    trace.assume_all_active()  # nothing is left to do
    trace.wave_size = whole.items
    return trace, assumed


class _Ahead(Ahead):
    """The work-items' ids are no guess."""

    def _first_lane(self, register: int) -> Node:
        return const(Type.I32, 0)

    def _can_mask(self, mask: Node) -> bool:
        return True

    def _has_strides(self, body: Body, location: Node) -> str:
        return "true"


class _Lowering(Lowering):
    def _for_wave(self) -> list[str]:
        """After a miss the waves go one by one, and that moves the window or finds the fault."""
        address = self.body.value(self.access.place.base, self.stage)
        inside, pointer = self._region().find(self.code, address, self.access.size)
        self.body.give_up_unless(inside)
        return self.transfer.load_scalars(pointer)


class _Body(DenseBody):
    """A ballot here has a bit for each wave, which says whether any of its lanes has one."""

    lowering = _Lowering
    lanes_in_wave: int

    def _in_ballot(self, code: Code, bits: str, lane: str) -> str:
        is_any = code.op(f"zext i1 {code.op(f'icmp ne i64 {bits}, 0')} to i64")
        wave = code.op(f"lshr i64 {lane}, {self.lanes_in_wave.bit_length() - 1}")
        return super()._in_ballot(code, is_any, wave)

    def _give_up(self, code: Code) -> None:
        code.do(f"ret i32 {lib.RUKH_GAVE_UP}")


def _can_have(node: Node, whole: Whole) -> bool:
    if node.op is Op.SCALAR:
        return node.args[0].constant not in whole.own_scalars
    if node.op is Op.VECTOR:
        rows = (node.args[0].constant or 0) - FIRST_VECTOR + 1
        return bool(rows * whole.items <= lib.RUKH_VECTOR_WORDS)
    return node.op in _BLIND_TO_WAVES


def _checked_ahead(whole: Whole, trace: Predicated, assumed: Sequence[Node]) -> Ahead:
    stages = Stages(trace, [*assumed, *trace.counts])
    if trace.usage.indexed or not all(_can_have(node, whole) for node in stages.ready):
        raise Unsuited
    ahead = _Ahead(trace, dict(enumerate(whole.ids, FIRST_VECTOR)), assumed)
    for effect, stage in stages.of_effect.items():
        if not isinstance(effect, Access) or effect.place.length:
            raise Unsuited
        # The only others that it can have are scalar loads, before anything has been done.
        is_early_load = not stage and effect.action is Action.LOAD and not effect.coherent
        if effect not in ahead.layouts and not is_early_load:
            raise Unsuited
    if not ahead.can_hold:
        raise Unsuited
    return ahead


def _instructions(trace: Predicated, waves: int) -> Node:
    """How many the waves would have run, had they gone one by one."""
    total = U64(0)
    for lanes, count in trace.counts.items():
        running = U64(build(Op.CTPOP, Type.I64, build(Op.BALLOT, Type.I64, lanes)))
        total += U64(waves * count) if lanes is TRUE else running * count
    return total.node


def suits(whole: Whole) -> bool:
    try:
        _checked_ahead(whole, *_traced(whole))
    except Unsuited:
        return False
    return True


def text(whole: Whole) -> str:
    """A module whose `SYMBOL` takes a record that leads to the kernel's first. It gives
    RUKH_AFTER_END or RUKH_GAVE_UP."""
    numbers, (trace, assumed) = itertools.count(), _traced(whole)
    entry, ahead = Code(numbers), _checked_ahead(whole, trace, assumed)
    wave_size = whole.instructions[0].form.wave_size
    outputs = [_instructions(trace, whole.items // wave_size)]
    body = _Body(trace, set(), outputs, None, ahead, entry, numbers)
    body.lanes_in_wave = wave_size
    (stages, (spent,)), last = body.lower(), body.codes[-1]
    last.leave(lib.RUKH_AFTER_END, "%record", last.op(f"sub i64 %fuel, {spent}"))
    entry.do(f"%record = load ptr, ptr {entry.field('record', 'target', '%leading')}")
    entry.jump(body.codes[0].entry)
    return functions.module(entry.lines + stages + last.lines, record="%leading")
