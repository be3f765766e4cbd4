/* How a host thread sleeps on an HSA signal until the virtual GPU changes it.
 *
 * Sleepers count themselves in a reserved word of the signal, and wait on the value's low word as a
 * futex. The signal is in memory that both processes map, so neither needs a call to the other. */
#pragma once
#include "../../engine/native/futex.h"
#include "aql.h"

/* Returns at once if the signal no longer has the value that was `seen`. */
static inline void signal_sleep(amd_signal_t *signal, int64_t seen, uint64_t nanoseconds) {
  __atomic_fetch_add(&signal->reserved1, 1, __ATOMIC_SEQ_CST);
  futex_wait(&signal->value, seen, nanoseconds);
  __atomic_fetch_sub(&signal->reserved1, 1, __ATOMIC_SEQ_CST);
}

/* It follows a change of the value. It writes nothing, since the memory may have another use by now. */
static inline void signal_wake_sleepers(amd_signal_t *signal) {
  if (__atomic_load_n(&signal->reserved1, __ATOMIC_SEQ_CST)) futex_wake(&signal->value);
}
