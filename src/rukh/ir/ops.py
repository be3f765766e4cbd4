"""The operations that instructions are written in, and that back ends implement.

A node is one value: uniform (one for the wave) or varying (one for each lane). Pure nodes are
interned, so equal expressions are the same object.
"""

import operator
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from rukh import forks


class Type(Enum):
    BIT = (1, False)
    I16 = (16, False)
    I32 = (32, False)
    I64 = (64, False)
    F16 = (16, True)  # only converted and reinterpreted; arithmetic is done in wider types
    F32 = (32, True)
    F64 = (64, True)

    def __init__(self, bits: int, is_float: bool) -> None:
        self.bits = bits
        self.is_float = is_float
        self.ones = (1 << bits) - 1

    __hash__ = object.__hash__


class Trait(set["Op"]):
    """A property of operations, as the set of those that are declared with it."""

    def __init__(self, *implied: "Trait") -> None:
        self._implied = implied

    def declare(self, op: "Op") -> None:
        self.add(op)
        for trait in self._implied:
            trait.declare(op)


VARYING, UNIFORM = Trait(), Trait()  # the result is so, whatever the arguments are
IN_LANE = Trait()  # a lane's result is a function of that lane's arguments
PERMUTES = Trait()  # each lane's result comes from another lane
BINARY, COMPARISON, CONVERSION = Trait(IN_LANE), Trait(IN_LANE), Trait(IN_LANE)  # as in LLVM
COMMUTATIVE = Trait()
SIGNED, UNSIGNED = Trait(), Trait()  # narrow arguments must be extended in this way
WIDENS = Trait()  # on 16 bits it gives the lower half of what it gives on words
MOVES = Trait()  # it only copies bits, to fixed places
STEERED = Trait()  # it copies its first argument's bits, to places that the others choose
POINTER = Trait()  # given a pointer, its result may point into the same allocation
PASSES_NANS = Trait()  # its result is a NaN if any argument is
BITWISE = Trait(BINARY, COMMUTATIVE, WIDENS)
SHIFTS = Trait(BINARY, STEERED, WIDENS)


class _Is:
    """An operation's declaration. `fold` computes it on integer constants. `llvm` is LLVM's name
    for the instruction, predicate or intrinsic, where that is not the operation's own."""

    def __init__(
        self, *traits: Trait, fold: Callable[..., int] | None = None, llvm: str = ""
    ) -> None:
        self.traits, self.fold, self.llvm = traits, fold, llvm


