"""Lowers loads and stores.

A guard tests, for several accesses at once, that all lanes are aligned and within the memory that
was guessed for them. If so they are plain instructions. If not, each goes through `serve`.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import sizeof
from typing import NamedTuple

from rukh.analysis.graph import Site
from rukh.analysis.stages import in_order
from rukh.engine.cuda.abi import (
    ARGUMENTS,
    MAX_TLB_ENTRIES,
    PIECE_BYTES,
    WARP,
    Kind,
    Request,
    Speculation,
    offset_of_root,
)
from rukh.engine.cuda.abi import TlbEntry as Fields
from rukh.engine.cuda.lower.values import Values
from rukh.engine.cuda.lower.warp import FALSE, TRUE, Lanes, Warp, operands
from rukh.ir.block import Access, Action, Space
from rukh.ir.ops import Node, Op, Type, const
from rukh.ir.simplify import signed
from rukh.ir.values import U32
from rukh.isa.buffers import bytes_in_range

Words = Sequence[str]
REQUESTS = {Action.LOAD: Request.LOAD, Action.STORE: Request.STORE, Action.ATOMIC: Request.LOCATE}


class Pointer(NamedTuple):
    """Where one half finds the memory, if the guard holds."""

    value: str  # into shared memory an i32, else an i64
    mask: str
    loaded: Sequence[str] = ()  # if the load has been made already
    dealt: Sequence[str] = ()  # others to load from as well; see `tensor.deal`


class Tlb:
    """The mappings that the host is to look up before each launch."""

    def __init__(self, argument_bytes: int) -> None:
        self.speculations: list[Speculation] = []
        self._first = ARGUMENTS + argument_bytes

    @property
    def end(self) -> int:
        return self._first + len(self.speculations) * sizeof(Fields)

    def offset(self, site: Site, access: Access) -> int | None:
        guess = Speculation(tuple(map(offset_of_root, site.roots)), REQUESTS[access.action])
        if guess not in self.speculations:
            if not site.roots or len(self.speculations) == MAX_TLB_ENTRIES:
                return None
            self.speculations.append(guess)
        return self._first + self.speculations.index(guess) * sizeof(Fields)


def unit_of(access: Access) -> int:
    """How many bytes one of the card's instructions moves, which must be aligned."""
    in_words = access.place.space is Space.SCRATCH or not access.place.per_lane
    return min(access.size, 4) if in_words or access.size == 12 else access.size


def _without_constant(node: Node) -> tuple[Node, int]:
    if node.constant is not None:
        return const(node.type, 0), signed(node.constant, node.type)
    if node.op is Op.ADD and node.args[1].constant is not None:
        return node.args[0], signed(node.args[1].constant, node.type)
    return node, 0


def _address(values: Values, access: Access, half: int) -> tuple[str, int]:
    """As a value and a constant. It is an i64 if the access is global."""
    warp, place = values.warp, access.place
    if place.space is not Space.GLOBAL:
        node, constant = _without_constant(place.offset)
        return values.of(node, half), constant
    base, constant = _without_constant(place.base)
    offset = values.of(place.offset, half)
    offset = offset if place.offset.type is Type.I64 else warp.wide(offset)
    return warp.op(f"add i64 {values.of(base)}, {offset}"), constant


def lanes_of(values: Values, access: Access, half: int) -> Lanes:
    place = access.place
    length = values.of(place.length, half) if place.length else str(access.size)
    address, constant = _address(values, access, half)
    if place.ends_quietly:
        length = _within_lds(values.warp, values.warp.words("add", address, constant), length)
        length = values.warp.words("and", length, -min(access.size, 4))
    return Lanes(address, constant, values.of(place.mask, half), length)


def _within_lds(warp: Warp, address: str, length: str) -> str:
    """How many of so many bytes lie before the end of the workgroup's LDS."""
    room = warp.op(f"call i32 @llvm.usub.sat(i32 {warp.parameter('lds_bytes')}, i32 {address})")
    return warp.op(f"call i32 @llvm.umin(i32 {room}, i32 {length})")


