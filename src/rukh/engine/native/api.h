/* The one interface through which checks and other tools observe running waves.
 *
 * An observer is a table of handlers for events, any of which may be null. They run on all of the
 * engine's threads at once, but those for one workgroup slot run one at a time. */
#pragma once
#include "wave.h"

enum {
  RUKH_MAX_OBSERVERS = 8,
  RUKH_MAX_GROUP_WAVES = 32,
  RUKH_MAX_LANES = 64,
  RUKH_ALERT_BYTES = 384, /* of a reason, at most */
  RUKH_WATCHABLE = 1312, /* locations of registers */
  RUKH_NOTED_LOCATIONS = 10,
  RUKH_SHADOWS = 2,             /* sets of shadow registers, which have a wave's layout */
  RUKH_SHADOW_DISTANCE = 262144, /* from a wave to the first set, and from there to the next */
  RUKH_INTEREST_DISTANCE = 260096 /* from a wave to its `rukh_interest` */
};

/* Locations that are no register's. An observer watches them to ask for something. */
enum {
  RUKH_ALL_ACCESSES = 192, /* to hear of those that it is `indifferent` to as well */
  RUKH_INSTRUMENTED,       /* to have instructions do what it has added, if that is on demand */
  RUKH_SPARE_LOCATION      /* and those up to the first VGPR mean what its notes use them for */
};

/* What the observers want to hear of one wave. */
typedef struct {
  uint8_t watchers[RUKH_WATCHABLE];     /* for each location, a set of observers */
  uint32_t ignored_start, ignored_end; /* of the LDS from which they all ignore loads */
} rukh_interest;

enum rukh_memory { RUKH_IN_GLOBAL, RUKH_IN_LDS, RUKH_IN_SCRATCH, RUKH_IN_REGISTER };
enum rukh_verb { RUKH_READS, RUKH_WRITES, RUKH_UPDATES };

/* Neighbouring lanes that access `each` bytes apiece: one after another, or all at one address. */
typedef struct {
  uint64_t address;
  uint32_t bytes; /* of them all */
  uint8_t each, lane, lanes;
} rukh_run;

/* Where a wave's lanes point: at `base + low[n] + (high[n] << 32)`. */
typedef struct {
  uint64_t lanes;            /* that take part */
  uint64_t whole;            /* those that `length` does not cut short */
  uint64_t follows, repeats; /* those after which the next lane's bytes come next, or are the same */
  uint64_t base;
  const uint32_t *low, *high, *length; /* a word for each lane; the last two may be null */
  uint32_t size;                       /* of a whole lane's bytes */
} rukh_addresses;

/* A wave's access to one kind of memory. Values are in rows: word `w` of lane `n` is at
 * `w * pitch + n`, and only the words of lanes that take part mean anything. */
typedef struct {
  const void *note; /* what Python's `KernelObserver.note` gave for the instruction */
  enum rukh_memory memory;
  enum rukh_verb verb;
  _Bool is_scalar;
  _Bool is_quiet;      /* past the end of LDS it does nothing, and is no fault */
  uint64_t start, end; /* around all the runs */
  const rukh_addresses *addresses;
  _Bool is_regular; /* every lane is whole, and at `origin + low[n]` */
  uint64_t origin;
  uint32_t stride; /* if not 0, the lanes are neighbours, and lie apart at this distance */
  uint32_t pitch, words;
  const uint32_t *data; /* to be stored, or an atomic's operands */
  /* Each has the shadows of `data`, if there are any. Where the access gives a result, a handler
   * may put the result's shadows there instead, and set that bit of `shadowed`. They are zero
   * otherwise. */
  uint32_t *shadows[RUKH_SHADOWS], shadowed;
  uint32_t run_count; /* at least one, in the order of their lanes; or 0 if they are not listed */
  rukh_run runs[RUKH_MAX_LANES];
} rukh_access;

/* How a note on an instruction begins. Most instructions matter to an observer only if they use
 * certain registers, so it hears of just those that use one which it watches. */
