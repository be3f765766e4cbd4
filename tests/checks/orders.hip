// Correct programs whose streams are ordered by flags in memory: `orders CASE`.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <chrono>
#include <string>

#define TRY(call) \
  if (hipError_t error = (call)) fprintf(stderr, "%s: %s\n", #call, hipGetErrorName(error)), exit(1)

constexpr int COUNT = 64, BYTES = COUNT * sizeof(int);

__global__ void assign(int *data) { data[threadIdx.x] = 1; }

__global__ void add_one(int *data) { data[threadIdx.x]++; }

__global__ void set_flag(int *flag) { atomicExch(flag, 1); }

__global__ void await_flag(int *flag) {
  while (!atomicAdd(flag, 0)) {}
}

__global__ void fill_and_tell(int *data, volatile int *flags) {
  data[threadIdx.x] = 1;
  __threadfence_system();
  flags[0] = 1;
  while (!flags[1]) {}
}

int main(int, char **arguments) {
  std::string name = arguments[1];
  int *data, *flag;
  volatile int *flags;
  hipStream_t first, second;
  TRY(hipMalloc(&data, BYTES));
  TRY(hipMalloc(&flag, sizeof *flag));
  TRY(hipHostMalloc((void **)&flags, BYTES, hipHostMallocCoherent));
  TRY(hipMemset(flag, 0, sizeof *flag));
  TRY(hipDeviceSynchronize());
  flags[0] = flags[1] = 0;
  for (hipStream_t *each : {&first, &second}) TRY(hipStreamCreateWithFlags(each, hipStreamNonBlocking));

  if (name == "running_kernel_tells_host") {
    fill_and_tell<<<1, COUNT, 0, first>>>(data, flags);
    while (!flags[0]) usleep(1000);
    add_one<<<1, COUNT, 0, second>>>(data);
    TRY(hipStreamSynchronize(second));
    flags[1] = 1;
  } else if (name == "wait_while_others_work") {
    await_flag<<<1, 1, 0, first>>>(flag);
    auto end = std::chrono::steady_clock::now() + std::chrono::seconds(3);
    while (std::chrono::steady_clock::now() < end) {
      assign<<<1, COUNT, 0, second>>>(data);
      usleep(20000);
    }
    set_flag<<<1, 1, 0, second>>>(flag);
  } else {
    await_flag<<<1, 1, 0, second>>>(flag);
    add_one<<<1, COUNT, 0, second>>>(data);
    assign<<<1, COUNT, 0, first>>>(data);
    flags[2] = 1;
    if (name == "kernel_sets_flag") set_flag<<<1, 1, 0, first>>>(flag);
    if (name == "fill_sets_flag") TRY(hipMemsetAsync(flag, 1, sizeof *flag, first));
    if (name == "copy_sets_flag")
      TRY(hipMemcpyAsync(flag, (void *)&flags[2], sizeof *flag, hipMemcpyHostToDevice, first));
  }
  TRY(hipDeviceSynchronize());
}
