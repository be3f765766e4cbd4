/* Waits for HSA signals, which the preloaded library does before the runtime can. As a library with
 * ON_LOAD defined, it waits while it is being loaded. */
#include <hsa/amd_hsa_signal.h>
#include <hsa/hsa.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define REQUIRE(...) \
  ((__VA_ARGS__) ? 0 : (fprintf(stderr, "line %d: false: %s\n", __LINE__, #__VA_ARGS__), exit(1), 0))
#define OK(...) REQUIRE(!(__VA_ARGS__))

enum { LONG_MICROSECONDS = 400000 }; /* for which the library may leave a wait to the runtime */

static hsa_signal_t flag;

static void *wait_for_zero(void *hint) {
  OK(hsa_signal_wait_scacquire(flag, HSA_SIGNAL_CONDITION_LT, 1, UINT64_MAX, (uintptr_t)hint));
  return NULL;
}

static pthread_t start_waiter(hsa_wait_state_t hint) {
  pthread_t waiter;
  OK(pthread_create(&waiter, NULL, wait_for_zero, (void *)hint));
  return waiter;
}

static void start(int64_t value) {
  alarm(60);
  OK(hsa_init() || hsa_signal_create(value, 0, NULL, &flag));
}

#ifdef ON_LOAD
__attribute__((constructor)) static void on_load(void) {
  start(0);
  OK(pthread_join(start_waiter(HSA_WAIT_STATE_BLOCKED), NULL));
}
#else
static uint64_t ask(hsa_system_info_t attribute) {
  uint64_t value;
  OK(hsa_system_get_info(attribute, &value));
  return value;
}

static void time_out(void) {
  uint64_t ticks = ask(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY) / 100;
  uint64_t began = ask(HSA_SYSTEM_INFO_TIMESTAMP);
  REQUIRE(hsa_signal_wait_relaxed(flag, HSA_SIGNAL_CONDITION_NE, 1, ticks, HSA_WAIT_STATE_ACTIVE) == 1);
  REQUIRE(ask(HSA_SYSTEM_INFO_TIMESTAMP) - began >= ticks / 2);
}

static void block_for_long(void) {
  pthread_t waiter = start_waiter(HSA_WAIT_STATE_BLOCKED);
  usleep(LONG_MICROSECONDS);
  hsa_signal_store_screlease(flag, 0);
  OK(pthread_join(waiter, NULL));
}

/* As a kernel may: it changes the value and raises no interrupt, which one who spins must see. */
static void spin_for_long(void) {
  hsa_signal_store_screlease(flag, 1);
  pthread_t waiter = start_waiter(HSA_WAIT_STATE_ACTIVE);
  usleep(LONG_MICROSECONDS);
  __atomic_store_n(&((amd_signal_t *)flag.handle)->value, 0, __ATOMIC_RELEASE);
  OK(pthread_join(waiter, NULL));
}

int main(void) {
  start(1);
  time_out();
  block_for_long();
  spin_for_long();
}
#endif
