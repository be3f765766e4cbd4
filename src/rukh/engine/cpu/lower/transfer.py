"""Moves a chunk's data between host memory and vectors, one vector for each word of an element."""

from collections.abc import Callable, Sequence

from rukh.engine.cpu.lower.code import CHUNK, WORDS, Code, Junction, indices
from rukh.engine.cpu.lower.patterns import WORD_MAX

_LINE_BYTES, _DENSE_BYTES, _PREFETCH_BYTES = 64, 256, 2048


class Transfer:
    def __init__(self, code: Code, size: int, buffer: Callable[[int], str]) -> None:
        self.code, self.size, self._buffer = code, size, buffer
        self.words = -(-size // 4)
        self.unit = f"i{8 * min(size, 4)}"
        self._element = self.unit if self.words == 1 else f"<{self.words} x i32>"
        self._block = f"<{CHUNK * self.words} x {self.unit}>"

    def _widened(self, narrow: str) -> str:
        if self.size >= 4:
            return narrow
        return self.code.op(f"zext <{CHUNK} x {self.unit}> {narrow} to {WORDS}")

    def _narrowed(self, words: str) -> str:
        if self.size >= 4:
            return words
        return self.code.op(f"trunc {WORDS} {words} to <{CHUNK} x {self.unit}>")

    def prefetch_beyond(self, pointer: str, stride: int) -> None:
        """Where chunks follow one another by `stride` bytes. Later waves will want what is there,
        and there is too much work between accesses for the host to look ahead by itself."""
        for line in range(0, abs(stride) * (abs(stride) <= _DENSE_BYTES), _LINE_BYTES):
            guards = self.code.at(pointer, (_PREFETCH_BYTES + line) * (1 if stride > 0 else -1))
            self.code.do(f"call void @llvm.prefetch(ptr {guards}, i32 0, i32 3, i32 1)")

    def load_in_steps(self, pointer: str, steps: Sequence[int]) -> list[str]:
        """Each lane is so many bytes from the pointer. What lies between them may be read too."""
        code, unit = self.code, min(self.size, 4)
        if not any(steps):
            return self.load_uniform(pointer)
        first, span = min(steps), max(steps) - min(steps) + self.size
        if span > _DENSE_BYTES * unit // 4 or any(step % unit for step in steps):
            return self._gather(lambda lane: code.at(pointer, steps[lane]))
        kind = f"<{span // unit} x {self.unit}>"
        block, starts = (
            code.load(kind, code.at(pointer, first)),
            [(s - first) // unit for s in steps],
        )
        orders = ([start + word for start in starts] for word in range(self.words))
        return [self._widened(code.shuffle(kind, block, "poison", order)) for order in orders]

    def store_in_steps(self, pointer: str, steps: Sequence[int], data: list[str]) -> None:
        code, first = self.code, min(steps)
        if sorted(steps) == list(range(first, first + CHUNK * self.size, self.size)):
            order = sorted(range(CHUNK), key=steps.__getitem__)
            block = self._interleaved([code.shuffle(WORDS, word, "poison", order) for word in data])
            code.store(self._block, block, code.at(pointer, first))
            return
        block = self._interleaved(data)
        for lane, step in enumerate(steps):
            code.store(self._element, self._element_of(block, lane), code.at(pointer, step))

    def store_some_in_steps(
        self,
        pointer: str,
        steps: Sequence[int],
        data: list[str],
        mask: str,
        bits: str,
        shared: bool,
    ) -> None:
        if list(steps) == list(range(0, CHUNK * self.size, self.size)):
            self.store_consecutive(pointer, data, mask, bits, shared)
        else:
            offsets = indices([step - min(steps) for step in steps]).removeprefix(WORDS)
            first = self.code.at(pointer, min(steps))
            self._scatter_some(first, offsets, self._interleaved(data), bits)

    def load_consecutive(self, pointer: str) -> list[str]:
        block, step = self.code.load(self._block, pointer), self.words
        if step == 1:
            return [self._widened(block)]
        orders = (range(word, CHUNK * step, step) for word in range(step))
        return [self.code.shuffle(self._block, block, "poison", order) for order in orders]

    def load_scalars(self, pointer: str, pitch: int = 4) -> list[str]:
        code = self.code
        loaded = [code.load(self.unit, code.at(pointer, pitch * n)) for n in range(self.words)]
        return loaded if self.size >= 4 else [code.op(f"zext {self.unit} {loaded[0]} to i32")]

    def load_element(self, pointer: str, pitch: int) -> list[str]:
        """One lane's. Words in a row are moved at once, or another thread could see them torn."""
        if self.words == 1 or pitch != 4:
            return self.load_scalars(pointer, pitch)
        whole = self.code.fresh(f"load volatile {self._element}, ptr {pointer}, align 1")
        parts = (f"extractelement {self._element} {whole}, i64 {n}" for n in range(self.words))
        return [*map(self.code.op, parts)]

    def store_element(self, pointer: str, data: list[str], pitch: int) -> None:
        code = self.code
        if self.size < 4:
            code.store(self.unit, code.op(f"trunc i32 {data[0]} to {self.unit}"), pointer)
        elif self.words == 1 or pitch != 4:
            for number, word in enumerate(data):
                code.store("i32", word, code.at(pointer, pitch * number))
        else:
            whole = "poison"
            for number, word in enumerate(data):
                whole = code.op(f"insertelement {self._element} {whole}, i32 {word}, i64 {number}")
            code.store_merged(self._element, whole, pointer)

    def load_uniform(self, pointer: str) -> list[str]:
        return [self.code.splat("i32", word) for word in self.load_scalars(pointer)]

    def gather(self, host: str, offsets: str, pitch: int = 4) -> list[str]:
        """`pitch` is the distance between an element's words."""
        listed = self._listed(offsets)
        return self._gather(lambda lane: self.code.listed_at(host, listed, lane), pitch)

    def _gather(self, pointer_for: Callable[[int], str], pitch: int = 4) -> list[str]:
        code = self.code
        if self.words > 1 and pitch == 4:  # fewer loads than a gather for each word
            staged = self._buffer(CHUNK * self.size)
            for lane in range(CHUNK):
                element = code.load(self._element, pointer_for(lane))
                code.store(self._element, element, code.at(staged, lane * self.size))
            return self.load_consecutive(staged)

        def gathered(offset: int) -> str:
            return code.gather(self.unit, lambda lane: code.at(pointer_for(lane), offset))

        return [self._widened(gathered(word * pitch)) for word in range(self.words)]

    def _listed(self, offsets: str) -> str:
        listed = self._buffer(4 * CHUNK)
        self.code.store(WORDS, offsets, listed, align=64)
        return listed

    def _interleaved(self, data: list[str]) -> str:
        code = self.code
        if self.words == 1:
            return self._narrowed(data[0])
        order = [word * CHUNK + lane for lane in range(CHUNK) for word in range(self.words)]
        if self.words == 2:
            return code.shuffle(WORDS, data[0], data[1], order)
        pairs = (data[:2], [data[2], data[-1]])
        first, second = (code.shuffle(WORDS, a, b, range(2 * CHUNK)) for a, b in pairs)
        return code.shuffle(f"<{2 * CHUNK} x i32>", first, second, order)

    def store_consecutive(
        self, pointer: str, data: list[str], mask: str | None, bits: str, shared: bool
    ) -> None:
        """Other threads may be writing the bytes of inactive lanes if the memory is `shared`."""
        code, block = self.code, self._interleaved(data)
        if mask is None:
            code.store(self._block, block, pointer)
            return
        if not shared:
            order = [lane for lane in range(CHUNK) for _ in range(self.words)]
            chosen = code.shuffle(f"<{CHUNK} x i1>", code.signs(mask), "poison", order)
            choices = f"{self._block} {block}, {self._block} {code.load(self._block, pointer)}"
            merged = code.op(f"select <{len(order)} x i1> {chosen}, {choices}")
            code.store_merged(self._block, merged, pointer)
            return
        done = Junction(code, "void")
        with code.leaving_if(code.op(f"icmp eq i64 {bits}, {2**CHUNK - 1}")):
            code.store(self._block, block, pointer)
            done.arrive([])
        if self.size == 4:
            chosen = f"<{CHUNK} x i1> {code.signs(mask)}"
            code.do(f"call void @llvm.masked.store({WORDS} {block}, ptr {pointer}, {chosen})")
        else:
            offsets = indices([lane * self.size for lane in range(CHUNK)]).removeprefix(WORDS)
            self._scatter_some(pointer, offsets, block, bits)
        done.arrive([])
        done.meet()

    def scatter(self, host: str, offsets: str, data: list[str], bits: str) -> None:
        code, block, done = self.code, self._interleaved(data), Junction(self.code, "void")
        if bits != str(2**CHUNK - 1):
            with code.leaving_if(code.op(f"icmp ne i64 {bits}, {2**CHUNK - 1}")):
                self._scatter_some(host, offsets, block, bits)
                done.arrive([])
        # Straight from the vectors: some hosts hold up every load behind a store's address.
        with code.aside():
            pairs = code.op(f"bitcast {WORDS} {offsets} to <{CHUNK // 2} x i64>")
            for lane in range(CHUNK):
                pair = code.op(f"extractelement <{CHUNK // 2} x i64> {pairs}, i64 {lane // 2}")
                offset = f"lshr i64 {pair}, 32" if lane & 1 else f"and i64 {pair}, {WORD_MAX}"
                there = code.at(host, code.op(offset))
                code.store(self._element, self._element_of(block, lane), there)
        done.arrive([])
        done.meet()

    def _element_of(self, block: str, lane: int) -> str:
        if self.words == 1:
            return self.code.op(f"extractelement {self._block} {block}, i64 {lane}")
        own = range(lane * self.words, (lane + 1) * self.words)
        return self.code.shuffle(self._block, block, "poison", own)

    def _scatter_some(self, host: str, offsets: str, block: str, bits: str) -> None:
        code, listed, staged = self.code, self._listed(offsets), self._buffer(CHUNK * self.size)
        code.store(self._block, block, staged)
        with code.each_set_bit(bits) as lane:
            element = code.load(self._element, code.at(staged, lane, f"[{self.size} x i8]"))
            code.store(self._element, element, code.listed_at(host, listed, lane))
