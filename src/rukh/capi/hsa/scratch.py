"""The limit on the scratch that queues keep."""

from rukh.capi.hsa.session import Context
from rukh.hsa import GpuAgent


def hsa_amd_agent_set_async_scratch_limit(c: Context, gpu: GpuAgent, threshold: int) -> None:
    c.runtime.limit_scratch(gpu, threshold)
