"""Stock ROCm on the virtual driver. The programs check their results against the host's."""

import re
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.clients import ROCM_6, build_hip, rukh_run, run_cases

FEATURES = Path(__file__).parent / "programs" / "features.hip"
conformance = pytest.mark.conformance

# Each stack: a ROCm release, a target, and a card that has it.
QUICK = "5.2.3", "gfx90a", "mi210"
OTHERS = [
    ("5.2.3", "gfx1030", "gfx1030"),
    ("6.3.3", "gfx942", "mi300x"),
    ("6.3.3", "gfx1100", "rx7900xtx"),
]


def stacks(first_marks):
    return [
        pytest.param(QUICK, marks=first_marks, id="-".join(QUICK[:2])),
        *(pytest.param(stack, marks=conformance, id="-".join(stack[:2])) for stack in OTHERS),
    ]


on_every_stack = pytest.mark.parametrize("stack", stacks(conformance))
quick_on_one_stack = pytest.mark.parametrize("stack", stacks(()))


def features(stack, *options):
    return build_hip(FEATURES, *stack[:2], *options)


def test_rocminfo_describes_the_cards():
    done = rukh_run("mi210,gfx1030", "rocminfo")
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall(r"^  Name: +(gfx\w+)", done.stdout, re.MULTILINE) == ["gfx90a", "gfx1030"]
    assert re.search(r"Marketing Name: +AMD Instinct MI210", done.stdout)
    assert re.search(r"Compute Unit: +104\b", done.stdout)


def test_rocm_agent_enumerator_finds_the_targets():
    done = rukh_run("mi210,gfx1030", "rocm_agent_enumerator")
    assert done.stdout.split() == ["gfx000", "gfx90a", "gfx1030"]


def test_clang_compiles_for_the_native_target():
    command = "clang-22 -x hip --offload-arch=native --offload-device-only -nogpuinc -nogpulib -S"
    done = rukh_run("gfx1030", *command.split(), "-o", "-", "-")
    assert "amdgcn-amd-amdhsa--gfx1030" in done.stdout, done.stderr


@conformance
def test_another_runtime_can_be_preloaded():
    """Debian's own ROCr does not know this target."""
    assert "gfx942" not in rukh_run("gfx942", "rocminfo").stdout
    newer = {"LD_PRELOAD": str(ROCM_6 / "lib/libstdc++.so.6")}
    done = rukh_run("gfx942", "rocminfo", options=("--runtime", str(ROCM_6)), **newer)
    assert re.search(r"Name: +gfx942", done.stdout), done.stdout + done.stderr


@quick_on_one_stack
def test_the_main_features(stack):
    cases = "vector_add streams_and_events timestamps registered_memory grid_barrier ipc two_gpus"
    run_cases(f"{stack[2]}:2", features(stack), *cases.split())


@on_every_stack
def test_the_other_features(stack):
    cases = "large_pageable_copy rectangles_and_fills managed_memory graphs scratch"
    run_cases(stack[2], features(stack), *cases.split(), "run_time_compilation")


@quick_on_one_stack
def test_blocking_waits_end(stack):
    run_cases(stack[2], features(stack), "blocking_waits")


@on_every_stack
def test_waiting_kernels_with_one_thread(stack):
    cases = "grid_barrier", "streams_and_events", "timestamps"
    run_cases(stack[2], features(stack), *cases, RUKH_THREADS="1")


@on_every_stack
def test_copies_as_kernels(stack):
    cases = "large_pageable_copy", "rectangles_and_fills"
    run_cases(stack[2], features(stack), *cases, HSA_ENABLE_SDMA="0")


@conformance
def test_ipc_by_dma_buf():
    run_cases("gfx942", features(OTHERS[1]), "ipc", HSA_ENABLE_IPC_MODE_LEGACY="0")


@on_every_stack
def test_printf(stack):
    printed = run_cases(stack[2], features(stack), "print")
    assert sorted(printed) == sorted(f"{n} squared is {n * n}.0, says the GPU" for n in range(140))


@on_every_stack
def test_a_failed_assertion_aborts(stack):
    done = rukh_run(stack[2], features(stack), "assertion")
    assert done.returncode == -signal.SIGABRT and done.stdout.startswith("it held\n")
    assert "assertion `item() != wrong' failed" in done.stdout + done.stderr
    assert "HSA_STATUS_ERROR_EXCEPTION" in done.stderr
    assert re.search(r"kernel insist, .*\n  workgroup \(1, 0, 0\), wave 0, lane 13", done.stderr)


@quick_on_one_stack
def test_a_fault_ends_as_on_hardware_and_is_placed(stack):
    done = rukh_run(stack[2], features(stack), "wild_pointer")
    assert done.returncode == -signal.SIGABRT
    assert re.search(r"Memory access fault by GPU node-1 .* on address 0x123", done.stderr)
    assert re.search(
        r"4-byte read at 0x123\w+, .*\n  kernel scale_and_add, pc 0x\w+: ", done.stderr
    )


@on_every_stack
def test_registered_pages_that_have_gone_fault(stack):
    done = rukh_run(stack[2], features(stack), "unmapped_while_registered")
    assert done.returncode == -signal.SIGABRT and "Memory access fault" in done.stderr


@quick_on_one_stack
def test_a_killed_client_frees_its_memory_and_disturbs_no_other(stack):
    run_cases(stack[1], features(stack), "outlive_a_hog")


@on_every_stack
def test_with_address_sanitizer_on_the_host(stack):
    """GCC's sanitizer library serves clang's code too, and is the kind that minds a preload."""
    library = subprocess.check_output(["cc", "-print-file-name=libasan.so"], text=True).strip()
    options = "-Xarch_host", "-fsanitize=address", "-fno-sanitize-link-runtime", f"-Wl,{library}"
    cases = "vector_add", "registered_memory", "rectangles_and_fills"
    run_cases(stack[2], features(stack, *options), *cases, ASAN_OPTIONS="detect_leaks=0")


def test_queues_from_before_vega_are_refused_by_name():
    done = rukh_run("gfx803", features(QUICK), "vector_add")
    assert done.returncode != 0 and "not supported on cards before gfx900" in done.stderr


@pytest.mark.parametrize(("hip_mask", "seen"), [("1", []), ("0", ["gfx90a:sramecc+:xnack-"])])
def test_two_masks_compose(hip_mask, seen):
    masks = {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": hip_mask}
    assert run_cases("gfx1030,gfx90a", features(QUICK), "devices", **masks) == seen


@conformance
def test_code_for_a_sibling_target_is_missing_until_overridden():
    program = features(OTHERS[0])
    done = rukh_run("gfx1032", program, "vector_add", AMD_LOG_LEVEL="1")
    assert done.returncode != 0
    assert "gfx1032" in done.stderr and "gfx1030" in done.stderr
    run_cases("gfx1032", program, "vector_add", HSA_OVERRIDE_GFX_VERSION="10.3.0")
