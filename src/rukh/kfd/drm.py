"""A render node's ioctls, from Linux's `drm.h` and `amdgpu_drm.h`.

Made by scripts/make_abi.py.
"""

import ctypes


class drm_get_cap(ctypes.Structure):
    _fields_ = (
        ("capability", ctypes.c_uint64),
        ("value", ctypes.c_uint64),
    )


class drm_prime_handle(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("fd", ctypes.c_int32),
    )


class drm_syncobj_create(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
    )


class drm_syncobj_destroy(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class drm_syncobj_timeline_array(ctypes.Structure):
    _fields_ = (
        ("handles", ctypes.c_uint64),
        ("points", ctypes.c_uint64),
        ("count_handles", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
    )


class drm_syncobj_array(ctypes.Structure):
    _fields_ = (
        ("handles", ctypes.c_uint64),
        ("count_handles", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class drm_syncobj_timeline_wait(ctypes.Structure):
    _fields_ = (
        ("handles", ctypes.c_uint64),
        ("points", ctypes.c_uint64),
        ("timeout_nsec", ctypes.c_int64),
        ("count_handles", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("first_signaled", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
        ("deadline_nsec", ctypes.c_uint64),
    )


class drm_syncobj_transfer(ctypes.Structure):
    _fields_ = (
        ("src_handle", ctypes.c_uint32),
        ("dst_handle", ctypes.c_uint32),
        ("src_point", ctypes.c_uint64),
        ("dst_point", ctypes.c_uint64),
        ("flags", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class drm_syncobj_wait(ctypes.Structure):
    _fields_ = (
        ("handles", ctypes.c_uint64),
        ("timeout_nsec", ctypes.c_int64),
        ("count_handles", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("first_signaled", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
        ("deadline_nsec", ctypes.c_uint64),
    )


class drm_amdgpu_gem_create_in(ctypes.Structure):
    _fields_ = (
        ("bo_size", ctypes.c_uint64),
        ("alignment", ctypes.c_uint64),
        ("domains", ctypes.c_uint64),
        ("domain_flags", ctypes.c_uint64),
    )


class drm_amdgpu_gem_create_out(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint32),
        ("_pad", ctypes.c_uint32),
    )


class drm_amdgpu_gem_create(ctypes.Union):
    _fields_ = (
        ("in", drm_amdgpu_gem_create_in),
        ("out", drm_amdgpu_gem_create_out),
    )


class drm_amdgpu_gem_wait_idle_in(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("timeout", ctypes.c_uint64),
    )


class drm_amdgpu_gem_wait_idle_out(ctypes.Structure):
    _fields_ = (
        ("status", ctypes.c_uint32),
        ("domain", ctypes.c_uint32),
    )


class drm_amdgpu_gem_wait_idle(ctypes.Union):
    _fields_ = (
        ("in", drm_amdgpu_gem_wait_idle_in),
        ("out", drm_amdgpu_gem_wait_idle_out),
    )


class drm_gem_close(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
    )


class drm_version(ctypes.Structure):
    _fields_ = (
        ("version_major", ctypes.c_int32),
        ("version_minor", ctypes.c_int32),
        ("version_patchlevel", ctypes.c_int32),
        ("name_len", ctypes.c_uint64),
        ("name", ctypes.c_uint64),
        ("date_len", ctypes.c_uint64),
        ("date", ctypes.c_uint64),
        ("desc_len", ctypes.c_uint64),
        ("desc", ctypes.c_uint64),
    )


class _drm_amdgpu_gem_metadata_data(ctypes.Structure):
    _fields_ = (
        ("flags", ctypes.c_uint64),
        ("tiling_info", ctypes.c_uint64),
        ("data_size_bytes", ctypes.c_uint32),
        ("data", ctypes.c_uint32 * 64),
    )


class drm_amdgpu_gem_metadata(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint32),
        ("op", ctypes.c_uint32),
        ("data", _drm_amdgpu_gem_metadata_data),
    )


class drm_amdgpu_gem_mmap_in(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint32),
        ("_pad", ctypes.c_uint32),
    )


class drm_amdgpu_gem_mmap_out(ctypes.Structure):
    _fields_ = (("addr_ptr", ctypes.c_uint64),)


class drm_amdgpu_gem_mmap(ctypes.Union):
    _fields_ = (
        ("in", drm_amdgpu_gem_mmap_in),
        ("out", drm_amdgpu_gem_mmap_out),
    )


class drm_amdgpu_gem_op(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint32),
        ("op", ctypes.c_uint32),
        ("value", ctypes.c_uint64),
        ("num_entries", ctypes.c_uint32),
        ("padding", ctypes.c_uint32),
    )


class drm_amdgpu_gem_va(ctypes.Structure):
    _fields_ = (
        ("handle", ctypes.c_uint32),
        ("_pad", ctypes.c_uint32),
        ("operation", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
        ("va_address", ctypes.c_uint64),
        ("offset_in_bo", ctypes.c_uint64),
        ("map_size", ctypes.c_uint64),
        ("vm_timeline_point", ctypes.c_uint64),
        ("vm_timeline_syncobj_out", ctypes.c_uint32),
        ("num_syncobj_handles", ctypes.c_uint32),
        ("input_fence_syncobj_handles", ctypes.c_uint64),
    )


class _drm_amdgpu_info_mode_crtc(ctypes.Structure):
    _fields_ = (
        ("id", ctypes.c_uint32),
        ("_pad", ctypes.c_uint32),
    )


class _drm_amdgpu_info_query_hw_ip(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint32),
        ("ip_instance", ctypes.c_uint32),
    )


class _drm_amdgpu_info_read_mmr_reg(ctypes.Structure):
    _fields_ = (
        ("dword_offset", ctypes.c_uint32),
        ("count", ctypes.c_uint32),
        ("instance", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
    )


class drm_amdgpu_query_fw(ctypes.Structure):
    _fields_ = (
        ("fw_type", ctypes.c_uint32),
        ("ip_instance", ctypes.c_uint32),
        ("index", ctypes.c_uint32),
        ("_pad", ctypes.c_uint32),
    )


class _drm_amdgpu_info_vbios_info(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint32),
        ("offset", ctypes.c_uint32),
    )


class _drm_amdgpu_info_sensor_info(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint32),)


class _drm_amdgpu_info_video_cap(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint32),)


class _drm_amdgpu_info_union_mode_crtc(ctypes.Structure):
    _fields_ = (
        ("id", ctypes.c_uint32),
        ("_pad", ctypes.c_uint32),
    )


class _drm_amdgpu_info_union_query_hw_ip(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint32),
        ("ip_instance", ctypes.c_uint32),
    )


class _drm_amdgpu_info_union_read_mmr_reg(ctypes.Structure):
    _fields_ = (
        ("dword_offset", ctypes.c_uint32),
        ("count", ctypes.c_uint32),
        ("instance", ctypes.c_uint32),
        ("flags", ctypes.c_uint32),
    )


class _drm_amdgpu_info_union_vbios_info(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_uint32),
        ("offset", ctypes.c_uint32),
    )


class _drm_amdgpu_info_union_sensor_info(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint32),)


class _drm_amdgpu_info_union_video_cap(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint32),)


