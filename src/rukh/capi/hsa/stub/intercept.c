/* Intercept queues for rewriters in C. They run for each packet, so they stay in the program.
 * `rukh.hsa.intercept` keeps the same rules for rewriters in Python. */
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "native.h"

enum { VENDOR = 0, INVALID = 1, BARRIER_AND = 3, LAST_TYPE = 5, BARRIER_BIT = 1 << 8 };
enum { MARKER_FORMAT = 0xFE };

struct packet {
  u16 header;
  u8 format, reserved[5];
  void (*callback)(const packet *, queue_fields *, u64); /* a marker's */
  u64 others[5];
  signal_slot *completion;
};

typedef struct {
  void (*function)(const packet *, u64 count, u64 index, void *data,
                   void (*write)(const packet *, u64));
  void *data;
} rewriter;

struct intercept {
  queue_fields *front, *hardware;
  pthread_mutex_t lock;
  rewriter *rewriters;
  packet *deferred;
  u64 rewriter_count, deferred_count, deferred_room;
  u64 retry_index; /* of the latest retry barrier */
};

/* The writer that a rewriter is given takes no context. */
static __thread struct {
  intercept *queue;
  u64 index, remaining;
} pass;

static bool is_marker(const packet *given) {
  return (u8)given->header == VENDOR && given->format == MARKER_FORMAT;
}

/* Submits what there is room for, without waiting, and arranges a retry for the rest. Gives how
 * many it took. They become visible together, since the first one's header is written last. */
static u64 submit(intercept *queue, const packet *packets, u64 count) {
  queue_fields *hardware = queue->hardware;
  u64 wanted = 0, taken = 0, size = hardware->size;
  for (u64 n = 0; n < count; n++) wanted += !is_marker(&packets[n]);
  u64 read = __atomic_load_n(&hardware->read, ORDER), first = hardware->write, index = first;
  bool reserved = queue->retry_index <= read; /* a slot, for a retry barrier */
  u64 used = first - read + reserved, room = used < size ? size - used : 0;
  if (room < wanted && wanted < size) room = 0; /* it will fit whole */

  const packet retry = {BARRIER_AND | BARRIER_BIT, .completion = queue->front->doorbell};
  u16 first_header = INVALID;
  for (bool last = false; !last;) {
    const packet *next;
    if (taken < count && (room || !wanted)) {
      next = &packets[taken++];
      if (is_marker(next)) {
        if (next->callback) next->callback(next, hardware, index);
        continue;
      }
      wanted--, room--;
    } else if (wanted && reserved) {
      next = &retry, queue->retry_index = index, last = true;
    } else {
      break;
    }
    packet *slot = &hardware->ring[index & (size - 1)];
    memcpy(&slot->format, &next->format, sizeof *slot - sizeof slot->header);
    *(index++ == first ? &first_header : &slot->header) = next->header;
  }
  if (index != first) {
    __atomic_store_n(&hardware->write, index, ORDER);
    __atomic_store_n(&hardware->ring[first & (size - 1)].header, first_header, ORDER);
    own_hsa_signal_store(hardware->doorbell, index - 1);
  }
  return taken;
}

static void defer(intercept *queue, const packet *packets, u64 count) {
  if (count > queue->deferred_room - queue->deferred_count) {
    queue->deferred_room = 2 * (queue->deferred_count + count);
    queue->deferred = reallocarray(queue->deferred, queue->deferred_room, sizeof *packets);
    if (!queue->deferred) { /* the writer returns no status, and packets must not be lost */
      fputs("rukh: no memory for an intercept queue's deferred packets\n", stderr);
      abort();
    }
  }
  memcpy(queue->deferred + queue->deferred_count, packets, count * sizeof *packets);
  queue->deferred_count += count;
}

static void write_packets(const packet *packets, u64 count) {
  intercept *queue = pass.queue;
  if (pass.remaining) {
    rewriter next = queue->rewriters[--pass.remaining];
    next.function(packets, count, pass.index, next.data, write_packets);
    pass.remaining++;
    return;
  }
  u64 taken = queue->deferred_count ? 0 : submit(queue, packets, count);
  if (taken < count) defer(queue, packets + taken, count - taken);
}

static void advance(intercept *queue) {
  if (queue->deferred_count) {
    u64 taken = submit(queue, queue->deferred, queue->deferred_count);
    queue->deferred_count -= taken;
    if (taken)
      memmove(queue->deferred, queue->deferred + taken, queue->deferred_count * sizeof(packet));
  }
  queue_fields *front = queue->front;
  u64 index = front->read, end = __atomic_load_n(&front->write, ORDER);
  if (end > index + front->size) end = index + front->size;
  for (; index < end && !queue->deferred_count; index++) {
    packet *slot = &front->ring[index & (front->size - 1)];
    u8 type = __atomic_load_n(&slot->header, __ATOMIC_ACQUIRE);
    if (type == INVALID || type > LAST_TYPE) break;
    pass.index = index, pass.remaining = queue->rewriter_count;
    write_packets(slot, 1);
    __atomic_store_n(&slot->header, INVALID, __ATOMIC_RELEASE);
    __atomic_store_n(&front->read, index + 1, __ATOMIC_RELEASE);
  }
}

void rukh_hsa_intercept_ring(intercept *queue) {
  if (pass.queue) { /* from a rewriter: another thread takes it up, as it does a retry */
    signal_slot *doorbell = queue->front->doorbell;
    __atomic_store_n(&doorbell->value, 0, ORDER);
    STUB_FORWARD("rukh_hsa_wake", (u64)doorbell);
    return;
  }
  pthread_mutex_lock(&queue->lock);
  pass.queue = queue;
  advance(queue);
  pass.queue = NULL;
  pthread_mutex_unlock(&queue->lock);
}

intercept *rukh_hsa_intercept_open(queue_fields *front, queue_fields *hardware) {
  intercept *queue = malloc(sizeof *queue);
  if (queue) *queue = (intercept){front, hardware, PTHREAD_MUTEX_INITIALIZER};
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
  free(queue->rewriters);
  free(queue->deferred);
  free(queue);
}
