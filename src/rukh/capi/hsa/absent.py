"""What needs more than the virtual driver has. Each answers as ROCr does on such a driver."""

from rukh.capi.hsa.session import HsaCall, MemoryPool
from rukh.hsa import GpuAgent, Status
from rukh.rpc.foreign import Pointer


def hsa_amd_memory_pool_can_migrate(
    c: HsaCall, source: MemoryPool, target: MemoryPool, result: Pointer
) -> int:
    c.program.put(result, "?", False)
    return Status.OUT_OF_RESOURCES


def hsa_amd_memory_migrate(address: Pointer, pool: MemoryPool, flags: int) -> int:
    return Status.INVALID_ARGUMENT if flags else Status.OUT_OF_RESOURCES


def hsa_amd_spm_acquire(gpu: GpuAgent) -> int:
    return Status.ERROR


def hsa_amd_spm_set_dest_buffer(
    gpu: GpuAgent, size: int, timeout: int, copied: int, target: int, lost: int
) -> int:
    return Status.ERROR


hsa_amd_spm_release = hsa_amd_spm_acquire
