"""The system's clock, in nanoseconds, and the GPUs' ticks in terms of it."""

import time

from rukh.hsa.agent import GpuAgent
from rukh.hsa.status import driver_call
from rukh.kfd import Client, abi

SYSTEM_HERTZ = 1_000_000_000
GPU_HERTZ = 100_000_000
_SAMPLES = 5


def system_time() -> int:
    """The clock that the driver pairs with a GPU's."""
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


class Clocks:
    """Each GPU's is compared with the system's once, so that converted times keep their order."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._offsets: dict[GpuAgent, int] = {}

    def to_system(self, gpu: GpuAgent, tick: int) -> int:
        if gpu not in self._offsets:
            self._offsets.setdefault(gpu, min(self._sample(gpu) for _ in range(_SAMPLES))[1])
        return self._offsets[gpu] + tick * SYSTEM_HERTZ // GPU_HERTZ

    def counters(self, gpu: GpuAgent) -> abi.kfd_ioctl_get_clock_counters_args:
        """The GPU's clock and the host's two, as the driver reads them together."""
        counters = abi.kfd_ioctl_get_clock_counters_args(gpu_id=gpu.node.gpu_id)
        with driver_call("read the GPU's clock"):
            self._client.ioctl(abi.AMDKFD_IOC_GET_CLOCK_COUNTERS, counters)
        return counters

    def _sample(self, gpu: GpuAgent) -> tuple[int, int]:
        """How long the reading took, which bounds its error, and the offset that it gives."""
        start = system_time()
        counters = self.counters(gpu)
        ticks = counters.gpu_clock_counter * SYSTEM_HERTZ // GPU_HERTZ
        return system_time() - start, counters.system_clock_counter - ticks
