"""Suspends a queue for a debugger, with its waves in its context-save area, and resumes it."""

import errno
import struct
from contextlib import suppress
from ctypes import sizeof
from dataclasses import dataclass, field
from itertools import groupby
from typing import TYPE_CHECKING

from rukh.engine.fault import Fault, Registers
from rukh.engine.pointers import address_of
from rukh.engine.running import Dispatches
from rukh.kfd import abi
from rukh.kfd.local import failure
from rukh.memory.space import Unmapped
from rukh.vgpu._native import ffi
from rukh.vgpu.driver.caller import NotModelled
from rukh.vgpu.firmware.aql import AqlQueue
from rukh.vgpu.firmware.saved_waves import SavedWave, SavedWaves

if TYPE_CHECKING:  # they are slow to import
    from rukh.engine.cpu.suspended import Debugged
    from rukh.engine.kernel import Kernel

_HEADER = struct.Struct("<4I")  # the offset and size of the control stack, and of the records
_PACKET_WORDS = 2  # which come first in a control stack, and which debuggers skip


@dataclass
class _Area:
    """What goes into one XCC's part of the save area."""

    words: list[int] = field(default_factory=lambda: [0] * _PACKET_WORDS)
    waves: list[tuple[SavedWave, bytes]] = field(default_factory=list)  # each with its record
    size: int = 0  # of the records


class QueueWaves:
    """The lock of its process's `Debugger` guards it. Suspensions do not nest."""

    def __init__(
        self, queue: AqlQueue, entry: abi.kfd_queue_snapshot_entry, dispatches: Dispatches
    ) -> None:
        self._queue, self._device, self._dispatches = queue, queue.device, dispatches
        self._area_bytes, self._stack_bytes = (
            entry.ctx_save_restore_area_size,
            queue.control_stack_bytes,
        )
        xccs = queue.device.gpu.node.properties["num_xcc"]
        self._starts = [entry.ctx_save_restore_address + n * self._area_bytes for n in range(xccs)]
        self._stopped: Debugged | None = None
        self._areas: list[_Area] = []  # none unless it is suspended
        self._earlier: list[Kernel] = []  # into whose code the checks' state may still point

    def save(self, watches: bool) -> None:
        """The queue must be held, so that it starts no more waves. Raises `TimeoutError` if
        those that it has do not stop."""
        if self._areas:
            return
        self._areas, self._stopped = [_Area()], self._suspend()
        try:
            with suppress(LookupError):  # the queue is being destroyed
                if self._stopped:
                    self._gather(self._stopped, watches)
            self._areas += [_Area() for _ in self._starts[len(self._areas) :]]
            for start, area in zip(self._starts, self._areas, strict=True):
                self._write(start, area, self._stack_bytes)
        except (Unmapped, NotModelled) as error:
            if self._stopped:
                self._stopped.resume()
            self._areas, self._stopped = [], None
            raise error if isinstance(error, NotModelled) else failure(errno.EFAULT) from None

    def save_failed(self, fault: Fault, registers: Registers, offset: int) -> None:
        """Puts the wave that failed where a debugger looks in a core dump, past so many bytes."""
        native = self._queue.native
        layout = SavedWaves(self._device.gpu.target, self._device.kernel_of(native).startup)
        wave = layout.as_trapped(fault, registers, native.job.dispatch.packet_slot)
        record, area = layout.pack(wave, watches=False), _Area()
        area.words += layout.control_words([wave.wave])
        area.waves, area.size = [(wave, record)], len(record)
        boundary = offset + -offset % 4 + 4 * len(area.words)
        if boundary + area.size <= self._area_bytes:
            self._write(self._starts[0], area, boundary)

    def restore(self) -> None:
        """Takes up what the debugger has changed, in the waves and in their code."""
        stopped, areas = self._stopped, self._areas
        self._stopped, self._areas = None, []
        if not stopped:
            return self._earlier.clear()
        try:
            with suppress(LookupError, Unmapped):  # as above
                self._scatter(stopped, areas)
        finally:
            stopped.resume()

    def give_up(self) -> None:
        """Ends its dispatch with the failure at which a wave has halted, if one has."""
        with suppress(TimeoutError):
            if stopped := self._suspend():
                stopped.give_up()
                stopped.resume()

    def _suspend(self) -> "Debugged | None":
        return self._dispatches.suspend(
            address_of(ffi.addressof(self._queue.native.job, "dispatch"))
        )

    def _layout(self, stopped: "Debugged") -> SavedWaves:
        return SavedWaves(self._device.gpu.target, stopped.kernel.startup)

    def _gather(self, stopped: "Debugged", watches: bool) -> None:
        layout, stack_room = (
            self._layout(stopped),
            self._stack_bytes - sizeof(abi.kfd_context_save_area_header),
        )
        for _, members in groupby(stopped.waves(), lambda wave: wave.group):
            first, *rest = group = list(members)
            waves = [SavedWave(first, stopped.read(first), stopped.read_lds(first))]
            waves += [SavedWave(wave, stopped.read(wave), b"") for wave in rest]
            records = [layout.pack(wave, watches) for wave in waves]
            words, size = layout.control_words(group), sum(map(len, records))
            area = self._areas[-1]
            while (
                4 * len(area.words + words) > stack_room
                or area.size + size > self._area_bytes - self._stack_bytes
            ):
                if len(self._areas) == len(self._starts):
                    raise NotModelled("a queue's context-save area is too small for its waves")
                self._areas.append(area := _Area())
            area.words += words
            area.waves += zip(waves, records, strict=True)
            area.size += size

    def _write(self, start: int, area: _Area, boundary: int) -> None:
        """The control stack ends at the `boundary`, and the records begin there."""
        stack = struct.pack(f"<{len(area.words)}I", *area.words) if area.waves else b""
        records = b"".join(record for _, record in reversed(area.waves))
        offset, space = boundary - len(stack), self._device.space
        space.write(start + offset, stack + records)
        space.write(start, _HEADER.pack(offset, len(stack), boundary + area.size, area.size))

    def _scatter(self, stopped: "Debugged", areas: list[_Area]) -> None:
        layout, waves = self._layout(stopped), []
        for start, area in zip(self._starts, areas, strict=False):
            records, end = self._device.space.read(start + self._stack_bytes, area.size), area.size
            for before, written in area.waves:
                record, end = records[end - len(written) : end], end - len(written)
                after = before if record == written else layout.unpack(record, before)
                if after.registers != before.registers:
                    stopped.write(before.wave, after.registers)
                if after.lds != before.lds:
                    stopped.write_lds(before.wave, after.lds)
                waves.append(after.wave)
        earlier = stopped.kernel
        kernel = self._device.prepare(earlier.address)
        stopped.place(kernel, waves)
        self._queue.native.kernel = ffi.cast("rukh_kernel *", kernel.pointer)
        if kernel is not earlier and self._device.space.observer:
            self._earlier.append(earlier)
