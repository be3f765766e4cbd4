"""An AQL queue: the driver's record of it, and the part of its firmware that is Python."""

import errno
from collections.abc import Callable, Iterator
from ctypes import sizeof
from typing import Any

from rukh.engine import Fault, Outcome
from rukh.kfd import abi, aql
from rukh.kfd.aql import Inactive
from rukh.kfd.debug import EXCEPTION_OF, Exceptions
from rukh.kfd.local import failure
from rukh.memory.space import Permission, Unmapped
from rukh.vgpu._native import ffi, lib
from rukh.vgpu.commands import BadCommand
from rukh.vgpu.context import MAX_GROUP_SIZE, Allocation, Context
from rukh.vgpu.control import QueueFailure
from rukh.vgpu.gpu import GPUVM_LIMIT
from rukh.vgpu.pm4 import Interpreter, Launch, Step
from rukh.vgpu.symbols import find_kernel

_MIN_RING_BYTES = 1024
_RING_ALIGNMENT = 256
_HIGH_HALF = (1 << 64) - (1 << 47)  # addresses between the halves are no page's, but malformed

_REPORTS = {
    Outcome.LDS_FAULT: Inactive.APERTURE_VIOLATION,
    Outcome.SCRATCH_FAULT: Inactive.APERTURE_VIOLATION,
    Outcome.MEMORY_FAULT: Inactive.APERTURE_VIOLATION,
    Outcome.ILLEGAL_INSTRUCTION: Inactive.ILLEGAL_INSTRUCTION,
    Outcome.TRAP: Inactive.TRAP,
    Outcome.DEADLOCK: Inactive.TRAP,
    Outcome.ENGINE_ERROR: Inactive.TRAP,
}

RingArguments = abi.kfd_ioctl_create_queue_args | abi.kfd_ioctl_update_queue_args


def is_page_fault(fault: Fault) -> bool:
    return fault.outcome == Outcome.MEMORY_FAULT and not GPUVM_LIMIT < fault.address < _HIGH_HALF


def resolve_ring(context: Context, args: RingArguments) -> tuple[Allocation | None, int]:
    """Checks any kind of queue's arguments. Gives its ring, if any, and the host's address."""
    address, size = args.ring_base_address, args.ring_size
    if (
        args.queue_percentage > abi.KFD_MAX_QUEUE_PERCENTAGE
        or args.queue_priority > abi.KFD_MAX_QUEUE_PRIORITY
        or size & (size - 1)
        or 0 < size < _MIN_RING_BYTES
    ):
        raise failure(errno.EINVAL)
    return context.resolve(address, size, _RING_ALIGNMENT) if address and size else (None, 0)


