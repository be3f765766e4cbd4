"""Modifiers, halves of registers, constants and dual issue."""

import math
from functools import partial

import pytest

from tests.isa.semantics import reference
from tests.isa.semantics.harness import Case, Setting, check, judge, run
from tests.isa.semantics.numbers import BF16, F16, F32, F64
from tests.isa.semantics.test_instructions import alu_mnemonics
from tests.support.toolchain import FLUSH_BOTH

long = partial(pytest.param, marks=pytest.mark.conformance)


@pytest.fixture(params=["1", long("2")], ids="tier{}".format)
def tier(request):
    return request.param


@pytest.fixture(
    params=["gfx90a", "gfx1100", *map(long, ("gfx900", "gfx950", "gfx1030", "gfx1201"))]
)
def target(request):
    return request.param


def variants(setting, names, *options):
    """Each of the instructions that the target has, with each set of options."""
    present = [name for name in names.split() if name in alu_mnemonics(setting.target)]
    return [Case(name, setting, **option) for name in present for option in options]


def test_abs_and_neg(gpu, target):
    each = partial(variants, Setting(target))
    one = "v_cvt_i32_f32 v_floor_f64 v_cvt_f32_f16 v_cmp_class_f32 v_ldexp_f64 v_s_rcp_f16"
    two = "v_sub_f32 v_mul_f16 v_add_f64 v_cndmask_b32 v_cndmask_b16 v_cmp_lt_f64 v_fmac_f32"
    three = "v_fma_f32 v_fma_f16 v_fma_f64 v_med3_f32 v_div_fixup_f32"
    check(
        gpu,
        each(one, {"abs": (0,)}, {"neg": (0,)}, {"abs": (0,), "neg": (0,)})
        + each(two, {"abs": (0,), "neg": (1,)}, {"abs": (1,), "neg": (0, 1)})
        + each(three, {"abs": (2,), "neg": (0,)}, {"abs": (0, 1), "neg": (1, 2)})
        + each("v_div_scale_f32 v_div_scale_f64", {"neg": (0, 1)}, {"neg": (2,)}),
    )


@pytest.mark.parametrize("dx10_clamp", [True, False])
def test_float_clamp(gpu, target, dx10_clamp):
    names = "v_add_f32 v_mul_f16 v_fma_f64 v_max_f32 v_pk_add_f16 v_pk_mul_f32 v_fma_mixlo_f16"
    setting = Setting(target, dx10_clamp=dx10_clamp or target == "gfx1201")
    check(gpu, variants(setting, f"{names} v_cvt_f32_i32 v_s_sqrt_f32", {"clamp": True}))


def test_integer_clamp(gpu, target):
    setting = Setting(target)
    names = [n for n in alu_mnemonics(target) if reference.find(n, setting.major).saturates]
    check(gpu, variants(setting, " ".join(names), {"clamp": True}))


def test_output_scale(gpu, target):
    setting = Setting(target, denormals32=FLUSH_BOTH, denormals16_64=FLUSH_BOTH, ieee=False)
    options = {"omod": 2}, {"omod": 4, "clamp": True}, {"omod": 0.5}
    check(gpu, variants(setting, "v_add_f32 v_mul_f64 v_add_f16 v_cvt_f32_u32", *options))


def test_halves_of_registers(gpu, target):
    each = partial(variants, Setting(target))
    choices = [{"op_sel": chosen} for chosen in ((0,), (1, 3), (2,), (0, 1, 2, 3))]
    cases = each("v_fma_f16 v_mad_u16 v_med3_i16 v_div_fixup_f16", *choices)
    cases += each("v_add_i16 v_sub_nc_u16", *choices[:2])
    cases += each("v_pack_b32_f16 v_mad_i32_i16", {"op_sel": (0,)}, {"op_sel": (1,)})
    if target == "gfx1100":  # where the short encodings can name a half too
        cases += each("v_add_f16 v_fmac_f16 v_cndmask_b16 v_lshlrev_b16 v_xor_b16", *choices[:2])
        cases += each("v_mov_b16 v_cvt_f16_u16 v_sqrt_f16", {"op_sel": (0,)}, {"op_sel": (3,)})
        cases += each("v_cmp_lt_f16 v_cmp_class_f16 v_cmpx_gt_i16", {"op_sel": (1,)})
        cases += each("v_cvt_f32_f16 v_cvt_i32_i16", {"op_sel": (0,)})
        cases += each("v_cvt_f16_f32 v_sat_pk_u8_i16 v_dot2_f16_f16", {"op_sel": (3,)})
    check(gpu, cases)


