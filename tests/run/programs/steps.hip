// Three rounds of an allocation, a launch and a copy, each of which it reports.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <vector>

namespace demo {
template <class T>
__global__ void invert(T *out) {
  out[threadIdx.x] = __builtin_amdgcn_rcpf(T(1 << threadIdx.x % 8));
}
}  // namespace demo

int main() {
  const size_t bytes = 48 << 20;
  std::vector<float> host(bytes / sizeof(float));
  for (int round = 1; round <= 3; round++) {
    float *out;
    hipError_t status = hipMalloc(&out, bytes);
    if (!status) {
      demo::invert<<<1, 64>>>(out);
      status = hipMemcpy(host.data(), out, bytes, hipMemcpyDeviceToHost);
    }
    std::printf("%d %s %g\n", round, hipGetErrorName(status), status ? 0 : host[round]);
    std::fflush(stdout);
  }
}
