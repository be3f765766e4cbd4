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
enum { SYNCHRONISES = 1, ACCUMULATES = 2, REDUNDANT = 4, GUESSES = 8, SURELY_PLAIN = 16 };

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

static void advance(uint32_t *time, uint32_t to) {
  if (*time < to) *time = to;
}

static page **slot_for(page **pages, uint64_t room, uint64_t number) {
  uint64_t n = (number * 0x9e3779b97f4a7c15 >> 32) & (room - 1);
  while (pages[n] && pages[n]->number != number) n = (n + 1) & (room - 1);
  return &pages[n];
}

static cell *global_cell(worker *w, uint64_t word) {
  __auto_type race = &w->seat->job->checked->race;
  uint64_t number = word / PAGE_WORDS;
  if (race->last_page && race->last_page->number == number)
    return &race->last_page->cells[word % PAGE_WORDS];
  if (2 * race->page_count >= race->page_room) {
    uint64_t room = race->page_room ? 2 * race->page_room : 64;
    page **pages = checked_memory(w, room * sizeof *pages);
    for (uint64_t n = 0; n < race->page_room; n++)
      if (race->pages[n]) *slot_for(pages, room, race->pages[n]->number) = race->pages[n];
    free(race->pages);
    race->pages = pages;
    race->page_room = room;
  }
  page **slot = slot_for(race->pages, race->page_room, number);
  if (!*slot) {
    *slot = checked_memory(w, sizeof(page));
    (*slot)->number = number;
    race->page_count++;
  }
  race->last_page = *slot;
  return &(*slot)->cells[word % PAGE_WORDS];
}

static horizon *group_horizon(const worker *w, uint32_t wave) {
  const job *job = w->seat->job;
  return job->checked->race.horizons + (size_t)(wave / MAX_GROUP_WAVES) * (job->group_waves + 1);
}

static horizon *wave_horizon(const worker *w, uint32_t wave) {
  return group_horizon(w, wave) + 1 + wave % MAX_GROUP_WAVES;
}

static bool same_group(uint32_t a, uint32_t b) {
  return a / MAX_GROUP_WAVES == b / MAX_GROUP_WAVES;
}

/* The clock stops at its end, and from then on nothing is judged. */
static uint32_t tick(worker *w) {
  uint32_t *time = &w->seat->job->checked->race.time;
  return *time += *time < UINT32_MAX;
}

static bool is_on(const worker *w) {
  const job *job = w->seat->job;
  return job->checked->race.time < UINT32_MAX && job->groups <= UINT32_MAX / MAX_GROUP_WAVES;
}

static void group_begins(worker *w) {
  seat *s = w->seat;
  job *job = s->job;
  if (!is_on(w)) return;
  if (!job->checked->race.horizons)
    job->checked->race.horizons =
        checked_memory(w, job->groups * (job->group_waves + 1) * sizeof(horizon));
  if (!s->checked->race.lds)
    s->checked->race.lds = checked_memory(w, (w->wave->lds_bytes + 3) / 4 * sizeof(cell));
  s->checked->race.barrier = tick(w);
  s->checked->race.sealed = false;
  for (uint32_t n = 0; n < s->wave_count; n++) {
    checked_wave *wave = &s->checked->waves[n];
    memset(&wave->race, 0, sizeof wave->race);
    wave->race.id = (s->next_group - 1) * MAX_GROUP_WAVES + n;
  }
}

static void barrier(worker *w, uint32_t waves) {
  if (!is_on(w)) return;
  checked_group *group = w->seat->checked;
  uint32_t observed = 0, acquired = 0, fenced = 0;
  for (uint32_t n = 0; n < w->seat->wave_count; n++) {
    advance(&observed, group->waves[n].race.observed);
    advance(&acquired, group->waves[n].race.acquired);
    advance(&fenced, group->waves[n].race.fenced);
  }
  /* ROCm's grid barrier empties the caches before it waits, and waits between two barriers. */
  if (group->race.sealed) acquired = observed;
  group->race.sealed = true;
  for (uint32_t n = 0; n < w->seat->wave_count; n++) {
    __auto_type wave = &group->waves[n].race;
    group->race.sealed &= wave->has_invalidated || !(waves >> n & 1);
    wave->has_invalidated = false;
    wave->observed = observed;
    wave->acquired = acquired;
    /* One wave's release also covers what the others did before the barrier that came before it. */
    uint32_t *covered = &wave_horizon(w, wave->id)->fenced_at_barrier;
    advance(covered, wave->fenced);
    if (fenced >= group->race.barrier) advance(covered, group->race.barrier);
  }
  group->race.barrier = tick(w);
}

/* Another wave has synchronised on the word's last write. */
static void announce(worker *w, const cell *word) {
  horizon *own = wave_horizon(w, word->write.wave), *all = group_horizon(w, word->write.wave);
  advance(&own->announced, word->write.time + 1);
  advance(&own->released, word->fenced);
  advance(&all->announced, word->barrier);
  if (word->fenced >= word->barrier) advance(&all->released, word->barrier);
}

