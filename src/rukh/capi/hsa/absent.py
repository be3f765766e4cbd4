"""What needs more than the virtual driver has. Each answers as ROCr does on such a driver."""

from typing import NamedTuple

from rukh.capi.hsa.session import HsaCall, MemoryPool, require
from rukh.hsa import Condition, GpuAgent, Signal, Status
from rukh.hsa.agent import Agent
from rukh.rpc.foreign import Pointer

# Attributes of shared virtual memory.
_PREFERRED_LOCATION, _PREFETCH_LOCATION, _READ_MOSTLY, _GPU_EXECUTES = 4, 5, 6, 7
_GRANTS, _ACCESS_QUERY = range(0x200, 0x203), 0x203


def hsa_amd_svm_attributes_set(c: HsaCall, address: int, size: int, pairs: int, count: int) -> int:
    seen: set[object] = set()
    for attribute, value in c.pairs(pairs, count):
        require(attribute in _GRANTS or _PREFETCH_LOCATION != attribute <= _GPU_EXECUTES)
        subject = c.session.find(Agent, value) if attribute in _GRANTS else attribute
        require(subject not in seen, Status.INCOMPATIBLE_ARGUMENTS)
        seen.add(subject)
        require(attribute or value <= 1)  # fine-grained or coarse
        if attribute == _PREFERRED_LOCATION and value:
            c.session.find(Agent, value)
    return Status.ERROR


def hsa_amd_svm_attributes_get(c: HsaCall, address: int, size: int, pairs: int, count: int) -> int:
    for attribute, value in c.pairs(pairs, count):
        require(attribute <= _READ_MOSTLY or attribute == _ACCESS_QUERY)
        if attribute == _ACCESS_QUERY:
            c.session.find(Agent, value)
    return Status.ERROR if count else 0


def hsa_amd_svm_prefetch_async(
    c: HsaCall, address: int, size: int, agent: Agent, count: int, signals: int, done: int
) -> None:
    """A hint, which moves nothing but completes in its turn."""
    runtime, after = c.runtime, c.session.find_each(Signal, count, signals)
    completion = runtime.signals.find(done) if done else None

    def step(_: int = 0) -> bool:
        if after:
            runtime.handlers.watch(after.pop(), Condition.EQ, 0, step)
        elif completion and not completion.destroyed:
            completion.add(-1)
        return False

    step()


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
