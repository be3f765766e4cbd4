/* What the C library promises of its allocator, for blocks on both sides of the shared ones' size.
 * It prints how many bytes the shared file holds at the end. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 3, BLOCKS = 8, ROUNDS = 400, LARGE = 1 << 20, HUGE = 40 << 20 };

static int all_are(const char *bytes, size_t size, char value) {
  return !size || (bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1));
}

static void *churn(void *seed_as_pointer) {
  unsigned seed = (uintptr_t)seed_as_pointer;
  char *blocks[BLOCKS] = {0};
  size_t sizes[BLOCKS] = {0};
  for (int round = 0; round < ROUNDS; round++) {
    int n = rand_r(&seed) % BLOCKS, how = rand_r(&seed) % 4;
    char mark = 1 + n + BLOCKS * (uintptr_t)seed_as_pointer;
    size_t size = 1 + rand_r(&seed) % (300 << 10), alignment = 16 << rand_r(&seed) % 12;
    assert(all_are(blocks[n], sizes[n], mark));
    if (how) free(blocks[n]);
    if (how == 0) {
      blocks[n] = realloc(blocks[n], size);
      assert(all_are(blocks[n], size < sizes[n] ? size : sizes[n], mark));
    } else if (how == 1) {
      assert(all_are(blocks[n] = calloc(size, 1), size, 0));
    } else if (how == 2) {
      assert(!posix_memalign((void **)&blocks[n], alignment, size));
      assert((uintptr_t)blocks[n] % alignment == 0);
    } else {
      blocks[n] = malloc(size);
    }
    assert(malloc_usable_size(blocks[n]) >= size);
    memset(blocks[n], mark, sizes[n] = size);
  }
  for (int n = 0; n < BLOCKS; n++) free(blocks[n]);
  return NULL;
}

static void fork_and_diverge(char *block) {
  int go[2], status;
  memset(block, 1, LARGE);
  assert(!pipe(go));
  if (!fork()) {
    assert(read(go[0], &status, 1) == 1 && all_are(block, LARGE, 1));
    memset(block, 3, LARGE);
    free(block);
    _exit(!all_are(calloc(LARGE, 1), LARGE, 0));
  }
  memset(block, 2, LARGE);
  assert(write(go[1], "", 1) == 1 && wait(&status) > 0 && !status && all_are(block, LARGE, 2));
}

static long shared_bytes(void) {
  for (int descriptor = 0; descriptor < 300; descriptor++) {
    char path[32], name[64] = "";
    struct stat status;
    sprintf(path, "/proc/self/fd/%d", descriptor);
    if (readlink(path, name, sizeof name - 1) > 0 && strstr(name, "rukh-shared-pages"))
      return fstat(descriptor, &status) ? -1 : status.st_blocks * 512;
  }
  return -1;
}

int main(void) {
  char *older = malloc(LARGE);
  fork_and_diverge(older);
  closefrom(3); /* as a daemon does */
  fork_and_diverge(older);
  fork_and_diverge(malloc(LARGE));

  char *pages = aligned_alloc(4096, LARGE);
  memset(pages, 1, LARGE);
  assert(!madvise(pages + 4096, 4096, MADV_DONTNEED) && all_are(pages + 4096, 4096, 0));
  assert(all_are(pages, 4096, 1) && all_are(pages + 8192, LARGE - 8192, 1));

  volatile size_t too_much = SIZE_MAX - 100;
  assert(!malloc(too_much) && errno == ENOMEM && !calloc(too_much / 2, 4) && !realloc(pages, too_much));
  assert(posix_memalign((void **)&pages, 24, LARGE) == EINVAL && all_are(pages, 4096, 1));

  pthread_t threads[THREADS];
  for (uintptr_t n = 0; n < THREADS; n++) pthread_create(&threads[n], NULL, churn, (void *)n);
  for (int n = 0; n < THREADS; n++) pthread_join(threads[n], NULL);
  char *volatile huge = malloc(HUGE);
  memset(huge, 1, HUGE);
  free(huge);
  printf("%ld\n", shared_bytes());
}
