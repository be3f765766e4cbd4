"""Corners of compiled regions and of kernels' images, which usual kernels do not reach."""

import struct

import numpy as np

from rukh.settings import Settings
from rukh.vgpu import Machine
from tests.engine import forcing
from tests.support.toolchain import assemble, assemble_kernel, kernel_assembly
from tests.vgpu.bare import Device, Ring, barrier, dispatch

STORE_V1 = """s_load_b64 s[6:7], s[0:1], 0
    s_waitcnt lgkmcnt(0)
    v_lshlrev_b32 v3, 2, v0
    global_store_b32 v3, v1, s[6:7]"""


def results(gpu, kernel, items, groups=1):
    out = gpu.zeros(items, np.uint32)
    kernel.launch(groups, items, (out,))
    return out.numpy()


def test_kernels_that_share_a_block_and_a_descriptor_have_their_own_images(
    open_gpu, monkeypatch, tmp_path
):
    """Each is as far from its descriptor as the other, as is so of any two that PM4 launches."""
    monkeypatch.setenv("RUKH_CACHE_DIR", str(tmp_path))
    parts = [
        kernel_assembly(f"v_mov_b32 v1, {number}\n{STORE_V1}", "gfx1100", name=name)
        .replace(".p2align 8", f".p2align {alignment}")
        .replace(".p2align 6", ".p2align 8")
        .split(".amdgpu_metadata")
        for number, name, alignment in [(1, "one", 10), (2, "two", 8)]
    ]
    (code, metadata), (more_code, more_metadata) = parts
    second = more_metadata.partition("amdhsa.kernels:\n")[2]
    source = f"{code}{more_code}.amdgpu_metadata{metadata.partition('...')[0]}{second}"
    for number, name in (1, "one"), (2, "two"):
        gpu = open_gpu("gfx1100", "auto", threads=1)
        kernel = gpu.load(assemble(source, "gfx1100"))[name]
        np.testing.assert_array_equal(results(gpu, kernel, 32), number)
        gpu.close()  # which saves the image


def test_a_hot_dot_product_of_lanes_that_happen_to_agree(open_gpu, monkeypatch, compiled):
    forcing.eager(monkeypatch)
    body = f"""v_lshrrev_b32 v1, 5, v0
        v_dot4_u32_u8 v1, v1, 7, 0
        v_add_nc_u32 v1, v1, v0
        s_sleep 1
        {STORE_V1}"""
    gpu, t = open_gpu("gfx1100", "auto", threads=1), np.arange(128)
    kernel = gpu.load(assemble_kernel(body, "gfx1100"))["test"]
    np.testing.assert_array_equal(results(gpu, kernel, 128, groups=4000), t + t // 32 * 7)
    assert compiled.blocks


def test_a_wide_wave_has_a_branch_that_no_wave_has_taken(open_gpu, monkeypatch, compiled):
    """No guard can stand for it, and it leads to a loop that counts on the other way's v1."""
    forcing.eager(monkeypatch)
    body = """s_load_b64 s[6:7], s[0:1], 0
        v_lshlrev_b32 v3, 2, v0
        s_mov_b32 s8, 0
        s_waitcnt lgkmcnt(0)
        global_load_b32 v1, v3, s[6:7]
        global_store_b32 v3, v0, s[6:7]
        s_load_b32 s10, s[0:1], 0
        s_waitcnt vmcnt(0) lgkmcnt(0)
        s_cmp_eq_u32 s10, 1
        s_cbranch_scc1 1f
        v_mov_b32 v1, v0
        1: v_add_nc_u32 v1, 1, v1
        s_add_u32 s8, s8, 1
        s_cmp_lt_u32 s8, 5
        s_cbranch_scc1 1b
        global_store_b32 v3, v1, s[6:7]"""
    gpu = open_gpu("gfx1100", "auto", threads=1)
    kernel = gpu.load(assemble_kernel(body, "gfx1100"))["test"]
    np.testing.assert_array_equal(results(gpu, kernel, 128, groups=1000), np.arange(128) + 5)
    assert compiled.wide


def test_a_wide_wave_that_splits_within_a_barrier_has_signalled_it(open_gpu, tier):
    """The first wave passes the barrier and sets a flag, which the second awaits before it does."""
    body = f"""v_mov_b32 v2, 0
        ds_store_b32 v2, v2
        .rept 150
        s_nop 0
        .endr
        s_barrier_signal -1
        v_readfirstlane_b32 s8, v0
        v_mov_b32 v1, 1
        s_cmp_eq_u32 s8, 0
        s_cbranch_scc1 2f
        s_mov_b32 s9, 2000
        1: ds_load_b32 v1, v2
        s_wait_dscnt 0
        v_readfirstlane_b32 s8, v1
        s_sub_u32 s9, s9, 1
        s_cselect_b32 s8, 1, s8
        s_cmp_eq_u32 s8, 0
        s_cbranch_scc1 1b
        2: s_barrier_wait -1
        ds_store_b32 v2, v1
        {STORE_V1}"""
    gpu = open_gpu("gfx1201", tier, threads=1)
    kernel = gpu.load(assemble_kernel(body, "gfx1201", lds=4))["test"]
    for _ in range(2):
        np.testing.assert_array_equal(results(gpu, kernel, 64), 1)


def test_a_loop_that_stays_partly_threaded_is_not_compiled_for_ever(open_gpu, compiled):
    body = """s_mov_b32 s8, 1000000
        1: s_getreg_b32 s9, hwreg(HW_REG_TRAPSTS)
        v_add_nc_u32 v1, s9, v1
        s_sub_u32 s8, s8, 1
        s_cbranch_scc0 1b"""
    gpu = open_gpu("gfx1100", "auto", threads=1)
    kernel = gpu.load(assemble_kernel(body, "gfx1100", buffers=0))["test"]
    kernel.launch(8, 32, ())
    gpu.synchronize()
    assert 0 < compiled.rounds < 10


def test_a_trap_handler_can_read_what_the_kernel_never_does(monkeypatch, tier):
    monkeypatch.setenv("RUKH_TIER", tier)
    body = """s_mov_b32 s20, 77
        s_trap 5
        s_endpgm
        .p2align 8
        v_mov_b32 v0, 0
        v_mov_b32 v1, s20
        global_store_dword v0, v1, ttmp[14:15]
        s_bitset1_b32 ttmp12, 13
        s_setreg_b32 hwreg(HW_REG_STATUS), ttmp12
        s_rfe_b64 ttmp[0:1]"""
    with Machine("gfx90a", Settings.from_environment()) as machine:
        device = Device(machine)
        ring, memory = Ring(device), device.allocate().address
        _, kernel = device.load(assemble_kernel(body, "gfx90a"))
        entry = kernel + struct.unpack("<16xq", device.client.read(kernel, 24))[0]
        device.call("SET_TRAP_HANDLER", tba_addr=entry + 256, tma_addr=memory, gpu_id=device.gpu_id)
        ring.run(barrier())
        ring.submit(dispatch(kernel, items=64, group=64))
        assert ring.stopped()
        assert struct.unpack("<I", device.client.read(memory, 4)) == (77,)
