"""What the checks need to know of an instruction, read from its IR block."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from rukh.analysis.decode_cache import DecodeCache, DecodedInstruction
from rukh.analysis.halves import HIGH_HALVES, halves_used
from rukh.analysis.stages import in_order
from rukh.checks._native import ffi, lib
from rukh.ir.block import Access, Action, Branch, Counter, Event, Fence, IrBlock, Multiply, Space
from rukh.ir.locations import EXEC, FIRST_VECTOR, SINK, members
from rukh.ir.ops import BITWISE, MOVES, STEERED, Node, Op
from rukh.isa.execute import translate
from rukh.isa.form import Bound
from rukh.isa.instruction import Instruction
from rukh.isa.semantics.barriers import is_of_cluster
from rukh.targets import TARGETS, Target

_COUNTERS = [Counter.VECTOR_LOADS, Counter.LDS, Counter.SCALAR, Counter.SAMPLES]  # as rukh_counter
_COUNTERS += [Counter.COPIES, Counter.TENSORS]
_VECTOR_MEMORY = {"FLAT", "GLOBAL", "SCRATCH", "MUBUF", "MTBUF", "MIMG", "VIMAGE"}
_ONLY_MOVES = {*MOVES, *STEERED, *BITWISE, Op.SELECT}
_NOT_REGISTERS = (1 << FIRST_VECTOR) - (1 << SINK)
_LONGEST_SPIN, _LONGEST_RETRY, _LONGEST_INTERRUPT = 24, 40, 12  # instructions
_LONGEST_SLEEPING_SPIN = 64
_MOST_TRIES = 6  # copies of the load, in a loop that has been peeled or unrolled
_ON_PCIE = re.compile(r"\w+_atomic_(add|swap|cmpswap)(_x2|_[ub]32|_[ub]64)?")
_SYSTEM_SCOPE = 3
_EVERY_CHECK = 0xFF
_HAZARD_ALIGNMENT = 8


def _locations_under(nodes: list[Node]) -> int:
    leaves = (node for node in in_order(nodes, set()) if node.op in (Op.SCALAR, Op.VECTOR))
    return sum({1 << number for leaf in leaves if (number := leaf.args[0].constant) is not None})


def _computed_on(ir: IrBlock) -> int:
    """The locations whose values reach a result through more than moves and logic."""
    results = [*ir.scalar_writes.values(), *(w.active for w in ir.vector_writes.values())]
    computing = [node for node in in_order(results, set()) if node.op not in _ONLY_MOVES]
    factors = [node for e in ir.effects if isinstance(e, Multiply) for node in e.inputs]
    return _locations_under([n for n in computing if n.op not in (Op.SCALAR, Op.VECTOR)] + factors)


def _spins(
    inst: DecodedInstruction, decoded: DecodeCache, earlier: tuple[DecodedInstruction, ...] = ()
) -> bool:
    """Whether a short loop repeats the LDS load and does nothing else to memory or to its address.

    Compilers often peel the first try, so the way to that loop may start with the same load.
    """
    tries = *earlier, inst
    return len(tries) <= _MOST_TRIES and any(
        any(each is tried for tried in tries) or _spins(each, decoded, tries)
        for each in _next_tries(inst, decoded)
    )


class _Way(NamedTuple):
    """What a path from a load has done."""

    keeps_address: bool
    zeroed: int = 0  # locations
    has_branched: bool = False
    has_slept: bool = False


def _next_tries(inst: DecodedInstruction, decoded: DecodeCache) -> Iterator[DecodedInstruction]:
    """The loads of the same place in LDS that can soon be the next access to memory.

    A loop that sleeps may be longer, as one is that counts its tries. For a variable at a fixed
    place, the loop may zero an address register of its own after the first try.
    """
    assert inst.bound is not None and inst.usage is not None
    offset = _lds_offsets(_ir(inst.bound))[0]
    address = _locations_under([offset])
    front, seen = [(inst, _Way(not address & inst.usage.writes))], set()
    for length in range(_LONGEST_SLEEPING_SPIN):
        reached = [(*each, way) for at, way in front for each in _successors(at, decoded)]
        front = []
        for following, ir, _, way in reached:
            if (following.address, way) in seen:
                continue
            seen.add((following.address, way))
            if not ir.effects:
                if following.target or ir.exit in (None, Event.SLEEP):
                    front.append((following, _way_after(ir, way, address)))
            elif (way.has_slept or length <= _LONGEST_SPIN) and _loads_from_lds(ir):
                own = _lds_offsets(ir)[0]
                is_fixed = way.has_branched and not _locations_under([own]) & ~way.zeroed
                is_alike = is_fixed and _is_alike(inst, following)
                if is_alike or (way.keeps_address and own is offset):
                    yield following


def _way_after(ir: IrBlock, way: _Way, address: int) -> _Way:
    zeros = [at.constant for at, write in ir.vector_writes.items() if write.active.constant == 0]
    return _Way(
        way.keeps_address and not ir.usage.writes & address,
        way.zeroed & ~ir.usage.writes | sum(1 << at for at in zeros if at is not None),
        way.has_branched or isinstance(ir.exit, Branch),
        way.has_slept or ir.exit is Event.SLEEP,
    )


def _lds_offsets(ir: IrBlock) -> list[Node]:
    return [access.place.offset for access in ir.accesses if access.place.space is Space.LDS]


def _loads_from_lds(ir: IrBlock) -> bool:
    are_loads = all(isinstance(effect, Access) and effect.is_load for effect in ir.effects)
    return are_loads and bool(_lds_offsets(ir))


def _is_alike(a: DecodedInstruction, b: DecodedInstruction) -> bool:
    """Whether two LDS instructions differ only in their registers."""
    assert a.instruction is not None and b.instruction is not None
    first, second = a.instruction, b.instruction
    offsets = [name for name in first.fields if name.startswith("offset")]
    return first.name == second.name and all(first.fields[n] == second.fields[n] for n in offsets)


def _seeds_swap(inst: DecodedInstruction, spaces: frozenset[Space], decoded: DecodeCache) -> bool:
    """Whether a compare-and-swap or a swap can be the next write to the memory that it loads."""
    seen, front = {inst.address}, [inst]
    for _ in range(_LONGEST_RETRY):
        reached = [pair for each in front for pair in _successors(each, decoded)]
        front = []
        for following, ir, facts in reached:
            if facts.traits & lib.RUKH_STORES and facts.spaces & spaces:
                if facts.traits & (lib.RUKH_ATOMIC | lib.RUKH_ACCUMULATES) == lib.RUKH_ATOMIC:
                    return True
            elif following.address not in seen and not isinstance(ir.exit, Event):
                seen.add(following.address)
                front.append(following)
    return False


def _accumulates(inst: DecodedInstruction, decoded: DecodeCache) -> bool:
    """Whether a loop retries the compare-and-swap with a value computed from what it returned."""
    assert inst.bound is not None
    returned = dict.fromkeys(_alone(inst.bound).writes, False)  # by location: is it computed on?
    seen, paths = set(), [(inst, 0, returned)]
    while paths:
        previous, length, derived = paths.pop()
        for following, _, facts in _successors(previous, decoded):
            sources = [
                derived[location] or read != location
                for read in facts.reads
                if (location := read & ~lib.RUKH_COMPUTED_ON) in derived
            ]
            if following is inst and any(sources):
                return True
            if following is not inst and following.address not in seen and length < _LONGEST_RETRY:
                seen.add(following.address)
                kept = {at: how for at, how in derived.items() if at not in facts.writes}
                made = dict.fromkeys(facts.writes if sources else (), any(sources))
                paths.append((following, length + 1, kept | made))
    return False


def _fills_mailbox(inst: DecodedInstruction, decoded: DecodeCache) -> bool:
    """Whether an interrupt follows the store at once, as when a wave wakes a signal's waiters."""
    for _ in range(_LONGEST_INTERRUPT):
        for following, ir, facts in _successors(inst, decoded):
            if ir.exit or facts.spaces:
                return ir.exit is Event.INTERRUPT
            inst = following
    return False


