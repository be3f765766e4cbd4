"""Allocation from pools. An allocation has the same address on the host and on every GPU."""

import threading
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_uint32
from dataclasses import dataclass

from rukh.hsa.agent import GpuAgent, Pool, PoolFlags
from rukh.hsa.status import HsaError, Status, driver_call
from rukh.kfd import Client, abi

# Left unmapped after each allocation, so that an overrun faults instead of reaching a neighbour.
GUARD_BYTES = 1 << 20
_HUGE_PAGE_BYTES = 2 << 20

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


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


@dataclass(frozen=True, eq=False)
class Allocation:
    address: int
    size: int  # as asked for; whole pages are mapped
    pool: Pool
    handle: int  # the driver's
    gpus: Sequence[GpuAgent]  # those that can reach it

    @property
    def reserved_bytes(self) -> int:
        return round_up(self.size, abi.PAGE_BYTES) + GUARD_BYTES


class Memory:
    def __init__(self, client: Client, gpus: Sequence[GpuAgent]) -> None:
        self._client = client
        self._gpus = gpus
        self._lock = threading.Lock()
        self._live: dict[int, Allocation] = {}

    def allocate(self, pool: Pool, size: int, *, executable: bool = False) -> Allocation:
        """A GPU's memory is mapped to that GPU, and the host's to all of them."""
        if size <= 0:
            raise HsaError(f"cannot allocate {size} bytes", Status.INVALID_ARGUMENT)
        local = isinstance(pool.owner, GpuAgent)
        place = f"on the {pool.owner.name}" if isinstance(pool.owner, GpuAgent) else "on the host"
        if size > pool.max_allocation:
            raise HsaError(
                f"cannot allocate {size:,} bytes {place}, which has {pool.max_allocation:,}",
                Status.INVALID_ALLOCATION,
            )
        gpus = [pool.owner] if isinstance(pool.owner, GpuAgent) else self._gpus
        flags = _COHERENCE[pool.flags] | abi.KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE
        if executable:
            flags |= abi.KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE
        if local:
            flags |= abi.KFD_IOC_ALLOC_MEM_FLAGS_VRAM | abi.KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE
            flags |= abi.KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC if pool.host_accessible else 0
        else:
            flags |= abi.KFD_IOC_ALLOC_MEM_FLAGS_GTT
        allocation = self._create(pool, size, flags, gpus, f"allocate {size:,} bytes {place}")
        with self._lock:
            self._live[allocation.address] = allocation
        return allocation

    def _create(
        self, pool: Pool, size: int, flags: int, gpus: Sequence[GpuAgent], purpose: str
    ) -> Allocation:
        client, mapped = self._client, round_up(size, abi.PAGE_BYTES)
        alignment = _HUGE_PAGE_BYTES if mapped >= _HUGE_PAGE_BYTES else abi.PAGE_BYTES
        request = abi.kfd_ioctl_alloc_memory_of_gpu_args(size=mapped, flags=flags)
        full = Status.OUT_OF_RESOURCES
        no_addresses = "the process is out of mappings (vm.max_map_count) or addresses (ulimit -v)"
        with driver_call(purpose, full, no_addresses), ExitStack() as undo:
            request.va_addr = address = client.reserve(mapped + GUARD_BYTES, alignment)
            undo.callback(client.release, address, mapped + GUARD_BYTES)
            if gpus:
                request.gpu_id = gpus[0].node.gpu_id
                in_use = f"too much of its {pool.max_allocation:,} bytes of memory is in use"
                with driver_call(purpose, full, in_use):
                    client.ioctl(abi.AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, request)
                undo.callback(self._free_handle, request.handle)
                if pool.host_accessible:
                    client.map(address, mapped, gpus[0].render_descriptor, request.mmap_offset)
                self._change_mapping(abi.AMDKFD_IOC_MAP_MEMORY_TO_GPU, request.handle, gpus)
            else:
                client.map_anonymous(address, mapped)
            undo.pop_all()
        return Allocation(address, size, pool, request.handle, gpus)

    def _change_mapping(self, request: int, handle: int, gpus: Sequence[GpuAgent]) -> None:
        """Mapping and unmapping take the same argument."""
        ids = (c_uint32 * len(gpus))(*(gpu.node.gpu_id for gpu in gpus))
        argument = abi.kfd_ioctl_map_memory_to_gpu_args(handle=handle, n_devices=len(gpus))
        self._client.ioctl(request, argument, device_ids_array_ptr=ids)

    def _free_handle(self, handle: int) -> None:
        argument = abi.kfd_ioctl_free_memory_of_gpu_args(handle)
        self._client.ioctl(abi.AMDKFD_IOC_FREE_MEMORY_OF_GPU, argument)

    def free(self, allocation: Allocation) -> None:
        with self._lock:
            if self._live.get(allocation.address) is not allocation:
                raise HsaError(
                    f"the memory at {allocation.address:#x} is already free",
                    Status.INVALID_ALLOCATION,
                )
            if allocation.gpus:
                with driver_call(f"free the memory at {allocation.address:#x}"):
                    self._change_mapping(
                        abi.AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, allocation.handle, allocation.gpus
                    )
                    self._free_handle(allocation.handle)
            del self._live[allocation.address]
            self._client.release(allocation.address, allocation.reserved_bytes)

    def allocations(self) -> list[Allocation]:
        with self._lock:
            return list(self._live.values())

    def release_addresses(self) -> None:
        """Ends the host's mappings. The memory itself went when the driver was closed."""
        with self._lock:
            while self._live:
                address, allocation = self._live.popitem()
                self._client.release(address, allocation.reserved_bytes)
