"""Makes one function of all that a kernel can reach."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from typing import Any

from rukh.engine.cuda.abi import ARGUMENTS, Guess, Kind, Request
from rukh.engine.cuda.graph import Graph
from rukh.engine.cuda.hints import registers_under, trace_of
from rukh.engine.cuda.loops import Counter, back_edges, counter_of
from rukh.engine.cuda.lower import matrix, tensor
from rukh.engine.cuda.lower.access import Guard, Pointer, Windows, transfer
from rukh.engine.cuda.lower.atomics import atomic
from rukh.engine.cuda.lower.ordering import FENCE, Barriers, Fences, stop_if_told
from rukh.engine.cuda.lower.registers import Registers, Scalar, Variables
from rukh.engine.cuda.lower.start import Variant, start_wave
from rukh.engine.cuda.lower.tensor import Tiles
from rukh.engine.cuda.lower.values import Values
from rukh.engine.cuda.lower.warp import ATTRIBUTES, Lanes, Warp
from rukh.engine.cuda.ptx import SYMBOL
from rukh.engine.listing import Key, Step
from rukh.engine.lower.code import METADATA
from rukh.isa.instruction import EXEC, M0
from rukh.isa.ir import Type
from rukh.isa.trace import (
    SCC,
    Access,
    Action,
    Branch,
    Clock,
    Event,
    Jump,
    Multiply,
    Refusal,
    Trace,
)

_POLL_INTERVAL = 4096  # rounds of loops between a wave's looks at whether it is to stop
_MOST_UNWATCHED = 1 << 16  # rounds that a counted loop may make with no such look
_LONGEST_GAP = 8  # instructions between accesses that share a guard, and so are lowered twice
_MOST_GUARDED = 4000  # instructions in a kernel; a larger one is quicker to compile with no guards
_EXEC_SLOTS = 0b11 << EXEC

Guarded = dict[tuple[Key, int], list[Pointer] | None]  # by the access's number


@dataclass(frozen=True)
class Translation:
    text: str  # LLVM IR
    argument_bytes: int  # that the parameters hold a copy of
    guesses: list[Guess]  # for each of which the parameters hold a window
    shared_bytes: int  # that it needs after the LDS


def _accesses(trace: Trace) -> Iterator[Access]:
    return (effect for effect in trace.effects if isinstance(effect, Access))


def _needs(trace: Trace) -> int:
    """The registers from which the instruction's addresses are made."""
    places = [access.place for access in _accesses(trace)]
    nodes = (node for p in places for node in (p.offset, p.mask, p.base, p.length))
    return registers_under(filter(None, nodes))


def _argument_bytes(graph: Graph) -> int:
    ends = [root - ARGUMENTS + 8 for site in graph.sites.values() for root in site.roots]
    for step in graph.steps.values():
        for access in _accesses(trace) if (trace := trace_of(step)) else ():
            if (offset := graph.sites[step.key, access.number].argument) is not None:
                ends.append(offset + access.size)
    return max([0, *ends]) + 7 & -8


