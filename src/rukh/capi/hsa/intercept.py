"""Intercept queues for tools in C. `stub/intercept.c` passes their packets on."""

import threading
from collections.abc import Callable
from contextlib import suppress

from rukh.capi.hsa.session import HsaCall, require
from rukh.hsa import HsaError, Queue, Status
from rukh.hsa.queue import ErrorCallback
from rukh.hsa.soft_queue import Proxy
from rukh.rpc.foreign import Pointer, Thread


class NativeQueue(Proxy):
    """A proxy whose rewriters are the program's, and run in it."""

    def __init__(
        self, c: HsaCall, create: Callable[[ErrorCallback | None], Queue], on_error: ErrorCallback
    ) -> None:
        self._lock = threading.RLock()  # keeps the state from going while the handlers use it
        self._thread = c.session.intercepts_thread
        self._ring_function = c.thread.find("rukh_hsa_intercept_ring")
        self.state = 0  # the address of its `intercept`
        super().__init__(c.runtime.resources, c.runtime.handlers, create, on_error)
        opener = c.thread.find("rukh_hsa_intercept_open")
        self.state = c.thread.call(opener, self.address, self.hardware.address)
        if not self.state:
            self.destroy()
            raise MemoryError

    def resume(self) -> None:
        with self._lock, suppress(ConnectionError):  # the program has ended
            if self.state:
                self._thread.call(self._ring_function, self.state)

    def close(self, thread: Thread) -> None:
        """Frees the stub's part."""
        with self._lock:
            state, self.state = self.state, 0
        if state:
            thread.call(thread.find("rukh_hsa_intercept_close"), state)


def hsa_amd_queue_intercept_register(
    c: HsaCall, address: int, rewriter: Pointer, data: int
) -> None:
    queue: object = c.runtime.queue_table.queues.get(address)
    if not isinstance(queue, NativeQueue):
        raise HsaError("it is no intercept queue", Status.INVALID_QUEUE)
    added = c.thread.call(c.thread.find("rukh_hsa_intercept_add"), queue.state, rewriter, data)
    require(added & 0xFFFFFFFF, Status.OUT_OF_RESOURCES)
