"""Lowers loads and stores.

A guard tests, for several accesses at once, that all lanes are aligned and within the memory that
was speculated for them. If so they are plain instructions. If not, each goes through `serve`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import sizeof
from typing import NamedTuple

from rukh.analysis.addresses import without_constants
from rukh.analysis.graph import Site
from rukh.analysis.stages import in_order
from rukh.engine.cuda.abi import (
    ARGUMENTS,
    MAX_TLB_ENTRIES,
    PIECE_BYTES,
    Kind,
    Request,
    Speculation,
    offset_of_root,
)
from rukh.engine.cuda.abi import TlbEntry as Fields
from rukh.engine.cuda.lower.values import Values
from rukh.engine.cuda.lower.warp import Lanes, Warp, operands
from rukh.ir.block import Access, Action, Space
from rukh.ir.ops import Node, Op, Type
from rukh.ir.values import U32
from rukh.isa.buffers import bytes_in_range
from rukh.llvm.emitter import ALWAYS, NEVER, Value, i32, i64

Words = Sequence[Value]
_NO_REACH = i64(0)
REQUESTS = {Action.LOAD: Request.LOAD, Action.STORE: Request.STORE, Action.ATOMIC: Request.LOCATE}


class Pointer(NamedTuple):
    """Where one half finds the memory, if the guard holds."""

    value: Value  # into shared memory an i32, else an i64
    mask: Value
    loaded: Sequence[Value] = ()  # if the load has been made already
    dealt: Sequence[Value] = ()  # others to load from as well; see `tensor.deal`


class Tlb:
    """The mappings that the host is to look up before each launch."""

    def __init__(self, argument_bytes: int) -> None:
        self.speculations: list[Speculation] = []
        self._first = ARGUMENTS + argument_bytes

    @property
    def end(self) -> int:
        return self._first + len(self.speculations) * sizeof(Fields)

    def offset(self, site: Site, access: Access) -> int | None:
        wanted = Speculation(tuple(map(offset_of_root, site.roots)), REQUESTS[access.action])
        if wanted not in self.speculations:
            if not site.roots or len(self.speculations) == MAX_TLB_ENTRIES:
                return None
            self.speculations.append(wanted)
        return self._first + self.speculations.index(wanted) * sizeof(Fields)


def unit_of(access: Access) -> int:
    """How many bytes one of the card's instructions moves, which must be aligned."""
    in_words = access.place.space is Space.SCRATCH or not access.place.per_lane
    return min(access.size, 4) if in_words or access.size == 12 else access.size


def _address(values: Values, access: Access, half: int) -> tuple[Value, int]:
    """A half's address, as a value and a constant. The value is an i64 if the access is global."""
    warp, place = values.warp, access.place
    if place.space is not Space.GLOBAL:
        node, constant = without_constants(place.offset)
        return values.of(node, half), constant
    base, constant = without_constants(place.base)
    offset = warp.zext(values.of(place.offset, half), "i64")
    return warp.add(values.of(base), offset), constant


def lanes_of(values: Values, access: Access, half: int) -> Lanes:
    warp, place = values.warp, access.place
    length = values.of(place.length, half) if place.length else i32(access.size)
    address, constant = _address(values, access, half)
    if place.ends_quietly:  # only the bytes before the end of the workgroup's LDS count
        room = warp.intrinsic("usub.sat", warp.parameter("lds_bytes"), warp.add(address, constant))
        length = warp.and_(warp.intrinsic("umin", room, length), -min(access.size, 4))
    return Lanes(address, constant, values.of(place.mask, half), length)


def _extent(values: Values, length: Node, size: int, half: int) -> tuple[Value, Value]:
    """Whether all of the access is in its buffer's range, and whether any may be. LLVM does not
    see that two comparisons tell."""
    warp = values.warp
    for node in in_order([length], set()):
        is_least = node.op is Op.UMIN and node.type is Type.I32
        if is_least and bytes_in_range(U32(node.args[0]), U32(node.args[1]), size).node is length:
            offset, limit = (values.of(arg, half) for arg in node.args)
            end = warp.intrinsic("usub.sat", limit, size - 1)
            return warp.compare("ult", offset, end), warp.compare("ult", offset, limit)
    found = values.of(length, half)
    return warp.compare("eq", found, size), warp.is_nonzero(found)


class _Span(NamedTuple):
    """Accesses that differ only by a constant."""

    space: Space
    entry: int | None
    value: Value
    mask: Value
    unit: int
    remainder: int
    parts: tuple[Value, Value] | None = None  # of the value, if they are a uniform base and an i32


