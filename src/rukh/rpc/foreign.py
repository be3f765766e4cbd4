"""The service's end of a stub library: a C API's calls arrive here, and reverse calls go back.

While a thread of the program waits for a call's result, it runs what the service asks of it.
`rpc/stub/stub.c` is the other end. Nothing here knows which API it carries.
"""

import errno
import itertools
import queue
import struct
import threading
from collections.abc import Callable, Iterable
from typing import Any, NewType

from rukh.engine.cpu.remote import RemoteMemory
from rukh.kfd.abi import PAGE_BYTES
from rukh.kfd.local import failure
from rukh.rpc._native import ffi, lib
from rukh.rpc.server import Call

Pointer = NewType("Pointer", int)  # an argument that must not be null

MAX_ARGUMENT_BYTES = 1 << 20  # of an array or a string
_TEXT_BYTES = lib.RUKH_STUB_TEXT
_MESSAGE = struct.Struct(f"{lib.RUKH_STUB_ARGUMENTS}Q{_TEXT_BYTES}s")
assert _MESSAGE.size == ffi.sizeof("rukh_stub_message")
_RESULT = struct.Struct(f"Q{_MESSAGE.size - 8}x")
_WORK = "rukh_work"
_WORD = (1 << 64) - 1
_LAST_ERRNO = 4095


def signed(word: int, bits: int = 64) -> int:
    return word - (word >> bits - 1 << bits)


def _message(arguments: Iterable[int], text: str = "") -> bytes:
    words = [word & _WORD for word in arguments]
    words += [0] * (lib.RUKH_STUB_ARGUMENTS - len(words))
    return _MESSAGE.pack(*words, text.encode()[: _TEXT_BYTES - 1])


class Thread:
    """A thread of the program that is inside a call. Its reverse calls fail with `OSError`."""

    def __init__(self, call: Call) -> None:
        self._call = call
        self._lock = threading.RLock()  # a callback may call the API, and that call back again
        self._dismissed = False
        self._dismissals: queue.SimpleQueue[None] = queue.SimpleQueue()

    def _ask(self, kind: int, *words: int, text: str = "", descriptor: int | None = None) -> int:
        with self._lock:
            if self._dismissed:
                raise BrokenPipeError
            return self._call.ask(kind, _message(words, text), descriptor)

    def _system_call(self, kind: int, *words: int, descriptor: int | None = None) -> int:
        result = signed(self._ask(kind, *words, descriptor=descriptor))
        if -_LAST_ERRNO <= result < 0:
            raise failure(-result)
        return result

    def call(self, function: int, *arguments: int) -> int:
        """Calls a C function. Gives the whole result register, which may be set only in part."""
        return self._ask(lib.RUKH_REVERSE_CALL, function, *arguments)

    def mmap(
        self, address: int, size: int, access: int, flags: int, file: int | None, offset: int
    ) -> int:
        """Calls mmap in the program. `file` is a descriptor of the service's."""
        words = address, size, access, flags, offset
        return self._system_call(lib.RUKH_REVERSE_MAP, *words, descriptor=file)

    def munmap(self, address: int, size: int) -> None:
        self._system_call(lib.RUKH_REVERSE_UNMAP, address, size)

    def close(self, descriptor: int) -> None:
        self._system_call(lib.RUKH_REVERSE_CLOSE, descriptor)

    def allocate(self, size: int) -> int:
        """Zeroed memory that lasts as long as the process."""
        return self._system_call(lib.RUKH_REVERSE_ALLOCATE, size)

    def find(self, name: str) -> int:
        """The address of one of the stub's functions or tables."""
        return self._ask(lib.RUKH_REVERSE_FIND, text=name)

    def environment(self) -> int:
        """The process's `environ`."""
        return self._ask(lib.RUKH_REVERSE_ENVIRONMENT)

    def give(self, descriptor: int) -> int:
        """Leaves a copy of one of this process's descriptors open there, and gives its number."""
        return self._system_call(lib.RUKH_REVERSE_KEEP, descriptor=descriptor)

    def print(self, address: int, size: int) -> None:
        """Writes text of the process's to its C `stdout`, and flushes that."""
        self._ask(lib.RUKH_REVERSE_PRINT, address, size)

    def abort(self, message: str) -> None:
        self._ask(lib.RUKH_REVERSE_ABORT, text=message)

    def start(self, ticket: int) -> None:
        self._system_call(lib.RUKH_REVERSE_START_WORKER, ticket)

    def dismiss(self) -> None:
        """Lets a worker end, once it has finished its reverse call."""
        self._dismissed = True
        self._dismissals.put(None)

    def stay(self) -> None:
        """Keeps a worker inside its call until it is dismissed."""
        self._dismissals.get()
        with self._lock:
            return


