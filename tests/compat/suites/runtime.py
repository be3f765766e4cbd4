"""Two cases of the runtime that depend on timing, and so are run many times."""

from tests.compat.cases import Case
from tests.compat.following import read_gtest, run_alone, run_batch
from tests.compat.roots import CHECKOUT, ROCM6, ROCM7, inside, kept, output_of
from tests.compat.suites.base import Suite


class Repeated(Suite):
    name = "runtime"
    size = 5
    case: str

    def order(self, card, random, large):
        return [Case(f"{self.case}/{number}", self.case) for number in range(100)]


class BlockingWaits(Repeated):
    title = "HIP, blocking waits"
    root, package = ROCM6, "libamdhip64-6"
    cards = ("mi210",)
    case = "blocking_waits"
    _SOURCE = CHECKOUT / "tests" / "service" / "programs" / "features.hip"

    def run(self, card, cases, patience):
        def build(path):
            options = "-std=c++17", "-O1", "--offload-arch=gfx90a", "-lhiprtc", "-o", inside(path)
            output_of(self.root.command("hipcc", self._SOURCE, *options))

        program = inside(kept((self.version, self._SOURCE.read_text()), build))
        command = self.root.on_card(card, program, self.case)
        return [run_alone(case.name, command, patience) for case in cases]


class ConcurrentInit(Repeated):
    title = "rocrtst, concurrent `hsa_init`"
    root, package = ROCM7, "libhsa-runtime64-1"
    cards = ("mi300x",)
    case = "rocrtstFunc.Concurrent_Init_Test"

    def run(self, card, cases, patience):
        [program] = self.root.path("/opt/rocrtst").rglob("rocrtst64")
        path = f"/{program.relative_to(self.root.path('/'))}"
        command = self.root.on_card(card, path, f"--gtest_filter={self.case}")
        return [run_batch([case], lambda _: command, read_gtest, patience)[0] for case in cases]
