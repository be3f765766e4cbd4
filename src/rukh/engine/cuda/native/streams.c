/* Launches dispatches on streams, and follows them to their ends.
 *
 * Each dispatch is one or more kernels and then an event. Once a stream's `stop` is set, by a wave
 * that has been refused or by the host, its later kernels end as soon as they start. */
#include <sched.h>
#include <sys/eventfd.h>

#include "internal.h"

enum { NOT_READY = 600, MOST_GROUPS_X = 0x7FFFFFFF, MOST_GROUPS_YZ = 0xFFFF };
/* After this long with no change, the polling may back off. That delays an end by at most 2%. */
enum { ATTENTION_NS = 200000000 };
static void *const THREADS_OWN_STREAM = (void *)2;

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)

void rukh_gate_set(rukh_gate *gate, bool is_closed) { STORE(gate->is_closed, is_closed); }

bool rukh_gate_is_clear(rukh_gate *gate) { return !LOAD(gate->dispatches); }

static void count_dispatch(rukh_cuda *e, rukh_stream *s, int change) {
  __atomic_fetch_add(&e->gate.dispatches, change, __ATOMIC_SEQ_CST);
  __atomic_fetch_add(&s->context->gate.dispatches, change, __ATOMIC_SEQ_CST);
}

static void enter_context(rukh_cuda *e, rukh_stream *s) {
  e->driver.cuCtxPushCurrent_v2(s->context->handle);
}

static void leave_context(rukh_cuda *e) { e->driver.cuCtxPopCurrent_v2(&(void *){NULL}); }

void rukh_cuda_add_stream(rukh_cuda *e, rukh_stream *s) {
  lock(e);
  s->next = e->streams;
  e->streams = s;
  unlock(e);
}

rukh_stream *stream_of(rukh_cuda *e, const rukh_dispatch *queue) {
  rukh_stream *s = e->streams;
  while (s && s->queue != queue) s = s->next;
  return s;
}

static rukh_stream *free_stream(rukh_cuda *e, const rukh_context *context) {
  rukh_stream *s = e->streams;
  while (s && (s->queue || s->context != context)) s = s->next;
  return s;
}

bool rukh_cuda_has_launch(rukh_cuda *e, uint64_t from, uint64_t to) {
  bool found = false;
  lock(e);
  for (rukh_stream *s = e->streams; s; s = s->next)
    for (uint64_t n = s->ended; n < s->opened; n++)
      found |= s->opened_at[n % RUKH_STREAM_DEPTH] <= to &&
               (n == s->sealed || s->sealed_at[n % RUKH_STREAM_DEPTH] >= from);
  unlock(e);
  return found;
}

/* ---- Launching ---- */

static void fail(rukh_cuda *e, rukh_stream *s, int error) {
  e->error = error;
  if (!s->outcome) s->outcome = RUKH_ENGINE_ERROR;
}

static void open_dispatch(rukh_cuda *e, rukh_stream *s, const rukh_dispatch *queue) {
  s->queue = queue;
  e->latest_change = s->opened_at[s->opened++ % RUKH_STREAM_DEPTH] = nanoseconds();
}

static int launch(rukh_cuda *e, rukh_stream *s, uint64_t number, const rukh_plan *plan,
                  rukh_binding *binding, const uint32_t *groups) {
  binding->parameters.control = s->control;
  binding->parameters.mailbox = (uintptr_t)s->mailbox;
  binding->parameters.number = number;
  enter_context(e, s);
  int status = e->driver.cuLaunchKernel(plan->function, groups[0], groups[1], groups[2], plan->threads,
                                        1, 1, plan->shared_bytes, s->handle,
                                        (void *[]){binding->bytes}, NULL);
  leave_context(e);
  return status;
}

static int record_end(rukh_cuda *e, rukh_stream *s) {
  enter_context(e, s);
  int status = e->driver.cuEventRecord(s->events[s->sealed % RUKH_STREAM_DEPTH], s->handle);
  leave_context(e);
  return status;
}

static void seal_dispatch(rukh_cuda *e, rukh_stream *s, int status) {
  if (status) fail(e, s, status);
  e->latest_change = s->sealed_at[s->sealed++ % RUKH_STREAM_DEPTH] = nanoseconds();
}

/* False unless one launch can run the whole grid. */
static bool count_groups(const rukh_plan *plan, const rukh_dispatch *d, uint32_t *groups) {
  for (int n = 0; n < 3; n++) {
    groups[n] = d->grid[n] / d->group[n];
    if (d->grid[n] % d->group[n] || groups[n] - 1 >= (n ? MOST_GROUPS_YZ : MOST_GROUPS_X)) return false;
  }
  if (!plan->uses_queues_scratch || !d->private_bytes) return true;
  return (uint64_t)groups[0] * groups[1] * groups[2] <= d->scratch_waves / (plan->threads / RUKH_WARP);
}

rukh_stream *stream_repeat(rukh_cuda *e, const rukh_dispatch *queue, const rukh_dispatch *d) {
  const rukh_plan *plan = plan_for(e, d);
  uint32_t groups[3];
  if (!plan || !plan->map->count || d->gws || !count_groups(plan, d, groups)) return NULL;
  rukh_stream *s = stream_of(e, queue) ?: free_stream(e, plan->context);
  if (!s || s->context != plan->context || s->outcome || s->sealed < s->opened) return NULL;
  if (s->opened - s->ended == RUKH_STREAM_DEPTH) return NULL;

  rukh_binding binding;
  rukh_cuda_bind(e, plan, plan->map, d, &binding);
  if (binding.problem || binding.refused) return NULL;
  count_dispatch(e, s, 1); /* first, since whoever closes a gate looks at the count afterwards */
  bool may_pass = !LOAD(e->gate.is_closed) && !LOAD(s->context->gate.is_closed);
  if (!may_pass || launch(e, s, s->opened, plan, &binding, groups)) {
    count_dispatch(e, s, -1);
    return NULL;
  }
  open_dispatch(e, s, queue);
  seal_dispatch(e, s, record_end(e, s));
  return s;
}

