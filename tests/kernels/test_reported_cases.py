"""Cases reduced from public bug reports."""

from itertools import product

import numpy as np
import pytest

import rukh
from tests.support.machine import bits, check


def test_carry_in_and_out(machine):
    """Among them: all ones plus all ones with a carry in, whose sum equals each operand."""
    edges = (0, 1, 0x80000000, 0xFFFFFFFF)
    a, b, carry = np.resize(list(product(edges, edges, (1, 0))), (machine.wave_size, 3)).T
    names = {"v_addc_co_u32": a + b + carry, "v_subb_co_u32": a - b - carry}
    names["v_subbrev_co_u32"] = b - a - carry
    if machine.rdna:
        rdna = ("v_add_co_ci_u32", "v_sub_co_ci_u32", "v_subrev_co_ci_u32")
        names = dict(zip(rdna, names.values(), strict=True))
    pair = "s[16:17]" if machine.wave_size == 64 else "s16"
    cases = {}
    for (name, exact), (flags, low) in product(
        names.items(), ((machine.vcc, "vcc_lo"), (pair, "s16"))
    ):
        text = f"""
            v_cmp_ne_u32 {flags}, 0, v3
            {name} v20, {flags}, v1, v2, {flags}
            v_cndmask_b32 v21, 0, 1, {flags}
            v_mov_b32 v22, {low}"""
        out = exact >> 32 != 0
        cases[text] = lambda active, exact=exact, out=out: np.column_stack(
            np.broadcast_arrays(exact, out, bits(out & active) & 0xFFFFFFFF)
        )
    check(machine, cases, [a, b, carry], words=4)


def test_a_ballot_kept_in_an_int_counts_32_lanes(machine):
    source = """
    KERNEL test(u32 *narrow, u32 *whole) {
      u64 ballot = __builtin_amdgcn_ballot_w64(true);
      int kept = ballot;
      narrow[ID] = __builtin_popcount(kept);
      whole[ID] = __builtin_popcountl(ballot);
    }"""
    zeros = np.zeros(64, np.uint32)
    narrow, whole = machine.run(machine.load(machine.build(source)), 1, 64, zeros, zeros)
    np.testing.assert_array_equal(narrow, 32)
    np.testing.assert_array_equal(whole, machine.wave_size)


STACK = """
NOINLINE u32 fill(u32 seed) {
  volatile u32 locals[WORDS];
  for (u32 i = 0; i < WORDS; i++) locals[i] = seed * i;
  u32 sum = 0;
  for (u32 i = 0; i < WORDS; i++) sum += locals[i] ^ i;
  return sum;
}
__device__ u32 (*volatile function)(u32) = fill;
KERNEL test(u32 *out) { out[ID] = function(ID); }
"""


def stack_kernel(machine, size):
    return machine.load(machine.build(STACK, f"-DWORDS={size // 4}", "-O1"))


def sums(size):
    index = np.arange(size // 4, dtype=np.uint32)
    return (np.outer(np.arange(200, dtype=np.uint32), index) ^ index).sum(1, np.uint32)


def test_a_stack_of_32_kib_a_lane(machine):
    kernel, out = stack_kernel(machine, 32 << 10), np.zeros(200, np.uint32)
    for stack in (None, 33 << 10):
        (got,) = machine.run(kernel, 2, 100, out, stack=stack)
        np.testing.assert_array_equal(got, sums(32 << 10))


def test_a_stack_past_the_limit_of_a_wave_is_refused_and_not_clamped(machine):
    kernel, out = stack_kernel(machine, 2048), np.zeros(200, np.uint32)
    most = 8_387_584 // machine.wave_size
    with pytest.raises(rukh.LaunchError, match="8387584"):
        machine.run(kernel, 2, 100, out, stack=most + 1)
    (got,) = machine.run(kernel, 2, 100, out, stack=most - 4096)
    np.testing.assert_array_equal(got, sums(2048))


def test_2_kib_of_locals_overflow_a_1_kib_stack(machine):
    kernel = stack_kernel(machine, 2048)
    with pytest.raises(rukh.KernelError, match="scratch fault") as caught:
        machine.run(kernel, 2, 100, np.zeros(200, np.uint32), stack=1024)
    assert 1024 <= caught.value.address < 2200
