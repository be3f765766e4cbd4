/* The installable client driver. The service answers every function but those that programs call
 * many times for each launch: counting references, and setting arguments. */
#include <pthread.h>
#include <stdbool.h>
#include <string.h>

#include "../stub.h"
#include "errors.h"

#define ORDER __ATOMIC_SEQ_CST

const u64 stub_call_kind = RUKH_CALL_OPENCL;
const u64 stub_unreachable = (u64)CL_PLATFORM_NOT_FOUND_KHR << RUKH_CL_ERROR_SHIFT;

static rukh_cl_object objects[RUKH_CL_OBJECTS];

/* The news that an event is released rides on the next call. A program could tell only if the event
 * was the last to hold a context, so this stops once a context has been released. */
static u64 dropped_event;
static _Atomic bool has_dropped_a_context;

static void forget_dropped_event(void) { dropped_event = 0; }

__attribute__((constructor)) static void set_up(void) {
  pthread_atfork(NULL, NULL, forget_dropped_event);
}

static u64 forward(const char *name, u64 *arguments) {
  arguments[RUKH_STUB_ARGUMENTS - 1] = __atomic_exchange_n(&dropped_event, 0, ORDER);
  return stub_forward(name, arguments);
}

static int32_t error_of(u64 result) { return (int64_t)result >> RUKH_CL_ERROR_SHIFT; }

static u64 address_of(u64 result) { return result & ((1ull << RUKH_CL_ERROR_SHIFT) - 1); }

#define CALL(name, ...) forward(name, (u64[RUKH_STUB_ARGUMENTS]){__VA_ARGS__})

static rukh_cl_object *find(u64 handle, u32 kind) {
  u64 offset = handle - (u64)objects;
  if (offset >= sizeof objects || offset % sizeof *objects) return NULL;
  rukh_cl_object *object = (rukh_cl_object *)handle;
  return object->kind == kind ? object : NULL;
}

/* The service holds an object for as long as the program has any reference to it. One with none
 * may live on inside another, as a kernel's program does, and be retained again. */
static bool retain(rukh_cl_object *object) {
  if (object && !__atomic_fetch_add(&object->references, 1, ORDER)) CALL("rukh_hold", (u64)object);
  return object;
}

static bool release(rukh_cl_object *object) {
  u32 seen = object ? __atomic_load_n(&object->references, ORDER) : 0;
  while (seen &&
         !__atomic_compare_exchange_n(&object->references, &seen, seen - 1, true, ORDER, ORDER))
    continue;
  if (seen == 1) {
    u64 dropped = (u64)object;
    if (object->kind == RUKH_CL_CONTEXT) has_dropped_a_context = true;
    if (object->kind == RUKH_CL_EVENT && !has_dropped_a_context)
      dropped = __atomic_exchange_n(&dropped_event, dropped, ORDER);
    if (dropped) CALL("rukh_drop", dropped);
  }
  return seen;
}

#define COUNTED(name, kind, invalid)                                                         \
  static u32 clRetain##name(u64 handle) { return retain(find(handle, kind)) ? 0 : invalid; } \
  static u32 clRelease##name(u64 handle) { return release(find(handle, kind)) ? 0 : invalid; }

COUNTED(Context, RUKH_CL_CONTEXT, CL_INVALID_CONTEXT)
COUNTED(CommandQueue, RUKH_CL_QUEUE, CL_INVALID_COMMAND_QUEUE)
COUNTED(MemObject, RUKH_CL_BUFFER, CL_INVALID_MEM_OBJECT)
COUNTED(Program, RUKH_CL_PROGRAM, CL_INVALID_PROGRAM)
COUNTED(Kernel, RUKH_CL_KERNEL, CL_INVALID_KERNEL)
COUNTED(Event, RUKH_CL_EVENT, CL_INVALID_EVENT)

