"""rocrtst, AMD's tests of its HSA runtime, on that runtime and on Rukh's."""

import re

from tests.compat.cases import Case, Status
from tests.compat.following import STARTED, read_gtest, run_batch
from tests.compat.roots import ROCM7, TESTS
from tests.compat.suites.base import GoogleTests

FOLDER = f"/opt/rocrtst{TESTS}/libhsa-runtime64-tests"
# The first fills the host's memory, and the others would take hours.
_LEFT_OUT = re.compile("Memory_Max_Mem|Max_Reference_Count|Queue_CAS")
_SKIPS = re.compile("skip", re.IGNORECASE)
# These go through every pool, and on any machine pass over the LDS, and the first the host's too.
_SKIPS_POOLS = "rocrtstFunc.Memory_Available", "rocrtstNeg.Memory_Negative_Tests"
_POOL_SKIPPED = "  Test not applicable. Skipping."


class SkipsFail:
    """Reads rocrtst's output. A test that skips its work says so only in words, and then passes."""

    running = None

    def __call__(self, line):
        found = read_gtest(line)
        if found:
            self.running = found[0] if found[1] == STARTED else None
        is_about_pool = self.running in _SKIPS_POOLS and line == _POOL_SKIPPED
        if _SKIPS.search(line) and not is_about_pool:
            return (found[0] if found else self.running), Status.FAILED
        return found


class Rocrtst(GoogleTests):
    name, title = "rocrtst", "rocrtst"
    root, package = ROCM7, "libhsa-runtime64-1"
    cards = ("mi300x",)

    def command(self, card, program):
        setting = f"ROCRTST_KERNELS_PATH={FOLDER}"
        return self.root.on_card(card, "env", setting, "stdbuf", "-oL", f"{FOLDER}/rocrtst64")

    def order(self, card, random, large):
        return [Case(name, name) for name, _ in self.tests() if not _LEFT_OUT.search(name)]

    def run(self, card, cases, patience):
        def command(cases):
            keys = ":".join(case.key for case in cases)
            return [*self.command(card, ""), f"--gtest_filter={keys}"]

        results = run_batch(cases, command, SkipsFail(), patience)
        assert all(result.status is not Status.SKIPPED for result in results), "a test never ran"
        return results


class RocrtstOnOurs(Rocrtst):
    title = "rocrtst, `--runtime rukh`"
    root = ROCM7.with_our_runtime()