def test_packed_operands(gpu, target):
    each = partial(variants, Setting(target))
    swaps = {"op_sel": (0,), "op_sel_hi": (1, 2)}, {"op_sel": (1, 2), "op_sel_hi": ()}
    signs = {"neg": (0,), "neg_hi": (1,)}, {"neg": (1, 2), "neg_hi": (0,), "op_sel": (1,)}
    floats = "v_pk_fma_f16 v_pk_add_f16 v_pk_fma_f32 v_pk_mul_f32"
    integers = "v_pk_sub_i16 v_pk_mad_u16 v_pk_ashrrev_i16"
    if target != "gfx950":  # whose dot products cannot choose halves
        floats, integers = f"{floats} v_dot2_f32_f16", f"{integers} v_dot2_i32_i16"
    either_sign = each(
        "v_dot4_i32_iu8 v_dot8_i32_iu4", {"neg": (0,)}, {"neg": (0, 1), "clamp": True}
    )
    check(gpu, each(f"{floats} {integers}", *swaps) + each(floats, *signs) + either_sign)


def test_mixed_precision(gpu, target):
    names = " ".join(
        f"v_{op}_mix{to}" for op in ("fma", "mad") for to in ("_f32", "lo_f16", "hi_f16")
    )
    options = (
        {"op_sel_hi": (0, 1, 2)},
        {"op_sel_hi": (0, 2), "op_sel": (2,), "neg": (0, 1)},
        {"op_sel_hi": (1,), "op_sel": (1,), "abs": (1, 2), "neg": (2,)},
    )
    check(gpu, variants(Setting(target), names, *options))


@pytest.mark.parametrize("target", ["gfx942", "gfx1201"])
def test_places_of_eight_bit_floats(gpu, target):
    case = partial(Case, setting=Setting(target))
    cases = [case("v_cvt_pk_fp8_f32", op_sel=(3,), neg=(1,))]
    for byte in (1, 2, 3):
        read, write = f"src0_sel:BYTE_{byte}", f"op_sel:[0,0,{byte & 1},{byte >> 1}]"
        if target == "gfx1201":
            read = write = f"byte_sel:{byte}"
        cases.append(case("v_cvt_f32_bf8", byte=byte, extra=read))
        cases.append(case("v_cvt_sr_fp8_f32", byte=byte, extra=write))
    check(gpu, cases)


@pytest.mark.parametrize("target", ["gfx950"])
def test_places_in_scaled_conversions(gpu, target):
    def case(name, **options):
        return Case(f"v_cvt_scalef32_{name}", Setting(target), **options)

    cases = [
        case("pk_fp8_f32", op_sel=(3,), neg=(0,), abs=(1,)),
        case("pk_f32_bf8", op_sel=(0,)),
        case("pk_bf16_fp8", constants={1: ("4.0", F32.encode(4))}),
        case("f32_fp8", byte=1, extra="op_sel:[1,0,0]"),
        case("pk_f16_fp4", byte=2, extra="op_sel:[0,1,0]"),
        case("pk_fp4_f32", byte=1, extra="op_sel:[0,0,1,0]"),
        case("pk_fp4_bf16", byte=3, extra="op_sel:[0,0,1,1]"),
        case("sr_bf8_f16", byte=2, extra="op_sel:[0,0,0,1]"),
    ]
    check(gpu, cases)


def constants(kind, *values):
    return [(repr(value), kind.encode(value)) for value in values]


INTEGERS = [("64", 64), ("-16", 2**64 - 16)]
FLOATS = (0.5, -1.0, 2.0, -4.0)
OVER_TWO_PI = "0.15915494"


def test_inline_constants(gpu, target):
    halves = [*constants(F16, *FLOATS), (OVER_TWO_PI, F16.encode(1 / math.tau))]
    words = [*constants(F32, *FLOATS), (OVER_TWO_PI, F32.encode(1 / math.tau)), *INTEGERS]
    doubles = [*constants(F64, *FLOATS), ("0.15915494309189532", 0x3FC45F306DC9C882), *INTEGERS]
    low_halves = [*halves, ("64", 64), ("-16", 2**32 - 16)]
    cases = []
    for names, choices in {
        "v_add_f16 v_fma_f16 v_cmp_lt_f16 s_add_f16 v_pk_add_f16": low_halves,
        "v_mul_lo_u16 v_pk_sub_u16": INTEGERS,
        "v_add_f32 v_xor_b32 s_xor_b32 v_cndmask_b32": words,
        "v_add_f64 v_cmp_lt_u64 s_xor_b64 s_ashr_i64 v_mov_b64": doubles,
    }.items():
        cases += variants(Setting(target), names, *({"constants": {0: c}} for c in choices))
    third = [{"constants": {2: choice}} for choice in INTEGERS]
    cases += variants(Setting(target), "v_mad_u64_u32 v_mad_i64_i32 v_bfe_i32", *third)
    mixed = {"constants": {1: halves[0], 2: words[1]}, "op_sel_hi": (1,)}
    cases += variants(Setting(target), "v_fma_mix_f32", mixed)
    broadcast = {"constants": {1: words[3]}, "op_sel_hi": (0,)}
    check(gpu, cases + variants(Setting(target), "v_pk_mul_f32", broadcast))


