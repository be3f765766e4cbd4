"""Directed rounding, against exact rational arithmetic."""

import math
from fractions import Fraction
from functools import partial

import numpy as np
import pytest

import rukh
from tests.isa.general.harness import Setting, both_tiers, check, span

NEAREST, UP, DOWN, TOWARD_ZERO = range(4)
KINDS = {"f16": np.float16, "f32": np.float32, "f64": np.float64, "i32": np.int32, "u32": np.uint32}


def rounded(exact, kind, direction):
    limits = np.finfo(kind)
    size = abs(exact)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, limits.minexp) - limits.nmant)
    outward = direction == (UP if exact > 0 else DOWN)
    size = (math.ceil if outward else math.floor)(size / step) * step
    if size > Fraction(float(limits.max)):
        size = math.inf if outward else limits.max
    return kind(float(size) if exact > 0 else -float(size))


def fused(kind, direction, a, b=1.0, c=None):
    """Without `c` there is no sum, so a zero keeps the product's sign."""
    a, b = float(a), float(b)
    if not all(map(math.isfinite, (a, b, c or 0))):
        return kind(float(c) if math.isfinite(a) and math.isfinite(b) else a * b + float(c or 0))
    if exact := Fraction(a) * Fraction(b) + Fraction(float(c or 0)):
        return rounded(exact, kind, direction)
    signs = [np.signbit(a) != np.signbit(b), *([] if c is None else [np.signbit(c)])]
    return kind(-0.0 if (any if direction == DOWN else all)(signs) else 0.0)


def operands(chance, kind, count):
    """Of every size, with a share of edges and of numbers near 1, where sums interact."""
    anything = np.frombuffer(chance.bytes(count * np.dtype(kind).itemsize), kind)
    if not issubclass(kind, np.floating):
        return anything
    limits = np.finfo(kind)
    edges = [0, 1, 0.5, limits.max, limits.smallest_normal, limits.smallest_subnormal, np.inf]
    edges = chance.choice(np.array(edges, kind), count) * chance.choice([-1, 1], count).astype(kind)
    choices = np.nan_to_num(anything), edges, *chance.normal(size=(2, count)).astype(kind)
    return np.choose(chance.integers(4, size=count), choices)


OPERATIONS = {
    "add": (2, lambda a, b: (a, 1, b)),
    "sub": (2, lambda a, b: (a, 1, -b)),
    "mul": (2, lambda a, b: (a, b)),
    "fma": (3, lambda a, b, c: (a, b, c)),
    "cvt": (1, lambda a: (a,)),
}


