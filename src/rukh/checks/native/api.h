/* What Python tells the checks, and what they tell it. */
#pragma once
#include "../../engine/native/api.h"
#include "../../kfd/native/sightings.h"

/* Each is named for its member of `rukh.settings.Check`. The last serves `race` for the runtime's
 * own fills and copies. */
extern rukh_observer memory_check, init_check, race_check, wait_check, sync_check, hazard_check,
    nan_check, footprint_check;

enum { RUKH_LOCATIONS = RUKH_WATCHABLE, RUKH_TEXT_BYTES = 200 };

enum rukh_shadow_set { RUKH_UNWRITTEN_BITS, RUKH_NAN_MAKERS };

enum rukh_counter {
  RUKH_VECTOR_LOADS,
  RUKH_LDS_ACCESSES,
  RUKH_SCALAR_LOADS,
  RUKH_SAMPLES,
  RUKH_COPIES,
  RUKH_TENSORS,
  RUKH_COUNTERS
};

enum rukh_trait {
  RUKH_LOADS = 1,
  RUKH_STORES = 2,
  RUKH_ATOMIC = 4,
  RUKH_ACCUMULATES = 8, /* an atomic whose new value is computed from the old */
  RUKH_COHERENT = 16,   /* it bypasses the caches that workgroups do not share */
  RUKH_SPINS = 32,      /* a load that a loop repeats until its value changes */
  RUKH_RELEASES = 64,
  RUKH_ACQUIRES = 128,
  RUKH_ARRIVES = 256,      /* at a barrier */
  RUKH_JOINS = 512,        /* other workgroups, at a GWS barrier or a cluster's */
  RUKH_SEEDS_SWAP = 1024,  /* a load that a compare-and-swap follows, and may confirm */
  RUKH_SURELY_PLAIN = 2048, /* to be atomic among workgroups it would be another instruction */
  RUKH_REPLACES = 4096,     /* an atomic whose new value does not depend on the old */
  RUKH_NOT_FOR_PCIE = 8192, /* an atomic that the card cannot do on the host's memory */
  RUKH_OVERTAKES = 16384,   /* a load that may write its register before an earlier one does */
  RUKH_WRITES_BACK = 32768, /* a cache, which releases once... */
  RUKH_DRAINS = 65536,      /* ...a wait for all stores follows */
  RUKH_SURELY_AWAITED = 131072,   /* on every path, before what it loads is used */
  RUKH_MAY_PASS_BARRIER = 262144, /* an operation on LDS that may be in flight at one */
  RUKH_IGNORES_EXEC = 524288,     /* it may read or write inactive lanes */
  RUKH_USES_UNLISTED = 1048576,   /* registers, as by an index */
  RUKH_STARTS_READING = 2097152   /* a barrier after which no wave writes LDS before the next */
};

/* The location in the heading of each instruction that goes into a counter, or waits for one. */
enum { RUKH_COUNTING = RUKH_SPARE_LOCATION };

enum { RUKH_NO_WAIT = 0xff };

/* What goes with a location in `rukh_facts`. */
enum {
  RUKH_LOCATION_BITS = 0x7ff,
  RUKH_LOW_HALF = 0x2000,
  RUKH_HIGH_HALF = 0x4000,
  RUKH_COMPUTED_ON = 0x8000 /* it is read, and more than moved */
};

enum rukh_kind {
  RUKH_OUT_OF_BOUNDS,
  RUKH_USE_AFTER_FREE,
  RUKH_READ_ONLY,
  RUKH_PCIE_ATOMIC,
  RUKH_UNWRITTEN_BRANCH,
  RUKH_UNWRITTEN_ADDRESS,
  RUKH_UNWRITTEN_OUTPUT,
  RUKH_RACE,
  RUKH_RACE_IN_FLIGHT,
  RUKH_RACE_BETWEEN_LAUNCHES,
  RUKH_RACES_UNCHECKED,
  RUKH_MISSING_WAIT,
  RUKH_BARRIER_MISMATCH,
  RUKH_DEADLOCK_SPINNING,
  RUKH_DEADLOCK_AT_BARRIER,
  RUKH_MISSING_NOP,
  RUKH_MISSING_WORKAROUND,
  RUKH_NAN,
  RUKH_INFINITY
};

/* A hazard of which an instruction is the victim. */
typedef struct {
  int64_t cause; /* the other instruction's place */
  enum rukh_kind kind;
  char text[RUKH_TEXT_BYTES];
} rukh_hazard;

