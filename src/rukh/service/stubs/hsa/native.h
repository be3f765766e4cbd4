/* The structures that the stub shares with the runtime and the GPUs, and what its files share. */
#pragma once
#include <pthread.h>
#include <stdbool.h>
#include <time.h>

#include "../stub.h"

#define ORDER __ATOMIC_SEQ_CST

enum { EQ, NE, LT, GTE };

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

static inline bool holds(u32 condition, int64_t value, int64_t other) {
  switch (condition) {
    case EQ: return value == other;
    case NE: return value != other;
    case LT: return value < other;
    case GTE: return value >= other;
    default: return true; /* nothing could ever end the wait */
  }
}

static inline u64 now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000ull + time.tv_nsec;
}

void own_hsa_signal_store(signal_slot *signal, int64_t value);
int64_t own_hsa_signal_add(signal_slot *signal, int64_t value);

pthread_t rukh_hsa_stop_handlers(void);

intercept *rukh_hsa_intercept_open(queue_fields *front, queue_fields *hardware);
int rukh_hsa_intercept_add(intercept *queue, void *rewriter, void *data);
void rukh_hsa_intercept_ring(intercept *queue);
void rukh_hsa_intercept_close(intercept *queue);
