"""One card of a machine."""

from dataclasses import dataclass

from rukh.kfd.topology import Node
from rukh.vgpu.arena import Budget
from rukh.vgpu.probe import Probe
from rukh.vgpu.profile import Profile


@dataclass(frozen=True, eq=False)
class Gpu:
    node_id: int
    node: Node
    profile: Profile
    vram: Budget  # shared by all processes
    probe: Probe  # and by all the machine's GPUs

    @property
    def gpu_id(self) -> int:
        return self.node.gpu_id

    @property
    def render_minor(self) -> int:
        return self.node.properties["drm_render_minor"]
