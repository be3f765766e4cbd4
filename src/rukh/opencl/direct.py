"""Direct submission: the program reaches a queue's stream with no call to this process.

A queue is open to it while it has only launches that need nothing more of the host. The driver's
stub may then repeat a launch, see launches finish, and copy once they all have.

It repeats a kernel with any arguments, in one of its last eight shapes. A shape is an offset, the
sizes of local memory, and the workgroup's size, or the grid's if the program gives none. It waits
up to 0.2 ms, and copies up to 1 MiB of a buffer that the CPU can see. It does none of this in a
child of `fork` whose parent had loaded it.
"""

import itertools
import struct
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rukh.hsa.stream import SLOT_BYTES, Stream
from rukh.opencl import cl
from rukh.opencl.command import Command
from rukh.opencl.event import Event
from rukh.opencl.shared import Shared

if TYPE_CHECKING:
    from rukh.opencl.queue import CommandQueue

CLOSED, OPEN, TAKEN = range(3)  # the last, by a thread of the program
LAYOUT = struct.Struct("8Q")  # a `rukh_cl_direct`
TIMES = struct.Struct("64x3Q40x")  # a `rukh_cl_times`
EVENTS = 1 << 14  # that the stub can have made at once
_STREAM_OFFSET = 32
_TAKEN_POLL_SECONDS = 20e-6

_serial_numbers = itertools.count(1)


class DirectSubmission:
    """Shares a queue with the stub, and reconciles its commands with what the stub has submitted.

    The platform's lock guards it.
    """

    def __init__(self, queue: "CommandQueue") -> None:
        self._queue, self._platform = queue, queue.context.platform
        self._client = self._platform.runtime.client
        self._stream: Stream | None = None
        size = LAYOUT.size + ((EVENTS + 1) * TIMES.size if queue.profiles else 0)
        pool = queue.device.agent.host.fine_grained_pool
        self._allocation = self._platform.heap.allocate(pool, size)
        self.address, self.is_open = self._allocation.address, False
        fields = CLOSED, next(_serial_numbers), queue.profiles, 0, 0, 0, 0, 0
        self._client.write(self.address, LAYOUT.pack(*fields))

    def free(self) -> None:
        self._platform.heap.recycle(self._allocation)

    def lead_to(self, stream: Stream) -> None:
        fields = stream.queue.address, stream.signal.handle, stream.slots, SLOT_BYTES
        self._client.write(self.address + _STREAM_OFFSET, struct.pack("4Q", *fields))
        self._stream = stream

    def _submitted(self, stream: Stream) -> int:
        """All the stream's launches, by whichever way they came. A timed one is two packets."""
        return stream.queue.indices()[1] // (2 if self._queue.profiles else 1)

    def open(self) -> None:
        self._client.store64(self.address, OPEN)
        self.is_open = True

    def close(self) -> Event | None:
        """Takes the queue back. If the stub has launched anything, gives one event for it all."""
        while self._client.compare_exchange64(self.address, OPEN, CLOSED) == TAKEN:
            if self._platform.closed:  # the program may have ended in it
                break
            time.sleep(_TAKEN_POLL_SECONDS)
        self.is_open = False
        if (stream := self._stream) and (written := self._submitted(stream)) > stream.submitted:
            stream.submitted = written
            return self._queue.add_launch(Command(cl.COMMAND_MARKER), written, last=True).event
        return None

    def keep(self, things: Sequence[Shared]) -> None:
        """Holds objects that the stub's launches may use, until those so far have finished."""
        if (stream := self._stream) and stream.finished < (written := self._submitted(stream)):
            uses = [thing.hold() for thing in things]
            self._queue.add_launch(Command(cl.COMMAND_MARKER, uses=uses), written)

    def adopt(self, kind: int, launches: int, number: int) -> Event:
        """An event, which the caller holds, for the stub's event of that number. Takes the lock."""
        queue = self._queue
        stamped, times = self._times(number) if queue.profiles else (0, [])
        with self._platform.lock:
            if self._stream and self._stream.finished < launches:
                entry = queue.add_launch(Command(kind), launches)
                entry.event.times, entry.stamped = times, stamped
                return entry.event.hold()
        event = Event(queue.context, queue, kind)
        event.times = times
        if stamped and kind == cl.COMMAND_NDRANGE_KERNEL:
            event.times += queue.gpu_times(stamped, times[-1])
        event.advance(cl.COMPLETE)
        return event

    def _times(self, number: int) -> tuple[int, list[int]]:
        """For one of the stub's events: the signal that a GPU stamps, and the host's times."""
        signal = self.address + LAYOUT.size + number * TIMES.size
        queued, *others = TIMES.unpack(self._client.read(signal, TIMES.size))
        return signal, [queued, queued, *filter(None, others)]
