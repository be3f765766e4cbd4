"""What a render node says about its driver and its card, which libdrm asks when it opens one."""

import errno
from collections.abc import Collection
from ctypes import c_uint32

from rukh.kfd import abi, drm
from rukh.kfd.local import failure
from rukh.vgpu.caller import Caller
from rukh.vgpu.gpu import GPUVM_BASE, GPUVM_LIMIT, Gpu

_DRIVER_VERSION = 3, 49, 0
_DRIVER_STRINGS = {"name": b"amdgpu", "date": b"20150101", "desc": b"AMD GPU"}
_COUNTER_KILOHERTZ = 100_000
_FRAGMENT_BYTES = 2 << 20
_MAX_REGISTERS = 128

_VEGA_FAMILY, _RAVEN_FAMILY = 141, 142  # of Linux's amdgpu_drm.h


def family_of(gpu: Gpu) -> int:
    family = gpu.profile.target.drm_family
    return _RAVEN_FAMILY if gpu.profile.integrated and family == _VEGA_FAMILY else family


def product_table(gpus: Collection[Gpu]) -> str:
    """An `amdgpu.ids` for these cards. libdrm's own lacks those that are newer than it."""
    rows = (
        f"{_device_id(gpu):04X},\t{_revision(gpu, gpus):02X},\t{gpu.profile.product}\n"
        for gpu in gpus
    )
    return "1.0.0\n" + "".join(rows)


def tell_version(args: drm.drm_version, caller: Caller) -> None:
    """Each string is cut to the room for it, and its whole length is given."""
    args.version_major, args.version_minor, args.version_patchlevel = _DRIVER_VERSION
    for name, text in _DRIVER_STRINGS.items():
        address, room = getattr(args, name), getattr(args, f"{name}_len")
        if address and room:
            caller.write(address, text[:room])
        setattr(args, f"{name}_len", len(text))


def tell_info(args: drm.drm_amdgpu_info, caller: Caller, gpu: Gpu, gpus: Collection[Gpu]) -> None:
    if not (args.return_pointer and args.return_size):
        raise failure(errno.EINVAL)
    match args.query:
        case drm.AMDGPU_INFO_ACCEL_WORKING:
            answer = bytes(c_uint32(True))
        case drm.AMDGPU_INFO_DEV_INFO:
            answer = bytes(_describe(gpu, gpus))
        case drm.AMDGPU_INFO_READ_MMR_REG if args.count <= _MAX_REGISTERS:
            answer = bytes(4 * args.count)  # libdrm reads those of tiling, which these GPUs lack
        case _:
            raise failure(errno.EINVAL)
    caller.write(args.return_pointer, answer[: args.return_size])


def _device_id(gpu: Gpu) -> int:
    return gpu.node.properties["device_id"]


def _revision(gpu: Gpu, gpus: Collection[Gpu]) -> int:
    """The PCI revision, which tells apart the products with one id, such as the bare targets."""
    products = {other.profile.product for other in gpus if _device_id(other) == _device_id(gpu)}
    return sorted(products).index(gpu.profile.product)


def _describe(gpu: Gpu, gpus: Collection[Gpu]) -> drm.drm_amdgpu_info_device:
    return drm.drm_amdgpu_info_device(
        device_id=_device_id(gpu),
        pci_rev=_revision(gpu, gpus),
        family=family_of(gpu),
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
