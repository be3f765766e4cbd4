"""Lowers an IR block for any wave: its loops take a chunk of lanes at a time, as vectors."""

from collections.abc import Sequence

from rukh.analysis.stages import effect_of
from rukh.engine.cpu.lower import arithmetic, matrix
from rukh.engine.cpu.lower.access import Lowering
from rukh.engine.cpu.lower.arithmetic import llvm_type
from rukh.engine.cpu.lower.body import Body, Loop, Need
from rukh.engine.cpu.lower.code import CHUNK, WORDS, Code, indices
from rukh.engine.cpu.lower.transfer import Transfer
from rukh.ir.block import Effect, Multiply
from rukh.ir.locations import FIRST_VECTOR
from rukh.ir.ops import TRUE, Node, Op, Type


def _in_bytes(code: Code, slots: str) -> str:
    return code.op(f"shl {WORDS} {slots}, splat (i32 2)")


def _is_product(node: Node) -> bool:
    """Such a result stays in memory, where any later loop can read it."""
    return node.op is Op.RESULT and isinstance(effect_of(node)[0], Multiply)


class DenseBody(Body):
    lowering = Lowering
    is_wide = True

    def _close(
        self, loop: Loop, before: Code, body: Code, after: Code, exec_bits: str | None
    ) -> list[str]:
        head, latch = Code(self._numbers), Code(self._numbers)
        following = latch.new_name()
        before.jump(head.entry)
        head.do(f"{loop.lane} = phi i64 [0, %{before.label}], [{following}, %{latch.entry}]")
        for name, bits in loop.ballots:
            earlier = head.fresh(f"phi i64 [0, %{before.label}], [{name}, %{latch.entry}]")
            gathered = body.op(f"or i64 {earlier}, {self._in_ballot(body, bits, loop.lane)}")
            skipped = f", [{earlier}, %{head.entry}]" if exec_bits else ""
            latch.do(f"{name} = phi i64 [{gathered}, %{body.label}]{skipped}")
        if exec_bits:
            active = self._own_bits(head, exec_bits, loop.lane)
            head.branch(head.op(f"icmp ne i64 {active}, 0"), body.entry, latch.entry)
        else:
            head.jump(body.entry)
        body.jump(latch.entry)
        latch.do(f"{following} = add nuw i64 {loop.lane}, {CHUNK}")
        more = latch.op(f"icmp ne i64 {following}, {self.ir.wave_size}")
        latch.branch(more, head.entry, after.entry)
        return before.lines + head.lines + body.lines + latch.lines

    def _in_ballot(self, code: Code, bits: str, lane: str) -> str:
        return code.op(f"shl i64 {bits}, {lane}")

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

    def _earlier_loop(self, node: Node, stage: int) -> int | None:
        return None if _is_product(node) else super()._earlier_loop(node, stage)

    def _parts(self, node: Node, stage: int) -> list[Need]:
        if factors := arithmetic.narrow_factors(node):
            return [(factor, stage) for factor in factors]
        return [] if _is_product(node) else super()._parts(node, stage)

    def _make(self, node: Node, stage: int) -> str:
        code = self.codes[stage]
        if factors := arithmetic.narrow_factors(node):
            return arithmetic.high_product(code, node, *(self.lanes(x, stage) for x in factors))
        if _is_product(node):
            effect, element = effect_of(node)
            row = self._row_of(self._perform(effect)[0], element, node.type, stage)
            loaded = code.load(llvm_type(node.type, True), row, align=64)
            return arithmetic.reordered(code, node.type, loaded)
        if node.op is Op.SOURCE:
            return self._source(node, stage)
        if node.op is Op.PUSH:
            return code.load(WORDS, self._chunk_of(self._pushed(node, stage - 1), stage), align=64)
        if node.op is Op.PULL:
            row, lanes = self._row_read_by(node, stage), self.buffer(4 * CHUNK)
            code.store(WORDS, self.value(node.args[1], stage), lanes, align=64)
            return code.gather("i32", lambda lane: code.listed_at(row, lanes, lane, step="i32"))
        return super()._make(node, stage)

    def _gather(self, code: Code, slots: str) -> str:
        return Transfer(code, 4, self.buffer).gather("%wave", _in_bytes(code, slots))[0]

    def _scatter(self, code: Code, words: str, slots: str) -> None:
        transfer = Transfer(code, 4, self.buffer)
        transfer.scatter("%wave", _in_bytes(code, slots), [words], str(2**CHUNK - 1))

    def _row_of(self, rows: str, number: int, type: Type, stage: int) -> str:
        start = number * self.ir.wave_size * type.bits // 8
        return self.codes[stage].at(self._chunk_of(rows, stage, type), start)

    def _in_rows(self, nodes: Sequence[Node], stage: int) -> str:
        """Like `_keep`, for nodes of one type, each after the last."""
        rows = self.buffer(sum(self.ir.wave_size * node.type.bits // 8 for node in nodes))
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
        splat = self.buffer(4 * CHUNK)
        before.store(WORDS, before.splat("i32", scalar), splat, align=64)
        is_vector = before.op(f"icmp uge i32 {self.value(location, stage)}, {FIRST_VECTOR}")
        row = before.op(f"select i1 {is_vector}, ptr {self.register(location, stage)}, ptr {splat}")
        advances = before.op(f"sext i1 {is_vector} to i64")
        lane = code.op(f"and i64 {self.loops[stage].lane}, {advances}")
        return code.load(WORDS, code.at(row, lane, "i32"), align=64)

    def _by_lane(self, node: Node, stage: int) -> str:
        code = self.codes[stage]
        own = self.loops[stage].lane if node.op is Op.LANE_ID else self.chunk_bits(node, stage)
        splat = code.splat("i32", code.op(f"trunc i64 {own} to i32"))
        if node.op is Op.LANE_ID:
            return code.op(f"or disjoint {indices(range(CHUNK))}, {splat}")
        to_sign = indices([31 - lane for lane in range(CHUNK)]).removeprefix(WORDS)
        signs = code.op(f"shl {WORDS} {splat}, {to_sign}")
        return code.op(f"ashr {WORDS} {signs}, splat (i32 31)")

    def _pushed(self, node: Node, stage: int) -> str:
        code, width = self.codes[stage], self.ir.wave_size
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

    def _perform(self, effect: Effect) -> list[str]:
        if isinstance(effect, Multiply) and effect not in self._results:
            product, stage = effect.product, self._stages.of_effect[effect]
            factors = (product.a.values, product.b.values, product.positions)
            a, b, positions = (self._in_rows(nodes, stage - 1) for nodes in factors)
            if self._in_place:
                sums = self.register(self._in_place[0], stage)
            else:
                sums = self._in_rows(product.c.values, stage - 1)
            matrix.Tiles(self.codes[stage], product).lower(matrix.Buffers(a, b, sums, positions))
            self._results[effect] = [sums]
        return super()._perform(effect)
