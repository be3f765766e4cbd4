"""Allocation from pools. An allocation has the same address on the host and on every GPU."""

import bisect
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from ctypes import c_uint32
from dataclasses import dataclass

from rukh.hsa.agent import GpuAgent, Pool, PoolFlags
from rukh.hsa.status import HsaError, Status, driver_call
from rukh.kfd import Client, abi

# Left unmapped after each allocation, so that an overrun faults instead of reaching a neighbour.
GUARD_BYTES = 1 << 20
HUGE_PAGE_BYTES = 2 << 20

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


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


@dataclass(frozen=True, eq=False)
class Allocation:
    address: int
    size: int  # as asked for; whole pages are mapped
    pool: Pool
    handle: int  # the driver's
    gpus: list[GpuAgent]  # those that can reach it
    pinned_at: int = 0  # for the program's own pages, where the host has them
    imported: bool = False  # from another process

    @property
    def first_page(self) -> int:
        return self.address - self.address % abi.PAGE_BYTES

    @property
    def mapped_bytes(self) -> int:
        """From `address` to the end of the last page."""
        return round_up(self.address + self.size, abi.PAGE_BYTES) - self.address

    @property
    def reserved_bytes(self) -> int:
        return self.address - self.first_page + self.mapped_bytes + GUARD_BYTES


