"""The tables of an ELF file, with every range checked against the file's length."""

import io
import mmap
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from rukh.errors import CodeObjectError

MAGIC = b"\x7fELF"
MAX_SEGMENTS = 256
MAX_SECTIONS = 1 << 18

Buffer = bytes | mmap.mmap


def cut(data: memoryview, offset: int, size: int, what: str) -> memoryview:
    """`size` bytes from `offset`, which must all be there."""
    if offset + size > len(data):
        raise CodeObjectError(
            f"truncated or corrupt: {what} ends at byte {offset + size}, "
            f"but there are only {len(data)} bytes"
        )
    return data[offset : offset + size]


@dataclass(frozen=True)
class Section:
    name_offset: int
    kind: str | int
    offset: int
    size: int
    link: int
    allocated: bool


class Elf:
    """Reads the headers alone. pyelftools' section objects would trust the counts within."""

    def __init__(self, data: Buffer) -> None:
        self.data = memoryview(data)
        cut(self.data, 0, 64, "the ELF header")
        stream: Any = io.BytesIO(data) if isinstance(data, bytes) else data
        try:
            self._file = ELFFile(stream)
            self._section_count = self._file.num_sections()
            self._names_index = self._file.get_shstrndx()
        except (ELFError, OverflowError, TypeError, ValueError) as error:
            raise CodeObjectError(
                f"truncated or corrupt: the ELF headers cannot be read ({error})"
            ) from None
        self.header: Any = self._file.header
        if self._file.elfclass != 64 or not self._file.little_endian:
            raise CodeObjectError("only 64-bit little-endian ELF files hold GPU code")

    def _table(self, layout: Any, offset: int, count: int, limit: int, what: str) -> list[Any]:
        if count > limit:
            raise CodeObjectError(f"the ELF file has {count} {what}s; the limit is {limit}")
        size = layout.sizeof()
        stream = io.BytesIO(cut(self.data, offset, count * size, f"the {what} table"))
        return [layout.parse_stream(stream) for _ in range(count)]

    @cached_property
    def program_headers(self) -> list[Any]:
        layout, header = self._file.structs.Elf_Phdr, self.header
        return self._table(layout, header.e_phoff, header.e_phnum, MAX_SEGMENTS, "segment")

    @cached_property
    def sections(self) -> list[Section]:
        layout, offset = self._file.structs.Elf_Shdr, self.header.e_shoff
        return [
            Section(h.sh_name, h.sh_type, h.sh_offset, h.sh_size, h.sh_link, bool(h.sh_flags & 2))
            for h in self._table(layout, offset, self._section_count, MAX_SECTIONS, "section")
        ]

    def section(self, index: int) -> Section:
        if index >= len(self.sections):
            raise CodeObjectError(f"corrupt: there is no section {index}")
        return self.sections[index]

    def contents(self, section: Section) -> memoryview:
        return cut(self.data, section.offset, section.size, "a section")

    def named(self, name: str) -> list[Section]:
        """The sections of that name that have contents in the file."""
        if not self.sections:
            return []
        names, wanted = self.contents(self.section(self._names_index)), name.encode() + b"\0"
        return [
            section
            for section in self.sections
            if section.kind != "SHT_NOBITS"
            and names[section.name_offset : section.name_offset + len(wanted)] == wanted
        ]
