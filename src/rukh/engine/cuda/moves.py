"""PTX that loads or stores each lane's bytes, in any alignment. The card itself needs its own."""

from collections.abc import Iterator

LINE_BYTES, _ORDERED_LANES = 128, 8  # an AMD GPU's cache line, and how many lanes share one
# The caller declares these, and sets `active` and the pointer `at`.
REGISTERS = ".reg .pred active, here, p, q; .reg .b32 n, m, w0, w1, w2, w3, w4; .reg .b64 at;"


def _vector(words: list[str]) -> str:
    return "{" + ", ".join(words) + "}"


class Move:
    def __init__(self, is_load: bool, size: int, words: list[str], space: str) -> None:
        """`words` are the registers, which for a load are w0 and on. `space` is PTX's suffix."""
        self._is_load, self._size, self._words, self._space = is_load, size, words, space

    def lines(self, keeps_order: bool = False) -> Iterator[str]:
        yield "{"
        yield from (f"mov.b32 {word}, 0;" for word in self._words if self._is_load)
        yield from self._in_order() if keeps_order else ()
        yield from self._at_once()
        yield "MOVED: }"

    def _access(self, predicate: str, type: str, offset: int, register: str) -> str:
        if self._is_load:
            return f"@{predicate} ld{self._space}.{type} {register}, [at+{offset}];"
        return f"@{predicate} st{self._space}.{type} [at+{offset}], {register};"

    def _whole(self, predicate: str) -> Iterator[str]:
        """For lanes that are aligned."""
        if len(self._words) in (2, 4):
            yield self._access(predicate, f"v{len(self._words)}.u32", 0, _vector(self._words))
        else:
            yield from self._by_words(predicate)

    def _by_words(self, predicate: str) -> Iterator[str]:
        for n, word in enumerate(self._words):
            yield self._access(predicate, f"u{8 * min(self._size, 4)}", 4 * n, word)

    def _aligned_to(self, size: int, among: str) -> str:
        """Sets `q` in those of the lanes that are, and `here` in the others."""
        return (
            f"cvt.u32.u64 n, at; and.b32 n, n, {size - 1}; setp.eq.and.u32 q|here, n, 0, {among};"
        )

    def _at_once(self) -> Iterator[str]:
        yield self._aligned_to(4 if self._size == 12 else self._size, "active")
        yield from self._whole("q")
        if self._size == 1:
            return
        if self._size > 2:
            yield "vote.sync.any.pred p, here, -1; @!p bra.uni MOVED;"
        if self._is_load:
            yield from self._load_unaligned()
            return
        if self._size in (8, 16):
            yield self._aligned_to(4, "here")
            yield from self._by_words("q")
            yield "vote.sync.any.pred p, here, -1; @!p bra.uni MOVED;"
        for byte in range(self._size):
            yield f"shr.u32 n, {self._words[byte // 4]}, {8 * (byte % 4)};"
            yield self._access("here", "u8", byte, "n")

    def _load_unaligned(self) -> Iterator[str]:
        """Loads the aligned words that hold any of the bytes, and shifts those into place."""
        count = len(self._words)
        if self._size == 2:
            yield self._access("here", "u8", 0, "w0")
            yield (
                "mov.b32 n, 0;" + self._access("here", "u8", 1, "n") + "mad.lo.u32 w0, n, 256, w0;"
            )
            return
        yield "cvt.u32.u64 n, at; and.b32 n, n, 3; and.b64 at, at, -4;"
        yield from (self._access("here", "u32", 4 * n, word) for n, word in enumerate(self._words))
        yield "setp.ne.and.u32 q, n, 0, here; shl.b32 n, n, 3;"
        yield f"mov.b32 w{count}, 0;" + self._access("q", "u32", 4 * count, f"w{count}")
        yield from (f"@here shf.r.wrap.b32 w{n}, w{n}, w{n + 1}, n;" for n in range(count))

    def _in_order(self) -> Iterator[str]:
        """An AMD GPU moves a line at once, and this one only where lanes lie side by side. For
        others that share a line, the first lanes store first and load last."""
        yield "cvt.u32.u64 n, at; shfl.sync.down.b32 m, n, 1, 31, -1; sub.u32 m, m, n;"
        yield f"sub.u32 m, m, {self._size + 1};"
        yield f"setp.lt.and.u32 p, m, {LINE_BYTES - self._size - 1}, active;"
        yield "vote.sync.any.pred p, p, -1; @!p bra.uni AT_ONCE;"
        yield self._aligned_to(4 if self._size == 12 else self._size, "active")
        yield f"mov.u32 n, %laneid; and.b32 n, n, {_ORDERED_LANES - 1};"
        for lane in sorted(range(_ORDERED_LANES), reverse=self._is_load):
            yield f"setp.eq.and.u32 p, n, {lane}, q;"
            yield from self._whole("p")
            yield "fence.acq_rel.gpu; bar.warp.sync -1;"
        yield "mov.pred active, here; AT_ONCE:"
