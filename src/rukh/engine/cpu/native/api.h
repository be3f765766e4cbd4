/* The CPU engine's state, as its scheduler, Python and generated code share it. */
#pragma once
#include <stddef.h>

#include "../../native/api.h"
#include "texture.h"

enum {
  RUKH_CHUNK = 16,      /* lanes that generated code works on at once */
  RUKH_TLB_ENTRIES = 256,   /* cached translations, for each thread and direction */
  RUKH_PARAMETERS = 20, /* words in a record */
  RUKH_PROFILED_WAVES = 32, /* whose exec is kept */
  RUKH_PROFILED_SCALARS = 128,
  RUKH_FELL_THROUGH = 1, RUKH_BRANCHED = 2, /* in a branch's `patterns` */
  RUKH_MADE_NAN = 8,                        /* in those of float arithmetic */
  RUKH_PAUSES = 64      /* of a wave between barriers, after which waves drift apart as on a card */
};

/* Why generated code returned. `next` is the record at which, or after which, it did. */
enum rukh_status {
  RUKH_AFTER_END,
  RUKH_AFTER_BARRIER,
  RUKH_AT_PAUSE, /* for the workgroup's other waves to catch up: see `lower/lockstep.py` */
  RUKH_AT_HORIZON, /* it has caught up with those that paused; only the scheduler gives this */
  RUKH_AFTER_SIGNAL,
  RUKH_AFTER_SIGNAL_IS_FIRST,
  RUKH_AFTER_WAIT,
  RUKH_AFTER_NAMED_BARRIER,
  RUKH_AFTER_GWS_INIT,
  RUKH_AFTER_GWS_BARRIER,
  RUKH_AFTER_GWS_SEMAPHORE,
  RUKH_AFTER_SLEEP,
  RUKH_AFTER_INTERRUPT,
  RUKH_AFTER_TRAP,
  RUKH_AFTER_BREAKPOINT,
  RUKH_AFTER_HANDLER,
  RUKH_AFTER_JUMP, /* to the wave's `pc` and `mode`, which the record's `target` did not match */
  RUKH_OUT_OF_FUEL,
  RUKH_AT_HANDLER, /* it is to trap, though no instruction asked; only the scheduler gives this */
  RUKH_AT_ILLEGAL,
  RUKH_GUARD_FAILED, /* a wide wave must be split, and perhaps the next one too */
  RUKH_AT_SPLIT,     /* a wide wave has come to where waves go their own ways */
  /* These need Python. */
  RUKH_AT_UNDECODED,
  RUKH_AT_UNCOMPILED,
  RUKH_AT_HOT,  /* code that is compiled however cold */
  RUKH_AT_WARM, /* the kernel's samples are `due` */
  RUKH_AT_MISSES, /* the request's `record` keeps missing the fast paths that it was compiled with */
  RUKH_AT_ALERT,  /* an observer would stop a wave for a debugger: see `rukh_alert_answer` */
  RUKH_AT_OBSERVER, /* which has asked for a pause; or a stepped dispatch has failed */
  RUKH_ENGINE_CLOSED
};

enum rukh_exec_kind { RUKH_ALL_LANES, RUKH_SOME_LANES, RUKH_NO_LANES, RUKH_EXEC_KINDS };

/* What a vector register held in sampled waves. */
typedef struct {
  uint32_t number;
  uint8_t irregular, irregular_where_active; /* the distances between its lanes have changed */
  uint8_t moved;                             /* a lane's own word has changed */
  uint8_t diverged;                          /* active lanes have differed from one another */
  uint32_t words[64];                        /* in the first sample */
  uint32_t latest_change;                    /* from that to the latest, in one lane */
} rukh_register_profile;

/* The waves that came with one kind of exec. */
typedef struct {
  uint32_t passed, taken; /* how many came, and how many were sampled */
  uint32_t most_lanes;    /* that were active in any */
  uint64_t first_exec, execs[RUKH_PROFILED_WAVES];
  /* The first sample's scalar registers, and the bits of those that later ones differed in. */
  uint32_t scalars[RUKH_PROFILED_SCALARS], varied[RUKH_PROFILED_SCALARS];
  uint32_t latest_scalars[RUKH_PROFILED_SCALARS];
} rukh_wave_profile;

