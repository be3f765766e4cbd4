"""Memory and signals that pass between processes, by IPC handle or as dma-bufs."""

from rukh.capi.hsa.memory import hand_over, starting_at, take_back
from rukh.capi.hsa.session import HsaCall, require
from rukh.hsa import GpuAgent, HsaError, Signal, Status
from rukh.hsa.memory import EXPORT_BYTES, Origin
from rukh.hsa.status import driver_call
from rukh.rpc.foreign import Pointer

_OVER_PCIE = 1  # another device will reach the dma-buf through the GPU's BAR


def hsa_amd_ipc_memory_create(c: HsaCall, address: Pointer, size: int, handle: Pointer) -> None:
    found = starting_at(c, address, Origin.ALLOCATED)
    if found is None or size not in (found.size, found.mapped_bytes):
        raise HsaError("only a whole allocation can be shared", Status.INVALID_ARGUMENT)
    c.program.memory.write(handle, c.runtime.memory.export(found))


def hsa_amd_ipc_memory_attach(
    c: HsaCall, handle: Pointer, size: int, count: int, agents: int, result: Pointer
) -> None:
    gpus = c.session.gpus_among(count, agents) if count else c.runtime.gpus
    exported = c.program.memory.read(handle, EXPORT_BYTES)
    hand_over(c, c.runtime.held_memory.add(c.runtime.memory.adopt(exported, gpus)), result)


def hsa_amd_ipc_memory_detach(c: HsaCall, address: Pointer) -> None:
    take_back(c, starting_at(c, address, Origin.IPC), Status.INVALID_ARGUMENT)


def hsa_amd_ipc_signal_create(c: HsaCall, signal: Signal, handle: Pointer) -> None:
    c.program.memory.write(handle, c.runtime.signals.export(signal))


def hsa_amd_ipc_signal_attach(c: HsaCall, handle: Pointer, result: Pointer) -> None:
    exported = c.program.memory.read(handle, EXPORT_BYTES)
    c.check_room(result)
    c.program.put(result, "Q", c.runtime.signals.attach(exported, c.runtime.gpus).handle)


def hsa_amd_portable_export_dmabuf_v2(
    c: HsaCall, address: Pointer, size: int, descriptor: Pointer, offset: Pointer, flags: int
) -> None:
    require(size)
    found = c.runtime.memory.find(address)
    if not found or found.pinned_at or address + size > found.address + found.mapped_bytes:
        raise HsaError("the range is not within an allocation", Status.INVALID_ALLOCATION)
    require(isinstance(found.pool.owner, GpuAgent), Status.INVALID_AGENT)
    require(found.pool.host_accessible or not flags & _OVER_PCIE, Status.NOT_SUPPORTED)
    c.check_room(descriptor, 4)
    c.program.put(offset, "Q", address - found.address)
    c.program.put(descriptor, "I", c.runtime.memory.export_dma_buf(found))


def hsa_amd_portable_export_dmabuf(
    c: HsaCall, address: Pointer, size: int, descriptor: Pointer, offset: Pointer
) -> None:
    hsa_amd_portable_export_dmabuf_v2(c, address, size, descriptor, offset, 0)


def hsa_amd_portable_close_dmabuf(c: HsaCall, descriptor: int) -> None:
    with driver_call("close a dma-buf", Status.RESOURCE_FREE):
        c.thread.close(descriptor)


def hsa_amd_interop_map_buffer(
    c: HsaCall,
    count: int,
    agents: Pointer,
    descriptor: int,
    flags: int,
    size: Pointer,
    result: Pointer,
    metadata_size: int,
    metadata: int,
) -> None:
    require(count and not flags)
    gpus = c.session.gpus_among(count, agents)
    for place in filter(None, (size, metadata_size, metadata)):
        c.check_room(place)
    data = c.runtime.memory.dma_buf_metadata(descriptor)
    copy = c.session.keep(c.thread, data) if data and metadata else 0
    imported = c.runtime.memory.import_dma_buf(descriptor, gpus)
    hand_over(c, c.runtime.held_memory.add(imported), result)
    results = (size, imported.size), (metadata_size, len(data)), (metadata, copy)
    for place, value in results:
        if place:
            c.program.put(place, "Q", value)


def hsa_amd_interop_unmap_buffer(c: HsaCall, address: int) -> None:
    """Its specification names no error."""
    if found := starting_at(c, address, Origin.DMA_BUF):
        take_back(c, found, Status.INVALID_ARGUMENT)
