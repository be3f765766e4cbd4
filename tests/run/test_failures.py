"""Traps, faults, resets and core dumps in a C program, on stock ROCr and on Rukh's runtime."""

import re
import signal
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from rukh.cli import main
from rukh.kfd.core.reader import Core
from tests.support.clients import ROCM_6, build_hsa, rukh_run
from tests.support.toolchain import compile_c

conformance = pytest.mark.conformance
KERNELS = """
#define KERNEL __attribute__((amdgpu_kernel, visibility("default"))) void
#define ID (__builtin_amdgcn_workgroup_id_x() * 128 + __builtin_amdgcn_workitem_id_x())
KERNEL nothing(void) {}
KERNEL trap(void) {
  if (ID == 330) __asm volatile("v_mov_b32 v9, 0xabcdef\\n s_mov_b32 s20, 0x12345\\n s_trap 2"
                                ::: "v9", "s20");
}
KERNEL breakpoint(unsigned *out) {
  unsigned kept;
  if (ID) return;
  __asm volatile("s_bitset1_b32 ttmp13, 23\\n s_cmp_eq_u32 0, 0\\n s_trap 3\\n"
                 "s_cselect_b32 %0, 7, 8" : "=s"(kept) :: "scc");
  *out = kept;
}
KERNEL illegal(void) { __asm volatile(".long 0xffffffff"); }
KERNEL null_store(unsigned **null) { if (ID == 330) *(unsigned *)(long)*(unsigned *)null = 1; }
"""
TRAPPED = (
    r"trap 2: [^;]*\n  kernel trap, pc 0x\w+: s_trap 2\n  workgroup \(2, 0, 0\), wave [12], lane 10"
)

OURS = pytest.param("rukh", "gfx942", id="rukh")
STOCK = pytest.param("6.3.3", "gfx942", marks=conformance, id="6.3.3")
either_runtime = pytest.mark.parametrize(("runtime", "target"), [OURS, STOCK])
slow_on_either = pytest.mark.parametrize("runtime", ["rukh", "6.3.3"])


@pytest.fixture
def run(tmp_path):
    """The program has a folder and a `ulimit -c` of its own, which `rukh run` does not share."""
    program = build_hsa(Path(__file__).parent / "programs" / "failures.c")

    def run(runtime, target, *kernels, limit="0", gpu=None, options=(), **variables):
        code = tmp_path / "kernels.hsaco"
        code.write_bytes(compile_c(KERNELS, target, "-mcode-object-version=4"))
        command = ["sh", "-c", 'cd "$0" && ulimit -Sc "$1" && shift && exec "$@"', tmp_path, limit]
        if runtime == "6.3.3":
            command = ["env", f"LD_LIBRARY_PATH={ROCM_6}/lib", *command]
        elif runtime == "rukh":
            options = ("--runtime", "rukh", *options)
        variables["KERNELS"] = str(code)
        done = rukh_run(gpu or target, *command, program, *kernels, options=options, **variables)
        assert "Traceback" not in done.stderr
        done.dumps = list(tmp_path.glob("gpucore.*"))
        return done

    return run


@pytest.mark.parametrize(
    ("runtime", "target"),
    [
        OURS,
        *(
            pytest.param("6.3.3", target, marks=conformance)
            for target in ("gfx90a", "gfx942", "gfx1010", "gfx1030", "gfx1100", "gfx1201")
        ),
    ],
)
def test_the_handler_steps_over_a_breakpoint_and_reports_an_abort(run, runtime, target):
    done = run(runtime, target, "breakpoint", "trap", "illegal")
    assert done.stdout.splitlines()[1:] == [
        "breakpoint: status 0, result 7",
        "trap: status 0x1016, result 7",
        "illegal: status 0x2a, result 7",
    ], done.stderr
    assert re.search(TRAPPED, done.stderr) and "core dump" not in done.stderr and not done.dumps


def test_the_older_handler_of_debians_rocr(run):
    done = run("5.2.3", "gfx90a", "trap")
    assert "trap: status 0x1016" in done.stdout and re.search(TRAPPED, done.stderr)


@conformance
def test_a_trap_is_described_even_if_the_older_handler_ends_the_program_first(run):
    for _ in range(3):
        assert re.search(TRAPPED, run("5.2.3", "gfx90a", "trap", HSA_ENABLE_INTERRUPT="0").stderr)


@conformance
@pytest.mark.parametrize("target", ["gfx90a", "gfx942", "gfx1100", "gfx1201"])
def test_stock_rocr_reports_a_breakpoint_to_a_debugger(run, target):
    done = run("6.3.3", target, "breakpoint", RUKH_DEBUGGER="1")
    assert "breakpoint: status 0x1016, result 0" in done.stdout
    assert "trap 3: a breakpoint\n" in done.stderr


@either_runtime
def test_a_null_store_dumps_core_and_aborts(run, runtime, target, tmp_path):
    done = run(runtime, target, "null_store", limit="2000000", HANDLER="fails")
    pid, buffer = re.match(r"pid (\d+), buffer (\w+)", done.stdout).groups()
    assert done.returncode == -signal.SIGABRT
    assert "event 0 address 0 reason 1 on the GPU" in done.stdout
    assert re.search(r"fault by GPU node-1 .* Reason: Page not present", done.stderr)
    assert done.dumps == [tmp_path / f"gpucore.{pid}"]
    if runtime == "rukh":  # ROCr aborts with the line still in its buffer
        assert f"GPU core dump created: gpucore.{pid}\n" in done.stdout

    dump = str(done.dumps[0])
    assert "CORE (Core file)" in subprocess.check_output(["readelf", "-h", dump], text=True)
    shown = CliRunner().invoke(main, ["core", dump]).output
    assert "gfx942" in shown and "4-byte write at 0x0" in shown and "kernel null_store" in shown
    assert re.search(r"(?m)^pc +0x\w+: (global|flat)_store_dword", shown), shown
    assert "exec   0x0000000000000400" in shown
    extracted = CliRunner().invoke(main, ["core", dump, "--extract", buffer, "4096"])
    assert extracted.stdout_bytes == struct.pack("<1024I", *(n * n for n in range(1024)))


