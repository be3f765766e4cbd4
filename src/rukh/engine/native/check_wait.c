/* Registers and LDS used before a wait shows that the load into them has finished. */
#include "checks.h"

/* The last load straight to a word of LDS. */
typedef struct arrival {
  const rukh_record *load;
  uint32_t number;
  uint8_t wave, lane;
} arrival;

static bool is_after(uint32_t number, uint32_t other) { return (int32_t)(number - other) > 0; }

static void group_begins(worker *w) {
  for (uint32_t n = 0; n < w->seat->wave_count; n++) {
    checked_wave *wave = &w->seat->checked->waves[n];
    memcpy(wave->wait.completed, wave->wait.issued, sizeof wave->wait.issued);
    wave->wait.issued_at_barrier = wave->wait.completed_at_barrier =
        wave->wait.issued[RUKH_VECTOR_LOADS];
  }
}

static void use(worker *w, const rukh_record *record, uint32_t location, enum rukh_verb verb) {
  checked_wave *wave = checked(w);
  __auto_type state = &wave->wait.of_register[location];
  if (!state->load || !is_after(state->number, wave->wait.completed[state->counter])) return;
  /* Loads of one kind land in order, so a second may fill the register, or its other half. */
  const rukh_facts *facts = record->facts;
  bool queued_behind = state->counter != RUKH_SCALAR_LOADS && facts->counted >> state->counter & 1;
  for (uint32_t n = 0; queued_behind && n < facts->writes; n++)
    if (facts->locations[facts->reads + n] == location) return;
  uint32_t lane = first_active_lane(w);
  report(w, (rukh_finding){.kind = RUKH_MISSING_WAIT,
                           .here = side_of(w, record, lane, verb),
                           .other = side_of(w, state->load, lane, RUKH_WRITES),
                           .memory = RUKH_IN_REGISTER,
                           .address = location});
  state->load = NULL;
}

static void expect(checked_wave *wave, const rukh_record *load, uint32_t counter) {
  const rukh_facts *facts = load->facts;
  for (uint32_t n = 0; n < facts->writes; n++) {
    __auto_type state = &wave->wait.of_register[facts->locations[facts->reads + n]];
    state->load = load;
    state->counter = counter;
    state->number = wave->wait.issued[counter];
  }
}

static void instruction(worker *w, const rukh_record *record) {
  checked_wave *wave = checked(w);
  const rukh_facts *facts = record->facts;
  for (uint32_t n = 0; n < facts->reads + facts->writes; n++)
    use(w, record, facts->locations[n] & ~RUKH_COMPUTED_ON,
        n < facts->reads ? RUKH_READS : RUKH_WRITES);
  for (uint32_t counter = 0; counter < RUKH_COUNTERS; counter++) {
    uint32_t allowed = facts->waits[counter], issued = wave->wait.issued[counter];
    bool tells = allowed != RUKH_NO_WAIT && (counter != RUKH_SCALAR_LOADS || !allowed);
    if (tells && issued - wave->wait.completed[counter] > allowed)
      wave->wait.completed[counter] = issued - allowed;
    wave->wait.issued[counter] += facts->counted >> counter & 1;
  }
  if (facts->counted) expect(wave, record, __builtin_ctz(facts->counted));
}

static void barrier(worker *w, uint32_t waves) {
  for (uint32_t n = 0; n < w->seat->wave_count; n++) {
    __auto_type wave = &w->seat->checked->waves[n].wait;
    wave->issued_at_barrier = wave->issued[RUKH_VECTOR_LOADS];
    wave->completed_at_barrier =
        waves >> n & 1 ? wave->completed[RUKH_VECTOR_LOADS] : wave->issued_at_barrier;
  }
}

/* Another wave's load must be waited for before the barrier. With no barrier it is a race. */
static bool is_awaited(const worker *w, const arrival *word) {
  __auto_type loader = &w->seat->checked->waves[word->wave].wait;
  if (word->wave == w->wave->index)
    return !is_after(word->number, loader->completed[RUKH_VECTOR_LOADS]);
  return !is_after(word->number, loader->completed_at_barrier) ||
         is_after(word->number, loader->issued_at_barrier);
}

static void follow_lds(worker *w, const access_event *a) {
  arrival **words = &w->seat->checked->wait.lds;
  bool arrives = a->verb == RUKH_WRITES && a->record->facts->traits & RUKH_LOADS &&
                 a->record->facts->counted >> RUKH_VECTOR_LOADS & 1;
  if (arrives && !*words) *words = checked_memory(w, w->wave->lds_bytes / 4 * sizeof **words);
  if (!*words || a->address + a->bytes > w->wave->lds_bytes) return;
  for (uint64_t at = a->address / 4; 4 * at < a->address + a->bytes; at++) {
    arrival *word = *words + at;
    if (arrives) {
      uint32_t number = checked(w)->wait.issued[RUKH_VECTOR_LOADS];
      *word = (arrival){a->record, number, w->wave->index, a->lane};
    } else if (word->load && !is_awaited(w, word)) {
      rukh_finding finding = finding_at(w, RUKH_MISSING_WAIT, a);
      finding.other = side_of(w, word->load, word->lane, RUKH_WRITES);
      finding.other.wave = word->wave;
      return report(w, finding);
    }
  }
}

static void access(worker *w, const access_event *a) {
  if (a->memory != RUKH_IN_LDS) return;
  follow_lds(w, a);
  /* A flat load is counted twice, and its data arrives by way of the memory that it reaches. */
  if (a->record->facts->counted >> RUKH_LDS_ACCESSES & 1)
    expect(checked(w), a->record, RUKH_LDS_ACCESSES);
}

static void seat_ends(seat *s) { free(s->checked->wait.lds); }

const plugin wait_check = {RUKH_CHECK_WAIT, group_begins, instruction, access, barrier, seat_ends};