/* What the checks need to know of one instruction. It is their note on it. */
typedef struct {
  rukh_heading heading; /* exec is among its locations, so to watch that is to hear of everything */
  int64_t place; /* its address, from its kernel's descriptor */
  uint32_t traits;
  uint8_t counted;              /* a bit for each counter that it goes into */
  uint8_t waits[RUKH_COUNTERS]; /* how many operations it lets be outstanding */
  uint16_t hazard;              /* where a `rukh_hazard` follows, in bytes from here; or 0 */
  uint16_t reads, writes;
  uint16_t locations[]; /* those read, then those written */
} rukh_facts;

typedef struct {
  uint64_t pc; /* 0 if there is no such side */
  uint32_t group[3], wave, lane;
  enum rukh_verb verb;
} rukh_side;

/* The first of its kind between its two instructions, and how many there were. */
typedef struct {
  enum rukh_kind kind;
  uint64_t kernel; /* its descriptor's address */
  rukh_side here, other;
  enum rukh_memory memory;
  uint64_t address, bytes;
  uint64_t start, size; /* of the memory that the address is in or near; for a register, the VGPRs */
  uint64_t count;
  uint32_t launch;
  /* If not 0, `other` is in that launch. Its pc is then a place, and its workgroup one number. */
  uint32_t other_launch;
  char text[RUKH_TEXT_BYTES];
} rukh_finding;

/* A launch's number has its queue's timeline in its low bits, and wraps round. */
enum { RUKH_TIMELINES = 64 };

typedef struct {
  uint64_t start, end, bytes; /* around some accesses, and their sizes added up */
} rukh_span;

/* The latest accesses to a process's global memory. */
typedef struct rukh_history rukh_history;

/* A dispatch's `label`. */
typedef struct {
  rukh_history *history;
  uint32_t number;
  /* For each timeline, the last launch that comes before this one; and the last that comes before
   * whatever the host submits from now on. */
  uint32_t preceding[RUKH_TIMELINES], retired[RUKH_TIMELINES];

  /* Another queue may set a flag by a write that leaves no mark. Python can set this at any time. */
  _Bool may_hear_unmarked;

  /* What it does meanwhile. */
  _Bool has_listened; /* to a flag that the host or another launch may have set */
  _Bool has_spoken;   /* by a flag that the host can see */
  rukh_span read, written; /* only `footprint_check` fills these in */
} rukh_launch;

rukh_history *rukh_history_new(void);
void rukh_history_free(rukh_history *);
void rukh_history_begin(const rukh_launch *); /* for one launch at a time, in order */
void rukh_history_forget(rukh_history *, uint64_t start, uint64_t end); /* while none runs */
/* Lists up to `most` accesses by kernels that conflict with one to a whole range, each as `other`
 * in a finding, and gives how many. They are by the launch `only`, or if that is 0 by any that does
 * not precede this one. */
uint32_t rukh_history_conflicts(const rukh_launch *, uint32_t only, uint64_t start, uint64_t end,
                                enum rukh_verb, rukh_finding *, uint32_t most);

enum rukh_extent_state {
  RUKH_WRITTEN,
  RUKH_UNWRITTEN, /* where it still holds RUKH_POISON */
  RUKH_SHARED,    /* with the host, which may write it at any time */
  RUKH_OVER_PCIE, /* the same, and it is the host's own, across that bus */
  RUKH_CONSTANT,
  RUKH_FREED
};

enum { RUKH_POISON = 0x7fa5de9d }; /* a signalling NaN, and no likely integer */

/* The checks' state for one address space: its allocations as the program sees them, and what has
 * been found there. Any thread may call these. */
typedef struct rukh_shadow_map rukh_shadow_map;
rukh_shadow_map *rukh_shadow_map_new(void);
void rukh_shadow_map_free(rukh_shadow_map *);
/* `reach` covers the padding after an allocation as well. Declaring replaces whatever it overlaps;
 * a reach of 0 only forgets what overlaps the size. This and the next give 0 or an errno. */
int rukh_extents_declare(rukh_shadow_map *, uint64_t start, uint64_t size, uint64_t reach,
                         enum rukh_extent_state);
int rukh_extents_set(rukh_shadow_map *, uint64_t address, enum rukh_extent_state);
int64_t rukh_extents_room(rukh_shadow_map *, uint64_t address); /* to a live one's end, or -1 */
int rukh_take_finding(rukh_shadow_map *, rukh_finding *);       /* the oldest; false if none */
