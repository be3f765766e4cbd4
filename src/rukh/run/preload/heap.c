/* Under HSA_XNACK=1 kernels may follow any pointer, so malloc's large blocks are shared pages. All
 * else goes to the program's allocator, and so does everything if that is not the C library's. */
#include "memory.h"

#include <gnu/libc-version.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* Freed blocks are kept for reuse up to the size that glibc keeps, since new pages are slow. */
enum { SMALLEST_SHARED = 64 << 10, LARGEST_SPARE = 32 << 20, SPARES = 8 };

static struct {
  __typeof__(malloc) *malloc;
  __typeof__(calloc) *calloc;
  __typeof__(realloc) *realloc;
  __typeof__(free) *free;
} next;

static _Atomic bool is_ready, has_libcs_heap, is_sharing;
static void *_Atomic spares[SPARES];

/* The first call comes before the program has threads. False while `dlsym` is calling back. */
static __attribute__((noinline)) bool start(void) {
  static bool has_begun;
  if (has_begun) return false;
  has_begun = true;
  next = (__typeof__(next)){NEXT(malloc), NEXT(calloc), NEXT(realloc), NEXT(free)};
  is_ready = true;
  prepare_for_forks(); /* first, so that its copy is in place for every other library's handler */
  return true;
}

static inline bool ready(void) { return is_ready || start(); }

/* What `pthread_atfork` calls, which a library may do before anything has been allocated. */
EXPORT int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void),
                             void *library) {
  ready();
  return NEXT(__register_atfork)(before, in_parent, in_child, library);
}

/* A forked child uses the top of every thread's stack before any handler runs. */
EXPORT int pthread_attr_setstack(pthread_attr_t *attributes, void *stack, size_t size) {
  make_heap_block_private(stack);
  return NEXT(pthread_attr_setstack)(attributes, stack, size);
}

/* Other allocators define `__libc_malloc` too, so that name proves nothing. */
static bool is_in_libc(void *function) {
  Dl_info its, libc;
  return dladdr(function, &its) && dladdr(NEXT(gnu_get_libc_version), &libc) &&
         its.dli_fbase == libc.dli_fbase;
}

void choose_heap(void) {
  const char *xnack = getenv("HSA_XNACK");
  if (xnack && !strcmp(xnack, "1") && has_libcs_heap && machine_folder()) is_sharing = true;
}

__attribute__((constructor)) static void find_heap(void) {
  has_libcs_heap = ready() && is_in_libc(next.malloc);
  choose_heap();
}

static inline bool is_to_be_shared(size_t size) { return size >= SMALLEST_SHARED && is_sharing; }

/* Zeroed pages, or null if the program's allocator is to serve instead. */
static void *new_block(size_t size, size_t alignment) {
  size_t slack = alignment > PAGE_BYTES ? alignment - PAGE_BYTES : 0;
  if (size >= HOST_ADDRESSES || slack >= HOST_ADDRESSES) return NULL;
  int error = errno;
  size = whole_pages(size);
  /* Private at first, so that Linux refuses the sizes that it would refuse to malloc. */
  char *mapped = next_mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) return NULL;
  size_t before = slack ? -(uintptr_t)mapped % alignment : 0;
  if (before) next_munmap(mapped, before);
  if (slack > before) next_munmap(mapped + before + size, slack - before);
  bool is_shared = share_pages(mapped + before, size, FOR_HEAP);
  if (!is_shared) next_munmap(mapped + before, size);
  errno = error;
  return is_shared ? mapped + before : NULL;
}

static void free_block(void *block, size_t size) {
  static _Atomic unsigned turn;
  int error = errno;
  if (size <= LARGEST_SPARE && kind_of_page(block) == SHARED) {
    for (int n = 0; n < SPARES && block; n++)
      if (__atomic_compare_exchange_n(&spares[n], &(void *){0}, block, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        block = NULL;
    if (block) block = __atomic_exchange_n(&spares[turn++ % SPARES], block, __ATOMIC_SEQ_CST);
  }
  if (block) munmap(block, block_size(block));
  errno = error;
}

static bool suits(size_t room, size_t size) { return size <= room && size > room / 2; }

/* Of any contents, or null as from `new_block`. */
static void *any_block(size_t size, size_t alignment) {
  for (int n = 0; n < SPARES && size <= LARGEST_SPARE && alignment <= PAGE_BYTES; n++) {
    void *spare = spares[n];
    if (!suits(block_size(spare), size) ||
        !__atomic_compare_exchange_n(&spares[n], &spare, NULL, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
      continue;
    size_t room = block_size(spare); /* another thread may have replaced it meanwhile */
    if (suits(room, size)) return spare;
    free_block(spare, room);
  }
  return new_block(size, alignment);
}

EXPORT void *malloc(size_t size) {
  if (!ready()) return NULL;
  return (is_to_be_shared(size) ? any_block(size, 0) : NULL) ?: next.malloc(size);
}

EXPORT void *calloc(size_t count, size_t each) {
  size_t size;
  if (!ready()) return NULL;
  bool shares = !__builtin_mul_overflow(count, each, &size) && is_to_be_shared(size);
  return (shares ? new_block(size, 0) : NULL) ?: next.calloc(count, each);
}

EXPORT void free(void *pointer) {
  size_t size = is_sharing ? block_size(pointer) : 0;
  if (size)
    free_block(pointer, size);
  else if (ready())
    next.free(pointer);
}

EXPORT size_t malloc_usable_size(void *pointer) {
  return (is_sharing ? block_size(pointer) : 0) ?: NEXT(malloc_usable_size)(pointer);
}

EXPORT void *realloc(void *old, size_t size) {
  if (!ready()) return NULL;
  size_t shared = is_sharing ? block_size(old) : 0;
  if (!shared && !is_to_be_shared(size)) return next.realloc(old, size);
  if (suits(shared, size)) return old;
  void *new = NULL;
  /* With room to grow, which costs nothing until it is touched, or each step would be a copy. */
  if (shared && size > shared && size < shared + shared / 2) new = new_block(shared + shared / 2, 0);
  if (size && !new && !(new = malloc(size))) return NULL;
  size_t held = malloc_usable_size(old);
  if (new && old) memcpy(new, old, held < size ? held : size);
  free(old);
  return new;
}

static void *aligned_block(size_t alignment, size_t size) {
  bool is_valid = alignment >= sizeof(void *) && !(alignment & (alignment - 1));
  return is_valid && is_to_be_shared(size) ? any_block(size, alignment) : NULL;
}

EXPORT void *memalign(size_t alignment, size_t size) {
  return aligned_block(alignment, size) ?: NEXT(memalign)(alignment, size);
}

EXPORT void *aligned_alloc(size_t alignment, size_t size) {
  return aligned_block(alignment, size) ?: NEXT(aligned_alloc)(alignment, size);
}

EXPORT int posix_memalign(void **pointer, size_t alignment, size_t size) {
  void *block = aligned_block(alignment, size);
  if (!block) return NEXT(posix_memalign)(pointer, alignment, size);
  *pointer = block;
  return 0;
}
