"""A Triton program that knows nothing of Rukh: it runs the named cases through stock HIP.

It needs TRITON_LIBHIP_PATH. Triton's own driver class wants PyTorch only for the current device and
stream, so a subclass supplies those.
"""

import ctypes
import os
import sys

import numpy as np
import triton
from triton.backends.amd.driver import HIPDriver, HIPLauncher, HIPUtils

from tests.triton_kernels import kernels
from tests.triton_kernels.cases import CASES

hip = ctypes.CDLL(os.environ["TRITON_LIBHIP_PATH"])


def call(name, *arguments):
    status = getattr(hip, name)(*arguments)
    assert status == 0, f"{name} returned {status}"


class Driver(HIPDriver):
    def __init__(self):
        self.utils, self.launcher_cls = HIPUtils(), HIPLauncher

    def get_current_device(self):
        return 0

    def get_current_stream(self, device=None):
        return 0


class Tensor:
    """A copy of an array on the device, with what Triton asks of a tensor."""

    def __init__(self, array):
        # By name, since Triton keys on the hash, which two fp8 dtypes share.
        self.array, self.dtype = array, array.dtype.name
        self.pointer, self.size = ctypes.c_void_p(), ctypes.c_size_t(array.nbytes)
        call("hipMalloc", ctypes.byref(self.pointer), self.size)
        source = np.ascontiguousarray(array)
        call("hipMemcpyHtoD", self.pointer, ctypes.c_void_p(source.ctypes.data), self.size)

    def data_ptr(self):
        return self.pointer.value

    def copy_back(self):
        result = np.empty(self.array.shape, self.array.dtype)
        call("hipMemcpyDtoH", ctypes.c_void_p(result.ctypes.data), self.pointer, self.size)
        call("hipFree", self.pointer)
        self.array[...] = result


class ThroughHip:
    def __init__(self):
        triton.runtime.driver.set_active(Driver())
        self.target = triton.runtime.driver.active.get_current_target().arch

    def run(self, name, grid, *arguments, **constants):
        given = [Tensor(x) if isinstance(x, np.ndarray) else x.item() for x in arguments]
        compiled = getattr(kernels, name)[grid](*given, **constants)
        for tensor in given:
            if isinstance(tensor, Tensor):
                tensor.copy_back()
        return compiled.asm["amdgcn"]


if __name__ == "__main__":
    launcher = ThroughHip()
    for case in sys.argv[1:]:
        CASES[launcher.target][case](launcher)
        print("ok", case, flush=True)
