/* Waves that wait at different barriers, and waves that wait for ever.
 *
 * A wave is stuck when it comes back to a load with all its state as it was the time before. */
#include "checks.h"

enum {
  VISITS_PER_LOOK = 64,
  LONGEST_SPIN = 4096,     /* instructions between visits */
  PATIENCE_NS = 1000000000 /* for another queue's launch to arrive */
};

typedef struct {
  const rukh_facts *latest, *anchor, *poll, *barrier; /* instructions */
  uint64_t hash, address;
  uint64_t looked, confirmed; /* `stuck_since` at those times */
  uint32_t visits, since_visit;
  enum rukh_memory memory;
  bool stuck;
} wave_state;

static wave_state *wave_of(const rukh_view *v, uint32_t n) { return (wave_state *)v->of_slot + n; }

/* When anything last went forward, or 0 if something is going forward now. */
static uint64_t *stuck_since(const rukh_view *v) { return v->of_thread; }

static void group_begins(const rukh_view *v) {
  memset(v->of_slot, 0, v->wave_count * sizeof(wave_state));
}

static uint64_t mix(uint64_t hash, const void *memory, size_t bytes) {
  for (const uint32_t *word = memory; bytes >= 4; bytes -= 4)
    hash = (hash ^ *word++) * 0x100000001b3;
  return hash;
}

static uint64_t state_of(const rukh_wave *wave, const rukh_startup *startup) {
  uint64_t hash = mix(1, wave->scalars, sizeof wave->scalars);
  hash = mix(hash, wave->vectors, 4 * startup->wave_size * startup->vgprs);
  return mix(hash, wave->scratch, (size_t)wave->scratch_bytes * startup->wave_size);
}

static bool report_waits(const rukh_view *v, const rukh_view *deadlocked) {
  for (uint32_t n = 0; v->dispatch == deadlocked->dispatch && n < v->wave_count; n++) {
    const wave_state *wave = wave_of(v, n);
    bool spins = v->running >> n & 1;
    const rukh_facts *at = spins && wave->poll ? wave->poll : wave->latest;
    if (!at || (!spins && !(v->waiting >> n & 1))) continue;
    report(v, (rukh_finding){.kind = spins ? RUKH_DEADLOCK_SPINNING : RUKH_DEADLOCK_AT_BARRIER,
                             .here = {at->pc, {v->id[0], v->id[1], v->id[2]}, n},
                             .memory = wave->memory,
                             .address = spins ? wave->address : 0});
  }
  return true;
}

/* Whether each wave that can run has gone round its loop to no effect since anything last changed.
 * Time alone does not show that: on a busy host, some may not have had a turn. */
static bool is_hopeless(const rukh_view *v, const rukh_view *asker) {
  if (v->may_start_more || !v->running) return false;
  for (uint32_t rest = v->running; rest; rest &= rest - 1)
    if (wave_of(v, __builtin_ctz(rest))->confirmed != *stuck_since(asker)) return false;
  return true;
}

static void look_for_deadlock(const rukh_view *v, wave_state *wave) {
  uint64_t hash = state_of(v->wave, v->startup), *since = stuck_since(v);
  wave->stuck = hash == wave->hash;
  wave->hash = hash;
  if (!wave->stuck) return;
  if (!*since) *since = nanoseconds();
  if (wave->looked == *since) wave->confirmed = *since;
  wave->looked = *since;
  if (nanoseconds() - *since <= PATIENCE_NS) return;
  if (!is_hopeless(v, v) || !v->engine->all_parked(v, is_hopeless)) return;
  report_waits(v, v);
  v->engine->all_parked(v, report_waits);
  v->engine->stop(v, RUKH_DEADLOCK);
}

static void instruction(const rukh_view *v, const void *note) {
  const rukh_facts *facts = note;
  wave_state *wave = wave_of(v, v->wave->index);
  if (facts->traits & RUKH_ARRIVES) wave->barrier = facts;
  if (++wave->since_visit > LONGEST_SPIN) wave->anchor = NULL, wave->stuck = false;
  if (!wave->stuck) *stuck_since(v) = 0;
  if (!wave->anchor && facts->traits & RUKH_LOADS) wave->anchor = facts;
  if (facts == wave->anchor) {
    wave->since_visit = 0;
    if (++wave->visits % VISITS_PER_LOOK == 0) look_for_deadlock(v, wave);
  }
  wave->latest = facts;
}

/* Whether the access changes memory. Where that cannot be seen cheaply, a store is taken to. */
static bool changes_memory(const rukh_view *v, const rukh_access *a) {
  if (a->verb != RUKH_WRITES) return a->changes;
  if (a->memory == RUKH_IN_LDS)
    return a->address + a->bytes > v->wave->lds_bytes ||
           memcmp(v->wave->lds + a->address, a->data, a->bytes);
  const void *there = v->engine->translate(v, a->address, a->bytes, RUKH_WRITE);
  return !there || memcmp(there, a->data, a->bytes);
}

static void access(const rukh_view *v, const rukh_access *a, const rukh_access *end) {
  wave_state *wave = wave_of(v, v->wave->index);
  if (a->memory == RUKH_IN_SCRATCH || !wave->stuck) return;
  bool polls = facts_of(a)->traits & (RUKH_COHERENT | RUKH_ATOMIC);
  for (; a < end; a++) {
    /* Memory that the program did not allocate on the device may be the host's, to write at will. */
    const extent *home = a->memory == RUKH_IN_GLOBAL ? extent_near(v, a->address) : NULL;
    bool hosts = a->memory == RUKH_IN_GLOBAL && (!home || home->state == RUKH_SHARED);
    if ((hosts && polls) || changes_memory(v, a)) *stuck_since(v) = 0;
    if (a->verb == RUKH_WRITES || (hosts && !polls)) continue;
    wave->poll = a->note;
    wave->address = a->address;
    wave->memory = a->memory;
  }
}

static void barrier(const rukh_view *v, uint32_t waves) {
  uint32_t first = __builtin_ctz(waves);
  const rukh_facts *expected = wave_of(v, first)->barrier;
  for (uint32_t rest = waves; rest && expected; rest &= rest - 1) {
    uint32_t n = __builtin_ctz(rest);
    const rukh_facts *reached = wave_of(v, n)->barrier; /* null if it waits without signalling */
    if (reached && reached->pc != expected->pc)
      report(v, (rukh_finding){.kind = RUKH_BARRIER_MISMATCH,
                               .here = {reached->pc, {v->id[0], v->id[1], v->id[2]}, n},
                               .other = {expected->pc, {v->id[0], v->id[1], v->id[2]}, first}});
  }
}

rukh_observer sync_check = {
    .thread_bytes = sizeof(uint64_t),
    .slot_bytes_for_each_wave = sizeof(wave_state),
    .group_begins = group_begins,
    .instruction = instruction,
    .access = access,
    .barrier = barrier,
};
