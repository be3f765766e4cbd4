"""KFD's ioctls, from Linux's `kfd_ioctl.h`. Import them from `abi`.

Made by scripts/make_abi.py.
"""

import ctypes
import enum


class Exceptions(enum.IntFlag):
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


class kfd_ioctl_acquire_vm_args(ctypes.Structure):
    _fields_ = (
        ("drm_fd", ctypes.c_uint32),
        ("gpu_id", ctypes.c_uint32),
    )


class kfd_ioctl_get_clock_counters_args(ctypes.Structure):
    _fields_ = (
        ("gpu_clock_counter", ctypes.c_uint64),
        ("cpu_clock_counter", ctypes.c_uint64),
        ("system_clock_counter", ctypes.c_uint64),
        ("system_clock_freq", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_get_process_apertures_new_args(ctypes.Structure):
    _fields_ = (
        ("kfd_process_device_apertures_ptr", ctypes.c_uint64),
        ("num_of_nodes", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_get_tile_config_args(ctypes.Structure):
    _fields_ = (
        ("tile_config_ptr", ctypes.c_uint64),
        ("macro_tile_config_ptr", ctypes.c_uint64),
        ("num_tile_configs", ctypes.c_uint32),
        ("num_macro_tile_configs", ctypes.c_uint32),
        ("gpu_id", ctypes.c_uint32),
        ("gb_addr_config", ctypes.c_uint32),
        ("num_banks", ctypes.c_uint32),
        ("num_ranks", ctypes.c_uint32),
    )


class kfd_ioctl_get_version_args(ctypes.Structure):
    _fields_ = (
        ("major_version", ctypes.c_uint32),
        ("minor_version", ctypes.c_uint32),
    )


class kfd_ioctl_set_cu_mask_args(ctypes.Structure):
    _fields_ = (
        ("queue_id", ctypes.c_uint32),
        ("num_cu_mask", ctypes.c_uint32),
        ("cu_mask_ptr", ctypes.c_uint64),
    )


class kfd_ioctl_set_memory_policy_args(ctypes.Structure):
    _fields_ = (
        ("alternate_aperture_base", ctypes.c_uint64),
        ("alternate_aperture_size", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("default_policy", ctypes.c_uint32),
        ("alternate_policy", ctypes.c_uint32),
        ("misc_process_flag", ctypes.c_uint32),
    )


class kfd_ioctl_set_scratch_backing_va_args(ctypes.Structure):
    _fields_ = (
        ("va_addr", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_set_trap_handler_args(ctypes.Structure):
    _fields_ = (
        ("tba_addr", ctypes.c_uint64),
        ("tma_addr", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_set_xnack_mode_args(ctypes.Structure):
    _fields_ = (("xnack_enabled", ctypes.c_int32),)


class kfd_ioctl_alloc_memory_of_gpu_args(ctypes.Structure):
    _fields_ = (
        ("va_addr", ctypes.c_uint64),
        ("size", ctypes.c_uint64),
        ("handle", ctypes.c_uint64),
        ("mmap_offset", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
    )


class kfd_ioctl_alloc_queue_gws_args(ctypes.Structure):
    _fields_ = (
        ("queue_id", ctypes.c_uint32),
        ("num_gws", ctypes.c_uint32),
        ("first_gws", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_create_event_args(ctypes.Structure):
    _fields_ = (
        ("event_page_offset", ctypes.c_uint64),
        ("event_trigger_data", ctypes.c_uint32),
        ("event_type", ctypes.c_uint32),
        ("auto_reset", ctypes.c_uint32),
        ("node_id", ctypes.c_uint32),
        ("event_id", ctypes.c_uint32),
        ("event_slot_index", ctypes.c_uint32),
    )


class kfd_ioctl_create_queue_args(ctypes.Structure):
    _fields_ = (
        ("ring_base_address", ctypes.c_uint64),
        ("write_pointer_address", ctypes.c_uint64),
        ("read_pointer_address", ctypes.c_uint64),
        ("doorbell_offset", ctypes.c_uint64),
        ("ring_size", ctypes.c_uint32),
        ("gpu_id", ctypes.c_uint32),
        ("queue_type", ctypes.c_uint32),
        ("queue_percentage", ctypes.c_uint32),
        ("queue_priority", ctypes.c_uint32),
        ("queue_id", ctypes.c_uint32),
        ("eop_buffer_address", ctypes.c_uint64),
        ("eop_buffer_size", ctypes.c_uint64),
        ("ctx_save_restore_address", ctypes.c_uint64),
        ("ctx_save_restore_size", ctypes.c_uint32),
        ("ctl_stack_size", ctypes.c_uint32),
        ("sdma_engine_id", ctypes.c_uint32),
        ("metadata_ring_size", ctypes.c_uint32),
    )


class kfd_ioctl_destroy_event_args(ctypes.Structure):
    _fields_ = (
        ("event_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_destroy_queue_args(ctypes.Structure):
    _fields_ = (
        ("queue_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_export_dmabuf_args(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint64),
        ("flags", ctypes.c_uint32),
        ("dmabuf_fd", ctypes.c_uint32),
    )


class kfd_ioctl_free_memory_of_gpu_args(ctypes.Structure):
    _fields_ = (("handle", ctypes.c_uint64),)


class kfd_ioctl_get_dmabuf_info_args(ctypes.Structure):
    _fields_ = (
        ("size", ctypes.c_uint64),
        ("metadata_ptr", ctypes.c_uint64),
        ("metadata_size", ctypes.c_uint32),
        ("gpu_id", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("dmabuf_fd", ctypes.c_uint32),
    )


class kfd_ioctl_import_dmabuf_args(ctypes.Structure):
    _fields_ = (
        ("va_addr", ctypes.c_uint64),
        ("handle", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("dmabuf_fd", ctypes.c_uint32),
    )


class kfd_ioctl_map_memory_to_gpu_args(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint64),
        ("device_ids_array_ptr", ctypes.c_uint64),
        ("n_devices", ctypes.c_uint32),
        ("n_success", ctypes.c_uint32),
    )


class kfd_ioctl_reset_event_args(ctypes.Structure):
    _fields_ = (
        ("event_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_set_event_args(ctypes.Structure):
    _fields_ = (
        ("event_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_unmap_memory_from_gpu_args(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint64),
        ("device_ids_array_ptr", ctypes.c_uint64),
        ("n_devices", ctypes.c_uint32),
        ("n_success", ctypes.c_uint32),
    )


class kfd_ioctl_update_queue_args(ctypes.Structure):
    _fields_ = (
        ("ring_base_address", ctypes.c_uint64),
        ("queue_id", ctypes.c_uint32),
        ("ring_size", ctypes.c_uint32),
        ("queue_percentage", ctypes.c_uint32),
        ("queue_priority", ctypes.c_uint32),
    )


class kfd_ioctl_get_available_memory_args(ctypes.Structure):
    _fields_ = (
        ("available", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_enable_args(ctypes.Structure):
    _fields_ = (
        ("exception_mask", ctypes.c_uint64),
        ("rinfo_ptr", ctypes.c_uint64),
        ("rinfo_size", ctypes.c_uint32),
        ("dbg_fd", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_send_runtime_event_args(ctypes.Structure):
    _fields_ = (
        ("exception_mask", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("queue_id", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_set_exceptions_enabled_args(ctypes.Structure):
    _fields_ = (("exception_mask", ctypes.c_uint64),)


class kfd_ioctl_dbg_trap_set_wave_launch_override_args(ctypes.Structure):
    _fields_ = (
        ("override_mode", ctypes.c_uint32),
        ("enable_mask", ctypes.c_uint32),
        ("support_request_mask", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_set_wave_launch_mode_args(ctypes.Structure):
    _fields_ = (
        ("launch_mode", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_suspend_queues_args(ctypes.Structure):
    _fields_ = (
        ("exception_mask", ctypes.c_uint64),
        ("queue_array_ptr", ctypes.c_uint64),
        ("num_queues", ctypes.c_uint32),
        ("grace_period", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_resume_queues_args(ctypes.Structure):
    _fields_ = (
        ("queue_array_ptr", ctypes.c_uint64),
        ("num_queues", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_set_node_address_watch_args(ctypes.Structure):
    _fields_ = (
        ("address", ctypes.c_uint64),
        ("mode", ctypes.c_uint32),
        ("mask", ctypes.c_uint32),
        ("gpu_id", ctypes.c_uint32),
        ("id", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_clear_node_address_watch_args(ctypes.Structure):
    _fields_ = (
        ("gpu_id", ctypes.c_uint32),
        ("id", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_set_flags_args(ctypes.Structure):
    _fields_ = (
        ("flags", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_query_debug_event_args(ctypes.Structure):
    _fields_ = (
        ("exception_mask", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("queue_id", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_query_exception_info_args(ctypes.Structure):
    _fields_ = (
        ("info_ptr", ctypes.c_uint64),
        ("info_size", ctypes.c_uint32),
        ("source_id", ctypes.c_uint32),
        ("exception_code", ctypes.c_uint32),
        ("clear_exception", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_queue_snapshot_args(ctypes.Structure):
    _fields_ = (
        ("exception_mask", ctypes.c_uint64),
        ("snapshot_buf_ptr", ctypes.c_uint64),
        ("num_queues", ctypes.c_uint32),
        ("entry_size", ctypes.c_uint32),
    )


class kfd_ioctl_dbg_trap_device_snapshot_args(ctypes.Structure):
    _fields_ = (
        ("exception_mask", ctypes.c_uint64),
        ("snapshot_buf_ptr", ctypes.c_uint64),
        ("num_devices", ctypes.c_uint32),
        ("entry_size", ctypes.c_uint32),
    )


class _kfd_ioctl_dbg_trap_args_union(ctypes.Union):
    _fields_ = (
        ("enable", kfd_ioctl_dbg_trap_enable_args),
        ("send_runtime_event", kfd_ioctl_dbg_trap_send_runtime_event_args),
        ("set_exceptions_enabled", kfd_ioctl_dbg_trap_set_exceptions_enabled_args),
        ("launch_override", kfd_ioctl_dbg_trap_set_wave_launch_override_args),
        ("launch_mode", kfd_ioctl_dbg_trap_set_wave_launch_mode_args),
        ("suspend_queues", kfd_ioctl_dbg_trap_suspend_queues_args),
        ("resume_queues", kfd_ioctl_dbg_trap_resume_queues_args),
        ("set_node_address_watch", kfd_ioctl_dbg_trap_set_node_address_watch_args),
        ("clear_node_address_watch", kfd_ioctl_dbg_trap_clear_node_address_watch_args),
        ("set_flags", kfd_ioctl_dbg_trap_set_flags_args),
        ("query_debug_event", kfd_ioctl_dbg_trap_query_debug_event_args),
        ("query_exception_info", kfd_ioctl_dbg_trap_query_exception_info_args),
        ("queue_snapshot", kfd_ioctl_dbg_trap_queue_snapshot_args),
        ("device_snapshot", kfd_ioctl_dbg_trap_device_snapshot_args),
    )


class kfd_ioctl_dbg_trap_args(ctypes.Structure):
    _anonymous_ = ("_union",)
    _fields_ = (
        ("pid", ctypes.c_uint32),
        ("op", ctypes.c_uint32),
        ("_union", _kfd_ioctl_dbg_trap_args_union),
    )


class kfd_ioctl_runtime_enable_args(ctypes.Structure):
    _fields_ = (
        ("r_debug", ctypes.c_uint64),
        ("mode_mask", ctypes.c_uint32),
        ("capabilities_mask", ctypes.c_uint32),
    )


class kfd_ioctl_wait_events_args(ctypes.Structure):
    _fields_ = (
        ("events_ptr", ctypes.c_uint64),
        ("num_events", ctypes.c_uint32),
        ("wait_for_all", ctypes.c_uint32),
        ("timeout", ctypes.c_uint32),
        ("wait_result", ctypes.c_uint32),
    )


class kfd_ioctl_get_queue_wave_state_args(ctypes.Structure):
    _fields_ = (
        ("ctl_stack_address", ctypes.c_uint64),
        ("ctl_stack_used_size", ctypes.c_uint32),
        ("save_area_used_size", ctypes.c_uint32),
        ("queue_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_ioctl_pmc_settings(ctypes.Structure):
    _fields_ = (
        ("gpu_id", ctypes.c_uint32),
        ("lock", ctypes.c_uint32),
        ("perfcount_enable", ctypes.c_uint32),
    )


class kfd_ioctl_ptl_control(ctypes.Structure):
    _fields_ = (
        ("gpu_id", ctypes.c_uint32),
        ("enable", ctypes.c_uint32),
    )


class _kfd_ioctl_profiler_args_union(ctypes.Union):
    _fields_ = (
        ("pmc", kfd_ioctl_pmc_settings),
        ("ptl", kfd_ioctl_ptl_control),
        ("version", ctypes.c_uint32),
    )


class kfd_ioctl_profiler_args(ctypes.Structure):
    _anonymous_ = ("_union",)
    _fields_ = (
        ("op", ctypes.c_uint32),
        ("_union", _kfd_ioctl_profiler_args_union),
    )


class kfd_ioctl_smi_events_args(ctypes.Structure):
    _fields_ = (
        ("gpuid", ctypes.c_uint32),
        ("anon_fd", ctypes.c_uint32),
    )


class kfd_ioctl_svm_args(ctypes.Structure):
    _fields_ = (
        ("start_addr", ctypes.c_uint64),
        ("size", ctypes.c_uint64),
        ("op", ctypes.c_uint32),
        ("nattr", ctypes.c_uint32),
    )


class kfd_process_device_apertures(ctypes.Structure):
    _fields_ = (
        ("lds_base", ctypes.c_uint64),
        ("lds_limit", ctypes.c_uint64),
        ("scratch_base", ctypes.c_uint64),
        ("scratch_limit", ctypes.c_uint64),
        ("gpuvm_base", ctypes.c_uint64),
        ("gpuvm_limit", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_memory_exception_failure(ctypes.Structure):
    _fields_ = (
        ("NotPresent", ctypes.c_uint32),
        ("ReadOnly", ctypes.c_uint32),
        ("NoExecute", ctypes.c_uint32),
        ("imprecise", ctypes.c_uint32),
    )


class kfd_hsa_memory_exception_data(ctypes.Structure):
    _fields_ = (
        ("failure", kfd_memory_exception_failure),
        ("va", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("ErrorType", ctypes.c_uint32),
    )


class kfd_hsa_hw_exception_data(ctypes.Structure):
    _fields_ = (
        ("reset_type", ctypes.c_uint32),
        ("reset_cause", ctypes.c_uint32),
        ("memory_lost", ctypes.c_uint32),
        ("gpu_id", ctypes.c_uint32),
    )


class kfd_hsa_signal_event_data(ctypes.Structure):
    _fields_ = (("last_event_age", ctypes.c_uint64),)


class _kfd_event_data_union(ctypes.Union):
    _fields_ = (
        ("memory_exception_data", kfd_hsa_memory_exception_data),
        ("hw_exception_data", kfd_hsa_hw_exception_data),
        ("signal_event_data", kfd_hsa_signal_event_data),
    )


class kfd_event_data(ctypes.Structure):
    _anonymous_ = ("_union",)
    _fields_ = (
        ("_union", _kfd_event_data_union),
        ("kfd_event_data_ext", ctypes.c_uint64),
        ("event_id", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_runtime_info(ctypes.Structure):
    _fields_ = (
        ("r_debug", ctypes.c_uint64),
        ("runtime_state", ctypes.c_uint32),
        ("ttmp_setup", ctypes.c_uint32),
    )


class kfd_dbg_device_info_entry(ctypes.Structure):
    _fields_ = (
        ("exception_status", ctypes.c_uint64),
        ("lds_base", ctypes.c_uint64),
        ("lds_limit", ctypes.c_uint64),
        ("scratch_base", ctypes.c_uint64),
        ("scratch_limit", ctypes.c_uint64),
        ("gpuvm_base", ctypes.c_uint64),
        ("gpuvm_limit", ctypes.c_uint64),
        ("gpu_id", ctypes.c_uint32),
        ("location_id", ctypes.c_uint32),
        ("vendor_id", ctypes.c_uint32),
        ("device_id", ctypes.c_uint32),
        ("revision_id", ctypes.c_uint32),
        ("subsystem_vendor_id", ctypes.c_uint32),
        ("subsystem_device_id", ctypes.c_uint32),
        ("fw_version", ctypes.c_uint32),
        ("gfx_target_version", ctypes.c_uint32),
        ("simd_count", ctypes.c_uint32),
        ("max_waves_per_simd", ctypes.c_uint32),
        ("array_count", ctypes.c_uint32),
        ("simd_arrays_per_engine", ctypes.c_uint32),
        ("num_xcc", ctypes.c_uint32),
        ("capability", ctypes.c_uint32),
        ("debug_prop", ctypes.c_uint32),
        ("capability2", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class kfd_queue_snapshot_entry(ctypes.Structure):
    _fields_ = (
        ("exception_status", ctypes.c_uint64),
        ("ring_base_address", ctypes.c_uint64),
        ("write_pointer_address", ctypes.c_uint64),
        ("read_pointer_address", ctypes.c_uint64),
        ("ctx_save_restore_address", ctypes.c_uint64),
        ("queue_id", ctypes.c_uint32),
        ("gpu_id", ctypes.c_uint32),
        ("ring_size", ctypes.c_uint32),
        ("queue_type", ctypes.c_uint32),
        ("ctx_save_restore_area_size", ctypes.c_uint32),
        ("reserved", ctypes.c_uint32),
    )


class _kfd_context_save_area_header_wave_state(ctypes.Structure):
    _fields_ = (
        ("control_stack_offset", ctypes.c_uint32),
        ("control_stack_size", ctypes.c_uint32),
        ("wave_state_offset", ctypes.c_uint32),
        ("wave_state_size", ctypes.c_uint32),
    )


class kfd_context_save_area_header(ctypes.Structure):
    _fields_ = (
        ("wave_state", _kfd_context_save_area_header_wave_state),
        ("debug_offset", ctypes.c_uint32),
        ("debug_size", ctypes.c_uint32),
        ("err_payload_addr", ctypes.c_uint64),
        ("err_event_id", ctypes.c_uint32),
        ("reserved1", ctypes.c_uint32),
    )


class kfd_ioctl_svm_attribute(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint32),
        ("value", ctypes.c_uint32),
    )


KFD_IOCTL_MAJOR_VERSION = 1
KFD_MAX_QUEUE_PERCENTAGE = 100
KFD_MAX_QUEUE_PRIORITY = 15
KFD_IOC_QUEUE_TYPE_COMPUTE = 0
KFD_IOC_QUEUE_TYPE_COMPUTE_AQL = 2
KFD_IOC_QUEUE_TYPE_SDMA = 1
KFD_IOC_QUEUE_TYPE_SDMA_BY_ENG_ID = 4
KFD_IOC_QUEUE_TYPE_SDMA_XGMI = 3
KFD_IOC_CACHE_POLICY_COHERENT = 0
KFD_IOC_CACHE_POLICY_NONCOHERENT = 1
KFD_IOC_EVENT_DEBUG_EVENT = 5
KFD_IOC_EVENT_HW_EXCEPTION = 3
KFD_IOC_EVENT_MEMORY = 8
KFD_IOC_EVENT_SIGNAL = 0
KFD_IOC_WAIT_RESULT_COMPLETE = 0
KFD_IOC_WAIT_RESULT_FAIL = 2
KFD_IOC_WAIT_RESULT_TIMEOUT = 1
KFD_SIGNAL_EVENT_LIMIT = 0x1000
KFD_HW_EXCEPTION_ECC = 1
KFD_HW_EXCEPTION_GPU_HANG = 0
KFD_MEM_ERR_SRAM_ECC = 1
KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM = 0x8000000
KFD_IOC_ALLOC_MEM_FLAGS_COHERENT = 0x4000000
KFD_IOC_ALLOC_MEM_FLAGS_CONTIGUOUS = 0x800000
KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL = 8
KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE = 0x40000000
KFD_IOC_ALLOC_MEM_FLAGS_EXT_COHERENT = 0x1000000
KFD_IOC_ALLOC_MEM_FLAGS_GTT = 2
KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP = 16
KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE = 0x10000000
KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC = 0x20000000
KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED = 0x2000000
KFD_IOC_ALLOC_MEM_FLAGS_USERPTR = 4
KFD_IOC_ALLOC_MEM_FLAGS_VRAM = 1
KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE = 0x80000000
KFD_RUNTIME_ENABLE_MODE_ENABLE_MASK = 1
KFD_RUNTIME_ENABLE_MODE_TTMP_SAVE_MASK = 2
DEBUG_RUNTIME_STATE_ENABLED = 1
KFD_DBG_QUEUE_ERROR_MASK = 0x40000000
KFD_DBG_QUEUE_INVALID_MASK = 0x80000000
KFD_IOC_DBG_TRAP_CLEAR_NODE_ADDRESS_WATCH = 9
KFD_IOC_DBG_TRAP_DISABLE = 1
KFD_IOC_DBG_TRAP_ENABLE = 0
KFD_IOC_DBG_TRAP_GET_DEVICE_SNAPSHOT = 14
KFD_IOC_DBG_TRAP_GET_QUEUE_SNAPSHOT = 13
KFD_IOC_DBG_TRAP_QUERY_DEBUG_EVENT = 11
KFD_IOC_DBG_TRAP_QUERY_EXCEPTION_INFO = 12
KFD_IOC_DBG_TRAP_RESUME_QUEUES = 7
KFD_IOC_DBG_TRAP_SEND_RUNTIME_EVENT = 2
KFD_IOC_DBG_TRAP_SET_EXCEPTIONS_ENABLED = 3
KFD_IOC_DBG_TRAP_SET_FLAGS = 10
KFD_IOC_DBG_TRAP_SET_NODE_ADDRESS_WATCH = 8
KFD_IOC_DBG_TRAP_SET_WAVE_LAUNCH_MODE = 5
KFD_IOC_DBG_TRAP_SET_WAVE_LAUNCH_OVERRIDE = 4
KFD_IOC_DBG_TRAP_SUSPEND_QUEUES = 6
KFD_DBG_TRAP_ADDRESS_WATCH_MODE_ALL = 3
KFD_DBG_TRAP_ADDRESS_WATCH_MODE_ATOMIC = 2
KFD_DBG_TRAP_ADDRESS_WATCH_MODE_NONREAD = 1
KFD_DBG_TRAP_ADDRESS_WATCH_MODE_READ = 0
KFD_DBG_TRAP_MASK_DBG_ADDRESS_WATCH = 128
KFD_DBG_TRAP_MASK_TRAP_ON_WAVE_END = 0x80000000
KFD_DBG_TRAP_MASK_TRAP_ON_WAVE_START = 0x40000000
KFD_DBG_TRAP_OVERRIDE_OR = 0
KFD_DBG_TRAP_OVERRIDE_REPLACE = 1
KFD_DBG_TRAP_WAVE_LAUNCH_MODE_DEBUG = 3
KFD_DBG_TRAP_WAVE_LAUNCH_MODE_HALT = 1
KFD_DBG_TRAP_WAVE_LAUNCH_MODE_NORMAL = 0
KFD_IOCTL_MINOR_VERSION = 23
EC_DEVICE_MEMORY_VIOLATION = 33
EC_DEVICE_QUEUE_DELETE = 32
EC_PROCESS_RUNTIME = 48
KFD_MIN_QUEUE_RING_SIZE = 0x400
KFD_SMI_EVENT_ALL_PROCESS = 64
KFD_SMI_EVENT_GPU_POST_RESET = 4
KFD_SMI_EVENT_GPU_PRE_RESET = 3
KFD_SMI_EVENT_MIGRATE_END = 6
KFD_SMI_EVENT_MIGRATE_START = 5
KFD_SMI_EVENT_NONE = 0
KFD_SMI_EVENT_PAGE_FAULT_END = 8
KFD_SMI_EVENT_PAGE_FAULT_START = 7
KFD_SMI_EVENT_PROCESS_END = 13
KFD_SMI_EVENT_PROCESS_START = 12
KFD_SMI_EVENT_QUEUE_EVICTION = 9
KFD_SMI_EVENT_QUEUE_RESTORE = 10
KFD_SMI_EVENT_THERMAL_THROTTLE = 2
KFD_SMI_EVENT_UNMAP_FROM_GPU = 11
KFD_SMI_EVENT_VMFAULT = 1
KFD_MIGRATE_TRIGGER_PAGEFAULT_CPU = 2
KFD_MIGRATE_TRIGGER_PAGEFAULT_GPU = 1
KFD_MIGRATE_TRIGGER_PREFETCH = 0
KFD_MIGRATE_TRIGGER_TTM_EVICTION = 3
KFD_SVM_UNMAP_TRIGGER_MMU_NOTIFY = 0
KFD_SVM_UNMAP_TRIGGER_MMU_NOTIFY_MIGRATE = 1
KFD_SVM_UNMAP_TRIGGER_UNMAP_FROM_CPU = 2
KFD_IOC_PROFILER_PMC = 0
KFD_IOC_PROFILER_PTL_CONTROL = 3
KFD_IOC_PROFILER_VERSION = 2
KFD_IOC_PROFILER_VERSION_NUM = 1
KFD_PROC_FLAG_MFMA_HIGH_PRECISION = 1
AMDKFD_IOC_ACQUIRE_VM = 0x40004B15 | ctypes.sizeof(kfd_ioctl_acquire_vm_args) << 16
AMDKFD_IOC_GET_CLOCK_COUNTERS = 0xC0004B05 | ctypes.sizeof(kfd_ioctl_get_clock_counters_args) << 16
AMDKFD_IOC_GET_PROCESS_APERTURES_NEW = (
    0xC0004B14 | ctypes.sizeof(kfd_ioctl_get_process_apertures_new_args) << 16
)
AMDKFD_IOC_GET_TILE_CONFIG = 0xC0004B12 | ctypes.sizeof(kfd_ioctl_get_tile_config_args) << 16
AMDKFD_IOC_GET_VERSION = 0x80004B01 | ctypes.sizeof(kfd_ioctl_get_version_args) << 16
AMDKFD_IOC_SET_CU_MASK = 0x40004B1A | ctypes.sizeof(kfd_ioctl_set_cu_mask_args) << 16
AMDKFD_IOC_SET_MEMORY_POLICY = 0x40004B04 | ctypes.sizeof(kfd_ioctl_set_memory_policy_args) << 16
AMDKFD_IOC_SET_SCRATCH_BACKING_VA = (
    0xC0004B11 | ctypes.sizeof(kfd_ioctl_set_scratch_backing_va_args) << 16
)
AMDKFD_IOC_SET_TRAP_HANDLER = 0x40004B13 | ctypes.sizeof(kfd_ioctl_set_trap_handler_args) << 16
AMDKFD_IOC_SET_XNACK_MODE = 0xC0004B21 | ctypes.sizeof(kfd_ioctl_set_xnack_mode_args) << 16
AMDKFD_IOC_ALLOC_MEMORY_OF_GPU = (
    0xC0004B16 | ctypes.sizeof(kfd_ioctl_alloc_memory_of_gpu_args) << 16
)
AMDKFD_IOC_ALLOC_QUEUE_GWS = 0xC0004B1E | ctypes.sizeof(kfd_ioctl_alloc_queue_gws_args) << 16
AMDKFD_IOC_CREATE_EVENT = 0xC0004B08 | ctypes.sizeof(kfd_ioctl_create_event_args) << 16
AMDKFD_IOC_CREATE_QUEUE = 0xC0004B02 | ctypes.sizeof(kfd_ioctl_create_queue_args) << 16
AMDKFD_IOC_DESTROY_EVENT = 0x40004B09 | ctypes.sizeof(kfd_ioctl_destroy_event_args) << 16
AMDKFD_IOC_DESTROY_QUEUE = 0xC0004B03 | ctypes.sizeof(kfd_ioctl_destroy_queue_args) << 16
AMDKFD_IOC_EXPORT_DMABUF = 0xC0004B24 | ctypes.sizeof(kfd_ioctl_export_dmabuf_args) << 16
AMDKFD_IOC_FREE_MEMORY_OF_GPU = 0x40004B17 | ctypes.sizeof(kfd_ioctl_free_memory_of_gpu_args) << 16
AMDKFD_IOC_GET_DMABUF_INFO = 0xC0004B1C | ctypes.sizeof(kfd_ioctl_get_dmabuf_info_args) << 16
AMDKFD_IOC_IMPORT_DMABUF = 0xC0004B1D | ctypes.sizeof(kfd_ioctl_import_dmabuf_args) << 16
AMDKFD_IOC_MAP_MEMORY_TO_GPU = 0xC0004B18 | ctypes.sizeof(kfd_ioctl_map_memory_to_gpu_args) << 16
AMDKFD_IOC_RESET_EVENT = 0x40004B0B | ctypes.sizeof(kfd_ioctl_reset_event_args) << 16
AMDKFD_IOC_SET_EVENT = 0x40004B0A | ctypes.sizeof(kfd_ioctl_set_event_args) << 16
AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU = (
    0xC0004B19 | ctypes.sizeof(kfd_ioctl_unmap_memory_from_gpu_args) << 16
)
AMDKFD_IOC_UPDATE_QUEUE = 0x40004B07 | ctypes.sizeof(kfd_ioctl_update_queue_args) << 16
AMDKFD_IOC_AVAILABLE_MEMORY = 0xC0004B23 | ctypes.sizeof(kfd_ioctl_get_available_memory_args) << 16
AMDKFD_IOC_DBG_TRAP = 0xC0004B26 | ctypes.sizeof(kfd_ioctl_dbg_trap_args) << 16
AMDKFD_IOC_RUNTIME_ENABLE = 0xC0004B25 | ctypes.sizeof(kfd_ioctl_runtime_enable_args) << 16
AMDKFD_IOC_WAIT_EVENTS = 0xC0004B0C | ctypes.sizeof(kfd_ioctl_wait_events_args) << 16
AMDKFD_IOC_CREATE_PROCESS = 0x4B27
AMDKFD_IOC_GET_QUEUE_WAVE_STATE = (
    0xC0004B1B | ctypes.sizeof(kfd_ioctl_get_queue_wave_state_args) << 16
)
AMDKFD_IOC_PROFILER = 0xC0004B28 | ctypes.sizeof(kfd_ioctl_profiler_args) << 16
AMDKFD_IOC_SMI_EVENTS = 0xC0004B1F | ctypes.sizeof(kfd_ioctl_smi_events_args) << 16
AMDKFD_IOC_SVM = 0xC0004B20 | ctypes.sizeof(kfd_ioctl_svm_args) << 16
KFD_IOCTL_SVM_ATTR_ACCESS = 2
KFD_IOCTL_SVM_ATTR_ACCESS_IN_PLACE = 3
KFD_IOCTL_SVM_ATTR_CLR_FLAGS = 6
KFD_IOCTL_SVM_ATTR_GRANULARITY = 7
KFD_IOCTL_SVM_ATTR_NO_ACCESS = 4
KFD_IOCTL_SVM_ATTR_PREFERRED_LOC = 0
KFD_IOCTL_SVM_ATTR_PREFETCH_LOC = 1
KFD_IOCTL_SVM_ATTR_SET_FLAGS = 5
KFD_IOCTL_SVM_FLAG_COHERENT = 2
KFD_IOCTL_SVM_FLAG_EXT_COHERENT = 128
KFD_IOCTL_SVM_FLAG_GPU_ALWAYS_MAPPED = 64
KFD_IOCTL_SVM_FLAG_GPU_EXEC = 16
KFD_IOCTL_SVM_FLAG_GPU_READ_MOSTLY = 32
KFD_IOCTL_SVM_FLAG_GPU_RO = 8
KFD_IOCTL_SVM_FLAG_HIVE_LOCAL = 4
KFD_IOCTL_SVM_FLAG_HOST_ACCESS = 1
KFD_IOCTL_SVM_LOCATION_SYSMEM = 0
KFD_IOCTL_SVM_LOCATION_UNDEFINED = 0xFFFFFFFF
KFD_IOCTL_SVM_OP_GET_ATTR = 1
KFD_IOCTL_SVM_OP_SET_ATTR = 0
