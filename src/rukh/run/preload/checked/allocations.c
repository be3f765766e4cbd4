/* Under --check, tells the service what the driver cannot know: the sizes that the program asked
 * HIP for, and when its code is unloaded. */
#include "checked.h"

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, SIGNAL_MEMORY = 2 };
enum { PADDING = 4096, GRANULE = 4096, SMALLEST_PITCH = 256 };

/* A library that was opened without RTLD_GLOBAL still calls us, but RTLD_NEXT does not find it. */
static void *hips_own(const char *name) {
  static const char *const HIP[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", 0};
  void *found = dlsym(RTLD_NEXT, name);
  for (int i = 0; !found && HIP[i]; i++) found = find_in(HIP[i], name);
  return found;
}

#define REAL(name) ((__typeof__(&name))hips_own(#name))

typedef struct {
  void *pointer;
  size_t pitch, width, height;
} pitched;

typedef struct {
  size_t width, height, depth;
} box;

int hipDeviceSynchronize(void);
int hipStreamIsCapturing(void *stream, int *status);
int hipStreamAddCallback(void *stream, void (*)(void *stream, int status, void *), void *, unsigned);

EXPORT int hipFree(void *pointer);

static void release(bool everything) {
  uint64_t address;
  while (!tell(RUKH_CALL_RELEASE, NULL, everything, 0, &address) && address)
    REAL(hipFree)((void *)address);
}

/* If memory is short, tries again without what is held back. */
#define INSIST(name, ...)                 \
  ({                                      \
    int status = REAL(name)(__VA_ARGS__); \
    if (status == OUT_OF_MEMORY) {        \
      release(true);                      \
      status = REAL(name)(__VA_ARGS__);   \
    }                                     \
    status;                               \
  })

static bool is_paddable(size_t size) { return size && size <= SIZE_MAX / 2; }

/* The padding keeps an overrun out of the next allocation, which HIP would put straight after. */
#define ALLOCATOR(name, call, wanted, parameters, ...)                 \
  EXPORT int name parameters {                                         \
    if (!is_paddable(size) || !(wanted))                               \
      return REAL(name)(pointer, size, ##__VA_ARGS__);                 \
    size_t reach = (size + PADDING + GRANULE - 1) / GRANULE * GRANULE; \
    int result = INSIST(name, pointer, reach, ##__VA_ARGS__);          \
    if (result == SUCCESS) tell_from_here(call, *pointer, size, reach); \
    return result;                                                     \
  }

/* What a graph allocates exists only while the graph runs. */
static bool runs_now(void *stream) {
  int capturing = 0;
  return REAL(hipStreamIsCapturing)(stream, &capturing) == SUCCESS && !capturing;
}

ALLOCATOR(hipMalloc, RUKH_CALL_ALLOCATED, true, (void **pointer, size_t size))
ALLOCATOR(hipMallocAsync, RUKH_CALL_ALLOCATED, runs_now(stream),
          (void **pointer, size_t size, void *stream), stream)
ALLOCATOR(hipMallocFromPoolAsync, RUKH_CALL_ALLOCATED, runs_now(stream),
          (void **pointer, size_t size, void *pool, void *stream), pool, stream)
ALLOCATOR(hipExtMallocWithFlags, flags ? RUKH_CALL_SHARED : RUKH_CALL_ALLOCATED,
          flags != SIGNAL_MEMORY, (void **pointer, size_t size, unsigned flags), flags)
ALLOCATOR(hipMallocManaged, RUKH_CALL_SHARED, true, (void **pointer, size_t size, unsigned flags),
          flags)
ALLOCATOR(hipHostMalloc, RUKH_CALL_SHARED, true, (void **pointer, size_t size, unsigned flags),
          flags)

/* These are padded with rows or with a slice. The gap at the end of each row is the program's. */
EXPORT int hipMallocPitch(void **pointer, size_t *pitch, size_t width, size_t height) {
  if (!is_paddable(width) || !is_paddable(height))
    return REAL(hipMallocPitch)(pointer, pitch, width, height);
  size_t rows = height + 1 + PADDING / (width < SMALLEST_PITCH ? SMALLEST_PITCH : width);
  int result = INSIST(hipMallocPitch, pointer, pitch, width, rows);
  if (result == SUCCESS) tell_from_here(RUKH_CALL_ALLOCATED, *pointer, *pitch * height, *pitch * rows);
  return result;
}

EXPORT int hipMalloc3D(pitched *made, box size) {
  if (!size.width || !size.height || !is_paddable(size.depth))
    return REAL(hipMalloc3D)(made, size);
  int result = INSIST(hipMalloc3D, made, (box){size.width, size.height, size.depth + 1});
  if (result != SUCCESS) return result;
  size_t slice = made->pitch * size.height, bytes = slice * size.depth;
  tell_from_here(RUKH_CALL_ALLOCATED, made->pointer, bytes, bytes + slice);
  return SUCCESS;
}

static int hold_back(void *pointer, int (*real)(void *)) {
  if (pointer) REAL(hipDeviceSynchronize)(); /* as the real one does */
  int error = pointer ? tell(RUKH_CALL_FREED, pointer, 0, 0, NULL) : ENOENT;
  if (error) return error == EALREADY ? INVALID_VALUE : real(pointer);
  release(false);
  return SUCCESS;
}

EXPORT int hipFree(void *pointer) { return hold_back(pointer, REAL(hipFree)); }

EXPORT int hipHostFree(void *pointer) { return hold_back(pointer, REAL(hipHostFree)); }

EXPORT int hipFreeHost(void *pointer) { return hold_back(pointer, REAL(hipFreeHost)); }

EXPORT int hipDeviceReset(void) {
  tell(RUKH_CALL_GOING, NULL, 0, 0, NULL);
  return REAL(hipDeviceReset)();
}

static void free_in_turn(void *stream, int status, void *pointer) {
  tell(RUKH_CALL_FREED, pointer, 0, 0, NULL);
}

EXPORT int hipFreeAsync(void *pointer, void *stream) {
  if (!pointer || tell(RUKH_CALL_GOING, pointer, 0, 0, NULL) || !runs_now(stream))
    return REAL(hipFreeAsync)(pointer, stream);
  release(false);
  return REAL(hipStreamAddCallback)(stream, free_in_turn, pointer, 0);
}

/* HIP refuses a copy that runs off the end of an allocation, but it takes the padding to be part of
 * one. So such a copy is made to run off the padding too. */
static size_t as_unpadded(const void *address, size_t size) {
  uint64_t room;
  return !tell(RUKH_CALL_ROOM, address, 0, 0, &room) && size > room ? SIZE_MAX / 2 : size;
}

#define COPIER(name, parameters, ...)                                                     \
  EXPORT int name parameters {                                                            \
    return REAL(name)(to, from, as_unpadded(to, as_unpadded(from, size)), ##__VA_ARGS__); \
  }

COPIER(hipMemcpy, (void *to, void *from, size_t size, int kind), kind)
COPIER(hipMemcpyAsync, (void *to, void *from, size_t size, int kind, void *stream), kind, stream)
COPIER(hipMemcpyWithStream, (void *to, void *from, size_t size, int kind, void *stream), kind,
       stream)
COPIER(hipMemcpyDtoD, (void *to, void *from, size_t size))
COPIER(hipMemcpyHtoD, (void *to, void *from, size_t size))
COPIER(hipMemcpyDtoH, (void *to, void *from, size_t size))

/* ROCr gives the memory to the next code object, with no word to the driver. */
EXPORT int hsa_executable_destroy(uint64_t executable) {
  tell(RUKH_CALL_UNLOADING, NULL, 0, 0, NULL);
  int (*destroy)(uint64_t) = runtimes_own(__func__, __builtin_return_address(0));
  return destroy(executable);
}
