"""The dispatches that an engine is running, and where their waves are."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from rukh.engine._native import ffi, lib

if TYPE_CHECKING:
    from rukh.engine.space import AddressSpace

_MOST_DISPATCHES = 1024
_PATIENCE_NANOSECONDS = 5_000_000_000  # for a thread that is busy translating


@dataclass(frozen=True)
class Place:
    """The waves that are about to run one instruction, or that wait at it."""

    pc: int
    instruction: str  # as assembly, if it has been decoded
    waves: int
    group: tuple[int, int, int]  # of one of them
    wave: int


@dataclass(frozen=True)
class Running:
    """A dispatch that has not ended."""

    space: AddressSpace
    kernel_object: int  # the address of its descriptor
    submitted: int  # in nanoseconds of the monotonic clock
    seconds: float
    waves: int  # that have started and not ended; 0 if another engine has them
    places: tuple[Place, ...]  # of most of those, the most crowded first


class Census:
    """Looks at an engine's dispatches without stopping them. Any thread may use it."""

    def __init__(self, engine: Any) -> None:
        """`engine` is a `rukh_engine`."""
        self.spaces: WeakValueDictionary[int, AddressSpace] = WeakValueDictionary()  # by pointer
        self._engine = engine
        self._lock = threading.RLock()  # a signal's handler may ask too

    def longest_seconds(self) -> float:
        """How long the oldest dispatch has run; 0 if there is none."""
        return max(map(_age, self._list()), default=0.0)

    def take(self, at_least_seconds: float = 0, pid: int | None = None) -> list[Running]:
        """The dispatches that have run for so long, oldest first; with a `pid`, only its own."""
        found = []
        with self._lock:
            for entry in sorted(self._list(), key=lambda entry: entry.submitted):
                space = self.spaces.get(_address(entry.space))
                if space and pid in (None, space.pid) and _age(entry) >= at_least_seconds:
                    found.append(self._look_at(entry, space))
        return [running for running in found if running]

    def _list(self) -> list[Any]:
        entries = ffi.new("rukh_running[]", _MOST_DISPATCHES)
        count = lib.rukh_engine_running(self._engine, entries, len(entries))
        return [ffi.new("rukh_running *", entries[n]) for n in range(count)]

    def _look_at(self, entry: Any, space: AddressSpace) -> Running | None:
        """None if it has ended meanwhile."""
        kernel = space.live_kernels.get(_address(entry.kernel))
        if kernel is None:
            return None
        census = ffi.new("rukh_census *")
        if not lib.rukh_engine_census(self._engine, entry, census, _PATIENCE_NANOSECONDS):
            return None
        places = [
            Place(each.pc, kernel.instruction_at(each.pc), each.waves, tuple(each.group), each.wave)
            for each in census.places[0 : census.place_count]
        ]
        places.sort(key=lambda place: (-place.waves, place.pc))
        return Running(
            space, entry.descriptor, entry.submitted, _age(entry), census.waves, tuple(places)
        )


def _address(pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))


def _age(entry: Any) -> float:
    return float(time.monotonic_ns() - entry.submitted) / 1e9
