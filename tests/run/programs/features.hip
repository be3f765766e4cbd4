// HIP's features, each checked against values computed on the host.
#include <fcntl.h>
#include <hip/hip_runtime.h>
// It needs the one above.
#include <hip/hip_cooperative_groups.h>
#include <hip/hiprtc.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cassert>
#include <thread>

#include "check.h"

using Words = std::vector<unsigned>;
constexpr unsigned N = 10000, GROUP = 256, GROUPS = (N + GROUP - 1) / GROUP;

static Words plus(unsigned value) {
  return tabulate(N, [=](size_t n) { return scramble(n) + value; });
}

static __device__ unsigned item() { return blockIdx.x * blockDim.x + threadIdx.x; }

extern "C" __global__ void add_vectors(float *out, const float *a, const float *b) {
  if (item() < N) out[item()] = a[item()] + b[item()];
}

extern "C" __global__ void scale_and_add(unsigned *data, unsigned factor, unsigned term) {
  if (item() < N) data[item()] = data[item()] * factor + term;
}

CASE(vector_add) {
  Device<float> a(tabulate(N, [](size_t n) { return n * 0.5f; }));
  Device<float> b(tabulate(N, [](size_t n) { return float(scramble(n) % 1000); })), out(N);
  add_vectors<<<GROUPS, GROUP>>>(out, a, b);
  OK(hipGetLastError());
  REQUIRE(out.get() == tabulate(N, [](size_t n) { return n * 0.5f + scramble(n) % 1000; }));
}

CASE(devices) {
  int count = 0;
  hipError_t status = hipGetDeviceCount(&count);
  REQUIRE(status == hipSuccess || status == hipErrorNoDevice);
  for (int n = 0; status == hipSuccess && n < count; n++) {
    hipDeviceProp_t properties;
    OK(hipGetDeviceProperties(&properties, n));
    printf("%s\n", properties.gcnArchName);
  }
}

// The steps do not commute, and hop between streams that only events keep in order.
CASE(streams_and_events) {
  hipStream_t streams[3];
  for (auto &stream : streams) OK(hipStreamCreateWithFlags(&stream, hipStreamNonBlocking));
  unsigned *staged;
  OK(hipHostMalloc((void **)&staged, N * 4));
  Words expected = plus(0);
  std::copy(expected.begin(), expected.end(), staged);
  Device<unsigned> data(N);
  hipEvent_t events[31];
  for (auto &event : events) OK(hipEventCreate(&event));
  OK(hipMemcpyAsync(data, staged, N * 4, hipMemcpyHostToDevice, streams[0]));
  OK(hipEventRecord(events[0], streams[0]));
  for (unsigned step = 1; step <= 30; step++) {
    OK(hipStreamWaitEvent(streams[step % 3], events[step - 1], 0));
    scale_and_add<<<GROUPS, GROUP, 0, streams[step % 3]>>>(data, 3, step);
    OK(hipEventRecord(events[step], streams[step % 3]));
    for (auto &value : expected) value = value * 3 + step;
  }
  OK(hipStreamWaitEvent(streams[1], events[30], 0));
  OK(hipMemcpyAsync(staged, data, N * 4, hipMemcpyDeviceToHost, streams[1]));
  std::atomic<bool> called{false};
  auto call = [](hipStream_t, hipError_t, void *flag) { *(std::atomic<bool> *)flag = true; };
  OK(hipStreamAddCallback(streams[1], call, &called, 0));
  OK(hipStreamSynchronize(streams[1]));
  REQUIRE(Words(staged, staged + N) == expected);
  while (!called) std::this_thread::yield();
  for (auto stream : streams) OK(hipStreamDestroy(stream));
}

extern "C" __global__ void wait_for_host(unsigned *flags) {
  __atomic_store_n(flags + 1, 1, __ATOMIC_SEQ_CST);
  while (!__atomic_load_n(flags, __ATOMIC_SEQ_CST)) __builtin_amdgcn_s_sleep(1);
}

