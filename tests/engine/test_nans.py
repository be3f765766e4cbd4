"""Kernels that get hot on numbers, and then meet NaNs, give a card's NaNs."""

import random

import numpy as np
import pytest

from tests.engine import forcing
from tests.isa.silicon.test_nans import MEASURED, QUIET, A, B, C, as_f32
from tests.support.toolchain import assemble_kernel

GROUPS, FIRST, WORDS = 4, 8, 40  # each item has so many words, in the registers from the first
WAIT = "s_waitcnt vmcnt(0) lgkmcnt(0)"
# How waves run: the tier, the size of a workgroup, and whether masked lanes go one by one.
WAYS = {
    "region": ("auto", 64, False),
    "wide": ("auto", 128, False),
    "one by one": ("auto", 64, True),
    "tier 2": ("2", 128, False),
}


def program(lines, target, items, **directives):
    """It loads each item's words, runs the lines, and stores the words back. v1 is their offset."""
    quads = [(f"v[{FIRST + n}:{FIRST + n + 3}]", f"offset:{4 * n}") for n in range(0, WORDS, 4)]
    body = [
        "s_load_dwordx2 s[8:9], s[0:1], 0",
        f"s_mul_i32 s10, s2, {items}",
        "s_mov_b64 vcc, 0",
        "v_or_b32 v1, s10, v0",
        f"v_mul_u32_u24 v1, {4 * WORDS}, v1",
        WAIT,
        *(f"global_load_dwordx4 {quad}, v1, s[8:9] {offset}" for quad, offset in quads),
        WAIT,
        *lines,
        *(f"global_store_dwordx4 v1, {quad}, s[8:9] {offset}" for quad, offset in quads),
    ]
    return assemble_kernel("\n".join(body), target, lds=4 * items, **directives)


def launcher(gpu, code, items):
    kernel = gpu.load(code)["test"]

    def launch(words):
        memory = gpu.to_device(words)
        kernel.launch(GROUPS, items, (memory,))
        return memory.numpy()

    return launch


@pytest.fixture
def heated(open_gpu, monkeypatch, compiled):
    """Gives a function that launches a program, once that has been compiled for the numbers."""

    def heat(code, target, way, numbers):
        tier, items, one_by_one = WAYS[way]
        forcing.eager(monkeypatch)
        forcing.policy(monkeypatch, few_lanes=64 if one_by_one else None)
        launch, rounds = launcher(open_gpu(target, tier, threads=1), code, items), compiled.rounds
        for _ in range(500):
            launch(numbers)
            if compiled.rounds > rounds:
                return launch
        pytest.fail("the kernel has not been compiled")

    return heat


def as_f64(codes):
    """Widened, with a signalling NaN left so."""
    numbers = codes.astype(np.uint16).view(np.float16).astype(np.float64).view(np.uint64)
    codes = codes.astype(np.uint64)
    special = (codes & 0x8000) << 48 | 0x7FF << 52 | (codes & 0x3FF) << 42
    return np.where(codes & 0x7C00 == 0x7C00, special, numbers)


def in_pair(kind, codes):
    """Two words for each of the codes of halves, as an operand of that kind."""
    if kind == "f64":
        return as_f64(codes)[:, None].view(np.uint32)
    word = as_f32(codes) if kind.endswith("f32") else codes * (0x10001 if "pk" in kind else 1)
    return np.stack([word, word * (kind == "pk_f32")], 1).astype(np.uint32)


def fused_and_negated(kind, copies):
    """Each copy's result is -(a * b + c) * 1 + 0, in the pair that had its c."""
    packed, _, width = kind.rpartition("_")
    prefix = "v_pk" if packed else "v"

    def pair(n):
        first = FIRST + 2 * n
        return f"v[{first}:{first + 1}]" if kind in ("f64", "pk_f32") else f"v{first}"

    a, b, one = map(pair, range(3))
    for c in map(pair, range(3, 3 + copies)):
        negated = f"{c}, {one} neg_lo:[1,0] neg_hi:[1,0]" if packed else f"-{c}, {one}"
        yield f"{prefix}_fma_{width} {c}, {a}, {b}, {c}"
        yield f"{prefix}_mul_{width} {c}, {negated}"
        yield f"{prefix}_add_{width} {c}, {c}, 0"


