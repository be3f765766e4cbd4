"""Finds small arrays that a compiler has put in registers, and that each lane indexes for itself.

Such code compares the index with every element's number. The registers are rows in memory here, so
one gather or scatter does the work of all those selections.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import reduce
from itertools import groupby
from typing import NamedTuple

from rukh.engine.cpu.lower.code import offset_of
from rukh.ir import ops
from rukh.ir.locations import FIRST_ACCUMULATOR, FIRST_VECTOR, SINK
from rukh.ir.ops import Node, Op, Type, const, register_at
from rukh.ir.simplify import invert
from rukh.ir.values import U32, Mask, select

_SHORTEST = 10  # elements for which a gather is the quicker


class Table(NamedTuple):
    locations: list[Node]
    chosen: Node  # the lanes that touch it
    slots: Node  # each lane's word, counting from the start of the wave; SINK if it is not chosen
    value: Node  # what the chosen lanes store, or what the others get in place of a load


def _numbered(condition: Node) -> tuple[Node, int] | None:
    """If the condition compares a varying index with a constant, those two."""
    if condition.op is not Op.EQ or not condition.varying or condition.args[0].type is not Type.I32:
        return None
    index, number = condition.args
    return None if number.constant is None else (index, number.constant)


def _runs(numbers: Iterable[int]) -> Iterator[range]:
    for _, group in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]):
        run = [number for _, number in group]
        if len(run) >= _SHORTEST:
            yield range(run[0], run[-1] + 1)


def _register(element: U32, registers: list[int]) -> U32:
    """`registers[element]`. Compilers need not keep an array's registers in a row."""
    if registers == list(range(registers[0], registers[0] + len(registers))):
        return element + registers[0]
    fours = U32(0)
    for first in range(0, len(registers), 4):
        word = U32(int.from_bytes(bytes(registers[first : first + 4]), "little"))
        fours = select(element >> 2 == first // 4, word, fours) if first else word
    return fours >> ((element & 3) << 3) & 0xFF


def table_of(
    index: Node, run: range, places: Mapping[int, int], lanes: int, value: Node, *also: Node
) -> Table:
    element, locations = U32(index) - run.start, [places[number] for number in run]
    chosen = reduce(lambda a, b: a & Mask(b), also, element < len(run))
    register = _register(element, [location - FIRST_VECTOR for location in locations])
    first = offset_of("wave", "vectors") // 4
    slots = select(chosen, register * lanes + U32(ops.table(range(first, first + lanes))), SINK)
    return Table([const(Type.I32, at) for at in locations], chosen.node, slots.node, value)


def _is_plain(location: Node) -> bool:
    return location.constant is not None and location.constant < FIRST_ACCUMULATOR


def load_in(node: Node, lanes: int) -> Table | None:
    """The table, if the node ends a chain of selections among unwritten registers."""
    index, places = None, dict[int, int]()
    while node.op is Op.SELECT and node.args[1].op is Op.VECTOR:
        test, location = _numbered(node.args[0]), node.args[1].args[0]
        if test is None or not _is_plain(location) or test[1] in places:
            break
        if index not in (None, test[0]):
            break
        index, places[test[1]], node = test[0], location.constant or 0, node.args[2]
    run = next(_runs(places), range(0))
    if index is None or len(run) < len(places):
        return None
    return table_of(index, run, places, lanes, node)


def stores_in(writes: Mapping[Node, Node], lanes: int) -> Iterator[Table]:
    """The tables among the writes, each of which changes only one of a set of registers."""
    groups = defaultdict[tuple[Node, Node, tuple[Node, ...]], dict[int, int]](dict)
    for location, value in writes.items():
        old, conditions = register_at(location), []
        while value.op is Op.SELECT and old in value.args[1:]:
            condition, if_so, if_not = value.args
            conditions.append(condition if if_not is old else invert(condition))
            value = if_so if if_not is old else if_not
        for condition in conditions if _is_plain(location) else ():
            if test := _numbered(condition):
                others = tuple(each for each in conditions if each is not condition)
                groups[test[0], value, others][test[1]] = location.constant or 0
    taken = set[int]()
    for (index, value, others), places in groups.items():
        for run in _runs(number for number in places if places[number] not in taken):
            taken.update(places[number] for number in run)
            yield table_of(index, run, places, lanes, value, *others)
