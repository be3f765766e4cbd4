/* Plain accesses to LDS that the race check has yet to mark.
 *
 * Between two barriers most bytes are only read, or written once and not read. Such accesses are only
 * listed, and forgotten at the next barrier. They are marked after all if another comes near one. LDS
 * is divided into 64 parts for that, and a set of parts is a word. */
#pragma once
#include "history.h"

enum { MOST_DEFERRED = 512, MOST_DEFERRED_ROWS = 224 };

typedef struct {
  mark now;
  bool is_one_span;
  union {
    span span;
    rukh_addresses addresses;
  };
} listed;

typedef struct {
  /* The parts with a mark, and those with a write's, that some wave may not have seen. */
  uint64_t marked, marked_written;
  uint64_t read, written; /* the parts of the accesses that are listed */
  uint32_t part_shift, lines, count, row_count;
  listed accesses[MOST_DEFERRED];
  uint32_t rows[MOST_DEFERRED_ROWS][RUKH_MAX_LANES]; /* of addresses */
  uint64_t bytes_written[];                          /* by those that are listed, in each line */
} deferred;

static inline void forget_deferred(deferred *d) {
  if (d->written) memset(d->bytes_written, 0, d->lines * sizeof *d->bytes_written);
  d->read = d->written = d->count = d->row_count = 0;
}

static inline uint64_t parts_of(const deferred *d, const rukh_access *a) {
  uint64_t first = a->start >> d->part_shift, last = (a->end - 1) >> d->part_shift;
  return first > 63 ? 0 : UINT64_MAX << first & UINT64_MAX >> (last < 63 ? 63 - last : 0);
}

static inline bool has_room(const deferred *d, const rukh_access *a) {
  if (d->count == MOST_DEFERRED) return false;
  const rukh_addresses *of = a->addresses;
  return a->stride || (d->row_count < MOST_DEFERRED_ROWS && !of->high && !(of->lanes & ~of->whole));
}

static inline void list(deferred *d, const rukh_access *a, const mark *now) {
  listed *added = &d->accesses[d->count++];
  added->now = *now;
  if ((added->is_one_span = a->stride)) {
    added->span = span_of_access(a);
    return;
  }
  /* Neighbouring instructions often add their own offsets to one register. */
  size_t bytes = 4 * a->pitch;
  if (!d->row_count || memcmp(d->rows[d->row_count - 1], a->addresses->low, bytes))
    memcpy(d->rows[d->row_count++], a->addresses->low, bytes);
  added->addresses = *a->addresses;
  added->addresses.low = d->rows[d->row_count - 1];
}

/* This and the next are false if the access must be marked now. */
static inline bool defer_read(deferred *d, const rukh_access *a, const mark *now) {
  uint64_t parts = parts_of(d, a);
  if (parts & (d->written | d->marked_written) || !has_room(d, a)) return false;
  d->read |= parts;
  list(d, a, now);
  return true;
}

static inline bool defer_write(deferred *d, rukh_access *a, const mark *now) {
  uint64_t parts = parts_of(d, a), end = d->lines * LINE_BYTES;
  if (parts & (d->read | d->marked) || !has_room(d, a)) return false;
  d->written |= parts;
  if (a->stride) {
    span all = span_of_access(a);
    if (add_bytes(d->bytes_written, &all, 0, end)) return false;
  } else {
    EACH_RUN(run, a) {
      span some = span_of_run(run);
      bool is_stacked = some.lanes > 1 && !some.stride;
      if (is_stacked || add_bytes(d->bytes_written, &some, 0, end)) return false;
    }
  }
  list(d, a, now);
  return true;
}
