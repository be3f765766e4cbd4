"""HIP on Rukh's runtime against HIP on stock ROCr: python -m bench.runtimes [ROCM GPU]

Run it from the repository's root. The default is ROCm 5.2.3 on a mi210. Each figure is the best of
three medians, and the program checks what it copies.
"""

import sys
from pathlib import Path

from rukh.vgpu.profile import parse_gpus
from tests.support.clients import build_hip, run_cases

MEASURES = {"launch": "Empty launch and wait", "small_copy": "4-byte copy to the host"}


def main(rocm="5.2.3", gpu="mi210"):
    program = build_hip(Path(__file__).with_name("run.hip"), rocm, parse_gpus(gpu)[0].target.name)
    runs = {"stock": [], "rukh": []}
    for _ in range(3):
        for runtime, results in runs.items():
            lines = run_cases(gpu, program, "latency", options=("--runtime", runtime))
            results.append(dict(map(str.split, lines)))
    for name, what in MEASURES.items():
        stock, ours = (min(float(run[name]) for run in each) * 1e6 for each in runs.values())
        print(f"{what:26}ROCr {stock:6.0f} us   Rukh {ours:6.0f} us   {ours / stock:.2f} times")


if __name__ == "__main__":
    main(*sys.argv[1:])
