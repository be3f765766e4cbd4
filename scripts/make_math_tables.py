"""Derives the constants and polynomials of `rukh.math`, and writes src/rukh/math/tables.toml.

Each polynomial is a Chebyshev series, cut off where its tail is under an eighth of a rounding
error, and rewritten in powers. That is within a bit of the minimax polynomial of the same degree.
"""

import textwrap
from functools import cache, partial
from itertools import pairwise
from pathlib import Path

import mpmath as mp
from mpmath import mpf

OUTPUT = Path(__file__).parents[1] / "src" / "rukh" / "math" / "tables.toml"
PRECISIONS = {"float32": 24, "float64": 53}
NODES = 32
WORKING_BITS = 140
TWO_OVER_PI_WORDS = 19  # enough for the largest double

CONSTANTS = {
    "half_log_two_pi": lambda: mp.log(2 * mp.pi) / 2,
    "half_pi": lambda: mp.pi / 2,
    "lgamma_slope": lambda: 1 - mp.euler,
    "ln10": lambda: mp.log(10),
    "ln2": lambda: mp.log(2),
    "log10_e": lambda: 1 / mp.log(10),
    "log2_e": lambda: 1 / mp.log(2),
    "over_pi": lambda: 1 / mp.pi,
    "pi": lambda: +mp.pi,
    "two_thirds": lambda: mpf(2) / 3,
}


def of_square(function):
    return lambda z: function(mp.sqrt(z))


def stirling(r):
    x = 1 / r
    return x * (mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2)


def erfcx(t):
    """Q, where (1 + 2x) erfcx(x) = 1 + (1 + t) Q(t) and t = (x - 4) / (x + 4)."""
    x = 4 * (1 + t) / (1 - t)
    return ((1 + 2 * x) * mp.erfc(x) * mp.exp(x * x) - 1) / (1 + t)


def erfinv(s):
    """erfinv(x) / x, where s = sqrt(-log(1 - x^2))."""
    x = mp.sqrt(-mp.expm1(-s * s))
    goal, y = -s * s - mp.log1p(x), s
    while True:  # Newton's method on log(erfc(y))
        tail = mp.erfc(y)
        step = (mp.log(tail) - goal) * tail * mp.exp(y * y) * mp.sqrt(mp.pi) / 2
        y += step
        if abs(step) < y * 2.0**-50:
            return y / x


def regular_y(order, x):
    """Y without its logarithm and its pole."""
    singular = mp.log(x) * mp.besselj(order, x) - order / x
    return (mp.bessely(order, x) - 2 / mp.pi * singular) / x**order


@cache
def hankel(order, r):
    """J + iY at 1 / r, over what it tends to."""
    x = 1 / r
    return mp.hankel1(order, x) * mp.sqrt(x) / mp.expj(x - (2 * order + 1) * mp.pi / 4)


def scaled_i(order, r):
    return mp.besseli(order, 1 / r) * mp.exp(-1 / r) / mp.sqrt(r)


# Each has its function and its interval.
POLYNOMIALS = {
    "exp": (lambda r: (mp.expm1(r) - r) / r**2, -0.35, 0.35),
    "log": (of_square(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5), 0, 0.0295),
    "sin": (of_square(lambda r: (mp.sin(r) - r) / r**3), 0, 0.64),
    "cos": (of_square(lambda r: (mp.cos(r) - 1) / r**2), 0, 0.64),
    "asin": (of_square(lambda x: (mp.asin(x) - x) / x**3), 0, 0.25),
    "atan": (of_square(lambda x: (mp.atan(x) - x) / x**3), 0, 1),
    "erf": (of_square(lambda x: mp.erf(x) / x - 1), 0, 0.5625),
    "erfcx": (erfcx, -1, 1),
    "lgamma": (lambda z: (mp.loggamma(2 + z) / z - 1 + mp.euler) / z, -0.5, 0.5),
    "stirling": (of_square(stirling), 0, 1 / 64),
    "j0": (of_square(lambda x: (mp.besselj(0, x) - 1) / x**2), 0, 4),
    "j1": (of_square(lambda x: (mp.besselj(1, x) / x - 0.5) / x**2), 0, 4),
    "y0": (of_square(partial(regular_y, 0)), 0, 4),
    "y1": (of_square(partial(regular_y, 1)), 0, 4),
    "i0": (of_square(lambda x: (mp.besseli(0, x) - 1) / x**2), 0, 16),
    "i1": (of_square(lambda x: (mp.besseli(1, x) / x - 0.5) / x**2), 0, 16),
}

