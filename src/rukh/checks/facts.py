"""What the checks need to know of an instruction, read from its IR block."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

from rukh.analysis.decode_cache import CodeAddress, DecodeCache, DecodedInstruction
from rukh.analysis.halves import HIGH_HALVES, halves_used
from rukh.analysis.stages import in_order
from rukh.checks._native import ffi, lib
from rukh.checks.audience import Audience
from rukh.ir.block import Access, Action, Branch, Counter, Event, Fence, IrBlock, Multiply, Space
from rukh.ir.locations import EXEC, FIRST_VECTOR, SINK, members
from rukh.ir.ops import BITWISE, MOVES, STEERED, Node, Op
from rukh.isa.catalog import Flow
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
_MOST_STEPS_TO_A_WAIT, _MOST_STEPS_TO_A_BARRIER = 256, 1024  # instructions, on all paths together
_ORDERS = lib.RUKH_RELEASES | lib.RUKH_WRITES_BACK | lib.RUKH_DRAINS | lib.RUKH_ACQUIRES
_ORDERS |= lib.RUKH_JOINS
_SIGNALS = Event.SIGNAL, Event.SIGNAL_IS_FIRST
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
    """Whether a compare-and-swap or a swap can be the next write to the memory that it loads.

    Compilers move loads above other stores, so a later one counts too if it gets the very value.
    """
    assert inst.bound is not None
    seen, front = {inst.address}, [(inst, frozenset(_alone(inst.bound).writes), False)]
    for _ in range(_LONGEST_RETRY):
        reached = [
            (*each, copies, has_stored)
            for at, copies, has_stored in front
            for each in _successors(at, decoded)
        ]
        front = []
        for following, ir, facts, copies, has_stored in reached:
            takes_copy = not copies.isdisjoint(facts.reads)  # those that are computed on are marked
            stores = bool(facts.traits & lib.RUKH_STORES and facts.spaces & spaces)
            if stores and facts.traits & lib.RUKH_ATOMIC:
                if not facts.traits & lib.RUKH_ACCUMULATES and (takes_copy or not has_stored):
                    return True
            elif following.address not in seen and not isinstance(ir.exit, Event):
                seen.add(following.address)
                is_move = takes_copy and not facts.spaces
                held = copies.union(facts.writes) if is_move else copies.difference(facts.writes)
                front.append((following, held, has_stored or stores))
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


def _all_successors(
    inst: DecodedInstruction, decoded: DecodeCache
) -> list[tuple[DecodedInstruction, "_Alone"]] | None:
    """None if a wave may go anywhere else."""
    found = []
    for key in filter(None, (inst.next, inst.target)):
        following = decoded.at(key)
        if not (following and following.bound and following.usage):
            return None
        found.append((following, _alone(following.bound)))
    return found or None


def _starts_reading(barrier: DecodedInstruction, decoded: DecodeCache) -> bool:
    """Whether a wave that arrives there surely writes no LDS until the next barrier completes."""
    paths = [(barrier, False)]  # each with whether it has signalled that next one
    seen = set[tuple[CodeAddress, bool]]()
    for _ in range(_MOST_STEPS_TO_A_BARRIER):
        if not paths:
            return True
        previous, has_signalled = paths.pop()
        if (successors := _all_successors(previous, decoded)) is None:
            return False
        for following, alone in successors:
            event = alone.event
            if event in (Event.END, Event.BARRIER) or (event is Event.WAIT and has_signalled):
                continue
            if alone.writes_lds or event not in (None, Event.SLEEP, Event.WAIT, *_SIGNALS):
                return False
            has_signalled_there = has_signalled or event in _SIGNALS
            if (following.address, has_signalled_there) not in seen:
                seen.add((following.address, has_signalled_there))
                paths.append((following, has_signalled_there))
    return False


def _is_awaited_before(
    inst: DecodedInstruction,
    decoded: DecodeCache,
    counter: int,
    is_late: Callable[["_Alone"], bool],
) -> bool:
    """Whether on every path a wait covers its operation, or the wave ends, before an instruction
    for which that `is_late`. False if that is in any doubt."""
    paths = [(inst, 0)]  # each with how many more operations have gone into the counter
    youngest = dict[CodeAddress, int]()
    for _ in range(_MOST_STEPS_TO_A_WAIT):
        if not paths:
            return True
        previous, age = paths.pop()
        if (successors := _all_successors(previous, decoded)) is None:
            return False
        for following, alone in successors:
            if is_late(alone):
                return False
            key = following.address
            allowed = alone.waits[counter]
            is_covered = allowed is not None and allowed != lib.RUKH_NO_WAIT and allowed <= age
            if is_covered or alone.event is Event.END or youngest.get(key, age + 1) <= age:
                continue
            youngest[key] = age
            is_in_order = counter != lib.RUKH_SCALAR_LOADS
            paths.append((following, age + (is_in_order and _counted(following) >> counter & 1)))
    return False


def _is_surely_awaited(inst: DecodedInstruction, decoded: DecodeCache, counted: int) -> bool:
    """Whether the `wait` check can have nothing to say of what it loads."""
    assert inst.bound is not None
    alone, counter = _alone(inst.bound), counted.bit_length() - 1
    if counter >= lib.RUKH_COPIES:
        return False
    if not alone.writes and not alone.traits & lib.RUKH_LOADS:
        return True
    if counted != 1 << lib.RUKH_LDS_ACCESSES and Space.LDS in alone.spaces:
        return False  # it is flat, or loads straight to LDS
    loaded = sum(1 << location for location in alone.writes)
    is_in_one_counter = counted == 1 << counter
    return is_in_one_counter and _is_awaited_before(
        inst, decoded, counter, lambda later: bool(later.used & loaded)
    )


def _lands_before_barriers(inst: DecodedInstruction, decoded: DecodeCache) -> bool:
    def may_be_a_barrier(later: _Alone) -> bool:
        return later.event not in (None, Event.END, Event.SLEEP)

    return _is_awaited_before(inst, decoded, lib.RUKH_LDS_ACCESSES, may_be_a_barrier)


def _precedes_a_load(inst: DecodedInstruction, decoded: DecodeCache) -> bool:
    assert inst.bound is not None
    successors = _successors(inst, decoded) if inst.bound.flow is Flow.NEXT else ()
    return any(facts.traits & lib.RUKH_LOADS for _, _, facts in successors)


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
    if ir.usage.reads_inactive or ir.writes_inactive_lanes or ir.usage.multiplies:
        traits |= lib.RUKH_IGNORES_EXEC
    if ir.usage.indexed or ir.usage.unsure_reads:
        traits |= lib.RUKH_USES_UNLISTED
    return traits


def _counted(inst: DecodedInstruction) -> int:
    """The set of counters that it goes into."""
    instruction, bound = inst.instruction, inst.bound
    assert instruction is not None and bound is not None
    format, only_stores = instruction.format, _alone(bound).only_stores
    target = TARGETS[bound.form.target]
    if bound.is_skipped:
        return 0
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
    writes_lds: bool
    event: Event | None  # by which it leaves the wave to the scheduler
    waits: list[int | None]
    reads: list[int]
    writes: list[int]
    used: int  # the set of those locations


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


def _audience(
    inst: DecodedInstruction, decoded: DecodeCache, traits: int, counted: int
) -> Audience:
    """The checks that must hear of it, whatever they watch."""
    assert inst.bound is not None
    audience = Audience.NOBODY
    if counted and not traits & lib.RUKH_SURELY_AWAITED:
        audience |= Audience.WAIT
    if traits & lib.RUKH_USES_UNLISTED:
        audience |= Audience.INIT
    if traits & (_ORDERS | lib.RUKH_MAY_PASS_BARRIER | lib.RUKH_ARRIVES):
        audience |= Audience.RACE
    is_last_load = traits & lib.RUKH_LOADS and not _precedes_a_load(inst, decoded)
    if is_last_load or _alone(inst.bound).event:  # any loop that loads has such a load
        audience |= Audience.SYNC
    return audience


def _heading(alone: _Alone, traits: int, counted: int, audience: Audience) -> dict[str, object]:
    indifferent = Audience.SYNC | (Audience.WAIT & ~audience)
    used = [EXEC, *members(alone.used & ~(1 << EXEC))]
    if counted or any(count != lib.RUKH_NO_WAIT for count in alone.waits):
        used.insert(1, lib.RUKH_COUNTING)
    room = lib.RUKH_NOTED_LOCATIONS
    if len(used) > room:
        audience |= Audience.WAIT | Audience.INIT
    return {
        "locations": [*used, *[EXEC] * room][:room],
        "audience": audience,
        "indifferent": indifferent,
        "is_ignorable": not traits & (lib.RUKH_SPINS | lib.RUKH_MAY_PASS_BARRIER),
    }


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
    elif traits & lib.RUKH_ARRIVES and _starts_reading(inst, decoded):
        traits |= lib.RUKH_STARTS_READING
    counted = _counted(inst)
    if counted and _is_surely_awaited(inst, decoded, counted):
        traits |= lib.RUKH_SURELY_AWAITED
    if counted >> lib.RUKH_LDS_ACCESSES & 1 and not _lands_before_barriers(inst, decoded):
        traits |= lib.RUKH_MAY_PASS_BARRIER
    if format == "SMEM" or (format in _VECTOR_MEMORY and not target.loads_write_in_order):
        traits |= lib.RUKH_OVERTAKES
    audience = _audience(inst, decoded, traits, counted) | (Audience.HAZARD if hazard else 0)
    fields = {
        "heading": _heading(alone, traits, counted, audience),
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
