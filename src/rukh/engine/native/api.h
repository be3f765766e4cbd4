/* The CPU engine's state, as its scheduler, Python and generated code share it. */
#pragma once
#include "findings.h"

enum {
  RUKH_CHUNK = 16,      /* lanes that generated code works on at once */
  RUKH_WINDOWS = 256,   /* cached translations, for each thread and direction */
  RUKH_PARAMETERS = 20, /* words in a record */
  RUKH_SURVEYED = 32,   /* waves */
  RUKH_PAUSES = 64,     /* of a wave between barriers, after which waves drift apart as on a card */
  /* Any register that an instruction can name is there, so none needs checking. */
  RUKH_VECTOR_WORDS = 34816, /* of a wave: 512 + 32 rows of 64 */
  RUKH_VCC = 106,
  RUKH_EXEC = 126,
  RUKH_M0 = 124,
  RUKH_SCC = 162,
  RUKH_GWS_REQUEST = 184,
  RUKH_TRAP_REQUEST = 184,
  RUKH_HALTED = 187,
  RUKH_IN_TRAP_HANDLER = 0x400000 /* a bit of MODE */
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
  RUKH_AFTER_GWS_INIT,
  RUKH_AFTER_GWS_BARRIER,
  RUKH_AFTER_SLEEP,
  RUKH_AFTER_INTERRUPT,
  RUKH_AFTER_TRAP,
  RUKH_AFTER_BREAKPOINT,
  RUKH_AFTER_HANDLER,
  RUKH_AFTER_JUMP, /* to the wave's `pc` and `mode`, which the record's `target` did not match */
  RUKH_OUT_OF_FUEL,
  RUKH_AT_ILLEGAL,
  RUKH_GAVE_UP, /* a `rukh_whole` has done nothing */
  /* These need Python. */
  RUKH_AT_UNDECODED,
  RUKH_AT_UNCOMPILED,
  RUKH_AT_HOT,
  RUKH_AT_WARM,
  RUKH_ENGINE_CLOSED
};

/* What a vector register held in the waves of a survey: those with all lanes active, then others. */
typedef struct {
  uint32_t number;
  uint8_t unlike[2];    /* whether active lanes ever differed */
  uint8_t irregular[2]; /* whether `steps` ever did */
  uint32_t steps[2][64]; /* each lane's distance from the first */
} rukh_habit;

/* Looks at waves as they enter a segment. */
typedef struct {
  void *plain, *when_full; /* handlers to go on with */
  uint32_t wave_size, busy, passed, taken;
  uint8_t has_steps[2];
  uint64_t execs[RUKH_SURVEYED];
  uint32_t count;
  rukh_habit habits[];
} rukh_survey;

/* One instruction. The next one in memory is the one that follows it. */
typedef struct rukh_record {
  void *handler; /* `plain`, or the compiled code of the segment that starts here */
  void *plain;
  struct rukh_record *target; /* of a branch; for an indirect jump, a guess */
  uint64_t pc;
  uint32_t mode;
  uint32_t site; /* which window its global accesses use */
  uint32_t parameters[RUKH_PARAMETERS];

  /* The profile. Threads update it without locks; it only steers optimisation. */
  uint16_t patterns; /* of addresses, four bits for each access */
  uint16_t heat;     /* samples that found a wave here */
  uint16_t misses;   /* accesses that compiled code had no fast path for */
  uint8_t place; /* in its compiled segment, counting from 1; else 0 */

  struct rukh_record *next_in_bucket;
  union {
    const rukh_facts *facts; /* under checks */
    rukh_survey *survey;     /* otherwise */
  };
} rukh_record;

typedef struct {
  uint32_t scalars[192];
  rukh_record *next;
  uint64_t pc;
  uint8_t *lds, *scratch;
  uint64_t scratch_address;
  uint32_t lds_bytes, scratch_bytes; /* the latter for each lane */
  uint32_t mode, index, group_waves, doorbell;
  uint32_t recent_accesses, pauses_left; /* see `lower/lockstep.py` */
  int64_t clock;                         /* the instructions that it has run since a barrier */
  void *allocation;
  uint8_t to_a_cache_line[168];
  uint32_t vectors[]; /* register by register */
} rukh_wave;

typedef struct rukh_remote rukh_remote; /* another process's memory */

/* A mapping that an access site used last. */
typedef struct {
  uint64_t start, size;
  uint8_t *host;
  rukh_remote *remote; /* whose address `host` is; null in every window that generated code sees */
} rukh_window;