def test_copying_memory_as_rocr_dumps_it_costs_what_was_touched(tmp_path):
    dump = tmp_path / "dump"
    done = rukh_run("gfx90a", build_hsa(Path(__file__).parent / "programs" / "dumper.c"), dump)
    assert done.returncode == 0, done.stderr
    assert int(done.stdout) <= 8 << 20  # resident bytes; three pages, which may be huge
    assert dump.stat().st_blocks * 512 <= 8 << 20
    contents = np.memmap(dump, offset=80, mode="r")
    touched = np.flatnonzero(contents)
    assert len(contents) == 1 << 30 and list(touched) == [0, (1 << 29) - 1, (1 << 30) - 1]
    assert list(contents[touched]) == [1, 2, 3]


@conformance
def test_stock_rocrs_dump_is_sparse(run):
    (dump,) = run("6.3.3", "gfx942", "null_store", limit="unlimited", gpu="mi300x").dumps
    assert dump.stat().st_size > 180e6 and dump.stat().st_blocks * 512 < 8 << 20


@conformance
@slow_on_either
def test_a_trap_and_then_a_fault_give_one_file(run, runtime):
    done = run(
        runtime, "gfx942", "trap", "null_store", limit="2000000", HSA_ENABLE_VM_FAULT_MESSAGE="0"
    )
    assert done.returncode == -signal.SIGABRT and len(done.dumps) == 1
    assert "core dump failed" not in done.stderr and "Memory access fault" not in done.stderr
    shown = CliRunner().invoke(main, ["core", str(done.dumps[0])]).output
    assert "wave abort" in shown and "null_store" not in shown
    assert re.search(r"(?m)^s16 +(\w+ ){4}00012345", shown)
    assert re.search(r"(?m)^ +(\w+ ){2}00abcdef .* from lane 8", shown.partition("\nv9 ")[2])


@conformance
@pytest.mark.parametrize(
    ("runtime", "target"), [("5.2.3", "gfx90a"), ("6.3.3", "gfx942"), ("6.3.3", "gfx1100")]
)
def test_the_driver_dumps_in_place_of_stock_rocr(run, runtime, target):
    done = run(runtime, target, "null_store", limit="2000000", RUKH_CORE_DUMPS="driver")
    assert done.returncode == -signal.SIGABRT and len(done.dumps) == 1
    assert done.stdout.count("core dump created") == 1 and "core dump failed" not in done.stderr


@conformance
@slow_on_either
def test_a_handler_that_succeeds_prevents_the_dump_and_the_abort(run, runtime):
    done = run(runtime, "gfx942", "null_store", limit="2000000", HANDLER="succeeds")
    assert (done.returncode, done.dumps) == (0, []) and "Memory access fault" not in done.stderr


@conformance
@pytest.mark.parametrize(
    ("runtime", "failure", "cause", "words"),
    [
        ("rukh", "reset", 1, "GPU Hang"),
        ("rukh", "ecc", 2, "ECC"),
        ("6.3.3", "reset", 1, "GPU Hang"),
    ],
)
def test_a_reset(run, runtime, failure, cause, words):
    options = "--inject", f"{failure}:dispatch={1 if runtime == 'rukh' else 2}"  # ROCr copies first
    done = run(runtime, "gfx942", "nothing", options=options)
    assert done.returncode == -signal.SIGABRT
    assert re.search(f"HW Exception by GPU node-1 .* reason :{words}", done.stderr)
    done = run(runtime, "gfx942", "nothing", options=options, HANDLER="succeeds")
    assert done.returncode == 0 and f"event 1 reset 1 cause {cause} on the GPU" in done.stdout


@conformance
@pytest.mark.parametrize(
    ("gpu", "limit", "status"),
    [("mi300x", 32 << 30, "0"), ("mi300x", (32 << 30) + 1, "0x1001"), ("gfx942", 1, "0x1001")],
)
def test_the_scratch_limit_from_c(run, gpu, limit, status):
    done = run("rukh", "gfx942", gpu=gpu, SCRATCH_LIMIT=str(limit))
    assert done.stdout.startswith(f"limit: status {status}\n")


@conformance
def test_the_runtime_dumps_through_dev_kfd(tmp_path):
    """As it would on a real card: from /proc/self/maps, and with the driver's own ioctls."""
    script = """if True:
        import os, resource, sys
        from rukh.hsa import Runtime
        from rukh.kfd.linux import LinuxClient
        os.chdir(sys.argv[1])
        resource.setrlimit(resource.RLIMIT_CORE, (1 << 30, 1 << 30))
        with Runtime(LinuxClient()) as runtime:
            buffer = runtime.memory.allocate(runtime.gpus[0].local_pool, 4096)
            runtime.client.write(buffer.address, b"known")
            print(buffer.address)
            runtime.core_dump.write(runtime.gpus[0])
    """
    done = rukh_run("gfx90a", sys.executable, "-c", script, tmp_path)
    assert done.returncode == 0, done.stderr
    with Core(*tmp_path.glob("gpucore.*")) as core:
        assert core.read(int(done.stdout.split()[0]), 5) == b"known"
