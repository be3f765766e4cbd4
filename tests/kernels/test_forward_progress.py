"""Waves that wait for each other all finish, even on one thread."""

import numpy as np
import pytest

from tests.support.machine import random_words

pytestmark = [pytest.mark.parametrize("threads", [1, 3]), pytest.mark.parametrize("sleep", [0, 1])]

# A wave that would spin for ever traps instead, so that the test fails and does not hang.
SPIN = """
#define LOAD(place) __scoped_atomic_load_n(place, __ATOMIC_ACQUIRE, __MEMORY_SCOPE_DEVICE)
#define STORE(place, x) __scoped_atomic_store_n(place, x, __ATOMIC_RELEASE, __MEMORY_SCOPE_DEVICE)
#define ADD(place, x) __scoped_atomic_fetch_add(place, x, __ATOMIC_ACQ_REL, __MEMORY_SCOPE_DEVICE)
#define WAIT_UNTIL(condition)                     \\
  for (u32 spins = 0; !(condition); spins++) {    \\
    if (spins == 1u << 28) __builtin_trap();      \\
    if (SLEEP) __builtin_amdgcn_s_sleep(1);       \\
  }
"""


def build(machine, source, sleep):
    return machine.load(machine.build(SPIN + source, f"-DSLEEP={sleep}"))


def test_scan_with_decoupled_look_back(machine, sleep):
    source = """
    const u64 AGGREGATE = 1ul << 32, PREFIX = 2ul << 32;
    KERNEL test(u32 *data, u64 *states) {
      __shared__ u32 part[128], before;
      part[LOCAL] = data[ID];
      for (u32 step = 1; step < 128; step *= 2) {
        barrier();
        u32 earlier = LOCAL >= step ? part[LOCAL - step] : 0;
        barrier();
        part[LOCAL] += earlier;
      }
      if (LOCAL == 127) {
        u32 sum = 0;
        STORE(&states[GROUP], AGGREGATE | part[127]);
        for (int other = (int)GROUP - 1; other >= 0; other--) {
          u64 state;
          WAIT_UNTIL(state = LOAD(&states[other]));
          sum += state;
          if (state & PREFIX) break;
        }
        STORE(&states[GROUP], PREFIX | (u32)(sum + part[127]));
        before = sum;
      }
      barrier();
      data[ID] = before + part[LOCAL];
    }"""
    values = random_words(500 * 128)
    got, _ = machine.run(build(machine, source, sleep), 500, 128, values, np.zeros(500, np.uint64))
    np.testing.assert_array_equal(got, values.cumsum(dtype=np.uint32))


def test_grid_barrier(machine, sleep):
    source = """
    KERNEL test(u32 *data, u32 *arrived, u32 groups) {
      u32 items = groups * SIZE;
      for (u32 round = 0; round < 4; round++) {
        u32 *from = data + round % 2 * items, *to = data + (round + 1) % 2 * items;
        to[ID] = from[ID] * 3 + from[items - 1 - ID];
        __builtin_amdgcn_fence(__ATOMIC_RELEASE, "agent");
        barrier();
        if (LOCAL == 0) {
          ADD(arrived, 1);
          WAIT_UNTIL(LOAD(arrived) >= (round + 1) * groups);
        }
        barrier();
        __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "agent");
      }
    }"""
    groups = 8
    values = random_words(2, groups * 128)
    kernel = build(machine, source, sleep)
    got, _ = machine.run(kernel, groups, 128, values, np.zeros(1, np.uint32), np.uint32(groups))
    expected = values[0]
    for _ in range(4):
        expected = expected * 3 + expected[::-1]
    np.testing.assert_array_equal(got[0], expected)


def test_each_wave_spins_on_a_later_waves_flag_in_lds(machine, sleep):
    source = """
    KERNEL test(u32 *data) {
      __shared__ u32 turn, passed[WAVE];
      u32 waves = SIZE / WAVE, lane = LOCAL % WAVE;
      if (LOCAL < WAVE) passed[lane] = 0, turn = 0;
      barrier();
      WAIT_UNTIL(LOAD(&turn) == waves - 1 - LOCAL / WAVE);
      data[ID] = passed[lane] += data[ID];
      if (lane == 0) ADD(&turn, 1);
    }"""
    values = random_words(3, 256 // machine.wave_size, machine.wave_size)
    (got,) = machine.run(build(machine, source, sleep), 3, 256, values)
    np.testing.assert_array_equal(got, values[:, ::-1].cumsum(1, np.uint32)[:, ::-1])


def test_a_lock_guards_plain_memory(machine, sleep):
    source = """
    KERNEL test(u32 *lock, volatile u32 *total) {
      if (LOCAL % WAVE) return;
      WAIT_UNTIL(!__atomic_exchange_n(lock, 1, __ATOMIC_ACQUIRE));
      u32 seen = *total;
      __builtin_amdgcn_s_sleep(1);
      *total = seen + 1;
      STORE(lock, 0);
    }"""
    zero = np.zeros(1, np.uint32)
    _, total = machine.run(build(machine, source, sleep), 20, 128, zero, zero)
    assert total == 20 * 128 // machine.wave_size
