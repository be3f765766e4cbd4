/* Lists the dispatches that are running, and suspends, inspects, steps and resumes their waves.
 *
 * A suspended job's slots are parked when their slices end, and no thread takes them again. Compiled
 * code leaves only between blocks, where every register that may yet be read can be had. */
#include <unistd.h>

#include "internal.h"

enum { NAP_MICROSECONDS = 100 };

bool engine_relays(const rukh_engine *e, const rukh_dispatch *dispatch) {
  const rukh_dispatch *each = e->relayed;
  while (each && each != dispatch) each = each->next_relayed;
  return each;
}

static rukh_running describe(const rukh_dispatch *dispatch) {
  return (rukh_running){dispatch, dispatch->kernel, dispatch->submitted};
}

uint32_t rukh_engine_running(rukh_engine *e, rukh_running *list, uint32_t most) {
  uint32_t count = 0;
  pthread_mutex_lock(&e->lock);
  for (const rukh_dispatch *each = e->relayed; each && count < most; each = each->next_relayed)
    list[count++] = describe(each);
  for (const job *job = e->jobs; job && count < most; job = job->next)
    if (!job->stopped && !engine_relays(e, job->dispatch)) list[count++] = describe(job->dispatch);
  pthread_mutex_unlock(&e->lock);
  return count;
}

void wave_copy(rukh_wave *wave, const rukh_kernel *kernel, rukh_saved_wave *saved, bool into_wave) {
  wave_leave_region(wave, kernel);
  size_t row = kernel->startup.wave_size;
  uint32_t *sides[][3] = {{saved->scalars, saved->vectors, saved->accumulators},
                          {wave->scalars, wave->vectors, wave->vectors + 256 * row}};
  for (int n = 0; n < 3; n++)
    memcpy(sides[into_wave][n], sides[!into_wave][n],
           n ? 4 * row * registers_in_file(&kernel->startup, n - 1) : sizeof saved->scalars);
  saved->mode = (wave->next ? wave->next->mode : wave->mode) & ~RUKH_IN_TRAP_HANDLER;
  saved->is_filled = 1;
}

job *lock_job(rukh_engine *e, const rukh_running *wanted) {
  pthread_mutex_lock(&e->lock);
  for (job *job = e->jobs; job; job = job->next)
    if (job->dispatch == wanted->dispatch && job->dispatch->submitted == wanted->submitted)
      return job->stopped ? NULL : job;
  return NULL;
}

static int unlock(rukh_engine *e, int result) {
  pthread_mutex_unlock(&e->lock);
  return result;
}

static bool is_at_rest(const rukh_engine *e, const job *job) {
  uint32_t resting = 0;
  for (const group_slot *s = e->first_parked; s; s = s->next)
    resting += s->job == job && !s->step && !s->control.handling;
  return resting == job->slots;
}

static int wait_for_rest(rukh_engine *e, const rukh_running *wanted, uint64_t patience) {
  for (uint64_t began = nanoseconds();; usleep(NAP_MICROSECONDS)) {
    job *job = lock_job(e, wanted);
    if (unlock(e, !job || is_at_rest(e, job))) return !!job;
    if (nanoseconds() - began > patience) return RUKH_STILL_MOVING;
  }
}

int rukh_engine_suspend(rukh_engine *e, const rukh_running *wanted, uint64_t patience) {
  job *job = lock_job(e, wanted);
  if (!job) /* another engine's waves go on */
    return unlock(e, engine_relays(e, wanted->dispatch) &&
                         wanted->dispatch->submitted == wanted->submitted);
  job->suspensions++;
  /* With no trap handler too, since a debugger puts waves back where they were listed. */
  if (job->dispatch->is_held && PEEK(job->dispatch->traps->controls_waves)) job->is_debugged = true;
  unlock(e, 0);
  return wait_for_rest(e, wanted, patience);
}

void rukh_engine_resume(rukh_engine *e, const rukh_running *wanted) {
  job *job = lock_job(e, wanted);
  if (job && job->suspensions && !--job->suspensions) tell_idle_threads(e, e->threads);
  unlock(e, 0);
}

static uint32_t live_waves(const group_slot *s) { return s->running ? s->running | s->waiting : 0; }

uint32_t rukh_engine_waves(rukh_engine *e, const rukh_running *wanted, rukh_wave_place *places,
                           uint32_t most) {
  uint32_t count = 0;
  job *job = lock_job(e, wanted);
  for (const group_slot *s = e->first_parked; s; s = s->next)
    for (uint32_t rest = s->job == job ? live_waves(s) : 0; rest; rest &= rest - 1, count++) {
      uint32_t n = __builtin_ctz(rest);
      bool waits = (s->waiting | s->held) >> n & 1;
      /* One that waits has been moved past its barrier. */
      const rukh_record *at = s->waves[n]->next - (waits && !job->is_debugged);
      if (count < most)
        places[count] = (rukh_wave_place){at->pc, at->mode, {s->id[0], s->id[1], s->id[2]}, n, waits,
                                          s->control.halted >> n & 1, s->control.stepping >> n & 1,
                                          s->number * job->group_waves + n, s->waves[n]->lds_bytes};
    }
  return unlock(e, count);
}

group_slot *lock_slot(rukh_engine *e, const rukh_running *wanted, const rukh_wave_place *at) {
  job *job = lock_job(e, wanted);
  for (group_slot *s = job && job->suspensions ? e->first_parked : NULL; s; s = s->next)
    if (s->job == job && live_waves(s) >> at->wave & 1 && !memcmp(s->id, at->group, sizeof s->id))
      return s;
  return NULL;
}

int rukh_engine_copy_wave(rukh_engine *e, const rukh_running *wanted, const rukh_wave_place *at,
                          rukh_saved_wave *saved, bool into_wave) {
  group_slot *s = lock_slot(e, wanted, at);
  if (s && s->job->is_debugged && !(s->control.known >> at->wave & 1))
    trap_identify(s, s->waves[at->wave]);
  if (s) wave_copy(s->waves[at->wave], wanted->kernel, saved, into_wave);
  return unlock(e, !!s);
}

int rukh_engine_step(rukh_engine *e, const rukh_running *wanted, const rukh_wave_place *at,
                     rukh_record *entry) {
  group_slot *s = lock_slot(e, wanted, at);
  if (!s || (s->waiting | s->held) >> at->wave & 1) return unlock(e, false);
  s->current = at->wave;
  wave_leave_region(s->waves[at->wave], wanted->kernel);
  s->waves[at->wave]->recent_accesses = 0; /* or it might only pause */
  s->step = entry;
  tell_idle_threads(e, 1);
  unlock(e, 0);
  wait_for_rest(e, wanted, UINT64_MAX);
  return true;
}
