"""Command queues.

A command starts once the events that it follows have ended: at once on the caller's thread if they
have, and otherwise on the queue's own. A launch need not wait for this queue's earlier launches,
since the GPU runs those in order.

Handing over between threads costs more than a small kernel. So a launch that has finished is ended
by whichever call next looks, unless the queue's thread attends it, as it does wherever the program
could be called back.
"""

import bisect
import struct
import threading
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

from rukh.errors import RukhError
from rukh.hsa import HsaError, Status
from rukh.hsa.clock import system_time
from rukh.hsa.stream import Stream
from rukh.kfd import aql
from rukh.opencl import cl
from rukh.opencl.command import Command, Dispatch, nothing
from rukh.opencl.direct import DirectSubmission
from rukh.opencl.errors import OpenClError, require
from rukh.opencl.event import Event
from rukh.opencl.platform import Context, Device
from rukh.opencl.shared import Shared

PROPERTIES = cl.QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE | cl.QUEUE_PROFILING_ENABLE

_FOLLOWS_ALL = cl.COMMAND_MARKER, cl.COMMAND_BARRIER  # unless it has a list of its own
_DOZE_SECONDS = 0.01  # between the looks of the queue's thread at launches that it does not attend
_STAMPS = struct.Struct("<2Q")


class State(Enum):
    """Where an unfinished command is."""

    WAITING = auto()  # for the events that it follows
    STARTED = auto()  # a thread is running it, or is giving it to the GPU
    IN_FLIGHT = auto()  # a launch, which ends when the stream has come so far


@dataclass(eq=False, slots=True)
class Entry:
    """A command in a queue."""

    command: Command
    event: Event
    state: State = State.WAITING
    waits: Sequence[Event] = ()  # the program's list: if one of these fails, so does the command
    after: Sequence[Event] = ()  # those, and what the queue's order adds
    launches: int = 0  # how many of the stream's must finish for it to
    error: int = 0  # of a launch that will not run
    stamped: int = 0  # the handle of the signal that has its start and end


