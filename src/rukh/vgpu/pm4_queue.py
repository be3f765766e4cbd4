"""A compute queue of PM4 commands, whose dispatches are described by registers."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any

from rukh.codeobj.descriptor import KernelDescriptor
from rukh.engine import Outcome
from rukh.memory.space import Permission
from rukh.vgpu._native import ffi, lib
from rukh.vgpu.commands import BadCommand, Relation, bits, pair
from rukh.vgpu.context import MAX_GROUP_SIZE
from rukh.vgpu.control import QueueFailure
from rukh.vgpu.pm4 import Interpreter, Launch, command_length
from rukh.vgpu.queue import is_page_fault
from rukh.vgpu.ring import CommandQueue, Stopped
from rukh.vgpu.symbols import find_kernel

if TYPE_CHECKING:  # it is slow to import
    from rukh.engine.kernel import Kernel

# The COMPUTE_* registers, as SET_SH_REG numbers them in every generation.
_START, _NUM_THREAD, _PGM, _SCRATCH_BASE = 0x204, 0x207, 0x20C, 0x210
_RSRC1, _TMPRING_SIZE, _USER_DATA = 0x212, 0x218, 0x240
_USER_WORDS = 16

# COMPUTE_DISPATCH_INITIATOR.
_ENABLE, _PARTIAL_GROUPS, _START_AT_ZERO, _IN_THREADS, _WAVE32 = 1, 2, 4, 1 << 5, 1 << 15
_WAVE32_PROPERTY = 1 << 10


class Pm4Queue(CommandQueue):
    INDEX_BYTES = 4
    READ_INDEX_WRAPS = True

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self.context, dies=1)

    def length(self, header: int) -> int:
        return command_length(header)

    def execute(self, words: list[int]) -> None:
        for step in self._interpreter.run(words):
            if not isinstance(step, Launch):
                self.wait_for_memory(*step)
            elif step.initiator & _ENABLE:
                self._launch(step)

    def _registers(self, first: int, count: int) -> list[int]:
        return [self._interpreter.registers.get(first + n, 0) for n in range(count)]

    def _launch(self, launch: Launch) -> None:
        context = self.context
        context.gpu.probe.before_dispatch(context)
        if context.native.halted:
            raise Stopped
        kernel = self._kernel(launch)
        job = ffi.new("vgpu_job *", {"context": context.native})
        user_data = ffi.new("uint32_t[]", self._registers(_USER_DATA, _USER_WORDS))
        job.dispatch.kernel = ffi.cast("rukh_kernel *", kernel.pointer)
        job.dispatch.user_data = user_data
        self._describe(job.dispatch, launch, kernel)
        lib.vgpu_start_job(context.processor.native, job)
        try:
            self.wait_for_word(ffi.addressof(job, "ended"), Relation.GREATER, 0)
        finally:
            lib.vgpu_end_job(context.processor.native, job)
        context.gpu.probe.after_dispatch(context, self.queue_id, kernel.entry, kernel, job)
        if job.dispatch.outcome != Outcome.COMPLETED:
            self._kernel_failed(kernel, job)

    def _kernel(self, launch: Launch) -> Kernel:
        entry = pair(self._registers(_PGM, 2), 0) << 8 & (1 << 48) - 1
        rsrc1, rsrc2 = self._registers(_RSRC1, 2)
        if bits(rsrc2, 1, 5) > _USER_WORDS:
            raise BadCommand(f"a dispatch can have at most {_USER_WORDS} user SGPRs")
        properties = _WAVE32_PROPERTY if launch.initiator & _WAVE32 else 0
        descriptor = KernelDescriptor(0, 0, 0, 0, 0, rsrc1, rsrc2, properties, 0)
        return self.context.space.prepare(self.context.gpu.target, entry, bytes(descriptor))

    def _describe(self, dispatch: Any, launch: Launch, kernel: Kernel) -> None:
        card, target = self.context.native, self.context.gpu.profile.target
        dispatch.grid, dispatch.group = self._shape(launch)
        group_waves = -(-math.prod(dispatch.group) // kernel.wave_size)
        lds = bits(self._registers(_RSRC1, 2)[1], 15, 9) * target.lds_granule
        if lds > card.max_group_lds:
            raise BadCommand(f"a dispatch asks for {lds} bytes of LDS, of {card.max_group_lds}")
        dispatch.lds_bytes = lds
        dispatch.max_groups = min(card.card_waves // group_waves, card.card_lds // max(lds, 1))
        if kernel.uses_scratch:
            (size,) = self._registers(_TMPRING_SIZE, 1)
            dispatch.scratch_waves = bits(size, 0, 12) * card.scratch_units
            dispatch.scratch_wave_bytes = (size >> 12) * card.scratch_granule
            dispatch.scratch_address = pair(self._registers(_SCRATCH_BASE, 2), 0) << 8 & 2**48 - 1
            if dispatch.scratch_waves < group_waves or not dispatch.scratch_wave_bytes:
                raise BadCommand("COMPUTE_TMPRING_SIZE leaves too little scratch for a workgroup")

    def _shape(self, launch: Launch) -> tuple[list[int], list[int]]:
        """The grid and the workgroup, in work-items."""
        if not launch.initiator & _START_AT_ZERO and any(self._registers(_START, 3)):
            raise BadCommand("a dispatch that starts past workgroup 0 is not supported")
        grid, group = [], []
        for count, threads in zip(launch.dimensions, self._registers(_NUM_THREAD, 3), strict=True):
            full, last = bits(threads, 0, 16), threads >> 16
            missing = full - last if launch.initiator & _PARTIAL_GROUPS and 0 < last < full else 0
            grid.append(count if launch.initiator & _IN_THREADS else max(count * full - missing, 0))
            group.append(full)
        if not 1 <= math.prod(group) <= MAX_GROUP_SIZE:
            raise BadCommand(
                f"a workgroup has from 1 to {MAX_GROUP_SIZE} work-items, and this one is {group}"
            )
        if max(grid) >> 32:
            raise BadCommand("a grid may have at most 2**32 - 1 work-items along an axis")
        return grid, group

    def _kernel_failed(self, kernel: Kernel, job: Any) -> None:
        context = self.context
        fault = kernel.fault(int(ffi.cast("uintptr_t", ffi.addressof(job, "dispatch"))))
        place = self.queue_id, context.gpu.gpu_id, self._commands_done
        self._record(
            QueueFailure(
                *place,
                kernel_object=kernel.entry,
                entry=kernel.entry,
                fault=fault,
                nearest=context.nearest(fault.address),
                symbol=find_kernel(context.space, kernel.entry),
            )
        )
        if is_page_fault(fault):
            context.page_fault(fault.address, Permission(fault.permission))
        else:
            context.hang()
        raise Stopped
