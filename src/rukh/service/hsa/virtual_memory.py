"""The virtual memory API."""

from dataclasses import dataclass

from rukh.hsa import GpuAgent, HsaError, Status
from rukh.hsa.virtual_memory import Backing
from rukh.service.foreign import Pointer
from rukh.service.hsa.session import Context, Handled, MemoryPool, Region, require

_NONE, _READ_WRITE = 0, 3
_PINNED = 1


@dataclass(frozen=True)
class Handle(Handled):
    STALE = Status.INVALID_ALLOCATION
    backing: Backing


def hsa_amd_vmem_address_reserve_align(
    c: Context, result: Pointer, size: int, hint: int, alignment: int, flags: int
) -> None:
    c.program.put(result, "Q", 0)  # fails before there is anything to undo
    c.program.put(result, "Q", c.runtime.virtual_memory.reserve(size, alignment))


def hsa_amd_vmem_address_reserve(
    c: Context, result: Pointer, size: int, hint: int, flags: int
) -> None:
    hsa_amd_vmem_address_reserve_align(c, result, size, hint, 0, flags)


def hsa_amd_vmem_address_free(c: Context, address: Pointer, size: int) -> None:
    c.runtime.virtual_memory.unreserve(address, size)


def hsa_amd_vmem_handle_create(
    c: Context, region: MemoryPool, size: int, kind: int, flags: int, result: Pointer
) -> None:
    """All memory is pinned, whichever kind is asked for."""
    require(kind <= _PINNED)
    if region.pool is None:
        raise HsaError("LDS cannot be allocated", Status.INVALID_ALLOCATION)
    c.program.put(result, "Q", 0)
    c.give(result, Handle(c.runtime.virtual_memory.create(region.pool, size)))


def hsa_amd_vmem_handle_release(c: Context, handle: Handle) -> None:
    c.runtime.virtual_memory.release(handle.backing)
    if not handle.backing.references:
        c.session.forget(handle)


def hsa_amd_vmem_retain_alloc_handle(c: Context, result: Pointer, address: Pointer) -> None:
    c.program.put(result, "Q", 0)
    c.give(result, Handle(c.runtime.virtual_memory.retain(address)))


def hsa_amd_vmem_get_alloc_properties_from_handle(
    c: Context, handle: Handle, region: Pointer, kind: Pointer
) -> None:
    pool = handle.backing.allocation.pool
    c.give(region, Region(pool.owner, pool))
    c.program.put(kind, "I", _PINNED)


def hsa_amd_vmem_map(
    c: Context, address: Pointer, size: int, offset: int, handle: Handle, flags: int
) -> None:
    require(not offset)
    c.runtime.virtual_memory.map(address, size, handle.backing)


def hsa_amd_vmem_unmap(c: Context, address: Pointer, size: int) -> None:
    c.runtime.virtual_memory.unmap(address, size)


def hsa_amd_vmem_set_access(
    c: Context, address: Pointer, size: int, entries: Pointer, count: int
) -> None:
    require(count)
    access = {}
    for entry in range(entries, entries + 16 * count, 16):
        permission, agent = c.program.get(entry, "IQ")
        require(permission in (_NONE, _READ_WRITE))  # the driver has no read-only alias
        access[c.session.find(GpuAgent, agent)] = permission == _READ_WRITE
    c.runtime.virtual_memory.set_access(address, size, access)


def hsa_amd_vmem_get_access(c: Context, address: Pointer, result: Pointer, gpu: GpuAgent) -> None:
    allowed = gpu in c.runtime.virtual_memory.find(address).gpus
    c.program.put(result, "I", _READ_WRITE if allowed else _NONE)
