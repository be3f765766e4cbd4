/* Reads of LDS that the race check has yet to mark.
 *
 * Most are of memory that no wave writes between the same two barriers, so they are only listed, and
 * forgotten at the next barrier. They are marked after all if a write comes near one. LDS is divided
 * into 64 parts for that, and a set of parts is a word. */
#pragma once
#include "history.h"

enum { MOST_DEFERRED = 512, MOST_DEFERRED_RUNS = 4096 };

typedef struct {
  uint64_t written; /* the parts with a write that some wave may not have seen */
  uint64_t read;    /* those of the reads that are listed */
  uint32_t part_shift, count, run_count;
  struct {
    mark now;
    uint32_t run_count;
  } reads[MOST_DEFERRED];
  rukh_run runs[MOST_DEFERRED_RUNS];
} deferred;

static inline void forget_deferred(deferred *d) { d->read = d->count = d->run_count = 0; }

static inline uint64_t parts_of(const deferred *d, const rukh_access *a) {
  uint64_t first = a->start >> d->part_shift, last = (a->end - 1) >> d->part_shift;
  return first > 63 ? 0 : UINT64_MAX << first & UINT64_MAX >> (last < 63 ? 63 - last : 0);
}

/* False if the read must be marked now. */
static inline bool defer(deferred *d, const rukh_access *a, const mark *now) {
  uint64_t parts = parts_of(d, a);
  bool is_full = d->count == MOST_DEFERRED || d->run_count + a->run_count > MOST_DEFERRED_RUNS;
  if (parts & d->written || is_full) return false;
  d->read |= parts;
  d->reads[d->count].now = *now;
  d->reads[d->count++].run_count = a->run_count;
  EACH_RUN(run, a) d->runs[d->run_count++] = *run;
  return true;
}
