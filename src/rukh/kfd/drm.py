"""The ioctls of a render node that map part of a buffer, which KFD's cannot.

The names are those of Linux's `drm.h` and `amdgpu_drm.h`.
"""

from ctypes import Structure, sizeof

from rukh.kfd.fields import i32, u32, u64

AMDGPU_VA_OP_MAP = 1
AMDGPU_VA_OP_UNMAP = 2
AMDGPU_VM_PAGE_READABLE = 1 << 1
AMDGPU_VM_PAGE_WRITEABLE = 1 << 2
AMDGPU_VM_PAGE_EXECUTABLE = 1 << 3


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


def _request(reads_back: bool, number: int, argument: type[Structure]) -> int:
    return (1 | reads_back << 1) << 30 | sizeof(argument) << 16 | ord("d") << 8 | number


DRM_IOCTL_GEM_CLOSE = _request(False, 0x09, drm_gem_close)
DRM_IOCTL_PRIME_FD_TO_HANDLE = _request(True, 0x2E, drm_prime_handle)
DRM_IOCTL_AMDGPU_GEM_MMAP = _request(True, 0x41, drm_amdgpu_gem_mmap_out)
DRM_IOCTL_AMDGPU_GEM_VA = _request(False, 0x48, drm_amdgpu_gem_va)
