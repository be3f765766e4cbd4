/* Starts workgroups in a slot, and takes their waves in turn. */
#include "internal.h"

enum {
  SLEEPS_PER_TURN = 32, /* for each wave, since parking costs as much as dozens of them */
  WAVE_BYTES = sizeof(rukh_wave) + 4 * RUKH_VECTOR_WORDS, /* pages never touched cost nothing */
  SLICE = 1024,           /* instructions, on average, between a thread's looks around */
  SLICES_PER_POLL = 64,   /* between polls of the rings */
  SLICES_PER_TURN = 4096, /* before other slots get a turn */
  POLLING_SLICES = 4,     /* the same, for waves that may be spinning */
  LEAD = 128,             /* instructions by which a wave may pass a paused one: a load's latency */
  BATCH_INSTRUCTIONS = 32768,
  MOST_COMPILED_HEAT = 4096,
  LONGEST_FUSED_PAUSE = 63,
  SHUFFLED_SLICE = 24,
  SHUFFLED_SLICES_PER_TURN = 8
};

_Static_assert(sizeof(rukh_wave) % 64 == 0, "generated code loads vector registers as aligned");

rukh_fault wave_place(const worker *w, rukh_fault fault) {
  uint64_t exec = wave_exec(w->wave, &w->slot->job->dispatch->kernel->startup);
  if (exec && !(exec >> fault.lane & 1)) fault.lane = __builtin_ctzll(exec);
  fault.pc = w->wave->next ? w->wave->next->pc : w->wave->pc;
  fault.wave = w->wave->index;
  memcpy(fault.group, w->slot->id, sizeof fault.group);
  return fault;
}

/* Stops the job at the current wave's `next` record. */
void wave_fail(worker *w, enum rukh_outcome outcome, rukh_fault fault) {
  job *job = w->slot->job;
  fault = wave_place(w, fault);
  if (trap_is_handling(w->wave)) {
    fault = trap_blame(w, fault);
    if (outcome != RUKH_ENGINE_ERROR) outcome = RUKH_TRAP;
  }
  if (job_stop(w->engine, job, outcome, &fault) && job->dispatch->saved)
    wave_copy(w->wave, job->dispatch->kernel, job->dispatch->saved, false);
}

/* Works out what all of a job's waves start with. False if its arguments cannot be read. */
bool job_begin(job *job) {
  const rukh_dispatch *d = job->dispatch;
  rukh_kernel *kernel = d->kernel;
  const rukh_startup *startup = &kernel->startup;
  for (int n = 0; n < 3; n++) POKE(kernel->latest_shape[n], d->group[n]);
  uint32_t from[RUKH_SOURCES] = {[RUKH_FROM_PRIVATE_BYTES] = (d->private_bytes + 3) & ~3u};
  uint64_t pairs[] = {d->packet_address, d->queue_address, d->kernarg_address, d->id,
                      d->scratch_address};
  memcpy(&from[RUKH_FROM_DESCRIPTOR_0], d->scratch_descriptor, sizeof d->scratch_descriptor);
  memcpy(&from[RUKH_FROM_PACKET_LOW], pairs, sizeof pairs);
  for (int n = 0; n < 32; n++) job->user_scalars[n] = from[startup->user_sources[n]];
  if (d->user_data) memcpy(job->user_scalars, d->user_data, 16 * sizeof *d->user_data);

  job->groups = 1;
  for (int n = 0; n < 3; n++) {
    job->groups_along[n] = (d->grid[n] + (uint64_t)d->group[n] - 1) / d->group[n];
    if (__builtin_mul_overflow(job->groups, job->groups_along[n], &job->groups))
      job->groups = UINT64_MAX;
  }
  job->groups = smaller(job->groups, UINT64_MAX / 2);
  job->group_waves = (d->group[0] * d->group[1] * d->group[2] - 1) / startup->wave_size + 1;
  job->max_slots = smaller(d->max_groups, job->groups);
  if (d->scratch_waves)
    job->max_slots = smaller(job->max_slots, d->scratch_waves / job->group_waves);
  if (!job->max_slots) job->max_slots = 1;
  if (d->traps && d->traps->handler) {
    job->trap_at_start = PEEK(d->traps->at_start);
    job->trap_at_end = PEEK(d->traps->at_end);
  }

  uint64_t bytes = 4 * startup->preload_words;
  return bytes == rukh_space_copy(kernel->space, d->kernarg_address + startup->preload_offset,
                                  job->user_scalars + startup->preload_slot, bytes, RUKH_READ);
}

