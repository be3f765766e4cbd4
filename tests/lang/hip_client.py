"""Launches kernels through stock HIP. NumPy would load a libstdc++ that is too old for it."""

import ctypes
import sys

GROUPS, GROUP = 3, 128


def main(library, code_object):
    hip = ctypes.CDLL(library)

    def call(name, *arguments):
        assert (status := getattr(hip, name)(*arguments)) == 0, f"{name} gave {status}"

    module, function, x = (ctypes.c_void_p() for _ in range(3))
    added, size = ctypes.c_int(5), ctypes.c_size_t(4 * GROUPS * GROUP)
    arguments = (ctypes.c_void_p * 2)(ctypes.addressof(x), ctypes.addressof(added))
    call("hipMalloc", ctypes.byref(x), size)
    call("hipModuleLoad", ctypes.byref(module), code_object.encode())
    for name in b"cubes", b"reverse":
        call("hipModuleGetFunction", ctypes.byref(function), module, name)
        call("hipModuleLaunchKernel", function, GROUPS, 1, 1, GROUP, 1, 1, 0, None, arguments, None)
    result = (ctypes.c_int * (GROUPS * GROUP))()
    call("hipMemcpyDtoH", result, x, size)
    print(*result)


if __name__ == "__main__":
    main(*sys.argv[1:])
