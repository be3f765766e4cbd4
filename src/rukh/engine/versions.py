"""Chooses which versions of a segment to compile, from a survey of the waves that enter it."""

from collections import Counter
from operator import attrgetter
from typing import Any, TypeGuard

from rukh.engine._native import ffi, lib
from rukh.engine.handlers import Segment
from rukh.engine.lower import tables
from rukh.engine.lower.ahead import Ahead, Guesses
from rukh.engine.lower.arithmetic import OPERATIONS
from rukh.engine.lower.code import CHUNK
from rukh.engine.lower.functions import Version, exit_inputs, live_writes
from rukh.engine.lower.patterns import Pattern
from rukh.engine.lower.sparse import can_go_one_by_one
from rukh.engine.lower.spreads import strides_of
from rukh.engine.lower.stages import Stages, effect_of, in_order
from rukh.isa.execute import traced
from rukh.isa.ir import Node, Op
from rukh.isa.trace import FIRST_VECTOR, Access, Action, Active, Known

# Costs are in the host's instructions, roughly.
_COSTLY = {Op.MUL: 2, Op.FDIV: 4, Op.SQRT: 4}
_COSTLY_IN_CHUNKS = _COSTLY | dict.fromkeys((Op.CTPOP, Op.CTLZ, Op.CTTZ, Op.BITREVERSE), 8)
_CHECK_OF_ALIKE, _SCATTERED = 5, 70
_LEAST_GAIN = 0.15  # for which another version is worth compiling


class Survey:
    """Adds up over every time that it is taken, so a guess that has failed is not made again."""

    def __init__(self, wave_size: int, reads: int) -> None:
        numbers = [
            n for n in range(reads.bit_length() - FIRST_VECTOR) if reads >> n + FIRST_VECTOR & 1
        ]
        habits = [{"number": number} for number in numbers]
        fields = {"wave_size": wave_size, "count": len(habits), "habits": habits}
        self.native: Any = ffi.new("rukh_survey *", fields)
        self.execs: list[int] = []

    def collect(self) -> None:
        self.execs += ffi.unpack(self.native.execs, self.native.taken)
        del self.execs[: -4 * lib.RUKH_SURVEYED]
        self.native.taken = 0

    def guesses(self, active: Active) -> tuple[tuple[int, ...], Guesses]:
        """The registers that were alike in active lanes, and the strides of those that had any."""
        kind, alike, guesses = int(active is not Active.ALL), [], []
        for habit in self.native.habits[0 : self.native.count]:
            location = FIRST_VECTOR + habit.number
            if not habit.unlike[kind]:
                alike.append(location)
            steps = ffi.unpack(habit.steps[kind], self.native.wave_size)
            if not habit.irregular[kind] and (strides := strides_of(steps)) is not None:
                guesses.append((location, strides))
        return tuple(alike), tuple(guesses)


