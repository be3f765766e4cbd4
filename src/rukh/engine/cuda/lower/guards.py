"""Tests, for several accesses at once, that all lanes are aligned and within the memory that was
speculated for them. If so they are plain instructions. If not, each goes through a `Caller`."""

from collections import Counter
from collections.abc import Container, Sequence
from functools import reduce
from typing import NamedTuple

from rukh.analysis.addresses import without_constants
from rukh.analysis.decode_cache import CodeAddress
from rukh.analysis.graph import Graph, Site
from rukh.analysis.stages import in_order
from rukh.engine.cuda.abi import Request, local_scratch, offsets
from rukh.engine.cuda.callers import search
from rukh.engine.cuda.lower.places import REQUESTS, Memories, lanes_of, unit_of
from rukh.engine.cuda.lower.values import Values
from rukh.engine.cuda.lower.warp import Warp
from rukh.engine.cuda.moves import LINE_BYTES
from rukh.ir.block import Access, Action, Place, Space
from rukh.ir.ops import Node, Op, Type
from rukh.ir.values import U32
from rukh.isa.buffers import bytes_in_range
from rukh.llvm.emitter import ALWAYS, NEVER, Value, i32, i64

_NO_REACH = i64(0)
_LEAST_SHARING = 6  # spans with one base, for which it pays to turn the bounds into offsets


class Pointer(NamedTuple):
    """Where one half finds the memory, if the guard holds."""

    value: Value  # into global memory an i64, else an i32
    mask: Value
    loaded: Sequence[Value] = ()  # if the load has been made already
    may_be_unaligned: bool = False  # whether the access could be made all the same...
    is_aligned: bool = True  # ...and whether the guard has shown that there is no need
    dealt: Sequence[Value] = ()  # others to load from as well; see `tensor.deal`


class _Entry(NamedTuple):
    start: Value
    size: Value
    pointer: Value


def _speculated(warp: Warp, offset: int) -> _Entry:
    return _Entry(
        *(warp.parameter(offset + offsets("rukh_entry")[it], "l") for it in _Entry._fields)
    )


def _looked_up(warp: Warp, name: str, address: Value, mask: Value, request: Request) -> _Entry:
    """Each lane's entry from the map. The variable keeps its place there, which is tried first."""

    def fields(offset: int) -> list[Value]:
        entry = warp.add(warp.parameter("map", "l"), warp.zext(warp.read(name), "i64"))
        return warp.effect("ld.global.nc.v2.u64 {$0, $1}, [$2+$3];", "ll=ln", entry, offset)

    def keep_bounds() -> list[Value]:
        bounds = fields(0)
        for field, value in zip(("start", "size"), bounds, strict=True):
            warp.write(field, value)
        return bounds

    start, size = keep_bounds()
    is_outside = warp.compare("uge", warp.sub(address, start), size)
    with warp.rarely(warp.any([warp.both(mask, is_outside)])):
        text = f"{{ .reg .b32 n; mov.b32 n, $2; mov.b64 $0, $1; {search('$0', 'n', '$3')} }}"
        first, count = warp.parameter("map", "l"), warp.parameter("mappings")
        (found,) = warp.effect(text, "l=lrl", first, count, address)
        warp.write(name, warp.trunc(warp.sub(found, first), "i32"))
        keep_bounds()
    pointer, requests = fields(offsets("rukh_entry")["pointer"])
    size = warp.select(warp.test(requests, 1 << request), warp.read("size", "i64"), 0)
    return _Entry(warp.read("start", "i64"), size, pointer)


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


class _Parts(NamedTuple):
    """A global address's terms. Many accesses share the first, and only the last varies by lane."""

    base: Value
    displacement: Value  # an i32, like the offset
    offset: Value


def _parts_of(values: Values, place: Place, half: int) -> _Parts | None:
    if (
        place.space is not Space.GLOBAL
        or not place.offset.varying
        or place.offset.type is not Type.I32
    ):
        return None
    base, displacement = without_constants(place.base)[0], i32(0)
    for first, second in (base.args, base.args[::-1]) if base.op is Op.ADD else ():
        if second.op is Op.ZEXT and second.args[0].type is Type.I32:
            base, displacement = first, values.of(second.args[0])
            break
    return _Parts(values.of(base), displacement, values.of(place.offset, half))


