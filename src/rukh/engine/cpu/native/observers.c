/* Feeds the engine's events to its observers, and keeps their state. */
#include "internal.h"

static const rukh_services services;

static rukh_view view_of(worker *w, const group_slot *s) {
  const job *job = s->job;
  const rukh_kernel *kernel = job->dispatch->kernel;
  bool has_more = job->next_group < job->groups || s->next_group < s->end_group;
  return (rukh_view){.engine = &services,
                     .dispatch = job->dispatch,
                     .startup = &kernel->startup,
                     .descriptor = kernel->descriptor,
                     .groups = job->groups,
                     .group = s->next_group - 1,
                     .groups_along = job->groups_along,
                     .id = s->id,
                     .group_waves = job->group_waves,
                     .wave_count = s->wave_count,
                     .running = s->running,
                     .waiting = s->waiting,
                     .may_start_more = has_more && PEEK(job->slots) < job->max_slots,
                     .waves = s->waves,
                     .wave = w->wave,
                     .of_space = kernel->observed,
                     .worker = w};
}

static inline const rukh_view *shown_to(uint32_t observer, rukh_view *v, const group_slot *s) {
  v->observer = observer;
  v->of_thread = ((worker *)v->worker)->observed[observer];
  v->of_dispatch = s->job->observed[observer];
  v->of_slot = s->observed[observer];
  return v;
}

