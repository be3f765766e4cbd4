"""The ioctls that have no handler: those that a real driver serves, and those that it refuses."""

import errno

from rukh.kfd.local import failure
from rukh.vgpu.driver.caller import NotModelled

# By number, from Linux's `kfd_ioctl.h` and, from 0x80, that of AMD's own build of the driver.
_KFD = {
    0x06: "GET_PROCESS_APERTURES",
    0x22: "CRIU_OP",
    0x27: "CREATE_PROCESS",
    0x83: "CROSS_MEMORY_COPY",
    0x84: "RLC_SPM",
}
_DEPRECATED = range(0x0D, 0x11)  # the first interface for debuggers

# Those that Linux allows on a render node, from `drm.h` and `amdgpu_drm.h`.
_DRM = {
    0x42: "AMDGPU_CTX",
    0x43: "AMDGPU_BO_LIST",
    0x44: "AMDGPU_CS",
    0x49: "AMDGPU_WAIT_CS",
    0x51: "AMDGPU_GEM_USERPTR",
    0x52: "AMDGPU_WAIT_FENCES",
    0x53: "AMDGPU_VM",
    0x54: "AMDGPU_FENCE_TO_HANDLE",
    0x56: "AMDGPU_USERQ",
    0x57: "AMDGPU_USERQ_SIGNAL",
    0x58: "AMDGPU_USERQ_WAIT",
    0x59: "AMDGPU_GEM_LIST_HANDLES",
    0x5A: "AMDGPU_PROC_OPTIONS",
    0xC1: "SYNCOBJ_HANDLE_TO_FD",
    0xC2: "SYNCOBJ_FD_TO_HANDLE",
    0xCF: "SYNCOBJ_EVENTFD",
    0xD1: "SET_CLIENT_NAME",
    0xD2: "GEM_CHANGE_HANDLE",
}
_FOR_DISPLAYS = (*range(0x01, 0x40), 0x55, *range(0xA0, 0xD1))  # and a render node may not


def kfd_refusal(number: int) -> OSError:
    if number in _KFD:
        return NotModelled(f"the driver has no AMDKFD_IOC_{_KFD[number]}")
    if number in _DEPRECATED:
        return failure(errno.EPERM)
    return failure(errno.ENOTTY)


def drm_refusal(number: int) -> OSError:
    if number in _DRM:
        return NotModelled(f"the render node has no DRM_IOCTL_{_DRM[number]}")
    return failure(errno.EACCES if number in _FOR_DISPLAYS else errno.EINVAL)
