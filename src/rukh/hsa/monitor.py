"""The thread that answers queues' requests for scratch, and delivers their errors and faults."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntFlag

from rukh.hsa.agent import GpuAgent
from rukh.hsa.core_dump import CoreDump
from rukh.hsa.events import Events, ages_of
from rukh.hsa.queue import QueueException, QueueResources
from rukh.hsa.status import guarded
from rukh.kfd import abi
from rukh.text import say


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


@dataclass(frozen=True)
class GpuReset:
    """The driver has reset the GPU, and ended the process's queues on it."""

    agent: GpuAgent
    is_ecc: bool

    def __str__(self) -> str:
        cause = "an uncorrectable ECC error" if self.is_ecc else "a hang"
        return f"the GPU at node {self.agent.node_id} was reset after {cause}"


# Returns whether it has dealt with the fault. If none has, it is reported, and core dumped.
FaultHandler = Callable[[MemoryFault | GpuReset], bool]


@dataclass(eq=False)
class Monitor:
    _events: Events
    _gpus: Mapping[int, GpuAgent]  # by gpu_id
    _shared: QueueResources
    _fault_handlers: list[FaultHandler]
    _core_dump: CoreDump

    def __post_init__(self) -> None:
        self._stopping = False
        # The driver runs no more of our packets on these.
        self.faulted: dict[GpuAgent, MemoryFault | GpuReset] = {}
        self._thread = threading.Thread(target=self._run, name="rukh-hsa-monitor", daemon=True)
        self._shared.monitor = self._thread
        self._thread.start()

    def stop(self) -> None:
        self._stopping = True
        self._events.set(self._events.queue_event)
        if self._thread is not threading.current_thread():
            self._thread.join()

    def _run(self) -> None:
        watched = self._events.fault_event, self._events.reset_event, self._events.queue_event
        ages = ages_of(watched)
        while not self._stopping:
            records = self._events.wait(ages, abi.WAIT_FOREVER)
            ages = ages_of(watched)
            fault, reset = records[0].memory_exception_data, records[1].hw_exception_data
            # An ECC error in SRAM comes with a reset, which says the same.
            if fault.gpu_id in self._gpus and fault.ErrorType != abi.KFD_MEM_ERR_SRAM_ECC:
                self._deliver(self._memory_fault(fault))
            if reset.gpu_id in self._gpus:
                is_ecc = reset.reset_cause == abi.KFD_HW_EXCEPTION_ECC
                self._deliver(GpuReset(self._gpus[reset.gpu_id], is_ecc))
            for queue in self._shared.queues():
                if error := queue.answer():
                    if isinstance(error, QueueException):
                        self._core_dump.write(queue.agent)
                    if queue.on_error:
                        guarded(queue.on_error, queue, error)
                    else:
                        say(f"a queue on the {queue.agent.name}: {error}")

    def _memory_fault(self, record: abi.kfd_hsa_memory_exception_data) -> MemoryFault:
        failure = record.failure
        reason = FaultReason(failure.NotPresent | failure.ReadOnly << 1 | failure.NoExecute << 2)
        return MemoryFault(self._gpus[record.gpu_id], record.va, reason)

    def _deliver(self, fault: MemoryFault | GpuReset) -> None:
        self.faulted[fault.agent] = fault
        for queue in self._shared.queues():
            if queue.agent is fault.agent:
                queue.stopped = True
        handled = [guarded(handler, fault) for handler in tuple(self._fault_handlers)]
        if not any(handled):
            say(fault)
            if isinstance(fault, MemoryFault):
                self._core_dump.write(fault.agent)
