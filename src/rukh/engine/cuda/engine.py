"""The cuda engine, and the threads that do what its C leaves to Python."""

import threading
import weakref
from collections.abc import Callable
from typing import Any

from rukh.engine.cpu.engine import CpuEngine
from rukh.engine.cuda.contexts import open_contexts
from rukh.engine.cuda.executor import Executor
from rukh.engine.cuda.kernel import CudaKernel
from rukh.engine.cuda.mailbox import Question
from rukh.engine.cuda.memory import Memory
from rukh.engine.cuda.space import CudaSpace
from rukh.engine.cuda.task import Task
from rukh.engine.pointers import address_of
from rukh.engine.protocols import AddressSpace
from rukh.errors import RukhError
from rukh.settings import Settings


class CudaEngine:
    """It has a CPU engine, which polls the rings and runs what the card cannot.

    Each of C's messages gets a thread, and one more always waits for the next.
    """

    def __init__(self, settings: Settings, kernel_name: Callable[[AddressSpace, int], str]) -> None:
        """`kernel_name` takes a descriptor's address."""
        if settings.checks or settings.schedule is not None:
            raise RukhError("checks and schedules need the cpu engine")
        self.contexts, self.kernel_name = open_contexts(), kernel_name
        self.cpu = CpuEngine(settings)
        self.settings, self.dispatches = settings, self.cpu.dispatches
        self.native = Executor(self.cpu.as_base())
        self.executor = self.native.address
        self.memory = Memory(self.contexts, self.native)
        self.kernels = weakref.WeakValueDictionary[int, CudaKernel]()  # by pointer
        self.spaces = weakref.WeakSet[CudaSpace]()  # those that are open
        self._lock = threading.Lock()  # over the rest
        self._idle, self._is_closed = 0, False
        self._threads: list[threading.Thread] = []
        self._add_thread()

    def address_space(self) -> CudaSpace:
        self.spaces.add(space := CudaSpace(self))
        return space

    def load_translator(self) -> None:
        self.cpu.load_translator()

    def back_vram(self, host_address: int, size: int) -> object:
        return self.memory.allocate(host_address, size)

    def close(self) -> None:
        """To be called once no queue is left."""
        with self._lock:
            was_closed, self._is_closed = self._is_closed, True
        if not was_closed:
            self.native.close()
            for thread in self._threads:
                thread.join()
            self.cpu.close()
            self.memory.tidy()

    def _add_thread(self) -> None:
        thread = threading.Thread(target=self._work, name="rukh-cuda", daemon=True)
        thread.start()
        self._threads.append(thread)
        self._idle += 1

    def _work(self) -> None:
        while message := self.native.receive():
            with self._lock:
                self._idle -= 1
                if not self._idle:
                    self._add_thread()
            self._serve(message.task, message.asking)
            with self._lock:
                self._idle += 1

    def _serve(self, task: Any, asking: Any) -> None:
        dispatch = task.dispatch if task else asking.awaited
        kernel = self.kernels[address_of(dispatch.kernel)]
        if task:
            Task(kernel, task).run()
        else:
            Question(kernel, asking).answer()
