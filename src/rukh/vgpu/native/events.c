/* The driver's side of KFD's events: it alone creates and destroys them, and reads the mailboxes. */
#include "../../kfd/native/events.h"

#include "internal.h"

void vgpu_event_create(vgpu_events *events, uint32_t slot, uint32_t type, int auto_reset) {
  kfd_event *event = &events->table->slots[slot];
  event->type = type;
  event->auto_reset = auto_reset != 0;
  event_change(events->table, event, false);
  __atomic_store_n(&event->created, EVENT_LOAD(event->state) / EVENT_CHANGE, __ATOMIC_SEQ_CST);
}

void vgpu_event_destroy(vgpu_events *events, uint32_t slot) {
  __atomic_store_n(&events->table->slots[slot].created, 0, __ATOMIC_SEQ_CST);
  event_change(events->table, &events->table->slots[slot], false);
}

void vgpu_event_set(vgpu_events *events, uint32_t slot) { event_set(events->table, slot); }

void vgpu_event_reset(vgpu_events *events, uint32_t slot) {
  __atomic_fetch_and(&events->table->slots[slot].state, ~(uint64_t)EVENT_IS_SET, __ATOMIC_SEQ_CST);
}

static const uint64_t EMPTY_MAILBOX = ~0ull;

void vgpu_events_set_page(vgpu_events *events, uint64_t *mailboxes) {
  for (uint32_t slot = 0; slot < KFD_SIGNAL_SLOTS; slot++) mailboxes[slot] = EMPTY_MAILBOX;
  STORE(events->mailboxes, mailboxes);
}

void vgpu_events_interrupt(vgpu_events *events) {
  uint64_t *mailboxes = LOAD(events->mailboxes);
  for (uint32_t slot = 0; mailboxes && slot < KFD_SIGNAL_SLOTS; slot++)
    if (LOAD(mailboxes[slot]) != EMPTY_MAILBOX) {
      STORE(mailboxes[slot], EMPTY_MAILBOX);
      vgpu_event_set(events, slot);
    }
}

enum kfd_wait_result vgpu_events_wait(vgpu_events *events, kfd_awaited *awaited, uint32_t count,
                                      int all, uint64_t timeout) {
  return events_wait(events->table, awaited, count, all, timeout);
}
