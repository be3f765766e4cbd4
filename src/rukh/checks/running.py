"""Describes a kernel that has not ended: its name, and where its waves are."""

from dataclasses import dataclass

from rukh.checks.code_files import CodeFiles
from rukh.checks.finding import Site
from rukh.checks.source import Source
from rukh.codeobj.names import shown_name
from rukh.engine.running import Running
from rukh.vgpu.symbols import kernel_at

_PLACES_SHOWN = 8


@dataclass(frozen=True)
class RunningKernel:
    """A snapshot that stays valid after the kernel's code is unloaded."""

    symbol: str
    seconds: float
    places: tuple[tuple[int, Site], ...]  # how many waves are at each, the most crowded first
    other_waves: int

    @classmethod
    def of(cls, running: Running, files: CodeFiles) -> "RunningKernel":
        kernel = kernel_at(running.space, running.kernel_object)
        source = Source(files.file_at(running.space, kernel.base))
        places = []
        for place in running.places[:_PLACES_SHOWN]:
            pc = kernel.offset_of(place.pc)
            site = Site(pc, place.instruction, source.lines(pc), place.group, place.wave, lane=0)
            places.append((place.waves, site))
        other_waves = running.waves - sum(waves for waves, _ in places)
        return cls(kernel.name, running.seconds, tuple(places), other_waves)

    def describe(self, cause: str) -> str:
        """`cause` is why it is named, such as "timeout"."""
        lines = [f"{cause}: kernel {shown_name(self.symbol)} has run for {self.seconds:.1f} s"]
        lines += (f"  {_waves(count)} at {site.code}" for count, site in self.places)
        if self.other_waves:
            lines.append(f"  {_waves(self.other_waves)} elsewhere")
        return "\n".join(lines)


def _waves(count: int) -> str:
    return "1 wave" if count == 1 else f"{count:,} waves"
