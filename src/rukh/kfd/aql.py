"""What a runtime and the GPU's firmware share in memory: packets, queues and signals.

The names are those of ROCm's `hsa.h`, `hsa_ext_amd.h`, `amd_hsa_queue.h` and `amd_hsa_signal.h`.
Pointers and signal handles are plain integers; a handle is the address of an `amd_signal_t`.
"""

from ctypes import Structure, c_uint32, c_uint64
from enum import IntFlag

from rukh.kfd.fields import i64, u8, u16, u32, u64
from rukh.targets import Target

PACKET_BYTES = 64

HSA_PACKET_TYPE_VENDOR_SPECIFIC = 0
HSA_PACKET_TYPE_INVALID = 1
HSA_PACKET_TYPE_KERNEL_DISPATCH = 2
HSA_PACKET_TYPE_BARRIER_AND = 3
HSA_PACKET_TYPE_BARRIER_OR = 5

# Bit positions in a packet's header, above the type's byte.
HSA_PACKET_HEADER_BARRIER = 8
HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE = 9
HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE = 11
HSA_FENCE_SCOPE_SYSTEM = 2

HSA_SIGNAL_CONDITION_EQ = 0
HSA_SIGNAL_CONDITION_NE = 1
HSA_SIGNAL_CONDITION_LT = 2
HSA_SIGNAL_CONDITION_GTE = 3

# A vendor packet's format.
AMD_AQL_FORMAT_PM4_IB = 1

PM4_INDIRECT_BUFFER = 0x3F
PM4_ACQUIRE_MEM = 0x58  # flushes caches: a runtime sends it after it has written code

AMD_QUEUE_PROPERTIES_IS_PTR64 = 1 << 1
AMD_QUEUE_PROPERTIES_ENABLE_PROFILING = 1 << 3
AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE = 1 << 4

# The first is firmware's to set, and the second the runtime's. With both, it is an amd_queue_v2_t.
AMD_QUEUE_CAPS_CP_ASYNC_RECLAIM = 1 << 0
AMD_QUEUE_CAPS_SW_ASYNC_RECLAIM = 1 << 1

AMD_SIGNAL_KIND_USER = 1
AMD_SIGNAL_KIND_DOORBELL = -1


class Inactive(IntFlag):
    """Why a queue has stopped: the value that firmware stores in its inactive signal."""

    NEEDS_SCRATCH = 1
    BAD_DIMENSIONS = 2
    BAD_LDS_SIZE = 4
    BAD_CODE = 8
    BAD_PACKET = 32
    BAD_GROUP_SIZE = 64
    OUT_OF_REGISTERS = 128
    BAD_VENDOR_PACKET = 256
    RETURNS_SCRATCH = 512
    WAVE32 = 1024  # qualifies NEEDS_SCRATCH
    APERTURE_VIOLATION = 1 << 29
    ILLEGAL_INSTRUCTION = 1 << 30
    TRAP = 1 << 31


def has_async_reclaim(target: Target, firmware: int) -> bool:
    """Whether that version lets a runtime take back scratch while the queue runs."""
    first = target.async_reclaim_firmware
    return first is not None and firmware >= first


def pm4_header(opcode: int, dwords: int) -> int:
    """The first word of a type 3 PM4 command that is `dwords` long, this word included."""
    return 3 << 30 | (dwords - 2) << 16 | opcode << 8


class hsa_kernel_dispatch_packet_t(Structure):
    _fields_ = (
        u16("header setup workgroup_size_x workgroup_size_y workgroup_size_z reserved0")
        + u32("grid_size_x grid_size_y grid_size_z private_segment_size group_segment_size")
        + u64("kernel_object kernarg_address reserved2 completion_signal")
    )


class hsa_barrier_and_packet_t(Structure):
    """A barrier-OR packet has the same layout."""

    _fields_ = (
        *u16("header reserved0"),
        *u32("reserved1"),
        ("dep_signal", c_uint64 * 5),
        *u64("reserved2 completion_signal"),
    )


class hsa_amd_barrier_value_packet_t(Structure):
    _fields_ = (
        u16("header")
        + u8("AmdFormat reserved")
        + u32("reserved0")
        + u64("signal")
        + i64("value mask")
        + u32("cond reserved1")
        + u64("reserved2 reserved3 completion_signal")
    )


class amd_aql_pm4_ib(Structure):
    """Runs a buffer of PM4 commands. No header has it; ROCr declares it in amd_aql_queue.cpp.

    `ib_jump_cmd` is an INDIRECT_BUFFER command: its header, the low and high words of the buffer's
    address, and its length in dwords with bit 23 (valid) set. `dw_cnt_remain` is 10.
    """

    _fields_ = (
        *u16("header ven_hdr"),
        ("ib_jump_cmd", c_uint32 * 4),
        *u32("dw_cnt_remain"),
        ("reserved", c_uint32 * 8),
        *u64("completion_signal"),
    )


class hsa_queue_t(Structure):
    _fields_ = (
        u32("type features") + u64("base_address doorbell_signal") + u32("size reserved1")
    ) + u64("id")


class amd_queue_t(Structure):
    _fields_ = (
        ("hsa_queue", hsa_queue_t),
        ("reserved1", c_uint32 * 4),
        *u64("write_dispatch_id"),
        *u32("group_segment_aperture_base_hi private_segment_aperture_base_hi"),
        *u32("max_cu_id max_wave_id"),
        *u64("max_legacy_doorbell_dispatch_id_plus_1"),
        *u32("legacy_doorbell_lock"),
        ("reserved2", c_uint32 * 9),
        *u64("read_dispatch_id"),
        *u32("read_dispatch_id_field_base_byte_offset compute_tmpring_size"),
        ("scratch_resource_descriptor", c_uint32 * 4),
        *u64("scratch_backing_memory_location scratch_backing_memory_byte_size"),
        *u32("scratch_wave64_lane_byte_size queue_properties"),
        ("reserved3", c_uint32 * 2),
        *u64("queue_inactive_signal"),
        ("reserved4", c_uint32 * 14),
    )


class amd_queue_v2_t(Structure):
    """Gives a meaning to what `amd_queue_t` reserves, and goes on past its end."""

    _fields_ = (
        ("hsa_queue", hsa_queue_t),
        *u32("caps"),
        ("_as_before", c_uint32 * 35),
        *u64("scratch_max_use_index queue_inactive_signal alt_scratch_max_use_index"),
        ("alt_scratch_resource_descriptor", c_uint32 * 4),
        *u64("alt_scratch_backing_memory_location"),
        *u32("alt_scratch_dispatch_limit_x alt_scratch_dispatch_limit_y"),
        *u32("alt_scratch_dispatch_limit_z alt_scratch_wave64_lane_byte_size"),
        *u32("alt_compute_tmpring_size reserved5"),
        ("scratch_last_used_index", c_uint64 * 2 * 128),  # for each XCC: main, then alternate
    )


class amd_signal_t(Structure):
    _fields_ = (
        *i64("kind value"),
        *u64("event_mailbox_ptr"),
        *u32("event_id reserved1"),
        *u64("start_ts end_ts queue_ptr"),
        ("reserved3", c_uint32 * 2),
    )
