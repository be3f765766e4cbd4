"""The last bits of dot and matrix instructions, on random operands, against `sums.py`."""

import ctypes
from itertools import product

import numpy as np
import pytest

import rukh
from tests.isa.matrix.harness import REGISTERS, run, run_in_loop, through_accumulators
from tests.isa.matrix.reference import FLOATS, INDEX, A, B, C, D, Use, bits, mnemonics
from tests.isa.matrix.sums import BY_TARGET

MACHINES = [("gfx908", 64), ("gfx90a", 64), ("gfx942", 64)]
MACHINES += product(("gfx1100", "gfx1201"), (32, 64))
FRACTION_BITS = {"f32": 23, "xf32": 23, "f16": 10, "bf16": 7, "fp8": 3, "bf8": 2}
MILLION = pytest.param(10**6, marks=pytest.mark.conformance)


def random_words(rng, element, shape, style, centre):
    """Exponents lie about `centre`, which goes from -1 for the least to 1 for the greatest.

    A style says how far they spread, how many fractions have few bits, and how many values are
    zeros, subnormals, infinities or NaNs. Few bits make for ties and for sums that cancel."""
    width, fraction_bits = bits(element), FRACTION_BITS[element]
    spread, plain, zeros, specials = style
    top, shape = 2 ** (width - 1 - fraction_bits) - 1, (*shape[:-1], shape[-1] * 32 // width)
    field = np.clip((centre + 1) / 2 * top + rng.normal(size=shape) * spread, 0, top - 1).round()
    fraction = rng.integers(0, 2**fraction_bits, shape)
    fraction &= np.where(rng.random(shape) < plain, 3 << fraction_bits - 2 | 1, -1)
    chance = rng.random(shape)
    field = np.select([chance < zeros, chance > 1 - specials], [0, top], field).astype(np.int64)
    fraction *= (chance > 0.8 * zeros) & (chance < 1 - 0.7 * specials)
    codes = rng.integers(0, 2, shape) << width - 1 | field << fraction_bits | fraction
    return codes.astype(f"u{width // 8}").view(np.uint32)


def random_registers(rng, wave_size, a, b, result):
    """A and B in eight registers each, then 64 of totals that are about as large as products."""
    choices = (0.5, 2, 6, 40), (0, 0.5, 1), (0, 0, 0.1, 0.9), (0, 0, 0, 0, 0.02)
    style = [rng.choice(each) for each in choices]
    of_a, of_b = rng.uniform(-1, 1, 2) * rng.choice([0.1, 0.6, 1])
    ranges = [2 ** (bits(each) - FRACTION_BITS[each] - 2) for each in (a, b, result)]
    of_total = (of_a * ranges[0] + of_b * ranges[1] + rng.choice([0, 0, 3, 20, -26])) / ranges[2]
    operands = (a, 8, of_a), (b, 8, of_b), (result, 64, of_total)
    words = [random_words(rng, kind, (wave_size, n), style, centre) for kind, n, centre in operands]
    return np.concatenate([*words, np.zeros((wave_size, REGISTERS - INDEX), np.uint32)], 1).T


def moderate_registers(rng, wave_size, *elements):
    """For f16 factors and f32 totals, as real programs have them: finite, and either zero or of a
    moderate size. Some cases then get one operand that is not so."""
    registers = random_registers(rng, wave_size, *elements).copy()
    factors, totals = registers[:C].view(np.float16), registers[C:INDEX].view(np.float32)
    with np.errstate(all="ignore"):
        factors[~np.isfinite(factors)] = 0
        totals *= np.float32(2.0) ** rng.choice([0, 0, 6, 9])
        totals[~np.isfinite(totals) | (abs(totals) < 2.0**-100)] = rng.choice([0.0, -0.0])
        sizes = np.clip(abs(totals), 2.0**-40, np.nextafter(np.float32(2.0**60), 0))
        totals[:] = np.where(totals == 0, totals, np.copysign(sizes, totals))
    if rng.random() < 0.15:
        factors.flat[rng.integers(factors.size)] = rng.choice([np.inf, np.nan])
    if rng.random() < 0.15:
        totals[:4].flat[rng.integers(4 * wave_size)] = rng.choice([-1e-42, 1e-30, 3e38, np.nan])
    return registers


def widened(codes, element):
    """As the bits of floats. A NaN keeps its payload."""
    codes = codes.astype(np.uint32)
    if element != "f16":
        return codes << 32 - bits(element)
    numbers = codes.astype(np.uint16).view(np.float16).astype(np.float32)
    nans = (codes & 0x8000) << 16 | 0x7F800000 | (codes & 0x3FF) << 13
    return np.where(np.isnan(numbers), nans, numbers.view(np.uint32))


def assert_same(got, wanted, target):
    if target in ("gfx908", "gfx90a"):  # nothing is published about their NaNs
        got, wanted = (np.where(np.isnan(x.view(np.float32)), 0x7FC00000, x) for x in (got, wanted))
    wrong = np.argwhere(got != wanted)
    assert [f"{at}: {got[*at]:08x}, not {wanted[*at]:08x}" for at in wrong[:5]] == [], len(wrong)


def check_product(gpu, use, count, draw=random_registers):
    rng, cases = np.random.default_rng(0), []
    while len(cases) * use.blocks * use.size**2 < count:
        registers = draw(rng, use.wave_size, use.a, use.b, use.result)
        registers[:C] = registers[:C, np.arange(use.wave_size) % (16 if use.major == 11 else 64)]
        pairs = rng.choice([4, 8, 9, 12, 13, 14], (8, use.wave_size))
        registers[INDEX] = sum(pair << 4 * n for n, pair in enumerate(pairs))
        cases.append(registers)
    text = through_accumulators(use) if use.target == "gfx908" else use.text()
    types = use.floats[use.a], use.floats[use.b]
    sums = BY_TARGET[use.target](*types, use.result, use.name.endswith("_1k"))
    for before, after in zip(cases, run_in_loop(gpu, use.wave_size, text, cases), strict=True):
        c = widened(use.result_codes(before, D if use.sparse else C), use.result)
        got = widened(use.result_codes(after, D), use.result)
        assert_same(got, sums(*use.factors(before), c), use.target)


def modelled_uses():
    uses = (Use(target, size, name) for target, size in MACHINES for name in mnemonics(target))
    narrow = (use for use in uses if use.a in FRACTION_BITS and use.a != "f32")
    return [use for use in narrow if not use.name.startswith("v_smfmac")]


def label(use):
    return f"{use.target}-{use.wave_size}-{use.name}"


UNITS = [
    Use("gfx908", 64, "v_mfma_f32_16x16x16f16"),
    Use("gfx908", 64, "v_mfma_f32_4x4x2bf16"),
    Use("gfx90a", 64, "v_mfma_f32_16x16x16f16"),
    Use("gfx90a", 64, "v_mfma_f32_16x16x8bf16"),
    Use("gfx90a", 64, "v_mfma_f32_4x4x4bf16_1k"),
    Use("gfx942", 64, "v_mfma_f32_16x16x16_f16"),
    Use("gfx942", 64, "v_mfma_f32_32x32x8_bf16"),
    Use("gfx942", 64, "v_mfma_f32_16x16x8_xf32"),
    Use("gfx942", 64, "v_mfma_f32_16x16x32_bf8_fp8"),
    *(
        Use(target, 32, f"v_wmma_{result}_16x16x16_{factor}")
        for target in ("gfx1100", "gfx1201")
        for factor in ("f16", "bf16")
        for result in ("f32", factor)
    ),
    Use("gfx1201", 64, "v_swmmac_f32_16x16x32_fp8_bf8"),
]


@pytest.mark.parametrize("count", [15_000, MILLION])
@pytest.mark.parametrize("use", UNITS, ids=label)
def test_each_unit(gpus, use, count):
    check_product(gpus(use.target, "1"), use, count)


def has_shortcut(use):
    is_of_halves = (use.a, use.result) == ("f16", "f32") and not use.sparse
    return is_of_halves and use.target in ("gfx942", "gfx1100", "gfx1201")


@pytest.mark.parametrize("count", [60_000, MILLION])
@pytest.mark.parametrize("use", list(filter(has_shortcut, UNITS)), ids=label)
def test_each_shortcut(gpus, use, count):
    check_product(gpus(use.target, "1"), use, count, moderate_registers)


@pytest.mark.conformance
@pytest.mark.parametrize("use", modelled_uses(), ids=label)
def test_each_mnemonic(gpus, use):
    check_product(gpus(use.target, "1"), use, 20_000)
    if has_shortcut(use):
        check_product(gpus(use.target, "1"), use, 100_000, moderate_registers)


def random_floats(rng, dtype, shape, centre):
    """About two to the power `centre`. Half have few bits, which makes for ties and cancelling."""
    digits = np.finfo(dtype).nmant + 1
    whole = rng.integers(-(2**digits), 2**digits, shape)
    whole &= np.where(rng.random(shape) < 0.5, -4 << digits - 4 | 1, -1)
    exponents = centre - digits + rng.normal(size=shape) * rng.choice([0.5, 4, 30])
    numbers = np.ldexp(whole, exponents.astype(np.int32)).astype(dtype)
    is_special = rng.random(shape) < rng.choice([0, 0, 0.05])
    return np.where(is_special, rng.choice([0, np.inf, -np.inf, np.nan], shape), numbers).astype(
        dtype
    )


@pytest.mark.parametrize("count", [5_000, MILLION])
@pytest.mark.parametrize(
    "use",
    [Use("gfx942", 64, "v_mfma_f32_16x16x4_f32"), Use("gfx90a", 64, "v_mfma_f64_16x16x4f64")],
    ids=label,
)
def test_wide_factors_are_fused_in_order(gpus, use, count):
    """Against the C library's `fma`. Nothing is published about which NaN these units give."""
    dtype, rng, cases = FLOATS[use.result], np.random.default_rng(0), []
    fma = ctypes.CDLL("libm.so.6")["fma" if dtype is np.float64 else "fmaf"]
    fma.restype = np.ctypeslib.as_ctypes_type(dtype)
    fma.argtypes = [fma.restype] * 3
    per_register, widest = 4 / np.dtype(dtype).itemsize, np.finfo(dtype).maxexp
    with np.errstate(all="ignore"):
        while len(cases) * use.size**2 < count:
            of_a, of_b = rng.uniform(-widest, widest, 2) * rng.choice([0.05, 0.7])
            operands = (B - A, of_a), (C - B, of_b), (D - C, of_a + of_b)
            parts = [random_floats(rng, dtype, (64, int(n * per_register)), x) for n, x in operands]
            cases.append(np.concatenate(parts, 1).view(np.uint32).T)
        afters = run_in_loop(gpus(use.target, "1"), 64, use.text(), cases)
        for before, after in zip(cases, afters, strict=True):
            (a, b), total = use.factors(before), use.result_in(before, C)
            for k in range(use.depth):
                total = np.frompyfunc(fma, 3, 1)(a[..., k], b[..., k], total)
            got, wanted = use.result_in(after, D), total.astype(np.float64)
            np.testing.assert_array_equal(got, wanted)
            assert (np.signbit(got) == np.signbit(wanted))[~np.isnan(wanted)].all()


DOTS = [
    (target, f"v_dot2_{result}_{factor}")
    for target in ("gfx1100", "gfx1201")
    for factor in ("f16", "bf16")
    for result in ("f32", factor)
]
DOTS += [("gfx1201", f"v_dot4_f32_{a}_{b}") for a, b in product(("fp8", "bf8"), repeat=2)]


@pytest.mark.parametrize("count", [10_000, MILLION])
@pytest.mark.parametrize(("target", "name"), DOTS)
def test_dots(gpus, target, name, count):
    """The long run gets hot, and so is partly compiled."""
    _, _, result, a, b = [*name.split("_"), name.rpartition("_")[2]][:5]
    rng = np.random.default_rng(0)
    cases = np.array([random_registers(rng, 64, a, b, result) for _ in range(count // 512 + 1)])
    text = "\n".join(f"{name} v{D + n}, v{A + n}, v{B + n}, v{C + n}" for n in range(8))
    after = run_in_loop(gpus(target), 64, text, cases)

    def factors(first, element):
        words = np.ascontiguousarray(cases[:, first : first + 8, :, None])
        with np.errstate(invalid="ignore"):
            return words.view(FLOATS[element]).astype(np.float64)

    def totals(registers, first):
        return widened(registers[:, first : first + 8] & 2 ** bits(result) - 1, result)

    sums = BY_TARGET[target](FLOATS[a], FLOATS[b], result)
    assert_same(totals(after, D), sums(factors(A, a), factors(B, b), totals(cases, C)), target)


@pytest.mark.parametrize(("numerics", "expected"), [(None, 0x425C0001), ("fast", 0x425C0000)])
def test_fast_numerics_add_small_integers_exactly_as_an_rdna3_card_does_not(numerics, expected):
    """-1 + 3 * 8 + 8 * 4, as a dot product, and as the first step of a matrix product."""
    use, registers = Use("gfx1100", 32, "v_wmma_f32_16x16x16_f16"), np.zeros((D, 32), np.uint32)
    registers[A], registers[B], registers[C:] = 0x48004200, 0x44004800, 0xBF800000
    cases = [(f"v_dot2_f32_f16 v{D}, v{A}, v{B}, v{C}", registers), (use.text(), registers)]
    with rukh.open("gfx1100", numerics=numerics) as gpu:
        assert run(gpu, 32, cases)[:, D, 0].tolist() == [expected] * 2


def test_unknown_numerics_are_refused():
    with pytest.raises(rukh.RukhError, match="no numerics 'quick'; give exact or fast"):
        rukh.open("gfx1100", numerics="quick")


@pytest.mark.parametrize("target", ["gfx1100", "gfx1201"])
@pytest.mark.parametrize(("overflow", "expected"), [(0, 0x7C00), (1, 0x7BFF)])
def test_fp16_overflow_mode(open_gpu, target, overflow, expected):
    use, registers = Use(target, 32, "v_wmma_f16_16x16x16_f16"), np.zeros((D, 32), np.uint32)
    registers[:C] = 0x7BFF7BFF
    cases = [(f"v_dot2_f16_f16 v{D}, v{A}, v{B}, v{C}", registers), (use.text(), registers)]
    after = run(open_gpu(target, "1"), 32, cases, fp16_overflow=overflow)
    assert (after[:, D, 0] & 0xFFFF).tolist() == [expected] * 2
