/* Where a program's path really leads: into the machine's folder, or to the host's own file. */
#include "preload.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* These are in the folder from the start, and never change. */
static const char *const WRITTEN[] = {
    "/dev/kfd", "/dev/dri", "/sys/devices/virtual/kfd/kfd/topology", "/sys/class/kfd/kfd/topology",
    NULL,
};
/* The machine has nothing in these, which allocators, thread pools and network libraries read. */
static const char *const HOSTS[] = {
    "/sys/devices/system", "/sys/fs", "/sys/kernel", "/sys/firmware", "/sys/block",
    "/sys/class/net", "/sys/class/infiniband", "/sys/bus/cpu", "/sys/bus/node", NULL,
};
static const char *const COPIED[] = {"/dev", "/sys", "/proc", NULL};

enum { FIRST_RENDER_MINOR = 128 };

static char folder[PATH_MAX];

/* Whether the working folder or any descriptor may be in /sys, or in the machine's folder. Until
 * then a relative path costs nothing. */
static _Atomic bool has_entered;

const char *machine_folder(void) { return *folder ? folder : getenv(RUKH_FOLDER_VARIABLE); }

bool is_within(const char *path, const char *top) {
  size_t length = strlen(top);
  return !strncmp(path, top, length) && (path[length] == '/' || !path[length]);
}

static bool is_within_any(const char *path, const char *const tops[]) {
  while (*tops)
    if (is_within(path, *tops++)) return true;
  return false;
}

const char *as_seen(const char *real) {
  const char *top = machine_folder();
  if (!top || !is_within(real, top)) return real;
  return is_within_any(real + strlen(top), COPIED) ? real + strlen(top) : real;
}

bool move_to_folder(const char *path, char moved[PATH_MAX]) {
  return machine_folder() && snprintf(moved, PATH_MAX, "%s%s", machine_folder(), path) < PATH_MAX;
}

/* A descriptor's real path, or the working folder's, or "". Asking the kernel each time stays right
 * whatever the program does with its descriptors. */
static char *path_of(int descriptor, char path[PATH_MAX]) {
  char link[40] = "/proc/thread-self/cwd";
  if (descriptor != AT_FDCWD) snprintf(link, sizeof link, "/proc/thread-self/fd/%d", descriptor);
  int error = errno;
  long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX - 1);
  errno = error;
  path[length < 0 ? 0 : length] = 0;
  return path;
}

const char *path_in_machine(int descriptor, char path[PATH_MAX]) {
  const char *seen = descriptor < 0 ? path : as_seen(path_of(descriptor, path));
  return seen == path ? "" : seen;
}

enum device device_of(int descriptor) {
  char buffer[PATH_MAX];
  const char *path = path_in_machine(descriptor, buffer);
  return is_within(path, "/dev/kfd") ? KFD : is_within(path, "/dev/dri") ? RENDER_NODE : NO_DEVICE;
}

/* A program may change its environment once it runs. */
__attribute__((constructor)) static void remember_folder(void) {
  const char *named = getenv(RUKH_FOLDER_VARIABLE);
  if (named && strlen(named) < sizeof folder) strcpy(folder, named);
  char working[PATH_MAX];
  int error = errno;
  if (syscall(SYS_getcwd, working, sizeof working) > 0 && is_within_any(as_seen(working), COPIED))
    has_entered = true;
  errno = error;
}

/* The machine may have more CPU sockets than the host. Only those are in its folder. */
static bool is_extra_socket(const char *path, char moved[PATH_MAX]) {
  static const char prefix[] = "/sys/devices/system/node/node";
  if (strncmp(path, prefix, sizeof prefix - 1) || !move_to_folder(path, moved)) return false;
  return !syscall(SYS_faccessat, AT_FDCWD, moved, F_OK);
}

/* Whether it is /proc/PID/fdinfo/N for a render node, to which the driver adds its own lines. */
static bool is_drivers_fdinfo(const char *path, char scratch[PATH_MAX]) {
  const char *info = is_within(path, "/proc") ? strstr(path, "/fdinfo/") : NULL;
  char link[64];
  if (!info || strlen(path) >= sizeof link) return false;
  snprintf(link, sizeof link, "%.*s/fd%s", (int)(info - path), path, strchr(info + 1, '/'));
  long length = syscall(SYS_readlinkat, AT_FDCWD, link, scratch, PATH_MAX - 1);
  scratch[length < 0 ? 0 : length] = 0;
  return is_within(as_seen(scratch), "/dev/dri");
}

