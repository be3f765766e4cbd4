"""An executor by which another engine gets dispatches from the CPU engine's rings."""

import os
from typing import Any

from rukh.engine.cpu._native import ffi, lib
from rukh.engine.cpu.engine import CpuEngine
from rukh.engine.pointers import address_of

_MESSAGE_BYTES: int = ffi.sizeof("rukh_message")


class Relay:
    """Each `dispatch` here is a `rukh_dispatch`."""

    def __init__(self, cpu: CpuEngine) -> None:
        reading, writing = os.pipe()
        self._messages, self._pipe = os.fdopen(reading, "rb", 0), writing
        self._native = ffi.new("rukh_relay *")
        lib.rukh_relay_init(self._native, cpu.native, writing)
        self.executor = address_of(self._native)

    def receive(self) -> tuple[Any, bool] | None:
        """Waits for a dispatch, and says whether it is to be cancelled. None after `close`."""
        if self._messages.closed or not (data := self._messages.read(_MESSAGE_BYTES)):
            self._messages.close()
            return None
        message = ffi.from_buffer("rukh_message *", data)
        return message.dispatch, bool(message.cancels)

    def finish(self, dispatch: Any) -> bool:
        """Reports its end. True if its queue has at once reused it for the next dispatch."""
        return bool(lib.rukh_relay_finish(self._native, dispatch))

    def settle(self) -> None:
        """Waits for any `finish` that may be using a mapping."""
        lib.rukh_relay_settle(self._native)

    def give_back(self, dispatch: Any, ended: int) -> None:
        """Starts it on the CPU. In place of calling its `done`, that writes to the eventfd."""
        lib.rukh_relay_back(self._native, dispatch, ended)

    def cancel_on_cpu(self, dispatch: Any) -> None:
        self._native.cpu.cancel(self._native.cpu, dispatch)

    def close(self) -> None:
        os.close(self._pipe)
