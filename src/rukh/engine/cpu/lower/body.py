"""Lowers what an IR block computes and does, on demand from its outputs."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from rukh.analysis.nan_chains import chains_under
from rukh.analysis.nan_guard import NO_NAN_GUARD, NanGuard
from rukh.analysis.stages import Stages, effect_of, in_order, lane_stage
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower import matrix, tables
from rukh.engine.cpu.lower.access import Lowering, Profile
from rukh.engine.cpu.lower.chunks import ALL_LANES, CHUNKS
from rukh.engine.cpu.lower.code import RECORD, WAVE, Code, Function, offset_of
from rukh.engine.cpu.lower.copies import copied_runs
from rukh.engine.cpu.lower.guards import HoistedBounds
from rukh.engine.cpu.lower.layouts import Located
from rukh.engine.cpu.records import RECORD_BYTES
from rukh.ir.block import (
    Access,
    Alarm,
    BarrierState,
    Clock,
    Effect,
    Guard,
    IrBlock,
    Placement,
    Refusal,
    Space,
)
from rukh.ir.locations import FIRST_VECTOR
from rukh.ir.ops import IN_LANE, Node, Op, Type, has_shortcut, intern, register_at
from rukh.ir.simplify import build, plus
from rukh.ir.values import Mask, float_of
from rukh.llvm.emitter import ALWAYS, Junction, Operand, Value, constant, i32, vector
from rukh.llvm.operations import TYPES, literal

# Cheaper to make again in a later loop than to keep.
_REMADE = {Op.LANE_ID, Op.LANE_BIT, Op.SOURCE, Op.TABLE}
Need = tuple[Node, int]

_READERS = {Clock: "clock", Placement: "placement", BarrierState: "barrier_state"}  # in C
_WAVE_FIELDS = {
    Op.SCRATCH_BASE: "scratch_address",
    Op.LDS_BYTES: "lds_bytes",
    Op.GROUP_WAVES: "group_waves",
    Op.DOORBELL: "doorbell",
}


class Writes(NamedTuple):
    """The values to be stored in registers, by location."""

    scalars: dict[Node, Node]
    vectors: dict[Node, Node]

    @classmethod
    def of(cls, ir: IrBlock) -> "Writes":
        return cls(ir.scalar_writes, {at: ir.merged(each) for at, each in ir.vector_writes.items()})


@dataclass
class Loop:
    """The counter and the outputs of a loop over chunks."""

    lane: Value  # the first of the chunk, as an i64
    stores: list[tuple[Value, Value]] = field(default_factory=list)  # to registers, after all reads
    scatters: list[tuple[Value, Value]] = field(default_factory=list)  # the same: values, and slots
    ballots: list[tuple[Value, Value]] = field(default_factory=list)  # a name, and the chunk's bits
    fails: Value | None = None  # whether the chunk fails the guard against NaNs


class _Shortcut(NamedTuple):
    """The arguments of `usually`."""

    condition: Node
    usual: Node
    general: Node


class Body(ABC):
    """An IR block's code. It makes the `writes`, and computes the `outputs`."""

    lowering: type[Lowering]
    is_vectorised: bool  # if not, a chunk is one lane, and its values are scalars

    def __init__(
        self,
        function: Function,
        ir: IrBlock,
        writes: Writes,
        outputs: Sequence[Node],
        profile: Profile,
        located: Mapping[Access, Located],
        nan_guard: NanGuard = NO_NAN_GUARD,
    ) -> None:
        """`located` has the accesses whose lanes lie as is known."""
        self.function, self.ir, self.located = function, ir, located
        self.bounds = HoistedBounds(ir, located)
        self._outputs, self._nan_guard = outputs, nan_guard
        self._in_place = matrix.registers_updated_in_place(ir)
        self._vector_writes = {
            location: value
            for location, value in writes.vectors.items()
            if location not in self._in_place and value is not register_at(location)
        }
        computed = [*outputs, *writes.vectors.values()]
        self._copies, scalars = copied_runs(ir, writes.scalars, computed)
        self._scalar_writes = _paired(scalars)
        pairs = (*self._vector_writes.items(), *self._scalar_writes.items())
        roots = [*outputs, ir.first_exec.node, *(node for pair in pairs for node in pair)]
        origins = [each.origin for each in located.values()]
        roots += [*self.bounds.inputs, *origins, nan_guard.condition]
        self._stages = stages = Stages(ir, roots, dict.fromkeys(nan_guard.held, nan_guard.passed))
        self._chains = chains_under([*roots, *ir.inputs], exact=nan_guard.covered)
        self._untested = nan_guard.covered | self._chains.untested
        used = [*stages.ready.values(), *stages.of_effect.values(), nan_guard.passed]
        self.last = lane_stage(max(used)) + 1
        earliest = self.last - 1 if ir.usage.indexed else nan_guard.passed
        self._write_stages = {
            at: lane_stage(max(stages.ready[value], earliest))
            for at, value in self._vector_writes.items()
        }
        self._scattered = list(tables.stores_in(self._vector_writes, ir.lanes))
        for table in self._scattered:
            stage = max(self._write_stages[at] for at in table.locations)
            for at in table.locations:
                self._write_stages[at] = stage
                del self._vector_writes[at]
        self.skips_idle_chunks = (
            ir.first_exec.node.constant is None
            and not stages.needs_inactive_lanes
            and not ir.writes_inactive_lanes
        )
        self.codes = [function.new_code() for _ in range(self.last + 1)]
        self.loops = {n: Loop(function.entry.new_value("i64")) for n in range(1, self.last, 2)}
        self._unchecked = ALWAYS  # the guards since the last effect
        self._values: dict[Node, dict[int, Value]] = {}  # by the stage that has each
        self._bits: dict[Need, Value] = {}
        self._kept: dict[Need, Value] = {}
        self._results: dict[Effect, list[Value]] = {}
        self._profile = profile

    def lower(self) -> tuple[list[str], list[Value]]:
        """The text of every stage but the last, which is left open; and the outputs' values.
        That of a varying output is a pointer to its lanes."""
        for stage in range(self.last + 1):
            for effect, its_stage in self._stages.of_effect.items():
                if its_stage == stage and not _can_wait(effect):
                    self._perform(effect)
            if stage == 0:
                self._check_guards()
                self.bounds.check(self)
            if stage == self._nan_guard.passed - 1:
                self.loops[stage].fails = self._fails_in_any_lane(self._nan_guard.condition, stage)
            for at, value in self._vector_writes.items():
                if self._write_stages[at] == stage:
                    words, row = self.lanes(value, stage), self.register(at, stage)
                    chunk = self._chunk_of(row, stage)
                    if self._can_store_early(at, stage):
                        self.codes[stage].store_merged(words, chunk, self._align(64))
                    else:
                        self.loops[stage].stores.append((words, chunk))
            for table in self._scattered:
                if self._write_stages[table.locations[0]] == stage:
                    moved = self.lanes(table.value, stage), self.value(table.slots, stage)
                    self.loops[stage].scatters.append(moved)
        outputs = [
            self._keep(node, self._home(node)) if node.varying else self.value(node, self.last)
            for node in self._outputs
        ]
        stores = [
            (self.value(value, self.last), self._slot(at, self.last))
            for at, value in self._scalar_writes.items()
        ]
        for effect in self.ir.effects:  # a load that nothing uses can still fault
            self._perform(effect)
        skips = self.skips_idle_chunks and (self.ir.usage.uses_exec or not self.is_vectorised)
        exec_bits = self.value(self.ir.first_exec.node, 0) if skips else None
        for store in stores:
            self.codes[-1].store(*store, align=4)
        for run in self._copies:
            code, host = self.codes[-1], self.bounds.host(run.load, self.codes[-1])
            assert host
            words = code.load(vector(run.words, "i32"), code.at(host, 4 * run.first_word))
            code.store(words, code.at(WAVE, 4 * run.location), align=4)
        pairs = (self._scalars_and_loop(stage, exec_bits) for stage in range(0, self.last, 2))
        return [line for lines in pairs for line in lines], outputs

    def _can_store_early(self, location: Node, stage: int) -> bool:
        """Whether nothing can still read the register's old value from its row. Left to the end of
        the loop, many results would outnumber the host's registers."""
        old = register_at(location)
        is_read = old in self._stages.ready and stage not in self._values.get(old, ())
        return not (is_read or self._reads_rows)

    @cached_property
    def _reads_rows(self) -> bool:
        """Whether it reads registers that it cannot name."""
        nodes = self._stages.ready
        return self.ir.usage.indexed or any(tables.load_in(each, self.ir.lanes) for each in nodes)

    def _scalars_and_loop(self, stage: int, exec_bits: Value | None) -> list[str]:
        before, body, after = self.codes[stage : stage + 3]
        loop = self.loops[stage + 1]
        if len(body.lines) == 1:
            before.jump(after.entry)
            return before.lines
        if loop.fails:
            with body.leaving_if(loop.fails, likely=False):
                body.jump(self.function.failure())
        for value, pointer in loop.stores:
            body.store_merged(value, pointer, self._align(64))
        for words, slots in loop.scatters:
            self._scatter(body, words, slots)
        return self._close(loop, before, body, after, exec_bits)

    @abstractmethod
    def _close(
        self, loop: Loop, before: Code, body: Code, after: Code, exec_bits: Value | None
    ) -> list[str]:
        """The text of `before`, and of a loop around `body` that leads to `after`."""

    def deoptimise_unless(self, condition: Value) -> None:
        """Emits a guard, before the first loop."""
        code = self.codes[0]
        if condition != ALWAYS:
            holds = code.new_label()
            code.branch(condition, holds, self.function.failure(), likely=True)
            code.begin(holds)

    def _check_guards(self) -> None:
        self.deoptimise_unless(self._unchecked)
        self._unchecked = ALWAYS

    # Values.

    def _type(self, type: Type) -> str:
        return CHUNKS[type] if self.is_vectorised else TYPES[type]

    def _align(self, chunks: int) -> int:
        return chunks if self.is_vectorised else 1

    def value(self, node: Node, stage: int) -> Value:
        """The node as that stage has it, computing what it needs without recursion."""
        stack = [(node, stage)]
        while stack:
            wanted, at = stack[-1]
            if not wanted.varying:
                at &= ~1  # the scalar stage before a loop
            if self._lookup(wanted, at) is None:
                missing = [need for need in self._needs(wanted, at) if self._lookup(*need) is None]
                if missing:
                    stack.extend(reversed(missing))
                    continue
                self._values.setdefault(wanted, {})[at] = self._compute(wanted, at)
            stack.pop()
        name = self._lookup(node, stage)
        assert name is not None
        return name

    def lanes(self, node: Node, stage: int) -> Value:
        """The node as a chunk, even if it is uniform."""
        value = self.value(node, stage)
        return self.codes[stage].broadcast(value) if self.is_vectorised else value

    @abstractmethod
    def chunk_bits(self, mask: Node, stage: int) -> Value:
        """The current chunk's bits of a lane mask, as an i64."""

    def record(self, effect: Effect, code: Code) -> Value:
        return self.function.record(code, effect.instruction)

    def buffer(self, size: int) -> Value:
        return self.function.entry.fresh("ptr", f"alloca [{size} x i8], align 64")

    def _in_wave(self, code: Code, lane: Value) -> Value:
        """A lane's number within its own wave."""
        ir = self.ir
        return lane if ir.lanes == ir.wave_size else code.and_(lane, ir.wave_size - 1)

    def _own_bits(self, code: Code, bits: Value, lane: Value) -> Value:
        return code.and_(code.lshr(code.zext(bits, "i64"), self._in_wave(code, lane)), ALL_LANES)

    def _lookup(self, node: Node, stage: int) -> Value | None:
        if node.constant is not None:
            return literal(node.type, node.constant)
        versions = self._values.get(node, {})
        if node.varying:
            return versions.get(stage)
        return next((name for at, name in versions.items() if at <= stage), None)

    def _earlier_loop(self, node: Node, stage: int) -> int | None:
        """The loop from which a varying node must be, or had best be, carried to `stage`."""
        if node.op is Op.RESULT:
            home = self._stages.of_effect[effect_of(node)[0]]
        elif node.op is Op.VECTOR:
            home = self._write_stages.get(node.args[0], stage)
        elif node.op in _REMADE:
            home = stage
        else:
            home = min(self._values.get(node, ()), default=stage)
        return home if home < stage else None

    def _home(self, node: Node) -> int:
        return lane_stage(self._stages.ready[node])

    def _needs(self, node: Node, stage: int) -> list[Need]:
        if node.varying and (earlier := self._earlier_loop(node, stage)) is not None:
            return [(node, earlier)]
        return self._parts(node, stage)

    def _parts(self, node: Node, stage: int) -> list[Need]:
        """The nodes that `_make` needs, each with its stage."""
        if node.op is Op.RESULT:
            effect = effect_of(node)[0]
            inputs = () if effect in self._results else self._inputs(effect)
            return [(each, self._stages.of_effect[effect]) for each in inputs]
        if table := self._table_in(node, stage):
            return [(part, stage) for part in (table.chosen, table.slots, table.value)]
        if _scalar_pair(node):
            return [(node.args[0].args[0], stage)]
        if stage and self._stages.reads_register_at_once(node):
            return [(node, 0)]
        if node.op in (Op.READ_LANE, Op.PULL):
            source, lane = node.args
            lanes = [] if lane.op is Op.TABLE else [(lane, stage)]
            if self._stages.reads_register_in_place(node):
                return [(source.args[0], stage), *lanes]
            return [(source, self._home(source)), *lanes]
        if node.op in (Op.BALLOT, Op.PUSH):
            return [(arg, self._home(arg)) for arg in node.args]
        if node in self._untested:
            return [(node.args[0], stage)]
        if shortcut := self._shortcut_of(node, stage):
            return [(shortcut.condition, stage), (shortcut.usual, stage)]
        return [(arg, stage) for arg in node.args]

    def _inputs(self, effect: Effect) -> Sequence[Node]:
        if not isinstance(effect, Access) or effect not in self.located:
            return effect.inputs
        return [effect.place.mask, *filter(None, [effect.place.length]), *effect.data]

    def _compute(self, node: Node, stage: int) -> Value:
        if node.varying and (earlier := self._earlier_loop(node, stage)) is not None:
            kept = self._chunk_of(self._keep(node, earlier), stage, node.type)
            return self.codes[stage].load(self._type(node.type), kept, self._align(32))
        return self._make(node, stage)

    def _make(self, node: Node, stage: int) -> Value:
        code, op = self.codes[stage], node.op
        if op is Op.RESULT:
            effect, word = effect_of(node)
            return self._perform(effect)[word]
        if _scalar_pair(node):
            return code.load("i64", self._slot(node.args[0].args[0], stage), align=4)
        if op is Op.SCALAR:
            return code.load("i32", self._slot(node.args[0], stage), align=4)
        if op is Op.VECTOR:
            own = self._chunk_of(self.register(node.args[0], stage), stage)
            return code.load(self._type(Type.I32), own, self._align(64))
        if op is Op.TABLE:
            own = self._chunk_of(self.function.table(node.words), stage)
            return code.load(self._type(Type.I32), own, self._align(64))
        if op in (Op.PARAMETER, Op.PC) or op in _WAVE_FIELDS:
            return code.load(TYPES[node.type], self._fact(node, code), align=4)
        if op in (Op.LANE_ID, Op.LANE_BIT):
            return self._by_lane(node, stage)
        if op is Op.BALLOT:
            return self._ballot(node, stage)
        if op is Op.READ_LANE:
            row, lane = self._row_read_by(node, stage), self._index(node.args[1], stage)
            return code.load("i32", code.at(row, lane, "i32"), align=4)
        if table := self._table_in(node, stage):
            found = self._gather(code, self.value(table.slots, stage))
            choice = intern(Op.SELECT, Type.I32, (table.chosen, table.slots, table.value))
            chosen, otherwise = (self.value(each, stage) for each in (table.chosen, table.value))
            return code.operation(choice, [chosen, found, otherwise])
        if node in self._untested:
            return self.value(node.args[0], stage)
        if shortcut := self._shortcut_of(node, stage):
            return self._by_shortcut(shortcut, stage)
        return code.operation(node, [self.value(arg, stage) for arg in node.args])

    def _table_in(self, node: Node, stage: int) -> tables.Table | None:
        """The table that the node loads from, unless an earlier loop has written it."""
        table = tables.load_in(node, self.ir.lanes)
        if table and all(self._write_stages.get(at, stage) >= stage for at in table.locations):
            return table
        return None

    @abstractmethod
    def _gather(self, code: Code, slots: Value) -> Value: ...

    @abstractmethod
    def _scatter(self, code: Code, words: Value, slots: Value) -> None: ...

    @abstractmethod
    def _by_lane(self, node: Node, stage: int) -> Value:
        """The value of a LANE_ID or a LANE_BIT."""

    def _fails_in_any_lane(self, condition: Node, stage: int) -> Value:
        """Whether the condition is false in some lane of the chunk, active or not."""
        if self.is_vectorised and stage in self.loops:
            return self.codes[stage].any_clear(self.lanes(condition, stage))
        return self.codes[stage].negate(self.value(condition, stage))

    def _shortcut_of(self, node: Node, stage: int) -> _Shortcut | None:
        if node.op is not Op.PICK_NAN:
            return _Shortcut(*node.args) if has_shortcut(node) else None
        result, lanes = node.args[0], node.nan_rule.lanes
        is_right = ~float_of(result).is_nan()
        if node.varying and self._stages.ready.get(lanes, self.last) <= stage:
            is_right |= ~Mask(lanes)  # idle lanes often have NaNs, as from a negative number's root
        return _Shortcut(is_right.node, result, node)

    def _by_shortcut(self, shortcut: _Shortcut, stage: int) -> Value:
        """Lowers `usually`: the general case runs only if an active lane of the chunk needs it."""
        code, (condition, usual, general) = self.codes[stage], shortcut
        values: dict[Node, Value] = {}

        def is_at_hand(part: Node) -> bool:
            if part.varying and part.op in IN_LANE and part not in self._values:
                return False
            if part in self._chains.inexact or (part is general and part.op is Op.PICK_NAN):
                return False
            values[part] = self.value(part, stage)
            return True

        parts = list(in_order([general], set(), is_at_hand))
        if general.varying and self.skips_idle_chunks:
            lanes = self.chunk_bits(self.ir.first_lanes, stage)
            served = code.and_(self.chunk_bits(condition, stage), lanes)
            is_needed = code.compare("ne", served, lanes)
        else:
            is_needed = self._fails_in_any_lane(condition, stage)
        quick = self.lanes(usual, stage) if general.varying else self.value(usual, stage)
        done = Junction(code)
        with code.leaving_if(is_needed, likely=False):
            if self._profile is None and _is_test_for_nan(condition):
                code.set_bits("patterns", RECORD, constant("i16", lib.RUKH_MADE_NAN))
            done.arrive(code.evaluate(parts, values)[general])
        done.arrive(quick)
        return done.meet()[0]

    def _fact(self, node: Node, code: Code) -> Value:
        if node.op in _WAVE_FIELDS:
            return code.field("wave", _WAVE_FIELDS[node.op])
        if node.op is Op.PC:
            earlier = max(node.number - 1, 0)  # the record after it in memory is the next in line
            distance = (node.number - earlier) * RECORD_BYTES + offset_of("record", "pc")
            return code.at(self.function.record(code, earlier), distance)
        return code.at(RECORD, offset_of("record", "parameters") + 4 * node.number)

    def _index(self, number: Node, stage: int) -> Operand:
        if number.constant is not None:
            return number.constant
        return self.codes[stage & ~1].zext(self.value(number, stage), "i64")

    def _slot(self, location: Node, stage: int) -> Value:
        return self.codes[stage & ~1].at(WAVE, self._index(location, stage), "i32")

    def register(self, location: Node, stage: int) -> Value:
        row = 4 * self.ir.lanes
        origin = offset_of("wave", "vectors") - FIRST_VECTOR * row
        code = self.codes[stage if location.constant is not None else stage & ~1]
        return code.at(code.at(WAVE, origin), self._index(location, stage), f"[{row} x i8]")

    def _chunk_of(self, row: Value, stage: int, type: Type = Type.I32) -> Value:
        element = "i32" if type is Type.BIT else TYPES[type]
        return self.codes[stage].at(row, self.loops[stage].lane, element)

    def _keep(self, node: Node, stage: int) -> Value:
        """Memory in which the loop of `stage` leaves the node's value for every lane."""
        if (node, stage) not in self._kept:  # a later loop may have been lowered first
            row = self.buffer(self.ir.lanes * max(4, node.type.bits // 8))
            self._kept[node, stage] = row
            pointer = self._chunk_of(row, stage, node.type)
            value = self.lanes(node, stage)
            self.codes[stage].store(value, pointer, self._align(32))
        return self._kept[node, stage]

    def _ballot(self, node: Node, stage: int) -> Value:
        code, source = self.codes[stage], node.args[0]
        home, bits = self._home(source), code.new_value("i64")
        self.loops[home].ballots.append((bits, self.chunk_bits(source, home)))
        return code.trunc(bits, TYPES[node.type])

    def _row_read_by(self, node: Node, stage: int) -> Value:
        source = node.args[0]
        if self._stages.reads_register_in_place(node):
            return self.register(source.args[0], stage)
        return self._keep(source, self._home(source))

    # Effects.

    def _perform(self, effect: Effect) -> list[Value]:
        if effect in self._results:
            return self._results[effect]
        stage = self._stages.of_effect[effect]
        code, results = self.codes[stage], []
        if not stage and not isinstance(effect, Guard):
            self._check_guards()
        if isinstance(effect, Guard):
            condition = self.value(effect.condition, 0)
            self._unchecked = code.both(self._unchecked, condition)
        elif isinstance(effect, Access) and effect.place.mask.constant == 0:
            kind = self._type(Type.I32) if effect.place.per_lane else "i32"
            results = [constant(kind, 0)] * effect.words
        elif isinstance(effect, Access):
            results = self.lowering(self, effect, stage, self._profile).lower()
        elif isinstance(effect, Refusal):
            with code.rarely(self.value(effect.condition, stage)):
                code.call_helper("refuse", self.record(effect, code))
        elif isinstance(effect, Alarm):
            lanes = self.value(effect.lanes, stage)
            with code.rarely(code.is_nonzero(lanes)):
                record = self.record(effect, code)
                code.call_helper("alarm", record, base=lanes, kind=i32(effect.kind))
        else:
            given = {"kind": self.value(effect.inputs[0], stage)} if effect.inputs else {}
            code.call_helper(_READERS[type(effect)], self.record(effect, code), **given)
            results = [code.load("i32", code.at(code.field("thread", "base"), n)) for n in (0, 4)]
        self._results[effect] = results
        return results


def _can_wait(effect: Effect) -> bool:
    """Whether it is a load from LDS, which is put off until its first use to save registers."""
    if not isinstance(effect, Access):
        return False
    return effect.is_load and effect.place.space is Space.LDS and effect.place.per_lane


def _is_test_for_nan(node: Node) -> bool:
    return node.op is Op.FEQ and node.args[0] is node.args[1]


def _scalar_pair(node: Node) -> bool:
    """Whether it is two neighbouring scalar registers, which one load can fetch."""
    if node.op is not Op.PACK or any(arg.op is not Op.SCALAR for arg in node.args):
        return False
    return node.args[1].args[0] is plus(node.args[0].args[0], 1)


def _paired(writes: dict[Node, Node]) -> dict[Node, Node]:
    """Joins the writes to a pair, since a load cannot be forwarded from two stores."""
    joined = dict(writes)
    for location, value in writes.items():
        upper = plus(location, 1)
        if location in joined and upper in joined and not (location.constant or 0) & 1:
            joined[location] = build(Op.PACK, Type.I64, value, joined.pop(upper))
    return joined
