"""Times the kernels of `bench.native`, built for AMD by clang and as CUDA by NVRTC.

They are sized for a CPU. So the grid's second axis repeats each, on buffers of its own, until it
fills the card. A seed has split them in two, and the engine was tuned on only one half.
"""

import ctypes
import os
import re
import statistics
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

import rukh
from bench.cuda.native import load_cuda
from bench.cuda.timing import seconds
from bench.native import FILES
from bench.suite import GROUP, Case, Suite, show
from cuda.bindings import driver
from rukh.engine.cuda.driver import open_card
from tests.support.toolchain import compile_opencl

CARDS = {"gfx942": "mi300x", "gfx1100": "rx7900xtx"}
SEED = 23
LEAST_SECONDS = 0.001  # that a native launch is scaled up to take
MOST_BYTES, MOST_COPIES = 2 << 30, 1 << 15  # the former in each buffer

AMD_PRELUDE = """
#define COPY __builtin_amdgcn_workgroup_id_y()
kernel void spread(global uint *to, global uint *from, uint n) {
  uint i = __builtin_amdgcn_workgroup_id_x() * 256 + __builtin_amdgcn_workitem_id_x();
  if (i < n) to[COPY * n + i] = from[i];
}
"""


def halves(cases: Sequence[Case]) -> dict[str, list[Case]]:
    names = sorted(case.name for case in cases)
    held_out = set(Random(SEED).sample(names, len(names) // 2))
    return {
        "tuned": [case for case in cases if case.name not in held_out],
        "held-out": [case for case in cases if case.name in held_out],
    }


def repeating(source: str) -> str:
    def moved(found: re.Match[str]) -> str:
        name, kind = found.groups()
        return (
            f"kernel __attribute__((reqd_work_group_size({GROUP}, 1, 1))) void {name}("
            f"global {kind} *out, global const {kind} *a, global const {kind} *b, "
            "uint n, uint stride) { out += COPY * stride, a += COPY * stride, b += COPY * stride;"
        )

    return re.sub(r"^KERNEL\((\w+), (\w+)\) \{", moved, source, flags=re.MULTILINE)


def as_cuda(source: str) -> str:
    prelude = Path(__file__).with_name("opencl.cuh").read_text()
    with_constructors = re.sub(r"\((u(?:int|char)4)\)\(", r"\1(", source)
    return f"{prelude}#define COPY blockIdx.y\n{with_constructors.replace('global ', '')}"


def run_native(module: Any, case: Case, arrays: list[Any], copies: int) -> tuple[float, Any]:
    """The time, and the last copy's result. There are a power of two of them."""
    card, size = open_card(), arrays[0].nbytes
    function = card.call(driver.cuModuleGetFunction, module, case.name.encode())
    pointers = [card.allocate(copies * size) for _ in arrays]
    for pointer, array in zip(pointers[1:], arrays[1:], strict=True):
        card.from_host(pointer, array.ctypes.data, size)
        for done in (size << n for n in range(copies.bit_length() - 1)):
            card.copy(pointer + done, pointer, done)
    arguments = (*pointers, case.n, case.elements), (*[ctypes.c_void_p] * 3, *[ctypes.c_uint32] * 2)
    shape = case.items // GROUP, copies, 1, GROUP, 1, 1
    taken = seconds(
        partial(card.call, driver.cuLaunchKernel, function, *shape, 0, 0, arguments, 0),
        partial(card.call, driver.cuStreamSynchronize, 0),
    )
    result = np.empty_like(arrays[0])
    card.to_host(result.ctypes.data, pointers[0] + (copies - 1) * size, size)
    for pointer in pointers:
        card.free(pointer)
    return taken, result


def run_ours(
    gpu: Any, module: Any, case: Case, arrays: list[Any], copies: int
) -> tuple[float, Any]:
    given = [gpu.zeros((copies, case.elements), case.dtype) for _ in arrays]
    for target, array in zip(given[1:], arrays[1:], strict=True):
        arguments = target, gpu.to_device(array), np.uint32(array.nbytes // 4)
        module["spread"].launch((-(-array.nbytes // (4 * GROUP)), copies), GROUP, arguments)
    arguments = *given, np.uint32(case.n), np.uint32(case.elements)
    launch = partial(module[case.name].launch, (case.items // GROUP, copies), GROUP, arguments)
    return seconds(launch, gpu.synchronize), given[0][-1].numpy()


def fill_cache(card: str, code_object: bytes, cases: Sequence[Case]) -> None:
    with rukh.open(card, engine="cuda") as gpu:
        module = gpu.load(code_object)
        for case in cases:
            run_ours(gpu, module, case.shrunk(case.items), case.arrays(), 1)


def compile_all(code_objects: dict[str, bytes], cases: Sequence[Case]) -> None:
    """Fills the disk cache, on all cores."""
    shares = max(len(os.sched_getaffinity(0)) // len(CARDS), 1)
    jobs = [(*each, cases[n::shares]) for each in code_objects.items() for n in range(shares)]
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(fill_cache, *zip(*jobs, strict=True)))


def measure(source: str, cases: Sequence[Case]) -> Iterator[tuple[str, float, list[float]]]:
    """Each kernel's name, its native time, and Rukh's as a multiple for each target."""
    code_objects = {
        card: compile_opencl(AMD_PRELUDE + source, target, "-O3", "-w")
        for target, card in CARDS.items()
    }
    compile_all(code_objects, cases)
    native, gpus = load_cuda(as_cuda(source)), [rukh.open(c, engine="cuda") for c in code_objects]
    modules = [gpu.load(code) for gpu, code in zip(gpus, code_objects.values(), strict=True)]
    for case in cases:
        arrays, copies, ratios = case.arrays(), 1, []
        most, theirs = min(MOST_BYTES // arrays[0].nbytes, MOST_COPIES), 0.0
        while theirs < LEAST_SECONDS and 2 * copies <= most:
            copies *= 4 if theirs < LEAST_SECONDS / 4 and 4 * copies <= most else 2
            theirs, expected = run_native(native, case, arrays, copies)
        for gpu, module in zip(gpus, modules, strict=True):
            taken, result = run_ours(gpu, module, case, arrays, copies)
            case.check(result, expected)
            ratios.append(taken / theirs)
        print(case.name, copies, *(f"{x:.2f}" for x in (1e3 * theirs, *ratios)), file=sys.stderr)
        yield case.name, theirs, ratios
    for gpu in gpus:
        gpu.close()


def main(*chosen: str) -> None:
    """`chosen` may name one half."""
    suite = Suite(FILES)
    parts = {name: its for name, its in halves(suite.cases).items() if name in (chosen or [name])}
    cases = [case for part in parts.values() for case in part]
    results = {name: rest for name, *rest in measure(repeating(suite.source), cases)}
    summaries = {"geometric mean": statistics.geometric_mean, "best": min, "worst": max}
    rows = []
    for half, part in parts.items():
        columns = list(zip(*(results[case.name][1] for case in part), strict=True))
        for title, summarise in summaries.items():
            figures = (f"{summarise(column):.2f}" for column in columns)
            rows.append([f"{len(part)} {half}, {title}", *figures])
    show(["Kernels", *CARDS], rows)
