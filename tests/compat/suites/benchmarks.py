"""AMD's benchmark programs for rocBLAS and hipBLASLt, with their own verification on.

They ask amd-smi or rocm-smi about the card as they start. Each prints its error against a CPU
reference, and exits with 0 whatever that is.
"""

from dataclasses import replace
from itertools import pairwise

from tests.compat.cases import Case, Status
from tests.compat.following import run_alone
from tests.compat.roots import ROCM7, TESTS
from tests.compat.suites.base import Suite

_SIZES = "-m 128 -n 96 -k 64"


def errors_in(output):
    """The numbers under each heading that starts with norm_error, in a table with commas."""
    rows = [line.split(",") for line in output.splitlines() if "," in line]
    return [
        float(value)
        for headings, values in pairwise(rows)
        for heading, value in zip(headings, values, strict=False)
        if heading.startswith("norm_error")
    ]


class Benchmark(Suite):
    root = ROCM7
    command: str
    problems: dict[str, tuple[str, float]]  # by name: the options, and the largest relative error

    def order(self, card, random, large):
        return [Case(f"bench/{name}", name) for name in self.problems]

    def run(self, card, cases, patience):
        return [self._run(card, case, patience) for case in cases]

    def _run(self, card, case, patience):
        options, bound = self.problems[case.key]
        words = f"env OMP_NUM_THREADS=1 {self.command} --iters 2 --cold_iters 1 {options}".split()
        result = run_alone(case.name, self.root.on_card(card, *words), patience)
        errors = errors_in(result.output)
        if result.bad or (errors and all(abs(error) < bound for error in errors)):
            return result
        return replace(result, status=Status.FAILED)


class RocblasBench(Benchmark):
    name, title = "rocblas", "rocblas-bench"
    package = "librocblas5-bench"
    cards = ("mi300x", "rx9070xt")
    size = 2  # each start loads all of the library's kernels
    command = f"{TESTS}/librocblas5-bench/rocblas-bench -v 1"
    problems = {  # noqa: RUF012
        "sgemm": (f"-f gemm -r f32_r {_SIZES}", 1e-5),
        "dgemv": ("-f gemv -r f64_r -m 300 -n 200 --lda 300", 1e-13),
        "zgemm": (f"-f gemm -r f64_c --transposeB C {_SIZES}", 1e-13),
        "daxpy": ("-f axpy -r f64_r -n 1000", 1e-15),
    }


class HipblasltBench(Benchmark):
    name, title = "hipblaslt", "hipblaslt-bench"
    package = "libhipblaslt1-bench"
    cards = ("mi210", "strixhalo")  # Debian builds it without gfx942
    command = f"{TESTS}/libhipblaslt1-bench/hipblaslt-bench -v"
    problems = {  # noqa: RUF012
        "f16": (f"-r f16_r {_SIZES}", 1e-3),
        "bf16_bias_relu": (f"-r bf16_r --bias_vector --activation_type relu {_SIZES}", 1e-2),
    }
