/* The part of the profile that needs whole waves: exec, scalars, and how registers differ by lane. */
#include "internal.h"

enum { EARLY_PASSES = 8, SPACING = 13 }; /* out of step with a group's waves and a loop's rounds */

static enum rukh_exec_kind kind_of(const rukh_value_profile *p, const rukh_wave *wave, uint64_t *exec) {
  uint64_t all = UINT64_MAX >> (64 - p->wave_size);
  memcpy(exec, &wave->scalars[RUKH_EXEC], sizeof *exec);
  *exec &= all;
  return *exec == all ? RUKH_ALL_LANES : *exec ? RUKH_SOME_LANES : RUKH_NO_LANES;
}

/* `both` has the lanes that are active now, and were in the first sample. */
static void compare(rukh_register_profile *r, const uint32_t *words, uint32_t count, uint64_t exec,
                    uint64_t both) {
  uint32_t first = exec ? __builtin_ctzll(exec) : 0, shared = both ? __builtin_ctzll(both) : 0;
  uint32_t in_shared = words[shared] - r->words[shared];
  uint64_t apart = 0, unequal = 0;
  for (uint32_t n = 0; n < count; n++) {
    apart |= (uint64_t)(words[n] - r->words[n] != in_shared) << n;
    unequal |= (uint64_t)(words[n] != words[first]) << n;
  }
  r->irregular |= apart != 0;
  r->irregular_where_active |= (apart & both) != 0;
  r->moved |= in_shared != 0;
  r->latest_change = in_shared;
  r->diverged |= (unequal & exec) != 0;
}

void rukh_value_profile_add(rukh_value_profile *p, const rukh_wave *wave) {
  uint64_t exec;
  enum rukh_exec_kind kind = kind_of(p, wave, &exec);
  rukh_wave_profile *waves = &p->waves[kind];
  if (!waves->taken) {
    waves->first_exec = exec;
    memcpy(waves->scalars, wave->scalars, sizeof waves->scalars);
  }
  memcpy(waves->latest_scalars, wave->scalars, sizeof waves->latest_scalars);
  for (int n = 0; n < RUKH_PROFILED_SCALARS; n++)
    waves->varied[n] |= wave->scalars[n] ^ waves->scalars[n];
  for (uint32_t n = 0; n < p->count; n++) {
    rukh_register_profile *r = &p->registers[kind * p->count + n];
    const uint32_t *words = wave->vectors + r->number * p->wave_size;
    if (!waves->taken) memcpy(r->words, words, 4 * p->wave_size);
    if (!r->irregular_where_active || !r->diverged)
      compare(r, words, p->wave_size, exec, exec & waves->first_exec);
  }
  if (waves->most_lanes < (uint32_t)__builtin_popcountll(exec))
    waves->most_lanes = __builtin_popcountll(exec);
  waves->execs[waves->taken++ % RUKH_PROFILED_WAVES] = exec;
}

void rukh_value_profile_copy(rukh_value_profile *p, void *copy, size_t bytes) {
  while (__atomic_exchange_n(&p->busy, 1, __ATOMIC_ACQUIRE)) sched_yield();
  for (int kind = 0; kind < RUKH_EXEC_KINDS; kind++)
    p->waves[kind].passed += __atomic_exchange_n(&p->passes[kind], 0, __ATOMIC_RELAXED);
  size_t start = offsetof(rukh_value_profile, wave_size);
  memcpy((char *)copy + start, (char *)p + start, bytes - start);
  __atomic_store_n(&p->busy, 0, __ATOMIC_RELEASE);
}

void value_profile_pass(rukh_thread *t) {
  AFTER_FOLLOWING_LINKS();
  rukh_value_profile *p = PEEK(t->record->value_profile);
  const rukh_wave *wave = ((worker *)t)->wave;
  uint64_t exec;
  uint32_t passes = COUNT(p->passes[kind_of(p, wave, &exec)]);
  uint32_t spacing = passes <= EARLY_PASSES                    ? 1
                     : passes <= SPACING * RUKH_PROFILED_WAVES ? SPACING
                                                               : SPACING * SPACING;
  if (passes % spacing || __atomic_exchange_n(&p->busy, 1, __ATOMIC_ACQUIRE)) return;
  rukh_value_profile_add(p, wave);
  __atomic_store_n(&p->busy, 0, __ATOMIC_RELEASE);
}
