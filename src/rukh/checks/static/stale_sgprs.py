"""From RDNA3, a scalar register that a vector instruction has read can keep its old value for a
while after it is written. The conditions are those of LLVM 22."""

from collections.abc import Iterator
from typing import NamedTuple

from rukh.checks.static.flow import CALLS, Flaw, Flow
from rukh.checks.static.footprint import Footprint, Unit
from rukh.checks.static.rdna import SA_SDST, VA_SDST, VA_VCC, drains
from rukh.checks.static.rule import lowest
from rukh.ir.locations import M0, TTMP0, VCC

_ORDINARY = (1 << M0) - 1  # the SGPRs, VCC and a trap handler's registers
_VCC = 0b11 << VCC
_OF_TRAPS = (1 << M0) - (1 << TTMP0)
_EVEN = _ORDINARY // 3


class _State(NamedTuple):
    exposed: int = 0  # a write of these is at risk
    by_scalar: int = 0  # these may be stale, after a write by a scalar instruction
    by_vector: int = 0


def _merged(a: _State, b: _State) -> _State:
    return _State(a.exposed | b.exposed, a.by_scalar | b.by_scalar, a.by_vector | b.by_vector)


def _pairs(registers: int) -> int:
    """Each of them with its partner."""
    return 3 * ((registers | registers >> 1) & _EVEN)


def _with_aliases(registers: int) -> int:
    """LLVM numbers every register of a trap handler as s0, and so leaves out some waits."""
    return registers | 0b11 if registers & _OF_TRAPS else registers


def _drained(it: Footprint) -> tuple[int, int]:
    """The registers whose writes it waits for: by scalar instructions, and by vector ones."""
    by_vector = _VCC * drains(it, VA_VCC) | (_ORDINARY & ~_VCC) * drains(it, VA_SDST)
    return _ORDINARY * drains(it, SA_SDST), by_vector


class _Walk:
    def __init__(self, flow: Flow, only_masks: bool) -> None:
        self._flow, self._only_masks = flow, only_masks
        self.stale: dict[int, tuple[int, int]] = {}  # what each instruction reads too soon

    def step(self, state: _State, index: int) -> _State:
        it, (exposed, by_scalar, by_vector) = self._flow.footprints[index], state
        if it.name in CALLS:
            return _State(0 if self._only_masks else _ORDINARY)
        if it.unit is Unit.SMEM or it.instruction.format in ("MUBUF", "MTBUF", "VIMAGE", "VSAMPLE"):
            return _State(exposed & ~it.writes if self._only_masks else exposed)
        reads, writes = it.reads & _ORDINARY, it.writes & _ORDINARY
        if it.unit is Unit.SALU:
            from_scalar, from_vector = _drained(it)
            tracked = _with_aliases(exposed | by_vector) & ~_VCC
            if _with_aliases(reads) & tracked:  # it waits for vector writes by itself
                from_vector |= ~_VCC
            if reads & by_vector & _VCC:
                from_scalar, from_vector = from_scalar | _VCC, from_vector | _VCC
            by_scalar, by_vector = by_scalar & ~from_scalar, by_vector & ~from_vector
        elif it.unit is not Unit.VALU:
            return state
        stale = reads & by_scalar, reads & by_vector if it.unit is Unit.VALU else 0
        if any(stale):
            self.stale[index] = stale
        at_risk = writes & exposed
        if it.unit is Unit.VALU and not self._only_masks:
            exposed |= _pairs(reads)
            at_risk = writes & exposed
        elif self._only_masks:
            exposed = exposed & ~writes | it.lane_mask & _ORDINARY
        by_scalar, by_vector = by_scalar & ~(at_risk & _VCC), by_vector & ~(at_risk & _VCC)
        if it.unit is Unit.SALU:
            return _State(exposed, by_scalar | at_risk, by_vector)
        return _State(exposed, by_scalar, by_vector | at_risk)


def _writer(flow: Flow, index: int, register: int, unit: Unit) -> int:
    """The nearest before that instruction. The register can only be stale if there is one."""
    found = flow.before(index, True, lambda state, _: state)
    footprints = flow.footprints
    return next(
        at for _, at in found if footprints[at].unit is unit and footprints[at].writes & register
    )


def stale_reads(flow: Flow, only_masks: bool) -> Iterator[Flaw]:
    """On RDNA3 only a register that was read as a lane mask is at risk, and only once."""
    walk = _Walk(flow, only_masks)
    first = _State(0 if only_masks or flow.is_kernel else _ORDINARY)
    flow.propagate(first, walk.step, _merged)
    reported = set()
    for index, stale in sorted(walk.stale.items()):
        for registers, unit in zip(stale, (Unit.SALU, Unit.VALU), strict=True):
            register = registers & -registers
            if not register or (writer := _writer(flow, index, register, unit)) in reported:
                continue
            reported.add(writer)
            counter = "sa_sdst" if unit is Unit.SALU else "va_vcc" if register & _VCC else "va_sdst"
            summary = (
                "{register} is read after a write that follows a vector instruction's read of it; "
                f"it needs a wait for {counter}"
            )
            yield Flaw(flow.pcs[index], flow.pcs[writer], lowest(register), summary)
