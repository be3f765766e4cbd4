"""A GPU's copy engines: their packets, and a ring to submit them on. The layouts are Linux's."""

import struct
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

from rukh.hsa.agent import GpuAgent
from rukh.hsa.queue import QueueResources
from rukh.hsa.signal import Signal
from rukh.hsa.status import HsaError, Status, driver_call
from rukh.kfd import abi

SAFE_PACKET_BYTES = 0x3FFFE0
_RING_BYTES = 1 << 20
_XGMI_QUEUE = abi.KFD_IOC_QUEUE_TYPE_SDMA_XGMI
_FULL_RING_POLL_SECONDS = 200e-6
_COPY, _FENCE, _TRAP, _POLL, _ATOMIC, _FILL, _TIMESTAMP, _CACHES = 1, 5, 6, 8, 10, 11, 13, 17


class Box(NamedTuple):
    """One side of a rectangle's copy: its first byte, and the bytes between rows and slices."""

    start: int
    pitch: int
    slice: int


def copy(target: int, source: int, size: int, limit: int) -> Iterator[bytes]:
    for done in range(0, size, limit):
        count = min(limit, size - done) - 1
        yield struct.pack("<3I2Q", _COPY, count, 0, source + done, target + done)


def fill(target: int, word: int, size: int) -> Iterator[bytes]:
    for done in range(0, size, SAFE_PACKET_BYTES):
        count = min(SAFE_PACKET_BYTES, size - done) - 4
        yield struct.pack("<IQ2I", _FILL | 2 << 30, target + done, word, count)


def rectangle(
    gpu: GpuAgent, target: Box, source: Box, extent: tuple[int, ...], limit: int
) -> Iterator[bytes]:
    """Bands of rows where the packet's fields can hold them, and otherwise row by row."""
    width, height, depth = extent
    side, pitch_shift = (1 << 16, 16) if gpu.target.has_wide_sdma_rectangles else (1 << 14, 13)
    sides = source, target
    if not width:
        return
    fits = all(box.pitch <= 1 << 32 - pitch_shift for box in sides) and width <= side - 4
    for z in range(depth):
        for y in range(0, height, side if fits else 1):
            starts = [box.start + y * box.pitch + z * box.slice for box in sides]
            if not fits:
                yield from copy(starts[1], starts[0], width, limit)
                continue
            # An address must be a multiple of four, so the rest goes in the x offset.
            corners = (
                struct.pack("<Q3I", start & ~3, start & 3, box.pitch - 1 << pitch_shift, 0)
                for start, box in zip(starts, sides, strict=True)
            )
            size = struct.pack("<2I", width - 1 | min(side, height - y) - 1 << 16, 0)
            yield b"".join((struct.pack("<I", _COPY | 4 << 8), *corners, size))


def wait_for_zero(signal: Signal) -> Iterator[bytes]:
    header, keep_trying = _POLL | 3 << 28 | 1 << 31, 4 | 0xFFF << 16
    for half in (4, 0):
        yield struct.pack("<IQ3I", header, signal.value_address + half, 0, 0xFFFFFFFF, keep_trying)


def timestamp(address: int) -> bytes:
    return struct.pack("<IQ", _TIMESTAMP | 2 << 8, address)


def synchronize_caches(gpu: GpuAgent) -> Iterator[bytes]:
    """From gfx10 the engine is behind caches, which this writes back and drops."""
    if gpu.target.has_gcr:
        glk_write_back, glk, glv, gl1, gl2, gl2_write_back = (1 << n for n in (6, 7, 8, 9, 14, 15))
        control = glk_write_back | glk | glv | gl1 | gl2 | gl2_write_back
        yield struct.pack("<5I", _CACHES | 1 << 8, 0, control << 16 & 0xFFFFFFFF, 0, 0)


def complete(signal: Signal) -> Iterator[bytes]:
    yield struct.pack("<IQqQI", _ATOMIC | 47 << 25, signal.value_address, -1, 0, 0)
    if event := signal.event:
        yield struct.pack("<IQI", _FENCE, event.mailbox, event.id)
        yield struct.pack("<2I", _TRAP, event.id)


class Ring:
    """Any number of threads may submit. `halted` says whether the GPU has stopped for good."""

    def __init__(
        self, shared: QueueResources, gpu: GpuAgent, engine: int, halted: Callable[[], object]
    ) -> None:
        """The engines for XGMI are numbered after the others."""
        xgmi = engine >= gpu.node.number("num_sdma_engines")
        self._client, self._halted = shared.client, halted
        self._lock = threading.Lock()
        self._written = 0
        memory, pool = shared.memory, gpu.host.kernarg_pool
        with ExitStack() as undo:
            ring = memory.allocate(pool, _RING_BYTES, executable=True)
            undo.callback(memory.free, ring)
            indices = memory.allocate(pool, abi.PAGE_BYTES)
            undo.callback(memory.free, indices)
            self._ring = ring.address
            self._read_index, self._write_index = indices.address, indices.address + 8
            request = abi.kfd_ioctl_create_queue_args(
                gpu_id=gpu.node.gpu_id,
                queue_type=_XGMI_QUEUE if xgmi else abi.KFD_IOC_QUEUE_TYPE_SDMA,
                queue_percentage=abi.KFD_MAX_QUEUE_PERCENTAGE,
                queue_priority=abi.KFD_MAX_QUEUE_PRIORITY,
                ring_base_address=self._ring,
                ring_size=_RING_BYTES,
                read_pointer_address=self._read_index,
                write_pointer_address=self._write_index,
            )
            with driver_call(f"create a copy queue on the {gpu.name}", Status.OUT_OF_RESOURCES):
                self._client.ioctl(abi.AMDKFD_IOC_CREATE_QUEUE, request)
                undo.pop_all()  # the queue and its memory last until the driver is closed
                self._doorbell = shared.doorbell(request.doorbell_offset)

    @property
    def busy(self) -> bool:
        return self._client.load64(self._read_index) != self._written

    def submit(self, packets: Iterable[bytes]) -> None:
        with self._lock:
            batch = bytearray()
            for packet in packets:
                batch += packet
                if len(batch) > _RING_BYTES // 4:
                    self._append(batch)
                    batch.clear()
            self._append(batch)

    def _append(self, data: bytearray) -> None:
        client, room = self._client, _RING_BYTES - self._written % _RING_BYTES
        if len(data) > room:
            self._append(bytearray(room))  # zeros are no-ops
        end = self._written + len(data)
        while end - client.load64(self._read_index) >= _RING_BYTES:
            if self._halted():
                raise HsaError("the GPU has stopped")
            time.sleep(_FULL_RING_POLL_SECONDS)
        client.write(self._ring + self._written % _RING_BYTES, data)
        self._written = end
        client.store64(self._write_index, end)
        client.store64(self._doorbell, end)
