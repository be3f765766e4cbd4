"""Lowers a matrix product that has a `Shortcut`. If its operands do not suit that, it takes the
product's own fold.

A step is applied to a tile of four rows at a time. Its PEAK comes from the factors' *levels*: bytes
that add up to a product's exponent field, or 0 for a zero. A word of A's levels has those of four
rows, and a word of B's has one level four times. So for each product, one addition and one maximum
of bytes serve the whole tile.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce

from rukh.analysis.stages import in_order
from rukh.engine.cpu.lower.chunks import CHUNK, CHUNKS, WORDS
from rukh.engine.cpu.lower.code import Code
from rukh.engine.cpu.lower.folds import Folding, Place, between_chunks, strides_of
from rukh.engine.cpu.lower.matrix import Buffers, offset, offset_at_run_time
from rukh.ir.matrix import FragmentLayout, Product
from rukh.ir.ops import Op, Type
from rukh.ir.values import F16, F32
from rukh.isa.floats import bias
from rukh.llvm.emitter import Junction, Value, constant, i64, vector

_TILE = (("i", 0), ("i", 1))  # the bits of a row's number within its tile
_BYTES = vector(4 * CHUNK, "i8")
_BIAS, _FIELD_START = bias(F32), F32.fraction_bits
_LEAST_FIELD = _BIAS + 1 - bias(F16)  # that of the least normal F16, as an F32


class ShortcutFolding(Folding):
    def __init__(
        self, code: Code, product: Product, buffers: Buffers, new_buffer: Callable[[int], Value]
    ) -> None:
        assert product.shortcut and product.a.layout.lane[: len(_TILE)] == _TILE
        super().__init__(code, product, buffers, new_buffer)
        self.fold, self._condition = product.shortcut
        assert self._condition.op is Op.ULT
        self._levels: list[Value] = []  # by side, at the factors' offsets
        (self._peak,) = (node for node in in_order([self.fold.update], set()) if node.op is Op.PEAK)

    def lower(self) -> None:
        code, buffers, done = self.code, self._buffers, Junction(self.code)
        suits = self._totals_suit()
        for side, factors in enumerate([buffers.a, buffers.b]):
            self._parts[side, 0] = factors
            suits = code.and_(suits, self._make_levels(side, factors))
        with code.leaving_if(code.negate(suits), likely=False):
            Folding(code, self.product, buffers, self._new_buffer).lower()
            done.arrive()
        with code.aside():
            self._take_steps()
        done.arrive()
        done.meet()

    @contextmanager
    def _in_fours(
        self, layout: FragmentLayout, initial: Value
    ) -> Iterator[tuple[list[Value], list[Value]]]:
        """A loop over a matrix. The body gets the offsets of four chunks, and one variable."""
        code, strides = self.code, strides_of(layout, between_chunks(layout))
        inner, outer = strides[:2], strides[2:]
        with code.counting(i64(0), 1 << len(outer), [initial]) as (number, variables):
            first = offset_at_run_time(code, outer, number)
            yield [code.add(first, offset(inner, n)) for n in range(4)], variables

    def _greatest(self, vectors: list[Value]) -> Value:
        return reduce(partial(self.code.intrinsic, "umax"), vectors)

    def _all_below(self, values: Value, limit: int) -> Value:
        are_below = self.code.compare("ult", values, limit)
        return self.code.intrinsic("vector.reduce.and", are_below, type="i1")

    def _totals_suit(self) -> Value:
        code, (measure, limit) = self.code, self._condition.args
        with self._in_fours(self.product.c.layout, constant(WORDS, 0)) as (offsets, greatest):
            pointers = [code.at(self._buffers.c, at, "float") for at in offsets]
            chunks = [code.load(CHUNKS[Type.F32], pointer, 64) for pointer in pointers]
            greatest[0] = self._greatest([*(code.apply(measure, [x]) for x in chunks), *greatest])
        return self._all_below(greatest[0], limit.number)

    def _make_levels(self, side: int, factors: Value) -> Value:
        """Fills a side's buffer of levels, and gives whether all its factors are finite."""
        code, layout = self.code, (self.product.a, self.product.b)[side].layout
        buffer = self._new_buffer(4 << len(layout.lane + layout.element))
        self._levels.append(buffer)
        share = (_BIAS + self._peak.number + side) // 2
        with self._in_fours(layout, constant(_BYTES, 0)) as (offsets, greatest):
            fields = self._exponent_fields([code.at(factors, at, "float") for at in offsets])
            greatest[0] = self._greatest([fields, *greatest])
            normal = code.intrinsic("umax", fields, _LEAST_FIELD)
            levels = code.select(code.is_zero(fields), 0, code.add(normal, share - _BIAS))
            for n, at in enumerate(offsets):
                lanes = range(n * CHUNK, (n + 1) * CHUNK)
                if side:
                    fourfold = code.shuffle(levels, [lane for lane in lanes for _ in range(4)])
                    code.store(fourfold, code.at(buffer, at, "i32"), 64)
                else:
                    code.store(code.shuffle(levels, lanes), code.at(buffer, at), CHUNK)
        return self._all_below(greatest[0], 0xFF)

    def _exponent_fields(self, chunks: list[Value]) -> Value:
        """As bytes, given pointers to four chunks of floats."""
        code = self.code
        halves = [code.load(vector(2 * CHUNK, "i16"), chunk, 64) for chunk in chunks]
        uppers = (code.shuffle(x, range(1, 4 * CHUNK, 2), y) for x, y in (halves[:2], halves[2:]))
        first, second = (code.bitcast(code.lshr(x, _FIELD_START - 16), _BYTES) for x in uppers)
        return code.shuffle(first, range(0, 8 * CHUNK, 2), second)

    def _down_the_rows(self, at: Place, rows: list[tuple[str, int]]) -> None:
        code, tiles = self.code, [label for label in rows if label not in _TILE]
        with self._each(tiles) as (tile, _):
            first = self._moved(at, self._across(tiles), tile)
            places = [self._row_of(first, row) for row in range(1 << len(_TILE))]
            for place, total in zip(places, self._new_totals(places), strict=True):
                code.store(total, self._total(place), 64)

    def _row_of(self, first: Place, row: int) -> Place:
        pairs = zip(first, self._across(_TILE), strict=True)
        return Place(*(self.code.add(x, offset(strides, row)) for x, strides in pairs))

    def _new_totals(self, places: list[Place]) -> list[Value]:
        """For each row of a tile. The rows take turns, so that the host overlaps them."""
        rows = [{self._peak: each} for each in self._peaks(places[0])]
        for node in in_order([self.fold.update], {self._peak}):
            is_of_b = node.op is Op.ARGUMENT and node.number and self.fold.place(node.number)[1]
            shared = {node: self._part(node, places[0])} if is_of_b else {}
            for values, place in zip(rows, places, strict=True):
                values |= shared
                self._evaluated(node, values, place)
        return [values[self.fold.update] for values in rows]

    def _peaks(self, first: Place) -> list[Value]:
        """The value of the PEAK, for each row of a tile."""
        code, sums = self.code, []
        of_a, of_b = code.at(self._levels[0], first.a), code.at(self._levels[1], first.b, "i32")
        for k in range(self.fold.products):
            in_a, in_b = (offset(strides, k) for strides in self._along_k)
            rows = code.bitcast(self._broadcast_from_a(code.at(of_a, in_a), "i32", "i8"), _BYTES)
            sums.append(code.add(rows, code.load(_BYTES, code.at(of_b, in_b, "i32"), 64)))
        greatest, peaks = code.bitcast(self._greatest(sums), WORDS), []
        for start in range(0, 32, 8):
            shift = code.shl if start < _FIELD_START else code.lshr
            moved = shift(greatest, abs(_FIELD_START - start))
            peaks.append(code.and_(moved, 0xFF << _FIELD_START))
        return peaks
