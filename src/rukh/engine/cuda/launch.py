"""Launches a dispatch that C has no plan for, or that needs more than a plan."""

import math
import os
import struct
import time
from typing import Any

from rukh.analysis.graph import Untranslatable
from rukh.engine.cuda._native import ffi, lib
from rukh.engine.cuda.abi import ARGUMENTS, WARP, Request
from rukh.engine.cuda.card_map import CardMapping, Snapshot
from rukh.engine.cuda.contexts import Context, Program
from rukh.engine.cuda.grids import boxes_from, groups_along, parts_of
from rukh.engine.cuda.kernel import CudaKernel
from rukh.engine.cuda.memory import Buffer
from rukh.errors import RukhError
from rukh.ir.locations import members

_MOST_COPIED_BYTES = 4 << 20  # of pinned memory that a kernel only reads, before each launch
_POINTER = struct.Struct("<Q")
_GWS_BYTES = 8 * lib.RUKH_GWS_COUNTERS
_PROBLEMS = {
    lib.RUKH_ARGUMENTS_UNMAPPED: "its arguments are not in mapped memory",
    lib.RUKH_ARGUMENTS_MISALIGNED: "its arguments are not aligned to 16 bytes",
    lib.RUKH_SCRATCH_OUT_OF_REACH: (
        "its queue's scratch is not in one mapping that the card can reach"
    ),
}


class SlowOnCard(Untranslatable):
    """The card can run it, but the host would have to serve each of many accesses."""


