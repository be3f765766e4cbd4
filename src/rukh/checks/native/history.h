/* Who last accessed each byte of memory, for the race check.
 *
 * Memory is divided into lines. A line has a mark for each access that still matters there, with the
 * set of its bytes, so a wave's access to neighbouring words costs a few marks, not one for each. */
#pragma once
#include <sched.h>

#include "checks.h"

enum { LINE_BYTES = 64, FEW_MARKS = 2, MOST_MARKS = 255, PAGE_LINES = 64, BRANCH_BITS = 12 };
enum { PAGE_BYTES = PAGE_LINES * LINE_BYTES, LEVELS = 3, ADDRESS_BITS = 12 + LEVELS * BRANCH_BITS };
enum { SYNCHRONISES = 1, ACCUMULATES = 2, REDUNDANT = 4, SEEDS_SWAP = 8, SURELY_PLAIN = 16 };
enum { NEVER = UINT16_MAX };

typedef struct {
  uint64_t bytes;
  uint32_t time, wave; /* within its launch */
  union {
    uint32_t launch;
    uint32_t number; /* in LDS: among its wave's accesses there */
  };
  int32_t place; /* of the instruction, from the kernel's descriptor */
  /* For a write, how long before it its wave's last release and barrier were, or a little less. */
  uint16_t since_fence, since_barrier;
  uint8_t flags : 6, verb : 2;
  uint8_t lane, each; /* that lane's bytes begin at `first`, and each next lane's `each` later */
  int8_t first;
} mark;

/* Its marks are in order of age, where they have bytes in common. */
typedef struct {
  atomic_bool is_locked;
  uint8_t count, room; /* the latter is 0 while it uses `few` */
  union {
    mark few[FEW_MARKS], *many;
  };
} line;

typedef struct {
  uint32_t latest; /* launch to have begun when it was last marked */
  line lines[PAGE_LINES];
} page;

typedef struct {
  void *_Atomic below[1 << BRANCH_BITS];
} branch;

struct rukh_history {
  uint32_t latest; /* launch to have begun */
  branch root;
};

static inline mark *marks_of(line *l) { return l->room ? l->many : l->few; }

static inline void lock_line(line *l) {
  while (atomic_exchange_explicit(&l->is_locked, true, memory_order_acquire))
    for (int tries = 0; atomic_load_explicit(&l->is_locked, memory_order_relaxed); tries++)
      if (tries > 200) sched_yield();
}

static inline void unlock_line(line *l) {
  atomic_store_explicit(&l->is_locked, false, memory_order_release);
}

/* The set of a line's bytes from `start` up to `end`, which must leave at least one. */
static inline uint64_t bytes_between(uint64_t start, uint64_t end, uint64_t line_start) {
  uint64_t low = start > line_start ? start - line_start : 0;
  uint64_t high = end - line_start < LINE_BYTES ? end - line_start : LINE_BYTES;
  return UINT64_MAX >> (LINE_BYTES - (high - low)) << low;
}

static inline uint32_t lane_at(const mark *m, uint32_t byte) {
  return m->lane + (m->each ? (byte - m->first) / m->each : 0);
}

/* Whether a launch is among those up to `last` of its timeline. Numbers wrap round, so one that
 * seems not to have begun is very old. */
static inline bool is_among(const rukh_launch *own, const uint32_t *last, uint32_t launch) {
  return !is_after(launch, last[launch % RUKH_TIMELINES]) ||
         is_after(launch, PEEK(own->history->latest));
}

page *page_add(rukh_history *, uint64_t address); /* null if memory has run out */
bool line_grow(line *);                           /* likewise false */
void line_free(line *);

static inline page *page_at(rukh_history *history, uint64_t address) {
  void *node = &history->root;
  for (int shift = ADDRESS_BITS - BRANCH_BITS; node && shift >= 12; shift -= BRANCH_BITS)
    node = ((branch *)node)->below[(address >> shift) % (1 << BRANCH_BITS)];
  return node;
}