class Function:
    def __init__(self, graph: Graph, kernel: Any, variant: Variant) -> None:
        """`kernel` is a `rukh_kernel`."""
        self.graph, self.kernel, self.variant = graph, kernel, variant
        self.variables = Variables()
        self.argument_bytes = _argument_bytes(graph)
        self.windows = Windows(self.argument_bytes)
        self.fences, self.barriers = Fences(graph, self.variables), Barriers(graph, self.variables)
        self.blocks = {leader: graph.block(leader) for leader in sorted(graph.leaders)}
        self.labels = {leader: f"at{n}" for n, leader in enumerate(self.blocks)}
        self.tiles = self._tiles_on_entry()
        self.back_edges = back_edges(graph, self.blocks)
        self.numbers = count()

    def _tiles_on_entry(self) -> dict[Key, Tiles]:
        """A block starts with every tile that some way into it ends with."""
        found = dict.fromkeys(self.blocks, Tiles())
        multiplies = any(trace.usage.multiplies for trace in self.graph.traces())
        pending = list(self.blocks)[::-1] if multiplies else []
        while pending:
            tiles, steps = found[leader := pending.pop()], self.blocks[leader]
            for trace in filter(None, map(trace_of, steps)):
                tiles = tensor.tiles_after(trace, tiles)
            for successor in self.graph.successors(steps[-1]) if steps else ():
                taken = sum(tile.locations for tile in found[successor])
                if added := {tile for tile in tiles if not tile.locations & taken}:
                    found[successor] |= added
                    pending.append(successor)
        return found

    def translate(self) -> Translation:
        graph, start = self.graph, _Block(self, Tiles())
        start_wave(start.warp, start.registers, self.kernel, self.variant)
        if self.back_edges:
            stop_if_told(start.warp, "ld")  # or a large grid of endless loops would take for ever
        self.barriers.begin(start.warp)
        start.go_to(graph.first)
        lines = start.warp.lines
        for leader, steps in self.blocks.items():
            block = _Block(self, self.tiles[leader])
            lines += [f"{self.labels[leader]}:", f"br label %{block.warp.entry}"]
            if counter := counter_of(steps):  # one copy is plain, so that ptxas can unroll it
                copies = [
                    _Block(self, self.tiles[leader], leader, is_watched)
                    for is_watched in (False, True)
                ]
                block.choose(steps[0], counter, *(copy.warp.entry for copy in copies))
                lines += block.warp.lines
            for copy in copies if counter else [block]:
                copy.lower(leader, steps)
                lines += copy.warp.lines
        lines[1:1] = self.variables.declarations()
        layout = f"byval([{self.windows.end} x i8]) align 16"
        parameters = f'ptr {layout} readonly "nvvm.grid_constant" %parameters'
        attributes = f'convergent nounwind "nvvm.maxntid"="{self.variant.threads}"'
        head = f"define ptx_kernel void @{SYMBOL}({parameters}) {attributes} {{"
        text = "\n".join([head, *lines, "}", ATTRIBUTES, METADATA])
        shared = Barriers.BYTES * self.barriers.are_counted
        return Translation(text, self.argument_bytes, self.windows.guesses, shared)


