"""The generated code suits hosts other than this one."""

import itertools
import re
import subprocess

import llvmlite.binding as llvm
import numpy as np
import pytest

import rukh
from rukh.engine.cpu.handlers import handler_text
from rukh.engine.cpu.lower import functions
from rukh.ir.ops import NEGATIVE_NAN, Node, Op, Type
from rukh.isa.decode import decode
from rukh.isa.form import bind
from rukh.isa.instruction import Instruction, Kind, Operand
from rukh.isa.mode import WaveContext
from rukh.llvm import backend, jit
from rukh.llvm.emitter import Value
from rukh.llvm.host import Host
from rukh.llvm.operations import NodeEmitter
from rukh.targets import TARGETS
from tests.support.hosts import host_codes
from tests.support.toolchain import compile_opencl

HOSTS = {
    "AVX2": (Host("x86_64-linux-gnu", "haswell", "+avx"), r"vfmadd\w+ps\s.*%ymm"),
    "AVX-512": (Host("x86_64-linux-gnu", "icelake-server", "+avx"), r"vfmadd\w+ps\s.*%zmm"),
    "NEON": (Host("aarch64-linux-gnu", "neoverse-n1", ""), r"fmla\s+v\d+\.4s"),
}


def handler(host, name, format, fields, **registers):
    operands = {role: Operand(Kind.VECTOR, 0, width) for role, width in registers.items()}
    instruction = Instruction(name, format, 8, operands, fields)
    return handler_text(bind(instruction, WaveContext(TARGETS["gfx90a"], 64, 0x3F0)).form, host)


@pytest.mark.parametrize("name", HOSTS)
def test_lanes_become_the_hosts_vectors(name):
    host, vector_fma = HOSTS[name]
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    machine = host.machine()
    fma = handler(host, "v_fma_f32", "VOP3", {}, dst=1, src0=1, src1=1, src2=1)
    assert re.search(vector_fma, machine.emit_assembly(llvm.parse_assembly(fma)))
    for text in (
        functions.support(host.has("avx")),
        handler(host, "flat_load_dwordx2", "FLAT", {"offset": 0}, dst=2, addr=2),
        handler(host, "global_atomic_add", "GLOBAL", {"offset": 0}, addr=2, data=1),
    ):
        assert jit.compile_object(text, host, machine).startswith(b"\x7fELF")


@pytest.mark.parametrize("name", ["AVX2", "NEON"])
def test_a_matrix_shortcut_needs_no_avx512(name):
    host, target = HOSTS[name][0], TARGETS["gfx1201"]
    wmma = decode(target, bytes.fromhex("004040cc0819021c"), 0, 32)  # v_wmma_f32_16x16x16_f16
    text = handler_text(bind(wmma, WaveContext(target, 32, 0x3F0)).form, host)
    assert "@llvm.roundeven" in text
    assert jit.compile_object(text, host, host.machine()).startswith(b"\x7fELF")


@pytest.mark.parametrize("type", ["float", "<4 x double>"])
def test_an_invalid_division_gives_the_cards_nan_where_the_host_would_not(type):
    """LLVM folds zero by zero to a positive NaN, which is what Arm gives."""
    code, zero = NodeEmitter(itertools.count()), Value(type, "zeroinitializer")
    quotient = code.operation(Node(Op.FDIV, Type.F32, (), NEGATIVE_NAN, True), [zero, zero])
    text = "\n".join([f"define {type} @f() {{", *code.lines, f"ret {quotient}", "}"])
    with backend.optimized(text, HOSTS["NEON"][0].machine(), 1) as module:
        assert re.search(r"ret .*0xFFF8000000000000", str(module))


MASKED_LOAD_THEN_SHUFFLE = """
define <16 x i32> @f(ptr %p, i16 %bits, <16 x i32> %old) "min-legal-vector-width"="512" {
  %m = bitcast i16 %bits to <16 x i1>
  %x = load <16 x i32>, ptr %p
  %s = select <16 x i1> %m, <16 x i32> %x, <16 x i32> zeroinitializer
  %r = shufflevector <16 x i32> %s, <16 x i32> poison, <16 x i32> <ORDER>
  %o = select <16 x i1> %m, <16 x i32> %r, <16 x i32> %old
  ret <16 x i32> %o
}""".replace("ORDER", ", ".join(f"i32 {lane ^ 1}" for lane in range(16)))


@pytest.mark.parametrize("cpu", ["znver4", "sapphirerapids", "x86-64-v4"])
def test_a_masked_load_is_not_folded_into_a_shuffle(cpu, tmp_path):
    """The shuffle would read memory for the lanes that the load should have zeroed."""
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    host, path = Host("x86_64-linux-gnu", cpu, "+avx512f"), tmp_path / "code.o"
    path.write_bytes(jit.compile_object(MASKED_LOAD_THEN_SHUFFLE, host, host.machine()))
    listing = subprocess.check_output(["llvm-objdump-22", "-d", path], text=True)
    assert re.search(r"vmovdq\w+\s+\(%rdi\), %zmm\d+ \{%k\d\} \{z\}", listing), listing
    assert re.search(r"vpshufd\s+\$0xb1, %zmm", listing), listing


@pytest.mark.parametrize("code", list(host_codes()))
def test_each_choice_of_host_code_computes_the_same(code, open_gpu, tier, monkeypatch):
    """Baseline x86-64 has no FMA, rounding or half-float instructions."""
    monkeypatch.setenv("RUKH_HOST_CODE", code)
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


def test_code_that_the_host_cannot_run_is_refused(monkeypatch):
    monkeypatch.setattr(llvm, "get_host_cpu_features", lambda: llvm.FeatureMap(avx=True))
    monkeypatch.setenv("RUKH_HOST_CODE", "AVX2")
    with pytest.raises(rukh.RukhError, match=r"RUKH_HOST_CODE is avx2, but .* lacks avx2"):
        rukh.open("gfx90a")
