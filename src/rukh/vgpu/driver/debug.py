"""One process's part of the debugger's interface: what runtimes use of it for exceptions and dumps.

A process can look only at itself. There are no watchpoints, single steps or debug events.
"""

import errno
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from ctypes import Structure, sizeof
from dataclasses import dataclass
from typing import Any

from rukh.kfd import abi, debug
from rukh.kfd.core import failure as saved
from rukh.kfd.core import writer
from rukh.kfd.core.layout import State
from rukh.kfd.debug import Exceptions
from rukh.kfd.local import failure, require
from rukh.memory.space import Unmapped
from rukh.settings import Settings
from rukh.vgpu.diagnosis import describe_failure
from rukh.vgpu.driver.caller import IoctlCaller, NotModelled
from rukh.vgpu.firmware.queue import Queue
from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.reports import QueueFailure

_MAX_QUEUE_IDS = 1 << 16
_PROPERTIES = """location_id vendor_id device_id fw_version gfx_target_version simd_count
    max_waves_per_simd array_count simd_arrays_per_engine num_xcc capability debug_prop"""


@dataclass(frozen=True)
class _Watched:
    queue: Queue
    entry: abi.kfd_queue_snapshot_entry


class Debugger:
    """Its process's lock guards it, but the firmware calls `record` and `tell_runtime` without."""

    def __init__(
        self,
        settings: Settings,
        gpus: Mapping[int, Gpu],
        mappings: Callable[[], Sequence[writer.DumpedRange]],
        on_failure: Callable[[QueueFailure], None] | None,
    ) -> None:
        self._on_failure = on_failure
        self.failures: dict[int, QueueFailure] = {}  # by queue, oldest first
        self._settings, self._gpus, self._mappings = settings, gpus, mappings
        self._runtime = abi.kfd_runtime_info()
        self._queues: dict[int, _Watched] = {}
        self._traps: list[Any] = []
        self._is_enabled = False
        self._has_dumped = False

    def add_traps(self, traps: Any) -> None:
        """Keeps the flag in a `rukh_traps` that says whether a debugger is attached."""
        self._traps.append(traps)
        self._set_enabled(self._is_enabled)

    def add_queue(self, queue: Queue, args: abi.kfd_ioctl_create_queue_args) -> None:
        entry = abi.kfd_queue_snapshot_entry(ctx_save_restore_area_size=args.ctx_save_restore_size)
        for name, *_ in entry._fields_:
            if hasattr(args, name):
                setattr(entry, name, getattr(args, name))
        self._queues[queue.queue_id] = _Watched(queue, entry)

    def update_queue(self, args: abi.kfd_ioctl_update_queue_args) -> None:
        entry = self._queues[args.queue_id].entry
        entry.ring_base_address, entry.ring_size = args.ring_base_address, args.ring_size

    def remove_queue(self, queue_id: int) -> None:
        del self._queues[queue_id]
        self.failures.pop(queue_id, None)

    # ---- Failures ----

    def record(self, found: QueueFailure) -> None:
        """Notes a queue's failure, also where a dump finds it. Dumps, if the driver is to."""
        self.failures.setdefault(found.queue_id, found)
        if self._on_failure:
            self._on_failure(found)
        watched = self._queues[found.queue_id]
        entry, device = watched.entry, watched.queue.device
        entry.exception_status |= found.exceptions
        record = bytes(saved.Failure(describe_failure(found), _wave(found)))
        if saved.OFFSET + len(record) <= entry.ctx_save_restore_area_size:
            with suppress(Unmapped):
                device.space.write(entry.ctx_save_restore_address + saved.OFFSET, record)
        if self._settings.driver_dumps and not self._has_dumped:
            self._has_dumped = True
            writer.dump(device.pid, self._state, self._mappings)

    def tell_runtime(self, queue_id: int, exceptions: Exceptions) -> bool:
        """Delivers exceptions through the queue's context-save area, if the runtime asked."""
        watched = self._queues[queue_id]
        device, address = watched.queue.device, watched.entry.ctx_save_restore_address
        if not self._runtime.runtime_state:
            return False
        try:
            kind = abi.kfd_context_save_area_header
            header = kind.from_buffer_copy(device.space.read(address, sizeof(kind)))
            (earlier,) = struct.unpack("<Q", device.space.read(header.err_payload_addr, 8))
            device.space.write(header.err_payload_addr, struct.pack("<Q", earlier | exceptions))
        except Unmapped:
            return False
        with suppress(OSError):  # a runtime that polls names no event
            device.events.set(header.err_event_id)
        return True

    def _state(self) -> State:
        version = abi.KFD_IOCTL_MAJOR_VERSION, debug.MINOR_VERSION
        queues = [watched.entry for watched in list(self._queues.values())]
        return State(version, self._runtime, list(map(_device, self._gpus.values())), queues)

    # ---- Ioctls ----

    def enable_runtime(self, args: abi.kfd_ioctl_runtime_enable_args) -> None:
        if not args.mode_mask & abi.KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK:
            self._runtime = abi.kfd_runtime_info()
            return
        if self._runtime.runtime_state or self._queues:
            raise failure(errno.EBUSY if self._runtime.runtime_state else errno.EEXIST)
        saves = bool(args.mode_mask & abi.KFD_RUNTIME_ENABLE_MODE_TTMP_SAVE_MASK)
        state = abi.DEBUG_RUNTIME_STATE_ENABLED
        self._runtime = abi.kfd_runtime_info(args.r_debug, state, saves)
        dumps = abi.KFD_RUNTIME_ENABLE_CAPS_SUPPORTS_CORE_DUMP_MASK
        args.capabilities_mask = dumps if self._settings.driver_dumps else 0

    def operate(self, args: debug.DebugRequest, caller: IoctlCaller) -> None:
        if args.pid != caller.pid:
            raise NotModelled("one process cannot debug another's GPU code")
        if self._is_enabled == (args.op == abi.KFD_IOC_DBG_TRAP_ENABLE):
            raise failure(errno.EALREADY if self._is_enabled else errno.EINVAL)
        match args.op:
            case abi.KFD_IOC_DBG_TRAP_ENABLE:
                caller.write(args.buffer, bytes(self._runtime)[: args.count])
                args.count = sizeof(self._runtime)
                self._set_enabled(True)
            case abi.KFD_IOC_DBG_TRAP_DISABLE:
                for watched in self._queues.values():
                    watched.queue.hold(False)
                self._set_enabled(False)
            case abi.KFD_IOC_DBG_TRAP_SUSPEND_QUEUES:
                self._hold(args.buffer, args.count, caller, held=True)
            case abi.KFD_IOC_DBG_TRAP_RESUME_QUEUES:
                resume = abi.kfd_ioctl_dbg_trap_args.from_buffer(args).resume_queues
                self._hold(resume.queue_array_ptr, resume.num_queues, caller, held=False)
            case abi.KFD_IOC_DBG_TRAP_GET_DEVICE_SNAPSHOT:
                _give(self._state().agents, abi.kfd_dbg_device_info_entry, args, caller)
            case abi.KFD_IOC_DBG_TRAP_GET_QUEUE_SNAPSHOT:
                entries = self._state().queues
                # A queue that fails from here on keeps its exceptions for the next snapshot.
                given = [entry for entry in entries[: args.count] if entry.exception_status]
                _give(entries, abi.kfd_queue_snapshot_entry, args, caller)
                for entry in given:
                    entry.exception_status &= ~args.exception_mask
            case _:
                raise NotModelled(f"operation {args.op} of the debugger's is not supported")

    def _set_enabled(self, is_enabled: bool) -> None:
        self._is_enabled = is_enabled
        for traps in self._traps:
            traps.debugger = is_enabled or self._settings.debugger

    def _hold(self, address: int, count: int, caller: IoctlCaller, held: bool) -> None:
        """Suspends or resumes the queues in an array of ids. A dispatch in progress runs on."""
        require(self._runtime.runtime_state, errno.EPERM)
        require(count <= _MAX_QUEUE_IDS, errno.ENOMEM)
        ids = memoryview(bytearray(caller.read(address, 4 * count))).cast("I")
        for index, queue_id in enumerate(ids):
            if queue_id in self._queues:
                self._queues[queue_id].queue.hold(held)
            else:
                ids[index] |= abi.KFD_DBG_QUEUE_INVALID_MASK
        if count:
            caller.write(address, bytes(ids))


def _give(
    entries: Sequence[Structure],
    kind: type[Structure],
    args: debug.DebugRequest,
    caller: IoctlCaller,
) -> None:
    """Writes as many entries as the caller has room for, at its size, and says how many exist."""
    require(args.entry_size)
    for index, entry in enumerate(entries[: args.count]):
        caller.write(args.buffer + index * args.entry_size, bytes(entry)[: args.entry_size])
    args.count, args.entry_size = len(entries), min(args.entry_size, sizeof(kind))


def _device(gpu: Gpu) -> abi.kfd_dbg_device_info_entry:
    figures = {name: gpu.node.number(name) for name in _PROPERTIES.split()}
    return abi.kfd_dbg_device_info_entry(0, *gpu.apertures, gpu.gpu_id, **figures)


def _wave(found: QueueFailure) -> saved.Wave | None:
    if found.fault is None or found.fault.registers is None:
        return None
    return saved.Wave(found.fault.pc, **vars(found.fault.registers))
