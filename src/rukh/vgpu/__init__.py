"""The virtual driver and its GPUs' command processor."""

from rukh.vgpu.diagnosis import describe_failure, describe_fault
from rukh.vgpu.driver.caller import NotModelled
from rukh.vgpu.driver.process import Process
from rukh.vgpu.host import Machine
from rukh.vgpu.machine.blueprint import Blueprint, choose
from rukh.vgpu.machine.gpu import Gpu
from rukh.vgpu.reports import Extent, QueueFailure
from rukh.vgpu.resources.follower import FollowedQueue, Follower, Rows
from rukh.vgpu.resources.injection import Injection
from rukh.vgpu.symbols import KernelSymbol

__all__ = [
    "Blueprint",
    "Extent",
    "FollowedQueue",
    "Follower",
    "Gpu",
    "Injection",
    "KernelSymbol",
    "Machine",
    "NotModelled",
    "Process",
    "QueueFailure",
    "Rows",
    "choose",
    "describe_failure",
    "describe_fault",
]