static rukh_wave *wave_new(uint32_t index, bool with_shadow) {
  /* Stagger the waves, or their hottest registers all compete for the same cache sets. */
  enum { STAGGER = 17 * 64, PAGE = 4096 };
  uint8_t *allocation = malloc((with_shadow ? RUKH_SHADOW_DISTANCE : 0) + WAVE_BYTES + 2 * PAGE);
  if (!allocation) return NULL;
  uintptr_t page = ((uintptr_t)allocation + PAGE - 1) / PAGE * PAGE;
  rukh_wave *wave = (rukh_wave *)(page + index * STAGGER % PAGE);
  memset(wave, 0, sizeof *wave);
  wave->allocation = allocation;
  wave->index = index;
  return wave;
}

void slot_free(group_slot *s) {
  for (uint32_t n = 0; n < s->waves_held; n++) free(s->waves[n]->allocation);
  if (s->fused) free(s->fused->allocation);
  free(s->lds);
  free(s);
}

static uint64_t scratch_offset(const group_slot *s, uint32_t wave) {
  return ((uint64_t)s->number * s->job->group_waves + wave) * s->job->dispatch->scratch_wave_bytes;
}

void slot_find_scratch(group_slot *s) {
  const rukh_dispatch *d = s->job->dispatch;
  for (uint32_t n = 0; n < smaller(s->waves_held, s->job->group_waves); n++) {
    rukh_wave *wave = s->waves[n];
    wave->scratch_address = d->scratch_address + scratch_offset(s, n);
    wave->scratch = !d->scratch_wave_bytes
                        ? NULL
                        : space_translate(d->kernel->space, wave->scratch_address,
                                          d->scratch_wave_bytes, RUKH_READ | RUKH_WRITE);
    wave->scratch_bytes = wave->scratch ? d->scratch_wave_bytes / d->kernel->startup.wave_size & ~3u : 0;
  }
}

/* Gives a slot the memory that its job's workgroups need. */
static bool slot_allocate(group_slot *s, bool with_shadows) {
  const rukh_dispatch *d = s->job->dispatch;
  uint32_t granule = d->kernel->startup.lds_granule;
  uint32_t lds_bytes = (d->lds_bytes + granule - 1) / granule * granule;
  if (s->lds_held < lds_bytes) {
    free(s->lds);
    s->lds = aligned_alloc(64, lds_bytes);
    s->lds_held = s->lds ? lds_bytes : 0;
    if (!s->lds) return false;
  }
  for (uint32_t n = 0; n < s->job->group_waves; n++) {
    if (n == s->waves_held) {
      if (!(s->waves[n] = wave_new(n, with_shadows))) return false;
      s->waves_held++;
    }
    s->waves[n]->lds = s->lds;
    s->waves[n]->lds_bytes = lds_bytes;
    s->waves[n]->group_waves = s->job->group_waves;
    s->waves[n]->doorbell = d->doorbell;
  }
  slot_find_scratch(s);
  return true;
}

static void number_items(group_slot *s) {
  bool packed = s->job->dispatch->kernel->startup.packs_ids;
  uint32_t item = 0;
  s->fused_is_ready = false;
  for (uint32_t z = 0; z < s->shape[2]; z++)
    for (uint32_t y = 0; y < s->shape[1]; y++)
      for (uint32_t x = 0; x < s->shape[0]; x++, item++) {
        s->item_ids[0][item] = packed ? x | y << 10 | z << 20 : x;
        s->item_ids[1][item] = y;
        s->item_ids[2][item] = z;
      }
}

