"""Addresses and a GPU's memory, obtained apart and then mapped to one another."""

import threading
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from enum import IntFlag

from rukh.hsa.agent import Agent, GpuAgent, Pool
from rukh.hsa.memory import HUGE_PAGE_BYTES, Allocation, Memory, round_up
from rukh.hsa.status import HsaError, Status, driver_call, require
from rukh.kfd import Client, abi, drm
from rukh.memory.ranges import RangeMap


class Access(IntFlag):
    """HSA's permissions, which are mmap's too."""

    NONE = 0
    READ = 1
    WRITE = 2


@dataclass(eq=False)
class Backing:
    """Memory that lasts while it has a reference or a mapping."""

    allocation: Allocation  # which is mapped to no GPU
    pinned: bool = False  # as it was asked for; the driver pins all alike
    references: int = 1
    mappings: int = 0
    buffers: dict[GpuAgent, int] = field(default_factory=dict)  # its handle on each render node


@dataclass(eq=False)
class VirtualMapping:
    address: int
    size: int
    backing: Backing
    offset: int
    access: dict[GpuAgent | None, Access] = field(default_factory=dict)  # under None, the host's

    @property
    def end(self) -> int:
        return self.address + self.size


@dataclass(frozen=True)
class Reservation:
    address: int
    size: int
    registered: bool  # if not, it is the program's ordinary memory, for use as managed memory