static u32 find_argument(u64 handle, u32 index, rukh_cl_argument **argument, void **place) {
  rukh_cl_object *kernel = find(handle, RUKH_CL_KERNEL);
  if (!kernel) return CL_INVALID_KERNEL;
  if (index >= kernel->argument_count) return CL_INVALID_ARG_INDEX;
  *argument = &kernel->arguments[index];
  *place = (char *)kernel->arguments + (*argument)->offset;
  return 0;
}

static u32 clSetKernelArg(u64 kernel, u32 index, u64 size, const void *value) {
  rukh_cl_argument *argument;
  void *place;
  u32 error = find_argument(kernel, index, &argument, &place);
  if (error) return error;
  u64 handle = 0;
  switch (argument->passing) {
    case RUKH_CL_BY_VALUE:
      if (!value) return CL_INVALID_ARG_VALUE;
      if (size != argument->size) return CL_INVALID_ARG_SIZE;
      break;
    case RUKH_CL_BY_HANDLE:
      if (size != sizeof handle) return CL_INVALID_ARG_SIZE;
      if (value) memcpy(&handle, value, sizeof handle);
      if (handle && !find(handle, RUKH_CL_BUFFER)) return CL_INVALID_MEM_OBJECT;
      value = &handle;
      break;
    case RUKH_CL_BY_SIZE:
      if (value) return CL_INVALID_ARG_VALUE;
      if (!size) return CL_INVALID_ARG_SIZE;
      value = &size;
      break;
    default: /* no sampler or image can exist */
      if (size != sizeof handle) return CL_INVALID_ARG_SIZE;
      if (!value) return CL_INVALID_ARG_VALUE;
      return argument->passing == RUKH_CL_BY_SAMPLER ? CL_INVALID_SAMPLER : CL_INVALID_MEM_OBJECT;
  }
  memcpy(place, value, argument->size);
  argument->passed = argument->passing;
  return 0;
}

static u32 clSetKernelArgSVMPointer(u64 kernel, u32 index, u64 address) {
  rukh_cl_argument *argument;
  void *place;
  u32 error = find_argument(kernel, index, &argument, &place);
  if (error) return error;
  if (argument->passing != RUKH_CL_BY_HANDLE) return CL_INVALID_ARG_VALUE;
  memcpy(place, &address, sizeof address);
  argument->passed = RUKH_CL_BY_ADDRESS;
  return 0;
}

/* A function gives a status, an address, or an object and through its last argument a status. */
#define STATUS(name, parameters, ...) \
  EXPORT u32 name parameters { return error_of(CALL(#name, __VA_ARGS__)); }
#define ADDRESS(name, parameters, ...) \
  EXPORT u64 name parameters { return address_of(CALL(#name, __VA_ARGS__)); }
#define OBJECT(name, parameters, ...)                                    \
  EXPORT u64 name parameters {                                           \
    u64 given[] = {__VA_ARGS__}, result = CALL(#name, __VA_ARGS__);      \
    int32_t *error = (int32_t *)given[sizeof given / sizeof *given - 1]; \
    if (error) *error = error_of(result);                                \
    return address_of(result);                                           \
  }

#define FORWARD(result, ...) result(__VA_ARGS__)
#define NATIVE(name)
#define ABSENT(name)
#include "functions.h"
STATUS(clIcdGetPlatformIDsKHR, (u32 a, u64 b, u64 c), a, b, c)
#undef FORWARD
#undef NATIVE
#undef ABSENT

static const void *const dispatch[] = {
#define FORWARD(result, name, ...) name,
#define NATIVE(name) name,
#define ABSENT(name) NULL,
#include "functions.h"
};

void *stub_function(const char *name) {
  if (!strcmp(name, "rukh_objects")) return objects;
  if (!strcmp(name, "rukh_dispatch")) return (void *)dispatch;
  if (!strcmp(name, "clGetPlatformInfo")) return clGetPlatformInfo;
  if (!strcmp(name, "clIcdGetPlatformIDsKHR")) return clIcdGetPlatformIDsKHR;
  return strcmp(name, "clGetKernelSubGroupInfoKHR") ? NULL : clGetKernelSubGroupInfoKHR;
}
