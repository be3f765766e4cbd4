"""The host's calls that led to a launch or an allocation. They get names only if they are shown."""

import struct
import sys
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache, partial
from pathlib import Path, PurePath
from typing import NamedTuple, Protocol

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from rukh.checks.source import Source
from rukh.codeobj.names import shown_name
from rukh.kfd.procfs import MappedFile, mapped_file
from rukh.text import printable

MOST_FRAMES = 32
_MOST_BYTES_FOR_LINES = 1 << 28  # of a program or library
_SYMBOL = struct.Struct("<IB3xQQ")  # name, kind, address, size
_FUNCTION = 2
_OWN_PACKAGE = f"{Path(__file__).parents[1]}/"
# Libraries that lie between a program and the GPU, or below its `main`.
_PLUMBING: tuple[str, ...] = (
    "_preload",
    "_hsa.",
    "libhsa-runtime",
    "libamdhip64",
    "libc.so",
    "libc-",
    "ld-linux",
)
_PLUMBING += "libasan", "libtsan", "libclang_rt"  # which intercept `backtrace`
_HIPS_HEADER = "hip_runtime_api.h"  # whose templates wrap `hipMalloc` and its like


@dataclass(frozen=True)
class Frame:
    function: str  # empty if it is unknown
    file: str | None
    line: int | None
    module: str  # the program or library; empty for Python's code
    offset: int = 0  # of the call, in that

    @property
    def place(self) -> str:
        if self.file is None:
            return f"{PurePath(self.module).name}+{self.offset:#x}"
        return f"{self.file}:{self.line}"

    def __str__(self) -> str:
        return printable(f"{self.function} ({self.place})" if self.function else self.place)


class Backtrace(Protocol):
    def frames(self) -> tuple[Frame, ...]:
        """Innermost first."""


class PythonBacktrace(NamedTuple):
    calls: tuple[tuple[str, str, int], ...]  # each function, file and line

    @classmethod
    def here(cls) -> "PythonBacktrace":
        """Of the calling thread, without Rukh's own calls."""
        calls, frame = list[tuple[str, str, int]](), sys._getframe().f_back
        while frame and len(calls) < MOST_FRAMES:
            code = frame.f_code
            if not code.co_filename.startswith(_OWN_PACKAGE):
                calls.append((code.co_qualname, code.co_filename, frame.f_lineno))
            frame = frame.f_back
        return cls(tuple(calls))

    def frames(self) -> tuple[Frame, ...]:
        return tuple(Frame(*call, module="") for call in self.calls)


class _Module:
    """A program or a library. One that cannot be read has no names."""

    def __init__(self, mapped: MappedFile) -> None:
        self._path, self._readable = mapped
        self._names, self._has_lines = b"", False
        self._segments: list[tuple[int, int, int]] = []  # each offset, size and address
        self._functions: list[tuple[int, int, int]] = []  # each address, size and name
        with suppress(OSError, ELFError, struct.error), open(self._readable, "rb") as file:
            elf = ELFFile(file)
            loaded = elf.iter_segments("PT_LOAD")
            self._segments = [(it["p_offset"], it["p_filesz"], it["p_vaddr"]) for it in loaded]
            is_small = elf.stream_len <= _MOST_BYTES_FOR_LINES
            self._has_lines = is_small and elf.has_section(".debug_line")
            for table in (*elf.iter_sections("SHT_SYMTAB"), *elf.iter_sections("SHT_DYNSYM"))[:1]:
                self._names = elf.get_section(table["sh_link"]).data()
                self._functions = sorted(
                    (address, size, name)
                    for name, kind, address, size in _SYMBOL.iter_unpack(table.data())
                    if kind % 16 == _FUNCTION
                )

    @cached_property
    def _source(self) -> Source:
        with suppress(OSError):
            return Source(Path(self._readable).read_bytes() if self._has_lines else b"")
        return Source(b"")

    def frames(self, offset: int) -> Iterator[Frame]:
        """Of the call that is at that offset in the file: more than one if it was inlined."""
        moves = (to - start for start, size, to in self._segments if start <= offset < start + size)
        address, function = offset + next(moves, 0), ""
        if index := bisect_right(self._functions, (address + 1,)):
            start, size, name = self._functions[index - 1]
            symbol = self._names[name : self._names.find(b"\0", name)].decode(errors="replace")
            function = shown_name(symbol) if address < start + size else ""
        lines = self._source.lines(address)
        yield from (Frame("", file, line, self._path, address) for file, line in lines[:-1])
        if function != "_start":
            file, line = lines[-1] if lines else (None, None)
            yield Frame(function, file, line, self._path, address)


_module = lru_cache(16)(_Module)


class NativeBacktrace(NamedTuple):
    calls: tuple[tuple[MappedFile, int], ...]  # each file, and the offset in it

    def frames(self) -> tuple[Frame, ...]:
        return _frames(self)


@lru_cache(1 << 10)
def _frames(backtrace: NativeBacktrace) -> tuple[Frame, ...]:
    frames = (
        frame
        for file, offset in backtrace.calls
        if not PurePath(file.path).name.startswith(_PLUMBING)
        for frame in _module(file).frames(offset)
    )
    return tuple(frame for frame in frames if PurePath(frame.file or "").name != _HIPS_HEADER)


@lru_cache(1 << 10)
def _shared(backtrace: NativeBacktrace) -> NativeBacktrace:
    """An equal one, so that the many launches from one place do not each keep a copy."""
    return backtrace


class Modules:
    """The files that one process has code from, by which its addresses can outlast it."""

    def __init__(self, maps: Path) -> None:
        self._maps = maps
        self._mappings: list[tuple[int, int, int, str]] = []  # each start, end, offset and file
        self._file = cache(partial(mapped_file, maps.parent))

    def _find(self, address: int) -> tuple[str, int] | None:
        index = bisect_right(self._mappings, (address + 1,))
        start, end, offset, path = self._mappings[index - 1] if index else (0, 0, 0, "")
        return (path, offset + address - start) if address < end else None

    def _read(self) -> None:
        mappings = []
        for line in self._maps.read_text(errors="surrogateescape").splitlines():
            span, permissions, offset, _, _, *path = line.split(maxsplit=5)
            if "x" in permissions:
                start, end = (int(bound, 16) for bound in span.split("-"))
                mappings.append((start, end, int(offset, 16), "".join(path)))
        self._mappings = mappings

    def backtrace(self, return_addresses: list[int]) -> NativeBacktrace:
        calls = [self._find(address - 1) for address in return_addresses]
        if None in calls:
            with suppress(OSError):
                self._read()
            calls = [self._find(address - 1) for address in return_addresses]
        in_files = (call for call in calls if call and call[0].startswith("/"))
        return _shared(NativeBacktrace(tuple((self._file(path), at) for path, at in in_files)))
