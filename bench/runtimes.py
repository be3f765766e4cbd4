"""`python -m bench.runtimes [ROCM GPU]` runs one HIP 5.2.3 program on a mi210, in turn on stock
ROCr and with `--runtime rukh`. Each time is the median of nine runs, and copies are checked.
"""

import sys
from pathlib import Path
from statistics import median

from bench.suite import show
from rukh.vgpu.machine.profile import parse_gpus
from tests.support.clients import build_hip, run_cases

MEASURES = {"launch": "Empty launch and wait", "small_copy": "4-byte copy to the host"}


def main(rocm="5.2.3", gpu="mi210"):
    program = build_hip(Path(__file__).with_name("run.hip"), rocm, parse_gpus(gpu)[0].target.name)
    runs = {"stock": [], "rukh": []}
    for _ in range(9):
        for runtime, results in runs.items():
            lines = run_cases(gpu, program, "latency", options=("--runtime", runtime))
            results.append(dict(map(str.split, lines)))
    rows = []
    for name, what in MEASURES.items():
        stock, ours = (median(float(run[name]) for run in each) * 1e6 for each in runs.values())
        rows.append((what, f"{stock:.1f} µs", f"{ours:.1f} µs", f"{ours / stock:.2f}"))
    show(["What", "ROCr", "Rukh's runtime", "Ratio"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
