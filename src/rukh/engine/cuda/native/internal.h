/* What the C files share and Python does not see. */
#pragma once
#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>

#include "../../native/clock.h"
#include "api.h"

enum { PLAN_BUCKETS = 1024 };

struct rukh_cuda {
  rukh_executor executor;
  rukh_base base;
  rukh_driver driver;
  int pipe;
  rukh_gate gate; /* closed while VRAM is on the host */

  int (*poll)(void *); /* the command processor's */
  void *poll_argument;

  /* It covers all that follows, and the maps. The base's locks may be taken under it. */
  pthread_mutex_t lock;
  rukh_stream *streams;
  rukh_task *tasks;
  rukh_plan *plans[PLAN_BUCKETS];
  uint64_t latest_change; /* when a dispatch last began or ended */
  int error;
};

static inline void lock(rukh_cuda *e) { pthread_mutex_lock(&e->lock); }
static inline void unlock(rukh_cuda *e) { pthread_mutex_unlock(&e->lock); }

void tell_python(rukh_cuda *, rukh_message);
void report_done(rukh_cuda *, rukh_dispatch *);

/* These need the lock. */
const rukh_plan *plan_for(rukh_cuda *, const rukh_dispatch *);
rukh_stream *stream_of(rukh_cuda *, const rukh_dispatch *queue);
void stream_cancel(rukh_cuda *, rukh_stream *);
/* Launches a dispatch by its plan, behind those that its queue has on the card. Null if it cannot. */
rukh_stream *stream_repeat(rukh_cuda *, const rukh_dispatch *queue, const rukh_dispatch *);

/* Reports what has ended or asks for help. True if the next look should follow at once. */
bool streams_poll(rukh_cuda *);
