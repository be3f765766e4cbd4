"""LLVM IR as text, which is many times quicker to make than llvmlite's objects are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from rukh.engine.cpu._native import ffi, lib

CHUNK: int = lib.RUKH_CHUNK
WORDS = f"<{CHUNK} x i32>"
RECORD_BYTES: int = ffi.sizeof("rukh_record")

# Handlers jump from one to the next with the wave's context in registers, and save none.
CONVENTION = "preserve_nonecc"
PARAMETERS = "ptr %wave, ptr %record, ptr %thread, i64 %fuel"
METADATA = '!0 = !{!"branch_weights", i32 2000, i32 1}\n!1 = !{!"branch_weights", i32 1, i32 2000}'


@cache
def offset_of(owner: str, field: str) -> int:
    """Of a field of `rukh_wave`, `rukh_record`, `rukh_thread` or `rukh_tlb_entry`."""
    return int(ffi.offsetof(f"rukh_{owner}", field))


def indices(numbers: Sequence[int]) -> str:
    return f"<{len(numbers)} x i32> <{', '.join(f'i32 {n}' for n in numbers)}>"


class Code:
    """A stretch of a function, which begins at `entry` and can be added to at any time."""

    is_wide = True  # whether a varying value is a chunk of lanes, rather than one

    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        self._known: dict[str, str] = {}
        self._signs_in_block: dict[str, str] = {}
        self.entry = self.label = self.new_label()
        self.lines = [f"{self.entry}:"]

    def new_label(self) -> str:
        return f"b{next(self._numbers)}"

    def new_name(self) -> str:
        return f"%v{next(self._numbers)}"

    def do(self, text: str) -> None:
        self.lines.append(text)

    def fresh(self, text: str) -> str:
        name = self.new_name()
        self.lines.append(f"{name} = {text}")
        return name

    def op(self, text: str) -> str:
        """Like `fresh`, for a value that may be reused if it was computed before."""
        if text not in self._known:
            self._known[text] = self.fresh(text)
        return self._known[text]

    def begin(self, label: str) -> None:
        self.label = label
        self._signs_in_block.clear()
        self.lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(self, condition: str, then: str, otherwise: str, likely: bool | None = None) -> None:
        weights = "" if likely is None else f", !prof !{0 if likely else 1}"
        self.do(f"br i1 {condition}, label %{then}, label %{otherwise}{weights}")

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Code that not every path runs, so that what it computes must not be reused after it."""
        outer, self._known = self._known, dict(self._known)
        yield
        self._known = outer

    @contextmanager
    def leaving_if(self, condition: str, likely: bool | None = None) -> Iterator[None]:
        """The body must end in a jump or a return."""
        then, otherwise = self.new_label(), self.new_label()
        self.branch(condition, then, otherwise, likely)
        self.begin(then)
        with self.aside():
            yield
        self.begin(otherwise)

    @contextmanager
    def rarely(self, condition: str) -> Iterator[None]:
        after = self.new_label()
        with self.leaving_if(condition, likely=False):
            yield
            self.jump(after)
        self.jump(after)
        self.begin(after)

    @contextmanager
    def each_set_bit(self, bits: str) -> Iterator[str]:
        """Loops over the numbers of the set bits of an i64, which must have some, lowest first."""
        before, head, after, rest = self.label, self.new_label(), self.new_label(), self.new_name()
        self.jump(head)
        self.begin(head)
        left, phi = self.new_name(), len(self.lines)
        self.do("")
        with self.aside():
            yield self.op(f"call i64 @llvm.cttz(i64 {left}, i1 true)")
            self.do(f"{rest} = and i64 {left}, {self.op(f'add i64 {left}, -1')}")
            self.lines[phi] = f"{left} = phi i64 [{bits}, %{before}], [{rest}, %{self.label}]"
            self.branch(self.op(f"icmp ne i64 {rest}, 0"), head, after)
        self.begin(after)

    def at(self, pointer: str, offset: int | str, element: str = "i8") -> str:
        if offset == 0:
            return pointer
        return self.op(f"getelementptr {element}, ptr {pointer}, i64 {offset}")

    def field(self, owner: str, name: str, pointer: str | None = None) -> str:
        return self.at(pointer or f"%{owner}", offset_of(owner, name))

    def load(self, type: str, pointer: str, align: int = 1) -> str:
        return self.fresh(f"load {type}, ptr {pointer}, align {align}")

    def store_merged(self, type: str, value: str, pointer: str, align: int = 1) -> None:
        """For a value blended with what is there. Volatile, or LLVM makes it a masked store, which
        is many times slower on some hosts."""
        self.do(f"store volatile {type} {value}, ptr {pointer}, align {align}")

    def store(self, type: str, value: str | int, pointer: str, align: int = 1) -> None:
        self.do(f"store {type} {value}, ptr {pointer}, align {align}")

    def shuffle(self, type: str, a: str, b: str, order: Sequence[int]) -> str:
        return self.op(f"shufflevector {type} {a}, {type} {b}, {indices(order)}")

    def splat(self, element: str, value: str, lanes: int = CHUNK) -> str:
        if not value.startswith("%"):
            return f"splat ({element} {value})"
        vector, zeros = f"<{lanes} x {element}>", f"<{lanes} x i32> zeroinitializer"
        first = self.op(f"insertelement {vector} poison, {element} {value}, i64 0")
        return self.op(f"shufflevector {vector} {first}, {vector} poison, {zeros}")

    def listed_at(self, row: str, offsets: str, lane: int | str, step: str = "i8") -> str:
        """The place in `row` at one of the offsets, which count `step`s and are in memory."""
        offset = self.fresh(f"load volatile i32, ptr {self.at(offsets, lane, 'i32')}")
        return self.at(row, self.op(f"zext i32 {offset} to i64"), step)

    def gather(self, element: str, pointer_for: Callable[[int], str]) -> str:
        """Hosts' own gathers are no faster than this, and LLVM's stand-in for them is slower."""
        vector, gathered = f"<{CHUNK} x {element}>", "poison"
        for lane in range(CHUNK):
            value = self.load(element, pointer_for(lane))
            gathered = self.op(f"insertelement {vector} {gathered}, {element} {value}, i64 {lane}")
        return gathered

    def both(self, a: str, b: str) -> str:
        return b if a == "true" else a if b == "true" else self.op(f"and i1 {a}, {b}")

    def mask(self, signs: str) -> str:
        """Lane masks are kept as words of all ones or zeros, which cross blocks far better than
        vectors of single bits do."""
        mask = self.op(f"sext <{CHUNK} x i1> {signs} to {WORDS}")
        self._signs_in_block[mask] = signs
        return mask

    def signs(self, mask: str) -> str:
        if mask in self._signs_in_block:
            return self._signs_in_block[mask]
        return self.op(f"icmp slt {WORDS} {mask}, zeroinitializer")

    def mask_bits(self, mask: str) -> str:
        """By halves, which spares AVX2 a long chain of packing."""
        half, parts = CHUNK // 2, []
        for first in (0, half):
            words = self.shuffle(WORDS, mask, "poison", range(first, first + half))
            signs = self.op(f"icmp slt <{half} x i32> {words}, zeroinitializer")
            bits = self.op(f"bitcast <{half} x i1> {signs} to i{half}")
            parts.append(self.op(f"zext i{half} {bits} to i64"))
        return self.op(f"or disjoint i64 {parts[0]}, {self.op(f'shl i64 {parts[1]}, {half}')}")

    def any_clear(self, mask: str) -> str:
        half = CHUNK // 2
        a, b = (self.shuffle(WORDS, mask, "poison", range(n, n + half)) for n in (0, half))
        both = self.op(f"and <{half} x i32> {a}, {b}")
        signs = self.op(f"icmp slt <{half} x i32> {both}, zeroinitializer")
        return self.op(
            f"icmp ne i{half} {self.op(f'bitcast <{half} x i1> {signs} to i{half}')}, -1"
        )

    def call_helper(self, name: str, record: str) -> None:
        self.store("ptr", record, self.field("thread", "record"))
        shim, helper = (self.load("ptr", self.field("thread", field)) for field in ("shim", name))
        self.do(f"call preserve_allcc void {shim}(ptr %thread, ptr {helper})")

    def go_to(self, record: str, fuel: str, handler: str = "handler") -> None:
        self.go_through(self.field("record", handler, record), record, fuel)

    def go_through(self, pointer: str, record: str, fuel: str) -> None:
        address = self.load("ptr", pointer, align=8)
        arguments = f"ptr %wave, ptr {record}, ptr %thread, i64 {fuel}"
        self.do(f"ret i32 {self.fresh(f'musttail call {CONVENTION} i32 {address}({arguments})')}")

    def leave(self, status: int, record: str, fuel: str) -> None:
        """Returns to the scheduler."""
        self.store("ptr", record, self.field("wave", "next"))
        self.store("i64", fuel, self.field("thread", "fuel"))
        self.do(f"ret i32 {status}")


class Junction:
    """Where alternative paths meet, each bringing its version of some values."""

    def __init__(self, code: Code, type: str) -> None:
        self._code, self._type = code, type
        self._label = code.new_label()
        self._arrivals: list[tuple[str, list[str]]] = []

    def arrive(self, values: list[str]) -> None:
        self._arrivals.append((self._code.label, values))
        self._code.jump(self._label)

    def meet(self) -> list[str]:
        self._code.begin(self._label)
        merged = []
        for n in range(len(self._arrivals[0][1])):
            sources = ", ".join(f"[{values[n]}, %{label}]" for label, values in self._arrivals)
            merged.append(self._code.fresh(f"phi {self._type} {sources}"))
        return merged
