"""The machine's command processor: the C loop, and the thread that answers its requests."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

from rukh.engine import Engine
from rukh.engine.pointers import owned
from rukh.vgpu._native import ffi, lib


class Processor:
    def __init__(self, engine: Engine) -> None:
        native = lib.vgpu_processor_new(ffi.cast("rukh_executor *", engine.executor))
        self.native = owned(native, lib.free)
        self.alarm: int = lib.vgpu_alarm(self.native)  # see `rukh_executor`
        self._tokens = itertools.count(1)
        self._servers: dict[int, Callable[[], None]] = {}
        self._thread = threading.Thread(target=self._serve, name="rukh-firmware", daemon=True)
        self._thread.start()

    def add(self, queue: Any, serve: Callable[[], None]) -> None:
        """Starts polling a `vgpu_queue`. `serve` is called for each of its requests."""
        queue.token = next(self._tokens)
        self._servers[queue.token] = serve
        lib.vgpu_add_queue(self.native, queue)

    def remove(self, queue: Any) -> None:
        """Stops a `vgpu_queue` and its dispatch. A request already taken may still be served."""
        lib.vgpu_remove_queue(self.native, queue)
        self._servers.pop(queue.token, None)

    def wake(self) -> None:
        """Has the engine look at the doorbells now, since it polls seldom when idle."""
        lib.vgpu_wake(self.native)

    def close(self) -> None:
        lib.vgpu_processor_stop(self.native)
        self._thread.join()

    def _serve(self) -> None:
        while token := lib.vgpu_next_request(self.native):
            if serve := self._servers.get(token):
                serve()
