"""Files that hold GPU code, built by clang."""

import tempfile
from functools import cache
from pathlib import Path

from tests.support.toolchain import CLANG, run_tool

GLOBALS = """
__device__ int counter = 5;
__device__ int *pointer = &counter;
__device__ int zeros[100];
extern "C" __global__ void bump(int *out) { out[0] = (*pointer += 1) + zeros[out[1]]; }
"""

_PRELUDE = """
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, unsigned long, void *);
"""


def storing(name, value):
    return f'extern "C" __global__ void {name}(int *out) {{ *out = {value}; }}'


@cache
def hip_file(source, targets, *options):
    """A host object file with a fat binary; with `--offload-device-only`, the bundle alone."""
    architectures = [f"--offload-arch={target}" for target in targets.split()]
    with tempfile.TemporaryDirectory() as folder:
        path, output = Path(folder, "unit.hip"), Path(folder, "unit.o")
        path.write_text(_PRELUDE + source)
        flags = ("-O2", "-c", "-fPIC", "-nogpulib", "-nogpuinc", *architectures, *options)
        run_tool(CLANG, *flags, path, "-o", output)
        return output.read_bytes()


def bundle(source, targets, *options):
    return hip_file(source, targets, "--offload-device-only", *options)


@cache
def library(*objects):
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{index}.o") for index in range(len(objects))]
        for path, data in zip(paths, objects, strict=True):
            path.write_bytes(data)
        output = Path(folder, "library.so")
        run_tool("ld.lld-22", "-shared", *paths, "-o", output)
        return output.read_bytes()
