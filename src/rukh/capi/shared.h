/* The structures that the stubs share with the runtime and the GPUs. */
#pragma once
#include <sched.h>
#include <stdbool.h>
#include <time.h>

#include "../kfd/native/aql.h"
#include "../rpc/stub/stub.h"
#include "layouts.h"

#define ORDER __ATOMIC_SEQ_CST

typedef struct intercept intercept; /* a signal has one if it is such a queue's doorbell */
typedef struct packet packet;

/* By the clock of `rukh.hsa.clock`. */
static inline u64 now(void) {
  struct timespec time;
  clock_gettime(CLOCK_BOOTTIME, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* One step of a wait that has lasted so long, unless it is time to sleep. A short kernel takes
 * little more than a yield, and spinning for long would take a core from the virtual GPU. */
static inline bool keep_spinning(u64 nanoseconds) {
  enum { TIGHT_NANOSECONDS = 8000, SPIN_NANOSECONDS = 200000 };
  if (nanoseconds >= SPIN_NANOSECONDS) return false;
  if (nanoseconds >= TIGHT_NANOSECONDS) sched_yield();
  return true;
}
