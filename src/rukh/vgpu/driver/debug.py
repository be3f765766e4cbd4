"""One process as a debugger sees it: its runtime, its queues and their exceptions and failures."""

import errno
import os
import struct
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from ctypes import sizeof
from dataclasses import dataclass
from functools import partial
from typing import Any

from rukh.kfd import abi, debug
from rukh.kfd.core import failure as saved
from rukh.kfd.core import writer
from rukh.kfd.core.layout import State
from rukh.kfd.debug import Exceptions
from rukh.kfd.local import failure, require
from rukh.memory.space import Unmapped
from rukh.vgpu._native import lib
from rukh.vgpu.diagnosis import describe_failure
from rukh.vgpu.driver.debug_session import Session
from rukh.vgpu.driver.debug_waves import QueueWaves
from rukh.vgpu.firmware.aql import AqlQueue
from rukh.vgpu.firmware.queue import ComputeQueue, Queue
from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.reports import QueueFailure
from rukh.vgpu.resources.parts import Parts
from rukh.vgpu.resources.process_device import ProcessDevice

_PROPERTIES = """location_id vendor_id device_id fw_version gfx_target_version simd_count
    max_waves_per_simd array_count simd_arrays_per_engine num_xcc capability debug_prop"""
_FAILURE_BYTES = 1 << 19  # enough for a failure's record, and for its wave in a card's format
_RUNTIME = debug.mask_of(abi.EC_PROCESS_RUNTIME)
_MEMORY_VIOLATION = debug.mask_of(abi.EC_DEVICE_MEMORY_VIOLATION)


@dataclass(frozen=True)
class _Watched:
    queue: Queue
    entry: abi.kfd_queue_snapshot_entry
    waves: QueueWaves | None  # if a debugger can control them

    def collect_exceptions(self) -> None:
        """Adds to the entry the traps that waves have reported."""
        if isinstance(self.queue, ComputeQueue):
            self.entry.exception_status |= lib.vgpu_take_exceptions(self.queue.resources)


