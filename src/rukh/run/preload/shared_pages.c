/* Memory of the program's that the service can map too, so that kernels reach it at full speed.
 *
 * It is shared from the moment that it is made, before anything is stored in it. All of it lies in
 * one sparse file, where a page's offset is its address. In other ways it acts as private memory:
 * a forked child gets a copy. */
#include "memory.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { MOST_BLOCKS = 1 << 15 }; /* any more stay private, and are reached more slowly */

typedef struct {
  uintptr_t start, end;
  ino_t file;
} block;

typedef struct {
  int descriptor;
  ino_t inode;
} file;

unsigned char watched_granules[RUKH_WATCHED_GRANULES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block blocks[MOST_BLOCKS]; /* highest first, since Linux gives out addresses downwards */
static _Atomic size_t block_count;
static file own = {-1}, childs = {-1};

static file new_file(void) {
  struct rlimit limit;
  if (getrlimit(RLIMIT_FSIZE, &limit) || limit.rlim_cur != RLIM_INFINITY) return (file){-1};
  int made = memfd_create("rukh-shared-pages", MFD_CLOEXEC | MFD_ALLOW_SEALING);
  if (made < 0) return (file){-1};
  struct stat status;
  if (!ftruncate(made, HOST_ADDRESSES) && !fcntl(made, F_ADD_SEALS, F_SEAL_SHRINK) &&
      !fstat(made, &status))
    return (file){out_of_the_way(made), status.st_ino};
  close(made);
  return (file){-1};
}

/* The program may have closed it, with all the other descriptors that it does not know. */
static bool has_own_file(void) {
  struct stat status;
  return own.descriptor >= 0 && !fstat(own.descriptor, &status) && status.st_ino == own.inode;
}

static bool map_from(file source, block *where) {
  size_t size = where->end - where->start;
  where->file = source.inode;
  /* A child that was made without the handlers below then crashes, and cannot write to its parent. */
  return syscall(SYS_mmap, where->start, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED,
                 source.descriptor, where->start) != -1 &&
         !syscall(SYS_madvise, where->start, size, MADV_DONTFORK);
}

static void announce(const block *made) {
  notify((rukh_call_header){RUKH_CALL_PAGES_SHARED,
                            {made->start, made->end - made->start, own.descriptor}});
}

/* The index of the first block that starts below an address. */
static size_t first_below(uintptr_t address) {
  size_t low = 0, high = block_count;
  while (low < high) {
    size_t middle = (low + high) / 2;
    if (blocks[middle].start < address)
      high = middle;
    else
      low = middle + 1;
  }
  return low;
}

static void insert(block added) {
  size_t at = first_below(added.start);
  memmove(blocks + at + 1, blocks + at, (block_count++ - at) * sizeof *blocks);
  blocks[at] = added;
}

/* Gives the pages of blocks in a range back to the system. They then read as zeros. */
static void discard(uintptr_t start, uintptr_t end) {
  bool has_file = has_own_file();
  for (size_t n = first_below(end); n < block_count && blocks[n].end > start; n++) {
    uintptr_t from = blocks[n].start > start ? blocks[n].start : start;
    size_t size = (blocks[n].end < end ? blocks[n].end : end) - from;
    if (has_file && blocks[n].file == own.inode)
      syscall(SYS_fallocate, own.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, from, size);
    else
      syscall(SYS_madvise, from, size, MADV_REMOVE);
  }
}

/* False if a block would be left in two parts, and there is no room for the second. */
static bool forget(uintptr_t start, uintptr_t end) {
  size_t first = first_below(end), after = first;
  while (after < block_count && blocks[after].end > start) after++;
  if (first == after) return true;
  block above = blocks[first], below = blocks[after - 1];
  if (block_count - (after - first) + (above.end > end) + (below.start < start) > MOST_BLOCKS)
    return false;
  discard(start, end);
  memmove(blocks + first, blocks + after, (block_count - after) * sizeof *blocks);
  block_count -= after - first;
  if (above.end > end) insert((block){end, above.end, above.file});
  if (below.start < start) insert((block){below.start, start, below.file});
  return true;
}

static bool is_watched(uintptr_t start, uintptr_t end) {
  uintptr_t first = start / RUKH_GRANULE_BYTES, count = (end - 1) / RUKH_GRANULE_BYTES - first + 1;
  for (uintptr_t n = 0; n < count && n < RUKH_WATCHED_GRANULES; n++)
    if (__atomic_load_n(&watched_granules[(first + n) % RUKH_WATCHED_GRANULES], __ATOMIC_RELAXED))
      return true;
  return false;
}

bool share_pages(void *start, size_t size) {
  block made = {(uintptr_t)start, (uintptr_t)start + whole_pages(size)};
  pthread_mutex_lock(&lock);
  if (!has_own_file()) own = new_file();
  bool is_shared = own.descriptor >= 0 && made.end <= HOST_ADDRESSES &&
                   forget(made.start, made.end) && block_count < MOST_BLOCKS && map_from(own, &made);
  if (is_shared) {
    insert(made);
    announce(&made);
  }
  pthread_mutex_unlock(&lock);
  return is_shared;
}

size_t shared_size(const void *start) {
  if (!block_count || !start || (uintptr_t)start % PAGE_BYTES) return 0;
  pthread_mutex_lock(&lock);
  size_t at = first_below((uintptr_t)start + 1);
  bool is_block = at < block_count && blocks[at].start == (uintptr_t)start;
  size_t size = is_block ? blocks[at].end - blocks[at].start : 0;
  pthread_mutex_unlock(&lock);
  return size;
}

bool pages_are_going(void *address, size_t size) {
  uintptr_t start = (uintptr_t)address, end = start + whole_pages(size);
  if (start % PAGE_BYTES || end <= start) return true; /* Linux refuses these */
  bool is_known = is_watched(start, end);
  if (!is_known && !block_count) return true;
  pthread_mutex_lock(&lock);
  size_t at = first_below(end);
  if (is_known || (at < block_count && blocks[at].end > start))
    notify((rukh_call_header){RUKH_CALL_PAGES_UNMAPPED, {start, end - start}});
  bool has_room = forget(start, end);
  pthread_mutex_unlock(&lock);
  if (!has_room) errno = ENOMEM;
  return has_room;
}

void announce_shared_pages(void) {
  pthread_mutex_lock(&lock);
  for (size_t n = has_own_file() ? block_count : 0; n--;)
    if (blocks[n].file == own.inode) announce(&blocks[n]);
  pthread_mutex_unlock(&lock);
}

void discard_shared_pages(void *address, size_t size) {
  if (!block_count) return;
  pthread_mutex_lock(&lock);
  discard((uintptr_t)address, (uintptr_t)address + whole_pages(size));
  pthread_mutex_unlock(&lock);
}

/* Forking. */

/* Copies the pages that have been touched. Without its file, that is taken to be all of them. */
static bool copy_for_child(const block *each, bool has_file) {
  for (off_t at = each->start, end = each->end, to; at < end; at = to) {
    off_t stop = end;
    if (has_file) {
      if ((at = lseek(own.descriptor, at, SEEK_DATA)) < 0 || at >= end) return true;
      if ((stop = lseek(own.descriptor, at, SEEK_HOLE)) > end) stop = end;
    }
    to = at;
    ssize_t copied = has_file
                         ? copy_file_range(own.descriptor, &at, childs.descriptor, &to, stop - at, 0)
                         : pwrite(childs.descriptor, (void *)at, stop - at, at);
    if (copied <= 0) return false;
    if (!has_file) to += copied;
  }
  return true;
}

static void before_fork(void) {
  pthread_mutex_lock(&lock);
  childs = block_count ? new_file() : (file){-1};
  bool has_file = has_own_file();
  for (size_t n = 0; n < block_count && childs.descriptor >= 0; n++)
    if (!copy_for_child(&blocks[n], has_file && blocks[n].file == own.inode)) {
      close(childs.descriptor);
      childs.descriptor = -1;
    }
}

static void after_fork(void) {
  if (childs.descriptor >= 0) close(childs.descriptor);
  pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void) {
  if (has_own_file()) close(own.descriptor);
  own = childs;
  for (size_t n = 0; n < block_count; n++)
    if (!map_from(own, &blocks[n]))
      give_up("rukh: a forked child cannot have its copy of the memory that the GPUs share\n");
  memset(watched_granules, 0, sizeof watched_granules);
  pthread_mutex_unlock(&lock);
}

void prepare_for_forks(void) { pthread_atfork(before_fork, after_fork, after_fork_in_child); }
