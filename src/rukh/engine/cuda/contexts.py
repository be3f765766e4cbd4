"""The card's contexts, in which kernels are loaded and streams run.

NVIDIA's driver loads code only once all of a context's kernels have ended, and launches nothing
there meanwhile. One of those may be waiting for the new kernel. So if the main context stays busy,
the code goes to another, with which the card shares its time. All contexts see the same memory.
"""

import ctypes
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from typing import Any

from rukh.engine.cuda._native import ffi, lib
from rukh.engine.cuda.abi import ENTRY_BYTES, WARP
from rukh.engine.cuda.driver import Card, CudaError, cu, open_card
from rukh.engine.cuda.gate import Gate
from rukh.engine.cuda.translation import SYMBOL, Translation

_PATIENCE_SECONDS = 0.1  # for the main context's kernels to end


class Program:
    """A translation, with its machine code for the card."""

    def __init__(self, translation: Translation, image: bytes) -> None:
        self.translation, self.image = translation, image
        self.functions: dict[Context, Any] = {}  # where it has been loaded


class Context:
    """A CUDA context, with its streams. Loading a program into it waits for its kernels."""

    def __init__(self, card: Card, handle: Any, when_idle: deque[Callable[[], None]]) -> None:
        self._card, self._handle, self._when_idle = card, handle, when_idle
        self.native = ffi.new("rukh_context *", {"handle": ffi.cast("void *", int(handle))})
        self.lock = threading.Lock()  # whoever closes the gate, or passes it from Python, has it
        self._gate = Gate(ffi.addressof(self.native, "gate"))
        self.spare_streams: list[Any] = []  # freeing one would wait for every kernel
        self._local_bytes = 0  # that the driver has ready for each thread

    @contextmanager
    def idle(self, patience: float) -> Iterator[bool]:
        """Gives whether its kernels have ended in so many seconds. If so, none starts meanwhile."""
        with ExitStack() as held:
            if is_idle := self.lock.acquire(timeout=patience):
                held.callback(self.lock.release)
                is_idle = self._gate.close(patience)
                held.callback(self._gate.open)
            yield is_idle

    def has(self, programs: Sequence[Program]) -> bool:
        return all(self in program.functions for program in programs)

    def load(self, programs: Sequence[Program], patience: float) -> bool:
        """False if its kernels did not end in time."""
        with self.idle(patience) as is_idle, self._card.within(self._handle):
            for program in programs if is_idle else ():
                if self not in program.functions:
                    program.functions[self] = self._load(program)
        return is_idle

    def _load(self, program: Program) -> Any:
        call, attribute = self._card.call, cu.CUfunction_attribute
        module = call(cu.cuModuleLoadData, program.image)
        unload = partial(self._unload, module)
        weakref.finalize(program, self._when_idle.append, unload).atexit = False
        function = call(cu.cuModuleGetFunction, module, SYMBOL.encode())
        most_shared = attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(cu.cuFuncSetAttribute, function, most_shared, self._card.shared_bytes)
        local = call(cu.cuFuncGetAttribute, attribute.CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function)
        if local > self._local_bytes:
            self._launch_stopped(function)
            self._local_bytes = local
        return function

    def _launch_stopped(self, function: Any) -> None:
        """Has the driver find the kernel's local memory now, which also waits for the others."""
        card, stream = self._card, cu.CUstream(cu.CU_STREAM_PER_THREAD)
        memory, binding = card.allocate(2 * ENTRY_BYTES), ffi.new("rukh_binding *")
        binding.parameters = {"map": memory, "mappings": 1, "control": memory + ENTRY_BYTES}
        card.write(binding.parameters.control, b"\1")
        given = ctypes.c_void_p(int(ffi.cast("uintptr_t", binding)))
        card.call(
            cu.cuLaunchKernel, function, *[1] * 3, WARP, 1, 1, 0, stream, ctypes.addressof(given), 0
        )
        card.free(memory)

    def _unload(self, module: Any) -> None:
        with self._card.within(self._handle):
            self._card.call(cu.cuModuleUnload, module)

    def resident_groups(self, function: Any, threads: int, shared_bytes: int) -> int:
        """How many workgroups of a kernel the card can hold at once."""
        with self._card.within(self._handle):
            occupancy = cu.cuOccupancyMaxActiveBlocksPerMultiprocessor
            each = self._card.call(occupancy, function, threads, shared_bytes)
        return int(each * self._card.multiprocessors)

    def take_stream(self) -> Any:
        """A `rukh_stream`, which is to go back to `spare_streams`."""
        with suppress(IndexError):
            return self.spare_streams.pop()
        card, stream = self._card, ffi.new("rukh_stream *", {"context": self.native})
        with self._card.within(self._handle):
            handle = card.call(cu.cuStreamCreate, cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
            stream.handle = ffi.cast("void *", int(handle))
            for n in range(lib.RUKH_STREAM_DEPTH):
                event = card.call(cu.cuEventCreate, cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
                stream.events[n] = ffi.cast("void *", int(event))
        stream.control = card.allocate(ffi.sizeof("rukh_control"))
        stream.mailbox = ffi.cast("rukh_mailbox *", card.new_page(ffi.sizeof("rukh_mailbox")))
        stream.mailbox.state = lib.RUKH_IDLE
        return stream


class Contexts:
    """All of a process's engines share them."""

    def __init__(self, card: Card) -> None:
        self.card = card
        self.when_idle: deque[Callable[[], None]] = deque()  # calls that would wait for kernels
        self.main = Context(card, card.context, self.when_idle)
        self._others: list[Context] = []

    def place(self, programs: Sequence[Program]) -> Context:
        """A context in which they are all loaded: if possible, the main one."""
        others = self._others.copy()
        holder = next((context for context in others if context.has(programs)), None)
        if self.main.has(programs) or self.main.load(programs, 0 if holder else _PATIENCE_SECONDS):
            return self.main
        if holder := holder or next((it for it in others if it.load(programs, 0)), None):
            return holder
        handle = self.card.new_context()
        added = Context(self.card, handle, self.when_idle)
        added.load(programs, 0)
        self._others.append(added)
        return added

    def tidy(self) -> None:
        """Makes the calls of `when_idle`, if no kernel is on the card."""
        with ExitStack() as held, suppress(CudaError):  # after an error of the card's, all fail
            contexts = [self.main, *self._others] if self.when_idle else []
            if all(held.enter_context(context.idle(0)) for context in contexts):
                while contexts and self.when_idle:
                    self.when_idle.popleft()()


@cache
def open_contexts() -> Contexts:
    return Contexts(open_card())
