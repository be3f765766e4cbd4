"""Command queues.

A command starts once the events that it follows have ended: at once on the caller's thread if they
have, and otherwise on the queue's own. A launch need not wait for this queue's earlier launches,
since the GPU runs those in order.
"""

import struct
import threading
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from rukh.errors import RukhError
from rukh.hsa import HsaError, Signal, Status
from rukh.hsa.clock import system_time
from rukh.hsa.stream import Stream
from rukh.kfd import aql
from rukh.opencl import cl
from rukh.opencl.errors import OpenClError, require
from rukh.opencl.event import Event
from rukh.opencl.platform import Context, Device
from rukh.opencl.shared import Shared

PROPERTIES = cl.QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | cl.QUEUE_PROFILING_ENABLE

_FOLLOWS_ALL = cl.COMMAND_MARKER, cl.COMMAND_BARRIER  # unless it has a list of its own
# So long after a launch has ended, the next does not wake the queue's thread, unless it is awaited.
_DOZE_SECONDS = 0.002
_STAMPS = struct.Struct("<2Q")


def nothing() -> None:
    """The work of a command that only keeps an order."""


@dataclass(frozen=True)
class Dispatch:
    packet_head: bytes
    arguments: bytearray
    address: int | None  # for arguments that are too large for a stream's slot
    queue_pointer_offset: int | None


@dataclass(eq=False)
class Command:
    """`work` is the host's. With a `dispatch`, it comes after the kernel."""

    kind: int
    work: Callable[[], object] = nothing
    uses: Sequence[Shared] = ()
    dispatch: Dispatch | None = None
    cleanups: list[Callable[[], object]] = field(default_factory=list)

    def clean_up(self) -> None:
        """However it has ended, and even if it was never enqueued."""
        while self.cleanups:
            self.cleanups.pop()()


@dataclass(eq=False)
class _Entry:
    command: Command
    event: Event
    waits: Sequence[Event]  # the program's list: if one of these fails, so does the command
    after: list[Event]  # those, and what the queue's order adds
    launches: int = 0  # how many of the stream's must finish for it to
    stamped: Signal | None = None


