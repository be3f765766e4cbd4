"""Lowers an IR block for any wave: its loops take a chunk of lanes at a time, as vectors."""

from collections.abc import Sequence

from rukh.analysis.stages import effect_of
from rukh.engine.cpu.lower import matrix
from rukh.engine.cpu.lower.access import Lowering
from rukh.engine.cpu.lower.body import Body, Loop, Need
from rukh.engine.cpu.lower.chunks import ALL_LANES, CHUNK, CHUNKS, WORDS, narrow_factors
from rukh.engine.cpu.lower.code import WAVE, Code
from rukh.engine.cpu.lower.folds import Folding
from rukh.engine.cpu.lower.layouts import layout_of
from rukh.engine.cpu.lower.shortcuts import ShortcutFolding
from rukh.engine.cpu.lower.showing import Showing
from rukh.engine.cpu.lower.texture import call_texture_unit
from rukh.engine.cpu.lower.transfer import Transfer
from rukh.ir.block import Effect, Multiply, Show, Texture
from rukh.ir.locations import FIRST_VECTOR
from rukh.ir.ops import TRUE, Node, Op, Type
from rukh.llvm.emitter import Value, constant, i32s, i64, phi, vector


def _is_in_rows(node: Node) -> bool:
    """Whether it is a result that stays in memory for later loops, as a matrix product's does."""
    return node.op is Op.RESULT and isinstance(effect_of(node)[0], Multiply | Show | Texture)


