"""Arrays of `rukh_record`s, one for each instruction, and an index of them by address."""

import struct
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any

from rukh.analysis.decode_cache import CodeAddress
from rukh.engine.cpu._native import ffi

RECORD_BYTES: int = ffi.sizeof("rukh_record")
_CODES = {struct.calcsize(code): code for code in "BHIQ"}
_PAGE_BITS = 10


@cache
def _layout(name: str) -> tuple[str, slice]:
    about = dict(ffi.typeof("rukh_record").fields)[name]
    size = ffi.sizeof(about.type)
    return _CODES[size], slice(about.offset // size, None, RECORD_BYTES // size)


def column(records: memoryview, name: str) -> memoryview:
    """One field of every record in some bytes, as integers that can be read and written."""
    code, items = _layout(name)
    return records.cast(code)[items]  # type: ignore[call-overload, no-any-return]


@dataclass(eq=False)
class Stretch:
    """Consecutive instructions. One more record follows theirs, and leads to the next address."""

    number: int  # among its kernel's
    records: Any
    branches: list[int] = field(default_factory=list)  # the records that have a fixed target
    approximate: dict[int, tuple[str, ...]] = field(default_factory=dict)  # mnemonics, by record
    noted: list[int] = field(default_factory=list)  # those that Python must hear of, in any process
    notes: dict[int, bytes] = field(default_factory=dict)  # an observer's, by record
    owner: Any = None  # the array that `records` is a slice of, if it is one

    def __len__(self) -> int:
        return len(self.records) - 1

    def column(self, name: str) -> memoryview:
        return column(memoryview(ffi.buffer(self.records))[:-RECORD_BYTES], name)

    def clear(self, name: str) -> None:
        field = self.column(name)
        field[:] = array(field.format, bytes(field.nbytes))

    @cached_property
    def pcs(self) -> memoryview:
        return self.column("pc")

    @property
    def addresses(self) -> list[CodeAddress]:
        return list(map(CodeAddress, self.pcs, self.column("mode")))

    def target(self, index: int) -> CodeAddress:
        """Where one of its `branches` goes."""
        record = self.records[index].target
        return CodeAddress(record.pc, record.mode)


class Places:
    """The stretch and the number of each instruction's record. It holds nothing for each
    instruction, since a kernel from the cache may have thousands that are never looked for."""

    def __init__(self) -> None:
        self._by_page = defaultdict[int, list[Stretch]](list)
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def add(self, stretch: Stretch) -> None:
        first, last = stretch.records[0].pc, stretch.records[len(stretch) - 1].pc
        for page in range(first >> _PAGE_BITS, (last >> _PAGE_BITS) + 1):
            self._by_page[page].append(stretch)
        self._count += len(stretch)

    def at(self, pc: int) -> Iterator[tuple[Stretch, int]]:
        """One for each value of MODE that the instruction has been decoded for."""
        for stretch in self._by_page.get(pc >> _PAGE_BITS, ()):
            index = bisect_left(stretch.pcs, pc)
            if index < len(stretch.pcs) and stretch.pcs[index] == pc:
                yield stretch, index

    def pcs_near(self, address: CodeAddress, reach: int) -> set[int]:
        """The pcs, for that value of MODE, of all records within so many bytes after it."""
        pages = range(address.pc >> _PAGE_BITS, (address.pc + reach >> _PAGE_BITS) + 1)
        near = {stretch for page in pages for stretch in self._by_page.get(page, ())}
        return set[int]().union(*(it.pcs for it in near if it.records[0].mode == address.mode))

    def get(self, address: CodeAddress) -> tuple[Stretch, int] | None:
        for stretch, index in self.at(address.pc):
            if stretch.records[index].mode == address.mode:
                return stretch, index
        return None

    def __contains__(self, address: CodeAddress) -> bool:
        return self.get(address) is not None

    def __getitem__(self, address: CodeAddress) -> tuple[Stretch, int]:
        if (place := self.get(address)) is None:
            raise KeyError(address)
        return place
