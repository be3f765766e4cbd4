/* Shares dispatches among threads.
 *
 * A job gets a slot for each thread. A slot whose workgroup seems to be waiting is parked, and if
 * the job gets nowhere meanwhile it is given more slots, up to what the card can hold. So code that
 * spins on another workgroup, queue or the host goes forward, even with one thread. */
#include <fenv.h>
#include <sys/mman.h>

#include "../../native/futex.h"
#include "internal.h"

enum { SPIN_NS = 300000, LONGEST_NAP_NS = 4000000, SPARE_SLOTS_PER_THREAD = 8, SHUFFLED_SLOTS = 4 };
enum { LINGER_NS = 60000, SLOW_YIELD_NS = 1000000, CROWDED_NS = 100000000 };

/* Unmapping. A thread uses translations only between two of its looks at the epoch. */

void worker_catch_up(worker *w) {
  uint64_t epoch;
  while ((epoch = w->engine->epoch) != atomic_load_explicit(&w->epoch, memory_order_relaxed))
    w->epoch = epoch;
  if (!w->slot) return;
  rukh_dispatch *d = w->slot->job->dispatch;
  rukh_space *space = __atomic_load_n(&d->detour, __ATOMIC_ACQUIRE) ?: d->kernel->space;
  if (epoch == w->tlb_epoch && space == w->space) return;
  memset(w->thread.tlb, 0, sizeof w->thread.tlb);
  w->tlb_epoch = epoch;
  w->space = space;
  slot_find_scratch(w->slot);
}

void wait_for_workers(rukh_engine *e) {
  uint64_t epoch = ++e->epoch;
  for (uint32_t n = 0; n < e->threads; n++)
    while (e->workers[n].epoch < epoch) sched_yield();
}

/* Jobs and slots. All but `job_stop` need the engine's lock. */

void tell_idle_threads(rukh_engine *e, uint64_t wanted) {
  e->news++;
  if (e->watched && wanted) {
    futex_wake_if_marked(e->alarm, e->alarm);
    wanted--;
  }
  for (uint32_t n = 0; n < wanted && n < e->sleepers; n++) pthread_cond_signal(&e->for_sleepers);
}

void job_stop_locked(job *job, enum rukh_outcome outcome, const rukh_fault *fault) {
  if (job->stopped) return;
  job->dispatch->outcome = outcome;
  job->dispatch->fault = *fault;
  job->stopped = true;
}

bool job_stop(rukh_engine *e, job *job, enum rukh_outcome outcome, const rukh_fault *fault) {
  pthread_mutex_lock(&e->lock);
  bool is_first = !job->stopped;
  job_stop_locked(job, outcome, fault);
  pthread_mutex_unlock(&e->lock);
  return is_first;
}

static bool has_unclaimed_groups(const job *job) {
  return !job->stopped && job->next_group < job->groups;
}

group_slot *add_slot(rukh_engine *e, job *job) {
  group_slot *s = e->spare;
  if (s) {
    e->spare = s->next;
    e->spare_count--;
  } else if (!(s = calloc(1, sizeof *s))) {
    return NULL;
  }
  s->job = job;
  s->step = NULL;
  s->control = (wave_control){0};
  s->generation = PEEK(job->dispatch->kernel->generation);
  s->number = job->free_count ? job->free_numbers[--job->free_count] : job->numbers_used++;
  s->next_group = s->end_group = s->batch = s->batch_began = s->instructions = 0;
  s->running = s->shape[0] = s->wide_pause = s->wide_backoff = 0;
  s->progress_at_stall = UINT64_MAX;
  s->cluster = (cluster_member){0};
  POKE(job->slots, job->slots + 1);
  return s;
}

