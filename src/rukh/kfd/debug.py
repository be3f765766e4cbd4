"""What interface 1.13 adds for debuggers and exceptions, besides the structures in `abi`."""

from ctypes import Structure

from rukh.kfd.abi import Exceptions as Exceptions
from rukh.kfd.aql import Inactive
from rukh.kfd.fields import u32, u64

MINOR_VERSION = 13


def mask_of(code: int) -> int:
    """`KFD_EC_MASK`: the bit of an exception's code."""
    return 1 << code - 1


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
