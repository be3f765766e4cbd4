"""RCCL on several cards: its collectives against NumPy, and its own tests."""

import re
from dataclasses import replace

from tests.compat.cases import Case, Status, evenly
from tests.compat.roots import LOOPBACK, ROCM7, TESTS
from tests.compat.suites.base import GoogleTests
from tests.compat.suites.frameworks import Framework

_MACHINES = ("mi300x:4", "rx7900xtx:2")
_PROCESS_MASKS = {"one": 1, "several": 2}


def _case(processes, test):
    return Case(f"{processes}/{test}", test, processes)


class Collectives(Framework):
    name, title = "rccl", "RCCL, against NumPy"
    package = "librccl1"
    cards = _MACHINES
    environment = LOOPBACK
    sources = ("with_rccl.py",)

    def order(self, card, random, large):
        checks = [case.key for case in super().order(card, random, large)]
        return [_case(processes, check) for processes in _PROCESS_MASKS for check in checks]

    def arguments(self, cases):
        return [cases[0].program, *super().arguments(cases)]


class CollectivesOnOurs(Collectives):
    title = "RCCL, against NumPy, `--runtime rukh`"
    root = ROCM7.with_our_runtime()
    cards = ("rx7900xtx:2",)


class UnitTests(GoogleTests):
    """Each case makes its communicators anew, which is nearly all of its time."""

    name, title = "rccl", "RCCL, rccl-UnitTests"
    root, package = ROCM7, "librccl1-tests"
    cards = _MACHINES
    size = 2
    _PROGRAM = f"{TESTS}/librccl1-tests/rccl-UnitTests"
    # These time the host, or test its code alone.
    _OTHERS = re.compile(r"Standalone|Recorder|ProxyTrace|CollTrace")
    _RAN = re.compile(r"\[ INFO +\] [SM]P\b")  # in a single process, or in multiple ones

    def command(self, card, program):
        choices = (
            f"UT_MIN_GPUS={card.partition(':')[2]}",
            f"UT_PROCESS_MASK={_PROCESS_MASKS.get(program, 1)}",
            "UT_TIMEOUT_US=600000000",  # its 5 seconds include Rukh's compiler
        )
        return self.root.on_card(card, "env", *LOOPBACK, *choices, self._PROGRAM)

    def order(self, card, random, large):
        """Evenly from the collectives, in one process and in several by turns."""
        tests = [test for test, _ in self.tests() if not self._OTHERS.match(test)]
        tests = list(evenly(tests, lambda test: test.partition(".")[0], random))
        one, several = ([_case(p, test) for test in tests] for p in _PROCESS_MASKS)
        return [case for pair in zip(one, several[1:] + several[:1], strict=True) for case in pair]

    def run(self, card, cases, patience):
        """A test that is for other machines passes without running anything, so it is a skip."""
        return [
            result
            if result.bad or self._RAN.search(result.output)
            else replace(result, status=Status.SKIPPED)
            for result in super().run(card, cases, patience)
        ]
