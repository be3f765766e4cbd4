"""Links one AMDGPU object file into a code object, as `ld.lld -shared` would.

Layouts are the System V gABI's, and relocations those of LLVM's AMDGPUUsage page. A section's
address is its offset in the file, so each segment begins a page.
"""

import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from elftools.elf.hash import ELFHashTable

from rukh.errors import CompileError

_HEADER = struct.Struct("<16sHHIQQQIHHHHHH")
_SECTION = struct.Struct("<IIQQQQIIQQ")
_SEGMENT = struct.Struct("<IIQQQQQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_DYNAMIC_ENTRY = struct.Struct("<qQ")
_PAGE = 0x1000

_ET_DYN = 3
_PROGBITS, _SYMTAB, _STRTAB, _RELA, _HASH, _DYNAMIC, _NOTE, _NOBITS = range(1, 9)
_DYNSYM = 11
_WRITE, _ALLOC, _EXECUTE = 1, 2, 4
_PT_LOAD, _PT_DYNAMIC, _PT_NOTE, _PT_PHDR = 1, 2, 4, 6
_DT_HASH, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT = 4, 5, 6, 10, 11
_DT_RELA, _DT_RELASZ, _DT_RELAENT = 7, 8, 9
_ABS64, _RELATIVE64 = 3, 13
_STT_SECTION, _SHN_ABS = 3, 0xFFF1
# Each segment's section flags and its own: read, read and execute, read and write.
_LOADS = {_ALLOC: 4, _ALLOC | _EXECUTE: 5, _ALLOC | _WRITE: 6}

# For each type: whether it is relative to its own place, the shift right, and the bytes stored.
_RELOCATIONS = {
    **{1: (False, 0, 4), 2: (False, 32, 4), 3: (False, 0, 8), 6: (False, 0, 4)},
    **{4: (True, 0, 4), 5: (True, 0, 8), 10: (True, 0, 4), 11: (True, 32, 4)},
}


@dataclass(eq=False)
class _Section:
    name: bytes
    kind: int
    flags: int
    data: bytearray = field(default_factory=bytearray)
    alignment: int = 8
    entry_bytes: int = 0
    link: "_Section | None" = None
    info: int = 0
    zeros: int = 0  # the size of a section that takes no room in the file
    offset: int = 0

    @property
    def size(self) -> int:
        return len(self.data) + self.zeros

    @property
    def address(self) -> int:
        return self.offset if self.flags & _ALLOC else 0

    def add_string(self, text: bytes) -> int:
        self.data += text + b"\0"
        return len(self.data) - len(text) - 1


class _Symbol(NamedTuple):
    name: bytes
    info: int
    other: int
    section: int
    value: int
    size: int


def _string(table: bytes | bytearray, start: int) -> bytes:
    return bytes(table[start : table.index(0, start)])


def _read(data: bytes) -> tuple[list[_Section], list[_Symbol]]:
    *_, table, _, _, _, _, _, count, names_index = _HEADER.unpack_from(data)
    headers = list(_SECTION.iter_unpack(data[table : table + count * _SECTION.size]))
    names = data[headers[names_index][4] :]
    sections = [
        _Section(
            _string(names, name),
            kind,
            flags,
            bytearray(b"" if kind == _NOBITS else data[at : at + size]),
            align,
            entry,
            None,
            info,
            size if kind == _NOBITS else 0,
        )
        for name, kind, flags, _, at, size, _, info, align, entry in headers
    ]
    index = next(i for i, section in enumerate(sections) if section.kind == _SYMTAB)
    strings = sections[headers[index][6]].data
    entries = _SYMBOL.iter_unpack(sections[index].data)
    return sections, [_Symbol(_string(strings, name), *rest) for name, *rest in entries]


def _hash_table(symbols: list[_Symbol]) -> bytearray:
    count = len(symbols) + 1
    buckets, chains = [0] * count, [0] * count
    for index, symbol in enumerate(symbols, 1):
        bucket = ELFHashTable.elf_hash(symbol.name) % count
        chains[index], buckets[bucket] = buckets[bucket], index
    return bytearray(struct.pack(f"<{2 + 2 * count}I", count, count, *buckets, *chains))


class _Linker:
    def __init__(self, data: bytes) -> None:
        self._header = list(_HEADER.unpack_from(data))
        self._inputs, self._symbols = _read(data)
        kept = [s for s in self._inputs if s.kind in (_PROGBITS, _NOTE, _NOBITS) and s.size]
        named = [s for s in self._symbols[1:] if s.info & 0xF != _STT_SECTION]
        for symbol in named:
            if not symbol.section:
                raise CompileError(f"the code needs {symbol.name.decode()}, which nothing defines")
        placed = [s for s in named if s.section < _SHN_ABS and self._inputs[s.section] in kept]
        exported = [symbol for symbol in placed if symbol.info >> 4]

        self._tables: dict[_Section, list[tuple[int, _Symbol]]] = {}
        dynsym = self._symbol_table(b".dynsym", _DYNSYM, b".dynstr", _ALLOC, exported)
        symtab = self._symbol_table(b".symtab", _SYMTAB, b".strtab", 0, placed)
        assert dynsym.link and symtab.link
        hashes = _Section(b".hash", _HASH, _ALLOC, _hash_table(exported), 4, 4, dynsym)
        self._pointed_at = {_DT_SYMTAB: dynsym, _DT_STRTAB: dynsym.link, _DT_HASH: hashes}
        self._sizes = {_DT_SYMENT: _SYMBOL.size, _DT_STRSZ: len(dynsym.link.data)}
        # Addresses in data are known only to the loader.
        count = sum(bool(s.flags & _ALLOC) and kind == _ABS64 for s, _, kind, *_ in self._fixes())
        if count:
            space = bytearray(_RELOCATION.size * count)
            table = _Section(b".rela.dyn", _RELA, _ALLOC, space, 8, _RELOCATION.size, dynsym)
            self._pointed_at[_DT_RELA] = table
            self._sizes |= {_DT_RELASZ: len(space), _DT_RELAENT: _RELOCATION.size}
        entries = bytearray(_DYNAMIC_ENTRY.size * (len(self._pointed_at) + len(self._sizes) + 1))
        self._dynamic = _Section(
            b".dynamic", _DYNAMIC, _ALLOC | _WRITE, entries, 8, _DYNAMIC_ENTRY.size, dynsym.link
        )
        self._names = _Section(b".shstrtab", _STRTAB, 0, bytearray(1), 1)
        made = [*self._pointed_at.values(), self._dynamic, symtab, symtab.link, self._names]
        order = [*_LOADS, 0]
        self._sections = sorted(
            kept + made,
            key=lambda s: (order.index(s.flags & 7), s.kind != _NOTE, s.kind == _NOBITS),
        )

    def _symbol_table(
        self, name: bytes, kind: int, strings_name: bytes, flags: int, symbols: list[_Symbol]
    ) -> _Section:
        strings = _Section(strings_name, _STRTAB, flags, bytearray(1), 1)
        first_global = 1 + sum(not symbol.info >> 4 for symbol in symbols)
        space = bytearray(_SYMBOL.size * (len(symbols) + 1))
        table = _Section(name, kind, flags, space, 8, _SYMBOL.size, strings, first_global)
        self._tables[table] = [(strings.add_string(symbol.name), symbol) for symbol in symbols]
        return table

    def _index(self, section: _Section | None) -> int:
        return self._sections.index(section) + 1 if section else 0

    def _address(self, symbol: _Symbol) -> int:
        absolute = symbol.section in (0, _SHN_ABS)
        return symbol.value + (0 if absolute else self._inputs[symbol.section].address)

    def _fixes(self) -> Iterator[tuple[_Section, int, int, _Symbol, int]]:
        """Each relocation's section, place, type, symbol and addend."""
        for table in (section for section in self._inputs if section.kind == _RELA):
            for at, kind, symbol, addend in _RELOCATION.iter_unpack(table.data):
                yield self._inputs[table.info], at, kind, self._symbols[symbol], addend

    def _relocate(self) -> None:
        for_loader = []
        for section, at, kind, symbol, addend in self._fixes():
            value = self._address(symbol) + addend
            if section.address and kind == _ABS64:
                for_loader.append(_RELOCATION.pack(section.address + at, _RELATIVE64, 0, value))
                continue
            # Compiled code is position-independent.
            if kind not in _RELOCATIONS or (section.address and not _RELOCATIONS[kind][0]):
                raise CompileError(f"relocation type {kind} is not supported")
            relative, shift, size = _RELOCATIONS[kind]
            value -= section.address + at if relative else 0
            section.data[at : at + size] = ((value >> shift) % 256**size).to_bytes(size, "little")
        if for_loader:
            self._pointed_at[_DT_RELA].data[:] = b"".join(for_loader)

    def _fill_tables(self) -> None:
        for table, symbols in self._tables.items():
            table.data[_SYMBOL.size :] = b"".join(
                _SYMBOL.pack(
                    name,
                    s.info,
                    s.other,
                    self._index(self._inputs[s.section]),
                    self._address(s),
                    s.size,
                )
                for name, s in symbols
            )
        entries = {tag: section.address for tag, section in self._pointed_at.items()}
        entries |= {**self._sizes, 0: 0}
        self._dynamic.data[:] = b"".join(_DYNAMIC_ENTRY.pack(*entry) for entry in entries.items())

    def _segments(self) -> list[bytes]:
        def segment(kind: int, flags: int, start: int, end: int, align: int, top: int = 0) -> bytes:
            """It ends in the file at `end`, and in memory at `top` if that is later."""
            return _SEGMENT.pack(
                kind, flags, *[start] * 3, end - start, max(end, top) - start, align
            )

        segments = []
        for flags, access in _LOADS.items():
            members = [section for section in self._sections if section.flags & 7 == flags]
            if members:
                start, top = members[0].offset, members[-1].offset + members[-1].size
                end = max(s.offset + s.size for s in members if s.kind != _NOBITS)
                segments.append(segment(_PT_LOAD, access, start - start % _PAGE, end, _PAGE, top))
        for kind, access, s in (_PT_DYNAMIC, 6, self._dynamic), (_PT_NOTE, 4, self._sections[0]):
            segments.append(segment(kind, access, s.offset, s.offset + len(s.data), s.alignment))
        end = _HEADER.size + _SEGMENT.size * (len(segments) + 1)
        return [segment(_PT_PHDR, 4, _HEADER.size, end, 8), *segments]

    def link(self) -> bytes:
        names = [self._names.add_string(section.name) for section in self._sections]
        at = top = _HEADER.size + _SEGMENT.size * len(self._segments())
        flags = _ALLOC
        for section in self._sections:
            begins_segment = section.flags & _ALLOC and section.flags & 7 != flags
            start = top if section.zeros else at
            section.offset = start + -start % max(
                _PAGE * bool(begins_segment), section.alignment, 1
            )
            top, flags = section.offset + section.size, section.flags & 7
            at = at if section.zeros else top
        self._relocate()
        self._fill_tables()

        table, segments = at + -at % 8, self._segments()
        identity, _, machine, version, *_, elf_flags = self._header[:8]
        image = bytearray(
            _HEADER.pack(
                *(identity, _ET_DYN, machine, version, 0, _HEADER.size, table, elf_flags),
                *(_HEADER.size, _SEGMENT.size, len(segments)),
                *(_SECTION.size, len(self._sections) + 1, self._index(self._names)),
            )
        )
        image += b"".join(segments)
        for section in (section for section in self._sections if not section.zeros):
            image += bytes(section.offset - len(image)) + section.data
        image += bytes(table + _SECTION.size - len(image))
        for name, s in zip(names, self._sections, strict=True):
            image += _SECTION.pack(
                *(name, s.kind, s.flags, s.address, s.offset, s.size),
                *(self._index(s.link), s.info, s.alignment, s.entry_bytes),
            )
        return bytes(image)


def link(data: bytes) -> bytes:
    """The object must be LLVM's own output, for one or more kernels."""
    return _Linker(data).link()
