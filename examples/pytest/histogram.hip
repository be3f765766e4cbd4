#include <hip/hip_runtime.h>

extern "C" __global__ void histogram(unsigned *counts, const unsigned char *bytes, unsigned n) {
  unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(&counts[bytes[i]], 1);
}
