"""References for float arithmetic and comparisons."""

import math
import operator
from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache, partial

import numpy as np

from tests.isa.semantics.numbers import F16, F32, F64, Near, Signalling, exactly, is_negative
from tests.isa.semantics.reference import define

FLOAT = "f(16|32|64)"
flushing = partial(define, subnormals="flush")
keeping = partial(define, subnormals="keep")


def divide(a, b):
    if a and b and math.isfinite(a) and math.isfinite(b):
        return Fraction(a) / Fraction(b)
    with np.errstate(all="ignore"):
        return float(np.divide(a, b))


def fma(a, b, c):
    return exactly(lambda a, b, c: a * b + c, a, b, c)


def mad(a, b, c, kind):
    return exactly(operator.add, kind.flush(kind.round(exactly(operator.mul, a, b))), c)


def legacy(a, b):
    return (0.0, 0.0) if a == 0 or b == 0 else (a, b)


define(f"[sv]_add_{FLOAT}", "T = T T", lambda a, b: exactly(operator.add, a, b))
define(f"[sv]_sub_{FLOAT}", "T = T T", lambda a, b: exactly(operator.sub, a, b))
define(f"v_subrev_{FLOAT}", "T = T T", lambda a, b: exactly(operator.sub, b, a))
define(f"[sv]_mul_{FLOAT}", "T = T T", lambda a, b: exactly(operator.mul, a, b))
for ending, operands in {"": "T T T", "c": "T T old", "ak": "T T k", "mk": "T k T"}.items():
    unfused = "mac" if ending == "c" else f"mad{ending}"
    signature = f"T = {operands}"
    define(f"[sv]_fma{ending}_{FLOAT}|v_fma{ending}_legacy_f16", signature, fma)
    flushing(
        f"v_{unfused}_{FLOAT}|v_{unfused}_legacy_f16", signature, lambda *x, the: mad(*x, the.type)
    )
    define(f"v_fma{ending}_(legacy|dx9_zero)_f32", signature, lambda a, b, c: fma(*legacy(a, b), c))
    flushing(f"v_{unfused}_legacy_f32", signature, lambda a, b, c: mad(*legacy(a, b), c, F32))
define("v_mul_(legacy|dx9_zero)_f32", "T = T T", lambda a, b: math.prod(legacy(a, b)))

for name, function in {
    "fma": fma,
    "mad": lambda *x: F32.flush(F32.round(mad(*map(F32.flush, x), F32))),
}.items():
    define(f"v_{name}_mix_f32", "f32 = f32 f32 f32", function)
    define(
        f"v_{name}_mix(lo|hi)_f16",
        "f16 = f32 f32 f32",
        lambda *x, function=function: F32.round(function(*x)),
    )


@define("v_mullit_f32", "T = T T T")
def mullit(a, b, c):
    dark = b in (-F32.largest, -math.inf) or b != b or c <= 0 or c != c
    return -F32.largest if dark else math.prod(legacy(a, b))


for name, function in {
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rndne": np.rint,
}.items():
    define(f"[sv]_{name}_{FLOAT}", "T = T", lambda x, function=function: float(function(x)))


@define(f"v_fract_{FLOAT}", "T = T")
def fract(x, the):
    below_one = the.type.decode(the.type.encode(1) - 1)
    return min(Fraction(x) % 1, below_one) if math.isfinite(x) else math.nan


def ldexp(x, exponent):
    if x == 0 or not math.isfinite(x):
        return x
    return Fraction(x) * Fraction(2) ** min(max(exponent, -3000), 3000)


define("v_ldexp_f16", "T = T i16", ldexp)
define("v_ldexp_f(32|64)", "T = T i32", ldexp)


@define(f"v_frexp_mant_{FLOAT}", "T = T")
def frexp_significand(x, the):
    if math.isfinite(x):
        return math.frexp(x)[0]
    return math.nan if the.major == 6 else x


@define("v_frexp_exp_i16_f16", "i16 = T")
@define(f"v_frexp_exp_i32_{FLOAT}", "i32 = T")
def frexp_exponent(x, the):
    return -1 if the.major == 6 and not math.isfinite(x) else math.frexp(x)[1]


# Comparisons. The relations' numbers in the encoding are sets of these four outcomes.

