/* Intercept queues for rewriters in C. They run for each packet, so they stay in the program. */
#include <stdlib.h>
#include <string.h>

#include "../../../hsa/native/api.h"
#include "native.h"

typedef struct {
  void (*function)(const rukh_packet *, u64 count, u64 index, void *data,
                   void (*write)(const rukh_packet *, u64));
  void *data;
} rewriter;

struct intercept {
  rukh_intercept rules;
  queue_fields *front, *hardware;
  pthread_mutex_t lock;
  rewriter *rewriters;
  u64 rewriter_count;
};

/* The writer that a rewriter is given takes no context. */
static __thread struct {
  intercept *queue;
  u64 index, remaining;
} pass;

static void write_packets(const rukh_packet *packets, u64 count) {
  if (!pass.remaining) return rukh_intercept_write(&pass.queue->rules, packets, count);
  rewriter next = pass.queue->rewriters[--pass.remaining];
  next.function(packets, count, pass.index, next.data, write_packets);
  pass.remaining++;
}

static void rewrite(const rukh_packet *given, u64 index) {
  pass.index = index, pass.remaining = pass.queue->rewriter_count;
  write_packets(given, 1);
}

static void call_marker(const rukh_packet *marker, u64 index) {
  void (*callback)(const rukh_packet *, queue_fields *, u64);
  memcpy(&callback, &marker->body[1], sizeof callback);
  if (callback) callback(marker, pass.queue->hardware, index);
}

static void ring_doorbell(u64 last) { own_hsa_signal_store(pass.queue->hardware->doorbell, last); }
static u32 load32(u64 at) { return __atomic_load_n((u32 *)at, __ATOMIC_ACQUIRE); }
static u64 load64(u64 at) { return __atomic_load_n((u64 *)at, ORDER); }
static void store32(u64 at, u32 value) { __atomic_store_n((u32 *)at, value, __ATOMIC_RELEASE); }
static void store64(u64 at, u64 value) { __atomic_store_n((u64 *)at, value, ORDER); }
static void copy_from(u64 at, void *to, u64 size) { memcpy(to, (void *)at, size); }
static void copy_to(u64 at, const void *from, u64 size) { memcpy((void *)at, from, size); }

static const rukh_intercept_hooks hooks = {
    load32, load64, store32, store64, copy_from, copy_to, rewrite, call_marker, ring_doorbell};

void rukh_hsa_intercept_ring(intercept *queue) {
  if (pass.queue) { /* from a rewriter: another thread takes it up, as it does a retry */
    signal_slot *doorbell = queue->front->doorbell;
    __atomic_store_n(&doorbell->value, 0, ORDER);
    STUB_FORWARD("rukh_hsa_wake", (u64)doorbell);
    return;
  }
  pthread_mutex_lock(&queue->lock);
  pass.queue = queue;
  rukh_intercept_advance(&queue->rules);
  pass.queue = NULL;
  pthread_mutex_unlock(&queue->lock);
}

static rukh_intercept_ring ring_of(queue_fields *queue) {
  return (rukh_intercept_ring){(u64)queue->ring, (u64)&queue->read, (u64)&queue->write};
}

intercept *rukh_hsa_intercept_open(queue_fields *front, queue_fields *hardware) {
  rukh_intercept rules = {&hooks, ring_of(front), ring_of(hardware), front->size,
                          (u64)front->doorbell};
  intercept *queue = malloc(sizeof *queue);
  if (queue) *queue = (intercept){rules, front, hardware, PTHREAD_MUTEX_INITIALIZER};
  return front->doorbell->intercept = queue;
}

/* Gives whether there was memory for it. */
int rukh_hsa_intercept_add(intercept *queue, void *function, void *data) {
  bool held = pass.queue == queue;
  if (!held) pthread_mutex_lock(&queue->lock);
  rewriter *more = reallocarray(queue->rewriters, queue->rewriter_count + 1, sizeof *more);
  if (more) (queue->rewriters = more)[queue->rewriter_count++] = (rewriter){function, data};
  if (!held) pthread_mutex_unlock(&queue->lock);
  return more != NULL;
}

void rukh_hsa_intercept_close(intercept *queue) {
  queue->front->doorbell->intercept = NULL;
  rukh_intercept_end(&queue->rules);
  free(queue->rewriters);
  free(queue);
}
