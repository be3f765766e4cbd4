"""Debian's builds of ROCm's libraries. The programs check their results against the host's."""

import re
import signal
from pathlib import Path

import pytest

from tests.support.clients import build_hip, build_host, rukh_run, run_cases

PROGRAMS = Path(__file__).parent / "programs"
pytestmark = [pytest.mark.conformance, pytest.mark.parametrize("target", ["gfx90a", "gfx1030"])]
on_one_thread_too = pytest.mark.parametrize("threads", ["", "1"], ids=["all-cores", "one-thread"])


def cases_of(source):
    return re.findall(r"^CASE\((\w+)\)", source.read_text(), re.MULTILINE)


@on_one_thread_too
def test_rocprim(target, threads):
    source = PROGRAMS / "primitives.hip"
    cases = [name for name in cases_of(source) if name != "select_with_a_wild_count"]
    run_cases(target, build_hip(source, "5.2.3", target), *cases, RUKH_THREADS=threads)


def test_rocprim_faults_on_a_count_that_was_never_allocated(target):
    program = build_hip(PROGRAMS / "primitives.hip", "5.2.3", target)
    done = rukh_run(target, program, "select_with_a_wild_count")
    assert done.returncode == -signal.SIGABRT
    assert re.search(r"Memory access fault by GPU node-1 .* on address 0x7654000", done.stderr)
    assert re.search(r"rukh: memory fault: .* at 0x7654000, .*\n  kernel .*rocprim", done.stderr)


@on_one_thread_too
def test_rocrand(target, threads):
    source = PROGRAMS / "random.hip"
    program = build_hip(source, "5.2.3", target, "-lrocrand")
    run_cases(target, program, *cases_of(source), RUKH_THREADS=threads)


@on_one_thread_too
def test_rocsparse(target, threads):
    source = PROGRAMS / "sparse.cpp"
    run_cases(target, build_host(source, "-lrocsparse"), *cases_of(source), RUKH_THREADS=threads)
