"""Scratch, stacks, and flat pointers that may lead to any address space."""

import numpy as np
import pytest

from tests.support.machine import check, random_words, registers


def test_scratch_instructions(machine):
    data = random_words(4, machine.wave_size)
    octets = data.T.copy().view(np.uint8)
    start = machine.lanes % 5 * 16
    fill = "scratch_store_dwordx4 v1, v[2:5], off offset:16\n"
    cases = {
        fill + "scratch_load_ubyte v20, v1, off offset:21": octets[:, 5],
        "scratch_load_sbyte v20, v1, off offset:31": octets[:, 15].view(np.int8),
        "scratch_load_ushort v20, v1, off offset:18": data[0] >> 16,
        "scratch_load_sshort v20, v1, off offset:24": data[2].astype(np.int16),
        "scratch_load_dwordx2 v[20:21], v1, off offset:20": data[1:3].T,
        "scratch_store_byte v1, v5, off offset:17\nscratch_store_short v1, v4, off offset:18\n"
        "scratch_load_dword v20, v1, off offset:16": data[0] & 255
        | (data[3] & 255) << 8
        | data[2] << 16,
    }
    for count, name in enumerate(("dword", "dwordx2", "dwordx3", "dwordx4"), 1):
        store = f"scratch_store_{name} off, {registers(2, count)}, s16 offset:{16 * count}"
        load = f"scratch_load_{name} {registers(20, count)}, v6, off offset:{16 * count}"
        cases[f"{store}\n{load}"] = data[:count].T
    through_flat = "s_mov_b64 s[18:19], src_private_base\nv_mov_b32 v10, v6\nv_mov_b32 v11, s19"
    cases[f"{through_flat}\nflat_load_dwordx4 v[20:23], v[10:11] offset:64"] = data.T
    if machine.target != "gfx90a":
        cases["scratch_load_dword v20, off, off offset:196"] = data[1]
        cases["s_mov_b32 s17, 72\nscratch_load_dword v20, v6, s17 offset:4"] = data[3]
    setup = "s_movk_i32 s16, 128"
    check(machine, cases, [start, *data, 128], words=4, setup=setup, scratch=256)


@pytest.mark.parametrize("level", ["-O0", "-O2"])
def test_each_work_item_has_its_own_array(machine, level):
    source = """
    KERNEL test(const u32 *in, u32 *out) {
      u32 counts[300];
      for (u32 i = 0; i < 300; i++) counts[i] = ID + i;
      barrier();
      for (u32 i = 0; i < 8; i++) counts[in[ID * 8 + i] % 300] *= 3;
      u32 sum = 0;
      for (u32 i = 0; i < 300; i++) sum += counts[i] * i;
      out[ID] = sum;
    }"""
    items = 20 * 100
    picks = random_words(items, 8)
    counts = np.add.outer(np.arange(items), np.arange(300))
    np.multiply.at(counts, (np.arange(items)[:, None], picks % 300), 3)
    kernel = machine.load(machine.build(source, level))
    _, got = machine.run(kernel, 20, 100, picks, np.zeros(items, np.uint32))
    np.testing.assert_array_equal(got, (counts @ np.arange(300)).astype(np.uint32))


@pytest.mark.parametrize("kind", ["u8", "u16", "u32", "u64"])
def test_one_flat_access_reaches_three_spaces(machine, kind):
    source = f"""
    typedef {kind} T;
    NOINLINE T replace(T *place, T value) {{ T old = *place; *place = value; return old; }}
    KERNEL test(T (*data)[4], const u32 *choices) {{
      __shared__ T local[128];
      T own[2] = {{0, data[ID][1]}};
      local[LOCAL] = data[ID][2];
      u32 choice = choices[ID];
      T *place = choice == 0 ? &data[ID][0] : choice == 1 ? &own[1] : &local[LOCAL];
      data[ID][3] = replace(place, data[ID][3]);
      data[ID][1] = own[1];
      data[ID][2] = local[LOCAL];
    }}"""
    values = random_words(512, 4, dtype=np.dtype(f"u{int(kind[1:]) // 8}"))
    ids = np.arange(512)
    choices = np.where(ids < 192, ids // 64, random_words(512) % 3).astype(np.uint32)
    got, _ = machine.run(machine.load(machine.build(source)), 4, 128, values, choices)
    expected = values.copy()
    expected[ids, choices], expected[:, 3] = values[:, 3], values[ids, choices]
    np.testing.assert_array_equal(got, expected)


def test_recursion_to_a_different_depth_in_each_lane(machine):
    source = """
    NOINLINE u32 fibonacci(u32 n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }
    KERNEL test(u32 *data) { data[ID] = fibonacci(data[ID]); }"""
    depths = random_words(200) % 12
    (got,) = machine.run(machine.load(machine.build(source)), 2, 100, depths)
    np.testing.assert_array_equal(got, np.take([0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89], depths))