class _Span(NamedTuple):
    """Accesses that differ only by a constant."""

    space: Space
    entry: _Entry | None
    value: Value
    mask: Value
    unit: int
    remainder: int
    parts: _Parts | None  # of the value
    is_strict: bool  # whether they have to be aligned in any case


class Guard:
    def __init__(
        self, warp: Warp, memories: Memories, graph: Graph, whole: Container[CodeAddress]
    ) -> None:
        """The instructions in `whole` need every lane to be active."""
        self._warp, self._memories, self._graph, self._whole = warp, memories, graph, whole
        self._spans: dict[_Span, range] = {}
        self._misses: list[Value] = []
        self._needs: dict[Value, list[Value]] = {}  # what must hold in the lanes of each mask
        self._found: dict[tuple[Value, Value, Request], _Entry] = {}  # by address and mask

    def add(
        self,
        values: Values,
        access: Access,
        key: tuple[CodeAddress, int],
        stride: int = 0,
        reach: Value = _NO_REACH,
    ) -> list[Pointer] | None:
        """Guards the access and gives each half's pointer, or None if it has to be served. In a
        loop it moves by `stride` in each round, and by `reach` in all."""
        warp, place, site = self._warp, access.place, self._graph.sites[key]
        if stride and (site.argument is not None or stride % unit_of(access)):
            return None
        if site.argument is not None:
            expected = warp.add(kernarg_address(warp), site.argument)
            self._misses.append(warp.compare("ne", values.of(place.base), expected))
            return []
        halves = warp.halves if place.per_lane else [0]
        if key[0] in self._whole:
            self._misses += [warp.negate(values.of(place.mask, half)) for half in halves]
        is_private_atomic = place.space is Space.SCRATCH and access.action is Action.ATOMIC
        if place.is_flat and (is_private_atomic or self._memories.lacks(place.space)):
            self._misses += [values.of(place.mask, half) for half in halves]
            return [Pointer(i32(0), NEVER) for _ in halves]
        if is_private_atomic:
            return None
        is_strict = unit_of(access) == 1 or key[0] in self._whole or self._needs_alignment(access)
        moved = reach if stride else None
        return [self._add_half(values, access, site, half, moved, is_strict) for half in halves]

    def _needs_alignment(self, access: Access) -> bool:
        is_interleaved = access.place.space is Space.SCRATCH and not self._memories.local_bytes
        return is_interleaved or not access.place.per_lane or access.action is Action.ATOMIC

    def _add_half(
        self,
        values: Values,
        access: Access,
        site: Site,
        half: int,
        reach: Value | None,
        is_strict: bool,
    ) -> Pointer:
        warp, place, unit = self._warp, access.place, unit_of(access)
        value, constant, mask, *_ = lanes_of(values, access, half)
        if place.length:
            uncut, some = _extent(values, place.length, access.size, half)
            mask = warp.both(mask, some)
            self._needs.setdefault(mask, []).append(uncut)
        if self._memories.keeps_order(access):
            self._misses.append(warp.both(mask, self._leaves_gaps(value, access.size)))
        parts = _parts_of(values, place, half)
        span = _Span(place.space, None, value, mask, unit, constant % unit, parts, is_strict)
        if place.space is Space.GLOBAL:
            entry = self._entry(access, site, span, constant, half)
            span = span._replace(entry=entry, parts=None if reach else parts)
        self._cover(span, constant, access.size)
        if reach:
            last = warp.add(value, warp.trunc(reach, value.type))
            self._cover(span._replace(value=last), constant, access.size)
        return Pointer(self._pointer(span, constant, half), mask, may_be_unaligned=not is_strict)

    def _leaves_gaps(self, address: Value, size: int) -> Value:
        """Whether the next lane's bytes may share a cache line with these, with a gap between."""
        warp, low = self._warp, self._warp.trunc(address, "i32")
        gap = warp.sub(warp.sub(warp.from_thread(low, 1, "down"), low), size + 1)
        return warp.compare("ult", gap, LINE_BYTES - size - 1)

    def _entry(self, access: Access, site: Site, span: _Span, constant: int, half: int) -> _Entry:
        warp, request = self._warp, REQUESTS[access.action]
        if site.loaded_root is None and (offset := self._memories.tlb.offset(site, access)):
            return _speculated(warp, offset)
        key = (span.parts.base, ALWAYS, request) if span.parts else (span.value, span.mask, request)
        if key not in self._found:
            name = f"entry{site.loaded_root or warp.new_label()}.{half}"
            address = span.parts.base if span.parts else warp.add(span.value, constant)
            self._found[key] = _looked_up(warp, name, address, *key[1:])
        return self._found[key]

    def _cover(self, span: _Span, start: int, size: int) -> None:
        known = self._spans.get(span, range(start, start))
        self._spans[span] = range(min(known.start, start), max(known.stop, start + size))

    def _pointer(self, span: _Span, constant: int, half: int) -> Value:
        warp = self._warp
        if span.entry is not None:
            distance = warp.sub(span.entry.pointer, span.entry.start)
            first, *others = span.parts or [span.value]
            terms = [distance, *(warp.zext(term, "i64") for term in others), i64(constant)]
            return reduce(warp.add, terms, first)
        if span.space is Space.LDS:
            return warp.add(warp.add(span.value, warp.lds()), constant)
        if lane_bytes := self._memories.local_bytes:
            first = warp.add(span.value, warp.frames())
            return warp.add(first, constant + local_scratch(half, lane_bytes))
        offset = warp.add(span.value, constant)
        byte = warp.and_(offset, 3) if span.unit < 4 else 0
        within = warp.mul(warp.sub(offset, byte), warp.wave_size)
        lane = warp.shl(warp.lane(half), 2)
        wave = warp.add(warp.parameter("card_scratch", "l"), warp.scratch_offset())
        within = warp.add(within, warp.or_(lane, byte))
        return warp.add(wave, warp.zext(within, "i64"))

    def fails(self, needs_alignment: bool = True) -> Value:
        warp, needs = self._warp, {mask: list(bits) for mask, bits in self._needs.items()}
        sharing = Counter(span.parts.base for span in self._spans if span.parts)
        for span, bytes_ in self._spans.items():
            first, bits = warp.add(span.value, bytes_.start), needs.setdefault(span.mask, [])
            if span.parts and sharing[span.parts.base] >= _LEAST_SHARING:
                bits.append(self._fits_by_offset(span, bytes_))
            else:
                bits.append(
                    self._fits(span, first, len(bytes_), span.unit if needs_alignment else 1)
                )
            if needs_alignment or span.is_strict:
                bits.append(warp.is_zero(warp.and_(warp.trunc(first, "i32"), span.unit - 1)))
        misses = [
            warp.both(mask, warp.negate(reduce(warp.both, bits))) for mask, bits in needs.items()
        ]
        return warp.any(self._misses + misses) if self._misses or misses else NEVER

    def _fits_by_offset(self, span: _Span, bytes_: range) -> Value:
        """Like `_fits`, but in words: the mapping's bounds are worked out once for each base."""
        assert span.entry is not None and span.parts is not None
        warp, (base, displacement, offset) = self._warp, span.parts

        def as_offset(bound: Value, less: int) -> Value:
            """The bound, as an offset from the base, the displacement and so many bytes more."""
            shared = warp.sub(bound, min(less, 0))
            word = warp.trunc(
                warp.intrinsic("umin", warp.intrinsic("smax", shared, 0), 2**32 - 1), "i32"
            )
            return warp.intrinsic(
                "usub.sat", warp.intrinsic("usub.sat", word, max(less, 0)), displacement
            )

        start = warp.sub(span.entry.start, base)
        low = as_offset(start, bytes_.start)
        high = as_offset(warp.add(start, span.entry.size), bytes_.stop - 1)
        return warp.both(warp.compare("uge", offset, low), warp.compare("ult", offset, high))

    def _fits(self, span: _Span, first: Value, length: int, alignment: int) -> Value:
        warp = self._warp
        if span.entry is not None:
            first, size = warp.sub(first, span.entry.start), span.entry.size
        elif span.space is Space.LDS:
            fixed = self._memories.fixed_lds
            size = warp.parameter("lds_bytes") if fixed is None else i32(fixed)
        elif self._memories.local_bytes:
            size = i32(self._memories.local_bytes)
        else:
            size = warp.parameter("scratch_lane_bytes")
        if length > alignment or span.space is Space.SCRATCH:  # other sizes are multiples of it
            size = warp.intrinsic("usub.sat", size, length - 1)
        return warp.compare("ult", first, size)


def kernarg_address(warp: Warp) -> Value:
    """The arguments' address, shown to be aligned so that LLVM can prove `Site.argument`."""
    return warp.and_(warp.parameter("kernarg", "l"), -16)
