"""Writes LLVM IR as text, which is many times quicker than building llvmlite's objects.

A type is LLVM's name for it, and a value carries its type. A Python integer, as an operand, is a
constant of the other operand's type, or an i32 if both are integers.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, lru_cache
from typing import NamedTuple

# The metadata that a module needs if a branch in it is said to be likely or unlikely.
WEIGHTS = '!0 = !{!"branch_weights", i32 2000, i32 1}\n!1 = !{!"branch_weights", i32 1, i32 2000}'


class Value(NamedTuple):
    type: str
    name: str  # or a constant's text

    def __str__(self) -> str:
        return f"{self.type} {self.name}"


Operand = Value | int
ALWAYS, NEVER = Value("i1", "true"), Value("i1", "false")


def vector(lanes: int, element: str) -> str:
    return f"<{lanes} x {element}>"


@cache
def lanes_and_element(type: str) -> tuple[int, str]:
    """A scalar has no lanes, and is its own element."""
    if not type.startswith("<"):
        return 0, type
    lanes, element = type[1:-1].split(" x ")
    return int(lanes), element


@cache
def _with_element(type: str, element: str) -> str:
    lanes, _ = lanes_and_element(type)
    return vector(lanes, element) if lanes else element


@lru_cache(maxsize=4096)
def constant(type: str, number: int) -> Value:
    """The integer in every lane. Zero can have any type."""
    if type == "i1":
        return ALWAYS if number else NEVER
    if type.startswith("i"):
        return Value(type, f"{number:d}")
    element = lanes_and_element(type)[1]
    return Value(type, f"splat ({element} {number:d})" if number else "zeroinitializer")


def i32(number: int) -> Value:
    return constant("i32", number)


def i64(number: int) -> Value:
    return constant("i64", number)


def i32s(numbers: Sequence[int]) -> Value:
    return _i32s(tuple(numbers))


@lru_cache(maxsize=1024)
def _i32s(numbers: tuple[int, ...]) -> Value:
    return Value(vector(len(numbers), "i32"), f"<{', '.join(f'i32 {n}' for n in numbers)}>")


def phi(result: Value, incoming: Iterable[tuple[Value, str]]) -> str:
    """The instruction that defines `result`, from a value and a label for each predecessor."""
    sources = ", ".join([f"[{value.name}, %{label}]" for value, label in incoming])
    return f"{result.name} = phi {result.type} {sources}"


def _typed(a: Operand, b: Operand) -> tuple[Value, Value]:
    if isinstance(a, int):
        a = i32(a) if isinstance(b, int) else constant(b.type, a)
    if isinstance(b, int):
        return a, constant(a.type, b)
    assert a.type == b.type, (a, b)
    return a, b


def _aligned(pointer: Value, align: int | None) -> str:
    return f"{pointer.type} {pointer.name}" + (f", align {align}" if align else "")


def _binary(name: str) -> Callable[["Emitter", Operand, Operand], Value]:
    return lambda self, a, b: self.binary(name, a, b)


def _conversion(name: str) -> Callable[["Emitter", Value, str], Value]:
    return lambda self, value, element: self.convert(name, value, element)


class Emitter:
    """A stretch of a function, from the block `entry`. A function's stretches share `numbers`."""

    def __init__(self, numbers: Iterator[int]) -> None:
        self._numbers = numbers
        self._known: dict[str, Value] = {}
        self.entry = self.label = self.new_label()
        self.lines = [f"{self.entry}:"]

    def new_label(self) -> str:
        return f"b{next(self._numbers)}"

    def new_value(self, type: str) -> Value:
        """A name for a value that is used before `assign` or `phi` defines it."""
        return Value(type, f"%v{next(self._numbers)}")

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def assign(self, result: Value, instruction: str) -> Value:
        self.do(f"{result.name} = {instruction}")
        return result

    def fresh(self, type: str, instruction: str) -> Value:
        return self.assign(self.new_value(type), instruction)

    def op(self, type: str, instruction: str) -> Value:
        """Like `fresh`, but reuses the result of the same instruction on every path to here."""
        value = self._known.get(instruction)
        if value is None:  # `fresh` is written out, as this is where the time goes
            name = f"%v{next(self._numbers)}"
            value = self._known[instruction] = tuple.__new__(Value, (type, name))
            self.lines.append(f"{name} = {instruction}")
        return value

    # Arithmetic, on scalars or lane by lane.

    def binary(self, name: str, a: Operand, b: Operand) -> Value:
        a, b = _typed(a, b)
        return self.op(a.type, f"{name} {a.type} {a.name}, {b.name}")

    add, sub, mul, and_, or_, xor = map(_binary, ("add", "sub", "mul", "and", "or", "xor"))
    shl, lshr, ashr = map(_binary, ("shl", "lshr", "ashr"))

    def compare(self, predicate: str, a: Operand, b: Operand) -> Value:
        a, b = _typed(a, b)
        name = "icmp" if lanes_and_element(a.type)[1].startswith("i") else "fcmp"
        instruction = f"{name} {predicate} {a.type} {a.name}, {b.name}"
        return self.op(_with_element(a.type, "i1"), instruction)

    def is_zero(self, value: Value) -> Value:
        return self.compare("eq", value, 0)

    def is_nonzero(self, value: Value) -> Value:
        return self.compare("ne", value, 0)

    def both(self, a: Value, b: Value) -> Value:
        return b if a == ALWAYS else a if b == ALWAYS else self.and_(a, b)

    def negate(self, bit: Value) -> Value:
        return self.xor(bit, ALWAYS)

    def select(self, condition: Value, a: Operand, b: Operand) -> Value:
        a, b = _typed(a, b)
        if condition == ALWAYS or a == b:
            return a
        return self.op(a.type, f"select {condition}, {a}, {b}")

    def intrinsic(self, name: str, first: Value, *rest: Operand, type: str = "") -> Value:
        """Calls a pure one. Its result has the type of its first argument, unless one is given."""
        others = [constant(first.type, x) if isinstance(x, int) else x for x in rest]
        type = type or first.type
        return self.op(type, f"call {type} @llvm.{name}({', '.join(map(str, [first, *others]))})")

    def bitcast(self, value: Value, type: str) -> Value:
        return value if value.type == type else self.op(type, f"bitcast {value} to {type}")

    def convert(self, name: str, value: Value, element: str) -> Value:
        type = _with_element(value.type, element)
        return value if value.type == type else self.op(type, f"{name} {value} to {type}")

    zext, sext, trunc = map(_conversion, ("zext", "sext", "trunc"))

    def freeze(self, value: Value) -> Value:
        return self.op(value.type, f"freeze {value}")

    def join(self, low: Value, high: Value | None = None) -> Value:
        """An i64 from its words, or an i32 from its only one."""
        if high is None:
            return low
        return self.binary(
            "or disjoint", self.zext(low, "i64"), self.shl(self.zext(high, "i64"), 32)
        )

    def split(self, value: Value) -> list[Value]:
        """The words of an i64 or an i32, lowest first."""
        if value.type == "i32":
            return [value]
        return [self.trunc(half, "i32") for half in (value, self.lshr(value, 32))]

    # Vectors.

    def extract(self, source: Value, lane: Operand) -> Value:
        element, (lane, _) = lanes_and_element(source.type)[1], _typed(lane, i64(0))
        return self.op(element, f"extractelement {source}, {lane}")

    def elements(self, source: Value) -> list[Value]:
        return [self.extract(source, lane) for lane in range(lanes_and_element(source.type)[0])]

    def build_vector(self, type: str, elements: Iterable[Value]) -> Value:
        built = Value(type, "poison")
        for lane, element in enumerate(elements):
            built = self.op(type, f"insertelement {built}, {element}, i64 {lane}")
        return built

    def shuffle(self, a: Value, order: Sequence[int], b: Value | None = None) -> Value:
        """`order` numbers the lanes of `a`, and then those of `b`."""
        type, second = vector(len(order), lanes_and_element(a.type)[1]), b.name if b else "poison"
        mask = i32s(order) if any(order) else constant(vector(len(order), "i32"), 0)
        return self.op(type, f"shufflevector {a}, {a.type} {second}, {mask}")

    def splat(self, value: Value, lanes: int) -> Value:
        type = vector(lanes, value.type)
        if not value.name.startswith("%"):
            return Value(type, f"splat ({value})")
        return self.shuffle(self.build_vector(type, [value]), [0] * lanes)

    # Memory. An alignment of None is the type's own.

    def at(self, pointer: Value, index: Operand, element: str = "i8") -> Value:
        if index == 0:
            return pointer
        type, name = i64(index) if isinstance(index, int) else index
        return self.op("ptr", f"getelementptr {element}, ptr {pointer.name}, {type} {name}")

    def load(
        self, type: str, pointer: Value, align: int | None = 1, volatile: bool = False
    ) -> Value:
        name = "load volatile" if volatile else "load"
        return self.fresh(type, f"{name} {type}, {_aligned(pointer, align)}")

    def load_once(self, type: str, pointer: Value, align: int | None = None) -> Value:
        """Loads what does not change within this stretch, and reuses it."""
        return self.op(type, f"load {type}, {_aligned(pointer, align)}")

    def store(
        self, value: Value, pointer: Value, align: int | None = 1, volatile: bool = False
    ) -> None:
        name = "store volatile" if volatile else "store"
        self.do(f"{name} {value.type} {value.name}, {_aligned(pointer, align)}")

    def compare_exchange(self, pointer: Value, old: Value, new: Value, orders: str) -> Value:
        """Gives what was there. `orders` are those on success and on failure."""
        pair = self.fresh(f"{{{old.type}, i1}}", f"cmpxchg {pointer}, {old}, {new} {orders}")
        return self.fresh(old.type, f"extractvalue {pair}, 0")

    # Control flow.

    def begin(self, label: str) -> None:
        self.label = label
        self.lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.do(f"br label %{label}")

    def branch(
        self, condition: Value, then: str, otherwise: str, likely: bool | None = None
    ) -> None:
        weights = "" if likely is None else f", !prof !{0 if likely else 1}"
        self.do(f"br i1 {condition.name}, label %{then}, label %{otherwise}{weights}")

    @contextmanager
    def aside(self) -> Iterator[None]:
        """Code that not every path runs, so that what it computes must not be reused after it."""
        outer, self._known = self._known, dict(self._known)
        yield
        self._known = outer

    @contextmanager
    def leaving_if(self, condition: Value, likely: bool | None = None) -> Iterator[None]:
        """Conditional code, which must end in a jump or a return."""
        then, otherwise = self.new_label(), self.new_label()
        self.branch(condition, then, otherwise, likely)
        self.begin(then)
        with self.aside():
            yield
        self.begin(otherwise)

    @contextmanager
    def rarely(self, condition: Value) -> Iterator[None]:
        """Conditional code that is unlikely to run, and that falls through."""
        after = Junction(self)
        with self.leaving_if(condition, likely=False):
            yield
            after.arrive()
        after.arrive()
        after.meet()

    @contextmanager
    def each_set_bit(self, bits: Value) -> Iterator[Value]:
        """Loops over the numbers of an integer's set bits, lowest first. It must have some."""
        loop = DoWhile(self, bits)
        (left,) = loop.values
        with self.aside():
            yield self.intrinsic("cttz", left, ALWAYS)
            rest = self.and_(left, self.add(left, -1))
            loop.repeat_if(self.is_nonzero(rest), rest)

    @contextmanager
    def counting(
        self, start: Value, stop: int, initial: Sequence[Value] = (), step: int = 1
    ) -> Iterator[tuple[Value, list[Value]]]:
        """Loops from the constant `start`. The body gets the counter, and a list of variables that
        it replaces with their next values."""
        if int(start.name) + step == stop:
            yield start, list(initial)
            return
        loop = DoWhile(self, start, *initial)
        counter, *variables = loop.values
        yield counter, variables
        following = self.binary("add nuw", counter, step)
        loop.repeat_if(self.compare("ne", following, stop), following, *variables)


