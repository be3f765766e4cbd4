/* Python programs call libc through a handle from dlopen, which passes over preloaded libraries.
 * They get this library's handle instead, in which every other name still finds libc's. Other
 * programs do not: they may want libc itself, for an interposer of their own. */
#include "preload.h"

#include <string.h>

__attribute__((noinline)) static const char *instead_of(const char *path) {
  const char *slash = path ? strrchr(path, '/') : NULL;
  if (!path || strcmp(slash ? slash + 1 : path, "libc.so.6")) return path;
  int (*python_runs)(void) = dlsym(RTLD_DEFAULT, "Py_IsInitialized");
  Dl_info own;
  return python_runs && python_runs() && dladdr(instead_of, &own) ? own.dli_fname : path;
}

/* This must compile to a jump: dlopen searches the RUNPATH of the library that it returns to. */
EXPORT void *dlopen(const char *path, int flags) { return NEXT(dlopen)(instead_of(path), flags); }
