"""What interface 1.13 adds for debuggers and exceptions, under the names of `kfd_ioctl.h`."""

from ctypes import Structure
from enum import IntFlag

from rukh.kfd.abi import read_write_request
from rukh.kfd.aql import Inactive
from rukh.kfd.fields import u32, u64

MINOR_VERSION = 13

KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK = 1
KFD_RUNTIME_ENABLE_MODE_TTMP_SAVE_MASK = 2
KFD_RUNTIME_ENABLE_CAPS_SUPPORTS_CORE_DUMP_MASK = 0x80000000  # only in AMD's own header
DEBUG_RUNTIME_STATE_ENABLED = 1

KFD_IOC_DBG_TRAP_ENABLE = 0
KFD_IOC_DBG_TRAP_DISABLE = 1
KFD_IOC_DBG_TRAP_SUSPEND_QUEUES = 6
KFD_IOC_DBG_TRAP_RESUME_QUEUES = 7
KFD_IOC_DBG_TRAP_GET_QUEUE_SNAPSHOT = 13
KFD_IOC_DBG_TRAP_GET_DEVICE_SNAPSHOT = 14
KFD_DBG_QUEUE_INVALID_MASK = 1 << 31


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


class kfd_ioctl_runtime_enable_args(Structure):
    _fields_ = u64("r_debug") + u32("mode_mask capabilities_mask")


class kfd_ioctl_dbg_trap_args(Structure):
    """In C the part after `op` is a union. These are the fields that its members here share.

    `count` is of bytes for ENABLE and otherwise of entries. `entry_size` is a snapshot's; ENABLE
    has the debugger's descriptor there.
    """

    _fields_ = u32("pid op") + u64("exception_mask buffer") + u32("count entry_size")


class dbg_trap_resume_args(Structure):
    """The same, for RESUME_QUEUES."""

    _fields_ = u32("pid op") + u64("buffer") + u32("count pad") + u64("unused")


class kfd_runtime_info(Structure):
    _fields_ = u64("r_debug") + u32("runtime_state ttmp_setup")


class kfd_dbg_device_info_entry(Structure):
    _fields_ = (
        u64("exception_status lds_base lds_limit scratch_base scratch_limit gpuvm_base gpuvm_limit")
        + u32("gpu_id location_id vendor_id device_id revision_id")
        + u32("subsystem_vendor_id subsystem_device_id fw_version gfx_target_version simd_count")
        + u32("max_waves_per_simd array_count simd_arrays_per_engine num_xcc capability debug_prop")
    )


class kfd_queue_snapshot_entry(Structure):
    _fields_ = (
        u64("exception_status ring_base_address write_pointer_address read_pointer_address")
        + u64("ctx_save_restore_address")
        + u32("queue_id gpu_id ring_size queue_type ctx_save_restore_area_size reserved")
    )


class kfd_context_save_area_header(Structure):
    _fields_ = (
        u32("control_stack_offset control_stack_size wave_state_offset wave_state_size")
        + u32("debug_offset debug_size")
        + u64("err_payload_addr")
        + u32("err_event_id reserved1")
    )


AMDKFD_IOC_RUNTIME_ENABLE = read_write_request(0x25, kfd_ioctl_runtime_enable_args)
AMDKFD_IOC_DBG_TRAP = read_write_request(0x26, kfd_ioctl_dbg_trap_args)
