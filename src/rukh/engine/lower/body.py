"""Lowers what a trace computes and does, on demand from its outputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from rukh.engine.lower import arithmetic, matrix
from rukh.engine.lower.access import Lowering, Profile
from rukh.engine.lower.ahead import Ahead
from rukh.engine.lower.arithmetic import llvm_type
from rukh.engine.lower.code import CHUNK, RECORD_BYTES, WORDS, Code, Junction, indices, offset_of
from rukh.engine.lower.probes import Alarm
from rukh.engine.lower.stages import Stages, effect_of, in_order, lane_stage
from rukh.isa.ir import SHORTCUT, TRUE, Node, Op, Type, const, intern
from rukh.isa.simplify import build
from rukh.isa.trace import (
    FIRST_VECTOR,
    Access,
    Action,
    Clock,
    Effect,
    Multiply,
    Refusal,
    Space,
    Trace,
)

# Cheaper to make again in a later loop than to keep.
_REMADE = {Op.LANE_ID, Op.LANE_BIT, Op.SOURCE}
Need = tuple[Node, int]


@dataclass
class Loop:
    """What a loop over chunks has besides its body."""

    lane: str  # the first of the chunk, as an i64
    stores: list[tuple[str, str]] = field(default_factory=list)  # to registers, so after all reads
    ballots: list[tuple[str, str]] = field(default_factory=list)  # a name, and the chunk's bits


class Body:
    """`writes` says which registers to write back. `outputs` are wanted at the end."""

    lowering = Lowering
    is_wide = True

    def __init__(
        self,
        trace: Trace,
        writes: set[Node],
        outputs: Sequence[Node],
        profile: Profile,
        ahead: Ahead,
        entry: Code,
        numbers: Iterator[int],
    ) -> None:
        self.trace = trace
        self.entry = entry
        self.ahead = ahead
        self._outputs = outputs
        self._in_place = matrix.registers_updated_in_place(trace)
        self._vector_writes = {
            location: trace.merged(register)
            for location, register in trace.vector_writes.items()
            if location in writes
            and location not in self._in_place
            and trace.merged(register) is not intern(Op.VECTOR, Type.I32, (location,))
        }
        self._scalar_writes = _paired(
            {at: value for at, value in trace.scalar_writes.items() if at in writes}
        )
        pairs = (*self._vector_writes.items(), *self._scalar_writes.items())
        roots = [*outputs, trace.first_exec.node, *(node for pair in pairs for node in pair)]
        self._stages = stages = Stages(trace, roots)
        self.last = lane_stage(max([*stages.ready.values(), *stages.of_effect.values()])) + 1
        self._write_stages = {
            at: self.last - 1 if trace.usage.indexed else lane_stage(stages.ready[value])
            for at, value in self._vector_writes.items()
        }
        self.skips_idle_chunks = (
            trace.first_exec.node.constant is None
            and not stages.needs_inactive_lanes
            and not trace.writes_inactive_lanes
        )
        self.codes = [Code(numbers) for _ in range(self.last + 1)]
        self.loops = {stage: Loop(entry.new_name()) for stage in range(1, self.last, 2)}
        for stage in self.loops:
            self.codes[stage].is_wide = self.is_wide
        self._numbers = numbers
        self._values: dict[Node, dict[int, str]] = {}  # by the stage that has each
        self._bits: dict[Need, str] = {}
        self._kept: dict[Node, str] = {}
        self._results: dict[Effect, list[str]] = {}
        self._profile = profile

    def lower(self) -> tuple[list[str], list[str]]:
        """The text of every stage but the last, which is left open; and the outputs' values."""
        self.ahead.check_alike(self)
        for stage in range(self.last + 1):
            for effect, its_stage in self._stages.of_effect.items():
                if its_stage == stage and not _can_wait(effect):
                    self._perform(effect)
            if stage == 0:
                self.ahead.check(self)
            for at, value in self._vector_writes.items():
                if self._write_stages[at] == stage:
                    self.loops[stage].stores.append(
                        (self.lanes(value, stage), self._chunk_of(self.register(at, stage), stage))
                    )
        outputs = [self.value(node, self.last) for node in self._outputs]
        stores = [
            (llvm_type(value.type, False), self.value(value, self.last), self._slot(at, self.last))
            for at, value in self._scalar_writes.items()
        ]
        for effect in self.trace.effects:  # a load that nothing uses can still fault
            self._perform(effect)
        skips = self.skips_idle_chunks and (self.trace.usage.uses_exec or not self.is_wide)
        exec_bits = self.value(self.trace.first_exec.node, 0) if skips else None
        for store in stores:
            self.codes[-1].store(*store, align=4)
        pairs = (self._scalars_and_loop(stage, exec_bits) for stage in range(0, self.last, 2))
        return [line for lines in pairs for line in lines], outputs

    def _scalars_and_loop(self, stage: int, exec_bits: str | None) -> list[str]:
        before, body, after = self.codes[stage : stage + 3]
        loop = self.loops[stage + 1]
        if len(body.lines) == 1:
            before.jump(after.entry)
            return before.lines
        for value, pointer in loop.stores:
            body.store_merged(self._type(Type.I32), value, pointer, self._align(64))
        return self._close(loop, before, body, after, exec_bits)

    def _close(
        self, loop: Loop, before: Code, body: Code, after: Code, exec_bits: str | None
    ) -> list[str]:
        head, latch = Code(self._numbers), Code(self._numbers)
        following = latch.new_name()
        before.jump(head.entry)
        head.do(f"{loop.lane} = phi i64 [0, %{before.label}], [{following}, %{latch.entry}]")
        for name, bits in loop.ballots:
            earlier = head.fresh(f"phi i64 [0, %{before.label}], [{name}, %{latch.entry}]")
            gathered = body.op(f"or i64 {earlier}, {body.op(f'shl i64 {bits}, {loop.lane}')}")
            skipped = f", [{earlier}, %{head.entry}]" if exec_bits else ""
            latch.do(f"{name} = phi i64 [{gathered}, %{body.label}]{skipped}")
        if exec_bits:
            active = self._own_bits(head, exec_bits, loop.lane)
            head.branch(head.op(f"icmp ne i64 {active}, 0"), body.entry, latch.entry)
        else:
            head.jump(body.entry)
        body.jump(latch.entry)
        latch.do(f"{following} = add nuw i64 {loop.lane}, {CHUNK}")
        more = latch.op(f"icmp ne i64 {following}, {self.trace.wave_size}")
        latch.branch(more, head.entry, after.entry)
        return before.lines + head.lines + body.lines + latch.lines

    # Values.

    def _type(self, type: Type) -> str:
        return llvm_type(type, self.is_wide)

    def _align(self, chunks: int) -> int:
        return chunks if self.is_wide else 1

    def value(self, node: Node, stage: int) -> str:
        """The node as that stage has it, computing what it needs without recursion."""
        stack = [(node, stage)]
        while stack:
            wanted, at = stack[-1]
            at -= at & 1 and not wanted.varying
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

    def lanes(self, node: Node, stage: int) -> str:
        """The node as a chunk, even if it is uniform."""
        value = self.value(node, stage)
        if node.varying or not self.is_wide:
            return value
        return arithmetic.broadcast(self.codes[stage], node.type, value)

    def chunk_bits(self, mask: Node, stage: int) -> str:
        code = self.codes[stage]
        if mask.constant is not None:
            return str(mask.constant * (2**CHUNK - 1))
        if mask.op is Op.LANE_BIT:
            return self._own_bits(code, self.value(mask.args[0], stage), self.loops[stage].lane)
        if mask.op is Op.XOR and mask.args[1] is TRUE:
            return code.op(f"xor i64 {self.chunk_bits(mask.args[0], stage)}, {2**CHUNK - 1}")
        if (mask, stage) not in self._bits:
            self._bits[mask, stage] = code.mask_bits(self.lanes(mask, stage))
        return self._bits[mask, stage]

    def record(self, effect: Effect, code: Code) -> str:
        return code.at("%record", effect.instruction * RECORD_BYTES)

    def buffer(self, size: int) -> str:
        return self.entry.fresh(f"alloca [{size} x i8], align 64")

    def _own_bits(self, code: Code, bits: str, lane: str) -> str:
        if self.trace.wave_size == 32:
            bits = code.op(f"zext i32 {bits} to i64")
        return code.op(f"and i64 {code.op(f'lshr i64 {bits}, {lane}')}, {2**CHUNK - 1}")

    def _lookup(self, node: Node, stage: int) -> str | None:
        if node.constant is not None:
            return arithmetic.literal(node.type, node.constant)
        versions = self._values.get(node, {})
        if node.varying:
            return versions.get(stage)
        return next((name for at, name in versions.items() if at <= stage), None)

    def _earlier_loop(self, node: Node, stage: int) -> int | None:
        """The loop from which a varying node must be, or had best be, carried to `stage`."""
        if _is_product(node):
            home = stage
        elif node.op is Op.RESULT:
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
        if _is_product(node):
            return []
        if node.op is Op.RESULT:
            effect = effect_of(node)[0]
            inputs = () if effect in self._results else effect.inputs
            return [(each, self._stages.of_effect[effect]) for each in inputs]
        if self.is_wide and (factors := arithmetic.narrow_factors(node)):
            return [(factor, stage) for factor in factors]
        if _scalar_pair(node):
            return [(node.args[0].args[0], stage)]
        if stage and self._stages.reads_register_at_once(node):
            return [(node, 0)]
        if node.op in (Op.READ_LANE, Op.PULL):
            source, lane = node.args
            in_place = self._stages.reads_register_in_place(node)
            return [
                (source.args[0], stage) if in_place else (source, self._home(source)),
                (lane, stage),
            ]
        if node.op in (Op.BALLOT, Op.PUSH):
            return [(arg, self._home(arg)) for arg in node.args]
        return [(arg, stage) for arg in node.args[: 2 if _has_shortcut(node) else None]]

    def _compute(self, node: Node, stage: int) -> str:
        code, op = self.codes[stage], node.op
        if node.varying and (earlier := self._earlier_loop(node, stage)) is not None:
            kept = self._chunk_of(self._keep(node, earlier), stage, node.type)
            return code.load(self._type(node.type), kept, self._align(32))
        if _is_product(node):
            effect, element = effect_of(node)
            row = self._row_of(self._perform(effect)[0], element, node.type, stage)
            loaded = code.load(llvm_type(node.type, True), row, align=64)
            return arithmetic.reordered(code, node.type, loaded)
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
        if op is Op.SOURCE:
            return self._source(node, stage)
        if op in (Op.PARAMETER, Op.PC, Op.SCRATCH_BASE):
            return code.load(llvm_type(node.type, False), self._fact(node, code), align=4)
        if op in (Op.LANE_ID, Op.LANE_BIT):
            return self._by_lane(node, stage)
        if op in (Op.BALLOT, Op.READ_LANE, Op.PULL, Op.PUSH):
            return self._across_lanes(node, stage)
        if self.is_wide and (factors := arithmetic.narrow_factors(node)):
            return arithmetic.high_product(code, node, *(self.lanes(x, stage) for x in factors))
        if _has_shortcut(node):
            return self._by_shortcut(node, stage)
        return arithmetic.operation(code, node, [self.value(arg, stage) for arg in node.args])

    def _by_shortcut(self, node: Node, stage: int) -> str:
        """The general case is worked out only for a chunk that has an active lane in need of it."""
        code, (condition, shortcut, general) = self.codes[stage], node.args
        values: dict[Node, str] = {}

        def is_at_hand(part: Node) -> bool:
            if part.varying and part.op in arithmetic.OPERATIONS and part not in self._values:
                return False
            values[part] = self.value(part, stage)
            return True

        parts = list(in_order([general], set(), is_at_hand))
        lanes = self.chunk_bits(self.trace.active.node if self.skips_idle_chunks else TRUE, stage)
        served = code.op(f"and i64 {self.chunk_bits(condition, stage)}, {lanes}")
        usual, done = self.lanes(shortcut, stage), Junction(code, self._type(node.type))
        with code.leaving_if(code.op(f"icmp ne i64 {served}, {lanes}"), likely=False):
            done.arrive([arithmetic.evaluate(code, parts, values)[general]])
        done.arrive([usual])
        return done.meet()[0]

    def _fact(self, node: Node, code: Code) -> str:
        if node.op is Op.SCRATCH_BASE:
            return code.field("wave", "scratch_address")
        assert isinstance(node.attr, int)
        if node.op is Op.PC:
            return code.at("%record", node.attr * RECORD_BYTES + offset_of("record", "pc"))
        return code.at("%record", offset_of("record", "parameters") + 4 * node.attr)

    def _index(self, number: Node, stage: int) -> int | str:
        if number.constant is not None:
            return number.constant
        return self.codes[stage & ~1].op(f"zext i32 {self.value(number, stage)} to i64")

    def _slot(self, location: Node, stage: int) -> str:
        return self.codes[stage & ~1].at("%wave", self._index(location, stage), "i32")

    def register(self, location: Node, stage: int) -> str:
        row = 4 * self.trace.wave_size
        origin = offset_of("wave", "vectors") - FIRST_VECTOR * row
        code = self.codes[stage if location.constant is not None else stage & ~1]
        return code.at(code.at("%wave", origin), self._index(location, stage), f"[{row} x i8]")

    def _chunk_of(self, row: str, stage: int, type: Type = Type.I32) -> str:
        element = "i32" if type is Type.BIT else arithmetic.element_type(type)
        return self.codes[stage].at(row, self.loops[stage].lane, element)

    def _keep(self, node: Node, stage: int) -> str:
        """Memory in which the loop of `stage` leaves the node's value for every lane."""
        if node not in self._kept:
            row = self._kept[node] = self.buffer(self.trace.wave_size * max(4, node.type.bits // 8))
            pointer = self._chunk_of(row, stage, node.type)
            value = self.lanes(node, stage)
            self.codes[stage].store(self._type(node.type), value, pointer, self._align(32))
        return self._kept[node]

    def _row_of(self, rows: str, number: int, type: Type, stage: int) -> str:
        start = number * self.trace.wave_size * type.bits // 8
        return self.codes[stage].at(self._chunk_of(rows, stage, type), start)

    def _in_rows(self, nodes: Sequence[Node], stage: int) -> str:
        """Like `_keep`, for nodes of one type, each after the last."""
        rows = self.buffer(sum(self.trace.wave_size * node.type.bits // 8 for node in nodes))
        for number, node in enumerate(nodes):
            value, row = self.lanes(node, stage), self._row_of(rows, number, node.type, stage)
            value = arithmetic.reordered(self.codes[stage], node.type, value)
            self.codes[stage].store(llvm_type(node.type, True), value, row, align=64)
        return rows

    def _source(self, node: Node, stage: int) -> str:
        """A scalar is spread over one chunk's worth of memory, which every chunk then reads."""
        location, constant = node.args
        before, code = self.codes[stage - 1], self.codes[stage]
        scalar = before.load("i32", self._slot(location, stage), align=4)
        scalar = before.op(f"or i32 {scalar}, {self.value(constant, stage)}")
        spread = self.buffer(4 * CHUNK)
        before.store(WORDS, before.splat("i32", scalar), spread, align=64)
        is_vector = before.op(f"icmp uge i32 {self.value(location, stage)}, {FIRST_VECTOR}")
        row = before.op(
            f"select i1 {is_vector}, ptr {self.register(location, stage)}, ptr {spread}"
        )
        advances = before.op(f"sext i1 {is_vector} to i64")
        lane = code.op(f"and i64 {self.loops[stage].lane}, {advances}")
        return code.load(WORDS, code.at(row, lane, "i32"), align=64)

    def _by_lane(self, node: Node, stage: int) -> str:
        code = self.codes[stage]
        own = self.loops[stage].lane if node.op is Op.LANE_ID else self.chunk_bits(node, stage)
        spread = code.splat("i32", code.op(f"trunc i64 {own} to i32"))
        if node.op is Op.LANE_ID:
            return code.op(f"or disjoint {indices(range(CHUNK))}, {spread}")
        to_sign = indices([31 - lane for lane in range(CHUNK)]).removeprefix(WORDS)
        signs = code.op(f"shl {WORDS} {spread}, {to_sign}")
        return code.op(f"ashr {WORDS} {signs}, splat (i32 31)")

    def _across_lanes(self, node: Node, stage: int) -> str:
        code, source = self.codes[stage], node.args[0]
        if node.op is Op.BALLOT:
            home, bits = self._home(source), code.new_name()
            self.loops[home].ballots.append((bits, self.chunk_bits(source, home)))
            return bits if node.type is Type.I64 else code.op(f"trunc i64 {bits} to i32")
        if node.op is Op.PUSH:
            return code.load(WORDS, self._chunk_of(self._pushed(node, stage - 1), stage), align=64)
        if self._stages.reads_register_in_place(node):
            row = self.register(source.args[0], stage)
        else:
            row = self._keep(source, self._home(source))
        if node.op is Op.READ_LANE:
            return code.load("i32", code.at(row, self._index(node.args[1], stage), "i32"), align=4)
        lanes = self.buffer(4 * CHUNK)
        code.store(WORDS, self.value(node.args[1], stage), lanes, align=64)
        return code.gather("i32", lambda lane: code.listed_at(row, lanes, lane, step="i32"))

    def _pushed(self, node: Node, stage: int) -> str:
        code, width = self.codes[stage], self.trace.wave_size
        values, lanes, senders = (self._keep(arg, self._home(arg)) for arg in node.args)
        row = self.buffer(4 * width)
        code.store(f"<{width} x i32>", "zeroinitializer", row, align=64)
        with code.each_set_bit(str(2**width - 1)) as lane:
            sends = code.load("i32", code.at(senders, lane, "i32"))
            with code.rarely(code.op(f"icmp ne i32 {sends}, 0")):
                receiver = code.load("i32", code.at(lanes, lane, "i32"))
                pointer = code.at(row, code.op(f"zext i32 {receiver} to i64"), "i32")
                code.store("i32", code.load("i32", code.at(values, lane, "i32")), pointer)
        return row

    # Effects.

    def _perform(self, effect: Effect) -> list[str]:
        if effect in self._results:
            return self._results[effect]
        stage = self._stages.of_effect[effect]
        code, results = self.codes[stage], []
        if isinstance(effect, Access) and effect.place.mask.constant == 0:
            results = ["zeroinitializer"] * -(-effect.size // 4)
        elif isinstance(effect, Access):
            results = self.lowering(self, effect, stage, self._profile).lower()
        elif isinstance(effect, Multiply):
            product = effect.product
            factors = (product.a.values, product.b.values, product.positions)
            a, b, positions = (self._in_rows(nodes, stage - 1) for nodes in factors)
            if self._in_place:
                results = [self.register(self._in_place[0], stage)]
            else:
                results = [self._in_rows(product.c.values, stage - 1)]
            matrix.Tiles(code, product).lower(matrix.Buffers(a, b, results[0], positions))
        elif isinstance(effect, Refusal):
            with code.rarely(self.value(effect.condition, stage)):
                code.call_helper("refuse", self.record(effect, code))
        elif isinstance(effect, Alarm):
            lanes = self.value(effect.lanes, stage)
            with code.rarely(code.op(f"icmp ne i64 {lanes}, 0")):
                code.store("i64", lanes, code.field("thread", "base"))
                code.store("i32", effect.kind, code.field("thread", "kind"))
                code.call_helper("alarm", self.record(effect, code))
        else:
            assert isinstance(effect, Clock)
            code.call_helper("clock", self.record(effect, code))
            results = [code.load("i32", code.at(code.field("thread", "base"), n)) for n in (0, 4)]
        self._results[effect] = results
        return results


def _can_wait(effect: Effect) -> bool:
    """Loads from LDS are put off until their first use, which saves registers."""
    if not isinstance(effect, Access):
        return False
    return effect.action is Action.LOAD and effect.place.space is Space.LDS


def _has_shortcut(node: Node) -> bool:
    return node.attr is SHORTCUT and node.args[2].varying


def _is_product(node: Node) -> bool:
    """Such a result stays in memory, where any later loop can read it."""
    return node.op is Op.RESULT and isinstance(effect_of(node)[0], Multiply)


def _next_slot(location: Node) -> Node:
    return build(Op.ADD, Type.I32, location, const(Type.I32, 1))


def _scalar_pair(node: Node) -> bool:
    """Whether it is two neighbouring scalar registers, which one load can fetch."""
    if node.op is not Op.PACK or any(arg.op is not Op.SCALAR for arg in node.args):
        return False
    return node.args[1].args[0] is _next_slot(node.args[0].args[0])


def _paired(writes: dict[Node, Node]) -> dict[Node, Node]:
    """Joins the writes to a pair, since a load cannot be forwarded from two stores."""
    joined = dict(writes)
    for location, value in writes.items():
        upper = _next_slot(location)
        if location in joined and upper in joined and not (location.constant or 0) & 1:
            joined[location] = build(Op.PACK, Type.I64, value, joined.pop(upper))
    return joined
