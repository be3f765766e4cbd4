"""What a runtime and the GPU's firmware share in memory: packets, queues and signals.

It has all of `hsa_abi`, and what ROCm 5's headers lack. C gets them from `native/aql.h`.
Pointers and signal handles are plain integers; a handle is the address of an `amd_signal_t`.
"""

from ctypes import Structure, c_uint32, c_uint64
from enum import IntFlag

from rukh.kfd.fields import u16, u32, u64
from rukh.kfd.hsa_abi import *  # noqa: F403
from rukh.kfd.hsa_abi import hsa_queue_t
from rukh.targets import Target

PACKET_BYTES = 64

# A vendor packet's format.
AMD_AQL_FORMAT_PM4_IB = 1

PM4_INDIRECT_BUFFER = 0x3F
PM4_ACQUIRE_MEM = 0x58  # flushes caches: a runtime sends it after it has written code

# The first is firmware's to set, and the second the runtime's. With both, it is an amd_queue_v2_t.
AMD_QUEUE_CAPS_CP_ASYNC_RECLAIM = 1 << 0
AMD_QUEUE_CAPS_SW_ASYNC_RECLAIM = 1 << 1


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
