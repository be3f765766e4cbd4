"""What interface 1.13 adds for debuggers and exceptions, besides the structures in `abi`."""

from ctypes import Structure
from enum import IntFlag

from rukh.kfd.aql import Inactive
from rukh.kfd.fields import u32, u64

MINOR_VERSION = 13


class Exceptions(IntFlag):
    """`KFD_EC_MASK` of each exception code, without its prefix."""

    WAVE_ABORT = 1 << 0
    WAVE_TRAP = 1 << 1
    WAVE_MATH_ERROR = 1 << 2
    WAVE_ILLEGAL_INSTRUCTION = 1 << 3
    WAVE_MEMORY_VIOLATION = 1 << 4
    WAVE_APERTURE_VIOLATION = 1 << 5
    PACKET_DISPATCH_DIM_INVALID = 1 << 15
    PACKET_DISPATCH_GROUP_SEGMENT_SIZE_INVALID = 1 << 16
    PACKET_DISPATCH_CODE_INVALID = 1 << 17
    PACKET_UNSUPPORTED = 1 << 19
    PACKET_DISPATCH_WORK_GROUP_SIZE_INVALID = 1 << 20
    PACKET_DISPATCH_REGISTER_INVALID = 1 << 21
    PACKET_VENDOR_UNSUPPORTED = 1 << 22
    PREEMPTION_ERROR = 1 << 29
    NEW = 1 << 30


# For a runtime that has not enabled itself, firmware has these codes instead.
EXCEPTION_OF = {
    Inactive.BAD_DIMENSIONS: Exceptions.PACKET_DISPATCH_DIM_INVALID,
    Inactive.BAD_LDS_SIZE: Exceptions.PACKET_DISPATCH_GROUP_SEGMENT_SIZE_INVALID,
    Inactive.BAD_CODE: Exceptions.PACKET_DISPATCH_CODE_INVALID,
    Inactive.BAD_PACKET: Exceptions.PACKET_UNSUPPORTED,
    Inactive.BAD_GROUP_SIZE: Exceptions.PACKET_DISPATCH_WORK_GROUP_SIZE_INVALID,
    Inactive.OUT_OF_REGISTERS: Exceptions.PACKET_DISPATCH_REGISTER_INVALID,
    Inactive.BAD_VENDOR_PACKET: Exceptions.PACKET_VENDOR_UNSUPPORTED,
    Inactive.APERTURE_VIOLATION: Exceptions.WAVE_APERTURE_VIOLATION,
    Inactive.ILLEGAL_INSTRUCTION: Exceptions.WAVE_ILLEGAL_INSTRUCTION,
    Inactive.TRAP: Exceptions.WAVE_TRAP,
}


class DebugRequest(Structure):
    """A `kfd_ioctl_dbg_trap_args`, with the fields that most members of its union have in common.

    `count` is of bytes for ENABLE and otherwise of entries. `entry_size` is a snapshot's; ENABLE
    has the debugger's descriptor there.
    """

    _fields_ = u32("pid op") + u64("exception_mask buffer") + u32("count entry_size")
