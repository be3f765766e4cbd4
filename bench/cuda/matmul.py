"""Times 4096³ fp16 matrix products against cuBLAS, through PyTorch, and checks them against it.

Tensile's are recordings of rocBLAS from `bench.cuda record`. Triton's are built for gfx942 with its
default matrix instructions, in four tilings.
"""

import json
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from typing import Any

import numpy as np
import torch

import rukh
from bench.cuda.record import FOLDER, GEMM_SIZE, GEMMS
from bench.cuda.staging import Memory, Stage
from bench.cuda.timing import seconds
from bench.suite import show
from rukh import replay
from tests.triton_kernels.kernels import matmul
from tests.triton_kernels.launcher import compile_kernel, prepare

TILE, TILINGS = 128, [(depth, warps) for depth in (32, 64) for warps in (4, 8)]
Row = tuple[str, float, float]  # the kernel, cuBLAS's seconds, and Rukh's


def cublas(a: Any, b: Any, transposes_b: bool = False) -> tuple[float, Any]:
    left, right = (torch.from_numpy(each).cuda() for each in (a, b))
    right, out = right.T if transposes_b else right, torch.empty_like(left)
    taken = seconds(partial(torch.matmul, left, right, out=out), torch.cuda.synchronize, 20)
    return taken, out.cpu().numpy()


def check(got: Any, expected: Any) -> None:
    assert (abs(got.astype(np.float32) - expected) <= 2**-9 * abs(expected) + 0.01).all()


def tensile(a: Any, b: Any, card: str, layout: str) -> Row:
    """BLAS's matrices are the transposes of NumPy's."""
    folder = FOLDER / f"gemm-{card}-{layout}"
    recordings = [replay.load(path) for path in sorted(folder.glob("*.rukh"))]
    *factors, result = json.loads((folder / "addresses.json").read_text())
    memory, (theirs, expected) = Memory(recordings), cublas(b, a, layout == "TN")
    for address, factor in zip(factors, (a, b), strict=True):
        memory.write(address, factor)
    with Stage(recordings, memory, "cuda") as stage:
        ours = seconds(stage.launch, stage.wait, 20)
        check(np.frombuffer(stage.space.read(result, a.nbytes), a.dtype).reshape(a.shape), expected)
        assert not stage.fallbacks()
    return f"Tensile for {card}, {layout}", theirs, ours


def triton(a: Any, b: Any, depth: int, warps: int) -> Row:
    sizes, (theirs, expected) = np.int32([GEMM_SIZE] * 3), cublas(a, b)
    constants = {"TILE": TILE, "DEPTH": depth, "PRECISION": "ieee"}
    built = compile_kernel(matmul, "gfx942", (a, b, a, *sizes), constants, num_warps=warps)
    with rukh.open("mi300x", engine="cuda") as gpu:
        arrays = gpu.to_device(a), gpu.to_device(b), gpu.zeros(a.shape, np.float16)
        launch = partial(prepare(gpu, built), (GEMM_SIZE // TILE,) * 2, (*arrays, *sizes))
        ours = seconds(launch, gpu.synchronize, 20)
        check(arrays[2].numpy(), expected)
    return f"Triton, {TILE} by {TILE} by {depth}, {warps} warps", theirs, ours


def measure(case: tuple[Any, ...]) -> Row:
    a, b = (
        np.random.default_rng(0)
        .standard_normal((2, GEMM_SIZE, GEMM_SIZE), np.float32)
        .astype(np.float16)
    )
    return (triton if case in TILINGS else tensile)(a, b, *case)


def main(*cards: str) -> None:
    """With `cards`, only their Tensile kernels are timed: the mi300x's compile for many minutes."""
    gemms = [(card, layout) for card, layout in GEMMS if card in cards or not cards]
    cases, rows = [*gemms, *TILINGS], []
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        list(pool.map(measure, cases))  # which fills the disk cache, on all cores
    for name, theirs, ours in map(measure, cases):
        rows.append([name, f"{1e3 * theirs:.3f}", f"{1e3 * ours:.3f}", f"{ours / theirs:.1f}"])
        print(*rows[-1], file=sys.stderr)
    show(["Kernel", "cuBLAS, ms", "Rukh, ms", "Ratio"], rows)
