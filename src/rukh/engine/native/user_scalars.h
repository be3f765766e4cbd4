/* The scalar registers that all of a dispatch's waves start with, but for preloaded arguments. */
#pragma once
#include <string.h>

#include "wave.h"

static inline void fill_user_scalars(uint32_t scalars[32], const rukh_dispatch *d,
                                     const rukh_startup *startup) {
  uint32_t from[RUKH_SOURCES] = {[RUKH_FROM_PRIVATE_BYTES] = (d->private_bytes + 3) & ~3u};
  uint64_t pairs[] = {d->packet_address, d->queue_address, d->kernarg_address, d->id,
                      d->scratch_address};
  memcpy(&from[RUKH_FROM_DESCRIPTOR_0], d->scratch_descriptor, sizeof d->scratch_descriptor);
  memcpy(&from[RUKH_FROM_PACKET_LOW], pairs, sizeof pairs);
  for (int n = 0; n < 32; n++) scalars[n] = from[startup->user_sources[n]];
  if (d->user_data) memcpy(scalars, d->user_data, 16 * sizeof *d->user_data);
}
