"""Typed values with Python's operators: what an instruction's meaning is written in.

A value stands for one number in each lane, or one for the whole wave; the same code serves both.
Operands of an operator have one type, and a Python number takes the other operand's.
"""

import builtins
import struct
from collections.abc import Callable, Sequence
from contextvars import Context, ContextVar
from typing import ClassVar, Self, TypeVar

from rukh.ir.ops import SHORTCUT, Node, Op, Type, const, intern
from rukh.ir.simplify import build, high, invert, low

V = TypeVar("V", bound="Value")


# Set by `rukh.isa.rounding`. From an operation, its operands and the nearest result, it gives the
# result that the wave's mode calls for.
Correction = Callable[[Op, Sequence["Int | Float"], "Float"], "Float"]
CORRECTION: ContextVar[Correction | None] = ContextVar("correction", default=None)


def _rounded(op: Op, operands: Sequence["Int | Float"], nearest: Callable[[], V]) -> V:
    correct = CORRECTION.get()
    if correct is None:
        return nearest()
    # In an empty context, the operations that these two use round to nearest.
    return Context().run(lambda: correct(op, operands, nearest()))  # type: ignore[arg-type, return-value]


class Value:
    type: ClassVar[Type]
    __slots__ = ("node",)

    def __init__(self, value: Node | float) -> None:
        self.node: Node = value if isinstance(value, Node) else const(self.type, self._bits(value))
        assert self.node.type is self.type, f"{self.node.type} as {self.__class__.__name__}"

    @classmethod
    def _bits(cls, number: float) -> int:
        assert isinstance(number, int), f"{number} as {cls.__name__}"
        return number

    @classmethod
    def of(cls, value: "Value | float") -> Self:
        """`value` itself, which must have this type, or a Python number as this type."""
        if isinstance(value, Value):
            assert isinstance(value, cls), f"{value.__class__.__name__} as {cls.__name__}"
            return value
        return cls(value)

    def _apply(self, op: Op, *others: "Self | float") -> Self:
        return self.__class__(build(op, self.type, self.node, *map(self._node_of, others)))

    @classmethod
    def _node_of(cls, value: "Value | float") -> Node:
        """As `of` has it, but sooner."""
        if isinstance(value, cls):
            return value.node
        assert not isinstance(value, Value), f"{value.__class__.__name__} as {cls.__name__}"
        return const(cls.type, cls._bits(value))

    def _test(self, op: Op, other: "Self | float") -> "Mask":
        return Mask(build(op, Type.BIT, self.node, self.of(other).node))

    def bitcast(self, to: builtins.type[V]) -> V:
        """The same bits as another type of the same width."""
        assert to.type.bits == self.type.bits
        return to(build(Op.BITCAST, to.type, self.node))

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the wave runs; use select")


class Bits(Value):
    __slots__ = ()

    def __and__(self, other: Self | int) -> Self:
        return self._apply(Op.AND, other)

    def __or__(self, other: Self | int) -> Self:
        return self._apply(Op.OR, other)

    def __xor__(self, other: Self | int) -> Self:
        return self._apply(Op.XOR, other)

    def __invert__(self) -> Self:
        return self.__class__(invert(self.node))


class Mask(Bits):
    """A condition: a bit for each lane, or a single one such as SCC."""

    type = Type.BIT
    __slots__ = ()

    def to(self, to: "builtins.type[N]") -> "N":
        """1 or 0."""
        return to(build(Op.ZEXT, to.type, self.node))


