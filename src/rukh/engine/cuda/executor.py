"""Python's side of the executor in `native/`."""

import os
import threading
from typing import Any

from rukh.engine.cuda._native import ffi, lib
from rukh.engine.cuda.contexts import Context
from rukh.engine.cuda.driver import functions_for_c, name_of_status
from rukh.engine.cuda.gate import Gate
from rukh.engine.pointers import address_of, owned

_MESSAGE_BYTES = ffi.sizeof("rukh_message")


class Executor:
    """The C executor, which launches planned dispatches and sends the others to Python."""

    def __init__(self, base: Any) -> None:
        """`base` is a `rukh_base`, whose engine must outlive this one's use."""
        reading, self._pipe = os.pipe()
        self._messages, self._reading = os.fdopen(reading, "rb", 0), threading.Lock()
        given = ffi.cast("rukh_base *", address_of(base))
        created = lib.rukh_cuda_new(given, functions_for_c(), self._pipe)
        self.pointer = owned(created, lib.rukh_cuda_free)
        self.address = address_of(lib.rukh_cuda_executor(self.pointer))
        self.gate = Gate(lib.rukh_cuda_gate(self.pointer))
        self._streams: list[tuple[Context, Any]] = []

    def receive(self) -> Any:
        """Waits for a `rukh_message`. None after `close`."""
        with self._reading:
            if self._messages.closed or not (data := self._messages.read(_MESSAGE_BYTES)):
                self._messages.close()
                return None
        return ffi.from_buffer("rukh_message *", data)

    def add_plan(self, plan: Any) -> None:
        lib.rukh_cuda_add_plan(self.pointer, plan)

    def remove_plan(self, plan: Any) -> None:
        lib.rukh_cuda_remove_plan(self.pointer, plan)

    def open(self, task: Any, context: Context) -> Any:
        """The `rukh_stream` on which a task is to be launched, and then sealed."""
        with context.lock:
            while not (stream := lib.rukh_cuda_open(self.pointer, task, context.native)):
                self._streams.append((context, added := context.take_stream()))
                lib.rukh_cuda_add_stream(self.pointer, added)
        return stream

    def has_launch(self, since: int, until: int) -> bool:
        """Whether one that was made between those times, in nanoseconds, is still on the card."""
        return bool(lib.rukh_cuda_has_launch(self.pointer, since, until))

    def error(self) -> str:
        return f"NVIDIA's driver gave {name_of_status(lib.rukh_cuda_error(self.pointer))}"

    def close(self) -> None:
        """To be called once no queue is left. It waits for what they had cancelled."""
        self.gate.close(float("inf"))
        lib.rukh_cuda_stop(self.pointer)
        os.close(self._pipe)
        streams, self._streams = self._streams, []
        for context, stream in streams:
            context.spare_streams.append(stream)
