"""The dispatches that an engine is running, and where their waves are."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from rukh.engine.cpu.suspended import Debugged
    from rukh.engine.protocols import AddressSpace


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
    places: tuple[Place, ...]  # of those, the most crowded first


class Dispatches(Protocol):
    """Any thread may use it."""

    def longest_seconds(self) -> float:
        """How long the oldest dispatch has run; 0 if there is none."""

    def spaces(self) -> list[AddressSpace]:
        """The address space of each dispatch. Unlike `take`, this suspends none."""

    def take(self, at_least_seconds: float = 0, pid: int | None = None) -> list[Running]:
        """The dispatches that have run for so long, oldest first; with a `pid`, only its own."""

    def suspend(self, dispatch: int) -> Debugged | None:
        """Stops the `rukh_dispatch` at that address for a debugger; None if it is not running.
        Raises `TimeoutError`, and lets it go on, if a wave stays in the trap handler."""

    def refresh(self) -> None:
        """Has waves notice what a debugger has changed in `rukh_traps`, or in a queue's hold."""