/* True if it was the job's last, and the job is over. */
static bool remove_slot(rukh_engine *e, group_slot *s) {
  job *job = s->job;
  observers_slot_ends(e, s);
  if (s->seat.group) slot_leave_seat(s);
  job->dispatch->instructions += s->instructions;
  job->free_numbers[job->free_count++] = s->number;
  if (e->spare_count < SPARE_SLOTS_PER_THREAD * e->threads) {
    s->next = e->spare;
    e->spare = s;
    e->spare_count++;
  } else {
    slot_free(s);
  }
  POKE(job->slots, job->slots - 1);
  if (job->slots || has_unclaimed_groups(job)) return false;
  struct job **link = &e->jobs;
  while (*link != job) link = &(*link)->next;
  *link = job->next;
  if (e->observer_count) e->latest_end = nanoseconds();
  return true;
}

void park(rukh_engine *e, group_slot *s) {
  s->next = NULL;
  *(e->first_parked ? &e->last_parked->next : &e->first_parked) = s;
  e->last_parked = s;
}

/* True if the job was given another slot, which takes over what the stalled one had claimed. */
static bool relieve(rukh_engine *e, group_slot *stalled) {
  job *job = stalled->job;
  bool got_nowhere = stalled->progress_at_stall == job->progress;
  stalled->progress_at_stall = job->progress;
  job->has_stalled = true;
  bool more = stalled->next_group < stalled->end_group || has_unclaimed_groups(job);
  group_slot *added = got_nowhere && more && job->slots < job->max_slots ? add_slot(e, job) : NULL;
  if (!added) return false;
  added->next_group = stalled->next_group;
  added->end_group = stalled->end_group;
  stalled->next_group = stalled->end_group;
  park(e, added);
  return true;
}

static bool is_suspended(const job *job) { return job->suspensions && !job->stopped; }

static bool must_wait(const group_slot *s) {
  if (s->job->is_taken) return true;
  if (s->step || s->control.handling) return false;
  return is_suspended(s->job) || (s->job->is_debugged && debugger_holds(s));
}

static group_slot *take_slot(rukh_engine *e) {
  for (job *job = e->jobs; job; job = job->next) {
    bool has_room = job->slots < job->usual_slots && job->slots < job->max_slots;
    if (!is_suspended(job) && (!job->slots || (has_room && has_unclaimed_groups(job)))) {
      group_slot *added = add_slot(e, job);
      if (added) return added;
    }
  }
  group_slot **link = &e->first_parked, *before = NULL, *s;
  for (; (s = *link) && must_wait(s); link = &s->next) before = s;
  if (s && !(*link = s->next)) e->last_parked = before;
  return s;
}

/* Polling. */

static bool poll_rings(rukh_engine *e) {
  if (pthread_mutex_trylock(&e->poll_lock)) return false;
  bool progress = e->poll && e->poll(e->poll_argument);
  pthread_mutex_unlock(&e->poll_lock);
  return progress;
}

static void hand_over_the_watch(rukh_engine *e) {
  pthread_mutex_lock(&e->lock);
  if (!e->watched && e->sleepers) pthread_cond_signal(&e->for_sleepers);
  pthread_mutex_unlock(&e->lock);
}

void worker_poll_while_busy(worker *w) {
  if (PEEK(w->engine->watched)) return;
  poll_rings(w->engine);
  if (PEEK(w->engine->sleepers)) hand_over_the_watch(w->engine);
}

/* One idle thread polls, less and less often, until there is news. Called without the lock. */
static void watch(worker *w, uint64_t news) {
  rukh_engine *e = w->engine;
  uint64_t began = nanoseconds();
  bool is_marked = false;
  while (e->news == news) {
    worker_catch_up(w);
    bool progress = poll_rings(e);
    uint64_t now = nanoseconds();
    if (progress) began = now;
    if (progress || e->news != news) continue;
    w->epoch = AWAY;
    if (now - began < SPIN_NS && now > w->crowded_until) {
      sched_yield();
      /* On a crowded host a yield gives away a whole time slice, and nothing can wake the thread
       * from that. Naps do better there. */
      if (nanoseconds() - now > SLOW_YIELD_NS) w->crowded_until = now + CROWDED_NS;
      continue;
    }
    if (!is_marked) { /* from now on whoever has work wakes it, but first it looks once more */
      __atomic_store_n(e->alarm, 1, __ATOMIC_SEQ_CST);
      is_marked = true;
      continue;
    }
    futex_wait(e->alarm, 1, smaller((now - began) / 8, LONGEST_NAP_NS));
    is_marked = __atomic_load_n(e->alarm, __ATOMIC_SEQ_CST);
    if (!is_marked) began = nanoseconds();
  }
  if (is_marked) __atomic_store_n(e->alarm, 0, __ATOMIC_SEQ_CST);
}

