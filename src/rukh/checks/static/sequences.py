"""Hazards that depend on what lies between two instructions, and not only on how much of it.

Each function gives a whole function's flaws. The conditions are those of LLVM 22.
"""

from collections.abc import Iterator
from typing import NamedTuple

from rukh.checks.static.flow import Flaw, Flow
from rukh.checks.static.footprint import VECTORS, VGPRS, Footprint, Unit, union
from rukh.checks.static.gcn import is_transcendental
from rukh.checks.static.rdna import VA_VDST, drains
from rukh.checks.static.rule import lowest

_MOST_VECTOR_AFTER_TRANSCENDENTAL = 5
_MOST_AROUND_EXEC, _MOST_AFTER_SECOND_WRITE = 2, 4  # vector instructions
_LONGEST_CLAUSE = 5  # that LLVM looks back over


def _ends_forwarding(it: Footprint) -> bool:
    return it.is_memory or it.unit is Unit.OTHER or drains(it, VA_VDST)


class _Use(NamedTuple):
    """What a walk back from a vector instruction has met."""

    unwritten: int  # the sources whose writes it has not
    vector: int = 0  # instructions
    others: int = 0  # transcendental ones


def transcendental_uses(flow: Flow) -> Iterator[Flaw]:
    """RDNA3 forwards a transcendental result wrongly to the next few vector instructions."""
    footprints = flow.footprints
    results = [it.writes if is_transcendental(it) else 0 for it in footprints]

    def step(state: _Use, index: int) -> _Use | None:
        it = footprints[index]
        vector, others = state.vector + (it.unit is Unit.VALU), state.others + bool(results[index])
        is_over = vector > _MOST_VECTOR_AFTER_TRANSCENDENTAL or others > 1 or _ends_forwarding(it)
        return None if is_over else _Use(state.unwritten & ~it.writes, vector, others)

    summary = (
        "{register} is read after a transcendental instruction writes it; "
        "it needs a wait for va_vdst"
    )
    all_results = union(results) & VGPRS
    for index, it in enumerate(footprints):
        if it.unit is Unit.VALU and it.reads & all_results:
            for state, earlier in flow.before(index, _Use(it.reads & all_results), step):
                if shared := results[earlier] & state.unwritten:
                    yield Flaw(flow.pcs[index], flow.pcs[earlier], lowest(shared), summary)


class _Forwarding(NamedTuple):
    """What a walk back from an instruction with several sources has met."""

    unwritten: frozenset[int]  # the operands whose writes it has not
    gap: int = 0  # vector instructions since it began, or since the last write that it met
    has_write: bool = False
    has_exec: bool = False  # a write of exec, before that write


def _vector_sources(it: Footprint) -> frozenset[int]:
    operands = (it.operand(role) & it.reads & VGPRS for role in ("src0", "src1", "src2", "dst"))
    return frozenset(filter(None, operands))


def partial_forwarding(flow: Flow) -> Iterator[Flaw]:
    """With waves of 64, RDNA3 cannot forward two sources written under different execs."""
    footprints = flow.footprints

    def step(state: _Forwarding, index: int) -> _Forwarding | None:
        it = footprints[index]
        if _ends_forwarding(it):
            return None
        if it.unit is not Unit.VALU:
            changes_exec = it.unit is Unit.SALU and it.writes & it.exec and state.has_write
            return state._replace(has_exec=True) if changes_exec else state
        unwritten = frozenset(operand for operand in state.unwritten if not operand & it.writes)
        if unwritten != state.unwritten and not state.has_write:
            return _Forwarding(unwritten, has_write=True)
        most = _MOST_AROUND_EXEC if state.has_write else _MOST_AFTER_SECOND_WRITE
        return state._replace(unwritten=unwritten, gap=state.gap + 1) if state.gap < most else None

    summary = (
        "{register} is read with a register that was written under another exec; "
        "it needs a wait for va_vdst"
    )
    for index, it in enumerate(footprints):
        if it.unit is not Unit.VALU or len(sources := _vector_sources(it)) < 2:
            continue
        for state, earlier in flow.before(index, _Forwarding(sources), step):
            cause = footprints[earlier]
            shared = cause.writes & union(state.unwritten)
            if shared and state.has_exec and cause.unit is Unit.VALU:
                yield Flaw(flow.pcs[index], flow.pcs[earlier], lowest(shared), summary)


def branches_between_memories(flow: Flow) -> Iterator[Flaw]:
    """RDNA1 can reorder an LDS access and one of vector memory, if a branch parts them."""
    footprints = flow.footprints

    def step(has_branched: bool, index: int) -> bool | None:
        it = footprints[index]
        if it.is_memory or (it.name == "s_waitcnt_vscnt" and not it.fields["simm16"]):
            return None
        return has_branched or it.name.startswith(("s_branch", "s_cbranch"))

    summary = "a branch parts an access to LDS from one to memory; it needs s_waitcnt_vscnt 0"
    for index, it in enumerate(footprints):
        for has_branched, earlier in flow.before(index, False, step) if it.is_memory else ():
            other = footprints[earlier]
            if has_branched and other.is_memory and other.unit is not it.unit:
                yield Flaw(flow.pcs[index], flow.pcs[earlier], None, summary)


def double_products_before_memory(flow: Flow) -> Iterator[Flaw]:
    """CDNA2 keeps a memory instruction two wait states behind the write of its operand, but not if
    a double-precision MFMA is between them."""
    summary = (
        "a memory instruction reads {register} with only a double-precision MFMA since it was "
        "written; it needs 2 wait states, and has 1"
    )
    for index in range(1, len(flow.pcs) - 1):
        if flow.footprints[index].name.startswith("v_mfma_f64_"):
            for earlier in flow.sources[index]:
                cause, victim = flow.footprints[earlier], flow.footprints[index + 1]
                shared = cause.writes & victim.reads & VECTORS
                if shared and cause.unit is Unit.VALU and victim.is_memory:
                    yield Flaw(flow.pcs[index + 1], flow.pcs[earlier], lowest(shared), summary, 2)


def replayed_clauses(flow: Flow) -> Iterator[Flaw]:
    """With XNACK a page fault repeats a run of loads, so none may overwrite their operands."""
    summary = (
        "a run of loads overwrites its own operand {register}, and XNACK may repeat the run; "
        "it needs another kind of instruction between them"
    )
    first = 0  # a run is taken to be broken where a flaw has been reported
    for index, it in enumerate(flow.footprints):
        if it.unit not in (Unit.SMEM, Unit.VMEM):
            continue
        operands, loaded = it.reads, 0
        for earlier in reversed(range(max(index - _LONGEST_CLAUSE, first), index)):
            other = flow.footprints[earlier]
            if other.unit is not it.unit:
                break
            operands, loaded = operands | other.reads, loaded | other.writes
            if loaded and (shared := (loaded | it.writes) & operands):
                yield Flaw(flow.pcs[index], flow.pcs[earlier], lowest(shared), summary)
                first = index
                break
