/* Feeds the engine's events to its observers, and keeps their state. */
#include "internal.h"
#include "../../native/runs.h"

/* The observers of one slot, each with its view. */
typedef struct audience {
  /* Sets of observers: them all; those with each of three handlers; those that need runs listed. */
  uint8_t all, instruction, access, accessed, need_runs;
  struct listener {
    rukh_view view;
    const rukh_observer *observer;
    uint32_t ignored_start, ignored_end;
  } listeners[RUKH_MAX_OBSERVERS];
} audience;

#define NOTIFY_SOME(w, hearers, event, ...)                                            \
  for (uint32_t rest = (hearers); rest; rest &= rest - 1) {                            \
    struct listener *each = &(w)->slot->audience->listeners[__builtin_ctz(rest)];      \
    each->view.wave = (w)->wave, each->view.worker = (w);                              \
    if (each->observer->event) each->observer->event(&each->view, ##__VA_ARGS__);      \
  }

#define NOTIFY(w, ...) NOTIFY_SOME(w, (w)->slot->audience->all, __VA_ARGS__)

/* Services. */

/* The TLB entry of the current instruction, pointed at the address if that is possible. */
static const rukh_tlb_entry *entry_at(worker *w, uint64_t address, uint32_t permission) {
  rukh_tlb_entry *entry = &w->thread.tlb[permission == RUKH_WRITE][w->thread.record->site], found;
  if (address - entry->start < entry->size) return entry;
  if (!space_find(w->space, address, permission, &found) || found.remote) return NULL;
  *entry = found;
  return entry;
}

static void *translate(const rukh_view *v, uint64_t address, uint64_t bytes, uint32_t permission) {
  const rukh_tlb_entry *entry = entry_at(v->worker, address, permission);
  if (!entry || bytes > entry->size - (address - entry->start)) return NULL;
  return entry->host + (address - entry->start);
}

static bool is_mapped(const rukh_view *v, uint64_t address) {
  worker *w = v->worker;
  return entry_at(w, address, RUKH_READ) || space_find(w->space, address, 0, &(rukh_tlb_entry){0});
}

static bool read_memory(const rukh_view *v, uint64_t address, void *buffer, uint64_t bytes) {
  const void *there = translate(v, address, bytes, RUKH_READ);
  if (there) return memcpy(buffer, there, bytes);
  return rukh_space_copy(((worker *)v->worker)->space, address, buffer, bytes, RUKH_READ) == bytes;
}

static bool await_stores(const rukh_view *v) {
  worker *w = v->worker, *workers = w->engine->workers;
  bool are_made = true;
  w->awaits_stores = true;
  for (worker *other = workers; other < workers + w->engine->threads; other++) {
    uint32_t number = other->store_number;
    while (other != w && number % 2 && other->store_number == number && are_made) {
      are_made = !other->awaits_stores;
      sched_yield();
    }
  }
  w->awaits_stores = false;
  return are_made;
}

static rukh_census census(const rukh_view *v) {
  worker *w = v->worker;
  const group_slot *s = w->slot;
  const job *own = s->job;
  rukh_census found = {s->running, s->waiting};
  pthread_mutex_lock(&w->engine->lock);
  bool has_more = own->next_group < own->groups || s->next_group < s->end_group;
  found.may_start_more = has_more && own->slots < own->max_slots;
  found.slots = own->slots;
  found.latest_end = w->engine->latest_end;
  for (const job *each = w->engine->jobs; each; each = each->next)
    found.slots_in_all += each->slots ? each->slots : 1; /* which it is about to have */
  pthread_mutex_unlock(&w->engine->lock);
  return found;
}

static _Noreturn void stop_for_memory(worker *w) {
  job_stop(w->engine, w->slot->job, RUKH_ENGINE_ERROR, &(rukh_fault){0});
  _longjmp(w->escape, 1);
}

static void stop(const rukh_view *v, enum rukh_outcome outcome) {
  if (outcome == RUKH_ENGINE_ERROR) stop_for_memory(v->worker); /* no instruction need have run */
  wave_abort(v->worker, outcome, (rukh_fault){0});
}

static void pause_before(const rukh_view *v) { ((worker *)v->worker)->thread.is_paused = true; }

static void alert(const rukh_view *v, uint64_t key, const void *reason, uint32_t bytes) {
  worker *w = v->worker;
  if (w->slot->job->is_debugged) debugger_alert(w, key, reason, bytes);
}

static void ignore_loads(const rukh_view *v, uint32_t start, uint32_t end) {
  audience *all = ((worker *)v->worker)->slot->audience;
  struct listener *own = &all->listeners[__builtin_ctz(v->own_bit)];
  if (own->ignored_start == start && own->ignored_end == end) return;
  own->ignored_start = start, own->ignored_end = end;
  for (uint32_t rest = all->access | all->accessed; rest; rest &= rest - 1) {
    const struct listener *each = &all->listeners[__builtin_ctz(rest)];
    if (start < each->ignored_start) start = each->ignored_start;
    if (end > each->ignored_end) end = each->ignored_end;
  }
  for (uint32_t n = 0; n < v->group_waves; n++) {
    interest_in(v->waves[n])->ignored_start = start;
    interest_in(v->waves[n])->ignored_end = end;
  }
}

static const rukh_services services = {translate, is_mapped,    read_memory, await_stores, census,
                                       stop,      pause_before, alert,       ignore_loads};

/* The helpers that observed code calls. */

static inline void set_storing(worker *w, bool is_storing) {
  uint32_t number = atomic_load_explicit(&w->store_number, memory_order_relaxed);
  if (number % 2 != is_storing)
    atomic_store_explicit(&w->store_number, number + 1, memory_order_release);
}

void observers_wave_leaves(worker *w) { set_storing(w, false); }

/* Describes the access from what generated code found for all its lanes at once, if that will do. */
static inline bool is_summed_up(rukh_access *a, const rukh_shown *shown) {
  const rukh_addresses *of = &shown->addresses;
  uint64_t lanes = of->lanes, address_bits = address_bits_of(a->memory);
  if (lanes & ~(of->whole & shown->level)) return false;
  uint32_t first = __builtin_ctzll(lanes), last = 63 - __builtin_clzll(lanes);
  uint64_t high = of->high ? of->high[first] : 0;
  uint64_t start = (of->base + shown->least + (high << 32)) & address_bits;
  uint64_t extent = shown->most - shown->least;
  if (address_bits - start < extent + of->size) return false;
  a->start = start, a->end = start + extent + of->size;
  a->origin = start - shown->least;
  if (first == last) {
    a->stride = of->size;
  } else if (lanes_joined(shown->even & lanes & lanes >> 1, first) == last - first + 1) {
    uint64_t step = of->low[first + 1] - of->low[first];
    bool ascends = of->low[first] == shown->least && step * (last - first) == extent;
    if (ascends && step >= of->size) a->stride = step;
  }
  return true;
}

static void find_bounds(rukh_access *a) {
  uint64_t start = UINT64_MAX, end = 0;
  for (const rukh_run *run = runs_of(a); run < a->runs + a->run_count; run++) {
    uint64_t after = run->address + run->bytes;
    if (after < run->address) after = UINT64_MAX;
    if (start > run->address) start = run->address;
    if (end < after) end = after;
  }
  a->start = start, a->end = end;
}

/* Of a check's loads, only those that are coherent are shown afterwards too. */
static inline void count_polls(worker *w, const rukh_access *a, bool is_after) {
  const rukh_record *record = w->thread.record;
  if (w->shown.record != record || w->shown.wave != w->wave || w->shown.start != a->start)
    w->shown.record = record, w->shown.wave = w->wave, w->shown.start = a->start, w->shown.polls = 0;
  w->shown.polls += is_after && a->verb == RUKH_READS;
}

static void on_show(rukh_thread *t) {
  worker *w = (worker *)t;
  rukh_shown *shown = &t->shown;
  rukh_access a; /* filled field by field, since most of its runs are not used */
  a.note = t->record->note;
  a.memory = t->kind & RUKH_ACCESS_LDS       ? RUKH_IN_LDS
             : t->kind & RUKH_ACCESS_SCRATCH ? RUKH_IN_SCRATCH
                                             : RUKH_IN_GLOBAL;
  a.verb = shown->verb;
  a.is_scalar = t->kind & RUKH_ACCESS_SCALAR;
  a.is_quiet = t->kind & RUKH_ACCESS_QUIET;
  a.pitch = shown->pitch;
  a.words = ((t->kind & RUKH_ACCESS_SIZE) + 3) / 4;
  a.data = shown->data;
  for (int n = 0; n < RUKH_SHADOWS; n++) a.shadows[n] = shown->shadows[n];
  a.shadowed = 0;
  a.addresses = &shown->addresses;
  shown->addresses.base = t->base;
  shown->addresses.size = t->kind & RUKH_ACCESS_SIZE;
  a.stride = a.run_count = 0;
  if (!(a.is_regular = is_summed_up(&a, shown))) find_bounds(&a);
  const audience *all = w->slot->audience;
  const rukh_heading *note = a.note;
  uint32_t hearers = ~note->indifferent | watchers_of(w->wave)[RUKH_ALL_ACCESSES];
  if (!a.is_regular && !a.run_count) hearers = 0; /* every lane is cut to nothing */
  if (hearers & all->need_runs) runs_of(&a);
  set_storing(w, false);
  count_polls(w, &a, shown->is_after);
  if (shown->is_after) {
    NOTIFY_SOME(w, hearers & all->accessed, accessed, &a);
  } else {
    set_storing(w, a.memory == RUKH_IN_GLOBAL && a.verb == RUKH_WRITES);
    NOTIFY_SOME(w, hearers & all->access, access, &a);
  }
  shown->shadowed = a.shadowed;
  if (w->slot->job->is_debugged) debugger_drops_translations(w);
}

static void on_instruction(rukh_thread *t) {
  worker *w = (worker *)t;
  AFTER_FOLLOWING_LINKS();
  set_storing(w, false);
  NOTIFY_SOME(w, t->kind & w->slot->audience->instruction, instruction, t->record->note);
}

static void on_alarm(rukh_thread *t) {
  NOTIFY((worker *)t, alarm, t->record->note, t->kind, t->base);
}

/* The scheduler's events. */

bool observers_job_begins(rukh_engine *e, job *job) {
  for (uint32_t rest = job->dispatch->kernel->observers; rest; rest &= rest - 1) {
    uint32_t n = __builtin_ctz(rest);
    if (!(job->observed[n] = calloc(1, e->observers[n]->dispatch_bytes + 1))) return false;
  }
  return true;
}

static void gather_audience(worker *w) {
  group_slot *s = w->slot;
  const job *job = s->job;
  const rukh_kernel *kernel = job->dispatch->kernel;
  audience *all = s->audience = calloc(1, sizeof *all);
  if (!all) stop_for_memory(w);
  for (uint32_t n = 0; n < job->group_waves; n++) *interest_in(s->waves[n]) = (rukh_interest){0};
  for (uint32_t rest = kernel->observers; rest; rest &= rest - 1) {
    uint32_t n = __builtin_ctz(rest);
    const rukh_observer *o = w->engine->observers[n];
    size_t bytes = o->slot_bytes + (size_t)job->group_waves * o->slot_bytes_for_each_wave;
    rukh_view view = {.of_engine = w->engine->observed[n],
                      .of_dispatch = job->observed[n],
                      .of_slot = calloc(1, bytes + 1),
                      .of_space = kernel->observed,
                      .engine = &services,
                      .dispatch = job->dispatch,
                      .startup = &kernel->startup,
                      .descriptor = kernel->descriptor,
                      .groups = job->groups,
                      .groups_along = job->groups_along,
                      .id = s->id,
                      .group_waves = job->group_waves,
                      .waves = s->waves,
                      .own_bit = 1 << n};
    if (!view.of_slot) stop_for_memory(w);
    all->listeners[n] = (struct listener){view, o};
    all->all |= view.own_bit;
    if (o->instruction) all->instruction |= view.own_bit;
    if (o->access) all->access |= view.own_bit;
    if (o->accessed) all->accessed |= view.own_bit;
    if ((o->access || o->accessed) && !o->lists_runs) all->need_runs |= view.own_bit;
  }
}

void observers_group_begins(worker *w) {
  group_slot *s = w->slot;
  if (!s->audience) gather_audience(w);
  for (uint32_t n = 0; n < RUKH_MAX_OBSERVERS; n++) {
    s->audience->listeners[n].view.group = slot_group(s);
    s->audience->listeners[n].view.wave_count = s->wave_count;
  }
  NOTIFY(w, group_begins);
}

void observers_barrier(worker *w, uint32_t waves) { NOTIFY(w, barrier, waves); }

void observers_slot_ends(rukh_engine *e, group_slot *s) {
  for (uint32_t rest = s->audience ? s->audience->all : 0; rest; rest &= rest - 1) {
    const struct listener *each = &s->audience->listeners[__builtin_ctz(rest)];
    if (each->observer->slot_ends) each->observer->slot_ends(each->view.of_slot, s->job->group_waves);
    free(each->view.of_slot);
  }
  free(s->audience);
  s->audience = NULL;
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
  for (worker *w = e->workers; w < e->workers + e->threads; w++) {
    w->thread.observe = on_instruction;
    w->thread.show = on_show;
    w->thread.alarm = on_alarm;
  }
  e->observers[e->observer_count] = observer;
  return (e->observed[e->observer_count++] = calloc(1, observer->engine_bytes + 1)) != NULL;
}