RELATIONS = "f lt eq le gt lg ge o u nge nlg ngt nle neq nlt (t|tru)"
for outcomes, name in enumerate(RELATIONS.split()):

    @define(f"[sv]_cmp_{name}_{FLOAT}", "c = T T")
    def compare(a, b, outcomes=outcomes):
        return outcomes >> (0 if a < b else 1 if a == b else 2 if a > b else 3) & 1


@keeping("v_cmp_class_f16", "c = T u16")
@keeping("v_cmp_class_f(32|64)", "c = T u32")
def is_in_class(x, classes, the):
    if x != x:
        return classes >> (0 if isinstance(x, Signalling) else 1) & 1
    rank = (x != 0) + (abs(x) >= the.type.smallest_normal) + math.isinf(x)
    return classes >> (5 - rank if is_negative(x) else 6 + rank) & 1


# Minimum and maximum.


def extreme(choose, family, the, a, b):
    numbers = [x for x in (a, b) if x == x]
    signals = any(isinstance(x, Signalling) for x in (a, b))
    if (family == "imum" and len(numbers) < 2) or (family == "" and signals and the.ieee):
        return math.nan
    if not numbers:
        return math.nan if family or the.ieee else Signalling("nan")
    return choose(numbers, key=lambda x: (x, not is_negative(x)))


def define_extremes(family, **options):
    def chain(*choices):
        def reference(result, *others, the):
            for choose, other in zip(choices, others, strict=True):
                result = extreme(choose, family, the, result, other)
            return result

        return reference

    def median(*values, the):
        if any(x != x for x in values):
            return chain(min, min)(*values, the=the)
        rest = list(values)
        del rest[rest.index(max(values))]
        return chain(max)(*rest, the=the)

    inner, last = ("imum", "") if family == "imum" else ("", family)
    for name, function, operands in (
        (f"min{inner}", chain(min), "T T"),
        (f"max{inner}", chain(max), "T T"),
        (f"min{inner}3", chain(min, min), "T T T"),
        (f"max{inner}3", chain(max, max), "T T T"),
        (f"min{inner}max{inner}", chain(min, max), "T T T"),
        (f"max{inner}min{inner}", chain(max, min), "T T T"),
        (f"med{inner}3", median, "T T T"),
    ):
        define(f"[sv]_{name}{last}_{FLOAT}", f"T = {operands}", function, **options)


define_extremes("", majors=range(6, 9), subnormals="keep")
define_extremes("", majors=range(9, 12))
define_extremes("_num")
define_extremes("imum")
keeping("v_min_legacy_f32", "T = T T", lambda a, b: a if a < b else b)
keeping("v_max_legacy_f32", "T = T T", lambda a, b: a if a >= b else b)


@keeping("v_cube(id|sc|tc|ma)_f32", "T = T T T")
def cube(x, y, z, the):
    fx, fy, fz = map(F32.flush, (x, y, z))
    if abs(fz) >= abs(fx) and abs(fz) >= abs(fy):
        results = (5.0, -x, -y, 2 * fz) if fz < 0 else (4.0, x, -y, 2 * fz + 0.0)
    elif abs(fy) >= abs(fx):
        results = (3.0, x, -z, 2 * fy) if fy < 0 else (2.0, x, z, 2 * fy + 0.0)
    else:
        results = (1.0, z, -y, 2 * fx) if fx < 0 else (0.0, -z, -y, 2 * fx + 0.0)
    return results[("id", "sc", "tc", "ma").index(the.name[6:8])]


# Division.


def exponent(x, kind):
    return kind.encode(abs(x)) >> kind.fraction_bits


@define("v_div_scale_f(32|64)", "T c = T T T")
def div_scale(value, denominator, numerator, the):
    kind = the.type
    step, far, tiny = (64, 96, 24) if kind == F32 else (128, 768, 53)
    top, bottom = exponent(numerator, kind), exponent(denominator, kind)
    if top - bottom >= far:
        shifts = (0, step)
    elif bottom >= 2 * kind.bias - 1:
        shifts = (0 if bottom - top >= far else -step, -step)
    elif bottom - top >= far:
        shifts = (step, 0)
    else:
        shifts = (step, step) if bottom == 0 or top <= tiny else (0, 0)
    shift = shifts[kind.encode(value) == kind.encode(denominator)]
    return math.nan if 0 in (numerator, denominator) else ldexp(value, shift), shifts[0] != shifts[
        1
    ]


