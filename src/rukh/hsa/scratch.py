"""A queue's scratch, the memory behind work-items' private variables, which grows on request."""

import math
import threading

from rukh.hsa.agent import GpuAgent
from rukh.hsa.environment import Environment
from rukh.hsa.memory import Allocation, Memory, round_up
from rukh.hsa.status import HsaError, Status
from rukh.kfd import Client, aql

MAX_WAVE_BYTES = 8387584
_MAX_XCC_BYTES = (1 << 32) - 1  # a wave's offset into it has 32 bits
_WAVES_BITS = 12  # of COMPUTE_TMPRING_SIZE; the size of a wave's slot is above them

# The scratch fields of `amd_queue_t` are consecutive.
_FIELDS = slice(
    aql.amd_queue_t.compute_tmpring_size.offset, aql.amd_queue_t.queue_properties.offset
)
_PROPERTIES = aql.amd_queue_t.queue_properties.offset


def _buffer_descriptor(major: int, address: int, size: int) -> tuple[int, int, int, int]:
    """A buffer of dwords, swizzled so that the lanes' copies of one variable are adjacent."""
    swizzle = 1 << 30 if major >= 11 else 1 << 31
    select_xyzw, add_lane_id = 4 | 5 << 3 | 6 << 6 | 7 << 9, 1 << 23
    if major >= 10:
        # The command processor fills in the index stride, since only it knows the wave's width.
        uint32, unchecked, resource_level = 0x14 << 12, 2 << 28, (major == 10) << 24
        layout = uint32 | unchecked | resource_level
    else:
        uint32, dword_elements, stride_64 = 4 << 12 | 4 << 15, 1 << 19, 3 << 21
        layout = uint32 | dword_elements | stride_64
    return address & 0xFFFFFFFF, address >> 32 | swizzle, size, select_xyzw | add_lane_id | layout


class Scratch:
    """Is changed only while the queue is stopped, waiting for it."""

    def __init__(
        self, client: Client, memory: Memory, agent: GpuAgent, environment: Environment, queue: int
    ) -> None:
        self._client = client
        self._memory = memory
        self._agent = agent
        self._environment = environment
        self._queue = queue  # the address of its `amd_queue_t`
        self._properties_lock = threading.Lock()
        self.allocation: Allocation | None = None

    def grow(self, packet: aql.hsa_kernel_dispatch_packet_t, lanes: int) -> None:
        """Makes room for a dispatch. Work is dealt to the shader engines, so each gets a share."""
        agent, node = self._agent, self._agent.node
        wave_bytes = round_up(packet.private_segment_size * lanes, agent.target.scratch_granule)
        if not 0 < wave_bytes <= MAX_WAVE_BYTES:
            raise HsaError(
                f"the kernel needs {wave_bytes:,} bytes of scratch for each wave; "
                f"the limit is {MAX_WAVE_BYTES:,}",
                Status.OUT_OF_RESOURCES,
            )
        self.release()

        engines = node.shader_engines
        group_waves, dispatch_waves = self._waves_wanted(packet, lanes)
        slots_per_cu = node.properties.get("max_slots_scratch_cu") or 32
        full_waves = math.ceil(node.compute_units / engines) * slots_per_cu
        single_use = (
            self._environment.reclaim_scratch
            and full_waves * engines * wave_bytes > self._environment.scratch_single_limit
        )
        waves = min(
            min(dispatch_waves, full_waves) if single_use else full_waves,
            _MAX_XCC_BYTES * agent.xccs // (engines * wave_bytes),
            ((1 << _WAVES_BITS) - 1) * self._wave_counters() // engines,
        )
        while self.allocation is None:
            waves = max(waves, group_waves)
            try:
                size = waves * engines * wave_bytes
                self.allocation = self._memory.allocate(agent.local_pool, size)
            except HsaError as error:
                if waves == group_waves:
                    raise HsaError(
                        f"no room for scratch: {error}", Status.OUT_OF_RESOURCES
                    ) from error
                # Fewer waves at a time are slower, so later dispatches should not inherit this.
                waves //= 2
                single_use = self._environment.reclaim_scratch

        self._describe(self.allocation, waves * engines, wave_bytes)
        if single_use:
            self.mark_single_use(True)

    def _waves_wanted(
        self, packet: aql.hsa_kernel_dispatch_packet_t, lanes: int
    ) -> tuple[int, int]:
        """The waves of one workgroup, and of one engine's share of the whole dispatch."""
        group = [max(getattr(packet, f"workgroup_size_{axis}"), 1) for axis in "xyz"]
        grid = [getattr(packet, f"grid_size_{axis}") for axis in "xyz"]
        groups = math.prod(math.ceil(whole / part) for whole, part in zip(grid, group, strict=True))
        engine_groups = math.ceil(groups / self._agent.node.shader_engines)
        if self._agent.target.major >= 10:
            # These deal each engine 256 lanes or 16 groups before they turn to the next.
            engine_groups = max(engine_groups, min(math.ceil(256 / math.prod(group)), 16))
        group_waves = math.ceil(math.prod(group) / lanes)
        return group_waves, engine_groups * group_waves

    def _wave_counters(self) -> int:
        """COMPUTE_TMPRING_SIZE counts the waves of one XCC, and from gfx11 of one engine."""
        agent = self._agent
        return agent.node.shader_engines if agent.target.major >= 11 else agent.xccs

    def _describe(self, allocation: Allocation, waves: int, wave_bytes: int) -> None:
        target, xcc_bytes = self._agent.target, allocation.size // self._agent.xccs
        slot_size = wave_bytes // target.scratch_granule
        fields = aql.amd_queue_t(
            compute_tmpring_size=slot_size << _WAVES_BITS | waves // self._wave_counters(),
            scratch_resource_descriptor=_buffer_descriptor(
                target.major, allocation.address, xcc_bytes
            ),
            scratch_backing_memory_location=allocation.address,
            scratch_backing_memory_byte_size=xcc_bytes,
            scratch_wave64_lane_byte_size=wave_bytes // 64,
        )
        self._client.write(self._queue + _FIELDS.start, bytes(fields)[_FIELDS])

    def mark_single_use(self, single_use: bool) -> None:
        """While this is set, the queue returns its scratch after a dispatch, and then waits."""
        self.set_property(aql.AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE, single_use)

    def set_property(self, bit: int, value: bool) -> None:
        """Changes one of the queue's properties, which share a word with that mark."""
        with self._properties_lock:
            others = self._client.load32(self._queue + _PROPERTIES) & ~bit
            self._client.store32(self._queue + _PROPERTIES, others | (bit if value else 0))

    def release(self) -> None:
        if self.allocation:
            self._client.write(self._queue + _FIELDS.start, bytes(_FIELDS.stop - _FIELDS.start))
            self._memory.free(self.allocation)
            self.allocation = None