class _Work:
    """What a segment does for each lane."""

    def __init__(self, segment: Segment, version: Version) -> None:
        self.trace = trace = traced(segment.instructions, version.known)
        self._ahead = Ahead(trace, dict(version.strides))
        self.version = version._replace(strides=self._ahead.guesses)
        live = live_writes(trace, segment.dead)
        written = {at: value.active for at, value in trace.vector_writes.items() if at in live}
        others = [value for at, value in trace.scalar_writes.items() if at in live]
        others += exit_inputs(trace)
        self.stages = Stages(trace, [*written.values(), *others])
        accesses = (effect for effect in trace.effects if isinstance(effect, Access))
        self._accesses = [access for access in accesses if access.place.per_lane]
        self._tables = list(tables.stores_in(written, trace.wave_size))
        self._written = written.keys() - {at for table in self._tables for at in table.locations}
        others += (node for effect in trace.effects for node in effect.inputs)
        self._nodes = self._varying_under([*(written[at] for at in self._written), *others])
        self._patterns = segment.patterns

    def _varying_under(self, roots: list[Node]) -> list[Node]:
        """But for the selections that a table stands in for. It notes those tables."""

        def is_table(node: Node) -> bool:
            if (table := tables.load_in(node, self.trace.wave_size)) and table not in self._tables:
                self._tables.append(table)
            return bool(table)

        seen = set[Node]()
        nodes = list(in_order(roots, seen, is_table))
        for table in self._tables:  # which may grow
            nodes += in_order([table.slots, table.value], seen, is_table)
        return [node for node in nodes if node.varying]

    def _operations(self, costs: dict[Op, int]) -> int:
        return sum(costs.get(node.op, 1) for node in self._nodes)

    def for_chunk(self) -> int:
        wide = sum(node.type.bits == 64 for node in self._nodes)
        ballots = sum(node.op is Op.BALLOT for node in self.stages.ready)
        arithmetic = 2 * (self._operations(_COSTLY_IN_CHUNKS) + wide)
        moves = 5 * len(self._written) + 5 * ballots + sum(map(self._access_cost, self._accesses))
        return 24 + arithmetic + moves + _SCATTERED * len(self._tables)

    def for_lane(self) -> int:
        return 6 + self._operations(_COSTLY) + len(self._written) + 10 * len(self._accesses)

    def _access_cost(self, access: Access) -> int:
        if access in self._ahead.layouts:
            return 15
        seen = self._patterns[access.instruction] >> 4 * access.number
        return _SCATTERED if seen & Pattern.SCATTERED or access.action is Action.ATOMIC else 25

    def worth_checking(self, alike: tuple[int, ...]) -> tuple[int, ...]:
        """Those of the registers whose being uniform saves more than it costs to make sure."""
        sources: dict[Node, frozenset[int]] = {}  # of each value that could be uniform
        savings = Counter[int]()
        for node in filter(attrgetter("varying"), self.stages.ready):
            inputs, saved = node.args, _COSTLY_IN_CHUNKS.get(node.op, 1)
            if node.op is Op.VECTOR and (register := node.args[0].constant or 0) in alike:
                sources[node] = frozenset([register])
                continue
            if node.op is Op.RESULT and _is_load(effect := effect_of(node)[0]):
                inputs, saved = (effect.place.offset,), 2 * _CHECK_OF_ALIKE
            elif node.op not in OPERATIONS:
                continue
            varying = [each for each in inputs if each.varying]
            if all(each in sources for each in varying):
                sources[node] = frozenset().union(*(sources[each] for each in varying))
                savings.update(dict.fromkeys(sources[node], saved * (node.op is not Op.BITCAST)))
        return tuple(register for register in alike if savings[register] >= _CHECK_OF_ALIKE)


def _is_load(effect: object) -> TypeGuard[Access]:
    return isinstance(effect, Access) and effect.action is Action.LOAD


def _guessing(segment: Segment, survey: Survey, plain: _Work) -> _Work:
    active = plain.version.known.active
    alike, strides = survey.guesses(active)
    known = Known(active, plain.worth_checking(alike))
    if not known.alike and not (strides and plain.trace.usage.accesses):
        return plain
    return _Work(segment, Version(known, strides))


def _few(plain: _Work, in_chunks: _Work, execs: list[int]) -> int:
    """Up to how many active lanes are best taken one by one."""
    if not can_go_one_by_one(plain.trace, plain.stages):
        return 0
    lane, chunk = plain.for_lane(), in_chunks.for_chunk()
    gains, total = Counter[int](), 0
    for bits in execs:
        cost = chunk * sum(bool(bits >> first & 2**CHUNK - 1) for first in range(0, 64, CHUNK))
        gains[bits.bit_count()] += cost - lane * bits.bit_count()
        total += cost
    gain, most = max((sum(gains[n] for n in gains if n <= most), most) for most in gains)
    if gain < _LEAST_GAIN * total:
        return 0
    chunks = min(
        most, plain.trace.wave_size // CHUNK
    )  # so that waves with a few more are served too
    return max(most, chunks * chunk // lane) if most == max(gains) else most


def versions_for(segment: Segment, survey: Survey, may_guess: bool) -> tuple[Version, ...]:
    """Between them they suit every exec that the survey met."""

    def work_for(active: Active) -> tuple[_Work, _Work]:
        plain = _Work(segment, Version(Known(active)))
        return plain, _guessing(segment, survey, plain) if may_guess else plain

    every_lane = 2**segment.wave_size - 1
    versions = [work_for(Active.ALL)[1].version] if every_lane in survey.execs else []
    if masks := [bits for bits in survey.execs if bits not in (0, every_lane)]:
        plain, in_chunks = work_for(Active.SOME)
        if few := _few(plain, in_chunks, masks):
            versions.append(plain.version._replace(few=few))
        if max(map(int.bit_count, masks)) > few:
            versions.append(in_chunks.version)
    if 0 in survey.execs:
        versions.append(Version(Known(Active.NONE)))
    return tuple(versions)
