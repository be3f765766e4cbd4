/* How a host thread sleeps on an HSA signal until the virtual GPU changes it.
 *
 * The sleeper marks a reserved word of the signal, and waits on the value's low word as a futex. The
 * signal is in memory that both processes map, so neither side needs a call to the other. */
#pragma once
#include <limits.h>
#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "aql.h"

/* Returns at once if the signal no longer has the value that was `seen`. */
static inline void signal_sleep(amd_signal_t *signal, int64_t seen, uint64_t nanoseconds) {
  struct timespec timeout = {nanoseconds / 1000000000, nanoseconds % 1000000000};
  __atomic_store_n(&signal->reserved1, 1, __ATOMIC_SEQ_CST);
  syscall(SYS_futex, &signal->value, FUTEX_WAIT, (uint32_t)seen, &timeout);
}

/* For a word that may be a signal's value. It touches no memory, so the word may be gone. */
static inline void wake_sleepers_on(void *word) { syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX); }

/* It follows a change of the value, and makes no system call unless a thread has slept. */
static inline void signal_wake_sleepers(amd_signal_t *signal) {
  if (!__atomic_load_n(&signal->reserved1, __ATOMIC_SEQ_CST)) return;
  __atomic_store_n(&signal->reserved1, 0, __ATOMIC_SEQ_CST);
  wake_sleepers_on(&signal->value);
}
