// A HIP program with one bug for each argument that it can be given.
#include <hip/hip_runtime.h>

#include <string>

__global__ void add(int *out, const int *in, int n) {
  if (threadIdx.x < n) out[threadIdx.x] = in[threadIdx.x] + 1;  // line 7
}

int main(int count, char **arguments) {
  std::string bug = arguments[1];
  int host[100] = {}, *in, *out, *neighbour;
  hipMalloc(&in, sizeof host);  // line 13
  hipMalloc(&out, sizeof host);
  hipMalloc(&neighbour, sizeof host);
  hipMemcpy(in, host, bug == "unwritten" ? sizeof host / 2 : sizeof host, hipMemcpyHostToDevice);
  if (bug == "freed") hipFree(in), hipMalloc(&neighbour, sizeof host);
  add<<<1, 128>>>(out, in, bug == "overrun" ? 101 : 100);  // line 18
  hipMemcpy(host, out, sizeof host, hipMemcpyDeviceToHost);
  printf("%d\n", host[0]);
  if (count > 2) getchar();
  return hipFree(out) != hipSuccess || hipFree(out) == hipSuccess;
}
