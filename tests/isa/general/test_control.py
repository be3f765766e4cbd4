"""What takes more than one plain use of an instruction to show."""

from functools import partial

import numpy as np
import pytest

from tests.isa.general.control_cases import fork_and_join
from tests.isa.general.harness import Setting, both_tiers, check
from tests.isa.general.lane_cases import swap_rows
from tests.isa.general.memory_cases import both_operands_in_lds
from tests.support.toolchain import assemble_kernel


def run(open_gpu, target, tier, *cases):
    check(open_gpu(target, tier), Setting.parse(target), cases)


def test_whether_vcc_and_exec_are_zero_as_sources(open_gpu):
    def read(wave, vcc):
        wave["vcc"] = vcc
        yield "s_mov_b32 s20, src_vccz\ns_mov_b32 s21, src_execz\nv_mov_b32 v20, src_vccz"
        wave.s[20:22] = vcc == 0, 0
        wave.write(20, vcc == 0)

    run(open_gpu, "gfx900", "1", partial(read, vcc=0), partial(read, vcc=1 << 40))


def test_a_fork_to_either_side_or_both(open_gpu):
    masks = 0, 2**64 - 1, 0xFF0, 2**64 - 0xFF0
    cases = [partial(fork_and_join, name="", kind="i", passing=mask) for mask in masks]
    run(open_gpu, "gfx900", "1", *cases)


def test_the_distance_to_a_second_lds_operand_may_be_in_the_register(open_gpu):
    arguments = {"name": "ds_sub_src2_u32", "verb": "sub", "suffix": "u32", "in_register": True}
    run(open_gpu, "gfx900", "1", partial(both_operands_in_lds, **arguments))


def test_swapping_rows_with_inactive_lanes(open_gpu):
    name = "v_permlane32_swap_b32"
    run(open_gpu, "gfx950", "1", partial(swap_rows, name=name, width=32, fetches_inactive=True))


@both_tiers
def test_a_scalar_store_ignores_exec(open_gpu, tier):
    def store(wave):
        wave.describe()
        wave["exec"] = 0
        yield "v_mov_b32 v20, 1\ns_store_dword s20, s[16:17], 8"
        wave.memory.view(np.uint32)[2] = wave.s[20]

    run(open_gpu, "gfx900", tier, store)


def test_gfx12_has_no_ieee_bit_to_read_or_clear(open_gpu):
    def rewrite_mode(wave):
        wave.v[12] = 0x7FC00000
        yield """
            s_getreg_b32 s20, hwreg(HW_REG_MODE)
            s_setreg_b32 hwreg(HW_REG_MODE), s20
            v_add_f32 v20, v12, v12 clamp"""
        wave.s[20] = 0xF0
        wave.write(20, 0)

    run(open_gpu, "gfx1201", "1", rewrite_mode)


def run_four_waves(gpu, body):
    """s4 is the wave's number. Returns each wave's s5."""
    code = f"""
        s_load_b64 s[0:1], s[0:1], 0
        v_readfirstlane_b32 s4, v0
        s_lshr_b32 s4, s4, 5
        v_mov_b32 v1, 0
        ds_store_b32 v1, v1
        s_barrier_signal -1
        s_barrier_wait -1
        {body}
        v_mul_u32_u24 v1, s4, 4
        v_mov_b32 v2, s5
        s_waitcnt 0
        global_store_b32 v1, v2, s[0:1]"""
    results = gpu.zeros(4, np.uint32)
    gpu.load(assemble_kernel(code, "gfx1201", lds=4))["test"].launch((1,), (128,), args=(results,))
    return results.numpy().tolist()


def test_a_wave_that_has_signalled_does_not_hold_up_the_others(open_gpu, tier):
    """Wave 0 waits only after it has seen what wave 3 stores beyond the barrier."""
    body = """
        s_barrier_signal -1
        s_cmp_eq_u32 s4, 0
        s_cbranch_scc0 2f
        s_movk_i32 s6, 1000
        1: s_sleep 1
        ds_load_b32 v2, v1
        s_waitcnt 0
        v_readfirstlane_b32 s5, v2
        s_sub_u32 s6, s6, 1
        s_cbranch_scc1 3f
        s_cmp_eq_u32 s5, 3
        s_cbranch_scc0 1b
        3: s_barrier_wait -1
        s_branch 4f
        2: s_barrier_wait -1
        v_mov_b32 v2, s4
        ds_max_u32 v1, v2
        s_mov_b32 s5, 0
        4:"""
    assert run_four_waves(open_gpu("gfx1201", tier), body) == [3, 0, 0, 0]


def test_one_wave_is_first_at_each_barrier(open_gpu, tier):
    once = "s_barrier_signal_isfirst -1\ns_addc_u32 s5, s5, 0\ns_barrier_wait -1\n"
    assert sum(run_four_waves(open_gpu("gfx1201", tier), "s_mov_b32 s5, 0\n" + once * 5)) == 5


@pytest.mark.parametrize("leaver", [0, 3])
def test_a_split_barrier_waits_for_all_but_a_wave_that_has_ended(open_gpu, leaver):
    body = f"""
        s_cmp_eq_u32 s4, {leaver}
        s_cbranch_scc0 1f
        s_sleep 1
        s_endpgm
        1: v_mov_b32 v2, 1
        ds_add_u32 v1, v2
        s_barrier_signal -1
        s_barrier_wait -1
        ds_load_b32 v2, v1
        s_waitcnt 0
        v_readfirstlane_b32 s5, v2"""
    expected = [0 if wave == leaver else 96 for wave in range(4)]
    assert run_four_waves(open_gpu("gfx1201", "1"), body) == expected