/* Another launch often follows sooner than a sleeping thread could be woken. True if there is news. */
static bool linger(worker *w, uint64_t news) {
  w->epoch = AWAY;
  uint64_t began = nanoseconds();
  while (w->engine->news == news) {
    if (nanoseconds() - began > LINGER_NS || began < w->crowded_until) return false;
    sched_yield();
  }
  return true;
}

/* Null once the engine has closed. */
static group_slot *wait_for_slot(worker *w) {
  rukh_engine *e = w->engine;
  group_slot *s;
  pthread_mutex_lock(&e->lock);
  for (bool has_lingered = false; !(s = take_slot(e)) && !((e->closing || e->is_stepped) && !e->jobs);) {
    if (e->watched && !has_lingered) {
      uint64_t news = e->news;
      pthread_mutex_unlock(&e->lock);
      has_lingered = !linger(w, news);
      pthread_mutex_lock(&e->lock);
      continue;
    }
    if (e->watched) {
      w->epoch = AWAY;
      POKE(e->sleepers, e->sleepers + 1);
      pthread_cond_wait(&e->for_sleepers, &e->lock);
      POKE(e->sleepers, e->sleepers - 1);
      continue;
    }
    uint64_t news = e->news;
    POKE(e->watched, true);
    pthread_mutex_unlock(&e->lock);
    watch(w, news);
    pthread_mutex_lock(&e->lock);
    POKE(e->watched, false);
  }
  if (!s) tell_idle_threads(e, e->threads);
  if (s) s->job->is_taken = s->job->dispatch->serial.is_on;
  pthread_mutex_unlock(&e->lock);
  return s;
}

/* A thread's life. */

/* True once every slot may have had a futile turn, so that only the host can help. On a busy host a
 * yield costs a whole time slice, which is too much to pay for each of hundreds of slots. */
static bool all_are_stalled(rukh_engine *e, bool turn_was_futile) {
  uint32_t slots = 0;
  for (const job *job = turn_was_futile ? e->jobs : NULL; job; job = job->next) slots += job->slots;
  if (turn_was_futile && ++e->futile_turns < slots / e->threads) return false;
  e->futile_turns = 0;
  return turn_was_futile;
}

static void end_turn(worker *w, enum turn turn) {
  rukh_engine *e = w->engine;
  group_slot *s = w->slot;
  job *job = s->job;
  bool over = false, futile = false;
  w->slot = NULL;
  w->missed = NULL;
  pthread_mutex_lock(&e->lock);
  job->progress += w->finished_a_group;
  job->is_taken = false;
  if (turn == TURN_FINISHED) {
    over = remove_slot(e, s);
  } else {
    futile = turn == TURN_STALLED && !relieve(e, s);
    park(e, s);
    if (e->first_parked != s) tell_idle_threads(e, 1);
  }
  bool yields = all_are_stalled(e, futile);
  pthread_mutex_unlock(&e->lock);
  if (over) {
    rukh_dispatch *dispatch = job->dispatch;
    COUNT(dispatch->kernel->dispatches);
    observers_job_ends(e, job);
    if (dispatch->kernel->counts) counts_job_ends(job);
    if (e->shuffles) rukh_engine_shuffle(e, e->seed); /* each dispatch goes as it would alone */
    trap_job_ends(job);
    free(job->seats);
    free(job->cluster_barriers);
    free(job);
    dispatch->done(dispatch);
  }
  if (over || futile) poll_rings(e);
  if (yields) sched_yield();
}

/* A stepped engine pauses only at instructions, and has no host to free waves that all wait at
 * barriers. The margin is for a shuffled schedule, which can pass over a wave that could run. */
