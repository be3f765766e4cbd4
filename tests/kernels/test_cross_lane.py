"""Operations between the lanes of a wave, against the descriptions in AMD's ISA manuals."""

from functools import partial
from itertools import product

import numpy as np

from tests.support.machine import CDNA, KEPT, RDNA, bits, check, only, random_words

ALL = "row_mask:0xf bank_mask:0xf"


def dpp_sources(machine):
    """For each control, the lane that each lane reads, or -1 where there is none."""
    lane = machine.lanes
    row, column = lane & ~15, lane & 15
    sources = {"row_mirror": lane ^ 15, "row_half_mirror": lane ^ 7}
    for order in ([1, 0, 3, 2], [2, 3, 0, 1], [3, 3, 0, 1], [0, 1, 2, 3]):
        sources[f"quad_perm:{order}"] = (lane & ~3) + np.take(order, lane & 3)
    for n in range(1, 16):
        sources[f"row_shl:{n}"] = np.where(column + n < 16, lane + n, -1)
        sources[f"row_shr:{n}"] = np.where(column >= n, lane - n, -1)
        sources[f"row_ror:{n}"] = row + (column - n) % 16
    for n in range(16):
        if machine.rdna:
            sources[f"row_share:{n}"] = row + n
            sources[f"row_xmask:{n}"] = lane ^ n
        else:
            sources[f"row_newbcast:{n}"] = row + n
    if not machine.rdna:
        sources["wave_shl:1"] = np.where(lane < 63, lane + 1, -1)
        sources["wave_shr:1"] = lane - 1
        sources["wave_rol:1"] = (lane + 1) % 64
        sources["wave_ror:1"] = (lane - 1) % 64
    return sources


def fetch(values, source, active, *, zero=False, inactive=False, written=True, then=None, old=KEPT):
    """A lane whose source is missing or inactive reads zero if `zero`, and otherwise is skipped."""
    valid = (source >= 0) & (active[source] | inactive)
    fetched = np.where(valid, values[source], 0)
    return np.where((valid | zero) & written, then(fetched) if then else fetched, old)


def test_every_dpp_control(machine):
    values = random_words(machine.wave_size)
    cases = {
        f"v_mov_b32_dpp v20, v1 {control} {ALL}": partial(fetch, values, source)
        for control, source in dpp_sources(machine).items()
    }
    check(machine, cases, [values])


