"""A running dispatch can be stopped, read, written, stepped and resumed, in any tier."""

import time
from dataclasses import replace

import numpy as np
import pytest

import rukh.api.gpu
from rukh.engine.cpu.threaded import STRETCH_LENGTH
from rukh.vgpu import Machine
from tests.support.toolchain import assemble_kernel

# s20 counts the rounds, and each lane adds its number and the count to v2. It ends at s21 rounds.
LOOP = """
    s_load_dwordx2 s[4:5], s[0:1], 0
    s_mov_b32 s20, 0
    s_mov_b32 s21, -1
    v_mov_b32 v2, 0
 1: s_add_u32 s20, s20, 1
    v_add_u32 v2, v2, v0
    v_add_u32 v2, s20, v2
    s_cmp_lt_u32 s20, s21
    s_cbranch_scc1 1b
    v_lshlrev_b32 v1, 2, v0
    s_waitcnt 0
    global_store_dword v1, v2, s[4:5]
"""
ITEMS = 128


def total(rounds, lanes):
    return np.uint32([(rounds * int(lane) + rounds * (rounds + 1) // 2) % 2**32 for lane in lanes])


def scalars(registers):
    return np.frombuffer(registers.scalars, np.uint32)


def sums(registers):
    return np.frombuffer(registers.vectors, np.uint32).reshape(-1, 64)[2]


@pytest.fixture
def looping(open_gpu, monkeypatch):
    """Starts the loop. Gives its GPU's dispatches, and its output."""
    machines = []

    def machine(*arguments):
        machines.append(Machine(*arguments))
        return machines[-1]

    def start(tier, body=LOOP, items=ITEMS):
        monkeypatch.setattr(rukh.api.gpu, "Machine", machine)
        gpu = open_gpu("gfx90a", tier)
        out = gpu.zeros(ITEMS, np.uint32)
        gpu.load(assemble_kernel(body, "gfx90a", buffers=1))["test"].launch(1, items, [out])
        return machines[-1].dispatches, out

    return start


def is_ready(dispatch, tier):
    waves = dispatch.waves() if dispatch else []
    if len(waves) < 2 or not all(
        "s_add_u32" in dispatch.kernel.instruction_at(w.pc) for w in waves
    ):
        return False
    return tier == "1" or bool(dispatch.kernel.tiering.linked)


def inspect_and_shorten(dispatch):
    """Gives the number of rounds at which the waves will now end."""
    first, second = dispatch.waves()
    before = [dispatch.read(wave) for wave in (first, second)]
    rounds = [int(scalars(registers)[20]) for registers in before]
    for n, registers in enumerate(before):
        np.testing.assert_array_equal(sums(registers), total(rounds[n], np.arange(64) + 64 * n))

    start = total(rounds[0], range(64))
    for size, expected in (4, start), (4, start + np.arange(64, dtype=np.uint32)):
        dispatch.step(first)
        after = dispatch.waves()[0]
        assert after.pc == first.pc + size
        assert scalars(dispatch.read(after))[20] == rounds[0] + 1
        np.testing.assert_array_equal(sums(dispatch.read(after)), expected)
        first = after
    assert dispatch.waves()[1] == second and dispatch.read(second) == before[1]

    end = max(rounds) + 100_000
    for wave in first, second:
        registers = dispatch.read(wave)
        words = scalars(registers).copy()
        words[21] = end
        dispatch.write(wave, replace(registers, scalars=words.tobytes()))
    return end


@pytest.mark.parametrize("tier", ["auto", "1", "2"])
def test_a_hot_loop_stops_with_exact_registers_and_goes_on(looping, tier):
    (dispatches, out), end = looping(tier), None
    while end is None:
        time.sleep(0.005)
        with dispatches.suspend_oldest() as dispatch:
            if is_ready(dispatch, tier):
                end = inspect_and_shorten(dispatch)
    np.testing.assert_array_equal(out.numpy(), total(end, range(ITEMS)))
    with dispatches.suspend_oldest() as dispatch:
        assert dispatch is None


def test_a_suspended_dispatch_can_be_cancelled(looping):
    dispatches, out = looping("auto")
    while not out.gpu.closed:
        with dispatches.suspend_oldest() as dispatch:
            if waves := dispatch and dispatch.waves():
                out.gpu.close()
                with pytest.raises(LookupError):
                    dispatch.read(waves[0])


def test_a_wave_keeps_its_mode_where_a_barrier_ends_what_was_decoded(looping):
    count, modes = STRETCH_LENGTH + 1, []
    dispatches, out = looping("1", "1:" + "s_barrier\n" * count + "s_branch 1b", 64)
    while not modes:
        with dispatches.suspend_oldest() as dispatch:
            for _ in range(count + 1) if dispatch and dispatch.waves() else ():
                (wave,) = dispatch.waves()
                modes += wave.mode, dispatch.read(wave).mode
                dispatch.step(wave)
    out.gpu.close()
    assert len(set(modes)) == 1 and modes[0]
