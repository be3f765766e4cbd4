/* Feeds the engine's events to the checks that are on, and collects their findings. */
#include "checks.h"

enum { MAX_FINDINGS = 1000 };

struct checks {
  const plugin *plugins[6]; /* ends with null */
  rukh_thread unchecked;    /* for its helpers */
  pthread_mutex_t lock;
  uint32_t count;
  rukh_finding findings[MAX_FINDINGS];
};

#define NOTIFY(engine, event, ...)                            \
  for (const plugin **p = (engine)->checks->plugins; *p; p++) \
    if ((*p)->event) (*p)->event(__VA_ARGS__)

void *checked_memory(worker *w, size_t bytes) {
  void *memory = calloc(1, bytes ? bytes : 1);
  if (memory) return memory;
  job_stop(w->engine, w->seat->job, RUKH_ENGINE_ERROR, &(rukh_fault){0});
  _longjmp(w->escape, 1);
}

uint32_t first_active_lane(const worker *w) {
  uint64_t exec = wave_exec(w->wave, dispatch_of(w)->kernel);
  return exec ? __builtin_ctzll(exec) : 0;
}

rukh_side side_of(const worker *w, const rukh_record *record, uint32_t lane, enum rukh_verb verb) {
  const uint32_t *id = w->seat->id;
  return (rukh_side){record->pc, {id[0], id[1], id[2]}, w->wave->index, lane, verb};
}

rukh_finding finding_at(const worker *w, enum rukh_kind kind, const access_event *access) {
  return (rukh_finding){.kind = kind,
                        .here = side_of(w, access->record, access->lane, access->verb),
                        .memory = access->memory,
                        .address = access->address,
                        .bytes = access->bytes};
}

static bool repeats(const rukh_finding *a, const rukh_finding *b) {
  bool same_way = a->here.pc == b->here.pc && a->other.pc == b->other.pc;
  bool other_way = a->here.pc == b->other.pc && a->other.pc == b->here.pc;
  return (same_way || other_way) && a->kind == b->kind && a->kernel == b->kernel &&
         a->space == b->space;
}

void report(worker *w, rukh_finding finding) {
  struct checks *checks = w->engine->checks;
  finding.space = w->space;
  finding.kernel = dispatch_of(w)->kernel->descriptor;
  pthread_mutex_lock(&checks->lock);
  uint32_t n = 0;
  while (n < checks->count && !repeats(&checks->findings[n], &finding)) n++;
  if (n == checks->count && n < MAX_FINDINGS) checks->findings[checks->count++] = finding;
  if (n < MAX_FINDINGS) checks->findings[n].count++;
  pthread_mutex_unlock(&checks->lock);
}

int rukh_engine_take_finding(rukh_engine *e, rukh_space *space, rukh_finding *taken) {
  struct checks *checks = e->checks;
  pthread_mutex_lock(&checks->lock);
  uint32_t n = 0;
  while (n < checks->count && checks->findings[n].space != space) n++;
  bool found = n < checks->count;
  if (found) {
    *taken = checks->findings[n];
    memmove(checks->findings + n, checks->findings + n + 1, (--checks->count - n) * sizeof *taken);
  }
  pthread_mutex_unlock(&checks->lock);
  return found;
}

static access_event event_for(const rukh_thread *t) {
  return (access_event){.record = t->record,
                        .memory = t->kind & RUKH_ACCESS_LDS       ? RUKH_IN_LDS
                                  : t->kind & RUKH_ACCESS_SCRATCH ? RUKH_IN_SCRATCH
                                                                  : RUKH_IN_GLOBAL,
                        .verb = t->kind & RUKH_ACCESS_WRITES ? RUKH_WRITES : RUKH_READS,
                        .bytes = t->kind & RUKH_ACCESS_SIZE};
}

static void on_access(rukh_thread *t) {
  worker *w = (worker *)t;
  access_event access = event_for(t);
  uint32_t value[16];
  bool writes = access.verb == RUKH_WRITES, of_shadow = t->kind & RUKH_ACCESS_SHADOW;
  access.data = value;
  for (uint32_t lanes = t->lanes; lanes; lanes &= lanes - 1) {
    uint32_t n = __builtin_ctz(lanes);
    access.lane = t->first_lane + n;
    access.address = address_of(t, n);
    access.bytes = length_of(t, n);
    value_of(t, n, value);
    if (access.bytes && of_shadow) {
      shadow_access(w, &access, value);
    } else if (access.bytes) {
      NOTIFY(w->engine, access, w, &access);
    }
    if (of_shadow && !writes) deliver(t, n, value);
  }
  if (!of_shadow) w->engine->checks->unchecked.access(t);
}

/* An atomic is tried until it succeeds, and its first try guesses zero. */
static void on_exchange(rukh_thread *t) {
  worker *w = (worker *)t;
  access_event access = event_for(t);
  uint64_t expected = t->expected;
  access.verb = RUKH_UPDATES;
  access.address = t->base;
  access.lane = t->first_lane;
  access.data = &t->desired;
  access.changes = memcmp(&expected, &t->desired, access.bytes);
  bool mapped = access.memory != RUKH_IN_GLOBAL ||
                space_find(w->space, access.address, RUKH_WRITE, &(rukh_window){0});
  if (!mapped) NOTIFY(w->engine, access, w, &access); /* before the fault ends everything */
  w->engine->checks->unchecked.exchange(t);
  if (!memcmp(&expected, &t->expected, access.bytes)) NOTIFY(w->engine, access, w, &access);
}

static void on_instruction(rukh_thread *t) {
  worker *w = (worker *)t;
  NOTIFY(w->engine, instruction, w, t->record);
  checked(w)->record = t->record;
}

void checks_group_begins(worker *w) {
  seat *s = w->seat;
  if (!s->job->checked) s->job->checked = checked_memory(w, sizeof(checked_job));
  if (!s->checked)
    s->checked = checked_memory(w, sizeof *s->checked + s->job->group_waves * sizeof(checked_wave));
  NOTIFY(w->engine, group_begins, w);
}

void checks_barrier(worker *w, uint32_t waves) { NOTIFY(w->engine, barrier, w, waves); }

void checks_seat_ends(rukh_engine *e, seat *s) {
  if (s->checked) NOTIFY(e, seat_ends, s);
  free(s->checked);
  s->checked = NULL;
}

void checks_job_ends(rukh_engine *e, job *job) {
  if (job->checked) NOTIFY(e, job_ends, job);
  free(job->checked);
}

int rukh_engine_check(rukh_engine *e, uint32_t wanted) {
  const plugin *all[] = {&memory_check, &wait_check, &init_check, &race_check, &sync_check};
  struct checks *checks = e->checks = calloc(1, sizeof *checks);
  if (!checks) return 0;
  pthread_mutex_init(&checks->lock, NULL);
  for (size_t n = 0, on = 0; n < sizeof all / sizeof *all; n++)
    if (wanted & all[n]->check) checks->plugins[on++] = all[n];
  rukh_thread *t = &e->workers[0].thread;
  checks->unchecked = *t;
  t->access = on_access;
  t->exchange = on_exchange;
  t->probe = on_instruction;
  t->alarm = shadow_alarm;
  return 1;
}
