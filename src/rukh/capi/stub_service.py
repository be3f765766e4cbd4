"""What the services behind the stub libraries share: a record of each process, and its runtime."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from functools import cache, partial
from typing import Any, Protocol, get_type_hints

from rukh.checks.checker import Checker
from rukh.checks.code_files import CodeFiles
from rukh.engine.cpu.remote import RemoteMemory
from rukh.hsa import Runtime
from rukh.rpc.foreign import ClientProcess, Thread
from rukh.rpc.remote_client import RemoteClient
from rukh.rpc.server import Call
from rukh.text import say
from rukh.vgpu import Machine, Process


@cache
def annotations(function: Callable[..., object]) -> tuple[list[Any], Any]:
    """The types of a served function's parameters, and of its result."""
    parameters = get_type_hints(function)
    result = parameters.pop("return", None)
    return list(parameters.values()), result


class Driver(Protocol):
    """What a C API needs of `rukh.run.driver.DriverService`, which documents it."""

    machine: Machine

    def memory_of(self, call: Call) -> RemoteMemory: ...
    def at_exit(self, call: Call, action: Callable[[], None]) -> None: ...
    def reopen(self, call: Call) -> Process: ...
    def code_files(self, call: Call) -> CodeFiles: ...
    def checker(self, pid: int) -> Checker | None: ...


class User(ABC):
    """One process that calls a stub, until it exits or execs."""

    def __init__(self, driver: Driver, first_call: Call) -> None:
        self.driver, self._first_call = driver, first_call
        self.program = ClientProcess(first_call.pid, driver.memory_of(first_call))
        self._lock = threading.RLock()
        self._teardown = ExitStack()  # of its runtime
        self.say_once = cache(say)

    @abstractmethod
    def run(self, thread: Thread, name: str, arguments: list[int]) -> int:
        """Carries out a call, and gives its result."""

    @abstractmethod
    def end(self) -> None:
        """Frees what the process held, once it has gone."""

    def start_worker(self, thread: Thread, teardown: ExitStack) -> Thread:
        worker = self.program.start_worker(thread)
        teardown.callback(worker.dismiss)
        return worker

    def open_runtime(self, thread: Thread, teardown: ExitStack, code_list: int = 0) -> Runtime:
        """A runtime that acts for the process, and follows its environment variables."""
        program, mapper = self.program, self.start_worker(thread, teardown)
        variables = program.variables(thread)
        process = self.driver.reopen(self._first_call)
        client = RemoteClient(process, self.driver.machine.topology, program, mapper)
        runtime = teardown.enter_context(Runtime(client, variables, code_list))
        runtime.load_observers.append(self.driver.code_files(self._first_call).loaded_here)
        return runtime


class StubService:
    """The users of one stub library. `answer` is the server's handler for its calls."""

    def __init__(self, driver: Driver, kind: type[User]) -> None:
        self._driver, self._kind = driver, kind
        self._lock = threading.Lock()
        self._users: dict[RemoteMemory, User] = {}

    def answer(self, call: Call) -> None:
        memory = self._driver.memory_of(call)  # a new object after an exec, unlike the pid
        with self._lock:
            if memory not in self._users:
                user = self._kind(self._driver, call)
                self._driver.at_exit(call, partial(self._end, memory))
                self._users[memory] = user
            user = self._users[memory]
        user.program.answer(call, user.run)

    def _end(self, memory: RemoteMemory) -> None:
        with self._lock:
            user = self._users.pop(memory)
        user.program.end()
        user.end()
