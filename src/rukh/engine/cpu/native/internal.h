/* What the engine's C files share among themselves. */
#pragma once
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>

#include "api.h"
#include "../../native/atomic.h"
#include "../../native/helpers.h"
#include "unlocked.h"

enum {
  MAX_GROUP_ITEMS = 1024,
  MOST_ALERTS = 16,
  WAITING_ALERTS = 4, /* of one instruction */
  ANSWERED_ALERTS = 61,
  SLICES_PER_TURN = 4096, /* before other slots get a turn */
  POLLING_SLICES = 4      /* the same, for waves that may be spinning */
};

/* A dispatch in progress. */
typedef struct job {
  struct job *next;
  rukh_dispatch *dispatch;
  uint32_t groups_along[3], group_waves, user_scalars[32];
  uint64_t groups;
  atomic_bool stopped, has_stalled, is_debugged;
  _Atomic uint32_t suspensions; /* changed under the engine's lock */
  uint32_t trap_at_start, trap_at_end; /* as `rukh_traps` had them when it began */
  _Atomic uint32_t waves_sampling;
  void *observed[RUKH_MAX_OBSERVERS];
  uint32_t cluster_size;
  _Atomic uint32_t *cluster_barriers; /* null unless its workgroups are in clusters */
  uint32_t usual_slots;
  uint64_t turns, clock_reads; /* so far, if it is serial */
  uint64_t answered[ANSWERED_ALERTS]; /* the keys of alerts, hashed; any thread may replace one */

  /* Under the engine's lock. */
  bool is_taken; /* it is serial, and a thread has one of its slots */
  uint32_t slots, max_slots, numbers_used, free_count; /* running slots peek at the first */
  uint32_t *free_numbers;
  uint64_t *seats;   /* for each compute unit, those that are taken; null until a wave asks */
  rukh_fault abort;  /* if it has a pc, a wave has entered the trap handler from there to abort */
  rukh_fault shown;  /* the latest failure at which a wave has stopped for a debugger... */
  enum rukh_outcome shown_outcome; /* ...unless this is RUKH_COMPLETED */
  uint64_t alerts[MOST_ALERTS]; /* where observers have stopped a wave for a debugger */
  uint32_t alert_count;
  uint64_t progress; /* turns in which a workgroup finished */

  _Alignas(64) _Atomic uint64_t next_group;
} job;

/* A wave's visit to the trap handler. */
typedef struct {
  uint64_t pc;
  uint32_t message;
  bool interrupts, returned, is_sample;
} trap;

/* An observer's wish to stop a wave, which Python has yet to confirm. */
typedef struct {
  uint64_t key, pc, reason[RUKH_ALERT_BYTES / 8];
  uint32_t wave;
} waiting_alert;

/* What a debugger has asked of a workgroup. The first six are sets of waves. */
typedef struct {
  uint32_t halted, stepping;
  uint32_t handling; /* those in the trap handler */
  uint32_t known;    /* those whose trap temporaries have been set up */
  uint32_t due;      /* those that are to trap before their next instruction */
  uint32_t alerted;  /* those of `due` that an observer has stopped */
  uint32_t causes[RUKH_MAX_GROUP_WAVES];
  uint32_t alert_count; /* of its slot's `alerts` */
} wave_control;

/* A workgroup's place on the card: see `placement.c`. */
typedef struct {
  uint64_t group; /* the number of the workgroup that took it, plus one */
  uint32_t unit, row, place;
  bool is_own;
} seat;

/* A workgroup's named barriers: see `barriers.c`. They are numbered from 1. */
enum { MOST_NAMED_BARRIERS = 16 };
typedef struct {
  struct named_barrier {
    uint32_t members, signals;
    uint32_t joined, signallers; /* sets of waves */
  } each[MOST_NAMED_BARRIERS + 1];
  uint32_t completed, awaited; /* waves that their barrier has let through, and that it holds */
} named_barriers;

