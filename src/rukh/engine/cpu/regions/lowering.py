"""Lowers a region: a function for each block, which jumps straight to the next, and the ways in.

A wave that stops between two blocks keeps its virtual registers, and is resumed there.
One that leaves the region has them stored first.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rukh.analysis.decode_cache import CodeAddress
from rukh.analysis.nan_guard import nan_guard_for
from rukh.analysis.stages import Stages
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower import functions, lockstep
from rukh.engine.cpu.lower.body import Body
from rukh.engine.cpu.lower.code import (
    CONVENTION,
    FUEL,
    RECORD,
    WAVE,
    Code,
    Function,
    context,
    offset_of,
)
from rukh.engine.cpu.lower.counting import Counting, Span, lanes_of
from rukh.engine.cpu.lower.dense import DenseBody
from rukh.engine.cpu.lower.sparse import SparseBody, can_go_one_by_one
from rukh.engine.cpu.records import RECORD_BYTES
from rukh.engine.cpu.regions.block import Block, Head
from rukh.engine.cpu.regions.facts import VGPRS, Fact, Facts
from rukh.engine.cpu.regions.planner import Region
from rukh.engine.cpu.regions.superblock import Superblock
from rukh.ir.block import Active, Branch, Event, Jump
from rukh.ir.locations import FIRST_VECTOR
from rukh.ir.ops import TRUE, Node, Op, Type
from rukh.ir.simplify import build
from rukh.ir.values import U64, Mask, select
from rukh.llvm.emitter import ALWAYS, Value, constant, i32, i64, vector

WIDE_ENTRY = "enter_wide"
_RESUMED = (Event.BARRIER, Event.SIGNAL, Event.WAIT)
_TESTS = {Active.ALL: ("eq", -1), Active.NONE: ("eq", 0), Active.SOME: ("ne", 0)}  # in this order
_PIECE = 32  # lanes of a register that are stored at once
_NO_RECORD = Value("ptr", "poison")


class Place(NamedTuple):
    """Where an instruction's record is, in terms that hold from one process to the next."""

    stretch: int
    number: int
    site: int


def stretch_symbol(stretch: int) -> str:
    """The records of a stretch, which a region imports."""
    return f"stretch{stretch}"


def entry_symbol(stretch: int, number: int) -> str:
    return f"enter_{stretch}_{number}"


class Setting(NamedTuple):
    """What a region is lowered for."""

    places: Mapping[CodeAddress, Place]
    first: CodeAddress  # the kernel's first instruction
    has_mask_registers: bool  # the host
    counts: bool = False  # whether the kernel is counted


class Lowered(NamedTuple):
    name: str
    definition: str
    needs: dict[str, str]


