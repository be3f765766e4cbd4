"""Every suite, in the order of the page."""

from tests.compat.suites.blas import Hipblaslt, Rocblas
from tests.compat.suites.frameworks import Cupy, Jax
from tests.compat.suites.libraries import Rocfft, Rocprim, Rocsolver
from tests.compat.suites.llama import BackendOps, Completion
from tests.compat.suites.runtime import BlockingWaits, ConcurrentInit, VirtualMemory

SUITES = [
    Rocblas(),
    Hipblaslt(),
    Rocprim(),
    Rocsolver(),
    Rocfft(),
    BackendOps(),
    Completion(),
    Cupy(),
    Jax(),
    VirtualMemory(),
    BlockingWaits(),
    ConcurrentInit(),
]
