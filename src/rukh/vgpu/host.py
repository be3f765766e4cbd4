"""A computer with virtual GPUs, which this process hosts."""

import atexit
import os
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from typing import Self

from rukh.codeobj.names import shown_name
from rukh.engine import AddressSpace, Engine, Observer
from rukh.engine.cpu.engine import CpuEngine
from rukh.errors import RukhError
from rukh.settings import Settings
from rukh.vgpu.driver.process import Process
from rukh.vgpu.local import LocalClient
from rukh.vgpu.machine.blueprint import Blueprint, describe
from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.machine.layout import drop_svm, hide_vram, system_bytes, vram_bytes
from rukh.vgpu.reports import QueueFailure
from rukh.vgpu.resources.arena import Arena, Budget
from rukh.vgpu.resources.host_memory import HostMemory
from rukh.vgpu.resources.injection import Injector
from rukh.vgpu.resources.parts import Parts
from rukh.vgpu.resources.processor import Processor
from rukh.vgpu.resources.sharing import Sharing
from rukh.vgpu.resources.tracer import Tracer
from rukh.vgpu.symbols import kernel_at

_PAGE_TABLE_BYTES = 8 << 20  # AMDGPU_VM_RESERVED_VRAM


def _kernel_name(space: AddressSpace, kernel_object: int) -> str:
    return shown_name(kernel_at(space, kernel_object).name)


def _start_engine(settings: Settings, observer: Observer | None) -> Engine:
    if settings.engine == "cpu":
        return CpuEngine(settings, observer)
    from rukh.engine.cuda.engine import CudaEngine

    return CudaEngine(settings, _kernel_name)


def _gtt_bytes(gpu: Gpu, system: int) -> int:
    """An APU with a carve-out has one limit for both kinds of memory, which KFD calls its VRAM."""
    size = vram_bytes(gpu.node)
    return size if size and "vram_carve_out" in gpu.profile.figures else system


def _vram_budget(gpu: Gpu, gtt: Budget) -> Budget:
    size = vram_bytes(gpu.node)
    if not gpu.profile.integrated:
        return Budget(size)
    # With no carve-out, tools take the memory in use from what KFD has left. rocm-smi counts on the
    # part that Linux keeps back for page tables, and reports an error if all is free.
    if "vram_carve_out" not in gpu.profile.figures:
        size = max(0, size - _PAGE_TABLE_BYTES)
    return Budget(size, gtt)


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
            drop_svm(self.topology)
        self.tracer = Tracer()
        self.injector = Injector(self.tracer)
        nodes = self.topology.nodes
        # Only those that can be opened.
        self.gpus = [Gpu(number, nodes[number], card) for number, card in blueprint.cards.items()]
        closed = [Gpu(number, nodes[number], card) for number, card in blueprint.closed.items()]
        self.listed_gpus = sorted(self.gpus + closed, key=lambda gpu: gpu.node_id)  # in sysfs
        self._pid = os.getpid()
        self._processes: set[Process] = set()
        with ExitStack() as opened:
            arena = Arena()
            opened.callback(arena.close)
            sharing = Sharing(arena)
            opened.callback(sharing.close)
            engine = _start_engine(settings, observer)
            opened.callback(engine.close)
            processor = Processor(engine)
            opened.callback(processor.close)
            self._opened = opened.pop_all()
        system = Budget(sum(map(system_bytes, nodes)))
        gtt = {gpu: Budget(_gtt_bytes(gpu, system.size), system) for gpu in self.listed_gpus}
        vram = {gpu: _vram_budget(gpu, gtt[gpu]) for gpu in self.listed_gpus}
        self.parts = Parts(
            {gpu.gpu_id: gpu for gpu in self.gpus},
            vram,
            gtt,
            system,
            arena,
            sharing,
            engine,
            processor,
            self.tracer,
            self.injector,
            self._is_busy,
        )
        self.dispatches = engine.dispatches
        self._closed = False
        # Native threads must not outlive the memory that Python owns for them.
        atexit.register(self.close)

    def open_process(
        self,
        on_failure: Callable[[QueueFailure], None] | None = None,
        host: HostMemory | None = None,
    ) -> Process:
        """The driver's state for a new client. `on_failure` hears before the client does.

        `host` is the client's own memory, unless the client is this process."""
        if self._closed:
            raise RukhError("the machine is closed")
        process = Process(self.parts, self._processes.discard, on_failure, host)
        self._processes.add(process)
        return process

    def processes(self) -> list[Process]:
        """Those that have the driver open. Any thread may ask."""
        return list(self._processes.copy())

    def _is_busy(self, gpu: Gpu) -> bool:
        running = {space.pointer for space in self.dispatches.spaces()}
        devices = (process.devices.get(gpu.gpu_id) for process in self.processes())
        return any(device and device.space.pointer in running for device in devices)

    def connect(self) -> LocalClient:
        """Opens the driver for this process. Each client has its own memory, events and queues."""
        return LocalClient(os.getpid(), self.open_process(), self.topology)

    def close(self) -> None:
        """Stops all kernels and closes all clients."""
        # A forked child has none of the threads, and shares the pages with its parent.
        if os.getpid() != self._pid:
            return
        self._closed = True
        for process in list(self._processes):
            process.close()
        self.parts.smi.close()
        self._opened.close()
        atexit.unregister(self.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