class _Part(Function):
    """A function of a region. `addresses` are those of its instructions."""

    def __init__(
        self, name: str, region: Region, setting: Setting, addresses: Sequence[CodeAddress]
    ) -> None:
        super().__init__(name, setting.has_mask_registers)
        self.region, self.places, self.addresses = region, setting.places, addresses
        self.is_wide = region.is_wide

    def record_at(self, code: Code, address: CodeAddress) -> Value:
        name = f"@{stretch_symbol(self.places[address].stretch)}"
        self.needs[name] = f"{name} = external global i8"
        return code.at(Value("ptr", name), self.places[address].number * RECORD_BYTES)

    def record(self, code: Code, instruction: int) -> Value:
        return self.record_at(code, self.addresses[instruction])

    def site(self, code: Code, instruction: int) -> Value:
        return i64(self.places[self.addresses[instruction]].site)

    def block(self, head: Head) -> Value:
        name = f"@{_block_symbol(self.region, self.places, head)}"
        self.needs[name] = f"declare {CONVENTION} i32 {name}({context()})"
        return Value("ptr", name)

    def lowered(self, first: Code) -> Lowered:
        return Lowered(f"@{self.name}", self.text(first), self.needs)

    # Virtual registers.

    def _row(self, code: Code, location: int) -> Value:
        first = offset_of("wave", "vectors")
        return code.at(WAVE, first + 4 * self.region.lanes * (location - FIRST_VECTOR))

    def store(self, code: Code, location: int, fact: Fact) -> None:
        row, steps = self._row(code, location), self.table(fact.steps)
        origin = code.splat(code.load("i32", code.at(WAVE, 4 * location), align=4), _PIECE)
        with code.aside(), code.counting(i64(0), self.region.lanes, step=_PIECE) as (lane, _):
            words = code.load(origin.type, code.at(steps, lane, "i32"), align=64)
            code.store(code.add(words, origin), code.at(row, lane, "i32"), align=64)

    def _check(self, code: Code, location: int, fact: Fact) -> tuple[Value, Value]:
        """Whether the fact holds of a register that is stored, and the origin that it then has."""
        lanes, row, steps = self.region.lanes, self._row(code, location), self.table(fact.steps)
        active = functions.exec_of(code, lanes) if fact.is_partial else None
        lane = code.zext(code.intrinsic("cttz", active, ALWAYS), "i64") if active else 0
        origin = code.sub(*(code.load("i32", code.at(at, lane, "i32")) for at in (row, steps)))
        found = code.sub(*(code.load(vector(lanes, "i32"), at, align=64) for at in (row, steps)))
        if active:
            unequal = code.compare("ne", found, code.splat(origin, lanes))
            holds = code.is_zero(code.and_(code.bitcast(unequal, active.type), active))
        else:
            holds = code.all_zero(code.xor(found, code.splat(origin, lanes)))
        if fact.origin is not None:
            holds = code.both(holds, code.compare("eq", origin, fact.origin))
        return holds, origin

    def list_virtual(self, code: Code, facts: Facts, live: int) -> bool:
        """Tells the wave which of its live registers are virtual. False if none is."""
        entries = [
            f"{{i64, ptr}} {{i64 {location - FIRST_VECTOR}, {self.table(fact.steps)}}}"
            for location, fact in facts.items()
            if live >> location & 1 and not fact.is_partial
        ]
        rows = ((live & VGPRS) >> FIRST_VECTOR).bit_length()
        rows = min(rows, lib.RUKH_VECTOR_WORDS // self.region.lanes) if self.is_wide else 0
        listed = ", ".join([*entries, f"{{i64, ptr}} {{i64 {rows}, ptr null}}"])
        pointer = self.constant(f"[{len(entries) + 1} x {{i64, ptr}}]", f"[{listed}]")
        code.set_fields("wave", virtuals=pointer)
        return bool(entries)

    def store_virtual(self, code: Code, facts: Facts, live: int) -> None:
        if any(live >> location & 1 and not fact.is_partial for location, fact in facts.items()):
            self.list_virtual(code, facts, live)
            code.call_helper("leave_region", _NO_RECORD)

    # Edges.

    def fail(self, code: Code, facts: Facts, address: CodeAddress, fuel: Value) -> None:
        """Leaves the instruction there to threaded code, or to the workgroup's own waves."""
        live, record = self.region.liveness.before(address).anywhere, self.record_at(code, address)
        if self.is_wide:
            self.list_virtual(code, facts, live)
            return code.leave(lib.RUKH_GUARD_FAILED, record, fuel)
        failures = code.field("record", "failures", record)
        code.store(code.add(code.load("i32", failures), 1), failures)
        self.store_virtual(code, facts, live)
        return code.go_to(record, fuel, handler="fallback")

    def unproved(self, facts: Facts, head: Head) -> list[int]:
        """The registers whose facts a block wants, and which do not follow from these."""
        wanted = self.region.blocks[head].facts
        return [at for at in wanted if at not in facts or not facts[at].implies(wanted[at])]

    def prepare_for(self, code: Code, facts: Facts, head: Head, fuel: Value) -> None:
        """Makes the registers as a block wants them, given the facts that hold now."""
        wanted, live = self.region.blocks[head].facts, self.region.live_at(head)
        unproved = self.unproved(facts, head)
        for location, fact in facts.items():
            stays = location in wanted and not wanted[location].is_partial
            if live >> location & 1 and not fact.is_partial and (location in unproved or not stays):
                self.store(code, location, fact)
        assert not (unproved and self.is_wide)
        checks, holds = [self._check(code, at, wanted[at]) for at in unproved], ALWAYS
        for each, _ in checks:
            holds = code.both(holds, each)
        if unproved:
            with code.leaving_if(code.negate(holds), likely=False):
                self.fail(code, facts, head.address, fuel)
        for location, (_, origin) in zip(unproved, checks, strict=True):
            code.store(origin, code.at(WAVE, 4 * location), align=4)

    def for_each_head(self, code: Code, address: CodeAddress, known: Active) -> Iterator[Head]:
        """Yields in the code for each block there that may suit the wave. That code must not end
        by falling through. Afterwards comes the code for any wave that none suits."""
        heads = [Head(address, kind) for kind in _TESTS if known in (kind, Active.ANY)]
        if not any(head in self.region.blocks for head in heads):
            return
        bits = functions.exec_of(code, self.region.wave_size)
        for head in (head for head in heads if head in self.region.blocks):
            suits = ALWAYS
            if known is Active.ANY and head.active is Active.SOME:
                suits = code.compare("ugt", code.add(bits, 1), 1)
            elif known is Active.ANY:
                suits = code.compare(_TESTS[head.active][0], bits, _TESTS[head.active][1])
            with code.leaving_if(suits, likely=None if known is Active.ANY else True):
                yield head

    def resume_at(self, code: Code, head: Head) -> None:
        self.list_virtual(code, self.region.blocks[head].facts, self.region.live_at(head))
        code.set_fields("wave", resume=self.block(head))


def _block_symbol(region: Region, places: Mapping[CodeAddress, Place], head: Head) -> str:
    stretch, number, _ = places[head.address]
    width = "wide_" if region.is_wide else ""
    return f"{width}{head.active.name.lower()}_{stretch}_{number}"


def _instructions_run(ir: Superblock) -> Node:
    """How many instructions the waves would have run in threaded code."""
    waves = ir.lanes // ir.wave_size
    total = U64(waves * (ir.instructions - ir.skippable.total()))
    for bits, count in ir.skippable.items():
        lanes = ir.lanes_under(bits)
        if not ir.is_wide:
            total += select(ir.bits_type(bits) == 0, U64(0), count)
        elif lanes.varying:
            total += U64(build(Op.BALLOT, Type.I64, lanes)).count_ones() * count
        else:
            total += select(Mask(lanes), U64(waves * count), 0)
    return total.node


def _counting(block: Block, ir: Superblock) -> Counting:
    def lanes(bits: Node | None) -> Node | None:
        return lanes_of(ir, ir.lanes_under(bits)) if bits and ir.is_wide else bits

    spans, first = [], 0
    for segment, (bits, skipped_without) in zip(ir.segments, ir.segment_execs, strict=True):
        spans.append(Span(first, len(segment.insts), lanes(bits), lanes(skipped_without)))
        first += len(segment.insts)
    forms = [inst.bound.form for inst in block.insts if inst.bound]
    return Counting(ir, forms, spans, ir.places_asked, block.located)


class _BlockPart(_Part):
    def __init__(self, region: Region, setting: Setting, block: Block) -> None:
        addresses = [inst.address for inst in block.insts]
        super().__init__(
            _block_symbol(region, setting.places, block.head), region, setting, addresses
        )
        self._block, self._failure = block, ""
        self._counting = _counting(block, block.ir) if setting.counts and block.ir else None

    def failure(self) -> str:
        if not self._failure:
            code = self.new_code()
            self.fail(code, self._block.facts, self._block.head.address, FUEL)
            self._failure, self.lines = code.entry, self.lines + code.lines
        return self._failure

    def lower(self) -> Lowered:
        block, code = self._block, self.new_code()
        self._stop_if(code, code.compare("slt", FUEL, 0), lib.RUKH_OUT_OF_FUEL, likely=False)
        if (ir := block.ir) is None:
            self._call_handler(code)
            return self.lowered(code)
        if not self.is_wide and (is_ahead := lockstep.is_ahead(code, ir)):
            self._stop_if(code, is_ahead, lib.RUKH_AT_PAUSE, likely=None)
        for location in block.stored_first:
            self.store(code, location, block.facts[location])
        counted = self._counting.outputs if self._counting else None
        few = block.few if not counted or can_go_one_by_one(ir, Stages(ir, counted)) else 0
        if few:
            count = code.intrinsic("ctpop", functions.exec_of(code, ir.wave_size))
            with code.leaving_if(code.compare("ule", count, few), likely=True):
                code.jump(self._body(ir, SparseBody))
        code.jump(
            self._body(ir, DenseBody) if block.has_chunks or few < block.few else self.failure()
        )
        return self.lowered(code)

    def _stop_if(self, code: Code, condition: Value, status: int, likely: bool | None) -> None:
        with code.leaving_if(condition, likely):
            self.resume_at(code, self._block.head)
            code.leave(status, self.record(code, 0))

    def _call_handler(self, code: Code) -> None:
        """With no fuel, it runs its own instruction and no other."""
        record = self.record(code, 0)
        handler = code.load("ptr", code.field("record", "plain", record), align=8)
        code.fresh("i32", f"call {CONVENTION} i32 {handler.name}({context(record, i64(0))})")
        self._go_on(code, False, code.sub(FUEL, 1))

    def _body(self, ir: Superblock, kind: type[Body]) -> str:
        """Adds the block's own code, and gives its label."""
        block, outputs = self._block, [_instructions_run(ir), *functions.exit_inputs(ir)]
        located = block.located if kind.is_vectorised else {}
        counted = self._counting.outputs if self._counting else []
        written = [*block.writes.vectors.values(), *block.writes.scalars.values()]
        guard = nan_guard_for(ir, written + outputs, ir.speculates)
        body = kind(self, ir, block.writes, outputs + counted, block.patterns, located, guard)
        stages, (spent, *values) = body.lower()
        if self._counting:
            self._counting.lower(body, values[len(outputs) - 1 :])
        code, insts = body.codes[-1], block.insts
        firsts = {inst.bound.approximate: n for n, inst in enumerate(insts) if inst.bound}
        for number in (n for names, n in firsts.items() if names):
            code.set_bits("reached", self.record(code, number), constant("i8", 1))
        if not self.is_wide:
            lockstep.note_accesses(code, ir)
        self._leave(code, ir, values, code.sub(FUEL, spent))
        self.lines = self.lines + stages + code.lines
        return body.codes[0].entry

    def _leave(self, code: Code, ir: Superblock, values: list[Value], fuel: Value) -> None:
        block, last = self._block, self._block.insts[-1]
        if isinstance(ir.exit, Branch) and ir.exit.condition.constant is None:
            with code.leaving_if(values[0]):
                self._go_on(code, True, fuel)
            return self._go_on(code, False, fuel)
        if ir.exit is None or isinstance(ir.exit, Branch):
            return self._go_on(code, bool(ir.exit and ir.exit.condition is TRUE), fuel)
        record = self.record_at(code, last.address)
        if ir.exit in _RESUMED and last.next:
            assert isinstance(ir.exit, Event)
            for head in self.for_each_head(code, last.next, block.exec_after):
                if not self.unproved(block.facts_after, head):
                    self.prepare_for(code, block.facts_after, head, fuel)
                    self.resume_at(code, head)
                else:
                    self.store_virtual(code, block.facts_after, self.region.live_at(head))
                code.leave(functions.EVENTS[ir.exit], record, fuel)
        self.store_virtual(code, block.facts_after, self.region.liveness.after(last).anywhere)
        if isinstance(ir.exit, Jump):
            return functions.jump(code, record, values[0], values[1], fuel)
        return code.leave(functions.EVENTS[ir.exit], record, fuel)

    def _go_on(self, code: Code, branches: bool, fuel: Value) -> None:
        block, last = self._block, self._block.insts[-1]
        address = last.target if branches else last.next
        assert address
        for head in self.for_each_head(code, address, block.exec_after):
            if self.is_wide and self.unproved(block.facts_after, head):  # on a way not yet seen
                self._leave_region(code, branches, address, fuel)
            else:
                self.prepare_for(code, block.facts_after, head, fuel)
                code.go_on_in(self.block(head), _NO_RECORD, fuel)
        self._leave_region(code, branches, address, fuel)

    def _leave_region(self, code: Code, branches: bool, address: CodeAddress, fuel: Value) -> None:
        block, last = self._block, self._block.insts[-1]
        record, live = self.record_at(code, last.address), self.region.liveness.before(address)
        if last.next and last.target:  # so that the next plan knows of this way
            way = lib.RUKH_BRANCHED if branches else lib.RUKH_FELL_THROUGH
            code.set_bits("patterns", record, constant("i16", way))
        following = code.target_of(record) if branches else code.at(record, RECORD_BYTES)
        if self.is_wide:
            self.list_virtual(code, block.facts_after, live.anywhere)
            return code.leave(lib.RUKH_AT_SPLIT, following, fuel)
        self.store_virtual(code, block.facts_after, live.anywhere)
        return code.go_to(following, fuel)


def _way_in(region: Region, setting: Setting, address: CodeAddress) -> Lowered:
    """A record's handler, which checks the facts of the block that suits the wave."""
    part = _Part(entry_symbol(*setting.places[address][:2]), region, setting, [address])
    code = part.new_code()
    functions.stop_without_fuel(code)
    for head in part.for_each_head(code, address, Active.ANY):
        part.prepare_for(code, {}, head, FUEL)
        code.go_on_in(part.block(head), _NO_RECORD)
    code.go_to(RECORD, handler="fallback")
    return part.lowered(code)


def _wide_way_in(region: Region, setting: Setting) -> Lowered:
    part = _Part(WIDE_ENTRY, region, setting, [setting.first])
    head = Head(setting.first, Active.ALL)
    code = part.new_code()
    for location in region.blocks[head].facts:
        code.store(i32(0), code.at(WAVE, 4 * location), align=4)
    code.go_on_in(part.block(head), _NO_RECORD)
    return part.lowered(code)


def lower(region: Region, setting: Setting) -> Iterator[Lowered]:
    """The region's functions."""
    for block in region.blocks.values():
        yield _BlockPart(region, setting, block).lower()
    if not region.is_wide:
        for address in region.ways_in():
            yield _way_in(region, setting, address)
    elif region.blocks:
        yield _wide_way_in(region, setting)