rukh_stream *rukh_cuda_open(rukh_cuda *e, rukh_task *task, rukh_context *context) {
  lock(e);
  rukh_stream *s = free_stream(e, context);
  if (s) {
    count_dispatch(e, s, 1);
    open_dispatch(e, s, task->dispatch);
    s->submitted++;
    s->awaited = task->dispatch;
    s->task = task;
    if (task->is_cancelled) stream_cancel(e, s);
  }
  unlock(e);
  return s;
}

/* It takes no lock while it calls the driver, which blocks once it holds very many launches. */
bool rukh_cuda_launch(rukh_cuda *e, rukh_stream *s, const rukh_plan *plan, rukh_binding *binding,
                      const uint32_t groups[3]) {
  int status = launch(e, s, s->sealed, plan, binding, groups);
  lock(e);
  if (status) fail(e, s, status);
  bool goes_on = !s->outcome;
  unlock(e);
  return goes_on;
}

void rukh_cuda_seal(rukh_cuda *e, rukh_stream *s) {
  int status = record_end(e, s);
  lock(e);
  seal_dispatch(e, s, status);
  unlock(e);
  e->executor.wake(&e->executor);
}

/* ---- Stopping ---- */

static void write_control(rukh_cuda *e, rukh_stream *s, uint32_t stop, void *by_stream) {
  enter_context(e, s);
  rukh_control control = {stop};
  e->driver.cuMemcpyHtoDAsync_v2(s->control, &control, stop ? sizeof stop : sizeof control, by_stream);
  e->driver.cuStreamSynchronize(by_stream);
  leave_context(e);
}

void stream_cancel(rukh_cuda *e, rukh_stream *s) {
  if (s->outcome) return;
  s->outcome = RUKH_CANCELLED;
  if (s->ended < s->opened) write_control(e, s, 1, THREADS_OWN_STREAM);
}

void rukh_cuda_abandon(rukh_cuda *e, rukh_stream *s) {
  lock(e);
  stream_cancel(e, s);
  unlock(e);
}

void rukh_cuda_answer(rukh_cuda *e, rukh_stream *s, enum rukh_outcome outcome) {
  lock(e);
  if (!s->outcome) s->outcome = outcome;
  STORE(s->mailbox->state, s->outcome ? RUKH_REFUSED : RUKH_ANSWERED);
  s->is_asking = false;
  e->latest_change = nanoseconds();
  unlock(e);
  e->executor.wake(&e->executor);
}

/* ---- Following ---- */

static void notice_ends(rukh_cuda *e, rukh_stream *s) {
  if (s->ended == s->sealed) return;
  enter_context(e, s);
  for (int status; s->ended < s->sealed;) {
    if ((status = e->driver.cuEventQuery(s->events[s->ended % RUKH_STREAM_DEPTH])) == NOT_READY) break;
    if (status) fail(e, s, status);
    /* This comes while the context's gate still counts the dispatch, so no load can hold it up. */
    if (++s->ended == s->opened && s->outcome) write_control(e, s, 0, s->handle);
    count_dispatch(e, s, -1);
    e->latest_change = nanoseconds();
  }
  leave_context(e);
}

/* A request waits until its dispatch has been submitted, so that a fault has one to end. */
static void notice_request(rukh_cuda *e, rukh_stream *s) {
  if (s->is_asking || LOAD(s->mailbox->state) != RUKH_ASKED) return;
  if (s->outcome) {
    STORE(s->mailbox->state, RUKH_REFUSED);
  } else if (s->awaited && s->mailbox->number == (uint32_t)(s->submitted - 1)) {
    s->is_asking = true;
    tell_python(e, (rukh_message){.asking = s});
  }
}

/* Frees the stream if it has nothing left to do. Gives any dispatch that is to be reported as done. */
static rukh_dispatch *take_ended(rukh_stream *s) {
  if (s->is_asking || s->ended < (s->outcome ? s->opened : s->submitted)) return NULL;
  rukh_dispatch *ended = s->awaited;
  if (ended) ended->outcome = s->outcome;
  if (s->task) {
    eventfd_write(s->task->ended, 1);
    ended = NULL;
  }
  s->awaited = NULL;
  s->task = NULL;
  if (s->outcome || s->submitted == s->opened) {
    s->queue = NULL;
    s->submitted = s->opened;
    s->outcome = RUKH_COMPLETED;
  }
  return ended;
}

bool streams_poll(rukh_cuda *e) {
  bool is_busy = false, has_news = false;
  lock(e);
  for (rukh_stream *s = e->streams; s; s = s->next) {
    if (!s->queue) continue;
    notice_ends(e, s);
    notice_request(e, s);
    is_busy |= s->ended < s->opened;
    rukh_dispatch *ended = take_ended(s);
    if (!ended) continue;
    has_news = true;
    unlock(e); /* the list only grows, and at its head */
    report_done(e, ended);
    lock(e);
  }
  bool is_attentive = is_busy && nanoseconds() - e->latest_change < ATTENTION_NS;
  unlock(e);
  if (is_attentive && !has_news) sched_yield();
  return is_attentive || has_news;
}
