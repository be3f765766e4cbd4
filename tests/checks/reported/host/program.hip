// Bugs that need streams, copies, host memory or a whole process: `program CASE buggy|fixed`.
//
// A case starts at the address of its report, and its heading gives the kind of finding. The line
// that must be blamed ends in HERE, and the other side's, if it has one, in THERE.
#include <hip/hip_runtime.h>

#include <map>
#include <string>

#define TRY(call) \
  if (hipError_t error = (call)) fprintf(stderr, "%s: %s\n", #call, hipGetErrorName(error)), exit(1)

static std::map<std::string, void (*)(bool)> cases;
#define CASE(name)                                        \
  static void name(bool);                                 \
  static auto name##_entry = cases.emplace(#name, name);  \
  __attribute__((noinline)) static void name(bool fixed)

constexpr int COUNT = 256, BYTES = COUNT * sizeof(int);

// Zeros on the device, which all later work sees.
struct Buffer {
  int *data;
  Buffer() {
    TRY(hipMalloc(&data, BYTES));
    TRY(hipMemset(data, 0, BYTES));
    TRY(hipDeviceSynchronize());
  }
  ~Buffer() { TRY(hipFree(data)); }
};

// Pinned host memory, with every element set to `value`.
struct Pinned {
  int *data;
  Pinned(unsigned flags, int value) {
    TRY(hipHostMalloc(&data, BYTES, flags));
    std::fill_n(data, COUNT, value);
  }
  ~Pinned() {
    TRY(hipDeviceSynchronize());
    TRY(hipHostFree(data));
  }
};

// A stream that the null stream does not wait for, as frameworks make them.
struct Stream {
  hipStream_t handle;
  Stream() { TRY(hipStreamCreateWithFlags(&handle, hipStreamNonBlocking)); }
  ~Stream() {
    TRY(hipDeviceSynchronize());
    TRY(hipStreamDestroy(handle));
  }
};

static void wait_for(hipStream_t earlier, hipStream_t later) {
  hipEvent_t event;
  TRY(hipEventCreate(&event));
  TRY(hipEventRecord(event, earlier));
  TRY(hipStreamWaitEvent(later, event, 0));
  TRY(hipEventDestroy(event));
}

__global__ void fill(int *out, int value) { out[threadIdx.x] = value; }

// https://github.com/ROCm/MIOpen/pull/3243
// MIOpen cleared a buffer with hipMemsetAsync on the null stream, and used it on the caller's.
__global__ void accumulate(int *sums) {
  sums[threadIdx.x] += threadIdx.x;  // HERE
}

// race
CASE(fill_on_the_null_stream) {
  Buffer sums;
  Stream stream;
  TRY(hipMemsetAsync(sums.data, 1, BYTES, fixed ? stream.handle : nullptr));
  accumulate<<<1, COUNT, 0, stream.handle>>>(sums.data);
}

// https://github.com/ROCm/MIOpen/pull/3299
// MIOpen copied within the device by hipMemcpy, which does not wait for a non-blocking stream.
__global__ void produce(int *result) {
  result[threadIdx.x] = threadIdx.x + 1;  // HERE
}

// race
CASE(device_copy_on_the_null_stream) {
  Buffer result, copy;
  Stream stream;
  produce<<<1, COUNT, 0, stream.handle>>>(result.data);
  if (fixed) {
    TRY(hipMemcpyAsync(copy.data, result.data, BYTES, hipMemcpyDeviceToDevice, stream.handle));
  } else {
    TRY(hipMemcpy(copy.data, result.data, BYTES, hipMemcpyDeviceToDevice));
  }
}

// https://github.com/ROCm/pytorch/issues/3194
// A PyTorch program uploaded a tensor on a stream of its own, and used it on the default stream.
__global__ void consume(int *out, const int *weights) {
  out[threadIdx.x] = 2 * weights[threadIdx.x];  // HERE
}

// race
CASE(upload_on_a_transfer_stream) {
  Buffer weights, out;
  Pinned source(hipHostMallocDefault, 7);
  Stream transfer;
  TRY(hipMemcpyAsync(weights.data, source.data, BYTES, hipMemcpyHostToDevice, transfer.handle));
  if (fixed) wait_for(transfer.handle, nullptr);
  consume<<<1, COUNT>>>(out.data, weights.data);
}

// https://github.com/ROCm/xla/pull/979
// XLA's pool took back a buffer with its kernel still queued, and gave it to another stream.
__global__ void write_gradient(int *gradient) {
  gradient[threadIdx.x] = threadIdx.x + 1;  // THERE
}

__global__ void clear_scratch(int *scratch) {
  scratch[threadIdx.x] = 0;  // HERE
}

// race
CASE(pool_reuses_a_block_on_another_stream) {
  Buffer block;
  Stream compute, tuning;
  write_gradient<<<1, COUNT, 0, compute.handle>>>(block.data);
  if (fixed) TRY(hipStreamSynchronize(compute.handle));
  clear_scratch<<<1, COUNT, 0, tuning.handle>>>(block.data);
}

// https://github.com/ROCm/clr/issues/285
// An application kept minima in mapped, fine-grained host memory, and every one came out wrong.
__global__ void keep_minimum(int *minima) {
  atomicMin(&minima[threadIdx.x % 16], (int)threadIdx.x);  // HERE
}

// pcie-atomic
CASE(minimum_in_mapped_host_memory) {
  Pinned minima(hipHostMallocMapped | (fixed ? hipHostMallocNonCoherent : 0), 1000);
  keep_minimum<<<1, COUNT>>>(minima.data);
}

// https://github.com/ROCm/hip/issues/815
// Code ported from CUDA counted in mapped host memory with atomicInc, and the count never moved.
__global__ void count_by_increment(unsigned *counter) {
  atomicInc(counter, ~0u);  // HERE
}

__global__ void count_by_addition(unsigned *counter) { atomicAdd(counter, 1); }

// pcie-atomic
CASE(increment_in_mapped_host_memory) {
  Pinned counter(hipHostMallocMapped, 0);
  auto kernel = fixed ? count_by_addition : count_by_increment;
  kernel<<<1, COUNT>>>((unsigned *)counter.data);
}

// https://github.com/kokkos/kokkos/issues/3996
// Kokkos counted down in pinned host memory by atomic subtraction, which PCIe does not carry.
__global__ void count_down_by_subtraction(int *counter) {
  __atomic_fetch_sub(counter, 1, __ATOMIC_RELAXED);  // HERE
}

__global__ void count_down_by_addition(int *counter) { atomicAdd(counter, -1); }

// pcie-atomic
CASE(subtraction_in_pinned_host_memory) {
  Pinned counter(hipHostMallocDefault, 10);
  auto kernel = fixed ? count_down_by_addition : count_down_by_subtraction;
  kernel<<<1, 10>>>(counter.data);
}

// https://github.com/meta-pytorch/torchcomms/pull/3851
// A cache of scratch buffers grew, and freed the buffer whose address a captured graph still held.
__global__ void stage(int *scratch) {
  scratch[threadIdx.x] = threadIdx.x;  // HERE
}

// use-after-free
CASE(graph_replays_a_freed_scratch_buffer) {
  Stream stream;
  int *scratch, *larger;
  hipGraph_t graph;
  hipGraphExec_t replay;
  TRY(hipMalloc(&scratch, BYTES));
  TRY(hipStreamBeginCapture(stream.handle, hipStreamCaptureModeGlobal));
  stage<<<1, COUNT, 0, stream.handle>>>(scratch);
  TRY(hipStreamEndCapture(stream.handle, &graph));
  TRY(hipGraphInstantiate(&replay, graph, nullptr, nullptr, 0));
  if (!fixed) TRY(hipFree(scratch));
  TRY(hipMalloc(&larger, 2 * BYTES));
  TRY(hipGraphLaunch(replay, stream.handle));
  TRY(hipStreamSynchronize(stream.handle));
  TRY(hipGraphExecDestroy(replay));
  TRY(hipGraphDestroy(graph));
  if (fixed) TRY(hipFree(scratch));
  TRY(hipFree(larger));
}

// https://github.com/ROCm/rpp/issues/735
// RPP's histogram equalisation allocated scratch when the handle's was too small, and kept it.
// leak
CASE(overflow_scratch_is_never_freed) {
  Buffer preallocated;
  for (int needed : {BYTES, 2 * BYTES, 2 * BYTES}) {
    int *scratch = preallocated.data;
    if (needed > BYTES) TRY(hipMalloc(&scratch, needed));  // HERE
    fill<<<1, COUNT>>>(scratch, 0);
    if (fixed && needed > BYTES) TRY(hipFree(scratch));
  }
}

// https://github.com/ROCm/jax/pull/727
// JAX's RNN allocated dropout states on each call, and freed them on none.
// leak
CASE(dropout_states_allocated_on_every_call) {
  for (int call = 0; call < 3; call++) {
    int *states;
    TRY(hipMalloc(&states, BYTES));  // HERE
    fill<<<1, COUNT>>>(states, call);
    if (fixed) TRY(hipFree(states));
  }
}

int main(int, char **arguments) {
  cases.at(arguments[1])(arguments[2] == std::string("fixed"));
  TRY(hipGetLastError());
  TRY(hipDeviceSynchronize());
}
