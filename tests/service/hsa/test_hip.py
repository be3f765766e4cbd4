"""Stock HIP and ROCm's libraries on `--runtime rukh`. The programs check their own results."""

import signal
from pathlib import Path

import pytest

from tests.support.clients import build_hip, rukh_run, run_cases

PROGRAMS = Path(__file__).parents[1] / "programs"
OURS = ("--runtime", "rukh")
conformance = pytest.mark.conformance
on_every_stack = pytest.mark.parametrize(
    ("rocm", "target", "card"),
    [
        ("5.2.3", "gfx90a", "mi210"),
        ("6.3.3", "gfx942", "mi300x"),
        ("6.3.3", "gfx1100", "rx7900xtx"),
    ],
)


def features(rocm, target):
    return build_hip(PROGRAMS / "features.hip", rocm, target)


def test_the_main_features():
    cases = "vector_add", "streams_and_events", "two_gpus"
    run_cases("mi210:2", features("5.2.3", "gfx90a"), *cases, options=OURS)


@conformance
@on_every_stack
def test_all_the_features(rocm, target, card):
    cases = """vector_add streams_and_events timestamps registered_memory grid_barrier ipc two_gpus
        large_pageable_copy rectangles_and_fills managed_memory graphs scratch print"""
    printed = run_cases(f"{card}:2", features(rocm, target), *cases.split(), options=OURS)
    assert sorted(printed) == sorted(f"{n} squared is {n * n}.0, says the GPU" for n in range(140))


@conformance
@on_every_stack
def test_a_failed_assertion_aborts(rocm, target, card):
    done = rukh_run(card, features(rocm, target), "assertion", options=OURS)
    assert done.returncode == -signal.SIGABRT and "HSA_STATUS_ERROR_EXCEPTION" in done.stderr


@conformance
def test_a_killed_client_frees_its_memory_and_disturbs_no_other():
    run_cases("gfx90a", features("5.2.3", "gfx90a"), "outlive_a_hog", options=OURS)