static void fail_if_stuck(worker *w, uint32_t empty_turns) {
  enum { TURNS_PER_SLOT = 4, MARGIN = 1024 };
  if (empty_turns > TURNS_PER_SLOT * w->slot->job->slots + MARGIN)
    wave_fail(w, RUKH_DEADLOCK, (rukh_fault){0});
}

enum rukh_status rukh_engine_work(rukh_engine *e, uint32_t thread, rukh_request *request) {
  worker *w = &e->workers[thread];
  fesetenv(FE_DFL_ENV); /* a library in this process may have asked for flushing to zero */
  _setjmp(w->escape);   /* a fault comes back here, with its job stopped */
  observers_wave_leaves(w);
  w->thread.is_paused = false;
  for (uint32_t empty_turns = 0;;) {
    if (!w->slot) {
      if (!(w->slot = wait_for_slot(w))) break;
      if (w->slot->job->dispatch->serial.is_on) serial_turn_begins(w);
      w->turn_slices = w->polling_slices = w->sleeps = 0;
      w->finished_a_group = false;
      w->thread.counts_length = 0;
    }
    worker_catch_up(w);
    if (w->slot->job->dispatch->scratch_wave_bytes) slot_find_scratch(w->slot);
    enum rukh_status need;
    uint64_t instructions = w->slot->instructions;
    enum turn turn = slot_run(w, &need);
    observers_wave_leaves(w);
    if (e->is_stepped) {
      empty_turns = turn == TURN_STALLED && w->slot->instructions == instructions ? empty_turns + 1 : 0;
      fail_if_stuck(w, empty_turns);
    }
    if (e->is_stepped && w->slot->job->dispatch->outcome > RUKH_CANCELLED) {
      need = RUKH_AT_OBSERVER;
    } else if (turn != TURN_NEEDS_PYTHON) {
      end_turn(w, turn);
      continue;
    }
    *request = (rukh_request){w->slot->job->dispatch->kernel, w->wave, w->missed, w};
    if (need == RUKH_AT_MISSES) w->missed = NULL;
    w->epoch = AWAY;
    hand_over_the_watch(e);
    return need;
  }
  w->epoch = AWAY;
  return RUKH_ENGINE_CLOSED;
}

void rukh_engine_fail(rukh_engine *e, uint32_t thread, enum rukh_outcome outcome) {
  worker *w = &e->workers[thread];
  rukh_fault fetch = {.address = w->wave->pc, .bytes = 4, .permission = RUKH_EXECUTE};
  wave_fail(w, outcome, outcome == RUKH_MEMORY_FAULT ? fetch : (rukh_fault){0});
}

/* The executor's functions. */

static void submit(rukh_executor *executor, rukh_dispatch *dispatch) {
  rukh_engine *e = (rukh_engine *)executor;
  job begun = {.dispatch = dispatch};
  begun.usual_slots = dispatch->serial.is_on && !e->shuffles ? 1 : e->usual_slots;
  dispatch->outcome = RUKH_COMPLETED;
  dispatch->instructions = 0;
  const rukh_kernel *kernel = dispatch->kernel;
  if (!job_begin(&begun))
    job_stop_locked(&begun, RUKH_MEMORY_FAULT,
         &(rukh_fault){.pc = kernel->first->pc,
                       .address = dispatch->kernarg_address + kernel->startup.preload_offset,
                       .bytes = 4 * kernel->startup.preload_words,
                       .permission = RUKH_READ});
  if (!observers_job_begins(e, &begun) || !clusters_begin(&begun))
    job_stop_locked(&begun, RUKH_ENGINE_ERROR, &(rukh_fault){0});
  job *added = aligned_alloc(64, sizeof begun + (begun.max_slots + 15) / 16 * 64);
  if (!added) abort(); /* there is no way to report it that does not need memory too */
  *added = begun;
  added->next_group = dispatch->first_group;
  added->free_numbers = (uint32_t *)(added + 1);

  pthread_mutex_lock(&e->lock);
  if (!engine_relays(e, dispatch)) dispatch->submitted = nanoseconds();
  if (e->closing) job_stop_locked(added, RUKH_CANCELLED, &(rukh_fault){0});
  job **link = &e->jobs;
  while (*link) link = &(*link)->next;
  *link = added;
  tell_idle_threads(e, added->max_slots);
  pthread_mutex_unlock(&e->lock);
}

