/* The executor's functions, and the tasks that it hands to Python. The base's threads poll for it. */
#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "internal.h"

void tell_python(rukh_cuda *e, rukh_message message) {
  while (write(e->pipe, &message, sizeof message) < 0)
    if (errno != EINTR) abort(); /* its reader outlives every queue */
}

void report_done(rukh_cuda *e, rukh_dispatch *dispatch) {
  e->base.unlist(e->base.executor, dispatch);
  dispatch->done(dispatch);
}

/* ---- Tasks ---- */

static void hand_to_python(rukh_cuda *e, rukh_dispatch *dispatch) {
  rukh_task *task = malloc(sizeof *task);
  if (!task) abort(); /* there is no way to report it that does not need memory too */
  *task = (rukh_task){dispatch, .done = dispatch->done, .next = e->tasks};
  e->tasks = task;
  tell_python(e, (rukh_message){task});
}

static void ended_on_cpu(rukh_dispatch *dispatch) {
  eventfd_write(((rukh_task *)dispatch->engine_state)->ended, 1);
}

void rukh_cuda_run_on_cpu(rukh_cuda *e, rukh_task *task) {
  rukh_executor *cpu = e->base.executor;
  lock(e);
  task->dispatch->engine_state = task;
  task->dispatch->done = ended_on_cpu;
  cpu->submit(cpu, task->dispatch);
  if (task->is_cancelled) cpu->cancel(cpu, task->dispatch);
  unlock(e);
}

uint64_t rukh_cuda_cut_short(rukh_cuda *e, rukh_task *task) {
  return e->base.cut_short(e->base.executor, task->dispatch);
}

void rukh_cuda_finish(rukh_cuda *e, rukh_task *task) {
  lock(e);
  rukh_task **link = &e->tasks;
  while (*link != task) link = &(*link)->next;
  *link = task->next;
  unlock(e);
  task->dispatch->done = task->done;
  report_done(e, task->dispatch);
  free(task);
  e->executor.wake(&e->executor);
}

/* ---- The executor ---- */

static void submit(rukh_executor *executor, rukh_dispatch *dispatch) {
  rukh_cuda *e = (rukh_cuda *)executor;
  dispatch->outcome = RUKH_COMPLETED;
  dispatch->instructions = 0;
  dispatch->engine_state = NULL;
  e->base.list(e->base.executor, dispatch);
  lock(e);
  rukh_stream *ahead = stream_of(e, dispatch), *s = ahead ?: stream_repeat(e, dispatch, dispatch);
  if (s) {
    s->submitted++;
    s->awaited = dispatch;
  } else {
    hand_to_python(e, dispatch);
  }
  unlock(e);
  if (s && !ahead) executor->wake(executor);
}

static bool run_ahead(rukh_executor *executor, const rukh_dispatch *running,
                      const rukh_dispatch *later) {
  rukh_cuda *e = (rukh_cuda *)executor;
  lock(e);
  rukh_stream *s = stream_of(e, running);
  bool is_launched = s && s->awaited && !running->gws && stream_repeat(e, running, later);
  unlock(e);
  return is_launched;
}

static void cancel(rukh_executor *executor, rukh_dispatch *dispatch) {
  rukh_cuda *e = (rukh_cuda *)executor;
  lock(e);
  rukh_stream *s = stream_of(e, dispatch);
  if (s) stream_cancel(e, s);
  /* A new queue may have this address before the stream has drained. */
  if (s && !s->awaited) s->queue = (const rukh_dispatch *)s;
  for (rukh_task *task = e->tasks; task; task = task->next)
    if (task->dispatch == dispatch) task->is_cancelled = true;
  e->base.executor->cancel(e->base.executor, dispatch);
  unlock(e);
  executor->wake(executor);
}

static int poll_both(void *argument) {
  rukh_cuda *e = argument;
  bool is_attentive = streams_poll(e);
  return (e->poll && e->poll(e->poll_argument)) || is_attentive;
}

static void set_poller(rukh_executor *executor, int (*poll)(void *), void *argument) {
  rukh_cuda *e = (rukh_cuda *)executor;
  e->base.executor->set_poller(e->base.executor, NULL, NULL);
  e->poll = poll;
  e->poll_argument = argument;
  e->base.executor->set_poller(e->base.executor, poll_both, e);
}

static void wake(rukh_executor *executor) {
  rukh_executor *base = ((rukh_cuda *)executor)->base.executor;
  base->wake(base);
}

rukh_cuda *rukh_cuda_new(const rukh_base *base, const rukh_driver *driver, int pipe) {
  rukh_cuda *e = calloc(1, sizeof *e);
  if (!e) return NULL;
  *e = (rukh_cuda){*base->executor, *base, *driver, pipe};
  e->executor.submit = submit;
  e->executor.run_ahead = run_ahead;
  e->executor.cancel = cancel;
  e->executor.set_poller = set_poller;
  e->executor.wake = wake;
  pthread_mutex_init(&e->lock, NULL);
  set_poller(&e->executor, NULL, NULL);
  return e;
}

void rukh_cuda_stop(rukh_cuda *e) {
  e->base.executor->set_poller(e->base.executor, NULL, NULL);
  lock(e);
  e->streams = NULL;
  unlock(e);
}

void rukh_cuda_free(rukh_cuda *e) { free(e); }

rukh_executor *rukh_cuda_executor(rukh_cuda *e) { return &e->executor; }

rukh_gate *rukh_cuda_gate(rukh_cuda *e) { return &e->gate; }

int rukh_cuda_error(rukh_cuda *e) { return e->error; }
