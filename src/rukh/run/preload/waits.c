/* Waits for HSA signals. HIP asks its runtime to spin for as long as a kernel runs, which would take
 * a core from the virtual GPU. So a thread sleeps here first, and the runtime finds the wait over. */
#include "preload.h"

#include <sched.h>

#include "../../engine/native/clock.h"
#include "../../kfd/native/sleepers.h"

enum { BLOCKED = 0 }; /* HSA_WAIT_STATE_BLOCKED */
/* In nanoseconds, which are also the ticks of HSA's timeouts. */
enum {
  TIGHT_SPIN = 4000,   /* for which an empty kernel is not worth even a yield */
  SPIN = 30000,        /* about what it costs to sleep and be woken */
  SHORTEST_NAP = 200000, /* the host and kernels change signals too, and wake nobody */
  LONGEST_NAP = 4000000,
  LONGEST_WAIT = 200000000 /* after which the runtime can as well block, if the caller asked to */
};

typedef int64_t waiter(amd_signal_t *, uint32_t condition, int64_t other, uint64_t timeout,
                       uint32_t hint);

static const char *const NAMES[] = {"hsa_signal_wait_scacquire", "hsa_signal_wait_acquire",
                                    "hsa_signal_wait_relaxed"};
enum { WAITS = sizeof NAMES / sizeof *NAMES };
static waiter *_Atomic found[WAITS]; /* the runtime's own functions */

void find_waits(const void *caller) {
  for (int n = 0; n < WAITS; n++) found[n] = runtimes_own(NAMES[n], caller);
}

static bool is_over(amd_signal_t *signal, uint32_t condition, int64_t other, int64_t *value) {
  *value = __atomic_load_n(&signal->value, __ATOMIC_SEQ_CST);
  switch (condition) {
    case HSA_SIGNAL_CONDITION_EQ: return *value == other;
    case HSA_SIGNAL_CONDITION_NE: return *value != other;
    case HSA_SIGNAL_CONDITION_LT: return *value < other;
    case HSA_SIGNAL_CONDITION_GTE: return *value >= other;
    default: return true;
  }
}

static uint64_t nap_after(uint64_t waited, uint64_t timeout) {
  uint64_t nap = SHORTEST_NAP + waited / 4;
  if (nap > LONGEST_NAP) nap = LONGEST_NAP;
  return nap < timeout - waited ? nap : timeout - waited;
}

/* The runtime is called once in any case, since it may have tools that trace its calls. */
static int64_t wait_with(waiter *own, amd_signal_t *signal, uint32_t condition, int64_t other,
                         uint64_t timeout, uint32_t hint) {
  if (!own) give_up("rukh: cannot find the HSA runtime's hsa_signal_wait\n");
  if (!signal || signal->kind != AMD_SIGNAL_KIND_USER || !timeout)
    return own(signal, condition, other, timeout, hint);
  int error = errno;
  int64_t value;
  wake_the_engine(); /* who waits has probably rung a doorbell */
  uint64_t began = nanoseconds(), waited = 0;
  while (!is_over(signal, condition, other, &value) && (waited = nanoseconds() - began) < timeout) {
    /* One who asked to spin must also see a change that comes with no interrupt. */
    if (waited > LONGEST_WAIT && hint == BLOCKED && signal->event_mailbox_ptr) {
      errno = error;
      return own(signal, condition, other, timeout - waited, hint);
    }
    if (waited > SPIN)
      signal_sleep(signal, value, nap_after(waited, timeout));
    else if (waited > TIGHT_SPIN)
      sched_yield();
  }
  errno = error;
  own(signal, condition, other, 0, hint);
  return value; /* another thread may have changed it since */
}

#define WAIT(number, name)                                                                       \
  EXPORT int64_t name(amd_signal_t *signal, uint32_t condition, int64_t other, uint64_t timeout, \
                      uint32_t hint) {                                                           \
    if (!found[number]) find_waits(__builtin_return_address(0));                                 \
    int64_t value = wait_with(found[number], signal, condition, other, timeout, hint);           \
    if (note_sighting) note_sighting(signal);                                                    \
    return value;                                                                                \
  }

WAIT(0, hsa_signal_wait_scacquire)
WAIT(1, hsa_signal_wait_acquire)
WAIT(2, hsa_signal_wait_relaxed)
