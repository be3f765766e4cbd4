// Uses 100 numbers from the allocator that its first argument names, with the bug of its second.
#include <hip/hip_runtime.h>

#include <chrono>
#include <string>
#include <thread>

__global__ void store(int *at) { *at = 1; }

__global__ void wait_for(volatile int *flag) {
  while (!*flag) {}
}

int main(int, char **arguments) {
  std::string kind = arguments[1], bug = arguments[2];
  size_t bytes = 400, pitch;
  int *data = nullptr, host[1024] = {};
  hipStream_t stream;
  hipStreamCreate(&stream);
  if (kind == "plain") hipMalloc(&data, bytes);
  if (kind == "fine") hipExtMallocWithFlags((void **)&data, bytes, hipDeviceMallocFinegrained);
  if (kind == "managed") hipMallocManaged(&data, bytes);
  if (kind == "host") hipHostMalloc(&data, bytes);
  if (kind == "async") hipMallocAsync((void **)&data, bytes, stream);
  if (kind == "2d") hipMallocPitch((void **)&data, &pitch, 40, 10), bytes = pitch * 10;
  if (kind == "3d") {
    hipPitchedPtr box;
    hipMalloc3D(&box, make_hipExtent(40, 5, 2));
    data = (int *)box.ptr, bytes = box.pitch * 10;
  }
  if (!data) return 2;
  printf("%zu\n", bytes);
  if (bug == "copy") return hipMemcpy(data, host, bytes + 4, hipMemcpyDefault) != hipErrorInvalidValue;
  if (bug == "poll") {  // no bug: the host takes longer than the deadlock check's patience
    *data = 0;
    wait_for<<<1, 1, 0, stream>>>(data);
    std::this_thread::sleep_for(std::chrono::seconds(3));
    *data = 1;
  }
  if (hipMemcpyAsync(data, host, bytes, hipMemcpyDefault, stream)) return 3;
  store<<<1, 1, 0, stream>>>(data + bytes / 4 - (bug != "overrun"));
  if (kind == "async" ? hipFreeAsync(data, stream) : kind == "host" ? hipHostFree(data) : hipFree(data))
    return 4;
  if (bug == "freed") store<<<1, 1, 0, stream>>>(data);
  return hipDeviceSynchronize();
}
