/* KFD's events, in memory that the driver shares with its client, so that either can set them and
 * wait for them with no call to the other. There is no lock, since a client may stop at any point.
 *
 * Setting an event activates all who wait for it; an auto-reset event stays set only if nobody was
 * waiting. So a thread that comes late can miss a set, unless it gives the event's age. */
#pragma once
#include <stdbool.h>

#include "../../engine/native/clock.h"
#include "../../engine/native/futex.h"
#include "event_table.h"

/* An event's state: whether it is set, how many wait for it, and above those its count of changes. */
enum { EVENT_IS_SET = 1, EVENT_WAITER = 2, EVENT_CHANGE = 1 << 20 };

#define EVENT_LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define EVENT_ADD(place, amount) __atomic_fetch_add(&(place), amount, __ATOMIC_SEQ_CST)

static inline bool event_swap(kfd_event *event, uint64_t *old, uint64_t new) {
  return __atomic_compare_exchange_n(&event->state, old, new, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

/* Counts a change, which ends every wait for the event. */
static inline void event_change(kfd_events *events, kfd_event *event, bool sets) {
  uint64_t old = EVENT_LOAD(event->state), new;
  bool is_awaited;
  do {
    is_awaited = old % EVENT_CHANGE >= EVENT_WAITER;
    new = (old / EVENT_CHANGE + 1) * EVENT_CHANGE | (sets && !(event->auto_reset && is_awaited));
  } while (!event_swap(event, &old, new));
  if (!is_awaited) return;
  EVENT_ADD(events->news, 1);
  futex_wake(&events->news);
}

static inline void event_set(kfd_events *events, uint32_t slot) {
  if (EVENT_LOAD(events->slots[slot].created)) event_change(events, &events->slots[slot], true);
}

/* An event's age is one at first, and grows by one with each set. */
static inline uint64_t event_age(const kfd_awaited *awaited, uint64_t state) {
  return state / EVENT_CHANGE - awaited->created + 1;
}

/* Catches up with what happened before this call, or else counts the caller among the waiters. The
 * count of changes shows a set between two calls of one wait, even if another waiter consumed it. */
static inline void event_begin_wait(kfd_event *event, kfd_awaited *awaited) {
  /* In this order, or a change to the slot's previous event could pass for a set of its present one. */
  uint64_t created = EVENT_LOAD(event->created), old = EVENT_LOAD(event->state), new;
  if (!awaited->changes) {
    awaited->created = created;
    awaited->changes = old / EVENT_CHANGE;
  }
  do {
    bool has_aged = awaited->last_age && awaited->last_age != event_age(awaited, old);
    awaited->activated = old & EVENT_IS_SET || has_aged || old / EVENT_CHANGE != awaited->changes;
    new = !awaited->activated ? old + EVENT_WAITER : event->auto_reset ? old & ~1ull : old;
  } while (!event_swap(event, &old, new));
}

static inline void event_end_wait(kfd_event *event, kfd_awaited *awaited) {
  uint64_t old = EVENT_LOAD(event->state);
  while (!awaited->activated) {
    awaited->activated = old / EVENT_CHANGE != awaited->changes;
    if (!awaited->activated && event_swap(event, &old, old - EVENT_WAITER)) return;
  }
}

static inline enum kfd_wait_result events_result(kfd_events *events, const kfd_awaited *awaited,
                                                 uint32_t count, bool all) {
  uint32_t activated = 0;
  for (const kfd_awaited *each = awaited; each < awaited + count; each++) {
    if (!each->created || EVENT_LOAD(events->slots[each->slot].created) != each->created)
      return KFD_WAIT_DESTROYED;
    activated += each->activated;
  }
  return activated == count || (activated && !all) ? KFD_WAIT_COMPLETE : KFD_WAIT_TIMEOUT;
}

static inline enum kfd_wait_result events_wait(kfd_events *events, kfd_awaited *awaited,
                                               uint32_t count, bool all, uint64_t timeout) {
  uint64_t began = nanoseconds();
  for (kfd_awaited *each = awaited; each < awaited + count; each++)
    if (!each->activated) event_begin_wait(&events->slots[each->slot], each);
  for (;;) {
    uint32_t news = EVENT_LOAD(events->news);
    uint64_t waited = nanoseconds() - began;
    for (kfd_awaited *each = awaited; each < awaited + count; each++)
      each->activated |= EVENT_LOAD(events->slots[each->slot].state) / EVENT_CHANGE != each->changes;
    if (events_result(events, awaited, count, all) != KFD_WAIT_TIMEOUT || waited >= timeout) break;
    futex_wait(&events->news, news, timeout - waited);
  }
  for (kfd_awaited *each = awaited; each < awaited + count; each++) {
    event_end_wait(&events->slots[each->slot], each);
    if (each->activated && each->last_age)
      each->last_age = event_age(each, EVENT_LOAD(events->slots[each->slot].state));
  }
  return events_result(events, awaited, count, all);
}