class Guard:
    def __init__(self, warp: Warp, tlb: Tlb, fixed_lds: int) -> None:
        self._warp, self._tlb, self._fixed_lds = warp, tlb, fixed_lds
        self._spans: dict[_Span, range] = {}
        self._misses: list[Value] = []

    def add(
        self, values: Values, access: Access, site: Site, stride: int = 0, reach: Value = _NO_REACH
    ) -> list[Pointer] | None:
        """Guards the access and gives each half's pointer, or None if there is no speculation for
        it. In a loop it moves by `stride` in each round, and by `reach` in all."""
        warp, place = self._warp, access.place
        if stride and (site.argument is not None or stride % unit_of(access)):
            return None
        if site.argument is not None:
            expected = warp.add(kernarg_address(warp), site.argument)
            self._misses.append(warp.compare("ne", values.of(place.base), expected))
            return []
        entry = self._tlb.offset(site, access) if place.space is Space.GLOBAL else None
        if place.space is Space.GLOBAL and entry is None:
            return None
        if place.space is Space.SCRATCH and access.action is Action.ATOMIC:
            return None
        pointers, unit = [], unit_of(access)
        for half in warp.halves if place.per_lane else [0]:
            value, constant, mask, *_ = lanes_of(values, access, half)
            if place.length:
                uncut, some = _extent(values, place.length, access.size, half)
                self._misses.append(warp.both(mask, warp.both(some, warp.negate(uncut))))
                mask = warp.both(mask, uncut)
            span = _Span(place.space, entry, value, mask, unit, constant % unit)
            is_word = place.offset.varying and place.offset.type is Type.I32
            if entry is not None and is_word and not stride:
                base = values.of(without_constants(place.base)[0])
                span = span._replace(parts=(base, values.of(place.offset, half)))
            self._cover(span, constant, access.size)
            if stride:
                last = warp.add(value, warp.trunc(reach, value.type))
                self._cover(span._replace(value=last), constant, access.size)
            pointers.append(Pointer(self._pointer(span, constant, half), mask))
        return pointers

    def _cover(self, span: _Span, start: int, size: int) -> None:
        known = self._spans.get(span, range(start, start))
        self._spans[span] = range(min(known.start, start), max(known.stop, start + size))

    def _pointer(self, span: _Span, constant: int, half: int) -> Value:
        warp = self._warp
        if span.entry is not None:
            start, pointer = self._field(span, "start"), self._field(span, "pointer")
            moved = warp.add(span.parts[0] if span.parts else span.value, warp.sub(pointer, start))
            return warp.add(
                warp.add(moved, warp.zext(span.parts[1], "i64") if span.parts else 0), constant
            )
        if span.space is Space.LDS:
            return warp.add(warp.add(span.value, warp.lds()), constant)
        offset = warp.add(span.value, constant)
        byte = warp.and_(offset, 3) if span.unit < 4 else 0
        within = warp.mul(warp.sub(offset, byte), warp.wave_size)
        lane = warp.shl(warp.lane(half), 2)
        wave = warp.add(warp.parameter("card_scratch", "l"), warp.scratch_offset())
        within = warp.add(within, warp.or_(lane, byte))
        return warp.add(wave, warp.zext(within, "i64"))

    def _field(self, span: _Span, name: str) -> Value:
        return self._warp.parameter((span.entry or 0) + getattr(Fields, name).offset, "l")

    def fails(self) -> Value:
        warp, misses = self._warp, list(self._misses)
        for span, bytes_ in self._spans.items():
            first = warp.add(span.value, bytes_.start)
            misalignment = warp.and_(first, span.unit - 1)
            if span.parts:
                fits = self._fits_by_offset(span, bytes_, *span.parts)
            else:
                fits = self._fits(span, first, len(bytes_))
            fits = warp.both(warp.is_zero(misalignment), fits)
            misses.append(warp.both(span.mask, warp.negate(fits)))
        return warp.any(misses) if misses else NEVER

    def _fits_by_offset(self, span: _Span, bytes_: range, base: Value, offset: Value) -> Value:
        """Like `_fits`, but the range of offsets in the TLB entry is worked out once a wave."""
        warp = self._warp

        def clamped(bound: Value) -> Value:
            return warp.trunc(
                warp.intrinsic("umin", warp.intrinsic("smax", bound, 0), 2**32 - 1), "i32"
            )

        start = warp.sub(self._field(span, "start"), base)
        end = warp.add(start, self._field(span, "size"))
        low, high = clamped(warp.sub(start, bytes_.start)), clamped(warp.sub(end, bytes_.stop - 1))
        return warp.both(warp.compare("uge", offset, low), warp.compare("ult", offset, high))

    def _fits(self, span: _Span, first: Value, length: int) -> Value:
        warp = self._warp
        if span.entry is not None:
            first, size = warp.sub(first, self._field(span, "start")), self._field(span, "size")
        elif span.space is Space.LDS:
            size = i32(self._fixed_lds) if self._fixed_lds else warp.parameter("lds_bytes")
        else:
            size = warp.parameter("scratch_lane_bytes")
        if length > span.unit or span.space is Space.SCRATCH:  # other sizes are multiples of it
            size = warp.intrinsic("usub.sat", size, length - 1)
        return warp.compare("ult", first, size)


