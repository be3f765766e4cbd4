/* The one interface through which checks and other tools observe running waves.
 *
 * An observer is a table of handlers for events, any of which may be null. They run on the engine's
 * threads. Observed kernels stay in threaded code with no fast paths, so every access is seen. */
#pragma once
#include "wave.h"

enum {
  RUKH_MAX_OBSERVERS = 8,
  RUKH_MAX_GROUP_WAVES = 32,
  RUKH_SHADOW_DISTANCE = 262144 /* from a wave to its shadow registers, which have its layout */
};

enum rukh_memory { RUKH_IN_GLOBAL, RUKH_IN_LDS, RUKH_IN_SCRATCH, RUKH_IN_REGISTER };
enum rukh_verb { RUKH_READS, RUKH_WRITES, RUKH_UPDATES };

/* One lane's access. An atomic is shown after it has happened, and any other before. */
typedef struct {
  const void *note; /* what Python's `Observer.note` gave for the instruction */
  enum rukh_memory memory;
  enum rukh_verb verb;
  uint64_t address;
  uint32_t bytes, lane;
  void *data;       /* to be written; a shadow's load fills it in */
  _Bool changes;    /* for an atomic: whether that differs from what was there */
  _Bool is_scalar;
  _Bool is_quiet; /* past the end of LDS it does nothing, and is no fault */
} rukh_access;

typedef struct rukh_view rukh_view;

/* What a handler may ask of the engine. */
typedef struct {
  /* These two are for the handlers of accesses. The first gives null where the executor's does. */
  void *(*translate)(const rukh_view *, uint64_t address, uint64_t bytes, uint32_t permission);
  _Bool (*is_mapped)(const rukh_view *, uint64_t address);
  /* Ends the dispatch at the current instruction, and does not return. */
  void (*stop)(const rukh_view *, enum rukh_outcome);
  /* Whether `test` holds for each workgroup slot that waits for a thread, in any dispatch. It is
   * only for an observer that is not thread-safe. */
  _Bool (*all_parked)(const rukh_view *, _Bool (*test)(const rukh_view *parked, const rukh_view *));
} rukh_services;

/* Where an event happens. It is valid during the handler's call. */
struct rukh_view {
  const rukh_services *engine;
  const rukh_dispatch *dispatch;
  const rukh_startup *startup;
  uint64_t descriptor;          /* the kernel's address */
  uint64_t groups, group;       /* how many the dispatch has, and this one's number */
  const uint32_t *groups_along; /* three of each */
  const uint32_t *id;
  uint32_t group_waves, wave_count; /* of a full workgroup, and of this one */
  uint32_t running, waiting;        /* sets of waves: those that can run, and those at a barrier */
  _Bool may_start_more;             /* workgroups of the dispatch, before any ends */
  rukh_wave *const *waves, *wave;

  void *of_space; /* what Python's `SpaceObserver.pointer` points to */
  /* The observer's own state, which starts as zeros. A slot's outlasts each of its workgroups. */
  void *of_thread, *of_dispatch, *of_slot;

  void *worker; /* these two are the engine's */
  uint32_t observer;
};

typedef struct {
  _Bool is_thread_safe;                          /* if it is not, the engine has one thread */
  uint32_t thread_bytes, dispatch_bytes;         /* the sizes of its state */
  uint32_t slot_bytes, slot_bytes_for_each_wave; /* which are added together */

  void (*group_begins)(const rukh_view *);
  void (*instruction)(const rukh_view *, const void *note); /* before it runs */
  /* At least one lane, in order. They differ only in their address, size and data. */
  void (*access)(const rukh_view *, const rukh_access *first, const rukh_access *end);
  void (*barrier)(const rukh_view *, uint32_t waves); /* those, all that are left, have arrived */
  void (*slot_ends)(void *of_slot, uint32_t group_waves);
  void (*dispatch_ends)(void *of_dispatch);

  /* For the effects that Python's `Observer.instrument` adds: `ShadowAccess` and `Alarm`. */
  void (*shadow_access)(const rukh_view *, const rukh_access *first, const rukh_access *end);
  void (*alarm)(const rukh_view *, const void *note, uint32_t kind, uint64_t lanes);
} rukh_observer;
