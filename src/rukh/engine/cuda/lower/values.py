"""Lowers the pure operations of one instruction, from the registers as they were before it."""

from collections.abc import Callable, Container, Sequence
from functools import reduce

from rukh.analysis.decode_cache import DecodedInstruction
from rukh.analysis.hints import address_at
from rukh.analysis.stages import in_order
from rukh.engine.cuda.abi import WARP
from rukh.engine.cuda.lower.natives import natives_in
from rukh.engine.cuda.lower.registers import Registers, Scalar
from rukh.engine.cuda.lower.warp import Carry, Warp
from rukh.ir.block import IrBlock
from rukh.ir.locations import EXEC, FIRST_ACCUMULATOR, FIRST_VECTOR
from rukh.ir.ops import BITWISE, SHORTCUT, VARYING, Node, Op, Type
from rukh.ir.simplify import build
from rukh.llvm.emitter import ALWAYS, NEVER, Value, i32
from rukh.llvm.operations import TYPES, literal

_INDEXABLE_SCALARS = range(128)
_FREE_SIGNS = {Op.FADD, Op.FSUB, Op.FMUL, Op.FMA, Op.FEQ, Op.FLT, Op.FLE}
_SIGN_BIT = 1 << 31


class Values:
    def __init__(
        self,
        warp: Warp,
        registers: Registers,
        inst: DecodedInstruction,
        ir: IrBlock,
        entry: int,
        vgprs: int,
    ) -> None:
        self.warp, self.registers, self.inst, self.ir = warp, registers, inst, ir
        self.site = inst.address.pc - entry
        self.results: dict[object, Sequence[Value]] = {}  # by RESULT's `attr`, each half
        self._entry, self._vgprs = entry, min(vgprs, FIRST_ACCUMULATOR - FIRST_VECTOR)
        self._known: dict[tuple[Node, int], Value] = {}
        self._renamed: dict[Value, Value] = {}
        self._natives = natives_in(ir)
        self.takes_estimates = False
        self.usual: Container[Node] = ()  # the shortcuts whose conditions are taken to hold

    def dealt(self, nodes: Sequence[Node], together: int) -> "Values | None":
        """A copy in which the registers that the nodes read are as `tensor.deal` leaves them, or
        None unless they were loaded that way too."""
        leaves = [node for node in in_order(nodes, set()) if node.op in VARYING]
        if not all(node.op is Op.VECTOR and node.args[0].constant for node in leaves):
            return None
        row = sorted(node.args[0].constant or 0 for node in leaves)
        ahead = self.registers.for_looking_ahead()
        for locations in (row[n : n + together] for n in range(0, len(row), together)):
            loaded = tuple(tuple(self.registers.vector(at, False)) for at in locations)
            if len(loaded) < together or loaded not in self.warp.dealt:
                return None
            for location, halves in zip(locations, self.warp.dealt[loaded], strict=True):
                ahead.set_vector(location, halves)
        return Values(self.warp, ahead, self.inst, self.ir, self._entry, self._vgprs)

    def replace(self, node: Node, halves: Sequence[Value]) -> None:
        """Gives a varying node values that have been found in another way."""
        self._known |= {(node, half): value for half, value in enumerate(halves)}

    def lanes(self, node: Node) -> list[Value]:
        return [self.of(node, half) for half in self.warp.halves]

    def of(self, node: Node, half: int = 0) -> Value:
        key = node, half if node.varying else 0
        if key not in self._known:
            self._known[key] = self._lower(*key)
        return self._known[key]

    def _lower(self, node: Node, half: int) -> Value:
        warp, args = self.warp, node.args
        if (native := self._natives.get(node)) and (self.takes_estimates or not native.is_estimate):
            operands = [self.of(operand, half) for operand in native.operands]
            return warp.native(native.ptx, TYPES[node.type], operands)
        match node.op:
            case Op.CONST:
                return literal(node.type, node.constant or 0)
            case Op.SCALAR:
                return self._chosen(args[0], lambda slot: self.registers.scalar(slot).word)
            case Op.VECTOR | Op.SOURCE:
                usage = self.ir.usage
                merged = usage.indexed or bool(usage.reads_inactive >> (args[0].constant or 0) & 1)
                return self._chosen(args[0], lambda at: self.registers.vector(at, merged)[half])
            case Op.RESULT:
                return self.results[node.attr][half]
            case Op.PC:
                distance = address_at(self.inst, node.attr) - self._entry
                return warp.add(warp.parameter("entry", "l"), distance)
            case Op.SCRATCH_BASE:
                return warp.add(warp.parameter("scratch", "l"), warp.scratch_offset())
            case Op.LDS_BYTES | Op.DOORBELL:
                return warp.parameter(node.op.name.lower())
            case Op.GROUP_WAVES:
                return warp.lshr(warp.special("ntid.x"), 5)
            case Op.LANE_ID:
                return warp.lane(half)
            case Op.LANE_BIT:
                return self._own_bit(args[0], half)
            case Op.BALLOT:
                return warp.join(*map(warp.ballot, self.lanes(args[0])))
            case Op.EQ if args[1].constant == 0 and self._is_mask(args[0]):
                bits = [self._own_bit(args[0], n) for n in range(args[0].type.bits // WARP)]
                return warp.negate(warp.any(bits))
            case Op.READ_LANE:
                lane, values = self.of(args[1]), self.lanes(args[0])
                value = warp.select(warp.test(lane, WARP), values[-1], values[0])
                return warp.from_thread(value, lane)
            case Op.ROW_SHUFFLE:
                return self._row_shuffle(node, half)
            case Op.PULL:
                return self._pull(args[0], self.of(args[1], half))
            case Op.PUSH:
                return self._push(node, half)
            case Op.SELECT if node.attr is SHORTCUT:
                return self.of(args[1 if node in self.usual else 2], half)
            case Op.ADD if node.type is Type.I32 and (carry := self._carry_in(args[1], half)):
                return self._add_high(args[0], carry, half)
        values = [(self._signed if node.op in _FREE_SIGNS else self.of)(x, half) for x in args]
        value = warp.operation(node, values)
        if node.op is Op.ULT and args[0].op is Op.ADD and args[0].type is Type.I32:
            if args[1] in args[0].args:
                warp.carries[value] = Carry(values[0], *self._addends(args[0], half))
        elif node.op is Op.ZEXT and values[0] in warp.carries:
            warp.carries[value] = warp.carries[values[0]]
        return value

    def _signed(self, node: Node, half: int) -> Value:
        """A float whose sign was changed in its bits, as the card's free modifiers say it."""
        if node.op is Op.BITCAST and node.type is Type.F32:
            bits = node.args[0]
            change = bits.op, bits.args[1].constant if bits.op in BITWISE else None
            if change in ((Op.XOR, _SIGN_BIT), (Op.AND, _SIGN_BIT - 1)):
                value = self._signed(build(Op.BITCAST, Type.F32, bits.args[0]), half)
                if bits.op is Op.AND:
                    return self.warp.intrinsic("fabs", value)
                return self.warp.op(value.type, f"fneg {value}")
        return self.of(node, half)

    def _add_high(self, highs: Node, carry: Carry, half: int) -> Value:
        """The second half of a 64-bit addition. ptxas finds the carry flag only in a 64-bit add."""
        warp = self.warp
        a, b = self._addends(highs, half)
        low, high = warp.split(warp.add(warp.join(carry.a, a), warp.join(carry.b, b)))
        self.registers.rename(carry.sum, low)
        self._renamed[carry.sum] = low
        return high

    def _addends(self, node: Node, half: int) -> list[Value]:
        if node.op is Op.ADD:
            return [self.of(arg, half) for arg in node.args]
        return [self.of(node, half), i32(0)]

    def _carry_in(self, addend: Node, half: int) -> Carry | None:
        if addend.op is not Op.ZEXT or (bit := addend.args[0]).type is not Type.BIT:
            return None
        if bit.op is Op.XOR and bit.args[0].op is Op.EQ and bit.args[0].args[1].constant == 0:
            bit = bit.args[0].args[0] if bit.args[1].constant else bit  # as SCC is read
        carry = self.warp.carries.get(self.of(bit, half))
        is_valid = carry and carry.under in (ALWAYS, self.registers.scalar(EXEC + half).bit)
        return carry if is_valid else None

    # Registers, some of which are chosen as the wave runs.

    def _candidates(self, location: Node) -> range:
        """The registers that a location may be. Its constants show which file it indexes."""
        parts = [node.args[1].constant for node in in_order([location], set()) if node.op is Op.OR]
        bank = next((bank for bank in (FIRST_ACCUMULATOR, FIRST_VECTOR) if bank in parts), None)
        return _INDEXABLE_SCALARS if bank is None else range(bank, bank + self._vgprs)

    def _is_at(self, location: Node, number: int) -> Value:
        return self.warp.compare("eq", self.of(location), number)

    def _chosen(self, location: Node, read: Callable[[int], Value]) -> Value:
        if location.constant is not None:
            return read(location.constant)
        found = i32(0)
        for number in self._candidates(location):
            found = self.warp.select(self._is_at(location, number), read(number), found)
        return found

    def commit(self) -> None:
        warp, registers, ir = self.warp, self.registers, self.ir
        scalars = [
            (at, Scalar(self.of(node), self._own_bit(node, 0), self._is_mask(node)))
            for at, node in ir.scalar_writes.items()
        ]
        vectors = []
        for at, write in ir.vector_writes.items():
            is_masked = write.inactive.op is Op.VECTOR and write.inactive.args[0] is at
            node = write.active if is_masked else ir.merged(write)
            vectors.append((at, self.lanes(node), not is_masked))
        for at in (*ir.scalar_writes, *ir.vector_writes):
            self.of(at)
        for at, values, inactive_too in vectors:
            values = [self._renamed.get(value, value) for value in values]
            if at.constant is not None:
                registers.set_vector(at.constant, values, inactive_too)
                continue
            for number in self._candidates(at):
                pairs = zip(values, registers.vector(number), strict=True)
                chosen = [warp.select(self._is_at(at, number), *pair) for pair in pairs]
                registers.set_vector(number, chosen, inactive_too)
        for at, scalar in scalars:
            if at.constant is not None:
                registers.set_scalar(at.constant, scalar)
                continue
            for slot in self._candidates(at):
                word = warp.select(self._is_at(at, slot), scalar.word, registers.scalar(slot).word)
                registers.set_word(slot, word)

    # Lane masks.

    def _is_mask(self, node: Node) -> bool:
        if node.varying or node.type not in (Type.I32, Type.I64):
            return False
        if node.op is Op.SCALAR and (slot := node.args[0].constant) is not None:
            return self.registers.scalar(slot).is_mask
        is_logic = node.op in BITWISE or node.op in (Op.PACK, Op.LOW, Op.HIGH)
        return node.op is Op.BALLOT or (is_logic and any(map(self._is_mask, node.args)))

    def _own_bit(self, node: Node, word: int) -> Value:
        """The thread's bit in one word of a uniform value."""
        warp, args = self.warp, node.args
        match node.op:
            case Op.SCALAR if (slot := args[0].constant) is not None:
                return self.registers.scalar(slot).bit
            case Op.BALLOT:
                return self.of(args[0], word)
            case Op.LOW | Op.HIGH:
                return self._own_bit(args[0], 1 if node.op is Op.HIGH else 0)
            case Op.PACK:
                return self._own_bit(args[word], 0)
            case Op.SEXT if args[0].type is Type.BIT:
                return self.of(args[0])
            case Op.CONST if node.attr in (0, node.type.ones):
                return ALWAYS if node.attr else NEVER
            case Op.SELECT if node.attr is not SHORTCUT:
                choices = (self._own_bit(arg, word) for arg in args[1:])
                return warp.select(self.of(args[0]), next(choices), next(choices))
            case Op.AND | Op.OR | Op.XOR:
                a, b = (self._own_bit(arg, word) for arg in args)
                bit = warp.binary(node.op.llvm, a, b)
                if node.op is Op.AND and a in warp.carries and warp.carries[a].under == ALWAYS:
                    warp.carries[bit] = warp.carries[a]._replace(under=b)
                return bit
        value = self.of(node)
        return warp.own_bit(warp.split(value)[word] if node.type is Type.I64 else value)

    # Between lanes.

    def _row_shuffle(self, node: Node, half: int) -> Value:
        assert isinstance(node.attr, tuple)
        warp, source = self.warp, node.args[0]
        table = sum(column << 4 * n for n, column in enumerate(node.attr))
        position = warp.zext(warp.shl(warp.and_(warp.thread, 15), 2), "i64")
        column = warp.and_(warp.split(warp.lshr(table, position))[0], 15)
        thread = warp.or_(warp.and_(warp.thread, 16), column)
        if source.op is Op.LANE_BIT and source.args[0] is self.ir.first_exec.node:
            inactive = warp.xor(self.registers.scalar(EXEC + half).word, -1)
            return warp.negate(warp.test(warp.lshr(inactive, thread), 1))
        return warp.from_thread(self.of(source, half), thread)

    def _pull(self, source: Node, lane: Value) -> Value:
        warp = self.warp
        pulled = [warp.from_thread(value, lane) for value in self.lanes(source)]
        return warp.select(warp.test(lane, WARP), pulled[-1], pulled[0])

    def _push(self, node: Node, half: int) -> Value:
        """Each lane finds, bit by bit, the lanes that name it, and pulls from the last."""
        warp, (value, lane, sends) = self.warp, node.args
        own, senders = warp.lane(half), []
        for named, sending in zip(self.lanes(lane), self.lanes(sends), strict=True):
            agree = [warp.ballot(sending)]
            for bit in (1 << n for n in range(warp.wave_size.bit_length() - 1)):
                flip = warp.select(warp.test(own, bit), 0, -1)
                agree.append(warp.xor(warp.ballot(warp.test(named, bit)), flip))
            senders.append(reduce(warp.and_, agree))
        bits = warp.join(*[*senders, i32(0)][:2])
        zeros = warp.split(warp.intrinsic("ctlz", bits, NEVER))[0]
        pulled = self._pull(value, warp.sub(63, zeros))
        return warp.select(warp.is_nonzero(bits), pulled, 0)
