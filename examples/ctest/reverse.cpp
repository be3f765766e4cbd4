// Reverses each block of 256 numbers on the GPU, and compares the result with the CPU's.
// Without its __syncthreads() the kernel has a race, which `--check` reports.
#include <hip/hip_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

constexpr int BLOCK = 256;

__global__ void reverse(int *numbers) {
  __shared__ int staged[BLOCK];
  int *block = numbers + blockIdx.x * BLOCK;
  staged[threadIdx.x] = block[threadIdx.x];
  __syncthreads();
  block[threadIdx.x] = staged[BLOCK - 1 - threadIdx.x];
}

static void check(hipError_t status) {
  if (status == hipSuccess) return;
  std::fprintf(stderr, "%s\n", hipGetErrorString(status));
  std::exit(1);
}

int main(int argc, char **argv) {
  int blocks = argc > 1 ? std::atoi(argv[1]) : 1;
  std::vector<int> expected(blocks * BLOCK), got(expected.size());
  std::iota(expected.begin(), expected.end(), 0);
  size_t bytes = expected.size() * sizeof(int);

  int *numbers;
  check(hipMalloc(&numbers, bytes));
  check(hipMemcpy(numbers, expected.data(), bytes, hipMemcpyHostToDevice));
  reverse<<<blocks, BLOCK>>>(numbers);
  check(hipGetLastError());
  check(hipMemcpy(got.data(), numbers, bytes, hipMemcpyDeviceToHost));
  check(hipFree(numbers));

  for (auto block = expected.begin(); block != expected.end(); block += BLOCK)
    std::reverse(block, block + BLOCK);
  std::puts(got == expected ? "the GPU agrees with the CPU" : "the GPU differs from the CPU");
  return got != expected;
}
