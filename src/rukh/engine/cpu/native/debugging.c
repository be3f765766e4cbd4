/* What a debugger needs of waves: that they halt, step, and trap at watched addresses and failures.
 *
 * As on a card, each of those enters the runtime's trap handler, which halts the wave and tells the
 * debugger. A debugged kernel stays in threaded code, so it can stop after any instruction. */
#include "internal.h"

/* Bits of TRAPSTS, and the driver's exceptions that a handler makes of them. */
enum { MEMORY_VIOLATION = 1 << 8, ILLEGAL_INSTRUCTION = 1 << 11, XNACK_ERROR = 1 << 28 };
enum { FAILURE_EXCEPTIONS = 7 << 3 };

static const rukh_traps *traps_of(const worker *w) { return w->slot->job->dispatch->traps; }

bool debugger_controls(const rukh_dispatch *d) {
  return d->is_held && d->traps->handler && PEEK(d->traps->controls_waves);
}

/* Where a card would start waves halted, no workgroup starts. */
bool debugger_holds(const group_slot *s) {
  const rukh_dispatch *d = s->job->dispatch;
  if (s->job->stopped) return false;
  if (s->running) return !(s->running & ~s->control.halted);
  return s->next_group < s->end_group && (PEEK(*d->is_held) || PEEK(d->traps->holds_launches));
}

/* A wave in the handler goes first, since no wave may be saved there. */
bool debugger_chooses_wave(group_slot *s) {
  uint32_t ready = s->control.handling ? s->control.handling : s->running & ~s->control.halted;
  if (!ready) return false;
  if (s->control.handling | s->control.halted) s->paused = 0;
  uint32_t later = ready & UINT32_MAX << s->current;
  s->current = __builtin_ctz(later ? later : ready);
  return true;
}

bool debugger_wants_one_instruction(worker *w) {
  const wave_control *control = &w->slot->control;
  bool is_followed = control->stepping >> w->wave->index & 1 || PEEK(traps_of(w)->is_watching);
  is_followed |= w->slot->audience != NULL;
  if (!is_followed || control->handling) return false;
  w->wave->recent_accesses = 0; /* or it might only pause */
  return true;
}

static void make_due(worker *w, uint32_t causes) {
  w->slot->control.due |= 1u << w->wave->index;
  w->slot->control.causes[w->wave->index] |= causes;
}

bool debugger_traps_wave(worker *w) {
  wave_control *control = &w->slot->control;
  uint32_t index = w->wave->index, causes = control->causes[index];
  if (!(control->due >> index & 1) || control->handling) return false;
  bool is_alerted = control->alerted >> index & 1;
  control->due &= ~(1u << index);
  control->alerted &= ~(1u << index);
  control->causes[index] = 0;
  if (!debugger_controls(w->slot->job->dispatch)) return false; /* it has gone */
  (is_alerted ? trap_as_if_asked : trap_unasked)(w, causes);
  return true;
}

void debugger_sees_run(worker *w, enum rukh_status status, bool has_executed) {
  const wave_control *control = &w->slot->control;
  if (!(control->stepping >> w->wave->index & 1) || control->handling) return;
  if (status == RUKH_AFTER_TRAP || status == RUKH_AFTER_BREAKPOINT) return;
  bool is_after = status < RUKH_OUT_OF_FUEL && status != RUKH_AT_PAUSE && status != RUKH_AT_HORIZON;
  if (has_executed || is_after) make_due(w, traps_of(w)->after_step);
}

/* With nothing in the TLB, every global access takes the slow path, where it is seen. */
void debugger_drops_translations(worker *w) {
  if (!PEEK(traps_of(w)->is_watching)) return;
  for (int n = 0; n < 2; n++) w->thread.tlb[n][w->thread.record->site] = (rukh_tlb_entry){0};
}

void debugger_sees_access(worker *w, uint64_t address, uint32_t bytes, uint32_t kind) {
  debugger_drops_translations(w);
  if (w->slot->control.handling || !bytes) return;
  const rukh_watch *watches = traps_of(w)->watches;
  for (const rukh_watch *each = watches; each < watches + RUKH_WATCHES; each++)
    if (PEEK(each->accesses) & kind && address < PEEK(each->end) && address + bytes > PEEK(each->start))
      make_due(w, PEEK(each->cause));
}

void debugger_alert(worker *w, uint64_t key, const void *reason, uint32_t bytes) {
  group_slot *s = w->slot;
  uint32_t *count = &s->control.alert_count;
  if (s->control.handling || !w->wave->next || *count == WAITING_ALERTS) return;
  if (PEEK(s->job->answered[key % ANSWERED_ALERTS]) == key) return;
  for (uint32_t n = 0; n < *count; n++)
    if (s->alerts[n].key == key) return;
  waiting_alert *alert = &s->alerts[(*count)++];
  *alert = (waiting_alert){.key = key, .pc = w->wave->next->pc, .wave = w->wave->index};
  memcpy(alert->reason, reason, bytes);
}

