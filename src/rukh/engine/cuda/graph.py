"""Finds all the code that a kernel can reach, since the card cannot translate more as it runs.

The targets of a jump through a register are foreseen generously. A wave that goes anywhere else
stops with an error.
"""

import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from rukh.engine.cuda.hints import (
    ENTRY,
    LINK,
    Guesser,
    Hint,
    Hints,
    accesses_of,
    address_at,
    trace_of,
)
from rukh.engine.listing import Key, Listing, Step
from rukh.engine.liveness import EXEC_SLOTS
from rukh.engine.space import AddressSpace, Unmapped
from rukh.isa.catalog import Flow
from rukh.isa.ir import Op, Type
from rukh.isa.mode import FORK_DEPTH_SHIFT
from rukh.isa.simplify import signed
from rukh.isa.trace import Jump, Trace

MAX_INSTRUCTIONS = 60_000
_MAX_SWEPT_BYTES = 256 << 10
_MAX_IMAGE_BYTES, _PAGE_BYTES = 1 << 30, 4096
_PROGRAM_HEADER = struct.Struct("<II8xQ16xQ8x")  # type, flags, address, size
_PT_LOAD, _PF_X = 1, 1
_RETURN_ADDRESS = 30  # the pair of SGPRs that LLVM's calling convention uses
_PADDING = ("s_nop", "s_code_end")


class Untranslatable(Exception):
    """The kernel has to run on the CPU. The message continues "because"."""


class Site(NamedTuple):
    """What is guessed of an access."""

    argument: int | None  # the offset of the kernel's argument that it reads
    roots: tuple[int, ...]


class _Labels(NamedTuple):
    starts: set[int]  # the instructions that none before them leads to
    functions: set[int]  # those of them that no branch leads to, other than kernels' entries


def is_call(trace: Trace) -> bool:
    """Whether it jumps, and leaves the address after it in registers."""
    links = (node for node in trace.scalar_writes.values() if node.op is Op.LOW)
    return isinstance(trace.exit, Jump) and any(node.args[0].op is Op.PC for node in links)


def _depth(mode: int) -> int:
    return mode >> FORK_DEPTH_SHIFT