class _drm_amdgpu_info_union(ctypes.Union):
    _fields_ = (
        ("mode_crtc", _drm_amdgpu_info_union_mode_crtc),
        ("query_hw_ip", _drm_amdgpu_info_union_query_hw_ip),
        ("read_mmr_reg", _drm_amdgpu_info_union_read_mmr_reg),
        ("query_fw", drm_amdgpu_query_fw),
        ("vbios_info", _drm_amdgpu_info_union_vbios_info),
        ("sensor_info", _drm_amdgpu_info_union_sensor_info),
        ("video_cap", _drm_amdgpu_info_union_video_cap),
    )


class drm_amdgpu_info(ctypes.Structure):
    _anonymous_ = ("_union",)
    _fields_ = (
        ("return_pointer", ctypes.c_uint64),
        ("return_size", ctypes.c_uint32),
        ("query", ctypes.c_uint32),
        ("_union", _drm_amdgpu_info_union),
    )


class drm_amdgpu_heap_info(ctypes.Structure):
    _fields_ = (
        ("total_heap_size", ctypes.c_uint64),
        ("usable_heap_size", ctypes.c_uint64),
        ("heap_usage", ctypes.c_uint64),
        ("max_allocation", ctypes.c_uint64),
    )


class drm_amdgpu_memory_info(ctypes.Structure):
    _fields_ = (
        ("vram", drm_amdgpu_heap_info),
        ("cpu_accessible_vram", drm_amdgpu_heap_info),
        ("gtt", drm_amdgpu_heap_info),
    )


class drm_amdgpu_info_vram_gtt(ctypes.Structure):
    _fields_ = (
        ("vram_size", ctypes.c_uint64),
        ("vram_cpu_accessible_size", ctypes.c_uint64),
        ("gtt_size", ctypes.c_uint64),
    )


