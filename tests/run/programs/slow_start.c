/* A runtime whose first hsa_init fails any call that comes before it has ended. */
#include <stdatomic.h>
#include <unistd.h>

enum { NEW, STARTING, STARTED, OUT_OF_RESOURCES = 0x1008 };

int hsa_init(void) {
  static atomic_int state;
  int found = NEW;
  if (!atomic_compare_exchange_strong(&state, &found, STARTING))
    return found == STARTED ? 0 : OUT_OF_RESOURCES;
  usleep(200000);
  state = STARTED;
  return 0;
}