class _Block:
    def __init__(
        self, function: Function, tiles: Tiles, copy_of: Key | None = None, is_watched: bool = True
    ) -> None:
        self._copy_of, self._is_watched = copy_of, is_watched
        self.function, self.graph, self.tiles = function, function.graph, tiles
        self.warp = Warp(function.numbers, function.kernel.wave_size)
        self.registers = Registers(self.warp, function.variables)
        for half in self.warp.halves:  # here, where it serves every path
            self.registers.scalar(EXEC + half)

    def lower(self, leader: Key, steps: list[Step]) -> None:
        if not steps:
            distance = leader.pc - self.graph.first.pc
            entry = self.warp.parameter("entry", "l")
            return self._fail(Request.JUMP, 0, self.warp.op(f"add i64 {entry}, {distance}"))
        last, traced = steps[-1], [(s, trace) for s in steps if (trace := trace_of(s))]
        index = 0
        while index < len(traced):
            if run := self._sharing_a_guard(traced, index):
                self._guarded(run)
            elif not self._instruction(*traced[index], {}):
                return None
            index += len(run) or 1
        if len(traced) < len(steps):
            return self._fail(Request.ILLEGAL, last.key.pc - self.graph.first.pc)
        assert last.next is not None
        return self.go_to(last.next, last.key)

    def choose(self, step: Step, counter: Counter, unwatched: str, watched: str) -> None:
        warp, distance = self.warp, self._values(step, counter.trace).of(counter.distance)
        rounds, rest = (warp.words(name, distance, counter.step) for name in ("udiv", "urem"))
        is_short = warp.words("icmp ult", rounds, _MOST_UNWATCHED)
        is_short = warp.both(is_short, warp.words("icmp eq", rest, 0))
        self._spend(warp.select(is_short, rounds, 0))
        warp.branch(is_short, unwatched, watched, likely=True)

    def _values(self, step: Step, trace: Trace) -> Values:
        entry, vgprs = self.graph.first.pc, self.function.kernel.vgprs
        return Values(self.warp, self.registers, step, trace, entry, vgprs)

    def _sharing_a_guard(
        self, traced: list[tuple[Step, Trace]], start: int
    ) -> list[tuple[Step, Trace]]:
        """From `start` to the last access whose address is known there."""
        if not traced[start][1].usage.accesses or len(self.graph.steps) > _MOST_GUARDED:
            return []
        written, end = sum(tile.locations for tile in self.tiles), start
        for index in range(start, len(traced)):
            trace = traced[index][1]
            usage, needs = trace.usage, _needs(trace)
            if trace.exit or usage.indexed or usage.writes & _EXEC_SLOTS or usage.multiplies:
                break
            if needs < 0 or needs & written or index - end > _LONGEST_GAP:
                break
            written |= usage.writes
            end = index + 1 if usage.accesses else end
        return traced[start:end]

    def _guarded(self, run: list[tuple[Step, Trace]]) -> None:
        warp, guard = self.warp, Guard(self.warp, self.function.windows)
        pointers: Guarded = {}
        for step, trace in run:
            self._change_tiles(tensor.tiles_before(trace, self.tiles))
            for access in _accesses(trace):
                site = self.graph.sites[step.key, access.number]
                pointers[step.key, access.number] = guard.add(
                    self._values(step, trace), access, site
                )
        if all(each is None for each in pointers.values()):
            for step, trace in run:
                self._instruction(step, trace, {})
            return
        slow, fast, after = (warp.new_label() for _ in range(3))
        fails = guard.fails()
        self.registers.save()
        warp.branch(fails, slow, fast, likely=False)
        for label, guarded in (fast, pointers), (slow, {}):
            warp.begin(label)
            with self.registers.alternative():
                for step, trace in run:
                    self._instruction(step, trace, guarded)
            warp.jump(after)
        warp.begin(after)
        self.registers.meet()

    def _change_tiles(self, wanted: Tiles) -> None:
        tensor.change_tiles(self.warp, self.registers, self.tiles, wanted)
        self.tiles = wanted

    def _instruction(self, step: Step, trace: Trace, guarded: Guarded) -> bool:
        """False if it ends the block."""
        function, warp = self.function, self.warp
        if self.tiles or trace.usage.multiplies:
            self._change_tiles(tensor.tiles_before(trace, self.tiles))
            self.tiles = tensor.tiles_after(trace, self.tiles)
        function.fences.before(warp, trace)
        values = self._values(step, trace)
        for effect in trace.effects:
            if isinstance(effect, Access):
                pointers = guarded.get((step.key, effect.number))
                if effect.action is Action.ATOMIC:
                    atomic(values, function.variables, effect, pointers)
                else:
                    transfer(values, effect, self.graph.sites[step.key, effect.number], pointers)
            elif isinstance(effect, Multiply) and tensor.suits_tensor_cores(effect.product):
                tensor.multiply(values, effect)
            elif isinstance(effect, Multiply):
                matrix.multiply(values, function.variables, effect)
            elif isinstance(effect, Refusal):
                with warp.leaving_if(values.of(effect.condition), likely=False):
                    self._fail(Request.ILLEGAL, values.site)
            else:
                assert isinstance(effect, Clock)
                (now,) = warp.effect("mov.u64 $0, %globaltimer;", "l=")
                ticks = warp.from_thread(Type.I64, warp.op(f"udiv i64 {now}, 10"), 0)
                values.results |= {(effect, n): [x] for n, x in enumerate(warp.split(ticks))}
        if isinstance(trace.exit, Branch):
            self._branch(values, trace.exit)
        elif isinstance(trace.exit, Jump):
            self._jump(values, trace.exit)
        else:
            values.commit()
            return trace.exit is None or self._event(values, trace.exit)
        return False

    def _event(self, values: Values, event: Event) -> bool:
        warp, barriers = self.warp, self.function.barriers
        match event:
            case Event.END:
                barriers.end(warp)
                warp.do("ret void")
                return False
            case Event.BARRIER | Event.WAIT:
                if event is Event.BARRIER:
                    barriers.signal(warp)
                barriers.wait(warp)
            case Event.SIGNAL:
                barriers.signal(warp)
            case Event.SIGNAL_IS_FIRST:
                word = warp.select(barriers.signal(warp), 1, 0)
                self.registers.set_scalar(SCC, Scalar(word, warp.own_bit(word)))
            case Event.SLEEP:
                warp.effect("nanosleep.u32 100;")
            case Event.INTERRUPT:
                data = warp.wide(self.registers.scalar(M0).word)
                warp.serve(Kind(Request.INTERRUPT), values.site, Lanes(data))
            case Event.BREAKPOINT:
                pass
            case _:
                self._fail(Request.TRAP if event is Event.TRAP else Request.ILLEGAL, values.site)
                return False
        return True

    def _fail(self, request: Request, site: int, address: str = "0") -> None:
        """The host learns the first active lane from the data."""
        active = [self.registers.scalar(EXEC + half).word for half in self.warp.halves]
        self.warp.serve(Kind(request), site, Lanes(address), active)
        self.warp.do("ret void")

    # Ways out of the block.

    def go_to(self, key: Key, source: Key | None = None) -> None:
        warp = self.warp
        self.registers.save()
        with self.registers.alternative():
            tensor.change_tiles(warp, self.registers, self.tiles, self.function.tiles[key])
        if (source, key) in self.function.back_edges and self._is_watched:
            with warp.rarely(warp.words("icmp uge", self._spend(1), _POLL_INTERVAL)):
                self.function.variables.store(warp, "rounds", 0)
                warp.effect(FENCE)  # so that even a loop with no fence sees others' stores
                stop_if_told(warp)
        warp.jump(warp.entry if key == self._copy_of else self.function.labels[key])

    def _spend(self, rounds: object) -> str:
        warp, variables = self.warp, self.function.variables
        spent = warp.words("add", variables.load(warp, "rounds"), rounds)
        variables.store(warp, "rounds", spent)
        return spent

    def _branch(self, values: Values, branch: Branch) -> None:
        warp, step = self.warp, values.step
        assert step.target is not None
        taken = values.of(branch.condition)
        values.commit()
        if step.next is None:
            return self.go_to(step.target, step.key)
        self.registers.save()
        with warp.leaving_if(taken):
            self.go_to(step.target, step.key)
        return self.go_to(step.next, step.key)

    def _jump(self, values: Values, jump: Jump) -> None:
        warp, graph, key = self.warp, self.graph, values.step.key
        targets = sorted(graph.targets[key])
        address, mode = values.of(jump.address), values.of(jump.mode)
        values.commit()
        self.registers.save()
        if key in graph.certain:
            return self.go_to(targets[0], key)
        distance = warp.op(f"sub i64 {address}, {warp.parameter('entry', 'l')}")
        place = warp.op(f"xor i64 {distance}, {warp.join('0', mode)}")
        labels, elsewhere = [warp.new_label() for _ in targets], warp.new_label()
        cases = " ".join(
            f"i64 {(target.pc - graph.first.pc ^ target.mode << 32) % 2**64}, label %{label}"
            for target, label in zip(targets, labels, strict=True)
        )
        warp.do(f"switch i64 {place}, label %{elsewhere} [{cases}]")
        for target, label in zip(targets, labels, strict=True):
            warp.begin(label)
            with warp.aside():
                self.go_to(target, key)
        warp.begin(elsewhere)
        return self._fail(Request.JUMP, values.site, address)
