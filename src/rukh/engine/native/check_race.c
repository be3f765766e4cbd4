/* Accesses by two waves of one dispatch, at least one a write, that nothing orders.
 *
 * One thread runs everything, so one clock can stand in for vector clocks. Each wave has the time
 * up to which its own accesses have been published, by a release and then a write that may be a
 * flag, and the time up to which it has observed others', by reading a flag. That admits every real
 * chain of synchronisation, at a fixed cost for each word and wave; it misses a race only between
 * waves that each synchronise with someone else at just the right point. */
#include "checks.h"

enum { PAGE_WORDS = 1024, OTHERS = 2 };
enum { SYNCHRONISES = 1, ACCUMULATES = 2, REDUNDANT = 4 };

typedef struct {
  uint32_t time, wave; /* the time is 0 if there is no access */
  int32_t place;       /* of the instruction, from the kernel's descriptor */
  uint8_t bytes, flags, lane, verb;
} mark;

typedef struct cell {
  mark write, others[OTHERS]; /* the last write, and mostly reads */
} cell;

typedef struct page {
  uint64_t number;
  cell cells[PAGE_WORDS];
} page;

static uint32_t later(uint32_t a, uint32_t b) { return a > b ? a : b; }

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
  if (!job->checked->race.published)
    job->checked->race.published = checked_memory(w, 4 * job->groups * MAX_GROUP_WAVES);
  if (!s->checked->race.lds)
    s->checked->race.lds = checked_memory(w, (w->wave->lds_bytes + 3) / 4 * sizeof(cell));
  s->checked->race.barrier = tick(w);
  for (uint32_t n = 0; n < s->wave_count; n++) {
    checked_wave *wave = &s->checked->waves[n];
    memset(&wave->race, 0, sizeof wave->race);
    wave->race.id = (s->next_group - 1) * MAX_GROUP_WAVES + n;
  }
}

static void barrier(worker *w, uint32_t waves) {
  checked_group *group = w->seat->checked;
  uint32_t observed = 0, acquired = 0;
  group->race.barrier = tick(w);
  for (uint32_t n = 0; n < w->seat->wave_count; n++) {
    observed = later(observed, group->waves[n].race.observed);
    acquired = later(acquired, group->waves[n].race.acquired);
  }
  for (uint32_t n = 0; n < w->seat->wave_count; n++) {
    group->waves[n].race.observed = observed;
    group->waves[n].race.acquired = acquired;
    group->waves[n].race.fenced_at_barrier = group->waves[n].race.fenced;
  }
}

/* A write may be a flag. It vouches for what the wave released, and for what the rest of the group
 * did before the last barrier, if they released it or this wave has since. */
static void publish(worker *w) {
  const checked_group *group = w->seat->checked;
  uint32_t *published = w->seat->job->checked->race.published, fenced = checked(w)->race.fenced;
  for (uint32_t n = 0; n < w->seat->wave_count; n++) {
    __auto_type other = &group->waves[n].race;
    uint32_t before =
        fenced >= group->race.barrier ? group->race.barrier : other->fenced_at_barrier;
    published[other->id] =
        later(published[other->id], n == w->wave->index ? later(fenced, before) : before);
  }
}

static void instruction(worker *w, const rukh_record *record) {
  uint32_t traits = record->facts->traits;
  __auto_type wave = &checked(w)->race;
  if (traits & RUKH_RELEASES) wave->fenced = tick(w);
  if (traits & RUKH_ACQUIRES) wave->acquired = wave->observed;
  if (traits & RUKH_STORES) tick(w), tick(w); /* the time between these is the write's alone */
  wave->may_publish = traits & RUKH_STORES;
}

static bool same_group(uint32_t a, uint32_t b) {
  return a / MAX_GROUP_WAVES == b / MAX_GROUP_WAVES;
}

static bool happened_before(const worker *w, const access_event *a, const mark *earlier) {
  __auto_type wave = &checked(w)->race;
  if (!earlier->time || earlier->wave == wave->id) return true;
  if (same_group(earlier->wave, wave->id)) {
    if (earlier->time < later(w->seat->checked->race.barrier, wave->observed_nearby)) return true;
  } else if (a->memory == RUKH_IN_LDS) {
    return true; /* left by the seat's last workgroup */
  }
  if (a->memory == RUKH_IN_LDS) return false;
  /* Only plain writes can linger in a cache, and only plain reads can be served stale data. */
  bool wrote = earlier->verb != RUKH_READS;
  if (wrote && !(earlier->flags & SYNCHRONISES) &&
      earlier->time >= w->seat->job->checked->race.published[earlier->wave])
    return false;
  return earlier->time < (wrote && a->verb == RUKH_READS ? wave->acquired : wave->observed);
}

/* An atomic load or store can be the very instruction that a plain one is, so a plain access may
 * meet any synchronising one but an accumulating atomic, or a marked store that it reads. */
static bool may_overlap(const mark *a, const mark *b) {
  const mark *plain = a->flags & SYNCHRONISES ? b : a, *other = plain == a ? b : a;
  if (plain->flags & SYNCHRONISES) return true;
  if (!(other->flags & SYNCHRONISES) || other->flags & ACCUMULATES) return false;
  return other->verb != RUKH_WRITES;
}

