"""Lowers a matrix product to a loop over tiles of the result, which stay in vector registers.

Each operand is first laid out in memory as the wave holds it, element by element. Columns are
neighbouring lanes in both B and C, so a row of a tile is one vector, and each step along k adds to
it a row of B times one element of A. Floats are summed in order of k, with fused operations.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from rukh.engine.cpu.lower import arithmetic
from rukh.engine.cpu.lower.code import CHUNK, Code
from rukh.ir.block import IrBlock, Multiply
from rukh.ir.matrix import FragmentLayout, Product
from rukh.ir.ops import Node, Op, Type, const
from rukh.ir.simplify import build

# Four rows of 64 bytes fill half of AVX2's registers, and keep both its multipliers busy.
_TILE_ROWS, _TILE_ROW_BYTES = 4, 64
_UNROLLED = 16  # steps along k


class Buffers(NamedTuple):
    a: str
    b: str
    c: str  # and afterwards the result
    positions: str


def registers_updated_in_place(ir: IrBlock) -> list[Node]:
    """If all that the IR block does is add a product to a row of registers, their locations."""
    if ir.instructions != 1 or len(ir.effects) != 1 or not ir.usage.multiplies:
        return []
    (effect,), locations = ir.effects, list(ir.vector_writes)
    assert isinstance(effect, Multiply)
    for n, (location, addend) in enumerate(zip(locations, effect.product.c.values, strict=False)):
        before, after = map(_as_it_is, (addend, ir.vector_writes[location].active))
        if (
            location is not build(Op.ADD, Type.I32, locations[0], const(Type.I32, n))
            or (before.op, before.args) != (Op.VECTOR, (location,))
            or (after.op, after.attr) != (Op.RESULT, (effect, n))
        ):
            return []
    return locations


def _as_it_is(node: Node) -> Node:
    return node.args[0] if node.op is Op.BITCAST else node


def _offset(strides: Sequence[int], coordinate: int) -> int:
    return sum(stride for bit, stride in enumerate(strides) if coordinate >> bit & 1)


class Tiles:
    def __init__(self, code: Code, product: Product) -> None:
        self.code, self.product = code, product
        self.type = product.c.values[0].type
        self.element = arithmetic.element_type(self.type)
        self.width = min(product.c.layout.size("j"), 8 * _TILE_ROW_BYTES // self.type.bits)
        self.vector = f"<{self.width} x {self.element}>"
        self.steps = min(product.a.layout.size("k"), _UNROLLED)
        self._a_along_k = product.a.layout.strides("k")
        self._b_along_k = product.b.layout.strides("k")
        if product.positions:  # they stand for the two lowest bits of B's k, and for A's lowest
            assert self._b_along_k[1] == 2 * self._b_along_k[0]
            self._b_along_k[:2] = [0]
        assert self.width == CHUNK or not product.fold

    def lower(self, buffers: Buffers) -> None:
        code, product = self.code, self.product
        tiles = 1 << len(self._between_tiles(product.c.layout))
        with self._loop(tiles, []) as (tile, _):
            a, b, c = (
                self._spread_bits(tile, self._between_tiles(matrix.layout))
                for matrix in (product.a, product.b, product.c)
            )
            first = code.at(buffers.c, c, self.element)
            down = product.c.layout.strides("i")
            rows = [code.at(first, _offset(down, n), self.element) for n in range(_TILE_ROWS)]
            initial = [code.load(self.vector, row) for row in rows]
            with self._loop(product.a.layout.size("k") // self.steps, initial) as (run, totals):
                inner = self.steps.bit_length() - 1
                a = code.op(f"add i64 {a}, {self._spread_bits(run, self._a_along_k[inner:])}")
                b = code.op(f"add i64 {b}, {self._spread_bits(run, self._b_along_k[inner:])}")
                totals[:] = self._run(
                    code.at(buffers.a, a, self.element),
                    code.at(buffers.b, b, self.element),
                    code.at(buffers.positions, a, "i32"),
                    totals,
                )
            for row, total in zip(rows, totals, strict=True):
                code.store(self.vector, total, row)

    def _between_tiles(self, layout: FragmentLayout) -> list[int]:
        """What each bit of a tile's number adds to an operand's offset."""
        strides = []
        for axis, within in ("i", _TILE_ROWS), ("j", self.width), ("b", 1):
            unmoved = [0] * len(self.product.c.layout.strides(axis))
            strides += (layout.strides(axis) or unmoved)[within.bit_length() - 1 :]
        return strides

    def _spread_bits(self, number: str, strides: list[int]) -> str:
        """`_offset` at run time. Bits that move equally far move together."""
        masks: dict[int, int] = {}
        for bit, stride in enumerate(strides):
            if stride:
                distance = stride.bit_length() - 1 - bit
                masks[distance] = masks.get(distance, 0) | 1 << bit
        code, offset = self.code, "0"
        for distance, mask in masks.items():
            bits = code.op(f"and i64 {number}, {mask}")
            moved = code.op(f"{'shl' if distance >= 0 else 'lshr'} i64 {bits}, {abs(distance)}")
            offset = code.op(f"or i64 {offset}, {moved}")
        return offset

    @contextmanager
    def _loop(self, count: int, carried: list[str]) -> Iterator[tuple[str, list[str]]]:
        """Gives the counter, and vectors that the body replaces with their next values."""
        code = self.code
        if count == 1:
            yield "0", list(carried)
            return
        before, head, after = code.label, code.new_label(), code.new_label()
        code.jump(head)
        code.begin(head)
        counter, *names = (code.new_name() for _ in range(1 + len(carried)))
        values, phis = list(names), len(code.lines)
        yield counter, values
        following = code.op(f"add nuw i64 {counter}, 1")
        code.lines[phis:phis] = [
            f"{counter} = phi i64 [0, %{before}], [{following}, %{code.label}]",
            *(
                f"{name} = phi {self.vector} [{first}, %{before}], [{last}, %{code.label}]"
                for name, first, last in zip(names, carried, values, strict=True)
            ),
        ]
        code.branch(code.op(f"icmp ne i64 {following}, {count}"), head, after)
        code.begin(after)

    def _run(self, a: str, b: str, positions: str, totals: list[str]) -> list[str]:
        """Takes a tile through the unrolled steps."""
        fold = self.product.fold
        count = fold.products if fold else self.steps
        for start in range(0, self.steps, count):
            sums = ["zeroinitializer"] * _TILE_ROWS if fold else totals
            for k in range(start, start + count):
                factors = self._factors(a, b, positions, k)
                sums = [self._added(*pair, to) for pair, to in zip(factors, sums, strict=True)]
            totals = list(map(self._folded, totals, sums)) if fold else sums
        return totals

    def _factors(self, a: str, b: str, positions: str, k: int) -> Iterator[tuple[str, str]]:
        """For each of the tile's rows, an element of A and the row of B that it multiplies."""
        code, product = self.code, self.product
        b = code.at(b, _offset(self._b_along_k, k), self.element)
        shared = None if product.positions else code.load(self.vector, b)
        for row in range(_TILE_ROWS):
            offset = _offset(product.a.layout.strides("i"), row) + _offset(self._a_along_k, k)
            element = code.load(self.element, code.at(a, offset, self.element))
            yield element, shared or self._chosen(b, code.at(positions, offset, "i32"))

    def _chosen(self, first_of_four: str, position: str) -> str:
        code, row = self.code, f"[{self.product.b.layout.strides('k')[0]} x {self.element}]"
        which = code.op(f"zext i32 {code.load('i32', position)} to i64")
        return code.load(self.vector, code.at(first_of_four, which, row))

    def _added(self, element: str, row: str, total: str) -> str:
        code, vector = self.code, self.vector
        first = code.op(f"insertelement {vector} poison, {self.element} {element}, i64 0")
        splat = code.shuffle(vector, first, "poison", [0] * self.width)
        if self.type is Type.I32:
            return code.op(f"add {vector} {total}, {code.op(f'mul {vector} {splat}, {row}')}")
        operands = ", ".join(f"{vector} {value}" for value in (splat, row, total))
        return code.op(f"call {vector} @llvm.fma({operands})")

    def _folded(self, *arguments: str) -> str:
        assert self.product.fold is not None
        return arithmetic.applied(self.code, self.product.fold.update, arguments)
