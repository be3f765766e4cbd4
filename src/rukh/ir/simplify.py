"""Builds nodes, folding what is known.

An instruction's fields are constants in compiled code, so this is what makes modifiers that are
not in use cost nothing.
"""

from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache

from rukh.ir import ops
from rukh.ir.ops import (
    BITWISE,
    COMMUTATIVE,
    FALSE,
    SHIFTS,
    SIGNED,
    TRUE,
    Node,
    Op,
    Type,
    const,
    intern,
)

I32, I64 = Type.I32, Type.I64

# Whether lanes' integers are worked on as words: those of 64 bits in halves, and those of 16 bits
# where they lie. A back end that has every width clears it.
SPLITS = ContextVar("splits", default=True)


def signed(bits: int, type: Type) -> int:
    return bits - (bits >> (type.bits - 1) << type.bits)


def build(op: Op, type: Type, *args: Node) -> Node:
    """A node with the value of `op` on `args`."""
    return _built(SPLITS.get(), op, type, args)


@lru_cache(maxsize=1 << 15)  # most of what an instruction builds is the same few constants
def _built(splits: bool, op: Op, type: Type, args: tuple[Node, ...]) -> Node:
    if op.fold:
        known = [bits for arg in args if (bits := arg.constant) is not None]
        if len(known) == len(args):
            if op in SIGNED:
                known = [signed(bits, args[0].type) for bits in known]
            return const(type, op.fold(*known))
        if chosen := _for_each_choice(op, type, args):
            return chosen
    if op in COMMUTATIVE and args[0].op is Op.CONST:
        args = (args[1], args[0])
    rule = _RULES.get(op)
    return (rule and rule(op, type, *args)) or intern(op, type, args)


def _for_each_choice(op: Op, type: Type, args: tuple[Node, ...]) -> Node | None:
    """Folds both sides, where one condition selects all the arguments from constants."""
    choices = [arg for arg in args if arg.op is not Op.CONST]
    for choice in choices:
        if choice.op is not Op.SELECT or choice.args[0] is not choices[0].args[0]:
            return None
        if choice.args[1].op is not Op.CONST or choice.args[2].op is not Op.CONST:
            return None
    condition = choices[0].args[0]
    a, b = (build(op, type, *(x.args[n] if x.args else x for x in args)) for n in (1, 2))
    if type is Type.BIT and a is not b:
        return condition if a is TRUE else invert(condition)
    return build(Op.SELECT, type, condition, a, b)


def with_any_nan(node: Node) -> Node:
    """The arithmetic under a PICK_NAN, or else the node itself."""
    return node.args[0] if node.op is Op.PICK_NAN else node


def equivalent(a: Node, b: Node, settled: dict[tuple[Node, Node], bool] | None = None) -> bool:
    """Whether they are one expression, but for the order of factors and the choice of NaNs."""
    a, b = with_any_nan(a), with_any_nan(b)
    if a is b or (a.op, a.type, a.attr) != (b.op, b.type, b.attr):
        return a is b
    settled = {} if settled is None else settled
    if (a, b) not in settled:
        orders = [b.args]
        if a.op in (Op.FMUL, Op.FMA):
            orders.append((b.args[1], b.args[0], *b.args[2:]))
        settled[a, b] = any(
            all(equivalent(x, y, settled) for x, y in zip(a.args, order, strict=True))
            for order in orders
        )
    return settled[a, b]


def low(value: Node) -> Node:
    return build(Op.LOW, I32, value)


def high(value: Node) -> Node:
    return build(Op.HIGH, I32, value)


def invert(value: Node) -> Node:
    return build(Op.XOR, value.type, value, const(value.type, -1))


def plus(value: Node, number: int) -> Node:
    return build(Op.ADD, value.type, value, const(value.type, number))


def without_bitcast(node: Node) -> Node:
    return node.args[0] if node.op is Op.BITCAST else node


