"""What amdgpu adds to a card's folder. A sensor that a virtual card lacks has no file."""

import struct
import time
from collections.abc import Callable, Sequence
from functools import partial

from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.resources.parts import Parts
from rukh.vgpu.resources.usage import Heap, gtt_heap, vram_heap
from rukh.vgpu.sysfs.entries import Folder
from rukh.vgpu.sysfs.pci import GIGATRANSFERS

# Graphics and compute, SDMA and the bus interface, by their ids in Linux's soc15_hw_ip.h.
_BLOCKS = {"GC": 11, "SDMA0": 42, "NBIF": 108}
_VERSIONS = {
    "gfx942": "9.4.3 4.4.2 7.9.0",
    "gfx950": "9.5.0 4.4.4 7.9.0",
    "gfx1100": "11.0.0 6.0.0 4.3.0",
    "gfx1101": "11.0.3 6.0.3 4.3.0",
    "gfx1102": "11.0.2 6.0.2 4.3.1",
    "gfx1103": "11.0.1 6.0.1 7.7.0",
    "gfx1150": "11.5.0 6.1.0 7.11.0",
    "gfx1151": "11.5.1 6.1.1 7.11.1",
    "gfx1200": "12.0.0 7.0.0 6.3.1",
    "gfx1201": "12.0.1 7.0.1 6.3.1",
}
_PARTITION_MODES = {1: "SPX", 2: "DPX", 3: "TPX", 4: "QPX"}
# `gpu_metrics_v1_3` of Linux's kgd_pp_interface.h: its size, and offsets in it.
_METRICS_BYTES = 120
_GFX_ACTIVITY, _TIME, _AVERAGE_CLOCKS, _CURRENT_CLOCKS, _PCIE_LINK = 16, 32, 40, 54, 74
_MEMORY_CLOCK = 4  # in each run of clocks, which starts with the shaders'


def driver_files(parts: Parts, partitions: Sequence[Gpu]) -> Folder:
    """The files of a card, which has one partition unless it was captured with more."""
    gpu = partitions[0]
    generation, lanes = gpu.pcie_link

    def load() -> int:
        return 100 * sum(map(parts.is_busy, partitions)) // len(partitions)

    files: Folder = {
        "product_name": gpu.profile.product,
        "gpu_busy_percent": load,
        "gpu_metrics": lambda: _metrics(gpu, load()),
        "power_dpm_force_performance_level": "auto",
        "pp_dpm_sclk": f"0: {gpu.target.clock_mhz}Mhz *",
        "pp_dpm_mclk": f"0: {gpu.memory_clock_mhz}Mhz *",
        "pp_dpm_pcie": f"0: {GIGATRANSFERS[generation]}GT/s, x{lanes} *",
        "fw_version": {
            "mec_fw_version": f"{gpu.node.number('fw_version'):#010x}",
            "sdma_fw_version": f"{gpu.node.number('sdma_fw_version'):#010x}",
        },
        **_memory_files(parts, partitions),
        **discovery_files(gpu),
    }
    if unique_id := gpu.node.number("unique_id"):
        files["unique_id"] = f"{unique_id:016x}"
    if len(partitions) * gpu.node.number("num_xcc") > 1:
        files |= _partition_files(partitions)
    return files


def hwmon_files(gpu: Gpu) -> Folder:
    """The clocks, which never change."""
    return {
        "name": "amdgpu",
        "freq1_label": "sclk",
        "freq1_input": gpu.target.clock_mhz * 1_000_000,
        "freq2_label": "mclk",
        "freq2_input": gpu.memory_clock_mhz * 1_000_000,
    }


def discovery_files(gpu: Gpu) -> Folder:
    """The versions of a die's blocks, by name and by id, if they are known."""
    die: Folder = {}
    versions = _VERSIONS.get(gpu.profile.target.name, "").split()
    for (name, block), version in zip(_BLOCKS.items(), versions, strict=False):
        numbers = zip(("major", "minor", "revision"), version.split("."), strict=True)
        instance: Folder = {**dict(numbers), "hw_id": block}
        die[name] = die[str(block)] = {"0": instance}
    return {"ip_discovery": {"die": {"0": die}}} if die else {}


def _memory_files(parts: Parts, partitions: Sequence[Gpu]) -> Folder:
    def used(heap: Callable[[Parts, Gpu], Heap]) -> int:
        parts.sharing.collect()
        return sum(heap(parts, gpu).used for gpu in partitions)

    files: Folder = {
        "mem_info_gtt_total": gtt_heap(parts, partitions[0]).total,
        "mem_info_gtt_used": partial(used, gtt_heap),
    }
    # Linux has no such files for an APU with no carve-out, and tools then ask KFD.
    if total := sum(vram_heap(parts, gpu).total for gpu in partitions):
        for kind in ("vram", "vis_vram"):
            files[f"mem_info_{kind}_total"] = total
            files[f"mem_info_{kind}_used"] = partial(used, vram_heap)
    return files


def _partition_files(partitions: Sequence[Gpu]) -> Folder:
    """The mode cannot be changed. A capture does not say how a split card's memory was split."""
    mode = _PARTITION_MODES.get(len(partitions), "CPX")
    if len(partitions) > 1 and partitions[0].node.number("num_xcc") == 1:
        mode = "CPX"
    files: Folder = {"current_compute_partition": mode, "available_compute_partition": mode}
    if mode == "SPX":
        files |= {"current_memory_partition": "NPS1", "available_memory_partition": "NPS1"}
    return files


def _metrics(gpu: Gpu, load: int) -> bytes:
    """As in Linux, a field that is all ones is one that the card lacks."""
    table = bytearray(b"\xff" * _METRICS_BYTES)
    generation, lanes = gpu.pcie_link
    struct.pack_into("<H2B", table, 0, _METRICS_BYTES, 1, 3)
    struct.pack_into("<H", table, _GFX_ACTIVITY, load)
    struct.pack_into("<Q", table, _TIME, time.clock_gettime_ns(time.CLOCK_BOOTTIME))
    for clocks in (_AVERAGE_CLOCKS, _CURRENT_CLOCKS):
        struct.pack_into("<H", table, clocks, min(gpu.target.clock_mhz, 0xFFFF))
        struct.pack_into("<H", table, clocks + _MEMORY_CLOCK, min(gpu.memory_clock_mhz, 0xFFFF))
    struct.pack_into("<2H", table, _PCIE_LINK, lanes, int(10 * GIGATRANSFERS[generation]))
    return bytes(table)
