"""`python -m bench.checks [SUITE FILE...]` runs the kernels of `bench/kernels.cl` on a gfx942 under
`--check all`, and on Oclgrind with its race and uninitialised checks. Oclgrind is slow, so both get
1/256 of each grid, in whole workgroups, and buffers cut down to match. Times are CPU time: the best
of three launches for Rukh, and one launch, less an empty kernel's on the same buffers, for
Oclgrind.
"""

import os
import statistics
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
    suite = Suite(files, clock=time.process_time)
    suite.source = f"{FOR_OCLGRIND}{suite.source}\nKERNEL(empty, uint) {{}}\n"
    cases = [shrunk(suite, case) for case in suite.cases]
    with tempfile.TemporaryDirectory() as vendors:
        Path(vendors, "oclgrind.icd").write_text(OCLGRIND)
        os.environ.update(
            OCL_ICD_VENDORS=vendors, OCLGRIND_DATA_RACES="1", OCLGRIND_UNINITIALIZED="1"
        )
        theirs = suite.on_opencl("Oclgrind")
    ours, rows = suite.on_rukh(rukh.open(TARGET, check="all")), []
    for case in cases:
        (baseline, expected), (seconds, got) = theirs(case, runs=1), ours(case, runs=3)
        if case.name not in WRONG_ON_OCLGRIND:
            case.check(got, expected)
        baseline -= theirs(case._replace(name="empty"), runs=1)[0]
        rows.append((baseline / seconds, case.name, 1e3 * baseline, 1e3 * seconds))
        print(*rows[-1], file=sys.stderr)
    mean = statistics.geometric_mean(ratio for ratio, *_ in rows)
    table = [(f"Geometric mean of {len(rows)}", "", "", f"{mean:.0f}")]
    for label, (ratio, name, before, after) in ("Best", max(rows)), ("Worst", min(rows)):
        table.append((f"{label}: `{name}`", f"{before:.0f}", f"{after:.1f}", f"{ratio:.0f}"))
    show(("Kernel", "Oclgrind, ms", "Rukh, ms", "Times faster"), table)


if __name__ == "__main__":
    main(*sys.argv[1:])
