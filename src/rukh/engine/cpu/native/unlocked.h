/* Memory that threads share with no lock: the profile, and the records that Python links in. */
#pragma once

/* Accesses to a hint. They cost what plain ones do, and a count may lose other threads' steps. */
#define PEEK(place) __atomic_load_n(&(place), __ATOMIC_RELAXED)
#define POKE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELAXED)
#define COUNT(place)                             \
  ({                                             \
    __typeof__(place) counted = PEEK(place) + 1; \
    POKE(place, counted);                        \
    counted;                                     \
  })

/* Python fills in records, calls `rukh_fence` and links them. Generated code follows the link, and
 * C then reads the record. ThreadSanitizer sees neither end of the link, so these stand for it. */
#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#define BEFORE_LINKING() __tsan_release(rukh_fence)
#define AFTER_FOLLOWING_LINKS() __tsan_acquire(rukh_fence)
#else
#define BEFORE_LINKING()
#define AFTER_FOLLOWING_LINKS()
#endif