class Int(Bits):
    """Arithmetic wraps, and a shift takes its count modulo the width, as on the hardware."""

    signed: ClassVar[bool]
    min_value: ClassVar[int]
    max_value: ClassVar[int]
    __slots__ = ()

    def __init_subclass__(cls) -> None:
        cls.min_value = -(1 << (cls.type.bits - 1)) if cls.signed else 0
        cls.max_value = cls.type.ones + cls.min_value

    def __add__(self, other: Self | int) -> Self:
        return self._apply(Op.ADD, other)

    def __sub__(self, other: Self | int) -> Self:
        return self._apply(Op.SUB, other)

    def __rsub__(self, other: int) -> Self:
        return self.of(other) - self

    def __mul__(self, other: Self | int) -> Self:
        return self._apply(Op.MUL, other)

    def __neg__(self) -> Self:
        return 0 - self

    def _count(self, count: "Int | int") -> Self | int:
        last = self.type.bits - 1
        if isinstance(count, int):
            return count & last
        return (count & last).to(self.__class__)

    def __lshift__(self, count: "Int | int") -> Self:
        return self._apply(Op.SHL, self._count(count))

    def __rshift__(self, count: "Int | int") -> Self:
        return self._apply(Op.ASHR if self.signed else Op.LSHR, self._count(count))

    def __eq__(self, other: Self | int) -> Mask:  # type: ignore[override]
        return self._test(Op.EQ, other)

    def __ne__(self, other: Self | int) -> Mask:  # type: ignore[override]
        return ~(self == other)

    def __lt__(self, other: Self | int) -> Mask:
        return self._test(Op.SLT if self.signed else Op.ULT, other)

    def __gt__(self, other: Self | int) -> Mask:
        return self.of(other) < self

    def __le__(self, other: Self | int) -> Mask:
        return ~(self > other)

    def __ge__(self, other: Self | int) -> Mask:
        return ~(self < other)

    def min(self, other: Self | int) -> Self:
        return self._apply(Op.SMIN if self.signed else Op.UMIN, other)

    def max(self, other: Self | int) -> Self:
        return self._apply(Op.SMAX if self.signed else Op.UMAX, other)

    def bit(self, number: "Int | int") -> Mask:
        return (self >> number) & 1 != 0

    def field(self, start: "Int | int", width: int) -> Self:
        """`width` bits from bit `start` up, extended by this type's signedness."""
        spare = self.type.bits - width
        if self.signed:
            return self >> start << spare >> spare
        return (self >> start) & ((1 << width) - 1)

    def count_ones(self) -> Self:
        return self._apply(Op.CTPOP)

    def leading_zeros(self) -> Self:
        return self._apply(Op.CTLZ)

    def trailing_zeros(self) -> Self:
        return self._apply(Op.CTTZ)

    def reversed_bits(self) -> Self:
        return self._apply(Op.BITREVERSE)

    def to(self, to: builtins.type[V]) -> V:
        """As C converts: truncated, extended by this type's signedness, or rounded to a float."""
        if to.type.is_float and CORRECTION.get():
            return _rounded(Op.FPTRUNC, [self], lambda: self.to(to))
        if to is F16:  # an integer too big for F32 to hold exactly overflows F16 anyway
            return self.to(F32).to(to)
        if to.type.is_float:
            source = self.to(I32 if self.signed else U32) if self.type is Type.I16 else self
            return to(build(Op.SITOFP if self.signed else Op.UITOFP, to.type, source.node))
        extend = Op.SEXT if self.signed else Op.ZEXT
        return to(build(Op.TRUNC if to.type.bits < self.type.bits else extend, to.type, self.node))


N = TypeVar("N", bound=Int)


class U16(Int):
    type, signed = Type.I16, False
    __slots__ = ()

    def widen(self) -> "U32":
        return self.to(U32)


class I16(Int):
    type, signed = Type.I16, True
    __slots__ = ()

    def widen(self) -> "I32":
        return self.to(I32)


class U32(Int):
    type, signed = Type.I32, False
    __slots__ = ()

    def widen(self) -> "U64":
        return self.to(U64)


class I32(Int):
    type, signed = Type.I32, True
    __slots__ = ()

    def widen(self) -> "I64":
        return self.to(I64)


class U64(Int):
    type, signed = Type.I64, False
    __slots__ = ()

    @classmethod
    def pack(cls, low: U32, high: U32) -> Self:
        return cls(build(Op.PACK, cls.type, low.node, high.node))

    def low(self) -> U32:
        return U32(low(self.node))

    def high(self) -> U32:
        return U32(high(self.node))


class I64(Int):
    type, signed = Type.I64, True
    __slots__ = ()

    def low(self) -> U32:
        return U32(low(self.node))

    def high(self) -> I32:
        return I32(high(self.node))


