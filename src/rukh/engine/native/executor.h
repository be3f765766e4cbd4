/* What a command processor needs of an engine. It calls through `rukh_executor`, so it links
 * against no particular one. */
#pragma once
#include <stdint.h>

typedef struct rukh_space rukh_space;   /* one GPU address space */
typedef struct rukh_kernel rukh_kernel; /* a kernel, prepared in one address space */
typedef struct rukh_executor rukh_executor;
typedef struct rukh_dispatch rukh_dispatch;

enum rukh_outcome {
  RUKH_COMPLETED,
  RUKH_CANCELLED,
  RUKH_MEMORY_FAULT,  /* a global address that is unmapped, or mapped without the permission */
  RUKH_LDS_FAULT,     /* past the workgroup's LDS */
  RUKH_SCRATCH_FAULT, /* past the wave's scratch */
  RUKH_ILLEGAL_INSTRUCTION, /* undecodable, or not implemented */
  RUKH_TRAP,
  RUKH_DEADLOCK,    /* found by the check for it */
  RUKH_ENGINE_ERROR /* the engine itself failed, for example for want of memory */
};

enum rukh_permission { RUKH_READ = 1, RUKH_WRITE = 2, RUKH_EXECUTE = 4 };

typedef struct {
  uint64_t pc;
  uint64_t address; /* global; or an offset into LDS, or into the lane's scratch */
  uint32_t bytes;
  uint32_t permission; /* what the access needed */
  uint32_t group[3];
  uint32_t wave; /* within the workgroup */
  uint32_t lane; /* the one at fault, else the first active one */
  /* What a trap's handler reported, as the driver's mask. If the handler itself failed, `address` is
   * where. */
  uint32_t exceptions;
} rukh_fault;

enum rukh_trap_layout { RUKH_TRAPS_GFX9, RUKH_TRAPS_GFX940, RUKH_TRAPS_GFX12 };

/* A debugger's watchpoint. It is unused if it is for no `accesses`. */
enum { RUKH_WATCHES = 4, RUKH_WATCH_LOADS = 1, RUKH_WATCH_STORES = 2, RUKH_WATCH_ATOMICS = 4 };
typedef struct {
  uint64_t start, end;
  uint32_t accesses;
  uint32_t cause; /* of the trap that follows one of them */
} rukh_watch;

/* With no handler, a trap ends the dispatch, unless it is a breakpoint and there is no debugger. */
typedef struct {
  uint64_t handler, memory;
  enum rukh_trap_layout layout; /* of the registers that the handler starts with */
  uint32_t debugger;            /* 0 or 1 */
  uint32_t reported;            /* the exceptions after which a wave that has not halted goes on */
  uint32_t at_start, at_end;    /* if not zero, every wave traps there, with this as the cause */
  uint64_t sample_nanoseconds;  /* if not zero, each thread has a wave trap this often */
  uint32_t waves_sampling;      /* how many are in the handler for that */

  /* For a debugger that controls waves: see `cpu/native/debugging.c`. */
  uint32_t controls_waves, holds_launches;
  uint32_t after_step; /* the cause of a single step's trap */
  uint32_t is_watching;
  rukh_watch watches[RUKH_WATCHES];
} rukh_traps;

enum { RUKH_MAX_UNITS = 1024 };

/* The compute units that a queue may use, or from RDNA on the workgroup processors. */
typedef struct {
  uint32_t count;                  /* at least 1; it and `places` may change while waves run */
  uint32_t waves;                  /* that each can hold */
  uint16_t places[RUKH_MAX_UNITS]; /* as `rukh.ir.placement` has them */
} rukh_units;

/* The registers of the wave that failed. Those of the lanes go register by register. */
typedef struct {
  uint32_t is_filled, mode;
  uint32_t scalars[192], vectors[32768], accumulators[16384];
} rukh_saved_wave;

/* Global wave sync. Each counter has how often it has let waves go in its high word, and in its low
 * one how many more must wait before the wave that does; or, as a semaphore, how many may pass. */
enum { RUKH_GWS_COUNTERS = 64 };

enum { RUKH_MAX_CLUSTER = 16 }; /* workgroups */

/* A serial dispatch goes the same way each time, if its kernel stays in threaded code. Its workgroups
 * run one at a time, in an order that depends on nothing else; registers and LDS start as zeros; and
 * the clock moves only when a wave reads it. Only the CPU engine heeds this. */
typedef struct {
  _Bool is_on;
  uint64_t first_tick; /* of the 100 MHz clock */
} rukh_serial;

/* The caller owns this, and keeps it and its kernel alive until `done` is called. */
struct rukh_dispatch {
  rukh_kernel *kernel;
  uint32_t grid[3];  /* in work-items; a zero makes an empty dispatch */
  uint32_t group[3]; /* each at least 1, and at most 1024 work-items in all */
  uint32_t lds_bytes;
  uint32_t private_bytes; /* for each work-item, as the packet says */
  uint32_t max_groups;    /* how many workgroups the card can hold at once */
  uint64_t kernarg_address, packet_address, queue_address, id;

