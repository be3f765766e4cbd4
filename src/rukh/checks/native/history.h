/* Who last accessed each byte of memory, for the race check.
 *
 * Memory is divided into lines. A line has a mark for each access that still matters there, with the
 * set of its bytes, so a wave's access to neighbouring words costs a few marks, not one for each.
 * A page of global memory has lines only once its log (`log.h`) will not do. */
#pragma once
#include <sched.h>

#include "spans.h"

enum { FEW_MARKS = 2, MOST_MARKS = 255, PAGE_LINES = 64, BRANCH_BITS = 12 };
enum { PAGE_BYTES = PAGE_LINES * LINE_BYTES, LEVELS = 3, ADDRESS_BITS = 12 + LEVELS * BRANCH_BITS };
enum { SYNCHRONISES = 1, ACCUMULATES = 2, REDUNDANT = 4, SEEDS_SWAP = 8, SURELY_PLAIN = 16 };
enum { NEVER = UINT16_MAX, FAR_APART = 127 };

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
  uint32_t flags : 5, verb : 2;
  /* That lane's bytes begin at `first`, and each next lane's `stride` later: see `span`. */
  uint32_t descends : 1, lane : 6, stride : 7; /* which is 0 for one address */
  uint32_t last_byte : 4;                      /* of each lane's, if there is a stride */
  int32_t first : 7;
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
  atomic_bool is_locked;
  line *_Atomic lines; /* once it has them they stay, and the lock and the rest are of no use */
  struct chunk *newest;
  /* What the log has of its latest launch. */
  uint32_t launch, chunks;
  uint32_t bytes_written; /* at least so many, and not 0 if any */
  bool has_overlaps;
  uint64_t touched[PAGE_LINES];
} page;

typedef struct {
  void *_Atomic below[1 << BRANCH_BITS];
} branch;

struct rukh_history {
  uint32_t latest; /* launch to have begun */
  branch root;
};

static inline mark *marks_of(line *l) { return l->room ? l->many : l->few; }

static inline bool is_full(const line *l) { return l->count == (l->room ? l->room : FEW_MARKS); }

static inline void lock(atomic_bool *is_locked) {
  while (atomic_exchange_explicit(is_locked, true, memory_order_acquire))
    for (int tries = 0; atomic_load_explicit(is_locked, memory_order_relaxed); tries++)
      if (tries > 200) sched_yield();
}

static inline void unlock(atomic_bool *is_locked) {
  atomic_store_explicit(is_locked, false, memory_order_release);
}

/* Makes it the mark of the lanes in a cursor's line. */
static inline void place_mark(mark *m, const cursor *c) {
  m->bytes = bytes_at(c);
  m->lane = c->lane;
  m->stride = c->stride < FAR_APART ? c->stride : FAR_APART;
  m->last_byte = c->each - 1;
  m->descends = c->descends;
  m->first = c->address - c->line;
}

static inline uint32_t lane_at(const mark *m, uint32_t byte) {
  return true_lane(m->lane + (m->stride ? (byte - m->first) / m->stride : 0), m->descends);
}

/* Whether a launch is among those up to `last` of its timeline. Numbers wrap round, so one that
 * seems not to have begun is very old. */
static inline bool is_among(const rukh_launch *own, const uint32_t *last, uint32_t launch) {
  return !is_after(launch, last[launch % RUKH_TIMELINES]) ||
         is_after(launch, PEEK(own->history->latest));
}

page *page_add(rukh_history *, uint64_t address); /* null if memory has run out */
bool line_grow(line *);                           /* likewise false */
void lines_free(line *, uint32_t count);          /* with their array */

static inline page *page_at(rukh_history *history, uint64_t address) {
  void *node = &history->root;
  for (int shift = ADDRESS_BITS - BRANCH_BITS; node && shift >= 12; shift -= BRANCH_BITS)
    node = ((branch *)node)->below[(address >> shift) % (1 << BRANCH_BITS)];
  return node;
}