class Float(Value):
    """IEEE arithmetic, rounded to nearest even. Which NaN an operation returns is not defined."""

    unsigned: ClassVar[builtins.type[Int]]  # the integer type of the same width
    fraction_bits: ClassVar[int]
    code: ClassVar[str]
    __slots__ = ()

    @classmethod
    def _bits(cls, number: float) -> int:
        return int.from_bytes(struct.pack("<" + cls.code, number), "little")

    @classmethod
    def from_bits(cls, bits: Int | int) -> Self:
        return cls.unsigned.of(bits).bitcast(cls)

    def bits(self) -> Int:
        return self.bitcast(self.unsigned)

    def _inexact(self, op: Op, *others: Self | float) -> Self:
        return _rounded(op, [self, *map(self.of, others)], lambda: self._apply(op, *others))

    def _sign_bit(self) -> int:
        return 1 << (self.type.bits - 1)

    def __add__(self, other: Self | float) -> Self:
        return self._inexact(Op.FADD, other)

    def __sub__(self, other: Self | float) -> Self:
        return self._inexact(Op.FSUB, other)

    def __rsub__(self, other: float) -> Self:
        return self.of(other) - self

    def __mul__(self, other: Self | float) -> Self:
        return self._inexact(Op.FMUL, other)

    def __truediv__(self, other: Self | float) -> Self:
        return self._inexact(Op.FDIV, other)

    def __rtruediv__(self, other: float) -> Self:
        return self.of(other) / self

    def __neg__(self) -> Self:
        *rest, top = words(self)  # as the neg modifier does it, which gives the same nodes
        return from_words(self.__class__, [*rest, top ^ (1 << min(self.type.bits, 32) - 1)])

    def __abs__(self) -> Self:
        return self.from_bits(self.bits() & ~self._sign_bit())

    def fma(self, factor: Self | float, addend: Self | float) -> Self:
        """`self * factor + addend`, rounded once."""
        return self._inexact(Op.FMA, factor, addend)

    def sqrt(self) -> Self:
        return self._inexact(Op.SQRT)

    def floor(self) -> Self:
        return self._apply(Op.FLOOR)

    def ceil(self) -> Self:
        return self._apply(Op.CEIL)

    def trunc(self) -> Self:
        return self._apply(Op.FTRUNC)

    def round_even(self) -> Self:
        return self._apply(Op.ROUNDEVEN)

    def __eq__(self, other: Self | float) -> Mask:  # type: ignore[override]
        return self._test(Op.FEQ, other)

    def __ne__(self, other: Self | float) -> Mask:  # type: ignore[override]
        """True for NaN, as in C."""
        return ~(self == other)

    def __lt__(self, other: Self | float) -> Mask:
        return self._test(Op.FLT, other)

    def __le__(self, other: Self | float) -> Mask:
        return self._test(Op.FLE, other)

    def __gt__(self, other: Self | float) -> Mask:
        return self.of(other) < self

    def __ge__(self, other: Self | float) -> Mask:
        return self.of(other) <= self

    def is_nan(self) -> Mask:
        return self != self

    def sign(self) -> Mask:
        """Whether the sign bit is set."""
        return self.bits() & self._sign_bit() != 0

    def copysign(self, other: Self) -> Self:
        return self.from_bits(abs(self).bits() | (other.bits() & self._sign_bit()))

    def flushed(self) -> Self:
        """With subnormals replaced by zero of the same sign."""
        if self.node.op is Op.SQRT:
            return self
        is_tiny = self.bits() & self._sign_bit() - (1 << self.fraction_bits) == 0
        return select(is_tiny, self.of(0.0).copysign(self), self)

    def to(self, to: builtins.type[V]) -> V:
        """Rounded to another float; or truncated to a 32-bit integer, if it is in range."""
        if not to.type.is_float:
            assert to.type is Type.I32
            source = self.to(F32) if self.type is Type.F16 else self
            return to(build(Op.FPTOSI if to is I32 else Op.FPTOUI, to.type, source.node))
        if to.type is self.type:
            return to(self.node)
        if to.type.bits < self.type.bits and CORRECTION.get():
            return _rounded(Op.FPTRUNC, [self], lambda: self.to(to))
        if {self.type, to.type} == {Type.F16, Type.F64}:
            return self._to_f32_odd().to(to)
        widens = to.type.bits > self.type.bits
        return to(build(Op.FPEXT if widens else Op.FPTRUNC, to.type, self.node))

    def _to_f32_odd(self) -> "F32":
        """Rounded to odd, after which rounding to F16 gives what one rounding would."""
        nearest = self.to(F32)
        if self.type is Type.F16:
            return nearest
        back, size = abs(nearest.to(self.__class__)), abs(self)
        toward_zero = nearest.bitcast(U32) - (back > size).to(U32)
        return (toward_zero | ((back > size) | (back < size)).to(U32)).bitcast(F32)


