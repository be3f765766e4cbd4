"""How a tile's items are dealt among the threads of a wave or a workgroup."""

from typing import Any, NamedTuple

from rukh.lang import device, i64, minimum, select, unroll
from rukh.prim.items import Items, read, typed_like, write


class Layout(NamedTuple):
    """This thread has the tile's items `first`, `first + stride`, ..."""

    first: Any
    stride: int
    length: int
    tile_size: int

    @device
    def places(self) -> Items:
        return tuple(self.first + k * self.stride for k in unroll(self.length))

    @device
    def _indices(self, start: Any) -> Items:
        # In 64 bits they cannot wrap, so neighbouring accesses merge into one instruction.
        first = i64(start) + i64(self.first)
        return tuple(first + k * self.stride for k in unroll(self.length))

    @device
    def load(self, source: Any, start: Any, valid: Any, default: Any) -> Items:
        if valid is None or valid >= self.tile_size:
            return tuple(read(source, index) for index in self._indices(start))
        items = [read(source, i64(start) + minimum(place, valid - 1)) for place in self.places()]
        if default is None:
            return tuple(items)
        return tuple(
            select(place < valid, item, typed_like(item, default))
            for place, item in zip(self.places(), items, strict=True)
        )

    @device
    def store(self, sink: Any, items: Items, start: Any, valid: Any) -> None:
        if valid is None or valid >= self.tile_size:
            for index, item in zip(self._indices(start), items, strict=True):
                write(sink, index, item)
        else:
            for place, item in zip(self.places(), items, strict=True):
                if place < valid:
                    write(sink, i64(start) + place, item)


@device
def dealt(arrangement: str, length: int, thread: Any, threads: int, wave: int) -> Layout:
    size = threads * length
    if arrangement == "blocked":
        return Layout(thread * length, 1, length, size)
    if arrangement == "striped":
        return Layout(thread, threads, length, size)
    assert arrangement == "warp_striped", (
        f"an arrangement is 'blocked', 'striped' or 'warp_striped', not {arrangement!r}"
    )
    return Layout((thread & -wave) * length + thread % wave, wave, length, size)
