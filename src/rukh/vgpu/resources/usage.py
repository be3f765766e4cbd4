"""A card's memory as amdgpu reports it, in sysfs and to libdrm."""

from typing import NamedTuple

from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.resources.parts import Parts


class Heap(NamedTuple):
    """In bytes."""

    total: int
    used: int


def vram_heap(parts: Parts, gpu: Gpu) -> Heap:
    """An APU's is only what firmware sets aside, and KFD puts its allocations in GTT."""
    if gpu.profile.integrated:
        return Heap(gpu.profile.figures.get("vram_carve_out", 0), 0)
    return Heap(parts.vram[gpu].size, parts.vram[gpu].used)


def gtt_heap(parts: Parts, gpu: Gpu) -> Heap:
    return Heap(parts.gtt[gpu].size, parts.gtt[gpu].used)