class CommandQueue(Shared):
    def __init__(self, context: Context, device: Device, properties: int) -> None:
        require(device in context.devices, cl.INVALID_DEVICE)
        known = PROPERTIES | cl.QUEUE_ON_DEVICE | cl.QUEUE_ON_DEVICE_DEFAULT
        require(not properties & ~known)
        require(not properties & ~PROPERTIES, cl.INVALID_QUEUE_PROPERTIES)
        self.context, self.device, self.properties = context, device, properties
        self.property_list: Sequence[int] = ()
        self.profiles = bool(properties & cl.QUEUE_PROFILING_ENABLE)
        self._in_order = not properties & cl.QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE
        self._platform, self._runtime = context.platform, context.platform.runtime
        self._lock = context.platform.lock
        self.direct = None if self._platform.is_watched else DirectSubmission(self)
        super().__init__(context)
        self._unfinished: dict[Event, Entry] = {}
        self._attended: set[Event] = set()  # those of them that only the queue's thread may end
        self._fence: Event | None = None  # what every later command follows
        self._waiting: deque[Entry] = deque()
        self._flying: deque[Entry] = deque()  # in the order in which they will end
        self._stream: Stream | None = None
        self._stream_lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._news = threading.Event()
        self._asleep = True
        self._released = self.failed = self._on_stream = False
        with self._lock:
            self._platform.queues.add(self)
            self._open_direct()

    def enqueue(self, command: Command, waits: Sequence[Event], blocks: bool = False) -> Event:
        """Gives the command's event, held. `blocks` says that the caller will wait for it."""
        event = Event(self.context, self, command.kind).hold()
        event.times.append(system_time())
        for used in command.uses:
            used.hold()
        for awaited in waits:
            awaited.refresh()
        if blocks and self._in_order:  # so that it can run here, and not on the queue's thread
            for earlier in self._outstanding():
                self.await_launch(earlier)
        with self._lock:
            self._close_direct()
            entry = self._unfinished[event] = Entry(command, event, waits=waits)
            self.settle()
            after = entry.after = [*waits, self._fence] if self._fence else [*waits]
            if not self._in_order and not waits and command.kind in _FOLLOWS_ALL:
                after += self._unfinished.keys() - {event}
            if self._in_order or command.kind == cl.COMMAND_BARRIER:
                self._fence = event
            if not (ready := self._is_ready(entry)):
                self._waiting.append(entry)
                for awaited in after:
                    awaited.when(cl.COMPLETE, lambda _: self.wake())
        if ready:
            self._start(entry)
        return event

    def check_context(self, *things: Any) -> None:
        """All that a command names must be of its queue's context."""
        require(all(thing.context is self.context for thing in things), cl.INVALID_CONTEXT)

    def finish(self) -> None:
        for event in self._outstanding():
            event.wait()
        require(not self.failed and not self._is_lost(), cl.OUT_OF_RESOURCES)

    def _outstanding(self) -> list[Event]:
        """Events that end no sooner than all the commands so far."""
        with self._lock:
            self._close_direct()
            self._open_direct()
            return [self._fence] if self._in_order and self._fence else list(self._unfinished)

    def _free(self) -> None:
        with self._lock:
            self._platform.queues.remove(self)
            direct, self.direct, self._released = self.direct, None, True
            if self._thread:
                self.wake()
        if direct:
            direct.free()

    def _in_flight(self, event: Event) -> Entry | None:
        entry = self._unfinished.get(event)
        return entry if entry and entry.state is State.IN_FLIGHT else None

    def _is_ready(self, entry: Entry) -> bool:
        is_launch = entry.command.dispatch
        return all(event.ended or (is_launch and self._in_flight(event)) for event in entry.after)

    def _start(self, entry: Entry) -> None:
        # What follows a kernel that has failed would see its work half done.
        status = cl.OUT_OF_RESOURCES if self.failed or self._is_lost() else cl.COMPLETE
        with self._lock:
            entry.state = State.STARTED
            for event in entry.waits:
                if event.status < 0 or (self._in_flight(event) or entry).error:
                    status = cl.EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST
        entry.waits = entry.after = ()  # or each event would keep all before it
        entry.event.times.append(system_time())
        if dispatch := entry.command.dispatch:
            entry.event.advance(cl.SUBMITTED)
            self._launch(entry, dispatch, status)
        else:
            entry.event.advance(cl.RUNNING)
            self._end(entry, status or self._attempt(self._work, entry))

    def _launch(self, entry: Entry, dispatch: Dispatch, status: int) -> None:
        """Submits a launch. One that will not run still takes its turn, to end in order."""
        with self._stream_lock:
            if not status and (status := self._attempt(self._submit, entry, dispatch)):
                self.failed = True
            entry.launches, entry.error = self._stream.submitted if self._stream else 0, status
            with self._lock:
                self._flying.append(entry)
                entry.state = State.IN_FLIGHT
                if status or entry.command.work is not nothing:
                    self._attended.add(entry.event)
                if self._asleep or self._needs_thread():
                    self.wake()
                self._open_direct()

    def _submit(self, entry: Entry, dispatch: Dispatch) -> None:
        if self._stream is None:
            self._stream = Stream(self._runtime, self.device.agent, self._is_lost)
            self._stream.queue.set_profiling(self.profiles)
            if self.direct:
                self.direct.lead_to(self._stream)
        if stamped := self._runtime.signals.create(1) if self.profiles else None:
            entry.stamped = stamped.handle
            entry.command.cleanups.append(partial(self._runtime.signals.destroy, stamped))
        self._stream.submit(*dispatch, stamped)

    def _is_lost(self) -> bool:
        return self._platform.closed or bool(self._runtime.fault_of(self.device.agent))

    def _attempt(self, work: Callable[..., object], *arguments: object) -> int:
        """Runs `work`, and turns any error into a command's status."""
        try:
            work(*arguments)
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

    def _work(self, entry: Entry) -> None:
        start = system_time()
        entry.command.work()
        entry.event.times += start, system_time()

    def _end(self, entry: Entry, status: int) -> None:
        event = entry.event
        if entry.stamped:
            event.times += self.gpu_times(entry.stamped, event.times[-1])
        entry.command.clean_up()
        for used in entry.command.uses:
            used.drop()
        event.advance(status)
        with self._lock:
            del self._unfinished[event]
            self._attended.discard(event)
            if entry.state is State.IN_FLIGHT:
                self._flying.remove(entry)
            self._open_direct()
        event.drop()

    def gpu_times(self, stamped: int, submitted: int) -> list[int]:
        """A launch's start and end. The two clocks differ a little, and times must not go back."""
        place = stamped + aql.amd_signal_t.start_ts.offset
        ticks = _STAMPS.unpack(self._runtime.client.read(place, _STAMPS.size))
        convert = partial(self._runtime.clocks.to_system, self.device.agent)
        return [max(convert(tick), submitted) for tick in ticks]

    # Ending launches on the caller's thread.

    def settle(self) -> None:
        """Ends the launches that have finished, as far as the first that the thread attends."""
        with self._lock:
            finished = self._stream.finished if self._flying and self._stream else -1
            while self._flying and (entry := self._flying[0]).launches <= finished:
                if entry.event in self._attended or self._platform.is_watched:
                    break
                self._end(entry, cl.COMPLETE)

    def await_launch(self, event: Event) -> None:
        """Ends the event once it can, if it is a launch that needs no other thread."""
        entry = self._in_flight(event)
        if entry and self._stream and not self._needs_thread():
            self._stream.wait(entry.launches)
            self.settle()

    # Direct submission.

    def _open_direct(self) -> None:
        """Opens the queue to the stub, if it has only launches that the thread does not attend."""
        direct, only_launches = self.direct, len(self._unfinished) == len(self._flying)
        if direct and not direct.is_open and only_launches and not self._needs_thread():
            direct.open()

    def _close_direct(self) -> None:
        if (
            self.direct
            and self.direct.is_open
            and (event := self.direct.close())
            and self._in_order
        ):
            self._fence = event

    def add_launch(self, command: Command, launches: int, last: bool = False) -> Entry:
        """Records a command that the stub has submitted, and which ends with so many launches.

        Unless it is `last`, it ends before the others that wait for as many."""
        event = Event(self.context, self, command.kind)
        event.status = cl.SUBMITTED
        entry = self._unfinished[event] = Entry(command, event, State.IN_FLIGHT, launches=launches)
        insert = bisect.insort_right if last else bisect.insort_left
        insert(self._flying, entry, key=lambda each: each.launches)
        if self._asleep or self._needs_thread():
            self.wake()
        return entry

    def launches_for(self, event: Event) -> int | None:
        """How many of the stream's must finish for it to be complete, if nothing else must."""
        with self._lock:
            if entry := self._in_flight(event):
                return None if event in self._attended else entry.launches
            return 0 if event.status == cl.COMPLETE else None

    # The queue's thread.

    def _needs_thread(self) -> bool:
        has_failed = self.failed or (self._stream and self._stream.failure) or self._is_lost()
        return bool(self._attended or self._waiting or self._platform.is_watched or has_failed)

    def attend(self, event: Event) -> None:
        """Has the queue's thread end the event, as soon as it can be ended."""
        with self._lock:
            if not event.ended and event not in self._attended:
                self._attended.add(event)
                self._close_direct()
                if self._in_flight(event):
                    self.wake()

    def alert(self) -> None:
        """Has the queue look again at whether it needs its thread."""
        with self._lock:
            self._close_direct()
            self._open_direct()
            if self._thread:
                self.wake()

    def wake(self) -> None:
        """Makes the queue's thread look again, starting it if need be."""
        with self._lock:
            self._news.set()
            self._asleep = False
            if self._stream and (self._on_stream or self._platform.closed):
                self._on_stream = False
                self._stream.signal.wake()
            if self._thread is None and not self._platform.closed:
                self._thread = threading.Thread(target=self._run, name="rukh-opencl", daemon=True)
                self._platform.threads[self._thread] = self.wake
                self._thread.start()

    def _run(self) -> None:
        while True:
            self._news.clear()
            if self._released or self._platform.closed:
                break
            self.settle()
            self._start_waiting()
            with self._lock:
                oldest = self._flying[0] if self._flying and self._needs_thread() else None
                if oldest:
                    self._attended.add(oldest.event)
            if oldest:
                self._land(oldest)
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

    def _land(self, entry: Entry) -> None:
        """Ends the oldest launch, unless there is news before it has finished."""
        stream, stopped = self._stream, False
        if stream:
            self._on_stream = True
            finished = stream.wait(entry.launches, self._news.is_set)
            self._on_stream = False
            if not finished and not stream.failure and not self._is_lost():
                return
            stopped = stream.finished < entry.launches  # or it was a later one that failed
        with self._lock:
            if entry is not self._flying[0]:  # an earlier one has been adopted meanwhile
                return
        ran = not entry.error and not self._platform.closed
        status = self._attempt(entry.command.work) if ran else entry.error
        if stream and stopped:
            if not self.failed and not self._platform.closed:
                cause = stream.failure or self._runtime.fault_of(self.device.agent)
                self.context.notify(f"a kernel failed on the {self.device.agent.name}: {cause}")
            self.failed, status = True, cl.OUT_OF_RESOURCES
        self._end(entry, status)
