"""Queues whose packets pass through Python's rewriters on their way to a GPU's own queue."""

import struct
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial

from rukh.hsa.handlers import Handlers
from rukh.hsa.queue import READ_INDEX, WRITE_INDEX, ErrorCallback, Queue, QueueResources
from rukh.hsa.soft_queue import Proxy
from rukh.hsa.status import Status, require
from rukh.kfd import aql
from rukh.kfd.aql import PACKET_BYTES

_MARKER = struct.Struct("<HB5xQ6Q")  # the header, the format, the callback's number, and user data
_MARKER_FORMAT = 0xFE
_RETRY_HEADER = aql.HSA_PACKET_TYPE_BARRIER_AND | 1 << aql.HSA_PACKET_HEADER_BARRIER
_VALID_TYPES = 0, 2, 3, 4, 5
_FULL_RING_POLL_SECONDS = 200e-6

Writer = Callable[[Sequence[bytes]], None]
# Takes packets, the index of the program's packet that they came from, and where to send its own.
Rewriter = Callable[[Sequence[bytes], int, Writer], None]
# Takes the marker's user data, the GPU's queue, and the index that the next packet will have there.
MarkerCallback = Callable[[tuple[int, ...], Queue, int], None]


def _is_marker(packet: bytes) -> bool:
    return packet[0] == aql.HSA_PACKET_TYPE_VENDOR_SPECIFIC and packet[2] == _MARKER_FORMAT


class InterceptQueue(Proxy):
    """Any number of threads may submit, or write to its ring and ring its doorbell.

    Rewriters and markers' callbacks run one at a time, on a thread that submits or rings or on the
    handlers' thread, and must not submit to this queue themselves.
    """

    def __init__(
        self,
        shared: QueueResources,
        handlers: Handlers,
        create: Callable[[ErrorCallback | None], Queue],
        on_error: ErrorCallback | None,
    ) -> None:
        self._client = shared.client
        self._rewriters: list[Rewriter] = []
        self._callbacks: list[MarkerCallback] = []
        self._lock = threading.Lock()  # for passing packets on
        self._front_lock = threading.Lock()  # keeps `destroy` from the ring and the callbacks
        self._destroyed = False
        self._read = self._retry_index = 0
        self._deferred: list[bytes] = []
        self._errors: list[Exception] = []  # of the current pass
        super().__init__(shared, handlers, create, on_error)
        self.size = self.hardware.size
        self.bell.listen(self.resume)

    def add_rewriter(self, rewriter: Rewriter) -> None:
        """The newest sees a packet first."""
        with self._lock:
            self._rewriters.append(rewriter)

    def marker(self, callback: MarkerCallback, *data: int) -> bytes:
        """A packet that calls back as it is passed on, and takes no slot. It holds six words."""
        require(len(data) <= 6, "a marker holds at most six words")
        with self._front_lock:
            if callback not in self._callbacks:
                self._callbacks.append(callback)
        words = (*data, *[0] * (6 - len(data)))
        return _MARKER.pack(0, _MARKER_FORMAT, self._callbacks.index(callback), *words)

    def submit(self, packet: bytes) -> None:
        """Waits only for room in this queue's own ring."""
        self._check([packet])
        client = self._client
        with self._front_lock:
            self._require_running()
            index = client.add64(self.address + WRITE_INDEX, 1)
        while index - self._read >= self.size:
            time.sleep(_FULL_RING_POLL_SECONDS)
            self._require_running()
        slot = self.ring + index % self.size * PACKET_BYTES
        with self._front_lock:
            self._require_running()
            client.write(slot + 4, packet[4:])
            client.store32(slot, int.from_bytes(packet[:4], "little"))
        self._advance()

    def _require_running(self) -> None:
        stopped = self._destroyed or self.hardware.stopped
        require(not stopped, "the queue has stopped", Status.INVALID_QUEUE)

    def destroy(self) -> None:
        with self._lock, self._front_lock:
            require(not self._destroyed, "the queue is already destroyed", Status.INVALID_QUEUE)
            self._destroyed = True
        super().destroy()

    def _check(self, packets: Sequence[bytes]) -> None:
        for packet in packets:
            require(len(packet) == PACKET_BYTES, f"a packet has 64 bytes, not {len(packet)}")
            known = packet[0] in _VALID_TYPES
            require(known, f"the packet type {packet[0]} is unknown", Status.INVALID_PACKET_FORMAT)
            ours = not _is_marker(packet) or _MARKER.unpack(packet)[2] < len(self._callbacks)
            require(ours, "the marker is another queue's", Status.INVALID_PACKET_FORMAT)

    def resume(self) -> None:
        try:
            self._advance()
        except Exception:  # a rewriter's, with no submitter to take it; later packets need this
            traceback.print_exc()

    def _advance(self) -> None:
        """Reads at most a ring's worth. If a rewriter raises, the rest of its packet is dropped."""
        client = self._client
        with self._lock:
            if self._destroyed or self.hardware.stopped:
                return
            errors = self._errors = []
            self._pass_on()
            end = min(client.load64(self.address + WRITE_INDEX), self._read + self.size)
            for index in range(self._read, end):
                slot = self.ring + index % self.size * PACKET_BYTES
                if self._deferred or client.load32(slot) & 0xFF not in _VALID_TYPES:
                    break
                packet = client.read(slot, PACKET_BYTES)
                client.store32(slot, aql.HSA_PACKET_TYPE_INVALID)
                self._read = index + 1
                client.store64(self.address + READ_INDEX, self._read)
                try:
                    self._write(len(self._rewriters), index, [packet])
                except Exception as error:
                    errors.append(error)
        if errors:
            raise errors[0]

    def _write(self, remaining: int, index: int, packets: Sequence[bytes]) -> None:
        self._check(packets)
        if remaining:
            rewriter = self._rewriters[remaining - 1]
            return rewriter(packets, index, partial(self._write, remaining - 1, index))
        was_clear = not self._deferred
        self._deferred += packets
        if was_clear:
            self._pass_on()

    def _pass_on(self) -> None:
        """Submits what there is room for, without waiting, and arranges a retry for the rest."""
        hardware, wanted = self.hardware, sum(not _is_marker(each) for each in self._deferred)
        read, index = hardware.indices()
        reserved = self._retry_index <= read  # a slot, for a retry barrier
        room = max(hardware.size - (index - read) - reserved, 0)
        if room < wanted < hardware.size:  # it will fit whole
            room = 0
        taken = 0
        for packet in self._deferred:
            if wanted and not room:  # a marker waits too, since its packet's index is not known
                break
            if _is_marker(packet):
                _, _, number, *data = _MARKER.unpack(packet)
                try:
                    self._callbacks[number](tuple(data), hardware, index)
                except Exception as error:
                    self._errors.append(error)
            else:
                hardware.submit(packet)
                wanted, room, index = wanted - 1, room - 1, index + 1
            taken += 1
        del self._deferred[:taken]
        if wanted and reserved:
            retry = aql.hsa_barrier_and_packet_t(_RETRY_HEADER, completion_signal=self.bell.handle)
            self._retry_index = index
            hardware.submit(bytes(retry))
