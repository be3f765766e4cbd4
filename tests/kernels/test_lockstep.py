"""Waves of a workgroup advance together, so races that a card never loses give its result.

Each kernel lacks a barrier in a way that one of AMD's libraries does.
"""

import numpy as np
import pytest

import rukh
from tests.support.machine import Machine, only

ITEMS, GROUPS = 256, 3
LOCAL = np.arange(ITEMS, dtype=np.uint32)

SOURCE = """
#define KEEP_ORDER asm volatile("" ::: "memory")

// All read a pivot, and the first then replaces it: rocSOLVER's POTRF.
KERNEL pivot(u32 *out, u32 rounds) {
  __shared__ u32 word;
  u32 sum = 0;
  if (LOCAL == 0) word = 1;
  for (u32 round = 0; round < rounds; round++) {
    barrier();
    u32 seen = word;
    sum += seen;
    if (LOCAL == 0) word = seen + 1;
  }
  out[ID] = sum;
}

KERNEL shift_in_lds(u32 *out, u32 rounds) {
  __shared__ u32 words[256];
  words[LOCAL] = LOCAL;
  barrier();
  for (u32 round = 0; round < rounds; round++) {
    u32 next = words[(LOCAL + 65) % 256];
    KEEP_ORDER;
    words[LOCAL] = next;
    KEEP_ORDER;
    if (round % 8 == 7) barrier();
  }
  out[ID] = words[LOCAL];
}

KERNEL shift_in_global(u32 *out, u32 rounds) {
  u32 *words = out + GROUP * 256;
  words[LOCAL] = LOCAL;
  for (u32 round = 0; round < rounds; round++) {
    barrier();
    words[LOCAL] = words[(LOCAL + 65) % 256];
  }
}

// The others come to the total long after the first has stored it, so they must not run far ahead.
KERNEL late_readers(u32 *out, u32 rounds) {
  __shared__ u32 words[256], total;
  words[LOCAL] = LOCAL;
  if (LOCAL == 0) total = 0;
  barrier();
  if (LOCAL == 0) total = words[3] + words[200];
  KEEP_ORDER;
  u32 x = LOCAL;
  for (u32 round = 0; round < 20 * rounds; round++) {
    x = x * x + 1;
    asm volatile("" : "+v"(x));
  }
  KEEP_ORDER;
  out[ID] = total;
}

// The first wave pauses before its store, for waves that are waiting for that store.
KERNEL spin(u32 *out, u32 rounds) {
  __shared__ volatile u32 flag;
  if (LOCAL == 0) flag = 0;
  barrier();
  if (LOCAL == 0) flag = flag + rounds;
  __builtin_amdgcn_wave_barrier();
  while (!flag) {}
  out[ID] = flag;
}
"""
EXPECTED = {
    "pivot": lambda rounds: np.full(ITEMS, rounds * (rounds + 1) // 2 % 2**32),
    "shift_in_lds": lambda rounds: (LOCAL + 65 * rounds) % ITEMS,
    "shift_in_global": lambda rounds: (LOCAL + 65 * rounds) % ITEMS,
    "late_readers": lambda rounds: np.full(ITEMS, 203),
    "spin": lambda rounds: np.full(ITEMS, rounds),
}


def run(machine, name, rounds):
    kernel = machine.load(machine.build(SOURCE), name)
    out = np.zeros((GROUPS, ITEMS), np.uint32)
    return machine.run(kernel, GROUPS, ITEMS, out, np.uint32(rounds))[0]


@pytest.mark.parametrize("name", EXPECTED)
@only("gfx90a", "gfx1100")
def test_the_result_is_the_cards(machine, name):
    np.testing.assert_array_equal(run(machine, name, 21), [EXPECTED[name](21)] * GROUPS)


@pytest.mark.parametrize("name", ["pivot", "shift_in_lds"])
@pytest.mark.parametrize("tier", ["auto"])
@only("gfx942")
def test_while_the_code_gets_hot(machine, name):
    np.testing.assert_array_equal(run(machine, name, 20_001), [EXPECTED[name](20_001)] * GROUPS)


@pytest.mark.parametrize("name", ["pivot", "shift_in_lds", "shift_in_global"])
def test_the_race_check_still_reports_it(name):
    with rukh.open("gfx942", check="memory,init,wait,sync") as gpu:
        got = run(Machine(gpu, "gfx942", 64), name, 5)
    np.testing.assert_array_equal(got, [EXPECTED[name](5)] * GROUPS)
    with rukh.open("gfx942", check="race") as gpu, pytest.raises(rukh.KernelError, match="race"):
        run(Machine(gpu, "gfx942", 64), name, 5)
