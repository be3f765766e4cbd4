"""What `rukh run --stats` prints."""

from collections import defaultdict
from dataclasses import dataclass, field

from rukh.codeobj.names import shown_name
from rukh.vgpu.resources.tracer import Activity, KernelRun


def kernel_symbol(run: KernelRun) -> str:
    return run.symbol or f"(kernel at {run.address:#x})"


@dataclass
class _Totals:
    launches: int = 0
    instructions: int = 0
    nanoseconds: int = 0
    approximate: set[str] = field(default_factory=set)
    fallback: str = ""


class Statistics:
    """Totals by the kernel's name, over all processes and GPUs."""

    def __init__(self) -> None:
        self._kernels: dict[str, _Totals] = defaultdict(_Totals)

    def observe(self, activity: Activity) -> None:
        if isinstance(activity, KernelRun):
            totals = self._kernels[kernel_symbol(activity)]
            totals.launches += 1
            totals.instructions += activity.instructions
            totals.nanoseconds += activity.end - activity.start
            totals.approximate |= activity.approximate
            totals.fallback = activity.fallback or totals.fallback

    def __str__(self) -> str:
        if not self._kernels:
            return "no kernel ran"
        lines = ["kernel statistics", f"{'launches':>10}{'instructions':>18}{'ms':>12}  kernel"]
        for symbol, totals in sorted(self._kernels.items(), key=lambda item: -item[1].nanoseconds):
            instructions = f"{totals.instructions:,}" if totals.instructions else "-"
            counts = f"{totals.launches:>10,}{instructions:>18}"
            lines.append(f"{counts}{totals.nanoseconds / 1e6:>12,.3f}  {shown_name(symbol)}")
            if totals.approximate:
                lines.append(f"{'':44}approximate: {', '.join(sorted(totals.approximate))}")
            if totals.fallback:
                lines.append(f"{'':44}on the CPU, because {totals.fallback}")
        return "\n".join(lines)