# Each has its function and the edges of its pieces, whose polynomials are about their middles.
OSCILLATING, GROWING = (0, 1 / 16, 1 / 8, 1 / 4, 1 / 2), (0, 1 / 32, 1 / 16, 1 / 8, 1 / 4)
PIECEWISE = {
    "erfinv": (erfinv, (0, 1, 2, 3, 4, 6, 10, 16, 28)),
    "modulus0": (lambda r: abs(hankel(0, r)), OSCILLATING),
    "modulus1": (lambda r: abs(hankel(1, r)), OSCILLATING),
    "phase0": (lambda r: mp.arg(hankel(0, r)) / r, OSCILLATING),
    "phase1": (lambda r: mp.arg(hankel(1, r)) / r, OSCILLATING),
    "scaled_i0": (partial(scaled_i, 0), GROWING),
    "scaled_i1": (partial(scaled_i, 1), GROWING),
}


@cache
def cosines():
    return [
        [mp.cospi(mpf(k * (2 * j + 1)) / (2 * NODES)) for j in range(NODES)] for k in range(NODES)
    ]


@cache
def chebyshev(function, low, high):
    middle, radius = (mpf(low) + high) / 2, (mpf(high) - low) / 2
    values = [function(middle + radius * node) for node in cosines()[1]]
    series = [mp.fdot(values, row) * 2 / NODES for row in cosines()]
    series[0] /= 2
    return series, max(min(map(abs, values)), max(map(abs, values)) / 8)


def rounded(value, bits):
    with mp.workprec(bits):
        return float(+value)


def fit(function, low, high, origin, bits):
    """Coefficients of powers of x - origin, the constant first."""
    series, size = chebyshev(function, low, high)
    tolerance = size * mpf(2) ** -(bits + 3)
    count = next(n for n in range(2, NODES - 1) if mp.fsum(series[n:], absolute=True) < tolerance)
    slope = 2 / (mpf(high) - low)
    offset = slope * (origin - (mpf(low) + high) / 2)
    basis = [[1] + [0] * (count - 1), [offset, slope] + [0] * (count - 2)]
    while len(basis) < count:
        before, last = basis[-2:]
        terms = zip(last, [0, *last[:-1]], before, strict=True)
        basis.append([2 * (offset * same + slope * lower) - old for same, lower, old in terms])
    return [rounded(mp.fdot(series[:count], column), bits) for column in zip(*basis, strict=True)]


def words(value, bits):
    """Three numbers whose sum is the value."""
    parts = []
    for _ in range(3):
        parts.append(rounded(value - mp.fsum(parts), bits))
    return parts


def array(items, indent=""):
    text = f"[{', '.join(map(repr, items))}]"
    return textwrap.fill(text, 84, initial_indent=indent, subsequent_indent=indent + "  ")


def tables():
    lines = ["# Made by scripts/make_math_tables.py. Do not edit.", ""]
    with mp.workprec(64 * TWO_OVER_PI_WORDS + 64):
        fraction = int(mp.ldexp(2 / mp.pi, 64 * TWO_OVER_PI_WORDS))
    digits = f"{fraction:0{16 * TWO_OVER_PI_WORDS}x}"
    lines.append(f"two_over_pi = {array(textwrap.wrap(digits, 16))}")
    for dtype, bits in PRECISIONS.items():
        lines += ["", f"[{dtype}.constants]"]
        with mp.workprec(4 * bits):
            lines += [f"{name} = {array(words(get(), bits))}" for name, get in CONSTANTS.items()]
        with mp.workprec(WORKING_BITS):
            lines += ["", f"[{dtype}.polynomials]"]
            for name, (function, low, high) in POLYNOMIALS.items():
                lines.append(f"{name} = {array(fit(function, low, high, 0, bits))}")
            for name, (function, edges) in PIECEWISE.items():
                lines += [
                    "",
                    f"[{dtype}.piecewise.{name}]",
                    f"edges = {array(edges)}",
                    "pieces = [",
                ]
                for low, high in pairwise(edges):
                    lines.append(
                        array(fit(function, low, high, (low + high) / 2, bits), "  ") + ","
                    )
                lines.append("]")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    OUTPUT.write_text(tables())
