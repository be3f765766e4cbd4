/* Waves that pass different numbers of barriers, and waves that wait for ever.
 *
 * A wave is stuck when it comes back to a load with all its state as it was the time before. */
#include "checks.h"

enum {
  VISITS_PER_LOOK = 64,
  LONGEST_SPIN = 4096,     /* instructions that it hears of, between visits */
  PATIENCE_NS = 1000000000 /* for another queue's launch to arrive */
};

typedef struct {
  const rukh_facts *latest, *anchor, *poll, *barrier; /* instructions */
  uint64_t scalars_hash, hash, address;
  uint64_t memory_hash;       /* of what its atomic was about to update */
  uint64_t looked, confirmed; /* `stuck_since` at those times */
  uint32_t visits, since_visit;
  enum rukh_memory memory;
  bool stuck;
} wave_state;

typedef struct {
  uint64_t counted, reported; /* `stuck_since` at those times */
  rukh_side parted[2];        /* the first two waves to have met at different barriers, if any have */
  wave_state waves[];
} slot_state;

typedef struct {
  uint64_t stuck_since; /* when anything last went forward, or 0 if something is going forward now */
  pthread_mutex_t lock; /* over the rest */
  uint64_t counted;     /* the `stuck_since` that the rest is about */
  uint32_t hopeless, reported; /* slots */
  const rukh_dispatch *deadlocked;
} engine_state;

static engine_state *shared(const rukh_view *v) { return v->of_engine; }
static slot_state *slot(const rukh_view *v) { return v->of_slot; }
static wave_state *own(const rukh_view *v) { return &slot(v)->waves[v->wave->index]; }

static inline void note_progress(const rukh_view *v) {
  if (PEEK(shared(v)->stuck_since)) POKE(shared(v)->stuck_since, 0);
}

static void group_begins(const rukh_view *v) {
  memset(v->of_slot, 0, sizeof(slot_state) + v->wave_count * sizeof(wave_state));
  v->engine->ignore_loads(v, 0, UINT32_MAX);
}

static inline uint64_t mix_word(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15;
  return hash << 32 | hash >> 32;
}

/* It keeps several hashes, so that no multiplication waits for the one before. */
static uint64_t mix(uint64_t hash, const void *memory, size_t bytes) {
  enum { WAYS = 4 };
  const uint8_t *next = memory;
  uint64_t hashes[WAYS] = {0}, pair;
  for (; bytes >= sizeof hashes; bytes -= sizeof hashes)
#pragma GCC unroll 4
    for (int n = 0; n < WAYS; n++, next += sizeof pair) {
      memcpy(&pair, next, sizeof pair);
      hashes[n] = mix_word(hashes[n], pair);
    }
  for (int n = 0; n < WAYS; n++) hash = mix_word(hash, hashes[n]);
  for (uint32_t word; bytes >= sizeof word; bytes -= sizeof word, next += sizeof word) {
    memcpy(&word, next, sizeof word);
    hash = mix_word(hash, word);
  }
  return hash;
}

static bool is_as_it_was(const rukh_view *v, wave_state *state) {
  const rukh_wave *wave = v->wave;
  uint64_t scalars = mix(1, wave->scalars, sizeof wave->scalars), hash = 0, before = state->hash;
  if (scalars == state->scalars_hash) { /* most loops count in a scalar register */
    hash = mix(scalars, wave->vectors, 4 * v->startup->wave_size * v->startup->vgprs);
    hash = mix(hash, wave->scratch, (size_t)wave->scratch_bytes * v->startup->wave_size);
  }
  state->scalars_hash = scalars, state->hash = hash;
  return hash && hash == before;
}