class ClientProcess:
    """One process that has called a stub."""

    def __init__(self, pid: int, memory: RemoteMemory) -> None:
        self.pid, self.memory = pid, memory
        self._lock = threading.Lock()
        self._tickets = itertools.count()
        self._expected: dict[int, queue.SimpleQueue[Thread | None]] = {}
        self._workers: set[Thread] = set()
        self._ended = False
        self._texts: dict[str, int] = {}

    def answer(self, call: Call, run: Callable[[Thread, str, list[int]], int]) -> None:
        """Has `run` carry out a call, given the function's name and arguments."""
        *arguments, text = _MESSAGE.unpack(call.data)
        name, thread, result = text.rstrip(b"\0").decode(), Thread(call), 0
        if name == _WORK:
            self._employ(thread, arguments[0])
        else:
            result = run(thread, name, arguments)
        call.value, call.data[:] = lib.RUKH_REVERSE_RETURN, _RESULT.pack(result & _WORD)

    def start_worker(self, starter: Thread) -> Thread:
        """A new thread in the program, for reverse calls that belong to no call."""
        with self._lock:
            if self._ended:
                raise BrokenPipeError
            ticket = next(self._tickets)
            arrival = self._expected[ticket] = queue.SimpleQueue()
        starter.start(ticket)
        if worker := arrival.get():
            return worker
        raise BrokenPipeError

    def _employ(self, worker: Thread, ticket: int) -> None:
        with self._lock:
            if self._ended:
                return
            self._workers.add(worker)
            self._expected.pop(ticket).put(worker)
        worker.stay()
        with self._lock:
            self._workers.remove(worker)

    def end(self) -> None:
        """Releases all who wait on the process, which has gone."""
        with self._lock:
            self._ended = True
            for arrival in self._expected.values():
                arrival.put(None)
            for worker in self._workers:
                worker.dismiss()

    def get(self, address: int, layout: str) -> tuple[Any, ...]:
        """Reads C values, given as for `struct`."""
        size = struct.calcsize(layout)
        if size > MAX_ARGUMENT_BYTES:
            raise failure(errno.EFAULT)
        return struct.unpack(layout, self.memory.read(address, size)) if size else ()

    def put(self, address: int, layout: str, *values: object) -> None:
        self.memory.write(address, struct.pack(layout, *values))

    def string(self, address: int, most: int = MAX_ARGUMENT_BYTES) -> bytes:
        """Reads a C string, whose null must come within about `most` bytes."""
        data = bytearray()
        while len(data) < most:
            start = address + len(data)
            piece, end, _ = self.memory.read(start, PAGE_BYTES - start % PAGE_BYTES).partition(
                b"\0"
            )
            data += piece
            if end:
                return bytes(data)
        raise failure(errno.EFAULT)

    def text(self, address: int) -> str:
        return self.string(address).decode(errors="replace")

    def constant(self, thread: Thread, text: str) -> int:
        """The address of a C string that the program may keep."""
        if text not in self._texts:
            address = thread.allocate(len(text.encode()) + 1)
            self.memory.write(address, text.encode())
            self._texts[text] = address
        return self._texts[text]

    def variables(self, thread: Thread) -> dict[str, str]:
        """The environment as it is now, which /proc does not show."""
        found = {}
        if start := thread.environment():
            for slot in itertools.count(start, 8):
                if not (entry := self.get(slot, "Q")[0]):
                    break
                name, _, value = self.text(entry).partition("=")
                found[name] = value
        return found
