"""Allocation from pools. An allocation has the same address on the host and on every GPU."""

import os
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import c_char, c_uint32
from dataclasses import dataclass, replace
from enum import IntEnum

from rukh.hsa.agent import CpuAgent, GpuAgent, Pool, PoolFlags
from rukh.hsa.quarantine import Quarantine
from rukh.hsa.status import HsaError, Status, driver_call, require
from rukh.kfd import Client, abi
from rukh.memory.ranges import RangeMap

# Left unmapped after each allocation, so that an overrun faults instead of reaching a neighbour.
GUARD_BYTES = 1 << 20
HUGE_PAGE_BYTES = 2 << 20
_METADATA_BYTES = 256  # the most that amdgpu keeps for a buffer

# An exported allocation: the driver's name for it, its size, and its pool's node and flags.
_EXPORT = struct.Struct("<16sQII")
EXPORT_BYTES = _EXPORT.size

_COHERENCE = {
    PoolFlags.COARSE_GRAINED: 0,
    PoolFlags.FINE_GRAINED: abi.KFD_IOC_ALLOC_MEM_FLAGS_COHERENT,
    PoolFlags.FINE_GRAINED | PoolFlags.KERNARG: (
        abi.KFD_IOC_ALLOC_MEM_FLAGS_COHERENT | abi.KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED
    ),
    PoolFlags.EXTENDED_SCOPE: (
        abi.KFD_IOC_ALLOC_MEM_FLAGS_COHERENT | abi.KFD_IOC_ALLOC_MEM_FLAGS_EXT_COHERENT
    ),
}


def _flags(pool: Pool, writable: bool, executable: bool) -> int:
    return (
        _COHERENCE[pool.flags]
        | abi.KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE
        | (abi.KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE if writable else 0)
        | (abi.KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE if executable else 0)
    )


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


class Origin(IntEnum):
    """HSA's pointer types."""

    ALLOCATED = 1
    PINNED = 2
    DMA_BUF = 3
    IPC = 4


@dataclass(frozen=True, eq=False)
class Allocation:
    address: int
    size: int  # as asked for; whole pages are mapped
    pool: Pool
    handle: int  # the driver's; 0 on a machine with no GPU
    gpus: list[GpuAgent]  # those that can reach it
    origin: Origin = Origin.ALLOCATED
    pinned_at: int = 0  # for the program's own pages, where the host has them

    @property
    def host_address(self) -> int | None:
        """Where the host can reach it, if it can."""
        if self.origin is Origin.DMA_BUF or not self.pool.host_accessible:
            return None
        return self.pinned_at or self.address

    @property
    def mapped_bytes(self) -> int:
        """From `address` to the end of the last page."""
        return round_up(self.address + self.size, abi.PAGE_BYTES) - self.address

    @property
    def reservation(self) -> tuple[int, int]:
        skipped = self.address % abi.PAGE_BYTES
        return self.address - skipped, skipped + self.mapped_bytes + GUARD_BYTES


