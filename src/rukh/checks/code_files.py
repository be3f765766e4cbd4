"""The files of one process's loaded code objects, which have the line tables that memory lacks."""

import struct
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from rukh.engine import AddressSpace

if TYPE_CHECKING:  # a program on stock ROCr need not wait for it to load
    from rukh.hsa import Executable

MAX_FILE_BYTES = 1 << 30  # a larger code object has no source lines
_HEAD_BYTES = 256  # the ELF header and the first program headers
_ELF_HEADER = struct.Struct("<40xQ10xH2xH")  # where sections' headers are, their size, the names'
_SECTION_HEADER = struct.Struct("<24xQQ")  # its offset and size


class CodeFiles:
    def __init__(self) -> None:
        self._files: dict[int, bytes] = {}  # by where they are loaded

    def loaded(self, base: int, size: int, read: Callable[[int, int], bytes]) -> None:
        """`read` takes an offset in the file and a size. Only a file with line tables is read in
        full, and kept until other code takes its place."""
        self.unloaded(base)
        with suppress(OSError, struct.error):
            if size <= MAX_FILE_BYTES and b".debug_line\0" in _section_names(size, read):
                self._files[base] = read(0, size)

    def loaded_here(self, executable: "Executable") -> None:
        """For code that a runtime in this process has loaded."""
        data = executable.code.data
        self.loaded(executable.allocation.address, len(data), lambda at, n: data[at : at + n])

    def unloaded(self, base: int) -> None:
        self._files.pop(base, None)

    def file_at(self, space: AddressSpace, base: int) -> bytes:
        """Empty if there is none, or if other code has been put there without a call here."""
        file = self._files.get(base, b"")
        return file if file and file.startswith(space.read_some(base, _HEAD_BYTES)) else b""


def _section_names(size: int, read: Callable[[int, int], bytes]) -> bytes:
    def within(offset: int, count: int) -> bytes:
        return read(offset, count) if offset + count <= size else b""

    headers, header_bytes, index = _ELF_HEADER.unpack(within(0, _ELF_HEADER.size))
    header = within(headers + index * header_bytes, _SECTION_HEADER.size)
    return within(*_SECTION_HEADER.unpack(header))
