"""One process's platform, the handles that it knows objects by, and what every call needs."""

import mmap
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from rukh.hsa import Runtime
from rukh.opencl import cl
from rukh.opencl.buffer import Buffer
from rukh.opencl.errors import OpenClError, require
from rukh.opencl.event import Event
from rukh.opencl.heap import Watcher
from rukh.opencl.kernel import Kernel
from rukh.opencl.platform import Context, Device, Platform
from rukh.opencl.program import Program
from rukh.opencl.queue import Command, CommandQueue
from rukh.opencl.shared import Shared
from rukh.opencl.transfers import Rectangle
from rukh.service import foreign
from rukh.service._native import ffi, lib
from rukh.service.foreign import Thread
from rukh.service.opencl.arguments import ArgumentBlock, Blocks

_Object = TypeVar("_Object")
_OBJECT = struct.Struct("QIIQQ")
assert _OBJECT.size == ffi.sizeof("rukh_cl_object")
# A handle is used again only after this many others have been freed, so a stale one is noticed.
_QUARANTINE = 1 << 16

# Each kind's number in the stub, and the error for a handle that is not of it.
_KINDS: dict[type, tuple[int, int]] = {
    Platform: (lib.RUKH_CL_PLATFORM, cl.INVALID_PLATFORM),
    Device: (lib.RUKH_CL_DEVICE, cl.INVALID_DEVICE),
    Context: (lib.RUKH_CL_CONTEXT, cl.INVALID_CONTEXT),
    CommandQueue: (lib.RUKH_CL_QUEUE, cl.INVALID_COMMAND_QUEUE),
    Buffer: (lib.RUKH_CL_BUFFER, cl.INVALID_MEM_OBJECT),
    Program: (lib.RUKH_CL_PROGRAM, cl.INVALID_PROGRAM),
    Kernel: (lib.RUKH_CL_KERNEL, cl.INVALID_KERNEL),
    Event: (lib.RUKH_CL_EVENT, cl.INVALID_EVENT),
}

# What a `clGet...Info` gives for each name. Those that cost something or may fail are functions.
Answers = Mapping[int, bytes | Callable[[], bytes]]


def u32(*values: int) -> bytes:
    return struct.pack(f"{len(values)}I", *(value & 0xFFFFFFFF for value in values))


def u64(*values: int) -> bytes:
    return struct.pack(f"{len(values)}Q", *values)


def text(value: str) -> bytes:
    return value.encode(errors="replace") + b"\0"


class Session:
    def __init__(
        self,
        runtime: Runtime,
        program: foreign.Program,
        worker: Thread,
        products: Mapping[int, str],
        say: Callable[[str], None],
        watcher: Watcher | None,
    ) -> None:
        """`worker` runs the errands of queues' threads. `products` has names by gpu_id."""
        self.program, self.products, self._worker = program, products, worker
        self.platform = Platform(runtime, self._print, say, watcher)
        self.callers = threading.local()  # has `thread` on one that is answering a call
        self.blocks = Blocks(program)
        self.arguments: dict[Kernel, ArgumentBlock] = {}
        self.device_answers: dict[Device, Answers] = {}
        self.objects: dict[int, object] = {}
        self.handles: dict[object, int] = {None: 0}
        self._lock = threading.Lock()
        table, self._dispatch = worker.find("rukh_objects"), worker.find("rukh_dispatch")
        self._fresh = iter(range(table, table + lib.RUKH_CL_OBJECTS * _OBJECT.size, _OBJECT.size))
        self._freed: deque[int] = deque()
        # These get the same handles in every session, so a child of fork can use its parent's.
        for lasting in (self.platform, *self.platform.devices):
            self.give(lasting)

    def give(self, thing: object, arguments: ArgumentBlock | None = None) -> int:
        """A handle for a new object. The caller's hold becomes the program's one reference."""
        with self._lock:
            handle = 0 if len(self._freed) > _QUARANTINE else next(self._fresh, 0)
            if not handle:
                require(self._freed, cl.OUT_OF_HOST_MEMORY)
                handle = self._freed.popleft()
        self.objects[handle], self.handles[thing] = thing, handle
        block = (arguments.count, arguments.address) if arguments else (0, 0)
        record = _OBJECT.pack(self._dispatch, _KINDS[type(thing)][0], 1, *block)
        self.program.memory.write(handle, record)
        if isinstance(thing, Shared):
            thing.destructors.append(partial(self._forget, thing))
        return handle

    def _forget(self, thing: Shared) -> None:
        del self.objects[handle := self.handles.pop(thing)]
        with suppress(OSError):  # the program has ended
            self.program.memory.write(handle, _OBJECT.pack(self._dispatch, 0, 0, 0, 0))
        self._freed.append(handle)

    def find(self, kind: type[_Object], handle: int) -> _Object:
        found = self.objects.get(handle)
        if not isinstance(found, kind):
            raise OpenClError(_KINDS[kind][1])
        return found

    def references(self, thing: Shared) -> bytes:
        record = self.program.memory.read(self.handles[thing], _OBJECT.size)
        return u32(_OBJECT.unpack(record)[2])

    @property
    def _thread(self) -> Thread:
        return getattr(self.callers, "thread", None) or self._worker

    def call_back(self, function: int, *arguments: int) -> None:
        """On the calling thread of the program, or outside a call on one of the driver's own."""
        with suppress(ConnectionError):
            self._thread.call(function, *arguments)

    def on_destruction(self, thing: Shared, callback: int, data: int) -> None:
        thing.destructors.append(partial(self.call_back, callback, self.handles[thing], data))

    def with_copy(self, data: bytes, use: Callable[[int], object]) -> None:
        """Gives `use` the address of a copy in the program, which ends with a null."""
        thread, size = self._thread, len(data) + 1
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        with suppress(ConnectionError, ProcessLookupError):
            address = thread.mmap(0, size, mmap.PROT_READ | mmap.PROT_WRITE, flags, None, 0)
            self.program.memory.write(address, data)
            use(address)
            thread.munmap(address, size)

    def _print(self, data: bytes) -> None:
        self.with_copy(data, lambda address: self._thread.print(address, len(data)))


