"""Stock HIP, and OpenCL, under `rukh run --engine cuda`. The programs check themselves."""

import re
import signal
from pathlib import Path

import pytest

from tests.capi.opencl import test_calls as opencl
from tests.run.test_hip import QUICK, features
from tests.support.clients import build_opencl, rukh_run

pytestmark = pytest.mark.cuda

CASES = "vector_add streams_and_events timestamps large_pageable_copy rectangles_and_fills"
CASES += " managed_memory graphs scratch ipc two_gpus grid_barrier"
OPENCL_ON_CPU = {
    "maps": "it uses memory that the program has pinned",
    "prints": "it does atomics on the host's memory",
}


@pytest.fixture(params=["stock", "rukh"])
def runtime(request):
    return request.param


def run(runtime, *cases):
    options = "--engine", "cuda", "--runtime", runtime, "--stats"
    return rukh_run("mi210:2", features(QUICK), *cases, options=options)


@pytest.mark.parametrize("case", CASES.split())
def test_features_run_on_the_card(runtime, case):
    done = run(runtime, case)
    assert done.returncode == 0 and f"ok {case}" in done.stdout, done.stdout + done.stderr
    assert "on the CPU" not in done.stderr


def test_features_run_while_their_kernels_compile(runtime, tmp_path, monkeypatch):
    monkeypatch.setenv("RUKH_CUDA_COMPILE", "background")
    monkeypatch.setenv("RUKH_CACHE_DIR", str(tmp_path))
    done = run(runtime, *CASES.split())
    assert done.returncode == 0 and done.stdout.count("ok ") == len(CASES.split()), done.stderr
    assert "on the CPU, because some launches came before it was compiled" in done.stderr


def test_printf(runtime):
    done = run(runtime, "print")
    printed = [line for line in done.stdout.splitlines() if line != "ok print"]
    expected = [f"{n} squared is {n * n}.0, says the GPU" for n in range(140)]
    assert sorted(printed) == sorted(expected), done.stderr
    assert "on the CPU" not in done.stderr


def test_what_falls_back_says_so(runtime):
    done = run(runtime, "registered_memory", "vector_add")
    reason = "it uses memory that the program has pinned"
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(f"rukh: kernel .* runs on the CPU, because {reason}", done.stderr)
    assert f"  on the CPU, because {reason}" in done.stderr.partition("kernel statistics")[2]


def test_a_fault_ends_as_on_hardware_and_is_placed(runtime):
    done = run(runtime, "wild_pointer")
    assert done.returncode == -signal.SIGABRT
    assert re.search(r"4-byte read at 0x123\w+, .*\n  kernel scale_and_add, pc 0x", done.stderr)


@pytest.mark.parametrize(
    "case", [*opencl.KERNELS, *opencl.MEMORY, *opencl.ORDER, "prints", "fault"]
)
def test_opencl(case):
    program = build_opencl(Path(opencl.__file__).with_name("calls.c"))
    done = rukh_run("gfx1100", program, case, options=("--engine", "cuda"))
    assert done.returncode == 0 and f"ok {case}" in done.stdout, done.stdout + done.stderr
    reasons = set(re.findall("on the CPU, because (.*)", done.stderr))
    assert reasons == ({OPENCL_ON_CPU[case]} if case in OPENCL_ON_CPU else set())