@pytest.mark.parametrize("target", ["gfx950"])
def test_bf16_constants(gpu, target):
    options = [{"constants": {0: choice}} for choice in constants(BF16, *FLOATS)]
    check(gpu, variants(Setting(target), "v_cvt_f32_bf16", *options))


def test_literals(gpu, target):
    cases = []
    for names, text, bits in (
        ("v_add_f16 v_cmp_lt_u16", "0xc248", 0xC248),
        ("v_add_f32 v_and_b32 s_add_u32 s_add_f32", "0xc0490fdb", 0xC0490FDB),
        ("v_floor_f64 v_cmp_lt_f64", "0xc00921fb", 0xC00921FB << 32),
        ("s_mov_b64 s_and_b64 v_cmp_lt_u64", "0x80000001", 0x80000001),
        ("s_ashr_i64 v_cmp_lt_i64", "-1000", 2**64 - 1000),
    ):
        cases += variants(Setting(target), names, {"constants": {0: (text, bits)}})
    if Setting(target).major >= 10:
        wide = {"constants": {1: ("0x4248c500", 0x4248C500)}}
        cases += variants(Setting(target), "v_pk_add_f16 v_pk_sub_u16 v_fma_f32 v_add3_u32", wide)
    check(gpu, cases)


def test_masks_in_other_registers(gpu, target):
    """The carry in and out go through s[48:49] and s[50:51], and VCC is not touched."""
    setting = Setting(target)
    vcc, move = setting.mask("vcc"), f"s_mov_b{setting.lanes}"
    first, second = ("s[48:49]", "s[50:51]") if setting.lanes == 64 else ("s48", "s50")
    names = "v_addc_co_u32 v_sub_co_ci_u32 v_add_co_u32 v_cmp_le_i32 v_mad_u64_u32 v_div_scale_f32"
    cases = variants(setting, names, {})
    for case in cases:
        text = case.text.replace(vcc, second, 1).replace(vcc, first)
        case.text = f"{move} {first}, {vcc}\n{move} {vcc}, 0\n{text}\n{move} {vcc}, {second}"
    check(gpu, cases)


@pytest.mark.parametrize("target", ["gfx1100", long("gfx1201")])
def test_dual_issue(gpu, target):
    """The second half works on the second register of each group."""
    setting = Setting(target)
    either = "fmac_f32 fmaak_f32 fmamk_f32 mul_f32 add_f32 sub_f32 subrev_f32 mul_dx9_zero_f32"
    either += " mov_b32 cndmask_b32" + (" max_f32 min_f32" if target == "gfx1100" else "")
    firsts = variants(setting, " ".join(f"v_{name}" for name in either.split()), {})
    firsts += [Case(f"v_dot2acc_f32_{kind}", setting) for kind in ("f16", "bf16")]
    only_second = variants(setting, "v_add_nc_u32 v_lshlrev_b32 v_and_b32", {})
    pairs = list(zip([*firsts, *firsts[:3]], [*firsts[5:], *firsts[:5], *only_second], strict=True))

    def half(case, shift):
        text = case.text.replace("v_", "v_dual_", 1).removesuffix(", vcc_lo")
        for number in (4, 8, 16):
            text = text.replace(f"v{number}", f"v{number + shift}")
        return text

    def word(row, n):
        return row._replace(**{f: getattr(row, f) >> 32 * n & 0xFFFFFFFF for f in row._fields[:4]})

    texts = [f"{half(x, 0)} :: {half(y, 1)}" for x, y in pairs]
    rows = pairs[0][0].rows
    for pair, results in zip(pairs, run(gpu, setting, texts, [rows] * len(texts)), strict=True):
        for n, case in enumerate(pair):
            own = [(got >> 32 * n & 0xFFFFFFFF, flag) for got, flag in results]
            assert judge(case, [word(row, n) for row in rows], own) is None

    (swapped,) = run(gpu, setting, ["v_dual_mov_b32 v16, v17 :: v_dual_mov_b32 v17, v16"], [rows])
    for row, (got, _) in zip(rows, swapped, strict=True):
        before = [word(row, n).old for n in (0, 1)]
        assert [got & 0xFFFFFFFF, got >> 32 & 0xFFFFFFFF] == before[:: -1 if row.active else 1]
