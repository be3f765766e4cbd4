"""The types and operations of random kernels. Each has one defined result for every input.

A NaN's sign and payload are the exception, so whatever can see them goes through `bits_of`.
"""

from collections import defaultdict
from dataclasses import dataclass

WIDTHS = (8, 16, 32, 64)
UNSIGNED = tuple(f"u{bits}" for bits in WIDTHS)
INTEGERS = UNSIGNED + tuple(f"i{bits}" for bits in WIDTHS)
FLOATS = ("f16", "f32", "f64")
SCALARS = INTEGERS + FLOATS
VECTORS = ("u8x4", "u16x2", "i16x2", "u32x2", "u32x4", "f16x2", "f16x4", "f32x2", "f32x4")


def element(kind):
    return kind.partition("x")[0]


def length(kind):
    return int(kind.partition("x")[2] or 1)


def width(kind):
    return int(element(kind)[1:])


@dataclass(frozen=True)
class Operation:
    template: str  # of {0}, {1} and so on, which stand for names and may be repeated
    operands: tuple[str, ...]
    cost: int  # roughly, in GPU instructions
    weight: float


# By the type of the result.
OPERATIONS = defaultdict(list)


def _define(kind, template, *operands, cost=1, weight=1.0):
    OPERATIONS[kind].append(Operation(template, operands, cost, weight))


