#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../kfd/native/aql.h"
#include "api.h"

enum { INVALID = HSA_PACKET_TYPE_INVALID, LAST_TYPE = HSA_PACKET_TYPE_BARRIER_OR };
enum { RETRY_HEADER = HSA_PACKET_TYPE_BARRIER_AND | 1 << HSA_PACKET_HEADER_BARRIER };

static bool is_marker(const rukh_packet *packet) {
  return (uint8_t)packet->head == HSA_PACKET_TYPE_VENDOR_SPECIFIC &&
         (uint8_t)(packet->head >> 16) == RUKH_MARKER_FORMAT;
}

static uint64_t slot_of(rukh_intercept *queue, rukh_intercept_ring *ring, uint64_t index) {
  return ring->slots + (index & (queue->size - 1)) * sizeof(rukh_packet);
}

/* Gives how many it took, and arranges a retry for the rest. They become visible together, since
 * the first one's header is written last. */
static uint64_t submit(rukh_intercept *queue, const rukh_packet *packets, uint64_t count) {
  const rukh_intercept_hooks *hooks = queue->hooks;
  rukh_intercept_ring *ring = &queue->hardware;
  uint64_t wanted = 0, taken = 0, size = queue->size;
  for (uint64_t n = 0; n < count; n++)
    if (!is_marker(&packets[n])) wanted++;
  uint64_t read = hooks->load64(ring->read_index), first = hooks->load64(ring->write_index);
  bool may_retry = queue->retry_index <= read; /* if so, a slot is kept for the barrier */
  uint64_t used = first - read + (may_retry ? 1 : 0), room = used < size ? size - used : 0;
  if (room < wanted && wanted < size) room = 0; /* it will fit whole */

  const rukh_packet retry = {RETRY_HEADER, .completion_signal = queue->front_doorbell};
  uint32_t first_head = INVALID;
  uint64_t index = first;
  for (const rukh_packet *next = NULL; next != &retry;) {
    if (taken < count && (room || !wanted)) {
      next = &packets[taken++];
      if (is_marker(next)) {
        hooks->call_marker(next, index);
        continue;
      }
      wanted--, room--;
    } else if (wanted && may_retry) {
      next = &retry, queue->retry_index = index;
    } else {
      break;
    }
    uint64_t slot = slot_of(queue, ring, index);
    hooks->write(slot + sizeof next->head, next->body, sizeof *next - sizeof next->head);
    if (index++ == first) first_head = next->head;
    else hooks->store32(slot, next->head);
  }
  if (index != first) {
    hooks->store64(ring->write_index, index);
    hooks->store32(slot_of(queue, ring, first), first_head);
    hooks->ring_doorbell(index - 1);
  }
  return taken;
}

void rukh_intercept_write(rukh_intercept *queue, const rukh_packet *packets, uint64_t count) {
  uint64_t taken = queue->deferred_count ? 0 : submit(queue, packets, count), left = count - taken;
  if (!left) return;
  if (left > queue->deferred_room - queue->deferred_count) {
    queue->deferred_room = 2 * (queue->deferred_count + left);
    queue->deferred = reallocarray(queue->deferred, queue->deferred_room, sizeof *packets);
    if (!queue->deferred) { /* the writer returns no status, and packets must not be lost */
      fputs("rukh: no memory for an intercept queue's deferred packets\n", stderr);
      abort();
    }
  }
  memcpy(queue->deferred + queue->deferred_count, packets + taken, left * sizeof *packets);
  queue->deferred_count += left;
}

void rukh_intercept_end(rukh_intercept *queue) { free(queue->deferred); }

void rukh_intercept_advance(rukh_intercept *queue) {
  const rukh_intercept_hooks *hooks = queue->hooks;
  if (queue->deferred_count) {
    rukh_intercept before = *queue; /* takes the array, since a marker's callback may write */
    queue->deferred = NULL, queue->deferred_count = queue->deferred_room = 0;
    rukh_intercept_write(queue, before.deferred, before.deferred_count);
    free(before.deferred);
  }
  uint64_t end = hooks->load64(queue->front.write_index);
  if (end > queue->next_index + queue->size) end = queue->next_index + queue->size;
  while (queue->next_index < end && !queue->deferred_count) {
    uint64_t slot = slot_of(queue, &queue->front, queue->next_index);
    uint32_t head = hooks->load32(slot);
    if ((uint8_t)head == INVALID || (uint8_t)head > LAST_TYPE) break;
    rukh_packet packet = {INVALID};
    hooks->read(slot, &packet, sizeof packet);
    hooks->store32(slot, (head & 0xFFFF0000) | INVALID);
    hooks->rewrite(&packet, queue->next_index);
    hooks->store64(queue->front.read_index, queue->next_index + 1);
    queue->next_index++;
  }
}
