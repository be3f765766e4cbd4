"""Tests a Triton kernel against NumPy, with neither ROCm nor PyTorch installed."""

import numpy as np
import triton
import triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

import rukh


@triton.jit
def softmax(out, x, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    row = tl.load(x + offsets, mask=columns < width, other=-float("inf"))
    powers = tl.exp(row - tl.max(row))
    tl.store(out + offsets, powers / tl.sum(powers), mask=columns < width)


def test_softmax(gpu: rukh.Gpu) -> None:
    signature = {"out": "*fp32", "x": "*fp32", "width": "i32", "BLOCK": "constexpr"}
    target = GPUTarget("hip", gpu.target, 64 if gpu.target.startswith("gfx9") else 32)
    source = ASTSource(softmax, signature, {"BLOCK": 1024})
    compiled = triton.compile(source, target, {"enable_fp_fusion": True})
    metadata = compiled.metadata

    rows, width = 16, 781
    x = np.random.default_rng(0).standard_normal((rows, width), np.float32)
    out = gpu.empty(x.shape, np.float32)
    gpu.load(compiled.asm["hsaco"])[metadata.name].launch(
        groups=rows,
        group_size=metadata.num_warps * metadata.warp_size,
        args=(out, gpu.to_device(x), np.int32(width), None, None),  # Triton adds two pointers
        lds=metadata.shared,
    )
    powers = np.exp(x.astype(np.float64))
    np.testing.assert_allclose(out.numpy(), powers / powers.sum(1, keepdims=True), rtol=1e-5)
