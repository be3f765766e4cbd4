/* The checks are plug-ins on these events. A checked engine has one thread, so they need no locks.
 * Each keeps its state in its own member of the structures here. */
#pragma once
#include <stdlib.h>
#include <string.h>

#include "internal.h"

/* One lane's access, before it happens. */
typedef struct {
  const rukh_record *record;
  enum rukh_memory memory;
  enum rukh_verb verb;
  uint64_t address;
  uint32_t bytes, lane;
  const void *data; /* to be written */
  bool changes;     /* for an atomic, which is shown afterwards: whether that is new */
} access_event;

typedef struct {
  uint64_t start, size, reach;
  enum rukh_extent_state state;
} extent;

/* Where an unwritten value came from. */
typedef struct {
  const rukh_record *load;
  uint8_t memory, computed, dirty;
} origin;

typedef struct checked_wave {
  const rukh_record *record; /* of the instruction that it is running */
  struct {
    origin of_operands, of_register[RUKH_LOCATIONS];
    uint16_t *scratch;
    uint16_t copied[64]; /* for each lane of a store, its bytes from unwritten device memory */
  } init;
  struct {
    uint32_t id, fenced, observed, observed_nearby, acquired;
    uint32_t preceded[2]; /* the writes that its atomics came after, in global memory and in LDS */
    bool has_joined, has_invalidated;
  } race;
  struct {
    uint32_t issued[RUKH_COUNTERS], completed[RUKH_COUNTERS];
    uint32_t issued_at_barrier, completed_at_barrier; /* of its vector loads */
    struct {
      const rukh_record *load;
      uint32_t number, counter;
    } of_register[RUKH_LOCATIONS];
  } wait;
  struct {
    const rukh_record *anchor, *poll, *barrier;
    uint64_t hash, address;
    uint64_t looked, confirmed; /* the worker's `stuck_since` at those times */
    uint32_t visits, since_visit;
    enum rukh_memory memory;
    bool stuck;
  } sync;
} checked_wave;

typedef struct checked_group {
  struct {
    uint16_t *lds;
  } init;
  struct {
    struct cell *lds;
    uint32_t barrier;
    bool sealed; /* every wave emptied its caches before that barrier */
  } race;
  struct {
    struct arrival *lds; /* null until something is loaded straight to LDS */
  } wait;
  checked_wave waves[];
} checked_group;

typedef struct checked_job {
  struct {
    struct page **pages, *last_page;
    uint64_t page_count, page_room;
    struct horizon *horizons;
    uint32_t time;
    bool has_given_up;
  } race;
} checked_job;

typedef struct {
  enum rukh_check check;
  void (*group_begins)(worker *);
  void (*instruction)(worker *, const rukh_record *); /* before it runs */
  void (*access)(worker *, const access_event *);
  void (*barrier)(worker *, uint32_t waves); /* these, all that are left, have reached one */
  void (*seat_ends)(seat *);
  void (*job_ends)(job *);
} plugin;

extern const plugin memory_check, init_check, race_check, wait_check, sync_check;

static inline checked_wave *checked(const worker *w) {
  return &w->seat->checked->waves[w->wave->index];
}

static inline const rukh_dispatch *dispatch_of(const worker *w) { return w->seat->job->dispatch; }

/* checks.c */
void *checked_memory(worker *, size_t bytes); /* zeroed; failing that, the job ends */
rukh_side side_of(const worker *, const rukh_record *, uint32_t lane, enum rukh_verb);
rukh_finding finding_at(const worker *, enum rukh_kind, const access_event *);
void report(worker *, rukh_finding);
uint32_t first_active_lane(const worker *);

/* extents.c. The result is good until the next call, or null. */
const extent *extent_near(worker *, uint64_t address);
void extent_stop_tracking(worker *, uint64_t address);

/* check_init.c */
void shadow_access(worker *, const access_event *, void *shadow);
void shadow_alarm(rukh_thread *);
