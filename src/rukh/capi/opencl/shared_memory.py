"""Shared virtual memory: buffers that the program and kernels name by the same address."""

from functools import partial

from rukh.capi.opencl.buffers import check_migration, read_pattern
from rukh.capi.opencl.session import Blocking, ClCall, u64
from rukh.kfd.abi import PAGE_BYTES
from rukh.opencl import cl, transfers
from rukh.opencl.buffer import Buffer, check_map_flags, shared_at
from rukh.opencl.command import Command
from rukh.opencl.errors import OpenClError, require
from rukh.opencl.kernel import Kernel
from rukh.opencl.platform import Context
from rukh.opencl.queue import CommandQueue
from rukh.rpc.foreign import Pointer


def _find(context: Context, address: int, size: int) -> Buffer:
    found = shared_at(context, address)
    if not found or address + size > found.address + found.size:
        raise OpenClError(cl.INVALID_VALUE)
    return found


def clSVMAlloc(context: Context, flags: int, size: int, alignment: int) -> int:
    require(alignment.bit_count() <= 1 and alignment <= PAGE_BYTES)
    return Buffer.create_shared(context, flags, size).address


def clSVMFree(context: Context, address: int) -> None:
    if buffer := context.shared_memory.pop(address, None):
        buffer.drop()
    elif address:
        raise OpenClError(cl.INVALID_VALUE, f"{address:#x} is no live pointer from clSVMAlloc")


def clEnqueueSVMFree(
    call: ClCall, queue: CommandQueue, count: int, array: int, callback: int, data: int
) -> Command:
    session, addresses = call.session, call.words(count, array)

    def work() -> None:
        if callback:
            notify = partial(session.call_back, callback, session.handles.of[queue], count)
            session.with_copy(u64(*addresses), lambda copy: notify(copy, data))
        else:
            for address in addresses:
                clSVMFree(queue.context, address)

    return Command(cl.COMMAND_SVM_FREE, work)


def clEnqueueSVMMemcpy(
    queue: CommandQueue, blocks: Blocking, target: Pointer, source: Pointer, size: int
) -> Command:
    require(abs(target - source) >= size, cl.MEM_COPY_OVERLAP)
    context = queue.context
    uses = [_find(context, at, size) for at in (target, source) if shared_at(context, at)]
    work = partial(context.platform.runtime.copies.copy, target, source, size)
    return Command(cl.COMMAND_SVM_MEMCPY, work, uses)


def clEnqueueSVMMemFill(
    call: ClCall, queue: CommandQueue, address: Pointer, pattern: Pointer, width: int, size: int
) -> Command:
    buffer, data = _find(queue.context, address, size), read_pattern(call, pattern, width)
    command = transfers.fill(buffer, data, address - buffer.address, size)
    command.kind = cl.COMMAND_SVM_MEMFILL
    return command


def clEnqueueSVMMap(
    queue: CommandQueue, blocks: Blocking, flags: int, address: Pointer, size: int
) -> Command:
    """The program can always reach the memory, so this only takes its turn."""
    check_map_flags(flags)
    require(size and _find(queue.context, address, size))
    return Command(cl.COMMAND_SVM_MAP)


def clEnqueueSVMUnmap(queue: CommandQueue, address: Pointer) -> Command:
    _find(queue.context, address, 0)
    return Command(cl.COMMAND_SVM_UNMAP)


def clEnqueueSVMMigrateMem(
    call: ClCall, queue: CommandQueue, count: int, addresses: Pointer, sizes: int, flags: int
) -> Command:
    check_migration(flags)
    starts = call.words(count, addresses)
    for start, size in zip(starts, call.words(count, sizes) if sizes else [0] * count, strict=True):
        _find(queue.context, start, size)
    return Command(cl.COMMAND_SVM_MIGRATE_MEM)


def clSetKernelExecInfo(call: ClCall, kernel: Kernel, name: int, size: int, value: Pointer) -> None:
    """A kernel can reach all of its context's shared memory, whether or not it is listed."""
    if name == cl.KERNEL_EXEC_INFO_SVM_FINE_GRAIN_SYSTEM:
        require(size == 4)
        require(call.program.get(value, "I") == (0,), cl.INVALID_OPERATION)
    else:
        require(name == cl.KERNEL_EXEC_INFO_SVM_PTRS and size % 8 == 0)
