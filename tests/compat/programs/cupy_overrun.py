"""Writes as many elements as its argument says, to a CuPy array of 100."""

import sys

import cupy

FILL = 'extern "C" __global__ void fill(int *x) { x[threadIdx.x] = 1; }'

array = cupy.zeros(100, cupy.int32)
cupy.RawKernel(FILL, "fill")((1,), (int(sys.argv[1]),), (array,))
print(array.get().sum())
