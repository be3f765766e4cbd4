"""A way for the program to reach a queue's stream with no call to this process.

While a queue has only launches that need nothing more of the host, its lane is open. The driver's
stub may then repeat a launch, see launches finish, and copy once they all have.
"""

import itertools
import struct
import time

from rukh.hsa import GpuAgent
from rukh.hsa.stream import SLOT_BYTES, Stream
from rukh.opencl.platform import Platform

CLOSED, OPEN, TAKEN = range(3)  # the last, by a thread of the program
LAYOUT = struct.Struct("8Q")  # a `rukh_cl_lane`
TIMES = struct.Struct("64x3Q40x")  # a `rukh_cl_times`
EVENTS = 1 << 14  # that the stub can have made at once
_STREAM_OFFSET = 32
_TAKEN_POLL_SECONDS = 20e-6

_serial_numbers = itertools.count(1)


class Lane:
    """The platform's lock guards it."""

    def __init__(self, platform: Platform, agent: GpuAgent, profiles: bool) -> None:
        self._platform, self._client = platform, platform.runtime.client
        self._packets = 1 + profiles  # for each launch
        size = LAYOUT.size + profiles * (EVENTS + 1) * TIMES.size
        self._allocation = platform.heap.allocate(agent.host.fine_grained_pool, size)
        self.address, self.is_open = self._allocation.address, False
        fields = CLOSED, next(_serial_numbers), profiles, 0, 0, 0, 0, 0
        self._client.write(self.address, LAYOUT.pack(*fields))

    def free(self) -> None:
        self._platform.heap.recycle(self._allocation)

    def lead_to(self, stream: Stream) -> None:
        fields = stream.queue.address, stream.signal.handle, stream.slots, SLOT_BYTES
        self._client.write(self.address + _STREAM_OFFSET, struct.pack("4Q", *fields))

    def submitted(self, stream: Stream) -> int:
        """All the stream's launches, by whichever way they came."""
        return stream.queue.indices()[1] // self._packets

    def times(self, number: int) -> tuple[int, list[int]]:
        """For one of the stub's events: the signal that a GPU stamps, and the host's times."""
        signal = self.address + LAYOUT.size + number * TIMES.size
        queued, *others = TIMES.unpack(self._client.read(signal, TIMES.size))
        return signal, [queued, queued, *filter(None, others)]

    def open(self) -> None:
        self._client.store64(self.address, OPEN)
        self.is_open = True

    def close(self) -> None:
        while self._client.compare_exchange64(self.address, OPEN, CLOSED) == TAKEN:
            if self._platform.closed:  # the program may have ended in it
                break
            time.sleep(_TAKEN_POLL_SECONDS)
        self.is_open = False
