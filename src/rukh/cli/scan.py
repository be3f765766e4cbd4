"""What `rukh scan` prints."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cache

from rukh.cli.code import chosen, decoding_target, stretches, units
from rukh.cli.report import Report
from rukh.codeobj.code_object import CodeObject
from rukh.codeobj.entry import Entry
from rukh.codeobj.names import shown_name
from rukh.codeobj.target_id import TargetId
from rukh.errors import CodeObjectError
from rukh.isa.support import Finding, Support, Surveyor
from rukh.targets import Target
from rukh.text import printable

FORMAT_VERSION = 1
KERNELS_SHOWN = 10


@dataclass
class _Totals:
    """Of one target's code."""

    code_objects: int = 0
    scanned: bool = False
    instructions: int = 0
    kernels: list[str] = field(default_factory=list)
    errors: Counter[str] = field(default_factory=Counter)
    counts: Counter[Finding] = field(default_factory=Counter)
    examples: dict[Finding, str] = field(default_factory=dict)

    def findings(self, support: Support) -> list[Report]:
        return [
            {"name": found.name, "count": count, "first_in": self.examples[found]}
            | ({"reason": found.reason} if found.reason else {})
            for found, count in self.counts.most_common()
            if found.support is support
        ]


def scan(
    path: str,
    gpu: TargetId | None,
    check: Callable[[CodeObject, Target, bool, str], None] | None = None,
) -> Report:
    """With a GPU, only the code that it would load is read. `check` takes each code object, its
    target, whether it runs with XNACK, and its target's full name."""
    surveyor = cache(Surveyor)
    targets = defaultdict[str, _Totals](_Totals)

    def read(entry: Entry, totals: _Totals) -> None:
        target = decoding_target(entry.target, gpu)
        code = CodeObject(entry.read())
        totals.kernels += code.kernel_names
        for stretch in stretches(code, target):
            instructions, found = surveyor(target, stretch.wave_size).survey(stretch.code)
            totals.instructions += instructions if stretch.name else 0  # the rest is padding
            totals.counts += found
            totals.examples = dict.fromkeys(found, stretch.name) | totals.examples
        if check:
            check(code, target, bool((gpu or entry.target).xnack), str(entry.target))
        for relocation in code.relocations:  # it cannot be loaded if it needs another's symbols
            relocation.patch(0)

    unit_count = loadable = 0
    for entries in units(path):
        unit_count += 1
        for entry in entries:
            targets[str(entry.target)].code_objects += 1
        for entry in chosen(entries, gpu):
            totals = targets[str(entry.target)]
            totals.scanned = True
            try:
                read(entry, totals)
                loadable += 1
            except CodeObjectError as error:
                totals.errors[str(error)] += 1
    return {
        "version": FORMAT_VERSION,
        "units": unit_count,
        "gpu": gpu and {"isa": str(gpu), "loadable_units": loadable},
        "targets": [_target(name, totals) for name, totals in sorted(targets.items())],
    }


def _target(name: str, totals: _Totals) -> Report:
    report = {"target": name, "code_objects": totals.code_objects, "scanned": totals.scanned}
    if totals.scanned:
        report |= {
            "kernels": totals.kernels,
            "instructions": totals.instructions,
            "unsupported": totals.findings(Support.MISSING),
            "approximate": totals.findings(Support.APPROXIMATE),
            "errors": list(totals.errors),
        }
    return report


def loads(report: Report) -> bool:
    return report["gpu"] is None or bool(report["gpu"]["loadable_units"] == report["units"])


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _target_lines(target: Report, all_kernels: bool) -> Iterator[str]:
    heading = f"{target['target']}: {_counted(target['code_objects'], 'code object')}"
    if not target["scanned"]:
        yield heading
        return
    kernels = target["kernels"]
    instructions = _counted(target["instructions"], "instruction")
    yield f"{heading}, {_counted(len(kernels), 'kernel')}, {instructions}"
    shown = kernels if all_kernels else kernels[:KERNELS_SHOWN]
    yield from (f"  kernel       {shown_name(name)}" for name in shown)
    if len(shown) < len(kernels):
        yield f"  and {_counted(len(kernels) - len(shown), 'more kernel')}, which --kernels lists"
    for found in target["approximate"]:
        yield f"  approximate  {found['name']} ({found['count']:,})"
    for found in target["unsupported"]:
        where = f", first in {shown_name(found['first_in'])}" if found["first_in"] else ""
        yield f"  unsupported  {found['name']} ({found['count']:,}{where}): {found['reason']}"
    yield from (f"  error        {printable(error)}" for error in target["errors"])


def as_text(report: Report, all_kernels: bool) -> str:
    lines = [line for target in report["targets"] for line in _target_lines(target, all_kernels)]
    if gpu := report["gpu"]:
        if loads(report) or not gpu["loadable_units"]:
            lines.append(f"{gpu['isa']} {'can' if loads(report) else 'cannot'} load it")
        else:
            share = f"{gpu['loadable_units']} of its {report['units']} units"
            lines.append(f"{gpu['isa']} can load only {share}")
    return "\n".join(lines)
