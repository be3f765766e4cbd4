/* Preloaded into a program, this runs its `main` on another thread once the main one has exited. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

typedef int main_function(int, char **, char **);

static main_function *programs_main;
static pthread_t main_thread;
static int argument_count;

static void *carry_on(void *arguments) {
  pthread_join(main_thread, NULL);
  while (!access("/proc/self/cwd", F_OK)) usleep(1000); /* Linux is done with it a little later */
  exit(programs_main(argument_count, arguments, environ));
}

static int hand_over(int count, char **arguments, char **environment) {
  main_thread = pthread_self(), argument_count = count;
  pthread_create(&(pthread_t){0}, NULL, carry_on, arguments);
  pthread_exit(NULL);
}

int __libc_start_main(main_function *main, int count, char **arguments, void *init, void *fini,
                      void *loader_fini, void *stack_end) {
  __typeof__(&__libc_start_main) next = dlsym(RTLD_NEXT, "__libc_start_main");
  programs_main = main;
  return next(hand_over, count, arguments, init, fini, loader_fini, stack_end);
}