static void judge(worker *w, const access_event *a, const mark *now, const mark *earlier) {
  if (!(now->bytes & earlier->bytes) || may_overlap(now, earlier)) return;
  if (happened_before(w, a, earlier)) return;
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

static void observe(worker *w, const access_event *a, const mark *now, mark *write) {
  __auto_type wave = &checked(w)->race;
  bool own = write->wave == wave->id;
  if (!(now->flags & ACCUMULATES)) write->flags |= SYNCHRONISES; /* it turns out to be a flag */
  /* Its own atomic comes after all the others on that word. */
  if (a->memory == RUKH_IN_GLOBAL && (!own || write->verb == RUKH_UPDATES))
    wave->observed = later(wave->observed, write->time + 1);
  if (!own && same_group(write->wave, wave->id))
    wave->observed_nearby = later(wave->observed_nearby, write->time + 1);
}

static void note(mark *slot, const mark *now) {
  bool continues = slot->time == now->time && slot->wave == now->wave && slot->place == now->place;
  uint8_t bytes = continues ? slot->bytes : 0;
  *slot = *now;
  slot->bytes |= bytes;
}

static void touch(worker *w, const access_event *a, cell *word, mark now) {
  const rukh_facts *facts = a->record->facts;
  bool is_current =
      word->write.time && (a->memory == RUKH_IN_GLOBAL || same_group(word->write.wave, now.wave));
  if (is_current && now.flags & SYNCHRONISES && a->verb != RUKH_WRITES && facts->writes)
    observe(w, a, &now, &word->write);
  if (a->verb == RUKH_READS) {
    if (!(word->write.flags & REDUNDANT)) judge(w, a, &now, &word->write);
    const mark *displaced = &word->others[OTHERS - 1];
    if (displaced->verb != RUKH_READS && !((displaced->flags | word->write.flags) & REDUNDANT))
      judge(w, a, &now, displaced);
    /* Keep the oldest read that is still unordered, and the newest by another wave. */
    note(&word->others[!happened_before(w, a, &word->others[0])], &now);
    return;
  }
  /* Waves may all write the one value: whichever order they go in, nothing differs. */
  mark *earlier[] = {&word->write, &word->others[0], &word->others[1]};
  bool repeats = is_current && !a->changes && a->verb == RUKH_WRITES;
  for (int n = 0; repeats && n <= OTHERS; n++)
    if (earlier[n]->verb == RUKH_WRITES && earlier[n]->bytes & now.bytes &&
        !happened_before(w, a, earlier[n]))
      now.flags |= REDUNDANT;
  for (int n = 0; n <= OTHERS && !(now.flags & REDUNDANT); n++) judge(w, a, &now, earlier[n]);
  /* The write that this one displaces still matters if it covers other bytes, or if it is plain,
   * since later atomics race with that and not with this. */
  bool outlasts = now.flags & ~word->write.flags & SYNCHRONISES ||
                  (word->write.bytes & ~now.bytes && word->write.wave != now.wave);
  if (is_current && outlasts) word->others[OTHERS - 1] = word->write;
  note(&word->write, &now);
}

static void access(worker *w, const access_event *a) {
  if (a->memory == RUKH_IN_SCRATCH || !is_on(w)) return;
  if (a->memory == RUKH_IN_LDS && a->address + a->bytes > w->wave->lds_bytes) return;
  if (a->memory == RUKH_IN_GLOBAL && a->verb != RUKH_READS && checked(w)->race.may_publish) {
    checked(w)->race.may_publish = false;
    publish(w);
  }
  uint32_t traits = a->record->facts->traits;
  bool synchronises =
      traits & RUKH_ATOMIC || traits & (a->memory == RUKH_IN_LDS ? RUKH_SPINS : RUKH_COHERENT);
  mark now = {
      .time = w->seat->job->checked->race.time - (a->verb != RUKH_READS),
      .wave = checked(w)->race.id,
      .place = a->record->pc - dispatch_of(w)->kernel->descriptor,
      .flags = (synchronises ? SYNCHRONISES : 0) | (traits & RUKH_ACCUMULATES ? ACCUMULATES : 0),
      .lane = a->lane,
      .verb = a->verb};
  for (uint64_t at = a->address, end = at + a->bytes; at < end; at = (at | 3) + 1) {
    uint32_t bytes = end - at < 4 ? end - at : 4;
    now.bytes = ((1 << bytes) - 1) << at % 4 & 0xf;
    touch(w, a,
          a->memory == RUKH_IN_LDS ? &w->seat->checked->race.lds[at / 4] : global_cell(w, at / 4),
          now);
  }
}

static void seat_ends(seat *s) { free(s->checked->race.lds); }

static void job_ends(job *job) {
  __auto_type race = &job->checked->race;
  for (uint64_t n = 0; n < race->page_room; n++) free(race->pages[n]);
  free(race->pages);
  free(race->published);
}

const plugin race_check = {RUKH_CHECK_RACE, group_begins, instruction, access,
                           barrier,         seat_ends,    job_ends};
