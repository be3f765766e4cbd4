"""KFD's ioctls, under the names of Linux's `kfd_ioctl.h`.

The structures are those of interface 1.15. Later versions only add to their ends, and the driver
tells ioctls apart by number and pads or cuts the argument, so any version can call any other.
"""

from ctypes import Structure, Union, c_uint8, sizeof

from rukh.kfd.fields import i32, u32, u64

KFD_IOCTL_MAJOR_VERSION = 1
KFD_IOCTL_MINOR_VERSION = 15

KFD_IOC_QUEUE_TYPE_COMPUTE = 0
KFD_IOC_QUEUE_TYPE_SDMA = 1
KFD_IOC_QUEUE_TYPE_COMPUTE_AQL = 2
KFD_IOC_QUEUE_TYPE_SDMA_XGMI = 3
KFD_MAX_QUEUE_PERCENTAGE = 100
KFD_MAX_QUEUE_PRIORITY = 15

KFD_IOC_CACHE_POLICY_COHERENT = 0
KFD_IOC_CACHE_POLICY_NONCOHERENT = 1

KFD_IOC_EVENT_SIGNAL = 0
KFD_IOC_EVENT_HW_EXCEPTION = 3
KFD_IOC_EVENT_DEBUG_EVENT = 5
KFD_IOC_EVENT_MEMORY = 8
KFD_IOC_WAIT_RESULT_COMPLETE = 0
KFD_IOC_WAIT_RESULT_TIMEOUT = 1
KFD_IOC_WAIT_RESULT_FAIL = 2
KFD_SIGNAL_EVENT_LIMIT = 4096
KFD_HW_EXCEPTION_GPU_HANG = 0
KFD_HW_EXCEPTION_ECC = 1
KFD_MEM_ERR_SRAM_ECC = 1

KFD_IOC_ALLOC_MEM_FLAGS_VRAM = 1 << 0
KFD_IOC_ALLOC_MEM_FLAGS_GTT = 1 << 1
KFD_IOC_ALLOC_MEM_FLAGS_USERPTR = 1 << 2
KFD_IOC_ALLOC_MEM_FLAGS_DOORBELL = 1 << 3
KFD_IOC_ALLOC_MEM_FLAGS_MMIO_REMAP = 1 << 4
KFD_IOC_ALLOC_MEM_FLAGS_WRITABLE = 1 << 31
KFD_IOC_ALLOC_MEM_FLAGS_EXECUTABLE = 1 << 30
KFD_IOC_ALLOC_MEM_FLAGS_PUBLIC = 1 << 29
KFD_IOC_ALLOC_MEM_FLAGS_NO_SUBSTITUTE = 1 << 28
KFD_IOC_ALLOC_MEM_FLAGS_AQL_QUEUE_MEM = 1 << 27
KFD_IOC_ALLOC_MEM_FLAGS_COHERENT = 1 << 26
KFD_IOC_ALLOC_MEM_FLAGS_UNCACHED = 1 << 25
KFD_IOC_ALLOC_MEM_FLAGS_EXT_COHERENT = 1 << 24

# These the driver keeps to itself, in kfd_priv.h, though its callers depend on them.
PAGE_BYTES = 4096
DOORBELL_PAGE_BYTES = 8192  # a queue's `doorbell_offset` is this page's offset plus its slot's
EVENT_PAGE_BYTES = KFD_SIGNAL_EVENT_LIMIT * 8
WAIT_FOREVER = 0xFFFFFFFF  # as the `timeout` of WAIT_EVENTS, otherwise in milliseconds
FIRST_EVENT_AGE = 1  # each set of a signal event adds one; a wait that gives zero ignores ages


class kfd_ioctl_get_version_args(Structure):
    _fields_ = u32("major_version minor_version")


class kfd_ioctl_create_queue_args(Structure):
    _fields_ = (
        u64("ring_base_address write_pointer_address read_pointer_address doorbell_offset")
        + u32("ring_size gpu_id queue_type queue_percentage queue_priority queue_id")
        + u64("eop_buffer_address eop_buffer_size ctx_save_restore_address")
        + u32("ctx_save_restore_size ctl_stack_size")
    )


class kfd_ioctl_destroy_queue_args(Structure):
    _fields_ = u32("queue_id pad")


class kfd_ioctl_update_queue_args(Structure):
    _fields_ = u64("ring_base_address") + u32("queue_id ring_size queue_percentage queue_priority")


class kfd_ioctl_set_cu_mask_args(Structure):
    _fields_ = u32("queue_id num_cu_mask") + u64("cu_mask_ptr")


class kfd_ioctl_set_memory_policy_args(Structure):
    _fields_ = u64("alternate_aperture_base alternate_aperture_size") + u32(
        "gpu_id default_policy alternate_policy pad"
    )