class Query(NamedTuple):
    """The four arguments that end a `clGet...Info`."""

    name: int
    size: int
    value: int
    size_result: int


class Order(NamedTuple):
    """The three arguments of a `clEnqueue...` that give its wait list and take its event."""

    waits: Sequence[Event]
    event_result: int


class Sides(NamedTuple):
    """The seven arguments of a `clEnqueue...Rect` that give two origins, a region and pitches."""

    first: Rectangle
    second: Rectangle


class Caller(NamedTuple):
    """One call: the first argument of every function."""

    session: Session
    program: foreign.Program
    thread: Thread

    def handles(self, *things: object) -> bytes:
        return u64(*map(self.session.handles.__getitem__, things))

    def words(self, count: int, address: int) -> tuple[int, ...]:
        """An array of pointers or sizes. With no count, there must be no array."""
        require(bool(count) == bool(address), cl.INVALID_VALUE)
        return self.program.get(address, f"{count}Q")

    def find_each(self, kind: type[_Object], count: int, address: int) -> list[_Object]:
        return [self.session.find(kind, handle) for handle in self.words(count, address)]

    def order(self, count: int, address: int, event_result: int) -> Order:
        try:
            return Order(
                self.find_each(Event, count, address) if count or address else (), event_result
            )
        except (OpenClError, OSError):
            raise OpenClError(cl.INVALID_EVENT_WAIT_LIST) from None

    def sides(self, *words: int) -> Sides:
        first, second, region = (self.words(3, address) for address in words[:3])
        return Sides(
            Rectangle.of(first, region, *words[3:5]), Rectangle.of(second, region, *words[5:])
        )

    def properties(self, address: int, known: Iterable[int], invalid: int) -> list[int]:
        """Pairs of a name and a value, and the zero that ends them; nothing for a null list."""
        found: list[int] = []
        while address and (name := self.program.get(address + 8 * len(found), "Q")[0]):
            require(name in known and name not in found[::2], invalid)
            found += self.program.get(address + 8 * len(found), "2Q")
        return [*found, 0] if address else []

    def answer(self, query: Query, answers: Answers) -> None:
        require(query.name in answers, cl.INVALID_VALUE)
        answer = answers[query.name]
        data = answer() if callable(answer) else answer
        if query.value:
            require(query.size >= len(data), cl.INVALID_VALUE)
            self.program.memory.write(query.value, data)
        if query.size_result:
            self.program.put(query.size_result, "Q", len(data))

    def list_handles(self, handles: Sequence[int], room: int, array: int, count: int) -> None:
        """Fills in whichever the program has asked for."""
        if array:
            self.program.memory.write(array, u64(*handles[:room]))
        if count:
            self.program.put(count, "I", len(handles))

    def enqueue(self, queue: CommandQueue, command: Command, order: Order, blocks: int = 0) -> None:
        event = queue.enqueue(command, order.waits)
        try:
            if blocks and (status := event.wait()):
                raise OpenClError(status)
            if order.event_result:
                self.program.put(order.event_result, "Q", self.session.give(event.hold()))
        finally:
            event.drop()
