"""`python -m bench.profiler [kernels] [programs] [assorted]` times profiling against the same work
unprofiled.

Kernels are those of `bench/kernels.cl`, and with `assorted` of `bench/assorted.cl` too; a time is
the best of seven launches, once compiled. Programs are whole commands in the roots of
`make compat`: 8 tokens of SmolLM2-135M, and 5 SGEMMs of 1024³. A warm time is the best of two.
"""

import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

import rukh
from bench.programs import CACHE, empty_the_cache, timed
from bench.suite import Suite, show
from tests.compat.roots import ROCM6, ROCM7, SHARED, inside
from tests.compat.suites.benchmarks import RocblasBench
from tests.compat.suites.llama import Completion

TARGETS = "gfx90a", "gfx1100"


def kernels(files=()):
    suite, rows = Suite(files), []
    for target in TARGETS:
        ratios = {}
        with rukh.open(target) as plain, rukh.open(target, profile=True) as profiled:
            runs = [suite.on_rukh(gpu, is_warm=True) for gpu in (plain, profiled)]
            for case in suite.cases:
                for run in runs:  # a short kernel takes many launches to get hot
                    run(case, runs=20)
                (before, expected), (after, got) = (run(case) for run in runs)
                np.testing.assert_array_equal(got, expected)
                assert profiled.profile()[case.name].counts.instructions > 0
                ratios[case.name] = after / before
                print(target, case.name, before, after, file=sys.stderr)
        mean, worst = statistics.geometric_mean(ratios.values()), max(ratios, key=ratios.get)
        rows.append([target, f"{mean:.1f}", f"{ratios[worst]:.1f}, `{worst}`"])
    show([f"Profiled time of {len(suite.cases)} kernels", "Geometric mean", "Worst"], rows)


def assorted():
    kernels([Path(__file__).with_name(name) for name in ("kernels.cl", "assorted.cl")])


def programs():
    llama = *Completion.COMMAND, "--model", Completion.MODEL, "--predict", 8, "-ngl", 99
    sizes = (f"--{name} 1024" for name in ("sizem", "sizen", "sizek", "lda", "ldb", "ldc"))
    sgemm = f"{RocblasBench.command} -f gemm -r f32_r {' '.join(sizes)} --iters 5".split()
    cases = [("llama.cpp", ROCM6, "mi210", llama), ("rocBLAS's SGEMM", ROCM7, "rx7900xtx", sgemm)]
    rows = []
    for name, root, card, program in cases:
        with tempfile.TemporaryDirectory(dir=SHARED) as folder:
            outputs = [f"--{kind}={inside(Path(folder, kind))}" for kind in ("json", "html")]
            seconds = []
            for how in ["run"], ["profile", *outputs]:
                empty_the_cache()
                ours = "env", f"RUKH_CACHE_DIR={inside(CACHE)}", "rukh", *how, "--gpu", card, "--"
                cold, *warm = (timed(root.command(*ours, *program))[0] for _ in range(3))
                seconds.append((cold, min(warm)))
            assert rukh.Profile.load(Path(folder, "json")).kernels[0].counts.flops > 10**8
        for cache, before, after in zip(("empty", "warm"), *seconds, strict=True):
            times = f"{before:.1f}", f"{after:.1f}", f"{after / before:.1f}"
            rows.append([f"{name} on {card}", cache, *times])
    empty_the_cache()
    show(["Program", "Cache", "Run, s", "Profiled, s", "Times"], rows)


def main(*names):
    benchmarks = {each.__name__: each for each in (kernels, programs, assorted)}
    for number, name in enumerate(names or ("kernels", "programs")):
        print(end="\n" * bool(number))
        benchmarks[name]()


if __name__ == "__main__":
    main(*sys.argv[1:])
