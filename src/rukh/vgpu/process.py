"""The driver's state for one process, and the ioctls and mmaps that work on it.

Arguments are checked as Linux checks them, and fail with its errno.
"""

import errno
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from ctypes import Structure, sizeof
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, get_type_hints

from rukh.engine import AddressSpace, Engine
from rukh.kfd import abi, debug, drm
from rukh.kfd.core.writer import Mapping
from rukh.kfd.local import failure
from rukh.memory.space import Permission
from rukh.targets import Target
from rukh.vgpu._native import lib
from rukh.vgpu.arena import Arena, Block, Budget
from rukh.vgpu.caller import Caller, NotModelled, check_pages, status_of
from rukh.vgpu.context import DOORBELL_BYTES, Allocation, Context
from rukh.vgpu.control import Control, KernelStatistics, QueueFailure
from rukh.vgpu.debugger import Debugger
from rukh.vgpu.device_info import tell_info, tell_version
from rukh.vgpu.events import Events
from rukh.vgpu.gpu import Gpu
from rukh.vgpu.pm4_queue import Pm4Queue
from rukh.vgpu.processor import Processor
from rukh.vgpu.queue import Queue
from rukh.vgpu.render_node import RenderNode
from rukh.vgpu.ring import CommandQueue
from rukh.vgpu.sdma import SdmaQueue
from rukh.vgpu.sharing import Shared, Sharing

_MAX_QUEUES = abi.DOORBELL_PAGE_BYTES // DOORBELL_BYTES
_MAX_CU_MASK_BITS = 1024
_TOO_OLD = "stock ROCr's queues and images are not supported on cards before gfx900"
_HOST_REACHES = abi.KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC | abi.KFD_IOC_ALLOC_MEM_FLAGS_COHERENT
_IN_ARENA = abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM | abi.KFD_IOC_ALLOC_MEM_FLAGS_GTT

# An offset on /dev/kfd says in its top bits what it maps, and below them on which GPU.
_MMAP_DOORBELLS, _MMAP_EVENTS, _MMAP_MMIO = 3 << 62, 2 << 62, 0
_MMAP_GPU_SHIFT = 46

_QUEUE_TYPES: dict[int, Callable[..., Queue | CommandQueue]] = {
    abi.KFD_IOC_QUEUE_TYPE_COMPUTE: Pm4Queue,
    abi.KFD_IOC_QUEUE_TYPE_COMPUTE_AQL: Queue,
    abi.KFD_IOC_QUEUE_TYPE_SDMA: SdmaQueue,
    abi.KFD_IOC_QUEUE_TYPE_SDMA_XGMI: SdmaQueue,
}

_Handler = TypeVar("_Handler", bound=Callable[..., None])
_IOCTLS: dict[int, tuple[type[Structure], Callable[..., None]]] = {}
_RENDER_IOCTLS = {abi.ioctl_number(request): request for request in drm.ARGUMENTS}


def _ioctl(request: int) -> Callable[[_Handler], _Handler]:
    """Registers a method as an ioctl, whose structure is the type of its `args`."""

    def register(method: _Handler) -> _Handler:
        _IOCTLS[abi.ioctl_number(request)] = get_type_hints(method)["args"], method
        return method

    return register


def _require(condition: object, code: int = errno.EINVAL) -> None:
    if not condition:
        raise failure(code)


def _unpack(kind: type[Structure], data: memoryview) -> Any:
    """An ioctl's argument, cut or padded to this version's size."""
    return kind.from_buffer_copy(bytes(data).ljust(sizeof(kind), b"\0"))


def _pack(args: Structure, data: memoryview) -> None:
    size = min(len(data), sizeof(args))
    data[:size] = bytes(args)[:size]


@dataclass(frozen=True)
class Hardware:
    """What all of a machine's processes share."""

    gpus: dict[int, Gpu]  # by gpu_id
    system_memory: Budget
    arena: Arena
    sharing: Sharing
    engine: Engine
    processor: Processor


