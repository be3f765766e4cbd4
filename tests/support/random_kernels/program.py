"""Writes the random program of a seed.

Every variable is mixed into a hash before it is overwritten or leaves its scope, and each part of
the kernel stores its own hash, so the first hash that differs says where to look.
"""

import random
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.support.random_kernels.operations import (
    FLOATS,
    INTEGERS,
    OPERATIONS,
    SCALARS,
    VECTORS,
    element,
    length,
    width,
)

TABLE = 1024  # inputs of each type
ROW = 32  # bytes of global memory, and of LDS, that a work-item has to itself
HASHES = 4
TABLES = {"u64": "u8", "f64": "f8", "u32": "u4", "f32": "f4", "u16": "u2", "f16": "f2", "u8": "u1"}
INTEGER_VECTORS = tuple(kind for kind in VECTORS if element(kind) in INTEGERS)
PRELUDE = Path(__file__).with_name("prelude.h").read_text()


class Program:
    """A kernel named `test`, with how to build and launch it. Only the seed decides anything."""

    def __init__(self, seed, major=8):
        """Generations before `major` 8 get less. See `_suits`."""
        chance = random.Random(seed)
        self.seed = seed
        # gfx6 has no flat addresses, and only optimisation removes those of C's own locals.
        self.flat = major > 6
        self.level = seed % 4 if self.flat else 1 + seed % 3
        self.wide_waves = seed // 4 % 2 == 1  # where the target offers a choice
        self.groups = chance.choice((2, 3))
        self.group_size = chance.choice((7, 33, 64, 64, 100, 128, 128, 191, 256))
        self.items = self.groups * self.group_size
        self.small, self.large = chance.getrandbits(32), chance.getrandbits(64)
        # Unoptimised code is several times as long.
        self.body = _write_program(chance, major, budget=200 if self.level else 50)

    @property
    def source(self):
        sizes = {"TABLE": TABLE, "ROW": ROW, "HASHES": HASHES}
        sizes |= {"GROUP_SIZE": self.group_size, "ITEMS": self.items}
        sizes["ANY"] = "" if self.flat else "GLOBAL"
        return "".join(f"#define {k} {v}\n" for k, v in sizes.items()) + PRELUDE + self.body

    def inputs(self):
        """The bytes of `struct inputs`."""
        chance = np.random.default_rng(self.seed)
        tables = [
            (_floats if kind in FLOATS else _integers)(chance, np.dtype(code))
            for kind, code in TABLES.items()
        ]
        return np.concatenate([table.view(np.uint8) for table in tables])


def _integers(chance, dtype):
    bits = 8 * dtype.itemsize
    anything = chance.integers(0, 2**bits, TABLE, dtype)
    shifts = chance.integers(0, bits, TABLE, dtype)
    edges = np.array([0, 1, 2, bits, 2 ** (bits - 1) - 1, 2 ** (bits - 1), 2**bits - 1], dtype)
    sorts = [anything, anything, anything >> shifts, ~(anything >> shifts), 1 << shifts]
    return np.choose(chance.integers(0, 6, TABLE), [*sorts, chance.choice(edges, TABLE)])


