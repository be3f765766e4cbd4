/* Accesses by two waves of one dispatch, at least one a write, that nothing orders.
 *
 * One thread runs everything, so one clock can stand in for vector clocks. A write becomes a flag
 * when another wave synchronises on it. That announces what its wave had done, and what its
 * workgroup had done before their last barrier, and the reader has then observed everything up to
 * the flag's time. This admits every real chain of synchronisation, at a fixed cost for each word
 * and wave. It misses a race only if, between the two accesses, the first wave's flag is read by a
 * third, and the second wave reads some later flag. */
#include "checks.h"

enum { PAGE_WORDS = 1024, OTHERS = 2 };
enum { SYNCHRONISES = 1, ACCUMULATES = 2, REDUNDANT = 4, SEEDS_SWAP = 8, SURELY_PLAIN = 16 };

typedef struct {
  uint32_t time, wave; /* the time is 0 if there is no access */
  int32_t place;       /* of the instruction, from the kernel's descriptor */
  uint8_t bytes, flags, lane, verb;
} mark;

typedef struct cell {
  mark write, others[OTHERS]; /* the last write, and mostly reads */
  uint32_t fenced, barrier;   /* the writer's last release and barrier before it */
  uint8_t value[4];           /* as waves last wrote it */
} cell;

typedef struct page {
  uint64_t number;
  cell cells[PAGE_WORDS];
} page;

/* Of a wave or a whole workgroup: the times before which its accesses are known to others. */
typedef struct horizon {
  uint32_t announced, released;
  uint32_t fenced_at_barrier; /* a wave's; released once its workgroup announces that barrier */
} horizon;

typedef struct {
  uint32_t id, fenced, observed, observed_nearby, acquired;
  uint32_t preceded[2]; /* the writes that its atomics came after, in global memory and in LDS */
  bool has_joined, has_invalidated;
} wave_state;

typedef struct {
  cell *lds;
  uint32_t barrier;
  bool sealed; /* every wave emptied its caches before that barrier */
  wave_state waves[];
} slot_state;

typedef struct {
  page **pages, *last_page;
  uint64_t page_count, page_room;
  horizon *horizons;
  uint32_t time;
  bool has_overflowed;
} dispatch_state;

static dispatch_state *launch(const rukh_view *v) { return v->of_dispatch; }
static slot_state *slot(const rukh_view *v) { return v->of_slot; }
static wave_state *self(const rukh_view *v) { return &slot(v)->waves[v->wave->index]; }

static void advance(uint32_t *time, uint32_t to) {
  if (*time < to) *time = to;
}

static page **bucket_for(page **pages, uint64_t room, uint64_t number) {
  uint64_t n = (number * 0x9e3779b97f4a7c15 >> 32) & (room - 1);
  while (pages[n] && pages[n]->number != number) n = (n + 1) & (room - 1);
  return &pages[n];
}

static cell *global_cell(const rukh_view *v, uint64_t word) {
  dispatch_state *race = launch(v);
  uint64_t number = word / PAGE_WORDS;
  if (race->last_page && race->last_page->number == number)
    return &race->last_page->cells[word % PAGE_WORDS];
  if (2 * race->page_count >= race->page_room) {
    uint64_t room = race->page_room ? 2 * race->page_room : 64;
    page **pages = checked_memory(v, room * sizeof *pages);
    for (uint64_t n = 0; n < race->page_room; n++)
      if (race->pages[n]) *bucket_for(pages, room, race->pages[n]->number) = race->pages[n];
    free(race->pages);
    race->pages = pages;
    race->page_room = room;
  }
  page **found = bucket_for(race->pages, race->page_room, number);
  if (!*found) {
    *found = checked_memory(v, sizeof(page));
    (*found)->number = number;
    race->page_count++;
  }
  race->last_page = *found;
  return &(*found)->cells[word % PAGE_WORDS];
}

static horizon *group_horizon(const rukh_view *v, uint32_t wave) {
  return launch(v)->horizons + (size_t)(wave / RUKH_MAX_GROUP_WAVES) * (v->group_waves + 1);
}

static horizon *wave_horizon(const rukh_view *v, uint32_t wave) {
  return group_horizon(v, wave) + 1 + wave % RUKH_MAX_GROUP_WAVES;
}

static bool same_group(uint32_t a, uint32_t b) {
  return a / RUKH_MAX_GROUP_WAVES == b / RUKH_MAX_GROUP_WAVES;
}