class CommandQueue(Shared):
    def __init__(self, context: Context, device: Device, properties: int) -> None:
        require(device in context.devices, cl.INVALID_DEVICE)
        known = PROPERTIES | cl.QUEUE_ON_DEVICE | cl.QUEUE_ON_DEVICE_DEFAULT
        require(not properties & ~known, cl.INVALID_VALUE)
        require(not properties & ~PROPERTIES, cl.INVALID_QUEUE_PROPERTIES)
        super().__init__(context)
        self.context, self.device, self.properties = context, device, properties
        self.property_list: Sequence[int] = ()
        self.profiles = bool(properties & cl.QUEUE_PROFILING_ENABLE)
        self._in_order = not properties & cl.QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._platform, self._runtime = context.platform, context.platform.runtime
        self._lock = context.platform.lock
        self._unfinished: set[Event] = set()
        self._fence: Event | None = None  # what every later command follows
        self._waiting: deque[_Entry] = deque()
        self._flying: deque[_Entry] = deque()  # the launches that the GPU has been given
        self._given: dict[Event, int] = {}  # their events, with the error of any that will not run
        self._stream: Stream | None = None
        self._stream_lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._news = threading.Event()
        self._asleep = True
        self._released = self._failed = False

    def enqueue(self, command: Command, waits: Sequence[Event]) -> Event:
        """The caller holds the event."""
        event = Event(self.context, self, command.kind).hold()
        event.times.append(system_time())
        for used in command.uses:
            used.hold()
        entry = _Entry(command, event, waits, [*waits])
        with self._lock:
            if self._fence:
                entry.after.append(self._fence)
            if not self._in_order and not waits and command.kind in _FOLLOWS_ALL:
                entry.after += self._unfinished
            if self._in_order or command.kind == cl.COMMAND_BARRIER:
                self._fence = event
            self._unfinished.add(event)
            if not (ready := self._is_ready(entry)):
                self._waiting.append(entry)
                for awaited in entry.after:
                    awaited.when(cl.COMPLETE, lambda _: self.wake())
        if ready:
            self._start(entry)
        return event

    def finish(self) -> None:
        with self._lock:
            events = [self._fence] if self._in_order and self._fence else list(self._unfinished)
        for event in events:
            event.wait()
        require(not self._failed and not self._is_lost(), cl.OUT_OF_RESOURCES)

    def _free(self) -> None:
        self._released = True
        if self._thread:
            self.wake()

    def _is_ready(self, entry: _Entry) -> bool:
        given = self._given if entry.command.dispatch else ()
        return all(event.ended or event in given for event in entry.after)

    def _start(self, entry: _Entry) -> None:
        with self._lock:
            skipped = any(event.status < 0 or self._given.get(event) for event in entry.waits)
        entry.waits = entry.after = []  # or each event would keep all before it
        entry.event.times.append(system_time())
        # What follows a kernel that has failed would see its work half done.
        status = cl.OUT_OF_RESOURCES if self._failed or self._is_lost() else cl.COMPLETE
        status = cl.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST if skipped else status
        if dispatch := entry.command.dispatch:
            entry.event.advance(cl.SUBMITTED)
            self._launch(entry, dispatch, status)
        else:
            entry.event.advance(cl.RUNNING)
            self._end(entry, status or self._attempt(partial(self._work, entry)))

    def _launch(self, entry: _Entry, dispatch: Dispatch, status: int) -> None:
        """One that will not run still takes its turn, so that launches end in order."""
        with self._stream_lock:
            if not status and (status := self._attempt(partial(self._submit, entry, dispatch))):
                self._failed = True
            entry.launches = self._stream.submitted if self._stream else 0
            with self._lock:
                self._flying.append(entry)
                self._given[entry.event] = status
                if self._asleep or self._waiting:
                    self.wake()

    def _submit(self, entry: _Entry, dispatch: Dispatch) -> None:
        if self._stream is None:
            self._stream = Stream(self._runtime, self.device.agent, self._is_lost)
            self._stream.queue.set_profiling(self.profiles)
        stream, arguments = self._stream, dispatch.arguments
        if dispatch.queue_pointer_offset is not None:
            struct.pack_into("<Q", arguments, dispatch.queue_pointer_offset, stream.queue.address)
        if self.profiles:
            entry.stamped = self._runtime.signals.create(1)
        stream.submit(dispatch.packet_head, arguments, dispatch.address, entry.stamped)

    def _is_lost(self) -> bool:
        return self._platform.closed or bool(self._runtime.fault_of(self.device.agent))

    def _attempt(self, work: Callable[[], object]) -> int:
        """Gives a status."""
        try:
            work()
        except (RukhError, OSError) as error:
            if not self._platform.closed:  # a program that does not block may never ask
                self._platform.say(f"an OpenCL command failed: {error}")
                self.context.notify(str(error))
            if isinstance(error, HsaError) and error.status is Status.INVALID_ARGUMENT:
                return cl.INVALID_VALUE
            return error.code if isinstance(error, OpenClError) else cl.OUT_OF_RESOURCES
        except Exception:  # a bug of ours, but the program waits
            traceback.print_exc()
            return cl.OUT_OF_HOST_MEMORY
        return cl.COMPLETE

    def _work(self, entry: _Entry) -> None:
        start = system_time()
        entry.command.work()
        entry.event.times += start, system_time()

    def _end(self, entry: _Entry, status: int) -> None:
        entry.command.clean_up()
        for used in entry.command.uses:
            used.drop()
        entry.event.advance(status)
        with self._lock:
            self._unfinished.remove(entry.event)
            self._given.pop(entry.event, None)
        entry.event.drop()

    def wake(self) -> None:
        """Makes the queue's thread look again, starting it if need be."""
        with self._lock:
            self._news.set()
            self._asleep = False
            if self._stream and (self._waiting or self._platform.closed):
                self._stream.wake()
            if self._thread is None and not self._platform.closed:
                self._thread = threading.Thread(target=self._run, name="rukh-opencl", daemon=True)
                self._platform.threads[self._thread] = self.wake
                self._thread.start()

    def _run(self) -> None:
        while True:
            self._news.clear()
            if self._released or self._platform.closed:
                break
            self._start_waiting()
            if self._flying:
                self._land()
            elif not self._news.wait(_DOZE_SECONDS):
                with self._lock:
                    self._asleep = not self._flying
                if self._asleep:
                    self._news.wait()
        with self._lock:
            stream, self._stream = self._stream, None
        if stream and not self._platform.closed:
            stream.close()
        with self._lock:
            del self._platform.threads[threading.current_thread()]

    def _start_waiting(self) -> None:
        """A command follows only earlier ones, so one pass finds all that can start."""
        passed = 0
        while True:
            with self._lock:
                if passed == len(self._waiting):
                    return
                if not self._is_ready(entry := self._waiting[passed]):
                    if self._in_order:
                        return
                    passed += 1
                    continue
                del self._waiting[passed]
            self._start(entry)

    def _land(self) -> None:
        """Ends the oldest launch, unless there is news before it has finished."""
        entry, stream = self._flying[0], self._stream
        stopped = False
        if stream and not stream.wait(entry.launches, self._news.is_set):
            if not stream.failure and not self._is_lost():
                return
            stopped = stream.finished < entry.launches  # or it was a later one that failed
        if stream and stopped:
            if not self._failed and not self._platform.closed:
                cause = stream.failure or self._runtime.fault_of(self.device.agent)
                self.context.notify(f"a kernel failed on the {self.device.agent.name}: {cause}")
            self._failed, status = True, cl.OUT_OF_RESOURCES
        else:
            status = self._given[entry.event] or self._attempt(entry.command.work)
        if entry.stamped:
            entry.event.times += self._times(entry.stamped, entry.event.times[-1])
            self._runtime.signals.destroy(entry.stamped)
        self._end(entry, status)
        with self._lock:
            self._flying.popleft()

    def _times(self, stamped: Signal, submitted: int) -> list[int]:
        """The two clocks agree only to within a microsecond or so, and times must not go back."""
        place = stamped.handle + aql.amd_signal_t.start_ts.offset
        ticks = _STAMPS.unpack(self._runtime.client.read(place, _STAMPS.size))
        convert = partial(self._runtime.clocks.to_system, self.device.agent)
        return [max(convert(tick), submitted) for tick in ticks]
