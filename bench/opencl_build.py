"""`python -m bench.opencl_build [TARGET]` times a small kernel from its source to its result on
the host, against PoCL 7.1 with its cache off. Times are medians of three processes.

Every kernel is new. A warm cache has only the engine's code for each form of instruction.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.suite import show

POCL = Path(__file__).parents[1] / "build/pocl/etc/OpenCL/vendors"
ROUNDS, SIZE = 3, 1024
CASES = {
    "the process's first kernel": ("a * x[i] + i", lambda a, x: a * x + np.arange(SIZE)),
    "another kernel": ("a * x[i] + i", lambda a, x: a * x + np.arange(SIZE)),
    "one that calls exp and sin": ("a * exp(sin(x[i]))", lambda a, x: a * np.exp(np.sin(x))),
}


def client():
    """Times each case from its source to its result on the host."""
    import pyopencl as cl

    context = cl.Context(cl.get_platforms()[0].get_devices()[:1])
    queue, x = cl.CommandQueue(context), np.linspace(0, 1, SIZE, dtype=np.float32)
    seconds = []
    for text, expected in CASES.values():
        buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=x)
        a, result = random.randrange(1000, 1 << 24), np.empty_like(x)
        body = f"size_t i = get_global_id(0); float a = {a}; x[i] = {text};"
        start = time.perf_counter()
        program = cl._cl._Program(context, f"kernel void k(global float *x) {{ {body} }}")
        program.build(b"")  # past PyOpenCL's own cache
        kernel = cl._cl.Kernel(program, "k")
        kernel.set_arg(0, buffer)
        cl.enqueue_nd_range_kernel(queue, kernel, (SIZE,), (64,))
        cl.enqueue_copy(queue, result, buffer)
        seconds.append(time.perf_counter() - start)
        np.testing.assert_allclose(result, expected(a, x), 1e-5)
    print(json.dumps(seconds))


def measure(*prefix, **environment):
    command = [*prefix, sys.executable, "-c", f"from {__spec__.name} import client; client()"]
    inherited = {name: value for name, value in os.environ.items() if name != "OCL_ICD_VENDORS"}
    return json.loads(subprocess.check_output(command, env=inherited | environment))


def main(target="gfx90a"):
    rukh = sys.executable, "-m", "rukh", "run", "--gpu", target, "--"
    rounds = []
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            pocl = measure(OCL_ICD_VENDORS=str(POCL), POCL_KERNEL_CACHE="0", POCL_CACHE_DIR=cache)
            empty, warm = (measure(*rukh, RUKH_CACHE_DIR=cache) for _ in range(2))
        rounds.append((pocl, warm, empty))
    rows = []
    for case, label in enumerate(CASES):
        pocl, *ours = (statistics.median(r[side][case] for r in rounds) for side in range(3))
        cells = (f"{seconds * 1e3:.0f} ({seconds / pocl:.2f}x)" for seconds in ours)
        rows.append((label, f"{pocl * 1e3:.0f}", *cells))
    show(("Milliseconds", "PoCL", "Rukh, warm cache", "Rukh, empty cache"), rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
