// The measurements of svm.py. Each line has a kind of memory, its size in bytes, and two times.
#include <hip/hip_runtime.h>
#include <sys/mman.h>

#include "timing.h"

constexpr size_t BYTES = 256 << 20, PRIVATE_BYTES = 2 << 20;
constexpr int ROUNDS = 9;

__global__ void step(unsigned *data) {
  size_t n = size_t(blockIdx.x) * blockDim.x + threadIdx.x;
  data[n] = data[n] * 3 + 1;
}

struct Array {
  const char *kind;
  void *data;
  size_t bytes;
  std::vector<double> seconds;

  double pass() {
    return median_seconds(1, [&] {
      step<<<bytes / 4 / 256, 256>>>((unsigned *)data);
      OK(hipDeviceSynchronize());
    });
  }
};

CASE(streaming) {
  std::vector<Array> arrays{{"warm_up", nullptr, BYTES}, {"device", nullptr, BYTES}, {"managed", nullptr, BYTES}};
  OK(hipMalloc(&arrays[0].data, BYTES));
  OK(hipMalloc(&arrays[1].data, BYTES));
  OK(hipMallocManaged(&arrays[2].data, BYTES));
  if (getenv("HSA_XNACK")) {
    int access = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS;
    arrays.push_back({"malloc", malloc(BYTES), BYTES});
    arrays.push_back({"private", mmap(nullptr, PRIVATE_BYTES, access, flags, -1, 0), PRIVATE_BYTES});
  }
  auto values = tabulate(BYTES / 4, scramble);
  for (Array &array : arrays) OK(hipMemcpy(array.data, values.data(), array.bytes, hipMemcpyDefault));
  for (int round = 0; round < ROUNDS; round++) arrays[0].pass(); // by when the kernel is compiled
  arrays.erase(arrays.begin());

  for (int round = 0; round < ROUNDS; round++) {
    for (Array &array : arrays)
      if (array.bytes == BYTES) array.seconds.push_back(array.pass());
    for (unsigned &value : values) value = value * 3 + 1;
  }
  // Last, since the compiled code's guards fail on it.
  while (arrays.back().seconds.size() < ROUNDS) arrays.back().seconds.push_back(arrays.back().pass());
  for (Array &array : arrays) {
    std::vector<unsigned> found(array.bytes / 4);
    OK(hipMemcpy(found.data(), array.data, array.bytes, hipMemcpyDefault));
    REQUIRE(std::equal(found.begin(), found.end(), values.begin()));
    std::sort(array.seconds.begin(), array.seconds.end());
    printf("%s %zu %g %g\n", array.kind, array.bytes, array.seconds[ROUNDS / 2], array.seconds.back());
  }
}

int main(int count, char **names) { return run_cases(count, names); }
