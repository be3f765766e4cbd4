/* The HSA functions that only touch shared memory: signals' values and queues' indices.
 * Every memory order gets the strongest. */
#include "native.h"

#include <stdlib.h>

enum { KIND_DOORBELL = -1 };

static void wake(signal_slot *signal) {
  if (__atomic_load_n(&signal->sleepers, ORDER)) STUB_FORWARD("rukh_hsa_wake", (u64)signal);
}

int64_t own_hsa_signal_load(signal_slot *signal) {
  return __atomic_load_n(&signal->value, ORDER);
}

void own_hsa_signal_silent_store(signal_slot *signal, int64_t value) {
  __atomic_store_n(signal->kind == KIND_DOORBELL ? signal->doorbell : &signal->value, value, ORDER);
}

void own_hsa_signal_store(signal_slot *signal, int64_t value) {
  if (signal->intercept) return rukh_hsa_intercept_ring(signal->intercept);
  own_hsa_signal_silent_store(signal, value);
  wake(signal);
}

#define SIGNAL_UPDATE(name, builtin)                                  \
  int64_t own_hsa_signal_##name(signal_slot *signal, int64_t value) { \
    int64_t earlier = builtin(&signal->value, value, ORDER);          \
    wake(signal);                                                     \
    return earlier;                                                   \
  }

SIGNAL_UPDATE(add, __atomic_fetch_add)
SIGNAL_UPDATE(subtract, __atomic_fetch_sub)
SIGNAL_UPDATE(and, __atomic_fetch_and)
SIGNAL_UPDATE(or, __atomic_fetch_or)
SIGNAL_UPDATE(xor, __atomic_fetch_xor)
SIGNAL_UPDATE(exchange, __atomic_exchange_n)

int64_t own_hsa_signal_cas(signal_slot *signal, int64_t expected, int64_t value) {
  if (__atomic_compare_exchange_n(&signal->value, &expected, value, false, ORDER, ORDER))
    wake(signal);
  return expected;
}

/* The timeout is in nanoseconds, which are the system's ticks. */
u32 own_hsa_amd_signal_wait_any(u32 count, signal_slot **signals, u32 *conditions,
                                int64_t *values, u64 timeout, u32 hint, int64_t *satisfying) {
  if (!count || !signals || !conditions || !values) return UINT32_MAX;
  for (u64 start = now();;) {
    bool has_signal = false;
    for (u32 index = 0; index < count; index++) {
      if (!signals[index]) continue;
      has_signal = true;
      int64_t value = __atomic_load_n(&signals[index]->value, ORDER);
      if (!holds(conditions[index], value, values[index])) continue;
      if (satisfying) *satisfying = value;
      return index;
    }
    u64 waited = now() - start;
    if (waited >= timeout || !has_signal) return UINT32_MAX;
    if (!keep_spinning(waited) && /* whatever the hint */
        STUB_FORWARD("rukh_hsa_sleep", count, (u64)signals, (u64)conditions, (u64)values,
                     timeout - waited))
      return UINT32_MAX;
  }
}

/* Each condition need hold only once. A null signal counts as satisfied by the value 0. */
u32 own_hsa_amd_signal_wait_all(u32 count, signal_slot **signals, u32 *conditions,
                                int64_t *values, u64 timeout, u32 hint, int64_t *satisfying) {
  if (!count) return 0;
  if (!signals) return UINT32_MAX;
  signal_slot **pending = calloc(count, sizeof *pending);
  if (!pending) return UINT32_MAX;
  u32 left = 0;
  for (u32 index = 0; index < count; index++) {
    pending[index] = signals[index];
    left += signals[index] != NULL;
    if (satisfying) satisfying[index] = 0;
  }
  for (u64 start = now(); left; left--) {
    u64 waited = now() - start, rest = waited < timeout ? timeout - waited : 0;
    int64_t value;
    u32 index = own_hsa_amd_signal_wait_any(count, pending, conditions, values, rest, hint, &value);
    if (index == UINT32_MAX) break;
    pending[index] = NULL;
    if (satisfying) satisfying[index] = value;
  }
  free(pending);
  return left ? UINT32_MAX : 0;
}

int64_t own_hsa_signal_wait(signal_slot *signal, u32 condition, int64_t other, u64 timeout,
                            u32 hint) {
  int64_t value;
  bool missed = own_hsa_amd_signal_wait_any(1, &signal, &condition, &other, timeout, hint, &value);
  return missed ? __atomic_load_n(&signal->value, ORDER) : value;
}

#define QUEUE_INDEX(which)                                                   \
  u64 own_hsa_queue_load_##which##_index(queue_fields *queue) {              \
    return __atomic_load_n(&queue->which, ORDER);                            \
  }                                                                          \
  void own_hsa_queue_store_##which##_index(queue_fields *queue, u64 index) { \
    __atomic_store_n(&queue->which, index, ORDER);                           \
  }

QUEUE_INDEX(read)
QUEUE_INDEX(write)

u64 own_hsa_queue_add_write_index(queue_fields *queue, u64 count) {
  return __atomic_fetch_add(&queue->write, count, ORDER);
}

u64 own_hsa_queue_cas_write_index(queue_fields *queue, u64 expected, u64 index) {
  __atomic_compare_exchange_n(&queue->write, &expected, index, false, ORDER, ORDER);
  return expected;
}
