"""AMD machine code on an NVIDIA GPU, against the same source built for that GPU.

From the repository's root, with the `cuda` and `triton` extras, NVRTC, and PyTorch for CUDA:
python -m bench.cuda [kernels [FILE...] | matmul]

Both sides are timed by the host's clock, from the first of several launches to the end of the last.
"""

import ctypes
import re
import statistics
import sys
import time
from functools import partial

import numpy as np

import rukh
from bench.suite import GROUP, Suite
from rukh.engine.cuda.driver import open_card
from tests.support.toolchain import compile_opencl

TARGETS = ("gfx942", "gfx1100")
LAUNCHES, RUNS = 10, 5
LEAST_SECONDS = 0.004  # that a native launch is scaled up to take
KERNELS_GOAL, MATMUL_GOAL = 1.5, 5
SIZE = 4096
# Tile, depth and warps. Each side has the best of these.
TILINGS = [(128, depth, warps) for depth in (32, 64) for warps in (4, 8)]
AMD_OPTIONS = {"default": {}, "16 by 16": {"matrix_instr_nonkdim": 16}}  # shapes of MFMA

# OpenCL C as CUDA, as far as the suites use it.
PRELUDE = """
typedef unsigned uint;
typedef unsigned long ulong;
#define kernel extern "C" __global__
#define __kernel kernel
#define reqd_work_group_size(x, y, z) launch_bounds(x * y * z)
#define get_local_id(n) threadIdx.x
#define get_group_id(n) blockIdx.x
#define barrier(flags) __syncthreads()
#define atomic_add atomicAdd
#define atomic_max atomicMax
__device__ inline float native_rsqrt(float x) {
  asm("rsqrt.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
"""


def seconds(launch, wait):
    """Of one launch, at the median, after one that compiles."""
    times = []
    for count in 1, *[LAUNCHES] * RUNS:
        start = time.perf_counter()
        for _ in range(count):
            launch()
        wait()
        times.append((time.perf_counter() - start) / count)
    return statistics.median(times[1:])


def repeating(source):
    """The suites are sized for a CPU. Here the grid's second axis repeats a case, each time on
    buffers of its own, which fills the card and defeats its caches."""

    def moved(found):
        name, kind = found.groups()
        return (
            f"kernel __attribute__((reqd_work_group_size({GROUP}, 1, 1))) void {name}("
            f"global {kind} *out, global const {kind} *a, global const {kind} *b, "
            "uint n, uint stride) { out += COPY * stride, a += COPY * stride, b += COPY * stride;"
        )

    return re.sub(r"^KERNEL\((\w+), (\w+)\) \{", moved, source, flags=re.MULTILINE)


def as_cuda(source):
    source = re.sub(r"\b(__)?local\b", "__shared__", re.sub(r"\b(__)?global\b", "", source))
    return f"{PRELUDE}#define COPY blockIdx.y\n{source}"


def native_module(source):
    from cuda.bindings import driver, nvrtc

    card = open_card()
    _, program = nvrtc.nvrtcCreateProgram(as_cuda(source).encode(), b"suite.cu", 0, [], [])
    architecture = "--gpu-architecture=sm_{}{}".format(*card.capability).encode()
    if nvrtc.nvrtcCompileProgram(program, 1, [architecture])[0]:
        nvrtc.nvrtcGetProgramLog(program, log := bytes(nvrtc.nvrtcGetProgramLogSize(program)[1]))
        raise RuntimeError(log.decode())
    nvrtc.nvrtcGetCUBIN(program, image := bytes(nvrtc.nvrtcGetCUBINSize(program)[1]))
    return card.call(driver.cuModuleLoadData, image)


def run_native(module, case, arrays, copies):
    from cuda.bindings import driver

    card = open_card()
    function = card.call(driver.cuModuleGetFunction, module, case.name.encode())
    pointers = [card.allocate(copies * array.nbytes) for array in arrays]
    for pointer, array in zip(pointers, arrays, strict=True):
        card.from_host(pointer, array.ctypes.data, array.nbytes)
        for copy in range(1, copies):
            card.copy(pointer + copy * array.nbytes, pointer, array.nbytes)
    arguments = (*pointers, case.n, case.elements), (*[ctypes.c_void_p] * 3, *[ctypes.c_uint32] * 2)
    shape = case.items // GROUP, copies, 1, GROUP, 1, 1
    taken = seconds(
        lambda: card.call(driver.cuLaunchKernel, function, *shape, 0, 0, arguments, 0),
        lambda: card.wait(0),
    )
    result = np.empty_like(arrays[0])
    card.to_host(result.ctypes.data, pointers[0] + (copies - 1) * result.nbytes, result.nbytes)
    for pointer in pointers:
        card.free(pointer)
    return taken, result


