"""A finding as users see it."""

from dataclasses import asdict, dataclass
from typing import Any

from rukh.checks.source import Line
from rukh.codeobj.names import kernel_and_place

_LINES_SHOWN = 4


@dataclass(frozen=True)
class Site:
    """An instruction, and a lane that ran it."""

    pc: int  # an address in the code object, as a disassembler prints it
    instruction: str
    source: tuple[Line, ...]  # its line, then those of the calls that it was inlined into
    workgroup: tuple[int, int, int]
    wave: int
    lane: int

    @property
    def code(self) -> str:
        shown = self.source
        if len(shown) > _LINES_SHOWN:  # the kernel's own line is the last
            shown = (*shown[: _LINES_SHOWN - 1], shown[-1])
        lines = f"  ({', from '.join(map(str, shown))})" if shown else ""
        return f"pc {self.pc:#x}: {self.instruction}{lines}"

    @property
    def runner(self) -> str:
        return f"workgroup {self.workgroup}, wave {self.wave}, lane {self.lane}"


@dataclass(frozen=True)
class Finding:
    check: str
    kind: str
    summary: str
    kernel: str  # demangled
    symbol: str
    here: Site
    other: Site | None
    other_role: str  # what `other` is to `here`
    address: int | None  # global; or an offset into LDS, or into the lane's scratch
    count: int

    def __str__(self) -> str:
        lines = [
            self.summary,
            kernel_and_place(self.symbol, self.here.code),
            f"  {self.here.runner}",
        ]
        if self.other:
            lines.append(f"  {self.other_role}, {self.other.code}")
            if self.other.runner != self.here.runner:
                lines.append(f"  {self.other.runner}")
        if self.count > 1:
            lines.append(f"  {self.count:,} times in all")
        return "\n".join(lines)

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        for site in filter(None, (fields["here"], fields["other"])):
            site["source"] = [line._asdict() for line in site["source"]]
        return fields
