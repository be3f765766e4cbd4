/* The structures that the stubs share with the runtime and the GPUs. */
#pragma once
#include <sched.h>
#include <stdbool.h>
#include <time.h>

#include "../rpc/stub/stub.h"

#define ORDER __ATOMIC_SEQ_CST

typedef struct intercept intercept;

/* An `amd_signal_t`, and what `rukh.hsa.signal` keeps behind it. */
typedef struct {
  int64_t kind;
  union {
    int64_t value;
    int64_t *doorbell;
  };
  u64 others[5];
  intercept *intercept; /* in its reserved words: the queue whose doorbell it is, if any */
  u64 copy_start, sleepers;
} signal_slot;

typedef struct packet packet;

/* An `amd_queue_t`. */
typedef struct {
  u32 type, features;
  packet *ring;
  signal_slot *doorbell;
  u32 size, reserved;
  u64 before[3], write, between[8], read;
} queue_fields;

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
