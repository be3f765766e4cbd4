"""The operations that instructions are written in, and that back ends implement.

A node is one value: uniform (one for the wave) or varying (one for each lane). Pure nodes are
interned, so equal expressions are the same object.
"""

import threading
from collections.abc import Hashable
from enum import Enum, auto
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


class Op(Enum):
    CONST = auto()  # the bits are `attr`

    # Integers. A shift's count is below the width. Counting the zeros of zero gives the width.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    SHL = auto()
    LSHR = auto()
    ASHR = auto()
    UMIN = auto()
    UMAX = auto()
    SMIN = auto()
    SMAX = auto()
    CTPOP = auto()
    CTLZ = auto()
    CTTZ = auto()
    BITREVERSE = auto()
    EQ = auto()
    ULT = auto()
    SLT = auto()

    # IEEE floats, rounded to nearest even, with subnormals. FEQ, FLT and FLE are false for NaN.
    FADD = auto()
    FSUB = auto()
    FMUL = auto()
    FDIV = auto()
    FMA = auto()
    SQRT = auto()
    FLOOR = auto()
    CEIL = auto()
    FTRUNC = auto()
    ROUNDEVEN = auto()
    FEQ = auto()
    FLT = auto()
    FLE = auto()

    # Changes of type. FPTOSI and FPTOUI give any value for an input that is out of range.
    ZEXT = auto()
    SEXT = auto()
    TRUNC = auto()
    BITCAST = auto()
    FPEXT = auto()
    FPTRUNC = auto()
    SITOFP = auto()
    UITOFP = auto()
    FPTOSI = auto()
    FPTOUI = auto()
    LOW = auto()  # the halves of an I64
    HIGH = auto()
    PACK = auto()  # (low, high)
    SELECT = auto()  # with `attr` SHORTCUT, see `rukh.ir.values.usually`

    # Between lanes. A lane number is below the wave's size.
    LANE_ID = auto()
    LANE_BIT = auto()  # (uniform bits): each lane's own bit
    BALLOT = auto()  # (varying bit): the inverse
    READ_LANE = auto()  # (value, uniform lane)
    ROW_SHUFFLE = auto()  # (value): in each row of 16 lanes, lane n takes from lane `attr[n]`
    PULL = auto()  # (value, lane): each lane takes the value of the lane it names
    PUSH = auto()  # (value, lane, bit): lanes with the bit send; the highest wins; others get 0

    # State as it was when the IR block began.
    SCALAR = auto()  # (slot)
    VECTOR = auto()  # (register)
    SOURCE = auto()  # (location, constant): a vector register, or a scalar slot ORed with constant
    PARAMETER = auto()  # word `attr` of the instruction, in code that serves many instructions
    PC = auto()  # the address of the IR block's `attr`th instruction, or of the one after its last
    SCRATCH_BASE = auto()  # the global address of the wave's scratch
    LDS_BYTES = auto()  # of the workgroup, rounded up to the card's unit
    DOORBELL = auto()  # the number of the wave's queue
    GROUP_WAVES = auto()  # how many a full workgroup has

    # Results of effects, which `attr` identifies.
    RESULT = auto()  # `attr` is the effect and a word's number
    ARGUMENT = auto()  # in an atomic's update, word `attr` of the old value followed by the data

    __hash__ = object.__hash__


SHORTCUT = "shortcut"
ALWAYS_VARYING = {Op.LANE_ID, Op.LANE_BIT, Op.PULL, Op.PUSH, Op.VECTOR, Op.SOURCE}
OPERATIONS = set(list(Op)[list(Op).index(Op.ADD) : list(Op).index(Op.SELECT) + 1])
ALWAYS_UNIFORM = {Op.BALLOT, Op.READ_LANE}


class Node:
    __slots__ = ("__weakref__", "args", "attr", "op", "type", "varying")

    def __init__(
        self, op: Op, type: Type, args: tuple["Node", ...], attr: Hashable, varying: bool
    ) -> None:
        self.op = op
        self.type = type
        self.args = args
        self.attr = attr
        self.varying = varying

    @property
    def constant(self) -> int | None:
        """The bits, if they are known."""
        return self.attr if self.op is Op.CONST else None  # type: ignore[return-value]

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
        varying = op in ALWAYS_VARYING or (
            op not in ALWAYS_UNIFORM and any(arg.varying for arg in args)
        )
        with _adding:
            node = _interned.setdefault(key, Node(op, type, args, attr, varying))
    return node


def const(type: Type, bits: int) -> Node:
    return intern(Op.CONST, type, (), bits & type.ones)


TRUE = const(Type.BIT, 1)
FALSE = const(Type.BIT, 0)
