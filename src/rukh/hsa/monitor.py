"""The thread that answers queues' requests for scratch, and delivers their errors and faults."""

import sys
import threading
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntFlag

from rukh.hsa.agent import GpuAgent
from rukh.hsa.events import Events
from rukh.hsa.queue import Queue
from rukh.kfd import abi


class FaultReason(IntFlag):
    NOT_PRESENT = 1
    READ_ONLY = 2
    NO_EXECUTE = 4


@dataclass(frozen=True)
class MemoryFault:
    agent: GpuAgent
    address: int  # of the page
    reason: FaultReason

    def __str__(self) -> str:
        reason = (self.reason.name or "unknown").lower().replace("_", " ")
        return f"memory fault on node {self.agent.node_id} at {self.address:#x}: {reason}"


# Returns whether it has dealt with the fault. If none has, the fault is reported on stderr.
FaultHandler = Callable[[MemoryFault], bool]


class Monitor:
    def __init__(
        self,
        events: Events,
        gpus: Sequence[GpuAgent],
        queues: Callable[[], list[Queue]],
        fault_handlers: list[FaultHandler],
    ) -> None:
        self._events = events
        self._gpus = {gpu.node.gpu_id: gpu for gpu in gpus}
        self._queues = queues
        self._fault_handlers = fault_handlers
        self._stopping = False
        self.faulted: set[GpuAgent] = set()  # the driver runs no more of our packets on these
        self._thread = threading.Thread(target=self._run, name="rukh-hsa-monitor", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._events.set(self._events.queue_event)
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        watched = self._events.fault_event, self._events.queue_event
        while not self._stopping:
            fault = self._events.wait(watched, abi.WAIT_FOREVER)[0].memory_exception_data
            if fault.gpu_id in self._gpus:
                self._deliver_fault(fault)
            for queue in self._queues():
                if error := queue.answer():
                    if queue.on_error:
                        _call(queue.on_error, queue, error)
                    else:
                        print(f"rukh: a queue on the {queue.agent.name}: {error}", file=sys.stderr)

    def _deliver_fault(self, record: abi.kfd_hsa_memory_exception_data) -> None:
        failure = record.failure
        reason = FaultReason(failure.NotPresent | failure.ReadOnly << 1 | failure.NoExecute << 2)
        fault = MemoryFault(self._gpus[record.gpu_id], record.va, reason)
        self.faulted.add(fault.agent)
        for queue in self._queues():
            if queue.agent is fault.agent:
                queue.stopped = True
        handled = [_call(handler, fault) for handler in tuple(self._fault_handlers)]
        if not any(handled):
            print(f"rukh: {fault}", file=sys.stderr)


def _call(handler: Callable[..., object], *arguments: object) -> object:
    """A handler that raises must not end the thread, on which every other queue depends."""
    try:
        return handler(*arguments)
    except Exception:
        traceback.print_exc()
        return None
