"""`python -m bench.svm [ROCM GPU]` has a HIP 5.2.3 kernel update each word of 256 MiB in place, on
stock ROCr and a mi210. The kinds of memory take turns, nine times, and a ratio is to the median on
device memory in the same process. The slowest pass is usually the first, which maps the pages.
The time of [private pages](svm.md#what-is-fast) is scaled up from 2 MiB.
"""

import sys
from pathlib import Path

from bench.suite import show
from rukh.vgpu.machine.profile import parse_gpus
from tests.support.clients import build_hip, run_cases

NAMES = {
    "device": "`hipMalloc`",
    "managed": "`hipMallocManaged`",
    "malloc": "`malloc`",
    "private": "Private pages",
}


def main(rocm="5.2.3", gpu="mi210"):
    program = build_hip(Path(__file__).with_suffix(".hip"), rocm, parse_gpus(gpu)[0].target.name)
    rows = []
    for xnack, variables in ("off", {}), ("on", {"HSA_XNACK": "1"}):
        times = {
            kind: [float(each) * (256 << 20) / int(size) for each in seconds]
            for kind, size, *seconds in map(
                str.split, run_cases(gpu, program, "streaming", **variables)
            )
        }
        for kind, (median, slowest) in times.items():
            ratios = (f"{each / times['device'][0]:.2f}" for each in (median, slowest))
            rows.append((NAMES[kind], xnack, f"{median * 1e3:.0f} ms", *ratios))
    show(["Memory", "XNACK", "Median", "Ratio", "Ratio of the slowest"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