#define NOTIFY(w, view, event, ...)                                  \
  for (uint32_t each = 0; each < (w)->engine->observer_count; each++) \
    if ((w)->engine->observers[each]->event)                         \
  (w)->engine->observers[each]->event(shown_to(each, &(view), (w)->slot), ##__VA_ARGS__)

/* Services. */

static void *translate(const rukh_view *v, uint64_t address, uint64_t bytes, uint32_t permission) {
  worker *w = v->worker;
  const rukh_tlb_entry *last = &w->thread.tlb[permission == RUKH_WRITE][w->thread.record->site];
  uint64_t offset = address - last->start;
  if (offset < last->size && bytes <= last->size - offset) return last->host + offset;
  return space_translate(w->space, address, bytes, permission);
}

static bool is_mapped(const rukh_view *v, uint64_t address) {
  worker *w = v->worker;
  const rukh_tlb_entry *last =
      &w->thread.tlb[!!(w->thread.kind & RUKH_ACCESS_WRITES)][w->thread.record->site];
  return address - last->start < last->size || space_find(w->space, address, 0, &(rukh_tlb_entry){0});
}

static void stop(const rukh_view *v, enum rukh_outcome outcome) {
  worker *w = v->worker;
  if (outcome != RUKH_ENGINE_ERROR) wave_abort(w, outcome, (rukh_fault){0});
  job_stop(w->engine, w->slot->job, outcome, &(rukh_fault){0}); /* no instruction need have run */
  _longjmp(w->escape, 1);
}

/* Only the engine's threads park and take slots, and this is the only one. */
static bool all_parked(const rukh_view *v, bool (*test)(const rukh_view *, const rukh_view *)) {
  worker *w = v->worker;
  for (const group_slot *s = w->engine->first_parked; s; s = s->next) {
    rukh_view parked = view_of(w, s);
    if (!test(shown_to(v->observer, &parked, s), v)) return false;
  }
  return true;
}

static const rukh_services services = {translate, is_mapped, stop, all_parked};

/* The helpers that observed code calls. */

/* Field by field: copying a struct that has just been built stalls the processor. */
static inline void describe(rukh_access *a, const rukh_thread *t, uint32_t n) {
  uint32_t kind = t->kind;
  a->note = t->record->note;
  a->memory = kind & RUKH_ACCESS_LDS       ? RUKH_IN_LDS
              : kind & RUKH_ACCESS_SCRATCH ? RUKH_IN_SCRATCH
                                           : RUKH_IN_GLOBAL;
  a->verb = kind & RUKH_ACCESS_WRITES ? RUKH_WRITES : RUKH_READS;
  a->lane = t->first_lane + n;
  a->changes = false;
  a->is_scalar = kind & RUKH_ACCESS_SCALAR;
  a->is_quiet = kind & RUKH_ACCESS_QUIET;
}

static void on_access(rukh_thread *t) {
  worker *w = (worker *)t;
  rukh_view view = view_of(w, w->slot);
  rukh_access all[RUKH_CHUNK], *end = all;
  uint32_t values[RUKH_CHUNK][16];
  for (uint32_t lanes = t->lanes; lanes; lanes &= lanes - 1) {
    uint32_t n = __builtin_ctz(lanes);
    value_of(t, n, values[n]);
    describe(end, t, n);
    end->address = address_of(t, n);
    end->data = values[n];
    if ((end->bytes = length_of(t, n))) end++;
  }
  if (!(t->kind & RUKH_ACCESS_SHADOW)) {
    if (end != all) NOTIFY(w, view, access, all, end);
    return access_lanes(t);
  }
  if (end != all) NOTIFY(w, view, shadow_access, all, end);
  if (t->kind & RUKH_ACCESS_WRITES) return;
  for (uint32_t lanes = t->lanes; lanes; lanes &= lanes - 1)
    deliver(t, __builtin_ctz(lanes), values[__builtin_ctz(lanes)]);
}

/* An atomic is tried until it succeeds, and its first try guesses zero. */
static void on_exchange(rukh_thread *t) {
  worker *w = (worker *)t;
  rukh_view view = view_of(w, w->slot);
  rukh_access access = {.address = t->base, .bytes = t->kind & RUKH_ACCESS_SIZE, .data = &t->desired};
  describe(&access, t, 0);
  uint64_t expected = t->expected;
  access.verb = RUKH_UPDATES;
  access.changes = memcmp(&expected, &t->desired, access.bytes);
  bool mapped = access.memory != RUKH_IN_GLOBAL ||
                space_find(w->space, access.address, RUKH_WRITE, &(rukh_tlb_entry){0});
  if (!mapped) NOTIFY(w, view, access, &access, &access + 1); /* before the fault ends it */
  access_exchange(t);
  if (!memcmp(&expected, &t->expected, access.bytes))
    NOTIFY(w, view, access, &access, &access + 1);
}

static void on_instruction(rukh_thread *t) {
  worker *w = (worker *)t;
  rukh_view view = view_of(w, w->slot);
  AFTER_FOLLOWING_LINKS();
  NOTIFY(w, view, instruction, t->record->note);
}

static void on_alarm(rukh_thread *t) {
  worker *w = (worker *)t;
  rukh_view view = view_of(w, w->slot);
  NOTIFY(w, view, alarm, t->record->note, t->kind, t->base);
}

/* The scheduler's events. */

bool observers_job_begins(rukh_engine *e, job *job) {
  for (uint32_t n = 0; n < e->observer_count; n++)
    if (!(job->observed[n] = calloc(1, e->observers[n]->dispatch_bytes + 1))) return false;
  return true;
}

void observers_group_begins(worker *w) {
  group_slot *s = w->slot;
  rukh_view view = view_of(w, s);
  for (uint32_t n = 0; n < w->engine->observer_count; n++) {
    const rukh_observer *o = w->engine->observers[n];
    size_t bytes = o->slot_bytes + (size_t)view.group_waves * o->slot_bytes_for_each_wave;
    if (!s->observed[n] && !(s->observed[n] = calloc(1, bytes + 1))) stop(&view, RUKH_ENGINE_ERROR);
  }
  NOTIFY(w, view, group_begins);
}

void observers_barrier(worker *w, uint32_t waves) {
  rukh_view view = view_of(w, w->slot);
  NOTIFY(w, view, barrier, waves);
}

void observers_slot_ends(rukh_engine *e, group_slot *s) {
  for (uint32_t n = 0; n < e->observer_count; n++) {
    if (s->observed[n] && e->observers[n]->slot_ends)
      e->observers[n]->slot_ends(s->observed[n], s->job->group_waves);
    free(s->observed[n]);
    s->observed[n] = NULL;
  }
}

void observers_job_ends(rukh_engine *e, job *job) {
  for (uint32_t n = 0; n < e->observer_count; n++) {
    if (job->observed[n] && e->observers[n]->dispatch_ends)
      e->observers[n]->dispatch_ends(job->observed[n]);
    free(job->observed[n]);
  }
}

int rukh_engine_observe(rukh_engine *e, const rukh_observer *observer) {
  if (e->observer_count == RUKH_MAX_OBSERVERS) return false;
  uint32_t number = e->observer_count++;
  e->observers[number] = observer;
  for (worker *w = e->workers; w < e->workers + e->threads; w++) {
    if (!(w->observed[number] = calloc(1, observer->thread_bytes + 1))) return false;
    w->thread.access = on_access;
    w->thread.exchange = on_exchange;
    w->thread.observe = on_instruction;
    w->thread.alarm = on_alarm;
  }
  return true;
}
