"""`python -m bench.checked [kernels] [memory] [rocprim]` holds `--check all` against the same work
unchecked, on all cores.

- The kernels run on a gfx942. Each time is the best of seven launches, once compiling has ended.
- Memory is the growth during one launch, as a multiple of the bytes that it touches.
  In the transpose, no two neighbouring words are written by one instruction.
- rocPRIM's sample is that of `make compat` on a mi210, as the wall time of one run, after another
  has warmed the cache. Every case must pass, with no findings but the known ones. It takes long,
  so it runs only when it is named.
"""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import rukh
from bench import overheads
from bench.suite import best_seconds, show, warm_up
from tests.compat.roots import checking
from tests.support.toolchain import compile_hip

TARGET, ITEMS, SIDE, TILE = "gfx942", 4 << 20, 256, 16
WARMING_SECONDS = 15  # for each checked case
SOURCE = """
#define KERNEL extern "C" __global__ void
#define LOCAL(axis) __builtin_amdgcn_workitem_id_##axis()
#define ID(axis, size) (__builtin_amdgcn_workgroup_id_##axis() * size + LOCAL(axis))

static __device__ void barrier() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

KERNEL saxpy(float *y, const float *x, float a, int n) {
  if (int i = ID(x, 256); i < n) y[i] += a * x[i];
}

KERNEL transpose(float *to, const float *from, int rows, int columns) {
  int i = ID(x, 256);
  to[i % columns * rows + i / columns] = from[i];
}

KERNEL matmul(float *c, const float *a, const float *b, int n) {
  __shared__ float left[16][16], right[16][16];
  int row = ID(y, 16), column = ID(x, 16);
  float sum = 0;
  for (int k = 0; k < n; k += 16) {
    left[LOCAL(y)][LOCAL(x)] = a[row * n + k + LOCAL(x)];
    right[LOCAL(y)][LOCAL(x)] = b[(k + LOCAL(y)) * n + column];
    barrier();
    for (int each = 0; each < 16; each++) sum += left[LOCAL(y)][each] * right[each][LOCAL(x)];
    barrier();
  }
  c[row * n + column] = sum;
}
"""


def numbers(*shape: int) -> np.ndarray:
    return np.random.default_rng(0).integers(0, 8, shape).astype(np.float32)


def saxpy(items: int):
    x = numbers(items)
    return (items // 256, 256), [0 * x, x], (np.float32(2), np.int32(items)), 2 * x


def transpose(items: int):
    x = numbers(items // 1024, 1024)
    return (items // 256, 256), [0 * x, x], tuple(map(np.int32, x.shape)), x.T.reshape(x.shape)


def matmul(side: int):
    a, b = numbers(2, side, side)
    return ((side // TILE,) * 2, (TILE, TILE)), [0 * a, a, b], (np.int32(side),), a @ b


def prepared(gpu: rukh.Gpu, work, size: int):
    """Functions that launch the work and wait, and that check the result of one launch."""
    kernel = gpu.load(compile_hip(SOURCE, TARGET))[work.__name__]
    shape, arrays, scalars, expected = work(size)
    on_device = [gpu.to_device(array) for array in arrays]

    def launch() -> None:
        kernel.launch(*shape, (*on_device, *scalars))
        gpu.synchronize()

    return launch, lambda: np.testing.assert_array_equal(on_device[0].numpy(), expected)


def kernel_seconds(work, size: int, check: str) -> float:
    with rukh.open(TARGET, check=check) as gpu:
        launch, verify = prepared(gpu, work, size)
        launch()
        verify()
        warm_up(launch)
        return best_seconds(launch)


def resident_bytes() -> int:
    """Without the GPU's own memory, which is a file's."""
    return int(re.findall(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[0]) << 10


def print_growth(name: str, items: int) -> None:
    """Nothing is freed while the history lasts, so its peak is its size at the end."""
    with rukh.open(TARGET, check="all") as gpu:
        prepared(gpu, globals()[name], 1024)[0]()
        launch, verify = prepared(gpu, globals()[name], items)
        before = resident_bytes()
        launch()
        print((resident_bytes() - before) / (2 * 4 * items))
        verify()


def growth(work, items: int) -> str:
    code = f"import bench.checked as it; it.print_growth({work.__name__!r}, {items})"
    return f"{float(subprocess.check_output([sys.executable, '-c', code])):.1f}"


def sample_seconds() -> float:
    began = time.perf_counter()
    overheads.run_cases("rocprim")
    return time.perf_counter() - began


def unchecked_sample_seconds() -> float:
    overheads.run_cases("rocprim")
    return sample_seconds()


def checked_sample_seconds() -> float:
    """Long cases are cut off while the cache is warmed, which can only add to the time."""
    with checking("all"):
        overheads.results_of("rocprim", WARMING_SECONDS)
    with checking("all") as findings:
        seconds = sample_seconds()
    if findings:
        sys.exit("\n".join([*findings, f"The checked run took {seconds:.0f} s."]))
    return seconds


def main(*names: str) -> None:
    names, times = names or ("kernels", "memory"), {}
    if "kernels" in names:
        for title, work, size in (
            ("A saxpy of 4M", saxpy, ITEMS),
            ("A 256³ matmul in LDS", matmul, SIDE),
        ):
            times[title] = [kernel_seconds(work, size, check) for check in ("", "all")]
    if "rocprim" in names:
        times["rocPRIM's sample"] = [unchecked_sample_seconds(), checked_sample_seconds()]
    rows = [
        [title, f"{a * 1e3:,.1f}", f"{b * 1e3:,.1f}", f"{b / a:.1f}"]
        for title, (a, b) in times.items()
    ]
    show(["Work", "Unchecked, ms", "Checked, ms", "Ratio"], rows)
    if "memory" in names:
        works = (saxpy, transpose)
        print()
        rows = [[it.__name__, growth(it, ITEMS), growth(it, 10 * ITEMS)] for it in works]
        show(["The checks' memory", "For 32 MiB", "For 320 MiB"], rows)


if __name__ == "__main__":
    main(*sys.argv[1:])
