/* Memory of the program's that the service can map too, so that kernels reach it at full speed.
 *
 * It is shared from the moment that it is made, before anything is stored in it. All of it lies in
 * one sparse file, where a page's offset is its address. In other ways it acts as private memory:
 * a forked child gets a copy. A block that cannot act so is made private, and stays in the table. */
#include "memory.h"

#include <fcntl.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

/* Any more are not shared. The table has room for more, since unmapping may split a block. */
enum { MOST_BLOCKS = 1 << 15, TABLE_BLOCKS = 2 * MOST_BLOCKS };
enum { PRIVATE = 0 }; /* in place of an inode */

typedef struct {
  uintptr_t start, end;
  ino_t file;
  enum block_use use;
  void *copy; /* during a fork, private pages for the child, if it cannot have shared ones */
} block;

typedef struct {
  int descriptor;
  ino_t inode;
} file;

unsigned char watched_granules[RUKH_WATCHED_GRANULES];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static block blocks[TABLE_BLOCKS]; /* highest first, since Linux gives out addresses downwards */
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

static bool map_pages(file source, const block *where, int sharing) {
  return syscall(SYS_mmap, where->start, where->end - where->start, PROT_READ | PROT_WRITE,
                 sharing | MAP_FIXED, source.descriptor, where->start) != -1;
}

