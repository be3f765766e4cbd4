"""Command queues and events."""

from rukh.capi.opencl.session import Answers, ClCall, Order, Query, u32, u64
from rukh.opencl import cl
from rukh.opencl.command import Command
from rukh.opencl.errors import OpenClError, require
from rukh.opencl.event import Event, wait_for
from rukh.opencl.platform import Context, Device
from rukh.opencl.queue import CommandQueue
from rukh.rpc.foreign import Pointer, signed


def clCreateCommandQueue(call: ClCall, context: Context, device: Device, properties: int) -> int:
    return call.session.give(CommandQueue(context, device, properties))


def clCreateCommandQueueWithProperties(
    call: ClCall, context: Context, device: Device, properties: int
) -> int:
    given = call.properties(properties, (cl.QUEUE_PROPERTIES, cl.QUEUE_SIZE), cl.INVALID_VALUE)
    values = dict(zip(given[::2], given[1::2], strict=False))
    flags = values.get(cl.QUEUE_PROPERTIES, 0)
    require(cl.QUEUE_SIZE not in values or flags & cl.QUEUE_ON_DEVICE)
    queue = CommandQueue(context, device, flags)
    queue.property_list = given
    return call.session.give(queue)


def clGetCommandQueueInfo(call: ClCall, queue: CommandQueue, query: Query) -> Answers:
    require(query.name != cl.QUEUE_SIZE, cl.INVALID_COMMAND_QUEUE)  # it is not on the device
    return {
        cl.QUEUE_CONTEXT: call.handles(queue.context),
        cl.QUEUE_DEVICE: call.handles(queue.device),
        cl.QUEUE_REFERENCE_COUNT: call.references(queue),
        cl.QUEUE_PROPERTIES: u64(queue.properties),
        cl.QUEUE_PROPERTIES_ARRAY: u64(*queue.property_list),
        cl.QUEUE_DEVICE_DEFAULT: u64(0),
    }


def clFinish(queue: CommandQueue) -> None:
    queue.finish()


def clEnqueueMarkerWithWaitList() -> Command:
    return Command(cl.COMMAND_MARKER)


def clEnqueueBarrierWithWaitList() -> Command:
    return Command(cl.COMMAND_BARRIER)


def clEnqueueMarker(call: ClCall, queue: CommandQueue, event: Pointer) -> None:
    call.enqueue(queue, Command(cl.COMMAND_MARKER), Order((), event))


def clEnqueueBarrier(call: ClCall, queue: CommandQueue) -> None:
    call.enqueue(queue, Command(cl.COMMAND_BARRIER), Order((), 0))


def clEnqueueWaitForEvents(call: ClCall, queue: CommandQueue, count: int, events: Pointer) -> None:
    waits = call.find_each(Event, count, events)
    queue.check_context(*waits)
    call.enqueue(queue, Command(cl.COMMAND_BARRIER), Order(waits, 0))


def clWaitForEvents(call: ClCall, count: int, events: int) -> None:
    wait_for(call.find_each(Event, count, events))


def clCreateUserEvent(call: ClCall, context: Context) -> int:
    return call.session.give(Event(context, None, cl.COMMAND_USER))


def clSetUserEventStatus(event: Event, status: int) -> None:
    require(event.queue is None, cl.INVALID_EVENT)
    require(signed(status, 32) <= cl.COMPLETE)
    event.advance(signed(status, 32))


def clSetEventCallback(
    call: ClCall, event: Event, status: int, callback: Pointer, data: int
) -> None:
    require(status in (cl.SUBMITTED, cl.RUNNING, cl.COMPLETE))
    session, handle = call.session, call.session.handles.of[event]
    event.when(status, lambda reached: session.call_back(callback, handle, reached, data))


def clGetEventInfo(call: ClCall, event: Event) -> Answers:
    return {
        cl.EVENT_COMMAND_QUEUE: call.handles(event.queue),
        cl.EVENT_CONTEXT: call.handles(event.context),
        cl.EVENT_COMMAND_TYPE: u32(event.kind),
        cl.EVENT_COMMAND_EXECUTION_STATUS: u32(event.refresh()),
        cl.EVENT_REFERENCE_COUNT: call.references(event),
    }


def clGetEventProfilingInfo(event: Event) -> Answers:
    if not (event.queue and event.queue.profiles and event.refresh() == cl.COMPLETE):
        raise OpenClError(cl.PROFILING_INFO_NOT_AVAILABLE)
    queued, submitted, started, ended = map(u64, event.times)
    return {
        cl.PROFILING_COMMAND_QUEUED: queued,
        cl.PROFILING_COMMAND_SUBMIT: submitted,
        cl.PROFILING_COMMAND_START: started,
        cl.PROFILING_COMMAND_END: ended,
        cl.PROFILING_COMMAND_COMPLETE: ended,
    }