def _integer(kind):
    bits, signed = width(kind), kind[0] == "i"
    unsigned, words = f"u{bits}", 2 if bits == 64 else 1
    wrapping = "u64" if bits == 64 else "u32"  # no promotion to int, so no signed overflow
    double = f"{kind[0]}{2 * bits}"
    a, b, c = (f"({wrapping}){{{i}}}" for i in range(3))
    count = f"({{1}} & {bits - 1})"

    def define(template, arity, cost=1, weight=1.0):
        _define(kind, template, *[kind] * arity, cost=cost * words, weight=weight)

    for sign in "+-^":
        define(f"{a} {sign} {b}", 2, weight=2)
    for template in ("{0} & {1}", "{0} | {1}", "{0} & ~{1}", "~({0} ^ {1})", "{0} | ~{1}"):
        define(template, 2, weight=0.5)
    define(f"-{a}", 1, weight=0.5)
    define(f"{a} * {b}", 2, cost=2, weight=2)
    define(f"{a} * {b} + {c}", 3, cost=2)
    define("({0} & {1}) | (~{0} & {2})", 3)
    define(f"{a} << {count}", 2, weight=1.5)
    define(f"{{0}} >> {count}", 2, weight=1.5)
    for amount in (1, 3, 8 % bits, bits // 2, bits - 1):
        define(f"({a} << {amount}) + {b}", 2, weight=0.2)
        define(f"({kind})({a} << {amount // 2}) >> {amount}", 1, weight=0.2)
    define(f"({{0}} >> {count}) & ((({wrapping})1 << ({{2}} & {bits - 1})) - 1)", 3)
    define(f"__builtin_rotateleft{bits}({{0}}, {{1}})", 2, cost=3, weight=0.5)
    define(f"__builtin_rotateright{bits}({{0}}, {{1}})", 2, cost=3, weight=0.5)
    define(f"__builtin_bitreverse{bits}({{0}})", 1, weight=0.5)
    if bits > 8:
        define(f"__builtin_bswap{bits}({{0}})", 1, weight=0.5)
    define(f"__builtin_popcountg(({unsigned}){{0}})", 1, weight=0.5)
    define(f"__builtin_clzg(({unsigned}){{0}}, {bits})", 1, cost=2, weight=0.5)
    define(f"__builtin_ctzg(({unsigned}){{0}}, -1)", 1, cost=2, weight=0.5)
    for name in ("min", "max", "add_sat", "sub_sat"):
        define(f"EACH({name})({{0}}, {{1}})", 2, cost=2)
    for outer, inner in (("min", "min"), ("max", "max"), ("min", "max"), ("max", "min")):
        define(f"EACH({outer})(({kind})EACH({inner})({{0}}, {{1}}), {{2}})", 3, weight=0.3)
    define("{0} < 3 ? 3 : {0} > 60 ? 60 : {0}", 1, weight=0.3)
    define(f"{{0}} > {{1}} ? {a} - {b} : {b} - {a}", 2, cost=3, weight=0.5)
    define(f"({double}){{0}} * {{1}} >> {bits}", 2, cost=words**3)
    if signed:
        define(f"{{0}} < 0 ? -{a} : {a}", 1, cost=2, weight=0.5)

    overflow = f" | (({{0}} == ({kind})(({wrapping})1 << {bits - 1})) & ({{1}} == -1))"
    divisor = f"(({{1}} == 0){overflow if signed else ''} ? 1 : {{1}})"
    for sign in "/%":
        define(f"{{0}} {sign} {divisor}", 2, cost=80 if bits == 64 else 25, weight=1 / words)
        define(f"{{0}} {sign} 7", 1, cost=5 * words, weight=0.3)

    if bits >= 32:
        _define(kind, f"({wrapping}){{0}} * {{1}} + {c}", *[f"{kind[0]}{bits // 2}"] * 2, kind)
    if bits == 32:
        # Not for 64 bits, where clang 22 drops the masks of `(a & 0xFFFFFF) * (b & 0xFFFFFF) + c`.
        low24 = [f"(u32)(({kind})((u32){{{i}}} << 8) >> 8)" for i in range(2)]
        define(f"{low24[0]} * {low24[1]} + {c}", 3)
        part = f"({kind[0]}8)"
        dot = " + ".join(f"{part}({{0}} >> {s}) * {part}({{1}} >> {s})" for s in (0, 8, 16, 24))
        define(f"{c} + ({dot})", 3, cost=4, weight=0.5)
        define("((u64){0} << 32 | (u32){1}) >> ({2} & 31)", 3, weight=0.5)
        define("({0} & 0xFF00) | (u32){1} >> 24 | (u32){1} << 16", 2, weight=0.5)

    _define(kind, f"{a} + {{1}}", kind, "bool", cost=words)
    _define(kind, f"{a} - {b} - {{2}}", kind, kind, "bool", cost=words, weight=0.5)
    for source in INTEGERS:
        if source != kind:
            _define(kind, "{0}", source, weight=0.6)
    for source in FLOATS:
        low, high = (f"-0x1p{bits - 1}", f"0x1p{bits - 1}") if signed else ("-1.0", f"0x1p{bits}")
        inside = f"({{0}} > {low}) & ({{0}} < {high})"
        _define(kind, f"{inside} ? ({kind}){{0}} : 1", source, cost=4 * words**2, weight=0.7)
    if f"f{bits}" in FLOATS:
        _define(kind, f"bits_of_f{bits}({{0}})", f"f{bits}", cost=3)


def _float_arithmetic(kind):
    """What scalars and vectors of floats share."""
    lanes = length(kind)

    def define(template, arity, cost=1, weight=1.0):
        _define(kind, template, *[kind] * arity, cost=cost * lanes, weight=weight)

    for sign in "+-*":
        define(f"{{0}} {sign} {{1}}", 2, weight=3)
    define("{0} / {1}", 2, cost=12, weight=2 / lanes)
    define(f"fma_{kind}({{0}}, {{1}}, {{2}})", 3, weight=4)
    define("-{0}", 1, weight=2)
    define("EACH(abs)({0})", 1, weight=2)
    for name in ("floor", "ceil", "trunc", "roundeven"):
        define(f"EACH({name})({{0}})", 1, weight=0.4)


def _float(kind):
    bits = width(kind)
    _float_arithmetic(kind)
    for name in ("min", "max"):
        _define(kind, f"{name}_{kind}({{0}}, {{1}})", kind, kind, cost=3)
        for inner in ("min", "max"):
            nested = f"{name}_{kind}({inner}_{kind}({{0}}, {{1}}), {{2}})"
            _define(kind, nested, kind, kind, kind, cost=4, weight=0.3)
    _define(kind, f"min_{kind}(max_{kind}({{0}}, 0.5), 4)", kind, cost=2, weight=0.4)
    _define(kind, "EACH(round)({0})", kind, cost=6, weight=0.4)
    _define(
        kind, f"EACH(copysign)({{0}}, ({kind})({{1}} == {{1}} ? {{1}} : 1))", kind, kind, cost=3
    )
    suffix = {16: "f16", 32: "f", 64: ""}[bits]
    _define(kind, f"__builtin_ldexp{suffix}({{0}}, {{1}} >> {2 * (bits == 16)})", kind, "i8")
    if bits > 16:  # the half instruction is used bare, and is not correctly rounded
        _define(kind, "EACH(sqrt)({0})", kind, cost=18, weight=0.3)
        _define(kind, "EACH(sqrt)(EACH(abs)({0}))", kind, cost=18)
    if bits == 32:
        _define(kind, "fma_f32((f32){0}, (f32){1}, {2})", "f16", "f16", "f32")
    _define(kind, f"__builtin_bit_cast({kind}, {{0}})", f"u{bits}", cost=0, weight=0.5)
    for source in SCALARS:
        if source != kind:
            slow = width(source) == 64 and (source != "f64" or bits == 16)
            weight = 0.3 if slow or source in INTEGERS else 1.5
            _define(kind, "{0}", source, cost=20 if slow else 1, weight=weight)


def _vector(kind):
    scalar, lanes, bits = element(kind), length(kind), width(kind)

    def define(template, arity, weight=1.0):
        _define(kind, template, *[kind] * arity, cost=lanes, weight=weight)

    if scalar in FLOATS:
        _float_arithmetic(kind)
    else:
        a, b, c = (f"(u{kind[1:]}){{{i}}}" for i in range(3))
        count = f"({{1}} & ({scalar}){bits - 1})"
        for sign in "+-*^":
            define(f"{a} {sign} {b}", 2, weight=2)
        define(f"{a} * {b} + {c}", 3)
        define(f"{a} << (u{kind[1:]}){count}", 2)
        define(f"{{0}} >> {count}", 2)
        for name in ("min", "max", "add_sat", "sub_sat"):
            define(f"EACH({name})({{0}}, {{1}})", 2)
        _define(scalar, "__builtin_reduce_max({0})", kind, cost=lanes, weight=0.3)
    for order in ((1, 0, 3, 2), (1, lanes, 0, 7), (lanes + 1, 1, 6, 6), (0, 0, 5, 2)):
        indices = ", ".join(map(str, order[:lanes]))
        define(f"__builtin_shufflevector({{0}}, {{1}}, {indices})", 2, weight=0.7)
    parts = ", ".join(f"{{{i}}}" for i in range(lanes))
    _define(kind, f"({kind}){{{{{parts}}}}}", *[scalar] * lanes, cost=lanes, weight=4 / lanes)
    for source in VECTORS:
        defined = scalar in FLOATS or element(source) in INTEGERS
        if source != kind and length(source) == lanes and defined:
            _define(kind, f"__builtin_convertvector({{0}}, {kind})", source, cost=lanes, weight=0.5)
    _define(scalar, f"{{0}}[{{1}} & {lanes - 1}]", kind, "u32", cost=2 * lanes, weight=0.3)
    _define(scalar, f"{{0}}[{lanes - 1}]", kind, weight=0.5)


def _conditions():
    for kind in SCALARS:
        for sign in ("<", "<=", ">", ">=", "==", "!="):
            _define("bool", f"{{0}} {sign} {{1}}", kind, kind, weight=0.3 if sign[0] in "=!" else 1)
    for kind in INTEGERS:
        _define("bool", f"{{0}} >> ({{1}} & {width(kind) - 1}) & 1", kind, "u32", cost=2)
        _define("bool", "{0} & 4", kind, cost=2)
        for name in ("add", "sub", "mul")[: 2 if width(kind) == 64 else 3]:
            template = f"__builtin_{name}_overflow({{0}}, {{1}}, &({kind}){{{{0}}}})"
            _define("bool", template, kind, kind, cost=3, weight=0.4)
    for kind in FLOATS:
        for template in ("!({0} < {1})", "!({0} >= {1})", "!({0} > {1})", "!({0} <= {1})"):
            _define("bool", template, kind, kind, weight=0.5)
        for name in ("isunordered", "islessgreater"):
            _define("bool", f"__builtin_{name}({{0}}, {{1}})", kind, kind, weight=0.5)
        for classes in (0x108, 0x093, 0x264, 0x138):  # none tells quiet NaNs from signalling ones
            _define("bool", f"__builtin_isfpclass({{0}}, {classes})", kind, weight=0.4)
    for template in ("{0} & {1}", "{0} | {1}", "{0} ^ {1}", "{0} & !{1}", "{0} == {1}"):
        _define("bool", template, "bool", "bool", weight=3)


for _kind in SCALARS + VECTORS:
    (_integer if _kind in INTEGERS else _float if _kind in FLOATS else _vector)(_kind)
    _define(_kind, "{0} ? {1} : {2}", "bool", _kind, _kind, cost=2, weight=2)
_conditions()