static bool map_from(file source, block *where) {
  where->file = source.inode;
  /* A child that was made without the handlers below then crashes, and cannot write to its parent. */
  return map_pages(source, where, MAP_SHARED) &&
         !syscall(SYS_madvise, where->start, where->end - where->start, MADV_DONTFORK);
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

static block *block_holding(uintptr_t address) {
  size_t at = first_below(address + 1);
  return at < block_count && address < blocks[at].end ? &blocks[at] : NULL;
}

static void insert(block added) {
  if (block_count == TABLE_BLOCKS)
    give_up("rukh: the memory that the GPUs share has been unmapped into too many pieces\n");
  size_t at = first_below(added.start);
  memmove(blocks + at + 1, blocks + at, (block_count++ - at) * sizeof *blocks);
  blocks[at] = added;
}

/* Gives the pages of blocks in a range back to the system. They then read as zeros. A file that has
 * been closed can be reached only through the range, if that still maps it. */
static void discard(uintptr_t start, uintptr_t end, bool is_mapped) {
  bool has_file = has_own_file();
  for (size_t n = first_below(end); n < block_count && blocks[n].end > start; n++) {
    uintptr_t from = blocks[n].start > start ? blocks[n].start : start;
    size_t size = (blocks[n].end < end ? blocks[n].end : end) - from;
    if (has_file && (blocks[n].file == own.inode || blocks[n].file == PRIVATE))
      syscall(SYS_fallocate, own.descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, from, size);
    else if (is_mapped && blocks[n].file != PRIVATE)
      syscall(SYS_madvise, from, size, MADV_REMOVE);
  }
}

static void forget(uintptr_t start, uintptr_t end, bool is_mapped) {
  size_t first = first_below(end), after = first;
  while (after < block_count && blocks[after].end > start) after++;
  if (first == after) return;
  block above = blocks[first], below = blocks[after - 1];
  discard(start, end, is_mapped);
  memmove(blocks + first, blocks + after, (block_count - after) * sizeof *blocks);
  block_count -= after - first;
  above.start = end;
  below.end = start;
  if (above.start < above.end) insert(above);
  if (below.start < below.end) insert(below);
}

/* Keeps the contents, even while other threads write, so the caller's own stack may be in it. */
static void make_private(block *which) {
  if (which->file != own.inode || !has_own_file()) return;
  notify((rukh_call_header){RUKH_CALL_PAGES_UNMAPPED, {which->start, which->end - which->start}});
  if (!map_pages(own, which, MAP_PRIVATE)) return;
  which->file = PRIVATE;
  for (uintptr_t page = which->start; page < which->end; page += PAGE_BYTES)
    __atomic_fetch_add((volatile char *)page, 0, __ATOMIC_RELAXED); /* so that Linux copies it */
  discard(which->start, which->end, true);
}

static bool is_watched(uintptr_t start, uintptr_t end) {
  uintptr_t first = start / RUKH_GRANULE_BYTES, count = (end - 1) / RUKH_GRANULE_BYTES - first + 1;
  for (uintptr_t n = 0; n < count && n < RUKH_WATCHED_GRANULES; n++)
    if (__atomic_load_n(&watched_granules[(first + n) % RUKH_WATCHED_GRANULES], __ATOMIC_RELAXED))
      return true;
  return false;
}

bool share_pages(void *start, size_t size, enum block_use use) {
  block made = {(uintptr_t)start, (uintptr_t)start + whole_pages(size), .use = use};
  pthread_mutex_lock(&lock);
  if (!has_own_file()) own = new_file();
  forget(made.start, made.end, false);
  bool is_shared = own.descriptor >= 0 && made.end <= HOST_ADDRESSES && block_count < MOST_BLOCKS &&
                   map_from(own, &made);
  if (is_shared) {
    insert(made);
    announce(&made);
  }
  pthread_mutex_unlock(&lock);
  return is_shared;
}

enum page_kind kind_of_page(const void *address) {
  if (!block_count) return IN_NO_BLOCK;
  pthread_mutex_lock(&lock);
  block *found = block_holding((uintptr_t)address);
  enum page_kind kind = !found ? IN_NO_BLOCK : found->file == PRIVATE ? MADE_PRIVATE : SHARED;
  pthread_mutex_unlock(&lock);
  return kind;
}

size_t block_size(const void *start) {
  if (!block_count || !start || (uintptr_t)start % PAGE_BYTES) return 0;
  pthread_mutex_lock(&lock);
  block *found = block_holding((uintptr_t)start);
  size_t size = found && found->start == (uintptr_t)start ? found->end - found->start : 0;
  pthread_mutex_unlock(&lock);
  return size;
}

void make_heap_block_private(const void *address) {
  if (!block_count) return;
  int error = errno;
  pthread_mutex_lock(&lock);
  block *found = block_holding((uintptr_t)address);
  if (found && found->use == FOR_HEAP) make_private(found);
  pthread_mutex_unlock(&lock);
  errno = error;
}

static void drop_pages(void *address, size_t size, bool are_replaced) {
  uintptr_t start = (uintptr_t)address, end = start + whole_pages(size);
  if (start % PAGE_BYTES || end <= start || end > HOST_ADDRESSES) return; /* Linux refuses these */
  bool is_known = is_watched(start, end);
  if (!is_known && !block_count) return;
  pthread_mutex_lock(&lock);
  size_t at = first_below(end);
  if (is_known || (at < block_count && blocks[at].end > start))
    notify((rukh_call_header){RUKH_CALL_PAGES_UNMAPPED, {start, end - start}});
  block *around = are_replaced ? block_holding(start) : NULL;
  /* The program may map over part of a block from malloc, and then free the whole. */
  bool lasts = around && around->use == FOR_HEAP && around->file == PRIVATE && end <= around->end;
  if (!lasts) forget(start, end, !are_replaced);
  pthread_mutex_unlock(&lock);
}

void pages_are_going(void *address, size_t size) { drop_pages(address, size, false); }

void pages_were_replaced(void *address, size_t size) { drop_pages(address, size, true); }

void announce_shared_pages(void) {
  pthread_mutex_lock(&lock);
  for (size_t n = has_own_file() ? block_count : 0; n--;)
    if (blocks[n].file == own.inode) announce(&blocks[n]);
  pthread_mutex_unlock(&lock);
}

void discard_shared_pages(void *address, size_t size) {
  if (!block_count) return;
  pthread_mutex_lock(&lock);
  discard((uintptr_t)address, (uintptr_t)address + whole_pages(size), true);
  pthread_mutex_unlock(&lock);
}

/* Forking. */

/* Copies the pages that have been touched. */
static bool copy_to_childs_file(const block *each) {
  for (off_t at = each->start, end = each->end; at < end;) {
    if ((at = lseek(own.descriptor, at, SEEK_DATA)) < 0 || at >= end) break;
    off_t to = at, stop = lseek(own.descriptor, at, SEEK_HOLE);
    if (stop > end) stop = end;
    if (copy_file_range(own.descriptor, &at, childs.descriptor, &to, stop - at, 0) <= 0) return false;
  }
  return true;
}

/* Gives MAP_FAILED if there is no room, or if the program has made a page unreadable. */
static void *private_copy(const block *each) {
  size_t size = each->end - each->start;
  char *copy = next_mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  for (size_t done = 0; copy != MAP_FAILED && done < size;) {
    struct iovec to = {copy + done, size - done}, from = {(char *)each->start + done, size - done};
    ssize_t copied = process_vm_readv(syscall(SYS_gettid), &to, 1, &from, 1, 0);
    if (copied <= 0) {
      next_munmap(copy, size);
      return MAP_FAILED;
    }
    done += copied;
  }
  return copy;
}

static bool take_copy(block *each) {
  size_t size = each->end - each->start;
  if (!each->copy) return each->file == PRIVATE || map_from(own, each);
  each->file = PRIVATE;
  return each->copy != MAP_FAILED &&
         mremap(each->copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, each->start) != MAP_FAILED;
}

static void before_fork(void) {
  pthread_mutex_lock(&lock);
  block *stack = block_holding((uintptr_t)__builtin_frame_address(0));
  if (stack) make_private(stack); /* a coroutine's, which the child needs before any handler runs */
  childs = block_count && has_own_file() ? new_file() : (file){-1};
  for (block *each = blocks; each < blocks + block_count; each++) {
    bool is_done = each->file == PRIVATE ||
                   (childs.descriptor >= 0 && each->file == own.inode && copy_to_childs_file(each));
    each->copy = is_done ? NULL : private_copy(each);
  }
}

static void after_fork(void) {
  if (childs.descriptor >= 0) close(childs.descriptor);
  for (block *each = blocks; each < blocks + block_count; each++)
    if (each->copy && each->copy != MAP_FAILED) next_munmap(each->copy, each->end - each->start);
  pthread_mutex_unlock(&lock);
}

static void after_fork_in_child(void) {
  if (has_own_file()) close(own.descriptor);
  own = childs;
  for (size_t n = 0; n < block_count; n++)
    if (!take_copy(&blocks[n]))
      give_up("rukh: a forked child cannot have its copy of the memory that the GPUs share\n");
  memset(watched_granules, 0, sizeof watched_granules);
  pthread_mutex_unlock(&lock);
}

void prepare_for_forks(void) { pthread_atfork(before_fork, after_fork, after_fork_in_child); }
