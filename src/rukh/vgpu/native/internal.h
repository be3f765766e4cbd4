/* What the C files share and Python does not see. */
#pragma once
#include "../../engine/native/clock.h"
#include "api.h"

enum { NANOSECONDS_PER_TICK = 10, DESCRIPTOR_BYTES = 64 };

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

static inline vgpu_prepared **bucket_of(vgpu_process_device *device, uint64_t kernel_object) {
  uint64_t mixed = kernel_object / DESCRIPTOR_BYTES * 0x9E3779B97F4A7C15ull;
  return &device->prepared[(mixed >> 40) % VGPU_BUCKETS];
}

/* Looks once, and if the wait is over sets its result. */
int watch_is_over(rukh_executor *, vgpu_watch *);

/* Readies a queue's doorbell and read index. */
void aql_connect(vgpu_queue *);
/* Takes the queue one step on, from inside `poll`. Returns zero if it has to wait. */
int aql_step(rukh_executor *, vgpu_queue *);