/* The kind of an access that takes the slow path: its size in bytes, with these. */
enum rukh_access_kind {
  RUKH_ACCESS_SIZE = 0xff,
  RUKH_ACCESS_WRITES = 0x100,
  RUKH_ACCESS_SCALAR = 0x200, /* `data` is its words in a row, not a row for each word */
  RUKH_ACCESS_LDS = 0x400,
  RUKH_ACCESS_SCRATCH = 0x800,
  RUKH_ACCESS_LIMITED = 0x1000, /* `length` applies */
  RUKH_ACCESS_ADDS = 0x2000,    /* an atomic for which `desired - expected` is always the same */
  RUKH_ACCESS_SHADOW = 0x4000,  /* to which bits of the memory are unwritten */
  RUKH_ACCESS_QUIET = 0x8000    /* words past the end of LDS load as zero, and are not stored */
};

/* What generated code has of its thread. To call for help it fills in the fields from `low` on. */
typedef struct rukh_thread {
  uint32_t low[RUKH_CHUNK], high[RUKH_CHUNK], length[RUKH_CHUNK], data[64];
  uint64_t base, expected, desired;
  rukh_record *record;
  uint32_t kind, first_lane, lanes;

  uint32_t polled; /* set by accesses of the sort that a spinning wave makes */
  int64_t fuel;
  void *shim; /* calls one of the following, and keeps every register */
  void (*access)(struct rukh_thread *);   /* loads or stores `data` for `lanes` */
  void (*exchange)(struct rukh_thread *); /* compares and swaps at `base`; old value in `expected` */
  void (*look_up)(struct rukh_thread *);  /* points the record's window at `base`, if it can */
  void (*clock)(struct rukh_thread *);    /* into `base` */
  void (*refuse)(struct rukh_thread *);
  void (*survey)(struct rukh_thread *); /* gives the handler to go on with, in `base` */
  void (*probe)(struct rukh_thread *); /* under checks, before each instruction */
  void (*alarm)(struct rukh_thread *); /* a finding of `kind`, in the lanes set in `base` */
  rukh_window windows[2][RUKH_WINDOWS]; /* for reading, and for writing */
} rukh_thread;

/* What a wave's first scalar registers are made from. */
enum rukh_source {
  RUKH_FROM_NOTHING,
  RUKH_FROM_DESCRIPTOR_0,
  RUKH_FROM_DESCRIPTOR_1,
  RUKH_FROM_DESCRIPTOR_2,
  RUKH_FROM_DESCRIPTOR_3,
  RUKH_FROM_PACKET_LOW,
  RUKH_FROM_PACKET_HIGH,
  RUKH_FROM_QUEUE_LOW,
  RUKH_FROM_QUEUE_HIGH,
  RUKH_FROM_KERNARG_LOW,
  RUKH_FROM_KERNARG_HIGH,
  RUKH_FROM_ID_LOW,
  RUKH_FROM_ID_HIGH,
  RUKH_FROM_SCRATCH_LOW,
  RUKH_FROM_SCRATCH_HIGH,
  RUKH_FROM_PRIVATE_BYTES,
  /* These differ from group to group, */
  RUKH_FROM_GROUP_X,
  RUKH_FROM_GROUP_Y,
  RUKH_FROM_GROUP_Z,
  /* and the rest from wave to wave. */
  RUKH_FROM_WAVE_INDEX,
  RUKH_FROM_WAVE_COUNT,
  RUKH_FROM_FIRST_WAVE,
  RUKH_FROM_SCRATCH_OFFSET,
  RUKH_SOURCES
};

/* scalars[slot] = (adds ? scalars[slot] : 0) | source << shift */
typedef struct {
  uint8_t slot, source, shift, adds;
} rukh_seed;

/* Code that runs a whole workgroup of one shape as a single wide wave. */
typedef struct {
  rukh_record entry; /* whose `target` is the kernel's first */
  uint32_t shape[3];
} rukh_whole;

struct rukh_kernel {
  rukh_space *space;
  void *handle; /* of the Python object */
  rukh_record *first;
  rukh_whole *whole;
  uint32_t latest_shape[3]; /* of the workgroups that were last dispatched */
  rukh_extents *extents;
  uint64_t descriptor;
  uint32_t user_scalars, vgprs;
  uint32_t wave_size, lds_granule;
  uint32_t hot; /* the heat at which code is compiled; 0 for never */
  uint32_t samples, warm; /* of threaded code, and how many make Python look at it again, or 0 */
  uint8_t user_sources[32];
  uint32_t preload_slot, preload_offset, preload_words;
  uint32_t seed_count, shared_seeds; /* the first few are whole words, the same in a group */
  rukh_seed seeds[12];
  uint32_t packs_ids, id_dimensions;
  rukh_record *buckets[256]; /* targets of indirect jumps */
};

typedef struct rukh_engine rukh_engine;
typedef int (*rukh_enter)(rukh_wave *, rukh_record *, rukh_thread *, int64_t fuel);

typedef struct {
  rukh_kernel *kernel;
  rukh_wave *wave;
} rukh_request;

