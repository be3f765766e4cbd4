"""Lowers a short kernel for a whole workgroup, as if that were one wide wave.

This suits code that goes straight from its entry to its end with all lanes active, and that cannot
tell one wave from another. Everything is checked before the first effect: that the bounds hold,
that no branch is taken, and that no lane drops out. Barriers cost nothing, since lanes are in step.
"""

import itertools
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
from rukh.engine.lower.spreads import Strides
from rukh.engine.lower.stages import Stages
from rukh.isa.execute import execute
from rukh.isa.form import Bound
from rukh.isa.instruction import EXEC
from rukh.isa.ir import TRUE, Node, Op, Type, const
from rukh.isa.simplify import invert
from rukh.isa.trace import FIRST_VECTOR, Access, Active, Branch, Event, Known, Trace
from rukh.isa.values import U32

_HARMLESS = (None, Event.BARRIER, Event.SIGNAL, Event.WAIT, Event.END)
_BLIND_TO_WAVES = OPERATIONS | {Op.CONST, Op.SCALAR, Op.VECTOR, Op.RESULT, Op.PC}


class Whole(NamedTuple):
    """A kernel's instructions, and how its workgroups start."""

    instructions: tuple[Bound, ...]
    items: int
    ids: tuple[Strides, ...]  # of the first vector registers
    own_scalars: tuple[int, ...]  # that start with another value in each wave


class _Unsuited(Exception):
    pass


def _traced(whole: Whole) -> tuple[Trace, list[Node]]:
    """With the conditions, for every lane, under which that is what the waves do."""
    trace, assumed = Trace(whole.instructions[0].form.wave_size, Known(Active.ALL)), []
    for bound in whole.instructions:
        execute(trace, bound.form, map(U32, bound.parameters))
        if isinstance(trace.exit, Branch):
            assumed.append(invert(trace.exit.condition))
        elif trace.exit not in _HARMLESS:
            raise _Unsuited
        assumed.append(trace.lanes_of(trace.read_bits(U32(EXEC))).node)
        trace.write_bits(U32(EXEC), trace.first_exec)
        trace.exit = None
    trace.wave_size = whole.items
    return trace, [each for each in dict.fromkeys(assumed) if each is not TRUE]


class _Ahead(Ahead):
    """The work-items' ids are no guess."""

    def _first_lane(self, register: int) -> Node:
        return const(Type.I32, 0)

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
    lowering = _Lowering

    def _give_up(self, code: Code) -> None:
        code.do(f"ret i32 {lib.RUKH_AT_UNCOMPILED}")


def _can_have(node: Node, whole: Whole) -> bool:
    if node.op is Op.SCALAR:
        return node.args[0].constant not in whole.own_scalars
    if node.op is Op.VECTOR:
        rows = (node.args[0].constant or 0) - FIRST_VECTOR + 1
        return bool(rows * whole.items <= lib.RUKH_VECTOR_WORDS)
    return node.op in _BLIND_TO_WAVES


def _checked_ahead(whole: Whole, trace: Trace, assumed: Sequence[Node]) -> Ahead:
    stages = Stages(trace, [*assumed])
    if trace.usage.indexed or not all(_can_have(node, whole) for node in stages.ready):
        raise _Unsuited
    ahead = _Ahead(trace, dict(enumerate(whole.ids, FIRST_VECTOR)), assumed)
    for effect, stage in stages.of_effect.items():
        if not isinstance(effect, Access) or effect.place.length or effect.place.mask is not TRUE:
            raise _Unsuited
        if effect not in ahead.layouts and (stage or effect.coherent):
            raise _Unsuited
    if not ahead.can_hold:
        raise _Unsuited
    return ahead


def suits(whole: Whole) -> bool:
    try:
        _checked_ahead(whole, *_traced(whole))
    except _Unsuited:
        return False
    return True


def text(whole: Whole) -> str:
    """A module whose `SYMBOL` takes a record that leads to the kernel's first. It gives
    RUKH_AFTER_END, unless it has done nothing."""
    numbers, (trace, assumed) = itertools.count(), _traced(whole)
    entry, ahead = Code(numbers), _checked_ahead(whole, trace, assumed)
    body = _Body(trace, set(), [], None, ahead, entry, numbers)
    stages, _ = body.lower()
    last, waves = body.codes[-1], whole.items // whole.instructions[0].form.wave_size
    fuel = last.op(f"sub i64 %fuel, {waves * trace.instructions}")
    last.leave(lib.RUKH_AFTER_END, "%record", fuel)
    entry.do(f"%record = load ptr, ptr {entry.field('record', 'target', '%leading')}")
    entry.jump(body.codes[0].entry)
    return functions.module(entry.lines + stages + last.lines, record="%leading")
