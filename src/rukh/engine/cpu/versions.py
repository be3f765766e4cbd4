"""Chooses which versions of a segment to compile, from a profile of the waves that enter it."""

from collections import Counter
from operator import attrgetter
from typing import Any

from rukh.analysis.affine import strides_of
from rukh.analysis.stages import Stages, effect_of, in_order
from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.handlers import Segment
from rukh.engine.cpu.lower import tables
from rukh.engine.cpu.lower.chunks import CHUNK
from rukh.engine.cpu.lower.functions import Version, exit_inputs, live_writes
from rukh.engine.cpu.lower.guards import HoistedGuards, SpeculatedStrides
from rukh.engine.cpu.lower.patterns import Pattern
from rukh.engine.cpu.lower.sparse import can_go_one_by_one
from rukh.ir.block import Access, Action, Active, Known
from rukh.ir.locations import FIRST_VECTOR, members
from rukh.ir.ops import IN_LANE, Node, Op
from rukh.isa.execute import translate

# Costs are in the host's instructions, roughly.
_COSTLY = {Op.MUL: 2, Op.FDIV: 4, Op.SQRT: 4}
_COSTLY_IN_CHUNKS = _COSTLY | dict.fromkeys((Op.CTPOP, Op.CTLZ, Op.CTTZ, Op.BITREVERSE), 8)
_CHECK_OF_UNIFORM, _SCATTERED = 5, 70
_LEAST_GAIN = 0.15  # for which another version is worth compiling


class ValueProfile:
    """What waves held as they entered a segment. It adds up, so a failed speculation is dropped."""

    def __init__(self, wave_size: int, reads: int) -> None:
        registers = [{"number": number} for number in members(reads >> FIRST_VECTOR)]
        fields = {"wave_size": wave_size, "count": len(registers), "registers": registers}
        self.native: Any = ffi.new("rukh_value_profile *", fields)
        self.execs: list[int] = []

    def collect(self) -> None:
        self.execs += ffi.unpack(self.native.execs, self.native.taken)
        del self.execs[: -4 * lib.RUKH_PROFILED_WAVES]
        self.native.taken = 0

    def speculations(self, active: Active) -> tuple[tuple[int, ...], SpeculatedStrides]:
        """The registers that were uniform in active lanes, and the strides of the affine ones."""
        kind, uniform_registers, speculations = int(active is not Active.ALL), [], []
        for register in self.native.registers[0 : self.native.count]:
            location = FIRST_VECTOR + register.number
            if not register.diverged[kind]:
                uniform_registers.append(location)
            steps = ffi.unpack(register.steps[kind], self.native.wave_size)
            if not register.irregular[kind] and (strides := strides_of(steps)) is not None:
                speculations.append((location, strides))
        return tuple(uniform_registers), tuple(speculations)


