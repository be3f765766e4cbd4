"""Finds which registers may yet be read at each instruction. The others need not be stored."""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rukh.analysis.decode_cache import CodeAddress, DecodedInstruction, ExecChange
from rukh.ir.locations import EXEC_SLOTS, FIRST_VECTOR, GWS_REQUEST
from rukh.isa.catalog import Flow

_VECTORS = -1 << FIRST_VECTOR
_ABORT = 2  # the trap of `llvm.trap`, which ends its dispatch
_FOR_THE_SCHEDULER = 0b11 << GWS_REQUEST


class Live(NamedTuple):
    """Sets of locations, as bits. A write to a vector register replaces only the lanes of exec, so
    the lanes that are active here are told from the rest. Scalars count with the former."""

    active: int = 0
    inactive: int = 0

    @property
    def anywhere(self) -> int:
        return self.active | self.inactive

    def union(self, other: "Live") -> "Live":
        return Live(self.active | other.active, self.inactive | other.inactive)


EVERYTHING = Live(-1, _VECTORS)


def _enters_unknown_code(inst: DecodedInstruction) -> bool:
    """As an indirect jump does, and a trap that a handler may serve."""
    if inst.instruction and inst.instruction.name == "s_trap":
        return inst.instruction.fields["simm16"] != _ABORT
    return bool(inst.bound and inst.bound.flow is Flow.INDIRECT)


def _before(inst: DecodedInstruction, after: Live) -> Live:
    if (usage := inst.usage) is None:  # the wave fails there
        return Live()
    if usage.indexed:
        return EVERYTHING
    active, inactive = after
    if ExecChange.DISABLES in inst.exec_change:
        active |= after.inactive
    if ExecChange.ENABLES in inst.exec_change:
        inactive |= after.active & _VECTORS
    active = active & ~usage.writes | usage.reads | usage.reads_inactive
    return Live(active, inactive | usage.reads_inactive)


class Liveness:
    """Looks at `budget` instructions, from the `starts` on. Past those, anything may be read."""

    def __init__(
        self,
        decode: Callable[[CodeAddress], DecodedInstruction | None],
        starts: Iterable[CodeAddress],
        budget: int,
    ) -> None:
        insts: dict[CodeAddress, DecodedInstruction] = {}
        sources = defaultdict[CodeAddress, list[CodeAddress]](list)
        ahead = deque(starts)
        while ahead and len(insts) < budget:
            if (address := ahead.popleft()) not in insts and (inst := decode(address)):
                insts[address] = inst
                for following in filter(None, (inst.next, inst.target)):
                    sources[following].append(address)
                    ahead.append(following)
        self._before = dict.fromkeys(insts, Live())
        stale = dict.fromkeys(sorted(insts))
        while stale:
            address = stale.popitem()[0]  # the last first, since reads flow backwards
            live = _before(insts[address], self.after(insts[address]))
            if live != self._before[address]:
                self._before[address] = live
                stale.update(dict.fromkeys(sources[address]))

    def before(self, address: CodeAddress) -> Live:
        return self._before.get(address, EVERYTHING)

    def after(self, inst: DecodedInstruction) -> Live:
        if _enters_unknown_code(inst):
            return EVERYTHING
        live = Live(_FOR_THE_SCHEDULER | EXEC_SLOTS if inst.next or inst.target else 0)
        for address in filter(None, (inst.next, inst.target)):
            live = live.union(self.before(address))
        return live
