/* Under --check, lets the service know who submits each packet, and which signals HIP has looked at:
 * see `kfd/native/sightings.h`. A signal that the runtime may read for itself is watched no more. */
#include "checked.h"

#include <errno.h>
#include <string.h>

#include "../../../kfd/native/aql.h"
#include "../../../kfd/native/sightings.h"

enum { SUCCESS = 0 };

#define FUNCTIONS(X)                                                                              \
  X(hsa_signal_create) X(hsa_amd_signal_create) X(hsa_signal_destroy) X(hsa_signal_load_relaxed)  \
  X(hsa_signal_load_scacquire) X(hsa_signal_load_acquire) X(hsa_signal_store_relaxed)             \
  X(hsa_signal_store_screlease) X(hsa_signal_store_release) X(hsa_amd_signal_async_handler)       \
  X(hsa_amd_signal_value_pointer) X(hsa_amd_ipc_signal_create) X(hsa_amd_memory_async_copy)       \
  X(hsa_amd_memory_async_copy_on_engine) X(hsa_amd_memory_async_copy_rect)                        \
  X(hsa_amd_svm_prefetch_async)

#define NUMBER(name) OWN_##name,
#define NAME(name) #name,
enum { FUNCTIONS(NUMBER) FUNCTION_COUNT };
static void *_Atomic found[FUNCTION_COUNT]; /* the runtime's own */

void find_checked_functions(const void *caller) {
  static const char *const NAMES[] = {FUNCTIONS(NAME)};
  for (int n = 0; n < FUNCTION_COUNT; n++) found[n] = runtimes_own(NAMES[n], caller);
}

