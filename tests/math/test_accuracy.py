"""Every function, in every type, against references from outside."""

import json
from pathlib import Path

import pytest

import rukh
from tests.math.measure import TARGETS, dtypes_of, on, worst_error

# The worst errors, for scripts/make_math_accuracy.py.
RECORDS = Path(__file__).parents[2] / "build" / "math-accuracy"
# Between them, these reach every algorithm.
QUICK = (
    *("acos", "asinh", "atan2", "cbrt", "erfc", "erfinv", "expm1", "fma_rtz", "fract", "frexp"),
    *("i1", "lgamma_r", "log1p", "pow", "remquo", "rhypot", "sincos", "tanh", "y1", "casin"),
)


def hold(gpu, name):
    return {dtype: worst_error(name, dtype, on(gpu, name)) for dtype in dtypes_of(name)}


@pytest.mark.parametrize("name", QUICK)
def test_each_algorithm_meets_its_bound(gpu, name):
    hold(gpu, name)


@pytest.mark.conformance
@pytest.mark.parametrize("name", rukh.math.__all__)
@pytest.mark.parametrize("target", TARGETS)
def test_every_function_meets_its_bound_on_every_generation(gpu, name):
    record = RECORDS / f"{name}-{gpu.target}.json"
    RECORDS.mkdir(parents=True, exist_ok=True)
    record.unlink(missing_ok=True)
    record.write_text(json.dumps(hold(gpu, name)))


@pytest.mark.conformance
@pytest.mark.parametrize("name", QUICK)
def test_translated_code_meets_the_same_bounds(open_gpu, name):
    hold(open_gpu("gfx950", tier="2"), name)


def test_a_wrong_function_is_noticed(gpu):
    with pytest.raises(AssertionError, match="wrong in float32"):
        worst_error("exp", "float32", on(gpu, "native_exp"))
