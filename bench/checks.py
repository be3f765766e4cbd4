"""`python -m bench.checks [SUITE FILE...]` runs the kernels of `bench/kernels.cl` on a gfx942 under
`--check all`, and on Oclgrind with its race and uninitialised checks. Oclgrind is slow, so both get
1/256 of each grid, in whole workgroups, and buffers cut down to match. Times are CPU time: the best
of three launches for Rukh, and one launch, less an empty kernel's on the same buffers, for
Oclgrind. Memory is the growth of the peak while a kernel adds one to every word of an array.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import rukh
from bench.suite import Suite, show

TARGET, SHRINK = "gfx942", 256
OCLGRIND = "/usr/lib/oclgrind/liboclgrind-rt-icd.so"
WRONG_ON_OCLGRIND = {"interpreter"}  # bench.native holds its result against PoCL's
FOR_OCLGRIND = """
#ifndef __AMDGCN__
#define __builtin_sqrtf sqrt
#define __builtin_popcount popcount
#endif
"""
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
        with suppress(rukh.KernelError), rukh.open(TARGET, check="memory") as gpu:
            _, output = suite.on_rukh(gpu)(case._replace(elements=elements), runs=1)
            if output.any():  # or it overran so far that it reached other memory
                break
        elements *= 2
    return case._replace(elements=min(elements, case.elements))


def main(*files):
    growth = []
    for words in (2**20, 10 * 2**20):  # first, while this process is small: children start as big
        ratio = float(subprocess.check_output([sys.executable, "-c", GROWTH, str(words)]))
        growth.append((f"{4 * words >> 20} MiB", f"{ratio:.1f}"))

    suite = Suite(files, clock=time.process_time)
    suite.source = f"{FOR_OCLGRIND}{suite.source}\nKERNEL(empty, uint) {{}}\n"
    cases = [shrunk(suite, case) for case in suite.cases]
    with tempfile.TemporaryDirectory() as vendors:
        Path(vendors, "oclgrind.icd").write_text(OCLGRIND)
        os.environ.update(
            OCL_ICD_VENDORS=vendors, OCLGRIND_DATA_RACES="1", OCLGRIND_UNINITIALIZED="1"
        )
        theirs = suite.on_opencl("Oclgrind")
    ours, ratios, rows = suite.on_rukh(rukh.open(TARGET, check="all")), [], []
    for case in cases:
        (baseline, expected), (seconds, got) = theirs(case, runs=1), ours(case, runs=3)
        if case.name not in WRONG_ON_OCLGRIND:
            case.check(got, expected)
        baseline -= theirs(case._replace(name="empty"), runs=1)[0]
        ratios.append(baseline / seconds)
        times = f"{baseline * 1e3:.0f}", f"{seconds * 1e3:.1f}"
        rows.append((f"`{case.name}`", *times, f"{ratios[-1]:.0f}"))
    rows.append(("Geometric mean", "", "", f"{statistics.geometric_mean(ratios):.0f}"))
    show(("Kernel", "Oclgrind, ms", "Rukh, ms", "Times faster"), rows)
    print()
    show(("Memory touched", "The checks' memory, as a multiple"), growth)


if __name__ == "__main__":
    main(*sys.argv[1:])
