"""Gives a new wave its first registers, as `start_group` does on the CPU."""

from collections.abc import Iterator
from typing import Any

from rukh.analysis.hints import ARGUMENTS, KERNARG_ADDRESS, Hint, Hints
from rukh.engine._native import lib
from rukh.engine.cuda.abi import RECIPROCAL_BITS, WARP, offset_of
from rukh.engine.cuda.lower.guards import kernarg_address
from rukh.engine.cuda.lower.registers import Registers, Scalar
from rukh.engine.cuda.lower.warp import Warp
from rukh.engine.cuda.translation import Variant, kernarg_slot
from rukh.ir.locations import EXEC, FIRST_VECTOR
from rukh.llvm.emitter import ALWAYS, Value, i32

_ROOTS = {
    lib.RUKH_FROM_DESCRIPTOR_0: "scratch",
    lib.RUKH_FROM_PACKET_LOW: "packet",
    lib.RUKH_FROM_QUEUE_LOW: "queue",
    lib.RUKH_FROM_KERNARG_LOW: "kernarg",
}


def first_hints(startup: Any) -> Hints:
    """`startup` is a `rukh_startup`, here and below."""
    hints = {}
    for slot, source in enumerate(startup.user_sources):
        if source in _ROOTS:
            hints[slot] = hints[slot + 1] = Hint(roots=frozenset({offset_of(_ROOTS[source])}))
    if (first := kernarg_slot(startup)) is not None:
        for slot, word in enumerate(divmod(KERNARG_ADDRESS, 1 << 32)[::-1], first):
            hints[slot] = hints[slot]._replace(values=frozenset({word}))
    for word in range(startup.preload_words):
        root = ARGUMENTS + (startup.preload_offset + 4 * word & -8)
        hints[startup.preload_slot + word] = Hint(roots=frozenset({root}))
    return hints


def has_scratch_address(startup: Any) -> bool:
    sources = lib.RUKH_FROM_DESCRIPTOR_0, lib.RUKH_FROM_SCRATCH_LOW
    return any(source in sources for source in startup.user_sources)


def _system_values(warp: Warp) -> dict[int, Value]:
    wave = warp.from_thread(warp.wave, 0)  # which shows ptxas that it is uniform
    values = {
        lib.RUKH_FROM_WAVE_INDEX: wave,
        lib.RUKH_FROM_WAVE_COUNT: warp.lshr(warp.special("ntid.x"), 5),
        lib.RUKH_FROM_FIRST_WAVE: warp.select(warp.is_zero(wave), 1, 0),
        lib.RUKH_FROM_SCRATCH_OFFSET: warp.split(warp.scratch_offset())[0],
    }
    for n, axis in enumerate("xyz"):
        first = warp.parameter("first_group", "r", n)
        values[lib.RUKH_FROM_GROUP_X + n] = warp.add(first, warp.special(f"ctaid.{axis}"))
    return values


def _coordinates(warp: Warp, item: Value) -> Iterator[Value]:
    for axis in (0, 1):
        scaled = warp.mul(item, warp.parameter("reciprocals", "r", axis))
        rest = warp.lshr(scaled, RECIPROCAL_BITS)
        yield warp.sub(item, warp.mul(rest, warp.parameter("shape", "r", axis)))
        item = rest
    yield item


def start_wave(warp: Warp, registers: Registers, startup: Any, variant: Variant) -> None:
    words = {n: warp.parameter("user_scalars", "r", n) for n in range(len(startup.user_sources))}
    if (first := kernarg_slot(startup)) is not None:
        words[first], words[first + 1] = warp.split(kernarg_address(warp))
    system = _system_values(warp)
    for each in startup.initialisers[0 : startup.initialiser_count]:
        field = warp.shl(system[each.source], each.shift)
        words[each.slot] = warp.or_(words[each.slot] if each.adds else 0, field)
    for slot, word in words.items():
        registers.set_word(slot, word)

    wave = warp.mul(warp.wave, warp.wave_size)
    lowest = warp.special("tid.x") if len(warp.halves) == 1 else warp.or_(wave, warp.thread)
    ids = []
    for half in warp.halves:
        item = warp.and_(warp.add(lowest, WARP * half), variant.threads * len(warp.halves) - 1)
        active = ALWAYS if variant.is_full else warp.compare("ult", item, warp.parameter("items"))
        word = i32(-1) if variant.is_full else warp.ballot(active)
        registers.set_scalar(EXEC + half, Scalar(word, active, is_mask=True))
        x, y, z = (item, i32(0), i32(0)) if variant.is_flat else _coordinates(warp, item)
        if startup.packs_ids:
            x = warp.or_(x, warp.shl(warp.or_(y, warp.shl(z, 10)), 10))
        ids.append((x, y, z))
    for axis in range(startup.id_dimensions):
        registers.set_vector(FIRST_VECTOR + axis, [each[axis] for each in ids])