def _successors(
    inst: DecodedInstruction, decoded: DecodeCache
) -> Iterator[tuple[DecodedInstruction, IrBlock, "_Alone"]]:
    for key in filter(None, (inst.next, inst.target)):
        following = decoded.at(key)
        if following and following.bound and following.usage:
            yield following, _ir(following.bound), _alone(following.bound)


def _depends_on_old_value(access: Access) -> bool:
    assert access.update is not None
    nodes = in_order([access.update], set())
    return any(node.op is Op.ARGUMENT and node.attr == 0 for node in nodes)


def _fails_over_pcie(atomic: Instruction, target: Target) -> bool:
    """PCIe carries only addition, swap and compare-and-swap, of integers."""
    is_for_the_system = atomic.fields.get("scc") or atomic.fields.get("scope") == _SYSTEM_SCOPE
    is_sent = is_for_the_system or not target.has_atomics_on_host_memory
    return bool(is_sent) and not _ON_PCIE.fullmatch(atomic.name)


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
    return traits


def _counted(instruction: Instruction, only_stores: bool, target: Target) -> int:
    format = instruction.format
    if "_async_" in instruction.name:
        return int(1 << lib.RUKH_COPIES)
    if format in ("FLAT", "GLOBAL") and "_prefetch_" in instruction.name:
        return 0
    vector = format in _VECTOR_MEMORY and not (target.has_store_counter and only_stores)
    if format == "TENSOR":
        return int(1 << lib.RUKH_TENSORS)
    counted = (vector, format in ("DS", "FLAT"), format == "SMEM", format == "VSAMPLE")
    return sum(is_counted << bit for bit, is_counted in enumerate(counted))


@lru_cache(maxsize=1 << 10)
def _ir(bound: Bound) -> IrBlock:
    return translate([bound])


class _Alone(NamedTuple):
    """The facts that do not depend on the code around an instruction."""

    traits: int
    spaces: frozenset[Space]
    only_stores: bool
    is_event: bool  # it waits, or leaves the wave to the scheduler
    waits: list[int | None]
    reads: list[int]
    writes: list[int]


