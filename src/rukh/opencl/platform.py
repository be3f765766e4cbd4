"""The platform, its devices, and contexts."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rukh.hsa import GpuAgent, Runtime
from rukh.opencl import cl
from rukh.opencl.errors import require
from rukh.opencl.heap import Heap, Watcher
from rukh.opencl.shared import Shared

if TYPE_CHECKING:
    from rukh.opencl.buffer import Buffer
    from rukh.opencl.queue import CommandQueue

DEFAULT_GROUP_SIZE = 256  # as on AMD's runtime, a kernel must ask for a larger one


@dataclass(frozen=True, eq=False)
class Device:
    agent: GpuAgent

    @property
    def max_allocation(self) -> int:
        return self.agent.local_pool.size * 85 // 100 & ~0xFFF  # the share that AMD's allows


class Platform:
    """One process's. `output` takes what kernels print, and `say` diagnostics."""

    def __init__(
        self,
        runtime: Runtime,
        output: Callable[[bytes], None],
        say: Callable[[str], None],
        watcher: Watcher | None = None,
    ) -> None:
        self.runtime, self.output, self.say = runtime, output, say
        self.heap = Heap(runtime, watcher, self._settle)
        self.devices = [Device(agent) for agent in runtime.gpus]
        self.lock = threading.RLock()  # of every event and queue
        self.settled = threading.Condition(self.lock)  # an event has ended
        self.closed = False
        self.threads: dict[threading.Thread, Callable[[], None]] = {}  # each with what wakes it
        self.queues: set[CommandQueue] = set()
        # Whether checks, tools or the program's destructors see each command start and end.
        self.is_watched = bool(watcher or runtime.environment.tools)
        runtime.fault_handlers.append(self._on_fault)

    def _on_fault(self, _: object) -> bool:
        """The commands that it ends say so themselves."""
        self._alert_queues()
        return True

    def watch(self) -> None:
        with self.lock:
            self._settle()  # the program may know that these have finished
            self.is_watched = True
            self._alert_queues()

    def keep(self, things: Sequence[Shared]) -> None:
        """Holds objects until the launches that the stub has submitted so far have finished."""
        with self.lock:
            for queue in list(self.queues):
                if queue.direct and not queue.failed:
                    queue.direct.keep(things)

    def _settle(self) -> None:
        with self.lock:
            for queue in list(self.queues):
                queue.settle()

    def _alert_queues(self) -> None:
        with self.lock:
            for queue in list(self.queues):
                queue.alert()

    def close(self) -> None:
        """Abandons all commands, and ends all waits for them."""
        self.closed = True
        with self.lock:
            self.settled.notify_all()
            threads = dict(self.threads)
            for wake in threads.values():
                wake()
        for thread in threads:
            thread.join()

    def devices_of_type(self, kinds: int) -> list[Device]:
        known = cl.DEVICE_TYPE_DEFAULT | cl.DEVICE_TYPE_CPU | cl.DEVICE_TYPE_GPU
        known |= cl.DEVICE_TYPE_ACCELERATOR | cl.DEVICE_TYPE_CUSTOM
        require(kinds & known, cl.INVALID_DEVICE_TYPE)
        count = None if kinds & cl.DEVICE_TYPE_GPU else kinds & cl.DEVICE_TYPE_DEFAULT
        require(self.devices[:count], cl.DEVICE_NOT_FOUND)
        return self.devices[:count]


class Context(Shared):
    """`notify` is told why a command has failed."""

    def __init__(
        self,
        platform: Platform,
        devices: Sequence[Device],
        properties: Sequence[int],
        notify: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.platform, self.properties, self.notify = platform, properties, notify
        self.devices = list(dict.fromkeys(devices))
        self.shared_memory: dict[int, Buffer] = {}  # by address
