"""Moves a chunk's data between host memory and vectors, one vector for each word of an element."""

from collections.abc import Callable, Sequence

from rukh.engine.cpu.lower.chunks import ALL_LANES, CHUNK, PAIRS
from rukh.engine.cpu.lower.code import Code
from rukh.engine.cpu.lower.patterns import WORD_MAX
from rukh.ir.block import Access
from rukh.llvm.emitter import Junction, Operand, Value, i32s, i64, vector

_LINE_BYTES, _DENSE_BYTES, _PREFETCH_BYTES = 64, 256, 2048
_WIDEST_BYTES = 16


def is_ordered(access: Access) -> bool:
    """Whether its lanes must store from first to last, and load from last to first.

    RCCL's LL128 protocol has one flag for four lanes of 16 bytes, in the last. No host moves that
    much at once, but in this order a load that sees the flag sees the other lanes' data too.
    """
    return access.may_carry_flags and access.size == _WIDEST_BYTES


class Transfer:
    """Elements have `size` bytes. A block is a chunk's elements in one vector, as in memory."""

    def __init__(
        self, code: Code, size: int, buffer: Callable[[int], Value], access: Access | None = None
    ) -> None:
        """`access` is given if the memory is the program's."""
        self.code, self.size, self._buffer = code, size, buffer
        # Or LLVM may load an element's words apart, or load the block once for each word.
        self._volatile = bool(access and access.may_carry_flags)
        self._ordered = bool(access and is_ordered(access))
        self.words = -(-size // 4)
        self._unit = f"i{8 * min(size, 4)}"
        self._element = self._unit if self.words == 1 else vector(self.words, "i32")
        self._block = vector(CHUNK * self.words, self._unit)

    def prefetch_beyond(self, pointer: Value, stride: int) -> None:
        """Prefetches for later waves, where chunks follow one another by `stride` bytes. There is
        too much work between accesses for the host to look ahead by itself."""
        if abs(stride) > _DENSE_BYTES:
            return
        for line in range(_PREFETCH_BYTES, _PREFETCH_BYTES + abs(stride), _LINE_BYTES):
            ahead = self.code.at(pointer, line if stride > 0 else -line)
            self.code.do(f"call void @llvm.prefetch({ahead}, i32 0, i32 3, i32 1)")

    def load_in_steps(self, pointer: Value, steps: Sequence[int]) -> list[Value]:
        """Loads each lane from so many bytes past the pointer. What lies between may be read."""
        code, unit = self.code, min(self.size, 4)
        if not any(steps):
            return self.load_uniform(pointer)
        first, span = min(steps), max(steps) - min(steps) + self.size
        is_dense = span <= _DENSE_BYTES * unit // 4 and not any(step % unit for step in steps)
        if self.size == _WIDEST_BYTES or not is_dense:
            return self._gather(lambda lane: code.at(pointer, steps[lane]))
        block = self._load(vector(span // unit, self._unit), code.at(pointer, first))
        orders = ([(step - first) // unit + word for step in steps] for word in range(self.words))
        return [code.zext(code.shuffle(block, order), "i32") for order in orders]

    def store_in_steps(self, pointer: Value, steps: Sequence[int], data: list[Value]) -> None:
        code, first = self.code, min(steps)
        is_dense = sorted(steps) == list(range(first, first + CHUNK * self.size, self.size))
        if is_dense and not self._ordered:
            order = sorted(range(CHUNK), key=steps.__getitem__)
            is_sorted = order == sorted(order)
            block = self._interleaved([x if is_sorted else code.shuffle(x, order) for x in data])
            self._store(block, code.at(pointer, first))
            return
        block = self._interleaved(data)
        for lane, step in enumerate(steps):
            self._store(self._element_of(block, lane), code.at(pointer, step))

    def store_some_in_steps(
        self,
        pointer: Value,
        steps: Sequence[int],
        data: list[Value],
        mask: Value,
        bits: Value,
        shared: bool,
    ) -> None:
        """Other threads may be writing the bytes of inactive lanes if the memory is `shared`."""
        code, is_consecutive = self.code, list(steps) == [*range(0, CHUNK * self.size, self.size)]
        if is_consecutive and not shared:
            order = [lane for lane in range(CHUNK) for _ in range(self.words)]
            block, chosen = self._interleaved(data), code.shuffle(code.signs(mask), order)
            code.store_merged(code.select(chosen, block, code.load(block.type, pointer)), pointer)
            return
        done = Junction(code)
        with code.leaving_if(code.compare("eq", bits, ALL_LANES)):
            self.store_in_steps(pointer, steps, data)
            done.arrive()
        with code.aside():
            block = self._interleaved(data)
            if is_consecutive and self.size == 4:
                code.do(f"call void @llvm.masked.store({block}, {pointer}, {code.signs(mask)})")
            else:
                self._scatter_some(pointer, i32s(steps), block, bits)
            done.arrive()
        done.meet()

    def _load(self, type: str, pointer: Value) -> Value:
        loaded = self.code.load(type, pointer, volatile=self._volatile)
        if self._ordered:
            self.code.do("fence acquire")
        return loaded

    def _store(self, value: Value, pointer: Value) -> None:
        if self._ordered:
            self.code.do("fence release")
        self.code.store(value, pointer, volatile=self._volatile)

    def load_consecutive(self, pointer: Value) -> list[Value]:
        if self.size == _WIDEST_BYTES:
            return self._gather(lambda lane: self.code.at(pointer, lane * self.size))
        return self._words_of(self._load(self._block, pointer))

    def _words_of(self, block: Value) -> list[Value]:
        step = self.words
        if step == 1:
            return [self.code.zext(block, "i32")]
        return [self.code.shuffle(block, range(word, CHUNK * step, step)) for word in range(step)]

    def load_scalars(self, pointer: Value, pitch: int = 4) -> list[Value]:
        """`pitch`, here and below, is the distance between an element's words."""
        code = self.code
        loaded = (code.load(self._unit, code.at(pointer, pitch * n)) for n in range(self.words))
        return [code.zext(each, "i32") for each in loaded]

    def load_element(self, pointer: Value, pitch: int) -> list[Value]:
        """Loads one lane's words: at once if they are in a row, so that they are never torn."""
        if self.words == 1 or pitch != 4:
            return self.load_scalars(pointer, pitch)
        return self.code.elements(self.code.load(self._element, pointer, volatile=True))

    def store_element(self, pointer: Value, data: list[Value], pitch: int) -> None:
        code = self.code
        if self.words == 1 or pitch != 4:
            for number, word in enumerate(data):
                code.store(code.trunc(word, self._unit), code.at(pointer, pitch * number))
        else:
            code.store(code.build_vector(self._element, data), pointer, volatile=True)

    def load_uniform(self, pointer: Value) -> list[Value]:
        words = self.load_element(pointer, 4) if self._volatile else self.load_scalars(pointer)
        return [*map(self.code.broadcast, words)]

    def gather(self, host: Value, offsets: Value, pitch: int = 4, unit: str = "i8") -> list[Value]:
        """Loads each lane from so many `unit`s past `host`."""
        listed = self.listed(offsets)
        return self._gather(lambda lane: self._listed_at(host, listed, lane, unit), pitch)

    def _gather(self, pointer_for: Callable[[int], Value], pitch: int = 4) -> list[Value]:
        """Loads lane by lane. Hosts' gathers are no faster, and LLVM's stand-in is slower."""
        code = self.code
        if self.size == _WIDEST_BYTES and pitch == 4:
            lanes = reversed(range(CHUNK)) if self._ordered else range(CHUNK)
            return self._transposed({n: self._load(self._element, pointer_for(n)) for n in lanes})
        if self.words > 1 and pitch == 4:  # fewer loads than a gather for each word
            staged = self._buffer(CHUNK * self.size)
            for lane in range(CHUNK):
                element = self._load(self._element, pointer_for(lane))
                code.store(element, code.at(staged, lane * self.size))
            return self._words_of(code.load(self._block, staged))

        def gathered(offset: int) -> Value:
            units = (code.load(self._unit, code.at(pointer_for(n), offset)) for n in range(CHUNK))
            return code.zext(code.build_vector(vector(CHUNK, self._unit), units), "i32")

        return [gathered(word * pitch) for word in range(self.words)]

    def _transposed(self, elements: dict[int, Value]) -> list[Value]:
        """The words of each lane's four. Every fourth lane's are joined first, so that the rest
        of the work stays within each 128 bits, where hosts shuffle quickly."""
        code = self.code

        def joined(parts: list[Value]) -> Value:
            if len(parts) == 1:
                return parts[0]
            half = len(parts) // 2
            return code.shuffle(joined(parts[:half]), range(4 * len(parts)), joined(parts[half:]))

        def mixed(a: Value, b: Value, two: Sequence[int]) -> Value:
            four = [*two, *(CHUNK + word for word in two)]
            return code.shuffle(a, [at + word for at in range(0, CHUNK, 4) for word in four], b)

        a, b, c, d = (joined([elements[n] for n in range(first, CHUNK, 4)]) for first in range(4))
        halves = [(mixed(a, b, two), mixed(c, d, two)) for two in ((0, 1), (2, 3))]
        return [mixed(*half, two) for half in halves for two in ((0, 2), (1, 3))]

    def listed(self, words: Value) -> Value:
        """A buffer that holds the chunk."""
        listed = self._buffer(4 * CHUNK)
        self.code.store(words, listed, align=64)
        return listed

    def _listed_at(self, host: Value, offsets: Value, lane: Operand, unit: str = "i8") -> Value:
        offset = self.code.load("i32", self.code.at(offsets, lane, "i32"), None, volatile=True)
        return self.code.at(host, self.code.zext(offset, "i64"), unit)

    def _interleaved(self, data: list[Value]) -> Value:
        code = self.code
        if self.words == 1:
            return code.trunc(data[0], self._unit)
        order = [word * CHUNK + lane for lane in range(CHUNK) for word in range(self.words)]
        if self.words > 2:
            data = [
                code.shuffle(a, range(2 * CHUNK), b) for a, b in (data[:2], (data[2], data[-1]))
            ]
        return code.shuffle(data[0], order, data[1])

    def scatter(self, host: Value, offsets: Value, data: list[Value], bits: Value) -> None:
        code, block, done = self.code, self._interleaved(data), Junction(self.code)
        if bits != i64(ALL_LANES):
            with code.leaving_if(code.compare("ne", bits, ALL_LANES)):
                self._scatter_some(host, offsets, block, bits)
                done.arrive()
        # Straight from the vectors: some hosts hold up every load behind a store's address.
        with code.aside():
            pairs = code.bitcast(offsets, PAIRS)
            for lane in range(CHUNK):
                pair = code.extract(pairs, lane // 2)
                there = code.at(
                    host, code.lshr(pair, 32) if lane & 1 else code.and_(pair, WORD_MAX)
                )
                self._store(self._element_of(block, lane), there)
        done.arrive()
        done.meet()

    def _element_of(self, block: Value, lane: int) -> Value:
        if self.words == 1:
            return self.code.extract(block, lane)
        return self.code.shuffle(block, range(lane * self.words, (lane + 1) * self.words))

    def _scatter_some(self, host: Value, offsets: Value, block: Value, bits: Value) -> None:
        code, listed, staged = self.code, self.listed(offsets), self._buffer(CHUNK * self.size)
        code.store(block, staged)
        with code.each_set_bit(bits) as lane:
            element = code.load(self._element, code.at(staged, lane, f"[{self.size} x i8]"))
            self._store(element, self._listed_at(host, listed, lane))
