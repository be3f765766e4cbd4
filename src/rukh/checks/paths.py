"""What the checks learn of an instruction by following the paths that leave it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from rukh.analysis.decode_cache import CodeAddress, DecodeCache, DecodedInstruction
from rukh.checks._native import lib
from rukh.checks.own_facts import (
    OwnFacts,
    counters_of,
    ir_of_bound,
    locations_under,
    own_facts,
)
from rukh.ir.block import Access, Branch, Event, IrBlock, Space
from rukh.ir.ops import Node
from rukh.isa.catalog import Flow

_LONGEST_SPIN, _LONGEST_RETRY, _LONGEST_INTERRUPT = 24, 40, 12  # instructions
_LONGEST_SLEEPING_SPIN = 64
_MOST_TRIES = 6  # copies of the load, in a loop that has been peeled or unrolled
_MOST_STEPS_TO_A_WAIT, _MOST_STEPS_TO_A_BARRIER = 256, 1024  # instructions, on all paths together
_SIGNALS = Event.SIGNAL, Event.SIGNAL_IS_FIRST


def spins(
    inst: DecodedInstruction, decoded: DecodeCache, earlier: tuple[DecodedInstruction, ...] = ()
) -> bool:
    """Whether a short loop repeats the LDS load and does nothing else to memory or to its address.

    Compilers often peel the first try, so the way to that loop may start with the same load.
    """
    tries = *earlier, inst
    return len(tries) <= _MOST_TRIES and any(
        any(each is tried for tried in tries) or spins(each, decoded, tries)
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
    offset = _lds_offsets(ir_of_bound(inst.bound))[0]
    address = locations_under([offset])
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
                is_fixed = way.has_branched and not locations_under([own]) & ~way.zeroed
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


def seeds_swap(inst: DecodedInstruction, spaces: frozenset[Space], decoded: DecodeCache) -> bool:
    """Whether a compare-and-swap or a swap can be the next write to the memory that it loads.

    Compilers move loads above other stores, so a later one counts too if it gets the very value.
    """
    assert inst.bound is not None
    seen, front = {inst.address}, [(inst, frozenset(own_facts(inst.bound).writes), False)]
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


def accumulates(inst: DecodedInstruction, decoded: DecodeCache) -> bool:
    """Whether a loop retries the compare-and-swap with a value computed from what it returned."""
    assert inst.bound is not None
    returned = dict.fromkeys(own_facts(inst.bound).writes, False)  # by location: is it computed on?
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


def fills_mailbox(inst: DecodedInstruction, decoded: DecodeCache) -> bool:
    """Whether an interrupt follows the store at once, as when a wave wakes a signal's waiters."""
    for _ in range(_LONGEST_INTERRUPT):
        for following, ir, facts in _successors(inst, decoded):
            if ir.exit or facts.spaces:
                return ir.exit is Event.INTERRUPT
            inst = following
    return False


def _all_successors(
    inst: DecodedInstruction, decoded: DecodeCache
) -> list[tuple[DecodedInstruction, OwnFacts]] | None:
    """None if a wave may go anywhere else."""
    found = []
    for key in filter(None, (inst.next, inst.target)):
        following = decoded.at(key)
        if not (following and following.bound and following.usage):
            return None
        found.append((following, own_facts(following.bound)))
    return found or None


def starts_reading(barrier: DecodedInstruction, decoded: DecodeCache) -> bool:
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
    is_late: Callable[[OwnFacts], bool],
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
            paths.append((following, age + (is_in_order and counters_of(following) >> counter & 1)))
    return False


def is_surely_awaited(inst: DecodedInstruction, decoded: DecodeCache, counted: int) -> bool:
    """Whether the `wait` check can have nothing to say of what it loads."""
    assert inst.bound is not None
    alone, counter = own_facts(inst.bound), counted.bit_length() - 1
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


def lands_before_barriers(inst: DecodedInstruction, decoded: DecodeCache) -> bool:
    def may_be_a_barrier(later: OwnFacts) -> bool:
        return later.event not in (None, Event.END, Event.SLEEP)

    return _is_awaited_before(inst, decoded, lib.RUKH_LDS_ACCESSES, may_be_a_barrier)


def precedes_a_load(inst: DecodedInstruction, decoded: DecodeCache) -> bool:
    assert inst.bound is not None
    successors = _successors(inst, decoded) if inst.bound.flow is Flow.NEXT else ()
    return any(facts.traits & lib.RUKH_LOADS for _, _, facts in successors)


def _successors(
    inst: DecodedInstruction, decoded: DecodeCache
) -> Iterator[tuple[DecodedInstruction, IrBlock, OwnFacts]]:
    for key in filter(None, (inst.next, inst.target)):
        following = decoded.at(key)
        if following and following.bound and following.usage:
            yield following, ir_of_bound(following.bound), own_facts(following.bound)
