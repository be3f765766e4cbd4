"""Random programs give the same bits on the host and on both tiers.

To rerun one: pytest -m conformance 'tests/kernels/test_random_kernels.py::test_all[gfx942-17]'
A failure leaves the source and the code object in the test's temporary folder.
"""

from functools import lru_cache

import numpy as np
import pytest

from tests.support.hosts import host_codes
from tests.support.random_kernels import Program, build, run_on_gpu, run_on_host

PROGRAMS = 300
SAMPLE = (0, 1, 2, 3, 6, 7)  # each optimisation level, and both wave sizes


@lru_cache(maxsize=16)
def expected(seed):
    return run_on_host(Program(seed))


def judge(seed, target, open_gpu, folder):
    program = Program(seed)
    code_object = build(program, target)
    (folder / "program.c").write_text(program.source)
    (folder / "program.hsaco").write_bytes(code_object)
    wrong = {}
    for tier in "12":
        differences = run_on_gpu(program, open_gpu(target, tier), code_object) != expected(seed)
        if differences.any():
            items, words = (np.flatnonzero(differences.any(axis)).tolist() for axis in (1, 0))
            wrong[f"tier {tier}"] = f"words {words} of {len(items)} work-items, first {items[:8]}"
    assert not wrong, f"seed {seed} at -O{program.level} differs from the host; see {folder}"


@pytest.mark.parametrize("seed", SAMPLE)
def test_sample(seed, target, open_gpu, tmp_path):
    judge(seed, target, open_gpu, tmp_path)


@pytest.mark.parametrize("code", [code for code in host_codes() if code != "native"])
def test_sample_with_other_host_code(code, open_gpu, tmp_path, monkeypatch):
    """`make test-hosts` does this for all the instruction tests and random programs."""
    monkeypatch.setenv("RUKH_HOST_CODE", code)
    judge(SAMPLE[2], "gfx942", open_gpu, tmp_path)


@pytest.mark.conformance
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_all(seed, target, open_gpu, tmp_path):
    judge(seed, target, open_gpu, tmp_path)


@pytest.mark.parametrize("seed", SAMPLE)
def test_a_program_means_the_same_optimised_or_not(seed):
    np.testing.assert_array_equal(run_on_host(Program(seed), level=3), expected(seed))


@pytest.mark.parametrize("seed", SAMPLE)
def test_work_items_get_different_results(seed):
    assert len(np.unique(expected(seed), axis=0)) > Program(seed).items // 2