def _extent(values: Values, length: Node, size: int, half: int) -> tuple[str, str]:
    """Whether all of the access is in its buffer's range, and whether any may be. LLVM does not
    see that two comparisons tell."""
    warp = values.warp
    for node in in_order([length], set()):
        is_least = node.op is Op.UMIN and node.type is Type.I32
        if is_least and bytes_in_range(U32(node.args[0]), U32(node.args[1]), size).node is length:
            offset, limit = (values.of(arg, half) for arg in node.args)
            end = warp.op(f"call i32 @llvm.usub.sat(i32 {limit}, i32 {size - 1})")
            return warp.words("icmp ult", offset, end), warp.words("icmp ult", offset, limit)
    found = values.of(length, half)
    return warp.words("icmp eq", found, size), warp.words("icmp ne", found, 0)


class _Span(NamedTuple):
    """Accesses that differ only by a constant."""

    space: Space
    entry: int | None
    value: str
    mask: str
    unit: int
    remainder: int
    parts: tuple[str, str] | None = None  # of the value, if they are a uniform base and an i32


class Guard:
    def __init__(self, warp: Warp, tlb: Tlb, fixed_lds: int) -> None:
        self._warp, self._windows, self._fixed_lds = warp, tlb, fixed_lds
        self._spans: dict[_Span, range] = {}
        self._misses: list[str] = []

    def add(
        self, values: Values, access: Access, site: Site, stride: int = 0, reach: str = "0"
    ) -> list[Pointer] | None:
        """None if nothing can be guessed of the access. In a loop it moves by `stride` in each
        round, and by `reach`, an i64, in all."""
        warp, place = self._warp, access.place
        if stride and (site.argument is not None or stride % unit_of(access)):
            return None
        if site.argument is not None:
            expected = warp.op(f"add i64 {kernarg_address(warp)}, {site.argument}")
            self._misses.append(warp.op(f"icmp ne i64 {values.of(place.base)}, {expected}"))
            return []
        entry = self._windows.offset(site, access) if place.space is Space.GLOBAL else None
        if place.space is Space.GLOBAL and entry is None:
            return None
        if place.space is Space.SCRATCH and access.action is Action.ATOMIC:
            return None
        pointers, unit = [], unit_of(access)
        for half in warp.halves if place.per_lane else [0]:
            value, constant, mask, *_ = lanes_of(values, access, half)
            if place.length:
                whole, some = _extent(values, place.length, access.size, half)
                self._misses.append(warp.both(mask, warp.both(some, warp.negate(whole))))
                mask = warp.both(mask, whole)
            span = _Span(place.space, entry, value, mask, unit, constant % unit)
            if (
                entry is not None
                and place.offset.varying
                and place.offset.type is Type.I32
                and not stride
            ):
                base = values.of(_without_constant(place.base)[0])
                span = span._replace(parts=(base, values.of(place.offset, half)))
            self._cover(span, constant, access.size)
            if stride and entry is None:
                self._cover(
                    span._replace(value=warp.words("add", value, warp.split(reach)[0])),
                    constant,
                    access.size,
                )
            elif stride:
                self._cover(
                    span._replace(value=warp.op(f"add i64 {value}, {reach}")), constant, access.size
                )
            pointers.append(Pointer(self._pointer(span, constant, half), mask))
        return pointers

    def _cover(self, span: _Span, start: int, size: int) -> None:
        known = self._spans.get(span, range(start, start))
        self._spans[span] = range(min(known.start, start), max(known.stop, start + size))

    def _pointer(self, span: _Span, constant: int, half: int) -> str:
        warp = self._warp
        if span.entry is not None:
            start, pointer = self._field(span, "start"), self._field(span, "pointer")
            base, offset = (
                (span.parts[0], warp.wide(span.parts[1])) if span.parts else (span.value, 0)
            )
            moved = warp.op(f"add i64 {base}, {warp.op(f'sub i64 {pointer}, {start}')}")
            moved = warp.op(f"add i64 {moved}, {offset}")
            return warp.op(f"add i64 {moved}, {constant}")
        if span.space is Space.LDS:
            return warp.words("add", warp.words("add", span.value, warp.lds()), constant)
        offset = warp.words("add", span.value, constant)
        byte = warp.words("and", offset, 3) if span.unit < 4 else "0"
        within = warp.words("mul", warp.words("sub", offset, byte), warp.wave_size)
        lane = warp.words("shl", warp.words("or", warp.thread, WARP * half), 2)
        wave = warp.op(f"add i64 {warp.parameter('card_scratch', 'l')}, {warp.scratch_offset()}")
        within = warp.words("add", within, warp.words("or", lane, byte))
        return warp.op(f"add i64 {wave}, {warp.wide(within)}")

    def _field(self, span: _Span, name: str) -> str:
        return self._warp.parameter((span.entry or 0) + getattr(Fields, name).offset, "l")

    def fails(self) -> str:
        warp, misses = self._warp, list(self._misses)
        for span, bytes_ in self._spans.items():
            kind = "i32" if span.entry is None else "i64"
            first = warp.op(f"add {kind} {span.value}, {bytes_.start}")
            odd = warp.op(f"and {kind} {first}, {span.unit - 1}")
            fits = (
                self._fits_by_offset(span, bytes_)
                if span.parts
                else self._fits(span, first, len(bytes_))
            )
            fits = warp.both(warp.op(f"icmp eq {kind} {odd}, 0"), fits)
            misses.append(warp.both(span.mask, warp.negate(fits)))
        return warp.any(misses) if misses else FALSE

    def _fits_by_offset(self, span: _Span, bytes_: range) -> str:
        """Which offsets are in the TLB entry is worked out once for the wave."""
        assert span.parts is not None
        warp, (base, offset) = self._warp, span.parts
        start = warp.op(f"sub i64 {self._field(span, 'start')}, {base}")
        end = warp.op(f"add i64 {start}, {self._field(span, 'size')}")
        bounds = []
        for bound, less in (start, bytes_.start), (end, bytes_.stop - 1):
            bound = warp.op(
                f"call i64 @llvm.smax(i64 {warp.op(f'sub i64 {bound}, {less}')}, i64 0)"
            )
            bounds.append(
                warp.split(warp.op(f"call i64 @llvm.umin(i64 {bound}, i64 {2**32 - 1})"))[0]
            )
        return warp.both(
            *(
                warp.words(f"icmp {test}", offset, x)
                for test, x in zip(("uge", "ult"), bounds, strict=True)
            )
        )

    def _fits(self, span: _Span, first: str, length: int) -> str:
        warp, kind = self._warp, "i32"
        if span.entry is not None:
            first = warp.op(f"sub i64 {first}, {self._field(span, 'start')}")
            size, kind = self._field(span, "size"), "i64"
        elif span.space is Space.LDS:
            size = str(self._fixed_lds or warp.parameter("lds_bytes"))
        else:
            size = warp.parameter("scratch_lane_bytes")
        if length > span.unit or span.space is Space.SCRATCH:  # other sizes are multiples of it
            size = warp.op(f"call {kind} @llvm.usub.sat({kind} {size}, {kind} {length - 1})")
        return warp.op(f"icmp ult {kind} {first}, {size}")


