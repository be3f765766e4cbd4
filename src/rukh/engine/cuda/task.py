"""Decides where a dispatch runs, if C has handed it over: on the card, on the CPU, or on both."""

import os
import select
import time
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from rukh.analysis.graph import Untranslatable
from rukh.engine.cuda._native import ffi, lib
from rukh.engine.cuda.detour import detoured
from rukh.engine.cuda.kernel import CudaKernel
from rukh.engine.cuda.launch import Launch, SlowOnCard
from rukh.engine.fault import Outcome
from rukh.errors import RukhError
from rukh.text import say

_MOMENT_SECONDS = 0.05  # between looks at whether a dispatch has been cancelled, or compiled
_STUCK_SECONDS = 5  # after which the kernels on the other side may be waiting for this one
_BETWEEN_TRIES_SECONDS = 0.5  # to move VRAM, each of which holds up the card's launches
_NOT_YET_COMPILED = "some launches came before it was compiled"
_VRAM_ON_HOST = "another queue's kernel was running there, and kept VRAM on the host"


def announce_fallback(kernel: CudaKernel, reason: str) -> None:
    say(f"kernel {kernel.name()} runs on the CPU, because {reason}")


class _Cancelled(Exception):
    pass


class Task:
    """VRAM is on one side at a time. So a kernel for the other side waits for those that are
    running, and if they do not end it joins them wherever it can."""

    def __init__(self, kernel: CudaKernel, native: Any) -> None:
        """`native` is a `rukh_task`."""
        self._kernel, self._native, self._dispatch = kernel, native, native.dispatch
        self._engine, self._memory = kernel.space.engine, kernel.space.memory
        self._executor = self._engine.native.pointer

    def run(self) -> None:
        """Takes the dispatch to its end, and reports that."""
        ended = -1
        try:
            ended = self._native.ended = os.eventfd(0)
            self._run(Launch(self._kernel, self._native))
        except _Cancelled:
            self._dispatch.outcome = Outcome.CANCELLED
        except Exception as error:  # the dispatch must end, or whoever waits for it would hang
            is_ours = isinstance(error, RukhError)
            self._kernel.failure = str(error) if is_ours else traceback.format_exc()
            self._dispatch.outcome = Outcome.ENGINE_ERROR
        finally:
            if ended >= 0:
                os.close(ended)
            lib.rukh_cuda_finish(self._executor, self._native)

    def _run(self, launch: Launch) -> None:
        if not launch.group_count:
            return None
        try:
            if self._await_compiler(launch):
                launch.prepare()
                return self._run_compiled(launch)
        except Untranslatable as error:
            self._fall_back(launch, error)
        return None

    def _attempts(self) -> Iterator[tuple[float, bool]]:
        """For each try, how long to wait for the other side, and whether that seems to be stuck."""
        due, patience = time.monotonic() + _STUCK_SECONDS, _MOMENT_SECONDS
        while not self._native.is_cancelled:
            left = due - time.monotonic()
            yield (min(patience, left), False) if left > 0 else (_MOMENT_SECONDS, True)
            time.sleep(_MOMENT_SECONDS)  # in which the other side goes on
            patience *= 2
        raise _Cancelled

    def _await_compiler(self, launch: Launch) -> bool:
        """False if the dispatch has been run meanwhile.

        It waits as long as moving VRAM would take, so the choice costs at most twice the best. A
        kernel whose bits would differ on the CPU waits for good, since launches must agree."""
        patience = _MOMENT_SECONDS + self._memory.moving_seconds if self._memory.is_on_card else 0
        due = time.monotonic() + patience
        while not launch.is_compiled(min(patience, _MOMENT_SECONDS)):
            patience = _MOMENT_SECONDS
            if self._native.is_cancelled:
                raise _Cancelled
            is_due = time.monotonic() >= due and self._memory.fits_on_host()
            if is_due and self._may_stand_in() and self._stand_in(launch, _NOT_YET_COMPILED):
                return False
        return True

    def _run_compiled(self, launch: Launch, first_group: int = 0) -> None:
        for patience, is_stuck in self._attempts():
            with self._memory.held_for_kernel(True, patience) as is_there:
                if is_there:
                    self._dispatch.engine_state = ffi.NULL
                    return launch.run(first_group)
            may_stand_in = is_stuck or self._may_stand_in()
            if may_stand_in and self._stand_in(launch, _VRAM_ON_HOST, first_group):
                break
        return None

    def _may_stand_in(self) -> bool:
        return not self._engine.settings.waits_for_card and self._kernel.is_alike_on_cpu

    def _stand_in(self, launch: Launch, reason: str, first_group: int = 0) -> bool:
        """Runs it on the CPU until the card can take the rest. False if VRAM cannot move yet."""
        with self._memory.held_for_kernel(False, _MOMENT_SECONDS) as is_there:
            if not is_there:
                return False
            with self._on_cpu(reason, self._kernel.is_alike_on_cpu, first_group):
                taken = self._cut_when_ready(launch)
        if self._dispatch.outcome == Outcome.COMPLETED and taken < launch.group_count:
            self._run_compiled(launch, taken)
        return True

    def _cut_when_ready(self, launch: Launch) -> int:
        """Gives the first workgroup that the CPU leaves."""
        began = time.monotonic()
        while not self._has_ended(_MOMENT_SECONDS):
            is_long = time.monotonic() - began > self._memory.moving_seconds
            if launch.is_compiled(0) and is_long and self._memory.has_one_user:
                with suppress(Untranslatable, RukhError):
                    launch.prepare()
                    if launch.is_divisible:
                        return int(lib.rukh_cuda_cut_short(self._executor, self._native))
                break
        return launch.group_count

    def _fall_back(self, launch: Launch, error: Untranslatable) -> None:
        for patience, is_stuck in self._attempts():
            with self._memory.held_for_kernel(False, patience) as is_there:
                if is_there:
                    with self._on_cpu(str(error)):
                        return None
            if is_stuck and isinstance(error, SlowOnCard):
                return self._run_compiled(launch)
            if is_stuck:
                return self._run_beside_card(str(error))
        return None

    def _run_beside_card(self, reason: str) -> None:
        """Its accesses go to the card one by one, until the kernels there end and VRAM can move."""
        with ExitStack() as held, detoured(self._kernel, self._dispatch), self._on_cpu(reason):
            while not self._has_ended(_BETWEEN_TRIES_SECONDS):
                with ExitStack() as tried:
                    if tried.enter_context(self._memory.held_for_kernel(False, _MOMENT_SECONDS)):
                        held.enter_context(tried.pop_all())
                        self._dispatch.detour = ffi.NULL
                        break

    def _has_ended(self, patience: float) -> bool:
        """Whether what runs on the CPU ends in so many seconds."""
        ended = select.poll()
        ended.register(self._native.ended, select.POLLIN)
        return bool(ended.poll(1000 * patience))

    @contextmanager
    def _on_cpu(self, reason: str, is_quiet: bool = False, first_group: int = 0) -> Iterator[None]:
        """Starts the dispatch there, and on leaving waits for its end."""
        kernel = self._kernel
        if not is_quiet and reason not in kernel.announced:
            kernel.announced.add(reason)
            announce_fallback(kernel, reason)
        if not (is_quiet and kernel.fallback):
            kernel.fallback = reason
        self._dispatch.first_group = first_group
        lib.rukh_cuda_run_on_cpu(self._executor, self._native)
        try:
            yield
        finally:
            os.eventfd_read(self._native.ended)