class drm_amdgpu_info_hw_ip(ctypes.Structure):
    _fields_ = (
        ("hw_ip_version_major", ctypes.c_uint32),
        ("hw_ip_version_minor", ctypes.c_uint32),
        ("capabilities_flags", ctypes.c_uint64),
        ("ib_start_alignment", ctypes.c_uint32),
        ("ib_size_alignment", ctypes.c_uint32),
        ("available_rings", ctypes.c_uint32),
        ("ip_discovery_version", ctypes.c_uint32),
        ("userq_num_slots", ctypes.c_uint32),
    )


class drm_amdgpu_info_vbios(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_uint8 * 64),
        ("vbios_pn", ctypes.c_uint8 * 64),
        ("version", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
        ("vbios_ver_str", ctypes.c_uint8 * 32),
        ("date", ctypes.c_uint8 * 32),
    )


class drm_amdgpu_info_firmware(ctypes.Structure):
    _fields_ = (
        ("ver", ctypes.c_uint32),
        ("feature", ctypes.c_uint32),
    )


class drm_amdgpu_info_device(ctypes.Structure):
    _fields_ = (
        ("device_id", ctypes.c_uint32),
        ("chip_rev", ctypes.c_uint32),
        ("external_rev", ctypes.c_uint32),
        ("pci_rev", ctypes.c_uint32),
        ("family", ctypes.c_uint32),
        ("num_shader_engines", ctypes.c_uint32),
        ("num_shader_arrays_per_engine", ctypes.c_uint32),
        ("gpu_counter_freq", ctypes.c_uint32),
        ("max_engine_clock", ctypes.c_uint64),
        ("max_memory_clock", ctypes.c_uint64),
        ("cu_active_number", ctypes.c_uint32),
        ("cu_ao_mask", ctypes.c_uint32),
        ("cu_bitmap", ctypes.c_uint32 * 4 * 4),
        ("enabled_rb_pipes_mask", ctypes.c_uint32),
        ("num_rb_pipes", ctypes.c_uint32),
        ("num_hw_gfx_contexts", ctypes.c_uint32),
        ("pcie_gen", ctypes.c_uint32),
        ("ids_flags", ctypes.c_uint64),
        ("virtual_address_offset", ctypes.c_uint64),
        ("virtual_address_max", ctypes.c_uint64),
        ("virtual_address_alignment", ctypes.c_uint32),
        ("pte_fragment_size", ctypes.c_uint32),
        ("gart_page_size", ctypes.c_uint32),
        ("ce_ram_size", ctypes.c_uint32),
        ("vram_type", ctypes.c_uint32),
        ("vram_bit_width", ctypes.c_uint32),
        ("vce_harvest_config", ctypes.c_uint32),
        ("gc_double_offchip_lds_buf", ctypes.c_uint32),
        ("prim_buf_gpu_addr", ctypes.c_uint64),
        ("pos_buf_gpu_addr", ctypes.c_uint64),
        ("cntl_sb_buf_gpu_addr", ctypes.c_uint64),
        ("param_buf_gpu_addr", ctypes.c_uint64),
        ("prim_buf_size", ctypes.c_uint32),
        ("pos_buf_size", ctypes.c_uint32),
        ("cntl_sb_buf_size", ctypes.c_uint32),
        ("param_buf_size", ctypes.c_uint32),
        ("wave_front_size", ctypes.c_uint32),
        ("num_shader_visible_vgprs", ctypes.c_uint32),
        ("num_cu_per_sh", ctypes.c_uint32),
        ("num_tcc_blocks", ctypes.c_uint32),
        ("gs_vgt_table_depth", ctypes.c_uint32),
        ("gs_prim_buffer_depth", ctypes.c_uint32),
        ("max_gs_waves_per_vgt", ctypes.c_uint32),
        ("pcie_num_lanes", ctypes.c_uint32),
        ("cu_ao_bitmap", ctypes.c_uint32 * 4 * 4),
        ("high_va_offset", ctypes.c_uint64),
        ("high_va_max", ctypes.c_uint64),
        ("pa_sc_tile_steering_override", ctypes.c_uint32),
        ("pad", ctypes.c_uint32),
        ("tcc_disabled_mask", ctypes.c_uint64),
    )


