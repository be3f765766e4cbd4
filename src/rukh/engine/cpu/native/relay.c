/* What another engine needs of this one, beyond its executor: see `rukh_base`. */
#include "internal.h"

static void list(rukh_executor *executor, rukh_dispatch *dispatch) {
  rukh_engine *e = (rukh_engine *)executor;
  pthread_mutex_lock(&e->lock);
  dispatch->submitted = nanoseconds();
  dispatch->next_relayed = e->relayed;
  e->relayed = dispatch;
  pthread_mutex_unlock(&e->lock);
}

static void unlist(rukh_executor *executor, rukh_dispatch *dispatch) {
  rukh_engine *e = (rukh_engine *)executor;
  pthread_mutex_lock(&e->lock);
  rukh_dispatch **link = &e->relayed;
  while (*link != dispatch) link = &(*link)->next_relayed;
  *link = dispatch->next_relayed;
  pthread_mutex_unlock(&e->lock);
}

static uint64_t cut_short(rukh_executor *executor, rukh_dispatch *dispatch) {
  rukh_engine *e = (rukh_engine *)executor;
  uint64_t taken = UINT64_MAX;
  pthread_mutex_lock(&e->lock);
  for (job *job = e->jobs; job; job = job->next)
    if (job->dispatch == dispatch) taken = atomic_exchange(&job->next_group, job->groups);
  pthread_mutex_unlock(&e->lock);
  return taken;
}

rukh_base rukh_engine_as_base(rukh_engine *e) {
  return (rukh_base){&e->executor, list, unlist, cut_short};
}
