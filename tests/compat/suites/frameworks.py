"""CuPy and JAX, from their wheels for ROCm 7, against NumPy."""

import ast

from tests.compat.cases import Case
from tests.compat.following import read_gtest, run_batch
from tests.compat.roots import PROGRAMS, ROCM7
from tests.compat.suites.base import Suite

_COMPARISONS = PROGRAMS / "against_numpy.py"


class Framework(Suite):
    """A suite whose cases are the `check_` methods of a program's comparisons."""

    root = ROCM7
    cards = ("mi300x",)
    environment: tuple[str, ...]

    @property
    def program(self):
        return PROGRAMS / f"with_{self.name}.py"

    def order(self, card, random, large):
        nodes = ast.walk(ast.parse(_COMPARISONS.read_text() + self.program.read_text()))
        names = [node.name for node in nodes if isinstance(node, ast.FunctionDef)]
        return [Case(name, name) for name in names if name.startswith("check_")]

    def run(self, card, cases, patience):
        def command(cases):
            names = [case.key for case in cases]
            environment = "env", *self.environment, "OPENBLAS_NUM_THREADS=1"
            return self.root.on_card(card, *environment, "python", "-u", self.program, *names)

        return run_batch(cases, command, read_gtest, patience)


class Cupy(Framework):
    name, title = "cupy", "CuPy"
    package = "pypi:cupy_rocm_7_0"
    environment = "ROCM_HOME=/usr", "CUPY_CACHE_DIR=/compat/cupy"


class Jax(Framework):
    name, title = "jax", "JAX"
    package = "pypi:jax"
    environment = "ROCM_PATH=/usr", "XLA_PYTHON_CLIENT_PREALLOCATE=false"
