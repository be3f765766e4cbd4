"""Emits what generated code does with the native structs: the wave, its records and the thread."""

import itertools
from array import array
from collections.abc import Sequence
from functools import cache

from rukh.cache import digest
from rukh.engine.cpu._native import ffi
from rukh.engine.cpu.lower.chunks import ChunkEmitter
from rukh.engine.cpu.records import RECORD_BYTES
from rukh.llvm.emitter import WEIGHTS, Value

# Handlers jump from one to the next with the wave's context in registers, and save none.
CONVENTION = "preserve_nonecc"
WAVE, RECORD, THREAD = (Value("ptr", name) for name in ("%wave", "%record", "%thread"))
FUEL = Value("i64", "%fuel")
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512"'
_OWNERS = {"wave": WAVE, "record": RECORD, "thread": THREAD}


def context(record: Value = RECORD, fuel: Value = FUEL) -> str:
    """A handler's parameters, or the arguments of a call to one."""
    return f"{WAVE}, {record}, {THREAD}, {fuel}"


@cache
def offset_of(owner: str, field: str) -> int:
    """The offset of a field of a native struct, such as `rukh_wave`."""
    return int(ffi.offsetof(f"rukh_{owner}", field))


class Code(ChunkEmitter):
    """A stretch of a handler."""

    def field(self, owner: str, name: str, pointer: Value | None = None) -> Value:
        return self.at(pointer or _OWNERS[owner], offset_of(owner, name))

    def set_fields(self, owner: str, **values: Value) -> None:
        for name, value in values.items():
            self.store(value, self.field(owner, name))

    def target_of(self, record: Value = RECORD) -> Value:
        return self.load("ptr", self.field("record", "target", record), align=8)

    def store_merged(self, value: Value, pointer: Value, align: int = 1) -> None:
        """Stores a value that is blended with what is there. Unless it is volatile, LLVM makes it
        a masked store, which is many times slower on some hosts."""
        self.store(value, pointer, align, volatile=True)

    def call_helper(self, name: str, record: Value = RECORD, **arguments: Value) -> None:
        """Calls a C function, which finds its arguments in the thread's fields."""
        self.set_fields("thread", **arguments, record=record)
        shim, helper = (self.load("ptr", self.field("thread", field)) for field in ("shim", name))
        self.do(f"call preserve_allcc void {shim.name}({THREAD}, {helper})")

    def call_plainly(self, name: str, **arguments: Value) -> None:
        """The same, where few registers are live. It is quicker than keeping them all."""
        self.set_fields("thread", **arguments, record=RECORD)
        shim, helper = (self.load("ptr", self.field("thread", it)) for it in ("plain_shim", name))
        self.do(f"call void {shim.name}({THREAD}, {helper})")

    def go_to(self, record: Value = RECORD, fuel: Value = FUEL, handler: str = "handler") -> None:
        self.go_through(self.field("record", handler, record), record, fuel)

    def go_through(self, pointer: Value, record: Value = RECORD, fuel: Value = FUEL) -> None:
        """Jumps to the handler whose address is at the pointer."""
        self.go_on_in(self.load("ptr", pointer, align=8), record, fuel)

    def go_on_in(self, handler: Value, record: Value = RECORD, fuel: Value = FUEL) -> None:
        call = f"musttail call {CONVENTION} i32 {handler.name}({context(record, fuel)})"
        self.do(f"ret {self.fresh('i32', call)}")

    def set_bits(self, field: str, record: Value, bits: Value) -> None:
        """Notes something in a record. Threads share that, so only what is new is stored."""
        pointer = self.field("record", field, record)
        seen = self.load(bits.type, pointer)
        with self.rarely(self.is_zero(self.and_(seen, bits))):
            self.store(self.or_(seen, bits), pointer)

    def leave(self, status: int, record: Value = RECORD, fuel: Value = FUEL) -> None:
        """Returns to the scheduler."""
        self.set_fields("wave", next=record)
        self.set_fields("thread", fuel=fuel)
        self.do(f"ret i32 {status}")


class Function:
    """A function that is being written: a handler, whose instructions' records follow its own."""

    def __init__(self, name: str, has_mask_registers: bool = False) -> None:
        self.name, self._numbers = name, itertools.count()
        self._has_mask_registers = has_mask_registers
        self.entry = self.new_code()  # which has the buffers
        self.lines: list[str] = []  # that follow it
        self.needs: dict[str, str] = {}  # the declaration or definition of each global that it uses

    def new_code(self) -> Code:
        return Code(self._numbers, self._has_mask_registers)

    def record(self, code: Code, instruction: int) -> Value:
        return code.at(RECORD, instruction * RECORD_BYTES)

    def site(self, code: Code, instruction: int) -> Value:
        """The number of the instruction's TLB entry, as an i64."""
        site = code.field("record", "site", self.record(code, instruction))
        return code.zext(code.load("i32", site), "i64")

    def failure(self) -> str:
        """The label to which a guard goes if it fails."""
        raise NotImplementedError("a handler has no guards")

    def constant(self, type: str, value: str) -> Value:
        name = f"@c{digest(value.encode()).hex()[:16]}"
        self.needs[name] = f"{name} = private unnamed_addr constant {type} {value}, align 64"
        return Value("ptr", name)

    def table(self, words: Sequence[int]) -> Value:
        """A pointer to constant words."""
        escaped = array("I", words).tobytes().hex("\\")
        return self.constant(f"[{4 * len(words)} x i8]", f'c"\\{escaped}"')

    def text(self, first: Code) -> str:
        """Its definition, which goes on in `first` once it has its buffers."""
        header = f"define {CONVENTION} i32 @{self.name}({context()}) {_ATTRIBUTES} {{"
        start = f"br label %{first.entry}"
        return "\n".join([header, *self.entry.lines, start, *first.lines, *self.lines, "}", ""])


def module(definitions: dict[str, str], needs: dict[str, str]) -> str:
    """Both are by the name of a global."""
    others = (text for name, text in needs.items() if name not in definitions)
    return "\n".join([*definitions.values(), *others, WEIGHTS])
