/* Registers and LDS used before a wait shows that the load into them has finished. */
#include "checks.h"

/* The last load straight to a word of LDS. */
typedef struct arrival {
  const rukh_facts *load;
  uint32_t number;
  uint8_t wave, lane;
} arrival;

typedef struct {
  uint32_t issued[RUKH_COUNTERS], completed[RUKH_COUNTERS];
  uint32_t issued_at_barrier, completed_at_barrier; /* of its vector loads */
  struct {
    const rukh_facts *load;
    uint32_t number, counter;
  } of_register[RUKH_LOCATIONS];
} wave_state;

typedef struct {
  arrival *lds; /* null until something is loaded straight to LDS */
  wave_state waves[];
} slot_state;

static slot_state *slot(const rukh_view *v) { return v->of_slot; }
static wave_state *own(const rukh_view *v) { return &slot(v)->waves[v->wave->index]; }

static bool is_after(uint32_t number, uint32_t other) { return (int32_t)(number - other) > 0; }

static void group_begins(const rukh_view *v) {
  for (uint32_t n = 0; n < v->wave_count; n++) {
    wave_state *wave = &slot(v)->waves[n];
    memcpy(wave->completed, wave->issued, sizeof wave->issued);
    wave->issued_at_barrier = wave->completed_at_barrier =
        wave->issued[RUKH_VECTOR_LOADS];
  }
}

static void use(const rukh_view *v, const rukh_facts *facts, uint32_t location, enum rukh_verb verb) {
  wave_state *wave = own(v);
  __auto_type state = &wave->of_register[location];
  if (!state->load || !is_after(state->number, wave->completed[state->counter])) return;
  /* Loads of one kind land in order, so a second may fill the register, or its other half. */
  bool queued_behind = state->counter != RUKH_SCALAR_LOADS && facts->counted >> state->counter & 1;
  for (uint32_t n = 0; queued_behind && n < facts->writes; n++)
    if (facts->locations[facts->reads + n] == location) return;
  uint32_t lane = first_active_lane(v);
  report(v, (rukh_finding){.kind = RUKH_MISSING_WAIT,
                           .here = side_of(v, facts, lane, verb),
                           .other = side_of(v, state->load, lane, RUKH_WRITES),
                           .memory = RUKH_IN_REGISTER,
                           .address = location});
  state->load = NULL;
}

static void expect(wave_state *wave, const rukh_facts *facts, uint32_t counter) {
  for (uint32_t n = 0; n < facts->writes; n++) {
    __auto_type state = &wave->of_register[facts->locations[facts->reads + n]];
    state->load = facts;
    state->counter = counter;
    state->number = wave->issued[counter];
  }
}

static void instruction(const rukh_view *v, const void *note) {
  wave_state *wave = own(v);
  const rukh_facts *facts = note;
  for (uint32_t n = 0; n < facts->reads + facts->writes; n++)
    use(v, facts, facts->locations[n] & ~RUKH_COMPUTED_ON,
        n < facts->reads ? RUKH_READS : RUKH_WRITES);
  for (uint32_t counter = 0; counter < RUKH_COUNTERS; counter++) {
    uint32_t allowed = facts->waits[counter], issued = wave->issued[counter];
    bool tells = allowed != RUKH_NO_WAIT && (counter != RUKH_SCALAR_LOADS || !allowed);
    if (tells && issued - wave->completed[counter] > allowed)
      wave->completed[counter] = issued - allowed;
    wave->issued[counter] += facts->counted >> counter & 1;
  }
  if (facts->counted) expect(wave, facts, __builtin_ctz(facts->counted));
}

static void barrier(const rukh_view *v, uint32_t waves) {
  for (uint32_t n = 0; n < v->wave_count; n++) {
    wave_state *wave = &slot(v)->waves[n];
    wave->issued_at_barrier = wave->issued[RUKH_VECTOR_LOADS];
    wave->completed_at_barrier =
        waves >> n & 1 ? wave->completed[RUKH_VECTOR_LOADS] : wave->issued_at_barrier;
  }
}

/* Another wave's load must be waited for before the barrier. With no barrier it is a race. */
static bool is_awaited(const rukh_view *v, const arrival *word) {
  wave_state *loader = &slot(v)->waves[word->wave];
  if (word->wave == v->wave->index)
    return !is_after(word->number, loader->completed[RUKH_VECTOR_LOADS]);
  return !is_after(word->number, loader->completed_at_barrier) ||
         is_after(word->number, loader->issued_at_barrier);
}

static void follow_lds(const rukh_view *v, const rukh_access *a) {
  arrival **words = &slot(v)->lds;
  bool arrives = a->verb == RUKH_WRITES && facts_of(a)->traits & RUKH_LOADS &&
                 facts_of(a)->counted >> RUKH_VECTOR_LOADS & 1;
  if (arrives && !*words) *words = checked_memory(v, v->wave->lds_bytes / 4 * sizeof **words);
  if (!*words || a->address + a->bytes > v->wave->lds_bytes) return;
  for (uint64_t at = a->address / 4; 4 * at < a->address + a->bytes; at++) {
    arrival *word = *words + at;
    if (arrives) {
      uint32_t number = own(v)->issued[RUKH_VECTOR_LOADS];
      *word = (arrival){a->note, number, v->wave->index, a->lane};
    } else if (word->load && !is_awaited(v, word)) {
      rukh_finding finding = finding_at(v, RUKH_MISSING_WAIT, a);
      finding.other = side_of(v, word->load, word->lane, RUKH_WRITES);
      finding.other.wave = word->wave;
      return report(v, finding);
    }
  }
}

static void access(const rukh_view *v, const rukh_access *a, const rukh_access *end) {
  if (a->memory != RUKH_IN_LDS) return;
  for (const rukh_access *each = a; each < end; each++) follow_lds(v, each);
  /* A flat load is counted twice, and its data arrives by way of the memory that it reaches. */
  if (facts_of(a)->counted >> RUKH_LDS_ACCESSES & 1)
    expect(own(v), a->note, RUKH_LDS_ACCESSES);
}

static void slot_ends(void *of_slot, uint32_t group_waves) { free(((slot_state *)of_slot)->lds); }

rukh_observer wait_check = {
    .slot_bytes = sizeof(slot_state),
    .slot_bytes_for_each_wave = sizeof(wave_state),
    .group_begins = group_begins,
    .instruction = instruction,
    .access = access,
    .barrier = barrier,
    .slot_ends = slot_ends,
};
