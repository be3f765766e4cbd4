"""Numbers of twice the working precision, as unevaluated sums (Dekker, 1971).

A sum's error is relative to its operands, not to itself. An overflow gives NaN.
"""

from typing import Any, NamedTuple

from rukh import lang
from rukh.lang import fma, select
from rukh.math.function import Real


class Pair(NamedTuple):
    """`high` is the sum, rounded. Operators take a pair or a number on their right."""

    high: Real
    low: Real

    def __neg__(self) -> "Pair":
        return Pair(-self.high, -self.low)

    def __add__(self, other: Any) -> "Pair":
        if isinstance(other, Pair):
            total = exact_sum(self.high, other.high)
            return ordered_sum(total.high, total.low + (self.low + other.low))
        total = exact_sum(self.high, other)
        return ordered_sum(total.high, total.low + self.low)

    def __sub__(self, other: Any) -> "Pair":
        return self.__add__(-other)

    def __mul__(self, other: Any) -> "Pair":
        if isinstance(other, Pair):
            high, low = exact_product(self.high, other.high)
            return ordered_sum(high, fma(self.high, other.low, fma(self.low, other.high, low)))
        high, low = exact_product(self.high, other)
        return ordered_sum(high, fma(self.low, other, low))

    def __truediv__(self, other: "Pair") -> "Pair":
        reciprocal = 1 / other.high
        quotient = self.high * reciprocal
        rest = fma(-quotient, other.low, fma(-quotient, other.high, self.high) + self.low)
        return ordered_sum(quotient, rest * reciprocal)

    def scaled(self, exponent: Any) -> "Pair":
        return Pair(lang.ldexp(self.high, exponent), lang.ldexp(self.low, exponent))

    def sqrt(self) -> "Pair":
        root = lang.sqrt(self.high)
        correction = (fma(-root, root, self.high) + self.low) / (root + root)
        return ordered_sum(root, select(root == 0, 0, correction))


def single(x: Real) -> Pair:
    return Pair(x, x.dtype(-0.0))  # adding -0.0 changes nothing, so the compiler drops it


def ordered_sum(large: Real, small: Real) -> Pair:
    total = large + small
    return Pair(total, small - (total - large))


def exact_sum(a: Real, b: Real) -> Pair:
    total = a + b
    from_b = total - a
    return Pair(total, (a - (total - from_b)) + (b - from_b))


def exact_product(a: Real, b: Real) -> Pair:
    product = a * b
    return Pair(product, fma(a, b, -product))
