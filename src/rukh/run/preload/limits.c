/* Names the `ulimit` that the program ran into, since ROCm reports only a lack of resources. */
#include "preload.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

void name_limit(int error) {
  static atomic_flag has_named_files, has_named_addresses;
  struct rlimit addresses;
  const char *message = NULL;
  if (error == EMFILE && !atomic_flag_test_and_set(&has_named_files))
    message = "rukh: the program has as many files open as `ulimit -n` allows\n";
  if (error == ENOMEM && is_attached() && !getrlimit(RLIMIT_AS, &addresses) &&
      addresses.rlim_cur != RLIM_INFINITY && !atomic_flag_test_and_set(&has_named_addresses))
    message = "rukh: the program has run out of the addresses that `ulimit -v` allows\n";
  if (message) syscall(SYS_write, STDERR_FILENO, message, strlen(message));
  errno = error;
}
