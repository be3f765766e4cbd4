"""`python -m bench.native [FILE...]` builds the OpenCL C kernels of `bench/kernels.cl` with clang
22 for a virtual GPU, and with PoCL 7.1 for the host. Both use all cores, and Rukh checks every
address. Each time is the best of seven launches, so it leaves out compiling. Under each target is
Rukh's time as a multiple of PoCL's.
"""

import os
import statistics
import sys
from pathlib import Path

import rukh
from bench.suite import Suite, show

TARGETS = ("gfx90a", "gfx942", "gfx1100")
PLOT = "performance.svg"


def plot(ratios, path):
    import matplotlib.pyplot as plt

    names = sorted(ratios, key=lambda name: -statistics.geometric_mean(ratios[name]))
    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rukh", "font.size": 9})
    figure, axes = plt.subplots(figsize=(7, 0.9 + 0.2 * len(names)), layout="constrained")
    for column, (target, marker) in enumerate(zip(TARGETS, "os^", strict=True)):
        axes.plot([ratios[name][column] for name in names], names, marker, alpha=0.8, label=target)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    axes.set_xticks([0.25, 0.5, 1, 2, 4], ["0.25", "0.5", "1", "2", "4"])
    axes.minorticks_off()
    axes.set_xlabel("Time as a multiple of native code's (less is faster)")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(*files):
    suite = Suite(files)
    native = suite.on_opencl("Portable")
    virtual = [suite.on_rukh(rukh.open(target)) for target in TARGETS]
    ratios, rows = {}, []
    for case in suite.cases:
        baseline, expected = native(case)
        runs = [run(case) for run in virtual]
        for _, got in runs:
            case.check(got, expected)
        own = ratios[case.name] = [seconds / baseline for seconds, _ in runs]
        rows.append([f"`{case.name}`", f"{baseline * 1e3:.1f}", *(f"{r:.2f}" for r in own)])
    means = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
    if folder := os.environ.get("BENCH_FIGURES"):
        plot(ratios, Path(folder, PLOT))
        print(f"![Each kernel's time against PoCL's]({PLOT})\n")
    rows.append(["Geometric mean", "", *(f"{mean:.2f}" for mean in means)])
    show(["Kernel", "PoCL, ms", *TARGETS], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
