/* Collects the checks' findings, and folds those that repeat. */
#include "checks.h"

void *checked_memory(const rukh_view *v, size_t bytes) {
  void *memory = calloc(1, bytes ? bytes : 1);
  if (!memory) v->engine->stop(v, RUKH_ENGINE_ERROR);
  return memory;
}

uint32_t first_active_lane(const rukh_view *v) {
  uint64_t exec = wave_exec(v->wave, v->startup);
  return exec ? __builtin_ctzll(exec) : 0;
}

rukh_side side_of(const rukh_view *v, int64_t place, uint32_t lane, enum rukh_verb verb) {
  const uint32_t *id = v->id;
  return (rukh_side){v->descriptor + place, {id[0], id[1], id[2]}, v->wave->index, lane, verb};
}

rukh_finding finding_at(const rukh_view *v, enum rukh_kind kind, const rukh_access *access,
                        const rukh_run *run, uint32_t lane) {
  return (rukh_finding){.kind = kind,
                        .here = side_of(v, facts_of(access)->place, lane, access->verb),
                        .memory = access->memory,
                        .address = address_in(run, lane),
                        .bytes = run->each};
}

static bool repeats(const rukh_finding *a, const rukh_finding *b) {
  bool same_way = a->here.pc == b->here.pc && a->other.pc == b->other.pc;
  bool other_way = a->here.pc == b->other.pc && a->other.pc == b->here.pc;
  return (same_way || other_way) && a->kind == b->kind && a->kernel == b->kernel &&
         a->launch == b->launch && a->other_launch == b->other_launch;
}

/* So that which of its repeats a finding shows does not depend on which thread or wave was quicker. */
static bool comes_sooner(const rukh_finding *a, const rukh_finding *b) {
  for (int n = 2; n >= 0; n--)
    if (a->here.group[n] != b->here.group[n]) return a->here.group[n] < b->here.group[n];
  return a->here.wave < b->here.wave;
}

/* The link to the finding that this one repeats, or else the null link at its bucket's end. */
static waiting **link_to(rukh_shadow_map *map, const rukh_finding *finding) {
  uint64_t sides = finding->here.pc * finding->here.pc + finding->other.pc * finding->other.pc;
  waiting **link = &map->buckets[(sides * 0x9e3779b97f4a7c15 >> 32) % FINDING_BUCKETS];
  while (*link && !repeats(&(*link)->finding, finding)) link = &(*link)->in_bucket;
  return link;
}

/* A hash of all that a suppression can depend on, within one launch. */
static uint64_t key_of(const rukh_finding *finding) {
  uint64_t parts[] = {finding->kind, finding->here.pc, finding->other.pc, finding->other_launch};
  uint64_t key = 1;
  for (size_t n = 0; n < sizeof parts / sizeof *parts; n++)
    key = (key ^ key >> 32 ^ parts[n]) * 0x9e3779b97f4a7c15;
  return key;
}

bool try_to_report(const rukh_view *v, rukh_finding finding) {
  rukh_shadow_map *map = v->of_space;
  const rukh_launch *launch = v->dispatch->label;
  finding.kernel = v->descriptor;
  finding.launch = launch ? launch->number : 0;
  finding.count += !finding.count;
  uint64_t key = key_of(&finding);
  pthread_mutex_lock(&map->lock);
  waiting **link = link_to(map, &finding);
  if (*link) {
    rukh_finding *kept = &(*link)->finding;
    finding.count = kept->count += finding.count;
    if (comes_sooner(&finding, kept)) *kept = finding;
  } else if ((*link = malloc(sizeof **link))) {
    **link = (waiting){.finding = finding};
    *map->after_newest = *link;
    map->after_newest = &(*link)->newer;
  }
  bool is_kept = *link;
  pthread_mutex_unlock(&map->lock);
  _Static_assert(sizeof finding <= RUKH_ALERT_BYTES, "a finding is an alert's reason");
  v->engine->alert(v, key, &finding, sizeof finding);
  return is_kept;
}

void report(const rukh_view *v, rukh_finding finding) {
  if (!try_to_report(v, finding)) v->engine->stop(v, RUKH_ENGINE_ERROR);
}

int rukh_take_finding(rukh_shadow_map *map, rukh_finding *taken) {
  pthread_mutex_lock(&map->lock);
  waiting *found = map->oldest;
  bool any = found;
  if (found) {
    *taken = found->finding;
    *link_to(map, taken) = found->in_bucket;
    if (!(map->oldest = found->newer)) map->after_newest = &map->oldest;
    free(found);
  }
  pthread_mutex_unlock(&map->lock);
  return any;
}
