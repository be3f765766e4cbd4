/* Plain accesses to LDS that the race check has yet to mark.
 *
 * Between two barriers most bytes are only read, or used by only one wave. Such accesses are only
 * listed, and forgotten at the next barrier. They are marked after all if another may conflict with one.
 *
 * LDS is divided into 64 parts, and a set of parts is a word. A read costs no more than that unless
 * its parts are written too. Any other access claims its bytes (`claims.h`). */
#pragma once
#include "history.h"

typedef struct {
  mark now;
  bool is_one_span, has_claimed;
  union {
    span span;
    struct {
      rukh_addresses addresses; /* with no pointers */
      uint32_t row;
    };
  };
} listed;

typedef struct {
  /* The parts with a mark, and those with a write's, that some wave may not have seen. */
  uint64_t marked, marked_written;
  uint64_t read, written;      /* the parts of the accesses that are listed */
  uint64_t claimed, unclaimed; /* of those that have claimed their bytes, and of the rest */
  uint32_t lds_bytes, part_shift;
  uint32_t count, room, row_count, row_room;
  uint32_t all_claimed; /* so many of the first have */
  listed *accesses;
  uint32_t (*rows)[RUKH_MAX_LANES]; /* of addresses */
  uint8_t claims[];
} deferred;

deferred *deferred_new(uint32_t lds_bytes); /* null if memory has run out */
void deferred_free(deferred *);
void forget_deferred(deferred *);
bool defer(deferred *, const rukh_access *, const mark *now); /* false if it must be marked now */

static inline uint64_t parts_of(const deferred *d, const rukh_access *a) {
  uint64_t first = a->start >> d->part_shift, last = (a->end - 1) >> d->part_shift;
  return first > 63 ? 0 : UINT64_MAX << first & UINT64_MAX >> (last < 63 ? 63 - last : 0);
}

/* For one that is not one span. */
static inline rukh_addresses addresses_of(const deferred *d, const listed *each) {
  rukh_addresses of = each->addresses;
  of.low = d->rows[each->row];
  return of;
}