class VirtualMemory:
    def __init__(self, client: Client, memory: Memory) -> None:
        self._client, self._memory = client, memory
        self._lock = threading.RLock()
        self._reserved = RangeMap[Reservation]()
        self._mappings = RangeMap[VirtualMapping]()
        # Backings of the same memory get the same handle from a render node, which counts no uses.
        self._buffer_uses = Counter[tuple[GpuAgent, int]]()

    def reserve(self, size: int, alignment: int = 0, hint: int = 0, registered: bool = True) -> int:
        require(size, "a range cannot be empty")
        require(size % abi.PAGE_BYTES == 0 or not registered, "a range must be whole pages")
        require(alignment.bit_count() <= 1, "an alignment must be a power of two")
        alignment = max(alignment, abi.PAGE_BYTES if hint else HUGE_PAGE_BYTES)
        with self._lock, driver_call(f"reserve {size:,} addresses", Status.OUT_OF_RESOURCES):
            address = self._client.reserve(round_up(size, abi.PAGE_BYTES), alignment, hint)
            self._reserved.add(address, size, Reservation(address, size, registered))
        return address

    def unreserve(self, address: int, size: int) -> None:
        with self._lock:
            found = self._reserved.starting_at(address)
            require(found, "no range starts there", Status.INVALID_ALLOCATION)
            require(found and found.size == size, "the range has another size")
            in_use = self._mappings.overlapping(address, size)
            require(not in_use, "the range is in use", Status.RESOURCE_FREE)
            self._reserved.remove(address)
            self._client.release(address, round_up(size, abi.PAGE_BYTES))

    def release_addresses(self) -> None:
        with self._lock:
            for each in self._reserved.drain():
                self._client.release(each.address, round_up(each.size, abi.PAGE_BYTES))

    def create(self, pool: Pool, size: int) -> Backing:
        require(size % abi.PAGE_BYTES == 0, "a backing must be whole pages")
        require(isinstance(pool.owner, GpuAgent), "only a GPU's memory can be mapped")
        return Backing(self._memory.allocate(pool, size, mapped=False))

    def adopt(self, dma_buf: int) -> Backing:
        return Backing(self._memory.import_dma_buf(dma_buf, []))

    def retain(self, address: int) -> Backing:
        with self._lock:
            backing = self.find(address).backing
            backing.references += 1
            return backing

    def release(self, backing: Backing) -> None:
        with self._lock:
            require(backing.references, "it is already released", Status.INVALID_ALLOCATION)
            backing.references -= 1
            self._free_if_unused(backing)

    def _free_if_unused(self, backing: Backing) -> None:
        if backing.references or backing.mappings:
            return
        for gpu, buffer in backing.buffers.items():
            self._buffer_uses[gpu, buffer] -= 1
            if not self._buffer_uses[gpu, buffer]:
                del self._buffer_uses[gpu, buffer]
                close = drm.drm_gem_close(buffer)
                self._client.render_ioctl(gpu.render_descriptor, drm.DRM_IOCTL_GEM_CLOSE, close)
        self._memory.free(backing.allocation)

    def map(self, address: int, size: int, backing: Backing, offset: int = 0) -> None:
        """No agent can use it before `set_access`."""
        with self._lock:
            require(size and not (address | size | offset) % abi.PAGE_BYTES, "pages must be whole")
            require(self._reserved.find(address, size), "the pages are not reserved")
            in_use = self._mappings.overlapping(address, size)
            require(not in_use, "some of the pages are mapped already")
            require(offset + size <= backing.allocation.size, "the backing is too short")
            require(backing.references, "the backing is released")
            self._mappings.add(address, size, VirtualMapping(address, size, backing, offset))
            backing.mappings += 1

    def unmap(self, address: int, size: int) -> None:
        with self._lock, driver_call("unmap memory"):
            for mapping in self._covering(address, size):
                for gpu in list(mapping.access):
                    self._set_access(mapping, gpu, Access.NONE)
                self._mappings.remove(mapping.address)
                mapping.backing.mappings -= 1
                self._free_if_unused(mapping.backing)

    def set_access(self, address: int, size: int, access: dict[Agent, Access]) -> None:
        """Any CPU stands for the host. Agents that are not named keep what they have."""
        with self._lock, driver_call("give access to memory"), ExitStack() as undo:
            require(self._reserved.find(address, size), "the pages are not reserved")
            for mapping in self._covering(address, size):
                for agent, wanted in access.items():
                    gpu = agent if isinstance(agent, GpuAgent) else None
                    earlier = mapping.access.get(gpu, Access.NONE)
                    undo.callback(self._set_access, mapping, gpu, earlier)
                    self._set_access(mapping, gpu, wanted)
            undo.pop_all()

    def _set_access(self, mapping: VirtualMapping, gpu: GpuAgent | None, wanted: Access) -> None:
        if mapping.access.get(gpu, Access.NONE) == wanted:
            return
        if gpu is None:
            self._map_to_host(mapping, wanted)
        else:
            if gpu in mapping.access:
                self._change_pages(mapping, gpu, drm.AMDGPU_VA_OP_UNMAP, Access.NONE)
                del mapping.access[gpu]
            if wanted:
                self._change_pages(mapping, gpu, drm.AMDGPU_VA_OP_MAP, wanted)
        if wanted:
            mapping.access[gpu] = wanted
        else:
            mapping.access.pop(gpu, None)

    def _map_to_host(self, mapping: VirtualMapping, access: Access) -> None:
        if not access:
            return self._client.clear(mapping.address, mapping.size)
        pool = mapping.backing.allocation.pool
        require(pool.host_accessible, "the host cannot reach this GPU's memory", Status.ERROR)
        home = self._memory.home(pool)
        node, place = home.render_descriptor, drm.drm_amdgpu_gem_mmap_out()
        place.addr_ptr = self._buffer(mapping.backing, home)
        self._client.render_ioctl(node, drm.DRM_IOCTL_AMDGPU_GEM_MMAP, place)
        self._client.map(
            mapping.address, mapping.size, node, place.addr_ptr, mapping.offset, access
        )

    def _change_pages(
        self, mapping: VirtualMapping, gpu: GpuAgent, change: int, access: Access
    ) -> None:
        request = drm.drm_amdgpu_gem_va(
            handle=self._buffer(mapping.backing, gpu),
            operation=change,
            va_address=mapping.address,
            offset_in_bo=mapping.offset,
            map_size=mapping.size,
        )
        if Access.READ in access:
            request.flags |= drm.AMDGPU_VM_PAGE_READABLE | drm.AMDGPU_VM_PAGE_EXECUTABLE
        if Access.WRITE in access:
            request.flags |= drm.AMDGPU_VM_PAGE_WRITEABLE
        self._client.render_ioctl(gpu.render_descriptor, drm.DRM_IOCTL_AMDGPU_GEM_VA, request)

    def _buffer(self, backing: Backing, gpu: GpuAgent) -> int:
        if gpu not in backing.buffers:
            request = drm.drm_prime_handle(fd=self._memory.export_dma_buf(backing.allocation))
            try:
                self._client.render_ioctl(
                    gpu.render_descriptor, drm.DRM_IOCTL_PRIME_FD_TO_HANDLE, request
                )
            finally:
                self._client.close_dma_buf(request.fd)
            backing.buffers[gpu] = request.handle
            self._buffer_uses[gpu, request.handle] += 1
        return backing.buffers[gpu]

    def users(self, address: int, size: int, needed: Access) -> set[GpuAgent | None] | None:
        """Who may so use all of a range, with None for the host. None if it starts unmapped."""
        with self._lock:
            found = self._mappings.overlapping(address, size)
            if not any(mapping.address <= address for mapping in found):
                return None
            covered = sum(min(m.end, address + size) - max(m.address, address) for m in found)
            require(covered == size, "the range runs past its mapping")
            return {
                user
                for user in found[0].access
                if all(needed in mapping.access.get(user, Access.NONE) for mapping in found)
            }

    def run_from(self, address: int) -> tuple[int, int]:
        """The address and size of the mapping that holds an address, with those that follow on."""
        with self._lock:
            start = end = self.find(address).address
            while following := self._mappings.starting_at(end):
                end = following.end
            return start, end - start

    def locate(self, address: int) -> tuple[Reservation | None, VirtualMapping | None]:
        with self._lock:
            return self._reserved.find(address), self._mappings.find(address)

    def find(self, address: int) -> VirtualMapping:
        with self._lock:
            if found := self._mappings.find(address):
                return found
        raise HsaError(f"nothing is mapped at {address:#x}", Status.INVALID_ALLOCATION)

    def _covering(self, address: int, size: int) -> list[VirtualMapping]:
        """The whole mappings that make up a range."""
        found, end = [], address
        while end < address + size:
            if not (mapping := self._mappings.starting_at(end)):
                raise HsaError(f"no mapping starts at {end:#x}", Status.INVALID_ALLOCATION)
            found.append(mapping)
            end = mapping.end
        require(size and end == address + size, "the range is not made of whole mappings")
        return found