def _arithmetic(op: Op, type: Type, a: Node, b: Node) -> Node | None:
    bits = b.constant
    if bits is None:
        if a is b and op in (Op.AND, Op.OR):
            return a
        if a is b and op in (Op.XOR, Op.SUB):
            return const(type, 0)
        return a if op in SHIFTS and a.constant == 0 else None
    if bits == 0:
        return b if op in (Op.AND, Op.MUL) else a
    if bits == type.ones and op in (Op.AND, Op.OR):
        return a if op is Op.AND else b
    if op is Op.MUL and bits.bit_count() == 1:
        return build(Op.SHL, type, a, const(type, bits.bit_length() - 1))
    if op is Op.SUB:
        return build(Op.ADD, type, a, const(type, -bits))
    if op in COMMUTATIVE and a.op is op and a.args[1].op is Op.CONST:
        return build(op, type, a.args[0], build(op, type, a.args[1], b))
    return None


def _is_split(value: Node) -> bool:
    """Whether lanes' 64-bit values are at hand as halves, as they are in registers."""
    return not value.varying or value.op in (Op.PACK, Op.ZEXT, Op.SEXT, Op.ADD, Op.SUB, *BITWISE)


def _compare(op: Op, type: Type, a: Node, b: Node) -> Node | None:
    if a is b:
        return TRUE if op is Op.EQ else FALSE
    if op is Op.ULT and b.constant == 0:
        return FALSE
    if op is Op.EQ and b.constant == 0 and a.op is Op.ZEXT:
        narrow = a.args[0]
        if narrow.type is Type.BIT:
            return invert(narrow)
    if a.type is Type.I16 and (a.varying or b.varying):
        sides = [build(Op.SEXT if op is Op.SLT else Op.ZEXT, I32, side) for side in (a, b)]
        if not any(side.varying and side.op in (Op.ZEXT, Op.SEXT) for side in sides):
            return build(Op.EQ if op is Op.EQ else Op.SLT, type, *sides)
    if a.type is I64 and (a.varying or b.varying) and _is_split(a) and _is_split(b):
        same_high = build(Op.EQ, type, high(a), high(b))
        by_low = build(Op.EQ if op is Op.EQ else Op.ULT, type, low(a), low(b))
        tied = build(Op.AND, type, same_high, by_low)
        return tied if op is Op.EQ else build(Op.OR, type, build(op, type, high(a), high(b)), tied)
    return None


def _select(op: Op, type: Type, condition: Node, a: Node, b: Node) -> Node | None:
    if condition.op is Op.CONST:
        return a if condition.constant else b
    if condition.op is Op.XOR and condition.args[1] is TRUE:
        return build(op, type, condition.args[0], b, a)
    if b.op is Op.SELECT and b.args[0] is condition:
        return build(op, type, condition, a, b.args[2])
    return a if a is b else None


def _convert(op: Op, type: Type, value: Node) -> Node | None:
    if value.type is type:
        return value
    if op is Op.BITCAST and value.op is Op.BITCAST:
        return build(op, type, value.args[0])
    if op is Op.TRUNC and value.type is I64:
        return build(op, type, low(value))
    if op is Op.TRUNC and value.op in (Op.ZEXT, Op.SEXT) and value.args[0].type is type:
        return value.args[0]
    if type is I32 and value.type is Type.I16 and (word := _in_word(value)):
        if op is Op.ZEXT:
            return build(Op.AND, I32, word, const(I32, 0xFFFF))
        return build(Op.ASHR, I32, build(Op.SHL, I32, word, const(I32, 16)), const(I32, 16))
    return None


def _in_word(value: Node) -> Node | None:
    """A word whose lower half is lanes' 16-bit value, if one can be had without narrowing any."""
    if not value.varying or not SPLITS.get():
        return None
    if value.op is Op.TRUNC:
        return value.args[0]
    if value.op not in ops.WIDENS or value.attr:
        return None
    extension = Op.SEXT if value.op in SIGNED else Op.ZEXT
    needs_extension = value.op in SIGNED or value.op in ops.UNSIGNED
    words = []
    for arg in value.args:
        word = arg if arg.type is Type.BIT else _in_word(arg)
        if word is None and arg.varying:
            return None
        is_count = value.op in SHIFTS and arg is value.args[1]
        if word is None or needs_extension or is_count:
            word = build(extension, I32, arg)
        words.append(word)
    return build(value.op, I32, *words)


def _pack(op: Op, type: Type, low: Node, high: Node) -> Node | None:
    if low.op is Op.LOW and high.op is Op.HIGH and low.args == high.args:
        return low.args[0]
    is_bit = low.op is Op.SEXT and low.args[0].type is Type.BIT and not low.varying
    if is_bit and high is build(Op.ASHR, I32, low, const(I32, 31)):
        return build(Op.SEXT, type, low.args[0])
    return build(Op.ZEXT, type, low) if high.constant == 0 else None