static volatile unsigned *start_waiting_kernel() {
  unsigned *flags;
  OK(hipHostMalloc((void **)&flags, 8, hipHostMallocCoherent));
  flags[0] = flags[1] = 0;
  wait_for_host<<<1, 1>>>(flags);
  (void)hipStreamQuery(0);
  while (!((volatile unsigned *)flags)[1]) usleep(1000);
  return flags;
}

// The events' span holds a sleep of the host's, and lies within what the host measures.
CASE(timestamps) {
  hipEvent_t start, stop;
  OK(hipEventCreate(&start));
  OK(hipEventCreate(&stop));
  auto before = std::chrono::steady_clock::now();
  OK(hipEventRecord(start));
  auto flags = start_waiting_kernel();
  OK(hipEventRecord(stop));
  usleep(200000);
  flags[0] = 1;
  OK(hipEventSynchronize(stop));
  std::chrono::duration<float, std::milli> outer = std::chrono::steady_clock::now() - before;
  float milliseconds;
  OK(hipEventElapsedTime(&milliseconds, start, stop));
  REQUIRE(199 < milliseconds && milliseconds < outer.count() + 1);
}

CASE(large_pageable_copy) {
  size_t size = (256 << 20) / 4;
  Words sent = tabulate(size + 1, scramble), received(size + 2);
  Device<unsigned> data(size);
  OK(hipMemcpy(data, sent.data() + 1, data.bytes(), hipMemcpyHostToDevice));
  OK(hipMemcpy(received.data() + 1, data, data.bytes(), hipMemcpyDeviceToHost));
  REQUIRE(std::equal(sent.begin() + 1, sent.end(), received.begin() + 1));
  REQUIRE(received.front() == 0 && received.back() == 0);
}

CASE(rectangles_and_fills) {
  constexpr size_t PITCH = 512, ROWS = 40, WIDTH = 203;
  unsigned char *host;
  OK(hipHostMalloc((void **)&host, 256 * ROWS));
  for (size_t n = 0; n < 256 * ROWS; n++) host[n] = scramble(n);
  Device<unsigned char> data(PITCH * ROWS), copy(PITCH * ROWS);
  OK(hipMemset(data, 0x5A, data.bytes()));
  OK(hipMemcpy2D(data.data + PITCH + 4, PITCH, host, 256, WIDTH, ROWS - 1, hipMemcpyHostToDevice));
  OK(hipMemcpy(copy, data, data.bytes(), hipMemcpyDeviceToDevice));
  REQUIRE(copy.get() == tabulate(data.size, [&](size_t n) -> unsigned char {
            size_t x = n % PITCH - 4, y = n / PITCH - 1;
            return x < WIDTH && y < ROWS ? host[y * 256 + x] : 0x5A;
          }));
}

struct Registered {
  unsigned count, highest, mask;
  unsigned long long wide;
  unsigned char bytes[N];
  unsigned words[N];
  uint4 quads[N];
};

extern "C" __global__ void use_registered(Registered *shared, unsigned *tickets) {
  unsigned n = item();
  if (n >= N) return;
  shared->bytes[n] += 1;
  shared->words[n * 7 % N] *= 3;
  uint4 quad = shared->quads[n];
  shared->quads[n] = {quad.w, quad.z, quad.y, quad.x};
  if (n >= 1000) return;
  tickets[n] = atomicAdd_system(&shared->count, 1);
  atomicAdd_system(&shared->wide, 0xFFFFFFFFull);
  atomicMax_system(&shared->highest, n);
  atomicOr_system(&shared->mask, 1u << n % 31);
}

