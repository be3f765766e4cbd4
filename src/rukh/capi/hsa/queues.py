"""Queues, except for the operations on their indices, which the stub does by itself."""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple, cast

from rukh.capi.hsa.intercept import NativeQueue
from rukh.capi.hsa.session import HsaCall, Info, Region, Session, Value, require, status_name
from rukh.hsa import GpuAgent, HsaError, Queue, Signal, Status
from rukh.hsa.agent import Agent
from rukh.hsa.queue import MAX_PACKETS, MIN_PACKETS, NORMAL_PRIORITY, ErrorCallback
from rukh.hsa.soft_queue import SoftQueue
from rukh.kfd import aql
from rukh.rpc.foreign import MAX_ARGUMENT_BYTES, Pointer

_SINGLE, _COOPERATIVE = 1, 2
_PRIORITIES = 0, NORMAL_PRIORITY, 11
_MASK_REDUCED = 44  # a status that is no error
_MOST_PRIVATE_BYTES, _UNKNOWN_BYTES = 262128, 0xFFFFFFFF


class _Request(NamedTuple):
    """The arguments that ask for a queue."""

    agent: Agent
    size: int
    kind: int
    callback: int
    data: int
    private_bytes: int  # only a hint, since scratch grows
    group_bytes: int
    result: Pointer

    def report(self, session: Session, queue: Queue, error: HsaError) -> None:
        if not self.callback:
            name = status_name(error.status)
            return session.fail(f"Queue at {queue.address:#x} stopped with {name}: {error}")
        with suppress(ConnectionError):  # the program has ended
            session.errors_thread.call(self.callback, error.status, queue.address, self.data)

    def check(self, c: HsaCall) -> GpuAgent:
        require(self.size.bit_count() == 1 and self.kind <= _COOPERATIVE)
        if not isinstance(self.agent, GpuAgent):
            raise HsaError("a CPU has no queues")
        if self.kind != _COOPERATIVE:
            require(self.size >= MIN_PACKETS)
            fits = self.private_bytes <= _MOST_PRIVATE_BYTES or self.private_bytes == _UNKNOWN_BYTES
            require(fits and self.size <= MAX_PACKETS, Status.OUT_OF_RESOURCES)
        c.check_room(self.result)
        return self.agent

    def create(self, c: HsaCall, gpu: GpuAgent, on_error: ErrorCallback | None) -> Queue:
        if self.kind == _COOPERATIVE:
            return c.runtime.create_cooperative_queue(gpu, on_error)
        return c.runtime.create_queue(gpu, self.size, on_error)

    def publish(self, c: HsaCall, queue: Queue) -> None:
        if self.kind == _COOPERATIVE:  # any other takes many producers, and says so
            c.runtime.client.store32(queue.address + aql.hsa_queue_t.type.offset, self.kind)
        c.runtime.queue_table.queues[queue.address] = queue
        c.program.put(self.result, "Q", queue.address)


def hsa_queue_create(c: HsaCall, request: _Request) -> None:
    """All who ask for a cooperative queue share one, which reports to the first."""
    gpu = request.check(c)
    create = partial(request.create, c, gpu, partial(request.report, c.session))
    is_shared = request.kind == _COOPERATIVE
    queue = c.runtime.queue_table.share_cooperative(gpu, create) if is_shared else create()
    request.publish(c, queue)


def hsa_amd_queue_intercept_create(c: HsaCall, request: _Request) -> None:
    create = partial(request.create, c, request.check(c))
    request.publish(c, cast(Queue, NativeQueue(c, create, partial(request.report, c.session))))


def hsa_soft_queue_create(
    c: HsaCall, region: Region, size: int, kind: int, features: int, bell: Pointer, result: Pointer
) -> None:
    require(size.bit_count() == 1 and kind <= _SINGLE and features)
    c.runtime.signals.find(bell)
    if region.pool is None or size * aql.PACKET_BYTES >= region.pool.max_allocation:
        raise HsaError("the region has no room for the ring", Status.OUT_OF_RESOURCES)
    c.check_room(result)
    shared = c.runtime.resources
    fields = aql.amd_queue_t(
        aql.hsa_queue_t(kind, features, 0, bell, size, id=next(shared.serial_numbers)),
        queue_properties=aql.AMD_QUEUE_PROPERTIES_IS_PTR64,
    )
    queue = SoftQueue(shared, region.pool, fields)
    c.runtime.queue_table.soft_queues[queue.address] = queue
    c.program.put(result, "Q", queue.address)


def hsa_queue_destroy(c: HsaCall, address: Pointer) -> None:
    if soft := c.runtime.queue_table.soft_queues.pop(address, None):
        soft.destroy()
    elif queue := c.runtime.queue_table.release(address):
        if isinstance(queue, NativeQueue):
            queue.close(c.thread)
        queue.destroy()


def hsa_queue_inactivate(c: HsaCall, address: Pointer) -> None:
    if address not in c.runtime.queue_table.soft_queues:
        c.runtime.queue_table.find(address).inactivate()


def hsa_amd_queue_set_priority(c: HsaCall, address: Pointer, priority: int) -> None:
    queue = c.runtime.queue_table.find(address)
    require(priority < len(_PRIORITIES))
    queue.set_priority(_PRIORITIES[priority])


def hsa_amd_queue_cu_set_mask(c: HsaCall, queue: Queue, bits: int, mask: int) -> int:
    """With no bits, every compute unit that the process may use."""
    require(bits % 32 == 0 and (mask or not bits))
    units, words = -1, math.ceil(queue.agent.node.compute_units / 32)
    if bits:
        words = min(bits // 32, words)
        units = int.from_bytes(c.program.memory.read(mask, 4 * words), "little")
    queue.set_compute_units(units, words)
    allowed = queue.agent.allowed_units
    return _MASK_REDUCED if bits and allowed and units & ~allowed else 0


def hsa_amd_queue_cu_get_mask(c: HsaCall, queue: Queue, bits: int, mask: Pointer) -> None:
    require(bits % 32 == 0 and 0 < bits <= 8 * MAX_ARGUMENT_BYTES)
    units = queue.compute_units & (1 << bits) - 1
    c.program.memory.write(mask, units.to_bytes(bits // 8, "little"))


def hsa_amd_queue_get_info(c: HsaCall, queue: Queue) -> Info:
    answers = {"AGENT": ("Q", c.session.handle(queue.agent)), "DOORBELL_ID": ("Q", queue.doorbell)}
    return Info("QUEUE", answers)


def hsa_amd_profiling_set_profiler_enabled(c: HsaCall, address: int, enable: int) -> None:
    if address not in c.runtime.queue_table.soft_queues:  # whose packets no GPU times
        c.runtime.queue_table.find(address).set_profiling(bool(enable))


def hsa_amd_profiling_get_dispatch_time(
    c: HsaCall, gpu: GpuAgent, done: Signal, times: Pointer
) -> None:
    ticks = c.program.get(done.handle + aql.amd_signal_t.start_ts.offset, "2Q")
    c.program.put(times, "2Q", *(tick and c.runtime.clocks.to_system(gpu, tick) for tick in ticks))


def hsa_amd_profiling_convert_tick_to_system_domain(c: HsaCall, gpu: GpuAgent, tick: int) -> Value:
    return Value("Q", c.runtime.clocks.to_system(gpu, tick) % (1 << 64))


def hsa_amd_agent_set_async_scratch_limit(c: HsaCall, gpu: GpuAgent, threshold: int) -> None:
    c.runtime.limit_scratch(gpu, threshold)