def test_dpp_masks_and_bounds(machine):
    a, b = random_words(2, machine.wave_size)
    lane, sources = machine.lanes, dpp_sources(machine)
    controls = [
        "row_shr:3",
        "row_shl:9",
        "row_mirror",
        "row_xmask:5" if machine.rdna else "wave_shr:1",
    ]
    masks = ((15, 15), (0b1010, 15), (15, 0b0110), (0b0101, 0b1001))
    cases = {}
    for control, (rows, banks), zero in product(controls, masks, (False, True)):
        written = (rows >> lane // 16 & banks >> lane // 4 % 4 & 1) == 1
        modifiers = f"{control} row_mask:{rows} bank_mask:{banks}" + " bound_ctrl:1" * zero
        cases[f"v_xor_b32_dpp v20, v1, v2 {modifiers}"] = partial(
            fetch, a, sources[control], zero=zero, written=written, then=lambda x: x ^ b
        )
    check(machine, cases, [a, b])


def test_dpp_reads_all_lanes_before_it_writes_any(machine):
    values = random_words(machine.wave_size)
    sources = dpp_sources(machine)
    controls = ["row_shr:1", "row_ror:8", "row_mirror"]
    controls += [] if machine.rdna else ["wave_shr:1", "wave_rol:1"]
    cases = {
        f"v_mov_b32 v20, v1\ns_nop 1\nv_add_u32_dpp v20, v20, v20 {control} {ALL}": partial(
            fetch, values, sources[control], then=lambda x: x + values, old=values
        )
        for control in controls
    }
    check(machine, cases, [values])


def test_dpp_with_float_modifiers(machine):
    a, b = np.random.default_rng(0).normal(size=(2, machine.wave_size)).astype(np.float32)

    def expected(active):
        moved = fetch(a, machine.lanes ^ 15, active, zero=True).astype(np.float32)
        return (-moved + abs(b)).view(np.uint32)

    case = f"v_add_f32_dpp v20, -v1, |v2| row_mirror {ALL} bound_ctrl:1"
    check(machine, {case: expected}, [a.view(np.uint32), b.view(np.uint32)])


@only(*CDNA)
def test_row_broadcasts(machine):
    values, lane = random_words(64), machine.lanes
    previous_row = partial(fetch, values, (lane & ~15) - 1)
    cases = {
        "row_bcast:15 row_mask:0xe": partial(previous_row, written=lane >= 16),
        "row_bcast:15 row_mask:0xa": partial(previous_row, written=lane & 16 != 0),
        "row_bcast:31 row_mask:0xc": partial(fetch, values, np.full(64, 31), written=lane >= 32),
    }
    check(machine, {f"v_mov_b32_dpp v20, v1 {k}": v for k, v in cases.items()}, [values])


@only(*RDNA)
def test_dpp8_and_fetching_from_inactive_lanes(machine):
    a, b, c = random_words(3, machine.wave_size)
    lane = machine.lanes
    shifted = partial(fetch, a, dpp_sources(machine)["row_shr:2"])
    cases = {
        f"v_mov_b32_dpp v20, v1 row_shr:2 {ALL} fi:1": partial(shifted, inactive=True),
        f"v_xor3_b32_e64_dpp v20, v1, v2, v3 row_shr:2 {ALL}": partial(
            shifted, then=lambda x: x ^ b ^ c
        ),
    }
    for order in ([7, 6, 5, 4, 3, 2, 1, 0], [3, 3, 0, 7, 1, 1, 2, 5]):
        chosen = partial(fetch, a, (lane & ~7) + np.take(order, lane & 7), zero=True)
        cases[f"v_mov_b32_dpp v20, v1 dpp8:{order}"] = chosen
        cases[f"v_mov_b32_dpp v20, v1 dpp8:{order} fi:1"] = partial(chosen, inactive=True)
        cases[f"v_add3_u32_e64_dpp v20, v1, v2, v3 dpp8:{order}"] = partial(
            chosen, then=lambda x: x + b + c
        )
    check(machine, cases, [a, b, c])


@only(*CDNA)
def test_sdwa_selects(machine):
    a, b = random_words(2, 64).astype(np.int64)
    fields = {f"BYTE_{i}": (8 * i, 8) for i in range(4)}
    fields |= {"WORD_0": (0, 16), "WORD_1": (16, 16), "DWORD": (0, 32)}

    def extract(value, shift, size, signed):
        field = value >> shift & (1 << size) - 1
        return field - (field >> size - 1 << size) * signed

    cases = {}
    for (name, field), signed in product(fields.items(), (False, True)):
        first, second = (f"sext({r})" if signed else r for r in ("v1", "v2"))
        selects = f"dst_sel:DWORD dst_unused:UNUSED_PAD src0_sel:{name} src1_sel:BYTE_2"
        total = extract(a, *field, signed) + extract(b, 16, 8, signed)
        cases[f"v_add_u32_sdwa v20, {first}, {second} {selects}"] = total
    for name, (shift, size) in fields.items():
        padded = extract(a + b, 0, size, False) << shift
        for unused, expected in {
            "PAD": padded,
            "SEXT": extract(a + b, 0, size, True) << shift,
            "PRESERVE": padded | KEPT & ~((1 << size) - 1 << shift),
        }.items():
            cases[f"v_add_u32_sdwa v20, v1, v2 dst_sel:{name} dst_unused:UNUSED_{unused}"] = (
                expected
            )
    compare = "v_cmp_lt_i32_sdwa s[16:17], sext(v1), v2 src0_sel:WORD_1 src1_sel:BYTE_1"
    below = extract(a, 16, 16, True) < extract(b, 8, 8, False)
    cases[f"{compare}\nv_cndmask_b32 v20, 0, 1, s[16:17]"] = below
    check(machine, cases, [a, b])


def test_swizzle(machine):
    values, lane = random_words(machine.wave_size), machine.lanes
    sources = {0x8000 | 0b01_11_11_10: (lane & ~3) + np.take([2, 3, 3, 1], lane & 3)}
    for keep, force, flip in ((31, 0, 1), (31, 0, 16), (31, 0, 31), (0, 7, 0), (0b10110, 1, 12)):
        sources[keep | force << 5 | flip << 10] = lane & 32 | ((lane & keep | force) ^ flip)
    sources[0xC000 | 5 << 5] = lane & 32 | (lane + 5) & 31
    sources[0xC400 | 5 << 5] = lane & 32 | (lane - 5) & 31
    cases = {
        f"ds_swizzle_b32 v20, v1 offset:{pattern}": partial(fetch, values, source, zero=True)
        for pattern, source in sources.items()
    }
    check(machine, cases, [values])


def test_permutes_through_the_lds_crossbar(machine):
    values, anywhere = random_words(2, machine.wave_size)
    span = 32 if machine.rdna else 64  # RDNA permutes each half of a wave64 by itself
    first = machine.lanes // span * span
    shuffled = np.random.default_rng(0).permutation(span)[machine.lanes % span] * 4

    def pull(addresses, active):
        return fetch(values, first + addresses // 4 % span, active, zero=True)

    def push(addresses, active):
        pushed = np.zeros_like(values)
        for lane in np.flatnonzero(active):  # the highest lane wins
            pushed[first[lane] + addresses[lane] // 4 % span] = values[lane]
        return pushed

    addresses = anywhere & 0xFFC
    cases = {
        "ds_bpermute_b32 v20, v2, v1": partial(pull, addresses),
        "ds_bpermute_b32 v20, v2, v1 offset:20": partial(pull, addresses + 20),
        "v_mov_b32 v20, v1\nds_bpermute_b32 v20, v3, v20": partial(pull, shuffled),
        "ds_permute_b32 v20, v3, v1": partial(push, shuffled),
        "ds_permute_b32 v20, v2, v1 offset:8": partial(push, addresses + 8),
    }
    check(machine, cases, [values, addresses, shuffled])


@only(*RDNA)
def test_permlane(machine):
    values, lane = random_words(machine.wave_size), machine.lanes
    selects = 0x3A0F_7715_C2E9_B864
    within = (lane & ~15) + np.array([selects >> 4 * (i % 16) & 15 for i in range(len(lane))])
    setup = f"s_mov_b32 s16, {selects & 0xFFFFFFFF}\ns_mov_b32 s17, {selects >> 32}"
    cases = {"v_permlane64_b32 v20, v1": values[lane ^ 32] if len(lane) == 64 else KEPT}
    for name, source in (("v_permlane16_b32", within), ("v_permlanex16_b32", within ^ 16)):
        for inactive, zero in product((0, 1), repeat=2):
            cases[f"{name} v20, v1, s16, s17 op_sel:[{inactive},{zero}]"] = partial(
                fetch, values, source, inactive=bool(inactive), zero=bool(zero)
            )
        cases[f"v_mov_b32 v20, v1\n{name} v20, v20, s16, s17"] = partial(
            fetch, values, source, old=values
        )
    check(machine, cases, [values], setup=setup)


def test_reading_one_lane(machine):
    values, size = random_words(machine.wave_size), machine.wave_size
    no_lanes = "s_mov_b64 s[18:19], exec\ns_mov_b64 exec, 0\n{}\ns_mov_b64 exec, s[18:19]"
    cases = {
        "v_readlane_b32 s16, v1, 5": values[5],
        f"v_readlane_b32 s16, v1, {size - 2}": values[-2],
        "s_mov_b32 s17, 0x1e3\nv_readlane_b32 s16, v1, s17": values[0x1E3 % size],
        "v_readfirstlane_b32 s16, v1": lambda active: values[active][0],
        no_lanes.format("v_readfirstlane_b32 s16, v1"): values[0],
        no_lanes.format("v_readlane_b32 s16, v1, 9"): values[9],
    }
    check(machine, {f"{k}\ns_nop 1\nv_mov_b32 v20, s16": v for k, v in cases.items()}, [values])


def test_writing_one_lane_ignores_the_mask(machine):
    size = machine.wave_size
    wave = machine.wave(
        ["v_writelane_b32 v20, 7, 3\ns_mov_b32 m0, 0x7d\nv_writelane_b32 v20, 9, m0"]
    )
    expected = np.full(size, KEPT)
    expected[[3, 0x7D % size]] = 7, 9
    for active in machine.masks:
        np.testing.assert_array_equal(wave.run(active, [])[0].ravel(), expected)


def test_ballots_and_counting_lanes(machine):
    a, b = random_words(2, machine.wave_size)
    lane, wide = machine.lanes, machine.wave_size == 64
    vote = f"v_cmp_lt_u32 {machine.vcc}, v1, v2\ns_nop 1\n"
    rank = "v_mbcnt_lo_u32_b32 v20, {0}_lo, 0" + "\nv_mbcnt_hi_u32_b32 v20, {0}_hi, v20" * wide
    count = "s_bcnt1_i32_b64 s16, vcc" if wide else "s_bcnt1_i32_b32 s16, vcc_lo"

    def before(voters):
        return np.cumsum(voters) - voters

    cases = {
        vote + "v_mov_b32 v20, vcc_lo": lambda active: bits(active & (a < b)) & 0xFFFFFFFF,
        vote + count + "\nv_mov_b32 v20, s16": lambda active: (active & (a < b)).sum(),
        vote + rank.format("vcc"): lambda active: before(active & (a < b)),
        rank.format("exec"): before,
        "v_mbcnt_lo_u32_b32 v20, -1, 0\nv_mbcnt_hi_u32_b32 v20, -1, v20": lane,
        "v_mbcnt_lo_u32_b32 v20, v1, v2": b + np.bitwise_count(a & (1 << lane.clip(0, 32)) - 1),
    }
    if wide:
        cases[vote + "v_mov_b32 v20, vcc_hi"] = lambda active: bits(active & (a < b)) >> 32
    check(machine, cases, [a, b])


def test_compiled_scan_reduction_and_compaction(machine):
    source = """
    KERNEL test(const u32 *in, u32 *scan, u32 *most, u32 *packed) {
      u32 lane = LOCAL % WAVE, x = in[ID], sum = x;
      sum += __builtin_amdgcn_update_dpp(0, sum, 0x111, 15, 15, false);
      sum += __builtin_amdgcn_update_dpp(0, sum, 0x112, 15, 15, false);
      sum += __builtin_amdgcn_update_dpp(0, sum, 0x114, 15, 15, false);
      sum += __builtin_amdgcn_update_dpp(0, sum, 0x118, 15, 15, false);
      for (u32 row = 16; row < WAVE; row += 16) {
        u32 carried = __builtin_amdgcn_readlane(sum, row - 1);
        if (lane / 16 == row / 16) sum += carried;
      }
      scan[ID] = sum;
      if (x % 3 == 0) {
        u64 voters = __builtin_amdgcn_ballot_w64(true);
        packed[ID - lane + __builtin_popcountl(voters & ((1ul << lane) - 1))] = x;
        most[ID] = __builtin_amdgcn_wave_reduce_max_u32(x, 0);
      }
    }"""
    values = random_words(384 // machine.wave_size, machine.wave_size)
    zeros, chosen = np.zeros_like(values), values % 3 == 0
    kernel = machine.load(machine.build(source))
    _, scan, most, packed = machine.run(kernel, 3, 128, values, zeros, zeros, zeros)
    np.testing.assert_array_equal(scan, values.cumsum(1, np.uint32))
    np.testing.assert_array_equal(most, (values * chosen).max(1, keepdims=True) * chosen)
    order = np.argsort(~chosen, 1, stable=True)
    np.testing.assert_array_equal(packed, np.take_along_axis(values * chosen, order, 1))
