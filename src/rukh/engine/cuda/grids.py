"""Divides a dispatch's grid into launches that the card can make."""

import math
from collections.abc import Iterator
from itertools import product
from operator import add, le
from typing import NamedTuple

_MOST_GROUPS = 2**31 - 1, 65535, 65535  # in one launch

Triple = tuple[int, ...]


class Box(NamedTuple):
    """A block of workgroups: the first one's ids, and how many there are along each axis."""

    first: Triple
    groups: Triple

    def within(self, other: "Box") -> "Box":
        """The workgroups that are in both boxes, which may be none."""
        first = tuple(map(max, self.first, other.first))
        ends = map(min, map(add, self.first, self.groups), map(add, other.first, other.groups))
        return Box(first, tuple(max(end - at, 0) for at, end in zip(first, ends, strict=True)))

    def batches(self, most: int) -> Iterator["Box"]:
        """For launches of at most so many workgroups, in order."""
        if not all(self.groups):
            return
        if math.prod(self.groups) <= most and all(map(le, self.groups, _MOST_GROUPS)):
            yield self
            return
        steps = []
        for count, limit in zip(self.groups, _MOST_GROUPS, strict=True):
            steps.append(min(count, limit, most))
            most = most // count if steps[-1] == count else 1
        (wide, high, deep), (x0, y0, z0) = self.groups, self.first
        for z in range(0, deep, steps[2]):
            for y in range(0, high, steps[1]):
                for x in range(0, wide, steps[0]):
                    left = wide - x, high - y, deep - z
                    yield Box((x0 + x, y0 + y, z0 + z), tuple(map(min, steps, left)))


class Part(NamedTuple):
    """Workgroups of one shape. Those at the far edges of a grid may be smaller than the rest."""

    box: Box
    shape: Triple


def parts_of(grid: Triple, group: Triple) -> list[Part]:
    def along(items: int, size: int) -> list[Triple]:
        whole, rest = divmod(items, size)
        return [run for run in ((0, whole, size), (whole, 1, rest)) if run[1] and run[2]]

    parts = []
    for z, y, x in product(*(along(grid[axis], group[axis]) for axis in (2, 1, 0))):
        first, groups, shape = zip(x, y, z, strict=True)
        parts.append(Part(Box(first, groups), shape))
    return parts


def groups_along(grid: Triple, group: Triple) -> Triple:
    return tuple(-(-items // size) for items, size in zip(grid, group, strict=True))


def boxes_from(number: int, groups: Triple) -> list[Box]:
    """A grid's workgroups from that one on, where x counts fastest."""
    wide, high, deep = groups
    (z, y), x = divmod(number // wide, high), number % wide
    boxes = []
    if x:
        boxes.append(Box((x, y, z), (wide - x, 1, 1)))
        y += 1
    if y:
        boxes.append(Box((0, y, z), (wide, high - y, 1)))
        z += 1
    return [*boxes, Box((0, 0, z), (wide, high, deep - z))]
