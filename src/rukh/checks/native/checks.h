/* What the checks share. Each is an observer with state of its own. */
#pragma once
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "api.h"
#include "../../engine/native/helpers.h"
#include "../../engine/native/runs.h"

enum { FINDING_BUCKETS = 1 << 16 };

/* An allocation, or with the state NO_EXTENT the gap between two. */
typedef struct {
  uint64_t start, size, reach;
  enum rukh_extent_state state;
} extent;

enum { NO_EXTENT = RUKH_FREED + 1 };

/* A finding that waits to be taken. There is no limit on these: one that was dropped could be the
 * only one that is not suppressed. Repeats are folded, so they are as few as the code is small. */
typedef struct waiting {
  rukh_finding finding;
  struct waiting *newer, *in_bucket;
} waiting;

struct rukh_shadow_map {
  _Atomic uint64_t version; /* of its extents. No two maps share one. */
  void *tree;               /* of extents */
  pthread_mutex_t lock;
  waiting *oldest, **after_newest, *buckets[FINDING_BUCKETS];
};

/* Accesses to a word that other threads use, where nothing else is ordered by it. */
#define PEEK(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define POKE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)

/* For what a handler seldom needs, so that its quick path saves no registers. */
#define OUT_OF_LINE static __attribute__((noinline))

/* For what is compiled anew for each constant that it is given. */
#define INLINED static inline __attribute__((always_inline))

#define EACH_RUN(run, access) \
  for (const rukh_run *run = runs_of(access); run < (access)->runs + (access)->run_count; run++)

static inline const rukh_facts *facts_of(const rukh_access *access) { return access->note; }

static inline bool is_after(uint32_t number, uint32_t other) { return (int32_t)(number - other) > 0; }

static inline bool is_hosts(const extent *e) {
  return e->state == RUKH_SHARED || e->state == RUKH_OVER_PCIE || (int)e->state == NO_EXTENT;
}

/* Where the bytes of one of a run's lanes begin. */
static inline uint64_t address_in(const rukh_run *run, uint32_t lane) {
  return run->address + (run->bytes == run->each ? 0 : (lane - run->lane) * run->each);
}

static inline uint8_t byte_in(const rukh_access *a, const uint32_t *rows, uint32_t lane, uint32_t n) {
  return rows[n / 4 * a->pitch + lane] >> n % 4 * 8;
}

/* False only if no lane has a bit set in any of the rows. */
static inline bool may_have_any(const rukh_access *a, const uint32_t *rows) {
  uint32_t all = 0, count = a->words * a->pitch, n = 0;
  for (; n + 32 <= count; n += 32)
    for (uint32_t lane = 0; lane < 32; lane++) all |= rows[n + lane];
  for (; n < count; n++) all |= rows[n];
  return all;
}

/* The shadows of the access's result, which are zero until they are set. */
static inline uint32_t *shadows_to_give(rukh_access *a, enum rukh_shadow_set set) {
  if (!(a->shadowed >> set & 1)) memset(a->shadows[set], 0, 4 * a->words * a->pitch);
  a->shadowed |= 1 << set;
  return a->shadows[set];
}

static inline rukh_wave *shadow_of(const rukh_wave *wave, enum rukh_shadow_set set) {
  return (rukh_wave *)((char *)wave + (set + 1) * RUKH_SHADOW_DISTANCE);
}

/* findings.c */
void *checked_memory(const rukh_view *, size_t bytes); /* zeroed; failing that, the dispatch ends */
rukh_side side_of(const rukh_view *, int64_t place, uint32_t lane, enum rukh_verb);
rukh_finding finding_at(const rukh_view *, enum rukh_kind, const rukh_access *, const rukh_run *,
                        uint32_t lane);
/* A count of 0 stands for 1. The first ends the dispatch where the second is false. */
void report(const rukh_view *, rukh_finding);
bool try_to_report(const rukh_view *, rukh_finding);
uint32_t first_active_lane(const rukh_view *);

/* shadow_map.c. What the address is in, or in the padding of. It is good until the next call. */
const extent *extent_at(const rukh_view *, uint64_t address);