rukh_engine *rukh_engine_new(uint32_t threads);
void rukh_engine_connect(rukh_engine *, rukh_enter, void *shim); /* before the first submission */
void rukh_engine_close(rukh_engine *);
/* Gives up a reference, once every thread has left. Each space has one too, so the engine and its
 * spaces may be freed in any order, as a garbage collector frees them. */
void rukh_engine_free(rukh_engine *);
rukh_executor *rukh_engine_executor(rukh_engine *);

/* Runs waves as the numbered thread until one needs Python, which sets the wave's `next` or calls
 * `rukh_engine_fail` before it calls this again. */
enum rukh_status rukh_engine_work(rukh_engine *, uint32_t thread, rukh_request *);
void rukh_engine_fail(rukh_engine *, uint32_t thread, enum rukh_outcome);

/* Both are for an engine of one thread, before it starts. The first is false if memory ran out. */
int rukh_engine_check(rukh_engine *, uint32_t checks);
void rukh_engine_shuffle(rukh_engine *, uint64_t seed);
int rukh_engine_take_finding(rukh_engine *, rukh_space *, rukh_finding *);

/* A dispatch that had not ended when it was listed. Its pointers only identify things. */
typedef struct {
  const rukh_dispatch *dispatch;
  const rukh_kernel *kernel;
  const rukh_space *space;
  uint64_t descriptor, submitted;
} rukh_running;

/* The waves that are at one instruction, and which was the first to be found there. */
typedef struct {
  uint64_t pc;
  uint32_t waves, group[3], wave;
} rukh_place;

/* Where a dispatch's waves are. */
typedef struct {
  uint32_t waves, place_count; /* the former includes those whose place there was no room for */
  rukh_place places[256];
} rukh_census;

/* Lists up to `most` dispatches, and gives how many. Those that were relayed are included. */
uint32_t rukh_engine_running(rukh_engine *, rukh_running *, uint32_t most);
/* Adds the dispatch's waves to a zeroed census, without stopping them. It waits up to `patience`
 * nanoseconds for busy threads. False if the dispatch has ended. One thread at a time. */
int rukh_engine_census(rukh_engine *, const rukh_running *, rukh_census *, uint64_t patience);

void rukh_kernel_publish(rukh_kernel *, rukh_record *); /* one thread at a time */
void rukh_fence(void);
void rukh_survey_add(rukh_survey *, const rukh_wave *); /* which must not be full */

rukh_space *rukh_space_new(rukh_engine *);
void rukh_space_free(rukh_space *);
int rukh_space_map(rukh_space *, uint64_t address, uint64_t size, void *host, rukh_remote *,
                   uint32_t permission);
int rukh_space_unmap(rukh_space *, uint64_t address); /* both give 0 or an errno */
uint64_t rukh_space_start(rukh_space *, uint64_t address); /* of its mapping, or 0 */
/* Copies to the GPU's memory if `permission` is RUKH_WRITE, else from it; gives the bytes copied
 * before the first address that does not allow it. */
uint64_t rukh_space_copy(rukh_space *, uint64_t address, void *buffer, uint64_t size,
                         uint32_t permission);
/* Copies within the GPU's memory, a piece at a time. Threads that share `*claimed`, which starts at
 * 0, share the work. Gives 0, or the permission that is lacking `*failed` bytes into the copy. */
uint32_t rukh_space_move(rukh_space *, uint64_t to, uint64_t from, uint64_t size, uint64_t *claimed,
                         uint64_t *failed);
int rukh_current_core(void);
int rukh_space_add(rukh_space *, uint64_t address, uint64_t value); /* atomic; true if it could */

/* Compares and swaps. True if it could, and then `*value` is what was there. */
int rukh_space_exchange(rukh_space *, uint64_t address, uint32_t bytes, uint64_t *value,
                        uint64_t desired);

/* An executor that writes each submission and cancellation to a pipe, for another engine. */
typedef struct {
  rukh_executor executor, *cpu;
  int pipe;
} rukh_relay;

typedef struct {
  rukh_dispatch *dispatch;
  uint64_t cancels;
} rukh_message;

void rukh_relay_init(rukh_relay *, rukh_engine *, int pipe);
/* Calls `done` and polls. True if that has submitted the same `rukh_dispatch` again, which then does
 * not go through the pipe. */
int rukh_relay_finish(rukh_relay *, rukh_dispatch *);
void rukh_relay_settle(rukh_relay *); /* waits for such a poll, which unmapping does not */
/* Submits to the CPU after all, with a `done` that only writes to the eventfd. */
void rukh_relay_back(rukh_relay *, rukh_dispatch *, int event);

rukh_remote *rukh_remote_new(int pid, int socket);
void rukh_remote_free(rukh_remote *);
/* Gives the bytes copied, and sets errno if they are too few. */
uint64_t rukh_remote_copy(rukh_remote *, uint64_t address, void *buffer, uint64_t size, int writes);
