"""Turns off the pools in which libraries keep device memory, so that the checks see each array."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

_SITE = Path(__file__).with_name("site")  # whose `sitecustomize` turns off CuPy's


class _Pool(NamedTuple):
    library: str  # part of a path that only a process with this pool has code from
    owner: str
    switches: Mapping[str, str]  # the environment that turns it off


_POOLS = (
    _Pool("/cupy/", "CuPy", {"RUKH_CUPY_POOL": "0"}),
    _Pool(
        "libc10_hip",
        "PyTorch",
        {"PYTORCH_NO_HIP_MEMORY_CACHING": "1", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"},
    ),
    _Pool("xla_rocm", "JAX", {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}),
    _Pool("libggml-hip", "ggml", {}),
)


class Pools:
    def __init__(self, environment: Mapping[str, str]) -> None:
        """A pool whose switch the user has set is left to that."""
        self._pools = [pool for pool in _POOLS if not pool.switches.keys() & environment.keys()]
        self.switches = {name: it for pool in self._pools for name, it in pool.switches.items()}
        paths = filter(None, (str(_SITE), environment.get("PYTHONPATH")))
        self.switches["PYTHONPATH"] = ":".join(paths)

    def notices(self, files: Iterable[str]) -> Iterator[str]:
        """For a process that allocates from these files' code."""
        for pool in self._pools:
            if not any(pool.library in path for path in files):
                continue
            if pool.switches:
                name, value = next(iter(pool.switches.items()))
                yield f"{pool.owner}'s memory pool is off ({name}={value}), so bounds are exact"
            else:
                yield f"{pool.owner}'s memory pools have no switch, so bounds are the pools'"
