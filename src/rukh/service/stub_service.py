"""What the services behind the stub libraries share: a record of each process, and its runtime."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, get_type_hints

from rukh.hsa import Runtime
from rukh.service.driver import DriverService
from rukh.service.foreign import Program, Thread
from rukh.service.kernel_watch import KernelWatch
from rukh.service.remote_client import RemoteClient
from rukh.service.server import Call
from rukh.vgpu import Machine


@cache
def c_parameters(function: Callable[..., object]) -> list[Any]:
    """The annotations of a served function's C arguments, which follow its first parameter."""
    return [kind for name, kind in get_type_hints(function).items() if name != "return"][1:]


class User(ABC):
    """One process that calls a stub, until it exits or execs."""

    def __init__(self, service: "StubService", first_call: Call, program: Program) -> None:
        self.service, self.program = service, program
        self._first_call = first_call

    @abstractmethod
    def run(self, thread: Thread, name: str, arguments: list[int]) -> int:
        """Carries out a call, and gives its result."""

    @abstractmethod
    def end(self) -> None:
        """The process has gone."""

    def start_worker(self, thread: Thread, teardown: ExitStack) -> Thread:
        worker = self.program.start_worker(thread)
        teardown.callback(worker.dismiss)
        return worker

    def open_runtime(self, thread: Thread, teardown: ExitStack) -> Runtime:
        """One that acts for the process, and follows its environment variables."""
        program, mapper = self.program, self.start_worker(thread, teardown)
        variables = program.variables(thread)
        process = self.service.driver.reopen(self._first_call)
        client = RemoteClient(self.service.machine, process, program.pid, program.memory, mapper)
        runtime = teardown.enter_context(Runtime(client, variables))
        runtime.load_observers.append(self.service.watch.files_of(program.pid).loaded_here)
        return runtime


class StubService:
    """`answer` is the server's handler for one stub's calls. `say` takes diagnostics."""

    def __init__(
        self,
        machine: Machine,
        driver: DriverService,
        watch: KernelWatch,
        say: Callable[[str], None],
        kind: Callable[["StubService", Call, Program], User],
    ) -> None:
        self.machine, self.driver, self.watch, self.say = machine, driver, watch, say
        self._kind = kind
        self._lock = threading.Lock()
        self._users: dict[object, User] = {}

    def answer(self, call: Call) -> None:
        memory = self.driver.memory_of(call)  # a new object after an exec, unlike the pid
        with self._lock:
            if memory not in self._users:
                user = self._kind(self, call, Program(call.pid, memory))
                self.driver.at_exit(call, partial(self._end, memory))
                self._users[memory] = user
            user = self._users[memory]
        user.program.answer(call, user.run)

    def _end(self, memory: object) -> None:
        with self._lock:
            user = self._users.pop(memory)
        user.program.end()
        user.end()