/* A launch that cannot be judged must not pass for a clean one. */
static void give_up(worker *w, const rukh_record *record) {
  bool *said = &w->seat->job->checked->race.has_given_up;
  rukh_side here = side_of(w, record, first_active_lane(w), RUKH_READS);
  if (!*said) report(w, (rukh_finding){.kind = RUKH_RACES_UNCHECKED, .here = here});
  *said = true;
}

static void instruction(worker *w, const rukh_record *record) {
  uint32_t traits = record->facts->traits;
  __auto_type wave = &checked(w)->race;
  if (!is_on(w)) give_up(w, record);
  if (wave->has_joined) wave->observed = wave->observed_nearby = tick(w);
  if (traits & RUKH_RELEASES) wave->fenced = tick(w);
  if (traits & RUKH_ACQUIRES) wave->acquired = wave->observed, wave->has_invalidated = true;
  if (traits & RUKH_STORES) tick(w), tick(w); /* the time between these is the write's alone */
  if ((wave->has_joined = traits & RUKH_JOINS) && is_on(w))
    announce(w, &(cell){.write = {tick(w) - 1, wave->id},
                        .fenced = wave->fenced,
                        .barrier = w->seat->checked->race.barrier});
}

static bool happened_before(const worker *w, const access_event *a, const mark *now,
                            const mark *earlier) {
  __auto_type wave = &checked(w)->race;
  uint32_t then = earlier->time;
  if (!then || earlier->wave == wave->id) return true;
  bool nearby = same_group(earlier->wave, wave->id);
  if (nearby && then < w->seat->checked->race.barrier) return true;
  if (!nearby && a->memory == RUKH_IN_LDS) return true; /* left by the seat's last workgroup */
  if (then >= (nearby ? wave->observed_nearby : wave->observed)) return false;
  const horizon *own = wave_horizon(w, earlier->wave), *all = group_horizon(w, earlier->wave);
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
  if (plain->flags & (SYNCHRONISES | GUESSES)) return true;
  if (plain->flags & SURELY_PLAIN && !same_group(a->wave, b->wave)) return false;
  return !(other->flags & ACCUMULATES) && other->verb != RUKH_WRITES;
}

static void accuse(worker *w, const access_event *a, const mark *earlier) {
  const job *job = w->seat->job;
  uint32_t group = earlier->wave / MAX_GROUP_WAVES, x = job->groups_along[0],
           y = job->groups_along[1];
  rukh_finding finding = finding_at(w, RUKH_RACE, a);
  finding.other = (rukh_side){job->dispatch->kernel->descriptor + earlier->place,
                              {group % x, group / x % y, group / x / y},
                              earlier->wave % MAX_GROUP_WAVES,
                              earlier->lane,
                              earlier->verb};
  report(w, finding);
}

static void judge(worker *w, const access_event *a, const mark *now, const mark *earlier) {
  if (now->bytes & earlier->bytes && !happened_before(w, a, now, earlier) &&
      !may_overlap(now, earlier))
    accuse(w, a, earlier);
}

/* A coherent load or an atomic meets the word's last write. */
static void synchronise(worker *w, const access_event *a, const mark *now, cell *word) {
  __auto_type wave = &checked(w)->race;
  mark *write = &word->write;
  bool in_lds = a->memory == RUKH_IN_LDS, own = write->wave == wave->id;
  bool nearby = same_group(write->wave, wave->id);
  if (!own) announce(w, word);
  if (!own && a->verb == RUKH_UPDATES) advance(&wave->preceded[in_lds], write->time + 1);
  if (!a->record->facts->writes) return; /* the wave learns nothing */
  if (!(now->flags & (ACCUMULATES | GUESSES)) && (nearby || !(write->flags & SURELY_PLAIN)))
    write->flags |= SYNCHRONISES; /* it turns out to be a flag */
  uint32_t seen = !own ? write->time + 1 : write->verb == RUKH_UPDATES ? wave->preceded[in_lds] : 0;
  advance(&wave->observed_nearby, seen);
  if (!in_lds) advance(&wave->observed, seen);
  if (!nearby) return;
  __auto_type writer = &w->seat->checked->waves[write->wave % MAX_GROUP_WAVES].race;
  advance(&wave->observed, writer->observed);
  advance(&wave->acquired, writer->acquired);
}

static void note(mark *slot, const mark *now) {
  bool continues = slot->time == now->time && slot->wave == now->wave && slot->place == now->place;
  uint8_t bytes = continues ? slot->bytes : 0;
  *slot = *now;
  slot->bytes |= bytes;
}

