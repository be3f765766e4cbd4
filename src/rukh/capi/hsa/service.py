"""Turns the stub's calls into calls of the functions beside this file, and errors into statuses.

Each function has its C name. Its annotations say what to make of each argument: an `int` stays as
it is, a `Pointer` must not be null, a named tuple stands for its fields, and any other type is
looked up by its handle. If its result has a `deliver` method, that takes the remaining arguments.
"""

import errno
import pkgutil
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from rukh.capi.hsa.constants import NAMES
from rukh.capi.hsa.executables import Executable
from rukh.capi.hsa.intercept import NativeQueue
from rukh.capi.hsa.pc_sampling import Sampling
from rukh.capi.hsa.session import HsaCall, Session, require, status_name
from rukh.capi.hsa.tools import Tools
from rukh.capi.stub_service import User, annotations
from rukh.hsa import HsaError, Status
from rukh.rpc.foreign import Pointer, Thread
from rukh.text import say

_EVENT_BYTES = 32

SERVED: dict[str, Callable[..., Any]] = {
    name: function
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name not in ("service", "_hsa")
    for name, function in vars(import_module(f"{__package__}.{module.name}")).items()
    if name.startswith(("hsa_", "rukh_hsa_"))
}


def _convert(c: HsaCall, kinds: list[Any], words: Iterator[int]) -> Iterator[object]:
    for kind in kinds:
        if kind is HsaCall:
            yield c
        elif hasattr(kind, "_fields"):
            yield kind(*_convert(c, annotations(kind)[0], words))
        else:
            word = next(words)
            require(word or kind is not Pointer)
            yield word if kind in (int, Pointer) else c.session.find(kind, word)


def _serve(c: HsaCall, function: Callable[..., Any], words: Iterator[int]) -> Any:
    kinds, result = annotations(function)
    values = list(_convert(c, kinds, words))
    if not hasattr(result, "deliver"):
        return function(*values)
    last = list(_convert(c, annotations(result.deliver)[0], words))
    return function(*values).deliver(*last)


def _stop_handlers(thread: Thread, session: Session | None, afterwards: ExitStack) -> None:
    """Stops the stub's signal handlers. `afterwards` waits for one that is running."""
    running = thread.call(thread.find("rukh_hsa_stop_handlers"))
    if running:
        afterwards.callback(thread.call, thread.find("pthread_join"), running, 0)
    if session and session.handlers_signal:
        session.handlers_signal.add(1)


def _stop_sampling(session: Session) -> None:
    for sampling in session.all(Sampling):
        sampling.close()


class HsaUser(User):
    """One process, across any number of sessions."""

    _inits = 0
    _session: Session | None = None
    _tools: Tools | None = None
    _event_record = 0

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

    def _dispatch(self, thread: Thread, name: str, arguments: list[int]) -> Any:
        if name == "hsa_init":
            return self._init(thread)
        if name == "hsa_shut_down":
            return self._shut_down(thread)
        if name == "hsa_status_string":  # which programs use to report that `hsa_init` failed
            status, result = arguments[:2]
            require(result and ("STATUS", status) in NAMES)
            return self.program.put(result, "Q", self.program.constant(thread, status_name(status)))
        if (session := self._session) is None:
            return Status.NOT_INITIALIZED
        if name not in SERVED:
            self.say_once(f"the runtime does not support {name}")
            return Status.ERROR
        c = HsaCall(session, session.runtime, self.program, thread)
        return _serve(c, SERVED[name], iter(arguments))

    def _init(self, thread: Thread) -> None:
        with self._lock:
            if not self._inits:
                try:
                    self._start(thread)
                except HsaError as error:
                    say(f"hsa_init failed: {error}")
                    raise
            self._inits += 1
            if self._inits == 1 and self._tools:
                self._tools.load(thread)

    def _start(self, thread: Thread) -> None:
        program, machine = self.program, self.driver.machine
        self._event_record = self._event_record or thread.allocate(_EVENT_BYTES)
        cards = {gpu.gpu_id: gpu for gpu in machine.gpus}
        with ExitStack() as teardown:
            intercepts, errors = (self.start_worker(thread, teardown) for _ in range(2))
            code_list = thread.call(thread.find("rukh_hsa_code_list"))
            runtime = self.open_runtime(thread, teardown, code_list)
            self._session = Session(runtime, program, cards, intercepts, errors, self._event_record)
            self._tools = Tools(self._session)
            teardown.callback(_stop_sampling, self._session)
            self._teardown = teardown.pop_all()

    def _shut_down(self, thread: Thread) -> None:
        # It closes outside the lock: it waits for handlers, and they may be calling `hsa_init`.
        with ExitStack() as afterwards, self._lock:
            require(self._inits, Status.NOT_INITIALIZED)
            session, started = self._session, self._tools
            if self._inits == 1 and session and started:
                self._tools = None
                started.unload(thread, afterwards)
                for queue in list(session.runtime.queue_table.queues.values()):
                    if isinstance(queue, NativeQueue):
                        queue.close(thread)
            self._inits = max(self._inits - 1, 0)  # a tool may have called this
            if not self._inits:
                self._session = None
                afterwards.enter_context(self._teardown.pop_all())
                _stop_handlers(thread, session, afterwards)
                thread.call(thread.find("rukh_hsa_forget_pools"))
                if session:
                    afterwards.callback(session.announce_shutdown, thread)
                    for executable in session.all(Executable):
                        executable.hide_from_debuggers(thread)

    def end(self) -> None:
        with self._lock:
            self._inits, self._session, teardown = 0, None, self._teardown.pop_all()
        with suppress(HsaError, OSError):  # what the process held has gone with it
            teardown.close()
