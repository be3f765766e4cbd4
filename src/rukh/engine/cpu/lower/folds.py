"""Lowers a matrix product that has an order of summation, a `Fold`.

A first loop splits every factor into its parts. Then each step of the fold is applied to a chunk of
the result at a time, in memory. The innermost loops go down the rows, which do not depend on one
another, so the host overlaps them, and there is only one copy of a step's code. A long step takes
two such loops, since the host could not look far enough ahead in one: the first works out all that
does not depend on the total.
"""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from rukh.analysis.stages import in_order
from rukh.engine.cpu.lower.chunks import CHUNK, CHUNKS
from rukh.engine.cpu.lower.code import Code
from rukh.engine.cpu.lower.matrix import (
    Buffers,
    chosen_row,
    offset,
    offset_at_run_time,
    strides_along_k,
)
from rukh.ir.matrix import FragmentLayout, Product
from rukh.ir.ops import SHORTCUT, Node, Op
from rukh.llvm.emitter import Junction, Value, i64, vector
from rukh.llvm.operations import TYPES

Labels = Sequence[tuple[str, int] | None]
_CHUNK_BITS = CHUNK.bit_length() - 1
_WORD = "i32"  # every factor, part and total is as wide
_MOST_KEPT = 5  # values that it pays to carry from a step's first loop to its second


class Place(NamedTuple):
    """The offsets of a step's first factors, and of its chunk of totals."""

    a: Value
    b: Value
    c: Value


def strides_of(layout: FragmentLayout, labels: Labels) -> list[int]:
    """What each of those bits of coordinates adds to an offset in the layout, if it has it."""
    places = layout.lane + layout.element
    return [1 << places.index(label) if label and label in places else 0 for label in labels]


def between_chunks(layout: FragmentLayout) -> list[tuple[str, int]]:
    return [label for label in (layout.lane + layout.element)[_CHUNK_BITS:] if label]


def _arguments(root: Node) -> list[Node]:
    return [node for node in in_order([root], set()) if node.op is Op.ARGUMENT]


def _usual_roots(update: Node) -> Sequence[Node]:
    return update.args[:2] if update.attr is SHORTCUT else [update]


def _before_the_total(update: Node) -> list[Node]:
    """What the first of a step's two loops computes; nothing, if one loop serves better."""
    later, needed = set[Node](), dict[Node, None]()
    for node in in_order(_usual_roots(update), set()):
        if (node.op is Op.ARGUMENT and not node.number) or later.intersection(node.args):
            later.add(node)
            needed |= dict.fromkeys(arg for arg in node.args if arg.varying and arg not in later)
    are_words = all(node.type.bits <= 32 for node in needed)
    pays = update.attr is SHORTCUT and are_words and len(needed) <= _MOST_KEPT
    return list(needed) if pays else []


