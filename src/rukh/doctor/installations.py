"""Finds the copies of ROCm on this machine, and the cards that each knows."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rukh.run.rocm_support import knows
from rukh.vgpu.machine.profile import Profile

_ROCR, _HIP = "libhsa-runtime64", "libamdhip64"
_LOADERS_CACHE = Path("/etc/ld.so.cache")
_IN_WHEELS = "torch/lib", "_rocm_sdk_core/lib"
_NOT_FOR_HIP = ("gfx909",)  # HIP's table names it, but HIP leaves such a card out
_HIP_VERSION = re.compile(r"\.so\.(\d+\.\d+)")


class Rocm(NamedTuple):
    rocr: Path
    hip: Path | None

    @property
    def libraries(self) -> list[Path]:
        return [self.rocr, self.hip] if self.hip else [self.rocr]

    def __str__(self) -> str:
        if self.hip is None:
            return f"ROCr without HIP, in {self.rocr.parent}"
        version = _HIP_VERSION.search(self.hip.resolve().name)
        return f"ROCm{f' {version[1]}' if version else ''}, in {self.rocr.parent}"

    def drives(self, card: Profile) -> bool:
        """Whether its libraries name the card's target, and the card takes ROCr's queues."""
        if not card.takes_rocrs_queues or (self.hip and card.target.name in _NOT_FOR_HIP):
            return False
        return all(knows(str(library), card.target.name) for library in self.libraries)


def _folders() -> Iterator[Path]:
    """Where the loader looks, in its order, and then where ROCm is usually put."""
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    with suppress(OSError):
        for folder in re.findall(rb"(/[^\0]*)/" + _ROCR.encode(), _LOADERS_CACHE.read_bytes()):
            yield Path(os.fsdecode(folder))
    prefixes = [os.environ.get(name) for name in ("ROCM_PATH", "ROCM_HOME", "CONDA_PREFIX")]
    for prefix in filter(None, [*prefixes, sys.prefix, *sorted(Path("/opt").glob("rocm*"))]):
        yield Path(prefix, "lib")
    yield from (Path(packages, folder) for packages in sys.path for folder in _IN_WHEELS)


def _library(folder: Path, name: str) -> Path | None:
    """By the shortest of its names."""
    with suppress(OSError):
        files = [file for file in folder.glob(f"{name}.so*") if file.is_file()]
        return min(files, key=lambda file: len(file.name), default=None)
    return None


def find_rocms() -> list[Rocm]:
    found: dict[Path, Rocm] = {}
    for folder in map(Path.resolve, _folders()):
        if rocr := _library(folder, _ROCR):
            found.setdefault(rocr.resolve(), Rocm(rocr, _library(folder, _HIP)))
    return list(found.values())
