/* Under --check, tells the service what the driver cannot know: the sizes that the program asked
 * HIP for, and the files that its code was loaded from. */
#include "../preload.h"

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, PADDING = 4096, GRANULE = 4096 };

/* A library that was opened without RTLD_GLOBAL still calls us, but RTLD_NEXT does not find it. */
static void *behind(const char *name, const char *const *libraries) {
  void *found = dlsym(RTLD_NEXT, name);
  for (; !found && *libraries; libraries++) {
    void *library = dlopen(*libraries, RTLD_LAZY | RTLD_NOLOAD);
    found = library ? dlsym(library, name) : NULL;
  }
  return found;
}

static const char *const HIP[] = {"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5", NULL};
static const char *const HSA[] = {"libhsa-runtime64.so.1", NULL};

#define REAL(name, libraries) ((__typeof__(&name))behind(#name, libraries))

int hipDeviceSynchronize(void);

static int tell(enum rukh_call call, const void *address, uint64_t size, uint64_t reach,
                uint64_t *value) {
  int descriptor;
  uint64_t unwanted;
  rukh_call_header header = {call, {(uintptr_t)address, size, reach}};
  return call_service(header, NULL, 0, value ? value : &unwanted, &descriptor);
}

EXPORT int hipFree(void *pointer);

static void release(bool everything) {
  uint64_t address;
  while (!tell(RUKH_CALL_RELEASE, NULL, everything, 0, &address) && address)
    REAL(hipFree, HIP)((void *)address);
}

/* The padding keeps an overrun out of the next allocation, which HIP would put straight after. */
EXPORT int hipMalloc(void **pointer, size_t size) {
  if (!size || size > SIZE_MAX / 2) return REAL(hipMalloc, HIP)(pointer, size);
  size_t reach = (size + PADDING + GRANULE - 1) / GRANULE * GRANULE;
  int status = REAL(hipMalloc, HIP)(pointer, reach);
  if (status == OUT_OF_MEMORY) {
    release(true);
    status = REAL(hipMalloc, HIP)(pointer, reach);
  }
  if (status == SUCCESS) tell(RUKH_CALL_ALLOCATED, *pointer, size, reach, NULL);
  return status;
}

EXPORT int hipFree(void *pointer) {
  if (pointer) REAL(hipDeviceSynchronize, HIP)(); /* as the real one does */
  int error = pointer ? tell(RUKH_CALL_FREED, pointer, 0, 0, NULL) : ENOENT;
  if (error) return error == EALREADY ? INVALID_VALUE : REAL(hipFree, HIP)(pointer);
  release(false);
  return SUCCESS;
}

EXPORT int hsa_code_object_reader_create_from_memory(const void *code, size_t size, void *reader) {
  int status = REAL(hsa_code_object_reader_create_from_memory, HSA)(code, size, reader);
  if (status == SUCCESS) tell(RUKH_CALL_CODE, code, size, 0, NULL);
  return status;
}
