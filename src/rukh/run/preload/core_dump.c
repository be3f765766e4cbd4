/* Keeps stock ROCr's core dump sparse.
 *
 * ROCr reads every byte of GPU memory through /proc/self/mem, which makes Linux allocate each
 * untouched page, and writes them all to a file that it has preallocated. So the thread that dumps
 * reads from the machine's memfd instead, where a hole costs nothing, and its zeros become holes.
 * The file's contents are the same. */
#include "preload.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { BLOCK_BYTES = 4096 };

static _Thread_local bool is_dumping;
static _Thread_local int dump = -1; /* the descriptor that it last preallocated */

void dump_begins(void) { is_dumping = true; }

static bool is_own_memory(int descriptor) {
  struct stat given, own;
  return !fstat(descriptor, &given) && !stat("/proc/self/mem", &own) &&
         given.st_dev == own.st_dev && given.st_ino == own.st_ino;
}

EXPORT ssize_t pread(int descriptor, void *buffer, size_t size, off_t address) {
  uint64_t offset, room = 0;
  int memory;
  if (!address) refresh(descriptor);
  if (!is_dumping || !is_own_memory(descriptor) ||
      call_service((rukh_call_header){RUKH_CALL_LOCATE, {address}}, &room, sizeof room, &offset,
                   &memory))
    return NEXT(pread)(descriptor, buffer, size, address);
  ssize_t count = NEXT(pread)(memory, buffer, size < room ? size : room, offset);
  close(memory);
  return count;
}

EXPORT int posix_fallocate(int descriptor, off_t offset, off_t size) {
  struct stat file;
  if (!is_dumping || fstat(descriptor, &file) || !S_ISREG(file.st_mode))
    return NEXT(posix_fallocate)(descriptor, offset, size);
  dump = descriptor;
  return file.st_size < offset + size && ftruncate(descriptor, offset + size) ? errno : 0;
}

static bool is_zero(const char *bytes, size_t size) {
  static const char zeros[BLOCK_BYTES];
  return !memcmp(bytes, zeros, size);
}

/* How many of the bytes lie in blocks of the file that are all zero, or all not, as the first is. */
static size_t run_length(const char *bytes, size_t size, off_t offset, bool *zero) {
  size_t length = 0;
  while (length < size) {
    size_t part = BLOCK_BYTES - (offset + length) % BLOCK_BYTES;
    if (part > size - length) part = size - length;
    bool this_one = is_zero(bytes + length, part);
    if (length && this_one != *zero) break;
    *zero = this_one;
    length += part;
  }
  return length;
}

EXPORT ssize_t pwrite(int descriptor, const void *buffer, size_t size, off_t offset) {
  struct stat file;
  if (descriptor != dump || fstat(descriptor, &file) || file.st_size < offset + (off_t)size)
    return NEXT(pwrite)(descriptor, buffer, size, offset);
  for (size_t done = 0; done < size;) {
    const char *rest = (const char *)buffer + done;
    bool zero = false;
    ssize_t count = run_length(rest, size - done, offset + done, &zero);
    if (!zero ||
        fallocate(descriptor, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset + done, count))
      count = NEXT(pwrite)(descriptor, rest, count, offset + done);
    if (count <= 0) return done ? (ssize_t)done : count;
    done += count;
  }
  return size;
}

EXPORT ssize_t pread64(int, void *, size_t, off64_t) __attribute__((alias("pread")));
EXPORT ssize_t pwrite64(int, const void *, size_t, off64_t) __attribute__((alias("pwrite")));
EXPORT int posix_fallocate64(int, off64_t, off64_t) __attribute__((alias("posix_fallocate")));
