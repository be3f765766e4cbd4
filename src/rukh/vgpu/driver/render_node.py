"""The ioctls of a render node: its buffers, and the mapping of parts of dma-bufs.

All descriptors of one node share the process's buffers on that GPU, which needs ACQUIRE_VM first.
"""

import errno
import itertools

from rukh.kfd import abi, drm
from rukh.kfd.local import require
from rukh.memory.space import Permission
from rukh.vgpu.driver.caller import IoctlCaller, status_of
from rukh.vgpu.driver.process import Process, drm_ioctl
from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.resources.arena import Metadata
from rukh.vgpu.resources.process_device import Allocation, GemBuffer

_PERMISSIONS = {
    drm.AMDGPU_VM_PAGE_READABLE: Permission.READ,
    drm.AMDGPU_VM_PAGE_WRITEABLE: Permission.WRITE,
    drm.AMDGPU_VM_PAGE_EXECUTABLE: Permission.EXECUTE,
}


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
