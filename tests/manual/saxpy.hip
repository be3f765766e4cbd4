// Stands in for the reader's own program. With FAULT set, its kernel gets a wild pointer.
#include <hip/hip_runtime.h>
#include <csignal>
#include <cstdio>
#include <unistd.h>

__global__ void saxpy(float *y, float a) { y[threadIdx.x] += a * threadIdx.x; }

int main() {
  bool fault = getenv("FAULT");
  if (fault) signal(SIGABRT, [](int) { _exit(0); });  // and so leaves no core of the host's
  float *y;
  if (hipHostMalloc(&y, 64 * sizeof *y)) return 1;
  for (int i = 0; i < 64; i++) y[i] = 1;
  saxpy<<<1, 64>>>(fault ? (float *)0x1234000 : y, 2);
  return hipDeviceSynchronize() || y[63] != 127 || hipHostFree(y);
}
