/* The list of queues that the engine's threads poll, and Python's ways into it.
 * One lock covers the list, the queues and their devices. Nobody holds it for long. */
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../../engine/native/futex.h"
#include "internal.h"

/* So that a ring full of barriers cannot keep the lock, or the other queues waiting. */
enum { STEPS_PER_TURN = 64 };

struct vgpu_processor {
  rukh_executor *executor;
  pthread_mutex_t lock;
  sem_t requests; /* posted for each, though a queue may be removed before its turn */
  vgpu_queue *queues;
  vgpu_watch *watches;
  _Atomic int stopped;
  _Atomic int waiting; /* for the lock: the polling gives way, or it would starve them */
  _Atomic int waking;  /* calls into the engine, which may be gone once the processor has stopped */
};

static void lock(vgpu_processor *processor) {
  processor->waiting++;
  pthread_mutex_lock(&processor->lock);
  processor->waiting--;
}

static void unlock(vgpu_processor *processor) { pthread_mutex_unlock(&processor->lock); }

static int end_watches(vgpu_processor *processor) {
  int ended = 0;
  for (vgpu_watch **link = &processor->watches, *watch; (watch = *link);) {
    if (watch_is_over(processor->executor, watch)) {
      *link = watch->next;
      sem_post(watch->sleeper);
      ended = 1;
    } else {
      link = &watch->next;
    }
  }
  return ended;
}

static int poll_queues(void *argument) {
  vgpu_processor *processor = argument;
  if (processor->waiting || pthread_mutex_trylock(&processor->lock)) {
    sched_yield();
    return 1; /* come back soon */
  }
  int progress = 0, asking = 0;
  for (vgpu_queue *queue = processor->queues; queue; queue = queue->next) {
    int steps = 0;
    while (steps < STEPS_PER_TURN && aql_step(processor->executor, queue)) steps++;
    progress |= steps;
    asking += steps && LOAD(queue->state) == VGPU_ASKING;
  }
  progress |= end_watches(processor);
  unlock(processor);
  while (asking--) sem_post(&processor->requests);
  return progress;
}

vgpu_processor *vgpu_processor_new(rukh_executor *executor) {
  vgpu_processor *processor = calloc(1, sizeof *processor);
  if (!processor) return 0;
  processor->executor = executor;
  pthread_mutex_init(&processor->lock, 0);
  sem_init(&processor->requests, 0, 0);
  executor->set_poller(executor, poll_queues, processor);
  return processor;
}

void vgpu_processor_stop(vgpu_processor *processor) {
  processor->executor->set_poller(processor->executor, 0, 0);
  processor->stopped = 1;
  sem_post(&processor->requests);
  while (processor->waking) sched_yield();
}

void vgpu_wake(vgpu_processor *processor) {
  processor->waking++;
  if (!processor->stopped) processor->executor->wake(processor->executor);
  processor->waking--;
}

int vgpu_alarm(vgpu_processor *processor) { return processor->executor->alarm; }

void vgpu_word_written(vgpu_processor *processor, vgpu_process_device *device, uint64_t address) {
  processor->waking++;
  if (!processor->stopped) {
    void *word = processor->executor->translate(device->space, address, 4, RUKH_READ);
    if (word) futex_wake(word);
    processor->executor->wake(processor->executor);
  }
  processor->waking--;
}

static uint64_t take_request(vgpu_processor *processor) {
  vgpu_queue **link = &processor->queues;
  while (*link && LOAD((*link)->state) != VGPU_ASKING) link = &(*link)->next;
  vgpu_queue *queue = *link;
  if (!queue) return 0;
  queue->state = VGPU_ASKED;
  /* To the back of the list, so that one queue's requests cannot starve another's. */
  *link = queue->next;
  while (*link) link = &(*link)->next;
  *link = queue;
  queue->next = 0;
  return queue->token;
}

uint64_t vgpu_next_request(vgpu_processor *processor) {
  uint64_t token = 0;
  while (!token && !processor->stopped) {
    if (sem_wait(&processor->requests)) continue;
    lock(processor);
    token = take_request(processor);
    unlock(processor);
  }
  return token;
}

