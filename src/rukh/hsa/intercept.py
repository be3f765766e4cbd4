"""Queues whose packets pass through rewriters on their way to a GPU's own queue."""

import struct
import threading
import time
import traceback
from collections.abc import Callable, Sequence
from functools import partial

from rukh.hsa.handlers import Handlers
from rukh.hsa.queue import Queue
from rukh.hsa.signal import Condition, Signals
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


class InterceptQueue:
    """Any number of threads may submit. It owns `hardware`, to which nothing else may.

    Rewriters and markers' callbacks run one at a time, on a thread that submits or on the handlers'
    thread, and must not submit to this queue themselves.
    """

    def __init__(self, signals: Signals, handlers: Handlers, hardware: Queue, size: int) -> None:
        self.hardware, self.size = hardware, size
        self._signals = signals
        self._rewriters: list[Rewriter] = []
        self._callbacks: list[MarkerCallback] = []
        self._lock = threading.Lock()
        self._index_lock = threading.Lock()
        self._slots: list[bytes | None] = [None] * size
        self._written = self._read = 0
        self._deferred: list[bytes] = []
        self._retry_pending = False
        self._retry = signals.create(0)
        handlers.watch(self._retry, Condition.LT, 0, self._resume)

    def add_rewriter(self, rewriter: Rewriter) -> None:
        """The newest sees a packet first."""
        with self._lock:
            self._rewriters.append(rewriter)

    def marker(self, callback: MarkerCallback, *data: int) -> bytes:
        """A packet that calls back as it is passed on, and takes no slot. It holds six words."""
        require(len(data) <= 6, "a marker holds at most six words")
        with self._index_lock:
            if callback not in self._callbacks:
                self._callbacks.append(callback)
        words = (*data, *[0] * (6 - len(data)))
        return _MARKER.pack(0, _MARKER_FORMAT, self._callbacks.index(callback), *words)

    def submit(self, packet: bytes) -> None:
        """Waits only for room in this queue's own ring."""
        self._check([packet])
        with self._index_lock:
            index, self._written = self._written, self._written + 1
        while index - self._read >= self.size and not self.hardware.stopped:
            time.sleep(_FULL_RING_POLL_SECONDS)
        require(not self.hardware.stopped, "the queue has stopped", Status.INVALID_QUEUE)
        self._slots[index % self.size] = packet
        self._advance()

    def destroy(self) -> None:
        with self._lock:
            self.hardware.destroy()
        self._retry.store(-1)  # which ends its handler
        self._signals.destroy(self._retry)

    def _check(self, packets: Sequence[bytes]) -> None:
        for packet in packets:
            require(len(packet) == PACKET_BYTES, f"a packet has 64 bytes, not {len(packet)}")
            known = packet[0] in _VALID_TYPES
            require(known, f"the packet type {packet[0]} is unknown", Status.INVALID_PACKET_FORMAT)
            ours = not _is_marker(packet) or _MARKER.unpack(packet)[2] < len(self._callbacks)
            require(ours, "the marker is another queue's", Status.INVALID_PACKET_FORMAT)

    def _resume(self, _: int) -> bool:
        with self._lock:
            self._retry.store(0)
            self._retry_pending = False
        try:
            self._advance()
        except Exception:  # a rewriter's, with no submitter to take it; later packets need this
            traceback.print_exc()
        return not self.hardware.stopped

    def _advance(self) -> None:
        """Reads at most a ring's worth. A packet whose rewriter raises is dropped."""
        errors: list[Exception] = []
        with self._lock:
            if self.hardware.stopped:
                return
            self._pass_on(errors)
            for index in range(self._read, self._read + self.size):
                packet = self._slots[index % self.size]
                if self._deferred or packet is None:
                    break
                self._slots[index % self.size], self._read = None, index + 1
                try:
                    self._deferred = self._rewrite(packet, index)
                except Exception as error:
                    errors.append(error)
                self._pass_on(errors)
        if errors:
            raise errors[0]

    def _rewrite(self, packet: bytes, index: int) -> list[bytes]:
        result: list[bytes] = []

        def write(remaining: int, packets: Sequence[bytes]) -> None:
            self._check(packets)
            if remaining:
                self._rewriters[remaining - 1](packets, index, partial(write, remaining - 1))
            else:
                result.extend(packets)

        write(len(self._rewriters), [packet])
        return result

    def _pass_on(self, errors: list[Exception]) -> None:
        """Submits what there is room for, without waiting, and arranges a retry for the rest."""
        hardware, wanted = self.hardware, sum(not _is_marker(each) for each in self._deferred)
        read, index = hardware.indices()
        reserved = not self._retry_pending  # a slot, for the retry barrier
        room = max(hardware.size - (index - read) - reserved, 0)
        if wanted > room:
            if reserved:
                retry = aql.hsa_barrier_and_packet_t(
                    header=_RETRY_HEADER, completion_signal=self._retry.handle
                )
                hardware.submit(bytes(retry))
                self._retry_pending, index = True, index + 1
            if wanted < hardware.size:  # it will fit whole
                return
        taken = 0
        for packet in self._deferred:
            if _is_marker(packet):
                if wanted and not room:  # the next packet's index is not yet known
                    break
                _, _, number, *data = _MARKER.unpack(packet)
                try:
                    self._callbacks[number](tuple(data), hardware, index)
                except Exception as error:
                    errors.append(error)
            elif room:
                hardware.submit(packet)
                wanted, room, index = wanted - 1, room - 1, index + 1
            else:
                break
            taken += 1
        del self._deferred[:taken]
