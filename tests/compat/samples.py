"""The tests of `make compat`. They need plugin.py, and the roots."""

from contextlib import nullcontext
from itertools import islice
from random import Random

import pytest

from tests.compat import known
from tests.compat.cases import Status, sample
from tests.compat.roots import CHECKOUT, checking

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
    labels, surprises = known.judge(known.load(), suite.name, part.card, results)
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
