"""The HSA runtime: agents, memory, signals, queues and the loader, on any `kfd.Client`."""

from rukh.hsa.agent import CpuAgent, GpuAgent, Pool, PoolFlags
from rukh.hsa.loader import Executable
from rukh.hsa.memory import Allocation
from rukh.hsa.monitor import GpuReset, MemoryFault
from rukh.hsa.queue import Queue
from rukh.hsa.runtime import Runtime
from rukh.hsa.signal import Condition, Signal
from rukh.hsa.status import HsaError, Status

__all__ = [
    "Allocation",
    "Condition",
    "CpuAgent",
    "Executable",
    "GpuAgent",
    "GpuReset",
    "HsaError",
    "MemoryFault",
    "Pool",
    "PoolFlags",
    "Queue",
    "Runtime",
    "Signal",
    "Status",
]
