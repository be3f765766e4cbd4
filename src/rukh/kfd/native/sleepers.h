/* How a host thread sleeps on an HSA signal until the virtual GPU changes it.
 *
 * The sleeper marks a reserved word of the signal, and waits on the value's low word as a futex. The
 * signal is in memory that both processes map, so neither side needs a call to the other. */
#pragma once
#include "../../engine/native/futex.h"
#include "aql.h"

/* Returns at once if the signal no longer has the value that was `seen`. */
static inline void signal_sleep(amd_signal_t *signal, int64_t seen, uint64_t nanoseconds) {
  __atomic_store_n(&signal->reserved1, 1, __ATOMIC_SEQ_CST);
  futex_wait(&signal->value, seen, nanoseconds);
}

/* It follows a change of the value. */
static inline void signal_wake_sleepers(amd_signal_t *signal) {
  futex_wake_if_marked(&signal->reserved1, &signal->value);
}
