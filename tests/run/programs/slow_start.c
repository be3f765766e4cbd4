/* A runtime whose first hsa_init fails any call that comes before it has ended, except that
 * of a tool which it loads on the same thread. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdatomic.h>
#include <unistd.h>

enum { NEW, STARTING, STARTED, OUT_OF_RESOURCES = 0x1008 };

int hsa_init(void) {
  static atomic_int state;
  static _Thread_local int is_loading_tools;
  if (is_loading_tools) return 0;
  int found = NEW;
  if (!atomic_compare_exchange_strong(&state, &found, STARTING))
    return found == STARTED ? 0 : OUT_OF_RESOURCES;
  usleep(200000);
  is_loading_tools = 1;
  int status = ((int (*)(void))dlsym(RTLD_DEFAULT, "hsa_init"))();
  is_loading_tools = 0;
  state = STARTED;
  return status;
}
