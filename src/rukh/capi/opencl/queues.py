"""Command queues and events."""

from functools import partial

from rukh.capi.opencl.session import Caller, Order, Query, u32, u64
from rukh.opencl import cl
from rukh.opencl.command import Command
from rukh.opencl.errors import OpenClError, require
from rukh.opencl.event import Event, wait_for
from rukh.opencl.platform import Context, Device
from rukh.opencl.queue import CommandQueue
from rukh.rpc.foreign import Pointer, signed


def clCreateCommandQueue(caller: Caller, context: Context, device: Device, properties: int) -> int:
    return caller.session.give(CommandQueue(context, device, properties))


def clCreateCommandQueueWithProperties(
    caller: Caller, context: Context, device: Device, properties: int
) -> int:
    given = caller.properties(properties, (cl.QUEUE_PROPERTIES, cl.QUEUE_SIZE), cl.INVALID_VALUE)
    values = dict(zip(given[::2], given[1::2], strict=False))
    flags = values.get(cl.QUEUE_PROPERTIES, 0)
    require(cl.QUEUE_SIZE not in values or flags & cl.QUEUE_ON_DEVICE, cl.INVALID_VALUE)
    queue = CommandQueue(context, device, flags)
    queue.property_list = given
    return caller.session.give(queue)


def clGetCommandQueueInfo(caller: Caller, queue: CommandQueue, query: Query) -> None:
    require(query.name != cl.QUEUE_SIZE, cl.INVALID_COMMAND_QUEUE)  # it is not on the device
    caller.answer(
        query,
        {
            cl.QUEUE_CONTEXT: caller.handles(queue.context),
            cl.QUEUE_DEVICE: caller.handles(queue.device),
            cl.QUEUE_REFERENCE_COUNT: partial(caller.session.references, queue),
            cl.QUEUE_PROPERTIES: u64(queue.properties),
            cl.QUEUE_PROPERTIES_ARRAY: u64(*queue.property_list),
            cl.QUEUE_DEVICE_DEFAULT: u64(0),
        },
    )


def clFinish(caller: Caller, queue: CommandQueue) -> None:
    queue.finish()


def clEnqueueMarkerWithWaitList(caller: Caller, queue: CommandQueue, order: Order) -> None:
    caller.enqueue(queue, Command(cl.COMMAND_MARKER), order)


def clEnqueueBarrierWithWaitList(caller: Caller, queue: CommandQueue, order: Order) -> None:
    caller.enqueue(queue, Command(cl.COMMAND_BARRIER), order)


def clEnqueueMarker(caller: Caller, queue: CommandQueue, event: Pointer) -> None:
    clEnqueueMarkerWithWaitList(caller, queue, Order((), event))


def clEnqueueBarrier(caller: Caller, queue: CommandQueue) -> None:
    clEnqueueBarrierWithWaitList(caller, queue, Order((), 0))


def clEnqueueWaitForEvents(
    caller: Caller, queue: CommandQueue, count: int, events: Pointer
) -> None:
    waits = caller.find_each(Event, count, events)
    require(all(event.context is queue.context for event in waits), cl.INVALID_CONTEXT)
    clEnqueueBarrierWithWaitList(caller, queue, Order(waits, 0))


def clWaitForEvents(caller: Caller, count: int, events: int) -> None:
    wait_for(caller.find_each(Event, count, events))


def clCreateUserEvent(caller: Caller, context: Context) -> int:
    return caller.session.give(Event(context, None, cl.COMMAND_USER))


def clSetUserEventStatus(caller: Caller, event: Event, status: int) -> None:
    require(event.queue is None, cl.INVALID_EVENT)
    require(signed(status, 32) <= cl.COMPLETE, cl.INVALID_VALUE)
    event.advance(signed(status, 32))


def clSetEventCallback(
    caller: Caller, event: Event, status: int, callback: Pointer, data: int
) -> None:
    require(status in (cl.SUBMITTED, cl.RUNNING, cl.COMPLETE), cl.INVALID_VALUE)
    session, handle = caller.session, caller.session.handles.of[event]
    event.when(status, lambda reached: session.call_back(callback, handle, reached, data))


def clGetEventInfo(caller: Caller, event: Event, query: Query) -> None:
    caller.answer(
        query,
        {
            cl.EVENT_COMMAND_QUEUE: caller.handles(event.queue),
            cl.EVENT_CONTEXT: caller.handles(event.context),
            cl.EVENT_COMMAND_TYPE: u32(event.kind),
            cl.EVENT_COMMAND_EXECUTION_STATUS: u32(event.refresh()),
            cl.EVENT_REFERENCE_COUNT: partial(caller.session.references, event),
        },
    )


def clGetEventProfilingInfo(caller: Caller, event: Event, query: Query) -> None:
    if not (event.queue and event.queue.profiles and event.refresh() == cl.COMPLETE):
        raise OpenClError(cl.PROFILING_INFO_NOT_AVAILABLE)
    queued, submitted, started, ended = map(u64, event.times)
    answers = {
        cl.PROFILING_COMMAND_QUEUED: queued,
        cl.PROFILING_COMMAND_SUBMIT: submitted,
        cl.PROFILING_COMMAND_START: started,
        cl.PROFILING_COMMAND_END: ended,
        cl.PROFILING_COMMAND_COMPLETE: ended,
    }
    caller.answer(query, answers)
