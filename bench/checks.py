"""All the checks, beside Oclgrind's race and uninitialised checks, on a part of each kernel's grid.

Both get the same grids and buffers, and the times are CPU seconds. Oclgrind clears its records of
every buffer at each launch, so an empty kernel's time on the same buffers is taken off its own.

From the repository's root: python -m bench.checks [SUITE FILE...]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import rukh
from bench.suite import Suite

TARGET, SHRINK = "gfx942", 256
OCLGRIND = "/usr/lib/oclgrind/liboclgrind-rt-icd.so"
GROWTH = """
import resource, sys, numpy as np, rukh
from rukh import lang
from bench.checks import increment
with rukh.open("gfx942", check="all") as gpu:
    increment.launch(1, 256, (gpu.zeros(256, np.int32),))
    x = gpu.to_device(np.ones(int(sys.argv[1]), np.int32))
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    increment.launch(len(x) // 256, 256, (x,))
    gpu.synchronize()
    print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) * 1024 / x.nbytes)
    assert (x.numpy() == 2).all()
"""


@rukh.kernel
def increment(x):
    x[rukh.lang.global_id()] += 1


def shrunk(suite, case):
    """With the shortest buffers, in powers of two, that the smaller grid stays within."""
    case = case.shrunk(SHRINK)
    elements = case.items
    while elements < case.elements:
        try:
            with rukh.open(TARGET, check="memory") as gpu:
                suite.on_rukh(gpu)(case._replace(elements=elements), runs=1)
            break
        except rukh.KernelError:
            elements *= 2
    return case._replace(elements=elements)


def main(*files):
    for words in (2**20, 10 * 2**20):  # first, while this process is small: children start as big
        ratio = float(subprocess.check_output([sys.executable, "-c", GROWTH, str(words)]))
        print(f"memory for {4 * words >> 20} MiB touched: {ratio:.1f} times as much")

    suite = Suite(files, clock=time.process_time)
    suite.source += "\nKERNEL(empty, uint) {}\n"
    cases = [shrunk(suite, case) for case in suite.cases]
    with tempfile.TemporaryDirectory() as vendors:
        Path(vendors, "oclgrind.icd").write_text(OCLGRIND)
        os.environ.update(
            OCL_ICD_VENDORS=vendors, OCLGRIND_DATA_RACES="1", OCLGRIND_UNINITIALIZED="1"
        )
        theirs = suite.on_opencl("Oclgrind")
    ours, ratios = suite.on_rukh(rukh.open(TARGET, check="all")), []
    print(f"{f'1/{SHRINK} of the grid':22}{'Oclgrind, ms':>13}{'Rukh, ms':>10}{'times faster':>14}")
    for case in cases:
        (baseline, expected), (seconds, got) = theirs(case, runs=1), ours(case, runs=3)
        case.check(got, expected)
        baseline -= theirs(case._replace(name="empty"), runs=1)[0]
        ratios.append(baseline / seconds)
        print(f"{case.name:22}{baseline * 1e3:13.0f}{seconds * 1e3:10.1f}{ratios[-1]:14.0f}")
    print(f"{'geometric mean':45}{statistics.geometric_mean(ratios):14.0f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
