/* Runs an OpenCL kernel that never ends. */
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <string.h>

static const char *SOURCE =
    "kernel void endless(global volatile int *flag) {\n"
    "  while (!*flag) {}\n"
    "}\n";

int main(void) {
  cl_platform_id platforms[16];
  cl_device_id device = NULL;
  cl_uint count;
  clGetPlatformIDs(16, platforms, &count);
  for (cl_uint n = 0; n < count; n++) {
    char name[100];
    clGetPlatformInfo(platforms[n], CL_PLATFORM_NAME, sizeof name, name, NULL);
    if (strstr(name, "Rukh")) clGetDeviceIDs(platforms[n], CL_DEVICE_TYPE_GPU, 1, &device, NULL);
  }
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
  cl_program program = clCreateProgramWithSource(context, 1, &SOURCE, NULL, NULL);
  clBuildProgram(program, 1, &device, "-g", NULL, NULL);
  cl_kernel kernel = clCreateKernel(program, "endless", NULL);
  cl_mem flag = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof(int), &(int){0}, NULL);
  clSetKernelArg(kernel, 0, sizeof flag, &flag);
  clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &(size_t){64}, NULL, 0, NULL, NULL);
  return clFinish(queue);
}
