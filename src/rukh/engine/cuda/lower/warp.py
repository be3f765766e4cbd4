"""IR for what a warp does together, and for the launch's parameters."""

from collections.abc import Iterator, Sequence
from functools import reduce
from typing import NamedTuple

from rukh.engine.cuda.abi import WARP, Kind, offset_of
from rukh.engine.cuda.callers import Caller
from rukh.engine.cuda.translation import SYMBOL
from rukh.ir.block import Space
from rukh.ir.ops import Node, Op, Type
from rukh.llvm.emitter import ALWAYS, Operand, Value, constant, i32, i64
from rukh.llvm.operations import NodeEmitter

ATTRIBUTES = """
attributes #0 = { nounwind willreturn memory(none) }
attributes #1 = { nounwind willreturn convergent memory(none) }
attributes #2 = { nounwind }"""
_PURE, _COLLECTIVE, _EFFECT = range(3)  # the numbers of those attributes

_PARAMETERS = f"{SYMBOL}_param_0"
_TYPES = {"b": "i1", "r": "i32", "l": "i64", "f": "float", "n": "i32", "m": "i64"}  # by constraint
_TYPES |= {"d": "double", "h": "i16"}
_LETTERS = {"i16": "h", "i32": "r", "i64": "l", "float": "f", "double": "d"}
_INTEGERS = {"half": "i16", "float": "i32", "double": "i64"}


Row = tuple[tuple[Value, ...], ...]  # some registers, half by half


class Lanes(NamedTuple):
    """What each thread asks `serve` for. The parts are put together only at the call, or LLVM
    would keep each in a register throughout a loop."""

    address: Value = i64(0)  # an i64 if it is global, else an i32
    constant: int = 0
    mask: Value = ALWAYS
    length: Value = i32(1)
    data: Sequence[Value] = ()


class Manner(NamedTuple):
    """How a `Caller` is to make an access."""

    entry: int = 0  # the offset in the parameters of a likely one
    is_coherent: bool = False
    keeps_order: bool = False
    ends_quietly: bool = False


_PLAIN = Manner()


class Carry(NamedTuple):
    """The addition of words that a bit is the carry of."""

    sum: Value
    a: Value
    b: Value
    under: Value = ALWAYS  # in the lanes that have this bit


def operands(first: int, count: int) -> str:
    """Some of an inline instruction's operands, as PTX writes a vector."""
    return "{" + ", ".join(f"${first + n}" for n in range(count)) + "}"