static void report_waits(const rukh_view *v, const rukh_census *census) {
  for (uint32_t n = 0; n < v->wave_count; n++) {
    const wave_state *wave = &slot(v)->waves[n];
    bool spins = census->running >> n & 1;
    const rukh_facts *at = spins && wave->poll ? wave->poll : wave->latest;
    if (!at || (!spins && !(census->waiting >> n & 1))) continue;
    rukh_finding finding = {.kind = spins ? RUKH_DEADLOCK_SPINNING : RUKH_DEADLOCK_AT_BARRIER,
                            .here = side_of(v, at->place, 0, RUKH_READS),
                            .memory = wave->memory,
                            .address = spins ? wave->address : 0};
    finding.here.wave = n;
    report(v, finding);
  }
}

/* Whether each wave that can run has gone round its loop to no effect since anything last changed.
 * Time alone does not show that: on a busy host, some may not have had a turn. */
static bool is_hopeless(const rukh_view *v, const rukh_census *census, uint64_t since) {
  for (uint32_t rest = census->running; rest; rest &= rest - 1)
    if (slot(v)->waves[__builtin_ctz(rest)].confirmed != since) return false;
  return !census->may_start_more;
}

/* Once every slot of the engine is hopeless, each of one dispatch's says where its waves are, and
 * the last of them ends it. */
static void count_hopeless(const rukh_view *v, const rukh_census *census, uint64_t since) {
  engine_state *all = shared(v);
  pthread_mutex_lock(&all->lock);
  if (all->counted < since) all->counted = since, all->hopeless = all->reported = 0, all->deadlocked = NULL;
  bool is_current = all->counted == since && PEEK(all->stuck_since) == since;
  if (is_current && slot(v)->counted != since) slot(v)->counted = since, all->hopeless++;
  if (is_current && !all->deadlocked && all->hopeless == census->slots_in_all) all->deadlocked = v->dispatch;
  bool reports = is_current && all->deadlocked == v->dispatch && slot(v)->reported != since;
  bool is_last = reports && ++all->reported == census->slots;
  pthread_mutex_unlock(&all->lock);
  if (!reports) return;
  slot(v)->reported = since;
  report_waits(v, census);
  if (!is_last) return;
  note_progress(v);
  v->engine->stop(v, RUKH_DEADLOCK);
}

OUT_OF_LINE void look_for_deadlock(const rukh_view *v, wave_state *wave) {
  if (!(wave->stuck = is_as_it_was(v, wave))) return;
  watch_register(v, RUKH_EXEC); /* to notice if it leaves its loop */
  watch_register(v, RUKH_ALL_ACCESSES);
  v->engine->ignore_loads(v, 0, 0);
  uint64_t since = 0, now = nanoseconds();
  if (__atomic_compare_exchange_n(&shared(v)->stuck_since, &since, now, false, __ATOMIC_SEQ_CST,
                                  __ATOMIC_SEQ_CST))
    since = now;
  if (wave->looked == since) wave->confirmed = since;
  wave->looked = since;
  if (now <= since + PATIENCE_NS) return;
  rukh_census census = v->engine->census(v);
  if (census.latest_end > since) return note_progress(v); /* by a kernel that is not checked */
  if (is_hopeless(v, &census, since)) count_hopeless(v, &census, since);
}

static void instruction(const rukh_view *v, const void *note) {
  const rukh_facts *facts = note;
  wave_state *wave = own(v);
  if (facts->traits & RUKH_ARRIVES) wave->barrier = facts;
  if (++wave->since_visit > LONGEST_SPIN) wave->anchor = NULL, wave->stuck = false;
  if (!wave->stuck) note_progress(v);
  if (!wave->stuck && is_watched(v, RUKH_EXEC)) {
    unwatch_register(v, RUKH_EXEC);
    unwatch_register(v, RUKH_ALL_ACCESSES);
  }
  if (!wave->anchor && facts->traits & RUKH_LOADS) wave->anchor = facts;
  if (facts == wave->anchor) {
    wave->since_visit = 0;
    if (++wave->visits % VISITS_PER_LOOK == 0) look_for_deadlock(v, wave);
  }
  wave->latest = facts;
}

