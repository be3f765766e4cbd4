/* What the checks share. Each is an observer with state of its own, and none is thread-safe: on one
 * thread events come in one order, so a run's findings can be repeated. */
#pragma once
#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"
#include "../../engine/native/helpers.h"

enum { RECENT_EXTENTS = 8, FINDING_BUCKETS = 1 << 16 };

typedef struct {
  uint64_t start, size, reach;
  enum rukh_extent_state state;
} extent;

/* A finding that waits to be taken. There is no limit on these: one that was dropped could be the
 * only one that is not suppressed. Repeats are folded, so they are as few as the code is small. */
typedef struct waiting {
  rukh_finding finding;
  struct waiting *newer, *in_bucket;
} waiting;

struct rukh_shadow_map {
  pthread_mutex_t lock;
  void *tree; /* of extents */
  _Atomic bool changed;
  extent recent[RECENT_EXTENTS]; /* the engine thread's copies of those that it found last */
  uint32_t found_count;
  waiting *oldest, **after_newest, *buckets[FINDING_BUCKETS];
};

static inline const rukh_facts *facts_of(const rukh_access *access) { return access->note; }

/* findings.c */
void *checked_memory(const rukh_view *, size_t bytes); /* zeroed; failing that, the dispatch ends */
rukh_side side_of(const rukh_view *, const rukh_facts *, uint32_t lane, enum rukh_verb);
rukh_finding finding_at(const rukh_view *, enum rukh_kind, const rukh_access *);
void report(const rukh_view *, rukh_finding);
uint32_t first_active_lane(const rukh_view *);

/* shadow_map.c. The result is good until the next call, or null. */
const extent *extent_near(const rukh_view *, uint64_t address);
