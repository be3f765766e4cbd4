"""What each function of `rukh.math` must give, by NumPy, SciPy, mpmath and exact fractions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import mpmath as mp
import numpy as np
from scipy import special

inf, nan = np.inf, np.nan


@dataclass(frozen=True)
class Bounded:
    """A function whose error is measured in ulps."""

    double: Callable  # on float64 arrays: the reference for halves and for special values
    precise: Callable  # on mpmath's numbers
    bounds: tuple  # for half, float and double
    spans: tuple = ((-4, 4),)  # where the first argument is sampled densely
    second: tuple = (-4, 4)  # and the others
    landmarks: tuple = ()  # seams of the algorithm, zeros and thresholds, to sample around
    floor: Callable | None = None  # of x: a result below this is measured in this one's ulps
    ours: bool = False  # whether OpenCL gives no bound


def sinpi(x):
    r = np.fmod(np.abs(x), 2)
    folded = np.where(r > 1.5, r - 2, np.where(r > 0.5, 1 - r, r))
    return (np.sin(np.pi * folded) + 0.0) * np.copysign(1, x)


def cospi(x):
    return sinpi(np.fmod(np.abs(x), 2) + 0.5)


def powr(x, y):
    undefined = (x < 0) | np.isnan(x) | np.isnan(y) | ((x == 1) & np.isinf(y))
    return np.where(undefined | ((y == 0) & ((x == 0) | np.isinf(x))), nan, np.abs(x) ** y)


def rootn(x, n):
    root = np.abs(x) ** (1 / n)
    return np.where(n % 2, np.copysign(root, x), np.where((x < 0) | (n == 0), nan, root))


def length(*sides):
    return np.hypot.reduce(np.longdouble(sides))


def norm(*sides):
    return mp.sqrt(mp.fsum(sides, squared=True))


def at_infinity(function, limit):
    return lambda x: np.where(np.isinf(x), limit(x), function(x))


def within(limit, function):
    """For a function that has saturated by there, and that mpmath is slow on beyond."""
    return lambda x: function(max(-limit, min(x, limit)))


def erfcx(x):
    return (1 - 0.5 / x**2) / (x * mp.sqrt(mp.pi)) if x > 1e8 else _erfcx(max(x, -40))


def _erfcx(x):
    return mp.erfc(x) * mp.exp(x * x)


def erfcinv(c):
    if c > 1:
        return -erfcinv(2 - c)
    if not 0 < c < 1:
        raise ValueError
    y = mp.mpf(min(special.erfcinv(float(c)), 27.2))
    for _ in range(4):  # Newton's method, from SciPy's value
        y += mp.log(mp.erfc(y) / c) * _erfcx(y) * mp.sqrt(mp.pi) / 2
    return y


def erfinv(x):
    return mp.erfinv(x) if abs(x) < 0.01 else erfcinv(1 - x)


def lgamma(x):
    return mp.loggamma(x) if x > 0 else mp.log(abs(mp.gamma(x)))


def bessel(kind, order):
    def evaluate(x):
        if x < 1000:
            return getattr(mp, f"bessel{kind}")(order, x)
        # Hankel's expansion, which mpmath sums far more quickly than its own Y.
        series = mp.hyp2f0(0.5 + order, 0.5 - order, -0.5j / x) * mp.sqrt(2 / (mp.pi * x))
        wave = series * mp.expj(x) * mp.expjpi(-(2 * order + 1) / 4)
        return wave.real if kind == "j" else wave.imag

    return evaluate


def oscillation(x):
    return np.where(np.abs(x) > 0.5, np.abs(x) ** -1.5, 0)


QUARTER_TURNS = (*(np.pi / 4 * np.array([1, 2, 3, 4, 58, 1001, 83438])), 2**17, 2**30)
# The float and the double that come nearest to a multiple of pi / 2.
CIRCLE = {"spans": ((-7, 7), (0, 2e5)), "landmarks": (*QUARTER_TURNS, 16367173 * 2.0**72)}
CIRCLE["landmarks"] += (6381956970095103 * 2.0**797,)
HALVES = {"landmarks": (0.25, 0.75, 1.5, 101, 2**22 + 0.5, 2**51 + 0.5)}
UNIT = {"spans": ((-1, 1), (0.45, 0.6))}
GROWTH = {
    "spans": ((-2, 2), (-105, 90), (-746, 711)),
    "landmarks": (np.log(2) / 2, 88.722839, 89.415986, 709.782712893384, 710.475860073944),
}
LOGARITHM = {"spans": ((0.5, 2), (0, 100)), "landmarks": (0.5**0.5, 2**0.5, 1000)}
POWER = {"spans": ((0.5, 2), (-9, 9)), "second": (-1100, 1100)}
GAMMA = {
    "spans": ((0, 3), (-9, 9), (-42, 36), (-185, 172)),
    "landmarks": (1.5, 2.5, 7.5, 8, -2.4570247382208006, -20, 35.040096, 171.6243769563027),
}
TAIL = {"spans": ((-2, 2), (-10, 15), (-39, 28)), "landmarks": (0.75,)}
BESSEL = {
    "spans": ((0, 4), (0, 40)),
    "landmarks": (4, 8, 16, 0.8935769662791675, 2.197141326031017, 2.404825557695773, 3.83170597),
    "floor": oscillation,
    "ours": True,
}
MODIFIED = {"spans": ((-5, 5), (0, 92), (0, 714)), "landmarks": (4, 8, 16, 32), "ours": True}
PROBABILITY = {"spans": ((0, 1), (0, 2), (0, 0.01)), "ours": True}

BOUNDED = {
    "acos": Bounded(np.arccos, mp.acos, (2, 4, 4), **UNIT),
    "acosh": Bounded(np.arccosh, mp.acosh, (2, 4, 4), ((1, 1.1), (1, 9))),
    "acospi": Bounded(
        lambda x: np.arccos(x) / np.pi, lambda x: mp.acos(x) / mp.pi, (2, 5, 5), **UNIT
    ),
    "asin": Bounded(np.arcsin, mp.asin, (2, 4, 4), **UNIT),
    "asinh": Bounded(np.arcsinh, mp.asinh, (2, 4, 4)),
    "asinpi": Bounded(
        lambda x: np.arcsin(x) / np.pi, lambda x: mp.asin(x) / mp.pi, (2, 5, 5), **UNIT
    ),
    "atan": Bounded(np.arctan, mp.atan, (2, 5, 5)),
    "atan2": Bounded(np.arctan2, mp.atan2, (2, 6, 6)),
    "atan2pi": Bounded(
        lambda y, x: np.arctan2(y, x) / np.pi, lambda y, x: mp.atan2(y, x) / mp.pi, (2, 6, 6)
    ),
    "atanh": Bounded(np.arctanh, mp.atanh, (2, 5, 5), **UNIT),
    "atanpi": Bounded(lambda x: np.arctan(x) / np.pi, lambda x: mp.atan(x) / mp.pi, (2, 5, 5)),
    "cbrt": Bounded(np.cbrt, lambda x: mp.sign(x) * mp.cbrt(abs(x)), (2, 2, 2)),
    "cos": Bounded(np.cos, mp.cos, (2, 4, 4), **CIRCLE),
    "cosh": Bounded(np.cosh, within(800, mp.cosh), (2, 4, 4), **GROWTH),
    "cospi": Bounded(cospi, mp.cospi, (2, 4, 4), **HALVES),
    "erf": Bounded(special.erf, within(40, mp.erf), (4, 16, 16), landmarks=(0.75,)),
    "erfc": Bounded(special.erfc, within(40, mp.erfc), (4, 16, 16), **TAIL),
    "erfcinv": Bounded(lambda c: special.erfcinv(c) + 0.0, erfcinv, (2, 5, 5), **PROBABILITY),
    "erfcx": Bounded(special.erfcx, erfcx, (2, 6, 6), **TAIL, ours=True),
    "erfinv": Bounded(
        lambda x: np.copysign(special.erfinv(x), x),
        erfinv,
        (2, 5, 5),
        ((-1, 1), (0.99, 1)),
        ours=True,
    ),
    "exp": Bounded(np.exp, within(800, mp.exp), (2, 3, 3), **GROWTH),
    "exp10": Bounded(
        lambda x: 10.0**x, within(400, lambda x: 10**x), (2, 3, 3), ((-46, 39), (-325, 309))
    ),
    "exp2": Bounded(np.exp2, within(1200, lambda x: 2**x), (2, 3, 3), ((-151, 129), (-1076, 1025))),
    "expm1": Bounded(np.expm1, within(800, mp.expm1), (2, 3, 3), **GROWTH),
    "hypot": Bounded(length, norm, (2, 4, 4)),
    "i0": Bounded(
        at_infinity(special.i0, np.abs), within(800, partial(mp.besseli, 0)), (2, 5, 5), **MODIFIED
    ),
    "i1": Bounded(
        at_infinity(lambda x: np.copysign(special.i1(x), x), np.positive),
        within(800, partial(mp.besseli, 1)),
        (2, 5, 5),
        **MODIFIED,
    ),
    "j0": Bounded(at_infinity(special.j0, np.zeros_like), bessel("j", 0), (2, 2, 5), **BESSEL),
    "j1": Bounded(
        at_infinity(lambda x: special.j1(np.abs(x)) * np.copysign(1, x), partial(np.copysign, 0)),
        bessel("j", 1),
        (2, 2, 5),
        **BESSEL,
    ),
    "len3": Bounded(length, norm, (2, 3, 3), ours=True),
    "len4": Bounded(length, norm, (2, 3, 3), ours=True),
    "lgamma": Bounded(
        at_infinity(special.gammaln, np.abs),
        lgamma,
        (3, 6, 4),
        **GAMMA,
        floor=lambda x: np.where(x < 0, 1.0, 0),
        ours=True,
    ),
    "log": Bounded(np.log, mp.log, (2, 3, 3), **LOGARITHM),
    "log10": Bounded(np.log10, mp.log10, (2, 3, 3), **LOGARITHM),
    "log1p": Bounded(np.log1p, mp.log1p, (2, 2, 2), ((-1, 2),)),
    "log2": Bounded(np.log2, lambda x: mp.log(x, 2), (2, 3, 3), **LOGARITHM),
    "ncdf": Bounded(special.ndtr, within(50, mp.ncdf), (2, 6, 6), **TAIL, ours=True),
    "ncdfinv": Bounded(
        special.ndtri, lambda p: -mp.sqrt(2) * erfcinv(2 * p), (2, 6, 6), **PROBABILITY
    ),
    "pow": Bounded(np.power, mp.power, (4, 16, 16), **POWER),
    "pown": Bounded(np.power, mp.power, (4, 16, 16), **POWER),
    "powr": Bounded(powr, mp.power, (4, 16, 16), **POWER),
    "rcbrt": Bounded(
        lambda x: 1 / np.cbrt(x), lambda x: mp.sign(x) / mp.cbrt(abs(x)), (2, 2, 2), ours=True
    ),
    "rhypot": Bounded(lambda *s: 1 / length(*s), lambda *s: 1 / norm(*s), (2, 3, 3), ours=True),
    "rlen3": Bounded(lambda *s: 1 / length(*s), lambda *s: 1 / norm(*s), (2, 3, 3), ours=True),
    "rlen4": Bounded(lambda *s: 1 / length(*s), lambda *s: 1 / norm(*s), (2, 3, 3), ours=True),
    "rootn": Bounded(
        rootn, lambda x, n: mp.sign(x) * abs(x) ** (1 / n), (4, 16, 16), second=(-9, 9)
    ),
    "rsqrt": Bounded(lambda x: 1 / np.sqrt(x), lambda x: 1 / mp.sqrt(x), (1, 2, 2), ((0, 4),)),
    "sin": Bounded(np.sin, mp.sin, (2, 4, 4), **CIRCLE),
    "sinh": Bounded(np.sinh, within(800, mp.sinh), (2, 4, 4), **GROWTH),
    "sinpi": Bounded(sinpi, mp.sinpi, (2, 4, 4), **HALVES),
    "tan": Bounded(np.tan, mp.tan, (2, 5, 5), **CIRCLE),
    "tanh": Bounded(np.tanh, within(800, mp.tanh), (2, 5, 5), ((-1, 1), (-20, 20))),
    "tanpi": Bounded(
        lambda x: sinpi(x) / cospi(x),
        lambda x: mp.sinpi(x) / mp.cospi(x),
        (2, 6, 6),
        **HALVES,
    ),
    "tgamma": Bounded(special.gamma, lambda x: mp.gamma(min(x, 200)), (4, 16, 16), **GAMMA),
    "y0": Bounded(
        at_infinity(special.y0, lambda x: np.where(x > 0, 0, nan)),
        bessel("y", 0),
        (2, 2, 5),
        **BESSEL,
    ),
    "y1": Bounded(
        at_infinity(special.y1, lambda x: np.where(x > 0, 0, nan)),
        bessel("y", 1),
        (2, 2, 5),
        **BESSEL,
    ),
}


def fract(x):
    below_one = np.nextafter(x.dtype.type(1), x.dtype.type(0))
    return np.where(np.isinf(x), 0, np.minimum(x - np.floor(x), below_one)), np.floor(x)


def frexp(x):
    fraction, exponent = np.frexp(x)
    return fraction, np.where(np.isfinite(x), exponent, 0)


def fpclassify(x):
    normal = np.abs(x) >= np.finfo(x.dtype).smallest_normal
    return np.select([np.isnan(x), np.isinf(x), x == 0, ~normal], [0, 1, 2, 3], 4)


def ilogb(x):
    return np.select([x == 0, ~np.isfinite(x)], [-(2**31), 2**31 - 1], np.frexp(x)[1] - 1)


def logb(x):
    return np.select([x == 0, ~np.isfinite(x)], [-inf, np.abs(x)], np.frexp(x)[1] - 1)


def scalb(x, y):
    power = np.exp2(np.clip(np.rint(y), -5000, 5000).astype(np.longdouble))
    return x * np.where(np.isinf(y), np.exp2(y), power)


def quiet_nan(code):
    kind = np.dtype(f"f{code.itemsize}")
    payload = code & code.dtype.type((1 << np.finfo(kind).nmant) - 1)
    return (np.array(nan, kind).view(code.dtype) | payload).view(kind)


def remquo(x, y):
    def one(a, b):
        if not (np.isfinite(a) and b != 0 and not np.isnan(b)):
            return nan, 0
        if np.isinf(b):
            return a, 0
        quotient = round(Fraction(a) / Fraction(b))
        rest = float(Fraction(a) - quotient * Fraction(b)) or a * 0
        return rest, (abs(quotient) & 127) * (-1 if quotient < 0 else 1)

    return tuple(map(np.array, zip(*map(one, x.tolist(), y.tolist()), strict=True)))


def round_fraction(mode, kind, value):
    """A value that is not zero, in a NumPy float type."""
    facts, size = np.finfo(kind), abs(value)
    exponent = size.numerator.bit_length() - size.denominator.bit_length()
    exponent -= size < Fraction(2) ** exponent
    unit = Fraction(2) ** (max(exponent, facts.minexp) - facts.nmant)
    away = mode == ("rtn" if value < 0 else "rtp")
    steps = round(size / unit) if mode == "rte" else -(-size // unit) if away else size // unit
    if steps * unit >= 2**facts.maxexp:
        result = inf if away or mode == "rte" else float(facts.max)
    else:
        result = float(steps * unit)
    return -result if value < 0 else result


def fused(mode, x, y, z=None):
    def one(a, b, c):
        product = np.longdouble(a) * b  # for its sign, and whether it is zero or finite
        if not np.isfinite(product + (c or 0)):
            return product + (c or 0)
        if exact := Fraction(a) * Fraction(b) + Fraction(c or 0):
            return round_fraction(mode, x.dtype, exact)
        if c is None or np.signbit(product) == np.signbit(c):
            return product
        return -0.0 if mode == "rtn" else 0.0

    addends = [None] * len(x) if z is None else z.tolist()
    return np.array(list(map(one, x.tolist(), y.tolist(), addends)), np.float64)


def quotient(mode, x, y):
    def one(a, b, nearest):
        ordinary = a and b and np.isfinite(a) and np.isfinite(b)
        return round_fraction(mode, x.dtype, Fraction(a) / Fraction(b)) if ordinary else nearest

    return np.array(list(map(one, x.tolist(), y.tolist(), (x / y).tolist())))


def square_root(mode, x):
    def one(a, nearest):
        if not 0 < a < inf:
            return nearest
        square = int(Fraction(a) * 4**700)
        root = math.isqrt(square)
        # An inexact root is put between two integers, where no rounding can tell the difference.
        return round_fraction(mode, x.dtype, Fraction(2 * root + (root**2 < square), 2**701))

    return np.array(list(map(one, x.tolist(), np.sqrt(x).tolist())))


def converted(mode, kind, x):
    def one(a):
        return round_fraction(mode, kind, Fraction(a)) if a and np.isfinite(a) else a

    return np.array([one(a) for a in x.tolist()], np.float64)


def by_size(pick, wins):
    return lambda x, y: np.select([wins(abs(x), abs(y)), wins(abs(y), abs(x))], [x, y], pick(x, y))


def nextafter(x, y):
    return np.where(x == y, y, np.nextafter(x, y))


# These work on arrays of the type under test, and must be matched bit for bit.
EXACT = {
    **{name: getattr(np, name) for name in ("ceil", "floor", "trunc", "rint", "fabs", "copysign")},
    **{name: getattr(np, name) for name in ("isfinite", "isinf", "isnan", "signbit", "sqrt")},
    **{name: getattr(np, name) for name in ("fmod", "modf", "ldexp", "fmax", "fmin")},
    **{f.__name__: f for f in (fract, frexp, fpclassify, ilogb, logb, scalb, nextafter)},
    "fdim": lambda x, y: np.where(x <= y, 0, x - y),
    "isnormal": lambda x: fpclassify(x) == 4,
    "max": np.fmax,
    "maxmag": by_size(np.fmax, np.greater),
    "min": np.fmin,
    "minmag": by_size(np.fmin, np.less),
    "nan": quiet_nan,
    "nearbyint": np.rint,
    "pred": lambda x: np.nextafter(x, x.dtype.type(-inf)),
    "round": lambda x: np.copysign(np.trunc(x) + np.trunc(2 * np.modf(x)[0]), x),
    "scalbn": np.ldexp,
    "succ": lambda x: np.nextafter(x, x.dtype.type(inf)),
}
# Either zero is the greater of the two, and the lesser.
EITHER_ZERO = {"fmax", "fmin", "max", "min", "maxmag", "minmag"}

# As those, but too slow to take every half as their first argument.
BY_FRACTIONS = {
    **dict.fromkeys(("fma", "mad", "fmuladd"), partial(fused, "rte")),
    "remquo": remquo,
    "remainder": lambda x, y: remquo(x, y)[0],
    "cvtrte_f16": partial(converted, "rte", np.float16),
}
for _mode in "rte", "rtn", "rtp", "rtz":
    BY_FRACTIONS |= {
        f"add_{_mode}": lambda x, y, mode=_mode: fused(mode, x, np.ones_like(x), y),
        f"sub_{_mode}": lambda x, y, mode=_mode: fused(mode, x, np.ones_like(x), -y),
        f"mul_{_mode}": partial(fused, _mode),
        f"div_{_mode}": partial(quotient, _mode),
        f"sqrt_{_mode}": partial(square_root, _mode),
        f"fma_{_mode}": partial(fused, _mode),
    }
    for _bits in (16, 32, 64) * (_mode != "rte"):
        BY_FRACTIONS[f"cvt{_mode}_f{_bits}"] = partial(converted, _mode, np.dtype(f"float{_bits}"))

# Each result is held to the case of another function, or to a reference that is exact.
COMPOSITE = {
    "sincos": ("sin", "cos"),
    "sincospi": ("sinpi", "cospi"),
    "lgamma_r": (
        "lgamma",
        lambda x: np.select(
            [x > 0, (x == np.floor(x)) | np.isnan(x)], [1, 0], 1 - np.floor(x) % 2 * 2
        ),
    ),
}

# The hardware's approximations, which are held only loosely, for moderate arguments.
NATIVE = {
    **{f"native_{n}": getattr(np, n) for n in ("sin", "cos", "exp", "exp2", "sqrt")},
    **{f"native_{n}": getattr(np, n) for n in ("log", "log2", "log10")},
    "native_exp10": lambda x: 10**x,
    "native_rcp": np.reciprocal,
    "native_recip": np.reciprocal,
    "native_rsqrt": lambda x: x**-0.5,
}

CIRCULAR = ("sin", "cos", "tan", "sinh", "cosh", "tanh")
# Each has NumPy's function, for long doubles, and mpmath's.
COMPLEX = {
    "cabs": (np.abs, abs),
    "cdiv": (np.divide, mp.fdiv),
    **{f"c{n}": (getattr(np, n), getattr(mp, n)) for n in ("sqrt", "exp", "log")},
    **{f"c{n}": (getattr(np, n), getattr(mp, n)) for n in CIRCULAR},
    **{f"ca{n}": (getattr(np, f"arc{n}"), getattr(mp, f"a{n}")) for n in CIRCULAR},
}
COMPLEX_BOUND = 8
