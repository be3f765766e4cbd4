"""Kernels as AMD machine code on a virtual GPU, beside PoCL's native build of the same source.

From the repository's root: python -m bench.native [SUITE FILE...]
"""

import statistics
import sys

import rukh
from bench.suite import Suite

TARGETS = ("gfx90a", "gfx942", "gfx1100")


def main(*files):
    suite = Suite(files)
    native = suite.on_opencl("Portable")
    virtual = {target: suite.on_rukh(rukh.open(target)) for target in TARGETS}
    ratios = {target: [] for target in TARGETS}
    print(f"{'time as a multiple of':22}{'PoCL, ms':>9}", *(f"{target:>8}" for target in TARGETS))
    for case in suite.cases:
        baseline, expected = native(case)
        for target, run in virtual.items():
            seconds, got = run(case)
            case.check(got, expected)
            ratios[target].append(seconds / baseline)
        print(f"{case.name:22}{baseline * 1e3:9.1f}", *(f"{r[-1]:8.2f}" for r in ratios.values()))
    print(
        f"{'geometric mean':31}", *(f"{statistics.geometric_mean(r):8.2f}" for r in ratios.values())
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
