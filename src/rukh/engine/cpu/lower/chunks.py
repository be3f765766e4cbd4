"""Emits operations on chunks: a value for each of `CHUNK` lanes, in one vector.

A lane mask is a chunk of words that are all ones or zeros, which crosses blocks far better than a
vector of single bits does.
"""

import platform
from collections.abc import Iterator, Sequence

from rukh.engine.cpu._native import lib
from rukh.ir.ops import BINARY, COMPARISON, NEGATIVE_NAN, PASSES_NANS, Node, Op, Type
from rukh.ir.simplify import build, low
from rukh.isa import nans
from rukh.llvm.emitter import ALWAYS, NEVER, Value, constant, i32, i32s, lanes_and_element, vector
from rukh.llvm.operations import TYPES, NodeEmitter

CHUNK: int = lib.RUKH_CHUNK
ALL_LANES = 2**CHUNK - 1
WORDS, PAIRS = vector(CHUNK, "i32"), vector(CHUNK // 2, "i64")
CHUNKS = {type: vector(CHUNK, name) for type, name in TYPES.items()} | {Type.BIT: WORDS}

# A chunk of 64-bit values has its lanes in this order, which is its own inverse. Their halves can
# then be joined and parted without leaving 128 bits of a vector, which is many times quicker.
_LONG_ORDER = [lane & ~6 | lane >> 1 & 2 | lane << 1 & 4 for lane in range(CHUNK)]
_HALVES = range(CHUNK // 2), range(CHUNK // 2, CHUNK)
_FOLDED = (Op.XOR, Op.CONST)
_ARITHMETIC = PASSES_NANS - {Op.FPEXT}
_ROUND_DOWN = 9  # as AVX-512 embeds it in an instruction, with no exceptions
_MASK_WORDS = {ALWAYS: i32(-1), NEVER: i32(0)}


def narrow_factors(node: Node) -> tuple[Node, Node] | None:
    """If the node is the upper half of a varying product of two words, those words."""
    if node.op is not Op.HIGH or not node.varying or node.args[0].op is not Op.MUL:
        return None
    a, b = node.args[0].args
    if a.op not in (Op.ZEXT, Op.SEXT) or a.args[0].type is not Type.I32:
        return None
    return (a.args[0], low(b)) if build(a.op, Type.I64, low(b)) is b else None


def _is_chunk(value: Value) -> bool:
    return lanes_and_element(value.type)[0] > 0


class ChunkEmitter(NodeEmitter):
    makes_negative_nans = platform.machine() == "x86_64"

    def __init__(self, numbers: Iterator[int], has_mask_registers: bool) -> None:
        """A host's mask registers, as AVX-512 has them, hold a bit for each lane."""
        super().__init__(numbers)
        self._has_mask_registers = has_mask_registers
        self._signs_in_block: dict[Value, Value] = {}
        self._long_signs_in_block: dict[Value, Value] = {}  # in the order of 64-bit lanes

    def begin(self, label: str) -> None:
        super().begin(label)
        self._signs_in_block.clear()
        self._long_signs_in_block.clear()

    def broadcast(self, value: Value) -> Value:
        """The value as a chunk, unless it is one. A bit becomes a lane mask."""
        if value.type == "i1":
            value = _MASK_WORDS.get(value) or self.sext(value, "i32")
        return value if _is_chunk(value) else self.splat(value, CHUNK)

    def mask(self, bits: Value) -> Value:
        mask = self.sext(bits, "i32")
        self._signs_in_block[mask] = bits
        return mask

    def signs(self, mask: Value) -> Value:
        return self._signs_in_block.get(mask) or self.compare("slt", mask, 0)

    def _sign_bits(self, half: Value) -> Value:
        return self.bitcast(self.compare("slt", half, 0), f"i{CHUNK // 2}")

    def mask_bits(self, mask: Value) -> Value:
        """A lane mask as an i64. Taking it by halves spares AVX2 a long chain of packing."""
        if self._has_mask_registers:
            return self.zext(self.bitcast(self.signs(mask), f"i{CHUNK}"), "i64")
        low, high = (self.zext(self._sign_bits(self.shuffle(mask, x)), "i64") for x in _HALVES)
        return self.binary("or disjoint", low, self.shl(high, CHUNK // 2))

    def mask_of_bits(self, bits: Value) -> Value:
        """The inverse of `mask_bits`."""
        if self._has_mask_registers:
            return self.mask(self.bitcast(self.trunc(bits, f"i{CHUNK}"), vector(CHUNK, "i1")))
        splat = self.broadcast(self.trunc(bits, "i32"))
        return self.ashr(self.shl(splat, i32s([31 - lane for lane in range(CHUNK)])), 31)

    def any_clear(self, mask: Value) -> Value:
        if bits := self._long_signs_in_block.get(mask):
            return self.compare("ne", self.bitcast(bits, f"i{CHUNK}"), -1)
        if self._has_mask_registers:
            return self.compare("ne", self.mask_bits(mask), ALL_LANES)
        low, high = (self.shuffle(mask, half) for half in _HALVES)
        return self.compare("ne", self._sign_bits(self.and_(low, high)), -1)

    def all_zero(self, words: Value) -> Value:
        return self.is_zero(self.intrinsic("vector.reduce.or", words, type="i32"))

    def reordered(self, type: Type, chunk: Value) -> Value:
        """The chunk, to or from the order that lanes have in memory."""
        return self.shuffle(chunk, _LONG_ORDER) if type.bits == 64 else chunk

    def operation(self, node: Node, values: Sequence[Value]) -> Value:
        if node.op is Op.SQRT:  # a card's NaN for a negative number is negative, unlike Arm's
            return self.intrinsic("copysign", super().operation(node, values), *values)
        if node.op is Op.PICK_NAN:
            return self.apply(nans.definition_of(node), values)
        if node.op is Op.FLOORED_SUM:
            return self._floored_sum(values)
        if node.attr is NEGATIVE_NAN:
            # LLVM finds constants that the IR does not, and folds zero by zero to a positive NaN.
            values = [self.intrinsic("arithmetic.fence", value) for value in values]
        elif node.op in BINARY and node.type.is_float:
            values = [*map(self._unfoldable, node.args, values)]
        if node.op is Op.FPTRUNC and node.args[0].op not in _ARITHMETIC:
            # LLVM would cancel it against a widening, and so leave a NaN signalling.
            values = [self.intrinsic("arithmetic.fence", values[0])]
        if not node.varying or not any(map(_is_chunk, values)):
            return super().operation(node, values)
        op, source, chunks = node.op, node.args[0].type, [*map(self.broadcast, values)]
        if (source.bits == 64) != (node.type.bits == 64):
            return self._between_widths(node, *chunks)
        if op is Op.ROW_SHUFFLE:
            assert isinstance(node.attr, tuple)
            return self.shuffle(chunks[0], node.attr)
        if source is Type.BIT and op not in BINARY:
            chunks[0] = self.signs(chunks[0])
        result = super().operation(node, chunks)
        return self.mask(result) if op in COMPARISON else result

    def _floored_sum(self, terms: Sequence[Value]) -> Value:
        if len(terms) == 1:
            return self._floored(*terms)
        if self._has_mask_registers:
            # Neither is too great. The sum of the floors is right if a term is whole, as all large
            # ones are, and otherwise the rounded sum has room for every whole bit.
            rounded = self.intrinsic("x86.avx512.add.ps.512", *terms, i32(_ROUND_DOWN))
            apart = self.add(*map(self._floored, terms))
            return self.intrinsic("smax", apart, self._floored(rounded))
        wholes = [self.intrinsic("roundeven", term) for term in terms]
        rests = [self.binary("fsub", *pair) for pair in zip(terms, wholes, strict=True)]
        carry = self._floored(self.binary("fadd", *rests))
        return self.add(self.add(*map(self._truncated, wholes)), carry)

    def _floored(self, floats: Value) -> Value:
        if not self._has_mask_registers:
            return self._truncated(self.intrinsic("floor", floats))
        unmasked = constant(WORDS, 0), constant(f"i{CHUNK}", -1)
        name = "x86.avx512.mask.cvtps2dq.512"
        return self.intrinsic(name, floats, *unmasked, i32(_ROUND_DOWN), type=WORDS)

    def _truncated(self, floats: Value) -> Value:
        return self.freeze(self.convert("fptosi", floats, "i32"))

    def _unfoldable(self, operand: Node, value: Value) -> Value:
        """Hides a negation or a constant from LLVM, which would move the one and multiply by the
        other at the cost of a NaN's sign or quiet bit. Threaded code never shows it either."""
        while operand.op in (Op.BITCAST, Op.FPEXT, Op.TRUNC, Op.PACK, Op.SELECT):
            operand = operand.args[-1]
        return self.intrinsic("arithmetic.fence", value) if operand.op in _FOLDED else value

    def _between_widths(self, node: Node, first: Value, *rest: Value) -> Value:
        """An operation on chunks of which some have 64-bit lanes, and some do not."""
        op, source, lower = node.op, node.args[0].type, super().operation
        if op is Op.PACK:
            return self._joined(first, *rest)
        if op in (Op.LOW, Op.HIGH):
            return self._word(first, 1 if op is Op.HIGH else 0)
        if op in COMPARISON:
            bits = lower(node, [first, *rest])
            mask = self._word(self.sext(bits, "i64"), 1)
            self._long_signs_in_block[mask] = bits
            return mask
        if source is Type.BIT:
            return lower(node, [self.compare("slt", self._joined(first, first), 0), *rest])
        if source.bits == 64:
            return self.shuffle(lower(node, [first]), _LONG_ORDER)
        return lower(node, [self.shuffle(first, _LONG_ORDER)])

    def _joined(self, low: Value, high: Value) -> Value:
        order = [lane + half * CHUNK for lane in _LONG_ORDER for half in (0, 1)]
        return self.bitcast(self.shuffle(low, order, high), CHUNKS[Type.I64])

    def _word(self, longs: Value, number: int) -> Value:
        words = self.bitcast(longs, vector(2 * CHUNK, "i32"))
        return self.shuffle(words, [2 * lane + number for lane in _LONG_ORDER])

    def high_product(self, node: Node, *factors: Value) -> Value:
        """The value of a node that has `narrow_factors`. Even lanes and odd ones are widened where
        they are, which takes no moves across a vector."""
        extend = self.ashr if node.args[0].args[0].op is Op.SEXT else self.lshr
        odd = [self.bitcast(factor, PAIRS) for factor in factors]
        even = [self.shl(pairs, 32) for pairs in odd]
        a, b = (self.bitcast(self.mul(extend(x, 32), extend(y, 32)), WORDS) for x, y in (even, odd))
        return self.shuffle(a, [(lane | 1) + lane % 2 * CHUNK for lane in range(CHUNK)], b)
