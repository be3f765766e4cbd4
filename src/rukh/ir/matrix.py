"""The one operation that matrix instructions are written in: D = A * B + C, across a whole wave."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from rukh.ir.ops import Node, Op, intern
from rukh.ir.values import F32, I32, Mask, V, Value


class FragmentLayout(NamedTuple):
    """Which part of a matrix each lane holds, in the numbered elements that it has.

    Every bit of a lane's number, and of an element's, is one bit of a coordinate: `i` for the row,
    `j` for the column, `k` for the index summed over, or `b` for one of several separate products.
    Each is listed, lowest first, as (axis, bit), or as None if only its value 0 is read.
    """

    lane: tuple[tuple[str, int] | None, ...]
    element: tuple[tuple[str, int] | None, ...]

    def strides(self, axis: str) -> list[int]:
        """What each bit of the coordinate adds to `element * wave_size + lane`."""
        places = {bit: place for place, bit in enumerate(self.lane + self.element) if bit}
        return [1 << place for (name, _), place in sorted(places.items()) if name == axis]

    def size(self, axis: str) -> int:
        return 1 << len(self.strides(axis))

    @property
    def elements(self) -> int:
        return 1 << len(self.element)


@cache
def fragment_layout(text: str) -> FragmentLayout:
    """Parses the lane's bits, a bar and the element's. `k2:4` is `k2 k3`, and `-` is None."""

    def bits(words: str) -> tuple[tuple[str, int] | None, ...]:
        found: list[tuple[str, int] | None] = []
        for axis, start, stop in re.findall(r"([ijkb-])(\d?):?(\d?)", words):
            if axis == "-":
                found.append(None)
            else:
                found += [(axis, n) for n in range(int(start), int(stop or int(start) + 1))]
        return tuple(found)

    return FragmentLayout(*map(bits, text.split("|")))


@dataclass(frozen=True)
class Matrix:
    """`values` are a lane's elements, widened to F32, F64 or I32 from the format `element`."""

    layout: FragmentLayout
    element: str  # f64, f32, xf32, f16, bf16, fp8, bf8, fp6, bf6, fp4, i32, i8, u8, i4 or u4
    values: tuple[Node, ...]


class Fold(NamedTuple):
    """An order of summation: so many `products` at a time, in order of k.

    Each factor is first split into parts, once. Those of A and of B are expressions in one
    ARGUMENT, the factor. `update` gives the new total from ARGUMENT 0, the total so far, and from
    the parts, whose numbers `place` explains.
    """

    products: int
    parts: tuple[tuple[Node, ...], ...]
    update: Node

    def place(self, number: int) -> tuple[int, int, int]:
        """Which product an ARGUMENT belongs to, 0 for A or 1 for B, and which part it is."""
        factor, part = divmod(number - 1, len(self.parts[0]))
        return *divmod(factor, 2), part


def _argument(kind: type[V], number: int) -> V:
    return kind(Node(Op.ARGUMENT, kind.type, (), number, varying=True))


def fold_of(
    products: int,
    kind: type[V],
    split: Callable[[V, int], Any],
    step: Callable[[Sequence[Any], Sequence[Any], V], V],
) -> Fold:
    """`split` takes a factor and its side, and gives a named tuple of 32-bit values. `step` takes
    such tuples for A and for B, and the total."""
    parts = [split(_argument(kind, 0), side) for side in (0, 1)]

    def factor(k: int, side: int) -> Any:
        numbered = enumerate[Value](parts[side], 1 + (2 * k + side) * len(parts[side]))
        return parts[side]._make(_argument(type(part), number) for number, part in numbered)

    a, b = ([factor(k, side) for k in range(products)] for side in (0, 1))
    nodes = tuple(tuple(part.node for part in each) for each in parts)
    return Fold(products, nodes, step(a, b, _argument(kind, 0)).node)


class Whole(NamedTuple):
    """A factor that a fold does not split."""

    value: Any


class Shortcut(NamedTuple):
    """A quicker fold for a dense product of F16 factors and F32 totals. It gives the same result as
    the product's own, provided that every factor is finite and all of C meets the condition.

    Its factors are `Whole`, and its step has one `peak`.
    """

    fold: Fold
    condition: Node  # that some U32, an expression in one ARGUMENT, is less than a constant


def shortcut_of(
    products: int,
    step: Callable[[Sequence[F32], Sequence[F32], F32], F32],
    condition: Callable[[F32], Mask],
) -> Shortcut:
    """`step` takes so many factors of A and of B, and the total."""

    def on_values(a: Sequence[Whole], b: Sequence[Whole], total: F32) -> F32:
        return step([x.value for x in a], [y.value for y in b], total)

    fold = fold_of(products, F32, lambda x, _: Whole(x), on_values)
    return Shortcut(fold, condition(_argument(F32, 0)).node)


def peak(a: Sequence[F32], b: Sequence[F32], headroom: int) -> I32:
    """The bits of the F32 2 ** (e + headroom), where e is the greatest sum of the exponents of a
    nonzero product's two factors. A subnormal F16 has the exponent -14.

    `a` and `b` are all of a step's factors, and `headroom` is at most 8. If every product is zero,
    the peak is zero or a power of two from 2 ** -80 to 2 ** -44.
    """
    factors = (factor.node for pair in zip(a, b, strict=True) for factor in pair)
    return I32(intern(Op.PEAK, I32.type, tuple(factors), headroom))


def floored_sum(*terms: F32) -> I32:
    """The exact sum of one or two terms, rounded down. Two have at most 23 significant bits each.
    It is any value if it is out of range."""
    return I32(intern(Op.FLOORED_SUM, I32.type, tuple(term.node for term in terms)))


@dataclass(frozen=True)
class Product:
    """A * B + C. Every lane takes part, active or not. The result has the layout of `c`.

    Unless there is a `fold`, floats may be summed in any order, and integers wrap.
    """

    a: Matrix
    b: Matrix
    c: Matrix
    # If there are any, A has only two of every four along k. These say, for each of its elements,
    # which of the four it is.
    positions: tuple[Node, ...] = ()
    fold: Fold | None = None
    shortcut: Shortcut | None = None
