/* Registers used before a wait shows that the load into them has finished. */
#include "checks.h"

static void group_begins(worker *w) {
  for (uint32_t n = 0; n < w->seat->wave_count; n++) {
    checked_wave *wave = &w->seat->checked->waves[n];
    memcpy(wave->wait.completed, wave->wait.issued, sizeof wave->wait.issued);
  }
}

static void use(worker *w, const rukh_record *record, uint32_t location, enum rukh_verb verb) {
  checked_wave *wave = checked(w);
  __auto_type state = &wave->wait.of_register[location];
  if (!state->load || (int32_t)(state->number - wave->wait.completed[state->counter]) <= 0) return;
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

/* A flat load is counted twice, and its data arrives by way of the memory that it reaches. */
static void access(worker *w, const access_event *a) {
  if (a->memory == RUKH_IN_LDS && a->record->facts->counted >> RUKH_LDS_ACCESSES & 1)
    expect(checked(w), a->record, RUKH_LDS_ACCESSES);
}

const plugin wait_check = {RUKH_CHECK_WAIT, .group_begins = group_begins,
                           .instruction = instruction, .access = access};