/* The clock stops at its end, and from then on nothing is judged. */
static uint32_t tick(const rukh_view *v) {
  uint32_t *time = &launch(v)->time;
  return *time += *time < UINT32_MAX;
}

static bool is_on(const rukh_view *v) {
  return launch(v)->time < UINT32_MAX && v->groups <= UINT32_MAX / RUKH_MAX_GROUP_WAVES;
}

static void group_begins(const rukh_view *v) {
  if (!is_on(v)) return;
  if (!launch(v)->horizons)
    launch(v)->horizons =
        checked_memory(v, v->groups * (v->group_waves + 1) * sizeof(horizon));
  if (!slot(v)->lds)
    slot(v)->lds = checked_memory(v, (v->wave->lds_bytes + 3) / 4 * sizeof(cell));
  slot(v)->barrier = tick(v);
  slot(v)->sealed = false;
  for (uint32_t n = 0; n < v->wave_count; n++) {
    wave_state *wave = &slot(v)->waves[n];
    *wave = (wave_state){0};
    wave->id = v->group * RUKH_MAX_GROUP_WAVES + n;
  }
}

static void barrier(const rukh_view *v, uint32_t waves) {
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
    group->sealed &= wave->has_invalidated || !(waves >> n & 1);
    wave->has_invalidated = false;
    wave->observed = observed;
    wave->acquired = acquired;
    /* One wave's release also covers what the others did before the barrier that came before it. */
    uint32_t *covered = &wave_horizon(v, wave->id)->fenced_at_barrier;
    advance(covered, wave->fenced);
    if (fenced >= group->barrier) advance(covered, group->barrier);
  }
  group->barrier = tick(v);
}

/* Another wave has synchronised on the word's last write. */
static void announce(const rukh_view *v, const cell *word) {
  horizon *own = wave_horizon(v, word->write.wave), *all = group_horizon(v, word->write.wave);
  advance(&own->announced, word->write.time + 1);
  advance(&own->released, word->fenced);
  advance(&all->announced, word->barrier);
  if (word->fenced >= word->barrier) advance(&all->released, word->barrier);
}

/* A launch that cannot be judged must not pass for a clean one. */
static void report_overflow(const rukh_view *v, const rukh_facts *facts) {
  bool *said = &launch(v)->has_overflowed;
  rukh_side here = side_of(v, facts, first_active_lane(v), RUKH_READS);
  if (!*said) report(v, (rukh_finding){.kind = RUKH_RACES_UNCHECKED, .here = here});
  *said = true;
}

static void instruction(const rukh_view *v, const void *note) {
  const rukh_facts *facts = note;
  uint32_t traits = facts->traits;
  wave_state *wave = self(v);
  if (!is_on(v)) report_overflow(v, facts);
  if (wave->has_joined) wave->observed = wave->observed_nearby = tick(v);
  if (traits & RUKH_RELEASES) wave->fenced = tick(v);
  if (traits & RUKH_ACQUIRES) wave->acquired = wave->observed, wave->has_invalidated = true;
  if (traits & RUKH_STORES) tick(v), tick(v); /* the time between these is the write's alone */
  if ((wave->has_joined = traits & RUKH_JOINS) && is_on(v))
    announce(v, &(cell){.write = {tick(v) - 1, wave->id},
                        .fenced = wave->fenced,
                        .barrier = slot(v)->barrier});
}

static bool happened_before(const rukh_view *v, const rukh_access *a, const mark *now,
                            const mark *earlier) {
  wave_state *wave = self(v);
  uint32_t then = earlier->time;
  if (!then || earlier->wave == wave->id) return true;
  bool nearby = same_group(earlier->wave, wave->id);
  if (nearby && then < slot(v)->barrier) return true;
  if (!nearby && a->memory == RUKH_IN_LDS) return true; /* left by the slot's last workgroup */
  if (then >= (nearby ? wave->observed_nearby : wave->observed)) return false;
  const horizon *own = wave_horizon(v, earlier->wave), *all = group_horizon(v, earlier->wave);
  if (then >= own->announced && then >= all->announced) return false;
  if (nearby || earlier->verb == RUKH_READS) return true;
  /* Only plain writes can linger in a cache, and only plain reads can be served stale data. */
  bool released = earlier->flags & SYNCHRONISES || then < own->released || then < all->released ||
                  (then < all->announced && then < own->fenced_at_barrier);
  return released && (a->verb != RUKH_READS || now->flags & SYNCHRONISES || then < wave->acquired);
}

