"""One linked AMD GPU ELF file, of code object version 4, 5 or 6."""

import struct
from collections.abc import Iterator, KeysView
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from rukh.codeobj.descriptor import DESCRIPTOR_BYTES, KernelDescriptor
from rukh.codeobj.elf import MAGIC, Elf, Section, cut
from rukh.codeobj.metadata import KernelMetadata, Record, kernel_records
from rukh.codeobj.names import shown_name
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError
from rukh.text import printable

_OSABI_HSA = 64
_METADATA_NOTE = (b"AMDGPU\0", 32)
_NOTE = struct.Struct("<III")
_SYMBOL = struct.Struct("<IBxHQQ")
_RELOCATION = struct.Struct("<QIIq")
_STT_OBJECT, _STT_FUNC, _STB_WEAK, _SHN_UNDEF, _SHN_ABS = 1, 2, 2, 0, 0xFFF1
# Names may share their tails, but no honest file's names add up to this many times its size.
_MAX_NAME_SHARING = 16

_RELATIVE64 = 13
# For each type of dynamic relocation: how far the address is shifted right, and the bytes stored.
_RELOCATION_FIELDS = {1: (0, 4), 2: (32, 4), 3: (0, 8), 6: (0, 4), _RELATIVE64: (0, 8)}


@dataclass(frozen=True)
class Segment:
    address: int
    size: int  # in memory; whatever `data` does not cover is zero
    data: memoryview
    writable: bool
    executable: bool


class Symbol(NamedTuple):
    name: str
    value: int
    size: int
    info: int
    section: int

    @property
    def defined(self) -> bool:
        return self.section != _SHN_UNDEF

    @property
    def is_variable(self) -> bool:
        return self.defined and self.info & 0xF == _STT_OBJECT and not self.name.endswith(".kd")


@dataclass(frozen=True)
class Relocation:
    address: int
    kind: int
    symbol: Symbol
    addend: int

    def patch(self, base: int) -> bytes:
        """What belongs at `address` once the code object is loaded at `base`."""
        symbol = self.symbol
        if self.kind == _RELATIVE64:
            target = base
        elif symbol.defined:
            target = symbol.value + (0 if symbol.section == _SHN_ABS else base)
        elif symbol.info >> 4 == _STB_WEAK:
            target = 0
        else:
            raise CodeObjectError(
                f"the code object uses {symbol.name!r} but does not define it; link its library in"
            )
        shift, size = _RELOCATION_FIELDS[self.kind]
        return (((target + self.addend) >> shift) % (1 << 8 * size)).to_bytes(size, "little")


def _round_up(value: int) -> int:
    return value + -value % 4


