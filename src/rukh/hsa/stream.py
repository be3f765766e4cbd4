"""One in-order queue of launches."""

import struct
from collections.abc import Callable
from contextlib import ExitStack

from rukh.hsa.agent import GpuAgent
from rukh.hsa.launch import PACKET_TAIL
from rukh.hsa.monitor import GpuReset, MemoryFault
from rukh.hsa.queue import IN_ORDER, Queue
from rukh.hsa.runtime import Runtime
from rukh.hsa.signal import Condition, Signal
from rukh.hsa.status import HsaError
from rukh.kfd import aql
from rukh.kfd.abi import PAGE_BYTES

SLOTS = 256
SLOT_BYTES = 4096  # of kernel arguments, for each packet

_BARRIER = struct.Struct("<H54xQ")  # the header and the completion signal


class Stream:
    """Every packet decrements one signal, which so counts the launches that have finished."""

    def __init__(self, runtime: Runtime, agent: GpuAgent, abandoned: Callable[[], bool]) -> None:
        """Waits end early once a launch has failed, or `abandoned` holds, as after a reset."""
        self._client = runtime.client
        self._abandoned = abandoned
        self.submitted = 0
        self.failure: HsaError | MemoryFault | None = None
        with ExitStack() as resources:
            # The spare page is for kernels that load a little past their arguments.
            slots = runtime.memory.allocate(
                agent.host.kernarg_pool, SLOTS * SLOT_BYTES + PAGE_BYTES
            )
            resources.callback(runtime.memory.free, slots)
            self.slots = slots.address
            self.signal = runtime.signals.create(0)
            resources.callback(runtime.signals.destroy, self.signal)
            self.queue = runtime.create_queue(agent, SLOTS, self._on_error)
            resources.callback(self.queue.destroy)
            runtime.fault_handlers.append(self._on_fault)
            resources.callback(runtime.fault_handlers.remove, self._on_fault)
            self._resources = resources.pop_all()

    def close(self) -> None:
        """Stops the running kernel, and drops those that wait behind it."""
        self._resources.close()

    def _on_error(self, _: Queue, failure: HsaError | MemoryFault) -> None:
        self.failure = failure
        self.signal.wake()

    def _on_fault(self, fault: MemoryFault | GpuReset) -> bool:
        if ours := fault.agent is self.queue.agent:
            if isinstance(fault, MemoryFault):
                self.failure = fault
            self.signal.wake()
        return ours

    @property
    def finished(self) -> int:
        return -self.signal.load()

    def wait(self, launches: int, interrupted: Callable[[], bool] = lambda: False) -> bool:
        """Whether the first so many launches have finished."""
        return self.signal.wait(
            Condition.LT,
            1 - launches,
            give_up=lambda: self.failure is not None or self._abandoned() or interrupted(),
        )

    def submit(
        self,
        packet_head: bytes,
        arguments: bytearray,
        address: int | None,
        queue_offset: int | None,
        stamped: Signal | None = None,
    ) -> bool:
        """Whether it was queued. `address` has room for the arguments, if a slot has not.

        `queue_offset` is where among them the kernel wants the queue's address, if it does.
        On a queue that profiles, `stamped` is left with the launch's start and end.
        """
        oldest = self.submitted - SLOTS
        # Once the ring is full, let half of it drain: waking for each slot would cost more.
        if oldest >= 0 and self.finished <= oldest and not self.wait(oldest + SLOTS // 2):
            return False
        if address is None:
            address = self.slots + self.submitted % SLOTS * SLOT_BYTES
        if queue_offset is not None:
            struct.pack_into("<Q", arguments, queue_offset, self.queue.address)
        self._client.write(address, arguments)
        # Counted even if the queue has just stopped, so that the next wait lasts until it is told.
        self.submitted += 1
        try:
            completion = stamped or self.signal
            self.queue.submit(packet_head + PACKET_TAIL.pack(address, completion.handle))
            if stamped:
                header = aql.HSA_PACKET_TYPE_BARRIER_AND | IN_ORDER
                self.queue.submit(_BARRIER.pack(header, self.signal.handle))
        except HsaError:
            if not self.queue.stopped:
                raise
        return True
