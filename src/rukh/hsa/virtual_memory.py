"""Addresses and a GPU's memory, obtained apart and then mapped to one another."""

import threading
from dataclasses import dataclass, field

from rukh.hsa.agent import GpuAgent, Pool
from rukh.hsa.memory import HUGE_PAGE_BYTES, Allocation, Memory
from rukh.hsa.status import HsaError, Status, driver_call, require
from rukh.kfd import Client, abi


@dataclass(eq=False)
class Backing:
    """Memory that lasts while it has a reference or a mapping."""

    allocation: Allocation
    references: int = 1


@dataclass(eq=False)
class Mapping:
    address: int
    backing: Backing
    handle: int  # the driver's
    gpus: set[GpuAgent] = field(default_factory=set)  # those that may read and write it

    @property
    def end(self) -> int:
        return self.address + self.backing.allocation.size


class VirtualMemory:
    """A mapping covers a whole backing, and the host cannot reach it."""

    def __init__(self, client: Client, memory: Memory) -> None:
        self._client, self._memory = client, memory
        self._lock = threading.RLock()
        self._ranges: dict[int, int] = {}  # sizes, by address
        self._mappings: dict[int, Mapping] = {}  # by address

    def reserve(self, size: int, alignment: int = 0) -> int:
        require(size and size % abi.PAGE_BYTES == 0, "a range must be whole pages")
        require(alignment.bit_count() <= 1, "an alignment must be a power of two")
        with self._lock, driver_call(f"reserve {size:,} addresses", Status.OUT_OF_RESOURCES):
            address = self._client.reserve(size, max(alignment, HUGE_PAGE_BYTES))
            self._ranges[address] = size
        return address

    def unreserve(self, address: int, size: int) -> None:
        with self._lock:
            require(address in self._ranges, "no range starts there", Status.INVALID_ALLOCATION)
            require(self._ranges[address] == size, "the range has another size")
            require(not self._within(address, size), "the range is in use", Status.RESOURCE_FREE)
            self._client.release(address, self._ranges.pop(address))

    def release_addresses(self) -> None:
        with self._lock:
            while self._ranges:
                self._client.release(*self._ranges.popitem())

    def create(self, pool: Pool, size: int) -> Backing:
        require(size % abi.PAGE_BYTES == 0, "a backing must be whole pages")
        require(isinstance(pool.owner, GpuAgent), "only a GPU's memory can be mapped")
        return Backing(self._memory.allocate(pool, size))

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
        if not backing.references and all(
            m.backing is not backing for m in self._mappings.values()
        ):
            self._memory.free(backing.allocation)

    def map(self, address: int, size: int, backing: Backing) -> None:
        """No GPU can use it before `set_access`."""
        with self._lock:
            ranges = self._ranges.items()
            inside = any(start <= address <= start + length - size for start, length in ranges)
            require(inside and address % abi.PAGE_BYTES == 0, "the pages are not reserved")
            require(not self._within(address, size), "some of the pages are mapped already")
            require(size == backing.allocation.size, "only a whole backing can be mapped")
            require(backing.references, "the backing is released", Status.INVALID_ALLOCATION)
            handle = self._memory.alias(backing.allocation, address)
            self._mappings[address] = Mapping(address, backing, handle)

    def unmap(self, address: int, size: int) -> None:
        with self._lock, driver_call("unmap memory"):
            for mapping in self._covering(address, size):
                for gpu in list(mapping.gpus):
                    self._set_access(mapping, gpu, False)
                self._memory.free_handle(mapping.handle)
                del self._mappings[mapping.address]
                self._free_if_unused(mapping.backing)

    def set_access(self, address: int, size: int, access: dict[GpuAgent, bool]) -> None:
        with self._lock, driver_call("map memory to a GPU", Status.OUT_OF_RESOURCES):
            for mapping in self._covering(address, size):
                for gpu, allowed in access.items():
                    self._set_access(mapping, gpu, allowed)

    def _set_access(self, mapping: Mapping, gpu: GpuAgent, allowed: bool) -> None:
        if allowed and gpu not in mapping.gpus:
            self._memory.change_mapping(abi.AMDKFD_IOC_MAP_MEMORY_TO_GPU, mapping.handle, [gpu])
            mapping.gpus.add(gpu)
        elif not allowed and gpu in mapping.gpus:
            self._memory.change_mapping(abi.AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU, mapping.handle, [gpu])
            mapping.gpus.remove(gpu)

    def find(self, address: int) -> Mapping:
        with self._lock:
            if found := self._within(address, 1):
                return found[0]
        raise HsaError(f"nothing is mapped at {address:#x}", Status.INVALID_ALLOCATION)

    def _within(self, address: int, size: int) -> list[Mapping]:
        return [
            m for m in self._mappings.values() if m.address < address + size and address < m.end
        ]

    def _covering(self, address: int, size: int) -> list[Mapping]:
        """The whole mappings that make up a range."""
        require(address in self._mappings, "no mapping starts there", Status.INVALID_ALLOCATION)
        found = self._within(address, size)
        whole = found and max(mapping.end for mapping in found) == address + size
        gapless = sum(mapping.end - mapping.address for mapping in found) == size
        require(whole and gapless, "the range is not made of whole mappings")
        return found
