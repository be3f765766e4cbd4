/* Which accesses of one launch come before which, for the race check.
 *
 * Times stand in for vector clocks. Each workgroup slot counts time, and catches up with any time
 * that a wave has seen in a flag. A write becomes a flag when another wave synchronises on it. That
 * announces what its wave had done, and what its workgroup had done before their last barrier, and
 * the reader has then observed everything up to the flag's time. This admits every real chain of
 * synchronisation, at a fixed cost for each access and wave. It misses a race only if, between the
 * two accesses, the first wave's flag is read by a third, and the second wave reads some later flag. */
#pragma once
#include "deferred.h"

/* Of a wave or a whole workgroup: the times before which its accesses are known to others. */
typedef struct {
  uint32_t announced, released;
  uint32_t fenced_at_barrier; /* a wave's; released once its workgroup announces that barrier */
} horizon;

typedef struct {
  uint32_t id, written_back, fenced, observed, observed_nearby, acquired;
  uint32_t preceded[2]; /* the writes that its atomics came after, in global memory and in LDS */
  uint32_t issued, landed, landed_at_barrier; /* counts of its accesses to LDS */
  uint32_t doubtful; /* the last that may pass a barrier. Until that lands, they are all counted. */
  bool has_joined, has_invalidated;
  bool starts_reading; /* at the barrier that it has arrived at */
} wave_state;

typedef struct {
  line *lds;
  deferred *deferred;
  uint32_t lds_lines;
  uint32_t time, barrier;
  bool sealed; /* every wave emptied its caches before that barrier */
  wave_state waves[];
} slot_state;

typedef struct {
  horizon *_Atomic horizons;
  uint32_t time; /* the latest that a slot has shared */
  atomic_bool has_overflowed;
} dispatch_state;

enum { LAST_TIME = UINT32_MAX - 0xffff }; /* from then on nothing is judged */

static inline dispatch_state *dispatch_of(const rukh_view *v) { return v->of_dispatch; }
static inline slot_state *slot(const rukh_view *v) { return v->of_slot; }
static inline wave_state *self(const rukh_view *v) { return &slot(v)->waves[v->wave->index]; }

static inline bool is_on(const rukh_view *v) {
  return slot(v)->time < LAST_TIME && v->groups <= UINT32_MAX / RUKH_MAX_GROUP_WAVES;
}

static inline bool same_group(uint32_t a, uint32_t b) {
  return a / RUKH_MAX_GROUP_WAVES == b / RUKH_MAX_GROUP_WAVES;
}

static inline void advance(uint32_t *time, uint32_t to) {
  if (*time < to) *time = to;
}

/* The slot's time, which goes on by so many ticks. */
static inline uint32_t tick(const rukh_view *v, uint32_t ticks) {
  uint32_t *time = &slot(v)->time;
  advance(time, PEEK(dispatch_of(v)->time));
  return *time += *time < LAST_TIME ? ticks : 0;
}

static inline uint16_t since(uint32_t then, uint32_t now) {
  return !then ? NEVER : now - then < NEVER ? now - then : NEVER - 1;
}

/* order.c */
void report_overflow(const rukh_view *, const rukh_facts *);
void order_group_begins(const rukh_view *);
void order_instruction(const rukh_view *, const void *note);
void order_barrier(const rukh_view *, uint32_t waves);
void announce(const rukh_view *, const mark *write); /* another wave has synchronised on it */
/* A coherent load or an atomic meets the last write to some of its bytes. */
void synchronise(const rukh_view *, const rukh_access *, const mark *write);
/* For accesses by different waves, with no barrier between them. */
bool is_ordered_by_flags(const rukh_view *, const mark *now, const mark *earlier);