// A host thread adds to the same words for as long as the kernel runs.
CASE(registered_memory) {
  std::vector<Registered> holder(1);
  Registered &shared = holder[0], *on_gpu;
  for (unsigned n = 0; n < N; n++) {
    shared.bytes[n] = shared.words[n] = scramble(n);
    shared.quads[n] = {n, n + 1, n + 2, n + 3};
  }
  OK(hipHostRegister(&shared, sizeof shared, hipHostRegisterMapped));
  OK(hipHostGetDevicePointer((void **)&on_gpu, &shared, 0));
  Device<unsigned> tickets(1000);
  std::atomic<bool> done{false};
  unsigned long long added = 0;
  std::thread host([&] {
    for (; !done; added++) {
      __atomic_fetch_add(&shared.count, 1, __ATOMIC_SEQ_CST);
      __atomic_fetch_add(&shared.wide, 1, __ATOMIC_SEQ_CST);
      if (added % 1024 == 0) std::this_thread::yield();
    }
  });
  use_registered<<<GROUPS, GROUP>>>(on_gpu, tickets);
  OK(hipDeviceSynchronize());
  done = true;
  host.join();
  REQUIRE(shared.count == unsigned(added + 1000) && shared.wide == added + 1000 * 0xFFFFFFFFull);
  REQUIRE(shared.highest == 999 && shared.mask == 0x7FFFFFFF);
  Words drawn = tickets.get();
  std::sort(drawn.begin(), drawn.end());
  REQUIRE(std::adjacent_find(drawn.begin(), drawn.end()) == drawn.end());
  for (unsigned n = 0; n < N; n++) {
    REQUIRE(shared.bytes[n] == (scramble(n) + 1) % 256 && shared.words[n] == scramble(n) * 3);
    REQUIRE(shared.quads[n].x == n + 3 && shared.quads[n].y == n + 2 && shared.quads[n].w == n);
  }
  OK(hipHostUnregister(&shared));
}

CASE(managed_memory) {
  unsigned *data;
  OK(hipMallocManaged((void **)&data, N * 4));
  for (unsigned n = 0; n < N; n++) data[n] = scramble(n);
  scale_and_add<<<GROUPS, GROUP>>>(data, 1, 9);
  OK(hipDeviceSynchronize());
  REQUIRE(Words(data, data + N) == plus(9));
  OK(hipFree(data));
}

CASE(graphs) {
  hipStream_t stream;
  OK(hipStreamCreate(&stream));
  Device<unsigned> data(plus(0));
  Words received(N), expected = plus(0);
  hipGraph_t graph;
  hipGraphExec_t executable;
  OK(hipStreamBeginCapture(stream, hipStreamCaptureModeGlobal));
  scale_and_add<<<GROUPS, GROUP, 0, stream>>>(data, 3, 1);
  scale_and_add<<<GROUPS, GROUP, 0, stream>>>(data, 5, 2);
  OK(hipMemcpyAsync(received.data(), data, N * 4, hipMemcpyDeviceToHost, stream));
  OK(hipStreamEndCapture(stream, &graph));
  OK(hipGraphInstantiate(&executable, graph, nullptr, nullptr, 0));
  for (int round = 0; round < 3; round++) {
    OK(hipGraphLaunch(executable, stream));
    OK(hipStreamSynchronize(stream));
    for (auto &value : expected) value = (value * 3 + 1) * 5 + 2;
    REQUIRE(received == expected);
  }
}

// Each round needs what another workgroup wrote in the last.
extern "C" __global__ void rotate_together(unsigned *data, unsigned rounds) {
  unsigned size = gridDim.x * blockDim.x;
  for (unsigned round = 0; round < rounds; round++) {
    unsigned other = data[(item() + 129) % size];
    cooperative_groups::this_grid().sync();
    data[item()] += 3 * other;
    cooperative_groups::this_grid().sync();
  }
}

CASE(grid_barrier) {
  for (unsigned groups : {16, 5}) {
    unsigned size = groups * 128, rounds = 5;
    Words expected = tabulate(size, scramble);
    Device<unsigned> data(expected);
    void *arguments[] = {&data.data, &rounds};
    OK(hipLaunchCooperativeKernel((void *)rotate_together, groups, 128, arguments, 0, 0));
    for (unsigned round = 0; round < rounds; round++)
      expected = tabulate(size, [&](size_t n) { return expected[n] + 3 * expected[(n + 129) % size]; });
    REQUIRE(data.get() == expected);
  }
}

