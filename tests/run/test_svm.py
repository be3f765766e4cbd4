"""Managed memory and XNACK under HIP, and the allocator that stands behind them."""

import signal
from pathlib import Path

import pytest

from tests.support.clients import build_hip, build_hsa, build_library, rukh_run, run_cases

PROGRAMS = Path(__file__).parent / "programs"
XNACK = {"HSA_XNACK": "1"}
either_runtime = pytest.mark.parametrize(
    "options", [(), ("--runtime", "rukh")], ids=["stock", "rukh"]
)


@pytest.fixture(scope="module")
def program():
    return build_hip(PROGRAMS / "svm.hip", "5.2.3", "gfx90a")


@either_runtime
def test_managed_memory(program, options):
    cases = "managed_is_shared_until_freed advice_and_prefetching"
    cases += " a_child_has_its_own_managed_memory"
    run_cases("mi210:2", program, *cases.split(), options=options)


@either_runtime
def test_managed_variables(options):
    program = build_hip(PROGRAMS / "managed_variables.hip", "5.2.3", "gfx90a")
    run_cases("mi210", program, "managed_variables", options=options)


@either_runtime
def test_kernels_follow_any_pointer_under_xnack(program, options):
    cases = "every_kind_of_memory one_wave_reads_several_kinds atomics_beside_the_host"
    run_cases("mi210", program, *cases.split(), "reuse_the_address", options=options, **XNACK)


@pytest.mark.parametrize(
    ("gpus", "case", "variables"),
    [
        ("mi210", "reuse_the_address", {}),
        ("mi210", "use_freed_block", XNACK),
        ("mi210", "use_malloc", {}),
    ],
)
def test_memory_that_a_card_could_not_reach_faults(program, gpus, case, variables):
    done = rukh_run(gpus, program, case, **variables)
    assert done.returncode == -signal.SIGABRT and "memory fault: 4-byte read" in done.stderr


def test_the_shared_heap_acts_as_the_c_librarys():
    done = rukh_run("mi210", build_hsa(PROGRAMS / "heap.c"), **XNACK)
    assert done.returncode == 0, done.stderr
    assert 2 << 20 <= int(done.stdout) < 10 << 20  # what it kept, and the spares: not the 40 MiB


@pytest.mark.parametrize(
    "case",
    [
        "failed_mmap",
        "failed_munmap",
        "mmap_into_a_block",
        "lazy_free",
        "fork_in_a_coroutine",
        "fork_beside_a_threads_stack",
        "fork_under_a_new_limit",
        "fork_with_early_handlers",
    ],
)
def test_shared_blocks_act_as_private_memory(case):
    done = rukh_run("mi210", build_hsa(PROGRAMS / "heap_edges.c"), case, **XNACK)
    assert done.returncode == 0, done.stderr


def test_another_allocator_keeps_its_large_blocks():
    allocator = build_library(PROGRAMS / "other_malloc.c")
    script = f"LD_PRELOAD=$LD_PRELOAD:{allocator} exec {build_hsa(PROGRAMS / 'heap.c')}"
    done = rukh_run("mi210", "sh", "-c", script, **XNACK)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr


def test_the_heap_stays_private_under_a_limit_on_file_sizes():
    script = f"ulimit -f 1000; exec {build_hsa(PROGRAMS / 'heap.c')}"
    done = rukh_run("mi210", "sh", "-c", script, **XNACK)
    assert (done.returncode, done.stdout) == (0, "-1\n"), done.stderr