def kernarg_address(warp: Warp) -> Value:
    """The arguments' address, shown to be aligned so that LLVM can prove `Site.argument`."""
    return warp.and_(warp.parameter("kernarg", "l"), -16)


def _pieces(access: Access, wave_size: int) -> list[tuple[int, int, int]]:
    """For each of the card's instructions: its first word, how many, and its offset."""
    count = max(unit_of(access) // 4, 1)
    pitch = 4 * (wave_size if access.place.space is Space.SCRATCH else 1)
    return [(word, count, word * pitch) for word in range(0, access.words, count)]


def _suffix(access: Access, count: int) -> str:
    space = ".shared" if access.place.space is Space.LDS else ".global"
    is_coherent = access.coherent and access.place.space is Space.GLOBAL
    vector = f".v{count}" if count > 1 else ""
    return f"{'.volatile' if is_coherent else ''}{space}{vector}.u{8 * min(access.size, 4)}"


def load(warp: Warp, access: Access, pointer: Pointer) -> list[Value]:
    words, kind = [], "r" if access.place.space is Space.LDS else "l"
    for _, count, offset in _pieces(access, warp.wave_size):
        cleared = "".join(f"mov.b32 ${n}, 0; " for n in range(count))
        name = f"ld{_suffix(access, count)}"
        text = f"@${count} {name} {operands(0, count)}, [${count + 1}+{offset}];"
        words += warp.effect(cleared + text, f"{'r' * count}=b{kind}", pointer.mask, pointer.value)
    return words


def _store(warp: Warp, access: Access, pointer: Pointer, data: Sequence[Value]) -> None:
    kind = "r" if access.place.space is Space.LDS else "l"
    for first, count, offset in _pieces(access, warp.wave_size):
        text = f"@$0 st{_suffix(access, count)} [$1+{offset}], {operands(2, count)};"
        words = data[first : first + count]
        warp.effect(text, f"=b{kind}{'r' * count}", pointer.mask, pointer.value, *words)


def _served(values: Values, access: Access, data: list[list[Value]]) -> list[list[Value]]:
    warp = values.warp
    halves = [lanes_of(values, access, n)._replace(data=words) for n, words in enumerate(data)]
    kind = Kind(REQUESTS[access.action], access.place.space, size=access.size)
    if access.place.per_lane:
        return warp.serve(kind, values.site, halves, 0 if access.data else access.words)
    (lanes,), words = halves, list[Value]()
    first = warp.is_zero(warp.thread)  # it loads them, so that all see the same
    for start in range(0, access.size, PIECE_BYTES):
        length = warp.intrinsic(
            "umin", warp.intrinsic("usub.sat", lanes.length, start), PIECE_BYTES
        )
        piece = Lanes(lanes.address, lanes.constant + start, first, length)
        words += warp.serve(kind, values.site, [piece], min(access.words - start // 4, 4))[0]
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


def transfer(values: Values, access: Access, site: Site, pointers: list[Pointer] | None) -> None:
    """A load or a store. It has `pointers` if a guard holds for it."""
    warp = values.warp
    with performing(values, access) as (data, results):
        if pointers is None:
            results += _served(values, access, data)
        elif site.argument is not None:
            at = ARGUMENTS + site.argument
            results.append([warp.parameter(at, "r", n) for n in range(access.words)])
        elif access.is_load:
            results += [each.loaded or load(warp, access, each) for each in pointers]
        else:
            for pointer, words in zip(pointers, data, strict=True):
                _store(warp, access, pointer, words)
    if pointers and pointers[0].dealt:
        _load_dealt(values, access, [each.dealt for each in pointers])


def _load_dealt(values: Values, access: Access, halves: list[Sequence[Value]]) -> None:
    """Where a half has two pointers, each gives every other word."""
    warp, together = values.warp, len(halves[0])
    again = [load(warp, access, Pointer(each[0], ALWAYS)) for each in halves if together == 1]
    for each in halves if together > 1 else ():
        text = "ld.shared.u32 $0, [$1+$2];"
        places = ((each[n % 2], 8 * (n // 2)) for n in range(access.words))
        again.append([warp.effect(text, "r=rn", *place)[0] for place in places])
    loaded = [tuple(values.results[access, word]) for word in range(access.words)]
    dealt = list(zip(*again, strict=True))
    for word in range(0, len(loaded), together):
        warp.dealt[tuple(loaded[word : word + together])] = tuple(dealt[word : word + together])