extern "C" __global__ void print_squares() {
  printf("%u squared is %.1f, %s\n", item(), double(item() * item()), "says the GPU");
}

CASE(print) {
  print_squares<<<2, 70>>>();
  OK(hipDeviceSynchronize());
}

extern "C" __global__ void insist(unsigned wrong) { assert(item() != wrong); }

CASE(assertion) {
  insist<<<2, 64>>>(1000);
  OK(hipDeviceSynchronize());
  printf("it held\n");
  fflush(stdout);
  insist<<<2, 64>>>(77);
  OK(hipDeviceSynchronize());
}

CASE(run_time_compilation) {
  const char *source = R"(extern "C" __global__ void cube(unsigned *data) {
    data[threadIdx.x] *= data[threadIdx.x] * data[threadIdx.x]; })";
  hiprtcProgram program;
  OK(hiprtcCreateProgram(&program, source, "cube.hip", 0, nullptr, nullptr));
  hiprtcResult compiled = hiprtcCompileProgram(program, 0, nullptr);
  size_t size;
  OK(hiprtcGetProgramLogSize(program, &size));
  std::string text(size + 1, 0);
  if (compiled && size && !hiprtcGetProgramLog(program, text.data())) fputs(text.c_str(), stderr);
  OK(compiled);
  OK(hiprtcGetCodeSize(program, &size));
  text.resize(size);
  OK(hiprtcGetCode(program, text.data()));
  hipModule_t module;
  hipFunction_t cube;
  OK(hipModuleLoadData(&module, text.data()));
  OK(hipModuleGetFunction(&cube, module, "cube"));
  Device<unsigned> data(tabulate(100, scramble));
  void *arguments[] = {&data.data};
  OK(hipModuleLaunchKernel(cube, 1, 1, 1, 100, 1, 1, 0, 0, arguments, nullptr));
  REQUIRE(data.get() == tabulate(100, [](size_t n) { return scramble(n) * scramble(n) * scramble(n); }));
  OK(hipModuleUnload(module));
}

template <unsigned SIZE>
__host__ __device__ unsigned walk_private_table(unsigned seed) {
  unsigned table[SIZE];
#pragma nounroll
  for (unsigned n = 0; n < SIZE; n++) table[n] = seed * n + 1;
  for (unsigned n = 0; n < 20; n++) seed = table[(seed >> 7) % SIZE] += seed;
  return seed;
}

template <unsigned SIZE>
__global__ void walk(unsigned *data) {
  data[item()] = walk_private_table<SIZE>(data[item()]);
}

template <unsigned SIZE>
void check_walk(unsigned size) {
  Device<unsigned> data(tabulate(size, scramble));
  walk<SIZE><<<size / 128, 128>>>(data);
  REQUIRE(data.get() == tabulate(size, [](size_t n) { return walk_private_table<SIZE>(scramble(n)); }));
}

// The queue's scratch is made, grown past what ROCr would keep, and made again.
CASE(scratch) {
  check_walk<100>(4096);
  check_walk<8000>(256);
  check_walk<100>(256);
}

CASE(two_gpus) {
  int count, can_reach;
  OK(hipGetDeviceCount(&count));
  OK(hipDeviceCanAccessPeer(&can_reach, 1, 0));
  REQUIRE(count == 2 && can_reach);
  Device<unsigned> first(plus(0));
  OK(hipSetDevice(1));
  OK(hipDeviceEnablePeerAccess(0, 0));
  Device<unsigned> second(N);
  scale_and_add<<<GROUPS, GROUP>>>(first, 1, 5);
  OK(hipDeviceSynchronize());
  OK(hipMemcpyPeer(second, 1, first, 0, N * 4));
  scale_and_add<<<GROUPS, GROUP>>>(second, 1, 6);
  REQUIRE(second.get() == plus(11));
  OK(hipSetDevice(0));
  REQUIRE(first.get() == plus(5));
}

