"""Lowers a short kernel for a fused workgroup, which runs as one wave of all its work-items.

This suits code that has no loop, and that cannot tell one wave from another. Where a branch only
skips what no lane is active for, the lanes are masked instead. That other branches are not taken is
checked before the first effect, with the bounds. Barriers cost nothing, since lanes are in step.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rukh.analysis.affine import Strides
from rukh.analysis.stages import Stages
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower import functions
from rukh.engine.cpu.lower.access import Lowering
from rukh.engine.cpu.lower.body import Body
from rukh.engine.cpu.lower.code import FUEL, RECORD, Code
from rukh.engine.cpu.lower.dense import DenseBody
from rukh.engine.cpu.lower.guards import HoistedGuards
from rukh.engine.cpu.lower.predicated import BARRIERS, Predicated, Skip, Unsuited
from rukh.ir.block import Access, Branch, Event
from rukh.ir.locations import FIRST_VECTOR
from rukh.ir.ops import IN_LANE, TRUE, Node, Op, Type, const
from rukh.ir.simplify import build, invert
from rukh.ir.values import U32, U64
from rukh.isa.execute import execute
from rukh.isa.form import Bound
from rukh.llvm.emitter import ALWAYS, Value

_HARMLESS = (None, Event.END, *BARRIERS)
_BLIND_TO_WAVES = IN_LANE | {Op.CONST, Op.SCALAR, Op.VECTOR, Op.RESULT, Op.PC}


class FusedGroup(NamedTuple):
    """A kernel's instructions, and how its workgroups start."""

    instructions: tuple[Bound, ...]
    targets: tuple[int | None, ...]  # the numbers of those that they branch to, if among them
    items: int
    ids: tuple[Strides, ...]  # of the first vector registers
    own_scalars: tuple[int, ...]  # that start with another value in each wave


def _translated(fused: FusedGroup) -> tuple[Predicated, list[Node]]:
    """The kernel as one IR block, and what must hold in every lane for that to be right."""
    ir, assumed = Predicated(fused.instructions[0].form.wave_size), []
    skips = defaultdict[int, list[Skip]](list)  # by where they lead
    for index, (bound, target) in enumerate(zip(fused.instructions, fused.targets, strict=True)):
        if bound.doubt:  # which is said only if a wave reaches it
            raise Unsuited
        for skip in reversed(skips[index]):
            ir.end(skip)
        execute(ir, bound.form, map(U32, bound.parameters))
        ir.follow()
        if not isinstance(ir.exit, Branch):
            if ir.exit not in _HARMLESS:
                raise Unsuited
        elif not ir.is_test_of_exec(ir.exit.condition):
            assumed.append(invert(ir.exit.condition))
        elif target is None:
            assumed.append(ir.assume_all_active())
        else:
            skips[target].append(ir.begin())
        ir.exit = None
    ir.assume_all_active()  # nothing is left to do
    ir.wave_size = fused.items
    return ir, assumed


class _Guards(HoistedGuards):
    """The work-items' ids are known, so their strides need no guard."""

    def _first_lane(self, register: int) -> Node:
        return const(Type.I32, 0)

    def _can_mask(self, mask: Node) -> bool:
        return True

    def _has_strides(self, body: Body, location: Node) -> Value:
        return ALWAYS


class _Lowering(Lowering):
    def _for_wave(self) -> list[Value]:
        """A miss deoptimises. The waves then go one by one, and refill the TLB entry or fault."""
        address = self.body.value(self.access.place.base, self.stage)
        inside, pointer = self._region().find(self.code, address, self.size)
        self.body.deoptimise_unless(inside)
        return self.transfer.load_scalars(pointer)


class _Body(DenseBody):
    """A fused body. Its ballots have a bit for each wave, set if any of the wave's lanes is."""

    lowering = _Lowering
    lanes_in_wave: int

    def _in_ballot(self, code: Code, bits: Value, lane: Value) -> Value:
        wave = code.lshr(lane, self.lanes_in_wave.bit_length() - 1)
        return code.shl(code.zext(code.is_nonzero(bits), "i64"), wave)

    def _deoptimise(self, code: Code) -> None:
        code.do(f"ret i32 {lib.RUKH_GUARD_FAILED}")


def _can_have(node: Node, fused: FusedGroup) -> bool:
    if node.op is Op.SCALAR:
        return node.args[0].constant not in fused.own_scalars
    if node.op is Op.VECTOR:
        rows = (node.args[0].constant or 0) - FIRST_VECTOR + 1
        return bool(rows * fused.items <= lib.RUKH_VECTOR_WORDS)
    return node.op in _BLIND_TO_WAVES


def _guards_for(fused: FusedGroup, ir: Predicated, assumed: Sequence[Node]) -> HoistedGuards:
    stages = Stages(ir, [*assumed, *ir.counts])
    if ir.usage.indexed or not all(_can_have(node, fused) for node in stages.ready):
        raise Unsuited
    guards = _Guards(ir, dict(enumerate(fused.ids, FIRST_VECTOR)), assumed)
    for effect, stage in stages.of_effect.items():
        if not isinstance(effect, Access) or effect.place.length:
            raise Unsuited
        # The only others that it can have are scalar loads, before anything has been done.
        is_early_load = not stage and effect.is_load and not effect.coherent
        if effect not in guards.layouts and not is_early_load:
            raise Unsuited
    if not guards.can_hold:
        raise Unsuited
    return guards


def _instructions(ir: Predicated, waves: int) -> Node:
    """How many instructions the waves would have run, had they gone one by one."""
    total = U64(0)
    for lanes, count in ir.counts.items():
        running = U64(build(Op.CTPOP, Type.I64, build(Op.BALLOT, Type.I64, lanes)))
        total += U64(waves * count) if lanes is TRUE else running * count
    return total.node


def suits(fused: FusedGroup) -> bool:
    try:
        _guards_for(fused, *_translated(fused))
    except Unsuited:
        return False
    return True


def text(fused: FusedGroup) -> str:
    """A module whose `SYMBOL` takes a record that leads to the kernel's first. It gives
    RUKH_AFTER_END or RUKH_GUARD_FAILED."""
    numbers, (ir, assumed) = itertools.count(), _translated(fused)
    entry, guards = Code(numbers), _guards_for(fused, ir, assumed)
    wave_size = fused.instructions[0].form.wave_size
    outputs = [_instructions(ir, fused.items // wave_size)]
    body = _Body(ir, set(), outputs, None, guards, entry, numbers)
    body.lanes_in_wave = wave_size
    (stages, (spent,)), last = body.lower(), body.codes[-1]
    last.leave(lib.RUKH_AFTER_END, RECORD, last.sub(FUEL, spent))
    leading = Value("ptr", "%leading")
    entry.assign(RECORD, f"load ptr, {entry.field('record', 'target', leading)}")
    entry.jump(body.codes[0].entry)
    return functions.module(entry.lines + stages + last.lines, leading)
