"""The second layout of a queue, from ROCm 7's `amd_hsa_queue.h`. Import it from `aql`.

Made by scripts/make_abi.py.
"""

import ctypes

from rukh.kfd.hsa_abi import hsa_queue_t


class scratch_last_used_index_xcc_t(ctypes.Structure):
    _fields_ = (
        ("main", ctypes.c_uint64),
        ("alt", ctypes.c_uint64),
    )


class amd_queue_v2_t(ctypes.Structure):
    _fields_ = (
        ("hsa_queue", hsa_queue_t),
        ("caps", ctypes.c_uint32),
        ("reserved1", ctypes.c_uint32 * 3),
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
        ("scratch_max_use_index", ctypes.c_uint64),
        ("queue_inactive_signal", ctypes.c_uint64),
        ("alt_scratch_max_use_index", ctypes.c_uint64),
        ("alt_scratch_resource_descriptor", ctypes.c_uint32 * 4),
        ("alt_scratch_backing_memory_location", ctypes.c_uint64),
        ("alt_scratch_dispatch_limit_x", ctypes.c_uint32),
        ("alt_scratch_dispatch_limit_y", ctypes.c_uint32),
        ("alt_scratch_dispatch_limit_z", ctypes.c_uint32),
        ("alt_scratch_wave64_lane_byte_size", ctypes.c_uint32),
        ("alt_compute_tmpring_size", ctypes.c_uint32),
        ("reserved5", ctypes.c_uint32),
        ("scratch_last_used_index", scratch_last_used_index_xcc_t * 128),
    )


AMD_QUEUE_CAPS_CP_ASYNC_RECLAIM = 1
AMD_QUEUE_CAPS_SW_ASYNC_RECLAIM = 2
