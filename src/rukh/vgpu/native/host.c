#include <fcntl.h>

#include "internal.h"

int vgpu_discard(int descriptor, uint64_t offset, uint64_t size) {
  return fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size);
}

uint64_t vgpu_clock(void) { return nanoseconds() / NANOSECONDS_PER_TICK; }
