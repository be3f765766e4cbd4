"""Lowers one block of instructions."""

from functools import reduce
from itertools import takewhile
from typing import TYPE_CHECKING, NamedTuple

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.analysis.hints import ir_of
from rukh.analysis.loops import Loop
from rukh.engine.cuda.abi import Kind, Request
from rukh.engine.cuda.lower import matrix, tensor
from rukh.engine.cuda.lower.access import load, transfer
from rukh.engine.cuda.lower.atomics import atomic
from rukh.engine.cuda.lower.fragments import load_fragment
from rukh.engine.cuda.lower.fusion import Instruction, shortcuts_under, stays_in_lanes
from rukh.engine.cuda.lower.guards import Guard, Pointer
from rukh.engine.cuda.lower.ordering import FENCE, leave_if_stopped, stop_if_told
from rukh.engine.cuda.lower.places import lanes_of
from rukh.engine.cuda.lower.registers import Registers
from rukh.engine.cuda.lower.runs import Run, early_loads, run_from, wants_guard
from rukh.engine.cuda.lower.tensor import Tile, Tiles
from rukh.engine.cuda.lower.values import Values
from rukh.engine.cuda.lower.warp import Lanes, Warp
from rukh.engine.cuda.lower.wave_sync import use_counter
from rukh.ir.block import (
    Access,
    Action,
    Branch,
    Clock,
    Event,
    IrBlock,
    Jump,
    Multiply,
    Refusal,
    Space,
)
from rukh.ir.locations import EXEC, GWS_REQUEST, M0, SCC
from rukh.ir.ops import Node
from rukh.llvm.emitter import Operand, Value, i32, i64

if TYPE_CHECKING:
    from rukh.engine.cuda.lower.function import Function

_POLL_INTERVAL = 4096  # rounds of loops between a wave's polls for a request to stop
_MOST_UNWATCHED = 1 << 16  # rounds that a counted loop may make with no such poll
_UNROLLED, _LONGEST_UNROLLED = 4, 32  # rounds, and instructions in each
_DEEPEST = 2  # guards within guards, past which each instruction has its own

# By the access's number. Those that are None have to be served.
Guarded = dict[tuple[CodeAddress, int], list[Pointer] | None]


def _only_reads(ir: IrBlock) -> bool:
    return not ir.exit and all(access.is_load for access in ir.accesses)


def _unaligned(guarded: Guarded) -> Guarded:
    def relaxed(pointers: list[Pointer]) -> list[Pointer]:
        return [each._replace(is_aligned=not each.may_be_unaligned) for each in pointers]

    return {site: relaxed(pointers) if pointers else pointers for site, pointers in guarded.items()}


class Stream(NamedTuple):
    """An access that was guarded before its loop began. Variables hold each half's pointer, and
    then any dealt ones."""

    site: tuple[CodeAddress, int]
    variables: list[str]
    masks: list[Value]
    type: str
    stride: int


