"""The ioctls of a render node's buffers: making them, sharing them, and mapping parts of them.

All descriptors of one node share the process's buffers on that GPU. Mapping needs ACQUIRE_VM first.
"""

import errno
import os
from collections.abc import Iterable
from dataclasses import replace

from rukh.kfd import abi, drm
from rukh.kfd.local import require
from rukh.memory.space import Permission
from rukh.vgpu.driver.caller import IoctlCaller, NotModelled, status_of
from rukh.vgpu.driver.process import Process, drm_ioctl
from rukh.vgpu.driver.sync_objects import read_objects
from rukh.vgpu.machine.gpu import GPUVM_BASE, GPUVM_LIMIT, Gpu
from rukh.vgpu.resources.arena import Metadata
from rukh.vgpu.resources.process_device import Allocation, ProcessDevice
from rukh.vgpu.resources.render_file import GemBuffer, RenderFile
from rukh.vgpu.resources.sharing import Shared

_PERMISSIONS = {
    drm.AMDGPU_VM_PAGE_READABLE: Permission.READ,
    drm.AMDGPU_VM_PAGE_WRITEABLE: Permission.WRITE,
    drm.AMDGPU_VM_PAGE_EXECUTABLE: Permission.EXECUTE,
}
_HINTS = drm.AMDGPU_VM_DELAY_UPDATE | drm.AMDGPU_VM_MTYPE_MASK | drm.AMDGPU_VM_PAGE_NOALLOC
_MEMORY_DOMAINS = drm.AMDGPU_GEM_DOMAIN_CPU | drm.AMDGPU_GEM_DOMAIN_GTT | drm.AMDGPU_GEM_DOMAIN_VRAM
# All that a caller may set, but encryption, which needs a trusted memory zone.
_CREATE_FLAGS = ~drm.AMDGPU_GEM_CREATE_ENCRYPTED & sum(
    flag for name, flag in vars(drm).items() if name.startswith("AMDGPU_GEM_CREATE_")
)
_CAPABILITIES = {
    drm.DRM_CAP_TIMESTAMP_MONOTONIC: 1,
    drm.DRM_CAP_PRIME: drm.DRM_PRIME_CAP_IMPORT | drm.DRM_PRIME_CAP_EXPORT,
    drm.DRM_CAP_SYNCOBJ: 1,
    drm.DRM_CAP_SYNCOBJ_TIMELINE: 1,
}


@drm_ioctl(drm.DRM_IOCTL_GET_CAP)
def get_capability(args: drm.drm_get_cap) -> None:
    """The rest are those of displays."""
    args.value = _CAPABILITIES.get(args.capability, 0)
    require(args.value, errno.EOPNOTSUPP)


# ---- Buffers ----


def _add_buffer(process: Process, file: RenderFile, shared: Shared) -> int:
    """Takes over a reference to the block, and gives its handle."""
    process.keep(shared.block)
    handle = file.handle_of[shared.block] = file.buffers.add(GemBuffer(shared))
    return handle


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_GEM_CREATE)
def gem_create(
    process: Process,
    file: RenderFile,
    args: drm.drm_amdgpu_gem_create,
    gpu: Gpu,
    caller: IoctlCaller,
) -> None:
    """As in Linux, a buffer for which VRAM has no room goes to GTT."""
    wanted, parts = getattr(args, "in"), process.parts
    require(wanted.bo_size and not wanted.domain_flags & ~_CREATE_FLAGS)
    require(not wanted.domains & ~drm.AMDGPU_GEM_DOMAIN_MASK)
    if wanted.domains & ~_MEMORY_DOMAINS:
        require(wanted.domains.bit_count() == 1)
        raise NotModelled("the render node has no buffers of GDS, GWS, OA or registers")
    size = wanted.bo_size + -wanted.bo_size % abi.PAGE_BYTES
    parts.sharing.collect()
    if wanted.domains & drm.AMDGPU_GEM_DOMAIN_VRAM and size <= parts.vram[gpu].available:
        budget, flags = parts.vram[gpu], abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM
    else:
        budget, flags = parts.gtt[gpu], abi.KFD_IOC_ALLOC_MEM_FLAGS_GTT
    if wanted.domain_flags & drm.AMDGPU_GEM_CREATE_CPU_ACCESS_REQUIRED:
        flags |= abi.KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC
    block = parts.arena.allocate(size, budget, caller.pid)
    shared = Shared(block, gpu.gpu_id, flags, gem_flags=wanted.domain_flags)
    setattr(args, "in", drm.drm_amdgpu_gem_create_in())
    args.out.handle = _add_buffer(process, file, shared)