class Process:
    def __init__(
        self,
        hardware: Hardware,
        on_close: Callable[["Process"], None],
        on_failure: Callable[[QueueFailure], None] | None,
    ) -> None:
        self._hardware = hardware
        self._on_close, self._on_failure = on_close, on_failure
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._closed = False
        self._events = Events()
        self._contexts: dict[int, Context] = {}  # by gpu_id, from ACQUIRE_VM
        self._render_descriptors: dict[int, int] = {}  # likewise
        self._render_nodes: dict[int, RenderNode] = {}  # likewise
        self._allocations: dict[int, Allocation] = {}  # by handle
        self._serials = itertools.count(1)
        self._mappable: dict[int, list[Block]] = {}  # on render nodes: by offset, each reference
        self._kfd_pages: dict[int, Block] = {}  # on /dev/kfd, by offset
        self._event_page: Allocation | None = None
        self._queues: dict[int, Queue | CommandQueue] = {}
        self._failures: list[QueueFailure] = []
        self._debugger = Debugger(hardware.engine.settings, hardware.gpus, self.mappings)
        self.control = Control(self._failures, self._statistics)
        self._space_listeners: list[Callable[[AddressSpace, Target], None]] = []

    def ioctl(self, request: int, data: memoryview, caller: Caller) -> None:
        """Runs an ioctl on the bytes of its argument, which may be any version's."""
        number = abi.ioctl_number(request)
        _require(number in _IOCTLS)
        _require(not self._forked(), errno.EBADF)
        kind, method = _IOCTLS[number]
        args = _unpack(kind, data)
        try:
            if method is Process._wait_events:  # which must not keep the others waiting
                _require(not self._closed, errno.EBADF)
                method(self, args, caller)
            else:
                with self._lock:
                    _require(not self._closed, errno.EBADF)
                    method(self, args, caller)
        finally:
            _pack(args, data)

    def on_each_space(self, listener: Callable[[AddressSpace, Target], None]) -> None:
        """Shows the listener each address space that the process has, now and later."""
        with self._lock:
            self._space_listeners.append(listener)
            for context in self._contexts.values():
                listener(context.space, context.gpu.profile.target)

    def render_ioctl(self, descriptor: int, request: int, data: memoryview, caller: Caller) -> None:
        """The same for a render node. All descriptors of one share the process's buffers on that
        GPU, which it can have after ACQUIRE_VM."""
        gpus, minor = self._hardware.gpus.values(), caller.render_minor(descriptor)
        gpu = next((gpu for gpu in gpus if gpu.render_minor == minor), None)
        if gpu is None or self._forked():
            raise failure(errno.EBADF)
        _require(abi.ioctl_number(request) in _RENDER_IOCTLS)
        request = _RENDER_IOCTLS[abi.ioctl_number(request)]
        args = _unpack(drm.ARGUMENTS[request], data)
        with self._lock:
            _require(not self._closed, errno.EBADF)
            if request == drm.DRM_IOCTL_VERSION:
                tell_version(args, caller)
            elif request == drm.DRM_IOCTL_AMDGPU_INFO:
                tell_info(args, caller, gpu, gpus)
            else:
                _require(gpu.gpu_id in self._render_nodes, errno.ENODEV)
                self._render_nodes[gpu.gpu_id].ioctl(request, args, caller)
        _pack(args, data)

    def locate(self, offset: int, size: int, on_render_node: bool) -> tuple[int, int]:
        """For an mmap of the driver, the descriptor and offset that are really to be mapped."""
        with self._lock:
            references = self._mappable.get(offset, [])
            block = next(iter(references), None) if on_render_node else self._kfd_pages.get(offset)
            if block is None or not 0 < size <= block.size:
                raise failure(errno.EINVAL)
            return self._hardware.arena.descriptor, block.offset

    def locate_address(self, address: int) -> tuple[int, int, int]:
        """The descriptor and offset behind an address, and the bytes left in its allocation."""
        for found in self._allocations.copy().values():
            skipped = address - found.address
            if found.block and found.address and 0 <= skipped < found.size:
                descriptor = self._hardware.arena.descriptor
                return descriptor, found.block.offset + skipped, found.size - skipped
        raise failure(errno.EFAULT)

    def mappings(self) -> list[Mapping]:
        """The memory that belongs in a core dump: GTT, and VRAM unless it is on an NVIDIA card."""
        return [
            Mapping(
                found.address,
                found.size,
                Permission.WRITE in found.permission,
                Permission.EXECUTE in found.permission,
                self._hardware.arena.contents(found.block),
            )
            for found in sorted(self._allocations.copy().values(), key=lambda found: found.address)
            if found.block and found.address and not found.block.backing
        ]

    def render_minors(self) -> dict[Block, int]:
        """Which render node the process maps each of its blocks from."""
        return {
            found.block: self._hardware.gpus[handle >> 32].render_minor
            for handle, found in self._allocations.copy().items()
            if found.block
        }

    @staticmethod
    def is_doorbell_page(kfd_offset: int) -> bool:
        return kfd_offset & _MMAP_DOORBELLS == _MMAP_DOORBELLS

    def close(self) -> None:
        """Stops the process's kernels and frees all that it holds."""
        if self._forked():
            return
        with self._lock:
            self._closed = True
            for queue in list(self._queues.values()):
                self._remove_queue(queue)
            self._events.close()
            while self._contexts:
                self._contexts.popitem()[1].close()
            for block in itertools.chain(*self._mappable.values(), self._kfd_pages.values()):
                self._hardware.arena.free(block)
            for table in (self._allocations, self._mappable, self._kfd_pages):
                table.clear()
        self._hardware.sharing.collect()
        self._on_close(self)

    def _forked(self) -> bool:
        """A child of the machine's host shares its pages but has none of its threads."""
        return os.getpid() != self._pid

    def _statistics(self) -> list[KernelStatistics]:
        with self._lock:
            return [entry for found in self._contexts.values() for entry in found.statistics()]

    def _gpu(self, gpu_id: int) -> Gpu:
        _require(gpu_id in self._hardware.gpus)
        return self._hardware.gpus[gpu_id]

    def _context(self, gpu_id: int, unacquired: int = errno.ENODEV) -> Context:
        _require(self._gpu(gpu_id).gpu_id in self._contexts, unacquired)
        return self._contexts[gpu_id]

    def _kfd_page(self, offset: int, size: int) -> Block:
        if offset not in self._kfd_pages:
            self._kfd_pages[offset] = self._hardware.arena.allocate(size)
        return self._kfd_pages[offset]

    # ---- The process and its devices ----

    @_ioctl(abi.AMDKFD_IOC_GET_VERSION)
    def _get_version(self, args: abi.kfd_ioctl_get_version_args, _: Caller) -> None:
        args.major_version = abi.KFD_IOCTL_MAJOR_VERSION
        args.minor_version = abi.KFD_IOCTL_MINOR_VERSION

    @_ioctl(abi.AMDKFD_IOC_GET_PROCESS_APERTURES_NEW)
    def _get_apertures(
        self, args: abi.kfd_ioctl_get_process_apertures_new_args, caller: Caller
    ) -> None:
        gpus = list(self._hardware.gpus.values())
        if args.num_of_nodes:
            gpus = gpus[: args.num_of_nodes]
            caller.write(args.kfd_process_device_apertures_ptr, b"".join(map(_apertures, gpus)))
        args.num_of_nodes = len(gpus)

    @_ioctl(abi.AMDKFD_IOC_ACQUIRE_VM)
    def _acquire_vm(self, args: abi.kfd_ioctl_acquire_vm_args, caller: Caller) -> None:
        gpu, hardware = self._gpu(args.gpu_id), self._hardware
        _require(caller.render_minor(args.drm_fd) == gpu.render_minor)
        if gpu.gpu_id in self._contexts:
            _require(self._render_descriptors[gpu.gpu_id] == args.drm_fd, errno.EBUSY)
            return
        offset = _MMAP_DOORBELLS | gpu.gpu_id << _MMAP_GPU_SHIFT
        doorbells = self._kfd_page(offset, abi.DOORBELL_PAGE_BYTES)
        machinery = hardware.engine, hardware.processor, self._events
        context = Context(caller.pid, gpu, *machinery, doorbells, self._debugger)
        for listener in self._space_listeners:
            listener(context.space, gpu.profile.target)
        self._contexts[gpu.gpu_id] = context
        self._render_descriptors[gpu.gpu_id] = args.drm_fd
        self._render_nodes[gpu.gpu_id] = RenderNode(
            context, hardware.arena, hardware.sharing, self._mappable
        )

    @_ioctl(abi.AMDKFD_IOC_GET_CLOCK_COUNTERS)
    def _get_clock_counters(self, args: abi.kfd_ioctl_get_clock_counters_args, _: Caller) -> None:
        args.gpu_clock_counter = lib.vgpu_clock() if args.gpu_id in self._hardware.gpus else 0
        args.cpu_clock_counter = time.clock_gettime_ns(time.CLOCK_MONOTONIC_RAW)
        args.system_clock_counter = time.clock_gettime_ns(time.CLOCK_BOOTTIME)
        args.system_clock_freq = 1_000_000_000

    @_ioctl(abi.AMDKFD_IOC_SET_XNACK_MODE)
    def _set_xnack_mode(self, args: abi.kfd_ioctl_set_xnack_mode_args, _: Caller) -> None:
        """A negative mode only asks. Faulting accesses are never retried here."""
        if args.xnack_enabled >= 0:
            _require(not self._queues, errno.EBUSY)
            _require(not args.xnack_enabled, errno.EPERM)
        args.xnack_enabled = 0

    @_ioctl(abi.AMDKFD_IOC_GET_TILE_CONFIG)
    def _get_tile_config(self, args: abi.kfd_ioctl_get_tile_config_args, _: Caller) -> None:
        """Tiling is for images, which these GPUs lack. From gfx900 on it needs no tables."""
        if self._gpu(args.gpu_id).profile.target.has_tile_tables:
            raise NotModelled(_TOO_OLD)
        args.num_tile_configs = args.num_macro_tile_configs = 0
        args.gb_addr_config = args.num_banks = args.num_ranks = 0

    # The next two change nothing that a program could see: memory is always coherent, and a queue's
    # descriptor says where its scratch is.

    @_ioctl(abi.AMDKFD_IOC_SET_MEMORY_POLICY)
    def _set_memory_policy(self, args: abi.kfd_ioctl_set_memory_policy_args, _: Caller) -> None:
        policies = {abi.KFD_IOC_CACHE_POLICY_COHERENT, abi.KFD_IOC_CACHE_POLICY_NONCOHERENT}
        _require({args.default_policy, args.alternate_policy} <= policies)
        self._context(args.gpu_id, errno.ESRCH)

    @_ioctl(abi.AMDKFD_IOC_SET_SCRATCH_BACKING_VA)
    def _set_scratch_va(self, args: abi.kfd_ioctl_set_scratch_backing_va_args, _: Caller) -> None:
        self._context(args.gpu_id)

    @_ioctl(abi.AMDKFD_IOC_SET_TRAP_HANDLER)
    def _set_trap_handler(self, args: abi.kfd_ioctl_set_trap_handler_args, _: Caller) -> None:
        self._context(args.gpu_id, errno.ESRCH).set_trap_handler(args.tba_addr, args.tma_addr)

    @_ioctl(debug.AMDKFD_IOC_RUNTIME_ENABLE)
    def _enable_runtime(self, args: debug.kfd_ioctl_runtime_enable_args, _: Caller) -> None:
        self._debugger.enable_runtime(args)

    @_ioctl(debug.AMDKFD_IOC_DBG_TRAP)
    def _debug(self, args: debug.kfd_ioctl_dbg_trap_args, caller: Caller) -> None:
        self._debugger.operate(args, caller)

    # ---- Memory ----

    @_ioctl(abi.AMDKFD_IOC_AVAILABLE_MEMORY)
    def _available_memory(self, args: abi.kfd_ioctl_get_available_memory_args, _: Caller) -> None:
        self._hardware.sharing.collect()
        args.available = self._gpu(args.gpu_id).vram.available

    @_ioctl(abi.AMDKFD_IOC_ALLOC_MEMORY_OF_GPU)
    def _allocate(self, args: abi.kfd_ioctl_alloc_memory_of_gpu_args, caller: Caller) -> None:
        _require(args.size)
        context, flags = self._context(args.gpu_id), args.flags
        size = args.size + -args.size % abi.PAGE_BYTES
        if flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM:
            raise NotModelled(_TOO_OLD)
        block = remote = None
        if flags & _IN_ARENA:
            in_vram = flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM
            budget = context.gpu.vram if in_vram else self._hardware.system_memory
            if in_vram:
                context.gpu.probe.before_allocation(context, size)
            self._hardware.sharing.collect()
            block = self._hardware.arena.allocate(size, budget)
            if in_vram and not flags & _HOST_REACHES:
                self._back_vram(block)
            host_address, args.mmap_offset = block.host_address, block.offset
        elif flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_USERPTR:
            _require(args.mmap_offset and args.mmap_offset % abi.PAGE_BYTES == 0)
            check_pages(caller, args.mmap_offset, size, Permission.WRITE in _permission(flags))
            host_address, remote = args.mmap_offset, caller.remote
        elif flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL:
            _require(args.size == abi.DOORBELL_PAGE_BYTES)
            host_address = context.doorbells.host_address
        else:
            _require(flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP and args.size == abi.PAGE_BYTES)
            # Its registers flush caches that these GPUs lack, so a plain page will do.
            args.mmap_offset = _MMAP_MMIO | args.gpu_id << _MMAP_GPU_SHIFT
            host_address = self._kfd_page(args.mmap_offset, size).host_address
        made = Allocation(
            args.va_addr, size, _permission(flags), host_address, block, remote, flags
        )
        args.handle = self._add(made, args.gpu_id)

    def _back_vram(self, block: Block) -> None:
        try:
            block.backing = self._hardware.engine.back_vram(block.host_address, block.size)
        except MemoryError:
            self._hardware.arena.free(block)
            raise failure(errno.ENOMEM) from None

    def _add(self, allocation: Allocation, gpu_id: int) -> int:
        handle = gpu_id << 32 | next(self._serials) % (1 << 32)
        self._allocations[handle] = allocation
        if block := allocation.block:
            self._mappable.setdefault(block.offset, []).append(block)
        return handle

    @_ioctl(abi.AMDKFD_IOC_FREE_MEMORY_OF_GPU)
    def _free(self, args: abi.kfd_ioctl_free_memory_of_gpu_args, _: Caller) -> None:
        _require(args.handle in self._allocations)
        allocation = self._allocations[args.handle]
        _require(allocation is not self._event_page, errno.EPERM)
        _require(not allocation.mapped_on, errno.EBUSY)
        del self._allocations[args.handle]
        if block := allocation.block:
            self._hardware.arena.free(self._mappable[block.offset].pop())
            if not self._mappable[block.offset]:
                del self._mappable[block.offset]

    @_ioctl(abi.AMDKFD_IOC_MAP_MEMORY_TO_GPU)
    def _map(self, args: abi.kfd_ioctl_map_memory_to_gpu_args, caller: Caller) -> None:
        for allocation, context in self._each_device(args, caller):
            context.map(allocation)

    @_ioctl(abi.AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU)
    def _unmap(self, args: abi.kfd_ioctl_unmap_memory_from_gpu_args, caller: Caller) -> None:
        for allocation, context in self._each_device(args, caller):
            _require(allocation.mapped_on)
            for queue in self._queues.values():
                _require(not (queue.context is context and queue.holds(allocation)), errno.EBUSY)
            context.unmap(allocation)

    def _each_device(self, args: Any, caller: Caller) -> Iterator[tuple[Allocation, Context]]:
        """The steps of a map or an unmap, which are counted so that a failed one can resume."""
        _require(args.n_devices and args.n_success <= args.n_devices)
        gpu_ids = memoryview(caller.read(args.device_ids_array_ptr, 4 * args.n_devices)).cast("I")
        self._gpu(args.handle >> 32)
        _require(args.handle in self._allocations, errno.ENOMEM)  # sic
        for gpu_id in gpu_ids[args.n_success :]:
            yield self._allocations[args.handle], self._context(gpu_id)
            args.n_success += 1

    # ---- Memory shared with other processes ----

    @_ioctl(abi.AMDKFD_IOC_IPC_EXPORT_HANDLE)
    def _export_handle(self, args: abi.kfd_ioctl_ipc_export_handle_args, _: Caller) -> None:
        self._gpu(args.gpu_id)
        shared = self._to_share(args.handle, args.flags)
        args.share_handle[:] = self._hardware.sharing.export_handle(shared)

    @_ioctl(abi.AMDKFD_IOC_IPC_IMPORT_HANDLE)
    def _import_handle(self, args: abi.kfd_ioctl_ipc_import_handle_args, _: Caller) -> None:
        self._context(args.gpu_id)
        shared = self._hardware.sharing.import_handle(bytes(args.share_handle))
        args.handle = self._adopt(shared, args.va_addr, args.gpu_id)
        args.mmap_offset, args.flags = shared.block.offset, shared.user_flags

    @_ioctl(abi.AMDKFD_IOC_EXPORT_DMABUF)
    def _export_dma_buf(self, args: abi.kfd_ioctl_export_dmabuf_args, caller: Caller) -> None:
        descriptor = self._hardware.sharing.export_dma_buf(self._to_share(args.handle))
        args.dmabuf_fd = caller.give(descriptor, abi.kfd_ioctl_export_dmabuf_args.dmabuf_fd.offset)

    @_ioctl(abi.AMDKFD_IOC_GET_DMABUF_INFO)
    def _get_dma_buf_info(self, args: abi.kfd_ioctl_get_dmabuf_info_args, caller: Caller) -> None:
        shared = self._hardware.sharing.find_dma_buf(status_of(caller, args.dmabuf_fd))
        metadata, room = shared.block.metadata.data, args.metadata_size
        args.size, args.gpu_id, args.metadata_size = shared.block.size, shared.gpu_id, len(metadata)
        if args.metadata_ptr and metadata:
            _require(len(metadata) <= room)
            caller.write(args.metadata_ptr, metadata)
        args.flags = shared.flags & (_IN_ARENA | abi.KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC)

    @_ioctl(abi.AMDKFD_IOC_IMPORT_DMABUF)
    def _import_dma_buf(self, args: abi.kfd_ioctl_import_dmabuf_args, caller: Caller) -> None:
        self._context(args.gpu_id)
        shared = self._hardware.sharing.import_dma_buf(status_of(caller, args.dmabuf_fd))
        args.handle = self._adopt(shared, args.va_addr, args.gpu_id)

    def _to_share(self, handle: int, user_flags: int = 0) -> Shared:
        _require(handle in self._allocations)
        allocation = self._allocations[handle]
        if allocation.block is None:
            raise failure(errno.EPERM)
        return Shared(allocation.block, handle >> 32, allocation.flags, user_flags)

    def _adopt(self, shared: Shared, address: int, gpu_id: int) -> int:
        block, anything = shared.block, Permission.READ | Permission.WRITE | Permission.EXECUTE
        made = Allocation(
            address, block.size, anything, block.host_address, block, None, shared.flags
        )
        return self._add(made, gpu_id)

    # ---- Events ----

    @_ioctl(abi.AMDKFD_IOC_CREATE_EVENT)
    def _create_event(self, args: abi.kfd_ioctl_create_event_args, _: Caller) -> None:
        if args.event_page_offset:  # on the way in, it is the handle of a page of the caller's
            page = self._allocations.get(args.event_page_offset)
            if self._event_page or _MMAP_EVENTS in self._kfd_pages or not (page and page.block):
                raise failure(errno.EINVAL)
            _require(page.size >= abi.EVENT_PAGE_BYTES)
            self._event_page = page
            self._events.set_page(page.host_address)
        is_signal = Events.is_signal(args.event_type)
        if is_signal and not self._event_page and _MMAP_EVENTS not in self._kfd_pages:
            self._events.set_page(self._kfd_page(_MMAP_EVENTS, abi.EVENT_PAGE_BYTES).host_address)
        args.event_id = self._events.create(args.event_type, bool(args.auto_reset))
        args.event_trigger_data = args.event_id
        if is_signal:
            args.event_page_offset, args.event_slot_index = _MMAP_EVENTS, args.event_id

    @_ioctl(abi.AMDKFD_IOC_DESTROY_EVENT)
    def _destroy_event(self, args: abi.kfd_ioctl_destroy_event_args, _: Caller) -> None:
        self._events.destroy(args.event_id)

    @_ioctl(abi.AMDKFD_IOC_SET_EVENT)
    def _set_event(self, args: abi.kfd_ioctl_set_event_args, _: Caller) -> None:
        self._events.set(args.event_id)
        self._hardware.processor.wake()  # a queue may be waiting on the signal that changed

    @_ioctl(abi.AMDKFD_IOC_RESET_EVENT)
    def _reset_event(self, args: abi.kfd_ioctl_reset_event_args, _: Caller) -> None:
        self._events.reset(args.event_id)

    @_ioctl(abi.AMDKFD_IOC_WAIT_EVENTS)
    def _wait_events(self, args: abi.kfd_ioctl_wait_events_args, caller: Caller) -> None:
        self._hardware.processor.wake()  # who waits has probably rung a doorbell
        self._events.wait(args, caller)

    # ---- Queues ----

    @_ioctl(abi.AMDKFD_IOC_CREATE_QUEUE)
    def _create_queue(self, args: abi.kfd_ioctl_create_queue_args, _: Caller) -> None:
        _require(args.queue_type in _QUEUE_TYPES, errno.ENOTSUP)
        context = self._context(args.gpu_id, errno.ESRCH)
        _require(len(self._queues) < _MAX_QUEUES, errno.ENOMEM)
        queue_id = next(free for free in itertools.count() if free not in self._queues)
        queue = _QUEUE_TYPES[args.queue_type](queue_id, context, args, self._record)
        self._queues[queue_id], args.queue_id = queue, queue_id
        self._debugger.add_queue(queue, args)
        if isinstance(queue, Queue):
            queue.start(partial(self._serve, queue))
        else:
            queue.start()
        page = _MMAP_DOORBELLS | args.gpu_id << _MMAP_GPU_SHIFT
        args.doorbell_offset = page + queue_id * DOORBELL_BYTES

    @_ioctl(abi.AMDKFD_IOC_UPDATE_QUEUE)
    def _update_queue(self, args: abi.kfd_ioctl_update_queue_args, _: Caller) -> None:
        _require(args.queue_id in self._queues, errno.EFAULT)  # sic
        self._queues[args.queue_id].update(args)
        self._debugger.update_queue(args)

    @_ioctl(abi.AMDKFD_IOC_SET_CU_MASK)
    def _set_cu_mask(self, args: abi.kfd_ioctl_set_cu_mask_args, caller: Caller) -> None:
        """The mask is checked, but waves run on the host's cores and not on compute units."""
        _require(args.num_cu_mask and args.num_cu_mask % 32 == 0)
        caller.read(args.cu_mask_ptr, min(args.num_cu_mask, _MAX_CU_MASK_BITS) // 8)
        _require(args.queue_id in self._queues, errno.EFAULT)

    @_ioctl(abi.AMDKFD_IOC_ALLOC_QUEUE_GWS)
    def _allocate_gws(self, args: abi.kfd_ioctl_alloc_queue_gws_args, _: Caller) -> None:
        """One of a process's queues on a GPU can have the counters. Asking for none frees them."""
        queue = self._queues.get(args.queue_id)
        if not isinstance(queue, Queue):
            raise failure(errno.EINVAL)
        _require(queue.context.gpu.node.properties["num_gws"], errno.ENODEV)
        _require(not (args.num_gws and any(other.has_gws for other in queue.context.queues)))
        queue.native.has_gws, args.first_gws = bool(args.num_gws), 0

    @_ioctl(abi.AMDKFD_IOC_DESTROY_QUEUE)
    def _destroy_queue(self, args: abi.kfd_ioctl_destroy_queue_args, _: Caller) -> None:
        _require(args.queue_id in self._queues)
        self._remove_queue(self._queues[args.queue_id])

    def _remove_queue(self, queue: Queue | CommandQueue) -> None:
        queue.stop()
        del self._queues[queue.queue_id]
        self._debugger.remove_queue(queue.queue_id)
        if found := self.control.failure(queue.queue_id):
            self._failures.remove(found)  # in one step, since a ring's thread may be adding another

    def _record(self, found: QueueFailure) -> None:
        self._failures.append(found)
        if self._on_failure:
            self._on_failure(found)
        self._debugger.record(found)

    def _serve(self, queue: Queue) -> None:
        with self._lock:
            if self._queues.get(queue.queue_id) is queue:
                queue.serve()


def _permission(flags: int) -> Permission:
    permission = Permission.READ
    if flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE:
        permission |= Permission.WRITE
    if flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE:
        permission |= Permission.EXECUTE
    return permission


def _apertures(gpu: Gpu) -> bytes:
    return bytes(abi.kfd_process_device_apertures(*gpu.apertures, gpu.gpu_id))