class Launch:
    """One dispatch on its way to the card: compiled, then prepared, then run."""

    def __init__(self, kernel: CudaKernel, task: Any) -> None:
        """Starts whatever compiling a `rukh_task` needs."""
        self._kernel, self._task, self._dispatch = kernel, task, task.dispatch
        self._space, self._executor = kernel.space, kernel.space.engine.native
        grid, group = tuple(self._dispatch.grid), tuple(self._dispatch.group)
        self._parts, self._groups = parts_of(grid, group), groups_along(grid, group)
        self.group_count = math.prod(self._groups)
        self._compilations = [kernel.compilation(it.shape, self._dispatch) for it in self._parts]
        self._programs: list[Program] = []
        self._plans: list[Any] = []
        self._context: Context | None = None

    def is_compiled(self, patience: float) -> bool:
        deadline = time.monotonic() + patience
        return all(each.wait(max(deadline - time.monotonic(), 0)) for each in self._compilations)

    @property
    def is_divisible(self) -> bool:
        """Whether its first workgroups can end before the rest start. It must be prepared."""
        return not self._dispatch.gws and not any(it.translation.may_spin for it in self._programs)

    def prepare(self) -> None:
        """Loads it, once it is compiled. Raises `Untranslatable` if it should run on the CPU."""
        kernel, dispatch, card = self._kernel, self._dispatch, self._space.memory.card
        self._programs = programs = [kernel.program_of(each) for each in self._compilations]
        extra = max(program.translation.shared_bytes for program in programs)
        if (shared_bytes := kernel.rounded_lds(dispatch.lds_bytes) + extra) > card.shared_bytes:
            raise Untranslatable(
                f"it needs {shared_bytes:,} bytes of shared memory, "
                f"and the card has {card.shared_bytes:,}"
            )
        self._context = context = self._space.engine.contexts.place(programs)
        self._plans = [
            kernel.plan(program, context, part.shape, dispatch)
            for program, part in zip(programs, self._parts, strict=True)
        ]
        if dispatch.gws:
            self._check_cooperative(context)
        snapshot = self._space.mappings.snapshot()
        bindings = [self._bind(plan, snapshot) for plan in self._plans]
        for binding in bindings:
            if binding.problem in _PROBLEMS:
                raise Untranslatable(_PROBLEMS[binding.problem])
        for program, binding in zip(programs, bindings, strict=True):
            self._check_reach(program, binding)

    def _check_cooperative(self, context: Context) -> None:
        """Each of the virtual GPUs may have one such dispatch, and they may wait for each other."""
        plan, function = self._plans[0], self._programs[0].functions[context]
        room = context.resident_groups(function, plan.threads, plan.shared_bytes)
        room = min(room // max(len(self._space.engine.spaces), 1), self._most_groups(plan))
        if len(self._plans) > 1 or self.group_count > room:
            raise Untranslatable(
                f"its launch is cooperative, and the card holds only {room:,} "
                f"of its {self.group_count:,} workgroups"
            )

    def _most_groups(self, plan: Any) -> int:
        """How many workgroups can have scratch at once."""
        if not (plan.uses_queues_scratch and self._dispatch.scratch_waves):
            return 2**64
        return int(max(self._dispatch.scratch_waves // (plan.threads // WARP), 1))

    def _bind(self, plan: Any, snapshot: Snapshot) -> Any:
        binding = ffi.new("rukh_binding *")
        arguments = self._executor.pointer, plan, snapshot.native, self._dispatch, binding
        lib.rukh_cuda_bind(*arguments)
        if binding.problem == lib.RUKH_ARGUMENTS_IN_VRAM:
            # Reading brings the host's pages up to date.
            self._kernel.fetch_preloaded(self._dispatch)
            self._space.read_some(binding.parameters.kernarg, plan.argument_bytes)
            lib.rukh_cuda_bind(*arguments)
        return binding

    def _out_of_reach(self, program: Program, binding: Any) -> dict[int, tuple[int, CardMapping]]:
        """For each speculation with no entry, the first root that is a pointer, and where to."""
        found: dict[int, tuple[int, CardMapping]] = {}
        for number in members(binding.refused):
            for root in program.translation.speculations[number].roots:
                (address,) = _POINTER.unpack_from(ffi.buffer(binding.bytes), root)
                if mapping := self._space.mappings.find(address):
                    found.setdefault(number, (root, mapping))
        return found

    @staticmethod
    def _gets_copy(program: Program, number: int, mapping: CardMapping) -> bool:
        translation = program.translation
        is_input = translation.speculations[number].request is Request.LOAD
        return is_input and not translation.communicates and mapping.size <= _MOST_COPIED_BYTES

    def _own_mapping(self, binding: Any) -> CardMapping | None:
        """HIP keeps a cooperative launch's barrier among the arguments, where only its waves go."""
        if not self._dispatch.gws:
            return None
        found = self._space.mappings.find(binding.parameters.kernarg)
        return found if found and found.allows(Request.STORE) else None

    def _check_reach(self, program: Program, binding: Any) -> None:
        for number, (root, mapping) in self._out_of_reach(program, binding).items():
            is_own = mapping is self._own_mapping(binding)
            is_served = is_own or self._gets_copy(program, number, mapping)
            if root >= ARGUMENTS and mapping.is_writable and not is_served:
                raise SlowOnCard(
                    "it does atomics on the host's memory"
                    if mapping.pointer
                    else "it uses memory that the program has pinned"
                )

    def _complete(self, program: Program, plan: Any, binding: Any) -> None:
        """Adds to a binding what C would not."""
        if binding.problem in _PROBLEMS:
            raise RukhError(f"the kernel cannot run, because {_PROBLEMS[binding.problem]}")
        entries = ffi.cast("rukh_entry *", binding.bytes + ARGUMENTS + plan.argument_bytes)
        if own := self._own_mapping(binding):
            binding.parameters.own_mapping = own.start
        for number, (_, mapping) in self._out_of_reach(program, binding).items():
            pointer = mapping.pointer if mapping is own else 0
            if self._gets_copy(program, number, mapping):
                pointer = self._space.copy_to_card(mapping)
            if pointer:
                entry = entries[number]
                entry.start, entry.size, entry.pointer = mapping.start, mapping.size, pointer

    def run(self, first_group: int = 0) -> None:
        """Runs the workgroups from that one on, and waits. VRAM must be held on the card."""
        assert self._context is not None
        card, gws = self._space.memory.card, self._dispatch.gws
        if counters := Buffer(self._space.memory, _GWS_BYTES) if gws else None:
            card.write(counters.pointer, bytes(ffi.buffer(gws, _GWS_BYTES)))
        if self._context is self._space.engine.contexts.main:
            self._kernel.publish(self._plans[0])
        stream = self._executor.open(self._task, self._context)
        try:
            self._launch_all(stream, first_group, counters.pointer if counters else 0)
        except BaseException:
            lib.rukh_cuda_abandon(self._executor.pointer, stream)
            raise
        finally:
            lib.rukh_cuda_seal(self._executor.pointer, stream)
            os.eventfd_read(self._task.ended)
        if counters:
            card.to_host(int(ffi.cast("uintptr_t", gws)), counters.pointer, _GWS_BYTES)

    def _launch_all(self, stream: Any, first_group: int, gws: int) -> None:
        snapshot, pieces = self._space.mappings.snapshot(), []
        for program, plan, part in zip(self._programs, self._plans, self._parts, strict=True):
            binding = self._bind(plan, snapshot)
            self._complete(program, plan, binding)
            binding.parameters.gws = gws
            pieces.append((plan, binding, part.box))
        for plan, binding, box in pieces:
            for left in boxes_from(first_group, self._groups):
                for batch in box.within(left).batches(self._most_groups(plan)):
                    binding.parameters.first_group = batch.first
                    launched = self._executor.pointer, stream, plan, binding, batch.groups
                    if not lib.rukh_cuda_launch(*launched):
                        return
