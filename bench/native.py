"""`python -m bench.native [FILE...]` builds the OpenCL C kernels of `bench/kernels.cl` and
`bench/assorted.cl` with clang 22 for a virtual GPU, and with PoCL 7.1 for the host. Both use all
cores, and Rukh checks every address. Each time is the best of seven launches, once compiling has
ended. Under each target is Rukh's time as a multiple of PoCL's. The engine was tuned on these
kernels, and [some kinds are slow](optimisations.md#what-is-slow).
"""

import os
import statistics
import sys
from pathlib import Path

import rukh
from bench.suite import DEFAULT_FILES, Suite, show

TARGETS = ("gfx90a", "gfx942", "gfx1100")
FILES = [*DEFAULT_FILES, Path(__file__).with_name("assorted.cl")]
PLOT, SLOWEST = "performance.svg", 3


def plot(names, ratios, path):
    import matplotlib.pyplot as plt

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "rukh", "font.size": 8})
    figure, axes = plt.subplots(figsize=(7, 0.9 + 0.14 * len(names)), layout="constrained")
    for column, (target, marker) in enumerate(zip(TARGETS, "os^", strict=True)):
        axes.plot([ratios[name][column] for name in names], names, marker, alpha=0.8, label=target)
    axes.axvline(1, color="black", linewidth=1)
    axes.set_xscale("log")
    ticks = [2.0**n for n in range(-3, 5)]
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.margins(y=0.01)
    axes.minorticks_off()
    axes.set_xlabel("Time as a multiple of native code's (less is faster)")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main(*files):
    suite = Suite(files or FILES)
    native = suite.on_opencl("Portable")
    virtual = [suite.on_rukh(rukh.open(target), is_warm=True) for target in TARGETS]
    ratios, rows = {}, {}
    for case in suite.cases:
        baseline, expected = native(case)
        runs = [run(case) for run in virtual]
        for _, got in runs:
            case.check(got, expected)
        own = ratios[case.name] = [seconds / baseline for seconds, _ in runs]
        rows[case.name] = [f"`{case.name}`", f"{baseline * 1e3:.1f}", *(f"{r:.2f}" for r in own)]
        print(*rows[case.name], file=sys.stderr)
    summaries = {
        "Geometric mean": lambda column: f"{statistics.geometric_mean(column):.2f}",
        "Median": lambda column: f"{statistics.median(column):.2f}",
        "How many are over 3": lambda column: sum(ratio > 3 for ratio in column),
    }
    columns = list(zip(*ratios.values(), strict=True))
    summary = [[title, *map(summarise, columns)] for title, summarise in summaries.items()]
    show([f"Of {len(ratios)} kernels", *TARGETS], summary)
    names = sorted(ratios, key=lambda name: -max(ratios[name]))
    print()
    show(["The slowest", "PoCL, ms", *TARGETS], [rows[name] for name in names[:SLOWEST]])
    if folder := os.environ.get("BENCH_FIGURES"):
        plot(names, ratios, Path(folder, PLOT))
        print(f"\n![Each kernel's time against PoCL's]({PLOT})")


if __name__ == "__main__":
    main(*sys.argv[1:])
