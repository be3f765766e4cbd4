"""What the checks need to know of an instruction, read from its trace."""

from collections.abc import Iterator
from typing import Any

from rukh.engine._native import ffi, lib
from rukh.engine.checks.shadows import MOVES, STEERED, depends_on_old_value
from rukh.engine.listing import Listing, Step
from rukh.engine.lower.stages import in_order
from rukh.isa.execute import traced
from rukh.isa.instruction import EXEC
from rukh.isa.ir import Node, Op
from rukh.isa.simplify import BITWISE
from rukh.isa.trace import (
    FIRST_VECTOR,
    SINK,
    Access,
    Action,
    Counter,
    Effect,
    Event,
    Fence,
    Space,
    Trace,
)
from rukh.targets import TARGETS, Isa

_COUNTERS = (Counter.VECTOR_LOADS, Counter.LDS, Counter.SCALAR)  # in the order of rukh_counter
_VECTOR_MEMORY = {"FLAT", "GLOBAL", "SCRATCH", "MUBUF", "MTBUF"}
_ONLY_MOVES = {*MOVES, *STEERED, *BITWISE, Op.BITCAST, Op.ROW_SHUFFLE, Op.SELECT}
_NOT_REGISTERS = (1 << FIRST_VECTOR) - (1 << SINK)
_LONGEST_SPIN = 24


def _members(locations: int) -> Iterator[int]:
    while locations:
        yield (locations & -locations).bit_length() - 1
        locations &= locations - 1


def _locations_under(nodes: list[Node]) -> int:
    leaves = (node for node in in_order(nodes, set()) if node.op in (Op.SCALAR, Op.VECTOR))
    return sum({1 << number for leaf in leaves if (number := leaf.args[0].constant) is not None})


def _computed_on(trace: Trace) -> int:
    """The locations whose values reach a result through more than moves and logic."""
    results = [*trace.scalar_writes.values(), *(w.active for w in trace.vector_writes.values())]
    computing = [node for node in in_order(results, set()) if node.op not in _ONLY_MOVES]
    return _locations_under([node for node in computing if node.op not in (Op.SCALAR, Op.VECTOR)])


def _spins(step: Step, offset: Node, listing: Listing) -> bool:
    """Whether a short loop repeats the load and does nothing else to memory or to its address.

    Compilers often peel the first try, so the way to that loop may start with the same load.
    """
    address = _locations_under([offset])
    if step.usage is None or address & step.usage.writes:
        return False
    paths = [(step, 0, {step.key})]
    while paths:
        previous, length, tries = paths.pop()
        for key in filter(None, (previous.next, previous.target)):
            if key in tries:
                return True
            following = listing.step(key)
            if length == _LONGEST_SPIN or not (following and following.bound and following.usage):
                continue
            trace = traced([following.bound])
            loads = [effect for effect in trace.effects if _is_load_at(effect, offset)]
            goes_on = following.target or trace.exit in (None, Event.SLEEP)
            if goes_on and loads == trace.effects and not following.usage.writes & address:
                paths.append((following, length + 1, tries | {key} if loads else tries))
    return False


def _is_load_at(effect: Effect, offset: Node) -> bool:
    return (
        isinstance(effect, Access)
        and effect.action is Action.LOAD
        and effect.place.offset is offset
    )


def _access_traits(access: Access) -> int:
    if access.action is Action.ATOMIC:
        has_one_operand = 4 * len(access.data) == access.size
        accumulates = has_one_operand and depends_on_old_value(access)
        traits = lib.RUKH_LOADS | lib.RUKH_STORES | lib.RUKH_ATOMIC
        return int(traits | lib.RUKH_ACCUMULATES * accumulates)
    traits = lib.RUKH_LOADS if access.action is Action.LOAD else lib.RUKH_STORES
    return int(traits | lib.RUKH_COHERENT * access.coherent)


def _traits(step: Step, trace: Trace, isa: Isa, listing: Listing) -> int:
    accesses = [effect for effect in trace.effects if isinstance(effect, Access)]
    traits = 0
    for access in accesses:
        traits |= _access_traits(access)
    in_lds = [access.place for access in accesses if access.place.space is Space.LDS]
    if traits == lib.RUKH_LOADS and in_lds and _spins(step, in_lds[0].offset, listing):
        traits |= lib.RUKH_SPINS
    # Stores go through to the cache that all workgroups share, except where each die has its own.
    stores_left = trace.waits.get(Counter.VECTOR_STORES)
    drains = stores_left is not None and stores_left.node.constant == 0
    if Fence.RELEASE in trace.fences or (drains and isa not in (Isa.CDNA3, Isa.CDNA4)):
        traits |= lib.RUKH_RELEASES
    if Fence.ACQUIRE in trace.fences:
        traits |= lib.RUKH_ACQUIRES
    if trace.exit in (Event.BARRIER, Event.SIGNAL, Event.SIGNAL_IS_FIRST):
        traits |= lib.RUKH_ARRIVES
    return traits


def _counted(format: str, only_stores: bool, major: int) -> int:
    vector = format in _VECTOR_MEMORY and (major < 10 or not only_stores)
    counted = (vector, format in ("DS", "FLAT"), format == "SMEM")
    return sum(is_counted << bit for bit, is_counted in enumerate(counted))


def facts_of(step: Step, listing: Listing) -> Any:
    """A `rukh_facts`, for a step that can run."""
    assert step.bound is not None and step.instruction is not None
    trace, target = traced([step.bound]), TARGETS[step.bound.form.target]
    usage, computed = trace.usage, _computed_on(trace)
    traits = _traits(step, trace, target.isa, listing)
    reads = [
        location | lib.RUKH_COMPUTED_ON * (computed >> location & 1)
        for location in _members((usage.reads | usage.reads_inactive) & ~(0b11 << EXEC))
    ]
    writes = list(_members(usage.writes & ~_NOT_REGISTERS))
    only_stores = bool(traits & lib.RUKH_STORES) and not writes
    allowed = (trace.waits.get(counter) for counter in _COUNTERS)
    fields = {
        "traits": traits,
        "counted": _counted(step.instruction.format, only_stores, target.major),
        "waits": [lib.RUKH_NO_WAIT if count is None else count.node.constant for count in allowed],
        "reads": len(reads),
        "writes": len(writes),
        "locations": reads + writes,
    }
    return ffi.new("rukh_facts *", fields)
