"""Results that are promised exactly, on the targets where they are easiest to get wrong."""

import math as host

import numpy as np
import pytest

from rukh import math

inf, nan = np.inf, np.nan


def same(got, wanted):
    got = got.numpy()
    assert str(got.tolist()) == str(np.array(wanted, got.dtype).tolist())  # so that -0.0 shows


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_y1_of_either_zero_is_minus_infinity(gpu, dtype):
    same(math.y1(gpu.to_device(np.array([-0.0, 0.0], dtype))), [-inf, -inf])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("target", ["gfx600"])
def test_frexp_is_guarded_on_gfx600(gpu, dtype):
    fraction, exponent = math.frexp(gpu.to_device(np.array([8, inf, -inf, nan, -0.0], dtype)))
    same(fraction, [0.5, inf, -inf, nan, -0.0])
    same(exponent, [4, 0, 0, 0, 0])


@pytest.mark.parametrize("target", ["gfx600", "gfx700", "gfx803"])
def test_fract_of_a_half_stays_below_one(gpu):
    fraction, whole = math.fract(gpu.to_device(np.float16([-(2.0**-24), inf, -inf, nan])))
    same(fraction, [float.fromhex("0x1.ffcp-1"), 0, 0, nan])
    same(whole, [-1, inf, -inf, nan])


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_lgamma_r_at_its_poles_and_zeros(gpu, dtype):
    value, sign = math.lgamma_r(gpu.to_device(np.array([0, -0.0, -3, -inf, nan, inf, 1, 2], dtype)))
    same(value, [inf, inf, inf, inf, nan, inf, 0, 0])
    same(sign, [0, 0, 0, 0, 0, 1, 1, 1])


@pytest.mark.parametrize(("dtype", "count"), [("float32", 10), ("float64", 22)])
def test_whole_results_are_whole(gpu, dtype, count):
    n = gpu.to_device(np.arange(1, count + 1, dtype=dtype))
    tens = [10**i for i in range(1, count + 1)]
    same(math.exp10(n), tens)
    same(math.pow(10, n), tens)
    same(math.log10(math.exp10(n)), n.numpy())
    same(math.log2(math.exp2(n)), n.numpy())
    same(math.cbrt(math.pown(n, 3)), n.numpy())
    same(math.tgamma(n), [host.factorial(i) for i in range(count)])


def test_complex_division_follows_annex_g(gpu):
    rows = [(inf, nan, 1, 1), (1, 2, inf, nan), (1, -2, 0, 0), (inf, 0, inf, 0), (0, 0, 0, 0)]
    real, imaginary = math.cdiv(*map(gpu.to_device, np.float64(rows).T))
    same(real, [inf, 0, inf, nan, nan])
    same(imaginary, [-inf, 0, -inf, nan, nan])


def test_a_product_that_is_rounded_to_half_keeps_the_sign_of_zero(gpu):
    same(math.erfinv(gpu.to_device(np.float16([-0.0, 0.0]))), [-0.0, 0.0])
