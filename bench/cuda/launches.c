/* Times an empty kernel's launch and wait, and each of many launches in a row, in microseconds.
 * With an argument, which is a file of machine code, it uses CUDA's driver; with none, OpenCL.
 * It declares the few functions that it calls, since a machine may have neither's headers. */
#include <assert.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { RUNS = 1001, IN_A_ROW = 200, CL_DEVICE_TYPE_GPU = 4 };

static void *library, *queue, *kernel;
static int (*launch_function)(), (*wait_function)();

#define CALL(name, ...) ((int (*)())dlsym(library, #name))(__VA_ARGS__)
#define MAKE(name, ...) ((void *(*)())dlsym(library, #name))(__VA_ARGS__, NULL)

static void open_cuda(const char *path) {
  void *context, *module;
  assert(library = dlopen("libcuda.so.1", RTLD_NOW));
  assert(!CALL(cuInit, 0) && !CALL(cuDevicePrimaryCtxRetain, &context, 0));
  assert(!CALL(cuCtxSetCurrent, context) && !CALL(cuStreamCreate, &queue, 1));
  assert(!CALL(cuModuleLoad, &module, path) && !CALL(cuModuleGetFunction, &kernel, module, "empty"));
  launch_function = dlsym(library, "cuLaunchKernel");
  wait_function = dlsym(library, "cuStreamSynchronize");
}

static void open_opencl(void) {
  void *platform, *device;
  const char *source = "kernel void empty(void) {}";
  assert(library = dlopen("libOpenCL.so.1", RTLD_NOW));
  assert(!CALL(clGetPlatformIDs, 1, &platform, NULL));
  assert(!CALL(clGetDeviceIDs, platform, (long)CL_DEVICE_TYPE_GPU, 1, &device, NULL));
  void *context = MAKE(clCreateContext, NULL, 1, &device, NULL, NULL);
  void *program = MAKE(clCreateProgramWithSource, context, 1, &source, NULL);
  assert(!CALL(clBuildProgram, program, 0, NULL, NULL, NULL, NULL));
  assert(queue = MAKE(clCreateCommandQueue, context, device, 0l));
  assert(kernel = MAKE(clCreateKernel, program, "empty"));
  launch_function = dlsym(library, "clEnqueueNDRangeKernel");
  wait_function = dlsym(library, "clFinish");
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1e6 + time.tv_nsec / 1e3;
}

static int compare(const void *a, const void *b) {
  return (*(double *)a > *(double *)b) - (*(double *)a < *(double *)b);
}

static double median(int is_cuda, int launches) {
  static double times[RUNS];
  size_t items = 64;
  for (int run = 0; run < RUNS; run++) {
    double start = now();
    for (int n = 0; n < launches; n++)
      assert(!(is_cuda ? launch_function(kernel, 1, 1, 1, 64, 1, 1, 0, queue, NULL, NULL)
                       : launch_function(queue, kernel, 1, NULL, &items, &items, 0, NULL, NULL)));
    assert(!wait_function(queue));
    times[run] = (now() - start) / launches;
  }
  qsort(times, RUNS, sizeof *times, compare);
  return times[RUNS / 2];
}

int main(int count, char **arguments) {
  count > 1 ? open_cuda(arguments[1]) : open_opencl();
  printf("%f\n", median(count > 1, 1));
  printf("%f\n", median(count > 1, IN_A_ROW));
}
