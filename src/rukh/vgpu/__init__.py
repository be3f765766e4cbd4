"""The virtual driver and its GPUs' command processor."""

from rukh.vgpu.blueprint import Blueprint, choose, describe
from rukh.vgpu.caller import NotModelled
from rukh.vgpu.control import Control, Extent, KernelStatistics, QueueFailure
from rukh.vgpu.diagnosis import describe_failure, describe_fault
from rukh.vgpu.gpu import Gpu
from rukh.vgpu.injection import Injection
from rukh.vgpu.local import LocalClient
from rukh.vgpu.machine import Machine
from rukh.vgpu.process import Process
from rukh.vgpu.profile import Profile, UnknownGpu, profile_names
from rukh.vgpu.symbols import KernelSymbol

__all__ = [
    "Blueprint",
    "Control",
    "Extent",
    "Gpu",
    "Injection",
    "KernelStatistics",
    "KernelSymbol",
    "LocalClient",
    "Machine",
    "NotModelled",
    "Process",
    "Profile",
    "QueueFailure",
    "UnknownGpu",
    "choose",
    "describe",
    "describe_failure",
    "describe_fault",
    "profile_names",
]