class Memory:
    def __init__(self, client: Client, gpus: Sequence[GpuAgent]) -> None:
        self._client = client
        self._gpus = gpus
        self._lock = threading.Lock()
        self._live: dict[int, Allocation] = {}
        self._addresses: list[int] = []  # sorted
        self._pins: list[Allocation] = []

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
        purpose = f"allocate {size:,} bytes {place}"
        in_use = f"too much of its {pool.max_allocation:,} bytes of memory is in use"

        def obtain(address: int, mapped: int) -> tuple[int, int | None]:
            request = abi.kfd_ioctl_alloc_memory_of_gpu_args(
                va_addr=address, size=mapped, flags=flags, gpu_id=gpus[0].node.gpu_id
            )
            with driver_call(purpose, Status.OUT_OF_RESOURCES, in_use):
                self._client.ioctl(abi.AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, request)
            return request.handle, request.mmap_offset if pool.host_accessible else None

        address, handle = self._create(size, gpus, obtain, purpose)
        return self._add(Allocation(address, size, pool, handle, list(gpus)))

    def pin(
        self, pool: Pool, host: int, size: int, gpus: Sequence[GpuAgent], writable: bool = True
    ) -> Allocation:
        """Maps the program's own pages to GPUs, at another address, until they are freed."""
        flags = _COHERENCE[pool.flags] | abi.KFD_IOC_ALLOC_MEM_FLAGS_USERPTR
        flags |= abi.KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE if writable else 0
        offset = host % abi.PAGE_BYTES

        def obtain(address: int, mapped: int) -> tuple[int, None]:
            request = abi.kfd_ioctl_alloc_memory_of_gpu_args(
                address, mapped, mmap_offset=host - offset, gpu_id=gpus[0].node.gpu_id, flags=flags
            )
            with driver_call(f"pin the memory at {host:#x}"):
                self._client.ioctl(abi.AMDKFD_IOC_ALLOC_MEMORY_OF_GPU, request)
            return request.handle, None

        address, handle = self._create(offset + size, gpus, obtain, f"pin {size:,} bytes")
        return self._add(Allocation(address + offset, size, pool, handle, list(gpus), host))

    def export(self, allocation: Allocation) -> bytes:
        """What another process gives to `adopt`."""
        owner = allocation.pool.owner
        if not isinstance(owner, GpuAgent):
            raise HsaError("only a GPU's memory can be shared", Status.INVALID_ARGUMENT)
        request = abi.kfd_ioctl_ipc_export_handle_args(allocation.handle, gpu_id=owner.node.gpu_id)
        with driver_call("share memory", Status.INVALID_ARGUMENT):
            self._client.ioctl(abi.AMDKFD_IOC_IPC_EXPORT_HANDLE, request)
        name = bytes(request.share_handle)
        return _EXPORT.pack(name, allocation.size, owner.node_id, allocation.pool.flags)

    def adopt(self, exported: bytes, gpus: Sequence[GpuAgent]) -> Allocation:
        """Maps another process's memory to its own GPU, and to these."""
        name, size, node_id, flags = _EXPORT.unpack(exported)
        owner = next((gpu for gpu in self._gpus if gpu.node_id == node_id), None)
        pool = next((pool for pool in owner.pools if pool.flags == flags), None) if owner else None
        if not owner or not pool or not 0 < size <= pool.max_allocation:
            raise HsaError("the handle names no visible GPU's memory", Status.INVALID_ARGUMENT)
        gpus = list(dict.fromkeys([owner, *gpus]))

        def obtain(address: int, _: int) -> tuple[int, int | None]:
            request = self._import(name, owner, address)
            return request.handle, request.mmap_offset if pool.host_accessible else None

        address, handle = self._create(size, gpus, obtain, "open shared memory")
        return self._add(Allocation(address, size, pool, handle, gpus, imported=True))

    def alias(self, allocation: Allocation, address: int) -> int:
        """Gives a GPU's memory a second address, under a new handle that is mapped to no GPU."""
        name = _EXPORT.unpack(self.export(allocation))[0]
        return int(self._import(name, allocation.gpus[0], address).handle)

    def _import(
        self, name: bytes, gpu: GpuAgent, address: int
    ) -> abi.kfd_ioctl_ipc_import_handle_args:
        request = abi.kfd_ioctl_ipc_import_handle_args(
            va_addr=address, share_handle=tuple(name), gpu_id=gpu.node.gpu_id
        )
        with driver_call("open shared memory", Status.INVALID_ARGUMENT):
            self._client.ioctl(abi.AMDKFD_IOC_IPC_IMPORT_HANDLE, request)
        return request

    def allow(self, allocation: Allocation, gpus: Sequence[GpuAgent]) -> None:
        """Lets more GPUs reach it."""
        with self._lock, driver_call("map memory to a GPU", Status.OUT_OF_RESOURCES):
            for gpu in gpus:
                if gpu not in allocation.gpus:
                    self.change_mapping(abi.AMDKFD_IOC_MAP_MEMORY_TO_GPU, allocation.handle, [gpu])
                    allocation.gpus.append(gpu)

    def find(self, address: int) -> Allocation | None:
        """The allocation that a GPU has at an address."""
        with self._lock:
            if index := bisect.bisect(self._addresses, address):
                found = self._live[self._addresses[index - 1]]
                if address < found.address + found.size:
                    return found
        return None

    def pins(self, host: int) -> list[Allocation]:
        """Those that cover one of the program's own addresses, the newest first."""
        with self._lock:
            return [pin for pin in self._pins[::-1] if 0 <= host - pin.pinned_at < pin.size]

    def _add(self, allocation: Allocation) -> Allocation:
        with self._lock:
            self._live[allocation.address] = allocation
            bisect.insort(self._addresses, allocation.address)
            if allocation.pinned_at:
                self._pins.append(allocation)
        return allocation

    def _create(
        self,
        size: int,
        gpus: Sequence[GpuAgent],
        obtain: Callable[[int, int], tuple[int, int | None]],
        purpose: str,
    ) -> tuple[int, int]:
        """Gives an address and a handle.

        `obtain` takes the address and size, and gives the handle and any offset to map here.
        """
        client, mapped, handle = self._client, round_up(size, abi.PAGE_BYTES), 0
        alignment = HUGE_PAGE_BYTES if mapped >= HUGE_PAGE_BYTES else abi.PAGE_BYTES
        full = Status.OUT_OF_RESOURCES
        no_addresses = "the process is out of mappings (vm.max_map_count) or addresses (ulimit -v)"
        with driver_call(purpose, full, no_addresses), ExitStack() as undo:
            address = client.reserve(mapped + GUARD_BYTES, alignment)
            undo.callback(client.release, address, mapped + GUARD_BYTES)
            if gpus:
                handle, offset = obtain(address, mapped)
                undo.callback(self.free_handle, handle)
                if offset is not None:
                    client.map(address, mapped, gpus[0].render_descriptor, offset)
                self.change_mapping(abi.AMDKFD_IOC_MAP_MEMORY_TO_GPU, handle, gpus)
            else:
                client.map_anonymous(address, mapped)
            undo.pop_all()
        return address, handle

    def change_mapping(self, request: int, handle: int, gpus: Sequence[GpuAgent]) -> None:
        """Mapping and unmapping take the same argument."""
        ids = (c_uint32 * len(gpus))(*(gpu.node.gpu_id for gpu in gpus))
        argument = abi.kfd_ioctl_map_memory_to_gpu_args(handle=handle, n_devices=len(gpus))
        self._client.ioctl(request, argument, device_ids_array_ptr=ids)

    def free_handle(self, handle: int) -> None:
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
                    self.change_mapping(
                        abi.AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, allocation.handle, allocation.gpus
                    )
                    self.free_handle(allocation.handle)
            del self._live[allocation.address]
            del self._addresses[bisect.bisect_left(self._addresses, allocation.address)]
            if allocation.pinned_at:
                self._pins.remove(allocation)
            self._client.release(allocation.first_page, allocation.reserved_bytes)

    def allocations(self) -> list[Allocation]:
        with self._lock:
            return list(self._live.values())

    def release_addresses(self) -> None:
        """Ends the host's mappings. The memory itself went when the driver was closed."""
        with self._lock:
            self._addresses.clear()
            self._pins.clear()
            while self._live:
                _, allocation = self._live.popitem()
                self._client.release(allocation.first_page, allocation.reserved_bytes)
