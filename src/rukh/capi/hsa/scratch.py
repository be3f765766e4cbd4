"""The limit on the scratch that queues keep."""

from rukh.capi.hsa.session import HsaCall
from rukh.hsa import GpuAgent


def hsa_amd_agent_set_async_scratch_limit(c: HsaCall, gpu: GpuAgent, threshold: int) -> None:
    c.runtime.limit_scratch(gpu, threshold)