class Graph:
    def __init__(self, space: AddressSpace, listing: Listing, first: Key, hints: Hints) -> None:
        self.first = first
        self.steps: dict[Key, Step] = {}
        self.leaders = {first}  # of blocks; one that has no step is not in executable memory
        self.targets: defaultdict[Key, set[Key]] = defaultdict(set)  # of each `Jump`
        self.certain: set[Key] = set()  # the jumps that can only go to their one target
        self.sites: dict[tuple[Key, int], Site] = {}  # by the access's number
        self._space, self._listing = space, listing
        self._modes = {first.mode}
        self._pending = [(first, hints)]
        self._jumps: dict[Key, tuple[Hints, frozenset[int]]] = {}  # with the address's roots
        self._taken: set[int] = set()  # addresses that the code works out from its own
        self._forked: set[int] = set()  # the sides of forks
        while self._pending:
            while self._pending:
                self._walk(*self._pending.pop())
            self._follow_jumps()

    def traces(self) -> Iterator[Trace]:
        return filter(None, map(trace_of, self.steps.values()))

    def block(self, leader: Key) -> list[Step]:
        steps = [self.steps[leader]] if leader in self.steps else []
        while steps and trace_of(last := steps[-1]) and last.next and last.next not in self.leaders:
            steps.append(self.steps[last.next])
        return steps

    def successors(self, step: Step) -> list[Key]:
        if not trace_of(step):
            return []
        return [*filter(None, (step.target, step.next)), *sorted(self.targets.get(step.key, ()))]

    def _reach(self, key: Key, hints: Hints) -> None:
        if key not in self.leaders:
            self.leaders.add(key)
            self._modes.add(key.mode)
            self._pending.append((key, dict(hints)))

    def _walk(self, key: Key, hints: Hints) -> None:
        while key not in self.steps and (step := self._listing.step(key)):
            self.steps[key] = step
            if len(self.steps) > MAX_INSTRUCTIONS:
                raise Untranslatable(f"it can reach more than {MAX_INSTRUCTIONS:,} instructions")
            if (trace := trace_of(step)) is None:
                return
            self._note(step, trace, hints)
            if step.target:
                for each in filter(None, (step.target, step.next)):
                    self._reach(each, hints)
            if step.target or not step.next:
                return
            key = step.next
        self.leaders.add(key)

    def _note(self, step: Step, trace: Trace, hints: Hints) -> None:
        guesser = Guesser(step, hints)
        for access in accesses_of(trace):
            site = Site(guesser.argument_read(access), guesser.roots_of_address(access))
            self.sites[step.key, access.number] = site
        written = guesser.written(trace)
        roots = guesser.roots(trace.exit.address) if isinstance(trace.exit, Jump) else None
        if is_call(trace):
            written = dict.fromkeys(written, Hint(roots=frozenset({LINK})))
        elif trace.usage.reads & ~EXEC_SLOTS:  # which `s_getpc_b64` alone does not
            self._note_addresses(written)
        hints.update(written)
        if roots is not None:
            self._jumps[step.key] = dict(hints), roots

    def _note_addresses(self, written: Hints) -> None:
        entry = self.first.pc
        for hint in written.values():
            for low in filter(None, hint.values if ENTRY in hint.roots else ()):
                self._taken.add(entry + signed(low - entry & Type.I32.ones, Type.I32))

    def _follow_jumps(self) -> None:
        """A new block can split an old one, and so all are looked at again."""
        calls, returns = [], set()
        for leader in sorted(self.leaders):
            block = self.block(leader)
            if block and (last := block[-1]).key in self._jumps:
                trace = trace_of(last)
                assert trace is not None
                if self._follow(block, trace):
                    returns.add(last.key)
                if is_call(trace):
                    calls.append(last)
        ends: dict[Key, set[Key]] = {}
        for call in calls:
            after, hints = address_at(call, 1), self._jumps[call.key][0]
            self._reach(Key(after, call.key.mode), hints)
            for callee in list(self.targets[call.key]):
                if callee not in ends:
                    ends[callee] = returns.intersection(self._body(callee, returns))
                for end in ends[callee]:
                    self.targets[end].add(Key(after, end.mode))
                    self._reach(Key(after, end.mode), hints)

    def _follow(self, block: list[Step], trace: Trace) -> bool:
        """Adds the targets of the block's last instruction. True if it may be a return."""
        assert isinstance(trace.exit, Jump)
        known: Hints = {}  # from this block alone, so these are facts
        for step in block[:-1]:
            earlier = trace_of(step)
            assert earlier is not None
            written = Guesser(step, known).written(earlier)
            known = {} if earlier.usage.indexed else known | written
        jump, guesser = block[-1], Guesser(block[-1], known)
        hints, roots = self._jumps[jump.key]
        modes, addresses = guesser.values(trace.exit.mode), guesser.values(trace.exit.address)
        if None in modes:
            raise Untranslatable("it sets MODE to a value that is not known before it runs")
        places = {address for address in addresses if address is not None}
        calls = is_call(trace)
        is_return = not calls and not places
        depths = {mode: _depth(mode or 0) - _depth(jump.key.mode) for mode in modes}
        if len(set(depths.values())) > 1:  # a fork or a join, whose stack must not wrap around
            modes = frozenset(mode for mode, change in depths.items() if abs(change) <= 1)
            if 1 in depths.values():
                places |= self._taken_code() if None in addresses else set()
                self._forked |= places
            else:
                places |= self._forked
        elif is_return and (LINK in roots or trace.usage.reads >> _RETURN_ADDRESS & 1):
            pass
        elif None in addresses and ENTRY in roots:
            places |= self._taken_code()
            if is_return:
                places |= self._labels.starts
            elif calls and len(self._text) <= _MAX_SWEPT_BYTES:  # roots are only a guess
                places |= self._labels.functions
        elif None in addresses:
            places |= self._labels.functions
        for key in (Key(place, mode or 0) for place in sorted(places) for mode in modes):
            self.targets[jump.key].add(key)
            self._reach(key, hints)
        self.certain.discard(jump.key)
        if None not in addresses and len(self.targets[jump.key]) == 1:
            self.certain.add(jump.key)
        return is_return

    def _taken_code(self) -> set[int]:
        return {address for address in self._taken if address in self._text}

    def _body(self, entry: Key, returns: set[Key]) -> set[Key]:
        """A function's instructions, with those of the functions that it ends by jumping to."""
        seen, stack = set(), [entry]
        while stack:
            if (key := stack.pop()) in seen or key not in self.steps:
                continue
            seen.add(key)
            step = self.steps[key]
            trace = trace_of(step)
            if trace and is_call(trace):
                stack += [Key(address_at(step, 1), mode) for mode in self._modes]
            elif not (trace and key in returns and trace.usage.reads >> _RETURN_ADDRESS & 1):
                stack += self.successors(step)
        return seen

    @cached_property
    def _text(self) -> range:
        """The code object's executable segment. Loaders copy its headers too."""
        entry, read = self.first.pc, self._space.read
        page = entry - entry % _PAGE_BYTES
        with suppress(Unmapped, OverflowError, StopIteration):
            bases = range(page, page - _MAX_IMAGE_BYTES, -_PAGE_BYTES)
            base = next(base for base in bases if read(base, 4) == b"\x7fELF")
            headers_at, count = struct.unpack("<32xQ16xH", read(base, 58))
            headers = read(base + headers_at, count * _PROGRAM_HEADER.size)
            for kind, flags, address, size in _PROGRAM_HEADER.iter_unpack(headers):
                if kind == _PT_LOAD and flags & _PF_X and 0 <= entry - base - address < size:
                    return range(base + address, base + address + size)
        raise Untranslatable("it jumps through a register, and is not in a whole code object")

    @cached_property
    def _labels(self) -> _Labels:
        if len(self._text) > _MAX_SWEPT_BYTES:
            size = f"more than {_MAX_SWEPT_BYTES >> 10} KiB"
            raise Untranslatable(f"it follows a function pointer, among {size} of code")
        code = self._space.read(self._text.start, len(self._text))
        starts, branched_to, ending, returning = set(), set(), set(), set()
        pc = function = self._text.start
        is_start = True
        while pc in self._text and (step := self._listing.step(Key(pc, self.first.mode))):
            is_blank = not any(code[pc - self._text.start :][:4])
            if is_start and (is_blank or not step.instruction or step.instruction.name in _PADDING):
                pc += 4
                continue
            if is_start:
                starts.add(pc)
                function = function if pc in branched_to else pc
            if step.target:
                branched_to.add(step.target.pc)
            is_start = step.next is None and not self._goes_on(step)
            if is_start and step.bound and step.bound.flow is Flow.INDIRECT:
                returning.add(function)
            elif step.instruction and step.instruction.name == "s_endpgm":
                ending.add(function)
            pc += step.instruction.size if step.instruction else 4
        starts.discard(self.first.pc)
        return _Labels(starts, starts - branched_to - (ending - returning))

    @staticmethod
    def _goes_on(step: Step) -> bool:
        """Of a step with no `next`: whether it is a call, or only changes the mode."""
        trace = trace_of(step) if step.bound and step.bound.flow is Flow.INDIRECT else None
        if trace is None or not isinstance(trace.exit, Jump):
            return False
        return is_call(trace) or trace.exit.address.op is Op.PC