/* A sample of the waves that enter a segment. */
typedef struct {
  uint32_t busy, passes[RUKH_EXEC_KINDS]; /* since it was last copied */
  uint32_t wave_size, count;
  rukh_wave_profile waves[RUKH_EXEC_KINDS];
  rukh_register_profile registers[]; /* `count` for each kind of exec */
} rukh_value_profile;

/* One instruction. The next one in memory is the one that follows it. */
typedef struct rukh_record {
  void *handler;  /* `fallback`, or the way into a compiled region */
  void *fallback; /* `plain`, or the sampler, which goes on to that */
  void *plain;    /* the instruction's own */
  struct rukh_record *target; /* of a branch; for an indirect jump, a guess */
  uint64_t pc;
  uint32_t mode;
  uint32_t site; /* which TLB entry its global accesses use */
  uint32_t parameters[RUKH_PARAMETERS];

  /* The profile. Threads update it without locks; it only steers optimisation. */
  uint16_t patterns; /* of addresses, four bits for each access; or the ways that a branch went */
  uint16_t heat;     /* samples that found a wave here */
  uint16_t misses;   /* accesses that compiled code had no fast path for */
  uint8_t reached;   /* only approximate instructions set it */
  uint8_t is_compiled;
  uint32_t failures; /* of the guards of the blocks that begin here */
  uint32_t number;   /* of its `rukh_count`, if the kernel is counted */

  struct rukh_record *next_in_bucket;
  union {
    const void *note;                  /* the observer's, if there is one */
    rukh_value_profile *value_profile; /* otherwise */
  };
} rukh_record;

typedef struct rukh_remote rukh_remote; /* another process's memory */

/* The mapping that an access site used last. Each thread has a TLB of these, indexed by site. */
typedef struct {
  uint64_t start, size;
  uint8_t *host;
  rukh_remote *remote; /* whose address `host` is; null in every entry that generated code sees */
} rukh_tlb_entry;

/* The kind of an access that takes the slow path: its size in bytes, with these. */
enum rukh_access_kind {
  RUKH_ACCESS_SIZE = 0xff,
  RUKH_ACCESS_WRITES = 0x100,
  RUKH_ACCESS_SCALAR = 0x200, /* `data` is its words in a row, not a row for each word */
  RUKH_ACCESS_LDS = 0x400,
  RUKH_ACCESS_SCRATCH = 0x800,
  RUKH_ACCESS_LIMITED = 0x1000, /* `length` applies */
  RUKH_ACCESS_ADDS = 0x2000,    /* an atomic for which `desired - expected` is always the same */
  RUKH_ACCESS_QUIET = 0x8000,   /* words past the end of LDS load as zero, and are not stored */
  RUKH_ACCESS_ORDERED = 0x10000 /* lanes store from first to last, and load from last to first */
};

/* An access of a whole wave, as generated code hands it to the observers. */
typedef struct {
  rukh_addresses addresses; /* but for their `base` and `size` */
  /* The lanes with the first one's `high`, and those after which `low` changes as it does after the
   * first. Neither set need have them all. */
  uint64_t level, even;
  uint32_t least, most; /* of `low`, if all the lanes are level */
  uint32_t *data, *shadows[RUKH_SHADOWS];
  uint32_t pitch, verb, is_after;
  uint32_t shadowed; /* the answer, as in `rukh_access` */
} rukh_shown;

/* The counts of one instruction's accesses to one memory: see `engine/counting.py`. */
typedef struct {
  uint64_t bytes, units, floor;
} rukh_traffic;

/* One instruction's counts. The first two are differences from those of the record before, so that
 * a whole segment is counted at its two ends. */
typedef struct {
  uint64_t runs, lanes;
  rukh_traffic traffic[3]; /* by `rukh_memory` */
} rukh_count;

/* How an access is priced: see `analysis/traffic.py`. */
typedef struct {
  uint64_t phase;
  uint8_t memory, size, wave_size, unit_shift, banks, floor, merges, unused;
} rukh_rule;

