/* What another engine needs of this one: its dispatches. */
#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"

static void send_message(rukh_executor *executor, rukh_message message) {
  int pipe = ((rukh_relay *)executor)->pipe;
  while (write(pipe, &message, sizeof message) < 0)
    if (errno != EINTR) abort(); /* its reader outlives every queue */
}

static _Thread_local rukh_dispatch *awaited; /* by this thread, in `rukh_relay_finish` */

static void list_dispatch(rukh_engine *e, rukh_dispatch *dispatch) {
  pthread_mutex_lock(&e->lock);
  dispatch->submitted = nanoseconds();
  dispatch->next_relayed = e->relayed;
  e->relayed = dispatch;
  pthread_mutex_unlock(&e->lock);
}

static void unlist_dispatch(rukh_engine *e, rukh_dispatch *dispatch) {
  pthread_mutex_lock(&e->lock);
  rukh_dispatch **link = &e->relayed;
  while (*link != dispatch) link = &(*link)->next_relayed;
  *link = dispatch->next_relayed;
  pthread_mutex_unlock(&e->lock);
}

static void submit(rukh_executor *executor, rukh_dispatch *dispatch) {
  list_dispatch((rukh_engine *)((rukh_relay *)executor)->cpu, dispatch);
  if (dispatch == awaited)
    awaited = NULL;
  else
    send_message(executor, (rukh_message){dispatch, false});
}

static void cancel(rukh_executor *executor, rukh_dispatch *dispatch) {
  send_message(executor, (rukh_message){dispatch, true});
}

static void set_poller(rukh_executor *executor, int (*poll)(void *), void *argument) {
  rukh_executor *cpu = ((rukh_relay *)executor)->cpu;
  cpu->set_poller(cpu, poll, argument);
}

static void wake(rukh_executor *executor) {
  rukh_executor *cpu = ((rukh_relay *)executor)->cpu;
  cpu->wake(cpu);
}

void rukh_relay_init(rukh_relay *relay, rukh_engine *e, int pipe) {
  *relay = (rukh_relay){e->executor, &e->executor, pipe};
  relay->executor.submit = submit;
  relay->executor.cancel = cancel;
  relay->executor.set_poller = set_poller;
  relay->executor.wake = wake;
}

int rukh_relay_finish(rukh_relay *relay, rukh_dispatch *dispatch) {
  rukh_engine *e = (rukh_engine *)relay->cpu;
  unlist_dispatch(e, dispatch);
  pthread_mutex_lock(&e->poll_lock);
  dispatch->done(awaited = dispatch);
  if (e->poll) e->poll(e->poll_argument);
  bool is_back = !awaited;
  awaited = NULL;
  pthread_mutex_unlock(&e->poll_lock);
  if (!is_back) relay->cpu->wake(relay->cpu);
  return is_back;
}

void rukh_relay_settle(rukh_relay *relay) {
  rukh_engine *e = (rukh_engine *)relay->cpu;
  pthread_mutex_lock(&e->poll_lock);
  pthread_mutex_unlock(&e->poll_lock);
}

static void post(rukh_dispatch *dispatch) { eventfd_write((intptr_t)dispatch->engine_state, 1); }

void rukh_relay_back(rukh_relay *relay, rukh_dispatch *dispatch, int event) {
  dispatch->done = post;
  dispatch->engine_state = (void *)(intptr_t)event;
  relay->cpu->submit(relay->cpu, dispatch);
}
