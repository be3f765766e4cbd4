"""`python -m bench.library` launches 500 of rocSPARSE's kernels for products, chosen at random,
once each on a gfx90a, for a problem of size zero. A kernel's time runs from naming it to the end of
the launch, and includes loading its code object.
"""

import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np

import rukh
from bench.suite import debian_library, show
from rukh.vgpu.resources.tracer import KernelRun

KERNELS = 500
# Given zeros, many others wait for ever or follow a null pointer.
PRODUCTS = re.compile(r"_ZL\d+(ge)?(bsrx?|csr|coo|ell)m[vm](?!.*adaptive)")
MARGIN = 1 << 18  # some read the element before the first


def launch_each():
    with rukh.open("gfx90a") as gpu:
        start, times, ran = time.perf_counter(), [], []
        module = gpu.load(debian_library("rocsparse"))
        indexed = time.perf_counter() - start
        names = [name for name in module if PRODUCTS.match(name)]
        gpu._injector.tracer.listen(ran.append)
        for name in random.Random(0).sample(names, KERNELS):
            zeros = gpu.zeros(2 * MARGIN, np.uint8)[MARGIN:]
            gpu.synchronize()
            start = time.perf_counter()
            kernel = module[name]
            arguments = [
                zeros if argument.kind == "global_buffer" else bytes(argument.size)
                for argument in kernel._launcher.explicit
            ]
            kernel.launch(1, kernel._launcher.max_group_size, arguments)
            gpu.synchronize()
            times.append(time.perf_counter() - start)
    assert sum(isinstance(run, KernelRun) and run.instructions > 0 for run in ran) >= KERNELS
    print(statistics.mean(times), max(times), indexed)


def main():
    rows = []
    with tempfile.TemporaryDirectory() as cache:
        for state in ("Empty", "With handlers"):
            command = sys.executable, "-c", "from bench.library import *; launch_each()"
            found = subprocess.check_output(command, env=os.environ | {"RUKH_CACHE_DIR": cache})
            mean, most, indexed = map(float, found.split())
            rows.append([state, f"{mean * 1e3:.1f}", f"{most * 1e3:.0f}", f"{indexed:.1f}"])
    show(["Cache", "Mean, ms", "Slowest, ms", "Opening the 1.3 GB library, s"], rows)


if __name__ == "__main__":
    main()
