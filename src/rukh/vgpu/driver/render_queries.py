"""The ioctls of a render node that ask about the card and its driver."""

import errno
from collections.abc import Collection
from ctypes import c_uint32, c_uint64
from typing import Any

from rukh.kfd import abi, drm
from rukh.kfd.local import failure, require
from rukh.vgpu._native import lib
from rukh.vgpu.driver.caller import IoctlCaller, NotModelled
from rukh.vgpu.driver.process import Process, drm_ioctl
from rukh.vgpu.machine.gpu import GPUVM_BASE, GPUVM_LIMIT, Gpu
from rukh.vgpu.resources.parts import Parts
from rukh.vgpu.resources.usage import gtt_heap, vram_heap

_DRIVER_VERSION = 3, 49, 0
_DRIVER_STRINGS = {"name": b"amdgpu", "date": b"20150101", "desc": b"AMD GPU"}
_COUNTER_KILOHERTZ = 100_000
_FRAGMENT_BYTES = 2 << 20
_MAX_REGISTERS = 128
_ZERO = bytes(4)
_FIRMWARE = {drm.AMDGPU_INFO_FW_GFX_MEC: "fw_version", drm.AMDGPU_INFO_FW_SDMA: "sdma_fw_version"}
# From `amdgpu_drm.h`. Its other queries are about displays, video engines and graphics queues.
_ABSENT = {0x13: "GDS_CONFIG", 0x22: "MAX_IBS", 0x23: "GPUVM_FAULT"}
# No buffer is ever moved.
_NEVER_COUNTED = {
    drm.AMDGPU_INFO_NUM_BYTES_MOVED,
    drm.AMDGPU_INFO_NUM_EVICTIONS,
    drm.AMDGPU_INFO_NUM_VRAM_CPU_PAGE_FAULTS,
    drm.AMDGPU_INFO_VRAM_LOST_COUNTER,
}


@drm_ioctl(drm.DRM_IOCTL_VERSION)
def get_version(args: drm.drm_version, caller: IoctlCaller) -> None:
    """Cuts each string to the room for it, and gives its whole length."""
    args.version_major, args.version_minor, args.version_patchlevel = _DRIVER_VERSION
    for name, text in _DRIVER_STRINGS.items():
        address, room = getattr(args, name), getattr(args, f"{name}_len")
        if address and room:
            caller.write(address, text[:room])
        setattr(args, f"{name}_len", len(text))


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_INFO, locked=False)
def get_info(process: Process, args: drm.drm_amdgpu_info, caller: IoctlCaller, gpu: Gpu) -> None:
    require(args.return_pointer and args.return_size)
    answer = _answer(process.parts, gpu, args)
    caller.write(args.return_pointer, bytes(answer)[: args.return_size])


def _answer(parts: Parts, gpu: Gpu, args: drm.drm_amdgpu_info) -> Any:
    """Bytes, or a ctypes value."""
    match args.query:
        case drm.AMDGPU_INFO_ACCEL_WORKING:
            return c_uint32(True)
        case drm.AMDGPU_INFO_DEV_INFO:
            return _describe(gpu, parts.gpus.values())
        case drm.AMDGPU_INFO_READ_MMR_REG:  # libdrm reads those of tiling, which these GPUs lack
            require(args.read_mmr_reg.count <= _MAX_REGISTERS)
            return bytes(4 * args.read_mmr_reg.count)
        case drm.AMDGPU_INFO_TIMESTAMP:
            return c_uint64(lib.vgpu_clock())
        case drm.AMDGPU_INFO_HW_IP_INFO | drm.AMDGPU_INFO_HW_IP_COUNT:
            # A render node takes no commands, so it has no rings of any kind.
            require(args.query_hw_ip.type < drm.AMDGPU_HW_IP_NUM)
            return (
                drm.drm_amdgpu_info_hw_ip() if args.query == drm.AMDGPU_INFO_HW_IP_INFO else _ZERO
            )
        case drm.AMDGPU_INFO_FW_VERSION:
            require(not args.query_fw.ip_instance and args.query_fw.fw_type in _FIRMWARE)
            return drm.drm_amdgpu_info_firmware(gpu.node.number(_FIRMWARE[args.query_fw.fw_type]))
        case drm.AMDGPU_INFO_SENSOR:
            return c_uint32(_sensor(parts, gpu, args.sensor_info.type))
        case drm.AMDGPU_INFO_VBIOS:  # there is none, so its size is 0 and its strings are empty
            require(
                args.vbios_info.type in (drm.AMDGPU_INFO_VBIOS_SIZE, drm.AMDGPU_INFO_VBIOS_INFO)
            )
            is_size = args.vbios_info.type == drm.AMDGPU_INFO_VBIOS_SIZE
            return _ZERO if is_size else drm.drm_amdgpu_info_vbios()
        case query if query in _NEVER_COUNTED:
            return c_uint64(0)
        case drm.AMDGPU_INFO_RAS_ENABLED_FEATURES:  # as on a card with no RAS
            raise failure(errno.EINVAL)
        case query if query in _ABSENT:
            raise NotModelled(f"the render node does not answer AMDGPU_INFO_{_ABSENT[query]}")
    return _memory(parts, gpu, args.query)


