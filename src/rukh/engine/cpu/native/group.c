/* Takes the waves of a slot's workgroups in turn. */
#include "internal.h"

enum {
  SLEEPS_PER_TURN = 32, /* for each wave, since parking costs as much as dozens of them */
  SLICE = 1024,           /* instructions, on average, between a thread's looks around */
  SLICES_PER_POLL = 64,   /* between polls of the rings */
  LEAD = 128,             /* instructions by which a wave may pass a paused one: a load's latency */
  SPINNING_SLICE = 128,   /* after one in which an observed wave did nothing but poll... */
  SPINNING_POLLS = 4,     /* ...one place, at least so many times */
  SHUFFLED_SLICE = 24,
  SHUFFLED_SLICES_PER_TURN = 8
};

rukh_fault wave_place(const worker *w, rukh_fault fault) {
  uint64_t exec = wave_exec(w->wave, &w->slot->job->dispatch->kernel->startup);
  if (exec && !(exec >> fault.lane & 1)) fault.lane = __builtin_ctzll(exec);
  fault.pc = w->wave->next ? w->wave->next->pc : w->wave->pc;
  fault.wave = w->wave->index;
  memcpy(fault.group, w->slot->id, sizeof fault.group);
  return fault;
}

/* Stops the job at the current wave's `next` record, unless a debugger is to see the wave first. */
void wave_fail(worker *w, enum rukh_outcome outcome, rukh_fault fault) {
  job *job = w->slot->job;
  if (w->wave == w->slot->wide) fault.lane = wide_split_at_fault(w, fault.lane);
  fault = wave_place(w, fault);
  if (trap_is_handling(w->wave)) {
    fault = trap_blame(w, fault);
    if (outcome != RUKH_ENGINE_ERROR) outcome = RUKH_TRAP;
  } else if (job->is_debugged && debugger_takes_failure(w, outcome, &fault)) {
    return;
  }
  if (job_stop(w->engine, job, outcome, &fault) && job->dispatch->saved)
    wave_copy(w->wave, job->dispatch->kernel, job->dispatch->saved, false);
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

/* Slices end at random places, so where they end is a sample of where the time goes. True if Python
 * is to look at the samples. */
static bool take_sample(worker *w, rukh_kernel *kernel) {
  rukh_record *record = w->wave->next;
  uint32_t due = PEEK(kernel->due);
  if (!due || w->wave->resume || PEEK(record->handler) != PEEK(record->fallback)) return false;
  if (PEEK(record->heat) < UINT16_MAX) COUNT(record->heat);
  return COUNT(kernel->samples) >= due;
}

/* A wave in a long loop would otherwise stay in a region that has been replaced. */
static void leave_old_regions(group_slot *s, const rukh_kernel *kernel) {
  uint32_t generation = PEEK(kernel->generation);
  if (s->generation == generation) return;
  s->generation = generation;
  for (uint32_t n = 0; n < s->wave_count; n++) wave_leave_region(s->waves[n], kernel);
}

static uint32_t random_below(worker *w, uint32_t limit) {
  w->random = w->random * 6364136223846793005 + 1442695040888963407;
  return (w->random >> 32) * limit >> 32;
}

/* An observed poll costs many times as much, so a wave that does nothing else ends the turn at once. */
static void cut_spinning_short(worker *w) {
  bool spins = w->shown.polls >= SPINNING_POLLS;
  w->shown.polls = 0;
  if (!spins || w->engine->shuffles || w->slot->job->dispatch->serial.is_on) return;
  w->thread.fuel = SPINNING_SLICE;
  w->polling_slices = POLLING_SLICES;
}

bool worker_refuel(worker *w) {
  enum { DETOURED_SLICE = 32 };
  bool shuffles = w->engine->shuffles;
  w->thread.fuel = shuffles ? random_below(w, SHUFFLED_SLICE) : SLICE / 2 + random_below(w, SLICE);
  worker_catch_up(w);
  rukh_kernel *kernel = w->slot->job->dispatch->kernel;
  if (w->space != kernel->space) { /* on a detour, where one access takes as long as a usual slice */
    w->thread.fuel = DETOURED_SLICE;
    worker_poll_while_busy(w);
  } else if (++w->slices % SLICES_PER_POLL == 0) { /* threads had best not keep writing the kernel */
    POKE(kernel->slices, PEEK(kernel->slices) + SLICES_PER_POLL);
    worker_poll_while_busy(w);
  }
  w->polling_slices += w->thread.polled;
  w->thread.polled = 0;
  if (w->shown.polls) cut_spinning_short(w);
  if (shuffles && !random_below(w, SHUFFLED_SLICES_PER_TURN)) return true;
  return ++w->turn_slices >= SLICES_PER_TURN || w->polling_slices >= POLLING_SLICES;
}

/* A split barrier completes once every wave that has not ended has signalled it. */
static void try_split_barrier(worker *w, group_slot *s) {
  if ((s->running | s->waiting) & ~s->signalled) return;
  if (s->audience) observers_barrier(w, s->signalled);
  s->excused |= s->running;
  s->running |= s->waiting;
  s->waiting = s->signalled = 0;
}

static inline void next_wave(worker *w, group_slot *s) {
  if (!s->running) { /* waves that have ended do not hold up a barrier */
    if (!s->waiting) return;
    if (s->audience) observers_barrier(w, s->waiting);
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
  void *code = wave->resume ? wave->resume : PEEK(entry->handler);
  wave->resume = NULL;
  enum rukh_status status = w->engine->enter(wave, entry, &w->thread, allowed, code);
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
  if (s->cluster.awaited >> s->current & 1) return cluster_holds(s);
  if (s->job->dispatch->kernel->startup.named_barriers) return true; /* its target has no GWS */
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
    if (atomic_load_explicit(&job->suspensions, memory_order_relaxed) && !s->control.handling &&
        !(step = atomic_exchange(&s->step, NULL)))
      return TURN_OVER;
    bool is_debugged = atomic_load_explicit(&job->is_debugged, memory_order_relaxed);
    if (!s->running) {
      if (s->cluster.barrier) cluster_leave(s);
      if (s->next_group == s->end_group) {
        /* With more slots than threads, those that were parked are older, and go first. */
        if (w->finished_a_group && PEEK(job->slots) > job->usual_slots) break;
        if (!slot_claim_groups(s, job->usual_slots)) break;
      }
      if (!s->shape[0] && !slot_allocate(s, w->engine->observer_count)) {
        job_stop(w->engine, job, RUKH_ENGINE_ERROR, &(rukh_fault){0});
        break;
      }
      if (is_debugged && debugger_holds(s)) return TURN_OVER;
      if (is_debugged) s->control = (wave_control){0};
      slot_place_group(s);
      enum wide_run as_one = wide_run(w);
      if (as_one == WIDE_ENDED) {
        w->finished_a_group = true;
        w->polling_slices = w->sleeps = 0;
        if (w->missed) {
          *need = RUKH_AT_MISSES;
          return TURN_NEEDS_PYTHON;
        }
        bool is_due = w->thread.fuel < 0 || w->turn_slices >= SLICES_PER_TURN;
        if (is_due && worker_refuel(w)) return TURN_OVER;
        continue;
      }
      if (as_one == WIDE_SPLIT) continue;
      if (job->dispatch->serial.is_on) serial_group_begins(s);
      slot_start_group(s);
      w->wave = s->waves[0];
      if (kernel->observers) observers_group_begins(w);
      if (w->engine->shuffles) next_wave(w, s);
    }
    if (is_debugged && !step && s->control.alert_count) {
      w->wave = s->waves[s->current];
      *need = RUKH_AT_ALERT;
      return TURN_NEEDS_PYTHON;
    }
    if (is_debugged && !step && !debugger_chooses_wave(s)) return TURN_OVER;
    rukh_wave *wave = w->wave = s->waves[s->current];
    if (s->held && is_held(s, wave)) {
      s->paused = 0;
      next_wave(w, s);
      if (++w->sleeps > s->wave_count) return TURN_STALLED;
      continue;
    }
    if (step || (is_debugged && debugger_wants_one_instruction(w)))
      w->thread.fuel = s->paused = 0; /* the fuel then runs out after one instruction */
    int64_t fuel = w->thread.fuel;
    enum rukh_status status = RUKH_AT_HANDLER;
    bool traps = (is_debugged && debugger_traps_wave(w)) ||
                 (s->starting && trap_once(w, &s->starting, job->trap_at_start));
    if (!traps) status = run_wave(w, s, step ? step : wave->next);
    if (is_debugged && !traps) debugger_sees_run(w, status, w->thread.fuel < fuel);
    if (s->starting | s->ending) {
      if (status == RUKH_AFTER_END && trap_once(w, &s->ending, job->trap_at_end))
        status = RUKH_AT_HANDLER;
    } else if (status <= RUKH_AT_HORIZON && !step && !is_debugged &&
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
      case RUKH_AFTER_NAMED_BARRIER:
        barrier_request(w);
        wave->next++;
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
        bool turn_is_over = worker_refuel(w);
        *need = RUKH_AT_MISSES;
        if (w->missed) return TURN_NEEDS_PYTHON;
        *need = RUKH_AT_WARM;
        if (take_sample(w, kernel)) return TURN_NEEDS_PYTHON;
        leave_old_regions(s, kernel);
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
