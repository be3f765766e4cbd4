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

static const char *const MACHINES_PATHS[] = {
    "/dev/kfd",       "/dev/dri",       "/sys/devices/virtual/kfd",
    "/sys/class/kfd", "/sys/class/drm", "/sys/module/amdgpu",
};

enum { DRM_MAJOR = 226, DEVICE_MODE = S_IFREG | 0666 };
static const char DRM_BY_NUMBER[] = "/sys/dev/char/226:", RENDER_NODES[] = "/dev/dri/renderD";

static char folder[PATH_MAX];

/* A program may change its environment once it runs. */
__attribute__((constructor)) static void remember_folder(void) {
  const char *named = getenv(RUKH_FOLDER_VARIABLE);
  if (named && strlen(named) < sizeof folder) strcpy(folder, named);
}

const char *machine_folder(void) { return *folder ? folder : getenv(RUKH_FOLDER_VARIABLE); }

static bool is_within(const char *path, const char *top) {
  size_t length = strlen(top);
  return !strncmp(path, top, length) && (path[length] == '/' || !path[length]);
}

static bool move_to_folder(const char *path, char moved[PATH_MAX]) {
  return machine_folder() && snprintf(moved, PATH_MAX, "%s%s", machine_folder(), path) < PATH_MAX;
}

/* The machine may have more CPU sockets than the host. Only those are in its folder. */
static bool is_extra_socket(const char *path, char moved[PATH_MAX]) {
  static const char prefix[] = "/sys/devices/system/node/node";
  if (strncmp(path, prefix, sizeof prefix - 1) || !move_to_folder(path, moved)) return false;
  int error = errno;
  bool found = !syscall(SYS_faccessat, AT_FDCWD, moved, F_OK);
  errno = error;
  return found;
}

static bool is_machines(const char *path) {
  for (size_t n = 0; n < sizeof MACHINES_PATHS / sizeof *MACHINES_PATHS; n++)
    if (is_within(path, MACHINES_PATHS[n])) return true;
  return !strncmp(path, DRM_BY_NUMBER, sizeof DRM_BY_NUMBER - 1);
}

static const char *redirect(const char *path, char moved[PATH_MAX]) {
  const char *volatile checked = path; /* libc declares it never null, yet some callers pass that */
  if (!checked || *path != '/') return path;
  if (is_machines(path) && move_to_folder(path, moved)) return moved;
  return is_extra_socket(path, moved) ? moved : path;
}

/* libdrm reads products' names from a file, in a folder that depends on how it was built. */
static const char *products_for(const char *path, const char *mode, char moved[PATH_MAX]) {
  const char *volatile checked = path;
  const char *name = checked ? strrchr(path, '/') : NULL;
  bool is_table = name && !strcmp(name, "/amdgpu.ids") && !strcmp(mode, "r");
  return is_table && move_to_folder(name, moved) ? moved : path;
}

/* The path that the program opened, or "" if the file is not in the machine's folder. Asking the
 * kernel each time stays right whatever the program does with its descriptors. */
static const char *path_in_machine(int descriptor, char path[PATH_MAX]) {
  const char *top = machine_folder();
  char link[32];
  snprintf(link, sizeof link, "/proc/thread-self/fd/%d", descriptor);
  int error = errno;
  long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);
  errno = error;
  path[length < 0 ? 0 : length] = 0;
  return top && is_within(path, top) ? path + strlen(top) : "";
}

enum device device_of(int descriptor) {
  char buffer[PATH_MAX];
  const char *path = path_in_machine(descriptor, buffer);
  return is_within(path, "/dev/kfd") ? KFD : is_within(path, "/dev/dri") ? RENDER_NODE : NO_DEVICE;
}

/* A render node's device number, or 0 for any other path. */
static dev_t number_of(const char *path) {
  if (strncmp(path, RENDER_NODES, sizeof RENDER_NODES - 1)) return 0;
  return makedev(DRM_MAJOR, atoi(path + sizeof RENDER_NODES - 1));
}

