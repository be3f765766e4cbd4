"""AMD's test programs for rocPRIM, rocSOLVER and rocFFT."""

import re
from itertools import chain, islice
from math import prod

from tests.compat.cases import Case, evenly, grouped, in_turn, shuffled
from tests.compat.roots import ROCM6, TESTS
from tests.compat.suites.base import GoogleTests


class Rocprim(GoogleTests):
    name, title = "rocprim", "rocPRIM"
    root, package = ROCM6, "librocprim-tests"
    cards = ("mi210", "rx7900xtx")
    size = batch_size = 1500
    _FOLDER = f"{TESTS}/librocprim-tests"
    _LARGE = re.compile("Large|Over4G")  # these take billions of elements
    # Each case of these tries many sizes, or has a huge kernel.
    _SLOW = re.compile("test_(device_|hipgraph_algs|lookback|block_sort_bit|block_radix_sort)")

    def command(self, card, program):
        return self.root.on_card(card, f"{self._FOLDER}/{program}")

    def tests_by_program(self):
        for path in sorted(self.root.path(self._FOLDER).glob("test_*")):
            yield from ((path.name, test) for test, _ in self.tests(path.name))

    def order(self, card, random, large):
        """One case of every program, and then any. Device-wide algorithms come last."""
        cases = [
            Case(f"{program.removeprefix('test_')}/{test}", test, program)
            for program, test in self.tests_by_program()
            if large or not self._LARGE.search(test)
        ]
        programs = {case.program for case in cases}
        first = islice(evenly(cases, lambda case: case.program, random), len(programs))
        rest = shuffled(cases, random)
        if not large:
            rest.sort(key=lambda case: bool(self._SLOW.match(case.program)))
        return dict.fromkeys(chain(first, rest))


def _routine(case):
    return case.name.partition(".")[0]


def matrix_size(parameters):
    """The largest of a rocSOLVER case's first sizes, or None if it looks like an argument check."""
    found = re.search(r"\{ (\d+), ([\d, ]+) \}", parameters)
    if not found or "-1" in parameters:
        return None
    rows, others = int(found[1]), [int(number) for number in found[2].split(",")]
    return max(others) if 0 < rows <= others[0] else None


class Rocsolver(GoogleTests):
    name, title = "rocsolver", "rocSOLVER"
    root, package = ROCM6, "librocsolver0-tests"
    cards = ("mi210", "rx7900xtx")
    size = batch_size = 1000  # the program takes long to start
    _MAX_SIZE = 35

    def command(self, card, program):
        return self.root.on_card(card, f"{TESTS}/librocsolver0-tests/rocsolver-test")

    def order(self, card, random, large):
        """One case in twenty is POTRF's, and the rest come evenly from the other routines."""
        sizes = {}
        for test, parameters in self.tests():
            size = matrix_size(parameters)
            if large or (size and test.startswith("checkin_lapack/") and "CSRRF" not in test):
                sizes[Case(test.removeprefix("checkin_lapack/"), test)] = size
        potrf, others = [], []
        for cases in grouped(sizes, _routine):
            if _routine(cases[0]) == "POTRF":
                potrf = cases
            elif large:
                others += cases
            else:
                most = max(self._MAX_SIZE, min(map(sizes.get, cases)))
                others += [case for case in cases if sizes[case] <= most]
        return in_turn([shuffled(potrf, random), evenly(others, _routine, random)], shares=[1, 19])


class Rocfft(GoogleTests):
    name, title = "rocfft", "rocFFT"
    root, package = ROCM6, "librocfft0-tests"
    cards = ("mi210",)
    size = 20
    _MAX_POINTS = 1 << 20

    def command(self, card, program):
        # By default the program skips a case in which HIP returns an error.
        options = "--emulation", "smoke", "--seed", "1", "--skip_runtime_fails", "0"
        return self.root.on_card(card, f"{TESTS}/librocfft0-tests/rocfft-test", *options)

    def order(self, card, random, large):
        cases = []
        for test, _ in self.tests():
            if shape := re.search(r"accuracy_test\.vs_fftw/.*_len_([\d_]+)_.*_batch_(\d+)", test):
                points = prod(map(int, shape[1].split("_"))) * int(shape[2])
                if large or points <= self._MAX_POINTS:
                    cases.append(Case(test.replace("accuracy_test.vs_fftw/", ""), test))
        return evenly(cases, lambda case: case.name.partition("/")[0], random)