class Queue:
    """Its process's lock guards it."""

    def __init__(
        self,
        queue_id: int,
        context: Context,
        args: abi.kfd_ioctl_create_queue_args,
        record: Callable[[QueueFailure], None],
    ) -> None:
        self.queue_id = queue_id
        self.context = context
        self._record = record
        self._pm4: Iterator[Step] | None = None  # the rest of a buffer that had to wait

        # Firmware finds the amd_queue_t from where its read index is.
        address = args.read_pointer_address - aql.amd_queue_t.read_dispatch_id.offset
        if args.write_pointer_address != address + aql.amd_queue_t.write_dispatch_id.offset:
            raise failure(errno.EINVAL)
        self._shared, shared = context.resolve(address, sizeof(aql.amd_queue_t), alignment=8)
        self._ring: Allocation | None = None
        self._saved_wave = ffi.new("rukh_saved_wave *")
        fields = {
            "context": context.native,
            "queue_address": address,
            "shared": ffi.cast("void *", shared),
            "doorbell": ffi.cast("uint64_t *", context.doorbell(queue_id)),
            "doorbell_id": queue_id,
            "saved": self._saved_wave,
        }
        self.native = ffi.new("vgpu_queue *", fields)
        self.update(args)

    def start(self, serve: Callable[[], None]) -> None:
        """`serve` is to call this queue's own, under the lock, unless the queue has stopped."""
        self.context.queues.append(self.native)
        self.context.processor.add(self.native, serve)

    def stop(self) -> None:
        self.context.processor.remove(self.native)
        # An older trap handler tells the runtime by itself, and that may end the process at once.
        if self.native.dispatch.outcome == Outcome.TRAP and self.native.state != lib.VGPU_STOPPED:
            self._kernel_failed()
        self.context.queues.remove(self.native)

    def update(self, args: RingArguments) -> None:
        """Sets the ring. A queue with none, or with no share of the GPU, is suspended."""
        ring, host_address = resolve_ring(self.context, args)
        address, pointer = args.ring_base_address, ffi.cast("void *", host_address)
        packets = args.ring_size // aql.PACKET_BYTES if ring and args.queue_percentage else 0
        lib.vgpu_set_ring(self.context.processor.native, self.native, address, pointer, packets)
        self._ring = ring

    def hold(self, is_held: bool) -> None:
        """Suspends or resumes it for a debugger."""
        self.native.is_held = is_held
        self.context.processor.wake()

    def holds(self, allocation: Allocation) -> bool:
        """Whether the C loop has a pointer into the allocation."""
        return allocation in (self._ring, self._shared)

    def serve(self) -> None:
        """Answers the C loop's request."""
        try:
            self._serve(self.native.request)
        except Unmapped as error:
            reason = f"the packet refers to {error.address:#x}, which is not mapped on the GPU"
            self._page_fault(error.address, error.needed, reason=reason)
        except BadCommand as error:
            self._stop(Inactive.BAD_VENDOR_PACKET, reason=str(error))
        except Exception as error:  # nobody is above this thread to catch it, and a client waits
            reason = f"the packet could not be run: {str(error) or type(error).__name__}"
            self._stop(Inactive.BAD_CODE, reason=reason)

    def _serve(self, request: int) -> None:
        packet = aql.hsa_kernel_dispatch_packet_t.from_buffer_copy(self._packet())
        match request:
            case lib.VGPU_PREPARE if not packet.kernel_object:
                self._stop(Inactive.BAD_CODE, reason="the packet's kernel object is null")
            case lib.VGPU_PREPARE:
                self.context.prepare(packet.kernel_object)
                self._answer(lib.VGPU_READY)
            case lib.VGPU_BEFORE_DISPATCH:
                self.context.gpu.probe.before_dispatch(self.context)
                self._answer(lib.VGPU_READY)
            case lib.VGPU_AFTER_DISPATCH:
                ran = packet.kernel_object, self.context.kernel_of(self.native), self.native
                self.context.gpu.probe.after_dispatch(self.context, self.queue_id, *ran)
                self._answer(lib.VGPU_OBSERVED)
            case lib.VGPU_RUN_PM4:
                self._run_pm4(aql.amd_aql_pm4_ib.from_buffer_copy(packet))
            case lib.VGPU_GROW_SCRATCH:
                narrow = Inactive.WAVE32 if self.native.prepared.wave_size == 32 else 0
                self._answer(lib.VGPU_AWAITING_SCRATCH, Inactive.NEEDS_SCRATCH | narrow)
            case lib.VGPU_RETURN_SCRATCH:
                self._answer(lib.VGPU_AWAITING_RECLAIM, Inactive.RETURNS_SCRATCH)
            case lib.VGPU_KERNEL_FAILED:
                self._kernel_failed()
            case lib.VGPU_UNMAPPED_SIGNAL:
                address = self.native.unmapped_signal
                reason = f"the packet's signal at {address:#x} is not aligned, mapped and writable"
                self._page_fault(address, Permission.WRITE, reason=reason)
            case _:
                report, reason = self._rejection(request, packet)
                self._stop(report, reason=reason)

    def _rejection(
        self, request: int, packet: aql.hsa_kernel_dispatch_packet_t
    ) -> tuple[Inactive, str]:
        group = packet.workgroup_size_x, packet.workgroup_size_y, packet.workgroup_size_z
        return {
            lib.VGPU_BAD_TYPE: (
                Inactive.BAD_PACKET,
                f"a GPU cannot run a packet of type {packet.header & 0xFF}",
            ),
            lib.VGPU_BAD_VENDOR_PACKET: (
                Inactive.BAD_VENDOR_PACKET,
                f"the vendor packet of format {packet.setup & 0xFF} is unknown or malformed",
            ),
            lib.VGPU_BAD_DIMENSIONS: (Inactive.BAD_DIMENSIONS, "the dispatch has no dimensions"),
            lib.VGPU_BAD_GROUP_SIZE: (
                Inactive.BAD_GROUP_SIZE,
                f"a workgroup has from 1 to {MAX_GROUP_SIZE} work-items, and this one is {group}",
            ),
            lib.VGPU_BAD_LDS_SIZE: (
                Inactive.BAD_LDS_SIZE,
                f"the dispatch asks for {packet.group_segment_size} bytes of LDS, "
                f"and a workgroup can have {self.context.native.max_group_lds}",
            ),
        }[request]

    def _run_pm4(self, packet: aql.amd_aql_pm4_ib) -> None:
        watch = self.native.watch
        if self._pm4 is None:
            dies = (1 << self.context.gpu.node.properties["num_xcc"]) - 1
            self._pm4 = Interpreter(self.context, dies).run_buffer(packet.ib_jump_cmd[1:])
        elif watch.result == lib.VGPU_WATCH_UNMAPPED:
            raise Unmapped(watch.address)
        elif watch.result == lib.VGPU_WATCH_CANCELLED:
            return self._answer(lib.VGPU_STOPPED)
        step = next(self._pm4, None)
        if step is None:
            self._pm4 = None
            return self._answer(lib.VGPU_RETIRING)
        if isinstance(step, Launch):
            raise BadCommand("a PM4 dispatch on an AQL queue is not supported")
        watch.context = self.context.native
        watch.address, watch.bytes, watch.mask, watch.relations, watch.reference = step
        return self._answer(lib.VGPU_AWAITING_MEMORY)

    def _kernel_failed(self) -> None:
        kernel = self.context.kernel_of(self.native)
        fault = kernel.fault(int(ffi.cast("uintptr_t", ffi.addressof(self.native, "dispatch"))))
        if is_page_fault(fault):
            needed = Permission(fault.permission)
            self._page_fault(fault.address, needed, fault=fault, entry=kernel.entry)
        else:
            report, exceptions = _REPORTS[fault.outcome], Exceptions(fault.exceptions)
            self._stop(report, exceptions, fault=fault, entry=kernel.entry)

    def _page_fault(self, address: int, needed: Permission, **details: Any) -> None:
        self.context.halt()
        nearest = self.context.nearest(address)
        self._stop(None, Exceptions.WAVE_MEMORY_VIOLATION, nearest=nearest, **details)
        self.context.page_fault(address, needed)

    def _stop(
        self, report: Inactive | None, exceptions: Exceptions | None = None, **details: Any
    ) -> None:
        """The runtime gets the exceptions if it has asked for them, and otherwise `report`."""
        exceptions = details["exceptions"] = exceptions or EXCEPTION_OF[report or Inactive.TRAP]
        packet = aql.hsa_kernel_dispatch_packet_t.from_buffer_copy(self._packet())
        if packet.header & 0xFF == aql.HSA_PACKET_TYPE_KERNEL_DISPATCH:
            details["kernel_object"] = packet.kernel_object
            details["symbol"] = find_kernel(self.context.space, packet.kernel_object)
        gpu_id = self.context.gpu.gpu_id
        self._record(QueueFailure(self.queue_id, gpu_id, self.native.index, **details))
        if report and self.context.debugger.tell_runtime(self.queue_id, exceptions):
            report = None
        self._answer(lib.VGPU_STOPPED, report or 0)

    def _packet(self) -> bytes:
        return bytes(ffi.buffer(self.native.packet))

    def _answer(self, state: int, report: int = 0) -> None:
        lib.vgpu_answer(self.context.processor.native, self.native, state, report)