class CodeObject:
    """The headers are checked at once; metadata, symbols and relocations when first used."""

    def __init__(self, data: bytes) -> None:
        if not data.startswith(MAGIC):
            raise CodeObjectError("not a code object: it does not begin as an ELF file does")
        self.data = data
        self._elf = Elf(data)
        header = self._elf.header
        if header.e_machine != "EM_AMDGPU" or data[7] != _OSABI_HSA:
            raise CodeObjectError("not a code object for amdgcn-amd-amdhsa")
        if header.e_type != "ET_DYN":
            raise CodeObjectError("the code object is not linked; link it with `ld.lld -shared`")
        self.version = data[8] + 2
        if not 4 <= self.version <= 6:
            raise CodeObjectError(
                f"code object version {self.version} is not supported; versions 4 to 6 are"
            )
        self.target = TargetId.from_elf_flags(header.e_flags)
        self.segments = tuple(self._read_segments())
        if not self.segments or not self._elf.sections:
            raise CodeObjectError("corrupt: the code object has no segments or no sections")

    def _read_segments(self) -> Iterator[Segment]:
        end = 0
        for header in self._elf.program_headers:
            if header.p_type != "PT_LOAD":
                continue
            if header.p_vaddr < end or header.p_filesz > header.p_memsz:
                raise CodeObjectError("corrupt: segments overlap or are out of order")
            end = header.p_vaddr + header.p_memsz
            data = cut(self._elf.data, header.p_offset, header.p_filesz, "a segment")
            writable, executable = bool(header.p_flags & 2), bool(header.p_flags & 1)
            yield Segment(header.p_vaddr, header.p_memsz, data, writable, executable)

    @property
    def memory_bytes(self) -> int:
        """The address range that it takes once loaded."""
        return self.segments[-1].address + self.segments[-1].size

    def segment_at(self, address: int, size: int, what: str) -> Segment:
        for segment in self.segments:
            if segment.address <= address <= segment.address + segment.size - size:
                return segment
        raise CodeObjectError(f"corrupt: {what} lies outside the code object's segments")

    def _sections(self, kind: str) -> list[Section]:
        found = [s for s in self._elf.sections if s.kind == kind and s.allocated]
        if sum(section.size for section in found) > len(self._elf.data):
            raise CodeObjectError("corrupt: sections are larger than the file")
        return found

    def _entries(self, section: Section, layout: struct.Struct) -> Iterator[tuple[int, ...]]:
        if section.size % layout.size:
            raise CodeObjectError("corrupt: a table ends in the middle of an entry")
        return layout.iter_unpack(self._elf.contents(section))

    @cached_property
    def _records(self) -> dict[str, Record]:
        records: dict[str, Record] = {}
        for section in self._sections("SHT_NOTE"):
            notes, at = self._elf.contents(section), 0
            while at < len(notes):
                name_size, size, kind = _NOTE.unpack(cut(notes, at, _NOTE.size, "a note"))
                name = cut(notes, at + _NOTE.size, name_size, "a note")
                at += _NOTE.size + _round_up(name_size)
                if (bytes(name), kind) == _METADATA_NOTE:
                    records |= kernel_records(cut(notes, at, size, "the metadata"))
                at += _round_up(size)
        return records

    @property
    def kernel_names(self) -> KeysView[str]:
        return self._records.keys()

    @property
    def initializers(self) -> list[str]:
        """The kernels that run the constructors of global variables."""
        return [name for name, record in self._records.items() if record.get(".kind") == "init"]

    def record(self, name: str) -> Record:
        """All of a kernel's metadata, unchecked."""
        return self._records[name]

    def kernel(self, name: str) -> KernelMetadata:
        return KernelMetadata.from_record(self._records[name])

    def _read_symbols(self, tables: list[Section]) -> list[Symbol]:
        symbols = []
        budget = _MAX_NAME_SHARING * len(self._elf.data)
        for section in tables[:1]:
            names = bytes(self._elf.contents(self._elf.section(section.link)))
            for start, info, index, value, size in self._entries(section, _SYMBOL):
                end = names.find(0, start)
                budget -= end - start
                if end < 0 or budget < 0:
                    raise CodeObjectError("corrupt: the symbols' names cannot be read")
                name = names[start:end].decode(errors="replace")
                symbols.append(Symbol(name, value, size, info, index))
        return symbols

    @cached_property
    def _symbol_table(self) -> list[Symbol]:
        return self._read_symbols(self._sections("SHT_DYNSYM"))

    @cached_property
    def functions(self) -> list[Symbol]:
        """The kernels and, unless the file has been stripped, the functions that they call."""
        full = [section for section in self._elf.sections if section.kind == "SHT_SYMTAB"]
        symbols = self._read_symbols(full) if full else self._symbol_table
        return [symbol for symbol in symbols if symbol.defined and symbol.info & 0xF == _STT_FUNC]

    @cached_property
    def symbols(self) -> dict[str, Symbol]:
        """What the code object defines and exports."""
        return {symbol.name: symbol for symbol in self._symbol_table if symbol.defined}

    def contents(self, symbol: str, size: int | None = None) -> bytes:
        """The bytes that the file has at a symbol: all of its own, unless `size` is given."""
        if symbol not in self.symbols:
            raise CodeObjectError(f"corrupt: the symbol {shown_name(symbol)} is missing")
        address = self.symbols[symbol].value
        size = self.symbols[symbol].size if size is None else size
        what = printable(symbol)
        segment = self.segment_at(address, size, what)
        return bytes(cut(segment.data, address - segment.address, size, what))

    def descriptor(self, symbol: str) -> KernelDescriptor:
        descriptor = KernelDescriptor.parse(self.contents(symbol, DESCRIPTOR_BYTES))
        entry = self.symbols[symbol].value + descriptor.kernel_code_entry_byte_offset
        if not self.segment_at(entry, 4, f"the code of {printable(symbol)}").executable:
            raise CodeObjectError(f"corrupt: {shown_name(symbol)} does not point at code")
        return descriptor

    @cached_property
    def relocations(self) -> list[Relocation]:
        relocations = []
        for section in self._sections("SHT_RELA"):
            for address, kind, symbol, addend in self._entries(section, _RELOCATION):
                if kind == 0:
                    continue
                if kind not in _RELOCATION_FIELDS:
                    raise CodeObjectError(f"relocation type {kind} is not one that loaders apply")
                if symbol >= len(self._symbol_table):
                    raise CodeObjectError("corrupt: a relocation names no symbol")
                self.segment_at(address, _RELOCATION_FIELDS[kind][1], "a relocation")
                relocations.append(Relocation(address, kind, self._symbol_table[symbol], addend))
        return relocations
