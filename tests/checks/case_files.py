"""Reads and runs files of buggy kernels, whose format cases/prelude.h describes."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

import rukh
from tests.support.toolchain import compile_hip

PRELUDE = Path(__file__).parent / "cases" / "prelude.h"
HEADING = re.compile(r"(?ms)^// ([a-z-]+) (\d+) x (\d+)(?: on ([\w ]+))?\nCASE\((\w+)\).*?^}")


class Case(NamedTuple):
    path: Path
    name: str
    kind: str
    groups: int
    size: int
    lines: set[int]
    targets: list[str]  # empty if its heading names none


def marked_lines(found):
    """The numbers in the whole file of a match's lines that end in HERE or THERE."""
    first = found.string.count("\n", 0, found.start()) + 1
    numbered = enumerate(found[0].splitlines(), first)
    return {number for number, line in numbered if line.endswith("HERE")}


def read_cases(folder):
    for path in sorted(folder.glob("*.hip")):
        for found in HEADING.finditer(path.read_text()):
            kind, groups, size, targets, name = found.groups(default="")
            lines = marked_lines(found)
            yield Case(path, name, kind, int(groups), int(size), lines, targets.split())


def findings_of_launch(gpu, kernel, groups, group_size, *args):
    """Launches the kernel, and waits for it."""
    kernel.launch(groups, group_size, args)
    try:
        gpu.synchronize()
    except rukh.KernelError as error:
        assert error.findings, str(error)
        return error.findings
    return ()


def findings(case, target, fixed):
    source = f'#include "{PRELUDE}"\n#include "{case.path}"'
    with rukh.open(target, check="all,nan" if case.kind == "nan" else "all") as gpu:
        kernel = gpu.load(compile_hip(source, target, "-g", f"-DFIXED={int(fixed)}"))[case.name]
        numbers = gpu.to_device(np.random.default_rng(0).integers(0, 100, 1000, np.int32))
        freed = np.uint64(gpu.zeros(1000, np.int32).address)
        buffers = gpu.zeros(1000, np.int32), numbers, gpu.empty(1000, np.int32), freed
        return findings_of_launch(gpu, kernel, case.groups, case.size, *buffers, np.int32(1000))


def lines_of(finding, path):
    sites = filter(None, (finding.here, finding.other))
    return {
        each.line for site in sites for each in site.source if Path(each.file).name == path.name
    }


def assert_reported(case, target):
    found = findings(case, target, fixed=False)
    assert case.lines
    assert any(
        finding.kind == case.kind and case.lines <= lines_of(finding, case.path)
        for finding in found
    ), "\n".join(map(str, found)) or "no findings"


def assert_twin_is_clean(case, target):
    found = findings(case, target, fixed=True)
    assert not found, "\n".join(map(str, found))
