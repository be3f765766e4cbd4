"""Compiler output with one needed instruction deleted (see `mutants.py`) is reported."""

import pytest

import rukh
from rukh.settings import Check
from tests.checks.mutants import SORTS, choose, original, run
from tests.support.static import flaws_by_function

SEED = 20


def is_reported(code_object, mutant):
    """By a scan, or else by a run. Code for gfx9 is compiled to run with XNACK on and off."""
    case, target = mutant.case, mutant.target
    if mutant.sort != "barrier":
        check = Check.HAZARD if mutant.sort == "padding" else Check.WAIT
        found = flaws_by_function(code_object, target, check, xnack=target.startswith("gfx9"))
        if any(found.values()) or mutant.sort == "padding":
            return any(found.values())
    try:
        run(code_object, case, target, check="race" if mutant.sort == "barrier" else "wait")
    except rukh.KernelError as error:
        return bool(error.findings)
    return False


def missed(counts):
    """Those that are not reported. No kernel may be reported before the deletion."""
    mutants = [m for sort, n in zip(SORTS, counts, strict=True) for m in choose(sort, n, SEED)]
    for mutant in {mutant._replace(line=0) for mutant in mutants}:
        assert not is_reported(original(mutant.case, mutant.target), mutant), mutant
    return [str(mutant) for mutant in mutants if not is_reported(mutant.code_object, mutant)]


def test_a_dozen():
    assert not missed((5, 5, 2))


@pytest.mark.conformance
def test_two_hundred():
    misses = missed((67, 67, 66))
    print(f"{200 - len(misses)} of 200 are reported", *misses, sep="\n")
    assert len(misses) <= 5
