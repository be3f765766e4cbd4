"""Work-items exchange data through LDS: by lockstep within a wave, by barriers across waves."""

import numpy as np
import pytest

from tests.support.machine import KEPT, random_words, registers
from tests.support.toolchain import mnemonics


@pytest.mark.parametrize("space", ["lds", "global"])
def test_one_wave_shifts_in_place(machine, space):
    """All lanes of one instruction act before any lane of the next, whichever way data moves."""
    load, store = "ds_read_b32 v20, {}", "ds_write_b32 {}, v20"
    if space == "global":
        load, store = "global_load_dword v20, {}, s[12:13]", "global_store_dword {}, v20, s[12:13]"
    lanes, size = machine.lanes, machine.wave_size
    places = [lanes + 1, lanes, lanes + 2, lanes[::-1] + 1, (lanes + size // 2) % size]
    moves = [(0, 1), (0, 2), (1, 2), (3, 0), (0, 4), (2, 3)]
    steps = [
        f"{load.format(f'v{1 + source}')}\ns_waitcnt vmcnt(0) lgkmcnt(0)\n"
        f"v_add_u32 v20, v0, v20\n{store.format(f'v{1 + destination}')}"
        for source, destination in moves
    ]
    memory = random_words(128)
    wave = machine.wave(["\n".join(steps)], lds=memory.nbytes * (space == "lds"))
    for active in machine.masks:
        expected = memory.copy()
        for source, destination in moves:
            moved = expected[places[source]] + lanes.astype(np.uint32)
            expected[places[destination][active]] = moved[active]
        results, after = wave.run(active, [place * 4 for place in places], memory)
        wave.compare(results, [moved], active)
        np.testing.assert_array_equal(after, expected)


def test_stores_and_atomics_of_one_wave_keep_their_order(machine):
    lanes = machine.lanes
    a, b = random_words(2, machine.wave_size)
    case = """
        ds_write_b32 v1, v3
        ds_write_b32 v2, v4
        ds_add_u32 v1, v3
        ds_read_b32 v20, v2
        ds_write_b32 v1, v0
        ds_read_b32 v21, v2"""
    wave = machine.wave([case], words=2, lds=256)
    everyone = machine.masks[0]
    results, _ = wave.run(everyone, [lanes * 4, lanes[::-1] * 4, a, b], random_words(64))
    wave.compare(results, [np.stack([b + a[::-1], lanes[::-1]], 1)], everyone)


def test_a_one_wave_group_needs_no_barrier(machine):
    source = """
    KERNEL __attribute__((amdgpu_flat_work_group_size(WAVE, WAVE))) test(u32 *data) {
      __shared__ u32 part[WAVE];
      part[LOCAL] = data[ID];
      for (u32 step = 1; step < WAVE; step *= 2) {
        barrier();
        u32 earlier = LOCAL >= step ? part[LOCAL - step] : 0;
        barrier();
        part[LOCAL] += earlier;
      }
      barrier();
      data[ID] = part[WAVE - 1 - LOCAL];
    }"""
    code_object = machine.build(source)
    assert "s_barrier" not in mnemonics(code_object)
    values = random_words(5, machine.wave_size)
    (got,) = machine.run(machine.load(code_object), 5, machine.wave_size, values)
    np.testing.assert_array_equal(got, values.cumsum(1, np.uint32)[:, ::-1])


@pytest.mark.parametrize("words", [1, 2])
def test_forms_with_two_addresses(machine, words):
    lanes, bits = machine.lanes, 32 * words
    memory = random_words(1024, words)
    data = random_words(2, machine.wave_size, words, seed=1)
    inputs = [lanes[::-1] * 4 * words, *data[0].T, *data[1].T]
    result, sources = (
        registers(20, 2 * words),
        f"{registers(2, words)}, {registers(2 + words, words)}",
    )
    forms = []
    for stride, (first, second) in (("", (70, 3)), ("", (100, 255)), ("st64", (9, 2))):
        offsets = f"offset0:{first} offset1:{second}"
        at = [lanes[::-1] + offset * (64 if stride else 1) for offset in (first, second)]
        forms += [
            (f"ds_read2{stride}_b{bits} {result}, v1 {offsets}", at, True, None),
            (
                f"ds_write2{stride}_b{bits} v1, {sources} {offsets}",
                at,
                False,
                data,
            ),
            (f"ds_read2{stride}_b{bits} {result}, v1 {offsets}", at, True, None),
        ]
    exchange = f"ds_wrxchg2_rtn_b{bits} {result}, v1, {sources} offset0:1 offset1:200"
    forms.append((exchange, [lanes[::-1] + 1, lanes[::-1] + 200], True, data))
    wave = machine.wave([form[0] for form in forms], 2 * words, lds=memory.nbytes)
    for active in machine.masks:
        expected, contents = [], memory.copy()
        for _, (first, second), returns, stored in forms:
            expected.append(np.hstack([contents[first], contents[second]]) if returns else KEPT)
            if stored is not None:
                contents[first[active]], contents[second[active]] = stored[:, active]
        results, after = wave.run(active, inputs, memory)
        wave.compare(results, expected, active)
        np.testing.assert_array_equal(after, contents)


def test_an_offset_brings_a_negative_base_back_in_range(machine):
    """Compilers index backwards so, and rely on the sum wrapping."""
    memory, lanes = random_words(128), machine.lanes
    wave = machine.wave(["ds_read_b32 v20, v1 offset:400"], lds=memory.nbytes)
    for active in machine.masks:
        wave.compare(wave.run(active, [-4 * lanes], memory)[0], [memory[100 - lanes]], active)


def test_waves_sort_together(machine):
    source = """
    KERNEL test(u64 *data) {
      extern __shared__ u64 keys[];
      keys[LOCAL] = data[ID];
      for (u32 run = 2; run <= SIZE; run *= 2)
        for (u32 gap = run / 2; gap; gap /= 2) {
          barrier();
          u32 partner = LOCAL ^ gap;
          if (partner > LOCAL && (keys[LOCAL] > keys[partner]) == !(LOCAL & run)) {
            u64 mine = keys[LOCAL];
            keys[LOCAL] = keys[partner];
            keys[partner] = mine;
          }
        }
      barrier();
      data[ID] = keys[LOCAL];
    }"""
    kernel = machine.load(machine.build(source))
    for size in (16, 128, 1024):
        values = random_words(7, size, dtype=np.uint64)
        (got,) = machine.run(kernel, 7, size, values, lds=8 * size)
        np.testing.assert_array_equal(got, np.sort(values))


def test_a_group_can_use_all_of_its_lds(machine):
    source = """
    KERNEL test(u32 *data) {
      __shared__ u32 tile[128][128];
      u32 *mine = data + GROUP * 16384;
      for (u32 i = LOCAL; i < 16384; i += SIZE) tile[i / 128][i % 128] = mine[i];
      barrier();
      for (u32 i = LOCAL; i < 16384; i += SIZE) mine[i] = tile[i % 128][i / 128];
    }"""
    values = random_words(5, 128, 128)
    (got,) = machine.run(machine.load(machine.build(source)), 5, 300, values)
    np.testing.assert_array_equal(got, values.transpose(0, 2, 1))


def test_a_barrier_does_not_wait_for_waves_that_have_ended(machine):
    source = """
    KERNEL test(u32 *data) {
      __shared__ u32 part[256];
      part[LOCAL] = data[ID];
      for (u32 half = 128; half; half /= 2) {
        barrier();
        if (__builtin_amdgcn_readfirstlane(LOCAL) >= half) return;
        if (LOCAL < half) part[LOCAL] += part[LOCAL + half];
      }
      if (LOCAL == 0) data[ID] = part[0];
    }"""
    values = random_words(6, 256)
    (got,) = machine.run(machine.load(machine.build(source)), 6, 256, values)
    np.testing.assert_array_equal(got[:, 0], values.sum(1, np.uint32))
