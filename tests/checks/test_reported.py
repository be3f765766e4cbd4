"""Bugs from public reports against ROCm software are found, and their fixed twins are clean.

Each case under reported/ is written anew around the cause that its report gives, and cites it.
"""

import json
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.checks.case_files import assert_reported, assert_twin_is_clean, marked_lines, read_cases
from tests.support.clients import build_hip, rukh_run

FOLDER = Path(__file__).parent / "reported"
PROGRAM = FOLDER / "host" / "program.hip"
HOST_CASE = re.compile(r"(?ms)^// https://.*?^// ([a-z-]+)\nCASE\((\w+)\).*?^}")
CITATION = re.compile(r"(?m)^// (https://\S+)$")
QUICK_HOST_CASES = {
    "fill_on_the_null_stream",
    "upload_on_a_transfer_stream",
    "minimum_in_mapped_host_memory",
    "overflow_scratch_is_never_freed",
}
FINDINGS_STATUS = 66


class HostCase(NamedTuple):
    name: str
    kind: str
    lines: set[int]


KERNEL_CASES = list(read_cases(FOLDER))
HOST_CASES = [
    HostCase(found[2], found[1], marked_lines(found))
    for found in HOST_CASE.finditer(PROGRAM.read_text())
]

each_kernel_case = pytest.mark.parametrize(
    ("case", "target"),
    [pytest.param(case, *case.targets, id=case.name) for case in KERNEL_CASES],
)
each_host_case = pytest.mark.parametrize(
    "case",
    [
        pytest.param(
            case,
            id=case.name,
            marks=() if case.name in QUICK_HOST_CASES else pytest.mark.conformance,
        )
        for case in HOST_CASES
    ],
)


def test_every_case_cites_a_report_of_its_own():
    reports = [url for path in FOLDER.rglob("*.hip") for url in CITATION.findall(path.read_text())]
    assert len(set(reports)) == len(reports) == len(KERNEL_CASES) + len(HOST_CASES) >= 40


@each_kernel_case
def test_a_kernels_bug_is_reported(case, target):
    assert_reported(case, target)


@each_kernel_case
def test_a_fixed_kernel_is_clean(case, target):
    assert_twin_is_clean(case, target)


def run_host_case(case, variant, *options):
    program = build_hip(PROGRAM, "5.2.3", "gfx90a", "-gline-tables-only")
    checks = "--check=all,leak" if case.kind == "leak" else "--check=all"
    return rukh_run("mi210", program, case.name, variant, options=[checks, *options])


def blamed_lines(finding):
    """The program's lines in a finding's JSON: of its two sides, or of a leak's allocation."""
    if finding["here"] is None:
        frames = finding["allocation"]
    else:
        sides = filter(None, (finding["here"], finding["other"]))
        frames = [frame for side in sides for frame in side["source"]]
    return {frame["line"] for frame in frames if Path(frame["file"] or "").name == PROGRAM.name}


@each_host_case
def test_a_programs_bug_is_reported(case, tmp_path):
    done = run_host_case(case, "buggy", f"--json={tmp_path}/found.json")
    assert done.returncode == FINDINGS_STATUS, done.stderr
    found = json.loads((tmp_path / "found.json").read_text())["findings"]
    assert case.lines
    assert any(
        finding["kind"] == case.kind and case.lines <= blamed_lines(finding) for finding in found
    ), done.stderr


@each_host_case
def test_a_fixed_program_is_clean(case):
    done = run_host_case(case, "fixed")
    assert (done.returncode, done.stderr) == (0, "rukh: no findings\n")
