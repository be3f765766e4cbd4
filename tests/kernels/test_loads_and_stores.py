"""Every width of load and store, in each address space and pattern of addresses."""

import numpy as np
import pytest

from tests.support.machine import KEPT, buffer_descriptor, flat_address, random_words, registers

SPACES = ("lds", "global", "global by vector", "buffer", "flat", "flat to lds")
SLOT = 4096  # bytes of memory for each store
OFFSET = 48

# The name for memory, the name for LDS, the bytes read, and whether they are signed.
LOADS = [
    ("ubyte", "u8", 1, False),
    ("sbyte", "i8", 1, True),
    ("ushort", "u16", 2, False),
    ("sshort", "i16", 2, True),
    ("dword", "b32", 4, False),
    ("dwordx2", "b64", 8, False),
    ("dwordx3", "b96", 12, False),
    ("dwordx4", "b128", 16, False),
]
HALF_LOADS = [
    (name + half, lds + half, size, signed)
    for name, lds, size, signed in (*LOADS[:2], ("short", "u16", 2, False))
    for half in ("_d16", "_d16_hi")
]
STORES = [("byte", "b8", 1), ("short", "b16", 2)]
STORES += [(f"{name}_d16_hi", f"{lds}_d16_hi", size) for name, lds, size in STORES]
STORES += [load[:3] for load in LOADS[4:]]


def access(machine, space, verb, names, data, offset):
    """A load or store at the register `offset` plus OFFSET."""
    name, lds = names
    stem, tail = space.split()[0], f"offset:{OFFSET}"
    if space == "buffer":
        return f"buffer_{verb}_{name} {data}, {offset}, s[20:23], 16 offen offset:{OFFSET - 16}"
    before, base = "", ""
    if space == "global":
        base = ", s[12:13]"
    elif space != "lds":
        before = flat_address(machine, offset, "s[24:25]" if "lds" in space else "s[12:13]") + "\n"
        offset, base = "v[10:11]", ", off" * (stem == "global")
    operands = f"{data}, {offset}" if verb == "load" else f"{offset}, {data}"
    if space == "lds":
        return f"ds_{'read' if verb == 'load' else 'write'}_{lds} {operands} {tail}"
    return f"{before}{stem}_{verb}_{name} {operands}{base} {tail}"


