/* What Python tells the checks, and what they tell it. */
#pragma once
#include "../../engine/native/api.h"

/* Each is named for its member of `rukh.settings.Check`. */
extern rukh_observer memory_check, init_check, race_check, wait_check, sync_check;

enum { RUKH_LOCATIONS = 800 };

enum rukh_counter { RUKH_VECTOR_LOADS, RUKH_LDS_ACCESSES, RUKH_SCALAR_LOADS, RUKH_COUNTERS };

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
  RUKH_JOINS = 512,        /* other workgroups, at a GWS barrier */
  RUKH_SEEDS_SWAP = 1024,  /* a load that a compare-and-swap follows, and may confirm */
  RUKH_SURELY_PLAIN = 2048 /* to be atomic among workgroups it would be another instruction */
};

enum { RUKH_NO_WAIT = 0xff, RUKH_COMPUTED_ON = 0x8000 };

/* What the checks need to know of one instruction. It is their note on it. */
typedef struct {
  uint64_t pc;
  uint16_t traits;
  uint8_t counted;              /* a bit for each counter that it goes into */
  uint8_t waits[RUKH_COUNTERS]; /* how many operations it lets be outstanding */
  uint16_t reads, writes;
  /* The locations read, with RUKH_COMPUTED_ON where more than moved; then those written. */
  uint16_t locations[];
} rukh_facts;

enum rukh_kind {
  RUKH_OUT_OF_BOUNDS,
  RUKH_USE_AFTER_FREE,
  RUKH_READ_ONLY,
  RUKH_UNWRITTEN_BRANCH,
  RUKH_UNWRITTEN_ADDRESS,
  RUKH_UNWRITTEN_OUTPUT,
  RUKH_RACE,
  RUKH_RACES_UNCHECKED,
  RUKH_MISSING_WAIT,
  RUKH_BARRIER_MISMATCH,
  RUKH_DEADLOCK_SPINNING,
  RUKH_DEADLOCK_AT_BARRIER
};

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
  uint64_t start, size; /* of the memory that the address is in or near */
  uint64_t count;
} rukh_finding;

enum rukh_extent_state {
  RUKH_WRITTEN,
  RUKH_UNWRITTEN, /* where it still holds RUKH_POISON */
  RUKH_SHARED,    /* with the host, which may write it at any time */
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