class Warp(NodeEmitter):
    """A stretch of a warp's code. The methods that make inline PTX take the constraints of outputs
    and inputs, as in `r=bl`. Constants are `n`, or `m` if they have 64 bits."""

    def __init__(self, numbers: Iterator[int], wave_size: int, variables: dict[str, str]) -> None:
        """`variables` are the types of the function's stack variables, by name."""
        super().__init__(numbers)
        self._variables = variables
        self.wave_size = wave_size
        self._effects, self._synced_at = 0, -1
        self.dealt: dict[Row, Row] = {}  # for loaded registers, their dealt copies
        self.halves = range(wave_size // WARP)
        self.carries: dict[Value, Carry] = {}  # by the bit or word that holds each

    def _inline(
        self, text: str, constraints: str, values: Sequence[Operand], kind: int
    ) -> list[Value]:
        outputs, inputs = constraints.split("=")
        types = [_TYPES[letter] for letter in outputs]
        result = f"{{{', '.join(types)}}}" if len(types) > 1 else "".join(types) or "void"
        # An effect may write its results before it has read all its inputs.
        written, asm = ("=&", "asm sideeffect") if kind == _EFFECT else ("=", "asm")
        listed = ",".join([*(written + letter for letter in outputs), *inputs.replace("m", "n")])
        given = ", ".join(
            str(constant(_TYPES[letter], value) if isinstance(value, int) else value)
            for letter, value in zip(inputs, values, strict=True)
        )
        text = text.replace("\n", " ")
        call = f'call {result} {asm} "{text}", "{listed}"({given}) #{kind}'
        if not outputs:
            self.do(call)
            return []
        found = (self.fresh if kind == _EFFECT else self.op)(result, call)
        if len(outputs) == 1:
            return [found]
        return [self.op(type, f"extractvalue {found}, {n}") for n, type in enumerate(types)]

    def pure(self, text: str, constraints: str, *values: Operand) -> Value:
        return self._inline(text, constraints, values, _PURE)[0]

    def native(self, text: str, type: str, values: Sequence[Value]) -> Value:
        """Like `pure`, with the constraints that the types call for."""
        given = [self.bitcast(value, "i16") if value.type == "half" else value for value in values]
        inputs = "".join(_LETTERS[value.type] for value in given)
        return self.bitcast(self.pure(text, f"{_LETTERS.get(type, 'h')}={inputs}", *given), type)

    def collective(self, text: str, constraints: str, *values: Operand) -> list[Value]:
        return self._inline(text, constraints, values, _COLLECTIVE)

    def effect(self, text: str, constraints: str = "=", *values: Operand) -> list[Value]:
        self._effects += 1
        return self._inline(text, constraints, values, _EFFECT)

    def begin(self, label: str) -> None:
        super().begin(label)
        self._effects += 1

    def sync(self, text: str = "bar.warp.sync -1;") -> None:
        """Keeps ptxas from moving accesses across. To it, those of other threads seem unrelated."""
        if self._synced_at != self._effects or not text.startswith("bar.warp"):
            self.effect(text)
        self._synced_at = self._effects

    def parameter(self, field: str | int, constraint: str = "r", index: int = 0) -> Value:
        offset = (offset_of(field) if isinstance(field, str) else field) + 4 * index
        pointer, type = self.at(Value("ptr", "%parameters"), offset), _TYPES[constraint]
        return self.op(type, f"load {type}, {pointer}, !invariant.load !{{}}")

    def declare(self, name: str, type: str) -> Value:
        """The pointer to a variable. All but arrays start as zero."""
        self._variables[name] = type
        return Value("ptr", f"%{name}")

    def read(self, name: str, type: str = "i32") -> Value:
        return self.load(type, self.declare(name, type), align=None)

    def write(self, name: str, value: Value) -> None:
        self.store(value, self.declare(name, value.type), align=None)

    def special(self, name: str) -> Value:
        return self.op("i32", f"call i32 @llvm.nvvm.read.ptx.sreg.{name}()")

    def operation(self, node: Node, values: Sequence[Value]) -> Value:
        if node.op is not Op.CTTZ:  # for which LLVM would branch around zero
            return super().operation(node, values)
        (bits,) = values
        padded = bits if node.type is Type.I64 else self.or_(self.zext(bits, "i64"), 1 << 32)
        count = self.pure("{ .reg .b64 t; brev.b64 t, $1; clz.b64 $0, t; }", "r=l", padded)
        return self.zext(count, bits.type)

    def test(self, word: Value, mask: Operand) -> Value:
        return self.is_nonzero(self.and_(word, mask))

    @property
    def thread(self) -> Value:
        """The thread's number in its warp."""
        return self.and_(self.special("tid.x"), WARP - 1)

    @property
    def wave(self) -> Value:
        """The wave's number in its workgroup."""
        return self.lshr(self.special("tid.x"), 5)

    def lane(self, half: int) -> Value:
        return self.or_(self.thread, WARP * half)

    def own_bit(self, word: Value) -> Value:
        return self.test(word, self.shl(1, self.thread))

    def ballot(self, bit: Value) -> Value:
        return self.collective("vote.sync.ballot.b32 $0, $1, -1;", "r=b", bit)[0]

    def any(self, bits: Sequence[Value]) -> Value:
        """Whether any thread has any of the bits. LLVM often finds that none can."""
        bit = reduce(self.or_, bits)
        voted = self.collective("vote.sync.any.pred $0, $1, -1;", "b=b", bit)[0]
        return self.select(self.intrinsic("is.constant", bit), bit, voted)

    def from_thread(self, value: Value, thread: Operand, mode: str = "idx") -> Value:
        """The value, of any type, as another thread has it."""
        integer = _INTEGERS.get(value.type, value.type)
        text = f"shfl.sync.{mode}.b32 $0, $1, $2, 31, -1;"
        bits = self.bitcast(value, integer)
        words = self.split(bits) if integer == "i64" else [self.zext(bits, "i32")]
        moved = self.join(*(self.collective(text, "r=rr", word, thread)[0] for word in words))
        return self.bitcast(self.trunc(moved, integer), value.type)

    def serve(
        self,
        kind: Kind,
        site: int,
        halves: Sequence[Lanes],
        results: int = 0,
        manner: Manner = _PLAIN,
    ) -> list[list[Value]]:
        """Calls a `Caller`. Gives so many words for each half."""
        entry, *orders = manner
        caller = Caller(kind.pack(), len(halves), len(halves[0].data), results, *orders)
        count, letters = len(halves) * results, "ml" if kind.space is Space.GLOBAL else "nr"
        text = ["{ .reg .b32 t, n0, n1; .reg .b64 a; mov.u32 t, frame;"]
        text.append(f"mov.u64 a, {_PARAMETERS}; cvta.param.u64 a, a;")
        arguments = ["t", f"${count}", "a", str(entry), f"${count + 1}"]
        values: list[Operand] = [site, halves[0].constant]
        for half, lanes in enumerate(halves):
            own = lanes.address, lanes.mask, lanes.length, *lanes.data
            address, mask, length, *data = (f"${count + len(values) + n}" for n in range(len(own)))
            text.append(f"selp.b32 n{half}, {length}, 0, {mask};")
            arguments += [address, f"n{half}", *data]
            values += own
        call = f"{caller.result}; call.uni (result)," if results else "call.uni"
        text.append(f"{call} {caller.name}, ({', '.join(arguments)});")
        text += [f"ld.param.b32 ${n}, [result+{4 * n}];" for n in range(count)]
        inputs = f"n{letters[0]}" + f"{letters[1]}br{'r' * caller.data}" * len(halves)
        words = self.effect(" ".join([*text, "}"]), f"{'r' * count}={inputs}", *values)
        return [words[half * results :][:results] for half in range(len(halves))]

    def scratch_offset(self) -> Value:
        """The offset of the wave's part of the queue's scratch. Each workgroup has its own."""
        slot = self.special("ctaid.z")
        for count, index in ("nctaid.y", "ctaid.y"), ("nctaid.x", "ctaid.x"), ("ntid.x", "tid.x"):
            slot = self.add(self.mul(slot, self.special(count)), self.special(index))
        size = self.zext(self.parameter("scratch_wave_bytes"), "i64")
        return self.mul(self.zext(self.lshr(slot, 5), "i64"), size)

    def lds(self) -> Value:
        return self.pure("mov.u32 $0, lds;", "r=")

    def frames(self) -> Value:
        """The address of the thread's local memory."""
        return self.pure("mov.u32 $0, frame;", "r=")