def _memory(parts: Parts, gpu: Gpu, query: int) -> Any:
    parts.sharing.collect()
    vram, gtt = vram_heap(parts, gpu), gtt_heap(parts, gpu)
    match query:
        case drm.AMDGPU_INFO_VRAM_USAGE | drm.AMDGPU_INFO_VIS_VRAM_USAGE:
            return c_uint64(vram.used)
        case drm.AMDGPU_INFO_GTT_USAGE:
            return c_uint64(gtt.used)
        case drm.AMDGPU_INFO_VRAM_GTT:
            return drm.drm_amdgpu_info_vram_gtt(vram.total, vram.total, gtt.total)
        case drm.AMDGPU_INFO_MEMORY:
            heaps = [(total, total, used, total * 3 // 4) for total, used in (vram, vram, gtt)]
            return drm.drm_amdgpu_memory_info(*heaps)
    raise failure(errno.EINVAL)


def _sensor(parts: Parts, gpu: Gpu, kind: int) -> int:
    """A virtual card has no temperature, power or voltage. Linux refuses a sensor that it lacks."""
    match kind:
        case drm.AMDGPU_INFO_SENSOR_GFX_SCLK:
            return gpu.target.clock_mhz
        case drm.AMDGPU_INFO_SENSOR_GFX_MCLK:
            return gpu.memory_clock_mhz
        case drm.AMDGPU_INFO_SENSOR_GPU_LOAD:
            return 100 if parts.is_busy(gpu) else 0
    raise failure(errno.EINVAL)


def _describe(gpu: Gpu, gpus: Collection[Gpu]) -> drm.drm_amdgpu_info_device:
    return drm.drm_amdgpu_info_device(
        device_id=gpu.device_id,
        pci_rev=gpu.revision(gpus),
        family=gpu.family,
        num_shader_engines=gpu.node.shader_engines,
        num_shader_arrays_per_engine=gpu.node.properties["simd_arrays_per_engine"],
        gpu_counter_freq=_COUNTER_KILOHERTZ,
        max_engine_clock=gpu.target.clock_mhz * 1000,
        max_memory_clock=gpu.memory_clock_mhz * 1000,
        cu_active_number=gpu.node.compute_units,
        ids_flags=drm.AMDGPU_IDS_FLAGS_FUSION if gpu.profile.integrated else 0,
        virtual_address_offset=GPUVM_BASE,
        virtual_address_max=GPUVM_LIMIT + 1,
        virtual_address_alignment=abi.PAGE_BYTES,
        pte_fragment_size=_FRAGMENT_BYTES,
        gart_page_size=abi.PAGE_BYTES,
        pcie_gen=gpu.pcie_link[0],
        pcie_num_lanes=gpu.pcie_link[1],
        num_cu_per_sh=gpu.node.properties["cu_per_simd_array"],
        vram_type=gpu.profile.figures["vram_type"],
        vram_bit_width=gpu.profile.figures["vram_width"],
        wave_front_size=gpu.profile.target.wave_size,
    )
