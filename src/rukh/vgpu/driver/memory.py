"""The ioctls that allocate memory and map it on GPUs."""

import errno
from collections.abc import Iterator
from typing import Any

from rukh.kfd import abi
from rukh.kfd.local import failure, require
from rukh.memory.space import Permission
from rukh.vgpu.driver.caller import TOO_OLD, IoctlCaller, NotModelled, check_pages
from rukh.vgpu.driver.process import MMAP_GPU_SHIFT, MMAP_MMIO, Process, kfd_ioctl
from rukh.vgpu.resources.arena import Block
from rukh.vgpu.resources.process_device import Allocation, ProcessDevice

IN_ARENA = abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM | abi.KFD_IOC_ALLOC_MEM_FLAGS_GTT
_HOST_REACHES = abi.KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC | abi.KFD_IOC_ALLOC_MEM_FLAGS_COHERENT
_MAX_GPU_IDS = 1 << 20  # as many as Linux's kmalloc has room for


@kfd_ioctl(abi.AMDKFD_IOC_AVAILABLE_MEMORY)
def available_memory(process: Process, args: abi.kfd_ioctl_get_available_memory_args) -> None:
    process.parts.sharing.collect()
    args.available = process.parts.vram[process.gpu(args.gpu_id)].available


@kfd_ioctl(abi.AMDKFD_IOC_ALLOC_MEMORY_OF_GPU)
def allocate(
    process: Process, args: abi.kfd_ioctl_alloc_memory_of_gpu_args, caller: IoctlCaller
) -> None:
    require(args.size)
    device, flags = process.device(args.gpu_id), args.flags
    size = args.size + -args.size % abi.PAGE_BYTES
    if flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM:
        raise NotModelled(TOO_OLD)
    block = remote = None
    if flags & IN_ARENA:
        in_vram = flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM
        budget = (process.parts.vram if in_vram else process.parts.gtt)[device.gpu]
        if in_vram:
            device.injector.before_allocation(device, size)
        process.parts.sharing.collect()
        block = process.parts.arena.allocate(size, budget, caller.pid)
        if in_vram and not flags & _HOST_REACHES:
            _back_vram(process, block)
        host_address, args.mmap_offset = block.host_address, block.offset
    elif flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_USERPTR:
        require(not process.primary, errno.EOPNOTSUPP)
        require(args.mmap_offset and args.mmap_offset % abi.PAGE_BYTES == 0)
        check_pages(caller, args.mmap_offset, size, Permission.WRITE in _permission(flags))
        host_address, remote = args.mmap_offset, caller.remote
    elif flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL:
        require(args.size == abi.DOORBELL_PAGE_BYTES)
        host_address = device.doorbells.host_address
    else:
        require(flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP and args.size == abi.PAGE_BYTES)
        # Its registers flush caches that these GPUs lack, so a plain page will do.
        args.mmap_offset = MMAP_MMIO | args.gpu_id << MMAP_GPU_SHIFT
        host_address = process.kfd_page(args.mmap_offset, size).host_address
    made = Allocation(args.va_addr, size, _permission(flags), host_address, block, remote, flags)
    args.handle = process.add_allocation(made, args.gpu_id)


def _back_vram(process: Process, block: Block) -> None:
    try:
        block.backing = process.parts.engine.back_vram(block.host_address, block.size)
    except MemoryError:
        process.parts.arena.free(block)
        raise failure(errno.ENOMEM) from None


@kfd_ioctl(abi.AMDKFD_IOC_FREE_MEMORY_OF_GPU)
def free(process: Process, args: abi.kfd_ioctl_free_memory_of_gpu_args) -> None:
    require(args.handle in process.allocations)
    allocation = process.allocations[args.handle]
    require(allocation is not process.event_page, errno.EPERM)
    require(not allocation.mapped_on, errno.EBUSY)
    del process.allocations[args.handle]
    if allocation.block:
        process.release(allocation.block)


@kfd_ioctl(abi.AMDKFD_IOC_MAP_MEMORY_TO_GPU)
def map_memory(
    process: Process, args: abi.kfd_ioctl_map_memory_to_gpu_args, caller: IoctlCaller
) -> None:
    for allocation, device in _each_device(process, args, caller):
        device.map(allocation)


@kfd_ioctl(abi.AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU)
def unmap_memory(
    process: Process, args: abi.kfd_ioctl_unmap_memory_from_gpu_args, caller: IoctlCaller
) -> None:
    for allocation, device in _each_device(process, args, caller):
        require(allocation.mapped_on)
        for queue in process.queues.values():
            require(not (queue.device is device and queue.holds(allocation)), errno.EBUSY)
        device.unmap(allocation)


def _each_device(
    process: Process, args: Any, caller: IoctlCaller
) -> Iterator[tuple[Allocation, ProcessDevice]]:
    """The steps of a map or an unmap, which are counted so that a failed one can resume."""
    require(args.n_devices and args.n_success <= args.n_devices)
    require(args.n_devices <= _MAX_GPU_IDS, errno.ENOMEM)
    gpu_ids = memoryview(caller.read(args.device_ids_array_ptr, 4 * args.n_devices)).cast("I")
    process.gpu(args.handle >> 32)
    require(args.handle in process.allocations, errno.ENOMEM)  # sic
    for gpu_id in gpu_ids[args.n_success :]:
        yield process.allocations[args.handle], process.device(gpu_id)
        args.n_success += 1


def _permission(flags: int) -> Permission:
    permission = Permission.READ
    if flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE:
        permission |= Permission.WRITE
    if flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE:
        permission |= Permission.EXECUTE
    return permission