/* Short workgroups are claimed several at a time, unless they wait on one another. */
static bool claim_groups(group_slot *s, uint32_t threads) {
  job *job = s->job;
  if (s->instructions - s->batch_began < BATCH_INSTRUCTIONS) s->batch *= 2;
  uint64_t left = job->groups - smaller(job->groups, s->end_group);
  s->batch = smaller(s->batch, left / (4 * threads));
  if (!s->batch || job->has_stalled) s->batch = 1;
  s->batch_began = s->instructions;
  s->next_group = smaller(job->groups, atomic_fetch_add(&job->next_group, s->batch));
  s->end_group = smaller(job->groups, s->next_group + s->batch);
  return s->next_group < s->end_group;
}

static inline void initialise(uint32_t *scalars, const rukh_initialiser *each, uint32_t value) {
  scalars[each->slot] = (each->adds ? scalars[each->slot] : 0) | value << each->shift;
}

typedef uint32_t eight_words __attribute__((vector_size(32), aligned(4), may_alias));

static inline void copy_words(uint32_t *to, const uint32_t *from, uint32_t count) {
#pragma GCC unroll 8
  for (uint32_t n = 0; n < count; n += 8) *(eight_words *)(to + n) = *(const eight_words *)(from + n);
}

static inline void place_group(group_slot *s) {
  const rukh_dispatch *d = s->job->dispatch;
  uint64_t rest = s->next_group++;
  bool reshaped = false;
#pragma GCC unroll 3
  for (int n = 0; n < 3; n++) {
    uint32_t along = s->job->groups_along[n];
    bool fits = rest < along; /* as it always does in one dimension */
    s->id[n] = fits ? rest : rest % along;
    rest = fits ? 0 : rest / along;
    uint32_t size = smaller(d->group[n], d->grid[n] - s->id[n] * d->group[n]);
    reshaped |= size != s->shape[n];
    s->shape[n] = size;
  }
  if (reshaped) number_items(s);
}

/* A short kernel spends as long here as in its own code. */
#ifdef __x86_64__
__attribute__((target_clones("avx2", "default")))
#endif
static void start_group(group_slot *s) {
  const rukh_kernel *kernel = s->job->dispatch->kernel;
  const rukh_startup *startup = &kernel->startup;
  uint32_t items = s->shape[0] * s->shape[1] * s->shape[2], width = startup->wave_size;
  uint32_t count = s->wave_count = width == 64 ? (items + 63) / 64 : (items + 31) / 32;
  uint32_t from[RUKH_SOURCES];
  for (int n = 0; n < 3; n++) from[RUKH_FROM_GROUP_X + n] = s->id[n];

  /* In locals, or each store to a register makes the compiler read these again. */
  const rukh_initialiser *shared = startup->initialisers;
  const rukh_initialiser *own = shared + startup->shared_initialisers;
  const uint32_t *user = s->job->user_scalars, *ids = s->item_ids[0];
  bool few_scalars = startup->user_scalars <= 16;
  rukh_record *first = kernel->first;
  uint64_t all = UINT64_MAX >> (64 - width);
  for (uint32_t n = 0; n < count; n++, ids += width) {
    rukh_wave *wave = s->waves[n];
    copy_words(wave->scalars, user, 16);
    if (!few_scalars) copy_words(wave->scalars + 16, user + 16, 16);
    memcpy(&wave->scalars[RUKH_EXEC], &all, sizeof all);
    copy_words(wave->vectors, ids, 32);
    if (width == 64) copy_words(wave->vectors + 32, ids + 32, 32);
    wave->next = first;
    wave->clock = wave->recent_accesses = 0;
    wave->pauses_left = count > 1 ? RUKH_PAUSES : 0;
  }
  all >>= count * width - items;
  memcpy(&s->waves[count - 1]->scalars[RUKH_EXEC], &all, sizeof all);
  for (; shared < own; shared++) {
    uint32_t slot = shared->slot, value = from[shared->source];
    for (uint32_t n = 0; n < count; n++) s->waves[n]->scalars[slot] = value;
  }
  for (uint32_t axis = 1; axis < startup->id_dimensions; axis++)
    for (uint32_t n = 0; n < count; n++)
      memcpy(s->waves[n]->vectors + axis * width, s->item_ids[axis] + n * width, 4 * width);
  from[RUKH_FROM_WAVE_COUNT] = count;
  const rukh_initialiser *end = startup->initialisers + startup->initialiser_count;
  for (uint32_t n = 0; own < end && n < count; n++) {
    from[RUKH_FROM_WAVE_INDEX] = n;
    from[RUKH_FROM_FIRST_WAVE] = n == 0;
    from[RUKH_FROM_SCRATCH_OFFSET] = scratch_offset(s, n);
    for (const rukh_initialiser *each = own; each < end; each++)
      initialise(s->waves[n]->scalars, each, from[each->source]);
  }
  s->running = UINT32_MAX >> (32 - count);
  s->starting = s->job->trap_at_start ? s->running : 0;
  s->ending = s->job->trap_at_end ? s->running : 0;
  s->held = s->paused = 0;
  s->waiting = s->signalled = s->excused = s->current = 0;
}

