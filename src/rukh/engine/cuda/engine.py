"""Takes each dispatch from the command processor, and runs it on the card or else on the CPU."""

import os
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from rukh.engine._native import ffi, lib
from rukh.engine.cuda.driver import CudaError, open_card
from rukh.engine.cuda.graph import Untranslatable
from rukh.engine.cuda.kernel import CudaKernel
from rukh.engine.cuda.launch import Launch
from rukh.engine.cuda.mailbox import Seat
from rukh.engine.cuda.memory import Memory
from rukh.engine.cuda.space import CudaSpace
from rukh.engine.engine import Engine
from rukh.engine.fault import Outcome
from rukh.engine.space import AddressSpace
from rukh.errors import RukhError
from rukh.settings import Settings

_MESSAGE_BYTES: int = ffi.sizeof("rukh_message")
_NAP, _ATTENTION = 0.001, 0.005  # seconds between looks at the mailboxes; and of looking with none

_spare_seats: list[Seat] = []  # freeing one would wait for every kernel of the process


@dataclass(eq=False)
class _Job:
    dispatch: Any
    is_cancelled: bool = False
    cancel: Callable[[], None] | None = None  # once it has begun


class CudaEngine(Engine):
    """The CPU engine's threads still poll the rings. Each running dispatch has a Python thread,
    and one more always waits for the next."""

    def __init__(
        self, settings: Settings, on_fallback: Callable[[AddressSpace, int, str], None]
    ) -> None:
        """`on_fallback` hears a kernel's descriptor's address, and why it is to run on the CPU."""
        if settings.checks or settings.schedule is not None:
            raise RukhError("checks and schedules need the cpu engine")
        self.memory = Memory(open_card())
        super().__init__(settings)
        self._on_fallback = on_fallback
        self._messages, self._pipe = os.pipe()
        self.relay = ffi.new("rukh_relay *")
        lib.rukh_relay_init(self.relay, self.native, self._pipe)
        self.executor = int(ffi.cast("uintptr_t", self.relay))
        self._jobs: dict[Any, _Job] = {}
        self._seats: set[Seat] = set()  # those in use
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

    def back_vram(self, host_address: int, size: int) -> object:
        return self.memory.allocate(host_address, size)

    def close(self) -> None:
        """To be called once no queue is left."""
        with self._changed:
            was_closed, self._is_closed = self._is_closed, True
            self._changed.notify_all()
        if not was_closed:
            os.close(self._pipe)
            for thread in self._threads:
                thread.join()
            os.close(self._messages)
            super().close()
            self.memory.tidy()

    def _next_job(self) -> _Job | None:
        with self._reading:
            while data := os.read(self._messages, _MESSAGE_BYTES):
                message = ffi.from_buffer("rukh_message *", data)
                with self._changed:
                    if not message.cancels:
                        job = self._jobs[message.dispatch] = _Job(message.dispatch)
                        self._idle -= 1
                        if not self._idle:
                            self._idle = 1
                            self._start(self._work)
                        return job
                    if cancelled := self._jobs.get(message.dispatch):
                        cancelled.is_cancelled = True
                        with suppress(CudaError):  # then the kernel has stopped anyway
                            if cancelled.cancel:
                                cancelled.cancel()
        return None

    def _work(self) -> None:
        while job := self._next_job():
            self._run(job)
            while lib.rukh_relay_finish(self.relay, job.dispatch):  # the queue's next
                self._run(job)
            with self._changed:
                if self._jobs.get(job.dispatch) is job:
                    del self._jobs[job.dispatch]
                self._idle += 1

    def _run(self, job: _Job) -> None:
        dispatch, kernel = job.dispatch, ffi.from_handle(job.dispatch.kernel.handle)
        dispatch.outcome, dispatch.instructions = Outcome.COMPLETED, 0
        try:
            try:
                launch = Launch(kernel, dispatch)
            except Untranslatable as error:
                if kernel.fallback != str(error):
                    self._on_fallback(kernel.space, dispatch.kernel.descriptor, str(error))
                kernel.fallback = str(error)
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
        dispatch, cpu, ended = job.dispatch, self.relay.cpu, os.eventfd(0)
        done = ffi.cast("void *", dispatch.done)
        with self._changed:
            if has_begun := self._begin(job, lambda: cpu.cancel(cpu, dispatch)):
                lib.rukh_relay_back(self.relay, dispatch, ended)
        if has_begun:
            os.eventfd_read(ended)
        os.close(ended)
        job.cancel = None
        dispatch.done = done

    def _run_on_card(self, job: _Job, kernel: CudaKernel, launch: Launch) -> None:
        try:
            seat = _spare_seats.pop()
        except IndexError:
            seat = Seat(self.memory.card)
        with self._changed:
            seat.begin(kernel, job.dispatch)
            has_begun = self._begin(job, seat.cancel)
            self._seats.add(seat)
            if not self._is_answering:
                self._is_answering = True
                self._changed.notify()
        try:
            if has_begun:
                launch.run(seat)
        finally:
            with self._changed:
                job.cancel = None
                self._seats.remove(seat)
            seat.end()
        _spare_seats.append(seat)

    def _answer(self) -> None:
        last_asked = 0.0
        while not self._is_closed:
            with self._changed:
                self._changed.wait_for(lambda: self._is_answering or self._is_closed)
                self._is_answering = bool(self._seats)
                seats = list(self._seats)
            if sum(map(Seat.answer, seats)):
                last_asked = time.monotonic()
            time.sleep(0 if time.monotonic() - last_asked < _ATTENTION else _NAP)
