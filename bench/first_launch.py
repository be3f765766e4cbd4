"""`python -m bench.first_launch [FILE...]` gives each kernel of `bench/kernels.cl` a process of its
own, with an empty cache, and times its first launch on a gfx942. The baseline is the best of three
later launches in threaded code. Both leave out the first touch of memory.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import rukh
from bench.suite import GROUP, Suite, best_seconds, show
from tests.support.toolchain import compile_opencl

TARGET, SLOWEST = "gfx942", 1


def launcher(gpu, code, case):
    module, arrays = gpu.load(code), [gpu.to_device(array) for array in case.arrays()]
    gpu.synchronize()

    def launch():
        module[case.name].launch(case.items // GROUP, GROUP, (*arrays, np.uint32(case.n)))
        gpu.synchronize()

    return launch, arrays[0]


def measure(code, name, *files):
    """Prints the seconds of the first launch, and of threaded code once it is warm."""
    case = next(each for each in Suite(files).cases if each.name == name)
    with rukh.open(TARGET) as gpu:
        launch, out = launcher(gpu, code, case)
        start = time.perf_counter()
        launch()
        first, got = time.perf_counter() - start, out.numpy()
    os.environ["RUKH_TIER"] = "1"
    with rukh.open(TARGET) as gpu:
        launch, out = launcher(gpu, code, case)
        launch()
        case.check(got, out.numpy())
        print(first, best_seconds(launch, 3))


def main(*files):
    suite, rows = Suite(files), []
    with tempfile.TemporaryDirectory() as folder:
        code = Path(folder, "kernels.hsaco")
        code.write_bytes(compile_opencl(suite.source, TARGET, "-O3", "-w"))
        for case in suite.cases:
            program = "import sys, bench.first_launch as it; it.measure(*sys.argv[1:])"
            command = [sys.executable, "-c", program, code, case.name, *files]
            environment = os.environ | {"RUKH_CACHE_DIR": f"{folder}/{case.name}"}
            output = subprocess.check_output(command, env=environment)
            first, threaded = (1e3 * float(seconds) for seconds in output.split())
            rows.append([f"`{case.name}`", first, threaded, first - threaded])
            print(*rows[-1], file=sys.stderr)
    rows.sort(key=lambda row: -row[-1])
    mean = [f"Mean of {len(rows)}", *map(statistics.mean, list(zip(*rows, strict=True))[1:])]
    table = [[name, *(f"{ms:.0f}" for ms in times)] for name, *times in (mean, *rows[:SLOWEST])]
    show(["Kernel", "First launch, ms", "Threaded, ms", "Longer by, ms"], table)


if __name__ == "__main__":
    main(*sys.argv[1:])