static bool prepare_fused(group_slot *s, const rukh_fused *fused) {
  if (memcmp(s->shape, fused->shape, sizeof s->shape)) return false;
  if (!s->fused && !(s->fused = wave_new(0, false))) return false;
  uint32_t items = s->shape[0] * s->shape[1] * s->shape[2];
  for (uint32_t axis = 0; axis < s->job->dispatch->kernel->startup.id_dimensions; axis++)
    memcpy(s->fused->vectors + axis * items, s->item_ids[axis], 4 * items);
  memcpy(s->fused->scalars, s->job->user_scalars, sizeof s->job->user_scalars);
  s->fused->lds = s->lds;
  s->fused->lds_bytes = s->waves[0]->lds_bytes;
  return s->fused_is_ready = true;
}

/* True if the workgroup has run. Otherwise nothing has happened, and its waves must be started. */
static inline bool run_fused(worker *w, group_slot *s, const rukh_kernel *kernel) {
  rukh_fused *fused = __atomic_load_n(&kernel->fused, __ATOMIC_ACQUIRE);
  if (!fused || w->engine->shuffles || s->job->trap_at_start | s->job->trap_at_end) return false;
  if (s->fused_pause) {
    s->fused_pause--;
    return false;
  }
  if (!s->fused_is_ready && !prepare_fused(s, fused)) return false;
  const rukh_initialiser *all = kernel->startup.initialisers;
  for (const rukh_initialiser *each = all; each < all + kernel->startup.initialiser_count; each++)
    if (each->source < RUKH_FROM_WAVE_INDEX) /* it reads none of the others */
      initialise(s->fused->scalars, each, s->id[each->source - RUKH_FROM_GROUP_X]);
  int64_t fuel = w->thread.fuel;
  if (w->engine->enter(s->fused, &fused->entry, &w->thread, fuel) == RUKH_GUARD_FAILED) {
    s->fused_pause = s->fused_backoff;
    s->fused_backoff = smaller(2 * s->fused_backoff + 1, LONGEST_FUSED_PAUSE);
    return false;
  }
  s->instructions += fuel - w->thread.fuel;
  s->fused_backoff = 0;
  return true;
}

static rukh_record **bucket(rukh_kernel *kernel, uint64_t pc) {
  return &kernel->buckets[pc / 4 % (sizeof kernel->buckets / sizeof *kernel->buckets)];
}