@keeping("v_div_fmas_f(32|64)", "T = T T T c")
def div_fmas(a, b, c, scaled, the):
    result, step = fma(a, b, c), 64 if the.type == F32 else 128
    if scaled and isinstance(result, Fraction):
        if abs(c) < 2 and abs(result) > the.type.largest:
            return Near(0, math.inf)  # no division gives this, and Rukh overflows before it scales
        result *= Fraction(2) ** (-step if abs(c) < 2 else step)
    return the.flush_result(the.type.round(result), the.type)


@keeping(f"v_div_fixup(_legacy)?_{FLOAT}", "T = T T T")
def div_fixup(quotient, denominator, numerator, the):
    kind = the.type
    denominator, numerator = (the.flush_input(x, kind) for x in (denominator, numerator))
    true = divide(numerator, denominator)
    if isinstance(true, float):
        return true
    sign = -1 if true < 0 else 1
    lowest = {F16: -math.inf, F32: -150, F64: -1075}[kind]
    if exponent(numerator, kind) - exponent(denominator, kind) < lowest:
        return sign * 0.0
    return sign * (abs(quotient) if quotient == quotient else math.inf)


# Transcendentals.


def root(x):
    if x < 0:
        return math.nan
    if x == 0 or not math.isfinite(x):
        return float(x)
    return Fraction(math.isqrt(int(Fraction(x) * 4**1200)), 2**1200)


def reciprocal_root(x):
    return 1 / root(x) if 0 < x < math.inf else divide(1.0, root(x))


def exp2(x):
    return math.inf if x > 200 else 2.0**x


def log2(x):
    return -math.inf if x == 0 else math.nan if x < 0 else math.log2(x)


def sine(turns, the, ahead=0):
    if not math.isfinite(turns):
        return math.nan
    if turns == 0 and not ahead:
        return turns
    part = (Fraction(0 if the.major < 9 and abs(turns) > 256 else turns) + ahead) % 1
    nearest_half = round(2 * part)
    return (-1) ** nearest_half * math.sin(math.tau * (part - Fraction(nearest_half, 2))) + 0.0


def near(function, infinity=None):
    """Exact where the true result is a power of two or a whole number, as hardware is."""

    def reference(x, the):
        value = function(x, the) if function is sine else function(x)
        if infinity and math.isinf(the.type.round(value)):
            return math.copysign(infinity(the.type), the.type.round(value))
        rounded = the.type.round(value)
        is_plain = rounded == value and (value % 1 == 0 or abs(math.frexp(value)[0]) == 0.5)
        is_coarse = function is reciprocal_root and the.type == F64  # as hardware is, and more so
        return value if is_plain else Near(value, abs(rounded) * 2**-51 if is_coarse else None)

    return reference


for name, function in {
    "rcp": partial(divide, 1.0),
    "sqrt": root,
    "rsq": reciprocal_root,
    "exp": exp2,
    "log": log2,
}.items():
    for kinds, subnormals in (("f32", "flush"), ("f(16|64)", "mode")):
        family = partial(define, signature="T = T", subnormals=subnormals)
        family(f"v_(s_)?{name}(_iflag)?_{kinds}", function=near(function))
        family(f"v_{name}_clamp_{kinds}", function=near(function, lambda kind: kind.largest))
    infinity = None if name in ("exp", "log") else lambda kind: 0
    flushing(f"v_{name}_legacy_f32", "T = T", near(function, infinity))

define(f"v_sin_{FLOAT}", "T = T", near(sine))
define(f"v_cos_{FLOAT}", "T = T", lambda x, the: Near(sine(x, the, ahead=Fraction(1, 4))))


@cache
def two_over_pi():
    """Its first 1201 bits, by the Gauss-Legendre iteration."""
    with localcontext(prec=450):
        a, b, t = Decimal(1), Decimal("0.5").sqrt(), Decimal("0.25")
        for n in range(10):
            a, b, t = (a + b) / 2, (a * b).sqrt(), t - 2**n * ((a - b) / 2) ** 2
        return format(int(8 * t / (a + b) ** 2 * 2**1201), "b")


@keeping("v_trig_preop_f64", "T = T u32")
def trig_preop(x, segment):
    start = segment % 32 * 53 + max(exponent(x, F64) - 1077, 0)
    bits = int(two_over_pi()[start : start + 53].ljust(53, "0"), 2)
    scale = -53 - start + (128 if exponent(x, F64) >= 1968 else 0)
    return F64.round(bits * Fraction(2) ** scale, math.trunc)
