"""`python -m bench.matmul [TARGET]` times Triton's 1024³ fp16 matmul on a gfx942 against NumPy's
float32 matmul on the same cores, as the best of 20.
"""

import os
import sys
import time

# These would keep OpenBLAS from the best code that it has for this host.
for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
    os.environ.pop(name, None)

import numpy as np  # noqa: E402

import rukh  # noqa: E402
from bench.suite import show  # noqa: E402
from tests.triton_kernels import kernels  # noqa: E402
from tests.triton_kernels.launcher import compile_kernel, prepare  # noqa: E402

SIZE, TILE, DEPTH, RUNS = 1024, 128, 64, 20


def seconds(action):
    times = []
    for _ in range(RUNS):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return times


def main(target="gfx942"):
    a, b = np.random.default_rng(0).normal(size=(2, SIZE, SIZE)).astype(np.float16)
    sizes = np.int32([SIZE] * 3)
    constants = {"TILE": TILE, "DEPTH": DEPTH, "PRECISION": "ieee"}
    compiled = compile_kernel(kernels.matmul, target, (a, b, a, *sizes), constants)
    with rukh.open(target) as gpu:
        arrays = gpu.to_device(a), gpu.to_device(b), gpu.zeros(a.shape, np.float16)
        launch = prepare(gpu, compiled)

        def multiply():
            launch((SIZE // TILE,) * 2, (*arrays, *sizes))
            gpu.synchronize()

        ours = seconds(multiply)
        result = arrays[2].numpy()

    # Afterwards, since OpenBLAS's threads spin for a while once they have run.
    a, b = a.astype(np.float32), b.astype(np.float32)
    theirs = min(seconds(lambda: a @ b))
    np.testing.assert_allclose(result, a @ b, rtol=2**-10, atol=1e-3)
    times = (f"{1000 * each:.1f}" for each in (theirs, min(ours), ours[0]))
    heads = ["Target", "NumPy, ms", "Triton, ms", "Its first launch, ms", "Ratio"]
    show(heads, [[target, *times, f"{min(ours) / theirs:.1f}"]])


if __name__ == "__main__":
    main(*sys.argv[1:])
