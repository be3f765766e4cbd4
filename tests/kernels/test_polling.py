"""A wave that polls soon gives its thread to the wave that it waits for."""

import numpy as np
import pytest


@pytest.mark.parametrize("variant", ["gfx942"])
@pytest.mark.parametrize("threads", [1])
def test_polling_with_non_temporal_loads(machine):
    """RCCL does so. On gfx942 nothing else tells such a load from one that streams."""
    source = """
    KERNEL test(u64 *turns, u32 *most_spins) {
      for (u64 turn = GROUP; turn < 40; turn += 2) {
        u32 spins = 0;
        for (; __builtin_nontemporal_load(&turns[LOCAL]) != turn; spins++)
          __asm__ volatile("" ::: "memory");
        if (spins > most_spins[ID]) most_spins[ID] = spins;
        __builtin_nontemporal_store(turn + 1, &turns[LOCAL]);
      }
    }"""
    turns, spins = np.zeros(64, np.uint64), np.zeros(128, np.uint32)
    turns, spins = machine.run(machine.load(machine.build(source)), 2, 64, turns, spins)
    np.testing.assert_array_equal(turns, 40)
    assert 0 < spins.max() < 10_000  # a whole turn is millions of instructions