def _floats(chance, dtype):
    limits, unsigned = np.finfo(dtype), np.dtype(f"u{dtype.itemsize}")
    edges = [0, 0, 0.5, 1, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
    sorts = [
        (chance.random(TABLE) * 2.0 ** chance.integers(-3, 8, TABLE)).astype(dtype).view(unsigned),
        (chance.integers(0, 20, TABLE) / 2).astype(dtype).view(unsigned),  # ties, and equal pairs
        chance.integers(0, 2 ** (limits.bits - 1), TABLE, unsigned),
        chance.integers(0, 2 ** (limits.nmant + 1), TABLE, unsigned),  # about the subnormals
        chance.choice(np.array(edges, dtype), TABLE).view(unsigned),
    ]
    magnitudes = np.choose(chance.choice(5, TABLE, p=(0.5, 0.15, 0.15, 0.08, 0.12)), sorts)
    return magnitudes | chance.integers(0, 2, TABLE, unsigned) << (limits.bits - 1)


@dataclass(frozen=True)
class Variable:
    name: str
    kind: str
    uniform: bool = False  # the same across the workgroup, so it may live in scalar registers
    count: int = 0  # of an array's elements
    constant: bool = False
    hashed: bool = True  # an input need not be


@dataclass(frozen=True)
class Callee:
    names: tuple[str, ...]  # more than one makes a table, for indirect calls
    result: str
    parameters: tuple[str, ...]


def _suits(major, kinds, template=""):
    """Leaves out what clang 22 does not compile exactly for old generations.

    Before gfx8 it computes halves as floats, and may not round them between operations. On gfx6 the
    floor of a tiny negative double is above -1, and its ceiling is a positive zero.
    """
    elements = {kind.partition("x")[0] for kind in kinds}
    rounds_double = "f64" in elements and ("floor" in template or "ceil" in template)
    return not (major < 8 and "f16" in elements) and not (major == 6 and rounds_double)


def _write_program(chance, major, budget):
    scalars, vectors = ([k for k in some if _suits(major, [k])] for some in (SCALARS, VECTORS))
    # A program keeps to a few types, so that its values feed each other.
    kinds = [*chance.sample(scalars, 2), chance.choice(("u32", "i32", "f32", *vectors))]
    definitions, callees = [], []
    if chance.random() < 0.4:
        names = ("first", "second", "third")[: chance.choice((1, 1, 2, 3))]
        parameters = tuple(chance.choices(kinds, k=chance.randint(1, 3)))
        callee = Callee(names, chance.choice(kinds), parameters)
        for name in names:
            writer = Writer(chance, kinds, major, definitions)
            definitions.append(writer.function(name, callee, budget // 3 // len(names)))
        if len(names) > 1:
            table = f"static typeof(first) *const functions[] = {{{', '.join(names)}}};"
            definitions.append(table)
        callees.append(callee)
        budget = budget * 2 // 3
    kernel = Writer(chance, kinds, major, definitions, callees).kernel(budget)
    return "\n".join(["", *definitions, kernel])


class Writer:
    """Writes one function."""

    def __init__(self, chance, kinds, major, definitions, callees=()):
        self.chance, self.kinds, self.definitions = chance, kinds, definitions
        self.major, self.callees = major, callees
        self.lines, self.scopes = [], [[]]
        self.names = self.spent = self.loops = 0
        self.in_kernel = False

    def kernel(self, budget):
        self.in_kernel = True
        self.scopes[0] += [
            Variable("small", "u32", uniform=True, constant=True),
            Variable("large", "u64", uniform=True, constant=True),
        ]
        self.emit("u32 hash = 0;")
        self.emit(f"_Alignas(16) u8 own[{ROW}] = {{}};")
        only_global = self.chance.random() < 0.6 or self.major == 6
        self.emit("ANY u8 *anywhere = (ANY u8 *)row;" if only_global else self.any_space())
        called_in = self.chance.randrange(HASHES - 1)
        for part in range(HASHES - 1):
            if self.callees and part == called_in:
                self.call()
            self.statements(budget * (part + 1) // (HASHES - 1) - self.spent)
            self.emit(f"hashes[{part} * ITEMS + id] = hash;")
        self.mix_scope()
        self.emit("*(ANY u32x4 *)row ^= ((ANY u32x4 *)anywhere)[1];")
        self.emit("((ANY u32x4 *)row)[1] += *(ANY u32x4 *)anywhere;")
        self.emit(f"hashes[{HASHES - 1} * ITEMS + id] = hash;")
        return "\n".join(["INLINE void item(ITEM_PARAMETERS) {", *self.lines, "}", ""])

    def any_space(self):
        """Points `anywhere` at global, private or local memory, by lane or by workgroup."""
        self.emit("((SHARED u32x4 *)shared)[0] = ((SHARED u32x4 *)shared)[1] = id;")
        which = self.chance.choice(("id % 3", "id / 24 % 3", "(group + small % 3) % 3"))
        return f"u8 *anywhere = {which} == 0 ? (u8 *)row : {which} == 1 ? own : (u8 *)shared;"

    def function(self, name, callee, budget):
        parameters = [Variable(self.name("p"), kind) for kind in callee.parameters]
        self.scopes[0] += parameters
        self.emit("u32 hash = id;")
        self.statements(budget)
        if self.chance.random() < 0.4:
            with self.block("if (depth)"):
                arguments = ", ".join(self.value(kind, 1) for kind in callee.parameters)
                self.declare(callee.result, f"{name}(in, anywhere, id, depth - 1, {arguments})")
        result = self.value(callee.result, 1)
        self.mix_scope()
        self.emit("*(ANY u32 *)anywhere += hash;")
        self.emit(f"return {result};")
        fixed = "GLOBAL const struct inputs *in, ANY u8 *anywhere, u32 id, u32 depth"
        declared = ", ".join(f"{p.kind} {p.name}" for p in parameters)
        head = f"NOINLINE {callee.result} {name}({fixed}, {declared}) {{"
        return "\n".join([head, *self.lines, "}", ""])

    def emit(self, line):
        self.lines.append("  " * len(self.scopes) + line)

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def visible(self):
        return [variable for scope in self.scopes for variable in scope]

    @contextmanager
    def block(self, head, tail=""):
        self.spent += 4
        self.emit(f"{head} {{")
        self.scopes.append([])
        yield
        self.mix_scope()
        self.scopes.pop()
        self.emit(f"}}{tail}")

    def mix(self, value, kind):
        for lane in range(length(kind)):
            word = f"{value}[{lane}]" if kind in VECTORS else value
            if element(kind) in FLOATS:
                word = f"bits_of_{element(kind)}({word})"
            self.emit(f"MIX({word});" + (f" MIX((u64){word} >> 32);" if width(kind) == 64 else ""))

    def mix_scope(self, outermost=-1):
        for scope in self.scopes[outermost:]:
            for variable in scope:
                if variable.count:
                    self.emit(f"{self.each_element(variable)} {{")
                    self.mix(f"{variable.name}[i]", variable.kind)
                    self.emit("}")
                elif variable.hashed:
                    self.mix(variable.name, variable.kind)

    @staticmethod
    def each_element(array):
        rolled = '_Pragma("nounroll") ' if array.count > 4 else ""
        return f"{rolled}for (u32 i = 0; i < {array.count}; i++)"

    # Values. Each is computed into a name of its own, which an operation may then use twice.

    def temporary(self, kind, expression):
        name = self.name("t")
        self.emit(f"const {kind} {name} = ({kind})({expression});")
        return name

    def value(self, kind, depth=2, uniform=False):
        if depth <= 0 and kind != "bool":
            return self.leaf(kind, uniform)
        operations = [o for o in OPERATIONS[kind] if _suits(self.major, o.operands, o.template)]
        weights = [
            o.weight * (1 if o.operands[0] in (kind, *self.kinds) else 0.5) for o in operations
        ]
        (operation,) = self.chance.choices(operations, weights)
        self.spent += operation.cost
        operands = []
        for operand in operation.operands:
            if operands and operand in SCALARS and self.chance.random() < 0.15:
                operands.append(self.temporary(operand, self.literal(operand)))
            else:
                scalar = uniform or (bool(operands) and self.chance.random() < 0.15)
                below = depth - self.chance.choice((1, 1, 2))
                operands.append(self.value(operand, below, scalar))
        return self.temporary(kind, operation.template.format(*operands))

    def literal(self, kind):
        if kind in FLOATS:
            inline = self.chance.choice(("0.0", "-0.0", "0.5", "1.0", "-1.0", "2.0", "-4.0"))
            return self.chance.choice((inline, self.chance.uniform(-9, 9).hex()))
        anything = f"{self.chance.getrandbits(self.chance.choice((12, width(kind)))):#x}ul"
        return self.chance.choice((str(self.chance.randint(-16, 64)), anything))

    def leaf(self, kind, uniform):
        uniform = uniform and self.in_kernel
        known = [v for v in self.visible() if v.kind == kind and v.uniform == uniform]
        if self.chance.random() > 0.7 ** len(known):
            variable = self.chance.choice(known)
            if not variable.count:
                return variable.name
            return self.temporary(kind, self.array_element(variable))
        name = self.temporary(kind, self.load(kind, uniform))
        self.scopes[-1].append(Variable(name, kind, uniform, constant=True, hashed=False))
        return name

    def index(self, uniform=False):
        """A cheap unsigned number, of any size."""
        self.spent += 1
        usable = [v for v in self.visible() if v.kind in INTEGERS and not v.count]
        names = [v.name for v in usable if v.uniform or not uniform]
        return f"(u32){self.chance.choice(names if uniform else [*names, 'hash'])}"

    def condition(self):
        if self.chance.random() < 0.2:  # whole chunks of lanes off, or all but a few
            return self.chance.choice(("id & 16", "id % 64 < 24", "id % 32 == 9", "id & 32"))
        return self.value("bool", 1, uniform=self.chance.random() < 0.3)

    def load(self, kind, uniform):
        self.spent += 2
        scalar, count = element(kind), TABLE // length(kind)
        table = f"in->of_{scalar.replace('i', 'u')}"
        offset = self.chance.randrange(count // 4)
        if uniform:
            index = self.chance.choice((f"group + {offset}", f"{self.index(True)} % {count}"))
        elif self.chance.random() < 0.6 and kind in SCALARS:
            index = f"id + {offset}"
        else:
            start = self.chance.choice(("id", "id * 3", "id / 4", self.index()))
            index = f"({start} + {offset}) % {count}"
        if scalar in INTEGERS and self.chance.random() < 0.1:
            return f"UNALIGNED({kind}, GLOBAL, in->of_u8 + ({index}) % {TABLE // 2})"
        return f"((GLOBAL {kind} *){table})[{index}]"

    def array_element(self, array):
        self.spent += 2 * min(array.count, 4)
        uniform = self.in_kernel and self.chance.random() < 0.3
        return f"{array.name}[{self.index(uniform)} % {array.count}]"

    # Statements.

    def statements(self, budget):
        end = self.spent + budget
        while True:
            nesting = 3 / len(self.scopes) ** 2 if end - self.spent > 15 else 0
            choices = {
                self.define: 6,
                self.assign: 4,
                self.access: 1.5,
                self.look_up: 0.5,
                self.define_array: nesting / 2,
                self.leave: 3 if self.loops else 0,
                self.call: 0.7 if self.callees else 0,
                lambda: self.branch(end - self.spent): nesting,
                lambda: self.loop(end - self.spent): nesting,
                lambda: self.switch(end - self.spent): nesting / 3,
            }
            self.chance.choices(list(choices), list(choices.values()))[0]()
            if self.spent >= end:
                return

    def declare(self, kind, expression, uniform=False):
        variable = Variable(self.name("v"), kind, uniform, constant=uniform)
        self.emit(f"{kind} {variable.name} = {expression};")
        self.scopes[-1].append(variable)
        self.spent += 2 * length(kind)

    def define(self):
        kind = self.chance.choice(self.kinds)
        uniform = self.in_kernel and self.chance.random() < 0.25
        self.declare(kind, self.value(kind, self.chance.randint(1, 3), uniform), uniform)

    def assign(self):
        variables = [variable for variable in self.visible() if not variable.constant]
        if not variables:
            return self.define()
        variable = self.chance.choice(variables)
        value = self.value(variable.kind)
        place = variable.name
        if variable.count:
            place = self.name("e")
            self.emit(f"{variable.kind} *{place} = &{self.array_element(variable)};")
            place = f"(*{place})"
        self.mix(place, variable.kind)
        self.emit(f"{place} = {value};")
        self.spent += 2 * length(variable.kind)

    def define_array(self):
        kind = self.chance.choice([kind for kind in self.kinds if kind in SCALARS])
        count = self.chance.choice((3, 4, 8, 16, 40, 70) if self.in_kernel else (3, 4, 9))
        array = Variable(self.name("a"), kind, count=count)
        first = f"in->of_{kind.replace('i', 'u')}[id + i]"
        self.emit(f"{kind} {array.name}[{count}];")
        self.emit(f"{self.each_element(array)} {array.name}[i] = {first};")
        self.spent += 20
        value = self.value(kind, 1)
        self.emit(f"{self.array_element(array)} = {value};")
        self.scopes[-1].append(array)

    def look_up(self):
        kind = self.chance.choice([kind for kind in self.kinds if kind in SCALARS])
        name, count = f"table{len(self.definitions)}", self.chance.choice((4, 8, 13))
        entries = ", ".join(f"({kind}){self.literal(kind)}" for _ in range(count))
        self.definitions.append(f"static const {kind} {name}[] = {{{entries}}};")
        uniform = self.in_kernel and self.chance.random() < 0.4
        self.spent += 6
        self.declare(kind, f"{name}[{self.index(uniform)} % {count}]", uniform)

    def access(self):
        """Reads or updates the work-item's own memory. Not as floats, whose NaNs differ."""
        kind = self.chance.choice(INTEGERS + INTEGER_VECTORS)
        size = width(kind) // 8 * length(kind)
        space, base = "ANY", "anywhere"
        if self.in_kernel and self.chance.random() < 0.5:
            space, base = "GLOBAL", "row"
        position = self.chance.choice((self.index(), str(self.chance.randrange(ROW))))
        place = f"(({space} {kind} *){base})[{position} % {ROW // size}]"
        if base == "row" and self.chance.random() < 0.3:
            place = f"UNALIGNED({kind}, GLOBAL, row + {position} % {ROW // 2})"
        self.spent += 4
        if self.chance.random() < 0.3:
            self.declare(kind, place)
        else:
            old = self.temporary(kind, place)
            self.emit(f"{place} = {self.value(kind, 1)};")
            self.mix(old, kind)

    def call(self):
        callee = self.chance.choice(self.callees)
        arguments = ", ".join(self.value(kind, 0) for kind in callee.parameters)
        function = callee.names[0]
        if len(callee.names) > 1:
            function = f"functions[{self.index(self.chance.random() < 0.4)} % {len(callee.names)}]"
        self.spent += 15
        self.declare(
            callee.result, f"{function}(in, anywhere, id, {self.index()} % 4, {arguments})"
        )

    def branch(self, budget):
        with self.block(f"if ({self.condition()})"):
            self.statements(budget // 2)
        if self.chance.random() < 0.5:
            with self.block("else"):
                self.statements(budget // 3)

    def loop(self, budget):
        uniform = self.in_kernel and self.chance.random() < 0.4
        trips = self.temporary("u32", f"{self.index(uniform)} % 8 + {int(uniform)}")
        counter = self.name("n")
        head, tail = f"for (u32 {counter} = 0; {counter} < {trips}; {counter}++)", ""
        if self.chance.random() < 0.3:
            self.emit(f"u32 {counter} = 0;")
            head, tail = "do", f" while (++{counter} < {trips});"
        outer, self.loops = self.loops, len(self.scopes)
        with self.block(f'_Pragma("nounroll") {head}', tail):
            self.scopes[-1].append(Variable(counter, "u32", uniform, constant=True))
            self.statements(budget * 2 // 3)
        self.loops = outer

    def leave(self):
        with self.block(f"if ({self.condition()})"):
            self.mix_scope(self.loops)
            self.emit(self.chance.choice(("break;", "continue;")))

    def switch(self, budget):
        uniform = self.in_kernel and self.chance.random() < 0.4
        labels = [f"case {number}:" for number in self.chance.sample(range(6), 3)]
        with self.block(f"switch ({self.index(uniform)} % 8)"):
            for label in (*labels[: self.chance.randint(2, 3)], "default:"):
                with self.block(label, " break;" if self.chance.random() < 0.7 else ""):
                    self.statements(budget // 6)
