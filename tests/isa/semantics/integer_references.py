"""References for the integer instructions."""

import operator
from functools import partial

from tests.isa.semantics.numbers import Integer, named
from tests.isa.semantics.reference import define

I32 = named("i32")
saturating = partial(define, saturates=True)
OLD, NEW = range(6, 9), range(9, 13)


def digits(value, the):
    """The bits of the mnemonic's type, the highest first."""
    return format(the.type.encode(value), f"0{the.type.bits}b")


def with_scc(pattern, signature, function):
    """SCC says whether the result, once wrapped, is not zero."""

    @define(pattern, signature)
    def reference(*operands, the):
        result = function(*operands, the=the)
        return result, the.type.encode(result) != 0


# Moves and logic.

define(r"[sv]_mov_b\d+|v_accvgpr_(read|write|mov)_b32", "T = T", lambda a: a)
define("s_movk_i32", "T = imm", lambda imm: imm)
define(r"s_cmov_b\d+", "T = T old c", lambda a, old, scc: a if scc else old)
define("s_cmovk_i32", "T = imm old c", lambda imm, old, scc: imm if scc else old)
define(r"s_cselect_b\d+", "T = T T c", lambda a, b, scc: a if scc else b)
define(r"v_cndmask_b\d+", "T = T T c", lambda a, b, vcc: b if vcc else a)

for name, function in {
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "nand": lambda a, b: ~(a & b),
    "nor": lambda a, b: ~(a | b),
    "xnor": lambda a, b: ~(a ^ b),
    "(andn2|and_not1)": lambda a, b: a & ~b,
    "(orn2|or_not1)": lambda a, b: a | ~b,
}.items():
    define(rf"v_{name}_b\d+", "T = T T", function)
    with_scc(rf"s_{name}_b\d+", "T c = T T", lambda a, b, the, function=function: function(a, b))

define(r"v_not_b\d+", "T = T", operator.invert)
with_scc(r"s_not_b\d+", "T c = T", lambda a, the: ~a)
define("v_or3_b32", "T = T T T", lambda a, b, c: a | b | c)
define("v_xor3_b32", "T = T T T", lambda a, b, c: a ^ b ^ c)
define("v_and_or_b32", "T = T T T", lambda a, b, c: a & b | c)
define("v_bfi_b32", "T = T T T", lambda a, b, c: (b ^ c) & a ^ c)
define("v_prng_b32", "T = T", lambda a: 2 * a ^ (197 if a >= 2**31 else 0))


@define(r"v_bitop3_b\d+", "T = T T T")
def by_truth_table(a, b, c, the):
    rows = zip(digits(a, the), digits(b, the), digits(c, the), strict=True)
    return int("".join(str(the.table >> int("".join(row), 2) & 1) for row in rows), 2)


# Shifts and fields.


def left(a, count, the):
    return a * 2 ** (count % the.type.bits)


def right(a, count, the):
    return a // 2 ** (count % the.type.bits)


for name, shift in {"lshl": left, "[la]shr": right}.items():
    with_scc(rf"s_{name}_[bi]\d+", "T c = T u32", shift)
    define(rf"v_{name}_[bi]\d+", "T = T u32", shift)
    for width, count in (("16", "u16"), ("(32|64)", "u32")):
        reverse = partial(lambda count, a, the, shift: shift(a, count, the), shift=shift)
        define(f"v_{name}rev_[bi]{width}", f"T = {count} T", reverse)

