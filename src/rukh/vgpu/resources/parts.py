"""The parts of a running machine, which all of its processes share."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from rukh.engine import Engine
from rukh.engine.notices import Notices
from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.resources.arena import Arena, Budget
from rukh.vgpu.resources.injection import Injector
from rukh.vgpu.resources.pc_sampling import PcSampling
from rukh.vgpu.resources.processor import Processor
from rukh.vgpu.resources.sdma_slots import SdmaSlots
from rukh.vgpu.resources.sharing import Sharing
from rukh.vgpu.resources.smi import SmiEvents
from rukh.vgpu.resources.tracer import Tracer


@dataclass(frozen=True)
class Debuggees:
    """The driver's `Debugger` of each process, and the lock over all of them."""

    by_pid: dict[int, Any] = field(default_factory=dict)
    lock: threading.Condition = field(default_factory=threading.Condition)


@dataclass(frozen=True)
class Parts:
    gpus: dict[int, Gpu]  # by gpu_id
    vram: dict[Gpu, Budget]
    gtt: dict[Gpu, Budget]  # each within the system's memory
    system_memory: Budget
    arena: Arena
    sharing: Sharing
    engine: Engine
    processor: Processor
    tracer: Tracer
    injector: Injector
    is_busy: Callable[[Gpu], bool]  # whether a kernel of any process is running there
    smi: SmiEvents = field(default_factory=SmiEvents)
    notices: Notices = field(default_factory=Notices)
    profilers: dict[Gpu, object] = field(default_factory=dict)  # the process that has locked each
    sdma_slots: dict[Gpu, SdmaSlots] = field(default_factory=dict)
    pc_sampling: dict[Gpu, PcSampling] = field(default_factory=dict)
    debuggees: Debuggees = field(default_factory=Debuggees)

    def __post_init__(self) -> None:
        for gpu in self.gpus.values():
            self.sdma_slots[gpu], self.pc_sampling[gpu] = SdmaSlots(gpu.node), PcSampling()
