/* KFD's events. Setting one activates all who wait for it; an auto-reset event stays set only if
 * nobody was waiting. So a thread that comes late can miss a set, unless it gives the event's age. */
#include <pthread.h>
#include <stdlib.h>

#include "internal.h"

typedef struct {
  uint64_t changes; /* counts the slot's creations and sets */
  uint64_t created; /* that count when this event took the slot, or zero if the slot is free */
  uint8_t auto_reset, signaled;
} event;

typedef struct waiter {
  vgpu_awaited *awaited;
  uint32_t count;
  pthread_cond_t changed;
  struct waiter *next;
} waiter;

struct vgpu_events {
  pthread_mutex_t lock;
  waiter *waiters;
  uint64_t *mailboxes;
  event slots[VGPU_EVENT_SLOTS];
};

vgpu_events *vgpu_events_new(void) {
  vgpu_events *events = calloc(1, sizeof *events);
  if (events) pthread_mutex_init(&events->lock, 0);
  return events;
}

/* Wakes those who wait for a slot, and says whether there were any. */
static int notify(vgpu_events *events, uint32_t slot, int activate) {
  int found = 0;
  for (waiter *w = events->waiters; w; w = w->next)
    for (uint32_t i = 0; i < w->count; i++)
      if (w->awaited[i].slot == slot && !w->awaited[i].activated) {
        w->awaited[i].activated = activate;
        pthread_cond_signal(&w->changed);
        found = 1;
      }
  return found;
}

void vgpu_event_create(vgpu_events *events, uint32_t slot, int auto_reset) {
  pthread_mutex_lock(&events->lock);
  uint64_t count = events->slots[slot].changes + 1;
  events->slots[slot] = (event){.changes = count, .created = count, .auto_reset = auto_reset != 0};
  pthread_mutex_unlock(&events->lock);
}

void vgpu_event_destroy(vgpu_events *events, uint32_t slot) {
  pthread_mutex_lock(&events->lock);
  events->slots[slot].created = 0;
  notify(events, slot, 0);
  pthread_mutex_unlock(&events->lock);
}

void vgpu_event_set(vgpu_events *events, uint32_t slot) {
  pthread_mutex_lock(&events->lock);
  event *e = &events->slots[slot];
  if (e->created) {
    e->changes++;
    int waited_for = notify(events, slot, 1);
    e->signaled = !(e->auto_reset && waited_for);
  }
  pthread_mutex_unlock(&events->lock);
}

static const uint64_t EMPTY_MAILBOX = ~0ull;

void vgpu_events_set_page(vgpu_events *events, uint64_t *mailboxes) {
  for (uint32_t slot = 0; slot < VGPU_SIGNAL_SLOTS; slot++) mailboxes[slot] = EMPTY_MAILBOX;
  STORE(events->mailboxes, mailboxes);
}

void vgpu_events_interrupt(vgpu_events *events) {
  uint64_t *mailboxes = LOAD(events->mailboxes);
  for (uint32_t slot = 0; mailboxes && slot < VGPU_SIGNAL_SLOTS; slot++)
    if (LOAD(mailboxes[slot]) != EMPTY_MAILBOX) {
      STORE(mailboxes[slot], EMPTY_MAILBOX);
      vgpu_event_set(events, slot);
    }
}

void vgpu_event_reset(vgpu_events *events, uint32_t slot) {
  pthread_mutex_lock(&events->lock);
  events->slots[slot].signaled = 0;
  pthread_mutex_unlock(&events->lock);
}

/* An event's age is one at first, and grows by one with each set. */
static uint64_t age_of(const event *e) { return e->changes - e->created + 1; }

/* Catches up with what happened before this call. The count of changes shows a set between two
 * calls of one wait, even if another waiter has consumed it. */
static void catch_up(event *e, vgpu_awaited *awaited) {
  if (!awaited->changes) awaited->changes = e->changes;
  int has_aged = awaited->last_age && awaited->last_age != age_of(e);
  if (awaited->activated || !(e->signaled || has_aged || e->changes != awaited->changes)) return;
  awaited->activated = 1;
  if (e->auto_reset) e->signaled = 0;
}

static enum vgpu_wait_result progress(vgpu_events *events, waiter *w, int all) {
  uint32_t activated = 0;
  for (uint32_t i = 0; i < w->count; i++) {
    uint64_t created = events->slots[w->awaited[i].slot].created;
    if (!created || created > w->awaited[i].changes) return VGPU_WAIT_DESTROYED;
    activated += w->awaited[i].activated;
  }
  return activated == w->count || (activated && !all) ? VGPU_WAIT_COMPLETE : VGPU_WAIT_TIMEOUT;
}

enum vgpu_wait_result vgpu_events_wait(vgpu_events *events, vgpu_awaited *awaited, uint32_t count,
                                       int all, uint64_t timeout) {
  uint64_t end = nanoseconds() + timeout;
  struct timespec deadline = {end / 1000000000, end % 1000000000};
  waiter self = {.awaited = awaited, .count = count};
  pthread_condattr_t monotonic;
  pthread_condattr_init(&monotonic);
  pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
  pthread_cond_init(&self.changed, &monotonic);

  pthread_mutex_lock(&events->lock);
  for (uint32_t i = 0; i < count; i++) catch_up(&events->slots[awaited[i].slot], &awaited[i]);
  self.next = events->waiters;
  events->waiters = &self;
  enum vgpu_wait_result result;
  int expired = !timeout;
  while ((result = progress(events, &self, all)) == VGPU_WAIT_TIMEOUT && !expired)
    expired = pthread_cond_timedwait(&self.changed, &events->lock, &deadline);
  for (uint32_t i = 0; i < count; i++)
    if (awaited[i].activated && awaited[i].last_age)
      awaited[i].last_age = age_of(&events->slots[awaited[i].slot]);
  waiter **link = &events->waiters;
  while (*link != &self) link = &(*link)->next;
  *link = self.next;
  pthread_mutex_unlock(&events->lock);

  pthread_cond_destroy(&self.changed);
  return result;
}