define("v_lshl_or_b32", "T = T T T", lambda a, b, c, the: left(a, b, the) | c)
define("v_lshl_add_u32", "T = T T T", lambda a, b, c, the: left(a, b, the) + c)
define("v_lshl_add_u64", "T = T u32 T", lambda a, b, c: a * 2 ** (b % 8) + c)
define("v_add_lshl_u32", "T = T T T", lambda a, b, c, the: left(a + b, c, the))
define("v_alignbit_b32", "T = T T T", lambda a, b, c: (a * 2**32 + b) // 2 ** (c % 32))
define("v_alignbyte_b32", "T = T T T", lambda a, b, c: (a * 2**32 + b) // 256 ** (c % 4))
define(r"[sv]_bfm_b\d+", "T = u32 u32", lambda a, b, the: left(left(1, a, the) - 1, b, the))
define(r"s_bitset0_b\d+", "T = u32 old", lambda a, old, the: old & ~left(1, a, the))
define(r"s_bitset1_b\d+", "T = u32 old", lambda a, old, the: old | left(1, a, the))
define(r"s_bitcmp0_b\d+", "c = T u32", lambda a, b, the: right(a, b, the) % 2 == 0)
define(r"s_bitcmp1_b\d+", "c = T u32", lambda a, b, the: right(a, b, the) % 2 == 1)
define(r"s_sext_i32_i\d+", "i32 = u32", lambda a, the: the.type.decode(a))
define("v_cvt_[iu]32_[iu]16", "i32 = T", lambda a: a)


def field(a, start, width, the):
    return Integer(width, the.type.signed).decode(right(a, start, the)) if width else 0


define("v_bfe_[iu]32", "T = T u32 u32", lambda a, b, c, the: field(a, b, c % 32, the))
with_scc(r"s_bfe_[iu]\d+", "T c = T u32", lambda a, b, the: field(a, b, (b >> 16) % 128, the))


@define("s_pack_[lh][lh]_b32_b16", "2xu16 = 2xu16 2xu16")
def pack(a, b, the):
    return a[the.name[7] == "h"], b[the.name[8] == "h"]


@define("v_perm_b32", "4xu8 = 4xu8 4xu8 4xu8")
def permute(a, b, selectors):
    choices = [*b, *a, *(255 * (byte >= 128) for byte in (*b, *a)[1::2]), 0, 255]
    return [choices[min(selector, 13)] for selector in selectors]


# Counting and searching.


def sign_run(a, the):
    text = digits(a, the)
    return text.find("0" if text[0] == "1" else "1")


def quads(a, the):
    text = digits(a, the)
    return ["1" if "1" in text[n : n + 4] else "0" for n in range(0, len(text), 4)]


define(r"s_brev_b\d+|v_bfrev_b32", "T = T", lambda a, the: int(digits(a, the)[::-1], 2))
with_scc(r"s_bcnt[01]_i32_b\d+", "i32 c = T", lambda a, the: digits(a, the).count(the.name[6]))
define("v_bcnt_u32_b32", "T = T T", lambda a, b, the: digits(a, the).count("1") + b)
define(r"s_ff0_i32_b\d+", "i32 = T", lambda a, the: digits(a, the)[::-1].find("0"))
define(r"s_ff1_.*|[sv]_ctz_.*|v_ffbl_b32", "i32 = T", lambda a, the: digits(a, the)[::-1].find("1"))
define(
    r"s_flbit_i32_b\d+|[sv]_clz_.*|v_ffbh_u32", "i32 = T", lambda a, the: digits(a, the).find("1")
)
define("(s_flbit|[sv]_cls|v_ffbh)_i32(_i64)?", "i32 = T", sign_run)
with_scc(r"s_quadmask_b\d+", "T c = T", lambda a, the: int("".join(quads(a, the)), 2))
with_scc(r"s_wqm_b\d+", "T c = T", lambda a, the: int("".join(quads(a, the)), 16) * 15)
define("s_bitreplicate_b64_b32", "b64 = T", lambda a, the: int(digits(a, the), 4) * 3)


@define("v_mbcnt_(lo|hi)_u32_b32", "T = T T")
def lanes_below(mask, total, the):
    first = 32 if "hi" in the.name else 0
    return total + sum(mask >> lane - first & 1 for lane in range(first, the.lane))


# Arithmetic.


def carrying(total):
    return total, not 0 <= total < 2**32


def overflowing(total):
    return total, not -(2**31) <= total < 2**31


for name, function in {
    "add": operator.add,
    "sub": operator.sub,
    "subrev": lambda a, b: b - a,
}.items():

    def carries(a, b, carry=0, function=function, sign=1 if name == "add" else -1):
        return carrying(function(a, b) + sign * carry)

    def overflows(a, b, function=function):
        return overflowing(function(a, b))

    chained = {"add": "addc", "sub": "subb", "subrev": "subbrev"}[name]
    saturating(rf"v_{name}_nc_[iu]\d+|v_{name}_[iu]16", "T = T T", function)
    saturating(f"v_{name}_[iu]32", "T = T T", function, majors=NEW)
    define(f"v_{name}_[iu]32", "u32 c = u32 u32", carries, majors=OLD)
    saturating(f"v_{name}_co_u32", "T c = T T", carries)
    saturating(f"v_({chained}(_co)?|{name}_co_ci)_u32", "T c = T T c", carries)
    define(f"s_{name}(_co)?_u32", "T c = T T", carries)
    define(f"s_({chained}|{name}_co_ci)_u32", "T c = T T c", carries)
    define(f"s_{name}(_co)?_i32", "T c = T T", overflows)
    define(f"s_{name}_nc_u64", "T = T T", function)

define("s_addk(_co)?_i32", "T c = imm old", lambda imm, old: overflowing(imm + old))
define("s_mulk_i32", "T = imm old", operator.mul)
define(r"s_lshl\d_add_u32", "T c = T T", lambda a, b, the: carrying(a * 2 ** int(the.name[6]) + b))
with_scc("s_abs_i32", "T c = T", lambda a, the: abs(a))
with_scc("s_absdiff_i32", "T c = T T", lambda a, b, the: abs(I32.decode(a - b)))
define("v_add3_u32", "T = T T T", lambda a, b, c: a + b + c)
define("v_xad_u32", "T = T T T", lambda a, b, c: (a ^ b) + c)

define(r"s_mul_[iu]\d+|v_mul_lo_[iu]\d+", "T = T T", operator.mul)
define("[sv]_mul_hi_[iu]32", "T = T T", lambda a, b: a * b // 2**32)
saturating("v_mad(_legacy)?_[iu]16", "T = T T T", lambda a, b, c: a * b + c)
for sign in "iu":
    word, short, long = f"{sign}32", f"{sign}24", f"{sign}64"
    saturating(f"v_mul_{word}_{short}", f"{word} = T T", operator.mul)
    define(f"v_mul_hi_{word}_{short}", f"{word} = T T", lambda a, b: a * b // 2**32)
    saturating(f"v_mad_{word}_{sign}(16|24)", f"{word} = T T {word}", lambda a, b, c: a * b + c)

    @saturating(f"v_mad(_co)?_{long}_{word}", f"{long} c = T T {long}")
    def with_bit_64(a, b, c):
        return a * b + c, (a * b + c) >> 64 & 1


define("s_min_[iu]32", "T c = T T", lambda a, b: (min(a, b), a < b))
define("s_max_[iu]32", "T c = T T", lambda a, b: (max(a, b), a >= b))
define(r"v_min_[iu]\d+", "T = T T", lambda *values: min(values))
define(r"v_max_[iu]\d+", "T = T T", lambda *values: max(values))
define(r"v_min3_[iu]\d+", "T = T T T", lambda *values: min(values))
define(r"v_max3_[iu]\d+", "T = T T T", lambda *values: max(values))
define(r"v_med3_[iu]\d+", "T = T T T", lambda *values: sorted(values)[1])
define("v_minmax_[iu]32", "T = T T T", lambda a, b, c: max(min(a, b), c))
define("v_maxmin_[iu]32", "T = T T T", lambda a, b, c: min(max(a, b), c))

for name, function in {
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "(ne|lg)": operator.ne,
    "gt": operator.gt,
    "ge": operator.ge,
    "f": lambda a, b: False,
    "t": lambda a, b: True,
}.items():
    define(rf"[sv]_cmp_{name}_[iu]\d+", "c = T T", function)
    define(f"s_cmpk_{name}_i32", "c = old imm", function)
    define(f"s_cmpk_{name}_u32", "c = old uimm", function)

# The parts of words.


def distance(a, b, the):
    masked = the.name.startswith("v_m")
    return sum(abs(x - y) for x, y in zip(a, b, strict=True) if y or not masked)


def sliding_distances(a, b, totals, the):
    return [distance(a[n : n + 4], b, the) + total for n, total in enumerate(totals)]


def dot(a, b, total):
    return sum(map(operator.mul, a, b)) + total


saturating("v_m?sad_u8", "u32 = 4xT 4xT u32", lambda a, b, c, the: distance(a, b, the) + c)
saturating("v_sad_u16", "u32 = 2xT 2xT u32", lambda a, b, c, the: distance(a, b, the) + c)
saturating("v_sad_u32", "T = T T T", lambda a, b, c: abs(a - b) + c)
saturating("v_sad_hi_u8", "u32 = 4xT 4xT u32", lambda a, b, c, the: distance(a, b, the) * 65536 + c)
saturating("v_m?qsad_pk_u16_u8", "4xu16 = 8xT 4xT 4xu16", sliding_distances)
saturating("v_mqsad_u32_u8", "4xu32 = 8xT 4xT 4xu32", sliding_distances)


@define("v_lerp_u8", "4xT = 4xT 4xT 4xT")
def average(*words):
    return [(a + b + c % 2) // 2 for a, b, c in zip(*words, strict=True)]


for count, width in ((2, 16), (4, 8), (8, 4)):
    parts = f"{count}xT {count}xT"
    saturating(f"v_dot{count}_i32_i{width}", f"i32 = {parts} i32", dot)
    saturating(f"v_dot{count}_u32_u{width}", f"u32 = {parts} u32", dot)
    define(f"v_dot{count}c_i32_i{width}", f"i32 = {parts} old", dot)

    @saturating(f"v_dot{count}_i32_iu{width}", f"i32 = {count}xu{width} {count}xu{width} i32")
    def dot_either_sign(a, b, total, the, width=width):
        first, second = (Integer(width, signed=n in the.neg).decode for n in (0, 1))
        return dot(map(first, a), map(second, b), total)


def narrowing(kind):
    return lambda *values: [named(kind).saturate(value) for value in values]


define("v_cvt_pk_i16_i32", "2xi16 = T T", narrowing("i16"))
define("v_cvt_pk_u16_u32", "2xu16 = T T", narrowing("u16"))
define("v_sat_pk_u8_i16", "2xu8 = 2xT", lambda a: narrowing("u8")(*a))
for kind in ("i8", "u8"):

    @define(f"v_ashr_pk_{kind}_i32", f"2x{kind} = T T u32")
    def shift_and_narrow(a, b, count, the, kind=kind):
        return narrowing(kind)(right(a, count, the), right(b, count, the))
