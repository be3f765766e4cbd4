// One stream uploads the left half of a matrix. Another, unordered, reads its last two rows from a
// column on: `rectangles kernel|late-kernel|copy COLUMN`.
#include <hip/hip_runtime.h>
#include <unistd.h>

#include <string>

#define TRY(call) \
  if (hipError_t error = (call)) fprintf(stderr, "%s: %s\n", #call, hipGetErrorName(error)), exit(1)

constexpr int ROWS = 8, COLUMNS = 64, PITCH = COLUMNS * sizeof(int), READ = 16;

__global__ void gather(int *out, const int *corner) {
  out[threadIdx.x] = corner[threadIdx.x / READ * COLUMNS + threadIdx.x % READ];
}

__global__ void dawdle() {
  for (int n = 0; n < 2000000; n++) asm volatile("s_nop 0");
}

int main(int, char **arguments) {
  int *matrix, *in, *out;
  hipStream_t first, second;
  TRY(hipMalloc(&matrix, ROWS * PITCH));
  TRY(hipMemset(matrix, 0, ROWS * PITCH));
  for (int **each : {&in, &out}) TRY(hipHostMalloc(each, ROWS * PITCH));
  for (hipStream_t *each : {&first, &second}) TRY(hipStreamCreateWithFlags(each, hipStreamNonBlocking));
  TRY(hipDeviceSynchronize());

  int *corner = matrix + (ROWS - 2) * COLUMNS + atoi(arguments[2]);
  TRY(hipMemcpy2DAsync(matrix, PITCH, in, PITCH, PITCH / 2, ROWS, hipMemcpyHostToDevice, first));
  if (arguments[1] == std::string("late-kernel")) { // it begins once the host has seen the upload end
    usleep(50000);
    dawdle<<<1, 1, 0, second>>>();
  }
  if (arguments[1] != std::string("copy"))
    gather<<<1, 2 * READ, 0, second>>>(out, corner);
  else
    TRY(hipMemcpy2DAsync(out, PITCH, corner, PITCH, READ * sizeof(int), 2, hipMemcpyDeviceToHost, second));
  TRY(hipStreamSynchronize(first));
  TRY(hipDeviceSynchronize());
  printf("%p\n", corner);
}
