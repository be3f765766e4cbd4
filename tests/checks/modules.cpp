// modules together|in-turn FILE KERNEL [FILE KERNEL]...
// Runs each kernel with 64 work-items on an array of 61 ints. `in-turn` unloads each module before
// it loads the next, and `together` loads all first.
#include <hip/hip_runtime_api.h>

#include <cstdlib>
#include <string>
#include <vector>

static void ok(hipError_t status) {
  if (status != hipSuccess) exit(1);
}

static void launch(hipModule_t module, const char *name, void *array) {
  hipFunction_t kernel;
  size_t size = sizeof array;
  void *extra[] = {HIP_LAUNCH_PARAM_BUFFER_POINTER, &array, HIP_LAUNCH_PARAM_BUFFER_SIZE, &size,
                   HIP_LAUNCH_PARAM_END};
  ok(hipModuleGetFunction(&kernel, module, name));
  ok(hipModuleLaunchKernel(kernel, 1, 1, 1, 64, 1, 1, 0, nullptr, nullptr, extra));
  ok(hipDeviceSynchronize());
}

int main(int count, char **arguments) {
  bool together = arguments[1] == std::string("together");
  void *array;
  ok(hipMalloc(&array, 61 * sizeof(int)));
  std::vector<hipModule_t> modules(count);
  for (int n = 2; n < count; n += 2) {
    ok(hipModuleLoad(&modules[n], arguments[n]));
    if (together) continue;
    launch(modules[n], arguments[n + 1], array);
    ok(hipModuleUnload(modules[n]));
  }
  for (int n = 2; together && n < count; n += 2) launch(modules[n], arguments[n + 1], array);
}
