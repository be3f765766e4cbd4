"""The ioctls of a render node: what libdrm asks of a card, and the mapping of parts of dma-bufs.

All descriptors of one node share the process's buffers on that GPU, which needs ACQUIRE_VM first.
"""

import errno
import itertools
from collections.abc import Collection
from ctypes import c_uint32

from rukh.kfd import abi, drm
from rukh.kfd.local import failure, require
from rukh.memory.space import Permission
from rukh.vgpu.driver.caller import IoctlCaller, status_of
from rukh.vgpu.driver.process import Process, drm_ioctl
from rukh.vgpu.machine.gpu import GPUVM_BASE, GPUVM_LIMIT, Gpu
from rukh.vgpu.resources.arena import Metadata
from rukh.vgpu.resources.process_device import Allocation, GemBuffer

_DRIVER_VERSION = 3, 49, 0
_DRIVER_STRINGS = {"name": b"amdgpu", "date": b"20150101", "desc": b"AMD GPU"}
_COUNTER_KILOHERTZ = 100_000
_FRAGMENT_BYTES = 2 << 20
_MAX_REGISTERS = 128
_PERMISSIONS = {
    drm.AMDGPU_VM_PAGE_READABLE: Permission.READ,
    drm.AMDGPU_VM_PAGE_WRITEABLE: Permission.WRITE,
    drm.AMDGPU_VM_PAGE_EXECUTABLE: Permission.EXECUTE,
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


def _buffer(process: Process, gpu: Gpu, handle: int, missing: int = errno.ENOENT) -> GemBuffer:
    buffers = process.device(gpu.gpu_id).gem_buffers
    require(handle in buffers, missing)
    return buffers[handle]


@drm_ioctl(drm.DRM_IOCTL_PRIME_FD_TO_HANDLE)
def gem_import(process: Process, args: drm.drm_prime_handle, caller: IoctlCaller, gpu: Gpu) -> None:
    """Gives a dma-buf a handle. As in Linux, it has only one however often it is imported."""
    buffers, status = process.device(gpu.gpu_id).gem_buffers, status_of(caller, args.fd)
    block = process.parts.sharing.find_dma_buf(status).block
    for handle, buffer in buffers.items():
        if buffer.shared.block is block:
            args.handle = handle
            return
    # Handles are reused, since libdrm keeps an array as long as the highest.
    handle = next(free for free in itertools.count(1) if free not in buffers)
    buffers[handle] = GemBuffer(process.parts.sharing.import_dma_buf(status))
    process.keep(block)
    args.handle = handle


@drm_ioctl(drm.DRM_IOCTL_GEM_CLOSE)
def gem_close(process: Process, args: drm.drm_gem_close, gpu: Gpu) -> None:
    buffer = _buffer(process, gpu, args.handle, errno.EINVAL)
    del process.device(gpu.gpu_id).gem_buffers[args.handle]
    for mapping in buffer.mappings.values():
        process.device(gpu.gpu_id).unmap(mapping)
    process.release(buffer.shared.block)


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_GEM_MMAP)
def gem_mmap(process: Process, args: drm.drm_amdgpu_gem_mmap_out, gpu: Gpu) -> None:
    """On the way in, the structure's field holds the buffer's handle."""
    args.addr_ptr = _buffer(process, gpu, args.addr_ptr & 0xFFFFFFFF).shared.block.offset


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_GEM_VA)
def gem_va(process: Process, args: drm.drm_amdgpu_gem_va, gpu: Gpu) -> None:
    device = process.device(gpu.gpu_id)
    require(args.operation in (drm.AMDGPU_VA_OP_MAP, drm.AMDGPU_VA_OP_UNMAP))
    buffer = _buffer(process, gpu, args.handle)
    if args.operation == drm.AMDGPU_VA_OP_UNMAP:
        require(args.va_address in buffer.mappings, errno.ENOENT)
        device.unmap(buffer.mappings.pop(args.va_address))
        return
    block, start, size = buffer.shared.block, args.offset_in_bo, args.map_size
    require((start | size) % abi.PAGE_BYTES == 0 and 0 < size <= block.size - start)
    permission = Permission(sum(ours for bit, ours in _PERMISSIONS.items() if args.flags & bit))
    host_address, flags = block.host_address + start, buffer.shared.flags
    mapping = Allocation(args.va_address, size, permission, host_address, block, None, flags)
    device.map(mapping)
    buffer.mappings[mapping.address] = mapping


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_GEM_METADATA)
def gem_metadata(process: Process, args: drm.drm_amdgpu_gem_metadata, gpu: Gpu) -> None:
    block, fields = _buffer(process, gpu, args.handle).shared.block, args.data
    room = memoryview(fields.data).cast("B")
    if args.op == drm.AMDGPU_GEM_METADATA_OP_GET_METADATA:
        fields.flags, fields.tiling_info, data = block.metadata
        fields.data_size_bytes, room[: len(data)] = len(data), data
    else:
        require(args.op == drm.AMDGPU_GEM_METADATA_OP_SET_METADATA)
        require(fields.data_size_bytes <= len(room))
        data = bytes(room[: fields.data_size_bytes])
        block.metadata = Metadata(fields.flags, fields.tiling_info, data)


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_GEM_OP)
def gem_op(process: Process, args: drm.drm_amdgpu_gem_op, caller: IoctlCaller, gpu: Gpu) -> None:
    process.device(gpu.gpu_id)
    require(args.op == drm.AMDGPU_GEM_OP_GET_GEM_CREATE_INFO)
    shared = _buffer(process, gpu, args.handle).shared
    in_vram = shared.flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM
    domain = drm.AMDGPU_GEM_DOMAIN_VRAM if in_vram else drm.AMDGPU_GEM_DOMAIN_GTT
    info = drm.drm_amdgpu_gem_create_in(shared.block.size, abi.PAGE_BYTES, domain)
    caller.write(args.value, bytes(info))
