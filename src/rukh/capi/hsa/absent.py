"""What needs more than the virtual driver has. Each answers as ROCr does on such a driver."""

from typing import NamedTuple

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


def hsa_ven_amd_pcs_iterate_configuration(gpu: GpuAgent, callback: Pointer, data: int) -> int:
    return Status.ERROR


class _Sampling(NamedTuple):
    """The arguments that ask for a session of PC sampling."""

    gpu: GpuAgent
    method: int
    units: int
    interval: int
    latency: int
    buffer_bytes: int
    callback: Pointer
    data: int
    result: Pointer


def hsa_ven_amd_pcs_create(sampling: _Sampling) -> int:
    return Status.ERROR


def hsa_ven_amd_pcs_create_from_id(session: int, sampling: _Sampling) -> int:
    return Status.ERROR


def hsa_ven_amd_pcs_destroy(session: int) -> int:
    """No session can have been made."""
    return Status.INVALID_ARGUMENT


hsa_amd_spm_release = hsa_amd_spm_acquire
hsa_ven_amd_pcs_start = hsa_ven_amd_pcs_stop = hsa_ven_amd_pcs_flush = hsa_ven_amd_pcs_destroy
