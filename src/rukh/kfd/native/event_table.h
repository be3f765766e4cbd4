/* One process's events: see `events.h`. A signal event's slot is its id. */
#pragma once
#include <stdint.h>

enum { KFD_SIGNAL_SLOTS = 4096, KFD_EVENT_SLOTS = 8192, KFD_EVENT_TYPES = 16 };
enum { KFD_FIRST_OTHER_ID = 0x40000000 }; /* Linux numbers the events that are not signals from here */
enum kfd_wait_result { KFD_WAIT_COMPLETE, KFD_WAIT_TIMEOUT, KFD_WAIT_DESTROYED };

typedef struct {
  uint64_t state;
  uint64_t created; /* its count of changes when this event took the slot; zero if the slot is free */
  uint32_t type, auto_reset;
} kfd_event;

/* What a wait gives for an event of one type, such as the address of the latest memory fault. */
typedef struct {
  uint32_t size;
  uint8_t bytes[32];
} kfd_exception;

typedef struct {
  uint32_t news; /* a futex, advanced when an event changes that somebody waits for */
  kfd_exception exceptions[KFD_EVENT_TYPES];
  kfd_event slots[KFD_EVENT_SLOTS];
} kfd_events;

/* One event of a wait. A wait may be made of several calls, and this carries it between them. */
typedef struct {
  uint32_t slot;
  /* KFD's `last_event_age`, or zero for none. An event of another age counts as set, and a wait
   * that it has activated leaves its age here. */
  uint64_t last_age;
  uint32_t activated;
  uint64_t changes, created; /* the slot's when the wait began; zero at first */
} kfd_awaited;