#define OWN(name)                                                                \
  ({                                                                             \
    if (!found[OWN_##name]) find_checked_functions(__builtin_return_address(0)); \
    if (!found[OWN_##name]) give_up("rukh: cannot find the HSA runtime's " #name "\n"); \
    (__typeof__(&name))found[OWN_##name];                                        \
  })

/* Other callers have other ways to read a signal. */
static int watch(int status, amd_signal_t **made, const void *caller) {
  Dl_info calling;
  if (status == SUCCESS && dladdr(caller, &calling) && strstr(calling.dli_fname, "libamdhip64"))
    (*made)->reserved3[0] = KFD_SIGNAL_IS_WATCHED;
  return status;
}

static void unwatch(amd_signal_t *const *signals, uint32_t count) {
  for (uint32_t n = 0; signals && n < count; n++)
    if (signals[n] && signals[n]->reserved3[0] == KFD_SIGNAL_IS_WATCHED)
      __atomic_store_n(&signals[n]->reserved3[0], 0, __ATOMIC_SEQ_CST);
}

void note_sighting(void *handle) {
  amd_signal_t *signal = handle;
  if (signal && signal->reserved3[0] == KFD_SIGNAL_IS_WATCHED)
    __atomic_store_n(&signal->reserved3[1], 1, __ATOMIC_SEQ_CST);
}

EXPORT int hsa_signal_create(int64_t value, uint32_t count, const void *agents, amd_signal_t **made) {
  return watch(OWN(hsa_signal_create)(value, count, agents, made), made, __builtin_return_address(0));
}

EXPORT int hsa_amd_signal_create(int64_t value, uint32_t count, const void *agents,
                                 uint64_t attributes, amd_signal_t **made) {
  int status = OWN(hsa_amd_signal_create)(value, count, agents, attributes, made);
  return watch(status, made, __builtin_return_address(0));
}

#define LOAD(name)                            \
  EXPORT int64_t name(amd_signal_t *signal) { \
    int64_t value = OWN(name)(signal);        \
    note_sighting(signal);                    \
    return value;                             \
  }

LOAD(hsa_signal_load_relaxed)
LOAD(hsa_signal_load_scacquire)
LOAD(hsa_signal_load_acquire)

/* The service must note what the host knows now, since the queue may begin after it learns more. */
static void tell_of_submission(void) {
  int error = errno;
  tell(RUKH_CALL_SUBMITTED, NULL, 0, 0, NULL);
  errno = error;
}

#define STORE(name)                                                                      \
  EXPORT void name(amd_signal_t *signal, int64_t value) {                                \
    bool is_doorbell = signal && signal->kind == AMD_SIGNAL_KIND_DOORBELL;               \
    if (is_doorbell)                                                                     \
      tell_from_here(RUKH_CALL_SUBMITS, (void *)(uintptr_t)signal->queue_ptr, value, 0); \
    OWN(name)(signal, value);                                                            \
    if (is_doorbell) tell_of_submission();                                               \
  }

STORE(hsa_signal_store_relaxed)
STORE(hsa_signal_store_screlease)
STORE(hsa_signal_store_release)

EXPORT int hsa_signal_destroy(amd_signal_t *signal) {
  unwatch(&signal, 1);
  return OWN(hsa_signal_destroy)(signal);
}

EXPORT int hsa_amd_signal_async_handler(amd_signal_t *signal, uint32_t condition, int64_t value,
                                        void *handler, void *argument) {
  unwatch(&signal, 1);
  return OWN(hsa_amd_signal_async_handler)(signal, condition, value, handler, argument);
}

EXPORT int hsa_amd_signal_value_pointer(amd_signal_t *signal, void *pointer) {
  unwatch(&signal, 1);
  return OWN(hsa_amd_signal_value_pointer)(signal, pointer);
}

EXPORT int hsa_amd_ipc_signal_create(amd_signal_t *signal, void *handle) {
  unwatch(&signal, 1);
  return OWN(hsa_amd_ipc_signal_create)(signal, handle);
}

/* ROCr leaves out the wait for a dependency that it finds to be over. */
EXPORT int hsa_amd_memory_async_copy(void *to, uint64_t to_agent, void *from, uint64_t from_agent,
                                     size_t size, uint32_t count, amd_signal_t **after, void *done) {
  unwatch(after, count);
  tell_from_here(RUKH_CALL_COPIES, to, 0, 0);
  int status = OWN(hsa_amd_memory_async_copy)(to, to_agent, from, from_agent, size, count, after, done);
  tell_of_submission();
  return status;
}

EXPORT int hsa_amd_memory_async_copy_on_engine(void *to, uint64_t to_agent, void *from,
                                               uint64_t from_agent, size_t size, uint32_t count,
                                               amd_signal_t **after, void *done, uint32_t engine,
                                               bool is_forced) {
  unwatch(after, count);
  tell_from_here(RUKH_CALL_COPIES, to, 0, 0);
  int status = OWN(hsa_amd_memory_async_copy_on_engine)(to, to_agent, from, from_agent, size, count,
                                                        after, done, engine, is_forced);
  tell_of_submission();
  return status;
}

typedef struct {
  char *base;
  size_t pitch, slice;
} hsa_pitched_ptr_t;

EXPORT int hsa_amd_memory_async_copy_rect(hsa_pitched_ptr_t *to, uint32_t *to_offset, void *from,
                                          void *from_offset, void *range, uint64_t agent,
                                          uint32_t direction, uint32_t count, amd_signal_t **after,
                                          void *done) {
  unwatch(after, count);
  if (to && to_offset) {
    size_t offset = to_offset[0] + to_offset[1] * to->pitch + to_offset[2] * to->slice;
    tell_from_here(RUKH_CALL_COPIES, to->base + offset, 0, 0);
  }
  int status = OWN(hsa_amd_memory_async_copy_rect)(to, to_offset, from, from_offset, range, agent,
                                                   direction, count, after, done);
  tell_of_submission();
  return status;
}

EXPORT int hsa_amd_svm_prefetch_async(void *address, size_t size, uint64_t agent, uint32_t count,
                                      amd_signal_t **after, void *done) {
  unwatch(after, count);
  return OWN(hsa_amd_svm_prefetch_async)(address, size, agent, count, after, done);
}
