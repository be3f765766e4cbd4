import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.clients import PATIENCE, ROCM_6, build_hsa
from tests.support.toolchain import compile_c

OURS = ("--runtime", "rukh")
STOCK = {"options": ("--runtime", str(ROCM_6))}
KERNELS = """
#define KERNEL __attribute__((amdgpu_kernel, visibility("default"))) void
__attribute__((visibility("protected"))) unsigned factor = 1;
KERNEL scale(unsigned *data) {
  unsigned n = __builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x();
  data[n] = data[n] * factor + n;
}
KERNEL trap(void) { __builtin_trap(); }
KERNEL spin(volatile unsigned *flag) { for (;;) *flag = 1, __builtin_amdgcn_s_sleep(1); }
KERNEL stack(unsigned *data) { volatile unsigned own[100]; own[*data % 100] = 1; }
/* The packet's spare word has a producer and a number, which must be that producer's next. */
KERNEL in_turn(unsigned *next) {
  unsigned long tag = ((__attribute__((address_space(4))) unsigned long *)
                       __builtin_amdgcn_dispatch_ptr())[6];
  next[8] += next[tag >> 32]++ != (unsigned)tag;
}
"""


def build_on_rocm_6(source, *options):
    """A program or library that runs on ROCr 6.3.3, unless another runtime is preloaded."""
    folders = f"-I{ROCM_6}/include", f"-L{ROCM_6}/lib", f"-Wl,-rpath,{ROCM_6}/lib"
    return build_hsa(source, *folders, *options)


def on_stock(program):
    """The loader's own libstdc++ is too old for ROCr 6.3.3, and Rukh's Python must keep it."""
    return "env", f"LD_LIBRARY_PATH={ROCM_6}/lib", program


def run_through(script, gpus, *command, **environment):
    """Like `rukh_run` with our runtime, but by a script here that wraps the `rukh` command."""
    rukh = sys.executable, Path(__file__).with_name(script)
    done = subprocess.run(
        [*rukh, "run", "--gpu", gpus, *OURS, "--", *command],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )
    assert done.returncode == 0 and "Traceback" not in done.stderr, (
        done.stdout[-2000:] + done.stderr
    )
    return done.stdout


@pytest.fixture(scope="session")
def program():
    return build_hsa(Path(__file__).with_name("calls.c"))


@pytest.fixture
def kernels(tmp_path):
    def write(target):
        path = tmp_path / f"{target}.hsaco"
        path.write_bytes(compile_c(KERNELS, target))
        return str(path)

    return write