/* A workgroup's part in its cluster: see `clusters.c`. */
typedef struct {
  _Atomic uint32_t *barrier; /* null if it is in none */
  uint32_t awaited;          /* waves that the barrier holds */
  uint16_t passed[RUKH_MAX_GROUP_WAVES];
} cluster_member;

/* A workgroup slot: room on the card for one workgroup of a job. It runs them one after another.
 * What decides how they go on must be among the fields that `stepping.c` saves. */
typedef struct group_slot {
  struct group_slot *next;
  job *job;
  uint32_t number;
  rukh_record *_Atomic step; /* where the current wave enters, to run one instruction */
  uint64_t next_group, end_group, batch, batch_began;
  uint64_t instructions, progress_at_stall;

  uint32_t id[3], shape[3];
  uint32_t running, waiting; /* sets of waves: those that can run, and those at the barrier */
  uint32_t signalled, excused; /* at a split barrier: who has arrived, and who need not wait */
  uint32_t paused; /* those of `running` that let the rest catch up, or have caught up */
  int64_t horizon; /* the clock at which a wave has caught up */
  uint32_t held; /* those of `running` that wait for a named barrier, or for a GWS counter's high
                  * word to change */
  uint32_t held_at[RUKH_MAX_GROUP_WAVES];
  uint32_t taking; /* those of `held` that also go on if they can take from the counter */
  uint32_t starting, ending; /* those that have yet to trap at their start, and at their end */
  uint32_t current, wave_count;
  uint32_t item_ids[3][MAX_GROUP_ITEMS];

  rukh_wave *waves[RUKH_MAX_GROUP_WAVES];
  uint32_t waves_held;
  rukh_wave *wide;
  uint32_t wide_pause, wide_backoff; /* in workgroups, after its guards have failed */
  uint32_t generation;               /* the kernel's, when the waves were last in its region */
  uint8_t *lds;
  uint32_t lds_held;
  struct audience *audience; /* null if the job has no observers */
  trap traps[RUKH_MAX_GROUP_WAVES];
  wave_control control; /* all zero unless the job `is_debugged` */
  seat seat;
  named_barriers named; /* in use only if the kernel has some */
  cluster_member cluster;
  waiting_alert alerts[WAITING_ALERTS]; /* `control` says how many */
} group_slot;

typedef struct worker {
  _Alignas(64) rukh_thread thread; /* first, so that helpers can find the rest */
  rukh_engine *engine;
  rukh_space *space; /* that the TLB belongs to */
  group_slot *slot;
  rukh_wave *wave;
  uint64_t tlb_epoch, random;
  rukh_record *missed; /* to be reported with RUKH_AT_MISSES */
  uint32_t slices, turn_slices, polling_slices, sleeps;
  struct { /* the latest access that observers were shown */
    const rukh_record *record;
    const rukh_wave *wave;
    uint64_t start;
    uint32_t polls; /* if it is a coherent load, how often it was made in a row in this slice */
  } shown;
  uint64_t crowded_until; /* when it may try yielding again */
  uint64_t next_sample;   /* when it is to have a wave trap for PC sampling */
  bool finished_a_group;
  bool has_added; /* in remote memory, which the next compare and swap only has to confirm */
  struct pricer *pricer; /* null until it runs a counted kernel */
  jmp_buf escape;
  _Alignas(64) _Atomic uint64_t epoch; /* the last that it saw, or AWAY */
  _Atomic uint32_t store_number; /* odd from when it shows a global store until that is made */
  atomic_bool awaits_stores;
} worker;

#define AWAY UINT64_MAX

struct rukh_engine {
  rukh_executor executor; /* first, so that one can be cast to the other */
  rukh_enter enter;
  worker *workers;
  uint32_t threads;
  uint32_t usual_slots;  /* for each job */
  const rukh_observer *observers[RUKH_MAX_OBSERVERS];
  void *observed[RUKH_MAX_OBSERVERS];
  uint32_t observer_count;
  bool shuffles, is_stepped;
  uint64_t seed;
  _Atomic uint64_t epoch; /* advanced by each unmapping */
  _Atomic uint32_t references; /* its creator's, and one for each space */

