"""`python -m bench.opencl [GPU]` times calls through PyOpenCL on a gfx90a, and on PoCL 7.1 in the
same process. Each is the best of several. Rukh's launches are repeats, which
[need no call to `rukh run`](opencl.md#how-it-works).
"""

import os
import subprocess
import sys

import numpy as np

from bench.opencl_build import POCL
from bench.suite import best_seconds, show

LARGE, BATCH = 64 << 20, 200
SOURCE = "kernel void add(global int *x, int a, int b, int c) { x[get_global_id(0)] += a + b + c; }"


def measure(platform):
    """Seconds for each case."""
    import pyopencl as cl

    context = cl.Context(platform.get_devices()[:1])
    queue, kernel = cl.CommandQueue(context), cl.Program(context, SOURCE).build().add
    kernel.set_scalar_arg_dtypes([None, *[np.int32] * 3])
    word, host, launches = np.zeros(1, np.int32), np.ones(LARGE, np.uint8), 0
    counter = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=word)
    large = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=host)

    def launch(count):
        nonlocal launches
        for _ in range(count):
            kernel(queue, (1,), (1,), counter, 1, 2, 3)
        queue.finish()
        launches += count

    def map_large():
        cl.enqueue_map_buffer(queue, large, cl.map_flags.READ, 0, LARGE, np.uint8)[0].base.release()
        queue.finish()

    seconds = {
        "Launch and wait": best_seconds(lambda: launch(1), 300),
        f"Each of {BATCH} launches": best_seconds(lambda: launch(BATCH), 5) / BATCH,
        "Read 4 bytes": best_seconds(lambda: cl.enqueue_copy(queue, word, counter), 300),
        "Create and release a buffer": best_seconds(lambda: cl.Buffer(context, 0, 4096), 100),
        "Map and unmap 64 MiB": best_seconds(map_large, 100),
        "Write 64 MiB": best_seconds(lambda: cl.enqueue_copy(queue, large, host), 5),
        "Read 64 MiB": best_seconds(lambda: cl.enqueue_copy(queue, host, large), 5),
    }
    assert word[0] == 6 * launches and host.all()
    return seconds


def client():
    import pyopencl as cl

    platforms = sorted(cl.get_platforms(), key=lambda platform: platform.name == "Rukh")
    pocl, ours = map(measure, platforms)
    rows = (
        (name, f"{base * 1e6:,.1f}", f"{ours[name] * 1e6:,.0f}", f"{ours[name] / base:.1f}")
        for name, base in pocl.items()
    )
    show(["Call", "PoCL, µs", "Rukh, µs", "Ratio"], rows)


def main(gpu="gfx90a"):
    command = sys.executable, "-c", f"from {__spec__.name} import client; client()"
    subprocess.run(
        [sys.executable, "-m", "rukh", "run", "--gpu", gpu, "--", *command],
        env=os.environ | {"OCL_ICD_VENDORS": str(POCL), "PYOPENCL_NO_CACHE": "1"},
        check=True,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
