"""Queues whose packets pass through Python's rewriters on their way to a GPU's own queue.

`native/intercept.c` decides what is passed on and when, as it does for rewriters in C.
"""

import struct
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from rukh.hsa._native import ffi, lib
from rukh.hsa.handlers import Handlers
from rukh.hsa.queue import READ_INDEX, WRITE_INDEX, ErrorCallback, Queue, QueueResources, publish
from rukh.hsa.soft_queue import Proxy
from rukh.hsa.status import Status, guarded, require
from rukh.kfd import aql
from rukh.kfd.aql import PACKET_BYTES

_MARKER = struct.Struct("<HB5xQ6Q")  # the header, the format, the callback's number, and user data
_VALID_TYPES = 0, 2, 3, 4, 5
_FULL_RING_POLL_SECONDS = 200e-6

Writer = Callable[[Sequence[bytes]], None]
# Takes packets, the index of the program's packet that they came from, and where to send its own.
Rewriter = Callable[[Sequence[bytes], int, Writer], None]
# Takes the marker's user data, the GPU's queue, and the index that the next packet will have there.
MarkerCallback = Callable[[tuple[int, ...], Queue, int], None]


def _is_marker(packet: bytes) -> bool:
    return packet[0] == aql.HSA_PACKET_TYPE_VENDOR_SPECIFIC and packet[2] == lib.RUKH_MARKER_FORMAT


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
        self._lock = threading.RLock()  # for passing packets on
        self._front_lock = threading.Lock()  # keeps `destroy` from the ring and the callbacks
        self._destroyed = False
        self._errors: list[BaseException] = []  # of the current pass
        super().__init__(shared, handlers, create, on_error)
        self._rules = self._make_rules()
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
        return _MARKER.pack(0, lib.RUKH_MARKER_FORMAT, self._callbacks.index(callback), *words)

    def submit(self, packet: bytes) -> None:
        """Waits only for room in this queue's own ring."""
        self._check([packet])
        with self._front_lock:
            self._require_running()
            index = self._client.add64(self.address + WRITE_INDEX, 1)
        while index - self._rules.next_index >= self.size:
            time.sleep(_FULL_RING_POLL_SECONDS)
            self._require_running()
        with self._front_lock:
            self._require_running()
            publish(self._client, self.ring + index % self.size * PACKET_BYTES, packet)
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
        guarded(self._advance)  # there is no submitter to take a rewriter's error

    def _advance(self) -> None:
        """Makes one pass. If a rewriter raises, the rest of its packet is dropped."""
        with self._lock:
            if self._destroyed or self.hardware.stopped:
                return
            errors = self._errors = []
            lib.rukh_intercept_advance(self._rules)
        if errors:
            raise errors[0]

    def _write(self, remaining: int, index: int, packets: Sequence[bytes]) -> None:
        self._check(packets)
        if remaining:
            rewriter = self._rewriters[remaining - 1]
            return rewriter(packets, index, partial(self._write, remaining - 1, index))
        with self._lock:  # a rewriter may have kept its writer
            if not (self._destroyed or self.hardware.stopped):
                array = ffi.from_buffer("rukh_packet[]", b"".join(packets))
                lib.rukh_intercept_write(self._rules, array, len(packets))

    def _rewrite(self, packet: Any, index: int) -> None:
        self._write(len(self._rewriters), index, [ffi.buffer(packet)[:]])

    def _call_marker(self, marker: Any, index: int) -> None:
        _, _, number, *data = _MARKER.unpack(ffi.buffer(marker))
        self._callbacks[number](tuple(data), self.hardware, index)

    def _make_rules(self) -> Any:
        """The `rukh_intercept`. What a hook raises is kept for the end of the pass."""
        client, hardware = self._client, self.hardware
        functions: dict[str, Callable[..., object]] = {
            "load32": client.load32,
            "load64": client.load64,
            "store32": client.store32,
            "store64": client.store64,
            "read": lambda at, to, size: client.read_into(at, memoryview(ffi.buffer(to, size))),
            "write": lambda at, source, size: client.write(at, ffi.buffer(source, size)[:]),
            "rewrite": self._rewrite,
            "call_marker": self._call_marker,
            "ring_doorbell": lambda index: client.store64(hardware.doorbell, index),
        }
        kinds = dict(ffi.typeof("rukh_intercept_hooks").fields)
        self._hooks = {  # C keeps none of these alive
            name: ffi.callback(
                kinds[name].type, function, onerror=lambda _, error, __: self._errors.append(error)
            )
            for name, function in functions.items()
        }
        self._table = ffi.new("rukh_intercept_hooks *", self._hooks)
        rings = (
            (q.ring, q.address + READ_INDEX, q.address + WRITE_INDEX) for q in (self, hardware)
        )
        rules = ffi.new("rukh_intercept *", (self._table, *rings, hardware.size, self.bell.handle))
        return ffi.gc(rules, lib.rukh_intercept_end)
