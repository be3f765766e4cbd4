"""A kernel's code, decoded on demand. The same bytes under another MODE are another instruction."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from rukh.engine.lower.lockstep import Accesses
from rukh.engine.space import AddressSpace, Permission
from rukh.engine.startup import Startup
from rukh.isa.catalog import Flow
from rukh.isa.decode import Undecodable, decode
from rukh.isa.execute import traced
from rukh.isa.form import Bound, bind
from rukh.isa.instruction import Instruction
from rukh.isa.ir import Type
from rukh.isa.mode import Context
from rukh.isa.simplify import signed
from rukh.isa.trace import Unsupported, Usage
from rukh.targets import Target

_BLOCK_BYTES = 1024
_LONGEST_INSTRUCTION = 20
_MOST_KNOWN = 1 << 16
# The bytes of the first also begin a longer instruction, and the second depends on its kernel.
_UNSHARED = ("v_mfma_ld_scale_b32", "s_getreg_b32")


@lru_cache(maxsize=8)
def _known(context: Context) -> dict[bytes, tuple[Instruction, Bound]]:
    """Short instructions by their bytes. Kernels have most of theirs in common."""
    return {}


class Key(NamedTuple):
    pc: int
    mode: int


@dataclass(eq=False)
class Step:
    key: Key
    instruction: Instruction | None = None
    bound: Bound | None = None  # None if it cannot run
    reason: str = ""  # why not
    next: Key | None = None  # if a wave can go straight on
    target: Key | None = None  # of a branch

    @cached_property
    def _summary(self) -> tuple[Usage | None, Accesses]:
        try:
            trace = traced([self.bound]) if self.bound else None
        except Unsupported as error:
            self.reason, trace = str(error), None
        return (trace.usage, Accesses.of(trace)) if trace else (None, Accesses())

    @property
    def usage(self) -> Usage | None:
        """None if the instruction cannot run, which tracing it may be the first to show."""
        return self._summary[0]

    @property
    def accesses(self) -> Accesses:
        return self._summary[1]


class Listing:
    def __init__(self, space: AddressSpace, target: Target, startup: Startup) -> None:
        self._space, self._target, self.wave_size = space, target, startup.wave_size
        self._has_flat_scratch, self._gpr_alloc = startup.has_flat_scratch, startup.gpr_alloc
        self._blocks: dict[int, bytes] = {}
        self.steps: dict[Key, Step] = {}

    def _read(self, start: int) -> bytes:
        return self._space.read_some(start, _BLOCK_BYTES + _LONGEST_INSTRUCTION, Permission.EXECUTE)

    def is_current(self) -> bool:
        """Whether memory still holds what was read from it."""
        return all(self._read(start) == code for start, code in list(self._blocks.items()))

    def step(self, key: Key) -> Step | None:
        """None if the address is not in executable memory."""
        if key in self.steps:
            return self.steps[key]
        offset = key.pc % _BLOCK_BYTES
        start = key.pc - offset
        if start not in self._blocks:
            self._blocks[start] = self._read(start)
        if offset >= len(self._blocks[start]):
            return None
        step = self.steps[key] = Step(key)
        code = self._blocks[start]
        context = Context(self._target, self.wave_size, key.mode, self._has_flat_scratch)
        known = _known(context)
        if found := known.get(code[offset : offset + 4]) or known.get(code[offset : offset + 8]):
            step.instruction, step.bound = found
        else:
            try:
                step.instruction = decode(self._target, code, offset, self.wave_size)
                step.bound = bind(step.instruction, context, self._gpr_alloc)
            except (Undecodable, Unsupported) as error:
                step.reason = str(error)
                return step
            if len(known) >= _MOST_KNOWN:
                known.clear()
            if (size := step.instruction.size) <= 8 and step.instruction.name not in _UNSHARED:
                known[code[offset : offset + size]] = step.instruction, step.bound
        after, flow = key.pc + step.instruction.size, step.bound.flow
        if flow in (Flow.NEXT, Flow.PAUSE, Flow.BRANCH):
            step.next = Key(after, key.mode)
        if flow in (Flow.BRANCH, Flow.JUMP):
            distance = 4 * signed(step.instruction.fields["simm16"], Type.I16)
            step.target = Key((after + distance) % 2**64, key.mode)
        return step
