"""The generated code suits hosts other than this one."""

import platform
import re

import llvmlite.binding as llvm
import numpy as np
import pytest

from rukh.engine import jit
from rukh.engine.handlers import handler_text
from rukh.engine.lower import functions
from rukh.isa.form import bind
from rukh.isa.instruction import Instruction, Kind, Operand
from rukh.isa.mode import Context
from rukh.targets import TARGETS
from tests.support.toolchain import compile_opencl

HOSTS = {
    "AVX2": (jit.Host("x86_64-linux-gnu", "haswell", "+avx"), r"vfmadd\w+ps\s.*%ymm"),
    "AVX-512": (jit.Host("x86_64-linux-gnu", "icelake-server", "+avx"), r"vfmadd\w+ps\s.*%zmm"),
    "NEON": (jit.Host("aarch64-linux-gnu", "neoverse-n1", ""), r"fmla\s+v\d+\.4s"),
}


def handler(name, format, fields, **registers):
    operands = {role: Operand(Kind.VECTOR, 0, width) for role, width in registers.items()}
    instruction = Instruction(name, format, 8, operands, fields)
    return handler_text(bind(instruction, Context(TARGETS["gfx90a"], 64, 0x3F0)).form)


@pytest.mark.parametrize("name", HOSTS)
def test_lanes_become_the_hosts_vectors(name):
    host, vector_fma = HOSTS[name]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = host.machine()
    fma = handler("v_fma_f32", "VOP3", {}, dst=1, src0=1, src1=1, src2=1)
    assert re.search(vector_fma, machine.emit_assembly(llvm.parse_assembly(fma)))
    for text in (
        functions.support(host.has_avx),
        handler("flat_load_dwordx2", "FLAT", {"offset": 0}, dst=2, addr=2),
        handler("global_atomic_add", "GLOBAL", {"offset": 0}, addr=2, data=1),
    ):
        assert jit.compile_object(text, machine).startswith(b"\x7fELF")


def test_the_oldest_host_of_this_architecture_computes_the_same(
    open_gpu, tier, monkeypatch, tmp_path
):
    """On x86-64 that has no FMA, rounding or half-float instructions."""
    oldest = "x86-64" if platform.machine() == "x86_64" else "generic"
    host = jit.Host(llvm.get_process_triple(), oldest, "")
    monkeypatch.setattr(jit.Host, "this_one", lambda: host)
    monkeypatch.setenv("RUKH_CACHE_DIR", str(tmp_path))
    source = """
    #pragma OPENCL EXTENSION cl_khr_fp16 : enable
    kernel void test(global float *x) {
      uint i = __builtin_amdgcn_workitem_id_x();
      x[i] = (float)(half)__builtin_fmaf(x[i], 3.0f, __builtin_floorf(x[i]));
    }"""
    x = np.arange(64, dtype=np.float32) * np.float32(7.375)
    gpu = open_gpu("gfx90a", tier)
    data = gpu.to_device(x)
    kernel = gpu.load(compile_opencl(source, "gfx90a"))["test"]
    kernel.launch(groups=(1,), group_size=(64,), args=(data,))
    np.testing.assert_array_equal(data.numpy(), (x * 3 + np.floor(x)).astype(np.float16))
