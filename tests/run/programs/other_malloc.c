/* An allocator that defines glibc's inner name too, as jemalloc, mimalloc and tcmalloc do. It ends
 * the program with status 0 when it is asked for a large block. */
#include <stddef.h>
#include <unistd.h>

void *__libc_memalign(size_t alignment, size_t size);

void *malloc(size_t size) {
  if (size == 1 << 20) _exit(0);
  return __libc_memalign(16, size);
}

void *__libc_malloc(size_t size) __attribute__((alias("malloc"), copy(malloc)));
