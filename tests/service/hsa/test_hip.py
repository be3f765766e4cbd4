"""Stock HIP and ROCm's libraries on `--runtime rukh`. The programs check their own results."""

import re
import signal
from pathlib import Path

import pytest

from tests.support.clients import build_hip, build_host, rukh_run, run_cases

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
        large_pageable_copy rectangles_and_fills managed_memory graphs scratch print
        run_time_compilation"""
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


def cases_of(name):
    found = re.findall(r"^CASE\((\w+)\)", (PROGRAMS / name).read_text(), re.MULTILINE)
    return [case for case in found if case != "select_with_a_wild_count"]


@conformance
def test_rocprim():
    program = build_hip(PROGRAMS / "primitives.hip", "5.2.3", "gfx90a")
    run_cases("gfx90a", program, *cases_of("primitives.hip"), options=OURS)


@conformance
def test_rocrand():
    program = build_hip(PROGRAMS / "random.hip", "5.2.3", "gfx90a", "-lrocrand")
    run_cases("gfx90a", program, *cases_of("random.hip"), options=OURS)


@conformance
def test_rocsparse():
    program = build_host(PROGRAMS / "sparse.cpp", "-lrocsparse")
    run_cases("gfx90a", program, *cases_of("sparse.cpp"), options=OURS)


@conformance
@pytest.mark.parametrize(("bug", "status"), [("none", 0), ("overrun", 66), ("freed", 66)])
def test_the_checks(bug, status):
    source = PROGRAMS.parents[1] / "checks" / "program.hip"
    program = build_hip(source, "5.2.3", "gfx90a", "-gline-tables-only")
    done = rukh_run("gfx90a", program, bug, options=(*OURS, "--check=all"))
    assert (done.returncode, done.stdout) == (status, "1\n"), done.stderr
    assert ("program.hip:7" in done.stderr) == bool(status)