def run_ours(gpu, module, case, arrays, copies):
    given = [gpu.zeros((copies, case.elements), case.dtype) for _ in arrays]
    for target, array in zip(given[1:], arrays[1:], strict=True):
        arguments = target, gpu.to_device(array), np.uint32(array.nbytes // 4)
        module["spread"].launch((-(-array.nbytes // (4 * GROUP)), copies), GROUP, arguments)
    arguments = *given, np.uint32(case.n), np.uint32(case.elements)
    taken = seconds(
        lambda: module[case.name].launch((case.items // GROUP, copies), GROUP, arguments),
        gpu.synchronize,
    )
    return taken, given[0][-1].numpy()


AMD_PRELUDE = """
#define COPY __builtin_amdgcn_workgroup_id_y()
kernel void spread(global uint *to, global uint *from, uint n) {
  uint i = __builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x();
  if (i < n) to[COPY * n + i] = from[i];
}
"""


def kernels(*files):
    suite = Suite(files)
    source = repeating(suite.source)
    native, ratios = native_module(source), {target: [] for target in TARGETS}
    gpus = [rukh.open(name, engine="cuda") for name in ("mi300x", "rx7900xtx")]
    modules = [g.load(compile_opencl(AMD_PRELUDE + source, g.target, "-O3", "-w")) for g in gpus]
    print(f"{'':16}{'copies':>7}{'CUDA, ms':>10}" + "".join(f"{t:>10}" for t in TARGETS))
    for case in suite.cases:
        arrays, copies = case.arrays(), 8
        most = min((4 << 30) // arrays[0].nbytes, 65535)
        while (theirs := run_native(native, case, arrays, copies))[
            0
        ] < LEAST_SECONDS and 2 * copies <= most:
            copies *= 2
        for gpu, module in zip(gpus, modules, strict=True):
            taken, result = run_ours(gpu, module, case, arrays, copies)
            case.check(result, theirs[1])
            ratios[gpu.target].append(taken / theirs[0])
        last = "".join(f"{each[-1]:10.2f}" for each in ratios.values())
        print(f"{case.name:16}{copies:7}{1000 * theirs[0]:10.2f}{last}", flush=True)
    means = "".join(f"{statistics.geometric_mean(each):10.2f}" for each in ratios.values())
    print(f"{'geometric mean':33}{means}    (goal: at most {KERNELS_GOAL})")
    empty = partial(modules[0]["spread"].launch, 1, GROUP, (None, None, np.uint32(0)))
    print(f"a launch that does nothing takes {1e6 * seconds(empty, gpus[0].synchronize):.0f} µs")
    for gpu in gpus:
        gpu.close()


def matmul(target="gfx942"):
    import torch

    from tests.triton_kernels.kernels import matmul as kernel
    from tests.triton_kernels.launcher import compile_kernel, prepare

    a, b = np.random.default_rng(0).normal(size=(2, SIZE, SIZE)).astype(np.float16)
    tensors, sizes = [torch.from_numpy(x).cuda() for x in (a, b, a)], [SIZE] * 3
    ours, theirs = {name: [] for name in AMD_OPTIONS}, []
    print(f"{SIZE}^3 fp16 matmul in Triton, in ms, for CUDA and for {target}")
    print(f"{'tile, depth, warps':20}" + "".join(f"{name:>10}" for name in ("CUDA", *ours)))
    with rukh.open(target, engine="cuda") as gpu:
        for tile, depth, warps in TILINGS:
            grid = (SIZE // tile,) * 2
            constants = {"TILE": tile, "DEPTH": depth, "PRECISION": "ieee"}
            native = partial(kernel[grid], *tensors, *sizes, **constants, num_warps=warps)
            theirs.append(seconds(native, torch.cuda.synchronize))
            for name, options in AMD_OPTIONS.items():
                like = a, b, a, *np.int32(sizes)
                built = compile_kernel(kernel, target, like, constants, num_warps=warps, **options)
                arrays = gpu.to_device(a), gpu.to_device(b), gpu.zeros(a.shape, np.float16)
                launch = partial(prepare(gpu, built), grid, (*arrays, *np.int32(sizes)))
                ours[name].append(seconds(launch, gpu.synchronize))
                np.testing.assert_allclose(arrays[2].numpy(), tensors[2].cpu(), 2**-9, 0.01)
            times = "".join(f"{1000 * each[-1]:10.3f}" for each in (theirs, *ours.values()))
            print(f"{f'{tile}, {depth}, {warps}':20}{times}", flush=True)
    ratios = "".join(f"{min(each) / min(theirs):10.2f}" for each in ours.values())
    print(f"{'ratio of the best':30}{ratios}    (goal: at most {MATMUL_GOAL})")


def main(which=None, *arguments):
    print(open_card().name)
    for each in kernels, matmul:
        if which in (None, each.__name__):
            each(*arguments)


if __name__ == "__main__":
    main(*sys.argv[1:])
