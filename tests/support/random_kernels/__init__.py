"""Seeded random kernels in C, which build for a GPU and for the host and must agree on both."""

from tests.support.random_kernels.program import Program
from tests.support.random_kernels.running import build, run_on_gpu, run_on_host

__all__ = ["Program", "build", "run_on_gpu", "run_on_host"]
