"""Lowers a `Show`: a loop lists each lane's address and data, and C is then called once."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rukh.analysis.addresses import parts_of
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower.access import kind_of
from rukh.engine.cpu.lower.code import offset_of
from rukh.ir.block import Action, Show
from rukh.ir.ops import Node, Type, const
from rukh.llvm.emitter import ALWAYS, Junction, Value, i32, i64, vector

if TYPE_CHECKING:
    from rukh.engine.cpu.lower.body import Body

_VERBS = {Action.LOAD: lib.RUKH_READS, Action.STORE: lib.RUKH_WRITES}
_VERBS[Action.ATOMIC] = lib.RUKH_UPDATES
_NULL = Value("ptr", "null")
_MOST_WORDS = 4 * lib.RUKH_MAX_LANES  # of a result


class Showing:
    """Values are in rows, as `rukh_access` has them."""

    def __init__(self, body: "Body", show: Show, stage: int) -> None:
        self._body, self._show, self._stage = body, show, stage
        self._code, self._place = body.codes[stage], show.access.place
        self._pitch = body.ir.wave_size if self._place.per_lane else 1

    def _rows(self, nodes: Sequence[Node], room: int = 0) -> Value:
        """With room for at least so many rows."""
        body, stage = self._body, self._stage
        rows = body.buffer(4 * max(len(nodes), room) * self._pitch)
        for number, node in enumerate(nodes):
            if self._place.per_lane:
                code, lane = body.codes[stage - 1], body.loops[stage - 1].lane
                chunk = code.at(code.at(rows, 4 * number * self._pitch), lane, "i32")
                code.store(body.lanes(node, stage - 1), chunk, align=64)
            else:
                self._code.store(body.value(node, stage), self._code.at(rows, 4 * number))
        return rows

    def _lanes_with(self, words: Value, wanted: Value | int) -> Value:
        code = self._code
        return code.zext(code.bitcast(code.compare("eq", words, wanted), f"i{self._pitch}"), "i64")

    def _row(self, rows: Value) -> Value:
        return self._code.freeze(self._code.load_once(vector(self._pitch, "i32"), rows, align=64))

    def _steps(self, rows: Value) -> Value:
        """From each lane to the next. Lanes that do not take part have any value."""
        code, row = self._code, self._row(rows)
        return code.sub(code.shuffle(row, [*range(1, self._pitch), 0]), row)

    def _in_every_lane(self, rows: Value, lane: Value) -> Value:
        """One lane's word. The number may be one too many."""
        code = self._code
        word = code.load("i32", code.at(rows, code.and_(lane, self._pitch - 1), "i32"), align=4)
        return code.splat(code.freeze(word), self._pitch)

    def _patterns(self, low: Value, high: Value, length: Value) -> dict[str, Value]:
        """The sets of lanes in a `rukh_addresses`."""
        code, size = self._code, self._show.access.size
        if not self._place.per_lane:
            return {"whole": i64(int(length == _NULL)), "follows": i64(0), "repeats": i64(0)}
        steps = self._steps(low)
        is_level = i64(-1) if high == _NULL else self._lanes_with(self._steps(high), 0)
        return {
            "whole": i64(-1) if length == _NULL else self._lanes_with(self._row(length), size),
            "follows": code.and_(self._lanes_with(steps, size), is_level),
            "repeats": code.and_(self._lanes_with(steps, 0), is_level),
        }

    def _summary(self, low: Value, high: Value, lanes: Value) -> dict[str, Value]:
        """The fields of a `rukh_shown` that spare C a look at each lane."""
        code = self._code
        if not self._place.per_lane:
            return {"level": i64(-1), "even": i64(0), "least": i32(0), "most": i32(0)}
        first, level = code.intrinsic("cttz", lanes, ALWAYS), i64(-1)
        if high != _NULL:
            level = self._lanes_with(self._row(high), self._in_every_lane(high, first))
        own, following = (self._in_every_lane(low, n) for n in (first, code.add(first, 1)))
        takes_part = code.bitcast(code.trunc(lanes, f"i{self._pitch}"), vector(self._pitch, "i1"))
        used = code.select(takes_part, self._row(low), own)
        return {
            "level": level,
            "even": self._lanes_with(self._steps(low), code.sub(following, own)),
            "least": code.intrinsic("vector.reduce.umin", used, type="i32"),
            "most": code.intrinsic("vector.reduce.umax", used, type="i32"),
        }

    def _call(
        self,
        addresses: dict[str, Value],
        fields: dict[str, Value],
        shadows: dict[int, Value],
        base: Value,
    ) -> Value:
        """Fills in the thread's `rukh_shown`, and gives its answer."""
        code, access = self._code, self._show.access
        numbers = {"pitch": self._pitch, "verb": _VERBS[access.action]}
        numbers["is_after"] = int(self._show.is_after)
        shown = code.field("thread", "shown")
        for name, value in addresses.items():
            code.store(
                value, code.field("addresses", name, code.field("shown", "addresses", shown))
            )
        for name, value in (fields | {name: i32(n) for name, n in numbers.items()}).items():
            code.store(value, code.field("shown", name, shown))
        for n in range(lib.RUKH_SHADOWS):
            code.store(shadows.get(n, _NULL), code.at(shown, offset_of("shown", "shadows") + 8 * n))
        code.call_plainly("show", base=code.zext(base, "i64"), kind=i32(kind_of(access)))
        return code.load("i32", code.field("shown", "shadowed", shown))

    def lower(self) -> list[Value]:
        """Gives the rows of the result's shadows, for each set of them."""
        body, code, show, access = self._body, self._code, self._show, self._show.access
        base, low, high = parts_of(self._place)
        if not self._place.per_lane:
            base, low = self._place.base, const(Type.I32, 0)
        listed = {"low": low, "high": high, "length": self._place.length}
        rows = {name: self._rows([node]) if node else _NULL for name, node in listed.items()}
        data = self._rows(access.data) if access.data else _NULL
        shadows = {n: self._rows(words, access.words) for n, words in show.shadows.items()}
        lanes, base_value = (body.value(node, self._stage) for node in (show.lanes, base))
        done = Junction(code)
        with code.leaving_if(code.is_zero(lanes)):
            done.arrive(i32(0))
        with code.aside():
            addresses = rows | self._patterns(*rows.values()) | {"lanes": lanes}
            fields = self._summary(rows["low"], rows["high"], lanes) | {"data": data}
            done.arrive(self._call(addresses, fields, shadows, base_value))
        shadowed, zeros = done.meet()[0], body.function.table([0] * _MOST_WORDS)
        return [
            code.select(code.is_zero(code.and_(shadowed, 1 << n)), zeros, own)
            for n, own in shadows.items()
        ]
