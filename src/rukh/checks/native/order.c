/* How barriers, fences and flags order the waves of one launch: see `order.h`. */
#include "order.h"

static void advance_shared(uint32_t *time, uint32_t to) {
  for (uint32_t seen = PEEK(*time); seen < to;)
    if (__atomic_compare_exchange_n(time, &seen, to, true, __ATOMIC_SEQ_CST, __ATOMIC_RELAXED)) return;
}

static horizon *group_horizon(const rukh_view *v, uint32_t wave) {
  return dispatch_of(v)->horizons + (size_t)(wave / RUKH_MAX_GROUP_WAVES) * (v->group_waves + 1);
}

static horizon *wave_horizon(const rukh_view *v, uint32_t wave) {
  return group_horizon(v, wave) + 1 + wave % RUKH_MAX_GROUP_WAVES;
}

void order_group_begins(const rukh_view *v) {
  if (!dispatch_of(v)->horizons) {
    horizon *none = NULL, *added = checked_memory(v, v->groups * (v->group_waves + 1) * sizeof *added);
    if (!atomic_compare_exchange_strong(&dispatch_of(v)->horizons, &none, added)) free(added);
  }
  slot(v)->barrier = tick(v, 1);
  slot(v)->sealed = false;
  for (uint32_t n = 0; n < v->wave_count; n++)
    slot(v)->waves[n] = (wave_state){.id = v->group * RUKH_MAX_GROUP_WAVES + n};
}

void order_barrier(const rukh_view *v, uint32_t waves) {
  if (!is_on(v)) return;
  slot_state *group = slot(v);
  uint32_t observed = 0, acquired = 0, fenced = 0;
  for (uint32_t n = 0; n < v->wave_count; n++) {
    advance(&observed, group->waves[n].observed);
    advance(&acquired, group->waves[n].acquired);
    advance(&fenced, group->waves[n].fenced);
  }
  /* ROCm's grid barrier empties the caches before it waits, and waits between two barriers. */
  if (group->sealed) acquired = observed;
  group->sealed = true;
  for (uint32_t n = 0; n < v->wave_count; n++) {
    wave_state *wave = &group->waves[n];
    bool has_ended = !(waves >> n & 1);
    group->sealed &= wave->has_invalidated || has_ended;
    wave->has_invalidated = false;
    wave->observed = observed;
    wave->acquired = acquired;
    wave->landed_at_barrier = has_ended ? wave->issued : wave->landed;
    /* One wave's release also covers what the others did before the barrier that came before it. */
    uint32_t covered = wave->fenced;
    if (fenced >= group->barrier) advance(&covered, group->barrier);
    uint32_t *kept = &wave_horizon(v, wave->id)->fenced_at_barrier;
    if (covered && covered > PEEK(*kept)) POKE(*kept, covered);
  }
  group->barrier = tick(v, 1);
}

void announce(const rukh_view *v, const mark *write) {
  horizon *own = wave_horizon(v, write->wave), *all = group_horizon(v, write->wave);
  uint32_t fenced = write->since_fence == NEVER ? 0 : write->time - write->since_fence;
  uint32_t barrier = write->time - write->since_barrier;
  advance_shared(&own->announced, write->time + 1);
  advance_shared(&own->released, fenced);
  advance_shared(&all->announced, barrier);
  if (fenced >= barrier) advance_shared(&all->released, barrier);
}

/* A launch that cannot be judged must not pass for a clean one. */
void report_overflow(const rukh_view *v, const rukh_facts *facts) {
  rukh_side here = side_of(v, facts->place, first_active_lane(v), RUKH_READS);
  if (!dispatch_of(v)->has_overflowed && !atomic_exchange(&dispatch_of(v)->has_overflowed, true))
    report(v, (rukh_finding){.kind = RUKH_RACES_UNCHECKED, .here = here});
}

static void join_the_grid(const rukh_view *v, wave_state *wave) {
  uint32_t time = tick(v, 2) - 1;
  announce(v, &(mark){.time = time,
                      .wave = wave->id,
                      .since_fence = since(wave->fenced, time),
                      .since_barrier = since(slot(v)->barrier, time)});
  advance_shared(&dispatch_of(v)->time, slot(v)->time);
  watch_register(v, RUKH_EXEC); /* to hear of the next instruction */
}