class Op(Enum):
    CONST = _Is()  # the bits are `attr`

    # Integers. A shift's count is below the width. Counting the zeros of zero gives the width.
    ADD = _Is(BINARY, COMMUTATIVE, WIDENS, POINTER, fold=operator.add)
    SUB = _Is(BINARY, WIDENS, POINTER, fold=operator.sub)
    MUL = _Is(BINARY, COMMUTATIVE, WIDENS, fold=operator.mul)
    AND = _Is(BITWISE, POINTER, fold=operator.and_)
    OR = _Is(BITWISE, POINTER, fold=operator.or_)
    XOR = _Is(BITWISE, fold=operator.xor)
    SHL = _Is(SHIFTS, fold=operator.lshift)
    LSHR = _Is(SHIFTS, UNSIGNED, fold=operator.rshift)
    ASHR = _Is(SHIFTS, SIGNED, fold=operator.rshift)
    UMIN = _Is(IN_LANE, UNSIGNED, WIDENS, fold=min)
    UMAX = _Is(IN_LANE, UNSIGNED, WIDENS, fold=max)
    SMIN = _Is(IN_LANE, SIGNED, WIDENS, fold=min)
    SMAX = _Is(IN_LANE, SIGNED, WIDENS, fold=max)
    # The sum of the products of two words' bytes. `attr` says of each word whether they are signed.
    DOT_BYTES = _Is(IN_LANE)
    CTPOP = _Is(IN_LANE, fold=int.bit_count)
    CTLZ = _Is(IN_LANE)
    CTTZ = _Is(IN_LANE)
    BITREVERSE = _Is(IN_LANE, MOVES)
    EQ = _Is(COMPARISON, COMMUTATIVE, fold=operator.eq)
    ULT = _Is(COMPARISON, UNSIGNED, fold=operator.lt)
    SLT = _Is(COMPARISON, SIGNED, fold=operator.lt)

    # IEEE floats, rounded to nearest even, with subnormals. FEQ, FLT and FLE are false for NaN.
    FADD = _Is(BINARY, PASSES_NANS)
    FSUB = _Is(BINARY, PASSES_NANS)
    FMUL = _Is(BINARY, PASSES_NANS)
    FDIV = _Is(BINARY, PASSES_NANS)  # `attr` may be NEGATIVE_NAN
    FMA = _Is(IN_LANE, PASSES_NANS)
    SQRT = _Is(IN_LANE, PASSES_NANS)
    FLOOR = _Is(IN_LANE)
    CEIL = _Is(IN_LANE)
    FTRUNC = _Is(IN_LANE, llvm="trunc")
    ROUNDEVEN = _Is(IN_LANE)
    FEQ = _Is(COMPARISON, llvm="oeq")
    FLT = _Is(COMPARISON, llvm="olt")
    FLE = _Is(COMPARISON, llvm="ole")
    ORDERED = _Is(COMPARISON, llvm="ord")  # neither is a NaN
    # (result, *operands): an instruction's result, with the card's NaN in place of the host's. Only
    # compiled regions have it, and `attr` is a `NanRule`. See `rukh.isa.nans`.
    PICK_NAN = _Is(IN_LANE, PASSES_NANS)

    # Changes of type. FPTOSI and FPTOUI give any value for an input that is out of range.
    ZEXT = _Is(CONVERSION, MOVES, POINTER, fold=int)
    SEXT = _Is(CONVERSION, MOVES, SIGNED, fold=int)
    TRUNC = _Is(CONVERSION, MOVES, fold=int)
    BITCAST = _Is(CONVERSION, MOVES, POINTER, fold=int)
    FPEXT = _Is(CONVERSION, PASSES_NANS)
    FPTRUNC = _Is(CONVERSION, PASSES_NANS)
    SITOFP = _Is(CONVERSION)
    UITOFP = _Is(CONVERSION)
    FPTOSI = _Is(CONVERSION)
    FPTOUI = _Is(CONVERSION)
    LOW = _Is(IN_LANE, MOVES, POINTER, fold=int)  # the halves of an I64
    HIGH = _Is(IN_LANE, MOVES, POINTER, fold=lambda value: value >> 32)
    PACK = _Is(IN_LANE, MOVES, POINTER, fold=lambda low, high: low | high << 32)
    SELECT = _Is(IN_LANE, WIDENS, POINTER)  # with `attr` SHORTCUT, see `rukh.ir.values.usually`

    # Only in a matrix product's `Shortcut`. `rukh.ir.matrix` describes them.
    PEAK = _Is()
    FLOORED_SUM = _Is()

    # Between lanes. A lane number is below the wave's size.
    LANE_ID = _Is(VARYING)
    TABLE = _Is(VARYING)  # `attr` has a word for each lane
    LANE_BIT = _Is(VARYING, MOVES)  # (uniform bits): each lane's own bit
    BALLOT = _Is(UNIFORM, MOVES)  # (varying bit): the inverse
    READ_LANE = _Is(UNIFORM, STEERED, POINTER)  # (value, uniform lane)
    ROW_SHUFFLE = _Is(PERMUTES, MOVES)  # (value): in each row of 16, lane n takes from `attr[n]`
    PULL = _Is(VARYING, PERMUTES, STEERED)  # (value, lane): each takes from the lane it names
    # (value, lane, bit): lanes with the bit send; the highest sender wins; other lanes get 0.
    PUSH = _Is(VARYING, PERMUTES, STEERED)

    # State as it was when the IR block began.
    SCALAR = _Is()  # (slot)
    VECTOR = _Is(VARYING)  # (register)
    SOURCE = _Is(VARYING)  # (location, constant): a vector register, or a slot ORed with constant
    PARAMETER = _Is()  # word `attr` of the instruction, in code that serves many instructions
    PC = _Is()  # the address of the IR block's `attr`th instruction, or of the one after its last
    SCRATCH_BASE = _Is()  # the global address of the wave's scratch
    LDS_BYTES = _Is()  # of the workgroup, rounded up to the card's unit
    DOORBELL = _Is()  # the number of the wave's queue
    GROUP_WAVES = _Is()  # how many a full workgroup has

    # Results of effects, which `attr` identifies.
    RESULT = _Is()  # `attr` is the effect and a word's number
    ARGUMENT = _Is()  # in an atomic's update, word `attr` of the old value followed by the data

    def __init__(self, declaration: _Is) -> None:
        self.fold, self.llvm = declaration.fold, declaration.llvm or self.name.lower()
        for trait in declaration.traits:
            trait.declare(self)

    __hash__ = object.__hash__