@pytest.mark.parametrize(
    ("kind", "copies", "way"),
    [
        *(("f32", copies, way) for copies in (1, 6) for way in WAYS),
        *((kind, 1, "region") for kind in ("f16", "pk_f16", "pk_f32", "f64")),
        *((kind, 5, "wide") for kind in ("f16", "pk_f16", "pk_f32", "f64")),
    ],
)
def test_measured_nans_in_masked_chains(heated, compiled, kind, copies, way):
    """One copy has its own test, and several share a guard. Every fourth lane is idle."""
    items = WAYS[way][1]
    count, lines = GROUPS * items, ["v_and_b32 v2, 3, v0", "v_cmp_ne_u32 vcc, 0, v2"]
    lines += ["s_and_saveexec_b64 s[12:13], vcc", "s_nop 0", "s_sleep 0" * (way == "one by one")]
    lines += [*fused_and_negated(kind, copies), "s_mov_b64 exec, s[12:13]"]

    def words(a, b, c):
        columns = [a, b, np.full(count, 0x3C00), *[c] * (WORDS // 2 - 3)]
        return np.concatenate([in_pair(kind, column) for column in columns], 1)

    numbers = np.random.default_rng(0).integers(0x3800, 0x4000, (3, count))
    rows = np.arange(count) // 4 % 8
    launch = heated(program(lines, "gfx90a", items), "gfx90a", way, words(*numbers))
    assert bool(compiled.wide) == (items > 64)
    expected = words(A[rows], B[rows], C[rows])
    results = np.tile(in_pair(kind, (MEASURED[rows] | QUIET) ^ 0x8000), copies)
    is_active = np.arange(count) % 4 != 0
    expected[is_active, 6 : 6 + 2 * copies] = results[is_active]
    with compiled.frozen():
        np.testing.assert_array_equal(launch(words(A[rows], B[rows], C[rows])), expected)


@pytest.mark.parametrize("ieee", [0, 1])
def test_measured_nans_in_a_tile_of_sums(heated, compiled, ieee):
    """Its factors are tested, if a host would make a sum's own NaN quiet as the card does."""
    sums = [(FIRST + 8 + 4 * i + j, FIRST + i, FIRST + 4 + j) for i in range(4) for j in range(4)]
    lines = ["s_sleep 0", *(f"v_fmac_f32 v{c}, v{a}, v{b}" for c, a, b in sums), "s_sleep 0"]
    code = program(lines, "gfx1100", 64, wave_size=64, ieee_mode=ieee)
    floats = np.random.default_rng(0).integers(1, 100, (GROUPS * 64, WORDS)).astype(np.float32)
    numbers, products = floats.view(np.uint32), floats[:, :4, None] * floats[:, None, 4:8]
    expected = (floats[:, 8:24] + products.reshape(-1, 16)).view(np.uint32)
    launch = heated(code, "gfx1100", "region", numbers)
    assert compiled.text.count("fcmp ord") == (1 if ieee else 8)
    for a, b, c, result in as_f32(np.array([A, B, C, MEASURED | QUIET * ieee]).T[:8]):
        words = numbers.copy()
        words[37, :24] = [a] * 4 + [b] * 4 + [c] * 16
        expected[37] = result
        with compiled.frozen():
            np.testing.assert_array_equal(launch(words)[:, 8:24], expected)


@pytest.mark.parametrize(
    ("lines", "given", "expected"),
    [
        ("v_cvt_f32_f16 v2, v8; v_cvt_f16_f32 v8, v2", [0x7C01], [0x7E01]),
        ("v_cvt_f64_f32 v[2:3], v8; v_cvt_f32_f64 v8, v[2:3]", [0xFF800002], [0xFFC00002]),
        # The sum is 0xFFC00000, whose sign has 1 * 1 + 1 scaled down by 2 to the 64.
        (
            "v_fma_f32 v2, v8, v9, v10; v_add_f32 v10, v2, v2; v_cmp_gt_i32 vcc, 0, v2; s_nop 4;"
            "v_div_fmas_f32 v8, 1.0, 1.0, 1.0",
            [0, 0x7F800000, 0x7FC00001],
            [0x20000000, 0x7F800000, 0xFFC00000],
        ),
    ],
    ids=["from half and back", "to double and back", "sign in a mask"],
)
def test_nans_between_instructions(heated, compiled, lines, given, expected):
    """Conversions make a NaN quiet even if they cancel, and a mask sees the card's NaN."""
    words = np.zeros((GROUPS * 64, WORDS), np.uint32)
    launch = heated(program(lines.split(";"), "gfx90a", 64), "gfx90a", "region", words)
    words[37, : len(given)] = given
    with compiled.frozen():
        assert launch(words)[37, : len(expected)].tolist() == expected


# What LLVM emits for v8 = v8 / v9.
DIVISION = """v_div_scale_f32 v2, s[12:13], v9, v9, v8; v_rcp_f32 v3, v2
v_div_scale_f32 v4, vcc, v8, v9, v8; v_fma_f32 v5, -v2, v3, 1.0; v_fma_f32 v3, v5, v3, v3
v_mul_f32 v5, v4, v3; v_fma_f32 v6, -v2, v5, v4; v_fma_f32 v5, v6, v3, v5
v_fma_f32 v2, -v2, v5, v4; v_div_fmas_f32 v2, v2, v3, v5; v_div_fixup_f32 v8, v2, v9, v8"""


@pytest.mark.parametrize(
    "zero",
    [
        "v_cvt_f32_i32 v8, 0",
        "v_lshrrev_b32 v8, 31, v8; v_lshrrev_b32 v8, 1, v8; v_cvt_f32_u32 v8, v8",
    ],
    ids=["uniform", "in each lane"],
)
def test_zero_by_zero_where_llvm_can_tell_that_they_are_zeros(open_gpu, zero):
    """It would fold the division to a positive NaN."""
    code = program(f"{zero}; v_mov_b32 v9, v8; {DIVISION}".split(";"), "gfx90a", 64)
    launch = launcher(open_gpu("gfx90a", "2"), code, 64)
    assert set(launch(np.ones((GROUPS * 64, WORDS), np.uint32))[:, 0]) == {0xFFC00000}


# Random programs have singles, then doubles, then pairs of halves, and last a counter.

SINGLES = [f"v{FIRST + n}" for n in range(20)]
DOUBLES = [f"v[{FIRST + n}:{FIRST + n + 1}]" for n in range(20, 32, 2)]
HALVES = [f"v{FIRST + n}" for n in range(32, 39)]
POOLS = {"s": SINGLES, "d": DOUBLES, "h": HALVES}
# A letter is an operand from that pool. In capitals it may have modifiers, or be a constant.
ARITHMETIC = """v_add_f32 s, S, S; v_sub_f32 s, S, S; v_mul_f32 s, S, S; v_fma_f32 s, S, S, S
v_fma_f32 s, S, S, S; v_fmac_f32 s, s, s; v_fmac_f32 s, s, s; v_mul_legacy_f32 s, S, S
v_add_f64 d, D, D; v_mul_f64 d, D, D; v_fma_f64 d, D, D, D
v_add_f16 h, H, H; v_fma_f16 h, H, H, H; v_pk_mul_f16 h, h, h; v_pk_fma_f16 h, h, h, h
v_cvt_f32_f64 s, D; v_cvt_f64_f32 d, S; v_cvt_f16_f32 h, S; v_cvt_f32_f16 s, H
v_rcp_f32 s, S; v_rcp_f64 d, D; v_ldexp_f32 s, S, 0; v_max_f32 s, S, S; v_floor_f32 s, S
v_div_fixup_f32 s, S, S, S; v_div_fmas_f32 s, s, s, s; v_xor_b32 s, 0x80000000, s"""
ARITHMETIC = ARITHMETIC.replace("\n", "; ").split("; ")


class RandomProgram:
    def __init__(self, seed, wave_size):
        self.chance, self.wave_size = random.Random(seed), wave_size
        self.vcc = "vcc" if wave_size == 64 else "vcc_lo"
        self.pools = {
            name: self.chance.sample(pool, self.chance.randint(2, len(pool)))
            for name, pool in POOLS.items()
        }
        self.templates = self.chance.sample(ARITHMETIC, self.chance.choice([3, 8, 20]))
        parts = [self.arithmetic] * 3 + [self.masked, self.selected, self.shuffled, self.shared]
        parts += [self.counted, self.looked_up, self.uniform]
        body = [line for part in self.chance.choices(parts, k=6) for line in part()]
        loop = ["s_sub_u32 s11, s11, 1", "s_cmp_lg_u32 s11, 0", "s_cbranch_scc1 again"]
        self.lines = ["s_mov_b32 s11, 2", "again:", *body, *loop] if seed % 2 else body

    def operand(self, letter):
        if letter.lower() not in self.pools:
            return letter
        name = self.chance.choice(self.pools[letter.lower()])
        forms = [name] * 5 + [f"-{name}", f"-{name}", f"|{name}|", "1.0"]
        return self.chance.choice(forms) if letter.isupper() else name

    def filled(self, template):
        name, _, operands = template.partition(" ")
        return f"{name} {', '.join(map(self.operand, operands.split(', ')))}"

    def arithmetic(self):
        count = self.chance.choice([1, 3, 8, 20])
        return [self.filled(each) for each in self.chance.choices(self.templates, k=count)]

    def comparison(self):
        return self.filled(f"v_cmp_{self.chance.choice(['lt', 'nlt'])}_f32 {self.vcc}, s, s")

    def masked(self):
        saved, exec_ = ("s[12:13]", "exec") if self.wave_size == 64 else ("s12", "exec_lo")
        start = [self.comparison(), f"s_and_saveexec_b{self.wave_size} {saved}, {self.vcc}"]
        start += self.chance.choice([[], ["s_cbranch_execz 1f"], ["s_sleep 0"]])
        return [*start, *self.arithmetic(), f"1: s_mov_b{self.wave_size} {exec_}, {saved}"]

    def selected(self):
        return [self.comparison(), self.filled(f"v_cndmask_b32 s, s, s, {self.vcc}")]

    def shuffled(self):
        return [self.filled("v_add_f32 s, s, s") + " quad_perm:[1,0,3,2]"]

    def shared(self):
        return [
            *("v_lshlrev_b32 v2, 2, v0", self.filled("ds_write_b32 v2, s"), WAIT, "s_barrier"),
            *("v_xor_b32 v2, 0xfc, v2", self.filled("ds_read_b32 s, v2"), WAIT, "s_barrier"),
        ]

    def counted(self):
        """An atomic shows if a block has had its effects twice."""
        add = "global_atomic_add v1, v2, s[8:9]"
        load = f"global_load_dword v{FIRST + WORDS - 1}, v1, s[8:9]"
        return ["v_mov_b32 v2, 1", *(f"{it} offset:{4 * WORDS - 4}" for it in (add, load)), WAIT]

    def looked_up(self):
        """The address comes from the lowest bits of a float."""
        address = [self.filled("v_and_b32 v2, 3, s"), "v_lshl_add_u32 v2, v2, 2, v1"]
        return [*address, self.filled("global_load_dword s, v2, s[8:9]"), WAIT]

    def uniform(self):
        first = [self.filled(f"v_readfirstlane_b32 s{n}, s") for n in (14, 15)]
        return [*first, "v_mov_b32 v2, s14", self.filled("v_fma_f32 s, v2, -s15, v2")]


def random_words(rng, count, share):
    """That share of the floats are zeros, infinities, or NaNs of any sign, kind and payload."""
    columns = []
    for dtype, width in (np.float32, 20), (np.float64, 6), (np.float16, 16):
        numbers, unsigned = rng.uniform(-1, 1, (count, width)), f"u{np.dtype(dtype).itemsize}"
        quiet, infinity, sign = np.array([np.nan, np.inf, -0.0], dtype).view(unsigned)
        special = rng.choice(np.array([0, infinity, infinity, quiet], unsigned), numbers.shape)
        special |= rng.integers(0, 4, numbers.shape, unsigned) * (special != 0)
        special |= rng.integers(0, 2, numbers.shape, unsigned) * sign
        is_special = rng.random(numbers.shape) < share
        columns.append(np.where(is_special, special, numbers.astype(dtype).view(unsigned)))
    return np.concatenate([column.view(np.uint32) for column in columns], 1)


@pytest.mark.parametrize(
    "seed", [*range(8), *(pytest.param(n, marks=pytest.mark.conformance) for n in range(8, 600))]
)
def test_random_programs_agree_with_threaded_code(open_gpu, heated, compiled, seed):
    chance, rng, way = random.Random(seed), np.random.default_rng(seed), [*WAYS][seed // 2 % 4]
    target, wave_size = chance.choice([("gfx90a", 64), ("gfx1100", 32), ("gfx1100", 64)])
    mode = chance.choice([{}, {}, {}, {"ieee_mode": 0}, {"denormals32": 0}])
    items, lines = WAYS[way][1], RandomProgram(seed, wave_size).lines
    code = program(lines, target, items, wave_size=wave_size, **mode)
    numbers, *others = (random_words(rng, GROUPS * items, it) for it in (0, 0.0003, 0.003, 0.3))
    threaded = launcher(open_gpu(target, "1", threads=1), code, items)
    expected, launch = [*map(threaded, others)], heated(code, target, way, numbers)
    for allowing in compiled.frozen, compiled.once_more, compiled.frozen:
        with allowing():
            np.testing.assert_array_equal([*map(launch, others)], expected)
