/* Uses the HSA runtime from threads that exit before the process does. */
#include <hsa/hsa.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OK(call) ((call) ? fprintf(stderr, "%s failed\n", #call), _exit(3) : (void)0)

static void use_runtime(void) {
  hsa_signal_t signal;
  OK(hsa_init());
  OK(hsa_signal_create(1, 0, NULL, &signal));
  OK(hsa_signal_destroy(signal));
  OK(hsa_shut_down());
}

static void at_exit(void) {
  use_runtime();
  puts("exit handler");
}

static void *outlive(void *main_thread) {
  pthread_join((pthread_t)main_thread, NULL);
  sleep(1); /* the process must go on for as long as this thread does */
  use_runtime();
  puts("last thread");
  return NULL;
}

int main(void) {
  use_runtime();
  atexit(at_exit);
  pthread_create(&(pthread_t){0}, NULL, outlive, (void *)pthread_self());
  pthread_exit(NULL);
}
