"""The runtime's virtual and shared memory, and two timing-dependent cases, run many times."""

from tests.compat.cases import Case
from tests.compat.following import read_gtest, run_alone, run_batch
from tests.compat.roots import CHECKOUT, ROCM6, ROCM7, TESTS, inside, kept, output_of
from tests.compat.suites.base import Suite


def build_program(suite, name, target):
    """One of the HIP programs of tests/run, built in the suite's root."""
    source = CHECKOUT / "tests" / "run" / "programs" / name

    def build(path):
        options = "-std=c++17", "-O1", f"--offload-arch={target}", "-lhiprtc", "-o", inside(path)
        output_of(suite.root.command("hipcc", source, *options))

    return inside(kept((suite.version, target, source.read_text()), build))


class VirtualMemory(Suite):
    name = "runtime"
    title = "HIP, virtual memory and pools"
    root, package = ROCM7, "libamdhip64-7"
    cards = ("mi300x",)

    def order(self, card, random, large):
        return [Case(name, name) for name in ("pools", "captured_pools", "mappings")]

    def run(self, card, cases, patience):
        program = build_program(self, "virtual_memory.hip", "gfx942")
        return [
            run_alone(case.name, self.root.on_card(f"{card}:2", program, case.key), patience)
            for case in cases
        ]


class SharedMemory(Suite):
    name = "runtime"
    title = "HIP, managed memory and XNACK"
    root, package = ROCM7, "libamdhip64-7"
    cards = ("mi300a", "mi300x")
    _MANAGED = """advice_and_prefetching a_child_has_its_own_managed_memory
        registered_memory_keeps_its_address"""
    _XNACK = "every_kind_of_memory one_wave_reads_several_kinds atomics_beside_the_host"

    def order(self, card, random, large):
        without = ["managed_is_shared_until_freed", *self._MANAGED.split()]
        with_xnack = [*self._XNACK.split(), *self._MANAGED.split()]
        return [
            Case("HSA_XNACK=0", ("svm.hip", "0", without)),
            Case("HSA_XNACK=1", ("svm.hip", "1", with_xnack)),
            Case("__managed__", ("managed_variables.hip", "0", ["managed_variables"])),
        ]

    def run(self, card, cases, patience):
        def command(source, xnack, names):
            program = build_program(self, source, "gfx942:xnack" + "-+"[int(xnack)])
            return self.root.on_card(card, "env", f"HSA_XNACK={xnack}", program, *names)

        return [run_alone(case.name, command(*case.key), patience) for case in cases]


class SharedMemoryOnOurs(SharedMemory):
    title = "HIP, managed memory and XNACK, `--runtime rukh`"
    root = ROCM7.with_our_runtime()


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

    def run(self, card, cases, patience):
        program = build_program(self, "features.hip", "gfx90a")
        command = self.root.on_card(card, program, self.case)
        return [run_alone(case.name, command, patience) for case in cases]


class ConcurrentInit(Repeated):
    title = "rocrtst, concurrent `hsa_init`"
    root, package = ROCM7, "libhsa-runtime64-1"
    cards = ("mi300x",)
    case = "rocrtstFunc.Concurrent_Init_Test"

    def run(self, card, cases, patience):
        path = f"/opt/rocrtst{TESTS}/libhsa-runtime64-tests/gfx942/rocrtst64"
        command = self.root.on_card(card, path, f"--gtest_filter={self.case}")
        return [run_batch([case], lambda _: command, read_gtest, patience)[0] for case in cases]
