// Runs a kernel that never ends; or, with the argument "brief", short ones for three seconds.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <string>

__global__ void brief(int *out) { *out = 0; }

__global__ void endless(volatile int *flag) {
  if (threadIdx.x < 64)
    while (!*flag) flag[1] = 1;  // line 11
  __syncthreads();               // line 12
  flag[1] = 2;
}

int main(int, char **arguments) {
  std::string mode = arguments[1];
  int *flag;
  hipHostMalloc(&flag, 2 * sizeof(int));
  flag[0] = flag[1] = 0;
  if (mode == "brief") {
    for (int n = 0; n < 30; n++) brief<<<1, 1>>>(flag), hipDeviceSynchronize(), usleep(100000);
    return 0;
  }
  endless<<<1, 192>>>(flag);
  while (!((volatile int *)flag)[1]) hipStreamQuery(0);
  puts("running");
  fflush(stdout);
  return hipDeviceSynchronize();
}
