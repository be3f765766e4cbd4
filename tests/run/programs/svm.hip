// Managed memory, and under HSA_XNACK=1 the program's other memory. See check.h.
#include <hip/hip_runtime.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "check.h"

constexpr size_t SMALL = 1000, LARGE = 300000, PAGE = 4096;

__global__ void triple(unsigned *data, size_t size) {
  size_t n = blockIdx.x * blockDim.x + threadIdx.x;
  if (n < size) data[n] *= 3;
}

__global__ void count(unsigned *total) { atomicAdd_system(total, 1); }

__global__ void follow(unsigned *out, unsigned **pointers) { out[threadIdx.x] = *pointers[threadIdx.x]; }

static void fill(unsigned *data, size_t size) {
  for (size_t n = 0; n < size; n++) data[n] = scramble(n);
}

static bool holds(const unsigned *data, size_t size, unsigned factor) {
  for (size_t n = 0; n < size; n++)
    if (data[n] != scramble(n) * factor) return false;
  return true;
}

static void run_triple(unsigned *data, size_t size) {
  triple<<<(size + 255) / 256, 256>>>(data, size);
  OK(hipDeviceSynchronize());
}

static void round_trip(void *memory, size_t size) {
  fill((unsigned *)memory, size);
  run_triple((unsigned *)memory, size);
  REQUIRE(holds((unsigned *)memory, size, 3));
}

static unsigned *managed(size_t size) {
  unsigned *data;
  OK(hipMallocManaged((void **)&data, size * 4));
  return data;
}

static int device_attribute(hipDeviceAttribute_t which) {
  int value;
  OK(hipDeviceGetAttribute(&value, which, 0));
  return value;
}

static int range_attribute(hipMemRangeAttribute which, void *start, size_t bytes) {
  int value;
  OK(hipMemRangeGetAttribute(&value, sizeof value, which, start, bytes));
  return value;
}

// Whether the service, which is the parent, has any of the program's shared pages mapped.
static bool service_shares() {
  std::ifstream maps("/proc/" + std::to_string(getppid()) + "/maps");
  for (std::string line; std::getline(maps, line);)
    if (line.find("rukh-shared-pages") != line.npos) return true;
  return false;
}

CASE(managed_is_shared_until_freed) {
  REQUIRE(device_attribute(hipDeviceAttributeManagedMemory) && !service_shares());
  unsigned *data = managed(LARGE);
  REQUIRE(service_shares() && std::count(data, data + LARGE, 0) == LARGE);
  round_trip(data, LARGE);
  OK(hipFree(data));
  REQUIRE(!service_shares());
}

CASE(advice_and_prefetching) {
  char *data = (char *)managed(PAGE);
  REQUIRE(range_attribute(hipMemRangeAttributeLastPrefetchLocation, data, PAGE) == hipInvalidDeviceId);
  OK(hipMemAdvise(data + PAGE, PAGE, hipMemAdviseSetReadMostly, 0));
  OK(hipMemAdvise(data, 2 * PAGE, hipMemAdviseSetPreferredLocation, hipCpuDeviceId));
  OK(hipMemPrefetchAsync(data + 2 * PAGE, PAGE, 0, 0));
  OK(hipDeviceSynchronize());
  REQUIRE(range_attribute(hipMemRangeAttributeReadMostly, data + PAGE, PAGE));
  REQUIRE(!range_attribute(hipMemRangeAttributeReadMostly, data, 2 * PAGE));
  REQUIRE(range_attribute(hipMemRangeAttributePreferredLocation, data, 2 * PAGE) == hipCpuDeviceId);
  REQUIRE(range_attribute(hipMemRangeAttributePreferredLocation, data, 3 * PAGE) == hipInvalidDeviceId);
  REQUIRE(range_attribute(hipMemRangeAttributeLastPrefetchLocation, data + 2 * PAGE, PAGE) == 0);
  round_trip(data, PAGE);
  OK(hipFree(data));
}

CASE(a_child_has_its_own_managed_memory) {
  unsigned *data = managed(LARGE);
  fill(data, LARGE);
  int go[2], status;
  OK(pipe(go));
  if (!fork()) {
    bool is_intact = read(go[0], &status, 1) == 1 && holds(data, LARGE, 1);
    std::fill(data, data + LARGE, 0);
    _exit(!is_intact);
  }
  run_triple(data, LARGE);
  REQUIRE(write(go[1], "", 1) == 1 && wait(&status) > 0 && status == 0 && holds(data, LARGE, 3));
  OK(hipFree(data));
}

CASE(registered_memory_keeps_its_address) {
  std::vector<unsigned> data(SMALL);
  void *on_device;
  OK(hipHostRegister(data.data(), SMALL * 4, hipHostRegisterMapped));
  OK(hipHostGetDevicePointer(&on_device, data.data(), 0));
  REQUIRE(on_device == data.data());
  round_trip(on_device, SMALL);
  OK(hipHostUnregister(data.data()));
}

// Memory that is mapped where managed memory was, and so is no GPU's.
CASE(reuse_the_address) {
  unsigned *data = managed(SMALL);
  round_trip(data, SMALL);
  OK(hipFree(data));
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE;
  REQUIRE(mmap(data, PAGE, PROT_READ | PROT_WRITE, flags, -1, 0) == data);
  round_trip(data, SMALL);
}

CASE(every_kind_of_memory) {
  static unsigned global[SMALL];
  unsigned local[SMALL];
  void *early = malloc(LARGE * 4); // before HIP has opened the driver, if this case is the first
  REQUIRE(device_attribute(hipDeviceAttributePageableMemoryAccess));
  round_trip(early, LARGE);
  round_trip(global, SMALL);
  round_trip(local, SMALL);
  round_trip(malloc(SMALL * 4), SMALL);
  round_trip(calloc(LARGE, 4), LARGE);
  round_trip(aligned_alloc(1 << 21, LARGE * 4), LARGE);
  round_trip(mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), SMALL);
  REQUIRE(service_shares());
}

CASE(one_wave_reads_several_kinds) {
  unsigned local = 1, out[4], *large = (unsigned *)malloc(LARGE * 4), *shared = managed(1);
  Device<unsigned> on_device(std::vector<unsigned>{2});
  *large = 3, *shared = 4;
  unsigned *pointers[] = {&local, on_device, large, shared};
  follow<<<1, 4>>>(out, pointers);
  OK(hipDeviceSynchronize());
  REQUIRE(out[0] == 1 && out[1] == 2 && out[2] == 3 && out[3] == 4);
}

CASE(atomics_beside_the_host) {
  for (size_t size : {SMALL, LARGE}) {
    unsigned *total = (unsigned *)calloc(size, 4);
    count<<<4, 64>>>(total);
    for (int n = 0; n < 100000; n++) __atomic_fetch_add(total, 1, __ATOMIC_RELAXED);
    OK(hipDeviceSynchronize());
    REQUIRE(*total == 100256);
  }
}

CASE(use_malloc) { round_trip(malloc(LARGE * 4), LARGE); }

CASE(use_freed_block) {
  unsigned *volatile data = (unsigned *)malloc(64 << 20);
  round_trip(data, SMALL);
  free(data);
  run_triple(data, SMALL);
}

int main(int count, char **names) { return run_cases(count, names); }
