"""What the checks know of an instruction from its IR block alone."""

from functools import lru_cache
from typing import NamedTuple

from rukh.analysis.decode_cache import DecodedInstruction
from rukh.analysis.stages import in_order
from rukh.checks._native import lib
from rukh.ir.block import Access, Action, Counter, Event, Fence, IrBlock, Multiply, Space
from rukh.ir.locations import EXEC, FIRST_VECTOR, SINK, members
from rukh.ir.ops import BITWISE, MOVES, STEERED, Node, Op
from rukh.isa.execute import translate
from rukh.isa.form import Bound
from rukh.isa.semantics.barriers import is_of_cluster
from rukh.targets import TARGETS, Target

_COUNTERS = [Counter.VECTOR_LOADS, Counter.LDS, Counter.SCALAR, Counter.SAMPLES]  # as rukh_counter
_COUNTERS += [Counter.COPIES, Counter.TENSORS]
VECTOR_MEMORY = {"FLAT", "GLOBAL", "SCRATCH", "MUBUF", "MTBUF", "MIMG", "VIMAGE"}
_ONLY_MOVES = {*MOVES, *STEERED, *BITWISE, Op.SELECT}
_NOT_REGISTERS = (1 << FIRST_VECTOR) - (1 << SINK)


def locations_under(nodes: list[Node]) -> int:
    leaves = (node for node in in_order(nodes, set()) if node.op in (Op.SCALAR, Op.VECTOR))
    return sum({1 << number for leaf in leaves if (number := leaf.args[0].constant) is not None})


def _computed_on(ir: IrBlock) -> int:
    """The locations whose values reach a result through more than moves and logic."""
    results = [*ir.scalar_writes.values(), *(w.active for w in ir.vector_writes.values())]
    computing = [node for node in in_order(results, set()) if node.op not in _ONLY_MOVES]
    factors = [node for e in ir.effects if isinstance(e, Multiply) for node in e.inputs]
    return locations_under([n for n in computing if n.op not in (Op.SCALAR, Op.VECTOR)] + factors)


def _depends_on_old_value(access: Access) -> bool:
    assert access.update is not None
    nodes = in_order([access.update], set())
    return any(node.op is Op.ARGUMENT and node.attr == 0 for node in nodes)


def _access_traits(access: Access, target: Target) -> int:
    if access.action is Action.ATOMIC:
        has_one_operand = 4 * len(access.data) == access.size
        traits = lib.RUKH_LOADS | lib.RUKH_STORES | lib.RUKH_ATOMIC
        if not _depends_on_old_value(access):
            return int(traits | lib.RUKH_REPLACES)
        return int(traits | lib.RUKH_ACCUMULATES * has_one_operand)
    traits = lib.RUKH_LOADS if access.is_load else lib.RUKH_STORES
    if access.coherent:
        return int(traits | lib.RUKH_COHERENT)
    return int(traits | lib.RUKH_SURELY_PLAIN * (access.is_load or target.marks_atomic_stores))


def _traits(ir: IrBlock, target: Target) -> int:
    traits = 0
    for access in ir.accesses:
        traits |= _access_traits(access, target)
    for texture in ir.textures:
        plainness = lib.RUKH_COHERENT if texture.coherent else lib.RUKH_SURELY_PLAIN
        traits |= (lib.RUKH_LOADS | plainness) * texture.is_load
    # Stores go through to the cache that all workgroups share, except where each die has its own.
    stores_left = ir.waits.get(Counter.VECTOR_STORES)
    drains = stores_left is not None and stores_left.node.constant == 0
    if target.has_cache_per_die:
        traits |= lib.RUKH_WRITES_BACK * (Fence.RELEASE in ir.fences) | lib.RUKH_DRAINS * drains
    elif Fence.RELEASE in ir.fences or drains:
        traits |= lib.RUKH_RELEASES
    if Fence.ACQUIRE in ir.fences:
        traits |= lib.RUKH_ACQUIRES
    if ir.exit in (Event.BARRIER, Event.SIGNAL, Event.SIGNAL_IS_FIRST):
        traits |= lib.RUKH_ARRIVES
    if ir.exit is Event.GWS_BARRIER:
        traits |= lib.RUKH_JOINS
    if ir.usage.reads_inactive or ir.writes_inactive_lanes or ir.usage.multiplies:
        traits |= lib.RUKH_IGNORES_EXEC
    if ir.usage.indexed or ir.usage.unsure_reads:
        traits |= lib.RUKH_USES_UNLISTED
    return traits


def counters_of(inst: DecodedInstruction) -> int:
    """The set of counters that it goes into."""
    instruction, bound = inst.instruction, inst.bound
    assert instruction is not None and bound is not None
    format, only_stores = instruction.format, own_facts(bound).only_stores
    target = TARGETS[bound.form.target]
    if bound.is_skipped:
        return 0
    if "_async_" in instruction.name:
        return int(1 << lib.RUKH_COPIES)
    if format in ("FLAT", "GLOBAL") and "_prefetch_" in instruction.name:
        return 0
    vector = format in VECTOR_MEMORY and not (target.has_store_counter and only_stores)
    if format == "TENSOR":
        return int(1 << lib.RUKH_TENSORS)
    counted = (vector, format in ("DS", "FLAT"), format == "SMEM", format == "VSAMPLE")
    return sum(is_counted << bit for bit, is_counted in enumerate(counted))


@lru_cache(maxsize=1 << 10)
def ir_of_bound(bound: Bound) -> IrBlock:
    return translate([bound])


class OwnFacts(NamedTuple):
    """The facts that do not depend on the code around an instruction."""

    traits: int
    spaces: frozenset[Space]
    only_stores: bool
    writes_lds: bool
    event: Event | None  # by which it leaves the wave to the scheduler
    waits: list[int | None]
    reads: list[int]
    writes: list[int]
    used: int  # the set of those locations


@lru_cache(maxsize=1 << 15)
def own_facts(bound: Bound) -> OwnFacts:
    ir = ir_of_bound(bound)
    usage, computed, accesses = ir.usage, _computed_on(ir), ir.accesses
    writes = list(members(usage.writes & ~_NOT_REGISTERS))
    reads = (usage.reads | usage.reads_inactive) & ~usage.unsure_reads & ~(0b11 << EXEC)
    allowed = (ir.waits.get(counter) for counter in _COUNTERS)
    return OwnFacts(
        traits=_traits(ir, TARGETS[bound.form.target]) | lib.RUKH_JOINS * is_of_cluster(bound.form),
        spaces=frozenset(access.place.space for access in accesses),
        only_stores=bool(accesses)
        and not writes
        and not any(access.is_load for access in accesses),
        writes_lds=any(it.place.space is Space.LDS and not it.is_load for it in accesses),
        event=ir.exit if isinstance(ir.exit, Event) else None,
        waits=[lib.RUKH_NO_WAIT if count is None else count.node.constant for count in allowed],
        reads=[
            location | lib.RUKH_COMPUTED_ON * (computed >> location & 1)
            for location in members(reads)
        ],
        writes=writes,
        used=reads | usage.writes & ~_NOT_REGISTERS,
    )
