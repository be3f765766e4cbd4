/* Says where on the card a wave is, for HW_ID and XCC_ID. Nothing is worked out until one asks.
 *
 * A compute unit has a seat for each workgroup that it can hold. Workgroups go round the queue's
 * units in order, and pass over a seat that another of the dispatch still has. */
#include "internal.h"

enum { MOST_ROWS = 64 }; /* seats in one unit */

static uint64_t group_number(const group_slot *s) {
  const uint32_t *along = s->job->groups_along;
  return ((uint64_t)s->id[2] * along[1] + s->id[1]) * along[0] + s->id[0];
}

void slot_leave_seat(group_slot *s) {
  if (s->seat.is_own) s->job->seats[s->seat.unit] &= ~(1ull << s->seat.row);
  s->seat = (seat){0};
}

/* Under the engine's lock. With no seat free, or no memory to tell, it shares the first. */
static void take_seat(group_slot *s, const rukh_units *units, uint64_t group) {
  job *job = s->job;
  uint32_t count = PEEK(units->count), rows = smaller(units->waves / job->group_waves, MOST_ROWS);
  if (!rows) rows = 1;
  if (!job->seats) job->seats = calloc(RUKH_MAX_UNITS, sizeof *job->seats);
  slot_leave_seat(s);
  seat found = {.group = group + 1};
  for (uint32_t passed = 0; passed <= count * rows; passed++) {
    found.unit = (group + passed) % count;
    found.row = (group + passed) / count % rows;
    if (!job->seats) break;
    if ((found.is_own = !(job->seats[found.unit] >> found.row & 1))) {
      job->seats[found.unit] |= 1ull << found.row;
      break;
    }
  }
  found.place = PEEK(units->places[found.unit]);
  s->seat = found;
}

void placement_read(rukh_thread *t) {
  static const rukh_units only_one = {.count = 1, .waves = RUKH_MAX_GROUP_WAVES};
  worker *w = (worker *)t;
  group_slot *s = w->slot;
  const rukh_units *units = s->job->dispatch->units ? s->job->dispatch->units : &only_one;
  uint64_t group = group_number(s);
  if (s->seat.group != group + 1) {
    pthread_mutex_lock(&w->engine->lock);
    take_seat(s, units, group);
    pthread_mutex_unlock(&w->engine->lock);
  }
  uint32_t wave = s->seat.row * s->job->group_waves + w->wave->index;
  t->base = (uint64_t)(s->seat.row << 8 | wave) << 32 | s->seat.place;
}