/* An atomic load or store can be the very instruction that a plain one is. Then it may meet any
 * synchronising access but an accumulating atomic, or a marked store that it reads. */
static bool may_overlap(const mark *a, const mark *b) {
  const mark *plain = a->flags & SYNCHRONISES ? b : a, *other = plain == a ? b : a;
  if (!(other->flags & SYNCHRONISES)) return false;
  if (plain->flags & (SYNCHRONISES | SEEDS_SWAP)) return true;
  if (plain->flags & SURELY_PLAIN && !same_group(a->wave, b->wave)) return false;
  return !(other->flags & ACCUMULATES) && other->verb != RUKH_WRITES;
}

static void accuse(const rukh_view *v, const rukh_access *a, const mark *earlier) {
  uint32_t group = earlier->wave / RUKH_MAX_GROUP_WAVES, x = v->groups_along[0],
           y = v->groups_along[1];
  rukh_finding finding = finding_at(v, RUKH_RACE, a);
  finding.other = (rukh_side){v->descriptor + earlier->place,
                              {group % x, group / x % y, group / x / y},
                              earlier->wave % RUKH_MAX_GROUP_WAVES,
                              earlier->lane,
                              earlier->verb};
  report(v, finding);
}

static void judge(const rukh_view *v, const rukh_access *a, const mark *now, const mark *earlier) {
  if (now->bytes & earlier->bytes && !happened_before(v, a, now, earlier) &&
      !may_overlap(now, earlier))
    accuse(v, a, earlier);
}

/* A coherent load or an atomic meets the word's last write. */
static void synchronise(const rukh_view *v, const rukh_access *a, const mark *now, cell *word) {
  wave_state *wave = self(v);
  mark *write = &word->write;
  bool in_lds = a->memory == RUKH_IN_LDS, own = write->wave == wave->id;
  bool nearby = same_group(write->wave, wave->id);
  if (!own) announce(v, word);
  if (!own && a->verb == RUKH_UPDATES) advance(&wave->preceded[in_lds], write->time + 1);
  if (!facts_of(a)->writes) return; /* the wave learns nothing */
  if (!(now->flags & (ACCUMULATES | SEEDS_SWAP)) && (nearby || !(write->flags & SURELY_PLAIN)))
    write->flags |= SYNCHRONISES; /* it turns out to be a flag */
  uint32_t seen = !own ? write->time + 1 : write->verb == RUKH_UPDATES ? wave->preceded[in_lds] : 0;
  advance(&wave->observed_nearby, seen);
  if (!in_lds) advance(&wave->observed, seen);
  if (!nearby) return;
  wave_state *writer = &slot(v)->waves[write->wave % RUKH_MAX_GROUP_WAVES];
  advance(&wave->observed, writer->observed);
  advance(&wave->acquired, writer->acquired);
}

static void remember(mark *place, const mark *now) {
  bool continues = place->time == now->time && place->wave == now->wave && place->place == now->place;
  uint8_t bytes = continues ? place->bytes : 0;
  *place = *now;
  place->bytes |= bytes;
}

static void read_word(const rukh_view *v, const rukh_access *a, cell *word, const mark *now) {
  if (!(word->write.flags & REDUNDANT)) judge(v, a, now, &word->write);
  const mark *displaced = &word->others[OTHERS - 1];
  if (displaced->verb != RUKH_READS && !((displaced->flags | word->write.flags) & REDUNDANT))
    judge(v, a, now, displaced);
  /* Keep the oldest read that is still unordered, and the newest by another wave. */
  remember(&word->others[!happened_before(v, a, now, &word->others[0])], now);
}

/* With the access's bytes from `at` on. Gives the set of those that differ. */
static uint8_t replace_value(cell *word, const rukh_access *a, uint64_t at) {
  uint8_t changed = 0;
  for (uint32_t n = at % 4, from = at - a->address; n < 4 && from < a->bytes; n++, from++) {
    changed |= (word->value[n] != ((const uint8_t *)a->data)[from]) << n;
    word->value[n] = ((const uint8_t *)a->data)[from];
  }
  return changed;
}

