"""Seeded random kernels that invite every speculation of compiled code, and launches that break it.

Their indices follow from the work-items' ids and the arguments. While a kernel gets hot these are
regular, and each later launch makes one thing otherwise: an argument, a table, the group's shape.
"""

import random
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tests.support.toolchain import CLANG, compile_c, run_tool

PRELUDE = Path(__file__).with_name("prelude.h").read_text()
WORDS, MOST_IDS, ROWS = 16384, 2048, 8
SHAPES = ((64, 1), (128, 1), (256, 1), (32, 4), (16, 8), (96, 1), (64, 3), (32, 1))
EDGES = (0, 1, 7, 33, 100, 250, 1023, WORDS - 40, 2**31 - 50, 2**32 - 70)
INDICES, DATA = ("s->a", "s->b", "s->c"), ("s->u", "s->v")


class Launch(NamedTuple):
    shape: tuple[int, int]
    groups: int
    parameters: tuple[int, ...]
    options: int  # bits of a buffer's descriptor that change nothing
    starts: np.ndarray  # a word for each work-item

    @property
    def words(self):
        return np.uint32([*self.shape, self.groups, *self.parameters, self.options])


class Writer:
    def __init__(self, chance):
        self.chance, self.rows = chance, list(range(1, ROWS - 1))
        self.pick = lambda *choices: chance.choice(choices)

    def parameter(self):
        return f"k.p[{self.chance.randrange(6)}]"

    def index(self):
        first, other = self.chance.choices([*INDICES, "s->t", "s->id", "s->x", "s->y"], k=2)
        n, p = self.chance.randrange(1, 7), self.parameter()
        forms = [
            f"{first} + {p}",
            f"{first} * {self.pick(3, 4, 17, -1)}",
            f"{first} * {p} + {other}",
        ]
        forms += [f"{first} >> {n}", f"({first} << {n}) + {p}", f"{first} & {(4 << n) - 1}"]
        forms += [f"{first} ^ {1 << n}", f"{first} | {p}", f"{first} - {other}", f"g * {p}", first]
        forms += [f"{p} & 64 ? {first} : {other}", f"{first} < {p} ? {first} : {p}"]
        return f"(u32)({self.chance.choice(forms)})"

    def condition(self):
        p, datum = self.parameter(), self.pick(*DATA)
        forms = [f"{self.index()} < {p} * 64", f"(int){self.index()} >= (int){p} - 64", f"{p} & 1"]
        forms += [f"{p} == 64", f"s->t < {self.pick(1, 16, 32, 100)}", f"{datum} & 3", f"g < {p}"]
        return self.chance.choice([*forms, f"s->id < {p} * 32"])

    def load(self):
        index, datum = self.index(), self.pick(*DATA)
        kind, count = self.pick(("u32", WORDS), ("u32", WORDS), ("u16", WORDS), ("u8", 4 * WORDS))
        table = f"((GLOBAL const {kind} *)in)"
        return self.pick(
            f"{datum} = {datum} * 3 + {table}[{index} % {count}];",
            f"if ({index} < {count}) {datum} += {table}[{index}];",
            f"{datum} ^= {table}[(long)(int){index} % 64 + 64 + s->t];",
            f"{{ u32x4 four = ((GLOBAL const u32x4 *)in)[{index} % {WORDS // 4}];"
            f" {datum} += four.x - four.y ^ four.w * four.z; }}",
            f"{datum} += BUFFERED({index} % {WORDS} * 4, {self.parameter()} % 257 * 256);",
        )

    def statement(self, depth):
        """One that no other work-item can tell from its own."""
        kind, (datum, other) = self.chance.random(), self.chance.sample(DATA, 2)
        if kind < 0.22:
            return f"{self.pick(*INDICES)} = {self.index()};"
        if kind < 0.32:
            return f"{datum} = {datum} * 5 + ({other} >> 3) + {self.index()};"
        if kind < 0.42 and self.rows:
            place = self.pick("s->id", "s->id ^ 5", f"{MOST_IDS - 1} - s->id")
            return f"out[{self.rows.pop() * MOST_IDS} + ({place})] += {datum};"
        if kind < 0.45:
            return f"ADD(out + {(ROWS - 1) * MOST_IDS} + {self.index()} % 64, {datum});"
        if kind < 0.7 or not depth:
            return self.load()
        if kind < 0.9:
            otherwise = self.statements(depth - 1) if self.chance.random() < 0.3 else ""
            kept = '__asm volatile("");'
            head = f"if ({self.condition()})"
            return f"{head} {{ {kept} {self.statements(depth - 1)} }} else {{ {otherwise} }}"
        name, step = self.pick(*INDICES), self.pick(32, 64, "size")
        head = f"u32 n = s->t; n < {self.parameter()} % 128 * 4; n += {step}, {name} += {step}"
        return f'_Pragma("nounroll") for ({head}) {{ {self.statements(depth - 1)} }}'

    def statements(self, depth):
        return " ".join(self.statement(depth) for _ in range(self.chance.randint(1, 2)))

    def phase(self, depth):
        """Work-items exchange words only between phases."""
        kind, (datum, other) = self.chance.random(), self.chance.sample(DATA, 2)
        if kind < 0.15:
            place = self.pick("size - 1 - s->t", "s->t ^ 17", f"{self.index()} % 32")
            return f"EACH lds[s->t] = {datum}; SYNC EACH {other} += lds[{place}]; SYNC"
        if kind < 0.3:
            n = 1 << self.chance.randrange(5)
            lane = self.pick(
                f"LANE ^ {n}", f"LANE + {n}", f"LANE ^ {self.parameter()}", self.index()
            )
            return f"EACH s->sent = {datum}; EACH {other} += FROM_LANE({lane});"
        if kind < 0.45 and depth:
            body = " ".join(self.phase(depth - 1) for _ in range(self.chance.randint(1, 2)))
            head = f"u32 round = 0; round < {self.parameter()} % 5; round++"
            return f'_Pragma("nounroll") for ({head}) {{ {body} EACH s->a += {self.parameter()}; }}'
        return f"EACH {{ {self.statements(2)} }}"

    def kernel(self):
        first = self.pick("s->id", "starts[s->id]", "starts[g]")
        start = f"s->t = s->x + k.width * s->y, s->id = g * size + s->t, s->a = {first};"
        start += " s->b = s->x, s->c = g, s->u = s->id, s->v = 1;"
        phases = [self.phase(1) for _ in range(self.chance.randint(2, 3))]
        end = "EACH out[s->id] = s->u * 7 + s->v + s->a * 3 + s->b * 5 + s->c;"
        return "\n".join(["BEGIN", f"EACH {{ {start} }}", *phases, end, "END", ""])