const void *rukh_alert_reason(const rukh_request *request) {
  const group_slot *s = ((const worker *)request->worker)->slot;
  return s->alerts[s->control.alert_count - 1].reason;
}

/* Each instruction stops one wave of a dispatch, since a finding tends to repeat in all of them. */
void rukh_alert_answer(const rukh_request *request, bool is_confirmed) {
  worker *w = request->worker;
  job *job = w->slot->job;
  wave_control *control = &w->slot->control;
  const waiting_alert *alert = &w->slot->alerts[--control->alert_count];
  POKE(job->answered[alert->key % ANSWERED_ALERTS], alert->key);
  if (!is_confirmed) return;
  uint32_t n = 0;
  pthread_mutex_lock(&w->engine->lock);
  while (n < job->alert_count && job->alerts[n] != alert->pc) n++;
  bool is_new = n == job->alert_count && n < MOST_ALERTS;
  if (is_new) job->alerts[job->alert_count++] = alert->pc;
  pthread_mutex_unlock(&w->engine->lock);
  if (!is_new) return;
  control->due |= 1u << alert->wave;
  control->alerted |= 1u << alert->wave;
}

bool debugger_takes_failure(worker *w, enum rukh_outcome outcome, const rukh_fault *fault) {
  job *job = w->slot->job;
  uint32_t causes = outcome == RUKH_MEMORY_FAULT ? XNACK_ERROR | MEMORY_VIOLATION
                    : outcome == RUKH_LDS_FAULT || outcome == RUKH_SCRATCH_FAULT ? MEMORY_VIOLATION
                    : outcome == RUKH_ILLEGAL_INSTRUCTION                        ? ILLEGAL_INSTRUCTION
                                                                                 : 0;
  bool is_wanted = !(FAILURE_EXCEPTIONS & ~PEEK(traps_of(w)->reported));
  if (!causes || !w->wave->next || !is_wanted || !debugger_controls(job->dispatch)) return false;
  make_due(w, causes);
  pthread_mutex_lock(&w->engine->lock);
  if (!job->stopped) {
    job->shown = *fault, job->shown_outcome = outcome;
    if (job->dispatch->saved) wave_copy(w->wave, job->dispatch->kernel, job->dispatch->saved, false);
  }
  pthread_mutex_unlock(&w->engine->lock);
  return true;
}

/* The debugger's own requests. */

int rukh_engine_copy_lds(rukh_engine *e, const rukh_running *wanted, const rukh_wave_place *at,
                         void *data, bool into_lds) {
  group_slot *s = lock_slot(e, wanted, at);
  uint32_t bytes = s ? smaller(at->lds_bytes, s->waves[at->wave]->lds_bytes) : 0;
  if (bytes) memcpy(into_lds ? s->lds : data, into_lds ? data : s->lds, bytes);
  pthread_mutex_unlock(&e->lock);
  return !!s;
}

int rukh_engine_place_wave(rukh_engine *e, const rukh_running *wanted, const rukh_wave_place *at,
                           rukh_record *record) {
  group_slot *s = lock_slot(e, wanted, at);
  if (s) {
    uint32_t own = 1u << at->wave;
    wave_leave_region(s->waves[at->wave], wanted->kernel);
    s->waves[at->wave]->next = record;
    s->control.halted = (s->control.halted & ~own) | at->is_halted * own;
    s->control.stepping = (s->control.stepping & ~own) | at->is_stepping * own;
    /* A step that the debugger has given up, as at a barrier, must not trap later. */
    uint32_t other_causes = s->control.causes[at->wave] & ~s->job->dispatch->traps->after_step;
    if (!at->is_stepping && !other_causes && !(s->control.alerted & own))
      s->control.due &= ~own, s->control.causes[at->wave] = 0;
  }
  pthread_mutex_unlock(&e->lock);
  return !!s;
}

void rukh_engine_replace_kernel(rukh_engine *e, rukh_running *wanted, rukh_kernel *kernel) {
  job *job = lock_job(e, wanted);
  if (job) wanted->kernel = job->dispatch->kernel = kernel;
  pthread_mutex_unlock(&e->lock);
}

void rukh_engine_give_up(rukh_engine *e, const rukh_running *wanted) {
  job *job = lock_job(e, wanted);
  for (const group_slot *s = job && job->shown_outcome ? e->first_parked : NULL; s; s = s->next)
    if (s->job == job && s->control.halted) job_stop_locked(job, job->shown_outcome, &job->shown);
  tell_idle_threads(e, e->threads);
  pthread_mutex_unlock(&e->lock);
}

void rukh_engine_refresh(rukh_engine *e) {
  wait_for_workers(e);
  pthread_mutex_lock(&e->lock);
  tell_idle_threads(e, e->threads);
  pthread_mutex_unlock(&e->lock);
}
