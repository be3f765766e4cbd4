/* A libcuda.so.1 with no card. Memory is the host's, and a kernel does nothing until it is told to end.
 * Like NVIDIA's, it cannot load code in a context that has a kernel running: here that aborts. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { NOT_READY = 600, MOST_LAUNCHES = 1 << 16, PARAMETER_BYTES = 512 };

typedef struct {
  void *context, *stream;
  uint32_t groups[3], has_ended;
  uint8_t parameters[PARAMETER_BYTES];
} launch;

/* The tests read these, and set `has_ended` and `holds`. */
launch launches[MOST_LAUNCHES];
int launch_count, holds;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static __thread void *contexts[8];
static __thread int depth;
static char primary;

typedef struct {
  void *stream;
  int launches;
} event;

static int is_busy(void *context, void *stream, int count) {
  for (int n = 0; n < count; n++)
    if (!__atomic_load_n(&launches[n].has_ended, __ATOMIC_SEQ_CST) &&
        (launches[n].context == context || launches[n].stream == stream))
      return 1;
  return 0;
}

int cuLaunchKernel(void *function, unsigned x, unsigned y, unsigned z, unsigned tx, unsigned ty,
                   unsigned tz, unsigned shared, void *stream, void **parameters, void **extra) {
  pthread_mutex_lock(&lock);
  launch *added = &launches[launch_count];
  *added = (launch){contexts[depth], stream, {x, y, z}, !holds};
  memcpy(added->parameters, parameters[0], PARAMETER_BYTES);
  __atomic_store_n(&launch_count, launch_count + 1, __ATOMIC_SEQ_CST);
  return pthread_mutex_unlock(&lock);
}

int cuModuleLoadData(void **module, void *image) {
  if (is_busy(contexts[depth], NULL, launch_count)) abort();
  return *module = &primary, 0;
}

int cuEventCreate(event **made, int flags) { return *made = calloc(1, sizeof **made), 0; }
int cuEventRecord(event *e, void *stream) { return *e = (event){stream, launch_count}, 0; }
int cuEventQuery(event *e) { return is_busy(NULL, e->stream, e->launches) ? NOT_READY : 0; }
int cuStreamCreate(void **made, int flags) { return *made = malloc(1), 0; }

int cuDevicePrimaryCtxRetain(void **context, int device) { return *context = &primary, 0; }
int cuCtxSetCurrent(void *context) { return contexts[depth] = context, 0; }
int cuCtxPushCurrent_v2(void *context) { return contexts[++depth] = context, 0; }
int cuCtxPopCurrent_v2(void **context) { return *context = contexts[depth--], 0; }
int cuCtxCreate(void **context) { return cuCtxPushCurrent_v2(*context = malloc(1)); }

int cuMemAllocAsync(void **pointer, size_t size, void *stream) { return *pointer = malloc(size), 0; }
int cuMemHostAlloc(void **pointer, size_t size, int flags) { return *pointer = calloc(1, size), 0; }
int cuMemFreeAsync(void *pointer, void *stream) { return free(pointer), 0; }
int cuMemsetD8Async(void *to, char byte, size_t size, void *stream) { return memset(to, byte, size), 0; }
int cuMemcpyAsync(void *to, void *from, size_t size, void *stream) { return memmove(to, from, size), 0; }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size, void *s) { return memmove(to, from, size), 0; }
int cuMemHostGetDevicePointer(void **pointer, void *host, int flags) { return *pointer = host, 0; }

int cuLinkComplete(void *link, char **image, size_t *size) { return *image = "", *size = 1, 0; }
int cuModuleGetFunction(void **function, void *module, char *name) { return *function = module, 0; }
int cuFuncGetAttribute(int *value, int attribute, void *function) { return *value = 0, 0; }
int cuDriverGetVersion(int *version) { return *version = 13000, 0; }
int cuDeviceGet(int *device, int number) { return *device = 0, 0; }
int cuDeviceGetName(char *name, int size, int device) { return strcpy(name, "No card"), 0; }
int cuStreamSynchronize(void *stream) { return 0; }

int cuDeviceGetAttribute(int *value, int attribute, int device) {
  enum { MOST_SHARED_BYTES = 97 };
  return *value = attribute == MOST_SHARED_BYTES ? 1 << 17 : 8, 0;
}

/* NVIDIA's bindings find every function through this. Those that are not above only succeed. */
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags, int *status) {
  char second[128];
  snprintf(second, sizeof second, "%s_v2", name);
  void *self = dlopen("libcuda.so.1", RTLD_LAZY);
  *function = dlsym(self, name) ?: dlsym(self, second) ?: (void *)cuStreamSynchronize;
  return 0;
}
