// HIP's virtual memory API, and the pools that ROCm 7 builds on it. It needs ROCm 6 or later.
#include <dirent.h>
#include <hip/hip_runtime.h>
#include <unistd.h>

#include "check.h"

constexpr size_t GROUP = 256, ROUNDS = 100, LOOKS = 3000;

__global__ void count_from(unsigned *data, unsigned first) {
  unsigned item = blockIdx.x * blockDim.x + threadIdx.x;
  data[item] = first + item;
}

static void expect_count(const unsigned *data, size_t size, unsigned first) {
  std::vector<unsigned> found(size);
  OK(hipMemcpy(found.data(), data, size * sizeof *data, hipMemcpyDeviceToHost));
  REQUIRE(found == tabulate(size, [&](size_t n) { return unsigned(first + n); }));
}

// The free memory, and the number of open descriptors.
static std::pair<size_t, size_t> resources() {
  size_t free, total, descriptors = 0;
  OK(hipMemGetInfo(&free, &total));
  DIR *folder = opendir("/proc/self/fd");
  while (readdir(folder)) descriptors++;
  closedir(folder);
  return {free, descriptors};
}

template <class Round>
static void repeat_without_growth(Round round) {
  for (unsigned n = 0; n < ROUNDS; n++) round(n);
  auto before = resources();
  for (unsigned n = 0; n < ROUNDS; n++) round(ROUNDS + n);
  // HIP frees some memory later, from a thread of its own.
  for (size_t look = 0; look < LOOKS && resources().first < before.first; look++) usleep(10000);
  auto after = resources();
  REQUIRE(after.first >= before.first && after.second == before.second);
}

CASE(pools) {
  hipStream_t stream;
  OK(hipStreamCreate(&stream));
  repeat_without_growth([&](unsigned round) {
    unsigned *data, groups = 1 + round % 5;
    OK(hipMallocAsync((void **)&data, groups * GROUP * sizeof *data, stream));
    count_from<<<groups, GROUP, 0, stream>>>(data, round);
    OK(hipStreamSynchronize(stream));
    expect_count(data, groups * GROUP, round);
    OK(hipFreeAsync(data, stream));
    OK(hipStreamSynchronize(stream));
  });
}

// Growth is not looked for: HIP 7.2 makes a handle for each launch, and never asks ROCr to free it.
CASE(captured_pools) {
  hipStream_t stream;
  hipGraph_t graph;
  hipGraphExec_t ready;
  unsigned *data;
  Device<unsigned> result(GROUP);
  OK(hipStreamCreate(&stream));
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  OK(hipMallocAsync((void **)&data, result.bytes(), stream));
  count_from<<<1, GROUP, 0, stream>>>(data, 7);
  OK(hipMemcpyAsync(result, data, result.bytes(), hipMemcpyDeviceToDevice, stream));
  OK(hipFreeAsync(data, stream));
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiate(&ready, graph, nullptr, nullptr, 0));
  for (unsigned round = 0; round < ROUNDS; round++) {
    OK(hipMemsetAsync(result, 0, result.bytes(), stream));
    OK(hipGraphLaunch(ready, stream));
    OK(hipStreamSynchronize(stream));
    expect_count(result, GROUP, 7);
  }
  OK(hipGraphExecDestroy(ready));
  OK(hipGraphDestroy(graph));
}

// Two handles side by side on the last GPU, which each GPU in turn fills as one array.
CASE(mappings) {
  int gpus;
  OK(hipGetDeviceCount(&gpus));
  hipMemAllocationProp kind = {};
  kind.type = hipMemAllocationTypePinned;
  kind.location = {hipMemLocationTypeDevice, gpus - 1};
  size_t part;
  OK(hipMemGetAllocationGranularity(&part, &kind, hipMemAllocationGranularityMinimum));
  size_t size = 2 * part / sizeof(unsigned);
  char *base; // reserved once: HIP 6.4 can lose a reservation at the address of one just freed
  OK(hipMemAddressReserve((void **)&base, 2 * part, 0, nullptr, 0));
  repeat_without_growth([&](unsigned round) {
    hipMemGenericAllocationHandle_t handles[2];
    for (int n = 0; n < 2; n++) {
      OK(hipMemCreate(&handles[n], part, &kind, 0));
      OK(hipMemMap(base + n * part, part, 0, handles[n], 0));
    }
    for (int gpu = 0; gpu < gpus; gpu++) {
      hipMemAccessDesc access = {{hipMemLocationTypeDevice, gpu}, hipMemAccessFlagsProtReadWrite};
      OK(hipMemSetAccess(base, 2 * part, &access, 1));
    }
    for (int gpu = 0; gpu < gpus; gpu++) {
      OK(hipSetDevice(gpu));
      count_from<<<size / GROUP, GROUP>>>((unsigned *)base, round + gpu);
      OK(hipDeviceSynchronize());
      expect_count((unsigned *)base, size, round + gpu);
    }
    for (int n = 0; n < 2; n++) {
      OK(hipMemUnmap(base + n * part, part));
      OK(hipMemRelease(handles[n]));
    }
  });
  OK(hipMemAddressFree(base, 2 * part));
}

int main(int count, char **names) { return run_cases(count, names); }
