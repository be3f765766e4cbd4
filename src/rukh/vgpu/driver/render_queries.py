"""The ioctls of a render node that ask about the card and its driver."""

import errno
from collections.abc import Collection
from ctypes import c_uint32

from rukh.kfd import abi, drm
from rukh.kfd.local import failure, require
from rukh.vgpu.driver.caller import IoctlCaller
from rukh.vgpu.driver.process import Process, drm_ioctl
from rukh.vgpu.machine.gpu import GPUVM_BASE, GPUVM_LIMIT, Gpu

_DRIVER_VERSION = 3, 49, 0
_DRIVER_STRINGS = {"name": b"amdgpu", "date": b"20150101", "desc": b"AMD GPU"}
_COUNTER_KILOHERTZ = 100_000
_FRAGMENT_BYTES = 2 << 20
_MAX_REGISTERS = 128


@drm_ioctl(drm.DRM_IOCTL_VERSION)
def get_version(args: drm.drm_version, caller: IoctlCaller) -> None:
    """Cuts each string to the room for it, and gives its whole length."""
    args.version_major, args.version_minor, args.version_patchlevel = _DRIVER_VERSION
    for name, text in _DRIVER_STRINGS.items():
        address, room = getattr(args, name), getattr(args, f"{name}_len")
        if address and room:
            caller.write(address, text[:room])
        setattr(args, f"{name}_len", len(text))


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_INFO)
def get_info(process: Process, args: drm.drm_amdgpu_info, caller: IoctlCaller, gpu: Gpu) -> None:
    require(args.return_pointer and args.return_size)
    match args.query:
        case drm.AMDGPU_INFO_ACCEL_WORKING:
            answer = bytes(c_uint32(True))
        case drm.AMDGPU_INFO_DEV_INFO:
            answer = bytes(_describe(gpu, process.parts.gpus.values()))
        case drm.AMDGPU_INFO_READ_MMR_REG:  # libdrm reads those of tiling, which these GPUs lack
            require(args.read_mmr_reg.count <= _MAX_REGISTERS)
            answer = bytes(4 * args.read_mmr_reg.count)
        case _:
            raise failure(errno.EINVAL)
    caller.write(args.return_pointer, answer[: args.return_size])


def _describe(gpu: Gpu, gpus: Collection[Gpu]) -> drm.drm_amdgpu_info_device:
    return drm.drm_amdgpu_info_device(
        device_id=gpu.device_id,
        pci_rev=gpu.revision(gpus),
        family=gpu.family,
        num_shader_engines=gpu.node.shader_engines,
        num_shader_arrays_per_engine=gpu.node.properties["simd_arrays_per_engine"],
        gpu_counter_freq=_COUNTER_KILOHERTZ,
        max_engine_clock=gpu.target.clock_mhz * 1000,
        max_memory_clock=gpu.profile.figures["vram_clock"] * 1000,
        cu_active_number=gpu.node.compute_units,
        ids_flags=drm.AMDGPU_IDS_FLAGS_FUSION if gpu.profile.integrated else 0,
        virtual_address_offset=GPUVM_BASE,
        virtual_address_max=GPUVM_LIMIT + 1,
        virtual_address_alignment=abi.PAGE_BYTES,
        pte_fragment_size=_FRAGMENT_BYTES,
        gart_page_size=abi.PAGE_BYTES,
        vram_bit_width=gpu.profile.figures["vram_width"],
        wave_front_size=gpu.profile.target.wave_size,
    )