class Memory:
    def __init__(self, client: Client, cpus: Sequence[CpuAgent], gpus: Sequence[GpuAgent]) -> None:
        self._client = client
        self._cpus, self._gpus = cpus, gpus
        self._lock = threading.Lock()
        self._live = RangeMap[Allocation]()
        self._pins: list[Allocation] = []
        self._quarantine = Quarantine(client)
        self._registers: dict[GpuAgent, int] = {}
        # Asked to free some of a GPU's memory when an allocation fails. Gives whether it did.
        self.on_shortage: Callable[[GpuAgent], bool] = lambda _: False

    def allocate(
        self,
        pool: Pool,
        size: int,
        *,
        executable: bool = False,
        mapped: bool = True,
        contiguous: bool = False,
    ) -> Allocation:
        """If `mapped`, a GPU's memory is mapped to that GPU, and the host's to all of them."""
        require(size > 0, f"cannot allocate {size} bytes")
        gpus, place, flags = self._gpus, "on the host", _flags(pool, True, executable)
        if isinstance(pool.owner, GpuAgent):
            gpus, place = [pool.owner], f"on the {pool.owner.name}"
            flags |= abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM
            flags |= abi.KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC if pool.host_accessible else 0
            flags |= abi.KFD_IOC_ALLOC_MEM_FLAGS_CONTIGUOUS if contiguous else 0
        else:
            flags |= abi.KFD_IOC_ALLOC_MEM_FLAGS_GTT
        purpose = f"allocate {size:,} bytes {place}"
        if size > pool.max_allocation:
            raise HsaError(
                f"cannot {purpose}, which has {pool.max_allocation:,}", Status.INVALID_ALLOCATION
            )
        in_use = f"too much of its {pool.max_allocation:,} bytes of memory is in use"

        def obtain(address: int, whole: int) -> tuple[int, int | None]:
            with driver_call(purpose, Status.OUT_OF_RESOURCES, in_use):
                handle, offset = self._obtain(gpus[0], address, whole, flags)
            return handle, offset if pool.host_accessible else None

        home, users = next(iter(gpus), None), gpus if mapped else []
        try:
            return self._create(pool, size, home, users, obtain, purpose)
        except HsaError:
            if not (isinstance(pool.owner, GpuAgent) and self.on_shortage(pool.owner)):
                raise
            return self._create(pool, size, home, users, obtain, purpose)

    def _obtain(
        self, gpu: GpuAgent, address: int, size: int, flags: int, host: int = 0
    ) -> tuple[int, int]:
        """New memory's handle, and the offset by which to map it."""
        request = abi.kfd_ioctl_alloc_memory_of_gpu_args(
            address, size, mmap_offset=host, gpu_id=gpu.node.gpu_id, flags=flags
        )
        self._client.ioctl(abi.AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, request)
        return request.handle, request.mmap_offset

    def pin(
        self,
        pool: Pool,
        host: int,
        size: int,
        gpus: Sequence[GpuAgent],
        writable: bool = True,
        executable: bool = False,
        refusal: Status = Status.ERROR,
    ) -> Allocation:
        """Maps the program's own pages to GPUs, at another address, until they are freed."""
        flags = _flags(pool, writable, executable) | abi.KFD_IOC_ALLOC_MEM_FLAGS_USERPTR
        first_page = host - host % abi.PAGE_BYTES

        def obtain(address: int, mapped: int) -> tuple[int, None]:
            with driver_call(f"pin the memory at {host:#x}", refusal):
                return self._obtain(gpus[0], address, mapped, flags, first_page)[0], None

        purpose = f"pin {size:,} bytes"
        return self._create(pool, size, gpus[0], gpus, obtain, purpose, Origin.PINNED, host)

    def registers(self, gpu: GpuAgent) -> int:
        """The host's address of the page whose first two words flush the GPU's HDP cache."""

        def obtain(address: int, size: int) -> tuple[int, None]:
            flags = abi.KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP | abi.KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE
            handle, offset = self._obtain(gpu, address, size, flags | _COHERENCE[pool.flags])
            self._client.map(address, size, self._client.kfd, offset)
            return handle, None

        if gpu not in self._registers:
            pool, size = gpu.host.fine_grained_pool, abi.PAGE_BYTES
            page = self._create(pool, size, gpu, self._gpus, obtain, "map a GPU's registers")
            self._registers.setdefault(gpu, page.address)
        return self._registers[gpu]

    def home(self, pool: Pool) -> GpuAgent:
        """The GPU through which the driver knows the pool's memory."""
        require(self._gpus, "memory cannot be shared without a GPU")
        return pool.owner if isinstance(pool.owner, GpuAgent) else self._gpus[0]

    def export(self, allocation: Allocation) -> bytes:
        """What another process gives to `adopt`."""
        pool = allocation.pool
        gpu_id = self.home(pool).node.gpu_id
        request = abi.kfd_ioctl_ipc_export_handle_args(allocation.handle, gpu_id=gpu_id)
        with driver_call("share memory", Status.INVALID_ARGUMENT):
            self._client.ioctl(abi.AMDKFD_IOC_IPC_EXPORT_HANDLE, request)
        name = bytes(request.share_handle)
        return _EXPORT.pack(name, allocation.size, pool.owner.node_id, pool.flags)

    def adopt(self, exported: bytes, gpus: Sequence[GpuAgent]) -> Allocation:
        """Maps another process's memory, or this one's again, to some GPUs."""
        name, size, node_id, flags = _EXPORT.unpack(exported)
        owners = [agent for agent in (*self._cpus, *self._gpus) if agent.node_id == node_id]
        pool = next((pool for owner in owners for pool in owner.pools), None)
        if not pool or flags not in _COHERENCE or not 0 < size <= pool.max_allocation:
            raise HsaError("the handle names no visible agent's memory", Status.INVALID_ARGUMENT)
        pool, home = replace(pool, flags=PoolFlags(flags)), self.home(pool)

        def obtain(address: int, _: int) -> tuple[int, int | None]:
            request = abi.kfd_ioctl_ipc_import_handle_args(
                va_addr=address, share_handle=tuple(name), gpu_id=home.node.gpu_id
            )
            with driver_call("open shared memory", Status.INVALID_ARGUMENT):
                self._client.ioctl(abi.AMDKFD_IOC_IPC_IMPORT_HANDLE, request)
            return request.handle, request.mmap_offset if pool.host_accessible else None

        return self._create(pool, size, home, gpus, obtain, "open shared memory", Origin.IPC)

    def export_dma_buf(self, allocation: Allocation) -> int:
        """A new descriptor in the client, which keeps the memory until it is closed."""
        request = abi.kfd_ioctl_export_dmabuf_args(allocation.handle, flags=os.O_CLOEXEC)
        with driver_call("export memory", Status.OUT_OF_RESOURCES):
            self._client.ioctl(abi.AMDKFD_IOC_EXPORT_DMABUF, request)
        return int(request.dmabuf_fd)

    def dma_buf_metadata(self, descriptor: int) -> bytes:
        """What the buffer's maker attached to it, such as a graphics driver's description."""
        room = (c_char * _METADATA_BYTES)()
        found = abi.kfd_ioctl_get_dmabuf_info_args(dmabuf_fd=descriptor, metadata_size=len(room))
        with driver_call(f"describe the descriptor {descriptor}"):
            self._client.ioctl(abi.AMDKFD_IOC_GET_DMABUF_INFO, found, metadata_ptr=room)
        return room.raw[: found.metadata_size]

    def import_dma_buf(self, descriptor: int, gpus: Sequence[GpuAgent]) -> Allocation:
        """Maps it to some GPUs, and not to the host."""
        purpose = f"import the descriptor {descriptor}"
        found = abi.kfd_ioctl_get_dmabuf_info_args(dmabuf_fd=descriptor)
        with driver_call(purpose):
            self._client.ioctl(abi.AMDKFD_IOC_GET_DMABUF_INFO, found)
        home = next((gpu for gpu in self._gpus if gpu.node.gpu_id == found.gpu_id), None)
        if home is None:
            raise HsaError(f"cannot {purpose}: its GPU is not visible", Status.INVALID_ALLOCATION)
        local = found.flags & abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM
        pool = home.local_pool if local else home.host.fine_grained_pool

        def obtain(address: int, _: int) -> tuple[int, None]:
            request = abi.kfd_ioctl_import_dmabuf_args(address, 0, found.gpu_id, descriptor)
            self._client.ioctl(abi.AMDKFD_IOC_IMPORT_DMABUF, request)
            return request.handle, None

        return self._create(pool, found.size, home, gpus, obtain, purpose, Origin.DMA_BUF)

    def set_access(self, allocation: Allocation, gpus: Sequence[GpuAgent]) -> None:
        """Lets just these GPUs reach it."""
        map_to, unmap = abi.AMDKFD_IOC_MAP_MEMORY_TO_GPU, abi.AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU
        gpus, handle = list(dict.fromkeys(gpus)), allocation.handle
        with (
            self._lock,
            driver_call("map memory to a GPU", Status.OUT_OF_RESOURCES),
            ExitStack() as undo,
        ):
            for gpu in (*gpus, *allocation.gpus):
                if (gpu in gpus) != (gpu in allocation.gpus):
                    change, back = (map_to, unmap) if gpu in gpus else (unmap, map_to)
                    self._change_mapping(change, handle, [gpu])
                    undo.callback(self._change_mapping, back, handle, [gpu])
            undo.pop_all()
            allocation.gpus[:] = gpus

    def find(self, address: int) -> Allocation | None:
        """The allocation that a GPU has at an address."""
        with self._lock:
            return self._live.find(address)

    def pins(self, host: int) -> list[Allocation]:
        """Those that cover one of the program's own addresses, the newest first."""
        with self._lock:
            return [pin for pin in self._pins[::-1] if 0 <= host - pin.pinned_at < pin.size]

    def _create(
        self,
        pool: Pool,
        size: int,
        home: GpuAgent | None,
        gpus: Sequence[GpuAgent],
        obtain: Callable[[int, int], tuple[int, int | None]],
        purpose: str,
        origin: Origin = Origin.ALLOCATED,
        pinned_at: int = 0,
    ) -> Allocation:
        """Reserves addresses, has the driver put memory there, and maps it to the GPUs.

        `obtain` takes the address and size, and gives the handle and any offset to map here.
        """
        skipped = pinned_at % abi.PAGE_BYTES
        client, mapped, handle = self._client, round_up(skipped + size, abi.PAGE_BYTES), 0
        alignment = HUGE_PAGE_BYTES if mapped >= HUGE_PAGE_BYTES else abi.PAGE_BYTES
        full = Status.OUT_OF_RESOURCES
        no_addresses = "the process is out of mappings (vm.max_map_count) or addresses (ulimit -v)"
        with driver_call(purpose, full, no_addresses), ExitStack() as undo:
            address = client.reserve(mapped + GUARD_BYTES, alignment)
            undo.callback(client.release, address, mapped + GUARD_BYTES)
            if home:
                handle, offset = obtain(address, mapped)
                undo.callback(self._free_handle, handle)
                if offset is not None:
                    client.map(address, mapped, home.render_descriptor, offset)
                self._change_mapping(abi.AMDKFD_IOC_MAP_MEMORY_TO_GPU, handle, gpus)
            else:
                client.map_anonymous(address, mapped)
            undo.pop_all()
        made = Allocation(address + skipped, size, pool, handle, list(gpus), origin, pinned_at)
        with self._lock:
            self._live.add(made.address, size, made)
            if pinned_at:
                self._pins.append(made)
        return made

    def _change_mapping(self, request: int, handle: int, gpus: Sequence[GpuAgent]) -> None:
        """Mapping and unmapping take the same argument."""
        if not gpus:
            return
        ids = (c_uint32 * len(gpus))(*(gpu.node.gpu_id for gpu in gpus))
        argument = abi.kfd_ioctl_map_memory_to_gpu_args(handle=handle, n_devices=len(gpus))
        self._client.ioctl(request, argument, device_ids_array_ptr=ids)

    def _free_handle(self, handle: int) -> None:
        argument = abi.kfd_ioctl_free_memory_of_gpu_args(handle)
        self._client.ioctl(abi.AMDKFD_IOC_FREE_MEMORY_OF_GPU, argument)

    def free(self, allocation: Allocation) -> None:
        with self._lock:
            if self._live.starting_at(allocation.address) is not allocation:
                raise HsaError(
                    f"the memory at {allocation.address:#x} is already free",
                    Status.INVALID_ALLOCATION,
                )
            if allocation.handle:
                with driver_call(f"free the memory at {allocation.address:#x}"):
                    self._change_mapping(
                        abi.AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, allocation.handle, allocation.gpus
                    )
                    self._free_handle(allocation.handle)
            self._live.remove(allocation.address)
            if allocation.pinned_at:
                self._pins.remove(allocation)
            self._quarantine.add(*allocation.reservation)

    def release_addresses(self) -> None:
        """Ends the host's mappings. The memory itself went when the driver was closed."""
        with self._lock:
            self._pins.clear()
            self._quarantine.empty()
            for allocation in self._live.drain():
                self._client.release(*allocation.reservation)
