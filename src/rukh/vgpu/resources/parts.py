"""The parts of a running machine, which all of its processes share."""

from collections.abc import Callable
from dataclasses import dataclass

from rukh.engine import Engine
from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.resources.arena import Arena, Budget
from rukh.vgpu.resources.injection import Injector
from rukh.vgpu.resources.processor import Processor
from rukh.vgpu.resources.sharing import Sharing
from rukh.vgpu.resources.tracer import Tracer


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