  _Alignas(64) pthread_mutex_t lock;
  pthread_cond_t for_sleepers;
  uint32_t *alarm; /* on which the watcher naps: see `rukh_executor` */
  job *jobs;
  uint64_t latest_end;    /* of a job, in nanoseconds; kept only if there are observers */
  rukh_dispatch *relayed; /* those that another engine has */
  group_slot *first_parked, *last_parked, *spare;
  uint32_t spare_count, sleepers; /* busy threads peek at `sleepers` and `watched` */
  uint32_t futile_turns;          /* in a row, since a thread last yielded */
  bool watched, closing;
  _Atomic uint64_t news; /* advanced when an idle thread should look again */

  _Alignas(64) pthread_mutex_t poll_lock;
  int (*poll)(void *);
  void *poll_argument;
};

enum { COPY_PIECE = 256 << 10 }; /* fits in a core's own cache */

static inline uint64_t smaller(uint64_t a, uint64_t b) { return a < b ? a : b; }

typedef uint32_t eight_words __attribute__((vector_size(32), aligned(4), may_alias));

static inline void initialise(uint32_t *scalars, const rukh_initialiser *each, uint32_t value) {
  scalars[each->slot] = (each->adds ? scalars[each->slot] : 0) | value << each->shift;
}

/* A whole word is moved at once, so that other threads never see part of it. */
static inline void move(void *to, const void *from, uint64_t bytes) {
  if (bytes == 4)
    memcpy(to, from, 4);
  else if (bytes == 8)
    memcpy(to, from, 8);
  else
    memmove(to, from, bytes);
}

/* remote.c */
uint64_t remote_transfer(rukh_remote *, const struct iovec *here, const struct iovec *there,
                         uint32_t count, bool writes);
bool remote_atomic(rukh_remote *, rukh_atomic *);

/* space.c */
bool space_find(rukh_space *, uint64_t address, uint32_t permission, rukh_tlb_entry *);
void *space_translate(rukh_space *, uint64_t address, uint64_t bytes, uint32_t permission);

/* access.c */
void access_connect(rukh_thread *);
_Noreturn void wave_abort(worker *, enum rukh_outcome, rukh_fault); /* from within a helper */
void access_read(worker *, uint64_t address, uint32_t lane, void *data, uint32_t size); /* likewise */

/* texture.c */
void texture_run(rukh_thread *);

/* counts.c */
void thread_find_counts(rukh_thread *);
void thread_count_access(rukh_thread *);
void counts_job_ends(const job *);

/* value_profile.c */
void value_profile_pass(rukh_thread *);
void placement_read(rukh_thread *);
void slot_leave_seat(group_slot *); /* under the engine's lock */

/* barriers.c */
void barrier_request(worker *); /* of the current wave, which it may add to the slot's `held` */
void barrier_read(rukh_thread *);

/* clusters.c */
bool clusters_begin(job *); /* false if there is no memory */
uint64_t cluster_renumber(const job *, uint64_t); /* from the order of starting to that of the grid */
void cluster_enter(group_slot *);
void cluster_leave(group_slot *);
void cluster_request(worker *, uint32_t request);
bool cluster_holds(group_slot *); /* the current wave, which is among `awaited` */
uint32_t cluster_members(const group_slot *, uint32_t *signals);

/* The number in the grid of the workgroup that the slot placed last. */
static inline uint64_t slot_group(const group_slot *s) {
  return s->job->cluster_barriers ? cluster_renumber(s->job, s->next_group - 1) : s->next_group - 1;
}

/* regions.c */
void wave_leave_region(rukh_wave *, const rukh_kernel *); /* so that all its registers are stored */
void thread_leave_region(rukh_thread *);
enum wide_run { WIDE_UNTRIED, WIDE_ENDED, WIDE_SPLIT };
enum wide_run wide_run(worker *); /* the slot's workgroup, which has been placed and not started */
uint32_t wide_split_at_fault(worker *, uint32_t lane); /* gives the lane in what is now the wave */