typedef struct {
  uint16_t locations[RUKH_NOTED_LOCATIONS]; /* that it uses, with repeats to fill them */
  uint8_t audience;                         /* the set of observers that hear of it in any case */
  uint8_t indifferent;                      /* those that need not hear of its accesses */
  _Bool is_ignorable;                       /* as `ignore_loads` has it */
} rukh_heading;

typedef struct rukh_view rukh_view;

typedef struct {
  uint32_t running, waiting;      /* sets of the slot's waves: those that can run, or are at a barrier */
  _Bool may_start_more;           /* workgroups of the dispatch, before any ends */
  uint32_t slots, slots_in_all;   /* that the dispatch has, and that the engine has */
  uint64_t latest_end;            /* of any dispatch, observed or not, in nanoseconds */
} rukh_census;

/* What a handler may ask of the engine. */
typedef struct {
  /* These four are for the handlers of accesses. The first gives null where the executor's does. */
  void *(*translate)(const rukh_view *, uint64_t address, uint64_t bytes, uint32_t permission);
  _Bool (*is_mapped)(const rukh_view *, uint64_t address);
  _Bool (*read)(const rukh_view *, uint64_t address, void *buffer, uint64_t bytes);
  /* Waits until the stores that other threads have shown are in memory. False if one of those
   * threads is waiting here too. */
  _Bool (*await_stores)(const rukh_view *);
  rukh_census (*census)(const rukh_view *);
  /* Ends the dispatch at the current instruction, and does not return. */
  void (*stop)(const rukh_view *, enum rukh_outcome);
  /* For the handler of instructions, under a `Stepper`: has that return before the instruction runs.
   * The handler hears of it again when the wave goes on. */
  void (*pause)(const rukh_view *);
  /* If the wave has a debugger, stops it after this instruction, provided that its address space's
   * `confirms_alert` agrees. That gets a copy of the `reason`, once for each `key` in a dispatch. */
  void (*alert)(const rukh_view *, uint64_t key, const void *reason, uint32_t bytes);
  /* From now on the observer need not hear of the slot's loads from that part of LDS, if their notes
   * say that they are ignorable. It starts with no such part. */
  void (*ignore_loads)(const rukh_view *, uint32_t start, uint32_t end);
} rukh_services;

/* Where an event happens. It is valid during the handler's call. */
struct rukh_view {
  rukh_wave *wave;
  /* The observer's own state, which starts as zeros. A slot's outlasts each of its workgroups. */
  void *of_engine, *of_dispatch, *of_slot;
  void *of_space; /* what Python's `SpaceObserver.pointer` points to */

  const rukh_services *engine;
  const rukh_dispatch *dispatch;
  const rukh_startup *startup;
  uint64_t descriptor;          /* the kernel's address */
  uint64_t groups, group;       /* how many the dispatch has, and this one's number */
  const uint32_t *groups_along; /* three of each */
  const uint32_t *id;
  uint32_t group_waves, wave_count; /* of a full workgroup, and of this one */
  rukh_wave *const *waves;
  uint8_t own_bit; /* this observer's, in a set of them */

  void *worker; /* the engine's */
};

typedef struct {
  uint32_t engine_bytes, dispatch_bytes;         /* the sizes of its state */
  uint32_t slot_bytes, slot_bytes_for_each_wave; /* which are added together */
  _Bool lists_runs; /* itself, with `runs.h`, if it needs those of an access */

  void (*group_begins)(const rukh_view *);
  void (*instruction)(const rukh_view *, const void *note); /* before it runs */
  void (*barrier)(const rukh_view *, uint32_t waves); /* those, all that are left, have arrived */
  void (*slot_ends)(void *of_slot, uint32_t group_waves); /* for one slot at a time */
  void (*dispatch_ends)(void *of_dispatch);

  /* For the effects that Python's `KernelObserver.instrument` adds: `Show`, before an access or
   * after it, and `Alarm`. */
  void (*access)(const rukh_view *, rukh_access *);
  void (*accessed)(const rukh_view *, rukh_access *);
  void (*alarm)(const rukh_view *, const void *note, uint32_t kind, uint64_t lanes);
} rukh_observer;
