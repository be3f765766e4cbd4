"""What a wave finds in its registers when it starts."""

import numpy as np
import pytest

from tests.support.machine import only, random_words


def test_ids_in_two_and_three_dimensions(machine):
    source = """
    #define EACH(name) {__builtin_amdgcn_##name##_x(), __builtin_amdgcn_##name##_y(), \\
                        __builtin_amdgcn_##name##_z()}
    struct Ids { u32 group[3], local[3], rank; };
    KERNEL test(Ids *out) {
      u32 size[] = EACH(workgroup_size), grid[] = EACH(grid_size), place = 0;
      Ids ids = {EACH(workgroup_id), EACH(workitem_id)};
      ids.rank = __builtin_amdgcn_mbcnt_hi(-1, __builtin_amdgcn_mbcnt_lo(-1, 0));
      for (int d = 2; d >= 0; d--) place = place * grid[d] + ids.group[d] * size[d] + ids.local[d];
      out[place] = ids;
    }"""
    kernel = machine.load(machine.build(source))
    shapes = [
        ((3, 2), (16, 16)),
        ((2, 3, 4), (5, 7, 3)),
        ((1, 1, 5), (1, 1, 64)),
        ((2, 2), (1, 1024)),
    ]
    shapes += [((7,), (1,)), ((2, 1, 2), (33, 2, 15))]
    for groups, size in shapes:
        counts, sizes = (np.array([*shape, 1, 1][:3]) for shape in (groups, size))
        position = np.indices((counts * sizes)[::-1])[::-1].reshape(3, -1).T
        group, local = np.divmod(position, sizes)
        rank = local @ [1, sizes[0], sizes[0] * sizes[1]] % machine.wave_size
        expected = np.column_stack([group, local, rank]).astype(np.uint32)
        (got,) = machine.run(kernel, groups, size, np.zeros_like(expected))
        np.testing.assert_array_equal(got, expected, f"{groups} groups of {size}")


def test_a_partial_wave_has_only_its_own_lanes_active(machine):
    source = "KERNEL test(u64 *out) { out[LOCAL / WAVE] = __builtin_amdgcn_read_exec(); }"
    kernel, wave = machine.load(machine.build(source)), machine.wave_size
    for size in (1, 31, 33, 65, 127):
        (got,) = machine.run(kernel, 1, size, np.zeros(-(-size // wave), np.uint64))
        assert got.tolist() == [2 ** min(wave, size - i) - 1 for i in range(0, size, wave)]


@only("gfx90a", "gfx942")
@pytest.mark.parametrize("count", [2, 16])
def test_arguments_preloaded_into_registers(machine, count):
    source = """
    KERNEL test(u64 *out, u8 a, u16 b, u32 c, u64 d, u64 e, u64 f, u64 g, u64 h, u32 i) {
      u64 all[] = {a, b, c, d, e, f, g, h, i};
      for (int n = 0; n < 9; n++) out[ID * 9 + n] = all[n] + ID;
    }"""
    code_object = machine.build(source, "-mllvm", f"-amdgpu-kernarg-preload-count={count}")
    kinds = [np.uint8, np.uint16, np.uint32, *[np.uint64] * 5, np.uint32]
    numbers = [random_words(1, seed=n, dtype=kind)[0] for n, kind in enumerate(kinds)]
    out = np.zeros((200, 9), np.uint64)
    (got,) = machine.run(machine.load(code_object), 2, 100, out, *numbers)
    expected = np.array(numbers, np.uint64) + np.arange(200, dtype=np.uint64)[:, None]
    np.testing.assert_array_equal(got, expected)


@only("gfx90a", "gfx942")
def test_preloading_skips_the_prologue_for_older_firmware(machine):
    body = """
        s_trap 2
        .p2align 8
        v_lshlrev_b32 v1, 2, v0
        v_mov_b32 v2, s4
        v_add_u32 v2, s5, v2
        global_store_dword v1, v2, s[2:3]"""
    # The three dwords come after the kernarg pointer, and the workgroup's id after them.
    code_object = machine.assemble(body, values=1, user_sgpr_kernarg_preload_length=3)
    (got,) = machine.run(machine.load(code_object), 1, 64, np.zeros(64, np.uint32), np.uint32(77))
    np.testing.assert_array_equal(got, 77)
