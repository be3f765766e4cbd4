import numpy as np
import pytest

import rukh
from rukh import lang


@pytest.fixture
def target():
    return "gfx942"


@pytest.fixture
def gpu(gpus, target):
    return gpus(target)


@rukh.kernel
def elementwise(function, outputs, inputs, n):
    i = lang.global_id()
    if i < n:
        results = function(*[x[i] for x in inputs])
        results = results if isinstance(results, tuple) else (results,)
        for out, result in zip(outputs, results, strict=True):
            out[i] = result


@pytest.fixture
def check(gpu):
    """Runs a function on each element, and holds its results against the arrays expected."""

    def check(function, inputs, expected, wave_size=None):
        expected = [np.asarray(e) for e in (expected if type(expected) is tuple else [expected])]
        outputs = [gpu.empty(e.shape, e.dtype) for e in expected]
        n = len(inputs[0])
        arguments = function, outputs, [gpu.to_device(x) for x in inputs], n
        elementwise.options(wave_size=wave_size).launch(-(-n // 128), 128, arguments)
        for at, (out, wanted) in enumerate(zip(outputs, expected, strict=True)):
            got, bits = out.numpy(), f"u{wanted.itemsize}"
            wrong = (got.view(bits) != wanted.view(bits)) & ((got == got) | (wanted == wanted))
            assert not wrong.any(), (at, [x[wrong][:4] for x in (*inputs, got, wanted)])

    with np.errstate(all="ignore"):
        yield check