void rukh_kernel_publish(rukh_kernel *kernel, rukh_record *record) {
  record->next_in_bucket = *bucket(kernel, record->pc);
  __atomic_store_n(bucket(kernel, record->pc), record, __ATOMIC_RELEASE);
}

void rukh_fence(void) {
  BEFORE_LINKING();
  atomic_thread_fence(memory_order_seq_cst);
}

static rukh_record *find_record(rukh_kernel *kernel, const rukh_wave *wave) {
  rukh_record *found = __atomic_load_n(bucket(kernel, wave->pc), __ATOMIC_ACQUIRE);
  while (found && (found->pc != wave->pc || found->mode != wave->mode))
    found = found->next_in_bucket;
  return found;
}

static rukh_record *follow_jump(rukh_kernel *kernel, rukh_wave *wave) {
  rukh_record *found = find_record(kernel, wave);
  if (found && PEEK(wave->next->target) == wave->next)
    __atomic_store_n(&wave->next->target, found, __ATOMIC_RELEASE);
  return found;
}

/* Slices end at random places, so where they end is a sample of where the time goes. */
static bool is_hot(rukh_wave *wave, rukh_kernel *kernel) {
  rukh_record *record = wave->next;
  uint32_t hot = PEEK(kernel->hot);
  if (!hot) return false;
  /* Compiled code starts here, and threads had best not keep writing. */
  if (PEEK(record->place) == 1) {
    if (PEEK(record->heat) < MOST_COMPILED_HEAT) COUNT(record->heat);
    return false;
  }
  if (PEEK(kernel->warm)) COUNT(kernel->samples);
  return COUNT(record->heat) % hot == 0;
}

static bool is_warm(rukh_kernel *kernel) {
  uint32_t warm = PEEK(kernel->warm);
  return warm && PEEK(kernel->samples) >= warm;
}

static uint32_t random_below(worker *w, uint32_t limit) {
  w->random = w->random * 6364136223846793005 + 1442695040888963407;
  return (w->random >> 32) * limit >> 32;
}

/* Begins another slice. True if the slot's turn is over. */
static bool refuel(worker *w) {
  bool shuffles = w->engine->shuffles;
  w->thread.fuel = shuffles ? random_below(w, SHUFFLED_SLICE) : SLICE / 2 + random_below(w, SLICE);
  worker_catch_up(w);
  if (++w->slices % SLICES_PER_POLL == 0) worker_poll_while_busy(w);
  w->polling_slices += w->thread.polled;
  w->thread.polled = 0;
  if (shuffles && !random_below(w, SHUFFLED_SLICES_PER_TURN)) return true;
  return ++w->turn_slices >= SLICES_PER_TURN || w->polling_slices >= POLLING_SLICES;
}

/* A split barrier completes once every wave that has not ended has signalled it. */
static void try_split_barrier(worker *w, group_slot *s) {
  if ((s->running | s->waiting) & ~s->signalled) return;
  if (w->engine->observer_count) observers_barrier(w, s->signalled);
  s->excused |= s->running;
  s->running |= s->waiting;
  s->waiting = s->signalled = 0;
}

static inline void next_wave(worker *w, group_slot *s) {
  if (!s->running) { /* waves that have ended do not hold up a barrier */
    if (!s->waiting) return;
    if (w->engine->observer_count) observers_barrier(w, s->waiting);
    s->running = s->waiting;
    s->waiting = 0;
  }
  uint32_t ready = s->running & ~s->paused, later = ready & (UINT32_MAX - 1) << s->current;
  if (!ready) { /* all have caught up, and go on from the first, wherever their slices ended */
    s->paused = 0;
    ready = s->running;
  }
  if (w->engine->shuffles) {
    later = ready;
    for (uint32_t skip = random_below(w, __builtin_popcount(later)); skip; skip--) later &= later - 1;
  }
  s->current = __builtin_ctz(later ? later : ready);
}