/* An access of one wave, as generated code hands it over to be counted. */
typedef struct {
  const rukh_rule *rule;
  rukh_traffic *traffic;
  uint64_t lanes, base;                /* some lane takes part */
  const uint32_t *low, *high, *length; /* a word for each lane; the last two may be null */
} rukh_counted;

typedef struct {
  uint32_t group_items, lds_bytes, private_bytes;
  uint64_t launches, unfinished, groups, waves;
} rukh_launches;

typedef struct rukh_counts rukh_counts; /* of one kernel, on all threads */

/* What generated code has of its thread. To call for help it fills in the fields from `low` on. */
typedef struct rukh_thread {
  uint32_t low[RUKH_CHUNK], high[RUKH_CHUNK], length[RUKH_CHUNK], data[64];
  uint64_t base, expected, desired;
  rukh_record *record;
  uint32_t kind, first_lane, lanes;

  uint32_t polled; /* set by accesses of the sort that a spinning wave makes */
  uint32_t is_paused; /* by an observer */
  int64_t fuel;
  void *shim; /* calls one of the following, and keeps every register */
  void *plain_shim; /* the same, but it keeps only those that C does */
  void (*access)(struct rukh_thread *);   /* loads or stores `data` for `lanes` */
  void (*exchange)(struct rukh_thread *); /* compares and swaps at `base`; old value in `expected` */
  void (*look_up)(struct rukh_thread *);  /* points the record's entry at `base`, if it can */
  void (*clock)(struct rukh_thread *);    /* into `base` */
  void (*placement)(struct rukh_thread *); /* likewise */
  void (*barrier_state)(struct rukh_thread *); /* likewise, for the number in `kind` */
  void (*refuse)(struct rukh_thread *);
  void (*value_profile)(struct rukh_thread *);
  void (*leave_region)(struct rukh_thread *); /* stores the wave's `virtuals` */
  void (*observe)(struct rukh_thread *); /* tells the observers in `kind` of the instruction */
  void (*show)(struct rukh_thread *);    /* `shown`, with `base` and `kind` */
  void (*alarm)(struct rukh_thread *); /* an event of `kind`, in the lanes set in `base` */
  uint32_t recent_loads[64];           /* hashes of non-temporal ones: a repeat is a poll */
  rukh_tlb_entry tlb[2][RUKH_TLB_ENTRIES]; /* for reading, and for writing */
  rukh_shown shown;

  rukh_count *counts;     /* its own, for the kernel that it runs... */
  uint64_t counts_length; /* ...or 0 if it has yet to call `find_counts` in this turn */
  void (*find_counts)(struct rukh_thread *);
  void (*count_access)(struct rukh_thread *); /* `counted` */
  rukh_counted counted;

  void (*run_texture)(struct rukh_thread *); /* carries out `texture` */
  rukh_texture texture;
} rukh_thread;

/* A region that runs a whole workgroup of one shape, from its start, as one wide wave. */
typedef struct {
  void *entry;
  uint32_t shape[3];
} rukh_wide;

struct rukh_kernel {
  rukh_space *space;
  rukh_record *first;
  rukh_wide *wide;
  uint32_t latest_shape[3]; /* of the workgroups that were last dispatched */
  void *observed;     /* the observers' state for the space */
  uint32_t observers; /* the set of those that hear of this kernel */
  uint64_t descriptor;
  rukh_startup startup;
  uint32_t generation; /* advanced when a region replaces another */
  uint32_t dispatches; /* that have ended */
  rukh_record *buckets[256]; /* targets of indirect jumps */
  uint32_t slices, samples; /* that its waves have run, and those that ended in threaded code */
  uint32_t due; /* how many samples make Python look at the kernel; 0 for never */
  rukh_counts *counts; /* null unless it is counted */
};

typedef struct rukh_engine rukh_engine; /* which begins with its `rukh_executor` */
typedef int (*rukh_enter)(rukh_wave *, rukh_record *, rukh_thread *, int64_t fuel, void *code);

typedef struct {
  rukh_kernel *kernel;
  rukh_wave *wave;
  rukh_record *record;
  void *worker;
} rukh_request;

