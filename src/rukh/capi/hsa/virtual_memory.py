"""The virtual memory API."""

import mmap
from dataclasses import dataclass

from rukh.capi.hsa.session import Handled, HsaCall, MemoryPool, Region, Value, require
from rukh.hsa import GpuAgent, HsaError, Status
from rukh.hsa.agent import Agent
from rukh.hsa.virtual_memory import Access, Backing
from rukh.rpc.foreign import Pointer, signed

_PINNED = 1
_NO_REGISTER = 1
_MAP_FIXED, _MAP_NORESERVE = 0x10, 0x4000
_ORDINARY_MEMORY = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_FIXED | _MAP_NORESERVE


@dataclass(frozen=True)
class Handle(Handled):
    STALE = Status.INVALID_ALLOCATION
    backing: Backing


def hsa_amd_vmem_address_reserve_align(
    c: HsaCall, result: Pointer, size: int, hint: int, alignment: int, flags: int
) -> None:
    c.check_room(result)
    virtual, registered = c.runtime.virtual_memory, not flags & _NO_REGISTER
    address = virtual.reserve(size, alignment, hint, registered)
    if not registered:
        try:
            c.thread.mmap(address, size, Access.READ | Access.WRITE, _ORDINARY_MEMORY, None, 0)
        except OSError as error:
            virtual.unreserve(address, size)
            raise HsaError(f"cannot map {size:,} bytes", Status.OUT_OF_RESOURCES) from error
    c.program.put(result, "Q", address)


def hsa_amd_vmem_address_reserve(
    c: HsaCall, result: Pointer, size: int, hint: int, flags: int
) -> None:
    hsa_amd_vmem_address_reserve_align(c, result, size, hint, 0, flags)


def hsa_amd_vmem_address_free(c: HsaCall, address: Pointer, size: int) -> None:
    c.runtime.virtual_memory.unreserve(address, size)


def hsa_amd_vmem_handle_create(
    c: HsaCall, pool: Pointer, size: int, kind: int, flags: int, result: Pointer
) -> None:
    require(size and kind <= _PINNED)
    region = c.session.find(MemoryPool, pool)
    if region.pool is None:
        raise HsaError("LDS cannot be allocated", Status.INVALID_ALLOCATION)
    c.check_room(result)
    backing = c.runtime.virtual_memory.create(region.pool, size)
    backing.pinned = kind == _PINNED
    c.give(result, Handle(backing))


def hsa_amd_vmem_export_shareable_handle(
    c: HsaCall, result: Pointer, handle: Handle, flags: int
) -> None:
    c.check_room(result, 4)
    c.program.put(result, "I", c.runtime.memory.export_dma_buf(handle.backing.allocation))


def hsa_amd_vmem_import_shareable_handle(c: HsaCall, descriptor: int, result: Pointer) -> None:
    require(signed(descriptor, 32) >= 0)
    c.check_room(result)
    try:
        backing = c.runtime.virtual_memory.adopt(descriptor)
    except HsaError as error:
        if error.status == Status.ERROR:  # it is no dma-buf
            error.status = Status.INCOMPATIBLE_ARGUMENTS
        raise
    c.give(result, Handle(backing))


def hsa_amd_vmem_handle_release(c: HsaCall, handle: Handle) -> None:
    c.runtime.virtual_memory.release(handle.backing)
    if not handle.backing.references:
        c.session.forget(handle)


def hsa_amd_vmem_retain_alloc_handle(c: HsaCall, result: Pointer, address: Pointer) -> None:
    c.check_room(result)
    c.give(result, Handle(c.runtime.virtual_memory.retain(address)))


def hsa_amd_vmem_get_alloc_properties_from_handle(
    c: HsaCall, handle: Handle, region: Pointer
) -> Value:
    pool = handle.backing.allocation.pool
    c.give(region, Region(pool.owner, pool))
    return Value("I", handle.backing.pinned)


def hsa_amd_vmem_map(
    c: HsaCall, address: Pointer, size: int, offset: int, handle: Handle, flags: int
) -> None:
    c.runtime.virtual_memory.map(address, size, handle.backing, offset)


def hsa_amd_vmem_unmap(c: HsaCall, address: Pointer, size: int) -> None:
    c.runtime.virtual_memory.unmap(address, size)


def hsa_amd_vmem_set_access(
    c: HsaCall, address: Pointer, size: int, entries: Pointer, count: int
) -> None:
    require(count and size)
    access = {}
    for padded, agent in c.pairs(entries, count):
        require((permission := padded & 0xFFFFFFFF) <= Access.READ | Access.WRITE)
        access[c.session.find(Agent, agent)] = Access(permission)
    c.runtime.virtual_memory.set_access(address, size, access)


def hsa_amd_vmem_get_access(c: HsaCall, address: Pointer, result: Pointer, agent: int) -> None:
    access = c.runtime.virtual_memory.find(address).access
    c.program.put(result, "I", access.get(c.session.find(GpuAgent, agent), Access.NONE))
