"""One process's runtime, from `hsa_init` to `hsa_shut_down`."""

import os
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from typing import Self

from rukh.codeobj.code_object import CodeObject
from rukh.hsa import loader
from rukh.hsa.agent import GpuAgent
from rukh.hsa.clock import Clocks
from rukh.hsa.copies import Copies
from rukh.hsa.core_dump import CoreDump
from rukh.hsa.discovery import discover
from rukh.hsa.environment import Environment
from rukh.hsa.events import Events
from rukh.hsa.handlers import Handlers
from rukh.hsa.held_memory import HeldMemory
from rukh.hsa.intercept import InterceptQueue
from rukh.hsa.loader import Executable
from rukh.hsa.memory import Memory
from rukh.hsa.monitor import FaultHandler, GpuReset, MemoryFault, Monitor
from rukh.hsa.queue import MIN_PACKETS, ErrorCallback, Queue, QueueResources
from rukh.hsa.queue_table import QueueTable
from rukh.hsa.scratch import ScratchPolicy
from rukh.hsa.signal import Condition, Signals
from rukh.hsa.status import HsaError, require
from rukh.hsa.svm import Svm
from rukh.hsa.tools import Table, python_tools
from rukh.hsa.traps import Traps
from rukh.hsa.virtual_memory import VirtualMemory
from rukh.kfd import Client, abi

_COOPERATIVE_PACKETS = 4096