  /* The queue's scratch: `scratch_waves` slots of `scratch_wave_bytes` each, enough for at least
   * one workgroup, or all zero. No other running dispatch may be using it. */
  uint64_t scratch_address;
  uint32_t scratch_wave_bytes, scratch_waves;
  uint32_t scratch_descriptor[4]; /* as waves get it, so with the index stride filled in */

  uint64_t *gws; /* the queue's counters, if it has them */

  /* Called once, on an engine thread, when no wave of the dispatch runs any more. It may submit. */
  void (*done)(rukh_dispatch *);
  /* If not null, called on an engine thread when a wave sends an interrupt, with its M0. */
  void (*interrupt)(rukh_dispatch *, uint32_t data);
  /* Likewise, with the exceptions that a trap handler has sent and that `traps` has `reported`. */
  void (*report)(rukh_dispatch *, uint32_t exceptions);
  void *owner;

  /* Results, valid from the call of `done`. */
  enum rukh_outcome outcome;
  rukh_fault fault;
  uint64_t instructions; /* wave instructions executed */

  /* The engine's own. */
  void *engine_state;
  uint64_t submitted; /* in nanoseconds of the monotonic clock */
  rukh_dispatch *next_relayed;
  uint64_t first_group; /* where the CPU engine starts, if those before it have been run */
  /* While it is not null, the CPU engine's waves use this in place of their kernel's space, but for
   * scratch instructions. It may be cleared as they run. */
  rukh_space *detour;

  /* If not null, the first 16 SGPRs, in place of those that the kernel's descriptor asks for. */
  const uint32_t *user_data;

  const rukh_units *units;        /* may be null */
  rukh_traps *traps;              /* may be null */
  uint32_t doorbell, packet_slot; /* which queue, and where in its ring; for the handler */
  const uint32_t *is_held;        /* by a debugger; null if none can control the queue's waves */
  rukh_saved_wave *saved;         /* may be null, and an engine need not fill it */
  void *label;                    /* for observers; may be null */

  /* If not zeros, workgroups run in clusters of this shape, which divides the grid. The card and the
   * scratch have room for one. */
  uint32_t cluster[3];

  rukh_serial serial;
};

struct rukh_executor {
  /* Neither blocks, and any thread may call them. Cancelling what is done does nothing. */
  void (*submit)(rukh_executor *, rukh_dispatch *);
  void (*cancel)(rukh_executor *, rukh_dispatch *);

  /* The engine's threads do the polling of rings, so that the thread which finds a packet can run
   * it. They call `poll`, one thread at a time and without the GIL: continuously at first when
   * idle, backing off to every few milliseconds; now and then when busy; and straight after a
   * `done`. It must not block, and returns non-zero if it made progress. Setting null waits for a
   * call in progress. */
  void (*set_poller)(rukh_executor *, int (*poll)(void *), void *argument);
  /* Ends the back-off: someone has reason to think that there is work. */
  void (*wake)(rukh_executor *);

  /* A descriptor, of a word that is set while the polling thread naps on it as a futex. By clearing
   * that and waking it, another process can do as `wake` does. */
  int alarm;

  /* The host's pointer to a range within one mapping, or null. Inside `poll` and `done` it stays
   * valid until they return, because unmapping waits for them. Another process's pinned memory has
   * no pointer. */
  void *(*translate)(rukh_space *, uint64_t address, uint64_t bytes, uint32_t permission);
  /* Copies to any mapped memory if `permission` is RUKH_WRITE, else from it; gives how much. */
  uint64_t (*copy)(rukh_space *, uint64_t address, void *buffer, uint64_t size, uint32_t permission);

  /* May be null. Offers a later dispatch of the queue that has submitted `running`. If it gives true,
   * the engine will run that once those before it have completed, with no turn of the host between.
   * It keeps no pointer to `later`, which is still to be submitted in its turn, at `running`'s
   * address. A cancellation there stops it too. Offers come from `poll`, in order, with no scratch. */
  _Bool (*run_ahead)(rukh_executor *, const rukh_dispatch *running, const rukh_dispatch *later);
};

/* An executor on which another engine can build its own. */
typedef struct {
  rukh_executor *executor;
  /* Adds a dispatch of the other engine's to those that are listed as running, or removes it. */
  void (*list)(rukh_executor *, rukh_dispatch *);
  void (*unlist)(rukh_executor *, rukh_dispatch *);
  /* Has a dispatch start no more workgroups, and so complete once those that it has taken end. They
   * are the first, with x counting fastest. Gives how many; or 2^64 - 1, if it is over. */
  uint64_t (*cut_short)(rukh_executor *, rukh_dispatch *);
} rukh_base;
