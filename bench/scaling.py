"""`python -m bench.scaling` measures each size in a new process, after a small run that fills the
caches, and takes the median of three. Time is the CPU time of all threads, and memory is the growth
of the resident set. Linear growth is a ratio of 10.
"""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import rukh
from bench.startup import chain
from bench.suite import show
from tests.support.toolchain import compile_opencl

TARGET = "gfx942"
COUNT_UP = """kernel void count_up(global uint *x) {
  uint i = __builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x();
  x[i] += i;
}"""


def grid(gpu, items):
    kernel = gpu.load(compile_opencl(COUNT_UP, TARGET))["count_up"]
    kernel.launch(4096, 256, (gpu.zeros(1 << 20, np.uint32),))
    gpu.synchronize()
    yield
    x = gpu.zeros(items, np.uint32)
    kernel.launch(items // 256, 256, (x,))
    gpu.synchronize()
    yield
    np.testing.assert_array_equal(x.numpy(), np.arange(items))


def kernel_size(gpu, steps):
    source, expected = chain(steps, steps)
    code, x = compile_opencl(source, TARGET, "-O1"), gpu.to_device(np.arange(256, dtype=np.uint32))
    yield
    module = gpu.load(code)
    module["chain"].launch(1, 256, (x,))
    result = x.numpy()
    yield
    assert result.tolist() == expected


def allocations(gpu, count):
    kernel = gpu.load(compile_opencl(COUNT_UP, TARGET))["count_up"]
    yield
    arrays = [gpu.zeros(256, np.uint32) for _ in range(count)]
    for array in arrays:
        kernel.launch(1, 256, (array,))
    gpu.synchronize()
    yield
    assert all(array.numpy()[255] == 255 for array in arrays)


CASES = {
    grid: ("Work-items in a grid", 12_800_000),
    kernel_size: ("Statements in a new kernel", 1000),
    allocations: ("Live allocations, with a launch on each", 2500),
}


def costs():
    resident = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
    return np.array([time.process_time(), resident])


def measure(name, size):
    with rukh.open(TARGET) as gpu:
        list(globals()[name](gpu, 512))
        before, after = (costs() for _ in globals()[name](gpu, size))
        print(*after - before)


def in_a_new_process(case, size):
    program = f"from bench.scaling import measure; measure({case.__name__!r}, {size})"
    return np.array(subprocess.check_output([sys.executable, "-c", program]).split(), float)


def main():
    rows = []
    for case, (label, size) in CASES.items():
        runs = [[in_a_new_process(case, each) for each in (size, 10 * size)] for _ in range(3)]
        small, large = np.median(runs, axis=0)
        times, memory = f"{small[0]:.2f}", f"{small[1] / 1e6:.1f}"
        ratios = [f"{ratio:.1f}" for ratio in large / small]
        rows.append([label, f"{size:,}", times, ratios[0], memory, ratios[1]])
    show(["What grows", "From", "Time, s", "At ten times", "Memory, MB", "At ten times"], rows)


if __name__ == "__main__":
    main()