class kfd_ioctl_get_clock_counters_args(Structure):
    _fields_ = u64(
        "gpu_clock_counter cpu_clock_counter system_clock_counter system_clock_freq"
    ) + u32("gpu_id pad")


class kfd_process_device_apertures(Structure):
    _fields_ = u64("lds_base lds_limit scratch_base scratch_limit gpuvm_base gpuvm_limit") + u32(
        "gpu_id pad"
    )


class kfd_ioctl_get_process_apertures_new_args(Structure):
    _fields_ = u64("kfd_process_device_apertures_ptr") + u32("num_of_nodes pad")


class kfd_ioctl_create_event_args(Structure):
    _fields_ = u64("event_page_offset") + u32(
        "event_trigger_data event_type auto_reset node_id event_id event_slot_index"
    )


class kfd_ioctl_destroy_event_args(Structure):
    _fields_ = u32("event_id pad")


class kfd_ioctl_set_event_args(Structure):
    _fields_ = u32("event_id pad")


class kfd_ioctl_reset_event_args(Structure):
    _fields_ = u32("event_id pad")


class kfd_memory_exception_failure(Structure):
    _fields_ = u32("NotPresent ReadOnly NoExecute imprecise")


class kfd_hsa_memory_exception_data(Structure):
    _fields_ = (("failure", kfd_memory_exception_failure), *u64("va"), *u32("gpu_id ErrorType"))


class kfd_hsa_hw_exception_data(Structure):
    _fields_ = u32("reset_type reset_cause memory_lost gpu_id")


class kfd_hsa_signal_event_data(Structure):
    _fields_ = u64("last_event_age")


class _event_data(Union):
    _fields_ = (
        ("memory_exception_data", kfd_hsa_memory_exception_data),
        ("hw_exception_data", kfd_hsa_hw_exception_data),
        ("signal_event_data", kfd_hsa_signal_event_data),
    )


class kfd_event_data(Structure):
    _anonymous_ = ("_data",)
    _fields_ = (("_data", _event_data), *u64("kfd_event_data_ext"), *u32("event_id pad"))


class kfd_ioctl_wait_events_args(Structure):
    _fields_ = u64("events_ptr") + u32("num_events wait_for_all timeout wait_result")


class kfd_ioctl_set_scratch_backing_va_args(Structure):
    _fields_ = u64("va_addr") + u32("gpu_id pad")


class kfd_ioctl_get_tile_config_args(Structure):
    _fields_ = u64("tile_config_ptr macro_tile_config_ptr") + u32(
        "num_tile_configs num_macro_tile_configs gpu_id gb_addr_config num_banks num_ranks"
    )


class kfd_ioctl_set_trap_handler_args(Structure):
    _fields_ = u64("tba_addr tma_addr") + u32("gpu_id pad")


class kfd_ioctl_acquire_vm_args(Structure):
    _fields_ = u32("drm_fd gpu_id")


class kfd_ioctl_alloc_memory_of_gpu_args(Structure):
    _fields_ = u64("va_addr size handle mmap_offset") + u32("gpu_id flags")


class kfd_ioctl_free_memory_of_gpu_args(Structure):
    _fields_ = u64("handle")


class kfd_ioctl_map_memory_to_gpu_args(Structure):
    _fields_ = u64("handle device_ids_array_ptr") + u32("n_devices n_success")


class kfd_ioctl_unmap_memory_from_gpu_args(Structure):
    _fields_ = u64("handle device_ids_array_ptr") + u32("n_devices n_success")


class kfd_ioctl_set_xnack_mode_args(Structure):
    _fields_ = i32("xnack_enabled")


class kfd_ioctl_get_available_memory_args(Structure):
    _fields_ = u64("available") + u32("gpu_id pad")


class kfd_ioctl_alloc_queue_gws_args(Structure):
    _fields_ = u32("queue_id num_gws first_gws pad")


class kfd_ioctl_get_dmabuf_info_args(Structure):
    _fields_ = u64("size metadata_ptr") + u32("metadata_size gpu_id flags dmabuf_fd")


class kfd_ioctl_import_dmabuf_args(Structure):
    _fields_ = u64("va_addr handle") + u32("gpu_id dmabuf_fd")


class kfd_ioctl_export_dmabuf_args(Structure):
    _fields_ = u64("handle") + u32("flags dmabuf_fd")


# The next two are in AMD's own build of the driver, and not in Linux's.


class kfd_ioctl_ipc_export_handle_args(Structure):
    _fields_ = (*u64("handle"), ("share_handle", c_uint8 * 16), *u32("gpu_id flags"))


class kfd_ioctl_ipc_import_handle_args(Structure):
    _fields_ = (
        *u64("handle va_addr mmap_offset"),
        ("share_handle", c_uint8 * 16),
        *u32("gpu_id flags"),
    )


