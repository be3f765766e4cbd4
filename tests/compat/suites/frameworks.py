"""CuPy and JAX, from their wheels for ROCm 7, against NumPy."""

import ast

from tests.compat.cases import Case
from tests.compat.following import read_gtest, run_batch
from tests.compat.roots import LOOPBACK, PROGRAMS, ROCM7
from tests.compat.suites.base import Suite


class Framework(Suite):
    """A suite whose cases are the `check_` methods of a program's comparisons."""

    root = ROCM7
    cards = ("mi300x",)
    environment: tuple[str, ...]
    sources: tuple[str, ...]  # of its checks; the last is the program

    def order(self, card, random, large):
        text = "".join((PROGRAMS / source).read_text() for source in self.sources)
        nodes = ast.walk(ast.parse(text))
        names = [node.name for node in nodes if isinstance(node, ast.FunctionDef)]
        return [Case(name, name) for name in names if name.startswith("check_")]

    def arguments(self, cases):
        return [case.key for case in cases]

    def run(self, card, cases, patience):
        def command(cases):
            program, arguments = PROGRAMS / self.sources[-1], self.arguments(cases)
            environment = "env", *self.environment, "OPENBLAS_NUM_THREADS=1"
            return self.root.on_card(card, *environment, "python", "-u", program, *arguments)

        return run_batch(cases, command, read_gtest, patience)


class Cupy(Framework):
    name, title = "cupy", "CuPy"
    package = "pypi:cupy_rocm_7_0"
    environment = "ROCM_HOME=/usr", "CUPY_CACHE_DIR=/compat/cupy"
    sources = "against_numpy.py", "with_cupy.py"


class Jax(Framework):
    name, title = "jax", "JAX"
    package = "pypi:jax"
    environment = "ROCM_PATH=/usr", "XLA_PYTHON_CLIENT_PREALLOCATE=false"
    sources = "against_numpy.py", "with_jax.py"


class JaxOnCards(Jax):
    title = "JAX, `psum`"
    cards = ("mi300x:2",)
    environment = *Jax.environment, *LOOPBACK
    sources = ("with_jax_on_cards.py",)