class F16(Float):
    """Computed in a type so much wider that rounding twice changes nothing."""

    type, unsigned, fraction_bits, code = Type.F16, U16, 10, "e"
    __slots__ = ()

    def _apply(self, op: Op, *others: "F16 | float") -> "F16":
        def computed_in(wide: builtins.type[Float]) -> tuple[Float, F16]:
            result = self.to(wide)._apply(op, *(self.of(other).to(wide) for other in others))
            return result, Context().run(lambda: result.to(F16))  # exact, or being corrected

        single, rounded = computed_in(F32)
        if op is not Op.FMA:
            return rounded
        # A fused sum can round to F32 just half-way between two halves, and then go the wrong way.
        bits = abs(single).bitcast(U32)
        is_subnormal = bits - 1 < F32._bits(2.0**-14) - 1
        return usually((bits & 0x1FFF != 0x1000) & ~is_subnormal, rounded, computed_in(F64)[1])

    def _test(self, op: Op, other: Self | float) -> Mask:
        return self.to(F32)._test(op, self.of(other).to(F32))


class BF16(Float):
    """The upper half of an F32. It is stored as F16 is, and only converted to F32."""

    type, unsigned, fraction_bits = Type.F16, U16, 7
    __slots__ = ()

    @classmethod
    def _bits(cls, number: float) -> int:
        return F32._bits(number) >> 16

    def to(self, to: builtins.type[V]) -> V:
        return (self.bits().to(U32) << 16).bitcast(F32).to(to)


class F32(Float):
    type, unsigned, fraction_bits, code = Type.F32, U32, 23, "f"
    __slots__ = ()


class F64(Float):
    type, unsigned, fraction_bits, code = Type.F64, U64, 52, "d"
    __slots__ = ()


def float_of(node: Node) -> Float:
    return {Type.F16: F16, Type.F32: F32, Type.F64: F64}[node.type](node)


def select(condition: Mask, if_true: V | float, if_false: V | float) -> V:
    """One of the two may be a Python number."""
    model = if_true if isinstance(if_true, Value) else if_false
    assert isinstance(model, Value)
    kind: type[V] = model.__class__
    choices = kind.of(if_true).node, kind.of(if_false).node
    return kind(build(Op.SELECT, kind.type, condition.node, *choices))


def usually(condition: Mask, shortcut: V, general: V) -> V:
    """`general`, which `shortcut` equals wherever the condition holds, as it nearly always does."""
    if condition.node.constant is not None:
        return select(condition, shortcut, general)
    nested = shortcut.node.attr is SHORTCUT and shortcut.node.args[0] is condition.node
    nodes = condition.node, shortcut.node.args[1] if nested else shortcut.node, general.node
    return general.__class__(intern(Op.SELECT, general.type, nodes, SHORTCUT))


def join(low: Value, high: Value) -> U32:
    """Two 16-bit values in one word."""
    return low.bitcast(U16).widen() | (high.bitcast(U16).widen() << 16)


def words(value: Value) -> list[U32]:
    """The registers that a value fills; a 16-bit one is zero-extended."""
    if value.type.bits == 64:
        return [value.bitcast(U64).low(), value.bitcast(U64).high()]
    return [value.bitcast(U32) if value.type.bits == 32 else value.bitcast(U16).widen()]


def from_words(kind: type[V], parts: list[U32]) -> V:
    """The inverse of `words`."""
    if kind.type.bits == 64:
        return U64.pack(*parts).bitcast(kind)
    return (parts[0] if kind.type.bits == 32 else parts[0].to(U16)).bitcast(kind)


def leaf(op: Op, number: int | None = None) -> U32:
    """A word that the back end supplies, such as a PARAMETER."""
    return U32(intern(op, Type.I32, (), number))


def lane_id() -> U32:
    return leaf(Op.LANE_ID)


def in_lane(value: U32, lane: U32) -> U32:
    return U32(build(Op.READ_LANE, Type.I32, value.node, lane.node))