_W, _R = 1, 2  # the caller writes the argument; the caller reads it back


def _request(direction: int, number: int, argument: type[Structure]) -> int:
    return direction << 30 | sizeof(argument) << 16 | ord("K") << 8 | number


def read_write_request(number: int, argument: type[Structure]) -> int:
    return _request(_W | _R, number, argument)


def ioctl_number(request: int) -> int:
    """The part of a request that names the ioctl whatever the caller's version."""
    return request & 0xFF


AMDKFD_IOC_GET_VERSION = _request(_R, 0x01, kfd_ioctl_get_version_args)
AMDKFD_IOC_CREATE_QUEUE = _request(_W | _R, 0x02, kfd_ioctl_create_queue_args)
AMDKFD_IOC_DESTROY_QUEUE = _request(_W | _R, 0x03, kfd_ioctl_destroy_queue_args)
AMDKFD_IOC_SET_MEMORY_POLICY = _request(_W, 0x04, kfd_ioctl_set_memory_policy_args)
AMDKFD_IOC_GET_CLOCK_COUNTERS = _request(_W | _R, 0x05, kfd_ioctl_get_clock_counters_args)
AMDKFD_IOC_UPDATE_QUEUE = _request(_W, 0x07, kfd_ioctl_update_queue_args)
AMDKFD_IOC_CREATE_EVENT = _request(_W | _R, 0x08, kfd_ioctl_create_event_args)
AMDKFD_IOC_DESTROY_EVENT = _request(_W, 0x09, kfd_ioctl_destroy_event_args)
AMDKFD_IOC_SET_EVENT = _request(_W, 0x0A, kfd_ioctl_set_event_args)
AMDKFD_IOC_RESET_EVENT = _request(_W, 0x0B, kfd_ioctl_reset_event_args)
AMDKFD_IOC_WAIT_EVENTS = _request(_W | _R, 0x0C, kfd_ioctl_wait_events_args)
AMDKFD_IOC_SET_SCRATCH_BACKING_VA = _request(_W | _R, 0x11, kfd_ioctl_set_scratch_backing_va_args)
AMDKFD_IOC_GET_TILE_CONFIG = _request(_W | _R, 0x12, kfd_ioctl_get_tile_config_args)
AMDKFD_IOC_SET_TRAP_HANDLER = _request(_W, 0x13, kfd_ioctl_set_trap_handler_args)
AMDKFD_IOC_GET_PROCESS_APERTURES_NEW = _request(
    _W | _R, 0x14, kfd_ioctl_get_process_apertures_new_args
)
AMDKFD_IOC_ACQUIRE_VM = _request(_W, 0x15, kfd_ioctl_acquire_vm_args)
AMDKFD_IOC_ALLOC_MEMORY_OF_GPU = _request(_W | _R, 0x16, kfd_ioctl_alloc_memory_of_gpu_args)
AMDKFD_IOC_FREE_MEMORY_OF_GPU = _request(_W, 0x17, kfd_ioctl_free_memory_of_gpu_args)
AMDKFD_IOC_MAP_MEMORY_TO_GPU = _request(_W | _R, 0x18, kfd_ioctl_map_memory_to_gpu_args)
AMDKFD_IOC_UNMAP_MEMORY_FROM_GPU = _request(_W | _R, 0x19, kfd_ioctl_unmap_memory_from_gpu_args)
AMDKFD_IOC_SET_CU_MASK = _request(_W, 0x1A, kfd_ioctl_set_cu_mask_args)
AMDKFD_IOC_GET_DMABUF_INFO = _request(_W | _R, 0x1C, kfd_ioctl_get_dmabuf_info_args)
AMDKFD_IOC_IMPORT_DMABUF = _request(_W | _R, 0x1D, kfd_ioctl_import_dmabuf_args)
AMDKFD_IOC_ALLOC_QUEUE_GWS = _request(_W | _R, 0x1E, kfd_ioctl_alloc_queue_gws_args)
AMDKFD_IOC_SET_XNACK_MODE = _request(_W | _R, 0x21, kfd_ioctl_set_xnack_mode_args)
AMDKFD_IOC_AVAILABLE_MEMORY = _request(_W | _R, 0x23, kfd_ioctl_get_available_memory_args)
AMDKFD_IOC_EXPORT_DMABUF = _request(_W | _R, 0x24, kfd_ioctl_export_dmabuf_args)
AMDKFD_IOC_IPC_IMPORT_HANDLE = _request(_W | _R, 0x80, kfd_ioctl_ipc_import_handle_args)
AMDKFD_IOC_IPC_EXPORT_HANDLE = _request(_W | _R, 0x81, kfd_ioctl_ipc_export_handle_args)