static inline void count_lds_accesses(const rukh_view *v, wave_state *wave, const rukh_facts *facts) {
  uint32_t allowed = facts->waits[RUKH_LDS_ACCESSES];
  if (allowed != RUKH_NO_WAIT && wave->issued - wave->landed > allowed)
    wave->landed = wave->issued - allowed;
  wave->issued += facts->counted >> RUKH_LDS_ACCESSES & 1;
  if (facts->traits & RUKH_MAY_PASS_BARRIER) wave->doubtful = wave->issued;
  if (is_after(wave->doubtful, wave->landed)) return watch_register(v, RUKH_COUNTING);
  wave->landed = wave->issued; /* as they will have by the next barrier */
  unwatch_register(v, RUKH_COUNTING);
}

void order_instruction(const rukh_view *v, const void *note) {
  const rukh_facts *facts = note;
  uint32_t traits = facts->traits;
  wave_state *wave = self(v);
  if (!is_on(v)) return report_overflow(v, facts);
  count_lds_accesses(v, wave, facts);
  if (traits & RUKH_ARRIVES) wave->starts_reading = traits & RUKH_STARTS_READING;
  enum { ORDERS = RUKH_RELEASES | RUKH_WRITES_BACK | RUKH_DRAINS | RUKH_ACQUIRES | RUKH_JOINS };
  if (!wave->has_joined && !(traits & ORDERS)) return;
  if (traits & RUKH_WRITES_BACK) wave->written_back = tick(v, 1);
  if (traits & RUKH_DRAINS) advance(&wave->fenced, wave->written_back);
  if (wave->has_joined) wave->observed = wave->observed_nearby = tick(v, 1);
  if (traits & RUKH_RELEASES) wave->fenced = tick(v, 1);
  if (traits & RUKH_ACQUIRES) wave->acquired = wave->observed, wave->has_invalidated = true;
  unwatch_register(v, RUKH_EXEC);
  if ((wave->has_joined = traits & RUKH_JOINS)) join_the_grid(v, wave);
}

void synchronise(const rukh_view *v, const rukh_access *a, const mark *write) {
  wave_state *wave = self(v);
  bool in_lds = a->memory == RUKH_IN_LDS, own = write->wave == wave->id;
  advance(&slot(v)->time, write->time + 1);
  if (!own) announce(v, write);
  if (!own && a->verb == RUKH_UPDATES) advance(&wave->preceded[in_lds], write->time + 1);
  if (!facts_of(a)->writes) return; /* the wave learns nothing */
  uint32_t seen = !own ? write->time + 1 : write->verb == RUKH_UPDATES ? wave->preceded[in_lds] : 0;
  advance(&wave->observed_nearby, seen);
  if (!in_lds) advance(&wave->observed, seen), advance_shared(&dispatch_of(v)->time, seen);
  if (!same_group(write->wave, wave->id)) return;
  wave_state *writer = &slot(v)->waves[write->wave % RUKH_MAX_GROUP_WAVES];
  advance(&wave->observed, writer->observed);
  advance(&wave->acquired, writer->acquired);
}

bool is_ordered_by_flags(const rukh_view *v, const mark *now, const mark *earlier) {
  wave_state *wave = self(v);
  uint32_t then = earlier->time;
  bool nearby = same_group(earlier->wave, wave->id);
  if (then >= (nearby ? wave->observed_nearby : wave->observed)) return false;
  horizon *own = wave_horizon(v, earlier->wave), *all = group_horizon(v, earlier->wave);
  bool by_group = then < PEEK(all->announced);
  if (!by_group && then >= PEEK(own->announced)) return false;
  if (nearby || earlier->verb == RUKH_READS) return true;
  /* Only plain writes can linger in a cache, and only plain reads can be served stale data. */
  bool released = earlier->flags & SYNCHRONISES || then < PEEK(own->released) ||
                  then < PEEK(all->released) || (by_group && then < PEEK(own->fenced_at_barrier));
  return released && (now->verb != RUKH_READS || now->flags & SYNCHRONISES || then < wave->acquired);
}
