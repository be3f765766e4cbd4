"""Packets, queues and signals, from ROCm's HSA headers. Import them from `aql`.

Made by scripts/make_abi.py.
"""

import ctypes


class hsa_kernel_dispatch_packet_t(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_uint16),
        ("setup", ctypes.c_uint16),
        ("workgroup_size_x", ctypes.c_uint16),
        ("workgroup_size_y", ctypes.c_uint16),
        ("workgroup_size_z", ctypes.c_uint16),
        ("reserved0", ctypes.c_uint16),
        ("grid_size_x", ctypes.c_uint32),
        ("grid_size_y", ctypes.c_uint32),
        ("grid_size_z", ctypes.c_uint32),
        ("private_segment_size", ctypes.c_uint32),
        ("group_segment_size", ctypes.c_uint32),
        ("kernel_object", ctypes.c_uint64),
        ("kernarg_address", ctypes.c_uint64),
        ("reserved2", ctypes.c_uint64),
        ("completion_signal", ctypes.c_uint64),
    )


class hsa_barrier_and_packet_t(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_uint16),
        ("reserved0", ctypes.c_uint16),
        ("reserved1", ctypes.c_uint32),
        ("dep_signal", ctypes.c_uint64 * 5),
        ("reserved2", ctypes.c_uint64),
        ("completion_signal", ctypes.c_uint64),
    )


class hsa_amd_vendor_packet_header_t(ctypes.Structure):
    _fields_ = (
        ("header", ctypes.c_uint16),
        ("AmdFormat", ctypes.c_uint8),
        ("reserved", ctypes.c_uint8),
    )


class hsa_amd_barrier_value_packet_t(ctypes.Structure):
    _fields_ = (
        ("header", hsa_amd_vendor_packet_header_t),
        ("reserved0", ctypes.c_uint32),
        ("signal", ctypes.c_uint64),
        ("value", ctypes.c_int64),
        ("mask", ctypes.c_int64),
        ("cond", ctypes.c_uint32),
        ("reserved1", ctypes.c_uint32),
        ("reserved2", ctypes.c_uint64),
        ("reserved3", ctypes.c_uint64),
        ("completion_signal", ctypes.c_uint64),
    )


class hsa_queue_t(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint32),
        ("features", ctypes.c_uint32),
        ("base_address", ctypes.c_uint64),
        ("doorbell_signal", ctypes.c_uint64),
        ("size", ctypes.c_uint32),
        ("reserved1", ctypes.c_uint32),
        ("id", ctypes.c_uint64),
    )


class amd_queue_t(ctypes.Structure):
    _fields_ = (
        ("hsa_queue", hsa_queue_t),
        ("reserved1", ctypes.c_uint32 * 4),
        ("write_dispatch_id", ctypes.c_uint64),
        ("group_segment_aperture_base_hi", ctypes.c_uint32),
        ("private_segment_aperture_base_hi", ctypes.c_uint32),
        ("max_cu_id", ctypes.c_uint32),
        ("max_wave_id", ctypes.c_uint32),
        ("max_legacy_doorbell_dispatch_id_plus_1", ctypes.c_uint64),
        ("legacy_doorbell_lock", ctypes.c_uint32),
        ("reserved2", ctypes.c_uint32 * 9),
        ("read_dispatch_id", ctypes.c_uint64),
        ("read_dispatch_id_field_base_byte_offset", ctypes.c_uint32),
        ("compute_tmpring_size", ctypes.c_uint32),
        ("scratch_resource_descriptor", ctypes.c_uint32 * 4),
        ("scratch_backing_memory_location", ctypes.c_uint64),
        ("scratch_backing_memory_byte_size", ctypes.c_uint64),
        ("scratch_wave64_lane_byte_size", ctypes.c_uint32),
        ("queue_properties", ctypes.c_uint32),
        ("reserved3", ctypes.c_uint32 * 2),
        ("queue_inactive_signal", ctypes.c_uint64),
        ("reserved4", ctypes.c_uint32 * 14),
    )


class amd_signal_t(ctypes.Structure):
    _fields_ = (
        ("kind", ctypes.c_int64),
        ("value", ctypes.c_int64),
        ("event_mailbox_ptr", ctypes.c_uint64),
        ("event_id", ctypes.c_uint32),
        ("reserved1", ctypes.c_uint32),
        ("start_ts", ctypes.c_uint64),
        ("end_ts", ctypes.c_uint64),
        ("queue_ptr", ctypes.c_uint64),
        ("reserved3", ctypes.c_uint32 * 2),
    )


HSA_PACKET_TYPE_BARRIER_AND = 3
HSA_PACKET_TYPE_BARRIER_OR = 5
HSA_PACKET_TYPE_INVALID = 1
HSA_PACKET_TYPE_KERNEL_DISPATCH = 2
HSA_PACKET_TYPE_VENDOR_SPECIFIC = 0
HSA_PACKET_HEADER_BARRIER = 8
HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE = 9
HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE = 11
HSA_FENCE_SCOPE_SYSTEM = 2
HSA_SIGNAL_CONDITION_EQ = 0
HSA_SIGNAL_CONDITION_GTE = 3
HSA_SIGNAL_CONDITION_LT = 2
HSA_SIGNAL_CONDITION_NE = 1
HSA_AMD_PACKET_TYPE_BARRIER_VALUE = 2
AMD_SIGNAL_KIND_DOORBELL = -1
AMD_SIGNAL_KIND_USER = 1
AMD_QUEUE_PROPERTIES_ENABLE_PROFILING = 8
AMD_QUEUE_PROPERTIES_IS_PTR64 = 2
AMD_QUEUE_PROPERTIES_USE_SCRATCH_ONCE = 16
