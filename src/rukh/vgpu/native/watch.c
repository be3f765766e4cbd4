/* Lets a Python thread sleep until a word of memory changes. The engine's threads look for it. */
#include "internal.h"

static int holds(const vgpu_watch *watch, uint64_t value) {
  value &= watch->mask;
  uint32_t relation = value < watch->reference    ? VGPU_IF_LESS
                      : value == watch->reference ? VGPU_IF_EQUAL
                                                  : VGPU_IF_GREATER;
  return watch->relations & relation;
}

int watch_is_over(rukh_executor *executor, vgpu_watch *watch) {
  uint64_t value = 0;
  if (watch->cancelled || watch->device->halted)
    watch->result = VGPU_WATCH_CANCELLED;
  else if (watch->doorbell && !holds(watch, LOAD(*watch->doorbell)))
    return 0;
  else if (watch->doorbell)
    watch->result = VGPU_WATCH_MET;
  else if (executor->copy(watch->device->space, watch->address, &value, watch->bytes, RUKH_READ) <
           watch->bytes)
    watch->result = VGPU_WATCH_UNMAPPED;
  else if (!holds(watch, value))
    return 0;
  else
    watch->result = VGPU_WATCH_MET;
  return 1;
}
