"""A finding as users see it."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from rukh.checks.backtrace import Frame
from rukh.checks.source import Line
from rukh.codeobj.names import kernel_and_place, shown_name

_LINES_SHOWN = _FRAMES_SHOWN = 4


@dataclass(frozen=True)
class Site:
    """An instruction, and a lane that ran it. One that was found without running has no lane."""

    pc: int  # an address in the code object, as a disassembler prints it
    instruction: str
    source: tuple[Line, ...]  # its line, then those of the calls that it was inlined into
    workgroup: tuple[int, int, int] | None = None
    wave: int | None = None
    lane: int | None = None

    @property
    def code(self) -> str:
        shown = self.source
        if len(shown) > _LINES_SHOWN:  # the kernel's own line is the last
            shown = (*shown[: _LINES_SHOWN - 1], shown[-1])
        lines = f"  ({', from '.join(map(str, shown))})" if shown else ""
        return f"pc {self.pc:#x}: {self.instruction}{lines}"

    @property
    def runner(self) -> str:
        if self.workgroup is None:
            return ""
        return f"workgroup {self.workgroup}, wave {self.wave}, lane {self.lane}"


def _backtrace(heading: str, frames: tuple[Frame, ...]) -> Iterator[str]:
    for number, frame in enumerate(frames[:_FRAMES_SHOWN]):
        yield f"    from {frame}" if number else f"  {heading} {frame}"


@dataclass(frozen=True)
class Finding:
    check: str
    kind: str
    summary: str
    kernel: str  # demangled; empty where `here` is None
    symbol: str
    here: Site | None  # None for a leak, and for a race of two copies or fills
    other: Site | None = None
    other_role: str = ""  # what `other` is to `here`
    address: int | None = None  # global; or an offset into LDS, or into the lane's scratch
    count: int = 1
    other_symbol: str | None = None  # of the kernel that `other` is in, if that is another launch
    # The host's calls that made each of these, innermost first.
    launch: tuple[Frame, ...] = ()
    other_launch: tuple[Frame, ...] = ()
    allocation: tuple[Frame, ...] = ()

    @property
    def is_between_launches(self) -> bool:
        """Whether it is a race whose sides are in different launches, copies or fills."""
        return self.kind == "race" and (self.other is None or self.other_symbol is not None)

    def __str__(self) -> str:
        return self.describe()

    def describe(self, is_final: bool = True) -> str:
        """`is_final` is false while its count may yet grow."""
        lines = [self.summary]
        if self.here:
            lines += kernel_and_place(self.symbol, self.here.code), f"  {self.here.runner}"
        lines += _backtrace("launched by", self.launch)
        if self.other:
            within = f", in kernel {shown_name(self.other_symbol)}" if self.other_symbol else ""
            lines.append(f"  {self.other_role}{within}, {self.other.code}")
            if self.other_symbol or self.other.runner != (self.here and self.here.runner):
                lines.append(f"  {self.other.runner}")
        lines += _backtrace("the other was launched by", self.other_launch)
        lines += _backtrace("allocated by", self.allocation)
        if self.count > 1 and self.check != "leak":
            lines.append(f"  {self.count:,} times {'in all' if is_final else 'so far'}")
        return "\n".join(filter(str.strip, lines))

    def as_json(self) -> dict[str, Any]:
        fields = asdict(self)
        for site in filter(None, (fields["here"], fields["other"])):
            site["source"] = [line._asdict() for line in site["source"]]
        return fields