/* Null where the bytes cannot be seen cheaply. */
static const uint8_t *memory_of(const rukh_view *v, const rukh_access *a, const rukh_run *run) {
  if (a->memory == RUKH_IN_GLOBAL) return v->engine->translate(v, run->address, run->bytes, RUKH_READ);
  return run->address + run->bytes > v->wave->lds_bytes ? NULL : v->wave->lds + run->address;
}

static bool changes_memory(const rukh_view *v, const rukh_access *a, const rukh_run *run) {
  const uint8_t *there = memory_of(v, a, run);
  for (uint32_t lane = run->lane; there && lane < run->lane + run->lanes; lane++)
    for (uint32_t n = 0; n < run->each; n++)
      if (there[address_in(run, lane) - run->address + n] != byte_in(a, a->data, lane, n)) return true;
  return !there;
}

static uint64_t hash_of_memory(const rukh_view *v, rukh_access *a) {
  uint64_t hash = 1;
  EACH_RUN(run, a) {
    const uint8_t *there = memory_of(v, a, run);
    hash = there ? mix(hash, there, run->bytes) : nanoseconds();
  }
  return hash;
}

static void access(const rukh_view *v, rukh_access *a) {
  wave_state *wave = own(v);
  if (!wave->stuck || a->memory == RUKH_IN_SCRATCH) return;
  bool polls = facts_of(a)->traits & (RUKH_COHERENT | RUKH_ATOMIC);
  if (a->verb == RUKH_UPDATES) wave->memory_hash = hash_of_memory(v, a);
  EACH_RUN(run, a) {
    /* Memory that the program did not allocate on the device may be the host's, to write at will. */
    bool hosts = a->memory == RUKH_IN_GLOBAL && is_hosts(extent_at(v, run->address));
    if ((hosts && polls) || (a->verb == RUKH_WRITES && changes_memory(v, a, run))) note_progress(v);
    if (a->verb == RUKH_WRITES || (hosts && !polls)) continue;
    wave->poll = a->note;
    wave->address = address_in(run, run->lane + run->lanes - 1);
    wave->memory = a->memory;
  }
}

static void accessed(const rukh_view *v, rukh_access *a) {
  wave_state *wave = own(v);
  if (!wave->stuck || a->memory == RUKH_IN_SCRATCH || a->verb != RUKH_UPDATES) return;
  if (hash_of_memory(v, a) != wave->memory_hash) note_progress(v);
}

/* A barrier counts waves, and not where they are. Kernels use that to run half their waves a stage
 * behind, so different barriers are reported only once a wave has ended while others still wait. */
static void barrier(const rukh_view *v, uint32_t waves) {
  rukh_side *parted = slot(v)->parted;
  if (parted[0].pc && (waves >> parted[0].wave & 1) != (waves >> parted[1].wave & 1)) {
    report(v, (rukh_finding){.kind = RUKH_BARRIER_MISMATCH, .here = parted[0], .other = parted[1]});
    parted[0].pc = 0;
  }
  uint32_t first = __builtin_ctz(waves);
  const rukh_facts *expected = slot(v)->waves[first].barrier;
  for (uint32_t rest = waves; rest && expected && !parted[0].pc; rest &= rest - 1) {
    uint32_t n = __builtin_ctz(rest);
    const rukh_facts *reached = slot(v)->waves[n].barrier; /* null if it waits without signalling */
    if (!reached || reached->place == expected->place) continue;
    parted[0] = side_of(v, reached->place, 0, RUKH_READS), parted[0].wave = n;
    parted[1] = side_of(v, expected->place, 0, RUKH_READS), parted[1].wave = first;
  }
}

rukh_observer sync_check = {
    .engine_bytes = sizeof(engine_state),
    .slot_bytes = sizeof(slot_state),
    .slot_bytes_for_each_wave = sizeof(wave_state),
    .lists_runs = true,
    .group_begins = group_begins,
    .instruction = instruction,
    .access = access,
    .accessed = accessed,
    .barrier = barrier,
};
