"""A first-fit allocator of offsets."""

from bisect import bisect


class FreeRanges:
    """The parts of a range that are not in use, in order, with neighbours joined."""

    def __init__(self, start: int, size: int) -> None:
        self._ranges = [(start, start + size)]
        self._unused = start  # no offset from here on has ever been taken

    def take(self, size: int, may_reuse: bool) -> int | None:
        """The lowest offset with room; unless `may_reuse`, the lowest that was never taken."""
        lowest = 0 if may_reuse else self._unused
        first = 0 if may_reuse else max(len(self._ranges) - 1, 0)
        for index in range(first, len(self._ranges)):
            start, end = self._ranges[index]
            offset = max(start, lowest)
            if offset + size <= end:
                rest = (start, offset), (offset + size, end)
                self._ranges[index : index + 1] = [(low, high) for low, high in rest if low < high]
                self._unused = max(self._unused, offset + size)
                return offset
        return None

    def give_back(self, offset: int, size: int) -> None:
        start, end = offset, offset + size
        index = bisect(self._ranges, (start, end))
        if index < len(self._ranges) and self._ranges[index][0] == end:
            _, end = self._ranges.pop(index)
        if index and self._ranges[index - 1][1] == start:
            index -= 1
            start, _ = self._ranges.pop(index)
        self._ranges.insert(index, (start, end))
