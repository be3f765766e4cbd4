"""IR for what a warp does together, and for the launch's parameters."""

from collections.abc import Iterator, Sequence
from ctypes import sizeof
from typing import NamedTuple

from rukh.engine.cpu.lower.arithmetic import element_type
from rukh.engine.cpu.lower.code import Code
from rukh.engine.cuda.abi import WARP, Frame, Kind, offset_of
from rukh.engine.cuda.ptx import SYMBOL, Caller
from rukh.ir.block import Space
from rukh.ir.ops import Type

TRUE, FALSE = "true", "false"
ATTRIBUTES = """
attributes #0 = { nounwind willreturn memory(none) }
attributes #1 = { nounwind willreturn convergent memory(none) }
attributes #2 = { nounwind }"""

_PARAMETERS = f"{SYMBOL}_param_0"
_TYPES = {"b": "i1", "r": "i32", "l": "i64", "f": "float", "n": "i32", "m": "i64"}  # by constraint
_PREPARE = f"{{ .reg .b64 a; mov.u64 a, {_PARAMETERS}; cvta.param.u64 a, a; " + "".join(
    f"st.local.b64 [frame+{Frame.parameters.offset + half * sizeof(Frame)}], a; " for half in (0, 1)
)


Row = tuple[tuple[str, ...], ...]  # some registers, half by half


class Lanes(NamedTuple):
    """What each thread asks `serve` for. The parts are put together only at the call, or LLVM
    would keep each in a register throughout a loop."""

    address: str = "0"  # an i64 if it is global, else an i32
    constant: int = 0
    mask: str = TRUE
    length: str = "1"
    data: Sequence[str] = ()


class Carry(NamedTuple):
    """The addition of words that a bit is the carry of."""

    sum: str
    a: str
    b: str
    under: str = TRUE  # in the lanes that have this bit


def operands(first: int, count: int) -> str:
    """Some of an inline instruction's operands, as PTX writes a vector."""
    return "{" + ", ".join(f"${first + n}" for n in range(count)) + "}"


