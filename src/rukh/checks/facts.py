"""Packs what the checks need to know of an instruction into a `rukh_facts`, for C."""

import re
from functools import lru_cache

from rukh.analysis.decode_cache import DecodeCache, DecodedInstruction
from rukh.analysis.halves import HIGH_HALVES, halves_used
from rukh.checks._native import ffi, lib
from rukh.checks.audience import Audience
from rukh.checks.own_facts import (
    VECTOR_MEMORY,
    OwnFacts,
    counters_of,
    ir_of_bound,
    own_facts,
)
from rukh.checks.paths import (
    accumulates,
    fills_mailbox,
    is_surely_awaited,
    lands_before_barriers,
    precedes_a_load,
    seeds_swap,
    spins,
    starts_reading,
)
from rukh.ir.block import Space
from rukh.ir.locations import EXEC, members
from rukh.isa.form import Bound
from rukh.isa.instruction import Instruction
from rukh.targets import TARGETS, Target

_ON_PCIE = re.compile(r"\w+_atomic_(add|swap|cmpswap)(_x2|_[ub]32|_[ub]64)?")
_SYSTEM_SCOPE = 3
_ORDERS = lib.RUKH_RELEASES | lib.RUKH_WRITES_BACK | lib.RUKH_DRAINS | lib.RUKH_ACQUIRES
_ORDERS |= lib.RUKH_JOINS
_HAZARD_ALIGNMENT = 8


def _fails_over_pcie(atomic: Instruction, target: Target) -> bool:
    """PCIe carries only addition, swap and compare-and-swap, of integers."""
    is_for_the_system = atomic.fields.get("scc") or atomic.fields.get("scope") == _SYSTEM_SCOPE
    is_sent = is_for_the_system or not target.has_atomics_on_host_memory
    return bool(is_sent) and not _ON_PCIE.fullmatch(atomic.name)


@lru_cache(maxsize=1 << 15)
def _with_halves(bound: Bound) -> list[int]:
    """The locations that it reads and writes, as `rukh_facts` lists them."""
    alone, used = own_facts(bound), halves_used(ir_of_bound(bound), bound.form.parts[0].name)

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
    is_last_load = traits & lib.RUKH_LOADS and not precedes_a_load(inst, decoded)
    if is_last_load or own_facts(inst.bound).event:  # any loop that loads has such a load
        audience |= Audience.SYNC
    return audience


def _heading(alone: OwnFacts, traits: int, counted: int, audience: Audience) -> dict[str, object]:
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
    alone, target = own_facts(inst.bound), TARGETS[inst.bound.form.target]
    traits, format = alone.traits, inst.instruction.format
    if format == "TENSOR":  # whose only atomic is a barrier's, in LDS
        pass
    elif traits & (lib.RUKH_LOADS | lib.RUKH_STORES) == lib.RUKH_LOADS:
        traits |= lib.RUKH_SPINS * (Space.LDS in alone.spaces and spins(inst, decoded))
        traits |= lib.RUKH_SEEDS_SWAP * seeds_swap(inst, alone.spaces, decoded)
    elif traits & lib.RUKH_ATOMIC:
        traits |= lib.RUKH_NOT_FOR_PCIE * _fails_over_pcie(inst.instruction, target)
        if not traits & lib.RUKH_ACCUMULATES:
            traits |= lib.RUKH_ACCUMULATES * accumulates(inst, decoded)
    elif traits & lib.RUKH_STORES and fills_mailbox(inst, decoded):
        traits = traits & ~lib.RUKH_SURELY_PLAIN | lib.RUKH_COHERENT  # it is an atomic store
    elif traits & lib.RUKH_ARRIVES and starts_reading(inst, decoded):
        traits |= lib.RUKH_STARTS_READING
    counted = counters_of(inst)
    if counted and is_surely_awaited(inst, decoded, counted):
        traits |= lib.RUKH_SURELY_AWAITED
    if counted >> lib.RUKH_LDS_ACCESSES & 1 and not lands_before_barriers(inst, decoded):
        traits |= lib.RUKH_MAY_PASS_BARRIER
    if format == "SMEM" or (format in VECTOR_MEMORY and not target.loads_write_in_order):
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
