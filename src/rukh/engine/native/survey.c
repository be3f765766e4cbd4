/* The part of the profile that needs whole waves: exec, and how registers differ by lane. */
#include <string.h>

#include "internal.h"

enum { SPACING = 29 }; /* out of step with the waves of a group and the rounds of a loop */

void rukh_survey_add(rukh_survey *s, const rukh_wave *wave) {
  uint64_t all = UINT64_MAX >> (64 - s->wave_size), exec;
  memcpy(&exec, &wave->scalars[RUKH_EXEC], sizeof exec);
  exec &= all;
  int kind = exec != all;
  for (rukh_habit *h = s->habits; exec && h < s->habits + s->count; h++) {
    const uint32_t *lanes = wave->vectors + h->number * s->wave_size;
    for (uint32_t n = 0; n < s->wave_size; n++) {
      h->unlike[kind] |= exec >> n & 1 && lanes[n] != lanes[__builtin_ctzll(exec)];
      h->irregular[kind] |= s->has_steps[kind] && h->steps[kind][n] != lanes[n] - lanes[0];
      h->steps[kind][n] = lanes[n] - lanes[0];
    }
  }
  s->has_steps[kind] |= exec != 0;
  s->execs[s->taken] = exec;
  __atomic_store_n(&s->taken, s->taken + 1, __ATOMIC_RELEASE); /* Python reads a full survey */
}

void survey_pass(rukh_thread *t) {
  AFTER_FOLLOWING_LINKS();
  rukh_survey *s = t->record->survey;
  if (COUNT(s->passed) % SPACING == 0 && !__atomic_exchange_n(&s->busy, 1, __ATOMIC_ACQUIRE)) {
    if (s->taken < RUKH_SURVEYED) rukh_survey_add(s, ((worker *)t)->wave);
    __atomic_store_n(&s->busy, 0, __ATOMIC_RELEASE);
  }
  t->base = (uintptr_t)(PEEK(s->taken) < RUKH_SURVEYED ? s->plain : s->when_full);
}
