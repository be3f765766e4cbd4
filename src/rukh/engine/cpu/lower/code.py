"""Emits what generated code does with the native structs: the wave, its records and the thread."""

from functools import cache

from rukh.engine.cpu._native import ffi
from rukh.engine.cpu.lower.chunks import ChunkEmitter
from rukh.llvm.emitter import Value

RECORD_BYTES: int = ffi.sizeof("rukh_record")

# Handlers jump from one to the next with the wave's context in registers, and save none.
CONVENTION = "preserve_nonecc"
WAVE, RECORD, THREAD = (Value("ptr", name) for name in ("%wave", "%record", "%thread"))
FUEL = Value("i64", "%fuel")
_OWNERS = {"wave": WAVE, "record": RECORD, "thread": THREAD}


def context(record: Value = RECORD, fuel: Value = FUEL) -> str:
    """A handler's parameters, or the arguments of a call to one."""
    return f"{WAVE}, {record}, {THREAD}, {fuel}"


@cache
def offset_of(owner: str, field: str) -> int:
    """The offset of a field of `rukh_wave`, `rukh_record`, `rukh_thread` or `rukh_tlb_entry`."""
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

    def go_to(self, record: Value = RECORD, fuel: Value = FUEL, handler: str = "handler") -> None:
        self.go_through(self.field("record", handler, record), record, fuel)

    def go_through(self, pointer: Value, record: Value = RECORD, fuel: Value = FUEL) -> None:
        """Jumps to the handler whose address is at the pointer."""
        address = self.load("ptr", pointer, align=8)
        call = f"musttail call {CONVENTION} i32 {address.name}({context(record, fuel)})"
        self.do(f"ret {self.fresh('i32', call)}")

    def leave(self, status: int, record: Value = RECORD, fuel: Value = FUEL) -> None:
        """Returns to the scheduler."""
        self.set_fields("wave", next=record)
        self.set_fields("thread", fuel=fuel)
        self.do(f"ret i32 {status}")