void vgpu_answer(vgpu_processor *processor, vgpu_queue *queue, enum vgpu_state state,
                 uint64_t report) {
  lock(processor);
  queue->state = state;
  queue->report = report;
  unlock(processor);
  vgpu_wake(processor);
}

void vgpu_add_queue(vgpu_processor *processor, vgpu_queue *queue) {
  aql_connect(queue);
  lock(processor);
  queue->next = processor->queues;
  processor->queues = queue;
  unlock(processor);
}

void vgpu_set_ring(vgpu_processor *processor, vgpu_queue *queue, uint64_t address, void *ring,
                   uint32_t packets) {
  lock(processor);
  queue->ring_address = address;
  queue->ring = ring;
  queue->ring_packets = packets;
  unlock(processor);
  vgpu_wake(processor);
}

static void cancel(vgpu_processor *processor, vgpu_queue *queue) {
  if (LOAD(queue->state) == VGPU_RUNNING || queue->ahead > queue->index)
    processor->executor->cancel(processor->executor, &queue->job.dispatch);
}

void vgpu_remove_queue(vgpu_processor *processor, vgpu_queue *queue) {
  lock(processor);
  vgpu_queue **link = &processor->queues;
  while (*link && *link != queue) link = &(*link)->next;
  if (*link) *link = queue->next;
  cancel(processor, queue);
  unlock(processor);
  while (LOAD(queue->state) == VGPU_RUNNING) usleep(100);
}

void vgpu_halt(vgpu_processor *processor, vgpu_process_device *device) {
  lock(processor);
  device->halted = 1;
  for (vgpu_queue *queue = processor->queues; queue; queue = queue->next)
    if (queue->device == device) cancel(processor, queue);
  unlock(processor);
}

enum vgpu_watch_result vgpu_await(vgpu_processor *processor, vgpu_watch *watch) {
  sem_t over;
  sem_init(&over, 0, 0);
  lock(processor);
  int waits = !watch_is_over(processor->executor, watch);
  if (waits) {
    watch->sleeper = &over;
    watch->next = processor->watches;
    processor->watches = watch;
  }
  unlock(processor);
  if (waits) vgpu_wake(processor); /* more work often follows soon */
  while (waits && sem_wait(&over)) continue;
  sem_destroy(&over);
  return watch->result;
}

void vgpu_cancel_watch(vgpu_processor *processor, vgpu_watch *watch) {
  lock(processor);
  watch->cancelled = 1;
  end_watches(processor);
  unlock(processor);
}

static void job_done(rukh_dispatch *dispatch) {
  vgpu_job *job = dispatch->owner;
  STORE(job->ended, nanoseconds());
}

void vgpu_start_job(vgpu_processor *processor, vgpu_job *job) {
  job->dispatch.done = job_done;
  job->started = nanoseconds();
  processor->executor->submit(processor->executor, &job->dispatch);
}

void vgpu_end_job(vgpu_processor *processor, vgpu_job *job) {
  if (!LOAD(job->ended)) processor->executor->cancel(processor->executor, &job->dispatch);
  while (!LOAD(job->ended)) usleep(100);
}

void vgpu_set_kernel(vgpu_processor *processor, vgpu_process_device *device,
                     vgpu_prepared *prepared, rukh_kernel *kernel, uint32_t wave_size,
                     const uint8_t *descriptor) {
  lock(processor);
  vgpu_prepared **link = bucket_of(device, prepared->kernel_object);
  while (*link && *link != prepared) link = &(*link)->next;
  *link = prepared;
  prepared->kernel = kernel;
  prepared->wave_size = wave_size;
  prepared->generation = device->generation;
  if (kernel) memcpy(prepared->descriptor, descriptor, DESCRIPTOR_BYTES);
  unlock(processor);
}

void vgpu_forget_code(vgpu_processor *processor, vgpu_process_device *device) {
  lock(processor);
  device->generation++;
  unlock(processor);
}
