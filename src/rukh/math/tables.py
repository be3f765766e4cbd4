"""The constants and polynomials of tables.toml, in the precision of the value that they meet."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from itertools import pairwise

from rukh import lang
from rukh.math.function import Real
from rukh.math.pairs import Pair

_TABLES = tomllib.loads(files(__package__).joinpath("tables.toml").read_text())

# The bits of 2 / pi, after a word of zeros from before the point.
TWO_OVER_PI = (0, *(int(word, 16) for word in _TABLES["two_over_pi"]))


def _horner(coefficients: Sequence[Real], x: Real) -> Real:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = lang.fma(total, x, coefficient)
    return total


@dataclass(frozen=True)
class Constant:
    name: str

    def words(self, like: Real) -> tuple[Real, ...]:
        """Three, whose sum it is."""
        return tuple(map(like.dtype, _TABLES[like.numpy]["constants"][self.name]))

    def __call__(self, like: Real) -> Pair:
        return Pair(*self.words(like)[:2])


@dataclass(frozen=True)
class Polynomial:
    name: str

    def __call__(self, x: Real) -> Real:
        return _horner(_TABLES[x.numpy]["polynomials"][self.name], x)


@dataclass(frozen=True)
class Piecewise:
    """Each lane loads its own piece's coefficients, so that the wave does not diverge."""

    name: str

    def __call__(self, x: Real) -> Real:
        entry = _TABLES[x.numpy]["piecewise"][self.name]
        edges, pieces = entry["edges"], entry["pieces"]
        count = max(map(len, pieces))
        rows = [
            [(low + high) / 2, *piece, *[0] * (count - len(piece))]
            for (low, high), piece in zip(pairwise(edges), pieces, strict=True)
        ]
        index = sum(lang.i32(x >= edge) for edge in edges[1:-1])
        row = lang.table(rows, x.dtype).at(index, 0)
        middle, *coefficients = (row[i] for i in range(count + 1))
        return _horner(coefficients, x - middle)


HALF_PI, PI, OVER_PI, LN2 = map(Constant, ("half_pi", "pi", "over_pi", "ln2"))
