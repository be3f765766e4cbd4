"""Finds which of the registers that a segment writes are never read, so need not be stored."""

from rukh.analysis.decode_cache import CodeAddress, DecodeCache, DecodedInstruction
from rukh.ir.locations import EXEC_SLOTS, FIRST_VECTOR, GWS_REQUEST
from rukh.isa.catalog import Flow

_SCALARS = (1 << FIRST_VECTOR) - 1


def dead_after(decoded: DecodeCache, last: DecodedInstruction, written: int, budget: int) -> int:
    """The part of `written` that no path from `last` reads, within `budget` instructions.

    A write to a vector register replaces only the lanes of exec. So along each path it tracks the
    registers in which some lane is still the segment's (`kept`), and among them those in which an
    active lane may be (`exposed`).
    """
    live = 0b11 << GWS_REQUEST
    visited: dict[tuple[CodeAddress, bool], tuple[int, int]] = {}
    paths = [(last, not written & EXEC_SLOTS, written, written)]
    while paths:
        previous, same_exec, kept, exposed = paths.pop()
        if budget < 0 or (previous.bound and previous.bound.flow is Flow.INDIRECT):
            live |= kept
            continue
        for key in filter(None, (previous.target, previous.next)):
            kept_before, exposed_before = visited.get((key, same_exec), (0, 0))
            if not (kept & ~kept_before | exposed & ~exposed_before) & ~live:
                continue
            visited[key, same_exec] = kept | kept_before, exposed | exposed_before
            budget -= 1
            inst = decoded.at(key)
            if inst is None or (usage := inst.usage) is None:
                continue  # the wave fails there
            live |= kept if usage.indexed else exposed & usage.reads | kept & usage.reads_inactive
            left = kept & ~(usage.writes if same_exec else usage.writes & _SCALARS)
            if usage.writes & EXEC_SLOTS:
                paths.append((inst, False, left, left))
            else:
                paths.append((inst, same_exec, left, exposed & ~usage.writes))
    return written & ~live
