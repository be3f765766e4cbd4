"""Turns the stub's calls into calls of the functions beside this file, and errors into statuses.

Each function has its C name. Its annotations say what to make of each argument: an `int` stays as
it is, a `Pointer` must not be null, and any other type is looked up by its handle.
"""

import errno
import threading
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from typing import Any, get_type_hints

from rukh.hsa import HsaError, Runtime, Status
from rukh.service._native import lib
from rukh.service.driver import DriverService
from rukh.service.folder import family_of
from rukh.service.foreign import Pointer, Program, Thread
from rukh.service.hsa import (
    agents,
    copies,
    executables,
    memory,
    queues,
    signals,
    system,
    virtual_memory,
)
from rukh.service.hsa.session import NAMES, Card, Context, Session, require, status_name
from rukh.service.remote_client import RemoteClient
from rukh.service.server import Call
from rukh.vgpu import Machine

_EVENT_BYTES = 32

_IN_SESSION: dict[str, Callable[..., int | None]] = {
    name: function
    for module in (agents, copies, executables, memory, queues, signals, system, virtual_memory)
    for name, function in vars(module).items()
    if name.startswith(("hsa_", "rukh_hsa_"))
}
FUNCTIONS = {*_IN_SESSION, "hsa_init", "hsa_shut_down", "hsa_status_string"}


@cache
def parameters(name: str) -> list[Any]:
    """The types of a function's C arguments."""
    hints = get_type_hints(_IN_SESSION[name])
    return [kind for key, kind in hints.items() if key != "return"][1:]


class HsaService:
    def __init__(self, machine: Machine, driver: DriverService, say: Callable[[str], None]) -> None:
        self.machine, self.driver, self.say = machine, driver, say
        self._lock = threading.Lock()
        self._users: dict[object, _User] = {}
        self.handlers = {lib.RUKH_CALL_HSA: self._call}

    def _call(self, call: Call) -> None:
        memory = self.driver.memory_of(call)  # a new object after an exec, unlike the pid
        with self._lock:
            if memory not in self._users:
                user = _User(self, call, Program(call.pid, memory))
                self.driver.at_exit(call, partial(self._end, memory))
                self._users[memory] = user
            user = self._users[memory]
        user.program.answer(call, user.run)

    def _end(self, memory: object) -> None:
        with self._lock:
            user = self._users.pop(memory)
        user.end()


class _User:
    """One process, across any number of sessions."""

    def __init__(self, service: HsaService, first_call: Call, program: Program) -> None:
        self.program = program
        self._service, self._first_call = service, first_call
        self._lock = threading.RLock()
        self._inits = 0
        self._session: Session | None = None
        self._teardown = ExitStack()
        self._event_record = 0
        self._refused: set[str] = set()

    def run(self, thread: Thread, name: str, arguments: list[int]) -> int:
        try:
            return self._dispatch(thread, name, arguments) or 0
        except HsaError as error:
            return error.status
        except MemoryError:
            return Status.OUT_OF_RESOURCES
        except OSError as error:
            return Status.INVALID_ARGUMENT if error.errno == errno.EFAULT else Status.ERROR
        except Exception:  # a bug of ours
            traceback.print_exc()
            return Status.ERROR

    def _dispatch(self, thread: Thread, name: str, arguments: list[int]) -> int | None:
        if name == "hsa_init":
            self._init(thread)
        elif name == "hsa_shut_down":
            self._shut_down()
        elif name == "hsa_status_string":  # which programs use to report that `hsa_init` failed
            status, result = arguments[:2]
            require(result and status in NAMES["STATUS"])
            self.program.put(result, "Q", self.program.constant(thread, status_name(status)))
        else:
            return self._in_session(thread, name, arguments)
        return None

    def _in_session(self, thread: Thread, name: str, arguments: list[int]) -> int | None:
        session = self._session
        if session is None:
            return Status.NOT_INITIALIZED
        if name not in _IN_SESSION:
            if name not in self._refused:
                self._refused.add(name)
                self._service.say(f"the runtime does not support {name}")
            return Status.ERROR
        values: list[object] = []
        for kind, word in zip(parameters(name), arguments, strict=False):
            require(word or kind is not Pointer)
            values.append(word if kind in (int, Pointer) else session.find(kind, word))
        return _IN_SESSION[name](Context(session, thread), *values)

    def _init(self, thread: Thread) -> None:
        with self._lock:
            if not self._inits:
                try:
                    self._start(thread)
                except HsaError as error:
                    self._service.say(f"hsa_init failed: {error}")
                    raise
            self._inits += 1

    def _start(self, thread: Thread) -> None:
        program, machine = self.program, self._service.machine
        self._event_record = self._event_record or thread.allocate(_EVENT_BYTES)
        cards = {
            gpu.gpu_id: Card(gpu.profile.product, family_of(gpu), gpu.profile.integrated)
            for gpu in machine.gpus
        }
        with ExitStack() as teardown:

            def worker() -> Thread:
                started = program.start_worker(thread)
                teardown.callback(started.dismiss)
                return started

            mapper, handlers, errors = worker(), worker(), worker()
            variables = program.variables(thread)
            process = self._service.driver.reopen(self._first_call)
            client = RemoteClient(machine, process, program.pid, program.memory, mapper)
            runtime = teardown.enter_context(Runtime(client, variables))
            self._session = Session(runtime, program, cards, handlers, errors, self._event_record)
            self._teardown = teardown.pop_all()

    def _shut_down(self) -> None:
        with self._lock:
            require(self._inits, Status.NOT_INITIALIZED)
            self._inits -= 1
            if self._inits:
                return
            self._session, teardown = None, self._teardown.pop_all()
        teardown.close()  # which waits for handlers, and they may be calling `hsa_init`

    def end(self) -> None:
        self.program.end()
        with self._lock:
            self._inits, self._session, teardown = 0, None, self._teardown.pop_all()
        with suppress(HsaError, OSError):  # what the process held has gone with it
            teardown.close()
