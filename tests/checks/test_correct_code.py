"""Every check is silent on large bodies of correct code, on wave64 and wave32.

A finding fails `rukh run`, and in Python raises an error. The results are held to be right as well.
"""

import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest

import rukh
from tests.math.test_accuracy import hold
from tests.run.test_libraries import PROGRAMS, cases_of
from tests.support.clients import build_hip, build_host, run_cases
from tests.triton_kernels.cases import CASES as TRITON_CASES
from tests.triton_kernels.cases import linear, lock

pytestmark = pytest.mark.conformance
CHECKED = ["--check=all"]
on_debians_targets = pytest.mark.parametrize("target", ["gfx90a", "gfx1030"])


@on_debians_targets
def test_rocprim(target):
    source = PROGRAMS / "primitives.hip"
    cases = [name for name in cases_of(source) if name != "select_with_a_wild_count"]
    options = [*CHECKED, "--suppressions=known"]
    run_cases(target, build_hip(source, "5.2.3", target), *cases, options=options)


@on_debians_targets
def test_rocrand(target):
    source = PROGRAMS / "random.hip"
    program = build_hip(source, "5.2.3", target, "-lrocrand")
    run_cases(target, program, *cases_of(source), options=CHECKED)


@on_debians_targets
def test_rocsparse(target):
    source = PROGRAMS / "sparse.cpp"
    run_cases(target, build_host(source, "-lrocsparse"), *cases_of(source), options=CHECKED)


@pytest.mark.parametrize(("rocm", "target"), [("5.2.3", "gfx90a"), ("6.3.3", "gfx1100")])
def test_hips_own_kernels_and_barriers(rocm, target):
    cases = (
        "streams_and_events rectangles_and_fills managed_memory graphs grid_barrier print scratch"
    )
    program = build_hip(PROGRAMS / "features.hip", rocm, target)
    run_cases(target, program, *cases.split(), options=CHECKED)


def run_triton(target, case, **options):
    from tests.triton_kernels.launcher import InProcess  # only these tests need the `triton` extra

    with rukh.open(target, check="all") as gpu:
        return case(InProcess(gpu, **options))


@pytest.mark.parametrize(
    ("target", "name"), [(target, name) for target in TRITON_CASES for name in TRITON_CASES[target]]
)
def test_triton(target, name):
    run_triton(target, TRITON_CASES[target][name])


@pytest.mark.parametrize("target", ["gfx942", "gfx950", "gfx1201"])
@pytest.mark.parametrize("name", ["matmul-fp16", "layer-norm", "lock", "attention-fp16-causal"])
def test_triton_with_eight_warps(target, name):
    run_triton(target, TRITON_CASES[target][name], num_warps=8)


@pytest.mark.parametrize(
    ("target", "stages", "columns"), [("gfx942", 2, 128), ("gfx942", 2, 256), ("gfx950", 3, 128)]
)
def test_tritons_ping_pong_matmul(target, stages, columns):
    """Half of the waves pass an extra barrier before the loop, and the other half one after it. So
    within the loop the two halves always meet at different barriers."""
    case = partial(linear, rows=256, columns=columns)
    assembly = run_triton(target, case, num_warps=8, num_stages=stages)
    code = re.sub(r"(?m);.*|^\s*\.loc\b.*|^\.Ltmp\d+:", "", assembly)
    skipped = re.finditer(r"s_cbranch_execz (\S+)\s+(?:\S+:\s+)?s_barrier\s+\1:", code)
    before, after = skipped
    loop = code[before.end() : after.start()]
    assert "v_mfma" in loop
    assert loop.count("s_barrier") > 1


def test_tritons_spare_waves_race_with_an_update_in_place():
    """With more work-items than elements, the spare waves load the same elements again. Nothing
    orders that with the others' stores, and `race` does not know that the values go unused."""
    with pytest.raises(rukh.KernelError) as caught:
        run_triton("gfx942", partial(lock, width=256), num_warps=8)
    [finding] = caught.value.findings
    assert finding.kind == "race"
    assert abs(finding.here.wave - finding.other.wave) == 4


@pytest.fixture(scope="module", params=["gfx950", "gfx1201"])
def checked_gpu(request):
    with rukh.open(request.param, check="all") as gpu:
        yield gpu


@pytest.mark.parametrize("name", rukh.math.__all__)
def test_math(checked_gpu, name):
    hold(checked_gpu, name)


def test_primitives(monkeypatch):
    """Their own tests, but those that need `make conformance`'s time."""
    monkeypatch.setenv("RUKH_CHECK", "all")
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not conformance", "tests/prim"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