@drm_ioctl(drm.DRM_IOCTL_GEM_CLOSE)
def gem_close(process: Process, file: RenderFile, args: drm.drm_gem_close, gpu: Gpu) -> None:
    buffer = file.buffers.find(args.handle, errno.EINVAL)
    _unmap(process, gpu, [(buffer, mapping) for mapping in buffer.mappings.values()])
    file.buffers.remove(args.handle)
    del file.handle_of[buffer.shared.block]
    process.release(buffer.shared.block)


@drm_ioctl(drm.DRM_IOCTL_PRIME_FD_TO_HANDLE)
def gem_import(
    process: Process, file: RenderFile, args: drm.drm_prime_handle, caller: IoctlCaller
) -> None:
    """Gives a dma-buf a handle. As in Linux, it has only one however often it is imported."""
    sharing, status = process.parts.sharing, status_of(caller, args.fd)
    known = file.handle_of.get(sharing.find_dma_buf(status).block)
    args.handle = known or _add_buffer(process, file, sharing.import_dma_buf(status))


@drm_ioctl(drm.DRM_IOCTL_PRIME_HANDLE_TO_FD)
def gem_export(
    process: Process, file: RenderFile, args: drm.drm_prime_handle, caller: IoctlCaller
) -> None:
    require(not args.flags & ~(os.O_CLOEXEC | os.O_RDWR))
    shared = file.buffers.find(args.handle).shared
    require(not shared.gem_flags & drm.AMDGPU_GEM_CREATE_VM_ALWAYS_VALID, errno.EPERM)
    descriptor = process.parts.sharing.export_dma_buf(shared)
    args.fd = caller.give(descriptor, drm.drm_prime_handle.fd.offset)


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_GEM_MMAP)
def gem_mmap(file: RenderFile, args: drm.drm_amdgpu_gem_mmap_out) -> None:
    """On the way in, the structure's field holds the buffer's handle."""
    shared = file.buffers.find(args.addr_ptr & 0xFFFFFFFF).shared
    require(not shared.gem_flags & drm.AMDGPU_GEM_CREATE_NO_CPU_ACCESS, errno.EPERM)
    args.addr_ptr = shared.block.offset


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_GEM_WAIT_IDLE)
def gem_wait_idle(file: RenderFile, args: drm.drm_amdgpu_gem_wait_idle) -> None:
    """A buffer is always idle, since only submissions to the render node would count."""
    file.buffers.find(getattr(args, "in").handle)
    setattr(args, "in", drm.drm_amdgpu_gem_wait_idle_in())


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_GEM_METADATA)
def gem_metadata(file: RenderFile, args: drm.drm_amdgpu_gem_metadata) -> None:
    block, fields = file.buffers.find(args.handle).shared.block, args.data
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
def gem_op(file: RenderFile, args: drm.drm_amdgpu_gem_op, caller: IoctlCaller) -> None:
    shared = file.buffers.find(args.handle).shared
    if lacking := {1: "SET_PLACEMENT", 2: "GET_MAPPING_INFO"}.get(args.op):
        raise NotModelled(f"the render node has no AMDGPU_GEM_OP_{lacking}")
    require(args.op == drm.AMDGPU_GEM_OP_GET_GEM_CREATE_INFO)
    in_vram = shared.flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM
    domain = drm.AMDGPU_GEM_DOMAIN_VRAM if in_vram else drm.AMDGPU_GEM_DOMAIN_GTT
    info = drm.drm_amdgpu_gem_create_in(shared.block.size, abi.PAGE_BYTES, domain, shared.gem_flags)
    caller.write(args.value, bytes(info))


# ---- Mappings ----


