/* Says which dispatches are running, and where their waves are.
 *
 * Only the thread that has a seat may look at its waves. So the asker counts the parked seats, and
 * each busy thread counts its own when it next polls the rings or ends its turn. */
#include <unistd.h>

#include "internal.h"

enum { NAP_MICROSECONDS = 500 };

bool engine_relays(const rukh_engine *e, const rukh_dispatch *dispatch) {
  const rukh_dispatch *each = e->relayed;
  while (each && each != dispatch) each = each->next_relayed;
  return each;
}

static rukh_running describe(const rukh_dispatch *dispatch) {
  const rukh_kernel *kernel = dispatch->kernel;
  return (rukh_running){dispatch, kernel, kernel->space, kernel->descriptor, dispatch->submitted};
}

uint32_t rukh_engine_running(rukh_engine *e, rukh_running *list, uint32_t most) {
  uint32_t count = 0;
  pthread_mutex_lock(&e->lock);
  for (const rukh_dispatch *each = e->relayed; each && count < most; each = each->next_relayed)
    list[count++] = describe(each);
  for (const job *job = e->jobs; job && count < most; job = job->next)
    if (!job->stopped && !engine_relays(e, job->dispatch)) list[count++] = describe(job->dispatch);
  pthread_mutex_unlock(&e->lock);
  return count;
}

static void count_wave(rukh_census *census, const seat *s, uint32_t wave, uint64_t pc) {
  census->waves++;
  uint32_t n = 0;
  while (n < census->place_count && census->places[n].pc != pc) n++;
  if (n == sizeof census->places / sizeof *census->places) return;
  if (n == census->place_count)
    census->places[census->place_count++] =
        (rukh_place){pc, 0, {s->id[0], s->id[1], s->id[2]}, wave};
  census->places[n].waves++;
}

void census_count(seat *s) {
  job *job = s->job;
  if (!job->census || s->censuses == job->censuses) return;
  s->censuses = job->censuses;
  job->uncounted_seats--;
  if (!s->running || job->stopped) return;
  for (uint32_t n = 0; n < s->wave_count; n++) {
    const rukh_record *next = s->waves[n]->next;
    if ((s->waiting | s->held) >> n & 1) /* it has been moved past the barrier that holds it */
      count_wave(job->census, s, n, next[-1].pc);
    else if (s->running >> n & 1)
      count_wave(job->census, s, n, next->pc);
  }
}

static job *find_job(const rukh_engine *e, const rukh_running *wanted) {
  for (job *job = e->jobs; job; job = job->next)
    if (job->dispatch == wanted->dispatch && job->dispatch->submitted == wanted->submitted)
      return job;
  return NULL;
}

static void begin(rukh_engine *e, job *job, rukh_census *census) {
  job->census = census;
  job->censuses++;
  job->uncounted_seats = job->seats;
  for (seat *s = e->first_parked; s; s = s->next) census_count(s);
}

int rukh_engine_census(rukh_engine *e, const rukh_running *wanted, rukh_census *census,
                       uint64_t patience) {
  uint64_t deadline = nanoseconds() + patience;
  pthread_mutex_lock(&e->lock);
  job *job = find_job(e, wanted);
  if (job) begin(e, job, census);
  while (job && job->uncounted_seats && nanoseconds() < deadline) {
    pthread_mutex_unlock(&e->lock);
    usleep(NAP_MICROSECONDS);
    pthread_mutex_lock(&e->lock);
    job = find_job(e, wanted);
  }
  if (job) job->census = NULL;
  bool runs = job ? !job->stopped
                  : engine_relays(e, wanted->dispatch) &&
                        wanted->dispatch->submitted == wanted->submitted;
  pthread_mutex_unlock(&e->lock);
  return runs;
}
