"""Atomics in every address space: each instruction alone, then many workgroups contending."""

from dataclasses import dataclass

import numpy as np
import pytest

from tests.support.machine import KEPT, buffer_descriptor, flat_address, random_words, registers

SPACES = ("lds", "global", "buffer", "flat", "flat to lds")
SLOT = 512  # bytes of memory for each instruction


@dataclass(frozen=True)
class Atomic:
    memory: str  # the name for global, flat and buffer memory
    lds: str  # with {r} where `_rtn` goes
    kind: str
    update: object  # of the old value, the data and the comparand


def integer_atomics(machine, bits):
    u, i, x2 = f"u{bits // 8}", f"i{bits // 8}", "_x2" * (bits == 64)
    table = [
        ("add", "add{r}_u", u, lambda old, x, _: old + x),
        ("sub", "sub{r}_u", u, lambda old, x, _: old - x),
        ("and", "and{r}_b", u, lambda old, x, _: old & x),
        ("or", "or{r}_b", u, lambda old, x, _: old | x),
        ("xor", "xor{r}_b", u, lambda old, x, _: old ^ x),
        ("umin", "min{r}_u", u, lambda old, x, _: np.minimum(old, x)),
        ("umax", "max{r}_u", u, lambda old, x, _: np.maximum(old, x)),
        ("smin", "min{r}_i", i, lambda old, x, _: np.minimum(old, x)),
        ("smax", "max{r}_i", i, lambda old, x, _: np.maximum(old, x)),
        ("inc", "inc{r}_u", u, lambda old, x, _: np.where(old >= x, 0, old + 1)),
        ("dec", "dec{r}_u", u, lambda old, x, _: np.where((old == 0) | (old > x), x, old - 1)),
        ("swap", "wrxchg{r}_b", u, lambda old, x, _: x),
        (
            "cmpswap",
            "cmpstore{r}_b" if machine.rdna else "cmpst{r}_b",
            u,
            lambda old, x, wanted: np.where(old == wanted, x, old),
        ),
    ]
    return [Atomic(name + x2, f"{lds}{bits}", kind, update) for name, lds, kind, update in table]


def float_atomics(machine, space, bits):
    updates = {"add": np.add, "min": np.minimum, "max": np.maximum}
    if space == "lds":
        names = ["min", "max"] if machine.rdna and bits == 64 else list(updates)
    elif machine.rdna:
        names = list(updates) if bits == 32 else []
    elif bits == 32:
        names = [] if machine.target == "gfx90a" and "flat" in space else ["add"]
    else:
        names = list(updates)
    return [
        Atomic(
            f"{name}_f{bits}",
            f"{name}{{r}}_f{bits}",
            f"f{bits // 8}",
            lambda old, x, _, name=name: updates[name](old, x),
        )
        for name in names
    ]


def instruction(machine, space, atomic, words, returns):
    """With the offset in v12, the data from v2 and the comparand straight after it."""
    swaps = "cmpswap" in atomic.memory
    result = f"{registers(20, words)}, " * returns
    if space == "lds":
        data = [registers(2, words), registers(2 + words, words)][: 1 + swaps]
        data = ", ".join(data if machine.rdna else data[::-1])
        return f"ds_{atomic.lds.format(r='_rtn' * returns)} {result}v12, {data} offset:8"
    count = words * (1 + swaps)
    data = registers(2, count)
    tail = "offset:8" + (" sc0" if machine.target == "gfx942" else " glc") * returns
    if space == "global":
        return f"global_atomic_{atomic.memory} {result}v12, {data}, s[12:13] {tail}"
    if space == "buffer":  # the old value replaces the data
        lines = [f"v_mov_b32 v{30 + i}, v{2 + i}" for i in range(count)]
        operands = f"{registers(30, count)}, v12, s[20:23], 0 offen {tail}"
        lines += [f"buffer_atomic_{atomic.memory} {operands}", "s_waitcnt vmcnt(0)"]
        return "\n".join(
            lines + [f"v_mov_b32 v{20 + i}, v{30 + i}" for i in range(words * returns)]
        )
    address = flat_address(machine, "v12", "s[12:13]" if space == "flat" else "s[24:25]")
    return f"{address}\nflat_atomic_{atomic.memory} {result}v[10:11], {data} {tail}"


