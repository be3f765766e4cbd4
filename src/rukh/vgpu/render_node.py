"""The ioctls of one process's render node, which map parts of dma-bufs with permissions."""

import errno
import itertools
from ctypes import Structure
from dataclasses import dataclass, field

from rukh.kfd import abi, drm
from rukh.kfd.local import failure
from rukh.memory.space import Permission
from rukh.vgpu.arena import Arena, Block, Metadata
from rukh.vgpu.caller import Caller, status_of
from rukh.vgpu.context import Allocation, Context
from rukh.vgpu.sharing import Shared, Sharing

_PERMISSIONS = {
    drm.AMDGPU_VM_PAGE_READABLE: Permission.READ,
    drm.AMDGPU_VM_PAGE_WRITEABLE: Permission.WRITE,
    drm.AMDGPU_VM_PAGE_EXECUTABLE: Permission.EXECUTE,
}


@dataclass
class _Buffer:
    shared: Shared
    mappings: dict[int, Allocation] = field(default_factory=dict)  # by address


class RenderNode:
    """Its process's lock guards it. Its references to blocks go in `mappable`, with the rest."""

    def __init__(
        self, context: Context, arena: Arena, sharing: Sharing, mappable: dict[int, list[Block]]
    ) -> None:
        self._context, self._arena, self._sharing = context, arena, sharing
        self._mappable = mappable
        self._buffers: dict[int, _Buffer] = {}

    def ioctl(self, request: int, args: Structure, caller: Caller) -> None:
        match request:
            case drm.DRM_IOCTL_PRIME_FD_TO_HANDLE:
                args.handle = self._import(args.fd, caller)
            case drm.DRM_IOCTL_GEM_CLOSE:
                self._close(args.handle)
            case drm.DRM_IOCTL_AMDGPU_GEM_MMAP:
                args.addr_ptr = self._buffer(args.addr_ptr & 0xFFFFFFFF).shared.block.offset
            case drm.DRM_IOCTL_AMDGPU_GEM_VA if args.operation == drm.AMDGPU_VA_OP_MAP:
                self._map(self._buffer(args.handle), args)
            case drm.DRM_IOCTL_AMDGPU_GEM_VA if args.operation == drm.AMDGPU_VA_OP_UNMAP:
                if not (mapping := self._buffer(args.handle).mappings.pop(args.va_address, None)):
                    raise failure(errno.ENOENT)
                self._context.unmap(mapping)
            case drm.DRM_IOCTL_AMDGPU_GEM_METADATA:
                _exchange_metadata(self._buffer(args.handle).shared.block, args)
            case drm.DRM_IOCTL_AMDGPU_GEM_OP if args.op == drm.AMDGPU_GEM_OP_GET_GEM_CREATE_INFO:
                caller.write(args.value, bytes(_describe(self._buffer(args.handle).shared)))
            case _:
                raise failure(errno.EINVAL)

    def _buffer(self, handle: int, missing: int = errno.ENOENT) -> _Buffer:
        if handle not in self._buffers:
            raise failure(missing)
        return self._buffers[handle]

    def _import(self, descriptor: int, caller: Caller) -> int:
        """As in Linux, a buffer has one handle however often it is imported."""
        status = status_of(caller, descriptor)
        block = self._sharing.find_dma_buf(status).block
        for handle, buffer in self._buffers.items():
            if buffer.shared.block is block:
                return handle
        # Handles are reused, since libdrm keeps an array as long as the highest.
        handle = next(free for free in itertools.count(1) if free not in self._buffers)
        self._buffers[handle] = _Buffer(self._sharing.import_dma_buf(status))
        self._mappable.setdefault(block.offset, []).append(block)
        return handle

    def _close(self, handle: int) -> None:
        buffer = self._buffer(handle, errno.EINVAL)
        del self._buffers[handle]
        for mapping in buffer.mappings.values():
            self._context.unmap(mapping)
        offset = buffer.shared.block.offset
        self._arena.free(self._mappable[offset].pop())
        if not self._mappable[offset]:
            del self._mappable[offset]

    def _map(self, buffer: _Buffer, args: Structure) -> None:
        block, start, size = buffer.shared.block, args.offset_in_bo, args.map_size
        if (start | size) % abi.PAGE_BYTES or not 0 < size <= block.size - start:
            raise failure(errno.EINVAL)
        permission = Permission(sum(ours for bit, ours in _PERMISSIONS.items() if args.flags & bit))
        host_address, flags = block.host_address + start, buffer.shared.flags
        mapping = Allocation(args.va_address, size, permission, host_address, block, None, flags)
        self._context.map(mapping)
        buffer.mappings[mapping.address] = mapping


def _exchange_metadata(block: Block, args: Structure) -> None:
    if args.op == drm.AMDGPU_GEM_METADATA_OP_GET_METADATA:
        args.flags, args.tiling_info, data = block.metadata
        args.data_size_bytes, args.data[: len(data)] = len(data), data
    elif args.op == drm.AMDGPU_GEM_METADATA_OP_SET_METADATA:
        if args.data_size_bytes > len(args.data):
            raise failure(errno.EINVAL)
        data = bytes(args.data)[: args.data_size_bytes]
        block.metadata = Metadata(args.flags, args.tiling_info, data)
    else:
        raise failure(errno.EINVAL)


def _describe(shared: Shared) -> drm.drm_amdgpu_gem_create_in:
    in_vram = shared.flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM
    domain = drm.AMDGPU_GEM_DOMAIN_VRAM if in_vram else drm.AMDGPU_GEM_DOMAIN_GTT
    return drm.drm_amdgpu_gem_create_in(shared.block.size, abi.PAGE_BYTES, domain)
