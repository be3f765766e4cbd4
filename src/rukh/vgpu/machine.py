"""A computer with virtual GPUs."""

import atexit
import os
import sys
from collections.abc import Callable
from contextlib import ExitStack, suppress
from copy import deepcopy
from functools import cached_property
from typing import Self

from rukh.codeobj.names import shown_name
from rukh.engine import AddressSpace, Engine, Observer
from rukh.engine.cpu.engine import CpuEngine
from rukh.errors import RukhError
from rukh.limits import LimitReached
from rukh.settings import Settings
from rukh.vgpu.arena import Arena, Budget
from rukh.vgpu.blueprint import Blueprint, describe
from rukh.vgpu.control import QueueFailure
from rukh.vgpu.gpu import Gpu
from rukh.vgpu.local import LocalClient
from rukh.vgpu.probe import Probe
from rukh.vgpu.process import Hardware, Process
from rukh.vgpu.processor import Processor
from rukh.vgpu.sharing import Sharing
from rukh.vgpu.symbols import find_kernel
from rukh.vgpu.sysfs import hide_vram, system_bytes, vram_bytes


def _announce_fallback(space: AddressSpace, kernel_object: int, reason: str) -> None:
    symbol = find_kernel(space, kernel_object)
    name = shown_name(symbol.name) if symbol else f"at {kernel_object:#x}"
    with suppress(OSError):  # a closed stream must not stop the kernel
        print(f"rukh: kernel {name} runs on the CPU, because {reason}", file=sys.stderr)


def _start_engine(settings: Settings, observer: Observer | None) -> Engine:
    if settings.engine == "cpu":
        return CpuEngine(settings, observer)
    from rukh.engine.cuda.engine import CudaEngine

    return CudaEngine(settings, _announce_fallback)


class Machine:
    """The machine of a `Blueprint`, or of a list of GPUs such as `mi50,wx2100` or `mi300x:8`."""

    def __init__(
        self, blueprint: Blueprint | str, settings: Settings, observer: Observer | None = None
    ) -> None:
        if isinstance(blueprint, str):
            blueprint = describe(blueprint)
        self.topology = blueprint.topology
        if settings.engine == "cuda":
            self.topology = deepcopy(self.topology)
            hide_vram(self.topology)
        self.probe = Probe()
        nodes = self.topology.nodes
        self.gpus = [  # those that can be opened
            Gpu(number, nodes[number], profile, Budget(vram_bytes(nodes[number])), self.probe)
            for number, profile in blueprint.cards.items()
        ]
        self._pid = os.getpid()
        self._processes: set[Process] = set()
        with ExitStack() as parts:
            arena = Arena()
            parts.callback(arena.close)
            sharing = Sharing(arena)
            parts.callback(sharing.close)
            engine = _start_engine(settings, observer)
            parts.callback(engine.close)
            processor = Processor(engine)
            parts.callback(processor.close)
            self._parts = parts.pop_all()
        system_memory = Budget(sum(map(system_bytes, nodes)))
        gpus = {gpu.gpu_id: gpu for gpu in self.gpus}
        self._hardware = Hardware(gpus, system_memory, arena, sharing, engine, processor)
        self.dispatches = engine.dispatches
        self._closed = False
        # Native threads must not outlive the memory that Python owns for them.
        atexit.register(self.close)

    def open_process(self, on_failure: Callable[[QueueFailure], None] | None = None) -> Process:
        """The driver's state for a new client. `on_failure` hears before the client does."""
        if self._closed:
            raise RukhError("the machine is closed")
        process = Process(self._hardware, self._processes.discard, on_failure)
        self._processes.add(process)
        return process

    def report_limits(self, on_limit: Callable[[LimitReached], None]) -> None:
        """`on_limit` hears of each allocation that a `ulimit` refuses. A client sees ENOMEM."""
        self._hardware.arena.on_limit = on_limit

    def load_translator(self) -> None:
        self._hardware.engine.load_translator()

    def wake(self) -> None:
        """After a doorbell has rung. Polling would find it too, but an idle engine polls seldom."""
        self._hardware.processor.wake()

    def connect(self) -> LocalClient:
        """Opens the driver for this process. Each client has its own memory, events and queues."""
        process = self.open_process()
        minors = {gpu.render_minor for gpu in self.gpus}
        return LocalClient(process, lambda: self._sysfs, minors, self.wake)

    def close(self) -> None:
        """Stops all kernels and closes all clients."""
        # A forked child has none of the threads, and shares the pages with its parent.
        if os.getpid() != self._pid:
            return
        self._closed = True
        for process in list(self._processes):
            process.close()
        self._parts.close()
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @cached_property
    def _sysfs(self) -> dict[str, str]:
        return self.topology.files()
