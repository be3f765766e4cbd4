"""Queues, except for the operations on their indices, which the stub does by itself."""

from contextlib import suppress

from rukh.hsa import GpuAgent, HsaError, Queue, Signal, Status
from rukh.hsa.agent import Agent
from rukh.hsa.queue import NORMAL_PRIORITY, ErrorCallback
from rukh.kfd import abi, aql
from rukh.service.foreign import Pointer
from rukh.service.hsa.session import Context, Session, require, status_name

_COOPERATIVE = 2
_COOPERATIVE_PACKETS = 4096
_PRIORITIES = 0, NORMAL_PRIORITY, abi.KFD_MAX_QUEUE_PRIORITY


def _reporter(session: Session, callback: int, data: int) -> ErrorCallback:
    def report(queue: Queue, error: HsaError) -> None:
        if not callback:
            name = status_name(error.status)
            return session.fail(f"Queue at {queue.address:#x} stopped with {name}: {error}")
        with suppress(ConnectionError):  # the program has ended
            session.errors_thread.call(callback, error.status, queue.address, data)

    return report


def _cooperative_queue(c: Context, gpu: GpuAgent, on_error: ErrorCallback) -> Queue:
    """All who ask share one, which reports to the first."""
    with c.session.lock:
        users = c.session.cooperative.setdefault(gpu, [])
        if users:
            queue = users[0]
        else:
            queue = c.runtime.create_queue(gpu, _COOPERATIVE_PACKETS, on_error)
            try:
                queue.make_cooperative()
            except HsaError:
                queue.destroy()
                raise
        users.append(queue)
        return queue


def hsa_queue_create(
    c: Context,
    agent: Agent,
    size: int,
    kind: int,
    callback: int,
    data: int,
    private_bytes: int,
    group_bytes: int,
    result: Pointer,
) -> None:
    """The two sizes are hints. Scratch grows when a dispatch needs it."""
    require(size.bit_count() == 1 and kind <= _COOPERATIVE)
    if not isinstance(agent, GpuAgent):
        raise HsaError("a CPU has no queues", Status.INVALID_QUEUE_CREATION)
    c.program.put(result, "Q", 0)  # fails before there is anything to undo
    on_error = _reporter(c.session, callback, data)
    if kind == _COOPERATIVE:
        queue = _cooperative_queue(c, agent, on_error)
    else:
        queue = c.runtime.create_queue(agent, size, on_error)
    c.runtime.client.store32(queue.address + aql.hsa_queue_t.type.offset, kind)
    c.session.queues[queue.address] = queue
    c.program.put(result, "Q", queue.address)


def hsa_queue_destroy(c: Context, queue: Queue) -> None:
    with c.session.lock:
        users = c.session.cooperative.get(queue.agent, [])
        if queue in users:
            users.pop()
        if queue in users:
            return
        require(c.session.queues.pop(queue.address, None), Status.INVALID_QUEUE)
    queue.destroy()


def hsa_amd_queue_set_priority(c: Context, queue: Queue, priority: int) -> None:
    require(priority < len(_PRIORITIES))
    queue.set_priority(_PRIORITIES[priority])


def hsa_amd_queue_cu_set_mask(c: Context, queue: Queue, bits: int, mask: int) -> None:
    """With no bits, every compute unit."""
    require(bits % 32 == 0 and (mask or not bits))
    words = -(-queue.agent.node.compute_units // 32)
    given = c.program.get(mask, f"{min(bits // 32, words)}I")
    queue.set_compute_units(given or [0xFFFFFFFF] * words)


def hsa_amd_queue_get_info(c: Context, queue: Queue, attribute: int, value: Pointer) -> None:
    answers = {"AGENT": ("Q", c.session.handle(queue.agent)), "DOORBELL_ID": ("Q", queue.doorbell)}
    c.answer("QUEUE", attribute, value, answers)


def hsa_amd_profiling_set_profiler_enabled(c: Context, queue: Queue, enable: int) -> None:
    queue.set_profiling(bool(enable))


def hsa_amd_profiling_get_dispatch_time(
    c: Context, gpu: GpuAgent, done: Signal, times: Pointer
) -> None:
    ticks = c.program.get(done.handle + aql.amd_signal_t.start_ts.offset, "2Q")
    c.program.put(times, "2Q", *(tick and c.runtime.clocks.to_system(gpu, tick) for tick in ticks))


def hsa_amd_profiling_convert_tick_to_system_domain(
    c: Context, gpu: GpuAgent, tick: int, result: Pointer
) -> None:
    c.program.put(result, "Q", c.runtime.clocks.to_system(gpu, tick) % (1 << 64))