/* start.c */
bool job_begin(job *);
rukh_wave *wave_new(uint32_t index, bool with_shadow);
bool slot_allocate(group_slot *, bool with_shadows);
void slot_free(group_slot *);
void slot_find_scratch(group_slot *);
bool slot_claim_groups(group_slot *, uint32_t threads);
void slot_place_group(group_slot *);
void slot_start_group(group_slot *);

/* stepping.c */
void serial_turn_begins(worker *);
void serial_group_begins(group_slot *); /* before it is started */
uint64_t serial_clock(job *);

/* suspension.c */
bool engine_relays(const rukh_engine *, const rukh_dispatch *); /* under the engine's lock */
void wave_copy(rukh_wave *, const rukh_kernel *, rukh_saved_wave *, bool into_wave);

job *lock_job(rukh_engine *, const rukh_running *); /* takes the lock even if it gives null */
group_slot *lock_slot(rukh_engine *, const rukh_running *, const rukh_wave_place *); /* likewise */

/* debugging.c. All but the first are for jobs that are debugged. */
bool debugger_controls(const rukh_dispatch *);
bool debugger_holds(const group_slot *); /* so that it can do nothing */
bool debugger_chooses_wave(group_slot *); /* false if none may run */
bool debugger_wants_one_instruction(worker *);
bool debugger_traps_wave(worker *); /* if a trap is due */
void debugger_sees_run(worker *, enum rukh_status, bool has_executed);
void debugger_sees_access(worker *, uint64_t address, uint32_t bytes, uint32_t kind);
void debugger_drops_translations(worker *); /* after anything that may have filled a TLB entry */
void debugger_alert(worker *, uint64_t key, const void *reason, uint32_t bytes);
bool debugger_takes_failure(worker *, enum rukh_outcome, const rukh_fault *);

/* observers.c. The first is false if memory ran out. */
bool observers_job_begins(rukh_engine *, job *);
void observers_group_begins(worker *);
void observers_barrier(worker *, uint32_t waves);
void observers_wave_leaves(worker *); /* the thread has come out of generated code */
void observers_slot_ends(rukh_engine *, group_slot *);
void observers_job_ends(rukh_engine *, job *);

/* group.c */
enum turn { TURN_FINISHED, TURN_OVER, TURN_STALLED, TURN_NEEDS_PYTHON };
bool worker_refuel(worker *); /* begins another slice; true if the slot's turn is over */
enum turn slot_run(worker *, enum rukh_status *need);
rukh_fault wave_place(const worker *, rukh_fault); /* fills in where the current wave is */
void wave_fail(worker *, enum rukh_outcome, rukh_fault);

/* trap.c. Entering and leaving are true if the wave is to jump to its `pc` and `mode`. */
void trap_identify(group_slot *, rukh_wave *); /* sets the temporaries that say which wave it is */
bool trap_enter(worker *);
void trap_unasked(worker *, uint32_t causes); /* for a debugger, at the wave's start or end */
void trap_as_if_asked(worker *, uint32_t causes); /* as if an `s_trap` had come before */
bool trap_to_sample(worker *);                /* if a sample is due */
void trap_job_ends(job *);
bool trap_leave(worker *);
bool trap_is_handling(const rukh_wave *);
void trap_interrupt(worker *);
rukh_fault trap_blame(const worker *, rukh_fault in_handler); /* moves it to the trap */

/* scheduler.c */
void job_stop_locked(job *, enum rukh_outcome, const rukh_fault *);
bool job_stop(rukh_engine *, job *, enum rukh_outcome, const rukh_fault *); /* true for the first */
void tell_idle_threads(rukh_engine *, uint64_t wanted); /* under the lock */
group_slot *add_slot(rukh_engine *, job *);             /* likewise */
void park(rukh_engine *, group_slot *);                 /* likewise */
void worker_catch_up(worker *);
void worker_poll_while_busy(worker *);
void wait_for_workers(rukh_engine *);
