"""Copies and fills as dispatches of the runtime's own kernels."""

import itertools
import struct
import threading
from collections.abc import Sequence
from typing import NamedTuple

from rukh.hsa.launch import PACKET_TAIL, Launcher, Shape
from rukh.hsa.loader import Executable
from rukh.hsa.memory import Memory
from rukh.hsa.queue import IN_ORDER, Queue
from rukh.hsa.signal import Signal
from rukh.kfd import Client, aql

GROUP_SIZE = 256
_GROUPS_PER_UNIT = 4
_BYTES_PER_GROUP = 1 << 16
_KERNARG_BYTES = 128
_BARRIER_SIGNALS = 5


class Blit(NamedTuple):
    kernel: str
    target: int
    source: int  # or for a fill, its word
    size: int


def copy(target: int, source: int, size: int) -> Blit:
    return Blit(
        "rukh_copy_misaligned" if (target - source) % 4 else "rukh_copy_aligned",
        target,
        source,
        size,
    )


class BlitQueue:
    """Any number of threads may submit."""

    def __init__(self, client: Client, memory: Memory, queue: Queue, kernels: Executable) -> None:
        self._client, self._queue, self._kernels = client, queue, kernels
        self._lock = threading.Lock()
        # Packets run in order, so a dispatch has ended by the time that the ring has turned twice.
        size = 2 * queue.size * _KERNARG_BYTES
        start = memory.allocate(queue.agent.host.kernarg_pool, size).address
        self._kernargs = itertools.cycle(range(start, start + size, _KERNARG_BYTES))
        queue.set_profiling(True)

    def submit(self, blit: Blit, after: Sequence[Signal], done: Signal) -> None:
        most = _GROUPS_PER_UNIT * self._queue.agent.node.compute_units
        items = GROUP_SIZE * min(1 + blit.size // _BYTES_PER_GROUP, most)
        launcher = Launcher(self._queue.agent, self._kernels.kernel(blit.kernel))
        head = launcher.packet_head(Shape(1, (items, 1, 1), (GROUP_SIZE, 1, 1)), 0, 0)
        with self._lock:
            for first in range(0, len(after), _BARRIER_SIGNALS):
                barrier = aql.hsa_barrier_and_packet_t(
                    header=aql.HSA_PACKET_TYPE_BARRIER_AND | IN_ORDER,
                    dep_signal=tuple(each.handle for each in after[first:][:_BARRIER_SIGNALS]),
                )
                self._queue.submit(bytes(barrier))
            arguments = next(self._kernargs)
            self._client.write(arguments, struct.pack("<4Q", *blit[1:], items))
            self._queue.submit(head + PACKET_TAIL.pack(arguments, done.handle))
