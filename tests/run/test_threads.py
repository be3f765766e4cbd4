"""Programs whose threads exit before the process does, the main thread among them."""

import sys
from pathlib import Path

import pytest

from tests.support.clients import (
    build_hip,
    build_hsa,
    build_library,
    build_opencl,
    rukh_run,
    run_cases,
)

TESTS = Path(__file__).parents[1]
PROGRAMS = TESTS / "run/programs"
either_runtime = pytest.mark.parametrize(
    "options", [(), ("--runtime", "rukh")], ids=["stock", "rukh"]
)


@pytest.fixture
def without_main_thread(tmp_path):
    """Makes a script that runs a program with no main thread, in the test's folder."""

    def wrap(program):
        library, script = build_library(PROGRAMS / "no_main_thread.c"), tmp_path / "run"
        script.write_text(
            f'#!/bin/sh\ncd "{tmp_path}"\nLD_PRELOAD="$LD_PRELOAD:{library}" exec "{program}" "$@"'
        )
        script.chmod(0o755)
        return script

    return wrap


@either_runtime
def test_hip_works_after_the_main_thread_has_exited(without_main_thread, options):
    program = without_main_thread(build_hip(PROGRAMS / "features.hip", "5.2.3", "gfx90a"))
    run_cases("gfx90a", program, "vector_add", "registered_memory", options=options)


def test_opencl_works_after_the_main_thread_has_exited(without_main_thread):
    program = without_main_thread(build_opencl(TESTS / "capi/opencl/calls.c"))
    run_cases("gfx90a", program, "launches", "transfers", "repeats_make_no_calls")


@either_runtime
def test_a_process_ends_with_its_last_thread(options):
    program = build_hsa(PROGRAMS / "threads.c")
    done = rukh_run("gfx90a", "timeout", "--signal=KILL", 120, program, options=options)
    assert (done.returncode, done.stdout) == (0, "last thread\nexit handler\n"), done.stderr


INIT_FROM_THREADS = """
import ctypes, signal, sys
from concurrent.futures import ThreadPoolExecutor
signal.alarm(20)
ctypes.CDLL(sys.argv[1], ctypes.RTLD_GLOBAL)
init = ctypes.CDLL(None).hsa_init
print(*ThreadPoolExecutor(4).map(lambda _: init(), range(4)))
"""


def test_no_hsa_init_runs_beside_the_first_but_one_may_run_within_it():
    runtime = build_library(PROGRAMS / "slow_start.c")
    done = rukh_run("gfx90a", sys.executable, "-c", INIT_FROM_THREADS, runtime)
    assert (done.returncode, done.stdout) == (0, "0 0 0 0\n"), done.stderr
