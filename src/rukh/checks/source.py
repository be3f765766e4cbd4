"""Source lines, from the DWARF of a code object or of a program."""

import io
from bisect import bisect_right
from collections.abc import Iterator
from typing import Any, NamedTuple

from elftools.dwarf.ranges import BaseAddressEntry
from elftools.elf.elffile import ELFFile

from rukh.text import printable


class Line(NamedTuple):
    file: str
    line: int

    def __str__(self) -> str:
        return f"{printable(self.file)}:{self.line}"


class _Unit:
    def __init__(self, dwarf: Any, unit: Any) -> None:
        self._dwarf, self._unit, self._top = dwarf, unit, unit.get_top_DIE()
        self._files: list[str] = []
        self._rows: list[tuple[int, Line | None]] = []

    def _read_lines(self) -> None:
        program = self._dwarf.line_program_for_CU(self._unit)
        names = [entry.name.decode(errors="replace") for entry in program["file_entry"]]
        self._files = names if program["version"] >= 5 else ["", *names]
        line = None
        for state in filter(None, (entry.state for entry in program.get_entries())):
            if state.end_sequence:
                line = None
            elif state.line:  # code that the compiler made up has none, and joins the line before
                line = Line(self._files[state.file], state.line)
            self._rows.append((state.address, line))
        self._rows.sort(key=lambda row: (row[0], row[1] is not None))

    def lines(self, address: int) -> list[Line]:
        has_bounds = {"DW_AT_high_pc", "DW_AT_ranges"} & self._top.attributes.keys()
        if has_bounds and not self._covers(self._top, address):
            return []
        if not self._files:
            self._read_lines()
        index = bisect_right(self._rows, address, key=lambda row: row[0]) - 1
        line = self._rows[index][1] if index >= 0 else None
        return [line, *reversed(list(self._calls(self._top, address)))] if line else []

    def _calls(self, parent: Any, address: int) -> Iterator[Line]:
        """Where the functions that were inlined at the address are called, outermost first."""
        for entry in parent.iter_children():
            if entry.tag == "DW_TAG_namespace" or self._covers(entry, address):
                values = {name: each.value for name, each in entry.attributes.items()}
                if values.get("DW_AT_call_line"):
                    yield Line(self._files[values["DW_AT_call_file"]], values["DW_AT_call_line"])
                yield from self._calls(entry, address)

    def _covers(self, entry: Any, address: int) -> bool:
        attributes = entry.attributes
        if "DW_AT_high_pc" in attributes:
            low, high = attributes["DW_AT_low_pc"].value, attributes["DW_AT_high_pc"]
            return bool(low <= address < high.value + (0 if "addr" in high.form else low))
        if "DW_AT_ranges" not in attributes:
            return False
        low = self._top.attributes.get("DW_AT_low_pc")
        base, offset = low.value if low else 0, attributes["DW_AT_ranges"].value
        for part in self._dwarf.range_lists().get_range_list_at_offset(offset, cu=entry.cu):
            if isinstance(part, BaseAddressEntry):
                base = part.base_address
            elif part.begin_offset <= address - (0 if part.is_absolute else base) < part.end_offset:
                return True
        return False


class Source:
    def __init__(self, code_object: bytes) -> None:
        """An empty one has no lines."""
        self._data = code_object
        self._units: list[_Unit] | None = None

    def lines(self, address: int) -> tuple[Line, ...]:
        """The instruction's line, then those of the calls that it was inlined into, if known."""
        try:
            if self._units is None:
                self._units = []
                dwarf = ELFFile(io.BytesIO(self._data)).get_dwarf_info()
                if dwarf.has_debug_info:
                    self._units = [_Unit(dwarf, unit) for unit in dwarf.iter_CUs()]
            return tuple(next(filter(None, (unit.lines(address) for unit in self._units)), ()))
        except Exception:  # damaged DWARF fails in many ways, and must not hide the finding
            return ()
