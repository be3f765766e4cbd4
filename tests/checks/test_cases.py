"""Each buggy kernel is reported with the right kind and lines, and its fixed twin is clean."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import rukh
from tests.support.toolchain import compile_hip

FOLDER = Path(__file__).parent / "cases"
HEADING = re.compile(r"(?ms)^// ([a-z-]+) (\d+) x (\d+)(?: on ([\w ]+))?\nCASE\((\w+)\).*?^}")
QUICK = ("gfx90a", "gfx1100")  # wave64 and wave32
MORE = ("gfx906", "gfx942", "gfx1030", "gfx1201")


class Case(NamedTuple):
    path: Path
    name: str
    kind: str
    groups: int
    size: int
    lines: set[int]
    targets: list[str]


def read_cases():
    for path in sorted(FOLDER.glob("*.hip")):
        text = path.read_text()
        for found in HEADING.finditer(text):
            first = text.count("\n", 0, found.start()) + 1
            numbered = enumerate(found[0].splitlines(), first)
            lines = {number for number, line in numbered if line.endswith("HERE")}
            targets = found[4].split() if found[4] else [*QUICK, *MORE]
            yield Case(path, found[5], found[1], int(found[2]), int(found[3]), lines, targets)


pytestmark = pytest.mark.parametrize(
    ("case", "target"),
    [
        pytest.param(
            case,
            target,
            id=f"{target}-{case.name}",
            marks=() if target in QUICK else pytest.mark.conformance,
        )
        for case in read_cases()
        for target in case.targets
    ],
)


def findings(case, target, fixed):
    source = f'#include "{FOLDER}/prelude.h"\n#include "{case.path}"'
    with rukh.open(target, check="all") as gpu:
        kernel = gpu.load(compile_hip(source, target, "-g", f"-DFIXED={int(fixed)}"))[case.name]
        numbers = gpu.to_device(np.random.default_rng(0).integers(0, 100, 1000, np.int32))
        freed = np.uint64(gpu.zeros(1000, np.int32).address)
        buffers = gpu.zeros(1000, np.int32), numbers, gpu.empty(1000, np.int32), freed
        kernel.launch(groups=case.groups, group_size=case.size, args=(*buffers, np.int32(1000)))
        try:
            gpu.synchronize()
        except rukh.KernelError as error:
            assert error.findings, str(error)
            return error.findings
    return ()


def lines_of(finding, path):
    sites = filter(None, (finding.here, finding.other))
    return {
        each.line for site in sites for each in site.source if Path(each.file).name == path.name
    }


def test_the_bug_is_reported(case, target):
    found = findings(case, target, fixed=False)
    assert case.lines
    assert any(
        finding.kind == case.kind and case.lines <= lines_of(finding, case.path)
        for finding in found
    ), "\n".join(map(str, found))


def test_its_fixed_twin_is_clean(case, target):
    assert [str(finding) for finding in findings(case, target, fixed=True)] == []
