/* Unusual things that a program may do with malloc's large blocks. The argument names a case, and
 * each passes on glibc's own allocator. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

enum { PAGE = 4096, LARGE = 1 << 20, READ_WRITE = PROT_READ | PROT_WRITE };

static char *block; /* full of ones when a case begins */

static int all_are(const char *bytes, size_t size, char value) {
  return bytes[0] == value && !memcmp(bytes, bytes + 1, size - 1);
}

static void fork_and_diverge(void) {
  int status;
  if (!fork()) {
    int is_intact = all_are(block, LARGE, 1);
    memset(block, 2, LARGE);
    free(block);
    _exit(!is_intact);
  }
  assert(wait(&status) > 0 && !status && all_are(block, LARGE, 1));
}

static void failed_mmap(void) {
  assert(mmap(block, LARGE, READ_WRITE, MAP_PRIVATE | MAP_FIXED, -1, 0) == MAP_FAILED);
  assert(errno == EBADF && all_are(block, LARGE, 1));
}

static void failed_munmap(void) {
  assert(munmap(block, (size_t)block + LARGE) && errno == EINVAL && all_are(block, LARGE, 1));
}

static void mmap_into_a_block(void) {
  int file = memfd_create("file", 0), flags = MAP_SHARED | MAP_FIXED;
  assert(!ftruncate(file, PAGE) && mmap(block, PAGE, READ_WRITE, flags, file, 0) == block);
  assert(all_are(block, PAGE, 0) && all_are(block + PAGE, LARGE - PAGE, 1));
  memset(block, 1, PAGE);
  char *grown = realloc(block, 2 * LARGE), kept[PAGE];
  assert(all_are(grown, LARGE, 1));
  char *volatile next = malloc(LARGE);
  memset(next, 2, LARGE);
  assert(read(file, kept, PAGE) == PAGE && all_are(kept, PAGE, 1));
}

static void lazy_free(void) {
  assert(!madvise(block, PAGE, MADV_FREE) && all_are(block + PAGE, LARGE - PAGE, 1));
}

static void fork_in_a_coroutine(void) {
  ucontext_t caller, coroutine;
  getcontext(&coroutine);
  coroutine.uc_stack = (stack_t){.ss_sp = malloc(LARGE), .ss_size = LARGE};
  coroutine.uc_link = &caller;
  makecontext(&coroutine, fork_and_diverge, 0);
  swapcontext(&caller, &coroutine);
  free(coroutine.uc_stack.ss_sp);
  assert(all_are(calloc(LARGE, 1), LARGE, 0));
}

static void *sleep_for_ever(void *unused) {
  for (;;) pause();
  return NULL;
}

static void fork_beside_a_threads_stack(void) {
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  assert(!pthread_attr_setstack(&attributes, aligned_alloc(PAGE, LARGE), LARGE));
  assert(!pthread_create(&(pthread_t){0}, &attributes, sleep_for_ever, NULL));
  fork_and_diverge();
}

static void fork_under_a_new_limit(void) {
  assert(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){LARGE, LARGE}));
  fork_and_diverge();
}

/* As a library's constructor may, this registers its handlers before anything is allocated. */
static void use_the_heap(void) {
  char *volatile other = malloc(LARGE);
  free(other);
  assert(all_are(block, LARGE, 1));
}

static void register_handlers(int count, char **arguments) {
  if (!strcmp(arguments[1], "fork_with_early_handlers"))
    pthread_atfork(use_the_heap, NULL, use_the_heap);
}

__attribute__((used, section(".preinit_array"))) static void *early = register_handlers;

static void fork_with_early_handlers(void) { fork_and_diverge(); }

#define RUN_IF_NAMED(name) \
  if (!strcmp(arguments[1], #name)) return name(), 0

int main(int count, char **arguments) {
  alarm(20);
  block = memset(aligned_alloc(PAGE, LARGE), 1, LARGE);
  RUN_IF_NAMED(failed_mmap);
  RUN_IF_NAMED(failed_munmap);
  RUN_IF_NAMED(mmap_into_a_block);
  RUN_IF_NAMED(lazy_free);
  RUN_IF_NAMED(fork_in_a_coroutine);
  RUN_IF_NAMED(fork_beside_a_threads_stack);
  RUN_IF_NAMED(fork_under_a_new_limit);
  RUN_IF_NAMED(fork_with_early_handlers);
  return 2;
}
