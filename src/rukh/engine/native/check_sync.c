/* Waves that wait at different barriers, and waves that wait for ever.
 *
 * A wave is stuck when it comes back to a load with all its state as it was the time before. */
#include "checks.h"

enum {
  VISITS_PER_LOOK = 64,
  LONGEST_SPIN = 4096,     /* instructions between visits */
  PATIENCE_NS = 1000000000 /* for another queue's launch to arrive */
};

static void group_begins(worker *w) {
  for (uint32_t n = 0; n < w->seat->wave_count; n++)
    memset(&w->seat->checked->waves[n].sync, 0, sizeof checked(w)->sync);
}

static uint64_t mix(uint64_t hash, const void *memory, size_t bytes) {
  for (const uint32_t *word = memory; bytes >= 4; bytes -= 4)
    hash = (hash ^ *word++) * 0x100000001b3;
  return hash;
}

static uint64_t state_of(const rukh_wave *wave, const rukh_kernel *kernel) {
  uint64_t hash = mix(1, wave->scalars, sizeof wave->scalars);
  hash = mix(hash, wave->vectors, 4 * kernel->wave_size * kernel->vgprs);
  return mix(hash, wave->scratch, (size_t)wave->scratch_bytes * kernel->wave_size);
}

static void report_waits(worker *w, seat *s) {
  for (uint32_t n = 0; n < s->wave_count; n++) {
    const checked_wave *wave = &s->checked->waves[n];
    bool spins = s->running >> n & 1;
    if (!spins && !(s->waiting >> n & 1)) continue;
    const rukh_record *record = spins && wave->sync.poll ? wave->sync.poll : wave->record;
    if (!record) continue;
    report(w, (rukh_finding){.kind = spins ? RUKH_DEADLOCK_SPINNING : RUKH_DEADLOCK_AT_BARRIER,
                             .here = {record->pc, {s->id[0], s->id[1], s->id[2]}, n},
                             .memory = wave->sync.memory,
                             .address = spins ? wave->sync.address : 0});
  }
}

/* Whether each wave that can run has gone round its loop to no effect since anything last changed.
 * Time alone does not show that: on a busy host, some may not have had a turn. */
static bool is_hopeless(const worker *w, const seat *s) {
  const job *job = s->job;
  bool can_start_more = job->seats < job->max_seats &&
                        (job->next_group < job->groups || s->next_group < s->end_group);
  if (can_start_more || !s->checked || !s->running) return false;
  for (uint32_t rest = s->running; rest; rest &= rest - 1)
    if (s->checked->waves[__builtin_ctz(rest)].sync.confirmed != w->stuck_since) return false;
  return true;
}

static bool all_are_hopeless(worker *w) {
  bool all = is_hopeless(w, w->seat);
  pthread_mutex_lock(&w->engine->lock);
  for (seat *s = w->engine->first_parked; s && all; s = s->next) all = is_hopeless(w, s);
  pthread_mutex_unlock(&w->engine->lock);
  return all;
}

static _Noreturn void give_up(worker *w, rukh_record *record) {
  rukh_engine *e = w->engine;
  report_waits(w, w->seat);
  pthread_mutex_lock(&e->lock);
  for (seat *s = e->first_parked; s; s = s->next)
    if (s->job == w->seat->job && s->checked) report_waits(w, s);
  pthread_mutex_unlock(&e->lock);
  w->wave->next = record;
  wave_fail(w, RUKH_DEADLOCK, (rukh_fault){0});
  _longjmp(w->escape, 1);
}

static void instruction(worker *w, const rukh_record *record) {
  __auto_type sync = &checked(w)->sync;
  if (record->facts->traits & RUKH_ARRIVES) sync->barrier = record;
  if (++sync->since_visit > LONGEST_SPIN) sync->anchor = NULL, sync->stuck = false;
  if (!sync->stuck) w->stuck_since = 0;
  if (!sync->anchor && record->facts->traits & RUKH_LOADS) sync->anchor = record;
  if (record != sync->anchor) return;
  sync->since_visit = 0;
  if (++sync->visits % VISITS_PER_LOOK) return;
  uint64_t hash = state_of(w->wave, dispatch_of(w)->kernel);
  sync->stuck = hash == sync->hash;
  sync->hash = hash;
  if (!sync->stuck) return;
  if (!w->stuck_since) w->stuck_since = nanoseconds();
  if (sync->looked == w->stuck_since) sync->confirmed = w->stuck_since;
  sync->looked = w->stuck_since;
  if (nanoseconds() - w->stuck_since > PATIENCE_NS && all_are_hopeless(w))
    give_up(w, (rukh_record *)record);
}

/* If that cannot be seen cheaply, a store is taken to. */
static bool changes_memory(worker *w, const access_event *a) {
  if (a->verb != RUKH_WRITES) return a->changes;
  if (a->memory == RUKH_IN_LDS)
    return a->address + a->bytes > w->wave->lds_bytes ||
           memcmp(w->wave->lds + a->address, a->data, a->bytes);
  const void *there = space_translate(w->space, a->address, a->bytes, RUKH_WRITE);
  return !there || memcmp(there, a->data, a->bytes);
}

static void access(worker *w, const access_event *a) {
  __auto_type sync = &checked(w)->sync;
  if (a->memory == RUKH_IN_SCRATCH || !sync->stuck) return;
  /* Memory that the program did not allocate on the device may be the host's, to write at will. */
  const extent *home = a->memory == RUKH_IN_GLOBAL ? extent_near(w, a->address) : NULL;
  bool hosts = a->memory == RUKH_IN_GLOBAL && (!home || home->state == RUKH_SHARED);
  bool polls = a->record->facts->traits & (RUKH_COHERENT | RUKH_ATOMIC);
  if ((hosts && polls) || changes_memory(w, a)) w->stuck_since = 0;
  if (a->verb == RUKH_WRITES || (hosts && !polls)) return;
  sync->poll = a->record;
  sync->address = a->address;
  sync->memory = a->memory;
}

static void barrier(worker *w, uint32_t waves) {
  const seat *s = w->seat;
  uint32_t first = __builtin_ctz(waves);
  for (uint32_t rest = waves; rest && s->checked->waves[first].sync.barrier; rest &= rest - 1) {
    uint32_t n = __builtin_ctz(rest);
    if (!s->checked->waves[n].sync.barrier) continue; /* it waits without having signalled */
    uint64_t pc = s->checked->waves[n].sync.barrier->pc;
    uint64_t first_pc = s->checked->waves[first].sync.barrier->pc;
    if (pc != first_pc)
      report(w, (rukh_finding){.kind = RUKH_BARRIER_MISMATCH,
                               .here = {pc, {s->id[0], s->id[1], s->id[2]}, n},
                               .other = {first_pc, {s->id[0], s->id[1], s->id[2]}, first}});
  }
}

const plugin sync_check = {RUKH_CHECK_SYNC, .group_begins = group_begins,
                           .instruction = instruction, .access = access, .barrier = barrier};