class Program:
    """A kernel named `test`. Only the seed decides anything."""

    def __init__(self, seed):
        chance, numbers = random.Random(seed), np.random.default_rng(seed)
        self.source = PRELUDE + Writer(chance).kernel()
        self.wave_size = chance.choice([None, None, 64])
        self.inputs = numbers.integers(0, 2**32, WORDS, np.uint32)
        regular = np.arange(MOST_IDS, dtype=np.uint32) * chance.choice([0, 1, 1, 2]) + 64
        parameters = tuple(chance.choices([32, 64, 64, 128, 256, 2], k=6))
        self.usual = usual = Launch(chance.choice(SHAPES), 8, parameters, 0, regular)
        self.unusual = [
            usual._replace(parameters=(*parameters[:n], edge, *parameters[n + 1 :]))
            for n in range(6)
            for edge in chance.sample(EDGES, 3)
        ]
        one_off = regular + (np.arange(MOST_IDS) == chance.randrange(256)).astype(np.uint32)
        tables = one_off, regular * 3, regular - np.uint32(100), numbers.permutation(regular)
        self.unusual += [usual._replace(starts=table) for table in tables]
        self.unusual += [
            usual._replace(shape=shape, groups=3) for shape in chance.sample(SHAPES, 3)
        ]
        self.unusual.append(usual._replace(options=0xFAC))

    def build(self, target):
        return compile_c(
            self.source, target, "-w", "-fno-strict-aliasing", wave_size=self.wave_size
        )

    def on_host(self, launches):
        """Each one's `out`. Any undefined behaviour traps, and so fails the run."""
        options = "-w", "-fsanitize=undefined", "-fsanitize-trap=all", "--ld-path=ld.lld-22"
        parts = [
            self.inputs,
            *(each for launch in launches for each in (launch.words, launch.starts)),
        ]
        with tempfile.TemporaryDirectory() as folder:
            binary, given, results = (Path(folder, name) for name in ("host", "given", "results"))
            run_tool(CLANG, "-x", "c", *options, "-", "-o", binary, stdin=self.source)
            np.concatenate(parts).tofile(given)
            with given.open("rb") as stdin, results.open("wb") as stdout:
                subprocess.run([binary], stdin=stdin, stdout=stdout, check=True)
            return np.fromfile(results, np.uint32).reshape(len(launches), -1)

    def launcher(self, gpu):
        """A function that makes a launch, and gives its `out`."""
        kernel, inputs = gpu.load(self.build(gpu.target))["test"], gpu.to_device(self.inputs)

        def launch(launch):
            out = gpu.to_device(np.zeros(ROWS * MOST_IDS, np.uint32))
            arguments = out, inputs, gpu.to_device(launch.starts), *launch.words
            kernel.launch(launch.groups, launch.shape, arguments)
            return out.numpy()

        return launch
