"""Results that public bug reports say old targets got wrong, judged by running."""

import numpy as np
import pytest

from tests.support.toolchain import compile_opencl

SOURCE = """
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
kernel void split(global float *x, global int *exponent) {
  private int found;
  x[0] = __builtin_frexpf(x[0], &found);
  exponent[0] = found;
}
kernel void fraction(global half *x) {
  x[0] = __builtin_fminf16(x[0] - __builtin_floorf16(x[0]), 0x1.ffcp-1h);
}
"""


def run(gpu, name, *arrays):
    given = [gpu.to_device(array) for array in arrays]
    gpu.load(compile_opencl(SOURCE, gpu.target))[name].launch((1,), (1,), args=given)
    return [array.numpy()[0] for array in given]


@pytest.mark.parametrize(("x", "parts"), [(np.inf, [np.inf, 0]), (12, [0.75, 4])])
def test_frexp_on_gfx600(open_gpu, x, parts):
    arrays = np.array([x], np.float32), np.array([7], np.int32)
    assert run(open_gpu("gfx600"), "split", *arrays) == parts


@pytest.mark.parametrize("target", ["gfx600", "gfx700", "gfx803"])
def test_the_fraction_of_a_tiny_negative_half_is_below_one(open_gpu, target):
    (result,) = run(open_gpu(target), "fraction", np.array([-(2.0**-24)], np.float16))
    assert result == float.fromhex("0x1.ffcp-1")
