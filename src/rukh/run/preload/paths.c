/* Every way that libc has to open or examine a path. None of them goes through another. */
#include "preload.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { DRM_MAJOR = 226, DEVICE_MODE = S_IFREG | 0666 };
enum { FOLLOWS = RUKH_PATH_FOLLOWS, ENTERS = RUKH_PATH_FOLLOWS | RUKH_PATH_OPENS };

static int how_open(int flags) {
  int how = flags & O_NOFOLLOW ? RUKH_PATH_OPENS : ENTERS;
  return flags & (O_ACCMODE | O_TRUNC) ? how | RUKH_PATH_WRITES : how;
}

static int how_fopen(const char *mode) { return how_open(strpbrk(mode, "wa+") ? O_RDWR : O_RDONLY); }

static int how_at(int flags) { return flags & AT_SYMLINK_NOFOLLOW ? 0 : FOLLOWS; }

/* libdrm reads products' names from a file, in a folder that depends on how it was built. */
static const char *products_for(const char *path, const char *mode, char moved[PATH_MAX]) {
  const char *volatile checked = path;
  const char *name = checked ? strrchr(path, '/') : NULL;
  bool is_table = name && !strcmp(name, "/amdgpu.ids") && !strcmp(mode, "r");
  return is_table && move_to_folder(name, moved) ? moved : path;
}

/* The device number of a file in /dev/dri, whose name ends in its minor number; otherwise 0. */
static dev_t number_of(const char *path) {
  if (!is_within(path, "/dev/dri")) return 0;
  const char *digits = strpbrk(strrchr(path, '/'), "0123456789");
  return digits ? makedev(DRM_MAJOR, atoi(digits)) : 0;
}

static bool may_open(const char *path, const char *moved) {
  int error = moved != path && !strcmp(as_seen(moved), "/dev/kfd") ? attach() : 0;
  if (error) errno = error;
  return !error;
}

static int stand_in_for(const char *path, const char **moved, char buffer[PATH_MAX]) {
  const char *volatile checked = path;
  bool is_maps =
      checked && (!strcmp(path, "/proc/self/maps") || !strcmp(path, "/proc/thread-self/maps"));
  int copy = is_maps ? renamed_maps() : -1;
  if (copy < 0) return -1;
  snprintf(buffer, PATH_MAX, "/proc/thread-self/fd/%d", copy);
  *moved = buffer;
  return copy;
}

static void let_go(int *copy) {
  if (*copy >= 0) close(*copy);
}

/* Each of these takes the function's parameters, one of which is `path`, and the arguments for the
 * next definition, in which `moved` stands for it. `at` and `how` are for `locate`. */
#define MOVE_PATH(at, how, failed) \
  char buffer[PATH_MAX];           \
  const char *moved;               \
  if (!locate(at, path, how, &moved, buffer)) return failed

#define EXAMINES(type, name, at, how, parameters, ...) \
  EXPORT type name parameters {                        \
    MOVE_PATH(at, how, -1);                            \
    return NEXT(name)(__VA_ARGS__);                    \
  }

#define OPEN_MOVED(type, failed, name, at, how, ...)                                   \
  MOVE_PATH(at, how, failed);                                                          \
  __attribute__((cleanup(let_go))) int stand_in = stand_in_for(path, &moved, buffer);  \
  if (!may_open(path, moved)) return failed;                                           \
  type opened = NEXT(name)(__VA_ARGS__);                                               \
  if (opened == failed && moved != path) name_limit(errno);                            \
  return opened

#define OPENS(type, failed, name, at, how, parameters, ...) \
  EXPORT type name parameters { OPEN_MOVED(type, failed, name, at, how, __VA_ARGS__); }

#define OPENS_WITH_MODE(name, at, parameters, ...)                            \
  EXPORT int name parameters {                                                \
    va_list rest;                                                             \
    va_start(rest, flags);                                                    \
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;       \
    mode_t mode = creates ? va_arg(rest, mode_t) : 0;                         \
    va_end(rest);                                                             \
    OPEN_MOVED(int, -1, name, at, how_open(flags), __VA_ARGS__, flags, mode); \
  }

/* Plain files stand for the devices. */
#define AS_DEVICE_st_mode(path) (out->st_mode ^= S_IFREG ^ S_IFCHR, out->st_rdev = number_of(path))
#define AS_DEVICE_stx_mode(path)                                                     \
  (out->stx_mode ^= S_IFREG ^ S_IFCHR, out->stx_rdev_major = major(number_of(path)), \
   out->stx_rdev_minor = minor(number_of(path)))

/* glibc before 2.33 has no `stat` to pass the call on to, so that goes to Linux. */
#define NEXT_OR_FSTATAT(name, at, path, flags, ...) \
  (NEXT(name) ? NEXT(name)(__VA_ARGS__) : syscall(SYS_newfstatat, at, path, out, flags))

#define STATS(name, mode, at, how, parameters, call)                                     \
  EXPORT int name parameters {                                                           \
    MOVE_PATH(at, how, -1);                                                              \
    int result = call;                                                                   \
    if (!result && moved != path && is_within(as_seen(moved), "/dev") && S_ISREG(out->mode)) \
      AS_DEVICE_##mode(as_seen(moved));                                                  \
    return result;                                                                       \
  }