static void read_word(worker *w, const access_event *a, cell *word, const mark *now) {
  if (!(word->write.flags & REDUNDANT)) judge(w, a, now, &word->write);
  const mark *displaced = &word->others[OTHERS - 1];
  if (displaced->verb != RUKH_READS && !((displaced->flags | word->write.flags) & REDUNDANT))
    judge(w, a, now, displaced);
  /* Keep the oldest read that is still unordered, and the newest by another wave. */
  note(&word->others[!happened_before(w, a, now, &word->others[0])], now);
}

/* With the access's bytes from `at` on. Gives the set of those that differ. */
static uint8_t replace_value(cell *word, const access_event *a, uint64_t at) {
  uint8_t changed = 0;
  for (uint32_t n = at % 4, from = at - a->address; n < 4 && from < a->bytes; n++, from++) {
    changed |= (word->value[n] != ((const uint8_t *)a->data)[from]) << n;
    word->value[n] = ((const uint8_t *)a->data)[from];
  }
  return changed;
}

static void write_word(worker *w, const access_event *a, cell *word, mark now, bool is_current,
                       uint8_t changed) {
  /* Waves may all write the one value: whichever order they go in, nothing differs. */
  mark *earlier[] = {&word->write, &word->others[0], &word->others[1]};
  bool repeats = is_current && a->verb == RUKH_WRITES;
  for (int n = 0; repeats && n <= OTHERS; n++)
    if (earlier[n]->verb == RUKH_WRITES && earlier[n]->bytes & now.bytes &&
        !(earlier[n]->bytes & changed) &&
        !happened_before(w, a, &now, earlier[n]))
      now.flags |= REDUNDANT;
  for (int n = 0; n <= OTHERS && !(now.flags & REDUNDANT); n++) judge(w, a, &now, earlier[n]);
  /* Lanes are in lockstep between instructions, but nothing says whose value one store leaves. */
  if (word->write.time == now.time && word->write.lane < now.lane && word->write.bytes & changed &&
      !(now.flags & SYNCHRONISES))
    accuse(w, a, &word->write);
  /* The write that this one displaces still matters if it covers other bytes, or if it is plain,
   * since later atomics race with that and not with this. */
  bool beside = is_current && word->write.bytes & ~now.bytes && word->write.wave != now.wave;
  if (beside || now.flags & REDUNDANT) announce(w, word); /* a reader could not tell it from this */
  if (beside || (is_current && now.flags & ~word->write.flags & SYNCHRONISES))
    word->others[OTHERS - 1] = word->write;
  note(&word->write, &now);
  word->fenced = checked(w)->race.fenced;
  word->barrier = w->seat->checked->race.barrier;
}

static uint8_t flags_for(uint32_t traits, bool in_lds) {
  bool synchronises = traits & (RUKH_ATOMIC | (in_lds ? RUKH_SPINS : RUKH_COHERENT));
  return (synchronises ? SYNCHRONISES : 0) | (traits & RUKH_ACCUMULATES ? ACCUMULATES : 0) |
         (traits & RUKH_GUESSES ? GUESSES : 0) | (traits & RUKH_SURELY_PLAIN ? SURELY_PLAIN : 0);
}

static void access(worker *w, const access_event *a) {
  bool in_lds = a->memory == RUKH_IN_LDS;
  if (a->memory == RUKH_IN_SCRATCH || !is_on(w)) return;
  if (in_lds && a->address + a->bytes > w->wave->lds_bytes) return;
  mark now = {.time = w->seat->job->checked->race.time - (a->verb != RUKH_READS),
              .wave = checked(w)->race.id,
              .place = a->record->pc - dispatch_of(w)->kernel->descriptor,
              .flags = flags_for(a->record->facts->traits, in_lds),
              .lane = a->lane,
              .verb = a->verb};
  for (uint64_t at = a->address, end = at + a->bytes; at < end; at = (at | 3) + 1) {
    uint32_t bytes = end - at < 4 ? end - at : 4;
    now.bytes = ((1 << bytes) - 1) << at % 4 & 0xf;
    cell *word = in_lds ? &w->seat->checked->race.lds[at / 4] : global_cell(w, at / 4);
    bool is_current = word->write.time && (!in_lds || same_group(word->write.wave, now.wave));
    if (is_current && now.flags & SYNCHRONISES && a->verb != RUKH_WRITES)
      synchronise(w, a, &now, word);
    if (a->verb == RUKH_READS)
      read_word(w, a, word, &now);
    else
      write_word(w, a, word, now, is_current, replace_value(word, a, at));
  }
}

static void seat_ends(seat *s) { free(s->checked->race.lds); }

static void job_ends(job *job) {
  __auto_type race = &job->checked->race;
  for (uint64_t n = 0; n < race->page_room; n++) free(race->pages[n]);
  free(race->pages);
  free(race->horizons);
}

const plugin race_check = {RUKH_CHECK_RACE, group_begins, instruction, access,
                           barrier,         seat_ends,    job_ends};
