"""Tool libraries: loading them into the program, and telling them what the runtime does."""

import itertools
import struct
import threading
from contextlib import ExitStack, suppress

from rukh.capi.hsa.session import HsaCall, Session, require
from rukh.hsa import GpuAgent, Queue, Status
from rukh.hsa.blit import Blit
from rukh.hsa.tools import is_python
from rukh.rpc.foreign import Pointer, Thread
from rukh.text import say

_RTLD_LAZY = 1
_LINE_BYTES = 256
_REGISTER = "librocprofiler-register.so.0"
_TOOLS_TABLE = 48  # the offset of `tools_` in an `HsaApiTable`
_VERSION_BYTES = 16  # with which every table begins
_SCRATCH_EVENT = struct.Struct("I4xQI4x3Q")  # the longest; the others are its beginning


class Tools:
    """The tool libraries of one session. `rukh.hsa.tools` loads the tools in Python."""

    def __init__(self, session: Session) -> None:
        self._session, self._program = session, session.program
        self._environment = session.runtime.environment
        self._table = self._event = 0
        self._event_lock = threading.RLock()
        self._started: list[int] = []  # libraries, by dlopen's handle

    def _call(self, thread: Thread, function: str | int, *arguments: str | int) -> int:
        words = [self._program.constant(thread, a) if isinstance(a, str) else a for a in arguments]
        return thread.call(thread.find(function) if isinstance(function, str) else function, *words)

    def load(self, thread: Thread) -> None:
        # The child of a fork has its parent's replacements, which must not be wrapped again.
        self._table = self._call(thread, "rukh_hsa_reset_table")
        self._session.runtime.scratch.observers.append(self._on_scratch)
        registered = self._environment.use_register and self._register(thread)
        if registered and not self._environment.tools_beside_register:
            return
        failed = list(self._session.runtime.failed_tools)
        tried = set()
        for name, library in self._libraries(thread, failed):
            on_load = self._call(thread, "dlsym", library, "OnLoad")
            if on_load in tried:
                pass
            elif on_load and self._start(thread, on_load, failed):
                self._started.append(library)
                tried.add(on_load)
                continue
            else:
                failed.append(name)
                tried.add(on_load or library)
            self._call(thread, "dlclose", library)

    def _register(self, thread: Thread) -> bool:
        """Whether rocprofiler-register is there, and has a tool that takes the table."""
        if not (library := self._call(thread, "dlopen", _REGISTER, _RTLD_LAZY)):
            self._call(thread, "dlerror")  # which the program must not find later
            return False
        register, explain = (
            self._call(thread, "dlsym", library, f"rocprofiler_register_{name}")
            for name in ("library_api_table", "error_string")
        )
        if not (register and explain):
            return False
        tables, get_version = thread.allocate(16), thread.find("rukh_hsa_version")
        self._program.put(tables, "Q", self._table)
        version = thread.call(get_version) & 0xFFFFFFFF
        status = self._call(thread, register, "hsa", get_version, version, tables, 1, tables + 8)
        if (status := status & 0xFFFFFFFF) and self._environment.report_register_failure:
            cause = self._program.text(thread.call(explain, status))
            say(f"rocprofiler-register returned status {status}: {cause}")
        return not status

    def _libraries(self, thread: Thread, failed: list[str]) -> list[tuple[str, int]]:
        """The libraries' names and handles, in the order in which to start them."""
        paths = (self._call(thread, "rukh_hsa_loaded_tool", n) for n in itertools.count())
        loaded = []
        for path in list(itertools.takewhile(bool, paths)):
            if library := self._call(thread, "dlopen", path, _RTLD_LAZY):
                if priority := self._call(thread, "dlsym", library, "HSA_AMD_TOOL_PRIORITY"):
                    loaded.append(
                        (self._program.get(priority, "I"), self._program.text(path), library)
                    )
                else:
                    self._call(thread, "dlclose", library)
        named = []
        for name in itertools.filterfalse(is_python, self._environment.tools):
            if library := self._call(thread, "dlopen", name, _RTLD_LAZY):
                named.append((name, library))
                continue
            failed.append(name)
            cause = self._program.text(self._call(thread, "dlerror"))
            if self._environment.report_tool_failures:
                say(f"the tool {name!r} failed to load: {cause}")
        return named + [(name, library) for _, name, library in sorted(loaded, key=lambda e: e[0])]

    def _start(self, thread: Thread, on_load: int, failed: list[str]) -> bool:
        names = [self._program.constant(thread, name) for name in failed]
        array = thread.allocate(8 * len(names)) if names else 0
        if names:
            self._program.put(array, f"{len(names)}Q", *names)
        (major,) = self._program.get(self._table, "I")
        return bool(thread.call(on_load, self._table, major, len(names), array) & 0xFF)

    def unload(self, thread: Thread, afterwards: ExitStack) -> None:
        """The libraries stay until `afterwards` closes, since a handler may be running in one."""
        while self._started:
            library = self._started.pop()
            afterwards.callback(self._call, thread, "dlclose", library)
            if on_unload := self._call(thread, "dlsym", library, "OnUnload"):
                thread.call(on_unload)
        self._call(thread, "rukh_hsa_reset_table")

    def _on_scratch(self, kind: int, queue: int, *details: int) -> None:
        session, program = self._session, self._program
        with suppress(OSError), self._event_lock:  # the program may have ended
            (table,) = program.get(self._table + _TOOLS_TABLE, "Q")
            if function := program.get(table + _VERSION_BYTES + 8 * (kind - 1), "Q")[0]:
                self._event = self._event or session.errors_thread.allocate(_SCRATCH_EVENT.size)
                record = _SCRATCH_EVENT.pack(
                    kind, session.runtime.queue_table.public_address(queue), *details
                )
                program.memory.write(self._event, record)
                session.errors_thread.call(function, self._event)


def hsa_amd_runtime_queue_create_register(c: HsaCall, notifier: Pointer, data: int) -> None:
    session = c.session

    def notify(queue: Queue) -> None:
        session.runtime.queue_table.queues[queue.address] = queue
        session.errors_thread.call(notifier, queue.address, session.handle(queue.agent), data)

    require(c.runtime.on_own_queue is None, Status.ERROR)
    c.runtime.on_own_queue = notify


def hsa_amd_enable_logging(c: HsaCall, flags: Pointer, file: int) -> None:
    """The one flag asks for a line on each copy or fill that runs as a kernel."""
    thread = c.session.errors_thread
    line, print_line = thread.allocate(_LINE_BYTES), thread.find("rukh_hsa_print")
    lock = threading.Lock()

    def log(gpu: GpuAgent, job: Blit) -> None:
        text = (
            f"rukh: {job.kernel} on node {gpu.node_id}: "
            f"{job.size} bytes to {job.target:#x} from {job.source:#x}\n"
        )
        with lock:
            c.program.put(line, f"{_LINE_BYTES}s", text.encode())
            thread.call(print_line, line, file)

    c.runtime.copies.on_blit = log if c.program.get(flags, "B")[0] & 1 else None
