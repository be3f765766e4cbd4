"""Counts a ROCm's GPUs, and has its HIP fill memory on each, which takes a kernel.

The arguments are the number of GPUs that it should find, ROCr's library, and HIP's if there is one.
"""

import sys
from ctypes import CDLL, CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from ctypes import create_string_buffer as new_buffer

_HSA_AGENT_INFO_DEVICE, _HSA_DEVICE_TYPE_GPU = 17, 1
_HIP_DEVICE_TO_HOST = 2
_BYTES, _FILLER = 1 << 16, 0x5A


def count_gpus(rocr: CDLL) -> int:
    kinds = []

    def note_kind(agent: int, _: object) -> int:
        kind = c_int()
        status: int = rocr.hsa_agent_get_info(c_uint64(agent), _HSA_AGENT_INFO_DEVICE, byref(kind))
        kinds.append(kind.value)
        return status

    if status := rocr.hsa_init():
        sys.exit(f"hsa_init failed with status {status:#x}")
    rocr.hsa_iterate_agents(CFUNCTYPE(c_int, c_uint64, c_void_p)(note_kind), None)
    return kinds.count(_HSA_DEVICE_TYPE_GPU)


def fill_memory(hip: CDLL, device: int) -> None:
    hip.hipGetErrorName.restype = c_char_p

    def call(name: str, *arguments: object) -> None:
        if status := hip[name](*arguments):
            sys.exit(f"{name} failed with {hip.hipGetErrorName(status).decode()}")

    memory, copy, size = c_void_p(), new_buffer(_BYTES), c_size_t(_BYTES)
    call("hipSetDevice", device)
    call("hipMalloc", byref(memory), size)
    call("hipMemset", memory, _FILLER, size)
    call("hipMemcpy", copy, memory, size, _HIP_DEVICE_TO_HOST)
    call("hipFree", memory)
    if set(copy.raw) != {_FILLER}:
        sys.exit("hipMemset's results are wrong")


def main(expected: str, *libraries: str) -> None:
    try:
        rocr, *hips = map(CDLL, libraries)
    except OSError as error:
        sys.exit(f"cannot load it: {error}")
    if (found := count_gpus(rocr)) != int(expected):
        sys.exit(f"ROCr finds {found} of {expected} GPUs")
    for hip in hips:
        for device in range(found):
            fill_memory(hip, device)


if __name__ == "__main__":
    main(*sys.argv[1:])
