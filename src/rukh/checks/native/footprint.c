/* The ranges that one of the runtime's fills or copies reads and writes. Races are judged for those
 * as they are for the copy engine's, with no record of each access. */
#include "checks.h"

typedef struct {
  rukh_launch *launch;
  rukh_span read, written;
} slot_state;

static void widen(rukh_span *span, rukh_span more) {
  if (!more.bytes) return;
  if (!span->bytes || span->start > more.start) span->start = more.start;
  if (span->end < more.end) span->end = more.end;
  span->bytes += more.bytes;
}

static void access(const rukh_view *v, rukh_access *a) {
  if (a->memory != RUKH_IN_GLOBAL || a->is_scalar) return;
  slot_state *slot = v->of_slot;
  rukh_span span = {a->start, a->end, 0};
  if (a->stride)
    span.bytes = __builtin_popcountll(a->addresses->lanes) * a->addresses->size;
  else
    EACH_RUN(run, a) span.bytes += run->bytes;
  widen(a->verb == RUKH_READS ? &slot->read : &slot->written, span);
  slot->launch = v->dispatch->label;
}

static void slot_ends(void *of_slot, uint32_t group_waves) {
  slot_state *slot = of_slot;
  if (!slot->launch) return;
  widen(&slot->launch->read, slot->read);
  widen(&slot->launch->written, slot->written);
}

rukh_observer footprint_check = {
    .slot_bytes = sizeof(slot_state), .lists_runs = true, .access = access, .slot_ends = slot_ends};
