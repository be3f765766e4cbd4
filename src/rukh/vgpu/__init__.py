"""The virtual driver and its GPUs' command processor."""

from rukh.vgpu.control import Control, Extent, KernelStatistics, QueueFailure
from rukh.vgpu.gpu import Gpu
from rukh.vgpu.local import LocalClient
from rukh.vgpu.machine import Machine
from rukh.vgpu.profile import Profile, UnknownGpu, profile_names

__all__ = [
    "Control",
    "Extent",
    "Gpu",
    "KernelStatistics",
    "LocalClient",
    "Machine",
    "Profile",
    "QueueFailure",
    "UnknownGpu",
    "profile_names",
]
