"""Divides threaded code into segments, the unit that is profiled.

A segment is a run of instructions that is entered at its top, whose vector instructions all see one
value of exec, and within which a wave need not pause for the others (`lower/lockstep.py`).
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_

from rukh.analysis.conflicts import Accesses
from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.regions.profile import Waves
from rukh.ir.block import Active
from rukh.ir.locations import EXEC_SLOTS, FIRST_VECTOR
from rukh.isa.catalog import Flow
from rukh.isa.mode import Exact

# LLVM's time grows faster than the code, and nothing can interrupt it. An access weighs more.
HEAVIEST, _ACCESS_WEIGHT, _EXACT_DOT_WEIGHT = 200, 4, 10


def _weight(inst: DecodedInstruction) -> int:
    if inst.bound and Exact.DOTS in inst.bound.form.exact:
        return _EXACT_DOT_WEIGHT
    return 1 + (_ACCESS_WEIGHT * inst.usage.accesses if inst.usage else 0)


def _is_alone(inst: DecodedInstruction) -> bool:
    return inst.usage is None or inst.usage.indexed or inst.usage.multiplies


@dataclass(eq=False)
class Segment:
    """A segment that waves have run, with what they did there."""

    insts: list[DecodedInstruction]
    patterns: tuple[int, ...]  # of each instruction's record
    waves: dict[Active, Waves]
    caution: int = 0  # how often guards that begin here have failed with nothing to show why

    @property
    def address(self) -> CodeAddress:
        return self.insts[0].address

    @property
    def is_alone(self) -> bool:
        """Whether it is one instruction that cannot be in an IR block with others."""
        return _is_alone(self.insts[0])

    @property
    def multiplies(self) -> bool:
        return bool(self.insts[0].usage and self.insts[0].usage.multiplies)

    def expect_nans(self) -> None:
        """Takes it that all its float arithmetic has made NaNs."""
        self.patterns = tuple(
            seen | lib.RUKH_MADE_NAN if inst.bound and Exact.NANS in inst.bound.form.exact else seen
            for inst, seen in zip(self.insts, self.patterns, strict=True)
        )

    @cached_property
    def weight(self) -> int:
        return sum(map(_weight, self.insts))

    @cached_property
    def passed(self) -> int:
        return sum(waves.passed for waves in self.waves.values())

    @cached_property
    def busy_chunks(self) -> float:
        """The share of chunks with an active lane, summed over the waves that passed."""
        return sum(waves.passed * waves.share_of_chunks for waves in self.waves.values())

    @cached_property
    def busy_lanes(self) -> float:
        """The share of lanes that were active, likewise."""
        return sum(waves.passed * waves.share_of_lanes for waves in self.waves.values())

    @cached_property
    def uses_exec(self) -> bool:
        return any(inst.usage and inst.usage.uses_exec for inst in self.insts)

    @cached_property
    def registers_written(self) -> int:
        written = reduce(or_, (inst.usage.writes for inst in self.insts if inst.usage))
        return (written >> FIRST_VECTOR).bit_count()

    @cached_property
    def accesses(self) -> Accesses:
        kinds = zip(*(inst.accesses for inst in self.insts), strict=True)
        return Accesses(*(reduce(or_, each) for each in kinds))

    @cached_property
    def ways(self) -> list[CodeAddress]:
        """Where waves have gone on to."""
        last, went = self.insts[-1], self.patterns[-1]
        if not (last.next and last.target):
            return list(filter(None, (last.next, last.target)))
        ways = {lib.RUKH_FELL_THROUGH: last.next, lib.RUKH_BRANCHED: last.target}
        return [address for bit, address in ways.items() if went & bit]


def spans(
    insts: list[DecodedInstruction], start: int, targets: Container[CodeAddress]
) -> Iterator[range]:
    """Those of the segments from `start` on. Branches lead to `targets`."""
    closed = exec_changed = False
    weight = accesses = 0
    for index in range(start, len(insts)):
        inst, usage = insts[index], insts[index].usage
        alone = _is_alone(inst) or bool(inst.bound and inst.bound.doubt)
        if index > start and (
            closed
            or alone
            or weight >= HEAVIEST
            or accesses & inst.accesses.conflicting
            or inst.address in targets
            or (exec_changed and usage is not None and usage.uses_exec)
        ):
            yield range(start, index)
            start, exec_changed, weight, accesses = index, False, 0, 0
        accesses |= inst.accesses.made
        weight += _weight(inst)
        closed = alone or inst.bound is None or inst.bound.flow is not Flow.NEXT
        exec_changed |= usage is not None and bool(usage.writes & EXEC_SLOTS)
    yield range(start, len(insts))