rukh_engine *rukh_engine_new(uint32_t threads, int alarm); /* a file of one word, which stays open */
void rukh_engine_connect(rukh_engine *, rukh_enter, void *shim, void *plain_shim); /* first */
void rukh_engine_close(rukh_engine *);
/* Gives up a reference, once every thread has left. Each space has one too, so the engine and its
 * spaces may be freed in any order, as a garbage collector frees them. */
void rukh_engine_free(rukh_engine *);

/* Runs waves as the numbered thread until one needs Python, which sets the wave's `next` or calls
 * `rukh_engine_fail` before it calls this again. */
enum rukh_status rukh_engine_work(rukh_engine *, uint32_t thread, rukh_request *);
void rukh_engine_fail(rukh_engine *, uint32_t thread, enum rukh_outcome);
/* For RUKH_AT_ALERT: what the observer gave, and whether the wave is to stop for that. */
const void *rukh_alert_reason(const rukh_request *);
void rukh_alert_answer(const rukh_request *, _Bool is_confirmed);

/* Both are for an engine that has not started. The first is false if there is no room. */
int rukh_engine_observe(rukh_engine *, const rukh_observer *);
void rukh_engine_shuffle(rukh_engine *, uint64_t seed); /* for one thread */

/* A dispatch that had not ended when it was listed. Its pointers only identify things. */
typedef struct {
  const rukh_dispatch *dispatch;
  const rukh_kernel *kernel;
  uint64_t submitted;
} rukh_running;

/* A wave of a suspended dispatch. */
typedef struct {
  uint64_t pc; /* of its next instruction, or of the barrier at which it waits */
  uint32_t mode, group[3], wave;
  _Bool is_at_barrier; /* if so, and a debugger controls it, `pc` is past the barrier */
  _Bool is_halted, is_stepping;
  uint32_t scratch_slot, lds_bytes;
} rukh_wave_place;

/* Lists up to `most` dispatches, and gives how many. Those that were relayed are included. */
uint32_t rukh_engine_running(rukh_engine *, rukh_running *, uint32_t most);

/* Any thread may call these, and each is false, or 0, once the dispatch has ended. Suspensions nest.
 * Suspending waits up to `patience` nanoseconds for threads that are busy translating, and for
 * waves in the trap handler. If that was not enough, it gives RUKH_STILL_MOVING. */
enum { RUKH_STILL_MOVING = 2 };
int rukh_engine_suspend(rukh_engine *, const rukh_running *, uint64_t patience);
void rukh_engine_resume(rukh_engine *, const rukh_running *);
/* Lists up to `most` of the waves that have stopped, and gives how many there are. */
uint32_t rukh_engine_waves(rukh_engine *, const rukh_running *, rukh_wave_place *, uint32_t most);
int rukh_engine_copy_wave(rukh_engine *, const rukh_running *, const rukh_wave_place *,
                          rukh_saved_wave *, _Bool into_wave);
/* Has the wave run one instruction, and waits. `entry` is a record that leads to its threaded code. */
int rukh_engine_step(rukh_engine *, const rukh_running *, const rukh_wave_place *, rukh_record *entry);

/* These are for an engine of one thread, which runs one observed dispatch at a time. Its
 * `rukh_engine_work` also returns when that fails, with every wave still there, and when it has
 * ended. The rest are for between such calls. */
void rukh_engine_make_stepped(rukh_engine *);
void rukh_engine_abandon(rukh_engine *); /* ends the dispatch, if there is one */
/* Gives the size of a paused dispatch's state, but for global memory; and writes it, unless `state`
 * is null. It has pointers to the kernel's records. */
size_t rukh_engine_save(rukh_engine *, uint8_t *state);
int rukh_engine_restore(rukh_engine *, rukh_dispatch *, const uint8_t *state); /* false for want of memory */

typedef struct {
  const rukh_wave *wave;
  uint32_t group[3];
  _Bool is_at_barrier;
} rukh_live_wave;

/* Lists up to `most` of the waves that have started and not ended, and gives how many there are. */
uint32_t rukh_engine_live_waves(rukh_engine *, rukh_live_wave *, uint32_t most);

/* For a debugger. The first three need the dispatch to be suspended. */
int rukh_engine_copy_lds(rukh_engine *, const rukh_running *, const rukh_wave_place *, void *data,
                         _Bool into_lds);
