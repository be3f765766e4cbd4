"""Calling the library on arrays and in kernels, and being told what is wrong."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import rukh
from rukh import lang, math
from rukh.api import elementwise


def test_results_have_the_shape_and_type_of_the_arrays(gpu):
    x = np.linspace(0, 30, 600, dtype=np.float32).reshape(2, 300)
    result = rukh.math.j1(gpu.to_device(x))
    assert (result.shape, result.dtype) == (x.shape, x.dtype)
    np.testing.assert_allclose(result.numpy(), special.j1(np.float64(x)), rtol=2e-7)


def test_numbers_take_the_arrays_type_and_arrays_the_widest(gpu):
    halves, doubles = gpu.to_device(np.float16([3, 5])), gpu.to_device(np.float64([4, 12]))
    assert math.pow(2, halves).dtype == np.float16
    assert math.pow(2, halves).numpy().tolist() == [8, 32]
    assert math.hypot(halves, doubles).dtype == np.float64
    assert math.hypot(halves, doubles).numpy().tolist() == [5, 13]
    assert math.ldexp(1.5, gpu.to_device([2, 2**40, -(2**40)])).numpy().tolist() == [6, np.inf, 0]
    assert math.isnan(halves).dtype == bool


@pytest.mark.parametrize("shape", [(0,), (3, 0), ()])
def test_empty_arrays_and_scalars_work(gpu, shape):
    fraction, exponent = math.frexp(gpu.to_device(np.full(shape, 8, np.float32)))
    np.testing.assert_array_equal(fraction.numpy(), np.full(shape, 0.5, np.float32), strict=True)
    np.testing.assert_array_equal(exponent.numpy(), np.full(shape, 4, np.int32), strict=True)


def test_a_long_array_takes_several_launches(gpu, monkeypatch):
    monkeypatch.setattr(elementwise, "_MAX_GROUPS", 2)
    x = np.arange(1301, dtype=np.float32)
    assert (math.sqrt(gpu.to_device(x * x)[1:]).numpy() == x[1:]).all()


def test_bad_arguments_are_named(gpu, gpus):
    x = gpu.zeros(4, np.float32)
    for call, message in [
        (
            lambda: math.sin(gpu.zeros(4, np.int32)),
            "x of sin has dtype int32, but must have float16",
        ),
        (lambda: math.sin(gpu.zeros(0, "bfloat16")), "has dtype bfloat16"),
        (lambda: math.native_sin(gpu.zeros(4)), "float64, but must have float16 or float32"),
        (lambda: math.pow(x, x[1:]), r"y of pow has shape \(3,\), but the first has \(4,\)"),
        (lambda: math.pow(x, gpus("gfx600").zeros(4)), "y of pow is on another GPU"),
        (lambda: math.pow(x, np.zeros(4)), "a device array or a number, not ndarray"),
        (lambda: math.pow(x, 10**400), "y of pow is too large"),
        (lambda: math.ldexp(x, x), "n of ldexp must have an integer dtype, not float32"),
        (lambda: math.ldexp(x, 2**70), "64 bits"),
        (lambda: math.pow(x), r"pow takes \(x, y\), but got 1"),
        (lambda: math.sin(np.zeros(4)), "sin needs a device array"),
    ]:
        with pytest.raises(rukh.RukhError, match=message):
            call()


@rukh.kernel
def mixture(out, x, scale):
    i = lang.global_id()
    sine, cosine = math.sincos(x[i])
    assert sine.dtype is lang.f32
    out[i] = math.atan2(sine, cosine) + math.exp(scale) * math.pow(x[i], 2) + math.log1p(i)


def test_functions_compose_in_a_kernel(gpu):
    x, out = np.linspace(0, 3, 64, dtype=np.float32), gpu.empty(64, np.float32)
    mixture.launch(1, 64, (out, gpu.to_device(x), 0.5))
    np.testing.assert_allclose(out.numpy(), x + np.exp(0.5) * x**2 + np.log1p(range(64)), rtol=1e-6)


@rukh.kernel
def misuse(x):
    x[0] = math.pown(x[0], 0.5)


def test_a_wrong_argument_in_a_kernel_is_shown_at_its_line():
    with pytest.raises(rukh.CompileError, match=r"(?s)test_calls.py.*n of pown is an integer"):
        misuse.compile("gfx950", x=lang.Pointer[lang.f32])


def test_importing_loads_neither_the_runtime_nor_ml_dtypes():
    program = "import rukh, sys; rukh.math.sin; print({'ml_dtypes', 'rukh.api'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
