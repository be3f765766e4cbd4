#include "api.h"

#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#include "../../engine/native/clock.h"

intptr_t kfd_map_anonymous(uint64_t address, uint64_t size, int access, bool is_fixed) {
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (is_fixed ? MAP_FIXED : 0);
  return (intptr_t)mmap((void *)address, size, access, flags, -1, 0);
}

intptr_t kfd_map(uint64_t address, uint64_t size, int descriptor, uint64_t offset, uint64_t skip,
                 int access) {
  if (!skip)
    return (intptr_t)mmap((void *)address, size, access, MAP_SHARED | MAP_FIXED, descriptor, offset);
  /* A render node maps a buffer only from its start. */
  char *whole = mmap(0, skip + size, access, MAP_SHARED, descriptor, offset);
  if (whole == MAP_FAILED) return -1;
  void *moved = mremap(whole + skip, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, (void *)address);
  munmap(whole, moved == MAP_FAILED ? skip + size : skip);
  return (intptr_t)moved;
}

int kfd_unmap(uint64_t address, uint64_t size) { return munmap((void *)address, size); }

void kfd_read(uint64_t address, void *to, uint64_t size) { memmove(to, (void *)address, size); }

void kfd_write(uint64_t address, const void *from, uint64_t size) {
  memmove((void *)address, from, size);
}

uint32_t kfd_load32(uint64_t address) {
  return __atomic_load_n((uint32_t *)address, __ATOMIC_ACQUIRE);
}

uint64_t kfd_load64(uint64_t address) {
  return __atomic_load_n((uint64_t *)address, __ATOMIC_ACQUIRE);
}

/* Stronger than release: the full fence also drains write-combined stores to a card's memory,
 * which must land before its doorbell rings. */
void kfd_store32(uint64_t address, uint32_t value) {
  __atomic_store_n((uint32_t *)address, value, __ATOMIC_SEQ_CST);
}

void kfd_store64(uint64_t address, uint64_t value) {
  /* A doorbell is a device register, which takes a plain store but no locked exchange. */
  __atomic_thread_fence(__ATOMIC_SEQ_CST);
  __atomic_store_n((uint64_t *)address, value, __ATOMIC_RELEASE);
}

uint64_t kfd_add64(uint64_t address, uint64_t value) {
  return __atomic_fetch_add((uint64_t *)address, value, __ATOMIC_SEQ_CST);
}

uint64_t kfd_compare_exchange64(uint64_t address, uint64_t expected, uint64_t value) {
  __atomic_compare_exchange_n((uint64_t *)address, &expected, value, 0, __ATOMIC_SEQ_CST,
                              __ATOMIC_SEQ_CST);
  return expected;
}

uint64_t kfd_spin_while(uint64_t address, uint64_t value, uint64_t timeout) {
  uint64_t start = nanoseconds(), seen;
  /* Whoever is to change the word may need this very core. */
  while ((seen = kfd_load64(address)) == value && nanoseconds() - start < timeout) sched_yield();
  return seen;
}
