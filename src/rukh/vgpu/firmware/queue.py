"""What every kind of queue has: a ring in mapped memory, and a way to report its failure."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Protocol

from rukh.engine import Fault, Outcome
from rukh.kfd import abi
from rukh.kfd.debug import Exceptions
from rukh.kfd.local import require
from rukh.vgpu._native import ffi
from rukh.vgpu.machine.gpu import GPUVM_LIMIT
from rukh.vgpu.reports import QueueFailure
from rukh.vgpu.resources.process_device import MAX_GROUP_SIZE, Allocation, ProcessDevice

if TYPE_CHECKING:  # it is slow to import
    from rukh.engine.kernel import Kernel

_MIN_RING_BYTES = 1024
_RING_ALIGNMENT = 256
_HIGH_HALF = (1 << 64) - (1 << 47)  # addresses between the halves are no page's, but malformed

BAD_GROUP = f"a workgroup has from 1 to {MAX_GROUP_SIZE} work-items, and this one is {{}}"

RingArguments = abi.kfd_ioctl_create_queue_args | abi.kfd_ioctl_update_queue_args


class FailureHandler(Protocol):
    """The driver's side of a queue's failure. Neither method may take the process's lock."""

    def record(self, found: QueueFailure) -> None: ...

    def tell_runtime(self, queue_id: int, exceptions: Exceptions) -> bool: ...


class Queue(ABC):
    """The driver calls these methods under its process's lock."""

    def __init__(
        self,
        queue_id: int,
        device: ProcessDevice,
        args: abi.kfd_ioctl_create_queue_args,
        driver: FailureHandler,
    ) -> None:
        self.queue_id, self.device, self._driver = queue_id, device, driver
        self._ring: Allocation | None = None
        self._indices: Allocation | None = None
        self._connect(args)
        self.update(args)

    @abstractmethod
    def _connect(self, args: abi.kfd_ioctl_create_queue_args) -> None:
        """Finds the read and write indices and the doorbell."""

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def stop(self) -> None:
        """Returns once neither the firmware nor the engine is working for the queue."""

    @abstractmethod
    def update(self, args: RingArguments) -> None:
        """Sets the ring. A queue with none, or with no share of the GPU, is suspended."""

    @abstractmethod
    def hold(self, is_held: bool) -> None:
        """Suspends or resumes the queue for a debugger."""

    def holds(self, allocation: Allocation) -> bool:
        """Whether the firmware has a pointer into the allocation."""
        return allocation in (self._ring, self._indices)

    def _resolve_ring(self, args: RingArguments) -> tuple[Allocation | None, int]:
        """Checks the arguments. Gives the ring's allocation, if any, and the host's address."""
        address, size = args.ring_base_address, args.ring_size
        require(args.queue_percentage <= abi.KFD_MAX_QUEUE_PERCENTAGE)
        require(args.queue_priority <= abi.KFD_MAX_QUEUE_PRIORITY)
        require(not size or (size.bit_count() == 1 and size >= _MIN_RING_BYTES))
        if not (address and size):
            return None, 0
        return self.device.resolve(address, size, _RING_ALIGNMENT)

    def _record(self, packet: int, **details: Any) -> None:
        self._driver.record(QueueFailure(self.queue_id, packet, **details))


def fault_of(kernel: Kernel, job: Any) -> Fault:
    """Why a `vgpu_job` failed."""
    return kernel.fault(int(ffi.cast("uintptr_t", ffi.addressof(job, "dispatch"))))


def is_page_fault(fault: Fault) -> bool:
    return fault.outcome == Outcome.MEMORY_FAULT and not GPUVM_LIMIT < fault.address < _HIGH_HALF
