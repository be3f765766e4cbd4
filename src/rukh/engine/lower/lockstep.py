"""Keeps the waves of a workgroup in step around accesses that could race.

On a card they advance together, so when all load a word and one then stores to it, the loads come
first even without a barrier. Libraries ship with such races. Here a wave therefore pauses before a
store that follows a load, a load that follows a store, or an atomic that follows either, if both go
to LDS or both to global memory. The scheduler lets it go on once the others have caught up.

Nothing pauses for an earlier atomic. A wave that polls a counter would then see every other wave's
arrival, and the race check could not tell that it waits for too few.
"""

from typing import NamedTuple

from rukh.engine._native import lib
from rukh.engine.lower.code import Code
from rukh.engine.lower.probes import ShadowAccess
from rukh.isa.ir import FALSE
from rukh.isa.trace import Access, Action, Event, Space, Trace

_BARRIERS = (Event.BARRIER, Event.WAIT)


def _bit(space: Space, action: Action) -> int:
    return 1 << (space * len(Action) + action)


class Accesses(NamedTuple):
    """Sets of kinds of access to memory that waves share, as bits."""

    made: int = 0
    conflicting: int = 0  # those after which it must pause

    @classmethod
    def of(cls, trace: Trace) -> "Accesses":
        made = conflicting = 0
        for effect in trace.effects:
            if not isinstance(effect, Access) or effect.place.mask is FALSE:
                continue
            if isinstance(effect, ShadowAccess):
                continue
            if (space := effect.place.space) is not Space.SCRATCH:
                for action in Action.LOAD, Action.STORE:
                    if action is effect.action:
                        made |= _bit(space, action)
                    else:
                        conflicting |= _bit(space, action)
        return cls(made, conflicting)


def pause_if_ahead(code: Code, trace: Trace) -> None:
    """Emits the test for a pause, before the trace. Its accesses must not conflict among them."""
    if not (conflicting := Accesses.of(trace).conflicting):
        return
    recent = code.load("i32", code.field("wave", "recent_accesses"), align=4)
    left = code.load("i32", code.field("wave", "pauses_left"), align=4)
    conflicts = code.op(f"icmp ne i32 {code.op(f'and i32 {recent}, {conflicting}')}, 0")
    with code.leaving_if(code.both(conflicts, code.op(f"icmp ne i32 {left}, 0"))):
        code.leave(lib.RUKH_AT_PAUSE, "%record", "%fuel")


def note_accesses(code: Code, trace: Trace) -> None:
    """Comes after all that the trace does."""
    recent = code.field("wave", "recent_accesses")
    if trace.exit in _BARRIERS:
        code.store("i32", 0, recent, align=4)
        code.store("i32", lib.RUKH_PAUSES, code.field("wave", "pauses_left"), align=4)
    elif made := Accesses.of(trace).made:
        before = code.load("i32", recent, align=4)
        code.store("i32", code.op(f"or i32 {before}, {made}"), recent, align=4)
