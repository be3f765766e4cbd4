"""References for gfx950's scaled and stochastic conversions."""

import math
from bisect import bisect_right
from fractions import Fraction
from functools import partial

from tests.isa.semantics.conversion_references import decode8, encode8, replaced
from tests.isa.semantics.numbers import F32, is_negative, named
from tests.isa.semantics.reference import define

keeping = partial(define, subnormals="keep")
PREFIX = "v_cvt_scalef32"

# The sizes that each code stands for, as the OCP microscaling specification lists them.
SIZES = {
    "fp4": [0, 0.5, 1, 1.5, 2, 3, 4, 6],
    "fp6": [n / 8 for n in (*range(16), *range(16, 32, 2), *range(32, 64, 4))],
    "bf6": [n / 16 for n in (*range(4), *(m << e for e in range(7) for m in range(4, 8)))],
}
RANDOM_BITS = {"fp4": 22, "fp6": 20, "bf6": 21}


def factor(scale):
    return 2.0 ** ((F32.encode(abs(scale)) >> 23) - 127) if math.isfinite(scale) else math.nan


def widen(code, scale, name, the):
    if name not in SIZES:
        return decode8(code, name, the) * factor(scale)
    negative, size = divmod(code, len(SIZES[name]))
    return math.copysign(SIZES[name][size], -negative or 1) * factor(scale)


def narrow_one(x, name, the, random):
    if name not in SIZES:
        return encode8(x, name, the, random)
    sizes = SIZES[name]
    code = len(sizes) - 1
    if abs(x) < sizes[-1]:
        code = bisect_right(sizes, abs(x)) - 1
        part = (Fraction(abs(x)) - Fraction(sizes[code])) / Fraction(sizes[code + 1] - sizes[code])
        steps = 2 ** RANDOM_BITS[name]
        if random is None:
            code = round(code + part)
        else:
            code += (math.floor(part * steps) + random * steps // 2**32) // steps
    return code + len(sizes) * is_negative(x)


def narrow(values, scale, name, the, random=None):
    codes = []
    for x in values:
        scaled = math.nan if not math.isfinite(scale) else x if x != x else x / factor(scale)
        codes.append(narrow_one(scaled, name, the, random))
        if random is not None:
            random = (2 * random ^ 197 * (random >= 2**31)) % 2**32
    return codes


def insert_fp4(values, scale, old, the, random=None):
    low, high = narrow(values, scale, "fp4", the, random)
    return replaced(old, the.byte, low + 16 * high)


for name in ("fp8", "bf8"):
    for kind in ("f32", "f16", "bf16"):

        @keeping(f"{PREFIX}_{kind}_{name}", f"{kind} = 4xu8 f32")
        def widen_one(codes, scale, the, name=name):
            return widen(codes[the.byte], scale, name, the)

        @keeping(f"{PREFIX}_pk_{kind}_{name}", f"2x{kind} = 2xu8 f32")
        def widen_two(codes, scale, the, name=name):
            return [widen(code, scale, name, the) for code in codes]

    @keeping(f"{PREFIX}_pk_{name}_b?f16", "2xu8 = 2xT f32")
    def narrow_pair(pair, scale, the, name=name):
        return narrow(pair, scale, name, the)

    @keeping(f"{PREFIX}_pk_{name}_f32", "2xu8 = T T f32")
    def narrow_two(a, b, scale, the, name=name):
        return narrow((a, b), scale, name, the)

    @keeping(f"{PREFIX}_sr_{name}_.*", "4xu8 = T u32 f32 old")
    def insert_one(x, random, scale, old, the, name=name):
        return replaced(old, the.byte, *narrow([x], scale, name, the, random))


for kind in ("f32", "f16", "bf16"):

    @keeping(f"{PREFIX}_pk_{kind}_fp4", f"2x{kind} = 8xu4 f32")
    def widen_fp4(codes, scale, the):
        return [widen(code, scale, "fp4", the) for code in codes[2 * the.byte :][:2]]


keeping(f"{PREFIX}_pk_fp4_b?f16", "4xu8 = 2xT f32 old", insert_fp4)


@keeping(f"{PREFIX}_pk_fp4_f32", "4xu8 = T T f32 old")
def insert_two_fp4(a, b, scale, old, the):
    return insert_fp4((a, b), scale, old, the)


@keeping(f"{PREFIX}_sr_pk_fp4_.*", "4xu8 = 2xT u32 f32 old")
def insert_stochastic_fp4(pair, random, scale, old, the):
    return insert_fp4(pair, scale, old, the, random)


for kind in ("f16", "bf16"):

    @keeping(f"v_cvt_sr_{kind}_f32", f"{kind} = T u32")
    def stochastic(x, random, kind=kind):
        kind = named(kind)
        steps = 2 ** (23 - kind.fraction_bits)

        def rounding(exact):
            return (math.floor(exact * steps) + random * steps // 2**32) // steps

        return kind.round(x * 1, rounding)
