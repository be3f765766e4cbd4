/* The calls that give paths back. A program never sees the name of the machine's folder. */
#include "preload.h"

#include <dirent.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static char *show(char *path) {
  const char *seen = path ? as_seen(path) : NULL;
  return seen == path ? path : memmove(path, seen, strlen(seen) + 1);
}

EXPORT char *getcwd(char *out, size_t size) { return show(NEXT(getcwd)(out, size)); }

EXPORT char *realpath(const char *path, char *out) {
  char buffer[PATH_MAX], found[PATH_MAX];
  const char *real;
  if (!locate(AT_FDCWD, path, RUKH_PATH_FOLLOWS, &real, buffer)) return NULL;
  /* The definition that dlsym finds may be an old one, which cannot allocate its result. */
  if (!show(NEXT(realpath)(real, out ? out : found))) return NULL;
  return out ? out : strdup(found);
}

EXPORT char *__realpath_chk(const char *path, char *out, size_t size) {
  return size < PATH_MAX ? NEXT(__realpath_chk)(path, out, size) : realpath(path, out);
}

EXPORT char *canonicalize_file_name(const char *path) { return realpath(path, NULL); }

static ssize_t read_link(int at, const char *path, char *out, size_t size) {
  char buffer[PATH_MAX], target[PATH_MAX];
  const char *real;
  if (!locate(at, path, 0, &real, buffer)) return -1;
  ssize_t length = NEXT(readlinkat)(at, real, out, size);
  if (length <= 0 || *out != '/') return length;
  /* It may be a link in /proc to the folder, whose name may have filled `out`. */
  ssize_t whole = NEXT(readlinkat)(at, real, target, sizeof target - 1);
  target[whole < 0 ? 0 : whole] = 0;
  const char *seen = as_seen(target);
  if (seen == target) return length;
  length = strnlen(seen, size);
  memcpy(out, seen, length);
  return length;
}

EXPORT ssize_t readlinkat(int at, const char *path, char *out, size_t size) {
  return read_link(at, path, out, size);
}

EXPORT ssize_t readlink(const char *path, char *out, size_t size) {
  return read_link(AT_FDCWD, path, out, size);
}

EXPORT ssize_t __readlinkat_chk(int at, const char *path, char *out, size_t size, size_t room) {
  if (size > room) return NEXT(__readlinkat_chk)(at, path, out, size, room);
  return read_link(at, path, out, size);
}

EXPORT ssize_t __readlink_chk(const char *path, char *out, size_t size, size_t room) {
  return __readlinkat_chk(AT_FDCWD, path, out, size, room);
}

/* glob reaches the file system without passing through this library, unless it is given functions
 * to use. exports.map keeps these definitions from programs that were built for the older glob. */
#define GLOB(N) \
  EXPORT int glob##N(const char *pattern, int flags, int (*on_error)(const char *, int), \
                     glob##N##_t *out) { \
    int added = is_within(pattern, "/sys") || is_within(pattern, "/dev/dri") \
                    ? GLOB_ALTDIRFUNC & ~flags : 0; \
    if (added) { \
      out->gl_opendir = (void *(*)(const char *))opendir; \
      out->gl_readdir = (struct dirent##N * (*)(void *)) readdir##N; \
      out->gl_closedir = (void (*)(void *))(void (*)(void))closedir; \
      out->gl_stat = stat##N; \
      out->gl_lstat = lstat##N; \
    } \
    __typeof__(&glob##N) next = dlvsym(RTLD_NEXT, "glob" #N, "GLIBC_2.27"); \
    int result = next(pattern, flags | added, on_error, out); \
    out->gl_flags &= ~added; \
    return result; \
  }

GLOB()
GLOB(64)