def patterns(machine, space):
    """Each lane's offset is `index * size + skew`."""
    lanes = machine.lanes
    shuffled = np.random.default_rng(0).permutation(2 * len(lanes))[: len(lanes)]
    nearly = np.where(lanes == 21, 100, lanes)
    indices = [lanes, lanes[::-1], lanes * 3, shuffled, nearly, lanes % 8 + lanes // 8 * 16]
    skews = (0, 0) if "lds" in space else (1, 6)
    return [(index, 0) for index in indices] + list(zip((lanes, shuffled), skews, strict=True))


def step(space, size):
    return 16 if size == 12 and "lds" in space else size


def build(machine, space, cases, memory, words):
    setup = buffer_descriptor(machine, memory.nbytes) + "\ns_mov_b64 s[24:25], src_shared_base"
    return machine.wave(cases, words, setup, lds=memory.nbytes * ("lds" in space))


def loaded(memory, offsets, size, signed):
    chunk = np.ascontiguousarray(memory[offsets[:, None] + np.arange(size)])
    return chunk.view(f"{'i' if signed else 'u'}{min(size, 4)}").astype(np.uint32)


def load_cases(machine, space, loads):
    return [
        f"v_mad_u32_u24 v12, v1, {step(space, size)}, v2\n"
        + access(machine, space, "load", (name, lds), registers(20, (size + 3) // 4), "v12")
        for name, lds, size, _ in loads
    ]


@pytest.mark.parametrize("space", SPACES)
def test_loads(machine, space):
    memory = random_words(SLOT, dtype=np.uint8)
    wave = build(machine, space, load_cases(machine, space, LOADS), memory, words=4)
    shared = [(machine.lanes * 0 + 5, 0), (machine.lanes // 16, 0), (machine.lanes % 2, 0)]
    for index, skew in patterns(machine, space) + shared:
        expected = [
            loaded(memory, index * step(space, size) + skew + OFFSET, size, signed)
            for _, _, size, signed in LOADS
        ]
        for active in machine.masks:
            # The address of an inactive lane may be anything.
            inputs = [index, np.where(active, skew, 0x7FFF0000)]
            wave.compare(wave.run(active, inputs, memory)[0], expected, active)


@pytest.mark.parametrize("space", SPACES)
def test_loads_into_half_a_register(machine, space):
    memory = random_words(SLOT, dtype=np.uint8)
    wave = build(machine, space, load_cases(machine, space, HALF_LOADS), memory, words=1)
    for index, skew in patterns(machine, space):
        for active in machine.masks:
            results, _ = wave.run(active, [index, skew], memory)
            expected = []
            for name, _, size, signed in HALF_LOADS:
                shift = 16 * name.endswith("hi")
                half = loaded(memory, index * size + skew + OFFSET, size, signed) & 0xFFFF
                other = np.uint32(0xFFFF0000 >> shift)
                # With SRAM ECC, as on CDNA, the other half is cleared.
                expected.append(half << shift | (KEPT if machine.rdna else 0) & other)
            wave.compare(results, expected, active)


@pytest.mark.parametrize("space", SPACES)
def test_stores(machine, space):
    memory = random_words(SLOT * len(STORES), dtype=np.uint8)
    data = random_words(machine.wave_size, 4, seed=1)
    cases = [
        f"v_mad_u32_u24 v12, v1, {step(space, size)}, v2\nv_add_u32 v12, {SLOT * n}, v12\n"
        + access(machine, space, "store", (name, lds), registers(4, (size + 3) // 4), "v12")
        for n, (name, lds, size) in enumerate(STORES)
    ]
    wave = build(machine, space, cases, memory, words=1)
    for index, skew in patterns(machine, space):
        for active in machine.masks:
            _, after = wave.run(
                active, [index, np.where(active, skew, 0x7FFF0000), 0, *data.T], memory
            )
            expected = memory.copy()
            for n, (name, _, size) in enumerate(STORES):
                offsets = SLOT * n + index * step(space, size) + skew + OFFSET
                stored = data.view(np.uint8)[:, 2 * name.endswith("hi") :][:, :size]
                expected[offsets[active, None] + np.arange(size)] = stored[active]
                part = slice(SLOT * n, SLOT * (n + 1))
                np.testing.assert_array_equal(after[part], expected[part], cases[n])


def test_a_load_may_overwrite_its_own_address(machine):
    memory = random_words(1024)
    offsets = machine.lanes[::-1] * 16
    cases = [
        "v_mov_b32 v20, v1\nglobal_load_dwordx4 v[20:23], v20, s[12:13]",
        "v_mov_b32 v21, v1\nds_read_b128 v[20:23], v21",
        "v_mov_b32 v20, v1\nds_read2_b64 v[20:23], v20 offset1:1",
        flat_address(machine, "v1").replace("10:11", "20:21")
        + "\nflat_load_dwordx4 v[20:23], v[20:21]",
    ]
    wave = machine.wave(cases, words=4, lds=memory.nbytes)
    for active in machine.masks:
        expected = [memory.reshape(-1, 4)[offsets // 16]] * len(cases)
        wave.compare(wave.run(active, [offsets], memory)[0], expected, active)


def test_negative_offsets_and_scalar_loads(machine):
    memory, lanes = random_words(1024), machine.lanes
    cases = {
        "global_load_dword v20, v1, s[12:13] offset:-2000": memory[lanes + 12],
        flat_address(machine, "v1") + "\nglobal_load_dword v20, v[10:11], off offset:-4": memory[
            lanes + 511
        ],
    }
    scalar = {
        "s_load_dword s47, s[12:13], 40": 10,
        "s_load_dwordx2 s[46:47], s[12:13], s16": 101,
        "s_load_dwordx4 s[44:47], s[12:13], s16 offset:8": 105,
        "s_load_dwordx8 s[40:47], s[12:13], 4": 8,
        "s_load_dwordx16 s[32:47], s[12:13], 64": 31,
        "s_buffer_load_dwordx2 s[46:47], s[20:23], 8": 3,
    }
    for load, word in scalar.items():
        cases[f"{load}\ns_waitcnt lgkmcnt(0)\nv_mov_b32 v20, s47"] = memory[word]
    wave = machine.wave(cases, setup=buffer_descriptor(machine, 4096) + "\ns_movk_i32 s16, 400")
    for active in machine.masks:
        wave.compare(wave.run(active, [lanes * 4 + 2048], memory)[0], cases.values(), active)


def test_a_buffer_reads_zero_and_drops_writes_past_its_range(machine):
    memory, lanes, words = random_words(1024), machine.lanes, 22
    visible = np.concatenate([memory[:words], np.zeros(1024, np.uint32)])
    far = np.where(lanes % 2, 0x80000000, lanes * 4)  # how compilers mask a lane off
    returning = "sc0" if machine.target == "gfx942" else "glc"
    cases = {
        "buffer_load_dword v20, v1, s[20:23], 0 offen": visible[lanes],
        "buffer_load_dword v20, v1, s[20:23], 0 offen offset:16": visible[lanes + 4],
        "buffer_load_ubyte v20, v1, s[20:23], 0 offen offset:3": visible[lanes] >> 24,
        "buffer_load_dword v20, v2, s[20:23], 0 offen": visible[lanes] * (lanes % 2 == 0),
        f"buffer_load_dword v20, off, s[20:23], 0 offset:{4 * words}": 0,
        # Each dword is checked by itself.
        "buffer_load_dwordx4 v[20:23], v1, s[20:23], 0 offen": visible[lanes[:, None] + range(4)],
        f"v_mov_b32 v20, 1\nbuffer_atomic_add v20, v1, s[20:23], 0 offen {returning}": visible[
            lanes
        ],
        "buffer_store_dword v0, v2, s[20:23], 0 offen": KEPT,
    }
    wave = machine.wave(cases, words=4, setup=buffer_descriptor(machine, 4 * words))
    for active in machine.masks:
        results, after = wave.run(active, [lanes * 4, far], memory)
        wave.compare(results, cases.values(), active)
        expected, inside = memory.copy(), lanes[active & (lanes < words)]
        expected[inside] = np.where(inside % 2, memory[inside] + 1, inside)
        np.testing.assert_array_equal(after, expected)


def test_a_buffer_of_records_checks_the_index(machine):
    memory, lanes, records = random_words(256, 3), machine.lanes, 20
    visible = memory[lanes] * (lanes < records)[:, None]
    cases = {
        "buffer_load_dword v20, v0, s[20:23], 0 idxen offset:8": visible[:, 2],
        "buffer_load_dword v20, v[0:1], s[20:23], 0 idxen offen": visible[lanes, lanes % 3],
    }
    wave = machine.wave(cases, setup=buffer_descriptor(machine, records, stride=12))
    for active in machine.masks:
        wave.compare(wave.run(active, [lanes % 3 * 4], memory)[0], cases.values(), active)


@pytest.mark.parametrize("tier", ["1", "2", "auto"])
def test_the_pattern_of_addresses_may_change_in_a_hot_loop(machine):
    source = """
    KERNEL test(const u32 *a, const u32 *b, u32 *scattered, u32 *out, u32 rounds) {
      u32 sum = 0;
    #pragma nounroll
      for (u32 round = 0; round < rounds; round++) {
        u32 phase = round * 8 / rounds;
        u32 stride = 0x31170211 >> 4 * phase & 15;
        const u32 *from = phase == 1 || (phase > 4 && LOCAL % 3) ? b : a;
        if (phase != 6 || sum & 1) sum = sum * 3 + from[(ID * stride + round) % 4096];
        scattered[ID * (stride | 1) % 512 + 512 * phase] = sum;
      }
      out[ID] = sum;
    }"""
    rounds, ids = 8000, np.arange(512)
    a, b = random_words(2, 4096)
    sums, scattered = np.zeros(512, np.uint32), np.zeros(4096, np.uint32)
    kernel = machine.load(machine.build(source))
    *_, got_scattered, got = machine.run(kernel, 2, 256, a, b, scattered, sums, np.uint32(rounds))
    for number in range(rounds):
        phase = number * 8 // rounds
        stride = 0x31170211 >> 4 * phase & 15
        index = (ids * stride + number) % 4096
        read = np.where((phase == 1) | (phase > 4) & (ids % 256 % 3 != 0), b[index], a[index])
        sums = np.where((phase != 6) | (sums & 1 == 1), sums * 3 + read, sums)
        scattered[ids * (stride | 1) % 512 + 512 * phase] = sums
    np.testing.assert_array_equal(got, sums)
    np.testing.assert_array_equal(got_scattered, scattered)