@lru_cache(maxsize=1 << 15)
def _alone(bound: Bound) -> _Alone:
    ir = _ir(bound)
    usage, computed, accesses = ir.usage, _computed_on(ir), ir.accesses
    writes = list(members(usage.writes & ~_NOT_REGISTERS))
    reads = (usage.reads | usage.reads_inactive) & ~usage.unsure_reads & ~(0b11 << EXEC)
    allowed = (ir.waits.get(counter) for counter in _COUNTERS)
    return _Alone(
        traits=_traits(ir, TARGETS[bound.form.target]) | lib.RUKH_JOINS * is_of_cluster(bound.form),
        spaces=frozenset(access.place.space for access in accesses),
        only_stores=bool(accesses)
        and not writes
        and not any(access.is_load for access in accesses),
        is_event=bool(ir.waits) or isinstance(ir.exit, Event),
        waits=[lib.RUKH_NO_WAIT if count is None else count.node.constant for count in allowed],
        reads=[
            location | lib.RUKH_COMPUTED_ON * (computed >> location & 1)
            for location in members(reads)
        ],
        writes=writes,
    )


@lru_cache(maxsize=1 << 15)
def _with_halves(bound: Bound) -> list[int]:
    """The locations that it reads and writes, as `rukh_facts` lists them."""
    alone, used = _alone(bound), halves_used(_ir(bound), bound.form.parts[0].name)

    def marked(entry: int, halves: int) -> int:
        own = halves >> (entry & lib.RUKH_LOCATION_BITS)
        low, high = own & 1, own >> HIGH_HALVES & 1
        return int(entry | lib.RUKH_LOW_HALF * low | lib.RUKH_HIGH_HALF * high)

    reads = [marked(entry, used.reads) for entry in alone.reads]
    return reads + [marked(entry, used.writes) for entry in alone.writes]


def _waits(allowed: list[int | None], counted: int, target: Target) -> list[int | None]:
    """A wave stalls rather than let a counter overflow, which is as good as a wait."""
    widths = sum(width for _, width in target.vmcnt_fields), target.lgkmcnt_field[1]
    stalls = {n: (1 << width) - 2 for n, width in enumerate(widths) if counted >> n & 1}
    return [stalls.get(n, count) for n, count in enumerate(allowed)]


def _heading(alone: _Alone, is_for_all: bool) -> dict[str, object]:
    used = {entry & lib.RUKH_LOCATION_BITS for entry in (EXEC, *alone.reads, *alone.writes)}
    room = lib.RUKH_NOTED_LOCATIONS
    audience = _EVERY_CHECK if is_for_all or len(used) > room else 0
    return {"locations": [*used, *[EXEC] * room][:room], "audience": audience}


def facts_of(inst: DecodedInstruction, decoded: DecodeCache, place: int, hazard: bytes) -> bytes:
    """A `rukh_facts`, for an instruction that can run. `hazard` is a `rukh_hazard`, or empty."""
    assert inst.bound is not None and inst.instruction is not None
    alone, target = _alone(inst.bound), TARGETS[inst.bound.form.target]
    traits, format = alone.traits, inst.instruction.format
    if format == "TENSOR":  # whose only atomic is a barrier's, in LDS
        pass
    elif traits & (lib.RUKH_LOADS | lib.RUKH_STORES) == lib.RUKH_LOADS:
        traits |= lib.RUKH_SPINS * (Space.LDS in alone.spaces and _spins(inst, decoded))
        traits |= lib.RUKH_SEEDS_SWAP * _seeds_swap(inst, alone.spaces, decoded)
    elif traits & lib.RUKH_ATOMIC:
        traits |= lib.RUKH_NOT_FOR_PCIE * _fails_over_pcie(inst.instruction, target)
        if not traits & lib.RUKH_ACCUMULATES:
            traits |= lib.RUKH_ACCUMULATES * _accumulates(inst, decoded)
    elif traits & lib.RUKH_STORES and _fills_mailbox(inst, decoded):
        traits = traits & ~lib.RUKH_SURELY_PLAIN | lib.RUKH_COHERENT  # it is an atomic store
    counted = 0 if inst.bound.is_skipped else _counted(inst.instruction, alone.only_stores, target)
    if format == "SMEM" or (format in _VECTOR_MEMORY and not target.loads_write_in_order):
        traits |= lib.RUKH_OVERTAKES
    fields = {
        "heading": _heading(alone, bool(traits or counted or hazard or alone.is_event)),
        "place": place,
        "traits": traits,
        "counted": counted,
        "waits": _waits(alone.waits, counted, target),
        "reads": len(alone.reads),
        "writes": len(alone.writes),
        "locations": _with_halves(inst.bound),
    }
    native = ffi.new("rukh_facts *", fields)
    size = len(ffi.buffer(native))
    padding = bytes(-size % _HAZARD_ALIGNMENT)
    native.hazard = size + len(padding) if hazard else 0
    return bytes(ffi.buffer(native)) + padding + hazard