def check_atomics(machine, space, atomics, old, data, wanted):
    """Each lane has a word of its own for each instruction, so the order of lanes cannot matter."""
    words, size = old.itemsize // 4, machine.wave_size
    forms = [(atomic, returns) for atomic in atomics for returns in (True, False)]
    forms = [
        (a, returns) for a, returns in forms if returns or space != "lds" or "xchg" not in a.lds
    ]
    cases = [
        f"v_add_u32 v12, {SLOT * n}, v1\n{instruction(machine, space, atomic, words, returns)}"
        for n, (atomic, returns) in enumerate(forms)
    ]
    memory = random_words(SLOT * (len(forms) + 1), dtype=np.uint8)

    def slot(array, n):
        return array[SLOT * n + 8 :][: old.nbytes].view(old.dtype)[::-1]

    for n in range(len(forms)):
        slot(memory, n)[:] = old
    setup = buffer_descriptor(machine, memory.nbytes) + "\ns_mov_b64 s[24:25], src_shared_base"
    wave = machine.wave(cases, words, setup, lds=memory.nbytes * ("lds" in space))
    inputs = [machine.lanes[::-1] * old.itemsize]
    inputs += [word for x in (data, wanted) for word in x.view(np.uint32).reshape(size, words).T]
    for active in machine.masks:
        results, after = wave.run(active, inputs, memory)
        previous = old.view(np.uint32).reshape(size, words)
        wave.compare(results, [previous if returns else KEPT for _, returns in forms], active)
        expected = memory.copy()
        for n, (atomic, _) in enumerate(forms):
            new = atomic.update(*(x.view(atomic.kind) for x in (old, data, wanted)))
            slot(expected, n)[active] = new.view(old.dtype)[active]
            np.testing.assert_array_equal(slot(after, n), slot(expected, n), cases[n])
        np.testing.assert_array_equal(after, expected)


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("space", SPACES)
def test_integer_instructions(machine, space, bits):
    old, data, wanted = random_words(3, machine.wave_size, dtype=np.dtype(f"u{bits // 8}"))
    old[1::8] = 0
    data[2::8] = old[2::8]
    wanted[::2] = old[::2]
    wanted[3::8] = old[3::8] ^ old.dtype.type(1 << bits - 1)
    check_atomics(machine, space, integer_atomics(machine, bits), old, data, wanted)


@pytest.mark.parametrize("space", SPACES[:4])
def test_float_instructions(machine, space):
    for bits in (32, 64):
        values = np.random.default_rng(0).normal(size=(3, machine.wave_size))
        values = values.astype(f"f{bits // 8}").view(f"u{bits // 8}")
        if atomics := float_atomics(machine, space, bits):
            check_atomics(machine, space, atomics, *values)


CONTENDED = """
#define ATOMIC(name, place, ...) \\
  __scoped_atomic_##name(place, __VA_ARGS__, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE)
struct Bin { u64 sum; double halves; u32 count, parity, product; int least; u32 ring; float ones; };

__device__ inline u32 update(Bin *bin, u32 x) {
  ATOMIC(fetch_add, &bin->sum, (u64)x << 8);
  ATOMIC(fetch_add, &bin->halves, x * 0.5);
  ATOMIC(fetch_xor, &bin->parity, x);
  ATOMIC(fetch_min, &bin->least, (int)x);
  ATOMIC(fetch_add, &bin->ones, 1.0f);
  __builtin_amdgcn_atomic_inc32(&bin->ring, 999, __ATOMIC_RELAXED, "agent");
  u32 seen = 1, odd = x | 1;
  while (!ATOMIC(compare_exchange_n, &bin->product, &seen, seen * odd, false, __ATOMIC_RELAXED));
  return ATOMIC(fetch_add, &bin->count, 1);
}
NOINLINE u32 update_anywhere(Bin *bin, u32 x) { return update(bin, x); }

KERNEL in_global(Bin *bins, const u32 *in, u32 *tickets) {
  tickets[ID] = update(&bins[in[ID] % BINS], in[ID]);
}
KERNEL through_flat(Bin *bins, const u32 *in, u32 *tickets) {
  tickets[ID] = update_anywhere(&bins[in[ID] % BINS], in[ID]);
}
KERNEL in_lds(Bin *bins, const u32 *in, u32 *tickets) {
  __shared__ Bin local[BINS];
  if (LOCAL < BINS) local[LOCAL] = bins[LOCAL];
  barrier();
  tickets[ID] = update(&local[in[ID] % BINS], in[ID]);
  barrier();
  if (LOCAL < BINS) bins[LOCAL] = local[LOCAL];
}
"""
BIN = np.dtype(
    {
        "names": ["sum", "halves", "count", "parity", "product", "least", "ring", "ones"],
        "formats": ["u8", "f8", "u4", "u4", "u4", "i4", "u4", "f4"],
    }
)


@pytest.mark.parametrize(
    ("name", "groups", "group_size", "bins"),
    [
        ("in_global", 96, 200, 5),
        ("in_global", 96, 200, 1),  # the compiler sums across the wave first
        ("through_flat", 96, 200, 5),
        ("in_lds", 1, 1000, 5),
        ("in_lds", 1, 1000, 1),
    ],
)
def test_no_update_is_lost_under_contention(machine, name, groups, group_size, bins):
    values = random_words(groups * group_size)
    start = np.zeros(bins, BIN)
    start["product"] = 1
    options = f"-DBINS={bins}", "-munsafe-fp-atomics"
    kernel = machine.load(machine.build(CONTENDED, *options), name)
    after, _, tickets = machine.run(
        kernel, groups, group_size, start.view(np.uint8), values, np.zeros_like(values)
    )
    for number, got in enumerate(after.view(BIN)):
        mine = values % bins == number
        x, count = values[mine], mine.sum()
        total, product = int(x.sum()), (x | 1).prod(dtype=np.uint32)
        parity, least = np.bitwise_xor.reduce(x), x.view(np.int32).min()
        expected = (total << 8, total / 2, count, parity, product, least, count % 1000, count)
        assert got.tolist() == expected
        np.testing.assert_array_equal(np.sort(tickets[mine]), np.arange(count))


