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

from rukh.analysis.decode_cache import CodeAddress, DecodeCache, DecodedInstruction
from rukh.analysis.hints import ENTRY, LINK, Hint, Hints, Predictor, address_at, ir_of
from rukh.ir.block import IrBlock, Jump
from rukh.ir.locations import EXEC_SLOTS
from rukh.ir.ops import Op, Type
from rukh.ir.simplify import signed
from rukh.isa.catalog import Flow
from rukh.isa.mode import FORK_DEPTH_SHIFT
from rukh.memory.space import Unmapped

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
    """What is speculated about an access."""

    argument: int | None  # the offset of the kernel's argument that it reads
    roots: tuple[int, ...]
    loaded_root: int | None


class _Labels(NamedTuple):
    starts: set[int]  # the instructions that none before them leads to
    functions: set[int]  # those of them that no branch leads to, other than kernels' entries


def is_call(ir: IrBlock) -> bool:
    """Whether it jumps, and leaves the address after it in registers."""
    links = (node for node in ir.scalar_writes.values() if node.op is Op.LOW)
    return isinstance(ir.exit, Jump) and any(node.args[0].op is Op.PC for node in links)


def _depth(mode: int) -> int:
    return mode >> FORK_DEPTH_SHIFT


class Graph:
    """A kernel's control-flow graph."""

    def __init__(self, decoded: DecodeCache, first: CodeAddress, hints: Hints) -> None:
        self.first = first
        self.insts: dict[CodeAddress, DecodedInstruction] = {}
        self.leaders = {first}  # of blocks; one that has no instruction is not in executable memory
        self.targets = defaultdict[CodeAddress, set[CodeAddress]](set)  # of each `Jump`
        self.certain: set[CodeAddress] = set()  # the jumps that can only go to their one target
        self.sites: dict[tuple[CodeAddress, int], Site] = {}  # by the access's number
        self._space, self._decoded = decoded.memory, decoded
        self._modes = {first.mode}
        self._pending = [(first, hints)]
        self._jumps: dict[CodeAddress, tuple[Hints, frozenset[int]]] = {}  # with targets' roots
        self._taken: set[int] = set()  # addresses that the code works out from its own
        self._forked: set[int] = set()  # the sides of forks
        while self._pending:
            while self._pending:
                self._walk(*self._pending.pop())
            self._follow_jumps()

    def blocks(self) -> Iterator[IrBlock]:
        return filter(None, map(ir_of, self.insts.values()))

    def block(self, leader: CodeAddress) -> list[DecodedInstruction]:
        insts = [self.insts[leader]] if leader in self.insts else []
        while insts and ir_of(last := insts[-1]) and last.next and last.next not in self.leaders:
            insts.append(self.insts[last.next])
        return insts

    def successors(self, inst: DecodedInstruction) -> list[CodeAddress]:
        if not ir_of(inst):
            return []
        return [
            *filter(None, (inst.target, inst.next)),
            *sorted(self.targets.get(inst.address, ())),
        ]

    def _reach(self, key: CodeAddress, hints: Hints) -> None:
        if key not in self.leaders:
            self.leaders.add(key)
            self._modes.add(key.mode)
            self._pending.append((key, dict(hints)))

    def _walk(self, key: CodeAddress, hints: Hints) -> None:
        while key not in self.insts and (inst := self._decoded.at(key)):
            self.insts[key] = inst
            if len(self.insts) > MAX_INSTRUCTIONS:
                raise Untranslatable(f"it can reach more than {MAX_INSTRUCTIONS:,} instructions")
            if (ir := ir_of(inst)) is None:
                return
            self._note(inst, ir, hints)
            if inst.target:
                for each in filter(None, (inst.target, inst.next)):
                    self._reach(each, hints)
            if inst.target or not inst.next:
                return
            key = inst.next
        self.leaders.add(key)

    def _note(self, inst: DecodedInstruction, ir: IrBlock, hints: Hints) -> None:
        predictor = Predictor(inst, hints)
        for access in ir.accesses:
            pointers = predictor.roots_of_address(access), predictor.loaded_root(access)
            site = Site(predictor.argument_read(access), *pointers)
            self.sites[inst.address, access.number] = site
        written = predictor.written(ir)
        roots = predictor.roots(ir.exit.address) if isinstance(ir.exit, Jump) else None
        if is_call(ir):
            written = dict.fromkeys(written, Hint(roots=frozenset({LINK})))
        elif ir.usage.reads & ~EXEC_SLOTS:  # which `s_getpc_b64` alone does not
            self._note_addresses(written)
        hints.update(written)
        if roots is not None:
            self._jumps[inst.address] = dict(hints), roots

    def _note_addresses(self, written: Hints) -> None:
        entry = self.first.pc
        for hint in written.values():
            for low in filter(None, hint.values if ENTRY in hint.roots else ()):
                self._taken.add(entry + signed(low - entry & Type.I32.ones, Type.I32))

    def _follow_jumps(self) -> None:
        """Adds the targets of all jumps afresh, since a new block can split an old one."""
        calls, returns = [], set()
        for leader in sorted(self.leaders):
            block = self.block(leader)
            if block and (last := block[-1]).address in self._jumps:
                ir = ir_of(last)
                assert ir is not None
                if self._follow(block, ir):
                    returns.add(last.address)
                if is_call(ir):
                    calls.append(last)
        ends: dict[CodeAddress, set[CodeAddress]] = {}
        for call in calls:
            after, hints = address_at(call, 1), self._jumps[call.address][0]
            self._reach(CodeAddress(after, call.address.mode), hints)
            for callee in list(self.targets[call.address]):
                if callee not in ends:
                    ends[callee] = returns.intersection(self._body(callee, returns))
                for end in ends[callee]:
                    self.targets[end].add(CodeAddress(after, end.mode))
                    self._reach(CodeAddress(after, end.mode), hints)

    def _follow(self, block: list[DecodedInstruction], ir: IrBlock) -> bool:
        """Adds the targets of the block's last instruction. True if it may be a return."""
        assert isinstance(ir.exit, Jump)
        known: Hints = {}  # from this block alone, so these are facts
        for inst in block[:-1]:
            earlier = ir_of(inst)
            assert earlier is not None
            written = Predictor(inst, known).written(earlier)
            known = {} if earlier.usage.indexed else known | written
        jump, predictor = block[-1], Predictor(block[-1], known)
        hints, roots = self._jumps[jump.address]
        modes, addresses = predictor.values(ir.exit.mode), predictor.values(ir.exit.address)
        if None in modes:
            raise Untranslatable("it sets MODE to a value that is not known before it runs")
        places = {address for address in addresses if address is not None}
        calls = is_call(ir)
        is_return = not calls and not places
        depths = {mode: _depth(mode or 0) - _depth(jump.address.mode) for mode in modes}
        if len(set(depths.values())) > 1:  # a fork or a join, whose stack must not wrap around
            modes = frozenset(mode for mode, change in depths.items() if abs(change) <= 1)
            if 1 in depths.values():
                places |= self._taken_code() if None in addresses else set()
                self._forked |= places
            else:
                places |= self._forked
        elif is_return and (LINK in roots or ir.usage.reads >> _RETURN_ADDRESS & 1):
            pass
        elif None in addresses and ENTRY in roots:
            places |= self._taken_code()
            if is_return:
                places |= self._labels.starts
            elif calls and len(self._text) <= _MAX_SWEPT_BYTES:  # roots are only hints
                places |= self._labels.functions
        elif None in addresses:
            places |= self._labels.functions
        for key in (CodeAddress(place, mode or 0) for place in sorted(places) for mode in modes):
            self.targets[jump.address].add(key)
            self._reach(key, hints)
        self.certain.discard(jump.address)
        if None not in addresses and len(self.targets[jump.address]) == 1:
            self.certain.add(jump.address)
        return is_return

    def _taken_code(self) -> set[int]:
        return {address for address in self._taken if address in self._text}

    def _body(self, entry: CodeAddress, returns: set[CodeAddress]) -> set[CodeAddress]:
        """A function's instructions, with those of the functions that it ends by jumping to."""
        seen, stack = set(), [entry]
        while stack:
            if (key := stack.pop()) in seen or key not in self.insts:
                continue
            seen.add(key)
            inst = self.insts[key]
            ir = ir_of(inst)
            if ir and is_call(ir):
                stack += [CodeAddress(address_at(inst, 1), mode) for mode in self._modes]
            elif not (ir and key in returns and ir.usage.reads >> _RETURN_ADDRESS & 1):
                stack += self.successors(inst)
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
        while pc in self._text and (inst := self._decoded.at(CodeAddress(pc, self.first.mode))):
            is_blank = not any(code[pc - self._text.start :][:4])
            if is_start and (is_blank or not inst.instruction or inst.instruction.name in _PADDING):
                pc += 4
                continue
            if is_start:
                starts.add(pc)
                function = function if pc in branched_to else pc
            if inst.target:
                branched_to.add(inst.target.pc)
            is_start = inst.next is None and not self._goes_on(inst)
            if is_start and inst.bound and inst.bound.flow is Flow.INDIRECT:
                returning.add(function)
            elif inst.instruction and inst.instruction.name == "s_endpgm":
                ending.add(function)
            pc += inst.instruction.size if inst.instruction else 4
        starts.discard(self.first.pc)
        return _Labels(starts, starts - branched_to - (ending - returning))

    @staticmethod
    def _goes_on(inst: DecodedInstruction) -> bool:
        """Whether an instruction with no `next` is a call, or only changes the mode."""
        ir = ir_of(inst) if inst.bound and inst.bound.flow is Flow.INDIRECT else None
        if ir is None or not isinstance(ir.exit, Jump):
            return False
        return is_call(ir) or ir.exit.address.op is Op.PC