AMDGPU_VA_OP_CLEAR = 3
AMDGPU_VA_OP_MAP = 1
AMDGPU_VA_OP_REPLACE = 4
AMDGPU_VA_OP_UNMAP = 2
AMDGPU_VM_DELAY_UPDATE = 1
AMDGPU_VM_MTYPE_MASK = 0x1E0
AMDGPU_VM_PAGE_EXECUTABLE = 8
AMDGPU_VM_PAGE_NOALLOC = 0x200
AMDGPU_VM_PAGE_PRT = 16
AMDGPU_VM_PAGE_READABLE = 2
AMDGPU_VM_PAGE_WRITEABLE = 4
AMDGPU_GEM_DOMAIN_CPU = 1
AMDGPU_GEM_DOMAIN_GTT = 2
AMDGPU_GEM_DOMAIN_MASK = 127
AMDGPU_GEM_DOMAIN_VRAM = 4
AMDGPU_GEM_CREATE_COHERENT = 0x2000
AMDGPU_GEM_CREATE_CPU_ACCESS_REQUIRED = 1
AMDGPU_GEM_CREATE_CPU_GTT_USWC = 4
AMDGPU_GEM_CREATE_DISCARDABLE = 0x1000
AMDGPU_GEM_CREATE_ENCRYPTED = 0x400
AMDGPU_GEM_CREATE_EXPLICIT_SYNC = 128
AMDGPU_GEM_CREATE_EXT_COHERENT = 0x8000
AMDGPU_GEM_CREATE_GFX12_DCC = 0x10000
AMDGPU_GEM_CREATE_NO_CPU_ACCESS = 2
AMDGPU_GEM_CREATE_UNCACHED = 0x4000
AMDGPU_GEM_CREATE_VM_ALWAYS_VALID = 64
AMDGPU_GEM_CREATE_VRAM_CLEARED = 8
AMDGPU_GEM_CREATE_VRAM_WIPE_ON_RELEASE = 0x200
DRM_CAP_PRIME = 5
DRM_CAP_SYNCOBJ = 19
DRM_CAP_SYNCOBJ_TIMELINE = 20
DRM_CAP_TIMESTAMP_MONOTONIC = 6
DRM_PRIME_CAP_EXPORT = 2
DRM_PRIME_CAP_IMPORT = 1
DRM_SYNCOBJ_CREATE_SIGNALED = 1
DRM_SYNCOBJ_QUERY_FLAGS_LAST_SUBMITTED = 1
DRM_SYNCOBJ_WAIT_FLAGS_WAIT_ALL = 1
DRM_SYNCOBJ_WAIT_FLAGS_WAIT_AVAILABLE = 4
DRM_SYNCOBJ_WAIT_FLAGS_WAIT_DEADLINE = 8
DRM_SYNCOBJ_WAIT_FLAGS_WAIT_FOR_SUBMIT = 2
DRM_IOCTL_GET_CAP = 0xC000640C | ctypes.sizeof(drm_get_cap) << 16
DRM_IOCTL_PRIME_HANDLE_TO_FD = 0xC000642D | ctypes.sizeof(drm_prime_handle) << 16
DRM_IOCTL_SYNCOBJ_CREATE = 0xC00064BF | ctypes.sizeof(drm_syncobj_create) << 16
DRM_IOCTL_SYNCOBJ_DESTROY = 0xC00064C0 | ctypes.sizeof(drm_syncobj_destroy) << 16
DRM_IOCTL_SYNCOBJ_QUERY = 0xC00064CB | ctypes.sizeof(drm_syncobj_timeline_array) << 16
DRM_IOCTL_SYNCOBJ_RESET = 0xC00064C4 | ctypes.sizeof(drm_syncobj_array) << 16
DRM_IOCTL_SYNCOBJ_SIGNAL = 0xC00064C5 | ctypes.sizeof(drm_syncobj_array) << 16
DRM_IOCTL_SYNCOBJ_TIMELINE_SIGNAL = 0xC00064CD | ctypes.sizeof(drm_syncobj_timeline_array) << 16
DRM_IOCTL_SYNCOBJ_TIMELINE_WAIT = 0xC00064CA | ctypes.sizeof(drm_syncobj_timeline_wait) << 16
DRM_IOCTL_SYNCOBJ_TRANSFER = 0xC00064CC | ctypes.sizeof(drm_syncobj_transfer) << 16
DRM_IOCTL_SYNCOBJ_WAIT = 0xC00064C3 | ctypes.sizeof(drm_syncobj_wait) << 16
DRM_IOCTL_AMDGPU_GEM_CREATE = 0xC0006440 | ctypes.sizeof(drm_amdgpu_gem_create) << 16
DRM_IOCTL_AMDGPU_GEM_WAIT_IDLE = 0xC0006447 | ctypes.sizeof(drm_amdgpu_gem_wait_idle) << 16
AMDGPU_GEM_METADATA_OP_GET_METADATA = 2
AMDGPU_GEM_METADATA_OP_SET_METADATA = 1
AMDGPU_GEM_OP_GET_GEM_CREATE_INFO = 0
AMDGPU_IDS_FLAGS_FUSION = 1
AMDGPU_INFO_ACCEL_WORKING = 0
AMDGPU_INFO_DEV_INFO = 22
AMDGPU_INFO_GTT_USAGE = 17
AMDGPU_INFO_HW_IP_INFO = 2
AMDGPU_INFO_MEMORY = 25
AMDGPU_INFO_READ_MMR_REG = 21
AMDGPU_INFO_TIMESTAMP = 5
AMDGPU_INFO_VIS_VRAM_USAGE = 23
AMDGPU_INFO_VRAM_GTT = 20
AMDGPU_INFO_VRAM_USAGE = 16
AMDGPU_INFO_FW_GFX_MEC = 8
AMDGPU_INFO_FW_SDMA = 11
AMDGPU_INFO_FW_VERSION = 14
AMDGPU_INFO_HW_IP_COUNT = 3
AMDGPU_INFO_SENSOR = 29
AMDGPU_INFO_SENSOR_GFX_MCLK = 2
AMDGPU_INFO_SENSOR_GFX_SCLK = 1
AMDGPU_INFO_SENSOR_GPU_LOAD = 4
AMDGPU_INFO_VBIOS = 27
AMDGPU_INFO_VBIOS_IMAGE = 2
AMDGPU_INFO_VBIOS_INFO = 3
AMDGPU_INFO_VBIOS_SIZE = 1
AMDGPU_INFO_NUM_BYTES_MOVED = 15
AMDGPU_INFO_NUM_EVICTIONS = 24
AMDGPU_INFO_NUM_VRAM_CPU_PAGE_FAULTS = 30
AMDGPU_INFO_RAS_ENABLED_FEATURES = 32
AMDGPU_INFO_VRAM_LOST_COUNTER = 31
AMDGPU_HW_IP_COMPUTE = 1
AMDGPU_HW_IP_DMA = 2
AMDGPU_HW_IP_NUM = 10
AMDGPU_VRAM_TYPE_DDR2 = 2
AMDGPU_VRAM_TYPE_DDR3 = 7
AMDGPU_VRAM_TYPE_DDR4 = 8
AMDGPU_VRAM_TYPE_DDR5 = 10
AMDGPU_VRAM_TYPE_GDDR1 = 1
AMDGPU_VRAM_TYPE_GDDR3 = 3
AMDGPU_VRAM_TYPE_GDDR4 = 4
AMDGPU_VRAM_TYPE_GDDR5 = 5
AMDGPU_VRAM_TYPE_GDDR6 = 9
AMDGPU_VRAM_TYPE_HBM = 6
AMDGPU_VRAM_TYPE_HBM3E = 13
AMDGPU_VRAM_TYPE_HBM4 = 14
AMDGPU_VRAM_TYPE_LPDDR4 = 11
AMDGPU_VRAM_TYPE_LPDDR5 = 12
AMDGPU_VRAM_TYPE_UNKNOWN = 0
AMDGPU_FAMILY_AI = 141
AMDGPU_FAMILY_RV = 142
DRM_IOCTL_GEM_CLOSE = 0x40006409 | ctypes.sizeof(drm_gem_close) << 16
DRM_IOCTL_PRIME_FD_TO_HANDLE = 0xC000642E | ctypes.sizeof(drm_prime_handle) << 16
DRM_IOCTL_VERSION = 0xC0006400 | ctypes.sizeof(drm_version) << 16
DRM_IOCTL_AMDGPU_GEM_METADATA = 0xC0006446 | ctypes.sizeof(drm_amdgpu_gem_metadata) << 16
DRM_IOCTL_AMDGPU_GEM_MMAP = 0xC0006441 | ctypes.sizeof(drm_amdgpu_gem_mmap) << 16
DRM_IOCTL_AMDGPU_GEM_OP = 0xC0006450 | ctypes.sizeof(drm_amdgpu_gem_op) << 16
DRM_IOCTL_AMDGPU_GEM_VA = 0x40006448 | ctypes.sizeof(drm_amdgpu_gem_va) << 16
DRM_IOCTL_AMDGPU_INFO = 0x40006445 | ctypes.sizeof(drm_amdgpu_info) << 16
