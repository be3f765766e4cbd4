/* Sleeping on a word of memory, which other processes may share. */
#pragma once
#include <limits.h>
#include <linux/futex.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Returns at once unless the word is as it was `seen`, and may return early in any case. */
static inline void futex_wait(void *word, uint32_t seen, uint64_t nanoseconds) {
  struct timespec timeout = {nanoseconds / 1000000000, nanoseconds % 1000000000};
  syscall(SYS_futex, word, FUTEX_WAIT, seen, &timeout);
}

/* It touches no memory, so the word may have gone. */
static inline void futex_wake(void *word) { syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX); }

/* For a word that a thread sets before it sleeps on `word`, so that others call only then. */
static inline void futex_wake_if_marked(uint32_t *mark, void *word) {
  if (!__atomic_load_n(mark, __ATOMIC_SEQ_CST)) return;
  __atomic_store_n(mark, 0, __ATOMIC_SEQ_CST);
  futex_wake(word);
}
