"""KFD's ioctls: all of `uapi`, and what Linux's `kfd_ioctl.h` lacks.

The structures are those of interface 1.23. Each version only adds to their ends, and the driver
tells ioctls apart by number and pads or cuts the argument, so any version can call any other.
"""

from ctypes import Structure, c_uint8, sizeof

from rukh.kfd.fields import u32, u64
from rukh.kfd.uapi import *  # noqa: F403
from rukh.kfd.uapi import KFD_SIGNAL_EVENT_LIMIT

# These the driver keeps to itself, in kfd_priv.h, though its callers depend on them.
PAGE_BYTES = 4096
DOORBELL_PAGE_BYTES = 8192  # a queue's `doorbell_offset` is this page's offset plus its slot's
EVENT_PAGE_BYTES = KFD_SIGNAL_EVENT_LIMIT * 8
WAIT_FOREVER = 0xFFFFFFFF  # as the `timeout` of WAIT_EVENTS, otherwise in milliseconds
FIRST_EVENT_AGE = 1  # each set of a signal event adds one; a wait that gives zero ignores ages


def ioctl_number(request: int) -> int:
    """The part of a request that names the ioctl whatever the caller's version."""
    return request & 0xFF


# The rest are in AMD's own build of the driver, and not in Linux's.

_SHARE_HANDLE = "share_handle", c_uint8 * 16


class kfd_ioctl_ipc_export_handle_args(Structure):
    _fields_ = (*u64("handle"), _SHARE_HANDLE, *u32("gpu_id flags"))


class kfd_ioctl_ipc_import_handle_args(Structure):
    _fields_ = (*u64("handle va_addr mmap_offset"), _SHARE_HANDLE, *u32("gpu_id flags"))


AMDKFD_IOC_IPC_IMPORT_HANDLE = 0xC0004B80 | sizeof(kfd_ioctl_ipc_import_handle_args) << 16
AMDKFD_IOC_IPC_EXPORT_HANDLE = 0xC0004B81 | sizeof(kfd_ioctl_ipc_export_handle_args) << 16
KFD_RUNTIME_ENABLE_CAPS_SUPPORTS_CORE_DUMP_MASK = 0x80000000


class kfd_pc_sample_info(Structure):
    _fields_ = u64("interval interval_min interval_max flags") + u32("method type")


class kfd_ioctl_pc_sample_args(Structure):
    _fields_ = u64("sample_info_ptr") + u32("num_sample_info op gpu_id trace_id flags version")


AMDKFD_IOC_PC_SAMPLE = 0xC0004B85 | sizeof(kfd_ioctl_pc_sample_args) << 16
KFD_IOCTL_PCS_OP_QUERY_CAPABILITIES, KFD_IOCTL_PCS_OP_CREATE, KFD_IOCTL_PCS_OP_DESTROY = 0, 1, 2
KFD_IOCTL_PCS_OP_START, KFD_IOCTL_PCS_OP_STOP = 3, 4
KFD_IOCTL_PCS_METHOD_HOSTTRAP, KFD_IOCTL_PCS_METHOD_STOCHASTIC = 1, 2
KFD_IOCTL_PCS_TYPE_TIME_US, KFD_IOCTL_PCS_QUERY_TYPE_FULL = 0, 1