def _half(op: Op, type: Type, value: Node) -> Node | None:
    """Computes a half of lanes' 64-bit integers from halves, which saves shuffling them."""
    upper = op is Op.HIGH
    half = high if upper else low
    args = value.args
    if value.op is Op.PACK:
        return args[1] if upper else args[0]
    if value.op in (Op.ZEXT, Op.SEXT):
        word = build(value.op, I32, args[0])
        if not upper:
            return word
        return const(I32, 0) if value.op is Op.ZEXT else build(Op.ASHR, I32, word, const(I32, 31))
    if not value.varying or not SPLITS.get():
        return None
    if value.op in BITWISE or (value.op in (Op.ADD, Op.SUB, Op.MUL) and not upper):
        return build(value.op, I32, half(args[0]), half(args[1]))
    if value.op in (Op.ADD, Op.SUB):
        a, b = args
        wrapped = (low(value), low(b)) if value.op is Op.ADD else (low(a), low(b))
        carry = build(Op.ZEXT, I32, build(Op.ULT, Type.BIT, *wrapped))
        return build(value.op, I32, build(value.op, I32, high(a), high(b)), carry)
    if value.op is Op.SELECT:
        return build(Op.SELECT, I32, args[0], half(args[1]), half(args[2]))
    if value.op in SHIFTS and args[1].constant is not None and args[0].op is not Op.MUL:
        halves = _shifted_halves(value.op, low(args[0]), high(args[0]), args[1].constant)
        return halves[1] if upper else halves[0]
    return None


def _shifted_halves(op: Op, low: Node, high: Node, count: int) -> tuple[Node, Node]:
    def shift(op: Op, word: Node, by: int) -> Node:
        return build(op, I32, word, const(I32, by))

    zero = const(I32, 0)
    if op is Op.SHL:
        if count >= 32:
            return zero, shift(op, low, count - 32)
        across = shift(Op.LSHR, low, 32 - count)
        return shift(op, low, count), build(Op.OR, I32, shift(op, high, count), across)
    if count >= 32:
        return shift(op, high, count - 32), shift(op, high, 31) if op is Op.ASHR else zero
    across = shift(Op.SHL, high, 32 - count)
    return build(Op.OR, I32, shift(Op.LSHR, low, count), across), shift(op, high, count)


def _lane_bit(op: Op, type: Type, bits: Node) -> Node | None:
    if bits.constant in (0, bits.type.ones):
        return TRUE if bits.constant else FALSE
    if bits.op is Op.SELECT and [arg.constant for arg in bits.args[1:]] == [bits.type.ones, 0]:
        return bits.args[0]
    return bits.args[0] if bits.op is Op.BALLOT else None


def _ballot(op: Op, type: Type, bit: Node) -> Node | None:
    return None if bit.varying else build(Op.SEXT, type, bit)


def _from_lane(op: Op, type: Type, value: Node, lane: Node) -> Node | None:
    if not value.varying or lane.op is Op.LANE_ID:
        return value
    return build(Op.READ_LANE, type, value, lane) if op is Op.PULL and not lane.varying else None


_RULES: dict[Op, Callable[..., Node | None]] = {
    **dict.fromkeys((Op.ADD, Op.SUB, Op.MUL, *BITWISE, *SHIFTS), _arithmetic),
    **dict.fromkeys((Op.EQ, Op.ULT, Op.SLT), _compare),
    **dict.fromkeys((Op.ZEXT, Op.SEXT, Op.TRUNC, Op.BITCAST), _convert),
    **dict.fromkeys((Op.LOW, Op.HIGH), _half),
    **dict.fromkeys((Op.READ_LANE, Op.PULL), _from_lane),
    Op.SELECT: _select,
    Op.PACK: _pack,
    Op.LANE_BIT: _lane_bit,
    Op.BALLOT: _ballot,
}


def with_args(node: Node, *args: Node) -> Node:
    """The same operation on other arguments."""
    if args == node.args:
        return node
    if node.attr is None:
        return build(node.op, node.type, *args)
    return intern(node.op, node.type, args, node.attr)
