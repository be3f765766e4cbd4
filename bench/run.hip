// The measurements of run.py. Each prints `name value` lines. The parent process is the machine.
#include <hip/hip_runtime.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

#include "timing.h"

__global__ void empty() {}

__global__ void add(unsigned *out, const unsigned *a, const unsigned *b) {
  unsigned n = blockIdx.x * blockDim.x + threadIdx.x;
  out[n] = a[n] + b[n];
}

__global__ void count(unsigned *launches) { ++*launches; }

CASE(vector_add) {
  size_t size = 1 << 20;
  Device<unsigned> a(tabulate(size, scramble)), b(std::vector<unsigned>(size, 7)), out(size);
  add<<<size / 256, 256>>>(out, a, b);
  REQUIRE(out.get() == tabulate(size, [](size_t n) { return scramble(n) + 7; }));
}

static void launch_and_wait() {
  empty<<<1, 1>>>();
  OK(hipDeviceSynchronize());
}

CASE(latency) {
  printf("launch %g\n", median_seconds(5000, launch_and_wait));
  Device<unsigned> word(std::vector<unsigned>{42});
  printf("small_copy %g\n", median_seconds(2000, [&] { REQUIRE(word.get()[0] == 42); }));
}

CASE(copies) {
  size_t size = 64 << 20;
  auto sent = tabulate(size, scramble), received = std::vector<unsigned>(size, 1), spare = received;
  Device<unsigned> data(sent);
  iovec from{sent.data(), data.bytes()}, to{spare.data(), data.bytes()};
  auto bare = [&] { REQUIRE(process_vm_readv(getpid(), &to, 1, &from, 1, 0) == data.bytes()); };
  auto up = [&] { OK(hipMemcpy(data, sent.data(), data.bytes(), hipMemcpyHostToDevice)); };
  auto down = [&] { OK(hipMemcpy(received.data(), data, data.bytes(), hipMemcpyDeviceToHost)); };
  std::vector<double> times[3]; // in turns, so that a busy spell of the host slows all three
  for (int round = 0; round < 15; round++) {
    times[0].push_back(median_seconds(1, bare));
    times[1].push_back(median_seconds(1, up));
    times[2].push_back(median_seconds(1, down));
  }
  for (auto &each : times) std::sort(each.begin(), each.end());
  double bytes = data.bytes();
  printf("bare %g\nup %g\ndown %g\n", bytes / times[0][7], bytes / times[1][7], bytes / times[2][7]);
  REQUIRE(received == sent);
}

static double processor_seconds(pid_t pid) {
  clockid_t clock;
  timespec used;
  REQUIRE(!clock_getcpuclockid(pid, &clock) && !clock_gettime(clock, &used));
  return used.tv_sec + used.tv_nsec * 1e-9;
}

CASE(idle) {
  Device<unsigned> data(tabulate(1 << 20, scramble));
  launch_and_wait();
  sleep(1);
  double before = processor_seconds(getppid()) + processor_seconds(getpid());
  sleep(5);
  printf("idle %g\n", (processor_seconds(getppid()) + processor_seconds(getpid()) - before) / 5);
}

struct Holdings {
  long bytes = 0, descriptors = 0;
  Holdings() {
    for (pid_t pid : {getpid(), getppid()}) {
      std::string folder = "/proc/" + std::to_string(pid);
      long size, resident;
      std::ifstream(folder + "/statm") >> size >> resident;
      bytes += resident * getpagesize();
      descriptors += std::distance(std::filesystem::directory_iterator(folder + "/fd"), {});
    }
  }
};

// The first pass fills rings and pools, and the second is measured.
CASE(growth) {
  Device<unsigned> launches(std::vector<unsigned>{0});
  auto work = [&](int rounds) {
    for (int round = 0; round < rounds; round++) {
      Device<unsigned> buffer(1 << 20); // too large for ROCr to keep for itself
      for (int n = 0; n < 10; n++) count<<<1, 1>>>(launches);
    }
  };
  work(3000);
  Holdings before;
  work(10000);
  Holdings after;
  REQUIRE(launches.get()[0] == 130000);
  printf("bytes %ld\ndescriptors %ld\n", after.bytes - before.bytes,
         after.descriptors - before.descriptors);
}

int main(int count, char **names) { return run_cases(count, names); }
