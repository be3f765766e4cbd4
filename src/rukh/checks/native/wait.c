/* Registers and LDS used before a wait shows that the load into them has finished.
 *
 * Most loads are awaited on every path, as their notes say. A wave's counters are followed only
 * while it has another load in flight. */
#include "checks.h"

/* The last load straight to a word of LDS. */
typedef struct arrival {
  const rukh_facts *load;
  uint32_t number;
  uint8_t wave, lane, counter;
} arrival;

typedef struct {
  const rukh_facts *load;
  uint32_t number, counter;
} awaited;

typedef struct {
  uint32_t issued[RUKH_COUNTERS], completed[RUKH_COUNTERS];
  uint32_t doubtful[RUKH_COUNTERS]; /* the number of the last that is not surely awaited */
  uint32_t issued_at_barrier[RUKH_COUNTERS], completed_at_barrier[RUKH_COUNTERS];
  awaited of_register[RUKH_LOCATIONS][2]; /* each half */
} wave_state;

typedef struct {
  arrival *lds; /* null until something is loaded straight to LDS */
  wave_state waves[];
} slot_state;

static slot_state *slot(const rukh_view *v) { return v->of_slot; }
static wave_state *own(const rukh_view *v) { return &slot(v)->waves[v->wave->index]; }

static void hear_all_accesses(const rukh_view *v) {
  v->engine->ignore_loads(v, 0, 0);
  for (uint32_t n = 0; n < v->group_waves; n++) watchers_of(v->waves[n])[RUKH_ALL_ACCESSES] |= v->own_bit;
}

static void group_begins(const rukh_view *v) {
  if (!slot(v)->lds) v->engine->ignore_loads(v, 0, UINT32_MAX);
  for (uint32_t n = 0; n < v->wave_count; n++) {
    wave_state *wave = &slot(v)->waves[n];
    memcpy(wave->completed, wave->issued, sizeof wave->issued);
    memcpy(wave->issued_at_barrier, wave->issued, sizeof wave->issued);
    memcpy(wave->completed_at_barrier, wave->issued, sizeof wave->issued);
  }
}

static inline bool is_pending(const wave_state *wave, const awaited *half) {
  return half->load && is_after(half->number, wave->completed[half->counter]);
}

static void use(const rukh_view *v, const rukh_facts *facts, uint32_t n) {
  wave_state *wave = own(v);
  uint32_t used = facts->locations[n], location = used & RUKH_LOCATION_BITS;
  awaited *halves = wave->of_register[location];
  awaited *half = used & RUKH_LOW_HALF && is_pending(wave, halves) ? halves : halves + 1;
  if (half != halves && !(used & RUKH_HIGH_HALF && is_pending(wave, half))) return;
  /* Most loads land in order with those of their kind, so a second may fill the register. */
  bool queued_behind = !(facts->traits & RUKH_OVERTAKES) && facts->counted >> half->counter & 1;
  for (uint32_t each = 0; queued_behind && each < facts->writes; each++)
    if ((facts->locations[facts->reads + each] & RUKH_LOCATION_BITS) == location) return;
  uint32_t lane = first_active_lane(v);
  report(v, (rukh_finding){.kind = RUKH_MISSING_WAIT,
                           .here = side_of(v, facts->place, lane, n < facts->reads ? RUKH_READS : RUKH_WRITES),
                           .other = side_of(v, half->load->place, lane, RUKH_WRITES),
                           .memory = RUKH_IN_REGISTER,
                           .address = location,
                           .size = registers_in_file(v->startup, 0)});
  halves[0].load = halves[1].load = NULL;
}

static void expect(const rukh_view *v, const rukh_facts *facts, uint32_t counter) {
  wave_state *wave = own(v);
  awaited load = {facts, wave->issued[counter], counter};
  for (uint32_t n = 0; n < facts->writes; n++) {
    uint32_t written = facts->locations[facts->reads + n];
    awaited *halves = wave->of_register[written & RUKH_LOCATION_BITS];
    watch_register(v, written & RUKH_LOCATION_BITS);
    if (written & RUKH_LOW_HALF) halves[0] = load;
    if (written & RUKH_HIGH_HALF) halves[1] = load;
  }
}