class Block:
    def __init__(self, function: "Function", leader: CodeAddress, tiles: Tiles) -> None:
        self.function, self.graph, self.tiles = function, function.graph, tiles
        self.warp = Warp(function.numbers, function.startup.wave_size, function.variables)
        self.registers, self._memories = Registers(self.warp), function.memories
        self._leader, self._body = leader, function.instructions[leader]
        self._has_guards = leader in function.guarded
        self.again = function.labels[leader]  # where a branch back to the leader goes
        self.is_watched = True  # whether that branch counts towards a look at the stop flag
        for half in self.warp.halves:  # here, where it serves every path
            self.registers.scalar(EXEC + half)

    def enter(self, loop: Loop, plain: str, general: str) -> list[Stream]:
        """Goes to the plain copy of the loop if it will end soon, and its streams are in bounds
        from the first round to the last. That copy tests neither, so ptxas can unroll it."""
        warp, values = self.warp, self._values(loop.insts[0], loop.ir)
        distance = values.of(loop.distance)
        rounds, rest = (warp.binary(name, distance, loop.step) for name in ("udiv", "urem"))
        is_short = warp.compare("ult", rounds, _MOST_UNWATCHED)
        is_short = warp.both(is_short, warp.is_zero(rest))
        self._spend(warp.select(is_short, rounds, 0))
        warp.write("left", rounds)
        guard, streams, together = self._guard(), [], tensor.loads_to_deal(loop.ir)
        for access, stride in loop.strides(sum(tile.locations for tile in self.tiles)):
            site = loop.insts[access.instruction].address, access.number
            reach = warp.mul(warp.zext(rounds, "i64"), stride)
            pointers = guard.add(values, access, site, stride, reach)
            if pointers is None:
                continue
            starts, is_lds = [each.value for each in pointers], access.place.space is Space.LDS
            is_plain = is_lds and access.is_load and not access.place.length
            if together and is_plain and access.size % (4 * together) == 0:
                lanes = [lanes_of(values, access, half) for half in warp.halves]
                has_inactive = warp.any([warp.negate(each.mask) for each in lanes])
                is_short = warp.both(is_short, warp.negate(has_inactive))
                for base in tensor.deal(warp, [each.address for each in lanes], together):
                    starts.append(warp.add(warp.add(base, warp.lds()), lanes[0].constant))
            names = [f"stream.{warp.new_label()}" for _ in starts]
            kind = starts[0].type if starts else ""
            for name, start in zip(names, starts, strict=True):
                warp.write(name, start)
            streams.append(Stream(site, names, [each.mask for each in pointers], kind, stride))
        warp.branch(warp.both(is_short, warp.negate(guard.fails())), plain, general, likely=True)
        return streams

    def lower(self, guarded: Guarded | None = None) -> None:
        warp, insts, body = self.warp, self.function.blocks[self._leader], self._body
        self._change_tiles(self.function.kept_tiles[self._leader])
        if self._leader == self.graph.first and self._leader not in self.function.structure.depths:
            harmless = list(takewhile(lambda each: _only_reads(each[1]), body))
            self._instructions(harmless, {}, depth=0)
            leave_if_stopped(warp)
            body = body[len(harmless) :]
        if not insts:
            address = warp.add(warp.parameter("entry", "l"), self._leader.pc - self.graph.first.pc)
            return self._fail(Request.JUMP, 0, address)
        if not self._instructions(body, guarded or {}, depth=0):
            return None
        if not ir_of(last := insts[-1]):
            return self._fail(Request.ILLEGAL, last.address.pc - self.graph.first.pc)
        assert last.next is not None
        return self.go_to(last.next, last.address)

    def _begin_round(self, loop: Loop, streams: list[Stream], general: str) -> Guarded:
        """Gives the streams' pointers, and any others that can be known now. If those are out of
        bounds the wave goes to the general copy, so that this one needs no slow path for them."""
        warp, guarded = self.warp, Guarded()
        self.is_watched = False
        for stream in streams:
            current = [warp.read(name, stream.type) for name in stream.variables]
            together = len(current) // len(stream.masks) - 1 if current else 0
            guarded[stream.site] = [
                Pointer(current[half], mask, dealt=current[2 + half * together :][:together])
                for half, mask in enumerate(stream.masks)
            ]
            for name, value in zip(stream.variables, current, strict=True):
                warp.write(name, warp.add(value, stream.stride))
        run = self._run_from(self._body, guarded)
        guard, pointers = self._guard_for(run, guarded)
        with warp.leaving_if(guard.fails(), likely=False):
            warp.jump(general)
        return self._with_loads_made(run.instructions, pointers) | guarded

    def repeat(self, loop: Loop, streams: list[Stream], general: str) -> None:
        self.lower(self._begin_round(loop, streams, general))

    def unroll(self, loop: Loop, streams: list[Stream], rest: str, general: str) -> None:
        """Makes several rounds at a time with no test between, while more than that remain."""
        warp, body = self.warp, self._body[:-1]
        if not loop.is_known or len(loop.insts) > _LONGEST_UNROLLED or any(t.exit for _, t in body):
            return warp.jump(rest)
        if self.tiles:  # a round might end with others
            return warp.jump(rest)
        left = warp.read("left")
        with warp.leaving_if(warp.compare("ult", left, _UNROLLED)):
            warp.jump(rest)
        warp.write("left", warp.sub(left, _UNROLLED))
        for _ in range(_UNROLLED):
            self._instructions(body, self._begin_round(loop, streams, general), depth=0)
        return self.go_to(loop.insts[0].address)

    def _values(
        self, inst: DecodedInstruction, ir: IrBlock, registers: Registers | None = None
    ) -> Values:
        entry, vgprs = self.graph.first.pc, self.function.startup.vgprs
        values = Values(self.warp, registers or self.registers, inst, ir, entry, vgprs)
        values.takes_estimates = self._leader in self.function.structure.depths
        return values

    def _guard(self) -> Guard:
        return Guard(self.warp, self._memories, self.graph, self.function.fragment_loads)

    def _run_from(self, instructions: list[Instruction], guarded: Guarded) -> Run:
        return run_from(instructions, sum(tile.locations for tile in self.tiles), guarded.keys())

    def _instructions(self, instructions: list[Instruction], guarded: Guarded, depth: int) -> bool:
        """Lowers the instructions. False if the last has ended the block."""
        index = 0
        while index < len(instructions):
            run = Run([], set(), set())
            if self._has_guards and wants_guard(instructions[index], guarded.keys()):
                self._change_tiles(tensor.tiles_before(instructions[index][1], self.tiles))
                end = index + 1 if depth >= _DEEPEST else None
                run = self._run_from(instructions[index:end], guarded)
            if 0 in run.covered:
                self._guarded(run, guarded, depth)
                index += len(run.instructions)
            elif self._instruction(*instructions[index], guarded):
                index += 1
                if instructions[index - 1][1].exit is Event.BARRIER and self.tiles:
                    guarded = self._with_loads_made(instructions[index:], guarded)
            else:
                return False
        return True

    def _guard_for(self, run: Run, outer: Guarded) -> tuple[Guard, Guarded]:
        """Works out the run's addresses ahead. Gives the pointers too."""
        guard, pointers = self._guard(), Guarded()
        self.registers.save(active_too=True)
        ahead = self.registers.for_looking_ahead()
        for index, (inst, ir) in enumerate(run.instructions):
            values = self._values(inst, ir, ahead)
            for access in ir.accesses if index in run.covered else ():
                if (site := (inst.address, access.number)) not in outer:
                    pointers[site] = guard.add(values, access, site)
            if index in run.needed:
                values.commit()
        return guard, pointers

    def _guarded(self, chosen: Run, outer: Guarded, depth: int) -> None:
        warp, run = self.warp, chosen.instructions
        guard, pointers = self._guard_for(chosen, outer)
        if all(each is None for each in pointers.values()):
            self._instructions(run, outer | pointers, depth)
            return
        tiles, after = self.tiles, warp.new_label()

        def lower_with(guarded: Guarded) -> None:
            self.tiles = tiles
            with self.registers.alternative():
                self._instructions(run, self._with_loads_made(run, guarded) | outer, depth + 1)
            warp.jump(after)

        with warp.leaving_if(warp.negate(guard.fails()), likely=True):
            lower_with(pointers)
        with warp.aside():
            if self.function.is_small and (unaligned := _unaligned(pointers)) != pointers:
                with warp.leaving_if(warp.negate(guard.fails(needs_alignment=False))):
                    lower_with(unaligned)
            lower_with(
                {(inst.address, each.number): None for inst, ir in run for each in ir.accesses}
            )
        warp.begin(after)
        self.registers.meet()

    def _with_loads_made(self, run: list[Instruction], guarded: Guarded) -> Guarded:
        """Issues the run's loads early to overlap them. ptxas would not pass LDS stores."""
        for (inst, _), access in early_loads(run):
            if pointers := guarded.get((inst.address, access.number)):
                made = [
                    each._replace(loaded=load(self.warp, self._memories, access, each))
                    for each in pointers
                ]
                guarded = guarded | {(inst.address, access.number): made}
                if self.tiles:  # or it would put some off until after the products
                    self.warp.sync()
        return guarded

    def _change_tiles(self, wanted: Tiles) -> None:
        tensor.change_tiles(self.warp, self.registers, self.tiles, wanted)
        self.tiles = wanted

    def _instruction(self, inst: DecodedInstruction, ir: IrBlock, guarded: Guarded) -> bool:
        """Lowers one instruction. False if it ends the block."""
        function, warp = self.function, self.warp
        fragment, tiles = function.fragment_loads.get(inst.address), self.tiles
        if self.tiles or ir.usage.multiplies:
            self._change_tiles(tiles := tensor.tiles_before(ir, self.tiles))
            self.tiles = tensor.tiles_after(ir, self.tiles)
        function.fences.before(warp, ir)
        values = self._values(inst, ir)
        if ir.vector_writes and (usual := self._shortcuts_of(inst, ir)):
            self._usually(values, usual)
            return True
        if fragment and self._load_fragment(inst, fragment, guarded):
            return True
        for effect in ir.effects:
            if isinstance(effect, Access):
                pointers = guarded.get((inst.address, effect.number))
                if effect.action is Action.ATOMIC:
                    atomic(values, self._memories, effect, pointers)
                else:
                    site = self.graph.sites[inst.address, effect.number]
                    transfer(values, self._memories, effect, site, pointers)
            elif isinstance(effect, Multiply) and tensor.suits_tensor_cores(effect.product):
                tensor.multiply(values, effect, tiles)
            elif isinstance(effect, Multiply):
                matrix.multiply(values, effect)
            elif isinstance(effect, Refusal):
                with warp.leaving_if(values.of(effect.condition), likely=False):
                    self._fail(Request.ILLEGAL, values.site)
            else:
                assert isinstance(effect, Clock)
                (now,) = warp.effect("mov.u64 $0, %globaltimer;", "l=")
                ticks = warp.from_thread(warp.binary("udiv", now, 10), 0)
                values.results |= {(effect, n): [x] for n, x in enumerate(warp.split(ticks))}
        if isinstance(ir.exit, Branch):
            self._branch(values, ir.exit)
        elif isinstance(ir.exit, Jump):
            self._jump(values, ir.exit)
        else:
            values.commit()
            if fragment:
                self._change_tiles(self.tiles | {fragment})
            return ir.exit is None or self._event(values, ir.exit)
        return False

    def _shortcuts_of(self, inst: DecodedInstruction, ir: IrBlock) -> dict[Node, None]:
        """Those that are worth testing for: of results that will be read."""
        writes = [(at.constant or 0, write.active) for at, write in ir.vector_writes.items()]
        if not stays_in_lanes(ir) or not shortcuts_under(ir, (node for _, node in writes)):
            return {}
        live = self.function.structure.read_later[self._leader]
        for _, later in takewhile(lambda each: each[0] is not inst, reversed(self._body)):
            live = live & ~later.usage.writes | later.usage.reads | later.usage.reads_inactive
        return shortcuts_under(ir, (node for at, node in writes if live >> at & 1))

    def _usually(self, general: Values, shortcuts: dict[Node, None]) -> None:
        """Takes the shortcuts, unless one is wrong for some active lane."""
        warp, registers = self.warp, self.registers
        registers.save(active_too=True)
        usual, misses = self._values(general.inst, general.ir), []
        usual.usual = shortcuts
        conditions = [node.args[0] for node in shortcuts]
        for half in warp.halves:
            holds = reduce(warp.both, (usual.of(each, half) for each in conditions))
            misses.append(warp.both(registers.scalar(EXEC + half).bit, warp.negate(holds)))
        if general.ir.scalar_writes:  # which happen even if no lane is active
            misses += [warp.negate(usual.of(each)) for each in conditions if not each.varying]
        slow, fast, after = (warp.new_label() for _ in range(3))
        warp.branch(warp.any(misses), slow, fast, likely=False)
        for label, values in (fast, usual), (slow, general):
            warp.begin(label)
            with registers.alternative():
                values.commit()
            warp.jump(after)
        warp.begin(after)
        registers.meet()

    def _load_fragment(self, inst: DecodedInstruction, fragment: Tile, guarded: Guarded) -> bool:
        """False unless a guard holds for it."""
        if not (pointers := guarded.get((inst.address, 0))):
            return False
        words = [
            word for each in pointers for word in load_fragment(self.warp, each.value, fragment)
        ]
        fragment.write(self.registers, words)
        self.tiles |= {fragment}
        return True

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
                self.registers.set_word(SCC, warp.select(barriers.signal(warp), 1, 0))
            case Event.SLEEP:
                warp.effect("nanosleep.u32 100;")
            case Event.INTERRUPT:
                data = warp.zext(self.registers.scalar(M0).word, "i64")
                warp.serve(Kind(Request.INTERRUPT), values.site, [Lanes(data)])
            case Event.GWS_INIT | Event.GWS_BARRIER | Event.GWS_SEMAPHORE:
                with warp.leaving_if(warp.is_zero(warp.parameter("gws", "l")), likely=False):
                    self._fail(Request.ILLEGAL, values.site)
                request = (self.registers.scalar(GWS_REQUEST + n).word for n in (0, 1))
                use_counter(warp, event, *request)
            case Event.BREAKPOINT:
                pass
            case _:
                self._fail(Request.TRAP if event is Event.TRAP else Request.ILLEGAL, values.site)
                return False
        return True

    def _fail(self, request: Request, site: int, address: Value | None = None) -> None:
        """Reports a fault and ends the wave. The host learns the active lanes from the data."""
        active = [self.registers.scalar(EXEC + half).word for half in self.warp.halves]
        self.warp.serve(Kind(request), site, [Lanes(address or i64(0), data=active)])
        self.warp.do("ret void")

    # Ways out of the block.

    def go_to(self, key: CodeAddress, source: CodeAddress | None = None) -> None:
        warp = self.warp
        self.registers.save()
        with self.registers.alternative():
            tensor.change_tiles(warp, self.registers, self.tiles, self.function.tiles[key])
        is_watched = self.is_watched or key != self._leader
        if (source, key) in self.function.structure.back_edges and is_watched:
            with warp.rarely(warp.compare("uge", self._spend(1), _POLL_INTERVAL)):
                warp.write("rounds", i32(0))
                warp.effect(FENCE)  # so that even a loop with no fence sees others' stores
                stop_if_told(warp)
        warp.jump(self.again if key == self._leader else self.function.labels[key])

    def _spend(self, rounds: Operand) -> Value:
        warp = self.warp
        spent = warp.add(warp.read("rounds"), rounds)
        warp.write("rounds", spent)
        return spent

    def _branch(self, values: Values, branch: Branch) -> None:
        warp, inst = self.warp, values.inst
        assert inst.target is not None
        taken = values.of(branch.condition)
        values.commit()
        if inst.next is None:
            return self.go_to(inst.target, inst.address)
        self.registers.save()
        with warp.leaving_if(taken):
            self.go_to(inst.target, inst.address)
        return self.go_to(inst.next, inst.address)

    def _jump(self, values: Values, jump: Jump) -> None:
        warp, graph, key = self.warp, self.graph, values.inst.address
        targets = sorted(graph.targets[key])
        address, mode = values.of(jump.address), values.of(jump.mode)
        values.commit()
        self.registers.save()
        if key in graph.certain:
            return self.go_to(targets[0], key)
        distance = warp.sub(address, warp.parameter("entry", "l"))
        place = warp.xor(distance, warp.join(i32(0), mode))
        labels, elsewhere = [warp.new_label() for _ in targets], warp.new_label()
        cases = " ".join(
            f"i64 {(target.pc - graph.first.pc ^ target.mode << 32) % 2**64}, label %{label}"
            for target, label in zip(targets, labels, strict=True)
        )
        warp.do(f"switch {place}, label %{elsewhere} [{cases}]")
        for target, label in zip(targets, labels, strict=True):
            warp.begin(label)
            with warp.aside():
                self.go_to(target, key)
        warp.begin(elsewhere)
        return self._fail(Request.JUMP, values.site, address)
