"""Chooses the instructions that share one guard."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from rukh.engine.cuda.hints import accesses_of, registers_under
from rukh.engine.listing import Key, Step
from rukh.engine.liveness import EXEC_SLOTS
from rukh.isa.trace import Access, Action, Event, Space, Trace

Instruction = tuple[Step, Trace]
Sites = Container[tuple[Key, int]]

_LONGEST_GAP = 64  # instructions between accesses, which are then lowered twice
_MOST_GLOBAL = 8  # accesses, whose pointers are all worked out first and take up registers


class Run(NamedTuple):
    instructions: list[Instruction]
    needed: set[int]  # the instructions that compute its addresses
    covered: set[int]  # those whose addresses can be known at its start


def _needs(trace: Trace) -> int:
    places = [access.place for access in accesses_of(trace)]
    nodes = (node for p in places for node in (p.offset, p.mask, p.base, p.length))
    return registers_under(filter(None, nodes))


def _is_global(trace: Trace) -> bool:
    return any(access.place.space is Space.GLOBAL for access in accesses_of(trace))


def early_loads(run: list[Instruction]) -> Iterator[tuple[Instruction, Access]]:
    """The global loads that nothing before them in the run could affect."""
    for step, trace in run:
        accesses = [each for each in accesses_of(trace) if each.place.space is Space.GLOBAL]
        if (
            trace.exit
            or trace.fences
            or any(a.coherent or a.action is not Action.LOAD for a in accesses)
        ):
            return
        yield from (((step, trace), access) for access in accesses)


def wants_guard(instruction: Instruction, guarded: Sites) -> bool:
    step, trace = instruction
    return any((step.key, access.number) not in guarded for access in accesses_of(trace))


def run_from(instructions: list[Instruction], unknown: int, guarded: Sites) -> Run:
    """`unknown` has the registers that cannot be read.

    Global accesses are kept apart from the others, whose guards LLVM can often prove.
    """
    covered, end, far = set(), 0, 0
    for index, (step, trace) in enumerate(instructions):
        usage = trace.usage
        if trace.exit not in (None, Event.BARRIER) or usage.indexed or usage.writes & EXEC_SLOTS:
            break
        is_wanted = wants_guard((step, trace), guarded) and (
            not end or _is_global(trace) == (far > 0)
        )
        if is_wanted and (needs := _needs(trace)) >= 0 and not needs & unknown:
            far += _is_global(trace)
            if far > _MOST_GLOBAL:
                break
            covered.add(index)
            end = index + 1
        elif index - end > _LONGEST_GAP:
            break
        is_known = not (trace.effects or usage.reads_inactive or usage.reads & unknown)
        unknown = unknown & ~usage.writes if is_known else unknown | usage.writes
    needed, wanted = set(), 0
    for index in reversed(range(end)):
        trace = instructions[index][1]
        if trace.usage.writes & wanted:
            needed.add(index)
            wanted = wanted & ~trace.usage.writes | trace.usage.reads
        wanted |= _needs(trace) if index in covered else 0
    return Run(instructions[:end], needed, covered)