def arithmetic(wave, name, direction):
    _, verb, result, *source = name.split("_")
    result, source = KINDS[result], KINDS[(source or [result])[0]]
    count, as_fma = OPERATIONS[verb]
    values = [operands(wave.chance, source, wave.size) for _ in range(count)]
    with np.errstate(all="ignore"):
        if count > 1:  # some lanes cancel, exactly or all but
            values[-1][::8] = -(values[0] * values[1] if count == 3 else values[0])[::8]
            values[-1][np.isnan(values[-1])] = 1
        expected = np.array(
            [fused(result, direction, *as_fma(*x)) for x in zip(*values, strict=True)]
        )

    def registers(array):
        bits = array.view(f"u{array.itemsize}").astype(np.uint64)
        return bits.view(np.uint32).reshape(-1, 2).T[: max(array.itemsize // 4, 1)]

    texts = [span("v", 20, len(registers(expected)))]
    for n, array in enumerate(values):
        words = registers(array)
        wave.v[8 + 2 * n :][: len(words)] = words
        texts.append(span("v", 8 + 2 * n, len(words)))
    wave.v[20] = 0
    wave["exec"] = sum(1 << int(lane) for lane in np.flatnonzero(~np.isnan(expected)))
    yield f"s_round_mode {direction * 5}\n{name} {', '.join(texts)}\ns_round_mode 0"
    for n, word in enumerate(registers(expected)):
        wave.write(20 + n, word)


NAMES = [f"v_{verb}_f{bits}" for verb in ("add", "mul", "fma") for bits in (16, 32, 64)]
NAMES += ["v_sub_f32", "v_cvt_f16_f32", "v_cvt_f32_f64", "v_cvt_f32_i32", "v_cvt_f32_u32"]


def run(open_gpu, *cases, tier="1"):
    check(open_gpu("gfx1030", tier), Setting("gfx1030", 64), cases)


def test_one_direction_for_each_width(open_gpu):
    chosen = ("v_add_f32", DOWN), ("v_fma_f64", UP), ("v_cvt_f16_f32", TOWARD_ZERO)
    run(open_gpu, *(partial(arithmetic, name=n, direction=d) for n, d in chosen * 8))


@pytest.mark.conformance
@pytest.mark.parametrize("direction", [UP, DOWN, TOWARD_ZERO])
def test_every_operation(open_gpu, direction):
    run(open_gpu, *(partial(arithmetic, name=name, direction=direction) for name in NAMES * 40))


@both_tiers
def test_each_width_has_its_own_mode(open_gpu, tier):
    def add_a_little(wave):
        wave.v[8], wave.v[9], wave.v[10], wave.v[11], wave.v[21] = 0x3F800000, 1, 0x3C00, 1, 0
        yield f"""
            s_round_mode {UP}
            v_add_f32 v20, v8, v9
            v_add_f16 v21, v10, v11
            v_max_f32 v22, v8, v9"""
        for register, value in (20, 0x3F800001), (21, 0x3C00), (22, 0x3F800000):
            wave.write(register, value)

    run(open_gpu, add_a_little, tier=tier)


def test_half_overflow_may_clamp_while_infinity_stays(open_gpu):
    def double(wave):
        wave.v[8], wave.v[20] = np.where(wave.lanes % 2, 0xFA00, 0x7C00), 0
        yield "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), 1\nv_add_f16 v20, v8, v8"
        wave.write(20, np.where(wave.lanes % 2, 0xFBFF, 0x7C00))

    run(open_gpu, double)


def of_bits(wave, text, mode, given, wanted):
    """Runs one instruction from v8 to v20, under MODE's rounding and FP16_OVFL bits."""
    wave.v[8], wave.v[20] = given, 0
    yield f"""
        s_round_mode {mode & 15}
        s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), {mode >> 23}
        {text}
        s_round_mode 0"""
    wave.write(20, wanted)


def run_on_gfx1201(open_gpu, tier, rows):
    cases = [partial(of_bits, text=t, mode=m, given=g, wanted=w) for t, m, g, w in rows]
    check(open_gpu("gfx1201", tier), Setting("gfx1201", 32), cases)


@both_tiers
def test_fp16_ovfl_governs_every_half_result(open_gpu, tier):
    """The first row is rocjitsu's capture, and the rest follow the rules that it measured."""
    rows = [
        ("v_max_num_f16 v20, v8, v8 mul:2", 0x7BFF, 0x7BFF),
        ("v_max_num_f16 v20, v8, v8 mul:2", 0xFC00, 0xFC00),
        ("v_rcp_f16 v20, v8", 0x0001, 0x7BFF),
        ("v_rcp_f16 v20, v8", 0x8000, 0xFBFF),
        ("v_log_f16 v20, v8", 0x0000, 0xFBFF),
        ("v_exp_f16 v20, v8", 0x5C00, 0x7BFF),
        ("v_exp_f16 v20, v8", 0x7C00, 0x7C00),
        ("v_dot2_f16_f16 v20, v8, v8, 0", 0x7BFF7BFF, 0x7BFF),
        ("v_fma_mixlo_f16 v20, v8, v8, 0", 0x7F000000, 0x7BFF),
        ("v_div_fixup_f16 v20, v8, 1.0, -2.0", 0x7C00, 0xFBFF),
    ]
    saturating = [(text, 1 << 23, given, wanted) for text, given, wanted in rows]
    plain = [("v_rcp_f16 v20, v8", 0, 1, 0x7C00), (rows[0][0], 0, 0x7BFF, 0x7C00)]
    run_on_gfx1201(open_gpu, tier, saturating + plain)


@both_tiers
def test_an_invalid_division_gives_the_manuals_nan(open_gpu, tier):
    text = "v_div_fixup_f32 v20, 1.0, v8, v8"
    run_on_gfx1201(open_gpu, tier, [(text, 0, given, 0xFFC00000) for given in (0, 0x7F800000)])


@both_tiers
def test_omod_rounds_only_where_it_overflows(open_gpu, tier):
    """By the rules that rocjitsu measured on gfx1201."""
    double, halve = (f"v_max_num_f32 v20, v8, v8 {omod}" for omod in ("mul:2", "div:2"))
    largest, infinity, minus = 0x7F7FFFFF, 0x7F800000, 1 << 31
    rows = [
        (double, UP, 0x3F800001, 0x40000001),
        (double, UP, largest, infinity),
        (double, UP, minus | largest, minus | largest),
        (double, DOWN, largest, largest),
        (double, DOWN, minus, 0),
        (double, TOWARD_ZERO, infinity, infinity),
        (halve, UP, 0x00FFFFFF, 0),
        (halve, NEAREST, minus | 0x00FFFFFF, minus),
    ]
    run_on_gfx1201(open_gpu, tier, rows)


def test_a_conversion_rounds_as_the_field_of_its_result_says(open_gpu):
    """By the rules that rocjitsu measured on gfx1201. The double is just over one."""

    def double_to_float(wave, mode, wanted):
        wave.v[9] = 0x3FF00000
        yield from of_bits(wave, "v_cvt_f32_f64 v20, v[8:9]", mode, 1, wanted)

    def to_byte(wave):
        yield from of_bits(wave, "v_cvt_pk_u8_f32 v20, v8, 0, 0", UP, 0x40100000, 3)  # 2.25

    fields = (UP, 0x3F800001), (UP << 2, 0x3F800000)
    run(open_gpu, to_byte, *(partial(double_to_float, mode=m, wanted=w) for m, w in fields))


def test_an_instruction_that_cannot_follow_the_mode_says_so(open_gpu):
    def convert(wave):
        yield f"s_round_mode {UP}\nv_cvt_pknorm_i16_f32 v20, v8, v9"

    with pytest.raises(rukh.KernelError, match="only for rounding to nearest"):
        run(open_gpu, convert)
