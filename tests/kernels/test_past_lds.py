"""Past the workgroup's LDS, loads give zero and stores do nothing, as AMD's manuals say."""

import numpy as np
import pytest

import rukh
from tests.support.machine import CDNA, Machine, buffer_descriptor, only, random_words

BYTES = 1024
WORDS = BYTES // 4


@pytest.fixture
def addresses(machine):
    """Every other lane is inside. The rest are just past the end, far past it, or negative."""
    outside = np.resize([BYTES, BYTES + 8, 0xF00000, 0x7FFFFFF0, 2**32 - 16], machine.wave_size)
    return np.where(machine.lanes % 2, outside, 8 * machine.lanes)


def test_loads(machine, addresses):
    memory = random_words(WORDS)
    padded, index = np.append(memory, [0, 0]), np.minimum(addresses // 4, WORDS)
    cases = {
        "ds_read_b32 v20, v1": padded[index],
        "ds_read_u8 v20, v1": padded[index] & 0xFF,
        "ds_read_b64 v[20:21], v1": np.stack([padded[index], padded[index + 1]], 1),
        "ds_read_b64 v[20:21], v2": np.zeros((machine.wave_size, 2)),
        "ds_read2_b32 v[20:21], v3 offset1:1": np.tile([memory[-1], 0], (machine.wave_size, 1)),
    }
    wave = machine.wave(cases, words=2, lds=BYTES)
    for active in machine.masks:
        results, after = wave.run(
            active, [addresses, 0xF00000 * (active | 1), active * 0 + BYTES - 4], memory
        )
        wave.compare(results, cases.values(), active)
        np.testing.assert_array_equal(after, memory)


def test_stores_and_atomics(machine, addresses):
    memory, inside = random_words(WORDS), addresses < BYTES
    wave = machine.wave(["ds_write_b32 v1, v0\nds_add_rtn_u32 v20, v1, v0 offset:4"], lds=BYTES)
    results, after = wave.run(machine.masks[0], [addresses], memory)
    expected, index = memory.copy(), addresses[inside] // 4
    expected[index] = machine.lanes[inside]
    expected[index + 1] += machine.lanes[inside].astype(np.uint32)
    np.testing.assert_array_equal(after, expected)
    np.testing.assert_array_equal(results[0, inside, 0], memory[index + 1])
    np.testing.assert_array_equal(results[0, ~inside, 0], 0)


@only(*CDNA)
def test_a_load_to_lds(machine):
    case = "s_mov_b32 m0, 0x7fffffff\ns_nop 0\nbuffer_load_dword v1, s[20:23], 0 offen lds"
    wave = machine.wave([case], lds=BYTES, setup=buffer_descriptor(machine, BYTES))
    memory = random_words(WORDS)
    _, after = wave.run(machine.masks[0], [4 * machine.lanes], memory)
    np.testing.assert_array_equal(after, memory)


@pytest.mark.parametrize(
    ("address", "is_reported"),
    [(BYTES, True), (40 * BYTES, True), (-4, True), (0xF00000, False), (0x7FFFFFF0, False)],
)
def test_the_memory_check_reports_all_but_sentinels(address, is_reported):
    with rukh.open("gfx942", check="all") as gpu:
        machine = Machine(gpu, "gfx942", 64)
        body = f"v_mov_b32 v1, {address}\nds_read_b32 v2, v1\ns_waitcnt lgkmcnt(0)"
        kernel = machine.load(machine.assemble(body, buffers=0, lds=BYTES))
        if is_reported:
            with pytest.raises(rukh.KernelError, match="LDS"):
                machine.run(kernel, 1, 64)
        else:
            machine.run(kernel, 1, 64)
