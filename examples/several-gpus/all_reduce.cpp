// Has RCCL add up an array from every GPU, and compares each GPU's copy of the sum with the CPU's.
#include <hip/hip_runtime.h>
#include <rccl/rccl.h>

#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <vector>

constexpr int LENGTH = 10000, BYTES = LENGTH * sizeof(int);

// Both HIP and RCCL give 0 for success.
#define CHECK(call)                                               \
  if (int status = (call)) {                                      \
    std::fprintf(stderr, "%s failed with %d\n", #call, status);   \
    std::exit(1);                                                 \
  }

int main() {
  int gpus;
  CHECK(hipGetDeviceCount(&gpus));
  std::vector<ncclComm_t> ranks(gpus);
  CHECK(ncclCommInitAll(ranks.data(), gpus, nullptr));

  std::vector<int *> arrays(gpus);
  std::vector<int> numbers(LENGTH), expected(LENGTH);
  for (int gpu = 0; gpu < gpus; gpu++) {
    std::iota(numbers.begin(), numbers.end(), 1000 * gpu);
    for (int i = 0; i < LENGTH; i++) expected[i] += numbers[i];
    CHECK(hipSetDevice(gpu));
    CHECK(hipMalloc(&arrays[gpu], BYTES));
    CHECK(hipMemcpy(arrays[gpu], numbers.data(), BYTES, hipMemcpyHostToDevice));
  }

  CHECK(ncclGroupStart());
  for (int gpu = 0; gpu < gpus; gpu++)
    CHECK(ncclAllReduce(arrays[gpu], arrays[gpu], LENGTH, ncclInt, ncclSum, ranks[gpu], nullptr));
  CHECK(ncclGroupEnd());

  int right = 0;
  for (int gpu = 0; gpu < gpus; gpu++) {
    CHECK(hipSetDevice(gpu));
    CHECK(hipMemcpy(numbers.data(), arrays[gpu], BYTES, hipMemcpyDeviceToHost));
    right += numbers == expected;
  }
  for (ncclComm_t rank : ranks) CHECK(ncclCommDestroy(rank));
  std::printf("%d of %d GPUs have the right sum\n", right, gpus);
  return right != gpus;
}
