/* Feeds the engine's events to the checks that are on, and collects their findings. */
#include "checks.h"

enum { BUCKETS = 1 << 16 };

/* A finding that waits to be taken. There is no limit on these: one that was dropped could be the
 * only one that is not suppressed. Repeats are folded, so they are as few as the code is small. */
typedef struct waiting {
  rukh_finding finding;
  struct waiting *newer, *in_bucket;
} waiting;

struct checks {
  const plugin *plugins[6]; /* ends with null */
  rukh_thread unchecked;    /* for its helpers */
  bool lost_a_finding;      /* for want of memory */
  pthread_mutex_t lock;     /* over the rest */
  waiting *oldest, **after_newest;
  waiting *buckets[BUCKETS];
};

#define NOTIFY(engine, event, ...)                            \
  for (const plugin **p = (engine)->checks->plugins; *p; p++) \
    if ((*p)->event) (*p)->event(__VA_ARGS__)

static _Noreturn void fail_for_memory(worker *w) {
  job_stop(w->engine, w->seat->job, RUKH_ENGINE_ERROR, &(rukh_fault){0});
  _longjmp(w->escape, 1);
}

void *checked_memory(worker *w, size_t bytes) {
  void *memory = calloc(1, bytes ? bytes : 1);
  if (!memory) fail_for_memory(w);
  return memory;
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

/* The link to the finding that this one repeats, or else the null link at its bucket's end. */
static waiting **link_to(struct checks *checks, const rukh_finding *finding) {
  uint64_t sides = finding->here.pc * finding->here.pc + finding->other.pc * finding->other.pc;
  waiting **link = &checks->buckets[(sides * 0x9e3779b97f4a7c15 >> 32) % BUCKETS];
  while (*link && !repeats(&(*link)->finding, finding)) link = &(*link)->in_bucket;
  return link;
}

void report(worker *w, rukh_finding finding) {
  struct checks *checks = w->engine->checks;
  finding.space = w->space;
  finding.kernel = dispatch_of(w)->kernel->descriptor;
  pthread_mutex_lock(&checks->lock);
  waiting **link = link_to(checks, &finding);
  if (!*link && (*link = malloc(sizeof **link))) {
    **link = (waiting){.finding = finding};
    *checks->after_newest = *link;
    checks->after_newest = &(*link)->newer;
  }
  if (*link)
    (*link)->finding.count++;
  else
    checks->lost_a_finding = true;
  pthread_mutex_unlock(&checks->lock);
}

int rukh_engine_take_finding(rukh_engine *e, rukh_space *space, rukh_finding *taken) {
  struct checks *checks = e->checks;
  pthread_mutex_lock(&checks->lock);
  waiting **link = &checks->oldest;
  while (*link && (*link)->finding.space != space) link = &(*link)->newer;
  waiting *found = *link;
  bool any = found;
  if (found) {
    *taken = found->finding;
    *link_to(checks, taken) = found->in_bucket;
    *link = found->newer;
    if (!found->newer) checks->after_newest = link;
    free(found);
  }
  pthread_mutex_unlock(&checks->lock);
  return any;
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
  if (w->engine->checks->lost_a_finding) { /* `report` may run under the lock that this needs */
    w->engine->checks->lost_a_finding = false;
    fail_for_memory(w);
  }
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

void checks_free(rukh_engine *e) {
  if (!e->checks) return;
  for (waiting *each = e->checks->oldest, *newer; each; each = newer) {
    newer = each->newer;
    free(each);
  }
  free(e->checks);
}

int rukh_engine_check(rukh_engine *e, uint32_t wanted) {
  const plugin *all[] = {&memory_check, &wait_check, &init_check, &race_check, &sync_check};
  struct checks *checks = e->checks = calloc(1, sizeof *checks);
  if (!checks) return 0;
  pthread_mutex_init(&checks->lock, NULL);
  checks->after_newest = &checks->oldest;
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
