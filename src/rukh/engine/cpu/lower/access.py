"""Lowers memory accesses: a fast path for each likely pattern of addresses, then the slow one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from rukh.analysis.addresses import parts_of
from rukh.analysis.stages import in_order, scalar_stage
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower.chunks import CHUNK, WORDS
from rukh.engine.cpu.lower.code import RECORD
from rukh.engine.cpu.lower.layouts import Layout, Located
from rukh.engine.cpu.lower.patterns import NOWHERE, Addresses, Pattern, Region, region_of
from rukh.engine.cpu.lower.polling import may_poll, note_load
from rukh.engine.cpu.lower.transfer import Transfer, is_ordered
from rukh.ir.block import Access, Action, Space
from rukh.ir.ops import TRUE, Node, Op
from rukh.llvm.emitter import ALWAYS, NEVER, DoWhile, Junction, Value, constant, i32, i32s

if TYPE_CHECKING:
    from rukh.engine.cpu.lower.body import Body

# For each instruction the patterns that it was seen to use, four bits for each access. None for
# threaded code, which has every fast path and notes those that it takes.
Profile = tuple[int, ...] | None
EVERY_PATTERN = 0xFFFF

_SPACE_KINDS = {Space.GLOBAL: 0, Space.LDS: lib.RUKH_ACCESS_LDS}
_SPACE_KINDS[Space.SCRATCH] = lib.RUKH_ACCESS_SCRATCH


def _adds(update: Node, size: int) -> bool:
    """Whether an atomic moves the old value by an amount that does not depend on it."""

    def arguments(node: Node) -> set[object]:
        return {part.attr for part in in_order([node], set()) if part.op is Op.ARGUMENT}

    old = set(range(size // 4))
    if update.op not in (Op.ADD, Op.SUB):
        return False
    sides = [side for side in update.args if arguments(side) & old]
    if len(sides) != 1 or (update.op is Op.SUB and sides[0] is not update.args[0]):
        return False
    words = sides[0].args if sides[0].op is Op.PACK else sides
    return [word.attr for word in words if word.op is Op.ARGUMENT] == sorted(old)


def kind_of(access: Access) -> int:
    """Its `rukh_access_kind`."""
    place = access.place
    kind: int = access.size | _SPACE_KINDS[place.space]
    kind |= 0 if access.is_load else lib.RUKH_ACCESS_WRITES
    kind |= lib.RUKH_ACCESS_ADDS if access.update and _adds(access.update, access.size) else 0
    kind |= 0 if place.per_lane else lib.RUKH_ACCESS_SCALAR
    kind |= lib.RUKH_ACCESS_QUIET if place.ends_quietly else 0
    kind |= lib.RUKH_ACCESS_ORDERED if is_ordered(access) else 0
    return kind | (lib.RUKH_ACCESS_LIMITED if place.length else 0)


class Lowering:
    """Lowers one access. Its methods that load give the words of the result."""

    def __init__(self, body: "Body", access: Access, stage: int, profile: Profile) -> None:
        self.body, self.access, self.stage, self.profile = body, access, stage, profile
        self.code = body.codes[stage]
        self.before = body.codes[stage & ~1]
        self.space, self.size = access.place.space, access.size
        self.transfer = Transfer(self.code, access.size, body.buffer, access)
        if self.space is Space.GLOBAL:
            self._order_among_threads()

    def lower(self) -> list[Value]:
        if self.access.is_speculative:
            self.body.bounds.check(self.body, self.access)
            host = self.body.bounds.host(self.access, self.code)
            assert host
            return self.transfer.load_scalars(host)
        if not self.access.place.per_lane:
            return self._for_wave()
        results = 0 if self.access.action is Action.STORE else self.access.words
        if located := self.body.located.get(self.access):
            return self._located(located, results)
        return self._for_lanes(results)

    def _order_among_threads(self) -> None:
        """Emits fences in place of the waits and cache controls, which do nothing."""
        access, code = self.access, self.before
        polls = access.coherent and access.is_load
        if polls or access.action is Action.ATOMIC:
            code.set_fields("thread", polled=i32(1))
        if polls:
            code.do("fence seq_cst")
            self.body.codes[scalar_stage(self.stage)].do("fence acquire")
        elif access.action is Action.STORE:
            code.do("fence release")

    def _region(self) -> Region:
        return region_of(self.access, self.body.function, self.before, self.code)

    def _ask_for_help(self, helper: str, **arguments: Value) -> None:
        record = self.body.record(self.access, self.code)
        self.code.call_helper(helper, record, kind=i32(kind_of(self.access)), **arguments)

    def _is_uncut(self, length: Value | None) -> Value:
        """Whether one lane's access has all its bytes."""
        return self.code.compare("eq", length, self.size) if length else ALWAYS

    def _is_aligned(self, address: Value, alignment: int) -> Value:
        return self.code.is_zero(self.code.and_(address, alignment - 1))

    def _for_wave(self) -> list[Value]:
        code, place = self.code, self.access.place
        address = self.body.value(place.base, self.stage)
        length = self.body.value(place.length, self.stage) if place.length else None
        inside, pointer = self._region().find(code, address, self.size, self._is_uncut(length))
        found = Junction(code)
        with code.leaving_if(inside, likely=True):
            found.arrive(pointer)
        with code.aside():
            zeros = dict.fromkeys(("low", "high", "first_lane"), i32(0))
            length = length or i32(self.size)
            self._ask_for_help("access", base=address, length=length, lanes=i32(1), **zeros)
            found.arrive(code.field("thread", "data"))
        return self.transfer.load_scalars(found.meet()[0])

    @contextmanager
    def _unless_idle(self, addresses: Addresses, done: Junction, results: int) -> Iterator[None]:
        """Code that runs only if some lane of the chunk makes the access."""
        body, code, mask = self.body, self.code, self.access.place.mask
        if mask is TRUE or (body.skips_idle_chunks and mask is body.ir.first_lanes):
            yield
            return
        with code.leaving_if(code.is_zero(addresses.bits)):
            done.arrive(*[constant(addresses.low.type, 0)] * results)
        with code.aside():
            yield

    def _located(self, located: Located, results: int) -> list[Value]:
        """An access whose layout is known, so that only its bounds are in doubt. Where some lanes
        may be inactive or cut short, each chunk checks its own, and can take the slow path."""
        body, stage, code, place = self.body, self.stage, self.code, self.access.place
        layout, data = located.layout, [body.lanes(word, stage) for word in self.access.data]
        start = layout.start(body.function, code, body.loops[stage].lane)
        if host := body.bounds.host(self.access, code):
            return self._in_layout(code.at(host, start), layout, data, None)
        origin = body.value(located.origin, stage)
        first = code.add(origin, code.trunc(start, origin.type))
        mask = None if place.mask is TRUE else body.lanes(place.mask, stage)
        bits, steps = body.chunk_bits(place.mask, stage), i32s(layout.steps)
        addresses = Addresses(code, self.space, self.size, first, steps, None, mask, bits)
        length = body.lanes(place.length, stage) if place.length else None
        done, span = Junction(code), max(layout.steps) + self.size
        with self._unless_idle(addresses, done, results):
            uncut = self._are_uncut(addresses, length)
            inside, pointer = self._region().find(code, code.zext(first, "i64"), span, uncut)
            with code.leaving_if(inside, likely=True):
                done.arrive(*self._in_layout(pointer, layout, data, addresses))
            with code.aside():
                if self._has_strays():
                    self._fast_path(Pattern.SCATTERED, addresses, data, uncut, done)
                done.arrive(*self._slow_path(addresses, data, length, results))
        return done.meet()

    def _seen(self) -> int:
        seen = EVERY_PATTERN if self.profile is None else self.profile[self.access.instruction]
        return seen >> 4 * self.access.number

    def _has_strays(self) -> bool:
        """Whether inactive lanes may often lie outside the memory, as they do around LDS."""
        is_mixed = self.space is Space.LDS or self._seen() & Pattern.CONSECUTIVE
        return bool(is_mixed and self._seen() & Pattern.SCATTERED)

    def _in_layout(
        self, pointer: Value, layout: Layout, data: list[Value], addresses: Addresses | None
    ) -> list[Value]:
        code, transfer, is_global = self.code, self.transfer, self.space is Space.GLOBAL
        if is_global and layout.stride:
            transfer.prefetch_beyond(pointer, layout.stride)
        if may_poll(self.access):
            lane = self.body.loops[self.stage].lane
            note_load(code, lane, code.convert("ptrtoint", pointer, "i64"))
        if self.access.is_load:
            return transfer.load_in_steps(pointer, layout.steps)
        self._store_in_steps(pointer, layout.steps, data, addresses)
        return []

    def _store_in_steps(
        self, pointer: Value, steps: Sequence[int], data: list[Value], addresses: Addresses | None
    ) -> None:
        if addresses and addresses.mask:
            mask, bits, is_shared = addresses.mask, addresses.bits, self.space is Space.GLOBAL
            self.transfer.store_some_in_steps(pointer, steps, data, mask, bits, is_shared)
        else:
            self.transfer.store_in_steps(pointer, steps, data)

    def _are_uncut(self, addresses: Addresses, length: Value | None) -> Value:
        if length is None:
            return ALWAYS
        code = self.code
        short = code.mask_bits(code.mask(code.compare("ne", length, self.size)))
        return code.is_zero(code.and_(short, addresses.bits))

    def _for_lanes(self, results: int) -> list[Value]:
        body, stage, code, place = self.body, self.stage, self.code, self.access.place
        base, low, high = parts_of(place)
        addresses = Addresses(
            code,
            self.space,
            self.size,
            body.value(base, stage),
            body.lanes(low, stage),
            body.lanes(high, stage) if high else None,
            None if place.mask is TRUE else body.lanes(place.mask, stage),
            body.chunk_bits(place.mask, stage),
        )
        data = [body.lanes(word, stage) for word in self.access.data]
        length = body.lanes(place.length, stage) if place.length else None
        done = Junction(code)
        with ExitStack() as conditional:
            conditional.enter_context(self._unless_idle(addresses, done, results))
            if may_poll(self.access):
                first = code.extract(addresses.low, 0) if body.is_vectorised else addresses.low
                note_load(code, body.loops[stage].lane, addresses.base, first)
            if self.access.action is Action.ATOMIC:
                conditional.enter_context(code.aside())
                done.arrive(*self._atomics(addresses, data, length))
            else:
                for _ in self._fast_paths(addresses, data, length, done):
                    conditional.enter_context(code.aside())  # only the first test always runs
                conditional.enter_context(code.aside())
                done.arrive(*self._slow_path(addresses, data, length, results))
        return done.meet()

    def _fast_paths(
        self, addresses: Addresses, data: list[Value], length: Value | None, done: Junction
    ) -> Iterator[None]:
        """Emits each fast path with its test, and yields between one and the next."""
        uncut, (_, low, high) = self._are_uncut(addresses, length), parts_of(self.access.place)
        for pattern in self._patterns(low, bool(high and high.varying)):
            self._fast_path(pattern, addresses, data, uncut, done)
            yield

    def _patterns(self, low: Node, has_high: bool) -> list[Pattern]:
        if self.space is Space.SCRATCH:
            possible = [Pattern.UNIFORM, Pattern.SCATTERED] if low.varying else [Pattern.UNIFORM]
        elif self.access.action is Action.STORE:
            possible = [Pattern.CONSECUTIVE, Pattern.SCATTERED]
        elif not low.varying and not self.access.coherent:
            return [Pattern.UNIFORM, Pattern.SCATTERED] if has_high else [Pattern.UNIFORM]
        elif self.access.coherent and self.size > 4:
            possible = [Pattern.SCATTERED]  # it alone reads an element at once, so never torn
        else:
            possible = [Pattern.CONSECUTIVE, Pattern.UNIFORM, Pattern.SCATTERED]
        seen = self._seen()
        wanted = [pattern for pattern in possible if seen & pattern]
        if self.profile and len(wanted) == 3 and self.access.place.mask is not TRUE:
            return [Pattern.SCATTERED]  # a few lanes have fallen into the others by chance
        return possible[:1] if not wanted and seen & Pattern.LONE else wanted

    def _note(self, pattern: Pattern, lanes: Value) -> None:
        if self.profile is not None:
            return
        code, shift = self.code, 4 * self.access.number
        is_lone = code.is_zero(code.and_(lanes, code.add(lanes, -1)))
        lone = pattern if pattern is Pattern.SCATTERED else Pattern.LONE  # the others failed it
        bit = code.select(is_lone, constant("i16", lone << shift), pattern << shift)
        code.set_bits("patterns", RECORD, bit)

    def _fast_path(
        self,
        pattern: Pattern,
        addresses: Addresses,
        data: list[Value],
        uncut: Value,
        done: Junction,
    ) -> None:
        code, transfer, region = self.code, self.transfer, self._region()
        step = self.size if pattern is Pattern.CONSECUTIVE else 0
        offsets = None
        if pattern is Pattern.SCATTERED:
            applies, pointer, offsets = addresses.scattered(region)
        elif self.space is Space.SCRATCH:  # the pointer is just the offset
            applies, pointer = addresses.in_steps(replace(NOWHERE, size=region.size), step)
            pointer = code.convert("ptrtoint", pointer, "i64")
            applies = code.and_(applies, self._is_aligned(pointer, min(self.size, 4)))
        else:
            applies, pointer = addresses.in_steps(region, step)
        with code.leaving_if(code.both(applies, uncut), likely=True):
            self._note(pattern, addresses.bits)
            if pattern is Pattern.CONSECUTIVE and self.space is Space.GLOBAL:
                transfer.prefetch_beyond(pointer, CHUNK * step)
            loaded: list[Value] = []
            if self.space is Space.SCRATCH and offsets:
                loaded = self._scattered_in_scratch(region, offsets, addresses, data)
            elif self.space is Space.SCRATCH:
                loaded = self._rows_of_scratch(region, pointer, addresses.mask, data)
            elif data and offsets:
                transfer.scatter(pointer, offsets, data, addresses.bits)
            elif data:
                self._store_in_steps(pointer, range(0, CHUNK * step, step), data, addresses)
            elif offsets:
                loaded = transfer.gather(pointer, offsets)
            else:
                loaded = (transfer.load_consecutive if step else transfer.load_uniform)(pointer)
            done.arrive(*loaded)

    def _in_scratch(self, region: Region, offset: Value | None = None) -> tuple[Value, int]:
        """Where this chunk's words at an offset are, and the distance to its next ones."""
        code, pitch = self.code, 4 * self.body.ir.wave_size
        first = code.at(region.host, self.body.loops[self.stage].lane, "i32")
        return code.at(first, code.lshr(offset, 2) if offset else 0, f"[{pitch} x i8]"), pitch

    def _rows_of_scratch(
        self, region: Region, offset: Value, written: Value | None, data: list[Value]
    ) -> list[Value]:
        code, (first, pitch) = self.code, self._in_scratch(region, offset)
        rows = [code.at(first, word * pitch) for word in range(self.access.words)]
        if self.size < 4:
            shift = code.broadcast(code.shl(code.trunc(code.and_(offset, 3), "i32"), 3))
            ones = 256**self.size - 1
            if not data:
                return [code.and_(code.lshr(code.load(WORDS, rows[0]), shift), ones)]
            data, field = [code.shl(data[0], shift)], code.shl(ones, shift)
            written = code.and_(field, written) if written else field
        if not data:
            return [code.load(WORDS, row) for row in rows]
        for row, word in zip(rows, data, strict=True):
            if written:
                old = code.load(WORDS, row)
                word = code.xor(old, code.and_(code.xor(old, word), written))
            code.store_merged(word, row)
        return []

    def _scattered_in_scratch(
        self, region: Region, offsets: Value, addresses: Addresses, data: list[Value]
    ) -> list[Value]:
        code, (chunk, pitch) = self.code, self._in_scratch(region)
        within = code.or_(code.mul(code.and_(offsets, -4), pitch // 4), code.and_(offsets, 3))
        placed = code.or_(i32s(range(0, 4 * CHUNK, 4)), within)
        if not data:
            return self.transfer.gather(chunk, placed, pitch)
        by_word = Transfer(code, min(self.size, 4), self.body.buffer)
        for number, word in enumerate(data):
            by_word.scatter(code.at(chunk, number * pitch), placed, [word], addresses.bits)
        return []

    def _slow_path(
        self, addresses: Addresses, data: list[Value], length: Value | None, results: int
    ) -> list[Value]:
        code, words, start = self.code, addresses.low.type, self.code.field("thread", "data")
        rows = [code.at(start, 4 * CHUNK * n) for n in range(self.access.words)]
        for row, word in zip(rows, data, strict=False):
            code.store(word, row)
        fields = {"low": addresses.low}
        if self.space is Space.GLOBAL:
            fields["high"] = addresses.high or constant(words, 0)
        if length:
            fields["length"] = length
        first = code.trunc(self.body.loops[self.stage].lane, "i32")
        lanes = code.trunc(addresses.bits, "i32")
        self._ask_for_help("access", base=addresses.base, first_lane=first, lanes=lanes, **fields)
        return [code.load(words, row) for row in rows[:results]]

    def _atomics(
        self, addresses: Addresses, data: list[Value], length: Value | None
    ) -> list[Value]:
        """Performs each active lane's atomic in turn."""
        code, listed = self.code, self.transfer.listed
        low, *operands = map(listed, [addresses.low, *data])
        high, lengths = (listed(each) if each else None for each in (addresses.high, length))
        olds = self.body.buffer(self.size * CHUNK)
        with code.each_set_bit(addresses.bits) as lane:

            def own(row: Value) -> Value:
                return code.load("i32", code.at(row, lane, "i32"), align=4)

            address, words = addresses.of_lane(own(low), high and own(high)), [*map(own, operands)]
            old = self._atomic_if_uncut(address, lane, words, lengths and own(lengths))
            code.store(old, code.at(olds, lane, old.type))
        return self.transfer.load_consecutive(olds)

    def _atomic_if_uncut(
        self, address: Value, lane: Value, operands: list[Value], length: Value | None
    ) -> Value:
        code, done = self.code, Junction(self.code)
        if length:
            with code.leaving_if(code.compare("ne", length, self.size), likely=False):
                done.arrive(constant(f"i{8 * self.size}", 0))
        with code.aside():
            done.arrive(self._atomic(address, lane, operands))
        return done.meet()[0]

    def _atomic(self, address: Value, lane: Value, operands: list[Value]) -> Value:
        """Gives the old value. Compare-and-swap serves every kind of update but an addition."""
        code, update, zero = self.code, self.access.update, constant(f"i{8 * self.size}", 0)
        usable = ALWAYS if self.space is Space.LDS else NEVER
        if self.space is Space.GLOBAL:
            usable = self._is_aligned(address, self.size)
        inside, pointer = self._region().find(code, address, self.size, provided=usable)

        def updated(old: Value) -> Value:
            assert update is not None
            return code.apply(update, [*code.split(old), *operands])

        def swap_directly(old: Value, new: Value) -> Value:
            return code.compare_exchange(pointer, old, new, "seq_cst seq_cst")

        def swap_by_helper(old: Value, new: Value) -> Value:
            number = code.trunc(code.add(self.body.loops[self.stage].lane, lane), "i32")
            self._ask_for_help(
                "exchange", base=address, first_lane=number, expected=old, desired=new
            )
            return code.load(old.type, code.field("thread", "expected"), align=None)

        def until_swapped(first: Value, swap: Callable[[Value, Value], Value]) -> Value:
            loop = DoWhile(code, first)
            (old,) = loop.values
            seen = swap(old, updated(old))
            loop.repeat_if(code.compare("ne", seen, old), seen, likely=False)
            return old

        done = Junction(code)
        with code.leaving_if(inside, likely=True):
            if self.space is Space.LDS:
                old = code.load(zero.type, pointer)
                code.store(updated(old), pointer)
            elif kind_of(self.access) & lib.RUKH_ACCESS_ADDS:
                # This takes the cache line only once.
                old = code.fresh(zero.type, f"atomicrmw add {pointer}, {updated(zero)} seq_cst")
            else:
                old = until_swapped(code.load(zero.type, pointer), swap_directly)
            done.arrive(old)
        with code.aside():
            done.arrive(until_swapped(zero, swap_by_helper))
        return done.meet()[0]