// Starts this program again, with pipes for its standard input and output.
struct Child {
  pid_t pid;
  int to, from;
  explicit Child(const char *name) {
    int down[2], up[2];
    REQUIRE(!pipe2(down, O_CLOEXEC) && !pipe2(up, O_CLOEXEC));
    if (!(pid = fork())) {
      dup2(down[0], 0);
      dup2(up[1], 1);
      execl("/proc/self/exe", "features", name, nullptr);
      _exit(1);
    }
    close(down[0]);
    close(up[1]);
    to = down[1];
    from = up[0];
  }
  int wait() {
    int status;
    REQUIRE(waitpid(pid, &status, 0) == pid);
    return status;
  }
};

CASE(ipc_child) {
  hipIpcMemHandle_t handle;
  REQUIRE(read(0, &handle, sizeof handle) == sizeof handle);
  unsigned *data;
  int version;
  OK(hipRuntimeGetVersion(&version));
  unsigned lazy_peer_access = version >= 60000000; // the flag's value has changed since the header
  OK(hipIpcOpenMemHandle((void **)&data, handle, lazy_peer_access));
  scale_and_add<<<GROUPS, GROUP>>>(data, 1, 42);
  OK(hipDeviceSynchronize());
  OK(hipIpcCloseMemHandle(data));
}

CASE(ipc) {
  Device<unsigned> data(plus(0));
  hipIpcMemHandle_t handle;
  OK(hipIpcGetMemHandle(&handle, data));
  Child child("ipc_child");
  REQUIRE(write(child.to, &handle, sizeof handle) == sizeof handle);
  REQUIRE(child.wait() == 0);
  REQUIRE(data.get() == plus(42));
}

// Takes most of a bare target's 8 GiB, says so, and waits for a kernel that never ends.
constexpr size_t MOST = 6ull << 30;

CASE(hog) {
  Device<char> memory(MOST);
  start_waiting_kernel();
  printf("%d\n", getpid());
  fflush(stdout);
  OK(hipDeviceSynchronize());
}

CASE(outlive_a_hog) {
  Device<unsigned> data(plus(0));
  Child child("hog");
  char first;
  REQUIRE(read(child.from, &first, 1) == 1);
  void *memory;
  REQUIRE(hipMalloc(&memory, MOST) == hipErrorOutOfMemory);
  scale_and_add<<<GROUPS, GROUP>>>(data, 1, 1);
  kill(child.pid, SIGKILL);
  child.wait();
  while (hipMalloc(&memory, MOST) == hipErrorOutOfMemory) usleep(10000);
  scale_and_add<<<GROUPS, GROUP>>>(data, 1, 1);
  REQUIRE(data.get() == plus(2));
}

// Both the caller and the runtime's own thread sleep on each completion's event.
CASE(blocking_waits) {
  OK(hipSetDeviceFlags(hipDeviceScheduleBlockingSync));
  Device<unsigned char> data(N);
  for (int round = 1; round <= 1000; round++) {
    OK(hipMemsetAsync(data, round, N));
    OK(hipDeviceSynchronize());
  }
  REQUIRE(data.get() == std::vector<unsigned char>(N, 1000 % 256));
}

CASE(wild_pointer) {
  scale_and_add<<<GROUPS, GROUP>>>((unsigned *)0x1234000, 1, 1);
  OK(hipDeviceSynchronize());
}

CASE(unmapped_while_registered) {
  void *pages = mmap(0, N * 4, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *on_gpu;
  OK(hipHostRegister(pages, N * 4, hipHostRegisterMapped));
  OK(hipHostGetDevicePointer(&on_gpu, pages, 0));
  mprotect(pages, N * 4, PROT_NONE);
  scale_and_add<<<GROUPS, GROUP>>>((unsigned *)on_gpu, 1, 1);
  OK(hipDeviceSynchronize());
}

int main(int count, char **names) { return run_cases(count, names); }
