// Allocates, runs a kernel and frees, for a monitor to watch. It prints the name of each step, and
// then waits for a line.
#include <hip/hip_runtime.h>

#include <cstdio>
#include <cstdlib>

#define CHECK(call) \
  if (hipError_t error = (call)) exit(fprintf(stderr, "%s: %s\n", #call, hipGetErrorName(error)))

constexpr unsigned COUNT = 1000;

__global__ void squares(unsigned *out) {
  unsigned n = blockIdx.x * blockDim.x + threadIdx.x;
  if (n < COUNT) out[n] = n * n;
}

static void reached(const char *step) {
  puts(step);
  fflush(stdout);
  if (getchar() == EOF) exit(1);
}

static void compute(unsigned *memory) {
  unsigned results[COUNT];
  squares<<<4, 256>>>(memory);
  CHECK(hipMemcpy(results, memory, sizeof results, hipMemcpyDeviceToHost));
  for (unsigned n = 0; n < COUNT; n++)
    if (results[n] != n * n) exit(fprintf(stderr, "the square of %u is not %u\n", n, results[n]));
}

int main(int, char **arguments) {
  unsigned *small, *large;
  CHECK(hipMalloc(&small, COUNT * sizeof *small));
  compute(small);  // so that the runtime has made its own allocations
  reached("started");
  CHECK(hipMalloc(&large, strtoull(arguments[1], nullptr, 10)));
  compute(large);
  reached("allocated");
  CHECK(hipFree(large));
  reached("freed");
}
