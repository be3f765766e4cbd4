"""Takes each dispatch from the command processor, and runs it on the card or else on the CPU."""

import os
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rukh.analysis.graph import Untranslatable
from rukh.engine._native import ffi
from rukh.engine.cpu.engine import CpuEngine
from rukh.engine.cpu.relay import Relay
from rukh.engine.cuda.driver import CudaError, open_card
from rukh.engine.cuda.kernel import CudaKernel
from rukh.engine.cuda.launch import Launch
from rukh.engine.cuda.mailbox import LaunchSlot
from rukh.engine.cuda.memory import Memory
from rukh.engine.cuda.space import CudaSpace
from rukh.engine.fault import Outcome
from rukh.engine.pointers import address_of
from rukh.engine.protocols import AddressSpace
from rukh.errors import RukhError
from rukh.settings import Settings

_NAP, _ATTENTION = 0.001, 0.005  # seconds between looks at the mailboxes; and of looking with none

_spare_slots: list[LaunchSlot] = []  # freeing one would wait for every kernel of the process


@dataclass(eq=False)
class _Job:
    dispatch: Any
    is_cancelled: bool = False
    cancel: Callable[[], None] | None = None  # once it has begun


class CudaEngine:
    """It has a CPU engine, which polls the rings and runs what the card cannot.

    Each running dispatch has a Python thread, and one more always waits for the next.
    """

    def __init__(
        self, settings: Settings, on_fallback: Callable[[AddressSpace, int, str], None]
    ) -> None:
        """`on_fallback` hears a kernel's descriptor's address, and why it is to run on the CPU."""
        if settings.checks or settings.schedule is not None:
            raise RukhError("checks and schedules need the cpu engine")
        self.memory = Memory(open_card())
        self.cpu = CpuEngine(settings)
        self.settings, self.dispatches = settings, self.cpu.dispatches
        self.kernels = weakref.WeakValueDictionary[int, CudaKernel]()  # by pointer
        self._on_fallback = on_fallback
        self.relay = Relay(self.cpu)
        self.executor = self.relay.executor
        self._jobs: dict[Any, _Job] = {}
        self._slots: set[LaunchSlot] = set()  # those in use
        self._reading, self._changed = threading.Lock(), threading.Condition()
        self._idle, self._is_answering, self._is_closed = 1, False, False
        self._threads: list[threading.Thread] = []
        self._start(self._work)
        self._start(self._answer)

    def _start(self, work: Callable[[], None]) -> None:
        self._threads.append(threading.Thread(target=work, name="rukh-cuda", daemon=True))
        self._threads[-1].start()

    def address_space(self) -> CudaSpace:
        return CudaSpace(self)

    def load_translator(self) -> None:
        self.cpu.load_translator()

    def back_vram(self, host_address: int, size: int) -> object:
        return self.memory.allocate(host_address, size)

    def close(self) -> None:
        """To be called once no queue is left."""
        with self._changed:
            was_closed, self._is_closed = self._is_closed, True
            self._changed.notify_all()
        if not was_closed:
            self.relay.close()
            for thread in self._threads:
                thread.join()
            self.cpu.close()
            self.memory.tidy()

    def _next_job(self) -> _Job | None:
        with self._reading:
            while message := self.relay.receive():
                dispatch, cancels = message
                with self._changed:
                    if not cancels:
                        job = self._jobs[dispatch] = _Job(dispatch)
                        self._idle -= 1
                        if not self._idle:
                            self._idle = 1
                            self._start(self._work)
                        return job
                    if cancelled := self._jobs.get(dispatch):
                        cancelled.is_cancelled = True
                        with suppress(CudaError):  # then the kernel has stopped anyway
                            if cancelled.cancel:
                                cancelled.cancel()
        return None

    def _work(self) -> None:
        while job := self._next_job():
            self._run(job)
            while self.relay.finish(job.dispatch):  # the queue's next
                self._run(job)
            with self._changed:
                if self._jobs.get(job.dispatch) is job:
                    del self._jobs[job.dispatch]
                self._idle += 1

    def _run(self, job: _Job) -> None:
        dispatch, kernel = job.dispatch, self.kernels[address_of(job.dispatch.kernel)]
        dispatch.outcome, dispatch.instructions, kernel.ran_on_cpu = Outcome.COMPLETED, 0, False
        try:
            try:
                launch = Launch(kernel, dispatch)
            except Untranslatable as error:
                if kernel.fallback != str(error):
                    self._on_fallback(kernel.space, dispatch.kernel.descriptor, str(error))
                kernel.fallback = str(error)
                kernel.ran_on_cpu = True
                with self.memory.held(on_card=False):
                    self._run_on_cpu(job)
            else:
                with self.memory.held(on_card=True):
                    self._run_on_card(job, kernel, launch)
        except Exception as error:  # the dispatch must end, or whoever waits for it would hang
            kernel.failure = str(error) if isinstance(error, RukhError) else traceback.format_exc()
            dispatch.outcome = Outcome.ENGINE_ERROR

    def _begin(self, job: _Job, cancel: Callable[[], None]) -> bool:
        """To be called under the lock. False if it is too late."""
        if job.is_cancelled:
            job.dispatch.outcome = Outcome.CANCELLED
        job.cancel = cancel
        return not job.is_cancelled

    def _run_on_cpu(self, job: _Job) -> None:
        dispatch, ended = job.dispatch, os.eventfd(0)
        done = ffi.cast("void *", dispatch.done)
        with self._changed:
            if has_begun := self._begin(job, lambda: self.relay.cancel_on_cpu(dispatch)):
                self.relay.give_back(dispatch, ended)
        if has_begun:
            os.eventfd_read(ended)
        os.close(ended)
        job.cancel = None
        dispatch.done = done

    def _run_on_card(self, job: _Job, kernel: CudaKernel, launch: Launch) -> None:
        try:
            launch_slot = _spare_slots.pop()
        except IndexError:
            launch_slot = LaunchSlot(self.memory.card)
        with self._changed:
            launch_slot.begin(kernel, job.dispatch)
            has_begun = self._begin(job, launch_slot.cancel)
            self._slots.add(launch_slot)
            if not self._is_answering:
                self._is_answering = True
                self._changed.notify()
        try:
            if has_begun:
                launch.run(launch_slot)
        finally:
            with self._changed:
                job.cancel = None
                self._slots.remove(launch_slot)
            launch_slot.end()
        _spare_slots.append(launch_slot)

    def _answer(self) -> None:
        last_asked = 0.0
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(lambda: self._is_answering or self._is_closed)
                self._is_answering = bool(self._slots)
                slots = list(self._slots)
            if sum(map(LaunchSlot.answer, slots)):
                last_asked = time.monotonic()
            time.sleep(0 if time.monotonic() - last_asked < _ATTENTION else _NAP)
