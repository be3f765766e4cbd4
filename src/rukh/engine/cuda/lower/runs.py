"""Chooses the instructions that share one guard."""

from collections.abc import Container, Iterator
from typing import NamedTuple

from rukh.analysis.decode_cache import CodeAddress
from rukh.analysis.hints import registers_under
from rukh.engine.cuda.lower.fusion import Instruction
from rukh.ir.block import Access, Event, IrBlock, Space
from rukh.ir.locations import EXEC_SLOTS

Sites = Container[tuple[CodeAddress, int]]

_LONGEST_GAP = 64  # instructions between accesses, which are then lowered twice
_MOST_GLOBAL = 8  # accesses, whose pointers are all worked out first and take up registers


class Run(NamedTuple):
    instructions: list[Instruction]
    needed: set[int]  # the instructions that compute its addresses
    covered: set[int]  # those whose addresses can be known at its start


def _needs(ir: IrBlock) -> int:
    places = [access.place for access in ir.accesses]
    nodes = (node for p in places for node in (p.offset, p.mask, p.base, p.length))
    return registers_under(filter(None, nodes))


def _is_global(ir: IrBlock) -> bool:
    return any(access.place.space is Space.GLOBAL for access in ir.accesses)


def early_loads(run: list[Instruction]) -> Iterator[tuple[Instruction, Access]]:
    """The global loads that nothing before them in the run could affect."""
    for inst, ir in run:
        accesses = [each for each in ir.accesses if each.place.space is Space.GLOBAL]
        if ir.exit or ir.fences or any(a.coherent or not a.is_load for a in accesses):
            return
        yield from (((inst, ir), access) for access in accesses)


def wants_guard(instruction: Instruction, guarded: Sites) -> bool:
    inst, ir = instruction
    return any((inst.address, access.number) not in guarded for access in ir.accesses)


def run_from(instructions: list[Instruction], unknown: int, guarded: Sites) -> Run:
    """The run that starts at the first instruction. The registers in `unknown` cannot be read.

    Global accesses are kept apart from the others, whose guards LLVM can often prove.
    """
    covered, end, far = set(), 0, 0
    for index, (inst, ir) in enumerate(instructions):
        usage = ir.usage
        if ir.exit not in (None, Event.BARRIER) or usage.indexed or usage.writes & EXEC_SLOTS:
            break
        is_wanted = wants_guard((inst, ir), guarded) and (not end or _is_global(ir) == (far > 0))
        if is_wanted and (needs := _needs(ir)) >= 0 and not needs & unknown:
            far += 1 if _is_global(ir) else 0
            if far > _MOST_GLOBAL:
                break
            covered.add(index)
            end = index + 1
        elif index - end > _LONGEST_GAP:
            break
        is_known = not (ir.effects or usage.reads_inactive or usage.reads & unknown)
        unknown = unknown & ~usage.writes if is_known else unknown | usage.writes
    needed, wanted = set(), 0
    for index in reversed(range(end)):
        ir = instructions[index][1]
        if ir.usage.writes & wanted:
            needed.add(index)
            wanted = wanted & ~ir.usage.writes | ir.usage.reads
        wanted |= _needs(ir) if index in covered else 0
    return Run(instructions[:end], needed, covered)
