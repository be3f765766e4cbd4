// Variables that are `__managed__`. See check.h.
#include <hip/hip_runtime.h>

#include <fstream>

#include "check.h"

constexpr size_t SIZE = 1 << 16;

__managed__ unsigned values[SIZE];
__managed__ unsigned total = 7;

__global__ void sum_and_triple() {
  size_t n = blockIdx.x * blockDim.x + threadIdx.x;
  atomicAdd(&total, values[n]);
  values[n] *= 3;
}

static bool is_shared(const void *pointer) {
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    size_t start, end, address = (size_t)pointer;
    sscanf(line.c_str(), "%zx-%zx", &start, &end);
    if (start <= address && address < end) return line.find("rukh-shared-pages") != line.npos;
  }
  return false;
}

CASE(managed_variables) {
  unsigned expected = 7;
  for (size_t n = 0; n < SIZE; n++) expected += values[n] = scramble(n);
  sum_and_triple<<<SIZE / 256, 256>>>();
  OK(hipDeviceSynchronize());
  REQUIRE(total == expected);
  for (size_t n = 0; n < SIZE; n++) REQUIRE(values[n] == scramble(n) * 3);
  REQUIRE(is_shared(values));
}

int main(int count, char **names) { return run_cases(count, names); }
