"""The one operation that matrix instructions are written in: D = A * B + C, across a whole wave."""

import re
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

from rukh.ir.ops import Node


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
    """An order of summation: so many `products` at a time, in order of k. `update` gives the new
    total from two ARGUMENT nodes: the total so far, and such a sum."""

    products: int
    update: Node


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
