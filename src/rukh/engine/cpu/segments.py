"""Divides threaded code into segments, the unit that is compiled.

A segment is a run of instructions that is entered at its top, whose vector instructions all see one
value of exec, and within which a wave need not pause for the others (`lower/lockstep.py`).
"""

from collections.abc import Container, Iterator

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction
from rukh.ir.locations import EXEC_SLOTS
from rukh.isa.catalog import Flow

# LLVM's time grows faster than the code, and nothing can interrupt it. An access weighs more.
_HEAVIEST, _ACCESS_WEIGHT = 200, 4


def _ends_block(inst: DecodedInstruction) -> bool:
    return inst.bound is None or inst.bound.flow is not Flow.NEXT


def block_start(
    insts: list[DecodedInstruction], index: int, targets: Container[CodeAddress]
) -> int:
    """Where the basic block begins that holds that instruction. Branches lead to `targets`."""
    while index and insts[index].address not in targets and not _ends_block(insts[index - 1]):
        index -= 1
    return index


def segments(
    insts: list[DecodedInstruction], start: int, targets: Container[CodeAddress]
) -> Iterator[range]:
    """The segments from `start` on. What names registers at run time, or fails, is alone."""
    closed = exec_changed = False
    weight = accesses = 0
    for index in range(start, len(insts)):
        inst, usage = insts[index], insts[index].usage
        alone = usage is None or usage.indexed or usage.multiplies
        if index > start and (
            closed
            or alone
            or weight >= _HEAVIEST
            or accesses & inst.accesses.conflicting
            or inst.address in targets
            or (exec_changed and usage is not None and usage.uses_exec)
        ):
            yield range(start, index)
            start, exec_changed, weight, accesses = index, False, 0, 0
        accesses |= inst.accesses.made
        weight += 1 + (_ACCESS_WEIGHT * usage.accesses if usage else 0)
        closed = alone or _ends_block(inst)
        exec_changed |= usage is not None and bool(usage.writes & EXEC_SLOTS)
    yield range(start, len(insts))
