"""`half_gemm.py SIZE LAYOUT FILE` has rocBLAS multiply square fp16 matrices, with sums in f32.

LAYOUT is two of N and T, as in BLAS. The matrices are zeros, and FILE gets their addresses.
It runs in a root of `make compat`.
"""

import ctypes
import json
import sys
from pathlib import Path

OPERATIONS = {"N": 111, "T": 112}
F16, F32 = 150, 151


def main(size: int, layout: str, path: Path) -> None:
    hip, blas = ctypes.CDLL("libamdhip64.so.7"), ctypes.CDLL("librocblas.so.5")
    handle, pointers = ctypes.c_void_p(), [ctypes.c_void_p() for _ in range(3)]
    for pointer in pointers:
        assert not hip.hipMalloc(ctypes.byref(pointer), ctypes.c_size_t(2 * size * size))
    path.write_text(json.dumps([pointer.value for pointer in pointers]))
    assert not blas.rocblas_create_handle(ctypes.byref(handle))
    one, zero = (ctypes.byref(ctypes.c_float(value)) for value in (1, 0))
    a, b, c = ((pointer, F16, size) for pointer in pointers)
    shape = *map(OPERATIONS.get, layout), size, size, size
    assert not blas.rocblas_gemm_ex(handle, *shape, one, *a, *b, zero, *c, *c, F32, 0, 0, 0)
    hip.hipDeviceSynchronize()


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