class Warp(Code):
    """The methods that make inline PTX take the constraints of outputs and inputs, as in `r=bl`.
    Constants are `n`, or `m` if they are wide."""

    def __init__(self, numbers: Iterator[int], wave_size: int) -> None:
        super().__init__(numbers)
        self.wave_size = wave_size
        self._effects, self._synced_at = 0, -1
        self.dealt: dict[Row, Row] = {}  # loaded registers, and they again dealt
        self.halves = range(wave_size // WARP)
        self.carries: dict[str, Carry] = {}  # by the bit or word that holds each

    def _inline(self, text: str, constraints: str, values: Sequence[object], n: int) -> list[str]:
        outputs, inputs = constraints.split("=")
        types = ", ".join(_TYPES[letter] for letter in outputs)
        result = f"{{{types}}}" if len(outputs) > 1 else types or "void"
        written = "=&" if n == 2 else "="  # an effect may write its results before it has read all
        listed = ",".join([*(written + letter for letter in outputs), *inputs.replace("m", "n")])
        given = ", ".join(f"{_TYPES[k]} {v}" for k, v in zip(inputs, values, strict=True))
        text = text.replace("\n", " ")
        call = f'call {result} asm {"sideeffect " * (n == 2)}"{text}", "{listed}"({given}) #{n}'
        if not outputs:
            self.do(call)
            return []
        name = self.fresh(call) if n == 2 else self.op(call)
        if len(outputs) == 1:
            return [name]
        return [self.op(f"extractvalue {result} {name}, {k}") for k in range(len(outputs))]

    def pure(self, text: str, constraints: str, *values: object) -> str:
        return self._inline(text, constraints, values, 0)[0]

    def collective(self, text: str, constraints: str, *values: object) -> list[str]:
        return self._inline(text, constraints, values, 1)

    def effect(self, text: str, constraints: str = "=", *values: object) -> list[str]:
        self._effects += 1
        return self._inline(text, constraints, values, 2)

    def begin(self, label: str) -> None:
        super().begin(label)
        self._effects += 1

    def sync(self, text: str = "bar.warp.sync -1;") -> None:
        """Keeps ptxas from moving accesses across. To it, those of other threads seem unrelated."""
        if self._synced_at != self._effects or not text.startswith("bar.warp"):
            self.effect(text)
        self._synced_at = self._effects

    def parameter(self, field: str | int, constraint: str = "r", index: int = 0) -> str:
        offset = (offset_of(field) if isinstance(field, str) else field) + 4 * index
        pointer = self.at("%parameters", offset)
        return self.op(f"load {_TYPES[constraint]}, ptr {pointer}, !invariant.load !{{}}")

    def special(self, name: str) -> str:
        return self.op(f"call i32 @llvm.nvvm.read.ptx.sreg.{name}()")

    def words(self, name: str, a: object, b: object) -> str:
        return self.op(f"{name} i32 {a}, {b}")

    def wide(self, word: str) -> str:
        return self.op(f"zext i32 {word} to i64")

    def split(self, wide: str) -> list[str]:
        halves = wide, self.op(f"lshr i64 {wide}, 32")
        return [self.op(f"trunc i64 {half} to i32") for half in halves]

    def join(self, low: str, high: str) -> str:
        return self.op(f"or i64 {self.wide(low)}, {self.op(f'shl i64 {self.wide(high)}, 32')}")

    def select(self, condition: str, a: object, b: object, type: str = "i32") -> str:
        if condition == TRUE or a == b:
            return str(a)
        return self.op(f"select i1 {condition}, {type} {a}, {type} {b}")

    def negate(self, bit: str) -> str:
        return self.op(f"xor i1 {bit}, true")

    def either(self, bits: Sequence[str]) -> str:
        found = bits[0]
        for bit in bits[1:]:
            found = self.op(f"or i1 {found}, {bit}")
        return found

    def test(self, word: str, mask: object) -> str:
        return self.words("icmp ne", self.words("and", word, mask), 0)

    @property
    def thread(self) -> str:
        """Its number in the warp."""
        return self.words("and", self.special("tid.x"), WARP - 1)

    @property
    def wave(self) -> str:
        """Its number in the workgroup."""
        return self.words("lshr", self.special("tid.x"), 5)

    def own_bit(self, word: str) -> str:
        return self.test(word, self.words("shl", 1, self.thread))

    def ballot(self, bit: str) -> str:
        return self.collective("vote.sync.ballot.b32 $0, $1, -1;", "r=b", bit)[0]

    def any(self, bits: Sequence[str]) -> str:
        """The first test is for LLVM, which often finds that no thread can have the bit."""
        bit = self.either(bits)
        voted = self.collective("vote.sync.any.pred $0, $1, -1;", "b=b", bit)[0]
        return self.select(self.op(f"call i1 @llvm.is.constant(i1 {bit})"), bit, voted, "i1")

    def from_thread(self, type: Type, value: str, thread: object, mode: str = "idx") -> str:
        kind = element_type(type)
        if type is Type.I32:
            text = f"shfl.sync.{mode}.b32 $0, $1, $2, 31, -1;"
            return self.collective(text, "r=rr", value, thread)[0]
        bits = self.op(f"bitcast {kind} {value} to i{type.bits}")
        if type.bits == 64:
            moved = self.join(*(self.from_thread(Type.I32, w, thread) for w in self.split(bits)))
        elif type.bits == 32:
            moved = self.from_thread(Type.I32, bits, thread)
        else:
            word = self.from_thread(Type.I32, self.op(f"zext i{type.bits} {bits} to i32"), thread)
            moved = self.op(f"trunc i32 {word} to i{type.bits}")
        return self.op(f"bitcast i{type.bits} {moved} to {kind}")

    def serve(
        self, kind: Kind, site: int, halves: Sequence[Lanes], results: int = 0
    ) -> list[list[str]]:
        """Calls the function of that name in `support.ptx`. Gives so many words for each half."""
        if _PREPARE not in self._known:  # which forgets what not every path has done
            self.effect(_PREPARE + "}")
            self._known[_PREPARE] = ""
        caller = Caller(kind.pack(), len(halves), len(halves[0].data), results)
        count, letters = len(halves) * results, "ml" if kind.space is Space.GLOBAL else "nr"
        text = ["{ .reg .b32 t, n0, n1; mov.u32 t, frame;"]
        arguments = ["t", f"${count}", f"${count + 1}"]
        values: list[object] = [site, halves[0].constant]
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

    def scratch_offset(self) -> str:
        """Of the wave's part of the queue's scratch. Each workgroup of a launch has its own."""
        slot = self.special("ctaid.z")
        for count, index in ("nctaid.y", "ctaid.y"), ("nctaid.x", "ctaid.x"), ("ntid.x", "tid.x"):
            slot = self.words(
                "add", self.words("mul", slot, self.special(count)), self.special(index)
            )
        size = self.wide(self.parameter("scratch_wave_bytes"))
        return self.op(f"mul i64 {self.wide(self.words('lshr', slot, 5))}, {size}")

    def lds(self) -> str:
        return self.pure("mov.u32 $0, lds;", "r=")
