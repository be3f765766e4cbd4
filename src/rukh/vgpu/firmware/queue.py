"""What every kind of queue has: a ring in mapped memory, and a way to report its failure."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, Protocol

from rukh.engine import Fault, Outcome
from rukh.kfd import abi
from rukh.kfd.debug import Exceptions
from rukh.kfd.local import require
from rukh.vgpu._native import ffi, lib
from rukh.vgpu.machine.gpu import GPUVM_LIMIT
from rukh.vgpu.machine.units import bits_of_a_unit, units_of, waves_of_a_unit
from rukh.vgpu.reports import QueueFailure
from rukh.vgpu.resources.process_device import MAX_GROUP_SIZE, Allocation, ProcessDevice

if TYPE_CHECKING:  # it is slow to import
    from rukh.engine.kernel import Kernel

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

    address = 0  # of its `amd_queue_t`, if it has one

    def __init__(
        self,
        queue_id: int,
        device: ProcessDevice,
        args: abi.kfd_ioctl_create_queue_args,
        driver: FailureHandler,
    ) -> None:
        self.queue_id, self.device, self._driver = queue_id, device, driver
        self._ring: Allocation | None = None
        self._indices: list[Allocation] = []
        self.is_active = False  # it has a ring and a share of the GPU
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

    @abstractmethod
    def submitted(self) -> int:
        """The position past the last packet or command that its doorbell has announced."""

    def holds(self, allocation: Allocation) -> bool:
        """Whether the firmware has a pointer into the allocation."""
        return allocation in (self._ring, *self._indices)

    @property
    def is_running_a_kernel(self) -> bool:
        return False

    def reset_if_stuck(self) -> None:  # noqa: B027 (only a ring of commands can be)
        """Does what Linux does with a queue that is to go and cannot be preempted."""

    def _resolve_index(self, address: int, size: int = 8) -> int:
        """The host's address of the read or the write index, which then has to stay mapped."""
        allocation, host_address = self.device.resolve(address, size, alignment=8)
        self._indices.append(allocation)
        return host_address

    def _resolve_ring(self, args: RingArguments) -> tuple[Allocation | None, int]:
        """Checks the arguments. Gives the ring's allocation, if any, and the host's address.

        As in Linux, a size that is too small is raised in `args`."""
        require(percentage_of(args) <= abi.KFD_MAX_QUEUE_PERCENTAGE)
        require(args.queue_priority <= abi.KFD_MAX_QUEUE_PRIORITY)
        require(args.ring_size.bit_count() <= 1)
        args.ring_size = max(args.ring_size, abi.KFD_MIN_QUEUE_RING_SIZE)
        if not args.ring_base_address:
            return None, 0
        return self.device.resolve(args.ring_base_address, args.ring_size, _RING_ALIGNMENT)

    def _record(self, packet: int, **details: Any) -> None:
        self._driver.record(QueueFailure(self.queue_id, packet, **details))


class ComputeQueue(Queue):
    """An AQL or PM4 queue."""

    resources: Any  # its `vgpu_resources`

    def __init__(
        self,
        queue_id: int,
        device: ProcessDevice,
        args: abi.kfd_ioctl_create_queue_args,
        driver: FailureHandler,
    ) -> None:
        self.resources = ffi.new("vgpu_resources *")
        self.control_stack_bytes = args.ctl_stack_size
        self._cu_mask = -1
        self._die: int | None = None  # the only one that serves it, if not all do
        self._units = units_of(device.gpu)[: lib.RUKH_MAX_UNITS]
        self.resources.card_units = len(self._units)
        self.resources.units.waves = waves_of_a_unit(device.gpu)
        super().__init__(queue_id, device, args, driver)
        self._choose_units()

    def set_cu_mask(self, mask: int) -> None:
        """Takes effect for the workgroups that have yet to start, as on a card."""
        self._cu_mask = mask
        self._choose_units()

    def _choose_units(self) -> None:
        step = bits_of_a_unit(self.device.gpu)
        chosen = [
            unit
            for index, unit in enumerate(self._units)
            if self._cu_mask >> index * step & 1 and self._die in (None, unit.die)
        ]
        if not chosen:
            self.device.notices.say("a queue has no compute unit, and runs on all of them")
            chosen = self._units
        # Waves may be reading these, so the count never covers an entry that was never written.
        self.resources.units.places[0 : len(chosen)] = [unit.word for unit in chosen]
        self.resources.units.count = len(chosen)


def percentage_of(args: RingArguments) -> int:
    """The queue's share of the GPU. The field's second byte names the XCC of a PM4 queue."""
    return int(args.queue_percentage & 0xFF)


def fault_of(kernel: Kernel, job: Any) -> Fault:
    """Why a `vgpu_job` failed."""
    return kernel.fault(int(ffi.cast("uintptr_t", ffi.addressof(job, "dispatch"))))


def is_page_fault(fault: Fault) -> bool:
    return fault.outcome == Outcome.MEMORY_FAULT and not GPUVM_LIMIT < fault.address < _HIGH_HALF