static void cancel(rukh_executor *executor, rukh_dispatch *dispatch) {
  rukh_engine *e = (rukh_engine *)executor;
  pthread_mutex_lock(&e->lock);
  for (job *job = e->jobs; job; job = job->next)
    if (job->dispatch == dispatch)
      job_stop_locked(job, job->abort.pc ? RUKH_TRAP : RUKH_CANCELLED, &job->abort);
  tell_idle_threads(e, 1); /* no thread has the slots of a suspended job */
  pthread_mutex_unlock(&e->lock);
}

static void set_poller(rukh_executor *executor, int (*poll)(void *), void *argument) {
  rukh_engine *e = (rukh_engine *)executor;
  pthread_mutex_lock(&e->poll_lock);
  e->poll = poll;
  e->poll_argument = argument;
  pthread_mutex_unlock(&e->poll_lock);
}

static void wake(rukh_executor *executor) {
  rukh_engine *e = (rukh_engine *)executor;
  pthread_mutex_lock(&e->lock);
  if (e->watched) tell_idle_threads(e, 1);
  pthread_mutex_unlock(&e->lock);
}

rukh_engine *rukh_engine_new(uint32_t threads, int alarm) {
  void *word = mmap(NULL, sizeof(uint32_t), PROT_READ | PROT_WRITE, MAP_SHARED, alarm, 0);
  if (word == MAP_FAILED) return NULL;
  rukh_engine *e = aligned_alloc(64, sizeof *e + threads * sizeof(worker));
  if (!e) {
    munmap(word, sizeof(uint32_t));
    return NULL;
  }
  memset(e, 0, sizeof *e + threads * sizeof(worker));
  e->executor =
      (rukh_executor){submit, cancel, set_poller, wake, alarm, space_translate, rukh_space_copy};
  e->alarm = word;
  e->references = 1;
  e->threads = e->usual_slots = threads;
  e->workers = (worker *)(e + 1);
  for (uint32_t n = 0; n < threads; n++) {
    e->workers[n].engine = e;
    e->workers[n].epoch = AWAY;
    e->workers[n].random = n;
    access_connect(&e->workers[n].thread);
  }
  pthread_cond_init(&e->for_sleepers, NULL);
  pthread_mutex_init(&e->lock, NULL);
  pthread_mutex_init(&e->poll_lock, NULL);
  return e;
}

void rukh_engine_connect(rukh_engine *e, rukh_enter enter, void *shim, void *plain_shim) {
  e->enter = enter;
  for (uint32_t n = 0; n < e->threads; n++) {
    e->workers[n].thread.shim = shim;
    e->workers[n].thread.plain_shim = plain_shim;
  }
}

void rukh_engine_shuffle(rukh_engine *e, uint64_t seed) {
  e->shuffles = true;
  e->usual_slots = SHUFFLED_SLOTS;
  e->workers[0].random = e->seed = seed;
  e->workers[0].thread.fuel = 0;
}

void rukh_engine_close(rukh_engine *e) {
  pthread_mutex_lock(&e->lock);
  e->closing = true;
  for (job *job = e->jobs; job; job = job->next) job_stop_locked(job, RUKH_CANCELLED, &(rukh_fault){0});
  tell_idle_threads(e, e->threads);
  pthread_mutex_unlock(&e->lock);
}

void rukh_engine_free(rukh_engine *e) {
  if (--e->references) return;
  for (group_slot *s = e->spare, *next; s; s = next) {
    next = s->next;
    slot_free(s);
  }
  for (uint32_t n = 0; n < e->observer_count; n++) free(e->observed[n]);
  for (uint32_t n = 0; n < e->threads; n++) free(e->workers[n].pricer);
  munmap(e->alarm, sizeof *e->alarm);
  free(e);
}
