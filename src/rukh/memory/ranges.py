"""A map from ranges of addresses to values."""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterator
from typing import Generic, TypeVar

_Value = TypeVar("_Value")


class RangeMap(Generic[_Value]):
    """Its ranges must not overlap. It iterates over the values by address, and has no lock."""

    def __init__(self) -> None:
        self._starts: list[int] = []  # sorted
        self._entries: dict[int, tuple[int, _Value]] = {}  # each range's end and value, by start

    def __iter__(self) -> Iterator[_Value]:
        return (self._entries[start][1] for start in self._starts)

    def __len__(self) -> int:
        return len(self._starts)

    def copy(self) -> "RangeMap[_Value]":
        made = RangeMap[_Value]()
        made._starts, made._entries = self._starts.copy(), self._entries.copy()
        return made

    def add(self, start: int, size: int, value: _Value) -> None:
        """Replaces any range that has the same start."""
        if start not in self._entries:
            insort(self._starts, start)
        self._entries[start] = start + size, value

    def remove(self, start: int) -> _Value:
        _, value = self._entries.pop(start)
        del self._starts[bisect_left(self._starts, start)]
        return value

    def drain(self) -> list[_Value]:
        """Removes all the ranges, and gives their values."""
        values = list(self)
        self._starts, self._entries = [], {}
        return values

    def count_before(self, address: int) -> int:
        """How many ranges start below the address."""
        return bisect_left(self._starts, address)

    def starting_at(self, start: int) -> _Value | None:
        return self._entries[start][1] if start in self._entries else None

    def find(self, address: int, size: int = 1) -> _Value | None:
        """The value of the range that holds all of these bytes."""
        if index := bisect_right(self._starts, address):
            end, value = self._entries[self._starts[index - 1]]
            if address + size <= end:
                return value
        return None

    def overlapping(self, address: int, size: int) -> list[_Value]:
        """The values of the ranges that hold any of these bytes."""
        first = max(bisect_right(self._starts, address) - 1, 0)
        starts = self._starts[first : bisect_left(self._starts, address + size)]
        return [value for end, value in map(self._entries.__getitem__, starts) if address < end]

    def pieces(self, address: int, size: int) -> list[tuple[int, int, _Value | None]]:
        """The start, size and value of each part of a span. A gap's value is None."""
        found: list[tuple[int, int, _Value | None]] = []
        first, stop = max(bisect_right(self._starts, address) - 1, 0), address + size
        for start in self._starts[first : bisect_left(self._starts, stop)]:
            end, value = self._entries[start]
            start, end = max(start, address), min(end, stop)
            if start > address:
                found.append((address, start - address, None))
            if end > start:
                found.append((start, end - start, value))
                address = end
        if address < stop:
            found.append((address, stop - address, None))
        return found

    def cut_out(self, address: int, size: int) -> list[tuple[int, int, _Value]]:
        """Empties a span, and gives what was there. A range across its edge keeps the rest."""
        self._split(address)
        self._split(address + size)
        pieces = self.pieces(address, size)
        return [(at, length, self.remove(at)) for at, length, value in pieces if value is not None]

    def _split(self, address: int) -> None:
        if index := bisect_left(self._starts, address):
            start = self._starts[index - 1]
            end, value = self._entries[start]
            if address < end:
                self._entries[start] = address, value
                self.add(address, end - address, value)
