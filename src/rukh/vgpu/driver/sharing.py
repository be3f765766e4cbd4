"""The ioctls that pass memory between processes, by IPC handle or as a dma-buf."""

import errno

from rukh.kfd import abi
from rukh.kfd.local import failure, require
from rukh.memory.space import Permission
from rukh.vgpu.driver.caller import IoctlCaller, status_of
from rukh.vgpu.driver.memory import IN_ARENA
from rukh.vgpu.driver.process import Process, kfd_ioctl
from rukh.vgpu.resources.process_device import Allocation
from rukh.vgpu.resources.sharing import Shared


@kfd_ioctl(abi.AMDKFD_IOC_IPC_EXPORT_HANDLE)
def export_handle(process: Process, args: abi.kfd_ioctl_ipc_export_handle_args) -> None:
    process.gpu(args.gpu_id)
    shared = _to_share(process, args.handle, args.flags)
    args.share_handle[:] = process.parts.sharing.export_handle(shared)


@kfd_ioctl(abi.AMDKFD_IOC_IPC_IMPORT_HANDLE)
def import_handle(process: Process, args: abi.kfd_ioctl_ipc_import_handle_args) -> None:
    process.device(args.gpu_id)
    shared = process.parts.sharing.import_handle(bytes(args.share_handle))
    args.handle = _adopt(process, shared, args.va_addr, args.gpu_id)
    args.mmap_offset, args.flags = shared.block.offset, shared.user_flags


@kfd_ioctl(abi.AMDKFD_IOC_EXPORT_DMABUF)
def export_dma_buf(
    process: Process, args: abi.kfd_ioctl_export_dmabuf_args, caller: IoctlCaller
) -> None:
    descriptor = process.parts.sharing.export_dma_buf(_to_share(process, args.handle))
    args.dmabuf_fd = caller.give(descriptor, abi.kfd_ioctl_export_dmabuf_args.dmabuf_fd.offset)


@kfd_ioctl(abi.AMDKFD_IOC_GET_DMABUF_INFO)
def get_dma_buf_info(
    process: Process, args: abi.kfd_ioctl_get_dmabuf_info_args, caller: IoctlCaller
) -> None:
    shared = process.parts.sharing.find_dma_buf(status_of(caller, args.dmabuf_fd))
    metadata, room = shared.block.metadata.data, args.metadata_size
    args.size, args.gpu_id, args.metadata_size = shared.block.size, shared.gpu_id, len(metadata)
    if args.metadata_ptr and metadata:
        require(len(metadata) <= room)
        caller.write(args.metadata_ptr, metadata)
    args.flags = shared.flags & (IN_ARENA | abi.KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC)


@kfd_ioctl(abi.AMDKFD_IOC_IMPORT_DMABUF)
def import_dma_buf(
    process: Process, args: abi.kfd_ioctl_import_dmabuf_args, caller: IoctlCaller
) -> None:
    process.device(args.gpu_id)
    shared = process.parts.sharing.import_dma_buf(status_of(caller, args.dmabuf_fd))
    args.handle = _adopt(process, shared, args.va_addr, args.gpu_id)


def _to_share(process: Process, handle: int, user_flags: int = 0) -> Shared:
    require(handle in process.allocations)
    allocation = process.allocations[handle]
    if allocation.block is None:
        raise failure(errno.EPERM)
    return Shared(allocation.block, handle >> 32, allocation.flags, user_flags)


def _adopt(process: Process, shared: Shared, address: int, gpu_id: int) -> int:
    block, anything = shared.block, Permission.READ | Permission.WRITE | Permission.EXECUTE
    made = Allocation(address, block.size, anything, block.host_address, block, None, shared.flags)
    return process.add_allocation(made, gpu_id)
