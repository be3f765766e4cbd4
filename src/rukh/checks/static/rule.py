"""The form that most hazards have: one instruction, then too little, then another."""

from collections.abc import Callable, Iterator
from operator import attrgetter
from typing import NamedTuple

from rukh.checks.static.flow import Flaw, Flow
from rukh.checks.static.footprint import LOCATIONS, Footprint, Unit

Registers = Callable[[Footprint], int]
ANY = 1 << LOCATIONS  # stands for a register where the two instructions need share none
_WAIT_STATES = attrgetter("wait_states")


class Rule(NamedTuple):
    """`cause` and `victim` give the registers by which an instruction can play that part."""

    what: str  # the victim does to {register}, after the cause did what
    cause: Registers
    victim: Registers
    reach: int  # how much must lie between them, at most
    needs: Callable[[Footprint, Footprint], int] | None = None  # for a cause and a victim, if less
    counts: Callable[[Footprint], int] = _WAIT_STATES  # what one between them is worth
    remedy: str = ""  # if it is not wait states

    def flaws(self, flow: Flow, index: int, registers: int, causes: list[int]) -> Iterator[Flaw]:
        """Of the victim at `index`. `causes` has the result of `cause` for each instruction."""
        footprints = flow.footprints

        def step(state: tuple[int, int], earlier: int) -> tuple[int, int] | None:
            """A cause hides those before it, since it has had to wait for them."""
            gap, unexplained = state[0] + self.counts(footprints[earlier]), state[1]
            unexplained &= ~causes[earlier]
            return (gap, unexplained) if unexplained and gap < self.reach else None

        for (gap, unexplained), earlier in flow.before(index, (0, registers), step):
            if not (shared := unexplained & causes[earlier]):
                continue
            needed = (
                self.needs(footprints[earlier], footprints[index]) if self.needs else self.reach
            )
            if gap < needed:
                lack = self.remedy or f"{needed} wait state{'s' * (needed > 1)}, and has {gap}"
                summary, reach = f"{self.what}; it needs {lack}", 0 if self.remedy else needed
                yield Flaw(flow.pcs[index], flow.pcs[earlier], lowest(shared), summary, reach)


def until(
    what: str, cause: Registers, victim: Registers, ends: Callable[[Footprint], bool], remedy: str
) -> Rule:
    """A hazard that time does not end, but only an instruction for which `ends` holds."""
    return Rule(what, cause, victim, reach=1, counts=ends, remedy=remedy)


def lowest(registers: int) -> int | None:
    """The location of the first."""
    location = (registers & -registers).bit_length() - 1
    return location if location < LOCATIONS else None


def written_by(unit: Unit, among: int = -1) -> Registers:
    return lambda it: it.writes & among if it.unit is unit else 0


def read_by(unit: Unit, among: int = -1) -> Registers:
    return lambda it: it.reads & among if it.unit is unit else 0