/* The current wave waits for the rest to pause too, or to reach the horizon, a barrier or the end. */
static inline void pause_wave(group_slot *s, rukh_wave *wave, enum rukh_status status) {
  uint32_t own = 1u << s->current;
  if (status == RUKH_AT_PAUSE) {
    wave->recent_accesses = 0;
    wave->pauses_left = s->running == own ? 0 : wave->pauses_left - 1;
    if (!s->paused || s->horizon < wave->clock + LEAD) s->horizon = wave->clock + LEAD;
  }
  s->paused |= own;
}

/* Runs the current wave for the rest of the thread's slice, but not past the horizon. */
static inline enum rukh_status run_wave(worker *w, group_slot *s, rukh_record *entry) {
  rukh_wave *wave = w->wave;
  int64_t fuel = w->thread.fuel, allowed = fuel;
  if (s->paused && s->horizon - wave->clock < fuel) allowed = s->horizon - wave->clock;
  enum rukh_status status = w->engine->enter(wave, entry, &w->thread, allowed);
  w->thread.fuel += fuel - allowed;
  bool meets_the_rest = status == RUKH_AFTER_BARRIER || status == RUKH_AFTER_WAIT;
  wave->clock = meets_the_rest ? 0 : wave->clock + fuel - w->thread.fuel;
  return status == RUKH_OUT_OF_FUEL && allowed < fuel ? RUKH_AT_HORIZON : status;
}

static uint64_t *gws_counter(const group_slot *s, const rukh_wave *wave) {
  return s->job->dispatch->gws + wave->scalars[RUKH_GWS_REQUEST] % RUKH_GWS_COUNTERS;
}

