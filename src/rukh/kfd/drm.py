"""The ioctls of a render node that describe the card, and map part of a buffer, which KFD's cannot.

The names are those of Linux's `drm.h` and `amdgpu_drm.h`.
"""

from ctypes import Structure, c_uint8, c_uint32, sizeof

from rukh.kfd.fields import i32, u32, u64

AMDGPU_VA_OP_MAP = 1
AMDGPU_VA_OP_UNMAP = 2
AMDGPU_VM_PAGE_READABLE = 1 << 1
AMDGPU_VM_PAGE_WRITEABLE = 1 << 2
AMDGPU_VM_PAGE_EXECUTABLE = 1 << 3
AMDGPU_GEM_DOMAIN_GTT = 2
AMDGPU_GEM_DOMAIN_VRAM = 4
AMDGPU_GEM_METADATA_OP_SET_METADATA = 1
AMDGPU_GEM_METADATA_OP_GET_METADATA = 2
AMDGPU_GEM_OP_GET_GEM_CREATE_INFO = 0
AMDGPU_INFO_ACCEL_WORKING = 0x00
AMDGPU_INFO_READ_MMR_REG = 0x15
AMDGPU_INFO_DEV_INFO = 0x16
AMDGPU_IDS_FLAGS_FUSION = 1


class drm_version(Structure):
    _fields_ = i32("version_major version_minor version_patchlevel") + u64(
        "name_len name date_len date desc_len desc"
    )


class drm_amdgpu_info(Structure):
    """It ends with a union, of which this has the member for reading registers."""

    _fields_ = u64("return_pointer") + u32("return_size query dword_offset count instance flags")


class drm_amdgpu_info_device(Structure):
    """Later versions add to its end."""

    _fields_ = (
        u32("device_id chip_rev external_rev pci_rev family num_shader_engines")
        + u32("num_shader_arrays_per_engine gpu_counter_freq")
        + u64("max_engine_clock max_memory_clock")
        + u32("cu_active_number")
        + [("_masks", c_uint32 * 21)]
        + u64("ids_flags virtual_address_offset virtual_address_max")
        + u32("virtual_address_alignment pte_fragment_size gart_page_size ce_ram_size")
        + u32("vram_type vram_bit_width")
        + [("_graphics", c_uint32 * 14)]
        + u32("wave_front_size")
        + [("_rest", c_uint32 * 31)]
    )


class drm_amdgpu_gem_metadata(Structure):
    """In C, the fields after `op` are in a structure called `data`."""

    _fields_ = (
        u32("handle op")
        + u64("flags tiling_info")
        + u32("data_size_bytes")
        + [("data", c_uint8 * 256)]
    )


class drm_amdgpu_gem_op(Structure):
    """Later versions add to its end."""

    _fields_ = u32("handle op") + u64("value")


class drm_amdgpu_gem_create_in(Structure):
    _fields_ = u64("bo_size alignment domains domain_flags")


class drm_gem_close(Structure):
    _fields_ = u32("handle pad")


class drm_prime_handle(Structure):
    _fields_ = u32("handle flags") + i32("fd")


class drm_amdgpu_gem_mmap_out(Structure):
    """On the way in, its field holds the buffer's handle."""

    _fields_ = u64("addr_ptr")


class drm_amdgpu_gem_va(Structure):
    """Later versions add to its end."""

    _fields_ = u32("handle _pad operation flags") + u64("va_address offset_in_bo map_size")


ARGUMENTS: dict[int, type[Structure]] = {}  # the structure of each request below


def _request(reads_back: bool, number: int, argument: type[Structure]) -> int:
    request = (1 | reads_back << 1) << 30 | sizeof(argument) << 16 | ord("d") << 8 | number
    ARGUMENTS[request] = argument
    return request


DRM_IOCTL_VERSION = _request(True, 0x00, drm_version)
DRM_IOCTL_GEM_CLOSE = _request(False, 0x09, drm_gem_close)
DRM_IOCTL_PRIME_FD_TO_HANDLE = _request(True, 0x2E, drm_prime_handle)
DRM_IOCTL_AMDGPU_GEM_MMAP = _request(True, 0x41, drm_amdgpu_gem_mmap_out)
DRM_IOCTL_AMDGPU_INFO = _request(False, 0x45, drm_amdgpu_info)
DRM_IOCTL_AMDGPU_GEM_METADATA = _request(True, 0x46, drm_amdgpu_gem_metadata)
DRM_IOCTL_AMDGPU_GEM_VA = _request(False, 0x48, drm_amdgpu_gem_va)
DRM_IOCTL_AMDGPU_GEM_OP = _request(True, 0x50, drm_amdgpu_gem_op)