/* Moves the wave to a record, and has it halt or step as its place says. */
int rukh_engine_place_wave(rukh_engine *, const rukh_running *, const rukh_wave_place *, rukh_record *);
/* Every wave must have been placed at a record of the new kernel. */
void rukh_engine_replace_kernel(rukh_engine *, rukh_running *, rukh_kernel *);
/* Fails the dispatch, if a wave has halted at a failure. */
void rukh_engine_give_up(rukh_engine *, const rukh_running *);
void rukh_engine_refresh(rukh_engine *); /* after a change to `rukh_traps` or to a queue's hold */

void rukh_kernel_publish(rukh_kernel *, rukh_record *); /* one thread at a time */
void rukh_fence(void);
void rukh_value_profile_add(rukh_value_profile *, const rukh_wave *); /* if no wave samples it */
void rukh_value_profile_copy(rukh_value_profile *, void *copy, size_t bytes); /* while they may */

rukh_counts *rukh_counts_new(uint32_t threads);
void rukh_counts_free(rukh_counts *);
void rukh_counts_extend(rukh_counts *, uint32_t records); /* before waves can reach those */
/* Adds to `sums`, and sets the counts to zero. None of the kernel's dispatches may be running. */
void rukh_counts_take(rukh_counts *, rukh_count *sums, uint32_t records);
int rukh_counts_take_launches(rukh_counts *, rukh_launches *); /* of one kind; false if none is left */
/* Gives the units that whole waves take, whose `lanes` lie at `steps` from each origin in turn. */
void rukh_price(const rukh_rule *, const uint32_t *steps, uint32_t lanes, uint32_t *units,
                uint32_t origins);

rukh_space *rukh_space_new(rukh_engine *);
void rukh_space_free(rukh_space *);
int rukh_space_map(rukh_space *, uint64_t address, uint64_t size, void *host, rukh_remote *,
                   uint32_t permission);
int rukh_space_unmap(rukh_space *, uint64_t address); /* both give 0 or an errno */
/* Replaces, at one stroke, what whole pages have of the process's own memory: with no permission,
 * by nothing. It returns once what was there is out of use, and gives 0 or an errno. */
int rukh_space_map_host(rukh_space *, uint64_t address, uint64_t size, void *host, rukh_remote *,
                        uint32_t permission);
uint64_t rukh_space_start(rukh_space *, uint64_t address); /* of its mapping, or 0 */
/* Copies to the GPU's memory if `permission` is RUKH_WRITE, else from it; gives the bytes copied
 * before the first address that does not allow it. */
uint64_t rukh_space_copy(rukh_space *, uint64_t address, void *buffer, uint64_t size,
                         uint32_t permission);
/* Copies within the GPU's memory, a piece at a time. Threads that share `*claimed`, which starts at
 * 0, share the work. Gives 0, or the permission that is lacking `*failed` bytes into the copy. */
uint32_t rukh_space_move(rukh_space *, uint64_t to, uint64_t from, uint64_t size, uint64_t *claimed,
                         uint64_t *failed);
int sched_getcpu(void); /* the C library's, which Python lacks */
/* Adds `operand`, or swaps it for `*old`. True if it could, and then `*old` is what was there. */
int rukh_space_atomic(rukh_space *, uint64_t address, uint32_t bytes, _Bool adds, uint64_t operand,
                      uint64_t *old);

rukh_base rukh_engine_as_base(rukh_engine *);

rukh_remote *rukh_remote_new(int pid, int socket); /* no socket, -1, if it is this process */
/* For memory that only these can reach. They work as `rukh_remote_copy` and `rukh_space_atomic` do. */
typedef struct {
  uint64_t (*copy)(uint64_t address, void *buffer, uint64_t size, _Bool writes);
  _Bool (*atomic)(uint64_t address, uint32_t bytes, _Bool adds, uint64_t operand, uint64_t *old);
} rukh_server;
rukh_remote *rukh_remote_served(rukh_server);
void rukh_remote_free(rukh_remote *);
/* Gives the bytes copied, and sets errno if they are too few. */
uint64_t rukh_remote_copy(rukh_remote *, uint64_t address, void *buffer, uint64_t size, int writes);
