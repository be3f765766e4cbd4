"""PC sampling: the driver has waves trap at intervals, and the handler notes where they were."""

import struct
from contextlib import ExitStack, suppress
from ctypes import Array

from rukh.hsa.agent import GpuAgent
from rukh.hsa.runtime import Runtime
from rukh.hsa.status import HsaError, Status, driver_call, require
from rukh.hsa.traps import SAMPLE_BYTES, SAMPLE_IS_WRITTEN, SAMPLE_SLOTS, SAMPLE_STATE, SAMPLES_LOST
from rukh.kfd import abi

# A slot as the trap handler leaves it, and a `perf_sample_hosttrap_v1_t`.
_SLOT = struct.Struct("<2Q8IQI4x")
_SAMPLE = struct.Struct("<2Q5I12x2Q")
_MOST_METHODS = 8
_PC_MASK, _PACKET_MASK = (1 << 48) - 1, (1 << 25) - 1
_WAVE_BITS = 6


def _ask(
    runtime: Runtime,
    gpu: GpuAgent,
    operation: int,
    trace_id: int = 0,
    settings: Array[abi.kfd_pc_sample_info] | None = None,
) -> abi.kfd_ioctl_pc_sample_args:
    request = abi.kfd_ioctl_pc_sample_args(op=operation, gpu_id=gpu.node.gpu_id, trace_id=trace_id)
    arrays = {"sample_info_ptr": settings} if settings else {}
    request.num_sample_info = len(settings or ())
    with driver_call("sample program counters"):
        runtime.client.ioctl(abi.AMDKFD_IOC_PC_SAMPLE, request, **arrays)
    return request


def methods(runtime: Runtime, gpu: GpuAgent) -> list[abi.kfd_pc_sample_info]:
    """The settings with which the driver can sample that GPU now."""
    found = (abi.kfd_pc_sample_info * _MOST_METHODS)()
    request = _ask(runtime, gpu, abi.KFD_IOCTL_PCS_OP_QUERY_CAPABILITIES, settings=found)
    return found[: request.num_sample_info]


class Sampler:
    """A session of sampling by host traps. A GPU can have one, and one thread at a time may use it.

    `trace_id` names a session that the program has already had the driver make.
    """

    def __init__(
        self, runtime: Runtime, gpu: GpuAgent, microseconds: int, trace_id: int | None = None
    ) -> None:
        self._runtime, self._gpu = runtime, gpu
        self.is_started = False
        self._lost = 0
        require(gpu.target.has_pc_sampling, f"the {gpu.name} has no PC sampling", Status.ERROR)
        with ExitStack() as self._resources:
            size = SAMPLE_BYTES * (1 + SAMPLE_SLOTS)
            buffer = runtime.memory.allocate(gpu.host.fine_grained_pool, size)
            self._resources.callback(runtime.memory.free, buffer)
            self._header, self._slots = buffer.address, buffer.address + SAMPLE_BYTES
            self._resources.enter_context(runtime.resources.traps.sampling(gpu, buffer.address))
            self._trace_id = self._create(microseconds) if trace_id is None else trace_id
            self._resources = self._resources.pop_all()

    def _create(self, microseconds: int) -> int:
        settings = (abi.kfd_pc_sample_info * 1)()
        settings[0].interval = microseconds
        settings[0].method = abi.KFD_IOCTL_PCS_METHOD_HOSTTRAP
        settings[0].type = abi.KFD_IOCTL_PCS_TYPE_TIME_US
        request = _ask(self._runtime, self._gpu, abi.KFD_IOCTL_PCS_OP_CREATE, settings=settings)
        return int(request.trace_id)

    def switch(self, starts: bool) -> None:
        if starts != self.is_started:
            operation = abi.KFD_IOCTL_PCS_OP_START if starts else abi.KFD_IOCTL_PCS_OP_STOP
            _ask(self._runtime, self._gpu, operation, self._trace_id)
            self.is_started = starts

    def close(self) -> None:
        with suppress(HsaError), self._resources:  # the process may have gone
            self.switch(False)
            _ask(self._runtime, self._gpu, abi.KFD_IOCTL_PCS_OP_DESTROY, self._trace_id)

    def collect(self) -> tuple[bytes, int]:
        """The new samples, oldest first, and how many have found no free slot since last time."""
        client, slots = self._runtime.client, []
        states = memoryview(client.read(self._slots, SAMPLE_BYTES * SAMPLE_SLOTS)).cast("I")
        for index, state in enumerate(states[SAMPLE_STATE // 4 :: SAMPLE_BYTES // 4]):
            if state & SAMPLE_IS_WRITTEN:
                address = self._slots + index * SAMPLE_BYTES
                slots.append(client.read(address, SAMPLE_BYTES))  # now that it is whole
                client.store32(address + SAMPLE_STATE, 0)
        earlier, self._lost = self._lost, client.load32(self._header + SAMPLES_LOST)
        samples = sorted(map(self._decode, slots))
        return b"".join(sample for _, sample in samples), (self._lost - earlier) % (1 << 32)

    def _decode(self, slot: bytes) -> tuple[int, bytes]:
        """The time, and the sample."""
        pc, lanes, x, y, z, ttmp11, place, _, xcc, ttmp6, tick, doorbell = _SLOT.unpack(slot)
        packet = ttmp11 >> _WAVE_BITS if self._gpu.target.trap_layout == "GFX940" else ttmp6
        wave = ttmp11 % (1 << _WAVE_BITS) | xcc << _WAVE_BITS
        time = self._runtime.clocks.to_system(self._gpu, tick)
        dispatch = doorbell << 32 | packet & _PACKET_MASK
        return time, _SAMPLE.pack(pc & _PC_MASK, lanes, x, y, z, wave, place, time, dispatch)
