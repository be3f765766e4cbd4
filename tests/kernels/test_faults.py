"""A fault names the instruction, workgroup, wave, lane and address that caused it."""

import numpy as np
import pytest

import rukh
from tests.support.machine import buffer_descriptor, flat_address
from tests.support.toolchain import disassemble

PAGE = 4096
CULPRIT = 149  # the one work-item that goes wrong, in workgroup 2
IN_LDS = "s_mov_b64 s[6:7], src_shared_base\nv_mov_b32 v10, v1\nv_mov_b32 v11, s7\n"


def address_of(code_object, mnemonic):
    """Of the one instruction that starts so."""
    (pc,) = (pc for pc, text in disassemble(code_object).items() if text.startswith(mnemonic))
    return pc


def fail(machine, code_object, *args, groups=4):
    with pytest.raises(rukh.KernelError) as caught:
        machine.run(machine.load(code_object), groups, 192, *args)
    return caught.value


def one_bad_lane(machine, instruction, bad_offset, **layout):
    """Gives each lane an offset in v1, and the matching address in v[10:11], and runs on."""
    body = f"""
        s_load_dwordx2 s[12:13], s[0:1], 0
        v_and_b32 v0, 0x3ff, v0
        v_and_b32 v1, 15, v0
        v_lshlrev_b32 v1, 3, v1
        s_cmp_eq_u32 s2, 2
        s_cselect_b32 s5, {CULPRIT}, -1
        v_cmp_eq_u32 {machine.vcc}, s5, v0
        v_mov_b32 v2, {bad_offset}
        v_cndmask_b32 v1, v1, v2, {machine.vcc}
        s_waitcnt lgkmcnt(0)
        {buffer_descriptor(machine, 1 << 20)}
        {flat_address(machine, "v1")}
        {instruction}
        s_waitcnt vmcnt(0) lgkmcnt(0)
        v_add_u32 v2, v2, v2"""
    return machine.assemble(body, **layout)


def assert_blames_the_culprit(machine, error, pc, address):
    wave, lane = divmod(CULPRIT, machine.wave_size)
    where = error.kernel, error.pc, error.workgroup, error.wave, error.lane, error.address
    assert where == ("test", pc, (2, 0, 0), wave, lane, address), str(error)


@pytest.mark.parametrize(
    ("instruction", "access"),
    [
        ("global_load_dword v2, v1, s[12:13]", "4-byte read"),
        ("global_store_byte v[10:11], v2, off", "1-byte write"),
        ("global_atomic_add v1, v2, s[12:13]", "4-byte write"),
        ("flat_load_dwordx2 v[2:3], v[10:11]", "8-byte read"),
        ("buffer_store_dword v2, v1, s[20:23], 0 offen", "4-byte write"),
    ],
)
def test_past_the_end_of_an_allocation(machine, instruction, access):
    code_object = one_bad_lane(machine, instruction, PAGE + 24)
    memory = machine.gpu.to_device(np.zeros(PAGE, np.uint8))
    error = fail(machine, code_object, memory)
    pc = address_of(code_object, instruction.partition("_")[0])
    assert_blames_the_culprit(machine, error, pc, memory.address + PAGE + 24)
    assert access in str(error)


def test_an_access_that_straddles_the_end(machine):
    code_object = one_bad_lane(machine, "global_store_dwordx4 v1, v[2:5], s[12:13]", PAGE - 8)
    memory = machine.gpu.to_device(np.zeros(PAGE, np.uint8))
    error = fail(machine, code_object, memory)
    assert error.address - memory.address in (PAGE - 8, PAGE)
    assert_blames_the_culprit(machine, error, address_of(code_object, "global"), error.address)


@pytest.mark.parametrize(
    ("instruction", "layout", "kind"),
    [
        (IN_LDS + "flat_load_dword v2, v[10:11] offset:4", {"lds": 512}, "LDS"),
        (IN_LDS + "flat_atomic_add v[10:11], v2 offset:4", {"lds": 512}, "LDS"),
        ("scratch_store_dword v1, v2, off offset:4", {"scratch": 256}, "scratch"),
    ],
)
def test_past_lds_or_scratch(machine, instruction, layout, kind):
    code_object = one_bad_lane(machine, instruction, 2048, **layout)
    error = fail(machine, code_object, None)
    pc = address_of(code_object, instruction.removeprefix(IN_LDS).partition("_")[0])
    assert_blames_the_culprit(machine, error, pc, 2052)
    assert f"{kind} fault" in str(error)


@pytest.mark.parametrize("tier", ["1", "2", "auto"])
def test_consecutive_lanes_run_off_the_end_of_a_hot_loop(machine):
    source = """
    KERNEL test(u32 *data, u32 rounds) {
    #pragma nounroll
      for (u32 round = 0; round < rounds; round++) {
        u32 left = rounds - round;
        asm volatile("" : "+s"(left));  // or the last round gets a store of its own
        data[LOCAL + (left > 1 ? round % 512 : 1024 - 149)] = round;
      }
    }"""
    code_object = machine.build(source)
    memory = machine.gpu.to_device(np.zeros(PAGE, np.uint8))
    with pytest.raises(rukh.KernelError) as caught:
        machine.run(machine.load(code_object), 1, 160, memory, np.uint32(300_000))
    error = caught.value
    assert (error.wave, error.lane) == divmod(CULPRIT, machine.wave_size)
    assert (error.pc, error.address) == (address_of(code_object, "global"), memory.address + PAGE)


def test_a_scalar_load_from_null(machine):
    body = "s_load_dwordx2 s[12:13], s[0:1], 0\ns_waitcnt lgkmcnt(0)\ns_load_dword s5, s[12:13], 16"
    code_object = machine.assemble(body)
    error = fail(machine, code_object, None)
    assert (error.pc, error.address) == (sorted(disassemble(code_object))[2], 16)


@pytest.mark.parametrize(
    ("instruction", "message"), [("s_trap 2", "trap 2"), (".long -1", "illegal")]
)
def test_a_bad_instruction_fails_only_the_wave_that_reaches_it(machine, instruction, message):
    body = f"""
        s_load_dword s5, s[0:1], 0
        v_and_b32 v0, 0x3ff, v0
        s_waitcnt lgkmcnt(0)
        s_cmp_eq_u32 s2, 2
        s_cselect_b32 s5, s5, -1
        v_cmp_eq_u32 {machine.vcc}, s5, v0
        s_and_b{machine.wave_size} {machine.vcc.replace("vcc", "exec")}, {machine.vcc}, -1
        s_cbranch_execz 1f
        {instruction}
        1:"""
    code_object = machine.assemble(body, buffers=0, values=1)
    machine.run(machine.load(code_object), 4, 192, np.uint32(1000))
    error = fail(machine, code_object, np.uint32(CULPRIT))
    assert_blames_the_culprit(machine, error, address_of(code_object, "s_cbranch") + 4, None)
    assert message in str(error)


def test_a_call_through_a_wild_pointer(machine):
    source = "KERNEL test(u64 address) { ((void (*)())address)(); }"
    error = fail(machine, machine.build(source), np.uint64(0x1230))
    assert error.address == 0x1230
    assert "instruction fetch" in str(error)