class DenseBody(Body):
    lowering = Lowering
    is_vectorised = True

    def _close(
        self, loop: Loop, before: Code, body: Code, after: Code, exec_bits: Value | None
    ) -> list[str]:
        head, latch = self.function.new_code(), self.function.new_code()
        before.jump(head.entry)
        for bits, own in loop.ballots:
            earlier = head.new_value("i64")
            head.do(phi(earlier, [(i64(0), before.label), (bits, latch.entry)]))
            gathered = body.or_(earlier, self._in_ballot(body, own, loop.lane))
            skipped = [(earlier, head.entry)] if exec_bits else []
            latch.do(phi(bits, [(gathered, body.label), *skipped]))
        if exec_bits:
            active = self._own_bits(head, exec_bits, loop.lane)
            head.branch(head.is_nonzero(active), body.entry, latch.entry)
        else:
            head.jump(body.entry)
        body.jump(latch.entry)
        following = latch.binary("add nuw", loop.lane, CHUNK)
        head.lines.insert(1, phi(loop.lane, [(i64(0), before.label), (following, latch.entry)]))
        latch.branch(latch.compare("ne", following, self.ir.lanes), head.entry, after.entry)
        return before.lines + head.lines + body.lines + latch.lines

    def _in_ballot(self, code: Code, bits: Value, lane: Value) -> Value:
        """A wide wave's ballots have a bit for each wave, set if any of that wave's lanes is."""
        if self.ir.lanes == self.ir.wave_size:
            return code.shl(bits, lane)
        wave = code.lshr(lane, self.ir.wave_size.bit_length() - 1)
        return code.shl(code.zext(code.is_nonzero(bits), "i64"), wave)

    def chunk_bits(self, mask: Node, stage: int) -> Value:
        code = self.codes[stage]
        if mask.constant is not None:
            return i64(ALL_LANES if mask.constant else 0)
        if mask.op is Op.LANE_BIT:
            return self._own_bits(code, self.value(mask.args[0], stage), self.loops[stage].lane)
        if mask.op is Op.XOR and mask.args[1] is TRUE:
            return code.xor(self.chunk_bits(mask.args[0], stage), ALL_LANES)
        if (mask, stage) not in self._bits:
            self._bits[mask, stage] = code.mask_bits(self.lanes(mask, stage))
        return self._bits[mask, stage]

    def _earlier_loop(self, node: Node, stage: int) -> int | None:
        return None if _is_in_rows(node) else super()._earlier_loop(node, stage)

    def _parts(self, node: Node, stage: int) -> list[Need]:
        if factors := narrow_factors(node):
            return [(factor, stage) for factor in factors]
        return [] if _is_in_rows(node) else super()._parts(node, stage)

    def _make(self, node: Node, stage: int) -> Value:
        code = self.codes[stage]
        if factors := narrow_factors(node):
            return code.high_product(node, *(self.lanes(x, stage) for x in factors))
        if _is_in_rows(node):
            effect, element = effect_of(node)
            if isinstance(effect, Show):
                return self._shadow(effect, element, stage)
            row = self._row_of(self._perform(effect)[0], element, node.type, stage)
            return code.reordered(node.type, code.load(CHUNKS[node.type], row, align=64))
        if node.op is Op.SOURCE:
            return self._source(node, stage)
        if node.op is Op.PUSH:
            return code.load(WORDS, self._chunk_of(self._pushed(node, stage - 1), stage), align=64)
        return self._pulled(node, stage) if node.op is Op.PULL else super()._make(node, stage)

    def _shadow(self, show: Show, number: int, stage: int) -> Value:
        code, (which, word) = self.codes[stage], divmod(number, show.access.words)
        rows = self._perform(show)[which]
        if not show.access.place.per_lane:
            return code.load("i32", code.at(rows, 4 * word), align=4)
        return code.load(WORDS, self._row_of(rows, word, Type.I32, stage), align=64)

    def _pulled(self, node: Node, stage: int) -> Value:
        code, lanes, row = self.codes[stage], node.args[1], self._row_read_by(node, stage)
        transfer = Transfer(code, 4, self.buffer)
        if lanes.op is Op.TABLE and (layout := layout_of([4 * lane for lane in lanes.words])):
            start = layout.start(self.function, code, self.loops[stage].lane)
            return transfer.load_in_steps(code.at(row, start), layout.steps)[0]
        return transfer.gather(row, self.value(lanes, stage), unit="i32")[0]

    def _gather(self, code: Code, slots: Value) -> Value:
        return Transfer(code, 4, self.buffer).gather(WAVE, code.shl(slots, 2))[0]

    def _scatter(self, code: Code, words: Value, slots: Value) -> None:
        Transfer(code, 4, self.buffer).scatter(WAVE, code.shl(slots, 2), [words], i64(ALL_LANES))

    def _row_of(self, rows: Value, number: int, type: Type, stage: int) -> Value:
        start = number * self.ir.wave_size * type.bits // 8
        return self.codes[stage].at(self._chunk_of(rows, stage, type), start)

    def _in_rows(self, nodes: Sequence[Node], stage: int) -> Value:
        """Like `_keep`, for nodes of one type, each after the last."""
        rows = self.buffer(sum(self.ir.wave_size * node.type.bits // 8 for node in nodes))
        for number, node in enumerate(nodes):
            value, row = self.lanes(node, stage), self._row_of(rows, number, node.type, stage)
            self.codes[stage].store(self.codes[stage].reordered(node.type, value), row, align=64)
        return rows

    def _source(self, node: Node, stage: int) -> Value:
        """Loads a SOURCE. A scalar is broadcast to a buffer, which every chunk then reads."""
        location, constant = node.args
        before, code = self.codes[stage - 1], self.codes[stage]
        scalar = before.load("i32", self._slot(location, stage), align=4)
        scalars = before.broadcast(before.or_(scalar, self.value(constant, stage)))
        buffer = Transfer(before, 4, self.buffer).listed(scalars)
        is_vector = before.compare("uge", self.value(location, stage), FIRST_VECTOR)
        row = before.select(is_vector, self.register(location, stage), buffer)
        lane = code.and_(self.loops[stage].lane, before.sext(is_vector, "i64"))
        return code.load(WORDS, code.at(row, lane, "i32"), align=64)

    def _by_lane(self, node: Node, stage: int) -> Value:
        code = self.codes[stage]
        if node.op is Op.LANE_BIT:
            return code.mask_of_bits(self.chunk_bits(node, stage))
        first = code.broadcast(code.trunc(self._in_wave(code, self.loops[stage].lane), "i32"))
        return code.binary("or disjoint", i32s(range(CHUNK)), first)

    def _pushed(self, node: Node, stage: int) -> Value:
        code, width = self.codes[stage], self.ir.wave_size
        values, lanes, senders = (self._keep(arg, self._home(arg)) for arg in node.args)
        row = self.buffer(4 * width)
        code.store(constant(vector(width, "i32"), 0), row, align=64)
        with code.each_set_bit(i64(2**width - 1)) as lane:
            sends = code.load("i32", code.at(senders, lane, "i32"))
            with code.rarely(code.is_nonzero(sends)):
                receiver = code.zext(code.load("i32", code.at(lanes, lane, "i32")), "i64")
                value = code.load("i32", code.at(values, lane, "i32"))
                code.store(value, code.at(row, receiver, "i32"))
        return row

    def _perform(self, effect: Effect) -> list[Value]:
        if isinstance(effect, Multiply) and effect not in self._results:
            product, stage = effect.product, self._stages.of_effect[effect]
            factors = (product.a.values, product.b.values, product.positions)
            a, b, positions = (self._in_rows(nodes, stage - 1) for nodes in factors)
            if self._in_place:
                sums = self.register(self._in_place[0], stage)
            else:
                sums = self._in_rows(product.c.values, stage - 1)
            code, buffers = self.codes[stage], matrix.Buffers(a, b, sums, positions)
            if product.shortcut:
                ShortcutFolding(code, product, buffers, self.buffer).lower()
            elif product.fold:
                Folding(code, product, buffers, self.buffer).lower()
            else:
                matrix.Tiles(code, product).lower(buffers)
            self._results[effect] = [sums]
        elif isinstance(effect, Show) and effect not in self._results:
            self._results[effect] = Showing(self, effect, self._stages.of_effect[effect]).lower()
        elif isinstance(effect, Texture) and effect not in self._results:
            stage = self._stages.of_effect[effect]
            rows = {name: self._in_rows([node], stage - 1) for name, node in effect.rows.items()}
            self._results[effect] = [call_texture_unit(self, effect, stage, rows)]
        return super()._perform(effect)