@drm_ioctl(drm.DRM_IOCTL_AMDGPU_GEM_VA)
def gem_va(
    process: Process, file: RenderFile, args: drm.drm_amdgpu_gem_va, caller: IoctlCaller, gpu: Gpu
) -> None:
    """Changes the page tables at once, and then signals the point that the caller named."""
    require(GPUVM_BASE <= args.va_address <= GPUVM_LIMIT + 1 - args.map_size)
    if args.flags & ~drm.AMDGPU_VM_DELAY_UPDATE == drm.AMDGPU_VM_PAGE_PRT:
        raise NotModelled("the render node has no partially resident mappings")
    require(not args.flags & ~(sum(_PERMISSIONS) | _HINTS))
    require(drm.AMDGPU_VA_OP_MAP <= args.operation <= drm.AMDGPU_VA_OP_REPLACE)
    timeline = args.vm_timeline_syncobj_out
    require(not (timeline and args.flags & drm.AMDGPU_VM_DELAY_UPDATE))
    if count := args.num_syncobj_handles:
        awaited = read_objects(file, caller, args.input_fence_syncobj_handles, count)
        require(all(sync_object.has_reached(0) for sync_object in awaited))
    sync_object = file.sync_objects.find(timeline) if timeline else None
    _change_mappings(process, file, args, gpu)
    if sync_object:
        file.signal(sync_object, args.vm_timeline_point)


def _change_mappings(
    process: Process, file: RenderFile, args: drm.drm_amdgpu_gem_va, gpu: Gpu
) -> None:
    address, size = args.va_address, args.map_size
    if args.operation == drm.AMDGPU_VA_OP_UNMAP:
        buffer = file.buffers.find(args.handle)
        require(address in buffer.mappings, errno.ENOENT)
        return _unmap(process, gpu, [(buffer, buffer.mappings[address])])
    require(size and (address | size) % abi.PAGE_BYTES == 0)
    if args.operation == drm.AMDGPU_VA_OP_CLEAR:
        return _clear(process, file, gpu, address, address + size)
    buffer = file.buffers.find(args.handle)
    block, start = buffer.shared.block, args.offset_in_bo
    require(start % abi.PAGE_BYTES == 0 and size <= block.size - start)
    if args.operation == drm.AMDGPU_VA_OP_REPLACE:
        _clear(process, file, gpu, address, address + size)
    permission = Permission(sum(ours for bit, ours in _PERMISSIONS.items() if args.flags & bit))
    host_address, flags = block.host_address + start, buffer.shared.flags
    mapping = Allocation(address, size, permission, host_address, block, None, flags)
    return _map(_device(process, gpu), buffer, mapping)


def _device(process: Process, gpu: Gpu) -> ProcessDevice:
    if gpu.gpu_id not in process.devices:
        raise NotModelled("the render node maps buffers only for a process that has opened KFD")
    return process.devices[gpu.gpu_id]


def _map(device: ProcessDevice, buffer: GemBuffer, mapping: Allocation) -> None:
    device.map(mapping)
    buffer.mappings[mapping.address] = mapping


def _unmap(process: Process, gpu: Gpu, found: list[tuple[GemBuffer, Allocation]]) -> None:
    """Unmaps all of them, or none if a queue uses one."""
    for _, mapping in found:
        require(not any(queue.holds(mapping) for queue in process.queues.values()), errno.EBUSY)
    for buffer, mapping in found:
        _device(process, gpu).unmap(mapping)
        del buffer.mappings[mapping.address]


def _clear(process: Process, file: RenderFile, gpu: Gpu, start: int, end: int) -> None:
    """Unmaps a range. Of a mapping that straddles one of its ends, the part outside stays."""
    found = [
        (buffer, mapping)
        for buffer in file.buffers.items.values()
        for mapping in buffer.mappings.values()
        if mapping.address < end and start < mapping.address + mapping.size
    ]
    kept = [(buffer, part) for buffer, whole in found for part in _outside(whole, start, end)]
    if kept and any(queue.is_running_a_kernel for queue in process.queues.values()):
        raise NotModelled("the render node cannot split a mapping while a kernel runs")
    _unmap(process, gpu, found)
    for buffer, part in kept:
        _map(_device(process, gpu), buffer, part)


def _outside(whole: Allocation, start: int, end: int) -> Iterable[Allocation]:
    """The parts of a mapping that lie before and after a range."""
    for first, last in (whole.address, start), (end, whole.address + whole.size):
        if first < last:
            host_address = whole.host_address + first - whole.address
            yield replace(
                whole, address=first, size=last - first, host_address=host_address, mapped_on=set()
            )
