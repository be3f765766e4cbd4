"""What the virtual driver reports to Rukh's tools about queues."""

from dataclasses import dataclass

from rukh.engine import Fault
from rukh.vgpu.symbols import KernelSymbol


@dataclass(frozen=True)
class Extent:
    address: int
    size: int


@dataclass(frozen=True)
class QueueFailure:
    """Why a queue has stopped for good. Either `fault` or `reason` says."""

    queue_id: int
    packet_id: int  # how many packets the queue had before this one
    kernel_object: int = 0  # the address of the kernel's descriptor, if the packet is a dispatch
    fault: Fault | None = None
    reason: str = ""
    nearest: Extent | None = None  # of all mapped allocations, to an address that faulted
    symbol: KernelSymbol | None = None
    exceptions: int = 0  # as the driver's mask