def kernarg_address(warp: Warp) -> str:
    """Showing LLVM that it is aligned lets it prove the speculations of `Site.argument`."""
    return warp.op(f"and i64 {warp.parameter('kernarg', 'l')}, -16")


def _words(access: Access) -> int:
    return -(-access.size // 4)


def _pieces(access: Access, wave_size: int) -> list[tuple[int, int, int]]:
    """For each of the card's instructions: its first word, how many, and its offset."""
    count = max(unit_of(access) // 4, 1)
    pitch = 4 * (wave_size if access.place.space is Space.SCRATCH else 1)
    return [(word, count, word * pitch) for word in range(0, _words(access), count)]


def _suffix(access: Access, count: int) -> str:
    space = ".shared" if access.place.space is Space.LDS else ".global"
    is_coherent = access.coherent and access.place.space is Space.GLOBAL
    vector = f".v{count}" if count > 1 else ""
    return f"{'.volatile' * is_coherent}{space}{vector}.u{8 * min(access.size, 4)}"


def load(warp: Warp, access: Access, pointer: Pointer) -> list[str]:
    words, kind = [], "r" if access.place.space is Space.LDS else "l"
    for _, count, offset in _pieces(access, warp.wave_size):
        cleared = "".join(f"mov.b32 ${n}, 0; " for n in range(count))
        text = (
            f"@${count} ld{_suffix(access, count)} {operands(0, count)}, [${count + 1}+{offset}];"
        )
        words += warp.effect(cleared + text, f"{'r' * count}=b{kind}", pointer.mask, pointer.value)
    return words


def _store(warp: Warp, access: Access, pointer: Pointer, data: Sequence[str]) -> None:
    kind = "r" if access.place.space is Space.LDS else "l"
    for first, count, offset in _pieces(access, warp.wave_size):
        text = f"@$0 st{_suffix(access, count)} [$1+{offset}], {operands(2, count)};"
        words = data[first : first + count]
        warp.effect(text, f"=b{kind}{'r' * count}", pointer.mask, pointer.value, *words)


def _served(values: Values, access: Access, data: list[list[str]]) -> list[list[str]]:
    warp = values.warp
    halves = [lanes_of(values, access, n)._replace(data=words) for n, words in enumerate(data)]
    kind = Kind(REQUESTS[access.action], access.place.space, size=access.size)
    if access.place.per_lane:
        return warp.serve(kind, values.site, halves, 0 if access.data else _words(access))
    (lanes,), words = halves, list[str]()
    first = warp.words("icmp eq", warp.thread, 0)  # it loads them, so that all see the same
    for start in range(0, access.size, PIECE_BYTES):
        rest = warp.op(f"call i32 @llvm.usub.sat(i32 {lanes.length}, i32 {start})")
        length = warp.op(f"call i32 @llvm.umin(i32 {rest}, i32 {PIECE_BYTES})")
        piece = Lanes(lanes.address, lanes.constant + start, first, length)
        words += warp.serve(kind, values.site, [piece], min(_words(access) - start // 4, 4))[0]
    return [[warp.from_thread(Type.I32, word, 0) for word in words]]


@contextmanager
def performing(values: Values, access: Access) -> Iterator[tuple[list[list[str]], list[Words]]]:
    """Gives each half's data, and a list for the words that each loads."""
    warp, place, loaded = values.warp, access.place, list[Words]()
    is_shared_store = access.action is not Action.LOAD and place.space is not Space.SCRATCH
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
            results.append([warp.parameter(at, "r", n) for n in range(_words(access))])
        elif access.action is Action.LOAD:
            results += [each.loaded or load(warp, access, each) for each in pointers]
        else:
            for pointer, words in zip(pointers, data, strict=True):
                _store(warp, access, pointer, words)
    if pointers and pointers[0].dealt:
        _load_dealt(values, access, [each.dealt for each in pointers])


def _load_dealt(values: Values, access: Access, halves: list[Sequence[str]]) -> None:
    """Where a half has two pointers, each gives every other word."""
    warp, together = values.warp, len(halves[0])
    again = [load(warp, access, Pointer(each[0], TRUE)) for each in halves if together == 1]
    for each in halves if together > 1 else ():
        text = "ld.shared.u32 $0, [$1+$2];"
        places = ((each[n % 2], 8 * (n // 2)) for n in range(_words(access)))
        again.append([warp.effect(text, "r=rn", *place)[0] for place in places])
    loaded = [tuple(values.results[access, word]) for word in range(_words(access))]
    dealt = list(zip(*again, strict=True))
    for word in range(0, len(loaded), together):
        warp.dealt[tuple(loaded[word : word + together])] = tuple(dealt[word : word + together])
