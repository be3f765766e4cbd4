"""Lowers loads and stores: to plain instructions where a guard holds, and else to calls."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rukh.analysis.graph import Site
from rukh.engine.cuda.abi import ARGUMENTS, PIECE_BYTES, Kind
from rukh.engine.cuda.lower.guards import Pointer
from rukh.engine.cuda.lower.places import REQUESTS, Memories, lanes_of, unit_of
from rukh.engine.cuda.lower.values import Values
from rukh.engine.cuda.lower.warp import Lanes, Manner, Warp, operands
from rukh.engine.cuda.moves import REGISTERS, Move
from rukh.ir.block import Access, Space
from rukh.llvm.emitter import ALWAYS, NEVER, Value, i32

Words = Sequence[Value]


def _space(memories: Memories, access: Access) -> str:
    if access.place.space is Space.GLOBAL and (access.coherent or memories.keeps_order(access)):
        return f".volatile{memories.state_space(access)}"
    return memories.state_space(access)


def _pieces(warp: Warp, memories: Memories, access: Access) -> list[tuple[str, int, int, int]]:
    """For each of the card's instructions: its suffix, its first word, how many, and its offset."""
    count = max(unit_of(access) // 4, 1)
    is_interleaved = access.place.space is Space.SCRATCH and not memories.local_bytes
    vector = f".v{count}" if count > 1 else ""
    suffix = f"{_space(memories, access)}{vector}.u{8 * min(access.size, 4)}"
    pitch = 4 * (warp.wave_size if is_interleaved else 1)
    return [(suffix, word, count, word * pitch) for word in range(0, access.words, count)]


def _letter(pointer: Pointer) -> str:
    return "r" if pointer.value.type == "i32" else "l"


def _unaligned(
    warp: Warp, memories: Memories, access: Access, pointer: Pointer, data: Words = ()
) -> list[Value]:
    count, space = access.words if access.is_load else 0, _space(memories, access)
    words = [f"w{n}" for n in range(access.words)]
    given = [f"mov.b32 {word}, ${count + 2 + n};" for n, word in enumerate(words) if data]
    text = ["{", REGISTERS, f"mov.pred active, ${count}; mov.b64 at, ${count + 1};", *given]
    text += Move(access.is_load, access.size, words, space).lines()
    text += [*(f"mov.b32 ${n}, w{n};" for n in range(count)), "}"]
    constraints, at = f"{'r' * count}=bl{'r' * len(data)}", warp.zext(pointer.value, "i64")
    return warp.effect(" ".join(text), constraints, pointer.mask, at, *data)


def load(warp: Warp, memories: Memories, access: Access, pointer: Pointer) -> list[Value]:
    if pointer.mask == NEVER:
        return [i32(0)] * access.words
    if not pointer.is_aligned:
        return _unaligned(warp, memories, access, pointer)
    words = []
    for suffix, _, count, offset in _pieces(warp, memories, access):
        cleared = "".join(f"mov.b32 ${n}, 0; " for n in range(count))
        text = f"@${count} ld{suffix} {operands(0, count)}, [${count + 1}+{offset}];"
        constraints = f"{'r' * count}=b{_letter(pointer)}"
        words += warp.effect(cleared + text, constraints, pointer.mask, pointer.value)
    return words


def _store(warp: Warp, memories: Memories, access: Access, pointer: Pointer, data: Words) -> None:
    if not pointer.is_aligned:
        _unaligned(warp, memories, access, pointer, data)
        return
    for suffix, first, count, offset in _pieces(warp, memories, access):
        text = f"@$0 st{suffix} [$1+{offset}], {operands(2, count)};"
        words, constraints = data[first : first + count], f"=b{_letter(pointer)}{'r' * count}"
        warp.effect(text, constraints, pointer.mask, pointer.value, *words)


def _served(
    values: Values, memories: Memories, access: Access, site: Site, data: list[list[Value]]
) -> list[list[Value]]:
    warp, entry = values.warp, memories.tlb.offset(site, access)
    halves = [lanes_of(values, access, n)._replace(data=words) for n, words in enumerate(data)]
    kind = Kind(REQUESTS[access.action], access.place.space, size=access.size)
    manner = Manner(entry, access.coherent, memories.keeps_order(access), access.place.ends_quietly)
    if access.place.per_lane:
        return warp.serve(kind, values.site, halves, 0 if access.data else access.words, manner)
    (lanes,), words = halves, list[Value]()
    first = warp.is_zero(warp.thread)  # it loads them, so that all see the same
    for start in range(0, access.size, PIECE_BYTES):
        length = warp.intrinsic(
            "umin", warp.intrinsic("usub.sat", lanes.length, start), PIECE_BYTES
        )
        piece = Lanes(lanes.address, lanes.constant + start, first, length)
        count = min(access.words - start // 4, 4)
        words += warp.serve(kind, values.site, [piece], count, manner)[0]
    return [[warp.from_thread(word, 0) for word in words]]


@contextmanager
def performing(values: Values, access: Access) -> Iterator[tuple[list[list[Value]], list[Words]]]:
    """Gives each half's data, and a list for the words that each loads."""
    warp, place, loaded = values.warp, access.place, list[Words]()
    is_shared_store = not access.is_load and place.space is not Space.SCRATCH
    if is_shared_store:
        warp.sync()
    halves = warp.halves if place.per_lane else [0]
    yield [[values.of(word, half) for word in access.data] for half in halves], loaded
    if is_shared_store:
        warp.sync()
    for word, lanes in enumerate(zip(*loaded, strict=True)):
        values.results[access, word] = lanes


def transfer(
    values: Values, memories: Memories, access: Access, site: Site, pointers: list[Pointer] | None
) -> None:
    """A load or a store. It has `pointers` if a guard holds for it."""
    warp = values.warp
    with performing(values, access) as (data, results):
        if pointers is None:
            results += _served(values, memories, access, site, data)
        elif site.argument is not None:
            at = ARGUMENTS + site.argument
            results.append([warp.parameter(at, "r", n) for n in range(access.words)])
        elif access.is_load:
            results += [each.loaded or load(warp, memories, access, each) for each in pointers]
        else:
            for pointer, words in zip(pointers, data, strict=True):
                if pointer.mask != NEVER:
                    _store(warp, memories, access, pointer, words)
    if pointers and pointers[0].dealt:
        _load_dealt(values, memories, access, [each.dealt for each in pointers])


def _load_dealt(
    values: Values, memories: Memories, access: Access, halves: list[Sequence[Value]]
) -> None:
    """Where a half has two pointers, each gives every other word."""
    warp, together = values.warp, len(halves[0])
    again = []
    for each in halves:
        if together == 1:
            again.append(load(warp, memories, access, Pointer(each[0], ALWAYS)))
            continue
        text = "ld.shared.u32 $0, [$1+$2];"
        places = ((each[n % 2], 8 * (n // 2)) for n in range(access.words))
        again.append([warp.effect(text, "r=rn", *place)[0] for place in places])
    loaded = [tuple(values.results[access, word]) for word in range(access.words)]
    dealt = list(zip(*again, strict=True))
    for word in range(0, len(loaded), together):
        warp.dealt[tuple(loaded[word : word + together])] = tuple(dealt[word : word + together])
