/* Lists accesses to LDS, for as long as none of them conflict: see `deferred.h`. */
#include "deferred.h"

#include "claims.h"

enum { FEWEST_LISTED = 64, MOST_LISTED = 8192 };

deferred *deferred_new(uint32_t lds_bytes) {
  uint32_t part_shift = 32 - __builtin_clz(lds_bytes / 64 | 1);
  deferred *d = calloc(1, sizeof *d + lds_bytes);
  if (d) d->lds_bytes = lds_bytes, d->part_shift = part_shift;
  return d;
}

void deferred_free(deferred *d) {
  if (d) free(d->accesses), free(d->rows);
  free(d);
}

void forget_deferred(deferred *d) {
  for (uint64_t rest = d->claimed; rest;) {
    uint64_t after = rest + (rest & -rest); /* the carry clears the lowest run of parts */
    uint64_t start = (uint64_t)__builtin_ctzll(rest) << d->part_shift;
    uint64_t end = after ? (uint64_t)__builtin_ctzll(after) << d->part_shift : d->lds_bytes;
    if (end > d->lds_bytes) end = d->lds_bytes;
    if (start < end) memset(d->claims + start, 0, end - start);
    rest &= after;
  }
  d->read = d->written = d->claimed = d->unclaimed = 0;
  d->count = d->row_count = d->all_claimed = 0;
}

/* Gives the array with twice the room; or null, which leaves it as it was. */
OUT_OF_LINE void *grown(void *array, uint32_t *room, size_t item_bytes) {
  uint32_t more = *room ? 2 * *room : FEWEST_LISTED;
  array = more <= MOST_LISTED ? realloc(array, more * item_bytes) : NULL;
  if (array) *room = more;
  return array;
}

/* Makes the access's addresses the last row, and says whether it has. */
static bool keep_row(deferred *d, const rukh_access *a) {
  const rukh_addresses *of = a->addresses;
  size_t bytes = 4 * a->pitch;
  if (of->high || of->lanes & ~of->whole) return false;
  /* Neighbouring instructions often add their own offsets to one register. */
  if (d->row_count && !memcmp(d->rows[d->row_count - 1], of->low, bytes)) return true;
  if (d->row_count == d->row_room) {
    void *rows = grown(d->rows, &d->row_room, sizeof *d->rows);
    if (!rows) return false;
    d->rows = rows;
  }
  memcpy(d->rows[d->row_count++], of->low, bytes);
  return true;
}

/* Fills in the entry after the last, without counting it. Null if it cannot. */
static listed *describe(deferred *d, const rukh_access *a, const mark *now) {
  if (d->count == d->room) {
    listed *accesses = grown(d->accesses, &d->room, sizeof *accesses);
    if (!accesses) return NULL;
    d->accesses = accesses;
  }
  listed *added = &d->accesses[d->count];
  added->now = *now;
  added->has_claimed = false;
  added->is_one_span = a->stride;
  if (added->is_one_span) {
    added->span = span_of_access(a);
    return added;
  }
  if (!keep_row(d, a)) return NULL;
  added->addresses = *a->addresses;
  added->addresses.low = added->addresses.length = NULL;
  added->row = d->row_count - 1;
  return added;
}

/* Bytes past the end of LDS are nobody's. */
INLINED uint64_t claim_within(uint8_t *claims, uint32_t lds_bytes, uint64_t address, uint32_t bytes,
                              uint8_t code, enum claiming purpose) {
  if (__builtin_expect(address + bytes <= lds_bytes, 1))
    return claim_bytes(claims + address, bytes, code, purpose);
  return address < lds_bytes ? claim_bytes(claims + address, lds_bytes - address, code, purpose) : 0;
}

INLINED uint64_t claim_lanes_of_size(deferred *d, const listed *each, uint32_t size,
                                     enum claiming purpose) {
  uint8_t code = WAVE_CODES[each->now.wave % RUKH_MAX_GROUP_WAVES];
  uint32_t lds_bytes = d->lds_bytes;
  uint64_t conflicts = 0;
  if (each->is_one_span) {
    span s = each->span;
    if (s.stride == size)
      return claim_within(d->claims, lds_bytes, s.address, size * s.lanes, code, purpose);
    for (uint32_t n = 0; n < s.lanes; n++, s.address += s.stride)
      conflicts |= claim_within(d->claims, lds_bytes, s.address, size, code, purpose);
    return conflicts;
  }
  const uint32_t *low = d->rows[each->row], base = each->addresses.base;
  for (uint64_t rest = each->addresses.lanes; rest; rest &= rest - 1)
    conflicts |= claim_within(d->claims, lds_bytes, base + low[__builtin_ctzll(rest)], size, code, purpose);
  return conflicts;
}

/* False if there is a conflict. */
INLINED bool claim_lanes(deferred *d, const listed *each, enum claiming purpose) {
  uint32_t size = each->is_one_span ? each->span.each : each->addresses.size;
  if (size == 4) return !claim_lanes_of_size(d, each, 4, purpose);
  if (size == 8) return !claim_lanes_of_size(d, each, 8, purpose);
  return !claim_lanes_of_size(d, each, size, purpose);
}

static bool claim(deferred *d, listed *each) {
  each->has_claimed = true;
  if (each->now.verb == RUKH_READS) return claim_lanes(d, each, TO_READ);
  if (each->is_one_span) return claim_lanes(d, each, TO_WRITE);
  return claim_lanes(d, each, TO_BEGIN_WRITING) && claim_lanes(d, each, TO_END_WRITING);
}

/* For the reads that were far from any write. */
static void claim_the_rest(deferred *d) {
  for (; d->all_claimed < d->count; d->all_claimed++)
    if (!d->accesses[d->all_claimed].has_claimed) claim(d, &d->accesses[d->all_claimed]);
  d->claimed |= d->unclaimed;
  d->unclaimed = 0;
}

bool defer(deferred *d, const rukh_access *a, const mark *now) {
  uint64_t parts = parts_of(d, a);
  bool reads = now->verb == RUKH_READS;
  if (parts & (reads ? d->marked_written : d->marked)) return false;
  listed *added = describe(d, a, now);
  if (!added) return false;
  *(reads ? &d->read : &d->written) |= parts;
  if (reads && !(parts & d->written)) {
    d->unclaimed |= parts;
  } else {
    if (!reads && parts & d->unclaimed) claim_the_rest(d);
    d->claimed |= parts;
    if (!claim(d, added)) return false;
  }
  d->count++;
  return true;
}