/* Whether it is the folder by which libdrm tells render nodes apart, which is written too. */
static bool names_drm_nodes(const char *path) {
  static const char prefix[] = "/sys/dev/char/226:";
  if (strncmp(path, prefix, sizeof prefix - 1)) return false;
  char *rest;
  return strtol(path + sizeof prefix - 1, &rest, 10) >= FIRST_RENDER_MINOR &&
         !strcmp(rest, "/device/drm");
}

enum { UNMOVED = -1 };

/* Gives 0 if `moved` has the place of an absolute path, or UNMOVED, or an errno. */
static int move(const char *path, int how, char moved[PATH_MAX]) {
  if (is_within(path, "/dev/dri/..")) { /* back to the host's /dev */
    char shorter[PATH_MAX];
    snprintf(shorter, sizeof shorter, "/dev%s", path + strlen("/dev/dri/.."));
    if (!is_within_any(shorter, WRITTEN)) return strcpy(moved, shorter), 0;
  }
  bool may_leave = is_within(path, "/sys") && strstr(path, "/..");
  if (!may_leave && (is_within_any(path, WRITTEN) || names_drm_nodes(path)))
    return move_to_folder(path, moved) ? 0 : UNMOVED;
  if (is_extra_socket(path, moved)) return 0;
  if (!may_leave && is_within_any(path, HOSTS)) return UNMOVED;
  if (!is_within(path, "/sys") && !is_drivers_fdinfo(path, moved)) return UNMOVED;
  if (strlen(path) >= PATH_MAX) return ENAMETOOLONG;
  strncpy(moved, path, PATH_MAX);
  int error = call_unattached((rukh_call_header){RUKH_CALL_PATH, {how}}, moved, PATH_MAX);
  return error == EPIPE ? UNMOVED : error;
}

/* The same for a relative path. It is apart so that other calls do not need its stack. */
__attribute__((noinline)) static int move_relative(int at, const char *path, int how,
                                                   char moved[PATH_MAX]) {
  char whole[PATH_MAX];
  const char *base = as_seen(path_of(at, moved));
  bool is_copy = base != moved;
  if (*base != '/') return UNMOVED;
  if (snprintf(whole, sizeof whole, "%s/%s", base[1] ? base : "", path) >= PATH_MAX) return UNMOVED;
  int result = move(whole, how, moved);
  if (result != UNMOVED || !is_copy) return result;
  strcpy(moved, whole); /* the copy has only the names of the host's entries */
  return 0;
}

bool locate(int at, const char *path, int how, const char **real, char buffer[PATH_MAX]) {
  const char *volatile checked = path; /* libc declares it never null, yet some callers pass that */
  *real = path;
  if (!checked || !*path) return true;
  bool may_move = *path == '/' ? is_within_any(path, COPIED) : has_entered || is_within(path, "sys");
  if (!may_move || !machine_folder()) return true;

  int error = errno;
  int result = *path == '/' ? move(path, how, buffer) : move_relative(at, path, how, buffer);
  if (!result) {
    *real = buffer;
    if (how & RUKH_PATH_OPENS) has_entered = true;
    bool is_read_only = as_seen(buffer) != buffer && !is_within(as_seen(buffer), "/dev");
    if (how & RUKH_PATH_WRITES && is_read_only) result = EACCES; /* even for root */
  }
  errno = result > 0 ? result : error;
  return result <= 0;
}

void refresh(int descriptor) {
  static const char replaced[] = " (deleted)";
  if (!has_entered) return;
  char opened[PATH_MAX], buffer[PATH_MAX];
  const char *path = path_in_machine(descriptor, opened), *real;
  if (!is_within(path, "/sys") && !is_within(path, "/proc")) return;
  char *suffix = strstr(opened, replaced);
  if (suffix) *suffix = 0;
  int error = errno, inherits = !(fcntl(descriptor, F_GETFD) & FD_CLOEXEC);
  if (locate(AT_FDCWD, path, RUKH_PATH_OPENS, &real, buffer) && real != path) {
    int fresh = syscall(SYS_openat, AT_FDCWD, real, O_RDONLY | O_CLOEXEC);
    if (fresh >= 0) {
      syscall(SYS_lseek, fresh, syscall(SYS_lseek, descriptor, 0L, SEEK_CUR), SEEK_SET);
      dup3(fresh, descriptor, inherits ? 0 : O_CLOEXEC);
      syscall(SYS_close, fresh);
    }
  }
  errno = error;
}