class Folding:
    def __init__(
        self, code: Code, product: Product, buffers: Buffers, new_buffer: Callable[[int], Value]
    ) -> None:
        assert product.fold
        self.code, self.product, self.fold = code, product, product.fold
        self._buffers, self._new_buffer = buffers, new_buffer
        self._along_k = strides_along_k(product)
        self._parts: dict[tuple[int, int], Value] = {}  # laid out as the factors are, by side

    def lower(self) -> None:
        fold = self.fold
        used = {fold.place(node.number)[1:] for node in _arguments(fold.update) if node.number}
        for side, factors in enumerate([self._buffers.a, self._buffers.b]):
            self._split(side, factors, sorted(part for its, part in used if its == side))
        self._take_steps()

    def _take_steps(self) -> None:
        product, fold = self.product, self.fold
        rows = [label for label in between_chunks(product.c.layout) if label[0] == "i"]
        columns = [label for label in between_chunks(product.c.layout) if label[0] != "i"]
        within_step = fold.products.bit_length() - 1
        steps = [strides[within_step:] for strides in self._along_k] + [[]]
        with self._each(columns) as (column, _):
            at = self._moved(Place(i64(0), i64(0), i64(0)), self._across(columns), column)
            with self._each(steps[0]) as (step, _):
                self._down_the_rows(self._moved(at, steps, step), rows)

    def _across(self, labels: Labels) -> list[list[int]]:
        """The strides of those bits of coordinates in A, in B and in C."""
        product = self.product
        return [strides_of(each.layout, labels) for each in (product.a, product.b, product.c)]

    def _moved(self, at: Place, strides: list[list[int]], count: Value) -> Place:
        code, pairs = self.code, zip(at, strides, strict=True)
        return Place(*(code.add(x, offset_at_run_time(code, each, count)) for x, each in pairs))

    def _down_the_rows(self, at: Place, rows: list[tuple[str, int]]) -> None:
        """Applies one step to a chunk of each row."""
        code, down, early = self.code, self._across(rows), _before_the_total(self.fold.update)
        kept = {node: self._new_buffer(4 * CHUNK << len(rows)) for node in early}
        if early:
            with self._each(rows) as (row, _):
                place, values = self._moved(at, down, row), dict[Node, Value]()
                for node, buffer in kept.items():
                    value = self._evaluated(node, values, place)
                    code.store(value, code.at(buffer, row, value.type), 64)
        with self._each(rows) as (row, _):
            values = {}
            for node, buffer in kept.items():
                type = CHUNKS[node.type]
                values[node] = code.load(type, code.at(buffer, row, type), 64)
            self._step(values, self._moved(at, down, row))

    def _each(self, bits: Sequence[object]) -> AbstractContextManager[tuple[Value, list[Value]]]:
        """A loop over the numbers with so many bits."""
        return self.code.counting(i64(0), 1 << len(bits))

    def _split(self, side: int, factors: Value, wanted: list[int]) -> None:
        code, matrix = self.code, (self.product.a, self.product.b)[side]
        layout, parts = matrix.layout, self.fold.parts[side]
        made = [n for n in wanted if parts[n].op is not Op.ARGUMENT]
        size = 4 << len(layout.lane + layout.element)
        self._parts |= {(side, n): self._new_buffer(size) if n in made else factors for n in wanted}
        if not made:
            return
        with self._each(labels := between_chunks(layout)) as (chunk, _):
            at = offset_at_run_time(code, strides_of(layout, labels), chunk)
            factor = code.load(CHUNKS[matrix.values[0].type], code.at(factors, at, _WORD), 64)
            for n in made:
                part = code.apply(parts[n], [factor])
                code.store(part, code.at(self._parts[side, n], at, _WORD), 64)

    def _evaluated(self, root: Node, values: dict[Node, Value], place: Place) -> Value:
        """Adds to `values` the root, and all that it needs."""
        code = self.code
        for node in in_order([root], set(), values.__contains__):
            if node.op is not Op.ARGUMENT:
                code.evaluate([node], values)
            elif node.number:
                values[node] = self._part(node, place)
            else:
                values[node] = code.load(CHUNKS[node.type], self._total(place), 64)
        return values[root]

    def _total(self, place: Place) -> Value:
        return self.code.at(self._buffers.c, place.c, _WORD)

    def _step(self, values: dict[Node, Value], place: Place) -> None:
        code, update = self.code, self.fold.update
        *conditions, total = (self._evaluated(root, values, place) for root in _usual_roots(update))
        for holds in conditions:
            done, in_all = (
                Junction(code),
                code.intrinsic("vector.reduce.and", code.signs(holds), type="i1"),
            )
            with code.leaving_if(code.negate(in_all), likely=False):
                done.arrive(self._evaluated(update.args[2], {}, place))  # anew, to spare registers
            done.arrive(total)
            (total,) = done.meet()
        code.store(total, self._total(place), 64)

    def _part(self, argument: Node, place: Place) -> Value:
        """A part of a factor, for each lane of a chunk of the result."""
        code, product, element = self.code, self.product, TYPES[argument.type]
        k, side, number = self.fold.place(argument.number)

        def at(buffer: Value, side: int) -> Value:
            return code.at(
                code.at(buffer, place[side], _WORD), offset(self._along_k[side], k), _WORD
            )

        first = at(self._parts[side, number], side)
        if side and product.positions:
            first = chosen_row(code, product, first, at(self._buffers.positions, 0), _WORD)
        if side:
            return code.load(CHUNKS[argument.type], first, 64)
        return self._broadcast_from_a(first, element, _WORD)

    def _broadcast_from_a(self, first: Value, element: str, unit: str) -> Value:
        """A chunk has only one row, but may have it in several blocks. `unit` is the type that each
        factor has in the buffer."""
        code, product = self.code, self.product
        strides = strides_of(product.a.layout, product.c.layout.lane[:_CHUNK_BITS])
        wanted = [offset(strides, lane) for lane in range(CHUNK)]
        distinct = sorted(set(wanted))
        elements = [code.load(element, code.at(first, each, unit), 4) for each in distinct]
        few = code.build_vector(vector(len(elements), element), elements)
        return code.shuffle(few, [*map(distinct.index, wanted)])
