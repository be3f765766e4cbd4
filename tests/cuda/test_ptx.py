"""What can be known of the cuda engine with no NVIDIA GPU."""

import os
import re
import subprocess
import sys

import pytest

import rukh
from rukh.analysis.graph import Untranslatable
from rukh.engine.cuda import abi
from tests.cuda.offline import assemble_ptx, ptx_of
from tests.cuda.plugin import SUITES
from tests.cuda.test_on_card import PROGRAMS
from tests.support.machine import Machine
from tests.support.random_kernels import Program, build

WIDE, NARROW = Machine(None, "gfx942", 64), Machine(None, "gfx1100", 32)

MIXED = """
NOINLINE u32 looked_up(u32 *table, u32 key) { return table[key % 16]; }
KERNEL test(u32 *data, float *total, u32 rounds) {
  __shared__ u32 tile[256];
  u32 table[16];
  for (u32 n = 0; n < 16; n++) table[n] = n * ID;
  tile[LOCAL] = __builtin_amdgcn_ds_bpermute(4 * data[ID], LOCAL);
  barrier();
  for (u32 n = 0; n < rounds; n++) data[ID] += looked_up(table, tile[LOCAL ^ n]);
  __scoped_atomic_fetch_add(total, 1.f, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE);
}"""


def kernel_text(code_object, machine):
    """Once ptxas has taken it. The code that all kernels share is left out."""
    ptx = ptx_of(code_object, machine.target)["test"]
    assert assemble_ptx(ptx).startswith(b"\x7fELF")
    return ptx.partition(".entry")[2]


@pytest.mark.parametrize("machine", [WIDE, NARROW], ids=lambda machine: machine.target)
def test_calls_scratch_lds_and_atomics_assemble(machine):
    text = kernel_text(machine.build(MIXED), machine)
    assert all(word in text for word in ("st.shared", "bar.sync", "shfl.sync", "fence.", "atom."))


@pytest.mark.parametrize(
    ("machine", "product", "expected"),
    [
        (
            WIDE,
            "v_mfma_f32_32x32x8_f16 v[8:23], v[0:1], v[2:3], v[8:23]",
            "m16n8k8.row.col.f32.f16",
        ),
        (NARROW, "v_wmma_f32_16x16x16_bf16 v[8:15], v[0:7], v[0:7], 0", "k16.row.col.f32.bf16"),
    ],
)
def test_halves_are_multiplied_on_tensor_cores(machine, product, expected):
    body = f"""
        s_load_dwordx2 s[8:9], s[0:1], 0
        global_load_dwordx4 v[0:3], v0, s[8:9]
        {product}
        global_store_dword v0, v8, s[8:9]"""
    assert expected in kernel_text(machine.assemble(body), machine)


def test_an_atomic_does_not_clear_its_own_operand():
    body = """
        s_load_dwordx2 s[8:9], s[0:1], 0
        1: global_atomic_swap_b32 v1, v0, v1, s[8:9] glc
        s_cbranch_execnz 1b"""
    atomics = re.findall(
        r"atom.global.exch.b32 (\S+), \S+, (\S+);", kernel_text(NARROW.assemble(body), NARROW)
    )
    assert atomics and all(result != operand for result, operand in atomics)


def test_a_join_goes_back_only_to_the_sides_of_forks():
    """Or what follows it would be translated for each depth of the stack."""
    body = """
        s_getpc_b64 s[20:21]
        s_cbranch_i_fork s[8:9], 1f
        s_nop 0
        1: s_cbranch_join s24
        s_barrier"""
    assert kernel_text(WIDE.assemble(body), WIDE).count("bar.sync") in (1, 2)


def test_indexing_skipping_and_hardware_registers_assemble():
    registers = "STATUS", "LDS_ALLOC", "GPR_ALLOC", "IB_STS"
    reads = (f"s_getreg_b32 s5, hwreg(HW_REG_{name})\ns_add_u32 s6, s6, s5\n" for name in registers)
    body = f"""
        s_load_dwordx2 s[8:9], s[0:1], 0
        s_memtime s[6:7]
        {"".join(reads)}
        s_set_gpr_idx_on s2, gpr_idx(DST)
        v_writelane_b32 v4, s6, 1
        s_set_gpr_idx_off
        ds_read_b96_tr_b6 v[8:10], v5
        s_setvskip s3, 0
        global_store_dwordx3 v0, v[8:10], s[8:9]
        s_setvskip 0, 0
        s_sendmsg sendmsg(MSG_GET_DOORBELL)
        global_store_dword v0, v5, s[8:9]
        s_sethalt 1"""
    machine = Machine(None, "gfx950", 64)
    text = kernel_text(machine.assemble(body, lds=1024), machine)
    assert all(word in text for word in ("globaltimer", "ld.shared", "st.global"))


def test_a_kernel_that_cannot_be_translated_says_why():
    with pytest.raises(Untranslatable, match="sets MODE"):
        ptx_of(NARROW.assemble("s_setreg_b32 hwreg(1, 0, 8), s2"), NARROW.target)


def python(source, **environment):
    command = sys.executable, "-c", source
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.mark.parametrize(
    ("prelude", "message"),
    [
        ("import sys; sys.modules['cuda'] = None", "pip install 'rukh[cuda]'"),
        ("", "the cuda engine needs an NVIDIA GPU and its driver"),
    ],
)
def test_asking_for_the_engine_without_a_card_is_a_clear_error(prelude, message):
    source = f"{prelude}\nimport rukh; rukh.open('gfx942', engine='cuda')"
    last = python(source, CUDA_VISIBLE_DEVICES="").stderr.splitlines()[-1]
    assert last.startswith("rukh.errors.RukhError") and message in last


def test_checks_need_the_cpu_engine():
    with pytest.raises(rukh.RukhError, match="need the cpu engine"):
        rukh.open("gfx942", engine="cuda", check="all")


def test_the_cpu_engine_imports_none_of_it():
    source = "import rukh, sys; rukh.open('gfx942'); print([m for m in sys.modules if 'cuda' in m])"
    assert python(source, RUKH_ENGINE="").stdout == "[]\n"


@pytest.mark.conformance
@pytest.mark.parametrize("suite", [suite for suite in SUITES if suite != "tests/cuda"])
def test_every_kernel_of_a_suite_assembles(suite):
    options = "-p", "tests.cuda.plugin", "--assemble-only", "-m", "", "-q"
    done = subprocess.run([sys.executable, "-m", "pytest", *options, suite], capture_output=True)
    assert done.returncode == 0, done.stdout.decode()[-5000:]


@pytest.mark.conformance
@pytest.mark.parametrize("machine", [WIDE, NARROW], ids=lambda machine: machine.target)
@pytest.mark.parametrize("seed", range(PROGRAMS))
def test_random_kernels_assemble(machine, seed):
    assert "ret;" in kernel_text(build(Program(seed), machine.target), machine)


def test_a_kernel_that_only_uses_a_global_needs_no_arguments():
    source = "__device__ u32 seen[256]; KERNEL test() { seen[LOCAL] = 7; }"
    text = kernel_text(WIDE.build(source), WIDE)
    size = int(re.search(r"\.param .*\[(\d+)\]", text)[1])
    assert size == abi.ARGUMENTS + abi.ENTRY_BYTES