static void instruction(const rukh_view *v, const void *note) {
  wave_state *wave = own(v);
  const rukh_facts *facts = note;
  for (uint32_t n = 0; n < facts->reads + facts->writes; n++) {
    uint32_t location = facts->locations[n] & RUKH_LOCATION_BITS;
    if (!is_watched(v, location)) continue;
    const awaited *halves = wave->of_register[location];
    if (is_pending(wave, halves) || is_pending(wave, halves + 1))
      use(v, facts, n);
    else
      unwatch_register(v, location);
  }
  uint8_t waits = RUKH_NO_WAIT;
  for (uint32_t counter = 0; counter < RUKH_COUNTERS; counter++) waits &= facts->waits[counter];
  bool is_doubtful = facts->counted && !(facts->traits & RUKH_SURELY_AWAITED);
  bool counts = facts->counted || waits != RUKH_NO_WAIT;
  if (!is_doubtful && !(counts && is_watched(v, RUKH_COUNTING))) return;
  if (facts->counted >> RUKH_TENSORS && v->wave->scalars[RUKH_COPY_PROGRESS]) return; /* it repeats */
  unwatch_register(v, RUKH_COUNTING);
  for (uint32_t counter = 0; counter < RUKH_COUNTERS; counter++) {
    uint32_t allowed = facts->waits[counter], issued = wave->issued[counter];
    bool tells = allowed != RUKH_NO_WAIT && (counter != RUKH_SCALAR_LOADS || !allowed);
    if (tells && issued - wave->completed[counter] > allowed)
      wave->completed[counter] = issued - allowed;
    if (facts->counted >> counter & 1) {
      wave->issued[counter]++;
      if (is_doubtful) wave->doubtful[counter] = wave->issued[counter];
    }
    if (is_after(wave->doubtful[counter], wave->completed[counter])) watch_register(v, RUKH_COUNTING);
  }
  if (is_doubtful) expect(v, facts, __builtin_ctz(facts->counted));
}

static void barrier(const rukh_view *v, uint32_t waves) {
  for (uint32_t n = 0; n < v->wave_count; n++) {
    wave_state *wave = &slot(v)->waves[n];
    memcpy(wave->issued_at_barrier, wave->issued, sizeof wave->issued);
    memcpy(wave->completed_at_barrier, waves >> n & 1 ? wave->completed : wave->issued,
           sizeof wave->issued);
  }
}

/* Another wave's load must be waited for before the barrier. With no barrier it is a race. */
static bool is_awaited(const rukh_view *v, const arrival *word) {
  wave_state *loader = &slot(v)->waves[word->wave];
  if (word->wave == v->wave->index)
    return !is_after(word->number, loader->completed[word->counter]);
  return !is_after(word->number, loader->completed_at_barrier[word->counter]) ||
         is_after(word->number, loader->issued_at_barrier[word->counter]);
}

static void follow_lds(const rukh_view *v, const rukh_access *a, const rukh_run *run, uint32_t lane,
                       bool arrives) {
  uint64_t address = address_in(run, lane);
  if (address + run->each > v->wave->lds_bytes) return;
  for (uint64_t at = address / 4; 4 * at < address + run->each; at++) {
    arrival *word = slot(v)->lds + at;
    if (arrives) {
      uint32_t counter = __builtin_ctz(facts_of(a)->counted);
      *word = (arrival){a->note, own(v)->issued[counter], v->wave->index, lane, counter};
    } else if (word->load && !is_awaited(v, word)) {
      rukh_finding finding = finding_at(v, RUKH_MISSING_WAIT, a, run, lane);
      finding.other = side_of(v, word->load->place, word->lane, RUKH_WRITES);
      finding.other.wave = word->wave;
      return report(v, finding);
    }
  }
}

static void access(const rukh_view *v, rukh_access *a) {
  if (a->memory != RUKH_IN_LDS) return;
  arrival **words = &slot(v)->lds;
  uint32_t counted = facts_of(a)->counted;
  bool arrives = a->verb == RUKH_WRITES && facts_of(a)->traits & RUKH_LOADS &&
                 counted & (1 << RUKH_VECTOR_LOADS | 1 << RUKH_COPIES | 1 << RUKH_TENSORS);
  if (a->verb == RUKH_UPDATES && counted >> RUKH_COPIES) { /* a barrier in LDS tells of the copies */
    wave_state *wave = own(v);
    uint32_t counter = __builtin_ctz(counted);
    wave->completed[counter] = wave->completed_at_barrier[counter] = wave->issued[counter];
  }
  if (arrives && !*words) {
    *words = checked_memory(v, v->wave->lds_bytes / 4 * sizeof **words);
    hear_all_accesses(v);
  }
  if (*words)
    EACH_RUN(run, a)
      for (uint32_t lane = run->lane; lane < run->lane + run->lanes; lane++)
        follow_lds(v, a, run, lane, arrives);
  /* A flat load is counted twice, and its data arrives by way of the memory that it reaches. */
  if (facts_of(a)->counted == (1 << RUKH_LDS_ACCESSES | 1 << RUKH_VECTOR_LOADS))
    expect(v, a->note, RUKH_LDS_ACCESSES);
}

static void slot_ends(void *of_slot, uint32_t group_waves) { free(((slot_state *)of_slot)->lds); }

rukh_observer wait_check = {
    .slot_bytes = sizeof(slot_state),
    .slot_bytes_for_each_wave = sizeof(wave_state),
    .lists_runs = true,
    .group_begins = group_begins,
    .instruction = instruction,
    .access = access,
    .barrier = barrier,
    .slot_ends = slot_ends,
};
