"""What compiled code knows of a vector register as it passes from one block to the next."""

from typing import NamedTuple

from rukh.analysis.affine import Steps
from rukh.ir.locations import FIRST_ACCUMULATOR, FIRST_VECTOR
from rukh.ir.ops import Node, Op, Type, const, intern, table
from rukh.ir.simplify import build

VGPRS = (1 << FIRST_ACCUMULATOR) - (1 << FIRST_VECTOR)  # as a set of locations


class Fact(NamedTuple):
    """Each lane of the register holds an origin plus its own step.

    The origin is in the wave's `origins`. Unless the fact is partial the register is virtual: its
    lanes are stored only when the wave leaves for code that does not know the fact.
    """

    steps: Steps
    origin: int | None = None  # if that is a constant
    is_partial: bool = False  # it holds only in active lanes

    def value(self, location: int) -> Node:
        origin = origin_of(location) if self.origin is None else const(Type.I32, self.origin)
        return build(Op.ADD, Type.I32, table(self.steps), origin)

    def implies(self, other: "Fact") -> bool:
        is_as_wide = other.is_partial or not self.is_partial
        return self.steps == other.steps and is_as_wide and other.origin in (None, self.origin)


Facts = dict[int, Fact]  # by location


def origin_of(location: int) -> Node:
    return intern(Op.SCALAR, Type.I32, (const(Type.I32, location),))


def common(some: Facts, others: Facts) -> Facts:
    """What holds whichever of the two does."""
    return {
        location: Fact(
            fact.steps,
            fact.origin if fact.origin == other.origin else None,
            fact.is_partial or other.is_partial,
        )
        for location, fact in some.items()
        if (other := others.get(location)) and other.steps == fact.steps
    }