static bool may_open(const char *path, const char *moved) {
  int error = moved != path && !strcmp(path, "/dev/kfd") ? attach() : 0;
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
 * next definition, in which `moved` stands for it. */
#define MOVE_PATH \
  char buffer[PATH_MAX]; \
  const char *moved = redirect(path, buffer)

#define EXAMINES(type, name, parameters, ...) \
  EXPORT type name parameters {               \
    MOVE_PATH;                                \
    return NEXT(name)(__VA_ARGS__);           \
  }

#define OPEN_MOVED(type, failed, name, ...)                                            \
  MOVE_PATH;                                                                           \
  __attribute__((cleanup(let_go))) int stand_in = stand_in_for(path, &moved, buffer);  \
  if (!may_open(path, moved)) return failed;                                           \
  type opened = NEXT(name)(__VA_ARGS__);                                               \
  if (opened == failed && moved != path) name_limit(errno);                            \
  return opened

#define OPENS(type, failed, name, parameters, ...) \
  EXPORT type name parameters { OPEN_MOVED(type, failed, name, __VA_ARGS__); }

#define OPENS_WITH_MODE(name, parameters, ...)                          \
  EXPORT int name parameters {                                          \
    va_list rest;                                                       \
    va_start(rest, flags);                                              \
    bool creates = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE; \
    mode_t mode = creates ? va_arg(rest, mode_t) : 0;                   \
    va_end(rest);                                                       \
    OPEN_MOVED(int, -1, name, __VA_ARGS__, flags, mode);                \
  }

/* Plain files stand for the devices. */
#define AS_DEVICE_st_mode(path) (out->st_mode ^= S_IFREG ^ S_IFCHR, out->st_rdev = number_of(path))
#define AS_DEVICE_stx_mode(path)                                                     \
  (out->stx_mode ^= S_IFREG ^ S_IFCHR, out->stx_rdev_major = major(number_of(path)), \
   out->stx_rdev_minor = minor(number_of(path)))

#define STATS(name, mode, parameters, ...)                                          \
  EXPORT int name parameters {                                                      \
    MOVE_PATH;                                                                      \
    int result = NEXT(name)(__VA_ARGS__);                                           \
    if (!result && moved != path && is_within(path, "/dev") && S_ISREG(out->mode))  \
      AS_DEVICE_##mode(path);                                                       \
    return result;                                                                  \
  }

/* The same for a descriptor. Its mode and size spare nearly every other file the look at its path. */
#define STATS_OPEN(name, parameters, ...)                             \
  EXPORT int name parameters {                                        \
    int result = NEXT(name)(__VA_ARGS__);                             \
    if (result || out->st_mode != DEVICE_MODE || out->st_size) return result; \
    char buffer[PATH_MAX];                                            \
    const char *path = path_in_machine(file, buffer);                 \
    if (is_within(path, "/dev")) AS_DEVICE_st_mode(path);             \
    return 0;                                                         \
  }

/* Each of these has a twin for large files, with 64 in its name: `open64`, `struct stat64`. Programs
 * built for glibc before 2.33, as most wheels and conda packages are, call those with an `abi`. */
#define FAMILY(N) \
  OPENS_WITH_MODE(open##N, (const char *path, int flags, ...), moved) \
  OPENS_WITH_MODE(openat##N, (int at, const char *path, int flags, ...), at, moved) \
  OPENS(int, -1, __open##N##_2, (const char *path, int flags), moved, flags) \
  OPENS(int, -1, __openat##N##_2, (int at, const char *path, int flags), at, moved, flags) \
  OPENS(FILE *, NULL, fopen##N, (const char *path, const char *mode), \
        moved == path ? products_for(path, mode, buffer) : moved, mode) \
  STATS(stat##N, st_mode, (const char *path, struct stat##N *out), moved, out) \
  STATS(lstat##N, st_mode, (const char *path, struct stat##N *out), moved, out) \
  STATS(fstatat##N, st_mode, (int at, const char *path, struct stat##N *out, int how), at, moved, \
        out, how) \
  STATS_OPEN(fstat##N, (int file, struct stat##N *out), file, out) \
  STATS(__xstat##N, st_mode, (int abi, const char *path, struct stat##N *out), abi, moved, out) \
  STATS(__lxstat##N, st_mode, (int abi, const char *path, struct stat##N *out), abi, moved, out) \
  STATS(__fxstatat##N, st_mode, (int abi, int at, const char *path, struct stat##N *out, int how), \
        abi, at, moved, out, how) \
  STATS_OPEN(__fxstat##N, (int abi, int file, struct stat##N *out), abi, file, out) \
  EXAMINES(int, scandir##N, \
           (const char *path, struct dirent##N ***out, int (*keep)(const struct dirent##N *), \
            int (*order)(const struct dirent##N **, const struct dirent##N **)), \
           moved, out, keep, order)

FAMILY()
FAMILY(64)

STATS(statx, stx_mode, (int at, const char *path, int how, unsigned mask, struct statx *out), at,
      moved, how, mask, out)
EXAMINES(DIR *, opendir, (const char *path), moved)
EXAMINES(int, access, (const char *path, int mode), moved, mode)
EXAMINES(int, eaccess, (const char *path, int mode), moved, mode)
EXAMINES(int, euidaccess, (const char *path, int mode), moved, mode)
EXAMINES(int, faccessat, (int at, const char *path, int mode, int how), at, moved, mode, how)
EXAMINES(int, chdir, (const char *path), moved)
EXAMINES(ssize_t, readlink, (const char *path, char *out, size_t size), moved, out, size)
EXAMINES(ssize_t, readlinkat, (int at, const char *path, char *out, size_t size), at, moved, out,
         size)
EXAMINES(ssize_t, getxattr, (const char *path, const char *key, void *out, size_t size), moved, key,
         out, size)
EXAMINES(ssize_t, lgetxattr, (const char *path, const char *key, void *out, size_t size), moved,
         key, out, size)