class Debugger:
    """One lock guards those of all a machine's processes, and its methods take it.

    A debugger may attach to a process that has yet to open the driver. One that `stands_in_for`
    that pid keeps the session until then.
    """

    def __init__(
        self,
        parts: Parts,
        mappings: Callable[[], Sequence[writer.DumpedRange]],
        on_failure: Callable[[QueueFailure], None] | None,
        stands_in_for: int | None = None,
    ) -> None:
        self._on_failure, self._mappings = on_failure, mappings
        self._settings, self._gpus = parts.engine.settings, parts.gpus
        self._dispatches = parts.engine.dispatches
        self._lock, self._by_pid = parts.debuggees.lock, parts.debuggees.by_pid
        self._pid, self._stands_in = stands_in_for, stands_in_for is not None
        self.failures: dict[int, QueueFailure] = {}  # by queue, oldest first
        self.runtime = abi.kfd_runtime_info()
        self.session: Session | None = None
        self._queues: dict[int, _Watched] = {}
        self._devices: dict[int, ProcessDevice] = {}
        self._pipe: int | None = None  # by which waves wake the debugger; its number never changes
        self._has_dumped = False

    def join(self, pid: int) -> None:
        """Lets other processes find this one, and takes over any session that awaited it."""
        with self._lock:
            earlier, self._by_pid[pid], self._pid = self._by_pid.get(pid), self, pid
            if earlier and earlier._stands_in and not self.session:
                self.attach(earlier.session)

    def close(self) -> None:
        """Ends its session, and those in which it is the debugger. Its queues must have stopped."""
        with self._lock:
            for each in {self, *self._by_pid.values()}:
                if each.session and self in (each, each.session.owner):
                    each.detach()
            self._leave()
            self._devices.clear()
            if self._pipe is not None:
                os.close(self._pipe)
                self._pipe = None

    def _leave(self) -> None:
        if self._pid is not None and self._by_pid.get(self._pid) is self:
            del self._by_pid[self._pid]

    def add_device(self, device: ProcessDevice) -> None:
        with self._lock:
            self._devices[device.gpu.gpu_id] = device
            device.intercept_fault = self._intercept_fault
            self.show_waves()

    def add_queue(self, queue: Queue, args: abi.kfd_ioctl_create_queue_args) -> None:
        entry = abi.kfd_queue_snapshot_entry(ctx_save_restore_area_size=args.ctx_save_restore_size)
        for name, *_ in entry._fields_:
            if hasattr(args, name):
                setattr(entry, name, getattr(args, name))
        waves = None
        if isinstance(queue, AqlQueue) and args.ctx_save_restore_size and self.can_control_waves:
            waves = QueueWaves(queue, entry, self._dispatches)
        with self._lock:
            self._queues[queue.queue_id] = _Watched(queue, entry, waves)
            if self.session:
                entry.exception_status = Exceptions.NEW
                self.session.notify(Exceptions.NEW)

    def update_queue(self, args: abi.kfd_ioctl_update_queue_args) -> None:
        entry = self._queues[args.queue_id].entry
        entry.ring_base_address, entry.ring_size = args.ring_base_address, args.ring_size

    def remove_queue(self, queue_id: int) -> None:
        with self._lock:
            gpu_id = self._queues.pop(queue_id).entry.gpu_id
            self.failures.pop(queue_id, None)
            self._raise_on_device(gpu_id, debug.mask_of(abi.EC_DEVICE_QUEUE_DELETE))

    def state(self) -> State:
        """Its queues' entries are the live ones, with the traps that waves have reported."""
        with self._lock:
            for watched in self._queues.values():
                watched.collect_exceptions()
            raised = self.session.of_devices if self.session else {}
            devices = [_device(gpu, raised.get(gpu_id, 0)) for gpu_id, gpu in self._gpus.items()]
            queues = [watched.entry for watched in self._queues.values()]
        version = abi.KFD_IOCTL_MAJOR_VERSION, debug.MINOR_VERSION
        return State(version, self.runtime, devices, queues)

    # ---- Failures ----

    def record(self, found: QueueFailure) -> None:
        """Notes a queue's failure, also where a dump finds it. Dumps, if the driver is to."""
        self.failures.setdefault(found.queue_id, found)
        if self._on_failure:
            self._on_failure(found)
        watched = self._queues[found.queue_id]
        entry, device = watched.entry, watched.queue.device
        record = bytes(saved.Failure(describe_failure(found), _wave(found)))
        if saved.OFFSET + len(record) <= entry.ctx_save_restore_area_size:
            with suppress(Unmapped):
                device.space.write(entry.ctx_save_restore_address + saved.OFFSET, record)
                if (
                    watched.waves
                    and (fault := found.fault)
                    and fault.registers
                    and not self.session
                ):
                    watched.waves.save_failed(fault, fault.registers, saved.OFFSET + len(record))
        with self._lock:
            entry.exception_status |= found.exceptions
            if self.session:
                self.session.notify(found.exceptions)
        if self._settings.driver_dumps and not self._has_dumped:
            self._has_dumped = True
            writer.dump(device.pid, self.state, partial(self._memory_to_dump, watched))

    def _memory_to_dump(self, failed: _Watched) -> list[writer.DumpedRange]:
        """ROCr 7 keeps a context-save area in the process's own memory, so its start is added."""
        ranges, address = list(self._mappings()), failed.entry.ctx_save_restore_address
        size = min(failed.entry.ctx_save_restore_area_size, _FAILURE_BYTES)
        if any(it.address < address + size and address < it.address + it.size for it in ranges):
            return ranges
        if data := failed.queue.device.space.read_some(address, size):
            ranges.append(writer.DumpedRange(address, len(data), True, True, [(0, data)]))
        return ranges

    def tell_runtime(self, queue_id: int, exceptions: Exceptions) -> bool:
        """Delivers exceptions if the runtime asked, unless a debugger is to pass them on."""
        session = self.session
        return bool(session and session.wanted & exceptions) or self._deliver(queue_id, exceptions)

    def _deliver(self, queue_id: int, exceptions: int) -> bool:
        """Through the queue's context-save area."""
        watched = self._queues[queue_id]
        device, address = watched.queue.device, watched.entry.ctx_save_restore_address
        if not self.runtime.runtime_state:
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

    def _intercept_fault(self, data: abi.kfd_hsa_memory_exception_data) -> bool:
        with self._lock:
            if self.session:
                self.session.faults.setdefault(data.gpu_id, bytes(data))
            return self._raise_on_device(data.gpu_id, _MEMORY_VIOLATION)

    def _raise_on_device(self, gpu_id: int, exceptions: int) -> bool:
        if not (session := self.session):
            return False
        session.of_devices[gpu_id] = session.of_devices.get(gpu_id, 0) | exceptions
        return session.notify(exceptions)

    # ---- The runtime ----

    def enable_runtime(self, args: abi.kfd_ioctl_runtime_enable_args) -> None:
        with self._lock:
            if not args.mode_mask & abi.KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK:
                self.runtime = abi.kfd_runtime_info()
                return self._await_debugger()
            if self.runtime.runtime_state or self._queues:
                raise failure(errno.EBUSY if self.runtime.runtime_state else errno.EEXIST)
            saves = bool(args.mode_mask & abi.KFD_RUNTIME_ENABLE_MODE_TTMP_SAVE_MASK)
            state = abi.DEBUG_RUNTIME_STATE_ENABLED
            self.runtime = abi.kfd_runtime_info(args.r_debug, state, saves)
            dumps = abi.KFD_RUNTIME_ENABLE_CAPS_SUPPORTS_CORE_DUMP_MASK
            args.capabilities_mask = dumps if self._settings.driver_dumps else 0
            return self._await_debugger()

    def _await_debugger(self) -> None:
        if not (session := self.session):
            return
        session.of_process |= _RUNTIME
        session.notify(_RUNTIME)
        self._lock.wait_for(lambda: session.runtime_answers or self.session is not session)
        session.runtime_answers = max(session.runtime_answers - 1, 0)

    # ---- For a debugger's operations, which hold the lock ----

    @property
    def can_trap_waves(self) -> bool:
        return all(gpu.profile.target.wave_start_trap_bit for gpu in self._gpus.values())

    @property
    def can_control_waves(self) -> bool:
        has_layouts = all(gpu.profile.target.save_area_layout for gpu in self._gpus.values())
        return has_layouts and self._settings.engine == "cpu"

    def traps_on(self, gpu_id: int) -> Any:
        """That GPU's `rukh_traps`. Call `show_waves` after changing them."""
        require(gpu_id in self._devices, errno.ENODEV)
        return self._devices[gpu_id].native.traps

    def attach(self, session: Session) -> None:
        self.session = session
        if self._stands_in and self._pid is not None:
            self._by_pid[self._pid] = self
            return
        if self._pipe is None:
            self._pipe = os.dup(session.pipe)
        os.dup2(session.pipe, self._pipe, inheritable=False)
        self.show_waves()

    def detach(self) -> None:
        session, self.session = self.session, None
        self.show_waves()
        if self._queues:
            self.resume(self._queues)
        for queue_id, watched in self._queues.items():
            if watched.waves and session and session.controls_waves:
                watched.waves.give_up()
            found = self.failures.get(queue_id)
            watched.entry.exception_status = found.exceptions if found else 0
        if session:
            os.close(session.pipe)
        if self._stands_in:
            self._leave()
        self._lock.notify_all()

    def show_waves(self) -> None:
        """Tells each GPU's waves whether a debugger is attached, and what it wants of them."""
        session = self.session
        asked = session.wave_traps if session else 0
        for device in self._devices.values():
            traps, start = device.native.traps, device.gpu.profile.target.wave_start_trap_bit
            device.native.debugger_pipe = -1 if self._pipe is None else self._pipe
            traps.debugger = bool(session) or self._settings.debugger
            traps.reported = session.wanted % (1 << 32) if session else 0
            traps.at_start = bool(asked & abi.KFD_DBG_TRAP_MASK_TRAP_ON_WAVE_START) << start
            traps.at_end = bool(asked & abi.KFD_DBG_TRAP_MASK_TRAP_ON_WAVE_END) << start + 1
            self._show_control(device)
        if self._devices:
            self._dispatches.refresh()

    def _show_control(self, device: ProcessDevice) -> None:
        session, traps = self.session, device.native.traps
        controls = bool(session and session.controls_waves and self.can_control_waves)
        if controls != device.space.is_debugged:
            device.space.is_debugged = controls
            device.forget_code()
        step_bit = device.gpu.profile.target.step_trap_bit
        traps.controls_waves, traps.after_step = controls, bool(step_bit) << step_bit
        traps.holds_launches = bool(controls and session and session.holds_launches)
        for watch in () if controls else traps.watches:
            watch.accesses = 0
        traps.is_watching = any(watch.accesses for watch in traps.watches)

    def has_queue(self, queue_id: int) -> bool:
        return queue_id in self._queues

    def suspend(self, queue_id: int, cleared: int) -> None:
        """Holds a queue, saves its waves and clears those exceptions of it. Raises `TimeoutError`
        if its waves do not stop."""
        watched, session = self._queues[queue_id], self.session
        watched.queue.hold(True)
        if watched.waves and session and session.controls_waves:
            watched.waves.save(bool(session.wave_traps & abi.KFD_DBG_TRAP_MASK_DBG_ADDRESS_WATCH))
        watched.collect_exceptions()
        watched.entry.exception_status &= ~cleared

    def resume(self, queue_ids: Iterable[int]) -> None:
        try:
            for watched in (self._queues[queue_id] for queue_id in queue_ids):
                if watched.waves:
                    watched.waves.restore()
                watched.queue.hold(False)
        finally:
            self._dispatches.refresh()

    def pass_on(self, session: Session, exceptions: int, gpu_id: int, queue_id: int) -> None:
        """Gives the runtime exceptions that its debugger has seen."""
        if exceptions & _MEMORY_VIOLATION:
            require(gpu_id in self._devices, errno.ENODEV)
            kind = abi.kfd_hsa_memory_exception_data
            data = kind.from_buffer_copy(session.faults.get(gpu_id) or bytes(kind(gpu_id=gpu_id)))
            self._devices[gpu_id].halt()
            self._devices[gpu_id].events.raise_exception(abi.KFD_IOC_EVENT_MEMORY, data)
        if exceptions & _RUNTIME:
            session.runtime_answers += 1
            self._lock.notify_all()
        if rest := exceptions & ~(_MEMORY_VIOLATION | _RUNTIME):
            require(queue_id in self._queues)
            require(self._deliver(queue_id, rest), errno.EFAULT)
            if waves := self._queues[queue_id].waves:
                waves.give_up()


def _device(gpu: Gpu, exceptions: int) -> abi.kfd_dbg_device_info_entry:
    figures = {name: gpu.node.number(name) for name in _PROPERTIES.split()}
    figures["array_count"] //= figures["num_xcc"] or 1  # sysfs counts those of all the XCCs
    return abi.kfd_dbg_device_info_entry(exceptions, *gpu.apertures, gpu.gpu_id, **figures)


def _wave(found: QueueFailure) -> saved.Wave | None:
    if found.fault is None or found.fault.registers is None:
        return None
    return saved.Wave(found.fault.pc, **vars(found.fault.registers))