static void use_gws(group_slot *s, const rukh_wave *wave, bool arrives) {
  uint64_t *counter = gws_counter(s, wave), old = __atomic_load_n(counter, __ATOMIC_SEQ_CST), new;
  bool waits;
  do {
    waits = arrives && (int32_t)old > 0;
    new = waits ? old - 1 : ((old >> 32) + 1) << 32 | wave->scalars[RUKH_GWS_REQUEST + 1];
  } while (!__atomic_compare_exchange_n(counter, &old, new, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
  s->held |= (uint32_t)waits << s->current;
  s->taking &= ~(1u << s->current);
  s->held_at[s->current] = old >> 32;
}

static bool take_one(uint64_t *counter) {
  uint64_t old = __atomic_load_n(counter, __ATOMIC_SEQ_CST);
  while ((int32_t)old > 0)
    if (__atomic_compare_exchange_n(counter, &old, old - 1, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
      return true;
  return false;
}

static void use_semaphore(group_slot *s, const rukh_wave *wave) {
  uint64_t *counter = gws_counter(s, wave), old = __atomic_load_n(counter, __ATOMIC_SEQ_CST), new;
  uint32_t request = wave->scalars[RUKH_GWS_REQUEST], count = wave->scalars[RUKH_GWS_REQUEST + 1];
  if (request & RUKH_GWS_TAKES) {
    if (take_one(counter)) return;
    s->held |= 1u << s->current;
    s->taking |= 1u << s->current;
    s->held_at[s->current] = old >> 32;
    return;
  }
  do {
    new = request & RUKH_GWS_RELEASES_ALL ? ((old >> 32) + 1) << 32
                                          : old >> 32 << 32 | (uint32_t)(old + count);
  } while (!__atomic_compare_exchange_n(counter, &old, new, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));
}

static bool is_held(group_slot *s, const rukh_wave *wave) {
  if (!(s->held >> s->current & 1)) return false;
  uint64_t *counter = gws_counter(s, wave);
  if (__atomic_load_n(counter, __ATOMIC_SEQ_CST) >> 32 == s->held_at[s->current] &&
      !(s->taking >> s->current & 1 && take_one(counter)))
    return true;
  s->held &= ~(1u << s->current);
  return false;
}

/* A shortcut for `slot_run`: while each wave ends, reaches the barrier or pauses, runs the next. */
static inline enum rukh_status run_the_rest(worker *w, group_slot *s, enum rukh_status status) {
  uint32_t current = s->current;
  for (; status <= RUKH_AT_HORIZON && (s->running & ~s->paused) >> current & 2; current++) {
    if (status == RUKH_AFTER_BARRIER) {
      w->wave->next++;
      s->waiting |= 1u << current;
    }
    if (status >= RUKH_AT_PAUSE)
      pause_wave(s, w->wave, status);
    else
      s->running &= ~(1u << current);
    rukh_wave *wave = w->wave = s->waves[s->current = current + 1];
    status = run_wave(w, s, wave->next);
  }
  return status;
}

/* Has the current wave trap if it is among `due`, which it then leaves. */
static inline bool trap_once(worker *w, uint32_t *due, uint32_t causes) {
  uint32_t own = 1u << w->slot->current;
  if (!(*due & own) || trap_is_handling(w->wave)) return false;
  *due &= ~own;
  trap_unasked(w, causes);
  return true;
}

enum turn slot_run(worker *w, enum rukh_status *need) {
  group_slot *s = w->slot;
  job *job = s->job;
  rukh_kernel *kernel = job->dispatch->kernel;
  while (!atomic_load_explicit(&job->stopped, memory_order_relaxed)) {
    rukh_record *step = NULL;
    if (atomic_load_explicit(&job->suspensions, memory_order_relaxed) &&
        !(step = atomic_exchange(&s->step, NULL)))
      return TURN_OVER;
    if (!s->running) {
      if (s->next_group == s->end_group) {
        /* With more slots than threads, those that were parked are older, and go first. */
        if (w->finished_a_group && PEEK(job->slots) > w->engine->usual_slots) break;
        if (!claim_groups(s, w->engine->usual_slots)) break;
      }
      if (!s->shape[0] && !slot_allocate(s, w->engine->observer_count)) {
        job_stop(w->engine, job, RUKH_ENGINE_ERROR, &(rukh_fault){0});
        break;
      }
      place_group(s);
      if (run_fused(w, s, kernel)) {
        w->finished_a_group = true;
        w->polling_slices = w->sleeps = 0;
        if (w->thread.fuel < 0 && refuel(w)) return TURN_OVER;
        continue;
      }
      start_group(s);
      w->wave = s->waves[0];
      if (w->engine->observer_count) observers_group_begins(w);
      if (w->engine->shuffles) next_wave(w, s);
    }
    rukh_wave *wave = w->wave = s->waves[s->current];
    if (s->held && is_held(s, wave)) {
      s->paused = 0;
      next_wave(w, s);
      if (++w->sleeps > s->wave_count) return TURN_STALLED;
      continue;
    }
    if (step) w->thread.fuel = s->paused = 0; /* the fuel then runs out after one instruction */
    int64_t fuel = w->thread.fuel;
    enum rukh_status status = RUKH_AT_HANDLER;
    if (!s->starting || !trap_once(w, &s->starting, job->trap_at_start))
      status = run_wave(w, s, step ? step : wave->next);
    if (s->starting | s->ending) {
      if (status == RUKH_AFTER_END && trap_once(w, &s->ending, job->trap_at_end))
        status = RUKH_AT_HANDLER;
    } else if (status <= RUKH_AT_HORIZON && !step &&
               !(s->signalled | s->held | w->engine->shuffles)) {
      status = run_the_rest(w, s, status);
    }
    AFTER_FOLLOWING_LINKS();
    s->instructions += fuel - w->thread.fuel;
    wave = w->wave;
    switch (status) {
      case RUKH_AFTER_SIGNAL_IS_FIRST:
        wave->scalars[RUKH_SCC] = !s->signalled;
        /* fall through */
      case RUKH_AFTER_SIGNAL:
        wave->next++;
        s->signalled |= 1u << s->current;
        try_split_barrier(w, s);
        break;
      case RUKH_AFTER_WAIT:
        if (s->excused >> s->current & 1) {
          s->excused &= ~(1u << s->current);
          wave->next++;
          break;
        }
        /* fall through */
      case RUKH_AFTER_BARRIER:
        wave->next++;
        s->waiting |= 1u << s->current;
        /* fall through */
      case RUKH_AFTER_END:
        s->running &= ~(1u << s->current);
        if (s->signalled) try_split_barrier(w, s);
        next_wave(w, s);
        if (!s->running) {
          w->finished_a_group = true;
          w->polling_slices = w->sleeps = 0;
        }
        break;
      case RUKH_AT_PAUSE:
      case RUKH_AT_HORIZON:
        pause_wave(s, wave, status);
        if (w->engine->shuffles) /* whose purpose is to lose races */
          s->paused = 0;
        else
          next_wave(w, s);
        break;
      case RUKH_AFTER_GWS_INIT:
      case RUKH_AFTER_GWS_BARRIER:
      case RUKH_AFTER_GWS_SEMAPHORE:
        if (!job->dispatch->gws) {
          wave_fail(w, RUKH_ILLEGAL_INSTRUCTION, (rukh_fault){0});
          break;
        }
        if (status == RUKH_AFTER_GWS_SEMAPHORE)
          use_semaphore(s, wave);
        else
          use_gws(s, wave, status == RUKH_AFTER_GWS_BARRIER);
        wave->next++;
        break;
      case RUKH_AFTER_SLEEP:
        wave->next++;
        s->paused = 0; /* it may be waiting for one of them */
        next_wave(w, s);
        if (++w->sleeps > SLEEPS_PER_TURN * s->wave_count) return TURN_STALLED;
        break;
      case RUKH_AFTER_INTERRUPT:
        if (trap_is_handling(wave))
          trap_interrupt(w);
        else if (job->dispatch->interrupt)
          job->dispatch->interrupt(job->dispatch, wave->scalars[RUKH_TRAP_REQUEST]);
        wave->next++;
        break;
      case RUKH_AFTER_TRAP:
      case RUKH_AFTER_BREAKPOINT:
      case RUKH_AFTER_HANDLER:
        if (!(status == RUKH_AFTER_HANDLER ? trap_leave(w) : trap_enter(w))) break;
        /* fall through */
      case RUKH_AFTER_JUMP:
        if ((wave->next = follow_jump(kernel, wave))) break;
        *need = RUKH_AT_UNDECODED;
        return TURN_NEEDS_PYTHON;
      case RUKH_AT_ILLEGAL:
        wave_fail(w, RUKH_ILLEGAL_INSTRUCTION, (rukh_fault){0});
        break;
      case RUKH_OUT_OF_FUEL: {
        bool turn_is_over = refuel(w);
        *need = RUKH_AT_MISSES;
        if (w->missed) return TURN_NEEDS_PYTHON;
        *need = RUKH_AT_HOT;
        if (is_hot(wave, kernel)) return TURN_NEEDS_PYTHON;
        *need = RUKH_AT_WARM;
        if (is_warm(kernel)) return TURN_NEEDS_PYTHON;
        if (turn_is_over || step || !trap_to_sample(w)) {
          next_wave(w, s);
          if (!turn_is_over) break;
          return w->finished_a_group && w->polling_slices < POLLING_SLICES ? TURN_OVER : TURN_STALLED;
        }
      }
        /* fall through */
      case RUKH_AT_HANDLER:
        if ((wave->next = find_record(kernel, wave))) break;
        *need = RUKH_AT_UNDECODED;
        return TURN_NEEDS_PYTHON;
      default:
        *need = status;
        return TURN_NEEDS_PYTHON;
    }
  }
  return TURN_FINISHED;
}