static void write_word(const rukh_view *v, const rukh_access *a, cell *word, mark now, bool is_current,
                       uint8_t changed) {
  /* Waves may all write the one value: whichever order they go in, nothing differs. */
  mark *earlier[] = {&word->write, &word->others[0], &word->others[1]};
  bool repeats = is_current && a->verb == RUKH_WRITES;
  for (int n = 0; repeats && n <= OTHERS; n++)
    if (earlier[n]->verb == RUKH_WRITES && earlier[n]->bytes & now.bytes &&
        !(earlier[n]->bytes & changed) &&
        !happened_before(v, a, &now, earlier[n]))
      now.flags |= REDUNDANT;
  for (int n = 0; n <= OTHERS && !(now.flags & REDUNDANT); n++) judge(v, a, &now, earlier[n]);
  /* Lanes are in lockstep between instructions, but nothing says whose value one store leaves. */
  if (word->write.time == now.time && word->write.lane < now.lane && word->write.bytes & changed &&
      !(now.flags & SYNCHRONISES))
    accuse(v, a, &word->write);
  /* The write that this one displaces still matters if it covers other bytes, or if it is plain,
   * since later atomics race with that and not with this. */
  bool beside = is_current && word->write.bytes & ~now.bytes && word->write.wave != now.wave;
  if (beside || now.flags & REDUNDANT) announce(v, word); /* a reader could not tell it from this */
  if (beside || (is_current && now.flags & ~word->write.flags & SYNCHRONISES))
    word->others[OTHERS - 1] = word->write;
  remember(&word->write, &now);
  word->fenced = self(v)->fenced;
  word->barrier = slot(v)->barrier;
}

static uint8_t flags_for(uint32_t traits, bool in_lds) {
  bool synchronises = traits & (RUKH_ATOMIC | (in_lds ? RUKH_SPINS : RUKH_COHERENT));
  return (synchronises ? SYNCHRONISES : 0) | (traits & RUKH_ACCUMULATES ? ACCUMULATES : 0) |
         (traits & RUKH_SEEDS_SWAP ? SEEDS_SWAP : 0) | (traits & RUKH_SURELY_PLAIN ? SURELY_PLAIN : 0);
}

static void touch_words(const rukh_view *v, const rukh_access *a, mark now) {
  bool in_lds = a->memory == RUKH_IN_LDS;
  if (in_lds && a->address + a->bytes > v->wave->lds_bytes) return;
  now.lane = a->lane;
  for (uint64_t at = a->address, end = at + a->bytes; at < end; at = (at | 3) + 1) {
    uint32_t bytes = end - at < 4 ? end - at : 4;
    now.bytes = ((1 << bytes) - 1) << at % 4 & 0xf;
    cell *word = in_lds ? &slot(v)->lds[at / 4] : global_cell(v, at / 4);
    bool is_current = word->write.time && (!in_lds || same_group(word->write.wave, now.wave));
    if (is_current && now.flags & SYNCHRONISES && a->verb != RUKH_WRITES)
      synchronise(v, a, &now, word);
    if (a->verb == RUKH_READS)
      read_word(v, a, word, &now);
    else
      write_word(v, a, word, now, is_current, replace_value(word, a, at));
  }
}

static void access(const rukh_view *v, const rukh_access *a, const rukh_access *end) {
  if (a->memory == RUKH_IN_SCRATCH || !is_on(v)) return;
  mark now = {.time = launch(v)->time - (a->verb != RUKH_READS),
              .wave = self(v)->id,
              .place = facts_of(a)->pc - v->descriptor,
              .flags = flags_for(facts_of(a)->traits, a->memory == RUKH_IN_LDS),
              .verb = a->verb};
  for (; a < end; a++) touch_words(v, a, now);
}

static void slot_ends(void *of_slot, uint32_t group_waves) { free(((slot_state *)of_slot)->lds); }

static void dispatch_ends(void *of_dispatch) {
  dispatch_state *race = of_dispatch;
  for (uint64_t n = 0; n < race->page_room; n++) free(race->pages[n]);
  free(race->pages);
  free(race->horizons);
}

rukh_observer race_check = {
    .dispatch_bytes = sizeof(dispatch_state),
    .slot_bytes = sizeof(slot_state),
    .slot_bytes_for_each_wave = sizeof(wave_state),
    .group_begins = group_begins,
    .instruction = instruction,
    .access = access,
    .barrier = barrier,
    .slot_ends = slot_ends,
    .dispatch_ends = dispatch_ends,
};
