"""Lowers memory accesses: a fast path for each likely pattern of addresses, then the slow one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from rukh.analysis.addresses import parts_of
from rukh.analysis.stages import in_order
from rukh.engine.cpu._native import lib
from rukh.engine.cpu.lower import arithmetic
from rukh.engine.cpu.lower.code import CHUNK, WORDS, Junction, indices
from rukh.engine.cpu.lower.patterns import Addresses, Pattern, Region, region_of
from rukh.engine.cpu.lower.transfer import Transfer
from rukh.ir.block import Access, Action, ShadowAccess, Space
from rukh.ir.ops import TRUE, Node, Op, Type

if TYPE_CHECKING:
    from rukh.engine.cpu.lower.body import Body

# For each instruction the patterns that it was seen to use, four bits for each access. None for
# threaded code, which has every fast path and notes those that it takes.
Profile = tuple[int, ...] | None
OBSERVED: Profile = ()  # no fast path at all, so that checks see every access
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


def _kind(access: Access) -> int:
    place = access.place
    kind: int = access.size | _SPACE_KINDS[place.space]
    kind |= 0 if access.action is Action.LOAD else lib.RUKH_ACCESS_WRITES
    kind |= lib.RUKH_ACCESS_ADDS if access.update and _adds(access.update, access.size) else 0
    kind |= 0 if place.per_lane else lib.RUKH_ACCESS_SCALAR
    kind |= lib.RUKH_ACCESS_SHADOW if isinstance(access, ShadowAccess) else 0
    kind |= lib.RUKH_ACCESS_QUIET if place.ends_quietly else 0
    return kind | (lib.RUKH_ACCESS_LIMITED if place.length else 0)


class Lowering:
    def __init__(self, body: "Body", access: Access, stage: int, profile: Profile) -> None:
        self.body, self.access, self.stage, self.profile = body, access, stage, profile
        self.code = body.codes[stage]
        self.before = body.codes[stage & ~1]
        self.space = access.place.space
        self.words = arithmetic.llvm_type(Type.I32, self.code.is_wide)
        self.transfer = Transfer(self.code, access.size, body.buffer)
        if self.space is Space.GLOBAL:
            self._order_among_threads()

    def lower(self) -> list[str]:
        """The words that it loads."""
        access = self.access
        if not access.place.per_lane:
            return self._for_wave()
        if access in self.body.guards.layouts:
            return self.body.guards.lower(self.body, access, self.stage)
        return self._for_lanes(-(-access.size // 4) * (access.action is not Action.STORE))

    def _order_among_threads(self) -> None:
        """Stands for the waits and cache controls around the access, which do nothing."""
        access, code = self.access, self.before
        polls = access.coherent and access.action is Action.LOAD
        if polls or access.action is Action.ATOMIC:
            code.store("i32", 1, code.field("thread", "polled"))
        if polls:
            code.do("fence seq_cst")
            self.body.codes[self.stage + 1 if self.stage & 1 else self.stage].do("fence acquire")
        elif access.action is Action.STORE:
            code.do("fence release")

    def _region(self) -> Region:
        if self.profile == OBSERVED:
            return Region("0", "0", "null")
        record = self.body.record(self.access, self.before)
        return region_of(self.access, record, self.before, self.code)

    def _ask_for_help(self, helper: str, **fields: tuple[str, str | int]) -> None:
        code = self.code
        for name, (kind, value) in {"kind": ("i32", _kind(self.access)), **fields}.items():
            code.store(kind, value, code.field("thread", name))
        code.call_helper(helper, self.body.record(self.access, code))

    def _for_wave(self) -> list[str]:
        code, place, size = self.code, self.access.place, self.access.size
        address = self.body.value(place.base, self.stage)
        length = self.body.value(place.length, self.stage) if place.length else str(size)
        whole = code.op(f"icmp eq i32 {length}, {size}") if place.length else "true"
        inside, pointer = self._region().find(code, address, size, provided=whole)
        found = Junction(code, "ptr")
        with code.leaving_if(inside, likely=True):
            found.arrive([pointer])
        with code.aside():
            zeros = dict.fromkeys(("low", "high", "first_lane"), ("i32", 0))
            self._ask_for_help(
                "access", base=("i64", address), length=("i32", length), lanes=("i32", 1), **zeros
            )
            found.arrive([code.field("thread", "data")])
        return self.transfer.load_scalars(found.meet()[0])

    def _for_lanes(self, results: int) -> list[str]:
        body, stage, code, place = self.body, self.stage, self.code, self.access.place
        base, low, high = parts_of(place)
        addresses = Addresses(
            code,
            self.space,
            self.access.size,
            body.value(base, stage),
            body.lanes(low, stage),
            body.lanes(high, stage) if high else None,
            None if place.mask is TRUE else body.lanes(place.mask, stage),
            body.chunk_bits(place.mask, stage),
        )
        data = [body.lanes(word, stage) for word in self.access.data]
        length = body.lanes(place.length, stage) if place.length else None
        done = Junction(code, self.words)
        in_use = place.mask is TRUE or (
            body.skips_idle_chunks and place.mask is body.ir.active.node
        )
        with ExitStack() as conditional:
            if not in_use:
                with code.leaving_if(code.op(f"icmp eq i64 {addresses.bits}, 0")):
                    done.arrive(["zeroinitializer"] * results)
                conditional.enter_context(code.aside())
            if self.access.action is Action.ATOMIC:
                conditional.enter_context(code.aside())
                done.arrive(self._atomics(addresses, data, length))
            else:
                for _ in self._fast_paths(addresses, data, length, done):
                    conditional.enter_context(code.aside())  # only the first test always runs
                conditional.enter_context(code.aside())
                done.arrive(self._slow_path(addresses, data, length, results))
        return done.meet()

    def _fast_paths(
        self, addresses: Addresses, data: list[str], length: str | None, done: Junction
    ) -> Iterator[None]:
        """Yields after each."""
        _, low, high = parts_of(self.access.place)
        whole = self._is_whole(addresses, length)
        for pattern in self._patterns(low, bool(high and high.varying)):
            self._fast_path(pattern, addresses, data, whole, done)
            yield

    def _is_whole(self, addresses: Addresses, length: str | None) -> str:
        """Whether no active lane's access is cut short."""
        if length is None:
            return "true"
        code = self.code
        short = code.op(f"icmp ne {WORDS} {length}, splat (i32 {self.access.size})")
        bits = code.mask_bits(code.mask(short))
        return code.op(f"icmp eq i64 {code.op(f'and i64 {bits}, {addresses.bits}')}, 0")

    def _patterns(self, low: Node, has_high: bool) -> list[Pattern]:
        if self.profile == OBSERVED:
            return []
        if self.space is Space.SCRATCH:
            possible = [Pattern.UNIFORM, Pattern.SCATTERED][: 1 + low.varying]
        elif self.access.action is Action.STORE:
            possible = [Pattern.CONSECUTIVE, Pattern.SCATTERED]
        elif not low.varying and not self.access.coherent:
            return [Pattern.UNIFORM, Pattern.SCATTERED][: 1 + has_high]
        elif self.access.coherent and self.access.size > 4:
            possible = [Pattern.SCATTERED]  # it alone reads an element at once, so never torn
        else:
            possible = [Pattern.CONSECUTIVE, Pattern.UNIFORM, Pattern.SCATTERED]
        seen = EVERY_PATTERN if self.profile is None else self.profile[self.access.instruction]
        seen >>= 4 * self.access.number
        wanted = [pattern for pattern in possible if seen & pattern]
        return wanted or possible[: bool(seen & Pattern.LONE)]

    def _note(self, pattern: Pattern, lanes: str) -> None:
        """Threads share the record, so it is written only when that adds something."""
        if self.profile is not None:
            return
        code, shift = self.code, 4 * self.access.number
        others = code.op(f"and i64 {lanes}, {code.op(f'add i64 {lanes}, -1')}")
        is_lone = code.op(f"icmp eq i64 {others}, 0")
        lone = pattern if pattern is Pattern.SCATTERED else Pattern.LONE  # the others failed it
        bit = code.op(f"select i1 {is_lone}, i16 {lone << shift}, i16 {pattern << shift}")
        pointer = code.field("record", "patterns")
        seen = code.load("i16", pointer)
        with code.rarely(code.op(f"icmp eq i16 {code.op(f'and i16 {seen}, {bit}')}, 0")):
            code.store("i16", code.op(f"or i16 {seen}, {bit}"), pointer)

    def _fast_path(
        self, pattern: Pattern, addresses: Addresses, data: list[str], whole: str, done: Junction
    ) -> None:
        code, transfer, region = self.code, self.transfer, self._region()
        step = self.access.size if pattern is Pattern.CONSECUTIVE else 0
        offsets = None
        if pattern is Pattern.SCATTERED:
            applies, pointer, offsets = addresses.scattered(region)
        elif self.space is Space.SCRATCH:  # the pointer is just the offset
            applies, pointer = addresses.in_steps(Region("0", region.size, "null"), step)
            pointer = code.op(f"ptrtoint ptr {pointer} to i64")
            misalignment = code.op(f"and i64 {pointer}, {min(self.access.size, 4) - 1}")
            applies = code.op(f"and i1 {applies}, {code.op(f'icmp eq i64 {misalignment}, 0')}")
        else:
            applies, pointer = addresses.in_steps(region, step)
        with code.leaving_if(code.both(applies, whole), likely=True):
            self._note(pattern, addresses.bits)
            if pattern is Pattern.CONSECUTIVE and self.space is Space.GLOBAL:
                transfer.prefetch_beyond(pointer, CHUNK * step)
            loaded: list[str] = []
            if self.space is Space.SCRATCH and offsets:
                loaded = self._scattered_in_scratch(region, offsets, addresses, data)
            elif self.space is Space.SCRATCH:
                loaded = self._rows_of_scratch(region, pointer, addresses, data)
            elif data and offsets:
                transfer.scatter(pointer, offsets, data, addresses.bits)
            elif data:
                shared = self.space is Space.GLOBAL
                transfer.store_consecutive(pointer, data, addresses.mask, addresses.bits, shared)
            elif offsets:
                loaded = transfer.gather(pointer, offsets)
            else:
                loaded = (transfer.load_consecutive if step else transfer.load_uniform)(pointer)
            done.arrive(loaded)

    def _scratch_chunk(self, region: Region) -> tuple[str, int]:
        """Where this chunk's first words are, and the distance to its next ones."""
        lane = self.body.loops[self.stage].lane
        return self.code.at(region.host, lane, "i32"), 4 * self.body.ir.wave_size

    def _rows_of_scratch(
        self, region: Region, offset: str, addresses: Addresses, data: list[str]
    ) -> list[str]:
        code, size = self.code, self.access.size
        chunk, pitch = self._scratch_chunk(region)
        first = code.at(chunk, code.op(f"lshr i64 {offset}, 2"), f"[{pitch} x i8]")
        rows = [code.at(first, word * pitch) for word in range(self.transfer.words)]
        written = addresses.mask
        if size < 4:
            byte = code.op(f"trunc i64 {code.op(f'and i64 {offset}, 3')} to i32")
            shift = code.splat("i32", code.op(f"shl i32 {byte}, 3"))
            ones = f"splat (i32 {256**size - 1})"
            if not data:
                lowered = code.op(f"lshr {WORDS} {code.load(WORDS, rows[0])}, {shift}")
                return [code.op(f"and {WORDS} {lowered}, {ones}")]
            data = [code.op(f"shl {WORDS} {data[0]}, {shift}")]
            field = code.op(f"shl {WORDS} {ones}, {shift}")
            written = code.op(f"and {WORDS} {field}, {written}") if written else field
        if not data:
            return [code.load(WORDS, row) for row in rows]
        for row, word in zip(rows, data, strict=True):
            if written:
                old = code.load(WORDS, row)
                changes = code.op(f"and {WORDS} {code.op(f'xor {WORDS} {old}, {word}')}, {written}")
                word = code.op(f"xor {WORDS} {old}, {changes}")
            code.store_merged(WORDS, word, row)
        return []

    def _scattered_in_scratch(
        self, region: Region, offsets: str, addresses: Addresses, data: list[str]
    ) -> list[str]:
        code = self.code
        chunk, pitch = self._scratch_chunk(region)
        words = code.op(f"and {WORDS} {offsets}, splat (i32 -4)")
        rows = code.op(f"mul {WORDS} {words}, splat (i32 {pitch // 4})")
        within = code.op(f"or {WORDS} {rows}, {code.op(f'and {WORDS} {offsets}, splat (i32 3)')}")
        placed = code.op(f"or {indices(range(0, 4 * CHUNK, 4))}, {within}")
        if not data:
            return self.transfer.gather(chunk, placed, pitch)
        by_word = Transfer(code, min(self.access.size, 4), self.body.buffer)
        for number, word in enumerate(data):
            by_word.scatter(code.at(chunk, number * pitch), placed, [word], addresses.bits)
        return []

    def _slow_path(
        self, addresses: Addresses, data: list[str], length: str | None, results: int
    ) -> list[str]:
        code = self.code
        rows = [
            code.at(code.field("thread", "data"), 4 * CHUNK * n) for n in range(self.transfer.words)
        ]
        for row, word in zip(rows, data, strict=False):
            code.store(self.words, word, row)
        fields: dict[str, tuple[str, str | int]] = {"low": (self.words, addresses.low)}
        if self.space is Space.GLOBAL:
            fields["high"] = self.words, addresses.high or "zeroinitializer"
        if length:
            fields["length"] = self.words, length
        lane = self.body.loops[self.stage].lane
        self._ask_for_help(
            "access",
            base=("i64" if self.space is Space.GLOBAL else "i32", addresses.base),
            first_lane=("i32", code.op(f"trunc i64 {lane} to i32")),
            lanes=("i32", code.op(f"trunc i64 {addresses.bits} to i32")),
            **fields,
        )
        return [code.load(self.words, row) for row in rows[:results]]

    def _atomics(self, addresses: Addresses, data: list[str], length: str | None) -> list[str]:
        """Each lane in turn. Compare and swap serves every kind of update but an addition."""
        code, size, buffer = self.code, self.access.size, self.body.buffer

        def listed(words: str) -> str:
            row = buffer(4 * CHUNK)
            code.store(WORDS, words, row, align=64)
            return row

        low, *operands = map(listed, [addresses.low, *data])
        high = listed(addresses.high) if addresses.high else None
        lengths = listed(length) if length else None
        olds = buffer(size * CHUNK)
        with code.each_set_bit(addresses.bits) as lane:

            def own(row: str) -> str:
                return code.load("i32", code.at(row, lane, "i32"), align=4)

            address = addresses.of_lane(own(low), high and own(high))
            old = self._atomic_if_whole(
                address, lane, [*map(own, operands)], lengths and own(lengths)
            )
            code.store(f"i{8 * size}", old, code.at(olds, lane, f"i{8 * size}"))
        return self.transfer.load_consecutive(olds)

    def _atomic_if_whole(
        self, address: str, lane: str, operands: list[str], length: str | None
    ) -> str:
        code, size = self.code, self.access.size
        done = Junction(code, f"i{8 * size}")
        if length:
            with code.leaving_if(code.op(f"icmp ne i32 {length}, {size}"), likely=False):
                done.arrive(["0"])
        with code.aside():
            done.arrive([self._atomic(address, lane, operands)])
        return done.meet()[0]

    def _atomic(self, address: str, lane: str, operands: list[str]) -> str:
        code, size = self.code, self.access.size
        kind = f"i{8 * size}"
        usable = "true" if self.space is Space.LDS else "false"
        if self.space is Space.GLOBAL:
            usable = code.op(f"icmp eq i64 {code.op(f'and i64 {address}, {size - 1}')}, 0")
        inside, pointer = self._region().find(code, address, size, provided=usable)
        done = Junction(code, kind)
        with code.leaving_if(inside, likely=True):
            if self.space is Space.LDS:
                old = code.load(kind, pointer)
                code.store(kind, self._updated(old, operands), pointer)
            elif _kind(self.access) & lib.RUKH_ACCESS_ADDS:  # which takes the cache line only once
                amount = self._updated("0", operands)
                old = code.fresh(f"atomicrmw add ptr {pointer}, {kind} {amount} seq_cst")
            else:
                with self._until_swapped(code.load(kind, pointer), operands) as (old, new, seen):
                    swap = f"cmpxchg ptr {pointer}, {kind} {old}, {kind} {new} seq_cst seq_cst"
                    code.do(f"{seen} = extractvalue {{{kind}, i1}} {code.fresh(swap)}, 0")
            done.arrive([old])
        with code.aside(), self._until_swapped("0", operands) as (old, new, seen):
            number = code.op(f"add i64 {self.body.loops[self.stage].lane}, {lane}")
            self._ask_for_help(
                "exchange",
                base=("i64", address),
                first_lane=("i32", code.op(f"trunc i64 {number} to i32")),
                expected=(kind, old),
                desired=(kind, new),
            )
            code.do(f"{seen} = load {kind}, ptr {code.field('thread', 'expected')}")
        done.arrive([old])
        return done.meet()[0]

    @contextmanager
    def _until_swapped(self, guess: str, operands: list[str]) -> Iterator[tuple[str, str, str]]:
        """The body, which is one block, tries to swap old for new and defines what it found."""
        code, kind = self.code, f"i{8 * self.access.size}"
        before, again, after, seen = code.label, code.new_label(), code.new_label(), code.new_name()
        code.jump(again)
        code.begin(again)
        old = code.fresh(f"phi {kind} [{guess}, %{before}], [{seen}, %{again}]")
        yield old, self._updated(old, operands), seen
        code.branch(code.op(f"icmp eq {kind} {seen}, {old}"), after, again, likely=True)
        code.begin(after)

    def _updated(self, old: str, operands: list[str]) -> str:
        code, update = self.code, self.access.update
        assert update is not None
        arguments = [old, *operands]
        if self.access.size == 8:
            halves = (old, code.op(f"lshr i64 {old}, 32"))
            arguments[:1] = [code.op(f"trunc i64 {half} to i32") for half in halves]
        return arithmetic.applied(code, update, arguments)