SHORTCUT = "shortcut"
# The `attr` of an FDIV that gives a card's NaN for zero by zero, and for infinity by infinity.
NEGATIVE_NAN = "negative NaN"


class NanRule(NamedTuple):
    """The `attr` of a PICK_NAN."""

    quiets: bool  # whether a signalling NaN is made quiet
    lanes: "Node"  # those that run the instruction, among those that began the IR block
    is_likely: bool  # whether the instruction has been seen to give a NaN


@dataclass(eq=False, repr=False, slots=True, weakref_slot=True)
class Node:
    op: Op
    type: Type
    args: tuple["Node", ...]
    attr: Hashable
    varying: bool
    constant: int | None = None  # the bits, if they are known

    @property
    def number(self) -> int:
        """The `attr` of a CONST, a PARAMETER, a PC, an ARGUMENT or a PEAK."""
        assert isinstance(self.attr, int)
        return self.attr

    @property
    def words(self) -> tuple[int, ...]:
        """The `attr` of a TABLE."""
        assert isinstance(self.attr, tuple)
        return self.attr

    @property
    def nan_rule(self) -> NanRule:
        """The `attr` of a PICK_NAN."""
        assert isinstance(self.attr, NanRule)
        return self.attr

    def __repr__(self) -> str:
        parts = [repr(arg) for arg in self.args] + ([] if self.attr is None else [repr(self.attr)])
        return f"{self.op.name.lower()}.{self.type.name.lower()}({', '.join(parts)})"


_interned: WeakValueDictionary[Hashable, Node] = WeakValueDictionary()
_adding = threading.Lock()  # or two threads could each get their own node for one expression
forks.free_in_child(_adding)


def intern(op: Op, type: Type, args: tuple[Node, ...] = (), attr: Hashable = None) -> Node:
    """The node for this expression, exactly as written."""
    key = (op, type, args, attr)
    node = _interned.get(key)
    if node is None:
        varying = op in VARYING or (op not in UNIFORM and any(arg.varying for arg in args))
        bits = attr if op is Op.CONST and isinstance(attr, int) else None
        with _adding:
            node = _interned.setdefault(key, Node(op, type, args, attr, varying, bits))
    return node


@lru_cache(maxsize=1 << 14)
def const(type: Type, bits: int) -> Node:
    return intern(Op.CONST, type, (), bits & type.ones)


def table(words: Sequence[int]) -> Node:
    """A constant for each lane."""
    if len(set(words)) == 1:
        return const(Type.I32, words[0])
    return intern(Op.TABLE, Type.I32, (), tuple(word & Type.I32.ones for word in words))


def has_shortcut(node: Node) -> bool:
    """Whether it is a `usually` whose general case is worth a branch."""
    return node.attr is SHORTCUT and node.args[2].varying


def register_at(location: Node) -> Node:
    """A vector register, as it was when the IR block began."""
    return intern(Op.VECTOR, Type.I32, (location,))


TRUE = const(Type.BIT, 1)
FALSE = const(Type.BIT, 0)