class Runtime:
    """Owns the client from now on. `variables` is the environment of the client's process.

    `code_list` is where that process lists its loaded code for debuggers, if it does.
    """

    def __init__(
        self, client: Client, variables: Mapping[str, str] = os.environ, code_list: int = 0
    ) -> None:
        self.client = client
        self.fault_handlers: list[FaultHandler] = []
        self.load_observers: list[Callable[[Executable], None]] = []
        self.on_own_queue: Callable[[Queue], object] | None = None  # one that it makes for itself
        self.queue_table = QueueTable()
        self._utility_lock = threading.Lock()
        self._utility_queues: dict[GpuAgent, Queue] = {}
        self._monitor: Monitor | None = None
        with ExitStack() as teardown:
            # Closing the driver ends the GPUs' use of memory, so the host's mappings go after it.
            mappings = teardown.enter_context(ExitStack())
            teardown.callback(client.close)

            self.environment = Environment(variables)
            self.cpus, self.gpus, self.skipped = discover(client, self.environment)
            self.memory = Memory(client, self.cpus, self.gpus)
            mappings.callback(self.memory.release_addresses)
            self.svm = Svm(client, self.cpus, self.gpus, self.environment.use_svm)
            self.held_memory = HeldMemory(self.memory)
            self.virtual_memory = VirtualMemory(client, self.memory)
            mappings.callback(self.virtual_memory.release_addresses)

            # The driver takes its page of mailboxes through a GPU. With none, waits poll.
            host = self.cpus[0]
            events = Events(client, self.memory, host.kernarg_pool) if self.gpus else None
            self.signals = Signals(client, self.memory, host.fine_grained_pool, events)
            traps = Traps(client, self.memory, self.gpus, code_list)
            teardown.callback(traps.close)
            self.core_dump = CoreDump(client, traps)
            self.scratch = ScratchPolicy(self.environment)
            self.resources = QueueResources(
                client, self.environment, self.memory, self.signals, traps, self.scratch
            )
            self.memory.on_shortage = self.resources.reclaim_scratch
            mappings.callback(self._release_doorbells)
            teardown.callback(self._destroy_queues)
            if events:
                gpus = {gpu.node.gpu_id: gpu for gpu in self.gpus}
                self._monitor = Monitor(
                    events, gpus, self.resources, self.fault_handlers, self.core_dump
                )
                teardown.callback(self._monitor.stop)
            self.clocks = Clocks(client)
            self.handlers = Handlers(self.signals)
            teardown.callback(self.handlers.stop)
            self.copies = Copies(
                self.resources,
                self.virtual_memory,
                self.clocks,
                self.fault_of,
                self.load,
                self._create_own_queue,
            )
            teardown.callback(self.copies.stop)
            self.failed_tools = teardown.enter_context(
                python_tools(self._table(), self.environment)
            )
            self._teardown = teardown.pop_all()

    def _table(self) -> Table:
        places = {
            self: ("create_queue", "create_intercept_queue", "load"),
            self.memory: ("allocate", "free"),
            self.copies: ("copy", "fill"),
        }
        entries = {name: (owner, name) for owner, names in places.items() for name in names}
        entries["start_copy"] = self.copies, "start"
        entries["create_signal"] = self.signals, "create"
        entries["destroy_signal"] = self.signals, "destroy"
        return Table(entries)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops what is running and frees everything. Nothing of the runtime may be used again."""
        self._teardown.close()

    def _destroy_queues(self) -> None:
        for queue in self.resources.queues():
            queue.destroy()

    def _release_doorbells(self) -> None:
        for page in self.resources.doorbell_pages.values():
            self.client.release(page, abi.DOORBELL_PAGE_BYTES)

    def create_queue(
        self, agent: GpuAgent, size: int, on_error: ErrorCallback | None = None
    ) -> Queue:
        """`on_error`, like the fault handlers, is called on the runtime's own thread."""
        if fault := self.fault_of(agent):
            what = "a reset" if isinstance(fault, GpuReset) else "a memory fault"
            raise HsaError(f"after {what}, the {agent.name} runs nothing for this process")
        queue = Queue(self.resources, agent, size, on_error)
        if self.fault_of(agent):  # the monitor may have stopped the others meanwhile
            queue.stopped = True
        return queue

    _create_queue = create_queue  # under a name that no tool can replace

    def create_cooperative_queue(self, agent: GpuAgent, on_error: ErrorCallback | None) -> Queue:
        """A queue with the GPU's counters for barriers across a grid, which only one can have."""
        queue = self.create_queue(agent, _COOPERATIVE_PACKETS, on_error)
        try:
            queue.make_cooperative()
        except HsaError:
            queue.destroy()
            raise
        return queue

    def create_intercept_queue(
        self, agent: GpuAgent, size: int, on_error: ErrorCallback | None = None
    ) -> InterceptQueue:
        require(size >= 3, f"an intercept queue needs at least 3 slots, not {size}")
        return InterceptQueue(
            self.resources, self.handlers, partial(self._create_queue, agent, size), on_error
        )

    def _create_own_queue(self, agent: GpuAgent, size: int) -> Queue:
        queue = self._create_queue(agent, size, None)
        if self.on_own_queue:
            self.on_own_queue(queue)
        return queue

    def limit_scratch(self, agent: GpuAgent, size: int) -> None:
        """Sets the size above which scratch is used once, and takes back any that is larger."""
        self.scratch.set_limit(agent, size)
        self.resources.reclaim_scratch(agent, size, self.scratch.alternate_limit(agent))

    def fault_of(self, agent: GpuAgent) -> MemoryFault | GpuReset | None:
        """What has ended this process's use of the GPU, if anything has."""
        return self._monitor.faulted.get(agent) if self._monitor else None

    def load(
        self, agent: GpuAgent, code: CodeObject, externals: Mapping[str, int] | None = None
    ) -> Executable:
        executable = loader.load(self.client, self.memory, agent, code, externals or {})
        try:
            self._invalidate_caches(agent)
        except BaseException:
            self.memory.free(executable.allocation)
            raise
        for observer in self.load_observers:
            observer(executable)
        return executable

    def _invalidate_caches(self, agent: GpuAgent) -> None:
        """Drops the GPU's caches from a queue of the runtime's, since a program's may be busy.

        A fault makes it needless, and is left for the fault handlers to report.
        """
        with self._utility_lock:
            if self.fault_of(agent):
                return
            done = self.signals.create(1)
            try:
                if agent not in self._utility_queues:
                    self._utility_queues[agent] = self._create_own_queue(agent, MIN_PACKETS)
                queue = self._utility_queues[agent]
                queue.invalidate_caches(done)
                done.wait(Condition.EQ, 0, give_up=lambda: queue.stopped)
            except BaseException as error:
                # The packet may be half written, or may yet complete and change a reused signal.
                if agent in self._utility_queues:
                    self._utility_queues.pop(agent).destroy()
                if not (isinstance(error, HsaError) and self.fault_of(agent)):
                    raise
            finally:
                self.signals.destroy(done)
