"""`python -m bench.programs [llama] [operations] [sgemm]` times unmodified programs under
`rukh run`, on stock ROCr, against the best native code for the same work on the same cores. It
needs the roots of `make compat`. A warm cache is one that two runs of the same command have filled,
from empty.

- A token is the mean of 63 from llama.cpp's SmolLM2-135M in Q8_0, by the program's own clock,
  against its CPU backend. Both must begin with the same sentence.
- 300 of test-backend-ops' cases, drawn as `make compat` draws them, are timed as a whole command,
  against the same with `-b CPU`. The program checks each result.
- rocblas-bench gives the mean of 20 SGEMMs of 1024³, and verifies one. NumPy's is the best of 30.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from itertools import islice
from random import Random

import numpy as np

from bench.suite import best_seconds, show
from tests.compat.roots import ROCM6, ROCM7, SHARED, Root, inside, kept, output_of
from tests.compat.suites.benchmarks import RocblasBench, errors_in
from tests.compat.suites.llama import BackendOps, Completion

CACHE = SHARED / "bench-cache"
RUNS, WARMING_RUNS = 3, 2  # a figure is the best of the first so many
Row = tuple[str, str, float, float]  # the work, the card, and seconds: native, and under Rukh


def empty_the_cache() -> None:
    shutil.rmtree(CACHE, ignore_errors=True)


def on_card(root: Root, card: str, *command: object) -> list[str]:
    cache = f"RUKH_CACHE_DIR={inside(CACHE)}"
    return root.command("env", cache, "rukh", "run", "--gpu", card, "--", *command)


def timed(command: list[str]) -> tuple[float, subprocess.CompletedProcess[str]]:
    start = time.perf_counter()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)[:300]} ended with {done.returncode}:\n{done.stderr[-2000:]}")
    return time.perf_counter() - start, done


def llama() -> Iterator[Row]:
    def quantise(path):
        output_of(ROCM6.command("llama-quantize", Completion.MODEL, inside(path), "Q8_0"))

    def token(command: list[str]) -> tuple[float, str]:
        done = timed(command)[1]
        milliseconds = re.findall(r"eval time =.*\( *([\d.]+) ms per token", done.stderr)[-1]
        return float(milliseconds) / 1e3, done.stdout.partition(".")[0]

    model, threads = inside(kept("smollm2 in Q8_0", quantise)), len(os.sched_getaffinity(0))
    program = *Completion.COMMAND, "--model", model, "--predict", 64, "--threads", threads
    for card in Completion.cards:
        empty_the_cache()
        native, expected = min(
            token(ROCM6.command(*program, "--device", "none")) for _ in range(RUNS)
        )
        command = on_card(ROCM6, card, *program, "--device", "ROCm0", "-ngl", 99)
        runs = [token(command) for _ in range(WARMING_RUNS + RUNS)]
        assert expected.strip() and {text for _, text in runs} == {expected}, (expected, runs)
        yield "A token of llama.cpp", card, native, min(runs[WARMING_RUNS:])[0]


def operations(count: int = 300) -> Iterator[Row]:
    def seconds(command: list[str]) -> float:
        taken, done = timed(command)
        passed, run = map(int, re.findall(r"(\d+)/(\d+) tests passed", done.stdout)[-1])
        assert passed == run >= 0.9 * count, done.stdout[-2000:]
        return taken

    suite = BackendOps()
    for card in suite.cards:
        empty_the_cache()
        cases = islice(suite.order(card, Random(f"1 {card}"), large=False), count)
        program = suite.PROGRAM, "-o", ",".join(case.key for case in cases), "-b"
        native = min(seconds(ROCM6.command(*program, "CPU")) for _ in range(RUNS))
        runs = [
            seconds(on_card(ROCM6, card, *program, "ROCm0")) for _ in range(WARMING_RUNS + RUNS)
        ]
        yield f"{count} of its operations", card, native, min(runs[WARMING_RUNS:])
        yield "The same, with an empty cache", card, native, runs[0]


def sgemm(side: int = 1024) -> Iterator[Row]:
    def seconds(card: str) -> float:
        sizes = (f"--{name} {side}" for name in ("sizem", "sizen", "sizek", "lda", "ldb", "ldc"))
        options = f"-f gemm -r f32_r {' '.join(sizes)} --cold_iters 20 --iters 20"
        output = timed(on_card(ROCM7, card, *f"{RocblasBench.command} {options}".split()))[1].stdout
        errors = errors_in(output)
        assert errors and max(map(abs, errors)) < 1e-5, output
        heads, values = (line.split(",") for line in output.splitlines() if line.count(",") > 9)
        return float(values[heads.index("us")]) / 1e6

    a, b = np.random.default_rng(0).random((2, side, side), np.float32)
    for card in "mi300x", "rx7900xtx":
        empty_the_cache()
        runs = [seconds(card) for _ in range(WARMING_RUNS + 1)]
        yield f"rocBLAS's {side}³ SGEMM", card, best_seconds(lambda: a @ b, 30), runs[-1]


def main(*names: str) -> None:
    benchmarks = {each.__name__: each for each in (llama, operations, sgemm)}
    rows = []
    for name in names or benchmarks:
        for work, card, native, own in benchmarks[name]():
            times = (f"{1e3 * seconds:,.1f}" for seconds in (native, own))
            rows.append([work, card, *times, f"{own / native:.2f}"])
            print(*rows[-1], file=sys.stderr)
    empty_the_cache()
    show(["Work", "Card", "Native, ms", "Rukh, ms", "Ratio"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