class Junction:
    """The block where alternative paths meet, each bringing its version of some values."""

    def __init__(self, code: Emitter) -> None:
        self._code, self._label = code, code.new_label()
        self._arrivals: dict[str, tuple[Value, ...]] = {}  # by the block that each comes from

    def arrive(self, *values: Value) -> None:
        self._arrivals[self._code.label] = values
        self._code.jump(self._label)

    def meet(self) -> list[Value]:
        code, merged = self._code, []
        code.begin(self._label)
        for versions in zip(*self._arrivals.values(), strict=True):
            merged.append(code.new_value(versions[0].type))
            code.do(phi(merged[-1], zip(versions, self._arrivals, strict=True)))
        return merged


class DoWhile:
    """A loop that is tested at its end. Its body starts here, with its variables in `values`."""

    def __init__(self, code: Emitter, *initial: Value) -> None:
        self._code, self._initial = code, initial
        self._before, self._head = code.label, code.new_label()
        code.jump(self._head)
        code.begin(self._head)
        self._start = len(code.lines)
        self.values = [code.new_value(value.type) for value in initial]

    def repeat_if(self, condition: Value, *following: Value, likely: bool | None = None) -> None:
        """Ends the body, with the variables' values for the next round."""
        code, after = self._code, self._code.new_label()
        code.lines[self._start : self._start] = [
            phi(value, [(first, self._before), (last, code.label)])
            for value, first, last in zip(self.values, self._initial, following, strict=True)
        ]
        code.branch(condition, self._head, after, likely)
        code.begin(after)
