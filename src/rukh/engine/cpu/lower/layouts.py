"""Where the lanes of an affine address lie, in the terms of a loop over chunks."""

from collections.abc import Sequence
from typing import NamedTuple

from rukh.analysis.affine import Steps
from rukh.engine.cpu.lower.chunks import CHUNK
from rukh.engine.cpu.lower.code import Code, Function
from rukh.ir.ops import Node
from rukh.llvm.emitter import Value, i64


class Layout(NamedTuple):
    steps: Steps  # of a chunk's lanes from its start, which are the same in every chunk
    starts: Steps  # of the chunks

    @property
    def span(self) -> int:
        return max(self.starts) + max(self.steps)

    @property
    def stride(self) -> int | None:
        """From each chunk to the next, if that is always the same."""
        first, stride = self.starts[0], self.starts[1] - self.starts[0]
        is_even = all(start == first + n * stride for n, start in enumerate(self.starts))
        return stride if is_even else None

    def start(self, function: Function, code: Code, lane: Value) -> Value:
        """That of the chunk whose first lane this is. Both are i64."""
        stride, chunk = self.stride, code.lshr(lane, CHUNK.bit_length() - 1)
        if stride is None:
            start = code.load("i32", code.at(function.table(self.starts), chunk, "i32"), align=4)
            return code.zext(start, "i64")
        if stride == 0:
            return i64(self.starts[0])
        distance = code.mul(chunk, stride) if stride % CHUNK else code.mul(lane, stride // CHUNK)
        return code.add(distance, self.starts[0])


class Located(NamedTuple):
    """The addresses of an access."""

    origin: Node  # uniform
    layout: Layout


def layout_of(steps: Sequence[int]) -> Layout | None:
    """None if the chunks' lanes do not all lie alike. No step is negative."""
    chunks = [steps[first : first + CHUNK] for first in range(0, len(steps), CHUNK)]
    starts = tuple(map(min, chunks))
    within = {
        tuple(step - start for step in each) for start, each in zip(starts, chunks, strict=True)
    }
    return Layout(within.pop(), starts) if len(within) == 1 else None