/* The same for a descriptor. Its mode and size spare nearly every other file the look at its path. */
#define STATS_OPEN(name, parameters, call)                            \
  EXPORT int name parameters {                                        \
    int result = call;                                                \
    if (result || out->st_mode != DEVICE_MODE || out->st_size) return result; \
    char buffer[PATH_MAX];                                            \
    const char *path = path_in_machine(file, buffer);                 \
    if (is_within(path, "/dev")) AS_DEVICE_st_mode(path);             \
    return 0;                                                         \
  }

/* Each of these has a twin for large files, with 64 in its name: `open64`, `struct stat64`. Programs
 * built for glibc before 2.33, as most wheels and conda packages are, call those with an `abi`. */
#define FAMILY(N) \
  OPENS_WITH_MODE(open##N, AT_FDCWD, (const char *path, int flags, ...), moved) \
  OPENS_WITH_MODE(openat##N, at, (int at, const char *path, int flags, ...), at, moved) \
  OPENS(int, -1, __open##N##_2, AT_FDCWD, how_open(flags), (const char *path, int flags), moved, \
        flags) \
  OPENS(int, -1, __openat##N##_2, at, how_open(flags), (int at, const char *path, int flags), at, \
        moved, flags) \
  OPENS(FILE *, NULL, fopen##N, AT_FDCWD, how_fopen(mode), (const char *path, const char *mode), \
        moved == path ? products_for(path, mode, buffer) : moved, mode) \
  STATS(stat##N, st_mode, AT_FDCWD, FOLLOWS, (const char *path, struct stat##N *out), \
        NEXT_OR_FSTATAT(stat##N, AT_FDCWD, moved, 0, moved, out)) \
  STATS(lstat##N, st_mode, AT_FDCWD, 0, (const char *path, struct stat##N *out), \
        NEXT_OR_FSTATAT(lstat##N, AT_FDCWD, moved, AT_SYMLINK_NOFOLLOW, moved, out)) \
  STATS(fstatat##N, st_mode, at, how_at(flags), \
        (int at, const char *path, struct stat##N *out, int flags), \
        NEXT_OR_FSTATAT(fstatat##N, at, moved, flags, at, moved, out, flags)) \
  STATS_OPEN(fstat##N, (int file, struct stat##N *out), \
             NEXT_OR_FSTATAT(fstat##N, file, "", AT_EMPTY_PATH, file, out)) \
  STATS(__xstat##N, st_mode, AT_FDCWD, FOLLOWS, (int abi, const char *path, struct stat##N *out), \
        NEXT(__xstat##N)(abi, moved, out)) \
  STATS(__lxstat##N, st_mode, AT_FDCWD, 0, (int abi, const char *path, struct stat##N *out), \
        NEXT(__lxstat##N)(abi, moved, out)) \
  STATS(__fxstatat##N, st_mode, at, how_at(flags), \
        (int abi, int at, const char *path, struct stat##N *out, int flags), \
        NEXT(__fxstatat##N)(abi, at, moved, out, flags)) \
  STATS_OPEN(__fxstat##N, (int abi, int file, struct stat##N *out), \
             NEXT(__fxstat##N)(abi, file, out)) \
  EXAMINES(int, scandir##N, AT_FDCWD, ENTERS, \
           (const char *path, struct dirent##N ***out, int (*keep)(const struct dirent##N *), \
            int (*order)(const struct dirent##N **, const struct dirent##N **)), \
           moved, out, keep, order)

FAMILY()
FAMILY(64)

STATS(statx, stx_mode, at, how_at(flags),
      (int at, const char *path, int flags, unsigned mask, struct statx *out),
      NEXT(statx)(at, moved, flags, mask, out))
EXAMINES(int, access, AT_FDCWD, FOLLOWS, (const char *path, int mode), moved, mode)
EXAMINES(int, eaccess, AT_FDCWD, FOLLOWS, (const char *path, int mode), moved, mode)
EXAMINES(int, euidaccess, AT_FDCWD, FOLLOWS, (const char *path, int mode), moved, mode)
EXAMINES(int, faccessat, at, how_at(flags), (int at, const char *path, int mode, int flags), at,
         moved, mode, flags)
EXAMINES(int, chdir, AT_FDCWD, ENTERS, (const char *path), moved)
EXAMINES(ssize_t, getxattr, AT_FDCWD, FOLLOWS,
         (const char *path, const char *key, void *out, size_t size), moved, key, out, size)
EXAMINES(ssize_t, lgetxattr, AT_FDCWD, 0, (const char *path, const char *key, void *out, size_t size),
         moved, key, out, size)
EXAMINES(ssize_t, listxattr, AT_FDCWD, FOLLOWS, (const char *path, char *out, size_t size), moved,
         out, size)
EXAMINES(ssize_t, llistxattr, AT_FDCWD, 0, (const char *path, char *out, size_t size), moved, out,
         size)

EXPORT DIR *opendir(const char *path) {
  MOVE_PATH(AT_FDCWD, ENTERS, NULL);
  return NEXT(opendir)(moved);
}
