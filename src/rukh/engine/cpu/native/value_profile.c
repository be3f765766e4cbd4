/* The part of the profile that needs whole waves: exec, and how registers differ by lane. */
#include "internal.h"

enum { SPACING = 29 }; /* out of step with the waves of a group and the rounds of a loop */

void rukh_value_profile_add(rukh_value_profile *s, const rukh_wave *wave) {
  uint64_t all = UINT64_MAX >> (64 - s->wave_size), exec;
  memcpy(&exec, &wave->scalars[RUKH_EXEC], sizeof exec);
  exec &= all;
  int kind = exec != all;
  for (rukh_register_profile *h = s->registers; exec && h < s->registers + s->count; h++) {
    const uint32_t *lanes = wave->vectors + h->number * s->wave_size;
    for (uint32_t n = 0; n < s->wave_size; n++) {
      h->diverged[kind] |= exec >> n & 1 && lanes[n] != lanes[__builtin_ctzll(exec)];
      h->irregular[kind] |= s->has_steps[kind] && h->steps[kind][n] != lanes[n] - lanes[0];
      h->steps[kind][n] = lanes[n] - lanes[0];
    }
  }
  s->has_steps[kind] |= exec != 0;
  s->execs[s->taken] = exec;
  __atomic_store_n(&s->taken, s->taken + 1, __ATOMIC_RELEASE); /* Python reads a full profile */
}

void value_profile_pass(rukh_thread *t) {
  AFTER_FOLLOWING_LINKS();
  rukh_value_profile *s = t->record->value_profile;
  if (COUNT(s->passed) % SPACING == 0 && !__atomic_exchange_n(&s->busy, 1, __ATOMIC_ACQUIRE)) {
    if (s->taken < RUKH_PROFILED_WAVES) rukh_value_profile_add(s, ((worker *)t)->wave);
    __atomic_store_n(&s->busy, 0, __ATOMIC_RELEASE);
  }
  t->base = (uintptr_t)(PEEK(s->taken) < RUKH_PROFILED_WAVES ? s->plain : s->when_full);
}
