"""The tests of `make compat`. They need plugin.py, and the roots."""

import subprocess
from contextlib import nullcontext
from itertools import islice
from random import Random

import pytest

from tests.compat import known
from tests.compat.cases import Status, sample
from tests.compat.roots import CHECKOUT, PROGRAMS, ROCM7, checking
from tests.compat.suites.frameworks import Cupy

LOGS = CHECKOUT / "build" / "compat-logs"


def results_of(part, option):
    """Runs the part's cases, and logs each as it ends."""
    suite, card = part.suite, part.card
    cases = suite.order(card, Random(f"{option.seed} {card}"), option.large)
    if option.case:
        cases = (case for case in cases if option.case.search(case.name))
    cases = islice(cases, part.index, None, part.count)

    def run(cases):
        return suite.run(card, cases, option.patience)

    LOGS.mkdir(parents=True, exist_ok=True)
    with (LOGS / f"{part}.log").open("w", buffering=1) as log:
        for result in sample(cases, run, part.size, suite.batch_size):
            print(f"{result.status:8}{result.seconds:7.2f} {result.name}", file=log)
            if result.bad:
                print("    " + result.output.replace("\n", "\n    "), file=log)
            yield result


@pytest.mark.compat
def test_sample(part, pytestconfig, record_property):
    suite = part.suite
    if not suite.version:
        pytest.fail(f"{suite.package} is missing: run scripts/install-compat {suite.name}", False)
    option = pytestconfig.option
    with checking(option.check) if option.check else nullcontext([]) as findings:
        results = [r for r in results_of(part, option) if r.status is not Status.SKIPPED]
    has_init = bool({"all", "init"} & set((option.check or "").split(",")))
    labels, surprises = known.judge(known.load(has_init), suite.name, part.card, results)
    passed = sum(1 for result in results if not result.bad)
    record_property(
        "compat",
        {"title": suite.title, "version": suite.version, "card": part.card, "parts": part.count}
        | {"passed": passed, "run": len(results), "labels": labels},
    )
    if findings:
        (path := LOGS / f"{part}.findings").write_text("\n".join(findings))
        surprises.append(f"{len(findings)} findings, which are in {path}")
    if surprises:
        pytest.fail("\n\n".join(surprises), pytrace=False)
    if len(results) < (1 if option.size else part.size or 1) and not option.case:
        pytest.fail(f"the program ran only {len(results)} cases", pytrace=False)
    if not results:
        pytest.skip("no case matches")


@pytest.mark.compat
@pytest.mark.parametrize(("count", "overruns"), [(100, 0), (101, 1)])
def test_bounds_are_exact_behind_cupys_pool(count, overruns, pytestconfig):
    if Cupy.name not in (pytestconfig.option.suite or [Cupy.name]):
        pytest.skip("CuPy was not chosen")
    with checking("all") as findings:
        program = "python", PROGRAMS / "cupy_overrun.py", count
        command = ROCM7.on_card("mi300x", "env", *Cupy.environment, *program)
        done = subprocess.run(command, capture_output=True, text=True)
    assert done.stdout == "100\n", done.stderr
    assert "CuPy's memory pool is off" in done.stderr
    assert len(findings) == overruns, done.stderr
    assert all("0 bytes past the end of a 400-byte allocation" in each for each in findings)
