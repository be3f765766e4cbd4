"""`python -m bench.overheads [rocprim] [rocblas]` asks `perf` where the CPU time goes in the
samples that `make compat` draws from those libraries' tests, once two runs have warmed the cache.

Python is the time of Rukh's process in the interpreter and its extension modules, as a share of all
that process's. The program's waiting is at most its time in ROCr and in Rukh's preloaded library,
with its first thread's calls to sleep, wake and yield, as a share of both processes' time.
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from random import Random
from typing import NamedTuple

from bench.suite import show
from tests.compat import known
from tests.compat.cases import Result, sample
from tests.compat.suites.blas import Rocblas
from tests.compat.suites.libraries import Rocprim

SUITES = {"rocprim": (Rocprim(), "mi210"), "rocblas": (Rocblas(), "mi300x")}
WARMING_RUNS, PATIENCE_SECONDS, SAMPLES_PER_SECOND = 2, 600, 250
_ENGINE, _RUNTIME, _PRELOADED = "_native.abi3.so", "libhsa-runtime64", "_preload.abi3.so"
_WAITING_CALL = re.compile(r"_sys_(futex|sched_yield|\w*nanosleep)\b")


class Sample(NamedTuple):
    pid: str
    library: str
    waits: bool  # in a system call, on its process's first thread


def results_of(name: str, patience: int) -> list[Result]:
    """Runs a suite's sample. A case is cut off after `patience` seconds."""
    suite, card = SUITES[name]

    def run(cases):
        return suite.run(card, cases, patience)

    cases = suite.order(card, Random(f"1 {card}"), large=False)
    return list(sample(cases, run, suite.size, suite.batch_size))


def run_cases(name: str) -> None:
    """Runs a suite's sample, and exits unless every result is as expected."""
    results, card = results_of(name, PATIENCE_SECONDS), SUITES[name][1]
    if surprises := known.judge(known.load(), name, card, results)[1]:
        sys.exit("\n\n".join(surprises))


def samples_of(name: str) -> Iterator[Sample]:
    program = [sys.executable, "-c", f"import bench.overheads as it; it.run_cases({name!r})"]
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder, "perf.data")
        options = f"--quiet -g --event cpu-clock --freq {SAMPLES_PER_SECOND} --output"
        subprocess.run(["perf", "record", *options.split(), data, "--", *program], check=True)
        script = ["perf", "script", "--fields", "pid,tid,ip,sym,dso", "--input", data]
        lines = subprocess.check_output(script, text=True).splitlines()
    for is_sample, group in groupby(lines, bool):
        head, *frames = group
        if is_sample and frames:
            pid, tid = head.strip().split("/")
            library = Path(frames[0].rpartition("(")[2].rstrip(")")).name
            yield Sample(pid, library, pid == tid and any(map(_WAITING_CALL.search, frames)))


def shares(name: str) -> list[str]:
    processes = defaultdict[str, Counter[Sample]](Counter)
    for each in samples_of(name):
        processes[each.pid][each] += 1

    def using(library: str) -> Counter[Sample]:
        chosen = (it for it in processes.values() if any(library in each.library for each in it))
        return sum(chosen, Counter())

    own, programs = using(_ENGINE), using(_RUNTIME)
    python = sum(count for each, count in own.items() if "python" in each.library)
    waiting = sum(
        count
        for each, count in programs.items()
        if each.waits or each.library.startswith((_RUNTIME, _PRELOADED))
    )
    seconds = (f"{it.total() / SAMPLES_PER_SECOND:.1f}" for it in (programs, own))
    return [*seconds, f"{python / own.total():.1%}", f"{waiting / (own + programs).total():.1%}"]


def main(*names: str) -> None:
    rows = []
    for name in names or SUITES:
        for _ in range(WARMING_RUNS):
            run_cases(name)
        suite, card = SUITES[name]
        rows.append([suite.title, card, *shares(name)])
        print(*rows[-1], file=sys.stderr)
    show(["Tests", "Card", "Program, s", "Rukh, s", "Python", "Waiting"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