def test_exchange_hands_every_value_on_once(machine):
    source = """
    KERNEL test(u64 *cell, u64 *values) {
      values[ID] = __atomic_exchange_n(cell, values[ID], __ATOMIC_RELAXED);
    }"""
    values = random_words(1 + 64 * 256, dtype=np.uint64)
    after = machine.run(machine.load(machine.build(source)), 64, 256, values[:1], values[1:])
    np.testing.assert_array_equal(np.sort(np.concatenate(after)), np.sort(values))
    assert (after[1] != values[1:]).all()


@pytest.mark.parametrize("stride", [0, 1])
def test_a_64_bit_load_never_sees_half_of_a_store(machine, stride):
    """Scans that look back keep a flag and a value in one such word."""
    source = """
    KERNEL test(u64 *cells, u32 *torn, u32 stride) {
      u64 *cell = &cells[LOCAL * stride];
      for (u32 round = 0; round < 200000; round++) {
        if (GROUP % 2) __atomic_store_n(cell, round * 0x100000001ul, __ATOMIC_RELAXED);
        u64 seen = __atomic_load_n(cell, __ATOMIC_RELAXED);
        if (seen >> 32 != (u32)seen) torn[ID]++;
      }
    }"""
    kernel, cells = machine.load(machine.build(source)), np.zeros(16, np.uint64)
    cells, torn = machine.run(kernel, 4, 16, cells, np.zeros(64, np.uint32), np.uint32(stride))
    np.testing.assert_array_equal(cells[np.arange(16) * stride], 199999 * 0x100000001)
    np.testing.assert_array_equal(torn, 0)


FLAGGED = """
typedef u32 piece __attribute__((ext_vector_type(WORDS)));
KERNEL test(piece *pieces, u32 *stale, u32 step, u32 rounds) {
  piece *mine = &pieces[LOCAL * step];
  for (u32 round = 1; round <= rounds; round++) {
    if (GROUP == 0) {
      __builtin_nontemporal_store((piece)round, mine);
    } else {
      piece got = __builtin_nontemporal_load(mine);
      __asm__ volatile("" : "+v"(got)); // so that it stays one load
      u32 flag = __builtin_amdgcn_ds_bpermute(4 * (LOCAL | (LINE - 1)), got[WORDS - 1]);
      stale[ID] += got[0] < flag;
    }
    __asm__ volatile("" ::: "memory");
  }
}"""


@pytest.mark.parametrize("variant", ["gfx942"])
@pytest.mark.parametrize(("words", "lanes", "step"), [(2, 1, 1), (4, 4, 1), (4, 4, 2)])
def test_data_is_never_older_than_the_flag_after_it(machine, words, lanes, step):
    """RCCL polls with non-temporal loads, for a flag at the end of 8 bytes or of 4 lanes' 64."""
    source = FLAGGED.replace("WORDS", str(words)).replace("LINE", str(lanes))
    kernel, rounds = machine.load(machine.build(source)), 50_000
    pieces, stale = np.zeros((32, words), np.uint32), np.zeros(48, np.uint32)
    pieces, stale = machine.run(kernel, 3, 16, pieces, stale, np.uint32(step), np.uint32(rounds))
    np.testing.assert_array_equal(pieces[np.arange(16) * step], rounds)
    np.testing.assert_array_equal(stale, 0)


@pytest.mark.parametrize("variant", ["gfx942"])
def test_lanes_that_load_one_changing_word_all_get_the_same(machine):
    """Compilers rely on it: HIP's `unsafeAtomicMax` had several winners."""
    source = """
    KERNEL test(u32 *word, u32 *differed, u32 rounds) {
      for (u32 round = 1; round <= rounds; round++) {
        if (GROUP == 0) {
          __atomic_store_n(word, round, __ATOMIC_RELAXED);
        } else {
          u32 seen = __atomic_load_n(word, __ATOMIC_RELAXED);
          __asm__ volatile("" : "+v"(seen)); // so that the compiler does not rely on it here
          differed[ID] += seen != __builtin_amdgcn_readfirstlane(seen);
        }
      }
    }"""
    word, differed, rounds = np.zeros(1, np.uint32), np.zeros(192, np.uint32), 200_000
    kernel = machine.load(machine.build(source))
    word, differed = machine.run(kernel, 3, 64, word, differed, np.uint32(rounds))
    assert word == rounds
    np.testing.assert_array_equal(differed, 0)