class _Work:
    """What a segment does for each lane."""

    def __init__(self, segment: Segment, version: Version) -> None:
        self.ir = ir = translate(segment.instructions, version.known)
        self._guards = HoistedGuards(ir, dict(version.strides))
        self.version = version._replace(strides=self._guards.speculations)
        live = live_writes(ir, segment.dead)
        written = {at: value.active for at, value in ir.vector_writes.items() if at in live}
        others = [value for at, value in ir.scalar_writes.items() if at in live]
        others += exit_inputs(ir)
        self.stages = Stages(ir, [*written.values(), *others])
        self._accesses = [access for access in ir.accesses if access.place.per_lane]
        self._tables = list(tables.stores_in(written, ir.wave_size))
        self._written = written.keys() - {at for table in self._tables for at in table.locations}
        others += (node for effect in ir.effects for node in effect.inputs)
        self._nodes = self._varying_under([*(written[at] for at in self._written), *others])
        self._patterns = segment.patterns

    def _varying_under(self, roots: list[Node]) -> list[Node]:
        """But for the selections that a table stands in for. It notes those tables."""

        def is_table(node: Node) -> bool:
            if (table := tables.load_in(node, self.ir.wave_size)) and table not in self._tables:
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
        if access in self._guards.layouts:
            return 15
        seen = self._patterns[access.instruction] >> 4 * access.number
        return _SCATTERED if seen & Pattern.SCATTERED or access.action is Action.ATOMIC else 25

    def worth_checking(self, uniform_registers: tuple[int, ...]) -> tuple[int, ...]:
        """Those of the registers whose being uniform saves more than it costs to make sure."""
        sources: dict[Node, frozenset[int]] = {}  # of each value that could be uniform
        savings = Counter[int]()
        for node in filter(attrgetter("varying"), self.stages.ready):
            inputs, saved = node.args, _COSTLY_IN_CHUNKS.get(node.op, 1)
            if node.op is Op.VECTOR and node.args[0].constant in uniform_registers:
                sources[node] = frozenset([node.args[0].number])
                continue
            effect = node.op is Op.RESULT and effect_of(node)[0]
            if isinstance(effect, Access) and effect.is_load:
                inputs, saved = (effect.place.offset,), 2 * _CHECK_OF_UNIFORM
            elif node.op not in IN_LANE:
                continue
            varying = [each for each in inputs if each.varying]
            if all(each in sources for each in varying):
                sources[node] = frozenset().union(*(sources[each] for each in varying))
                savings.update(dict.fromkeys(sources[node], saved * (node.op is not Op.BITCAST)))
        return tuple(
            register for register in uniform_registers if savings[register] >= _CHECK_OF_UNIFORM
        )


def _speculating(segment: Segment, value_profile: ValueProfile, plain: _Work) -> _Work:
    active = plain.version.known.active
    uniform_registers, strides = value_profile.speculations(active)
    known = Known(active, plain.worth_checking(uniform_registers))
    if not known.uniform_registers and not (strides and plain.ir.usage.accesses):
        return plain
    return _Work(segment, Version(known, strides))


def _few(plain: _Work, in_chunks: _Work, execs: list[int]) -> int:
    """Up to how many active lanes are best taken one by one."""
    lane, chunk = plain.for_lane(), in_chunks.for_chunk()
    gains, total = Counter[int](), 0
    for bits in execs:
        cost = chunk * sum(bool(bits >> first & 2**CHUNK - 1) for first in range(0, 64, CHUNK))
        gains[bits.bit_count()] += cost - lane * bits.bit_count()
        total += cost
    gain, most = max((sum(gains[n] for n in gains if n <= most), most) for most in gains)
    if gain < _LEAST_GAIN * total:
        return 0
    chunks = min(most, plain.ir.wave_size // CHUNK)  # so that waves with a few more are served too
    return max(most, chunks * chunk // lane) if most == max(gains) else most


def versions_for(
    segment: Segment, value_profile: ValueProfile, may_speculate: bool, few_lanes: int | None
) -> tuple[Version, ...]:
    """Between them they suit every exec in the profile. For `few_lanes` see `TieringPolicy`."""

    def work_for(active: Active) -> tuple[_Work, _Work]:
        plain = _Work(segment, Version(Known(active)))
        return plain, _speculating(segment, value_profile, plain) if may_speculate else plain

    every_lane = 2**segment.wave_size - 1
    versions = [work_for(Active.ALL)[1].version] if every_lane in value_profile.execs else []
    if masks := [bits for bits in value_profile.execs if bits not in (0, every_lane)]:
        plain, in_chunks = work_for(Active.SOME)
        few = 0
        if can_go_one_by_one(plain.ir, plain.stages):
            few = _few(plain, in_chunks, masks) if few_lanes is None else few_lanes
        if few:
            versions.append(plain.version._replace(few=few))
        if max(map(int.bit_count, masks)) > few:
            versions.append(in_chunks.version)
    if 0 in value_profile.execs:
        versions.append(Version(Known(Active.NONE)))
    return tuple(versions)
