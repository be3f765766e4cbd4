"""Keeps the waves of a workgroup in step around accesses that could race.

On a card they advance together, so when all load a word and one then stores to it, the loads come
first even without a barrier. Libraries ship with such races. Here a wave therefore pauses before a
store that follows a load, a load that follows a store, or an atomic that follows either, if both go
to LDS or both to global memory. The scheduler lets it go on once the others have caught up.

Nothing pauses for an earlier atomic. A wave that polls a counter would then see every other wave's
arrival, and the race check could not tell that it waits for too few.
"""

from rukh.analysis.conflicts import Accesses
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower.code import Code
from rukh.ir.block import Event, IrBlock
from rukh.llvm.emitter import Value, i32

_BARRIERS = (Event.BARRIER, Event.WAIT)


def is_ahead(code: Code, ir: IrBlock) -> Value | None:
    """Whether the wave must pause, before a block whose own accesses do not conflict."""
    if not (conflicting := Accesses.of(ir).conflicting):
        return None
    recent = code.load("i32", code.field("wave", "recent_accesses"), align=4)
    left = code.load("i32", code.field("wave", "pauses_left"), align=4)
    return code.both(code.is_nonzero(code.and_(recent, conflicting)), code.is_nonzero(left))


def note_accesses(code: Code, ir: IrBlock) -> None:
    """Emits the note of an IR block's accesses, after all else that it does."""
    recent = code.field("wave", "recent_accesses")
    if ir.exit in _BARRIERS:
        code.store(i32(0), recent, align=4)
        code.store(i32(lib.RUKH_PAUSES), code.field("wave", "pauses_left"), align=4)
    elif made := Accesses.of(ir).made:
        code.store(code.or_(code.load("i32", recent, align=4), made), recent, align=4)
